"""The inverted index of keypoints: lookups, merging, restarts and purging."""

import numpy as np
import pytest

from lookalike.descriptors.base import Features
from lookalike.descriptors.keypoints import KeypointsDescriptor
from lookalike.matching import keypoint_probes, keypoint_voting
from lookalike.matching.keypoint_codes import RECORD_BYTES
from lookalike_query.index.base import Upsert
from lookalike_query.index.local import keypoint_index
from lookalike_query.index.local.maintenance import IndexMaintainer
from lookalike_query.index.local.snapshots import SnapshotStore
from lookalike_query.index.local.writer import LocalIndex
from tests.support.fake_descriptor import create_upsert

DESCRIPTORS = {"keypoints": KeypointsDescriptor()}


@pytest.fixture(autouse=True)
def use_small_segments(monkeypatch):
    monkeypatch.setattr(keypoint_index, "MIN_FILE_KEYPOINTS", 100)
    monkeypatch.setattr(keypoint_index, "MAX_SEGMENT_KEYPOINTS", 1000)


def create_records(seed):
    """Return random records. Every seventh seed has none."""
    return np.random.default_rng(seed).integers(256, size=(seed % 7 * 10, RECORD_BYTES), dtype=np.uint8)


def create_keypoint_upsert(image_id, seed, records=None):
    records = create_records(seed) if records is None else records
    features = Features(np.empty(0, np.float16), records, np.empty((len(records), 0), np.float16))
    return Upsert(create_upsert(image_id, seed).image, {"keypoints": features})


def find_exact_matches(view, records):
    """Return the id of each stored keypoint that equals its counterpart in `records`."""
    matches = view.select_images().match_keypoints(records)
    is_equal = (matches.records == records[matches.query_indices]).all(axis=1)
    return [view.get_id(row) for row in matches.rows[is_equal].tolist()]


def count_listed_keypoints(directory):
    paths = directory.glob(f"*{keypoint_index.FILE_SUFFIX}")
    return sum(keypoint_index.Segment.from_file(path).keypoint_count for path in paths)


@pytest.mark.parametrize("seed", range(4))
def test_random_changes_and_restarts_match_model(tmp_path, seed):
    random = np.random.default_rng(seed)
    maintainer = IndexMaintainer(SnapshotStore(LocalIndex(tmp_path, DESCRIPTORS)))
    maintainer.flush_index(can_purge=False, is_closing=True)
    seeds_by_id, saved_seeds_by_id, next_seed = {}, {}, 0
    for revision in range(1, 60):
        index, previous_seeds_by_id = maintainer.snapshots.index, dict(seeds_by_id)
        previous_view, changes = index.view, {}
        for image_id in map(str, random.choice(60, random.integers(1, 8), replace=False)):
            seeds_by_id[image_id] = (next_seed := next_seed + 1) if random.random() < 0.8 else None
            changes[image_id] = seeds_by_id[image_id] and create_keypoint_upsert(image_id, next_seed)
        index.apply_changes(changes, revision)
        for view, model in ((index.view, seeds_by_id), (previous_view, previous_seeds_by_id)):
            for query_seed in (next_seed, *random.integers(next_seed + 1, size=3).tolist()):
                records = create_records(query_seed)
                expected_ids = [image_id for image_id in model if model[image_id] == query_seed] * len(records)
                assert find_exact_matches(view, records) == expected_ids
        if (action := random.random()) < 0.3:
            maintainer.flush_index(can_purge=True, is_closing=True)
            saved_seeds_by_id = dict(seeds_by_id)
        elif action < 0.45:
            maintainer = IndexMaintainer(SnapshotStore.load_snapshot(tmp_path, DESCRIPTORS))
            seeds_by_id = dict(saved_seeds_by_id)


def test_purge_removes_deleted_keypoints_from_files(tmp_path):
    maintainer = IndexMaintainer(SnapshotStore(index := LocalIndex(tmp_path, DESCRIPTORS)))
    index.apply_changes({str(seed): create_keypoint_upsert(str(seed), seed) for seed in range(14)}, 1)
    maintainer.flush_index(can_purge=True, is_closing=True)
    assert count_listed_keypoints(tmp_path) == 420
    index.apply_changes({"6": None}, 2)
    maintainer.flush_index(can_purge=True, is_closing=True)
    assert count_listed_keypoints(tmp_path) == 360
    assert not any(create_records(6)[0].tobytes() in path.read_bytes() for path in tmp_path.iterdir())


def test_truncated_segment_is_rebuilt(tmp_path):
    maintainer = IndexMaintainer(SnapshotStore(index := LocalIndex(tmp_path, DESCRIPTORS)))
    index.apply_changes({str(seed): create_keypoint_upsert(str(seed), seed) for seed in range(14)}, 1)
    maintainer.flush_index(can_purge=False, is_closing=True)
    (path,) = tmp_path.glob(f"*{keypoint_index.FILE_SUFFIX}")
    path.write_bytes(path.read_bytes()[:400])
    view = SnapshotStore.load_snapshot(tmp_path, DESCRIPTORS).index.view
    assert find_exact_matches(view, create_records(13)) == ["13"] * 60


def test_lookup_skips_repeated_keypoint_and_finds_rare_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(keypoint_index, "SCAN_BUDGET", 0)
    monkeypatch.setattr(keypoint_index, "MIN_SEGMENT_BUDGET", 400)
    watermark, photo = create_records(1)[:1], create_records(2)[:5]
    index = LocalIndex(tmp_path, DESCRIPTORS)
    changes = {str(seed): create_keypoint_upsert(str(seed), seed, watermark) for seed in range(900)}
    index.apply_changes(changes | {"photo": create_keypoint_upsert("photo", 900, photo)}, 1)
    assert find_exact_matches(index.view, np.vstack([watermark, photo])) == ["photo"] * 5


@pytest.mark.parametrize(("long_prefix_bits", "expected_ids"), [(5, {"original"}), (20, set())])
def test_long_prefix_may_differ_in_two_bits(tmp_path, monkeypatch, long_prefix_bits, expected_ids):
    monkeypatch.setattr(keypoint_probes, "LONG_PREFIX_BITS", long_prefix_bits)
    monkeypatch.setattr(keypoint_index, "plan_probes", keypoint_probes.plan_probes.__wrapped__)
    index = LocalIndex(tmp_path, DESCRIPTORS)
    changes = {str(seed): create_keypoint_upsert(str(seed), seed) for seed in range(21)}
    index.apply_changes(changes | {"original": create_keypoint_upsert("original", 22)}, 1)
    query = create_records(22)
    query[:, 5] ^= 0b1010_0000
    rows = index.view.select_images().match_keypoints(query).rows
    assert set(map(index.view.get_id, rows.tolist())) & {"original"} == expected_ids


def test_long_prefix_keeps_own_list_of_every_keypoint_and_favors_first_keypoints():
    probes = keypoint_probes.plan_probes(1000, 21, 6000)
    assert len(probes.weights) == 6000
    assert probes.query_indices[probes.flip_masks == 0].tolist() == list(range(1000))
    assert (np.diff(np.bincount(probes.query_indices)) <= 0).all()


@pytest.mark.parametrize(("keypoint_count", "expected_count"), [(1000, 16), (5_000_000, 16), (320_000_000, 128)])
def test_more_matches_vote_in_larger_index(keypoint_count, expected_count):
    distances = np.arange(600) % 12
    indices = keypoint_voting.select_nearest(np.zeros(600, np.int64), distances, keypoint_count)
    assert distances[indices].tolist() == sorted(distances.tolist())[:expected_count]
