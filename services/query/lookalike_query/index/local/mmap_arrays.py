"""Append-only arrays in memory-mapped files.

Live rows are immutable. A search can therefore read an older, shorter array while rows are appended, and after a crash
the shapes alone restore the arrays.

Page faults read uncached rows serially and with their neighbors. `prefetch_ranges` has them read in parallel instead,
up to 30 times as fast.
"""

import math
import mmap
import os
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookalike.imaging.arrays import Rows

type Arrays = Mapping[str, NDArray[Any]]
type Layout = dict[str, tuple[str, tuple[int, ...]]]
"""The dtype and shape of each array, by name."""

MIN_PREFETCH_BYTES = 32_000_000
"""The kernel's readahead loads a smaller array into the page cache within a few searches."""
PREFETCH_TTL_S = 30
"""A page is assumed to stay cached for up to this long, because prefetching costs a system call per row."""
_ERASE_CHUNK_BYTES = 1 << 20


class MappedFile(mmap.mmap):
    """A memory map that tracks its prefetched pages. It needs no lock: a lost update only repeats a request."""

    @cached_property
    def _prefetch_epochs(self) -> NDArray[np.uint16]:
        """For each page, the `PREFETCH_TTL_S` interval in which it was last requested."""
        return np.zeros(len(self) // mmap.PAGESIZE + 1, np.uint16)

    def request_readahead(self, starts: Rows, ends: Rows) -> None:
        """Start reading each byte range `start:end` asynchronously, unless it was requested recently."""
        epoch, epochs = 1 + int(time.monotonic() / PREFETCH_TTL_S) % 65_535, self._prefetch_epochs
        first_pages, last_pages = starts // mmap.PAGESIZE, (ends - 1) // mmap.PAGESIZE
        is_stale = (epochs[first_pages] != epoch) | (epochs[last_pages] != epoch)
        epochs[first_pages] = epochs[last_pages] = epoch
        for start, end in zip((first_pages[is_stale] * mmap.PAGESIZE).tolist(), ends[is_stale].tolist(), strict=True):
            self.madvise(mmap.MADV_WILLNEED, start, end - start)


class ArrayStore:
    """The array files in `directory`, for a single writer. The caller holds the arrays, and thus their lengths."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._mapped_files: dict[str, MappedFile] = {}

    def open_arrays(self, layout: Layout) -> Arrays:
        """Return the arrays that `get_layout` described. Raise ValueError if a file is truncated."""
        for name, (dtype, shape) in layout.items():
            if expected_size := math.prod(shape) * np.dtype(dtype).itemsize:
                with (self._directory / name).open("rb") as file:
                    self._map_file(name, file.fileno())
                if (size := len(self._mapped_files[name])) < expected_size:
                    raise ValueError(f"The array file {name} has {size} bytes, shorter than {expected_size}.")
        return {name: self._create_array(name, np.dtype(dtype), shape) for name, (dtype, shape) in layout.items()}

    def append_arrays(self, arrays: Arrays, additions: Arrays) -> Arrays:
        """Return `arrays` with `additions` appended by name. If a write fails, `arrays` stays valid for a retry."""
        extended_arrays = dict(arrays)
        for name, addition in additions.items():
            array = arrays.get(name, addition[:0])
            if addition.size:
                self._write_array(name, array.nbytes, np.ascontiguousarray(addition, array.dtype))
            shape = (len(array) + len(addition), *array.shape[1:])
            extended_arrays[name] = self._create_array(name, array.dtype, shape)
        return extended_arrays

    def erase_ranges(self, arrays: Arrays, name: str, starts: Rows, ends: Rows) -> None:
        """Overwrite each `arrays[name][start:end]` with zeros. The ranges must be ascending and disjoint."""
        if not (len(starts) and arrays[name].size):
            return
        has_gap, row_bytes = starts[1:] != ends[:-1], arrays[name][:1].nbytes
        starts, ends = starts[np.append(True, has_gap)] * row_bytes, ends[np.append(has_gap, True)] * row_bytes
        with (self._directory / name).open("r+b") as file:
            for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
                file.seek(start)
                for offset in range(start, end, _ERASE_CHUNK_BYTES):
                    file.write(bytes(min(end - offset, _ERASE_CHUNK_BYTES)))

    def erase_tails(self, arrays: Arrays) -> None:
        """Erase what a previous process appended beyond `arrays`. File sizes are preserved for the memory maps."""
        for name, array in arrays.items():
            if (path := self._directory / name).exists():
                size = path.stat().st_size
                os.truncate(path, array.nbytes)
                os.truncate(path, size)

    def sync_files(self, arrays: Arrays) -> None:
        """Flush the files of `arrays` to disk."""
        for name, array in arrays.items():
            if array.size:
                with (self._directory / name).open("rb") as file:
                    os.fsync(file.fileno())

    def remove_array(self, name: str) -> None:
        """Delete the file of the array `name`, if it exists. Existing arrays stay readable."""
        self._mapped_files.pop(name, None)
        (self._directory / name).unlink(missing_ok=True)

    def _write_array(self, name: str, offset: int, array: NDArray[Any]) -> None:
        # Writing through the map would turn a full disk into SIGBUS instead of OSError.
        with os.fdopen(os.open(self._directory / name, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            file.seek(offset)
            file.write(array.data)
            file.flush()
            end = offset + array.nbytes
            if end > len(self._mapped_files.get(name, b"")):
                # The spare capacity is sparse, so it uses no disk space. It keeps remapping rare.
                file.truncate(max(end + end // 2, os.fstat(file.fileno()).st_size))
                self._map_file(name, file.fileno())

    def _map_file(self, name: str, file_descriptor: int) -> None:
        self._mapped_files[name] = MappedFile(file_descriptor, 0, access=mmap.ACCESS_READ, trackfd=False)

    def _create_array(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        return np.ndarray(shape, dtype, self._mapped_files[name]) if math.prod(shape) else np.empty(shape, dtype)


def get_layout(arrays: Arrays) -> Layout:
    """Return the layout from which `ArrayStore.open_arrays` restores `arrays`."""
    return {name: (array.dtype.str, array.shape) for name, array in arrays.items()}


def prefetch_ranges(array: NDArray[Any], starts: Rows, ends: Rows) -> None:
    """Prefetch each `array[start:end]`, if `array` is large and memory-mapped."""
    if array.nbytes > MIN_PREFETCH_BYTES and isinstance(array.base, MappedFile):
        array.base.request_readahead(starts * array.strides[0], ends * array.strides[0])


def gather_rows(array: NDArray[Any], indices: Rows) -> NDArray[Any]:
    """Return `array[indices]`, prefetching each run of consecutive indices."""
    if array.nbytes > MIN_PREFETCH_BYTES and len(indices):
        has_gap = np.diff(indices) != 1
        prefetch_ranges(array, indices[np.append(True, has_gap)], indices[np.append(has_gap, True)] + 1)
    return np.asarray(array.take(indices, axis=0))


def expand_spans(starts: Rows, rows: Rows) -> tuple[Rows, Rows]:
    """Return the concatenated ranges `starts[row] : starts[row + 1]` of `rows`, and each row's offset among them."""
    return expand_ranges(starts[rows], starts[rows + 1] - starts[rows])


def expand_ranges(starts: Rows, sizes: Rows) -> tuple[Rows, Rows]:
    """Return the concatenated ranges `start : start + size`, and each range's offset among them."""
    offsets = np.concatenate([[0], sizes.cumsum()])
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1]), offsets
