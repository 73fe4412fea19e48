"""Pagination, compared with sorting, grouping and slicing a complete ranking."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.models import Query
from lookalike.ranking.corpus import Ranking
from lookalike_query.index.local.writer import LocalIndex
from lookalike_query.search import pagination
from tests.support.fake_descriptor import DESCRIPTORS, create_upsert

IMAGE_COUNT = 200
RANK_BY_ROW = np.random.default_rng(0).permutation(IMAGE_COUNT).tolist()


def compute_score(rank):
    """Return a score that is tied in runs of four ranks."""
    return 1 - rank // 4 / 64


def create_metadata(rank):
    """Return metadata with a group of 150, then small groups, some images in no group, and one in two groups."""
    return {"sku": ["big", 54] if rank == 160 else "big" if rank < 150 else None if rank % 7 == 0 else rank // 3}


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    index = LocalIndex(tmp_path_factory.mktemp("pages"), DESCRIPTORS)
    upserts = [create_upsert(f"{rank:03}", rank, create_metadata(rank)) for rank in RANK_BY_ROW]
    index.apply_changes({upsert.image.id: upsert for upsert in upserts}, 1)
    return index.view


def rank_selection(selection, depth):
    """Return slightly more than `depth` rows, in reverse order, as the `Ranking` contract allows."""
    rows = np.array(sorted(np.flatnonzero(selection.mask), key=RANK_BY_ROW.__getitem__)[: depth + 2], np.int64)[::-1]
    return Ranking(rows, np.array([compute_score(RANK_BY_ROW[row]) for row in rows], np.float32))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 30), st.integers(1, 250), st.none() | st.floats(0, 1), st.sampled_from([None, "sku", "absent"]))
def test_rank_page_returns_slice_of_grouped_ranking_with_ties_by_id(view, offset, limit, min_score, field):
    expected_hits, seen_values = [], set()
    for rank in range(IMAGE_COUNT):
        value = create_metadata(rank).get(field)
        values = set(value if isinstance(value, list) else [value]) - {None}
        if seen_values.isdisjoint(values) and compute_score(rank) >= (min_score or 0):
            expected_hits.append((f"{rank:03}", compute_score(rank)))
            seen_values |= values
    query = Query(offset=offset, limit=limit, min_score=min_score, group_by=field)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pagination, "GROUPED_DEPTH", 16)
        hits = pagination.rank_page(view, rank_selection, view.select_images(), query)
    assert [(hit["id"], hit["score"]) for hit in hits] == expected_hits[offset : offset + limit]


@pytest.mark.parametrize(
    ("normalized_box", "expected_rect"),
    [((0.25, 0.5, 0.75, 1), (50, 50, 100, 50)), ((1, 1, 1, 1), (199, 99, 1, 1)), ((-0.1, 0, 1.1, 0), (0, 0, 200, 1))],
)
def test_rank_page_converts_box_to_pixels_within_image(view, normalized_box, expected_rect):
    ranking = Ranking(np.array([0]), np.float32([1]), np.float32([normalized_box]))
    (hit,) = pagination.rank_page(view, lambda *_: ranking, view.select_images(), Query())
    assert tuple(hit["box"].values()) == expected_rect
