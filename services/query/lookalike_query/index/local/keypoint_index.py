"""An inverted index of keypoint codes, in memory-mapped segments.

A keypoint's list is a prefix of its code, so nothing is trained. A segment is immutable, and lists the keypoints of a
range of rows. New rows form a new segment, which absorbs its predecessors unless they are much larger. The prefix grows
by one bit whenever a segment doubles, which keeps the lists short.
"""

import math
import mmap
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lookalike.imaging.arrays import Rows
from lookalike.matching.keypoint_codes import CODE_BITS, HALF_CODE_BITS, Codes, Records, compute_distances, read_codes
from lookalike.matching.keypoint_probes import plan_probes
from lookalike.matching.keypoint_voting import MAX_DISTANCE, KeypointMatches, select_nearest
from lookalike.storage.files.local import write_atomically
from lookalike_query.index.local.filter_index import Bitmap
from lookalike_query.index.local.mmap_arrays import expand_ranges

FILE_SUFFIX = ".postings"
MEAN_LIST_LENGTH = 16
SCAN_BUDGET = 400_000
"""The number of keypoints that a lookup compares. In a large index, each segment has `MIN_SEGMENT_BUDGET`."""
MIN_SEGMENT_BUDGET = 100_000
MERGE_RATIO = 4
MAX_SEGMENT_KEYPOINTS = 2**25
"""Bounds the memory and the duration of a merge."""
MIN_FILE_KEYPOINTS = 2**16
"""A smaller segment is built in a few milliseconds, so it is not saved."""
_SCAN_BATCH_SIZE = 1024
"""The number of lists that are scanned together, so that temporary arrays stay in the CPU cache."""


@dataclass(frozen=True, slots=True)
class KeypointTable:
    """The keypoints of one view. Row i owns `records[starts[i] : starts[i + 1]]`."""

    records: Records
    starts: Rows

    @property
    def row_count(self) -> int:
        return len(self.starts) - 1


def _get_prefixes(codes: Codes, prefix_bits: int) -> Codes:
    return codes >> np.uint64(CODE_BITS - prefix_bits)


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """The lists of the rows from `start_row` up to `end_row`.

    `content` has 2 ** `prefix_bits` + 1 offsets, each the position in `content` at which a list starts. The lists
    follow, and hold keypoint indices relative to the first keypoint of `start_row`.
    """

    start_row: int
    end_row: int
    content: NDArray[np.uint32]

    @property
    def prefix_bits(self) -> int:
        return (int(self.content[0]) - 1).bit_length() - 1

    @property
    def keypoint_count(self) -> int:
        return len(self.content) - int(self.content[0])

    @property
    def file_name(self) -> str:
        return f"{self.start_row}-{self.end_row}{FILE_SUFFIX}"

    @classmethod
    def from_table(cls, table: KeypointTable, start_row: int, end_row: int, erased_mask: Bitmap) -> Self:
        """Index the rows from `start_row` up to `end_row`, except those that are set in `erased_mask`."""
        starts = table.starts[start_row : end_row + 1]
        prefix_bits = min(math.ceil(math.log2(max((starts[-1] - starts[0]) / MEAN_LIST_LENGTH, 1))), HALF_CODE_BITS)
        keys = _get_prefixes(read_codes(table.records[starts[0] : starts[-1]]), prefix_bits) << np.uint64(32)
        keys |= np.arange(len(keys), dtype=np.uint32)
        keys = keys[np.repeat(~_slice_mask(erased_mask, start_row, end_row), np.diff(starts))]
        keys.sort()
        offsets = keys.searchsorted(np.arange(2**prefix_bits + 1, dtype=np.uint64) << np.uint64(32))
        content = np.concatenate([offsets + len(offsets), keys], dtype=np.uint32, casting="unsafe")
        return cls(start_row, end_row, content)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Map the file at `path`. Raise ValueError if it is truncated."""
        start_row, end_row = map(int, path.stem.split("-"))
        with path.open("rb") as file:
            content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False), np.uint32)
        if not 1 < content[0] <= len(content) or content[content[0] - 1] != len(content):
            raise ValueError(f"The offsets in {path} do not match its {len(content)} elements.")
        return cls(start_row, end_row, content)

    def scan_lists(self, table: KeypointTable, codes: Codes, budget: int) -> Iterator[tuple[Rows, Rows, Rows]]:
        """Yield the query indices, keypoint indices and distances of matches of `codes` among `budget` keypoints.

        Lists are scanned by their probability of a match per keypoint, so those of repeated structure are skipped.
        """
        probes = plan_probes(len(codes), self.prefix_bits, budget // MEAN_LIST_LENGTH)
        probe_codes = codes[probes.query_indices]
        lists = _get_prefixes(probe_codes, self.prefix_bits).astype(np.int64) ^ probes.flip_masks
        list_starts = self.content[lists].astype(np.int64)
        lengths = self.content[lists + 1] - list_starts
        if lengths.sum() > budget:
            order = np.argsort(lengths / probes.weights)
            lengths[order[lengths[order].cumsum() > budget]] = 0
        first_index = int(table.starts[self.start_row])
        records = table.records[first_index:]
        for start in range(0, len(lists), _SCAN_BATCH_SIZE):
            batch = slice(start, start + _SCAN_BATCH_SIZE)
            positions, _ = expand_ranges(list_starts[batch], lengths[batch])
            indices = self.content.take(positions)
            # A segment may extend beyond the rows of an older view.
            distances, _ = compute_distances(
                read_codes(records.take(indices, axis=0, mode="clip")), probe_codes[batch].repeat(lengths[batch])
            )
            hits = np.flatnonzero((distances <= MAX_DISTANCE) & (indices < len(records)))
            query_indices = probes.query_indices[batch].repeat(lengths[batch])[hits]
            yield query_indices, first_index + indices[hits].astype(np.int64), distances[hits].astype(np.int64)


def _slice_mask(mask: Bitmap, start: int, end: int) -> Bitmap:
    """Return `mask[start:end]`, with False beyond the end of `mask`."""
    return np.pad(mask[start:end], (0, end - start - len(mask[start:end])))


class KeypointIndex:
    """The segments in `directory`. Any thread may search, and one at a time may call `maintain_segments`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        self._segments: Sequence[Segment] = ()

    def load_segments(self, row_count: int) -> set[str]:
        """Open the saved segments that cover a prefix of the first `row_count` rows, and return their file names."""
        segments_by_start: dict[int, Segment] = {}
        for path in self._directory.glob(f"*{FILE_SUFFIX}"):
            with suppress(ValueError):
                if (segment := Segment.from_file(path)).end_row <= row_count:
                    segments_by_start[segment.start_row] = segment
        while next_segment := segments_by_start.get(self._indexed_row_count):
            self._segments = (*self._segments, next_segment)
        return {segment.file_name for segment in self._segments}

    def find_matches(self, table: KeypointTable, query: Records, eligible_mask: Bitmap) -> KeypointMatches:
        """Return the nearest keypoints to each of `query`, among the rows that are set in `eligible_mask`."""
        codes, batches = read_codes(query), [np.empty((3, 0), np.int64)]
        for segment in self._extend_segments(table):
            if segment.start_row < table.row_count and table.starts[segment.start_row] < len(table.records):
                budget = max(SCAN_BUDGET * segment.keypoint_count // len(table.records), MIN_SEGMENT_BUDGET)
                batches += map(np.stack, segment.scan_lists(table, codes, budget))
        query_indices, indices, distances = np.hstack(batches)
        rows = table.starts.searchsorted(indices, "right") - 1
        hits = np.flatnonzero(eligible_mask[rows])
        hits = hits[select_nearest(query_indices[hits], distances[hits], len(table.records))]
        return KeypointMatches(query_indices[hits], rows[hits], table.records[indices[hits]])

    def maintain_segments(self, table: KeypointTable, erased_mask: Bitmap) -> None:
        """Index new rows, merge small segments, and rebuild those that still list a row of `erased_mask`."""
        segments = [segment for segment in self._extend_segments(table) if segment.end_row <= table.row_count]
        first = len(segments) - 1
        while first > 0:
            start, middle, end = table.starts[[segments[first - 1].start_row, segments[first].start_row, -1]]
            if middle - start > MERGE_RATIO * (end - middle) or end - start > MAX_SEGMENT_KEYPOINTS:
                break
            first -= 1
        for group in (*([segment] for segment in segments[:first]), segments[first:]):
            if len(group) > 1 or (group and _lists_erased_rows(group[0], table, erased_mask)):
                merged = self._build_segment(table, group[0].start_row, group[-1].end_row, erased_mask)
                with self._lock:
                    index = self._segments.index(group[0])
                    self._segments = (*self._segments[:index], merged, *self._segments[index + len(group) :])
                    if merged.keypoint_count < MIN_FILE_KEYPOINTS:
                        (self._directory / merged.file_name).unlink(missing_ok=True)
                    self._remove_unused_files()

    @property
    def _indexed_row_count(self) -> int:
        return self._segments[-1].end_row if self._segments else 0

    def _extend_segments(self, table: KeypointTable) -> Sequence[Segment]:
        """Index the rows of `table` that no segment has, and return all segments."""
        with self._lock:
            while (start_row := self._indexed_row_count) < table.row_count:
                end_row = int(table.starts.searchsorted(table.starts[start_row] + MAX_SEGMENT_KEYPOINTS, "right")) - 1
                segment = self._build_segment(table, start_row, max(end_row, start_row + 1), np.empty(0, np.bool_))
                self._segments = (*self._segments, segment)
            return self._segments

    def _build_segment(self, table: KeypointTable, start_row: int, end_row: int, erased_mask: Bitmap) -> Segment:
        """Return a new segment, in a file if it is large."""
        segment = Segment.from_table(table, start_row, end_row, erased_mask)
        # A rebuild may have removed the directory, or the disk may be full. Neither should fail a search.
        if segment.keypoint_count >= MIN_FILE_KEYPOINTS and self._directory.exists():
            with suppress(OSError):
                write_atomically(self._directory / segment.file_name, segment.content.tobytes())
                return Segment.from_file(self._directory / segment.file_name)
        return segment

    def _remove_unused_files(self) -> None:
        used_paths = {self._directory / segment.file_name for segment in self._segments}
        for path in set(self._directory.glob(f"*{FILE_SUFFIX}")) - used_paths:
            path.unlink()


def _lists_erased_rows(segment: Segment, table: KeypointTable, erased_mask: Bitmap) -> bool:
    """Return whether `segment` has more keypoints than its rows that are not in `erased_mask`."""
    counts = np.diff(table.starts[segment.start_row : segment.end_row + 1])
    return bool(segment.keypoint_count > counts[~_slice_mask(erased_mask, segment.start_row, segment.end_row)].sum())
