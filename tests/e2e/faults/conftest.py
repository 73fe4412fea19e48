import pytest

from tests.support.collection_client import CollectionClient
from tests.support.stack import Stack

SHORT_TIMEOUTS = {
    "LOOKALIKE_LEASE_S": 2,
    "LOOKALIKE_SWEEP_S": 0.3,
    "LOOKALIKE_SEARCH_TIMEOUT_S": 5,
    "LOOKALIKE_PICTURE_TIMEOUT_S": 2,
    "LOOKALIKE_MAX_QUEUED": 500,
}


@pytest.fixture(scope="package")
def disposable_stack(tmp_path_factory):
    """A stack for fault injection, with two query replicas and short timeouts."""
    with Stack(tmp_path_factory.mktemp("disposable") / "data", "--query", 2, **SHORT_TIMEOUTS) as stack:
        yield stack


@pytest.fixture
def collection_client(disposable_stack, collection):
    disposable_stack.wait_until_ready()
    return CollectionClient(disposable_stack, collection)
