"""Background maintenance of a local index: training, purging, and the scheduling of snapshots."""

import shutil
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lookalike.imaging.arrays import Rows
from lookalike.runtime.logging import log
from lookalike.runtime.metrics import measure_duration
from lookalike.storage.repositories.codebooks import CodebookRepository, CodebookVersion
from lookalike_query.index.local.filter_index import Bitmap
from lookalike_query.index.local.snapshots import SnapshotStore
from lookalike_query.index.local.vector_space import build_codes, extend_codes, train_space
from lookalike_query.index.local.view import BOXES, GLOBAL_VECTORS, REGION_VECTORS, LocalView
from lookalike_query.index.local.writer import LocalIndex

SNAPSHOT_INTERVAL_S = 10
MAX_SNAPSHOT_TIME_FRACTION = 0.02
"""Lengthens the interval for an index so large that saving it is slow."""
RETRAIN_GROWTH_FACTOR = 3
PURGE_INTERVAL_S = 240
"""Deleted data is erased after one to two intervals, when the searches that could still read it have ended."""


@dataclass(frozen=True, slots=True)
class IndexTrainer:
    """Trains codebooks and shares them through the catalog, so that all replicas return the same results."""

    codebooks: CodebookRepository
    collection_name: str

    def update_codes(self, index: LocalIndex, stale_versions: Mapping[str, CodebookVersion] = {}) -> None:
        """Encode each large space of `index` with its latest codebook.

        A codebook is trained first if the latest is missing, outgrown, or listed in `stale_versions` by space name.
        """
        large_spaces = [(space, vectors) for space, vectors in index.iterate_spaces() if vectors.is_large]
        versions = self.codebooks.list_versions() if large_spaces else {}
        for space, vectors in large_spaces:
            version, vector_count = versions.get(space.name, CodebookVersion(0, 0)), len(vectors.array)
            if vector_count > RETRAIN_GROWTH_FACTOR * version.trained_for or version == stale_versions.get(space.name):
                with measure_duration("stage", "train"):
                    next_version = CodebookVersion(version.number + 1, vector_count)
                    self.codebooks.publish_codebook(space.name, next_version, train_space(vectors))
            elif space.codes and space.codes.version == version:
                continue
            if published_codebook := self.codebooks.read_codebook(space.name):
                with measure_duration("stage", "code"):
                    space.set_codes(build_codes(vectors, *published_codebook))
                log.info("encoded an index", collection=self.collection_name, space=space.name, vectors=vector_count)


class IndexMaintainer:
    """Runs the periodic tasks of the active build, which is `snapshots.index`. Thread-safe."""

    def __init__(self, snapshots: SnapshotStore) -> None:
        self.snapshots = snapshots
        self._lock = threading.Lock()
        self._purger = Purger(snapshots.index)
        self._next_snapshot_time = self._next_purge_time = 0.0
        # A search may be reading a later view by the time of the first purge.
        self._purge_view: LocalView | None = snapshots.index.view
        """The view whose deleted data the next purge erases. With None, it erases that of the latest view."""

    def flush_index(self, *, can_purge: bool, is_closing: bool) -> None:
        """Encode and index new rows. Purge and save a snapshot if those are due, or if `is_closing`."""
        with self._lock:
            index, start_time = self.snapshots.index, time.monotonic()
            for space, vectors in index.iterate_spaces():
                if space.codes:
                    extend_codes(space.codes, vectors)
            if can_purge and (is_closing or start_time >= self._next_purge_time):
                self._purge_arrays(index.view if is_closing else self._purge_view or index.view)
            self._purger.erase_codes()
            view = index.view
            view.state.keypoint_index.maintain_segments(view.get_keypoint_table(), self._purger.erased_row_mask)
            if (is_closing or start_time >= self._next_snapshot_time) and not self.snapshots.is_current():
                # Set first, so that a failed save is not retried at once.
                self._next_snapshot_time = start_time + SNAPSHOT_INTERVAL_S
                self.snapshots.save_snapshot()
                interval_s = (time.monotonic() - start_time) / MAX_SNAPSHOT_TIME_FRACTION
                self._next_snapshot_time = start_time + max(SNAPSHOT_INTERVAL_S, interval_s)

    def replace_build(self, snapshots: SnapshotStore) -> None:
        """Make `snapshots.index` the active build, and delete the files of the previous build."""
        with self._lock:
            old_directory = self.snapshots.index.directory
            self.snapshots, self._next_snapshot_time = snapshots, 0
            self._purger, self._purge_view = Purger(snapshots.index), None
        shutil.rmtree(old_directory, ignore_errors=True)

    def _purge_arrays(self, view: LocalView) -> None:
        # After a crash, the snapshot must not refer to erased data.
        if not self.snapshots.is_current():
            self.snapshots.save_snapshot()
        self._purger.erase_arrays(view)
        self._purge_view = self.snapshots.index.view
        self._next_purge_time, self._next_snapshot_time = time.monotonic() + PURGE_INTERVAL_S, 0


class Purger:
    """Overwrites deleted rows and superseded records with zeros, in place, at a cost proportional to their number.

    Not thread-safe. Its state is not persisted, because erasing is idempotent.
    """

    def __init__(self, index: LocalIndex) -> None:
        self._index = index
        self.erased_row_mask: Bitmap = np.empty(0, np.bool_)
        self._erased_record_mask: Bitmap = np.empty(0, np.bool_)

    def erase_arrays(self, view: LocalView) -> None:
        """Erase what is deleted in `view`. The saved snapshot must be at least as recent as `view`."""
        row_mask, record_mask = ~view.live_mask, np.ones(view.record_count, np.bool_)
        record_mask[view.record_by_row[view.live_mask]] = False
        # Deleting a row always supersedes its record.
        if len(record_numbers := _find_newly_set(record_mask, self._erased_record_mask)):
            self._erase_records(view, record_numbers)
            self._erase_rows(view, _find_newly_set(row_mask, self.erased_row_mask))
            self._index.array_store.sync_files(view.arrays)
        self.erased_row_mask, self._erased_record_mask = row_mask, record_mask

    def erase_codes(self) -> None:
        """Erase the codes of the erased rows, also from codes that were computed concurrently with `erase_arrays`."""
        for codes in self._index.get_codes().values():
            codes.erase_rows(self.erased_row_mask)

    def _erase_records(self, view: LocalView, record_numbers: Rows) -> None:
        arrays, array_store = view.arrays, self._index.array_store
        starts, ends = arrays["records.starts"][[record_numbers, record_numbers + 1]]
        bounds = zip(record_numbers.tolist(), starts.tolist(), ends.tolist(), strict=True)
        self._index.retain_records({number: arrays["records"][start:end].tobytes() for number, start, end in bounds})
        array_store.erase_ranges(arrays, "records", starts, ends)
        starts, ends = arrays["fact.records"].searchsorted(np.array([record_numbers, record_numbers + 1], np.int32))
        for name in ("fact.keys", "fact.values"):
            array_store.erase_ranges(arrays, name, starts, ends)

    def _erase_rows(self, view: LocalView, rows: Rows) -> None:
        arrays, array_store = view.arrays, self._index.array_store
        starts, ends = arrays["ids.starts"][[rows, rows + 1]]
        array_store.erase_ranges(arrays, "ids", starts, ends - 1)  # The newline separator remains.
        for (name, kind), space in view.state.spaces.items():
            starts, ends = (rows, rows + 1) if kind == GLOBAL_VECTORS else arrays[f"{name}.starts"][[rows, rows + 1]]
            array_store.erase_ranges(arrays, space.name, starts, ends)
            space.erase_decoded_vectors(starts, ends)
            if kind == REGION_VECTORS:
                array_store.erase_ranges(arrays, f"{name}.{BOXES}", starts, ends)


def _find_newly_set(mask: Bitmap, previous_mask: Bitmap) -> Rows:
    """Return the indices that are set in `mask` but not in `previous_mask`, which may be shorter."""
    return np.flatnonzero(mask & ~np.pad(previous_mask, (0, len(mask) - len(previous_mask))))
