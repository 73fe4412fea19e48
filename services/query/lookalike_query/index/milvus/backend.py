"""The Milvus implementations of `IndexStore` and `SynchronizedIndex`. All query replicas share each index."""

import threading
import time
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import partial

from lookalike.descriptors.base import Descriptor
from lookalike.domain.milvus_address import MilvusAddress
from lookalike.domain.records import CollectionRecord, Generation
from lookalike.errors import UnavailableError
from lookalike.methods import KEYPOINT_DESCRIPTOR
from lookalike.storage.catalog import Catalog
from lookalike.storage.repositories.external_indexes import Build, ExternalIndexRecord, ExternalIndexRepository
from lookalike_query.index.base import IndexStore
from lookalike_query.index.milvus.connection import MilvusConnection
from lookalike_query.index.milvus.entities import Entity
from lookalike_query.index.milvus.rows import CatalogRows
from lookalike_query.index.milvus.spaces import MilvusSpace
from lookalike_query.index.milvus.view import MilvusView, SpaceRequest
from lookalike_query.index.milvus.writer import MilvusWriter, drop_retired_builds, retire_build

POLL_INTERVAL_S = 0.05
MAX_BUILD_WAIT_S = 5
"""A search waits at most this long for an index that is being built, so that it leaves its thread to others."""
BACKGROUND_SLICE_S = 10
"""A background update yields to those of other collections after this long."""
AUDIT_INTERVAL_S = 60


class MilvusIndexStore:
    """The `IndexStore` of the Milvus server at `address`. It empties `local_store`, which may hold deleted images."""

    def __init__(self, address: MilvusAddress, catalog: Catalog, lease_s: float, local_store: IndexStore) -> None:
        self._connection = MilvusConnection(address)
        self._catalog, self._local_store = catalog, local_store
        self._repository = ExternalIndexRepository(catalog.database, lease_s)

    def list_indexes(self) -> dict[str, int | None]:
        return {
            record.name: None if _needs_cleanup(record) or record.build.uncommitted_batches else record.build.revision
            for record in self._repository.iterate_summaries()
        }

    def open_backend(
        self, name: str, collection: CollectionRecord, generation: Generation, descriptors: Mapping[str, Descriptor]
    ) -> MilvusIndex:
        build = Build(base_revision=collection.revision)
        record = ExternalIndexRecord(name=name, collection=collection.uid, generation=generation.number, build=build)
        vector_descriptors = {name: item for name, item in descriptors.items() if name != KEYPOINT_DESCRIPTOR}
        return MilvusIndex(
            self._catalog,
            self._connection,
            self._repository,
            self._repository.create_record(record),
            generation,
            vector_descriptors,
        )

    def remove_index(self, name: str) -> None:
        """Leave the index to `remove_orphaned_indexes`, so that the caller does not depend on Milvus."""

    def remove_stale_indexes(self, retained_names: Container[str]) -> None:
        self._local_store.remove_stale_indexes(())

    def remove_orphaned_indexes(self, retained_names: Container[str]) -> None:
        self._local_store.remove_orphaned_indexes(())
        for record in self._repository.iterate_summaries():
            if record.name not in retained_names and not self._has_generation(record):
                with self._repository.acquire_lease(record.name) as lease:
                    if lease:
                        retire_build(lease, 0)
                        drop_retired_builds(self._connection, lease)
                        lease.delete_record()

    def close(self) -> None:
        self._connection.close()
        self._local_store.close()

    def _has_generation(self, record: ExternalIndexRecord) -> bool:
        """Read the catalog again, because another replica may have created `record` after the caller's listing."""
        collection = self._catalog.collections.find_by_uid(record.collection)
        return collection is not None and record.generation in [item.number for item in collection.generations]


class MilvusIndex:
    """The `SynchronizedIndex` of `record`. Whichever replica finds it outdated takes the lease and updates it."""

    def __init__(
        self,
        catalog: Catalog,
        connection: MilvusConnection,
        repository: ExternalIndexRepository,
        record: ExternalIndexRecord,
        generation: Generation,
        descriptors: Mapping[str, Descriptor],
    ) -> None:
        self._catalog, self._connection, self._repository = catalog, connection, repository
        self.generation, self._descriptors = generation, descriptors
        self._lock = threading.Lock()
        self._record = record
        """The latest version that this process has read."""
        self._complete_build = record.build
        """The latest build with a revision, so that a view does not show the counts of a rebuild."""
        self._next_audit_time = 0.0

    @property
    def view(self) -> MilvusView:
        build = self._complete_build
        rows = CatalogRows(self._catalog, self._record.collection, self.generation.number)
        return MilvusView(build, self._descriptors, rows, partial(self._read_space, build.revision or 0))

    def has_revision(self, revision: int) -> bool:
        return _has_revision(self._record.build, revision)

    def sync_to_revision(self, collection: CollectionRecord, timeout_s: float | None = None) -> None:
        start_time = time.monotonic()
        if timeout_s is None:
            deadline = start_time + BACKGROUND_SLICE_S
            while not self._is_up_to_date(collection) and time.monotonic() < deadline:
                if not self._update_index(collection, deadline):
                    return
            return
        while not _has_revision(build := self._read_record().build, collection.revision):
            deadline = start_time + (min(timeout_s, MAX_BUILD_WAIT_S) if build.revision is None else timeout_s)
            if time.monotonic() > deadline:
                state = "built" if build.revision is None else "updated"
                raise UnavailableError(f"The index of {collection.name!r} is being {state}. Try again shortly.")
            if not self._update_index(collection, deadline):
                time.sleep(POLL_INTERVAL_S)

    def flush_index(self, *, is_closing: bool = False) -> None:
        """Do nothing, because Milvus persists each write."""

    def optimize_index(self, collection: CollectionRecord) -> None:
        """Notice lost data although nobody searches, and delete aborted batches."""
        if time.monotonic() >= self._next_audit_time:
            self._next_audit_time = time.monotonic() + AUDIT_INTERVAL_S
            self._update_index(collection, time.monotonic(), is_audit=True)

    def close_index(self) -> None:
        record = self._record
        if record.build.uncommitted_batches and (
            collection := self._catalog.collections.find_by_uid(record.collection)
        ):
            self._update_index(collection, time.monotonic(), is_audit=True)

    def _is_up_to_date(self, collection: CollectionRecord) -> bool:
        """Return whether no writer is needed. The record is read only if the cached one is not current."""
        return _is_current(self._record, collection) or _is_current(self._read_record(), collection)

    def _update_index(self, collection: CollectionRecord, deadline: float, *, is_audit: bool = False) -> bool:
        """Act as the writer until about the monotonic `deadline`. Return False if another writer has the lease."""
        with self._repository.acquire_lease(self._record.name) as lease:
            if lease is None:
                return False
            try:
                writer = MilvusWriter(self._catalog, self._connection, self._descriptors, lease)
                writer.update_index(collection, deadline)
                if is_audit:
                    writer.remove_aborted_batches()
            finally:
                self._cache_record(lease.record)
        return True

    def _read_space(self, revision: int, space_name: str, request: SpaceRequest) -> list[Entity]:
        """Return the result of `request` on a space that has all changes up to `revision`, rebuilding it if needed."""
        with suppress(UnavailableError):
            if (entities := self._try_request(revision, space_name, request)) is not None:
                return entities
        collection = self._catalog.collections.get_by_uid(self._record.collection)
        build = self._read_record().build
        if space_name in build.dimensions and not self._is_intact(build, space_name):
            self._update_index(collection, time.monotonic())
        if not self.has_revision(revision):
            self.sync_to_revision(collection, MAX_BUILD_WAIT_S)
        if (entities := self._try_request(revision, space_name, request)) is None:
            raise UnavailableError(f"The index of {collection.name!r} is being rebuilt. Try again shortly.")
        return entities

    def _try_request(self, revision: int, space_name: str, request: SpaceRequest) -> list[Entity] | None:
        """Return the result of `request`, or None if the space was incomplete."""
        build = self._record.build
        if not _has_revision(build, revision):
            return None
        if space_name not in build.dimensions:
            return []
        entities = request(MilvusSpace.from_build(self._connection, build, space_name))
        # The marker is checked afterwards, because data that is present now was present during the request.
        return entities if self._is_intact(build, space_name) else None

    def _is_intact(self, build: Build, space_name: str) -> bool:
        """Return whether the space has the last batch of `build`, or a later one."""
        while not MilvusSpace.from_build(self._connection, build, space_name).has_marker(build.marker):
            previous_build, build = build, self._read_record().build
            if build.id != previous_build.id or build.batch == previous_build.batch:
                return False
        return True

    def _read_record(self) -> ExternalIndexRecord:
        if (record := self._repository.find_record(self._record.name)) is None:
            raise UnavailableError("The collection has just been deleted or reindexed. Try again.")
        return self._cache_record(record)

    def _cache_record(self, record: ExternalIndexRecord) -> ExternalIndexRecord:
        """Keep `record` unless another thread has cached a later version, and return the one that is kept."""
        with self._lock:
            if record.version >= self._record.version:
                if record.build.revision is not None:
                    self._complete_build = record.build
                self._record = record
            return self._record


def _has_revision(build: Build, revision: int) -> bool:
    return build.revision is not None and build.revision >= revision


def _is_current(record: ExternalIndexRecord, collection: CollectionRecord) -> bool:
    return _has_revision(record.build, collection.revision) and not _needs_cleanup(record)


def _needs_cleanup(record: ExternalIndexRecord) -> bool:
    return record.build.obsolete_marker is not None or bool(record.retired_builds)
