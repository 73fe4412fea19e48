"""The local implementations of `IndexView`, `Selection` and `Corpus`. All are immutable, so ranking takes no lock.

A row is an index into the vector arrays. A record is a serialized `IndexedImage`, and a live row has exactly one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, Literal

import msgpack
import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor, FeatureBatch, Features
from lookalike.domain.file_fields import SHA256
from lookalike.domain.filters import Filter, parse_filter
from lookalike.imaging.arrays import Floats, Rows
from lookalike.matching.keypoint_codes import RECORD_BYTES, Records
from lookalike.matching.keypoint_voting import KeypointMatches
from lookalike.methods import KEYPOINT_DESCRIPTOR
from lookalike_query.index.base import ROW_KEY_SEPARATOR, IndexedImage, make_row_key, parse_row_key
from lookalike_query.index.local.filter_index import Bitmap, FilterIndex
from lookalike_query.index.local.keypoint_index import KeypointIndex, KeypointTable
from lookalike_query.index.local.mmap_arrays import Arrays, expand_spans, gather_rows, prefetch_ranges
from lookalike_query.index.local.vector_space import VectorSet, VectorSpace
from lookalike_query.index.vector_sums import compute_mean

DELETED = -1

# The suffixes of a descriptor's array names. They are part of the file format and of codebook ids.
GLOBAL_VECTORS: Final = "wholes"
REGION_VECTORS: Final = "bags"
BOXES: Final = "places"
type VectorKind = Literal["wholes", "bags"]


@dataclass(slots=True)
class RetainedRecords:
    """A linked list of the serialized records that were erased from disk after a view was created.

    A long-running job can thus read all records of its view. A node is freed with the last view that precedes it.
    """

    records: Mapping[int, bytes] = field(default_factory=dict)
    next: RetainedRecords | None = None


@dataclass(frozen=True, slots=True)
class IndexState:
    """The append-only state that all views of an index share. A view ignores the rows that were added after it."""

    descriptors: Mapping[str, Descriptor]
    spaces: Mapping[tuple[str, VectorKind], VectorSpace]
    keypoint_index: KeypointIndex
    ids: list[str]
    """The row key of each row, including deleted rows."""
    latest_row_by_id: dict[str, int]
    previous_rows: dict[int, int] = field(default_factory=dict)
    """For a row whose id was used before, the previous row with that id."""
    filter_index: FilterIndex = field(default_factory=FilterIndex)
    frame_keys: dict[str, list[str]] = field(default_factory=dict, init=False)
    """By image id, every row key that its frames after frame 0 have had."""

    def __post_init__(self) -> None:
        for row_key in self.latest_row_by_id:
            if ROW_KEY_SEPARATOR in row_key:
                self._add_frame_key(row_key)

    def append_row(self, row_key: str) -> None:
        """Assign the next row to `row_key`."""
        row = len(self.ids)
        if row_key in self.latest_row_by_id:
            self.previous_rows[row] = self.latest_row_by_id[row_key]
        elif ROW_KEY_SEPARATOR in row_key:
            self._add_frame_key(row_key)
        self.ids.append(row_key)
        self.latest_row_by_id[row_key] = row

    def _add_frame_key(self, row_key: str) -> None:
        self.frame_keys.setdefault(parse_row_key(row_key)[0], []).append(row_key)


@dataclass(frozen=True)
class LocalView:
    """The `IndexView` of a local index."""

    state: IndexState
    revision: int
    arrays: Arrays
    record_by_row: NDArray[np.int32]
    """The number of each row's record, or DELETED."""
    sums: Mapping[str, NDArray[np.object_]]
    """Each descriptor's sum of live global vectors, in fixed point, so that it is independent of insertion order."""
    retained_records: RetainedRecords = field(default_factory=RetainedRecords)

    @property
    def descriptors(self) -> Mapping[str, Descriptor]:
        return self.state.descriptors

    @property
    def row_count(self) -> int:
        """The number of rows, including deleted ones."""
        return len(self.record_by_row)

    @property
    def record_count(self) -> int:
        """The number of records, including superseded ones."""
        return len(self.arrays["records.starts"]) - 1 if self.arrays else 0

    @cached_property
    def live_mask(self) -> Bitmap:
        live_mask: Bitmap = self.record_by_row != DELETED
        return live_mask

    @cached_property
    def size(self) -> int:
        return int(np.count_nonzero(self.live_mask))

    @cached_property
    def _row_by_record(self) -> NDArray[np.int32]:
        """The row of each record, or DELETED if it is superseded, and then DELETED for all later records."""
        row_by_record = np.full(self.record_count + 1, DELETED, np.int32)
        row_by_record[self.record_by_row] = np.arange(self.row_count, dtype=np.int32)
        row_by_record[-1] = DELETED  # Every deleted row has written here.
        return row_by_record

    def select_images(self, image_filter: Filter | None = None, excluded_ids: Iterable[str] = ()) -> LocalSelection:
        return LocalSelection(self, self.live_mask).select_images(image_filter, excluded_ids)

    def evaluate_filter(self, image_filter: Filter) -> Bitmap:
        """Return the mask of the rows that match `image_filter`. The values of deleted rows are undefined."""
        return self.state.filter_index.evaluate_filter(image_filter, self.arrays, self._row_by_record, self.find_rows)

    def find_row(self, image_id: str, frame: int = 0) -> int | None:
        row = self.state.latest_row_by_id.get(make_row_key(image_id, frame))
        while row is not None and row >= len(self.record_by_row):
            row = self.state.previous_rows.get(row)
        return None if row is None or self.record_by_row[row] == DELETED else row

    def find_rows(self, image_ids: Iterable[str]) -> Rows:
        """Return the rows of all frames of `image_ids`, which may hold row keys and ids that are not in the view."""
        frame_keys = self.state.frame_keys
        row_keys = (key for image_id in image_ids for key in (image_id, *sorted(frame_keys.get(image_id, ()))))
        return np.array([row for row in map(self.find_row, row_keys) if row is not None], np.int64)

    def find_frame_rows(self, image_id: str) -> Rows:
        return self.find_rows([image_id])

    def list_rows(self) -> Rows:
        return np.flatnonzero(self.live_mask)

    def get_id(self, row: int) -> str:
        return self.state.ids[row]

    def get_image(self, row: int) -> IndexedImage:
        return self.get_images(np.array([row]))[0]

    def get_images(self, rows: Rows) -> list[IndexedImage]:
        if not len(rows):
            return []
        record_bytes, record_numbers = self.arrays["records"], self.record_by_row[rows]
        starts, ends = self.arrays["records.starts"][[record_numbers, record_numbers + 1]]
        prefetch_ranges(record_bytes, starts, ends)
        bounds = zip(starts.tolist(), ends.tolist(), strict=True)
        records = [bytes(record_bytes.data[start:end]) for start, end in bounds]
        # The array is read first, because a record is retained before it is erased.
        node = self.retained_records
        while node.next:
            records = list(map(node.records.get, record_numbers.tolist(), records, strict=True))
            node = node.next
        return [IndexedImage(*msgpack.unpackb(record)) for record in records]

    def get_features(self, descriptor_name: str, row: int) -> Features:
        return LocalCorpus(self, descriptor_name, self.live_mask).get_features(np.array([row]))[0]

    def get_keypoint_table(self) -> KeypointTable:
        """Return the keypoints of all rows, including deleted ones. Without keypoints, the table has no rows."""
        if (starts := self.arrays.get(f"{KEYPOINT_DESCRIPTOR}.starts")) is None:
            return KeypointTable(np.empty((0, RECORD_BYTES), np.uint8), np.zeros(1, np.int64))
        return KeypointTable(self.arrays[f"{KEYPOINT_DESCRIPTOR}.{REGION_VECTORS}"], starts)

    def get_vector_set(self, descriptor_name: str, kind: VectorKind) -> VectorSet:
        """Return the global or region vectors of one descriptor, including those of deleted rows."""
        descriptor, stored_vectors = self.descriptors[descriptor_name], self.arrays[f"{descriptor_name}.{kind}"]
        if kind == GLOBAL_VECTORS:
            return VectorSet(stored_vectors, None, descriptor.compute_index_vectors)
        return VectorSet(stored_vectors, self.arrays[f"{descriptor_name}.starts"], descriptor.decode_instances)


@dataclass(frozen=True, slots=True)
class LocalSelection:
    """The `Selection` of the rows of `view` that are set in `mask`."""

    view: LocalView
    mask: Bitmap

    @property
    def is_empty(self) -> bool:
        return not self.mask.any()

    def list_rows(self) -> Rows:
        return np.flatnonzero(self.mask)

    def select_images(self, image_filter: Filter | None = None, excluded_ids: Iterable[str] = ()) -> LocalSelection:
        excluded_rows = self.view.find_rows(excluded_ids)
        if image_filter is None or not self.view.size:
            return self.exclude_rows(excluded_rows) if len(excluded_rows) else self
        mask = self.view.evaluate_filter(image_filter)
        mask &= self.mask
        mask[excluded_rows] = False
        return LocalSelection(self.view, mask)

    def exclude_rows(self, rows: Iterable[int]) -> LocalSelection:
        mask = self.mask.copy()
        mask[list(rows)] = False
        return LocalSelection(self.view, mask)

    def find_rows_by_hash(self, sha256: str, frame: int = 0) -> Rows:
        rows = np.flatnonzero(self.select_images(parse_filter({SHA256: sha256})).mask).tolist()
        return np.array([row for row in rows if parse_row_key(self.view.get_id(row))[1] == frame], np.int64)

    def match_keypoints(self, query: Records) -> KeypointMatches:
        return self.view.state.keypoint_index.find_matches(self.view.get_keypoint_table(), query, self.mask)

    def create_corpus(self, descriptor_name: str) -> LocalCorpus:
        return LocalCorpus(self.view, descriptor_name, self.mask)


@dataclass(frozen=True)
class LocalCorpus:
    """The `Corpus` of one descriptor in `view`."""

    view: LocalView
    descriptor_name: str
    eligible_mask: Bitmap

    @property
    def size(self) -> int:
        return self.view.size

    @cached_property
    def mean(self) -> Floats:
        return compute_mean(self.view.sums[self.descriptor_name], self.size)

    def find_nearest(self, vector: Floats, count: int) -> Rows:
        return self._search_space(GLOBAL_VECTORS, vector, count)

    def find_nearest_regions(self, instance: Floats, count: int) -> Rows:
        return self._search_space(REGION_VECTORS, instance, count)

    def get_global_vectors(self, rows: Rows) -> NDArray[np.float16]:
        return np.asarray(gather_rows(self._get_array(GLOBAL_VECTORS), rows), np.float16)

    def get_features(self, rows: Rows) -> FeatureBatch:
        region_indices, starts = expand_spans(self._get_array("starts"), np.asarray(rows, np.int64))
        region_vectors = gather_rows(self._get_array(REGION_VECTORS), region_indices)
        boxes = gather_rows(self._get_array(BOXES), region_indices)
        return FeatureBatch(self.get_global_vectors(rows), region_vectors, boxes, starts)

    def _get_array(self, suffix: str) -> NDArray[Any]:
        return self.view.arrays[f"{self.descriptor_name}.{suffix}"]

    def _search_space(self, kind: VectorKind, query_vector: Floats, count: int) -> Rows:
        if not self.size:
            return np.empty(0, np.int64)
        state = self.view.state
        vectors = self.view.get_vector_set(self.descriptor_name, kind)
        space = state.spaces[self.descriptor_name, kind]
        return space.find_nearest(vectors, query_vector, count, self.eligible_mask, state.ids)
