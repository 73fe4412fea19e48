"""Nearest-neighbor search over one descriptor's global vectors or region vectors."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookalike.imaging.arrays import Floats, Rows
from lookalike.storage.repositories.codebooks import CodebookVersion
from lookalike_query.index.base import argsort_with_ids
from lookalike_query.index.local.filter_index import Bitmap
from lookalike_query.index.local.ivfpq import TRAINING_VECTORS_PER_LIST, IvfPqIndex, compute_list_count, train_codebook
from lookalike_query.index.local.mmap_arrays import Arrays, ArrayStore, expand_spans, gather_rows

MAX_EXACT_ELEMENTS = 24_000_000
"""A space with up to this many vector elements is searched exhaustively: about 62,000 images of `regions`."""
MAX_EXACT_ROWS, MAX_EXACT_VECTORS = 6000, 24_000
"""An eligible set within these limits is searched exhaustively, whatever the size of the space."""
MIN_CANDIDATES, MIN_REGION_CANDIDATES = 128, 400
"""Regions may have shorter codes, so more of their candidates are compared exactly."""
CHUNK_SIZE = 512
"""The number of vectors converted to float32 at a time, which fit in the CPU cache."""
FULL_SCAN_SPEEDUP = 32
"""Per vector, scanning the float32 cache is up to this many times faster than gathering and converting a subset."""
MAX_LONG_CODE_REGIONS = 1_500_000
LONG_CODE_BYTES, SHORT_CODE_BYTES = 96, 32
"""Above `MAX_LONG_CODE_REGIONS` region vectors, long codes would exceed 1.5 KB per image."""


@dataclass(frozen=True, slots=True)
class VectorSet:
    """A space's vectors in one view. Row i owns `array[i]`, or with `starts`, `array[starts[i] : starts[i + 1]]`."""

    array: NDArray[Any]
    starts: Rows | None
    decode_vectors: Callable[[NDArray[Any]], Floats]

    @property
    def row_count(self) -> int:
        return len(self.array) if self.starts is None else len(self.starts) - 1

    @property
    def is_large(self) -> bool:
        """Whether the set is too large for exhaustive search."""
        return len(self.array) > 0 and len(self.array) * self.decode_vectors(self.array[:1]).size > MAX_EXACT_ELEMENTS

    def get_vector_indices(self, rows: Rows) -> tuple[Rows, Rows]:
        """Return the indices of the vectors of `rows`, and each row's offset among those."""
        return (rows, np.arange(len(rows) + 1)) if self.starts is None else expand_spans(self.starts, rows)

    def iterate_chunks(self, indices: Rows, chunk_size: int = CHUNK_SIZE) -> Iterator[Floats]:
        """Yield the decoded vectors at `indices`, `chunk_size` at a time."""
        for start in range(0, len(indices), chunk_size):
            yield self.decode_vectors(gather_rows(self.array, indices[start : start + chunk_size]))


class VectorSpace:
    """Searches exhaustively until it has `codes`. Rows that are not yet encoded are always candidates."""

    def __init__(self, name: str, array_store: ArrayStore) -> None:
        self.name = name
        self.codes: IvfPqIndex | None = None
        self._array_store = array_store
        self._lock = threading.Lock()
        self._cache: Arrays = {}
        self._cache_names = (f"{name}.floats", f"{name}.norms")

    def find_nearest(
        self, vectors: VectorSet, query_vector: Floats, count: int, eligible_mask: Bitmap, ids: Sequence[str]
    ) -> Rows:
        """Return the `count` eligible rows nearest to `query_vector`, by distance and then by `ids[row]`."""
        if not count or not len(vectors.array):
            return np.empty(0, np.int64)
        query_vector = np.ascontiguousarray(query_vector, np.float32)
        rows = self._find_candidates(vectors, query_vector, count, eligible_mask)
        distances = self._compute_distances(vectors, query_vector, rows)
        if len(rows) > count:
            is_nearest = distances <= np.partition(distances, count - 1)[count - 1]
            rows, distances = rows[is_nearest], distances[is_nearest]
        return rows[argsort_with_ids(distances, rows, ids.__getitem__)[:count]]

    def erase_decoded_vectors(self, starts: Rows, ends: Rows) -> None:
        """Erase the vectors `start:end` of each range from the float32 cache."""
        with self._lock:
            for name, array in self._cache.items():
                self._array_store.erase_ranges(
                    self._cache, name, starts.clip(max=len(array)), ends.clip(max=len(array))
                )

    def set_codes(self, codes: IvfPqIndex) -> None:
        """Search with `codes` from now on, and delete the float32 cache."""
        with self._lock:
            self.codes, self._cache = codes, {}
            for name in self._cache_names:
                self._array_store.remove_array(name)

    def _find_candidates(self, vectors: VectorSet, query_vector: Floats, count: int, eligible_mask: Bitmap) -> Rows:
        """Return the rows whose exact distance must be computed."""
        codes, eligible_count = self.codes, np.count_nonzero(eligible_mask)
        # A row's distance reads all its vectors, and a tiled image has thousands.
        max_exact_rows = min(MAX_EXACT_ROWS, MAX_EXACT_VECTORS * vectors.row_count // len(vectors.array))
        if codes is None or eligible_count <= max(max_exact_rows, 2 * count):
            return np.flatnonzero(eligible_mask)
        encoded_count = codes.row_count
        min_candidates = MIN_CANDIDATES if vectors.starts is None else MIN_REGION_CANDIDATES
        candidate_count = max(count * 3 // 2 + 2, min(min_candidates, max_exact_rows))
        rows = codes.search_candidates(
            query_vector, count, candidate_count, eligible_mask[:encoded_count], eligible_count / len(eligible_mask)
        )
        return np.concatenate([rows, encoded_count + np.flatnonzero(eligible_mask[encoded_count:])])

    def _compute_distances(self, vectors: VectorSet, query_vector: Floats, rows: Rows) -> Floats:
        """Return each row's minimum squared L2 distance to `query_vector`, minus the squared norm of `query_vector`.

        Unlike `@`, `vecdot` gives bit-identical results wherever a vector is in the array.
        """
        indices, starts = vectors.get_vector_indices(rows)
        if not len(indices):
            return np.full(len(rows), np.inf, np.float32)
        distances: Floats
        is_full_scan = (
            len(indices) * FULL_SCAN_SPEEDUP > len(vectors.array)
            and len(vectors.array) * len(query_vector) <= 2 * MAX_EXACT_ELEMENTS
        )
        if is_full_scan and (cache := self._update_cache(vectors)):
            decoded_vectors, squared_norms = cache
            distances = (squared_norms - 2 * np.vecdot(decoded_vectors, query_vector)).take(indices)
        else:
            chunks = vectors.iterate_chunks(indices)
            distances = np.concatenate(
                [np.vecdot(chunk, chunk) - 2 * np.vecdot(chunk, query_vector) for chunk in chunks]
            )
        if vectors.starts is None:
            return distances
        min_distances = np.full(len(rows), np.inf, np.float32)
        has_vectors = np.diff(starts) > 0
        min_distances[has_vectors] = np.minimum.reduceat(distances, starts[:-1][has_vectors])
        return min_distances

    def _update_cache(self, vectors: VectorSet) -> tuple[Floats, Floats] | None:
        """Return all decoded vectors and their squared norms, or None if the space has codes or caching fails.

        The cache is filled on first use and memory-mapped, so that many small collections use no heap memory.
        """
        vectors_name, norms_name = self._cache_names
        with self._lock:
            if self.codes:
                return None
            uncached_indices = np.arange(len(self._cache.get(norms_name, ())), len(vectors.array))
            try:
                for chunk in vectors.iterate_chunks(uncached_indices, 4096):
                    additions = {vectors_name: chunk, norms_name: np.vecdot(chunk, chunk)}
                    self._cache = self._array_store.append_arrays(self._cache, additions)
            except OSError:
                # The disk is full, or a rebuild has removed this directory. Neither should fail a search.
                return None
            return self._cache[vectors_name], self._cache[norms_name]


def train_space(vectors: VectorSet) -> bytes:
    """Return a codebook trained on a seeded random sample of `vectors`."""
    vector_count = len(vectors.array)
    sample_size = min(vector_count, max(TRAINING_VECTORS_PER_LIST * compute_list_count(vector_count), 10_000))
    indices = np.sort(np.random.default_rng(0).choice(vector_count, sample_size, replace=False))
    is_erased = ~gather_rows(vectors.array, indices).any(axis=1)
    # Erased vectors would distort the codebook. Other vectors are repeated instead, to keep the sample's size.
    if not is_erased.all():
        indices = np.sort(np.resize(indices[~is_erased], sample_size))
    sample = np.concatenate(list(vectors.iterate_chunks(indices)))
    needs_short_codes = vectors.starts is not None and vector_count > MAX_LONG_CODE_REGIONS
    return train_codebook(sample, vector_count, SHORT_CODE_BYTES if needs_short_codes else LONG_CODE_BYTES)


def build_codes(vectors: VectorSet, version: CodebookVersion, codebook: bytes) -> IvfPqIndex:
    """Return an IVF-PQ index of all `vectors`, encoded with `codebook`."""
    codes = IvfPqIndex.from_codebook(version, codebook)
    extend_codes(codes, vectors, 16_384)
    return codes


def extend_codes(codes: IvfPqIndex, vectors: VectorSet, batch_size: int = 256) -> None:
    """Encode the rows that `codes` lacks, about `batch_size` vectors at a time, because each batch blocks searches."""
    rows_per_batch = max(batch_size * vectors.row_count // len(vectors.array), 1)
    for start, end in pairwise([*range(codes.row_count, vectors.row_count, rows_per_batch), vectors.row_count]):
        rows = np.arange(start, end)
        indices, starts = vectors.get_vector_indices(rows)
        codes.add_vectors(vectors.decode_vectors(vectors.array[indices]), np.repeat(rows, np.diff(starts)), end)
