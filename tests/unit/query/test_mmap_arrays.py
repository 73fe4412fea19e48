"""Prefetching and validation of memory-mapped arrays."""

import mmap
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike_query.index.local import mmap_arrays
from lookalike_query.index.local.mmap_arrays import ArrayStore

ROWS = np.arange(50 * 700).reshape(50, -1)


def get_page_numbers(start, length):
    return set(range(start // mmap.PAGESIZE, (start + length - 1) // mmap.PAGESIZE + 1))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 49), max_size=30))
def test_gather_rows_prefetches_only_required_pages_once(indices):
    requested_pages, row_bytes = set(), ROWS[0].nbytes

    def record_madvise(self, option, start, length):
        requested_pages.update(get_page_numbers(start, length))
        mmap.mmap.madvise(self, option, start, length)

    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setattr(mmap_arrays, "MIN_PREFETCH_BYTES", 0)
        patch.setattr(mmap_arrays, "PREFETCH_TTL_S", 10**12)
        patch.setattr(mmap_arrays.MappedFile, "madvise", record_madvise)
        array = ArrayStore(Path(directory)).append_arrays({}, {"rows": ROWS})["rows"]
        required_pages = set().union(*(get_page_numbers(index * row_bytes, row_bytes) for index in indices))
        for expected_pages in (required_pages, set()):
            requested_pages.clear()
            np.testing.assert_array_equal(mmap_arrays.gather_rows(array, np.array(indices, np.int64)), ROWS[indices])
            assert requested_pages == expected_pages


def test_open_arrays_rejects_truncated_file(tmp_path):
    ArrayStore(tmp_path).append_arrays({}, {"numbers": np.arange(100)})
    (tmp_path / "numbers").write_bytes(b"short")
    with pytest.raises(ValueError, match="shorter"):
        ArrayStore(tmp_path).open_arrays({"numbers": ("<i8", (100,))})
