"""The open indexes of a replica. They are opened on demand, and closed when they are idle or too many."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from lookalike.descriptors.registry import create_descriptor
from lookalike.domain.records import CollectionRecord, Generation
from lookalike.encoders.base import EncoderProvider
from lookalike.runtime.fifo_locks import FifoLocks
from lookalike.runtime.logging import log
from lookalike.storage.catalog import Catalog
from lookalike_query.index.base import IndexStore, SynchronizedIndex
from lookalike_query.replication.synchronizer import create_synchronizer

LARGE_ROW_COUNT = 50_000
"""An index of this size would be slow to reopen, so it is never closed for being idle, and is evicted last."""
LOCK_TIMEOUT_S = 20


def make_index_name(uid: str, generation_number: int) -> str:
    return f"{uid}-{generation_number}"


@dataclass(slots=True)
class OpenIndex:
    """The index of one generation of the collection `uid`."""

    uid: str
    synchronizer: SynchronizedIndex
    last_use_time: float = field(default_factory=time.monotonic)
    """The time of the latest search or change."""

    @property
    def is_large(self) -> bool:
        return self.synchronizer.view.size >= LARGE_ROW_COUNT


class IndexCache:
    """Opens and closes the indexes in `store`. It exceeds `max_open_count` only if all are pinned. Thread-safe."""

    def __init__(
        self, catalog: Catalog, store: IndexStore, encoders: EncoderProvider, max_open_count: int, idle_timeout_s: float
    ) -> None:
        self._catalog, self._store, self._encoders = catalog, store, encoders
        self._max_open_count, self._idle_timeout_s = max_open_count, idle_timeout_s
        self._lock = threading.Lock()
        self._index_locks = FifoLocks(LOCK_TIMEOUT_S, "The index is still being loaded. Try again shortly.")
        self._pin_counts: Counter[str] = Counter()
        self.open_indexes: dict[str, OpenIndex] = {}
        """By name. Use an index only while its collection is pinned."""
        self.stored_revisions = dict(store.list_indexes())
        """For every stored index, by name: the revision at which it was last closed, if any."""

    @contextmanager
    def pin_collection(self, uid: str) -> Iterator[None]:
        """Keep the indexes of the collection `uid` from being closed while the context is active."""
        with self._lock:
            self._pin_counts[uid] += 1
        try:
            yield
        finally:
            with self._lock:
                self._pin_counts -= Counter([uid])

    def open_index(self, collection: CollectionRecord, generation: Generation) -> OpenIndex:
        """Return the index of `generation`, and record its use. `collection` must be pinned."""
        name = make_index_name(collection.uid, generation.number)
        if (index := self.open_indexes.get(name)) is None:
            with self._index_locks.hold_lock(name):
                if (index := self.open_indexes.get(name)) is None:
                    index = self.open_indexes[name] = self._load_index(name, collection, generation)
            self._evict_indexes()
        index.last_use_time = time.monotonic()
        return index

    def close_idle_indexes(self) -> None:
        """Close the small indexes that have been unused for `idle_timeout_s`, and any beyond `max_open_count`."""
        for name, index in self.open_indexes.copy().items():
            if not index.is_large and time.monotonic() - index.last_use_time > self._idle_timeout_s:
                self._close_index(name)
        self._evict_indexes()

    def close_indexes(self) -> None:
        """Close every index that is not pinned."""
        for name in self.open_indexes.copy():
            self._close_index(name)

    def remove_index(self, name: str) -> None:
        """Delete the index `name`, whether it is open or not."""
        with self._index_locks.hold_lock(name):
            self.open_indexes.pop(name, None)
            if name in self.stored_revisions:
                self._store.remove_index(name)
                del self.stored_revisions[name]

    def _load_index(self, name: str, collection: CollectionRecord, generation: Generation) -> OpenIndex:
        descriptors = {
            descriptor_name: create_descriptor(descriptor_name, parameters, self._encoders)
            for descriptor_name, parameters in generation.descriptors.items()
        }
        self.stored_revisions.setdefault(name, None)
        backend = self._store.open_backend(name, collection, generation, descriptors)
        return OpenIndex(collection.uid, create_synchronizer(self._catalog, generation, backend))

    def _evict_indexes(self) -> None:
        """Close the least recently used indexes, the small ones first, until `max_open_count` remain."""
        if len(self.open_indexes) > self._max_open_count:
            indexes = self.open_indexes.copy()
            for name in sorted(indexes, key=lambda name: (indexes[name].is_large, indexes[name].last_use_time)):
                if len(self.open_indexes) <= self._max_open_count:
                    return
                self._close_index(name)

    def _close_index(self, name: str) -> None:
        """Close the index `name`, unless it is pinned. After a failure, the next poll that lists it reopens it."""
        try:
            with self._index_locks.hold_lock(name):
                with self._lock:
                    if (index := self.open_indexes.get(name)) is None or index.uid in self._pin_counts:
                        return
                    self.open_indexes.pop(name)
                revision = index.synchronizer.view.revision
                is_validated = index.synchronizer.has_revision(revision)
                index.synchronizer.close_index()
                if is_validated:
                    self.stored_revisions[name] = revision
        except Exception:
            log.exception("closing an index failed", index=name)
