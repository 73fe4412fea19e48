"""Builds a collection's next generation while the active generation serves searches."""

from lookalike.domain.records import CollectionRecord, Generation, generate_id
from lookalike.errors import ConflictError
from lookalike.models import Job, JobError
from lookalike.storage.catalog import Catalog

ENQUEUE_BATCH_SIZE = 5000


class ReindexService:
    """Starts reindex jobs, and advances them until their generation is activated or discarded."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._collections, self._jobs = catalog, catalog.collections, catalog.jobs

    def start_reindex(self, uid: str, generation: Generation) -> Job:
        """Start building `generation` and return its job, or the running job that already builds it.

        After this commit, features are extracted for both generations. Raises ConflictError if a different
        generation is being built.
        """
        image_count = self._collections.count_images(uid).ready

        def create_job() -> str:
            collection = self._collections.increment_revision(uid)
            if collection.reindex_job and collection.building == generation:
                return collection.reindex_job
            if collection.building or collection.next_generation_number != generation.number:
                raise ConflictError(
                    f"Another reindex of the collection {collection.name!r} is running. Wait for it to finish."
                )
            job_id = generate_id()
            self._jobs.create_reindex_job(job_id, collection, image_count)
            self._collections.start_generation(uid, generation, job_id)
            return job_id

        return self._jobs.get_job(self._collections.run_write(uid, create_job))

    def advance_reindex(self, collection: CollectionRecord) -> None:
        """Run one idempotent step: enqueue a batch of images, or update the counts and finish if none is pending."""
        uid, job_id = collection.uid, collection.reindex_job
        if job_id is None or (state := self._jobs.find_reindex_state(job_id)) is None:
            return
        if state.cursor is not None:
            next_cursor = self._catalog.images.enqueue_reindex_batch(uid, state.cursor, ENQUEUE_BATCH_SIZE)
            self._jobs.advance_reindex_cursor(job_id, state.cursor, next_cursor)
            if next_cursor is not None:
                return
        pending_count = self._catalog.leases["reindex"].count_pending(uid)
        image_count = self._collections.count_images(uid).ready
        self._jobs.update_counts(job_id, {"queued": pending_count, "ready": max(image_count - pending_count, 0)})
        if not pending_count:
            self._collections.run_write(uid, lambda: self._finish_reindex(uid, job_id, image_count))

    def _finish_reindex(self, uid: str, job_id: str, image_count: int) -> None:
        """Activate the new generation within a transaction, or discard it if a searchable image is missing from it."""
        collection = self._collections.increment_revision(uid)
        generation = collection.building
        if not generation or collection.reindex_job != job_id or self._catalog.images.has_pending_reindex(uid):
            return
        if failure := self._find_unresolved_failure(uid, job_id, generation):
            self._collections.discard_generation(uid, generation)
            failed_count = self._jobs.count_items(job_id)
            error = (
                f"The reindex failed for {failed_count:,} of {image_count:,} images, so the collection keeps its "
                f"previous index. {failure.id!r}: {failure.error} Restore or delete those images, and reindex again."
            )
            self._jobs.finish_job(job_id, {"ready": max(image_count - failed_count, 0), "failed": failed_count}, error)
        else:
            self._collections.activate_generation(uid, generation)
            self._jobs.delete_items(job_id)
            self._jobs.finish_job(job_id, {"ready": image_count})

    def _find_unresolved_failure(self, uid: str, job_id: str, generation: Generation) -> JobError | None:
        """Return an error of `job_id` whose image would stop being searchable if `generation` became active.

        An image that was replaced or deleted after it failed has an entry or a tombstone in `generation`.
        """
        for failure in self._jobs.iterate_errors(job_id):
            if not self._catalog.entries.has_entry(uid, failure.id, generation.number):
                return failure
        return None
