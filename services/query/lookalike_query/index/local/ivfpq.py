"""A FAISS IVF-PQ index, which selects the candidate rows that a large space then ranks by exact distance."""

import math
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np
from readerwriterlock.rwlock import RWLockFair

from lookalike.imaging.arrays import Floats, Rows
from lookalike.storage.repositories.codebooks import CodebookVersion
from lookalike_query.index.local.filter_index import Bitmap

MAX_LISTS = 1024
VECTORS_PER_LIST = 1000
TRAINING_VECTORS_PER_LIST = 40
BASE_PROBE_COUNT, BASE_CANDIDATE_COUNT = 16, 128
"""A search for this many candidates scans at least this many lists, and more by the square root of its count."""
PROBE_DISTANCE_RATIO = 1.1
"""It continues with the lists whose centroid is within this multiple of the last result's squared distance."""
SCAN_BUDGET_BYTES, MAX_BUDGET_FACTOR = 12_000_000, 8
"""It stops after this many bytes of eligible codes, or under a narrow filter, this multiple of any codes."""
PROBE_GROWTH_FACTOR = 4


def compute_list_count(vector_count: int) -> int:
    """Return the number of inverted lists for `vector_count` vectors."""
    return min(max(vector_count // VECTORS_PER_LIST, 1), MAX_LISTS)


def train_codebook(sample: Floats, vector_count: int, max_code_bytes: int) -> bytes:
    """Return a serialized, empty FAISS index for `vector_count` vectors distributed like `sample`."""
    dimension = sample.shape[1]
    pca_dimension = min(dimension, 4 * max_code_bytes) // 2 * 2
    subquantizer_count = pca_dimension if pca_dimension <= 2 * max_code_bytes else pca_dimension // 2
    index = faiss.index_factory(
        dimension, f"PCAR{pca_dimension},IVF{compute_list_count(vector_count)},PQ{subquantizer_count}x4fsr"
    )
    ivf: Any = faiss.downcast_index(faiss.extract_index_ivf(index))
    ivf.pq.cp.max_points_per_centroid = 64
    index.train(sample)
    return bytes(faiss.serialize_index(index))


class IvfPqIndex:
    """The codes of every vector of the first `row_count` rows, each labeled with its row.

    A code is the PCA projection's residual from its list's centroid, in two or four bits per dimension. Codes are
    never removed: a search passes a mask of the eligible rows.
    """

    def __init__(self, index: Any, row_count: int, version: CodebookVersion) -> None:
        self._index = index
        self._ivf: Any = faiss.extract_index_ivf(index)
        self._lock = RWLockFair()
        self.row_count = row_count
        self.version = version
        self.erasure_count = 0
        """Incremented whenever `erase_rows` modifies a list, which outdates the saved file."""
        self._erased_row_count = 0

    @classmethod
    def from_codebook(cls, version: CodebookVersion, codebook: bytes) -> Self:
        """Create an empty index from the result of `train_codebook`."""
        return cls(faiss.deserialize_index(np.frombuffer(codebook, np.uint8)), 0, version)

    @classmethod
    def read_file(cls, path: Path, row_count: int, version: CodebookVersion) -> Self:
        """Load an index that `write_file` saved."""
        return cls(faiss.read_index(str(path)), row_count, version)

    def write_file(self, path: Path) -> None:
        with self._lock.gen_rlock():
            faiss.write_index(self._index, str(path))

    def add_vectors(self, vectors: Floats, row_by_vector: Rows, row_count: int) -> None:
        """Add `vectors`, which must be all vectors of the rows from `self.row_count` up to `row_count`."""
        with self._lock.gen_wlock():
            self._index.add_with_ids(vectors, row_by_vector)
            self.row_count = row_count

    def erase_rows(self, is_erased: Bitmap) -> None:
        """Zero the codes of the rows set in `is_erased`, which must include the rows of the previous call."""
        if (erased_row_count := int(np.count_nonzero(is_erased))) == self._erased_row_count:
            return
        is_erased = np.pad(is_erased, (0, max(self.row_count - len(is_erased), 0)))
        lists: Any = faiss.downcast_InvertedLists(self._ivf.invlists)
        # A block interleaves the codes of `n_per_block` vectors. `masks[i]` has the bits of its vector i.
        masks = np.zeros((lists.n_per_block, lists.block_size), np.uint8)
        packer, ones = self._ivf.get_CodePacker(), np.full(self._ivf.code_size, 255, np.uint8)
        for position, mask in enumerate(masks):
            packer.pack_1(ones, position, mask[None])
        for list_index in range(lists.nlist):
            with self._lock.gen_wlock():
                if not (list_size := lists.list_size(list_index)):
                    continue
                offsets = np.flatnonzero(is_erased[faiss.rev_swig_ptr(lists.get_ids(list_index), list_size)])
                block_indices, positions = np.divmod(offsets, len(masks))
                byte_count = math.ceil(list_size / len(masks)) * lists.block_size
                blocks = faiss.rev_swig_ptr(lists.get_codes(list_index), byte_count).reshape(-1, lists.block_size)
                if (blocks[block_indices] & masks[positions]).any():
                    np.bitwise_and.at(blocks, block_indices, ~masks[positions])
                    self.erasure_count += 1
        self._erased_row_count = erased_row_count

    def search_candidates(
        self, query_vector: Floats, count: int, candidate_count: int, eligible_mask: Bitmap, eligible_fraction: float
    ) -> Rows:
        """Return eligible rows that likely include the `count` nearest to `query_vector`.

        They are at least two thirds of `candidate_count`, or all if there are fewer.
        """
        packed_mask = np.packbits(eligible_mask, bitorder="little")
        selector = faiss.IDSelectorBitmap(len(packed_mask), faiss.swig_ptr(packed_mask))
        with self._lock.gen_rlock():
            # Deleted rows must not count here, because they differ between replicas.
            budgeted_count = max(self._ivf.ntotal * eligible_fraction, self.version.trained_for / MAX_BUDGET_FACTOR, 1)
            max_probe_count = self._ivf.nlist * SCAN_BUDGET_BYTES / (budgeted_count * max(self._ivf.code_size, 32))
            scan = ListScan(self._ivf, self._index.chain.at(0).apply(query_vector[None]), selector)
            vector_count = candidate_count
            while True:
                rank = count * vector_count // candidate_count
                labels = scan.find_labels(vector_count, rank, math.ceil(max_probe_count))
                labels.sort()
                rows: Rows = labels[np.diff(labels, prepend=-1) > 0]  # Several times as fast as `np.unique`.
                if len(rows) >= (candidate_count * 2) // 3 or len(labels) < vector_count:
                    return rows
                vector_count *= 3


class ListScan:
    """Scans the lists of `ivf` for the labels in `selector`, by distance from `projected_query`, shape (1, dimension).

    The number of lists adapts to the query, so that sparse data and a filter that excludes its neighbors keep recall.
    """

    def __init__(self, ivf: Any, projected_query: Floats, selector: Any) -> None:
        self._ivf, self._query, self._selector = ivf, projected_query, selector
        (self._centroid_distances,), (self._list_indices,) = ivf.quantizer.search(projected_query, ivf.nlist)

    def find_labels(self, vector_count: int, rank: int, max_probe_count: int) -> Rows:
        """Return the labels of the `vector_count` nearest codes, of which the first `rank` should be complete.

        More than `max_probe_count` lists are scanned only if those have too few codes.
        """
        distances, labels = np.empty(0, np.float32), np.empty(0, np.int64)
        base_count = math.ceil(BASE_PROBE_COUNT * math.sqrt(vector_count / BASE_CANDIDATE_COUNT))
        start, end = 0, min(base_count, max_probe_count, self._ivf.nlist)
        while start < end:
            found_distances, found_labels = self._scan_lists(start, end, vector_count)
            distances, labels = np.append(distances, found_distances), np.append(labels, found_labels)
            nearest_indices = distances.argsort(kind="stable")[:vector_count]
            distances, labels = distances[nearest_indices], labels[nearest_indices]
            start, end = end, min(PROBE_GROWTH_FACTOR * end, self._ivf.nlist)
            if len(labels) == vector_count:
                near_count = self._centroid_distances.searchsorted(PROBE_DISTANCE_RATIO * distances[rank - 1])
                end = min(end, int(near_count), max_probe_count)
        return labels

    def _scan_lists(self, start: int, end: int, vector_count: int) -> tuple[Floats, Rows]:
        """Return the distances and labels of up to `vector_count` nearest codes in the lists of rank `start:end`."""
        parameters = faiss.SearchParametersIVF()
        parameters.sel, parameters.nprobe = self._selector, end - start
        distances, labels = np.empty(vector_count, np.float32), np.empty(vector_count, np.int64)
        arrays = self._list_indices[start:end], self._centroid_distances[start:end], distances, labels
        # The Python wrapper of this method accepts no parameters.
        self._ivf.search_preassigned_c(
            1, faiss.swig_ptr(self._query), vector_count, *map(faiss.swig_ptr, arrays), False, parameters
        )
        return distances[labels >= 0], labels[labels >= 0]
