"""Filter evaluation in the local index, compared with a per-image reference implementation."""

import json
from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.domain.filters import parse_filter
from lookalike_query.index.local.writer import LocalIndex
from tests.support.fake_descriptor import DESCRIPTORS, create_upsert, get_ids
from tests.support.filter_cases import IMAGE_IDS, file_attributes, filters, flatten_image, matches_filter, metadata


def create_file_upsert(image_id, image_metadata, attributes):
    upsert = create_upsert(image_id, 1, image_metadata)
    return replace(upsert, image=upsert.image._replace(file=json.dumps(attributes), sha256=attributes["sha256"]))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    batches=st.lists(
        st.dictionaries(st.sampled_from(IMAGE_IDS), st.none() | st.tuples(metadata, file_attributes), min_size=3),
        min_size=1,
        max_size=3,
    ),
    raw_filters=st.lists(filters, min_size=3, max_size=5),
)
def test_select_images_matches_reference_in_current_and_older_views(tmp_path_factory, batches, raw_filters):
    index, state, history = LocalIndex(tmp_path_factory.mktemp("index"), DESCRIPTORS), {}, []
    for revision, batch in enumerate(batches, 1):
        changes = {
            image_id: None if document is None else create_file_upsert(image_id, *document)
            for image_id, document in batch.items()
        }
        index.apply_changes(changes, revision)
        state = {image_id: document for image_id, document in (state | batch).items() if document is not None}
        history.insert(0, (index.view, state))
        for view, metadata_by_id in history:
            for image_filter in map(parse_filter, raw_filters):
                expected_ids = [
                    image_id
                    for image_id, document in metadata_by_id.items()
                    if matches_filter(image_filter, image_id, flatten_image(*document))
                ]
                rows = np.flatnonzero(view.select_images(image_filter).mask)
                assert sorted(get_ids(view, rows)) == sorted(expected_ids)


def test_find_rows_by_hash_returns_only_selected_images(tmp_path):
    index = LocalIndex(tmp_path, DESCRIPTORS)
    index.apply_changes({"a": create_upsert("a", 1), "b": create_upsert("b", 2), "c": create_upsert("c", 1)}, 1)
    selection = index.view.select_images()
    assert get_ids(index.view, selection.select_images(excluded_ids=["a"]).find_rows_by_hash("hash-1")) == ["c"]
    assert get_ids(index.view, selection.find_rows_by_hash("hash-1")) == ["a", "c"]


def test_filters_match_after_runs_of_any_length_are_merged(tmp_path):
    index, rng, prices = LocalIndex(tmp_path, DESCRIPTORS), np.random.default_rng(0), {}
    for revision, count in enumerate([2500, 1, 1, 40, 3, 700, 1, 2000], 1):
        changes = {str(key): int(rng.choice([7, rng.integers(-50, 50)])) for key in rng.integers(9000, size=count)}
        index.apply_changes({key: create_upsert(key, 1, {"price": value}) for key, value in changes.items()}, revision)
        prices |= changes
        for condition, expected_prices in [({"in": [7, 7, -3]}, {7, -3}), ({"gte": -5, "lt": 7}, range(-5, 7))]:
            rows = index.view.select_images(parse_filter({"price": condition})).list_rows()
            assert set(get_ids(index.view, rows)) == {key for key, price in prices.items() if price in expected_prices}
