"""Erasure of deleted data from the index files, without a rebuild."""

import faiss
import numpy as np

from lookalike.storage.repositories.codebooks import CodebookVersion
from lookalike_query.index.local import vector_space
from lookalike_query.index.local.maintenance import Purger
from lookalike_query.index.local.snapshots import SnapshotStore
from lookalike_query.index.local.view import GLOBAL_VECTORS
from lookalike_query.index.local.writer import LocalIndex
from tests.support.fake_descriptor import DESCRIPTORS, create_features, create_upsert, create_upserts, get_ids


def read_files(directory):
    return b"".join(path.read_bytes() for path in directory.iterdir())


def find_nearest_ids(view, seed):
    corpus = view.select_images().create_corpus("fake")
    return get_ids(view, corpus.find_nearest(create_features(seed).global_vector.astype(np.float32), 5))


def test_erase_arrays_removes_vectors_and_field_values_but_older_views_keep_records(tmp_path):
    index = LocalIndex(tmp_path, DESCRIPTORS)
    index.apply_changes({str(seed): create_upsert(str(seed), seed, {"price": seed + 0.123}) for seed in range(20)}, 1)
    old_view, features = index.view, create_features(7)
    find_nearest_ids(old_view, 7)  # Fills the float32 cache.
    cached_vector = features.global_vector.astype(np.float32)
    markers = [features.global_vector, cached_vector, features.region_vectors, features.boxes, np.float64(7.123)]
    assert all(marker.tobytes() in read_files(tmp_path) for marker in markers)
    index.apply_changes({"7": None}, 2)
    expected_ids = find_nearest_ids(index.view, 7)
    Purger(index).erase_arrays(index.view)
    assert not any(marker.tobytes() in read_files(tmp_path) for marker in markers)
    assert find_nearest_ids(index.view, 7) == expected_ids
    assert old_view.get_image(7).id == "7"


def test_load_snapshot_erases_data_written_after_snapshot(tmp_path):
    index = LocalIndex(tmp_path, DESCRIPTORS)
    index.apply_changes({"first": create_upsert("first", 1)}, 1)
    SnapshotStore(index).save_snapshot()
    index.apply_changes({"MARKER": create_upsert("MARKER", 2)}, 2)
    SnapshotStore.load_snapshot(tmp_path, DESCRIPTORS)
    assert b"MARKER" not in read_files(tmp_path)


def test_erase_codes_zeroes_only_deleted_rows_in_saved_file(tmp_path):
    index = LocalIndex(tmp_path, DESCRIPTORS)
    index.apply_changes(create_upserts(range(300)), 1)
    vectors, snapshots, purger = index.view.get_vector_set("fake", GLOBAL_VECTORS), SnapshotStore(index), Purger(index)
    index.view.state.spaces["fake", GLOBAL_VECTORS].set_codes(
        vector_space.build_codes(vectors, CodebookVersion(1, 300), vector_space.train_space(vectors))
    )

    def read_saved_codes():
        snapshots.save_snapshot()
        saved_index = faiss.read_index(str(next(tmp_path.glob("*.codes"))))
        ivf = faiss.extract_index_ivf(saved_index)
        packer = ivf.get_CodePacker()
        block_count = -(-300 // packer.nvec)
        blocks = faiss.rev_swig_ptr(ivf.invlists.get_codes(0), block_count * packer.block_size).reshape(block_count, -1)
        return np.array([packer.unpack_1(blocks, row) for row in range(300)])

    expected_codes = read_saved_codes()
    assert expected_codes.any(axis=1).all()
    expected_codes[[7, 8, 299]] = 0
    index.apply_changes(dict.fromkeys(["7", "8", "299"]), 2)
    purger.erase_arrays(index.view)
    purger.erase_codes()
    assert np.array_equal(read_saved_codes(), expected_codes)
