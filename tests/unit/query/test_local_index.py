"""The local index, compared with an exhaustive in-memory corpus."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.descriptors.base import FeatureBatch
from lookalike.storage.repositories.codebooks import CodebookVersion
from lookalike_query.index.local import ivfpq, vector_space
from lookalike_query.index.local.snapshots import SnapshotStore
from lookalike_query.index.local.view import GLOBAL_VECTORS, LocalCorpus
from lookalike_query.index.local.writer import LocalIndex
from tests.support.corpus import InMemoryCorpus
from tests.support.fake_descriptor import (
    DESCRIPTORS,
    FakeDescriptor,
    create_features,
    create_upsert,
    create_upserts,
    get_ids,
)

QUERY_SEED = 10**6

image_ids = st.sampled_from(["a", "b", "b/c", "写真/猫.png", "e", "f"])
seeds_and_prices = st.none() | st.tuples(st.integers(0, 4), st.integers(0, 2))
operation_lists = st.lists(
    st.dictionaries(image_ids, seeds_and_prices, max_size=4) | st.sampled_from(["save", "crash"]), max_size=12
)


def create_query_vectors(seed=QUERY_SEED):
    """Return the decoded global vector and the first region vector of `create_features(seed)`."""
    features = create_features(seed)
    return features.global_vector.astype(np.float32), FakeDescriptor().decode_instances(features.region_vectors)[0]


def assert_view_contents(view, expected_images):
    """Assert that `view` holds exactly `expected_images`, which maps each id to its seed and its price."""
    ids = sorted(expected_images)
    assert view.size == len(ids)
    rows = view.find_rows(ids)
    assert [(image.id, json.loads(image.metadata)["price"]) for image in view.get_images(rows)] == [
        (image_id, expected_images[image_id][1]) for image_id in ids
    ]
    corpus = view.select_images().create_corpus("fake")
    global_vector, region_vector = create_query_vectors()
    if not ids:
        assert not len(corpus.find_nearest(global_vector, 3))
        return
    features = [create_features(expected_images[image_id][0]) for image_id in ids]
    reference = InMemoryCorpus(FakeDescriptor(), features)
    for method, vector in (("find_nearest", global_vector), ("find_nearest_regions", region_vector)):
        expected_ids = [ids[row] for row in getattr(reference, method)(vector, 3)]
        assert get_ids(view, getattr(corpus, method)(vector, 3)) == expected_ids
    assert corpus.mean.tobytes() == reference.mean.tobytes()
    batch, expected_batch = corpus.get_features(rows), FeatureBatch.from_features(features)
    for field in ("global_vectors", "region_vectors", "boxes", "starts"):
        np.testing.assert_array_equal(getattr(batch, field), getattr(expected_batch, field))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(operation_lists)
def test_current_and_older_views_match_reference_after_changes_and_crashes(operations):
    with tempfile.TemporaryDirectory() as directory:
        snapshots = SnapshotStore(LocalIndex(Path(directory), DESCRIPTORS))
        snapshots.save_snapshot()
        images, saved_images, history = {}, {}, []
        for revision, operation in enumerate(operations, 1):
            if operation == "save":
                snapshots.save_snapshot()
                saved_images = images
            elif operation == "crash":
                snapshots, images, history = SnapshotStore.load_snapshot(Path(directory), DESCRIPTORS), saved_images, []
            else:
                changes = {
                    image_id: state and create_upsert(image_id, state[0], {"price": state[1]})
                    for image_id, state in operation.items()
                }
                snapshots.index.apply_changes(changes, revision)
                images = {image_id: state for image_id, state in (images | operation).items() if state}
            history.append((snapshots.index.view, images))
            for view, expected_images in history[-3:]:
                assert_view_contents(view, expected_images)


def test_apply_changes_is_atomic_and_retryable_after_write_error(tmp_path):
    index = LocalIndex(tmp_path, DESCRIPTORS)
    (tmp_path / "fake.bags").mkdir()
    changes = {"a": create_upsert("a", 1, {"price": 0})}
    with pytest.raises(IsADirectoryError):
        index.apply_changes(changes, 1)
    assert (index.view.revision, index.view.size) == (0, 0)
    (tmp_path / "fake.bags").rmdir()
    index.apply_changes(changes, 1)
    assert_view_contents(index.view, {"a": (1, 0)})


def test_metadata_update_adds_no_row_and_many_deletions_require_compaction(tmp_path):
    index = LocalIndex(tmp_path, DESCRIPTORS)
    index.apply_changes(create_upserts(range(20)), 1)
    index.apply_changes({str(seed): create_upsert(str(seed), seed, {"price": 1}) for seed in range(20)}, 2)
    index.apply_changes({"0": None}, 3)
    assert index.view.row_count == 20
    assert not index.needs_compaction()
    index.apply_changes(dict.fromkeys("123456"), 4)
    assert index.needs_compaction()


@pytest.fixture(scope="module")
def large_index(tmp_path_factory):
    """An index with 6,000 encoded and 300 unencoded images, every tenth deleted, and its reference corpus."""
    index, changes = LocalIndex(tmp_path_factory.mktemp("large"), DESCRIPTORS), create_upserts(range(6300))
    items = list(changes.items())
    index.apply_changes(dict(items[:6000]), 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ivfpq, "VECTORS_PER_LIST", 200)
        for space, vectors in index.iterate_spaces():
            version = CodebookVersion(1, len(vectors.array))
            space.set_codes(vector_space.build_codes(vectors, version, vector_space.train_space(vectors)))
    index.apply_changes(dict(items[6000:]), 2)
    index.apply_changes(dict.fromkeys(map(str, range(0, 6300, 10))), 3)
    return index, InMemoryCorpus(FakeDescriptor(), [upsert.features["fake"] for upsert in changes.values()])


@pytest.mark.parametrize("eligible_fraction", [1, 0.1, 0.002])
@pytest.mark.parametrize("count", [20, 500])
def test_ivfpq_search_recalls_exact_neighbors(large_index, monkeypatch, eligible_fraction, count):
    monkeypatch.setattr(ivfpq, "SCAN_BUDGET_BYTES", 30_000)
    monkeypatch.setattr(vector_space, "MAX_EXACT_ROWS", 50)
    index, reference = large_index
    mask = index.view.live_mask & (np.random.default_rng(0).random(6300) < eligible_fraction)
    corpus, reference = LocalCorpus(index.view, "fake", mask), reference.exclude_rows(*np.flatnonzero(~mask))
    recalls = []
    for seed in range(QUERY_SEED, QUERY_SEED + 10):
        for method, vector in zip(("find_nearest", "find_nearest_regions"), create_query_vectors(seed), strict=True):
            rows, expected_rows = getattr(corpus, method)(vector, count), getattr(reference, method)(vector, count)
            assert len(set(rows)) == len(rows) == len(expected_rows)
            assert mask[rows].all()
            recalls.append(np.isin(expected_rows[:20], rows[:20]).mean())
    assert np.mean(recalls) >= 0.99


def test_indexes_with_same_codebook_agree_despite_row_order_and_deleted_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(ivfpq, "VECTORS_PER_LIST", 50)
    monkeypatch.setattr(ivfpq, "SCAN_BUDGET_BYTES", 6000)
    monkeypatch.setattr(vector_space, "MAX_EXACT_ROWS", 50)
    new_index, updated_index = (LocalIndex(tmp_path / name, DESCRIPTORS) for name in ("new", "updated"))
    changes = create_upserts(range(2000))
    new_index.apply_changes(changes, 1)
    updated_index.apply_changes({str(seed): create_upsert(str(seed), seed + 5000) for seed in range(500)}, 1)
    updated_index.apply_changes(dict(reversed(changes.items())), 2)
    codebook = vector_space.train_space(new_index.view.get_vector_set("fake", GLOBAL_VECTORS))
    query_vectors = [create_query_vectors(seed)[0] for seed in range(QUERY_SEED, QUERY_SEED + 30)]

    def run_queries(view):
        corpus = view.select_images().create_corpus("fake")
        return [get_ids(view, corpus.find_nearest(vector, 60)) for vector in query_vectors]

    exact_results = run_queries(new_index.view)
    for view in (new_index.view, updated_index.view):
        codes = vector_space.build_codes(
            view.get_vector_set("fake", GLOBAL_VECTORS), CodebookVersion(1, 2000), codebook
        )
        view.state.spaces["fake", GLOBAL_VECTORS].set_codes(codes)
    assert run_queries(new_index.view) == run_queries(updated_index.view) != exact_results


def test_ivfpq_search_returns_full_count_when_nearest_images_are_excluded(large_index, monkeypatch):
    monkeypatch.setattr(ivfpq, "SCAN_BUDGET_BYTES", 100)
    monkeypatch.setattr(vector_space, "MAX_EXACT_ROWS", 50)
    index, reference = large_index
    global_vector, region_vector = create_query_vectors()
    selection = index.view.select_images(excluded_ids=map(str, reference.find_nearest(global_vector, 5000)))
    corpus = selection.create_corpus("fake")
    assert len(corpus.find_nearest(global_vector, 400)) == len(corpus.find_nearest_regions(region_vector, 400)) == 400


def test_ivfpq_search_scans_more_lists_when_filter_excludes_most_neighbors(large_index, monkeypatch):
    monkeypatch.setattr(ivfpq, "BASE_PROBE_COUNT", 1)
    monkeypatch.setattr(vector_space, "MAX_EXACT_ROWS", 50)
    index, reference = large_index
    recalls = []
    for seed in range(QUERY_SEED, QUERY_SEED + 10):
        vector = create_query_vectors(seed)[0]
        mask = index.view.live_mask.copy()
        mask[reference.find_nearest(vector, 1000)] = False
        expected_rows = reference.exclude_rows(*np.flatnonzero(~mask)).find_nearest(vector, 10)
        recalls.append(np.isin(expected_rows, LocalCorpus(index.view, "fake", mask).find_nearest(vector, 400)).mean())
    assert np.mean(recalls) >= 0.9


def test_load_snapshot_restores_codes_that_can_be_extended(large_index):
    index, _ = large_index
    SnapshotStore(index).save_snapshot()
    restored_index = SnapshotStore.load_snapshot(index.directory, DESCRIPTORS).index
    for space, vectors in restored_index.iterate_spaces():
        assert space.codes.row_count == 6000
        vector_space.extend_codes(space.codes, vectors)
        assert space.codes.row_count == 6300
    corpus = restored_index.view.select_images().create_corpus("fake")
    global_vector, region_vector = create_query_vectors(6201)
    assert corpus.find_nearest(global_vector, 1).tolist() == [6201]
    assert corpus.find_nearest_regions(region_vector, 1).tolist() == [6201]


def test_is_large_depends_on_element_count_of_each_space(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_space, "MAX_EXACT_ELEMENTS", 32 * 700)
    index = LocalIndex(tmp_path, DESCRIPTORS)
    index.apply_changes(create_upserts(range(500)), 1)
    is_large_by_space = {space.name: vectors.is_large for space, vectors in index.iterate_spaces()}
    assert is_large_by_space == {"fake.wholes": False, "fake.bags": True}
