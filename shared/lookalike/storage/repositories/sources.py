"""Sources, and the jobs that scan them.

A scan job has `is_scanning` until it has compared all files, and then runs until its images are indexed. Of the jobs
of one source that have `is_scanning`, only the first can be leased.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pymongo import ReturnDocument

from lookalike.domain.records import Document, generate_id, get_current_time
from lookalike.domain.sources import SourceRecord
from lookalike.errors import InvalidError, NotFoundError
from lookalike.models import Job
from lookalike.storage.database import Database
from lookalike.storage.leases import Lease, create_work_state
from lookalike.storage.repositories.collections import CollectionRepository
from lookalike.storage.repositories.jobs import JobRepository

CHANGE_COUNTERS = ("added", "changed", "renamed", "pruned")
_OPTION_FIELDS = {"path", "url", "id_prefix", "interval_s", "prune"}
_SCANNING_FIELDS = {"is_scanning": "", "work": ""}


class LeaseLostError(Exception):
    """The scan was cancelled, or another worker has taken it over."""


@dataclass(frozen=True, slots=True)
class ScanJob:
    """A leased scan."""

    id: str
    number: int
    source: SourceRecord
    confirm_prune: int
    is_resumed: bool
    lease: Lease


class SourceRepository:
    """Stores sources and their scan jobs. Each transaction that queues or ends a scan writes to its source."""

    def __init__(self, database: Database, collections: CollectionRepository, jobs: JobRepository) -> None:
        self._database, self._table, self._collections, self._jobs = database, database.sources, collections, jobs

    def get_source(self, uid: str, name: str) -> SourceRecord:
        """Return the source `name` of the collection `uid`, or raise NotFoundError."""
        if document := self._table.find_one({"collection": uid, "name": name}):
            return SourceRecord.model_validate(document)
        raise NotFoundError(f"The collection has no source {name!r}.")

    def list_sources(self, uid: str, after: str = "", limit: int = 0) -> list[SourceRecord]:
        """Return up to `limit` sources with a name greater than `after`, in name order. A `limit` of 0 returns all."""
        documents = self._table.find({"collection": uid, "name": {"$gt": after}}, sort=["name"], limit=limit)
        return list(map(SourceRecord.model_validate, documents))

    def put_source(self, source: SourceRecord, max_sources: int) -> None:
        """Create `source`, or update the options of the source with its name. If that is a change, queue a scan."""

        def write_source() -> None:
            self._collections.increment_revision(source.collection)
            sources = {stored_source.name: stored_source for stored_source in self.list_sources(source.collection)}
            new_source = source
            if old_source := sources.get(source.name):
                new_source = old_source.copy_with(**source.model_dump(include=_OPTION_FIELDS))
                if new_source == old_source:
                    return
                if new_source.scope != old_source.scope:
                    new_source = new_source.copy_with(baseline_count=0, mount_points=[])
                self._cancel_scans(old_source, "The scan was cancelled, because its source was changed.")
            elif len(sources) >= max_sources:
                raise InvalidError(
                    f"The collection has reached its limit of {max_sources:,} sources (LOOKALIKE_MAX_SOURCES)."
                )
            new_source = new_source.copy_with(next_scan_at=new_source.compute_next_scan_time())
            self._table.replace_one({"_id": new_source.uid}, new_source.to_document(), upsert=True)
            self._queue_scan(new_source, is_requested=True)

        self._database.run_transaction(write_source)

    def delete_source(self, source: SourceRecord) -> None:
        """Delete `source` and its file records. Its images are kept."""

        def delete_record() -> None:
            self._table.delete_one({"_id": source.uid})
            self._cancel_scans(source, "The scan was cancelled, because its source was deleted.")

        self._database.run_transaction(delete_record)
        self._database.source_files.delete_many({"source": source.uid})

    def _cancel_scans(self, source: SourceRecord, reason: str) -> None:
        self._database.jobs.update_many(
            {"source": source.uid, "is_scanning": True}, {"$set": {"error": reason}, "$unset": _SCANNING_FIELDS}
        )

    def request_scan(self, source: SourceRecord, confirm_prune: int = 0) -> str:
        """Return the id of a job whose listing begins after this call."""
        return self._database.run_transaction(
            lambda: self._queue_scan(source, is_requested=True, confirm_prune=confirm_prune)
        )

    def _queue_scan(self, source: SourceRecord, *, is_requested: bool, confirm_prune: int = 0) -> str:
        """Join the scan of `source` that has not started, or create one, within a transaction. Return its id."""
        jobs = self._database.jobs
        document = self._table.find_one_and_update(
            {"_id": source.uid}, {"$inc": {"sequence_number": 1}}, return_document=ReturnDocument.AFTER
        )
        if document is None:
            raise NotFoundError(f"The source {source.name!r} has been deleted.")
        scanning_query = {"source": source.uid, "is_scanning": True}
        if job := jobs.find_one_and_update(
            scanning_query | {"is_started": False},
            {"$max": {"confirm_prune": confirm_prune, "is_requested": is_requested}},
        ):
            return str(job["_id"])
        job_id = generate_id()
        fields: Document = {} if jobs.find_one(scanning_query) else {"work": create_work_state("scan")}
        self._jobs.create_job(
            job_id,
            self._collections.get_by_uid(source.collection),
            "scan",
            **fields | scanning_query,
            number=document["sequence_number"],
            scan={"source": source.name},
            is_started=False,
            is_requested=is_requested,
            confirm_prune=confirm_prune,
        )
        return job_id

    def iterate_due_sources(self) -> Iterator[SourceRecord]:
        documents = self._table.find({"next_scan_at": {"$lte": get_current_time()}}).to_list()
        return map(SourceRecord.model_validate, documents)

    def schedule_scan(self, source: SourceRecord) -> None:
        """Advance the due `source.next_scan_at`, and queue a scan unless one is running."""

        def queue_if_idle() -> None:
            is_due = self._table.update_one(
                {"_id": source.uid, "next_scan_at": source.next_scan_at},
                {"$set": {"next_scan_at": source.compute_next_scan_time()}},
            ).matched_count
            if is_due and self._collections.find_by_uid(source.collection) and not self._find_job(source, "running"):
                self._queue_scan(source, is_requested=False)

        self._database.run_transaction(queue_if_idle)

    def _find_job(self, source: SourceRecord, status: str) -> Document | None:
        return self._database.jobs.find_one({"source": source.uid, "status": status}, sort=[("number", -1)])

    def find_latest_job(self, source: SourceRecord, status: str) -> Job | None:
        """Return the latest scan of `source` that has `status`."""
        document = self._find_job(source, status)
        return self._jobs.build_job(document) if document else None

    def start_scan(self, lease: Lease) -> ScanJob:
        """Mark the job of `lease` as started, and return it. Raises LeaseLostError."""
        self._collections.get_by_uid(lease.collection)
        job = self._database.jobs.find_one_and_update(lease.build_filter(), {"$set": {"is_started": True}})
        source = job and self._table.find_one({"_id": job["source"]})
        if not (job and source):
            # A restored backup can hold the job of a source that was created during the backup.
            self._database.jobs.delete_many(lease.build_filter())
            raise LeaseLostError
        source_record = SourceRecord.model_validate(source)
        return ScanJob(job["_id"], job["number"], source_record, job["confirm_prune"], job["is_started"], lease)

    def lock_job(self, job: ScanJob) -> None:
        """Make this transaction conditional on the lease of `job`. Raises LeaseLostError."""
        # An attempt that commits a transaction is not in a crash loop. The increment makes each call a write.
        update = {"$set": {"work.scan.attempts": [job.lease.token]}, "$inc": {"lock_count": 1}}
        if not self._database.jobs.update_one(job.lease.build_filter(), update).matched_count:
            raise LeaseLostError

    def record_progress(self, job: ScanJob, increments: Mapping[str, int]) -> None:
        """Add `increments` to the summary of the locked `job`, in the transaction that they describe."""
        self._database.jobs.update_one(
            {"_id": job.id}, {"$inc": {f"scan.{name}": count for name, count in increments.items()}}
        )

    def update_source(self, job: ScanJob, **fields: object) -> None:
        """Set `fields` of the source of `job`, unless another scope or scan has superseded the job."""
        if self._database.jobs.find_one(job.lease.build_filter(), ["_id"]):
            query = {"_id": job.source.uid} | job.source.model_dump(include={"path", "url", "id_prefix"})
            self._table.update_one(query, {"$set": fields})

    def end_scan(self, job: ScanJob, totals: Mapping[str, int], error: str | None) -> None:
        """End the scanning phase of `job` with `totals` in its summary, and make the next scan of its source due."""
        jobs, source = self._database.jobs, job.source

        def write_result() -> None:
            if (document := jobs.find_one(job.lease.build_filter())) is None:
                return
            has_changes = any(document["scan"].get(name) for name in CHANGE_COUNTERS)
            previous_error = (self._find_job(source, "finished") or {}).get("error")
            fields = {f"scan.{name}": count for name, count in totals.items()} | {
                "error": error,
                "is_routine": not (document["is_requested"] or has_changes or error != previous_error),
            }
            jobs.update_one({"_id": job.id}, {"$set": fields, "$unset": _SCANNING_FIELDS})
            jobs.update_one({"source": source.uid, "is_scanning": True}, {"$set": {"work": create_work_state("scan")}})
            # The increment makes this conflict with a concurrent `_queue_scan`, even without an interval.
            self._table.update_one(
                {"_id": source.uid},
                {"$set": {"next_scan_at": source.compute_next_scan_time()}, "$inc": {"sequence_number": 1}},
            )

        self._database.run_transaction(write_result)
        self._jobs.finish_if_complete(job.id)
