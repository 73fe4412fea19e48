"""Runs of the search for duplicates, and the groups of the latest successful run."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Literal, NotRequired, TypedDict

from lookalike.domain.records import CollectionRecord, Document, generate_id
from lookalike.models import Job
from lookalike.storage.database import Database
from lookalike.storage.leases import Lease, create_work_state
from lookalike.storage.repositories.collections import CollectionRepository
from lookalike.storage.repositories.jobs import JobRepository

type Relation = Literal["keep", "identical", "same", "partial"]

_SUCCEEDED_QUERY = {"status": "finished", "error": None}


class GroupMember(TypedDict):
    """One image of a stored group, with its relation to the image to keep."""

    id: str
    token: str
    sha256: NotRequired[str]
    """The hash of the bytes that were compared. It is absent in groups that were stored before format version 3."""
    relation: Relation


class StoredMatch(TypedDict):
    """A verified copy, with its transform and score."""

    id: str
    token: str
    matrix: list[list[float]]
    score: float


class Checkpoint(TypedDict):
    """An image that a run has processed, and the copies that were found for it."""

    id: str
    token: str
    links: list[StoredMatch]


class DuplicateRepository:
    """Stores the jobs, checkpoints and groups of duplicate searches."""

    def __init__(self, database: Database, collections: CollectionRepository, jobs: JobRepository) -> None:
        self._database, self._collections, self._jobs = database, collections, jobs

    def start_run(self, collection: CollectionRecord) -> Job:
        """Start a run and return its job. If a run is in progress, return that job instead."""

        def create_job() -> str:
            self._collections.increment_revision(collection.uid)
            if running_job := self._find_latest_run(collection.uid, status="running"):
                return str(running_job["_id"])
            job_id = generate_id()
            self._jobs.create_job(
                job_id, collection, "duplicates", work=create_work_state("duplicates"), counts={"queued": image_count}
            )
            return job_id

        image_count = self._collections.count_images(collection.uid).ready
        return self._jobs.get_job(self._collections.run_write(collection.uid, create_job))

    def record_start(self, lease: Lease) -> None:
        """Store the collection's `indexed_count` in the job. Call it before reading the index."""
        indexed_count = self._collections.get_by_uid(lease.collection).indexed_count
        self._database.jobs.update_one(lease.build_filter(), {"$set": {"indexed_count": indexed_count}})

    def record_progress(
        self, lease: Lease, completed_count: int, image_count: int, checkpoints: Sequence[Checkpoint]
    ) -> bool:
        """Store the counts and `checkpoints`, from which another worker can resume.

        Returns False if `lease` is lost, in which case the run must stop.
        """
        fields: Document = {"counts": {"queued": image_count - completed_count, "ready": completed_count}}
        if checkpoints:
            # An attempt that makes progress resets the attempt count: the run is not in a crash loop.
            fields["work.duplicates.attempts"] = [lease.token]
        is_leased = self._database.jobs.update_one(lease.build_filter(), {"$set": fields}).matched_count
        if is_leased and checkpoints:
            self._database.groups.insert_one(_build_checkpoint_filter(lease) | {"notes": list(checkpoints)})
        return bool(is_leased)

    def iterate_checkpoints(self, lease: Lease) -> Iterator[Checkpoint]:
        """Yield the checkpoints that earlier attempts of this run stored."""
        for document in self._database.groups.find(_build_checkpoint_filter(lease)):
            yield from document["notes"]

    def finish_run(self, lease: Lease, image_count: int, groups: Sequence[Sequence[GroupMember]]) -> None:
        """Replace the checkpoints and the previous run's groups with `groups`, each with the image to keep first."""
        run_filter = {"collection": lease.collection, "job": lease.token}
        documents = (
            run_filter | {"position": position, "keep_sha256": group[0].get("sha256"), "members": list(group)}
            for position, group in enumerate(groups)
        )
        for batch in batched(documents, 1000, strict=False):
            self._database.groups.insert_many(batch)
        stale_filter = {"job": {"$ne": lease.token}} if self._end_job(lease, {"ready": image_count}) else {}
        self._database.groups.delete_many(run_filter | stale_filter)

    def fail_run(self, lease: Lease, image_count: int, error: str) -> None:
        """End the job with `error`. The groups of the last successful run remain."""
        if self._end_job(lease, {"failed": image_count}, error):
            self._database.groups.delete_many(_build_checkpoint_filter(lease))

    def _end_job(self, lease: Lease, counts: dict[str, int], error: str | None = None) -> bool:
        """Finish the job and return True, unless `lease` has been lost."""
        job_document = lease.documents[0]

        def finish_if_leased() -> bool:
            if is_leased := self._database.jobs.update_one(
                lease.build_filter(), {"$set": {"groups": lease.token}}
            ).matched_count:
                self._jobs.add_errors(
                    job_document["_id"], lease.collection, {job_document["name"]: error} if error else {}
                )
                self._jobs.finish_job(job_document["_id"], counts, error)
            return bool(is_leased)

        return self._database.run_transaction(finish_if_leased)

    def find_latest_job(self, uid: str) -> Job | None:
        document = self._find_latest_run(uid)
        return self._jobs.build_job(document) if document else None

    def list_groups(self, uid: str, offset: int, limit: int) -> list[list[GroupMember]]:
        """Return up to `limit` groups of the latest successful run, starting at `offset`."""
        if finished_job := self._find_latest_run(uid, **_SUCCEEDED_QUERY):
            query = {"collection": uid, "job": finished_job["groups"], "position": {"$gte": offset}}
            return [
                document["members"] for document in self._database.groups.find(query, sort=["position"], limit=limit)
            ]
        return []

    def find_redundant_hashes(self, uid: str, keep_sha256: str) -> set[str]:
        """Return the hashes of the files that a run found to be the `same` as the file with `keep_sha256`."""
        documents = self._database.groups.find({"collection": uid, "keep_sha256": keep_sha256})
        return {
            member["sha256"] for document in documents for member in document["members"] if member["relation"] == "same"
        }

    def count_unchecked(self, uid: str) -> int:
        """Return the number of images that are queued, or were indexed after the last successful run began."""
        if (finished_job := self._find_latest_run(uid, **_SUCCEEDED_QUERY)) is None:
            return 0
        counts = self._collections.count_images(uid)
        added_count: int = self._collections.get_by_uid(uid).indexed_count - finished_job.get("indexed_count", 0)
        return counts.queued + min(max(added_count, 0), counts.ready)

    def _find_latest_run(self, uid: str, **query: str | None) -> Document | None:
        """Return the document of the newest duplicates job that matches `query`."""
        return self._database.jobs.find_one({"collection": uid, "kind": "duplicates"} | query, sort={"created_at": -1})


def _build_checkpoint_filter(lease: Lease) -> Document:
    return {"collection": lease.collection, "job": lease.documents[0]["_id"]}
