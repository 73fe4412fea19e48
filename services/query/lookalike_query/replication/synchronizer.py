"""Applies catalog entries, in revision order, to the index of one generation."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lookalike.domain.records import CollectionRecord, Generation
from lookalike.errors import UnavailableError
from lookalike.runtime.logging import log
from lookalike.runtime.metrics import measure_duration
from lookalike.storage.catalog import Catalog
from lookalike.storage.repositories.entries import Entry
from lookalike_query.index.base import IndexBackend, IndexView, IndexWriter, StagedIndex, SynchronizedIndex, Upsert
from lookalike_query.replication.frame_rows import create_upsert, expand_upsert, patch_images

type Changes = dict[str, Upsert | None]
"""By row key. None deletes the row."""

MAX_BATCH_ENTRIES, MAX_BATCH_BYTES = 1000, 16_000_000
MIN_REBUILD_INTERVAL_S = 60


def create_synchronizer(
    catalog: Catalog, generation: Generation, backend: IndexBackend | SynchronizedIndex
) -> SynchronizedIndex:
    """Return the `SynchronizedIndex` of a `backend` that `IndexStore.open_backend` returned."""
    return backend if isinstance(backend, SynchronizedIndex) else IndexSynchronizer(catalog, generation, backend)


class IndexSynchronizer:
    """The `SynchronizedIndex` that applies the catalog entries of `generation` to `backend`."""

    def __init__(self, catalog: Catalog, generation: Generation, backend: IndexBackend) -> None:
        self._catalog = catalog
        self.generation = generation
        self._backend = backend
        self._sync_lock = threading.Lock()
        self._next_rebuild_time = time.monotonic() + MIN_REBUILD_INTERVAL_S
        self._is_validated = False
        """Whether the catalog has been read. Until then, a persisted index may hold revisions that the catalog lost."""

    @property
    def view(self) -> IndexView:
        return self._backend.writer.view

    def has_revision(self, revision: int) -> bool:
        """Return whether all changes up to `revision` are applied."""
        return self._is_validated and self.view.revision >= revision

    def sync_to_revision(self, collection: CollectionRecord, timeout_s: float | None = None) -> None:
        """Apply catalog entries up to `collection.revision`, rebuilding the index if it cannot be updated.

        Raises UnavailableError if the sync lock is not acquired within `timeout_s` seconds.
        """
        if not self._sync_lock.acquire(timeout=-1 if timeout_s is None else timeout_s):
            raise UnavailableError(f"The index of {collection.name!r} is still being loaded. Try again shortly.")
        try:
            if not self.has_revision(collection.revision):
                writer = self._backend.writer
                is_initial_load = not self._is_validated and writer.is_new
                if not self._apply_entries(writer, collection):
                    log.warning("rebuilding an index that is outside the catalog's history", collection=collection.name)
                    with self._stage_index(collection, is_compaction=False) as staged_index:
                        staged_index.activate_index()
                elif is_initial_load:
                    # Otherwise each search of a large collection would take seconds on a replica that has just joined.
                    self._backend.optimize_index()
                self._is_validated = True
        finally:
            self._sync_lock.release()

    def flush_index(self, *, is_closing: bool = False) -> None:
        """Run the backend's fast maintenance tasks."""
        self._backend.flush_index(can_purge=self._is_validated, is_closing=is_closing)

    def close_index(self) -> None:
        """Close the backend, unless it was never validated and so must not be purged."""
        if self._is_validated:
            self._backend.close_index()

    def optimize_index(self, collection: CollectionRecord) -> None:
        """Run the backend's slow maintenance tasks, or compact the index. Searches continue meanwhile."""
        if not self._is_validated:
            return
        if not self._backend.needs_compaction():
            self._backend.optimize_index()
        elif time.monotonic() >= self._next_rebuild_time:
            self._compact_index(collection)

    def _compact_index(self, collection: CollectionRecord) -> None:
        """Rebuild the index, holding the sync lock only to apply the entries that arrived during the rebuild."""
        with self._stage_index(collection, is_compaction=True) as staged_index, self._sync_lock:
            latest_collection = self._catalog.collections.find_by_uid(collection.uid)
            if latest_collection and self._apply_entries(staged_index.writer, latest_collection):
                staged_index.activate_index()
                log.info("rebuilt an index", collection=collection.name, images=self.view.size)

    @contextmanager
    def _stage_index(self, collection: CollectionRecord, *, is_compaction: bool) -> Iterator[StagedIndex]:
        """Yield a new index that is populated from the catalog and ready to activate."""
        with self._backend.stage_index() as staged_index:
            try:
                self._apply_entries(staged_index.writer, collection)
                staged_index.prepare_index(is_compaction=is_compaction)
                yield staged_index
            finally:
                self._next_rebuild_time = time.monotonic() + MIN_REBUILD_INTERVAL_S

    def _apply_entries(self, writer: IndexWriter, collection: CollectionRecord) -> bool:
        """Apply the entries after the revision of `writer`. Return False if the catalog no longer has all of them."""
        is_new = writer.is_new
        start_revision = 0 if is_new else writer.view.revision
        if not is_new and start_revision < collection.horizon:
            return False
        end_revision = collection.revision
        entries = self._catalog.entries.iterate_since(collection.uid, self.generation.number, start_revision)
        for changes, revision in self._iterate_changes(writer, entries):
            # The revision advances only after the scan, because an image that changes meanwhile moves to its end.
            with measure_duration("stage", "index"):
                writer.apply_changes(changes, start_revision)
            end_revision = max(end_revision, revision)
        if not is_new and (latest_collection := self._catalog.collections.find_by_uid(collection.uid)):
            if not latest_collection.horizon <= start_revision <= latest_collection.revision:
                return False
            end_revision = max(end_revision, start_revision)
        writer.apply_changes({}, end_revision)
        return True

    def _iterate_changes(self, writer: IndexWriter, entries: Iterable[Entry]) -> Iterator[tuple[Changes, int]]:
        """Yield batches of changes, each with its last revision. Apply a batch to `writer` before reading the next.

        A batch ends at `MAX_BATCH_ENTRIES` entries or `MAX_BATCH_BYTES` of region vectors. It never splits a file,
        so no view has parts of two versions.
        """
        changes_by_id: dict[str, Changes] = {}
        byte_count = 0
        for entry in entries:
            changes = changes_by_id[entry.id] = self._create_changes(writer.view, entry)
            upserts = filter(None, changes.values())
            byte_count += sum(item.region_vectors.nbytes for upsert in upserts for item in upsert.features.values())
            if len(changes_by_id) == MAX_BATCH_ENTRIES or byte_count > MAX_BATCH_BYTES:
                yield _merge_changes(changes_by_id.values()), entry.revision
                changes_by_id, byte_count = {}, 0
        if changes_by_id:
            yield _merge_changes(changes_by_id.values()), entry.revision

    def _create_changes(self, view: IndexView, entry: Entry) -> Changes:
        """Return the changes that replace all rows of the image in `view` with those of `entry`."""
        rows = view.find_frame_rows(entry.id)
        upserts = [upsert] if (upsert := create_upsert(entry, self.generation.number)) else []
        if upsert and entry.upload and entry.upload.frame_count:
            image, indexed_images = upsert.image, view.get_images(rows)
            if indexed_images and (indexed_images[0].token, indexed_images[0].sha256) == (image.token, image.sha256):
                upserts = patch_images(image, indexed_images)
            else:
                upserts = expand_upsert(upsert, self._catalog.frames.iterate_frames(image.token, image.generation))
        deletions: Changes = dict.fromkeys(map(view.get_id, rows.tolist()))
        return deletions | {upsert.image.row_key: upsert for upsert in upserts}


def _merge_changes(image_changes: Iterable[Changes]) -> Changes:
    return {row_key: upsert for changes in image_changes for row_key, upsert in changes.items()}
