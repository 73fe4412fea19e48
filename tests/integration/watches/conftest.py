import pytest
from structlog.testing import capture_logs

from lookalike.methods import DERIVED_METHODS
from tests.support.watch_harness import open_harness


@pytest.fixture(autouse=True)
def copies_without_model(monkeypatch):
    monkeypatch.setitem(DERIVED_METHODS, "copies", ("wavelet",))
    monkeypatch.setattr("lookalike.domain.watches.KEYPOINT_DESCRIPTOR", "wavelet")


@pytest.fixture
def discarded_logs():
    """Saves the time that rendering expected tracebacks takes."""
    with capture_logs():
        yield


@pytest.fixture
def harness(settings, catalog):
    with open_harness(settings, catalog, max_verdict_labels=3, max_watches=3) as open_watch_harness:
        yield open_watch_harness
