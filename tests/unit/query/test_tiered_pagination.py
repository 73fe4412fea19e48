"""Pages of a ranking with tiers, whose scores are reported unmodified."""

import numpy as np
import pytest

from lookalike.models import Query
from lookalike.ranking.corpus import Ranking
from lookalike_query.index.local.writer import LocalIndex
from lookalike_query.search.pagination import rank_page
from tests.support.fake_descriptor import DESCRIPTORS, create_upsert


@pytest.mark.parametrize("group_by", [None, "sku"])
def test_later_tier_keeps_its_position_and_its_higher_score(tmp_path, group_by):
    index = LocalIndex(tmp_path, DESCRIPTORS)
    upserts = [create_upsert(str(row), row, {"sku": row}) for row in range(3)]
    index.apply_changes({upsert.image.id: upsert for upsert in upserts}, 1)
    ranking = Ranking(np.arange(3), np.float32([0.25, 0.5, 0.75]), tiers=np.array([0, 0, 1]))
    hits = rank_page(index.view, lambda *_: ranking, index.view.select_images(), Query(id="0", group_by=group_by))
    assert [(hit["id"], hit["score"]) for hit in hits] == [("1", 0.5), ("0", 0.25), ("2", 0.75)]
