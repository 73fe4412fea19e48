"""Collections and their revisions."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from pymongo import ReturnDocument
from pymongo.errors import DuplicateKeyError

from lookalike.domain.records import CollectionRecord, Document, Generation, ImageRecord, generate_id, get_current_time
from lookalike.errors import NotFoundError
from lookalike.models import Counts
from lookalike.runtime.fifo_locks import FifoLocks
from lookalike.storage.change_polling import build_changed_query
from lookalike.storage.database import TRANSACTION_TIMEOUT_S, Database
from lookalike.storage.repositories.webhooks import WebhookRepository

PAUSE_FRACTION, MAX_PAUSE_S = 0.25, 0.25
"""A batch is followed by a pause of this fraction of its duration, in which other processes' retries can succeed."""
IS_REINDEXING = {"reindex_job": {"$type": "string"}}


class CollectionVersion(NamedTuple):
    """The fields of a collection that show whether its indexes are up to date."""

    uid: str
    revision: int
    ready_count: int
    generation_numbers: tuple[int, ...]


class CollectionRepository:
    """Stores collection records, with their counters and generations."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._table = database.collections
        self._write_locks = FifoLocks(
            TRANSACTION_TIMEOUT_S, "Earlier writes to this collection have not finished. Try again shortly."
        )

    def run_write[T](self, uid: str, operation: Callable[[], T]) -> T:
        """Run the short `operation`, which may write the record of the collection `uid`, in one transaction.

        Such transactions conflict, and MongoDB aborts the later one without queueing it. So those of one process run
        in the order of their arrival, which leaves one contender per process.
        """
        with self._write_locks.hold_lock(uid):
            return self._database.run_transaction(operation)

    def run_batch_write[T](self, uid: str, operation: Callable[[], T]) -> T:
        """Like `run_write`, for an `operation` that writes a batch of images."""
        start_time = 0.0

        def write_batch() -> T:
            nonlocal start_time
            start_time = time.monotonic()
            # If it wrote the record last, this transaction would lose to other processes' shorter ones indefinitely.
            self._table.update_one({"_id": uid}, {"$inc": {"lock_count": 1}})
            return operation()

        with self._write_locks.hold_lock(uid):
            result = self._database.run_transaction(write_batch)
            time.sleep(min(PAUSE_FRACTION * (time.monotonic() - start_time), MAX_PAUSE_S))
        return result

    def create_collection(self, name: str, generation: Generation) -> CollectionRecord:
        """Create and return the collection `name`. If it exists, return it unchanged."""
        with suppress(DuplicateKeyError):
            self._table.insert_one(CollectionRecord(uid=generate_id(), name=name, active=generation).to_document())
        return self.get_by_name(name)

    def find_by_name(self, name: str) -> CollectionRecord | None:
        document = self._table.find_one({"name": name})
        return CollectionRecord.model_validate(document) if document else None

    def get_by_name(self, name: str) -> CollectionRecord:
        """Return the collection `name`, or raise NotFoundError."""
        if collection := self.find_by_name(name):
            return collection
        raise NotFoundError(f"There is no collection {name!r}. Check the name, or create the collection first.")

    def find_by_uid(self, uid: str) -> CollectionRecord | None:
        document = self._table.find_one({"_id": uid})
        return CollectionRecord.model_validate(document) if document else None

    def get_by_uid(self, uid: str) -> CollectionRecord:
        """Return the collection `uid`, or raise NotFoundError."""
        return _require_collection(self._table.find_one({"_id": uid}))

    def list_collections(
        self, limit: int | None = None, after: str = "", prefix: str = "", name: str | None = None
    ) -> list[CollectionRecord]:
        """Return up to `limit` collections whose name follows `after` and starts with `prefix`, in name order.

        With `name`, only that collection can be returned.
        """
        name_range = {"$gt": after, "$gte": prefix, "$lte": prefix + chr(sys.maxunicode)}
        query = {"name": name_range | ({} if name is None else {"$eq": name})}
        return [] if limit == 0 else self._find_records(query, sort=["name"], limit=limit or 0)

    def list_reindexing(self) -> list[CollectionRecord]:
        return self._find_records(IS_REINDEXING)

    def list_reindexed(self, changed_since: datetime | None) -> list[CollectionRecord]:
        """Return the collections that have had a generation that is now obsolete, and have changed since then."""
        has_former_generation = {"$or": [{"active.number": {"$gt": 1}}, {"discarded_generation": {"$gt": 0}}]}
        return self._find_records(has_former_generation | build_changed_query(changed_since))

    def _find_records(self, query: Document, **options: Any) -> list[CollectionRecord]:
        return list(map(CollectionRecord.model_validate, self._table.find(query, **options)))

    def list_versions(
        self, changed_since: datetime | None = None, uids: Iterable[str] | None = None
    ) -> list[CollectionVersion]:
        """Return the versions of the collections among `uids` (default: all) that changed since `changed_since`."""
        query = build_changed_query(changed_since) | ({} if uids is None else {"_id": {"$in": list(uids)}})
        return [
            CollectionVersion(
                document["_id"],
                document.get("revision", 0),
                document.get("ready", 0),
                tuple(document[field]["number"] for field in ("active", "building") if document.get(field)),
            )
            for document in self._table.find(query, ["revision", "ready", "active.number", "building.number"])
        ]

    def list_deleted_uids(self, deleted_since: datetime) -> list[str]:
        """Return the uids of the collections that were deleted since `deleted_since`, up to an hour ago."""
        return self._database.dropped.distinct("_id", build_changed_query(deleted_since))

    def list_descriptor_sets(self) -> list[dict[str, dict[str, Any]]]:
        """Return each distinct `descriptors` of an active generation."""
        return self._table.distinct("active.descriptors")

    def count_collections(self, name: str | None = None) -> int:
        """Count all collections, or those called `name`."""
        return self._table.count_documents({} if name is None else {"name": name})

    def estimate_count(self) -> int:
        """Return the number of collections, from MongoDB's statistics, which a crash can leave slightly wrong."""
        return self._table.estimated_document_count()

    def count_images(self, uid: str) -> Counts:
        return self.count_images_by_uid([uid])[uid]

    def count_images_by_uid(self, uids: Sequence[str]) -> dict[str, Counts]:
        """Count images by status. An archive that is not fully unpacked counts as one queued image."""
        # Counted in pipeline order, so that `queued` is never 0 while `ready` or `failed` can still increase.
        archive_counts = self._database.archives.count_by_collection(uids, {})
        queued_counts, failed_counts = (
            self._database.images.count_by_collection(uids, {"status": status}) for status in ("queued", "failed")
        )
        documents = self._table.find({"_id": {"$in": list(uids)}}, ["ready"])
        ready_counts = Counter({document["_id"]: document.get("ready", 0) for document in documents})
        return {
            uid: Counts(
                queued=archive_counts[uid] + queued_counts[uid], ready=ready_counts[uid], failed=failed_counts[uid]
            )
            for uid in uids
        }

    def update_ready_count(
        self, uid: str, old_images: Iterable[ImageRecord], new_images: Iterable[ImageRecord]
    ) -> None:
        """Adjust the `ready` counter, within the transaction that replaces `old_images` with `new_images`."""
        if delta := sum(image.status == "ready" for image in new_images) - sum(
            image.status == "ready" for image in old_images
        ):
            self._table.update_one({"_id": uid}, {"$inc": {"ready": delta}})

    def add_indexed_count(self, uid: str, count: int) -> None:
        self._table.update_one({"_id": uid}, {"$inc": {"indexed_count": count}})

    def increment_revision(self, uid: str) -> CollectionRecord:
        """Increment the revision within a transaction, and return the updated record.

        Two such transactions conflict, so they commit in revision order. A replica that reads by revision therefore
        misses no change, which a counter or clock outside the transaction would not guarantee.
        """
        update = {"$inc": {"revision": 1}, "$set": {"changed_at": get_current_time()}}
        return _require_collection(
            self._table.find_one_and_update({"_id": uid}, update, return_document=ReturnDocument.AFTER)
        )

    def start_generation(self, uid: str, generation: Generation, job_id: str) -> None:
        """Record that the reindex job `job_id` is building `generation`."""
        self._table.update_one({"_id": uid}, {"$set": {"building": generation.to_document(), "reindex_job": job_id}})

    def activate_generation(self, uid: str, generation: Generation) -> None:
        """End the reindex, and make `generation` the active generation."""
        self._end_reindex(uid, {"active": generation.to_document()})

    def discard_generation(self, uid: str, generation: Generation) -> None:
        """End the reindex without activating `generation`, whose number is never reused."""
        self._end_reindex(uid, {"discarded_generation": generation.number})

    def _end_reindex(self, uid: str, fields: Document) -> None:
        self._table.update_one({"_id": uid}, {"$set": {"building": None, "reindex_job": None} | fields})

    def delete_collection(self, collection: CollectionRecord) -> None:
        """Delete `collection` immediately. The garbage collector removes its records and files later.

        Keys and webhooks refer to a collection by name, so they are deleted too: a later collection with that name may
        belong to someone else.
        """

        def delete_records() -> None:
            if self._table.delete_one({"_id": collection.uid}).deleted_count:
                self._database.dropped.insert_one(
                    {"_id": collection.uid, "due": get_current_time(), "changed_at": get_current_time()}
                )
                self._database.keys.delete_many({"collection": collection.name})
                WebhookRepository(self._database).delete_for_collection(collection.name)

        self.run_write(collection.uid, delete_records)


def _require_collection(document: Document | None) -> CollectionRecord:
    if document is None:
        raise NotFoundError("The collection has been deleted.")
    return CollectionRecord.model_validate(document)
