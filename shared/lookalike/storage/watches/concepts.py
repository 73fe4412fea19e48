"""The labels and trained concepts of watches, and the queue of the `train` stage.

Training takes two steps. A watch worker, which has the index and the models, turns the labels into examples and queues
a `TrainingJob`. The feedback service trains it. A result is stored only if no newer training has been requested.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pymongo import ReplaceOne

from lookalike.domain.records import Document
from lookalike.domain.watches import LabelRecord, WatchRecord, WatchState
from lookalike.ranking.corpus import Concept, Example
from lookalike.runtime.serialization import deserialize_value, register_record_type, serialize_value
from lookalike.storage.database import Database
from lookalike.storage.leases import Lease, create_work_state
from lookalike.storage.watches.definitions import WatchRepository
from lookalike.storage.watches.tasks import WatchQueue


@register_record_type
@dataclass(frozen=True, slots=True)
class TrainingJob:
    """What the feedback service needs besides the labels' examples. Its field order is part of the stored format."""

    version: int
    """The watch's `training_version`."""
    method: str
    descriptors: dict[str, dict[str, Any]]
    """The parameters of the generation's descriptors, by name."""
    context: Concept
    positive_keys: list[str]
    negative_keys: list[str]
    skipped_ids: list[str]


class ConceptRepository:
    """Stores labels, training jobs and concepts. A job's `collection` field holds its watch's uid."""

    def __init__(self, database: Database, watches: WatchRepository, queue: WatchQueue) -> None:
        self._database, self._watches, self._queue = database, watches, queue
        self._labels, self._concepts = database.labels, database.concepts

    def list_labels(self, watch_uid: str) -> list[LabelRecord]:
        return [LabelRecord.model_validate(document) for document in self._labels.find({"watch": watch_uid})]

    def list_query_label_keys(self, watch_uid: str) -> set[str]:
        return set(self._labels.distinct("_id", {"watch": watch_uid, "is_verdict": False}))

    def save_labels(self, labels: Sequence[LabelRecord]) -> None:
        if labels:
            self._labels.bulk_write(
                [ReplaceOne({"_id": label.key}, label.to_document(), upsert=True) for label in labels]
            )

    def update_labels(self, watch: WatchRecord, labels: Sequence[LabelRecord]) -> bool:
        """Store `labels` and return True, unless training has been requested again since `watch` was read."""

        def write_labels() -> bool:
            state = self._watches.lock_state(watch.uid)
            if is_current := _is_current(state, watch.training_version):
                self.save_labels(labels)
            return is_current

        return self._database.run_transaction(write_labels)

    def delete_labels(self, keys: Sequence[str]) -> None:
        self._labels.delete_many({"_id": {"$in": list(keys)}})

    def trim_verdict_labels(self, watch_uid: str, max_count: int) -> None:
        """Delete all but the latest `max_count` verdict labels."""
        query = {"watch": watch_uid, "is_verdict": True}
        labels = self._labels.find(query, ["_id"], sort=[("created_at", -1)], skip=max_count)
        self.delete_labels([label["_id"] for label in labels])

    def delete_concept(self, watch_uid: str) -> None:
        """Delete the labels, the job and the concept of a watch that no longer has a query."""
        for table in (self._labels, self._concepts):
            table.delete_many({"watch": watch_uid})

    def request_training(self, watch: WatchRecord, generation: int) -> WatchRecord:
        """Queue the preparation of a job, within the transaction that locked `watch`. Return the record to save."""
        self._queue.enqueue_tasks(watch.uid, "concept", [""], "training")
        return watch.copy_with(
            training_version=watch.training_version + 1,
            training_generation=generation,
            is_training=True,
            training_error=None,
        )

    def is_consistent(self, watch: WatchRecord) -> bool:
        """Return whether `watch` needs no concept, or has the result of its latest training."""
        query = {"_id": watch.uid, "version": watch.training_version}
        return not watch.is_concept or (not watch.is_training and self._concepts.find_one(query, ["_id"]) is not None)

    def find_concept(self, watch: WatchRecord) -> Concept | None:
        """Return the concept of `watch.concept_version`, or None if it has been replaced."""
        document = self._concepts.find_one({"_id": watch.uid, "version": watch.concept_version})
        return deserialize_value(document["concept"]) if document else None

    def enqueue_job(self, lease: Lease, job: TrainingJob) -> None:
        """Complete the `concept` task of `lease`, and queue `job` in place of any earlier one."""
        uid = lease.collection
        document = {"watch": uid, "collection": uid, "job": serialize_value(job), "work": create_work_state("train")}

        def write_job(watch: WatchRecord) -> WatchRecord:
            self._concepts.replace_one({"_id": f"{uid}-job"}, document, upsert=True)
            return watch

        self._end_step(lease, job.version, write_job)

    def read_job(self, lease: Lease) -> TrainingJob:
        job: TrainingJob = deserialize_value(lease.documents[0]["job"])
        return job

    def find_examples(self, lease: Lease, job: TrainingJob) -> tuple[list[Example], list[Example]] | None:
        """Return the positive and the negative examples of `job`, or None if the job is obsolete."""
        documents = self._labels.find({"watch": lease.collection}, ["example"])
        examples = {document["_id"]: document.get("example", b"") for document in documents}
        if not _is_current(self._watches.find_state(lease.collection), job.version):
            return None
        return (
            [deserialize_value(examples[key]) for key in job.positive_keys],
            [deserialize_value(examples[key]) for key in job.negative_keys],
        )

    def save_concept(self, lease: Lease, job: TrainingJob, concept: Concept, threshold: float) -> None:
        """Complete `job` with `concept`, and have every image checked against it. `threshold` is its default."""
        document: Document = {"watch": lease.collection, "version": job.version, "concept": serialize_value(concept)}

        def write_concept(watch: WatchRecord) -> WatchRecord:
            self._concepts.replace_one({"_id": watch.uid}, document, upsert=True)
            min_score = watch.parse_query().min_score
            return watch.copy_with(
                is_training=False,
                concept_version=job.version,
                concept_generation=watch.training_generation,
                min_score=threshold if min_score is None else min_score,
                skipped_labels=job.skipped_ids,
                version=watch.version + 1,
                cursors={},
            )

        self._end_step(lease, job.version, write_concept)

    def fail_training(self, lease: Lease, version: int, error: str) -> None:
        """End the training `version` with `error`, in either step. An earlier concept stays in use."""
        self._end_step(lease, version, lambda watch: watch.copy_with(is_training=False, training_error=error))

    def _end_step(self, lease: Lease, version: int, update_watch: Callable[[WatchRecord], WatchRecord]) -> None:
        """Delete the document of `lease` and, if `version` is the latest request, run `update_watch` and save."""
        table = self._concepts if lease.stage == "train" else self._database.watch_tasks

        def end_step() -> None:
            state = self._watches.lock_state(lease.collection)
            has_lease = table.delete_many(lease.build_filter()).deleted_count
            if has_lease and state and _is_current(state, version):
                self._watches.save_watch(update_watch(state.watch))

        self._database.run_transaction(end_step)


def _is_current(state: WatchState | None, version: int) -> bool:
    return state is not None and state.watch.is_training and state.watch.training_version == version
