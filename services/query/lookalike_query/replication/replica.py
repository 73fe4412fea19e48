"""This process's replica of the catalog: one synchronized index per generation of each collection that is in use."""

import time
from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from operator import attrgetter

from lookalike.descriptors.registry import create_descriptor
from lookalike.domain.records import CollectionRecord
from lookalike.encoders.base import EncoderProvider
from lookalike.errors import NotFoundError
from lookalike.runtime.logging import log
from lookalike.storage.catalog import Catalog
from lookalike.storage.change_polling import PollSchedule
from lookalike.storage.repositories.collections import CollectionVersion
from lookalike_query.index.base import IndexStore, SynchronizedIndex
from lookalike_query.replication.index_cache import LARGE_ROW_COUNT, IndexCache, OpenIndex, make_index_name

COLLECTIONS_PER_POLL = 200
PRELOAD_COUNT = 16
"""The first sync opens this many of the largest collections, and every large one."""
MAX_ON_DEMAND_IMAGES = 500
"""The missing index of a larger collection is built in the background, because its first search would be slow."""
CATCH_UP_TIME_S = 0.5
"""The time that one sync spends on closed indexes, so that many of them do not delay the open ones."""


class Replica:
    """Opens, synchronizes, closes and removes the indexes in `index_store` as the catalog changes. Thread-safe.

    `select_uids` returns those of the given collections whose indexes are kept, by default all.
    """

    def __init__(
        self,
        catalog: Catalog,
        index_store: IndexStore,
        encoders: EncoderProvider,
        select_uids: Callable[[Iterable[str]], Container[str]] = set,
        *,
        max_open_indexes: int = 256,
        idle_timeout_s: float = 300,
    ) -> None:
        self._catalog, self._index_store, self._encoders = catalog, index_store, encoders
        self._select_uids = select_uids
        self._cache = IndexCache(catalog, index_store, encoders, max_open_indexes, idle_timeout_s)
        self.pin_collection = self._cache.pin_collection
        self._preload_count = min(PRELOAD_COUNT, max_open_indexes)
        self._polls = PollSchedule(catalog.collections.estimate_count, COLLECTIONS_PER_POLL)
        self._has_polled = False
        self._versions: dict[str, CollectionVersion] = {}
        """The last polled version of every collection, by uid."""
        self._outdated_uids: dict[str, None] = {}
        """The queue of collections that have a closed or missing index to update."""
        self._collections: dict[str, CollectionRecord] = {}
        """The most recently read record of each collection that has an open index, by uid."""
        self._model_ids: set[str] = set()

    def get_synchronizer(
        self, uid: str, revision: int | None = None, timeout_s: float | None = None
    ) -> SynchronizedIndex:
        """Return the synchronizer of the active generation, once it has applied `revision` (default: the latest).

        Call it, and use the view, within `pin_collection(uid)`. Raises NotFoundError if the collection is deleted, and
        UnavailableError after waiting `timeout_s` seconds.
        """
        with self.pin_collection(uid):
            collection = self._collections.get(uid)
            if collection is None or revision is None or collection.revision < revision:
                if (collection := self._catalog.collections.find_by_uid(uid)) is None:
                    raise NotFoundError("The collection has just been deleted.")
                self._collections[uid] = collection
            synchronizer = self._cache.open_index(collection, collection.active).synchronizer
            if not synchronizer.has_revision(collection.revision if revision is None else revision):
                synchronizer.sync_to_revision(collection, timeout_s)
            return synchronizer

    def sync_collections(self) -> None:
        """Apply the catalog's changes to the indexes, flush the open ones, and close the idle ones.

        One thread at a time may call it.
        """
        with self._polls.start_poll() as changed_since:
            self._poll_versions(changed_since)
        if not self._has_polled:
            self._has_polled = True
            versions = sorted(self._versions.values(), key=attrgetter("ready_count"), reverse=True)
            for rank, (uid, _, ready_count, _) in enumerate(versions):
                if rank < self._preload_count or ready_count >= LARGE_ROW_COUNT:
                    self._update_indexes(uid)
        for name, index in self._iterate_open_indexes():
            version = self._versions.get(index.uid)
            if (
                version
                and name in _get_index_names([version])
                and not index.synchronizer.has_revision(version.revision)
            ):
                self._update_indexes(index.uid)
        deadline = time.monotonic() + CATCH_UP_TIME_S
        while self._outdated_uids and time.monotonic() < deadline:
            self._update_indexes(next(iter(self._outdated_uids)))
        for _name, index in self._iterate_open_indexes():
            with _log_errors(index.uid):
                index.synchronizer.flush_index()
        self._cache.close_idle_indexes()
        for uid in self._collections.copy().keys() - {index.uid for index in self._cache.open_indexes.copy().values()}:
            self._collections.pop(uid, None)

    def optimize_indexes(self) -> None:
        """Run the slow maintenance tasks of every open index."""
        for _name, index in self._iterate_open_indexes():
            with _log_errors(index.uid):
                if collection := self._collections.get(index.uid) or self._catalog.collections.find_by_uid(index.uid):
                    index.synchronizer.optimize_index(collection)

    def remove_stale_indexes(self) -> None:
        """Remove the indexes of generations that were deleted while this or another replica was stopped."""
        index_names = dict.fromkeys(_get_index_names(self._list_versions(None)))
        # The chain is a live view, so it includes an index that is created during the removal.
        self._index_store.remove_stale_indexes(ChainMap(index_names, self._cache.stored_revisions))
        self._index_store.remove_orphaned_indexes(index_names)

    def flush_indexes(self) -> None:
        """Purge and persist every open index, before shutdown."""
        self._cache.close_indexes()
        for _name, index in self._iterate_open_indexes():
            index.synchronizer.flush_index(is_closing=True)

    def get_lag(self) -> int:
        """Return the number of known revisions that are not yet applied, summed over the collections."""
        lag, open_indexes = 0, self._cache.open_indexes.copy()
        for uid in {index.uid for index in open_indexes.values()} | self._outdated_uids.copy().keys():
            if version := self._versions.get(uid):
                name = make_index_name(uid, version.generation_numbers[0])
                index = open_indexes.get(name)
                revision = index.synchronizer.view.revision if index else self._cache.stored_revisions.get(name)
                lag += max(version.revision - (revision or 0), 0)
        return lag

    def list_model_ids(self) -> set[str]:
        """Return the ids of the models that any collection searches with, or that an open index uses."""
        return self._model_ids | {
            descriptor.model_id
            for index in self._cache.open_indexes.copy().values()
            for descriptor in index.synchronizer.view.descriptors.values()
            if descriptor.model_id
        }

    def _list_versions(self, changed_since: datetime | None) -> list[CollectionVersion]:
        versions = self._catalog.collections.list_versions(changed_since)
        selected_uids = self._select_uids(version.uid for version in versions)
        return [version for version in versions if version.uid in selected_uids]

    def _poll_versions(self, changed_since: datetime | None) -> None:
        """Queue the collections that are outdated, and remove the indexes whose generation no longer exists."""
        # A search may create an index that is newer than the listing, and that index must stay.
        previous_names = set() if changed_since else set(self._cache.stored_revisions.copy())
        versions = {version.uid: version for version in self._list_versions(changed_since)}
        deleted_uids = (
            self._catalog.collections.list_deleted_uids(changed_since)
            if changed_since
            else self._versions.keys() - versions.keys()
        )
        index_names = _get_index_names(versions.values())
        known_names = _get_index_names(filter(None, map(self._versions.get, [*versions, *deleted_uids])))
        if not changed_since and index_names != known_names:
            self._model_ids = self._read_model_ids()
        for uid in deleted_uids:
            self._versions.pop(uid, None)
            self._collections.pop(uid, None)
        for uid, version in versions.items():
            if self._is_outdated(version):
                self._outdated_uids[uid] = None
            if version != self._versions.get(uid):
                self._versions[uid] = version
                self._collections.pop(uid, None)
        for name in (previous_names | known_names) - index_names:
            with _log_errors(name):
                self._cache.remove_index(name)

    def _is_outdated(self, version: CollectionVersion) -> bool:
        """Return whether an index of `version` that is not open should be updated without waiting for a search."""
        for name in _get_index_names([version]):
            if name not in self._cache.stored_revisions:
                has_changed = self._has_polled and version.revision > 0 and version != self._versions.get(version.uid)
                if has_changed or version.ready_count > MAX_ON_DEMAND_IMAGES:
                    return True
            elif name not in self._cache.open_indexes and self._cache.stored_revisions[name] != version.revision:
                # Its files may hold the data of deleted images.
                return True
        return False

    def _update_indexes(self, uid: str) -> None:
        """Open the indexes of the collection `uid`, and apply its latest revision."""
        self._outdated_uids.pop(uid, None)
        with self.pin_collection(uid), _log_errors(uid):
            if collection := self._catalog.collections.find_by_uid(uid):
                self._collections[uid] = collection
                for generation in collection.generations:
                    with _log_errors(uid):
                        self._cache.open_index(collection, generation).synchronizer.sync_to_revision(collection)

    def _iterate_open_indexes(self) -> Iterator[tuple[str, OpenIndex]]:
        """Yield the name of each open index, and the index, which is pinned until the next is requested."""
        for name, index in self._cache.open_indexes.copy().items():
            with self.pin_collection(index.uid):
                if self._cache.open_indexes.get(name) is index:
                    yield name, index

    def _read_model_ids(self) -> set[str]:
        model_ids = set()
        for descriptors in self._catalog.collections.list_descriptor_sets():
            for name, parameters in descriptors.items():
                with _log_errors(name):
                    model_ids.add(create_descriptor(name, parameters, self._encoders).model_id)
        return set(filter(None, model_ids))


def _get_index_names(versions: Iterable[CollectionVersion]) -> set[str]:
    return {make_index_name(version.uid, number) for version in versions for number in version.generation_numbers}


@contextmanager
def _log_errors(subject: str) -> Iterator[None]:
    """Log and suppress an exception, so that a failure of `subject` does not block the other collections."""
    try:
        yield
    except Exception:
        log.exception("index maintenance failed", subject=subject)
