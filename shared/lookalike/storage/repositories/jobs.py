"""Jobs: the progress of a batch, an archive, a scan, a reindex or a search for duplicates."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pymongo import ReplaceOne, UpdateOne

from lookalike.domain.records import CollectionRecord, Document, ImageRecord, get_current_time, make_image_key
from lookalike.domain.urls import strip_credentials
from lookalike.errors import NotFoundError
from lookalike.models import Counts, Job, JobError
from lookalike.storage.database import Database
from lookalike.storage.repositories.webhooks import WebhookRepository

MAX_ERRORS = 1000


def make_item_key(job_id: str, key: str) -> str:
    """Return the primary key of the item that tracks the image `key` in the job `job_id`."""
    return f"{job_id}-{key}"


def _build_item_state(status: str, error: str | None) -> Document:
    return {"status": status, "error": error, "ended_at": None if status == "queued" else get_current_time()}


class ReindexState(NamedTuple):
    """The stored progress of a running reindex job."""

    cursor: str | None
    """The last image id that was enqueued: "" at the start, and None once all images are enqueued."""


class JobRepository:
    """Stores jobs. An ingest or scan job has an item for each image, and any other kind stores its own `counts`."""

    def __init__(self, database: Database, webhooks: WebhookRepository) -> None:
        self._database, self._webhooks = database, webhooks
        self._table, self._items = database.jobs, database.job_items

    def create_job(self, job_id: str, collection: CollectionRecord, kind: str = "ingest", **fields: object) -> None:
        """Insert a running job with the additional `fields`.

        Add an ingest job's items and archives first: a job with nothing queued counts as finished.
        """
        identity = {"_id": job_id, "collection": collection.uid, "name": collection.name, "kind": kind}
        self._table.insert_one(identity | {"status": "running", "created_at": get_current_time()} | fields)

    def add_items(self, job_id: str, uid: str, images: Sequence[ImageRecord]) -> None:
        """Add an item with the current status of each of `images`."""
        self._write_items(job_id, uid, {image.id: _build_item_state(image.status, image.error) for image in images})

    def add_errors(self, job_id: str, uid: str, errors: Mapping[str, str], *, conflict: bool = False) -> None:
        """Add a failed item for each entry of `errors`, which maps a file name or image id to a message."""
        self._write_items(
            job_id,
            uid,
            {name: _build_item_state("failed", error) | {"conflict": conflict} for name, error in errors.items()},
        )

    def _write_items(self, job_id: str, uid: str, states: Mapping[str, Document]) -> None:
        """Upsert the items in `states`, which is keyed by image id."""
        writes = [
            ReplaceOne(
                {"_id": make_item_key(job_id, make_image_key(uid, name))},
                {"job": job_id, "collection": uid, "id": name} | state,
                upsert=True,
            )
            for name, state in states.items()
        ]
        if writes:
            self._items.bulk_write(writes)

    def report_results(self, images: Sequence[ImageRecord]) -> None:
        """Copy the status and error of `images` to the items of the jobs that wait for them."""
        writes = [
            UpdateOne({"_id": make_item_key(job_id, image.key)}, {"$set": _build_item_state(image.status, image.error)})
            for image in images
            for job_id in image.jobs
        ]
        if writes:
            self._items.bulk_write(writes)

    def get_job(self, job_id: str) -> Job:
        """Return the job, after finishing it if it is complete. Raises NotFoundError."""
        self.finish_if_complete(job_id)
        document = self._table.find_one({"_id": job_id})
        if document is None or not self._database.collections.find_one({"_id": document["collection"]}, ["_id"]):
            raise NotFoundError(
                f"There is no job {job_id!r}. Jobs are deleted after 30 days, or with their collection."
            )
        return self.build_job(document)

    def build_job(self, document: Document) -> Job:
        """Return the job stored in `document`, with its counts and up to `MAX_ERRORS` errors."""
        counts = Counts(**(document.get("counts") or self._count_by_status(document["_id"])))
        counts.queued += document.get("is_scanning", False)
        return Job(
            id=document["_id"],
            collection=document["name"],
            kind=document["kind"],
            status=document["status"],
            counts=counts,
            scan=document.get("scan"),
            error=document.get("error"),
            errors=list(self.iterate_errors(document["_id"], MAX_ERRORS)),
            created_at=document["created_at"],
            finished_at=document.get("finished_at"),
        )

    def iterate_errors(self, job_id: str, limit: int = 0) -> Iterator[JobError]:
        """Yield up to `limit` errors of the job in id order, without URL credentials. A `limit` of 0 yields all."""
        for item in self._items.find({"job": job_id, "status": "failed"}, sort=["id"], limit=limit):
            yield JobError(id=item["id"], error=strip_credentials(item["error"]), conflict=item.get("conflict", False))

    def count_items(self, job_id: str) -> int:
        return self._items.count_documents({"job": job_id})

    def delete_items(self, job_id: str) -> None:
        self._items.delete_many({"job": job_id})

    def withdraw_items(self, images: Sequence[ImageRecord]) -> None:
        """Delete the items of the jobs that wait for `images`."""
        if keys := [make_item_key(job_id, image.key) for image in images for job_id in image.jobs]:
            self._items.delete_many({"_id": {"$in": keys}})

    def update_counts(self, job_id: str, counts: Mapping[str, int]) -> None:
        """Store `counts`, unless the job has finished."""
        self._table.update_one({"_id": job_id, "status": "running"}, {"$set": {"counts": dict(counts)}})

    def create_reindex_job(self, job_id: str, collection: CollectionRecord, image_count: int) -> None:
        self.create_job(job_id, collection, "reindex", marked_to="", counts={"queued": image_count})

    def find_reindex_state(self, job_id: str) -> ReindexState | None:
        """Return the state of the reindex job, or None if it is not running."""
        document = self._table.find_one({"_id": job_id, "status": "running"}, ["marked_to"])
        return ReindexState(document["marked_to"]) if document else None

    def advance_reindex_cursor(self, job_id: str, cursor: str, next_cursor: str | None) -> None:
        """Set the job's cursor to `next_cursor` if it still equals `cursor`."""
        self._table.update_one({"_id": job_id, "marked_to": cursor}, {"$set": {"marked_to": next_cursor}})

    def _count_by_status(self, job_id: str) -> Counter[str]:
        """Count the job's items by status. An archive that is not fully unpacked counts as one queued item."""
        counts = Counter(queued=self._database.archives.count_documents({"job": job_id}))
        for group in self._items.aggregate([{"$match": {"job": job_id}}, {"$sortByCount": "$status"}]):
            counts[group["_id"]] += group["count"]
        return counts

    def finish_if_complete(self, job_id: str) -> None:
        """Finish an ingest or scan job if it has no archive, no unscanned file and no queued item."""
        # Checked in pipeline order, so that an item that is added meanwhile cannot be missed.
        job = self._table.find_one(
            {"_id": job_id, "kind": {"$in": ["ingest", "scan"]}, "status": "running", "is_scanning": None}
        )
        if (
            job is None
            or self._database.archives.find_one({"job": job_id})
            or self._items.find_one({"job": job_id, "status": "queued"})
        ):
            return
        if job["kind"] == "scan":
            self._finish_scan(job)
        else:
            counts = self._count_by_status(job_id)
            self._database.run_transaction(lambda: self.finish_job(job_id, counts))

    def _finish_scan(self, job: Document) -> None:
        """Finish the scan `job` once the earlier scans of its source have, so that all its files are indexed.

        A routine scan is a scheduled one with the same result as its predecessor. Only the latest is kept.
        """
        earlier_scans = {"source": job["source"], "number": {"$lt": job["number"]}}
        if self._table.find_one(earlier_scans | {"status": "running"}, ["_id"]):
            return
        counts = self._count_by_status(job["_id"])
        self._database.run_transaction(lambda: self.finish_job(job["_id"], counts, job.get("error")))
        for routine_scan in self._table.find(earlier_scans | {"is_routine": True}, ["_id"]).to_list():
            self.delete_items(routine_scan["_id"])
            self._table.delete_one(routine_scan)

    def finish_job(self, job_id: str, counts: Mapping[str, int], error: str | None = None) -> None:
        """Finish a running job. Call it in a transaction, so that `job.finished` is sent if and only if it ends."""
        final_fields = {"status": "finished", "finished_at": get_current_time(), "counts": dict(counts), "error": error}
        update = {"$set": final_fields, "$unset": {"work": ""}}
        document = self._table.find_one_and_update({"_id": job_id, "status": "running"}, update)
        if document and not document.get("is_routine"):
            self._webhooks.enqueue_job_event(self.build_job(document | final_fields))

    def iterate_running_ids(self) -> Iterator[str]:
        """Yield the ids of all running jobs, without holding a cursor open between pages."""
        after = ""
        while page := self._table.find(
            {"status": "running", "_id": {"$gt": after}}, ["_id"], sort=["_id"], limit=100
        ).to_list():
            after = page[-1]["_id"]
            yield from (document["_id"] for document in page)
