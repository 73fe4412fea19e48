"""Removes unreferenced records and files. A file is removed only after a check against its owner's record."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import batched

from lookalike.domain.records import (
    CollectionRecord,
    Document,
    generate_id,
    get_current_time,
    get_owner_key,
    get_thumbnail_name,
)
from lookalike.runtime.periodic import start_periodic
from lookalike.storage.catalog import Catalog
from lookalike.storage.change_polling import PollSchedule
from lookalike.storage.database import Database, Table
from lookalike.storage.files.base import FileStore
from lookalike.storage.watches.maintenance import purge_watches

GRACE_PERIOD = timedelta(hours=1)
"""Longer than any delay between writing a file and recording it."""
ORPHAN_SCAN_INTERVAL = timedelta(days=1)
PAUSE_TTL = timedelta(minutes=2)
PAGE_SIZE = 1000
COLLECTIONS_PER_PURGE = 20


@contextmanager
def pause_removals(database: Database) -> Iterator[None]:
    """Suspend garbage collection during a backup. If the process crashes, the pause expires after `PAUSE_TTL`."""
    pause_filter = {"_id": f"pause-{generate_id()}"}

    def renew_pause() -> None:
        database.meta.update_one(pause_filter, {"$set": {"paused_until": get_current_time() + PAUSE_TTL}})

    database.meta.insert_one(pause_filter | {"paused_until": get_current_time() + PAUSE_TTL})
    stop_event = start_periodic(renew_pause, PAUSE_TTL.total_seconds() / 8)
    try:
        yield
    finally:
        stop_event.set()
        database.meta.delete_one(pause_filter)


def are_removals_paused(database: Database) -> bool:
    return database.meta.find_one({"paused_until": {"$gt": get_current_time()}}) is not None


class GarbageCollector:
    """Removes the data of deleted images, deleted collections and obsolete generations."""

    def __init__(self, catalog: Catalog, files: FileStore) -> None:
        self._catalog, self._database, self._files = catalog, catalog.database, files
        self._generation_polls = PollSchedule(catalog.collections.estimate_count, COLLECTIONS_PER_PURGE, GRACE_PERIOD)

    def _is_paused(self) -> bool:
        return are_removals_paused(self._database)

    def _remove_unreferenced(self, names: Collection[str]) -> bool:
        """Remove the unreferenced files among `names`. Return False, removing nothing, if removals are paused.

        The pause is checked last: a backup that begins after the check finds no reference to these files.
        """
        keys = list({get_owner_key(name) for name in names})
        tokens = {token for image in self._catalog.images.find_by_keys(keys) for token in image.tokens}
        tokens.update(self._database.archives.distinct("token", {"_id": {"$in": keys}}))
        frames = self._catalog.frames
        unreferenced = set(names) - tokens - set(map(get_thumbnail_name, tokens))
        unreferenced -= frames.find_referenced_thumbnails(unreferenced)
        if self._is_paused():
            return False
        frames.remove_frames({"token": {"$in": list(unreferenced)}}, self._files)
        self._files.remove_files(unreferenced)
        return True

    def process_deletion_queue(self) -> None:
        """Remove the unreferenced originals and thumbnails of all due tokens."""
        while due_entries := self._catalog.deletion_queue.list_due(PAGE_SIZE):
            if not self._remove_unreferenced(
                [name for entry in due_entries for name in (entry["token"], get_thumbnail_name(entry["token"]))]
            ):
                return
            self._catalog.deletion_queue.remove_entries(due_entries)

    def purge_collections(self) -> None:
        """Remove the records and files of deleted collections, and the data of deleted watches.

        Each collection is purged again after `GRACE_PERIOD`, for writes that were in flight during the first purge.
        """
        database = self._database
        if not self._is_paused():
            purge_watches(database, _delete_in_batches)
        for deletion_record in database.dropped.find({"due": {"$lte": get_current_time()}}).to_list():
            if self._is_paused():
                return
            for table in (
                database.sources,
                database.source_files,
                database.archives,
                database.images,
                database.entries,
                database.frames,
                database.codebooks,
                database.jobs,
                database.job_items,
                database.groups,
            ):
                _delete_in_batches(table, {"collection": deletion_record["_id"]})
            self._files.remove_directory(deletion_record["_id"])
            if deletion_record.get("purged"):
                database.dropped.delete_one(deletion_record)
            else:
                database.dropped.update_one(
                    deletion_record, {"$set": {"purged": True, "due": get_current_time() + GRACE_PERIOD}}
                )

    def purge_expired_data(self) -> None:
        """Remove expired tombstones and obsolete generations, and scan for orphaned files if a scan is due."""
        self._catalog.entries.purge_tombstones()
        if not self._is_paused():
            with self._generation_polls.start_poll() as changed_since:
                for collection in self._catalog.collections.list_reindexed(changed_since):
                    self._purge_generations(collection)
        meta, schedule_filter = self._database.meta, {"_id": "orphans"}
        meta.update_one(schedule_filter, {"$setOnInsert": {"due": get_current_time() + GRACE_PERIOD}}, upsert=True)
        if meta.find_one_and_update(
            schedule_filter | {"due": {"$lte": get_current_time()}},
            {"$set": {"due": get_current_time() + ORPHAN_SCAN_INTERVAL}},
        ):
            self.remove_orphans()

    def _purge_generations(self, collection: CollectionRecord) -> None:
        """Remove the entries, frames and codebooks of the obsolete generations of `collection`."""
        generation_numbers = [generation.number for generation in collection.generations]
        obsolete_query = {
            "collection": collection.uid,
            "generation": {"$lt": collection.next_generation_number, "$nin": generation_numbers},
        }
        if not self._is_paused():
            _delete_in_batches(self._database.entries, obsolete_query)
            self._catalog.frames.remove_frames(obsolete_query, self._files)
            _delete_in_batches(self._database.codebooks, obsolete_query)

    def remove_orphans(self, grace_period: timedelta = GRACE_PERIOD) -> None:
        """Remove unreferenced files older than `grace_period`, left by a crash between writing and recording.

        Only the directories of known collections are scanned, so a new catalog never deletes another catalog's files.
        """
        cutoff = get_current_time() - grace_period
        for collection in self._catalog.collections.list_collections():
            expired_names = (
                name for name, modified_at in self._files.list_files(collection.uid) if modified_at < cutoff
            )
            for names in batched(expired_names, PAGE_SIZE, strict=False):
                self._remove_unreferenced(names)


def _delete_in_batches(table: Table, query: Document) -> None:
    """Delete the documents that match `query`, `PAGE_SIZE` at a time, so that no call exceeds its timeout."""
    while keys := [document["_id"] for document in table.find(query, ["_id"], limit=PAGE_SIZE)]:
        table.delete_many({"_id": {"$in": keys}})
