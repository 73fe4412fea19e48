"""Selection of the first stage for a queued upload."""

import pytest

from lookalike.domain.records import Upload
from lookalike.storage.repositories.images import select_initial_stage


@pytest.mark.parametrize(
    ("fields", "expected_stage"),
    [
        ({"url": "https://host.test/a.jpg"}, "fetch"),
        ({"url": "https://host.test/a.jpg", "sha256": "0" * 64}, "extract"),
        ({"path": "/images/a.jpg"}, "extract"),
        ({"sha256": "0" * 64}, "extract"),
    ],
)
def test_select_initial_stage_fetches_only_url_without_hash(fields, expected_stage):
    assert select_initial_stage(Upload(token="token", **fields)) == expected_stage
