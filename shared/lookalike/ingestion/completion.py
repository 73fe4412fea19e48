"""Commits the results of workers. Every write is conditional on the worker's lease."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lookalike.domain.records import ImageRecord, Upload, get_current_time
from lookalike.ingestion.ready_handlers import ReadyHandler, create_default_handlers
from lookalike.storage.catalog import Catalog
from lookalike.storage.leases import Lease
from lookalike.storage.repositories.entries import GenerationFeatures


@dataclass(frozen=True, slots=True)
class Success:
    """The result of a successful extraction: the upload with its hash and dimensions, and its features."""

    upload: Upload
    features: GenerationFeatures


type Outcome = Success | str
"""A string is the error message of a failure."""


class CompletionService:
    """Ends the `fetch`, `extract` and `reindex` stages of leased images."""

    def __init__(self, catalog: Catalog, ready_handlers: Sequence[ReadyHandler] = ()) -> None:
        """Create a service that runs the default handlers, and then `ready_handlers`."""
        self._catalog = catalog
        self._ready_handlers = [*create_default_handlers(catalog), *ready_handlers]

    def commit_download(self, lease: Lease, upload: Upload) -> None:
        """Queue the single image of `lease` for extraction. If `lease` is lost, delete the file of `upload`."""
        if not self._catalog.images.record_download(lease, upload):
            self._catalog.deletion_queue.enqueue_tokens({upload.token})

    def commit_results(self, lease: Lease, outcomes: Mapping[str, Outcome]) -> None:
        """Commit `outcomes`, by image key, in one transaction with their entries, job items, events and handlers."""
        for job_id in self._catalog.collections.run_write(
            lease.collection, lambda: self._write_results(lease, outcomes)
        ):
            self._catalog.jobs.finish_if_complete(job_id)

    def _write_results(self, lease: Lease, outcomes: Mapping[str, Outcome]) -> set[str]:
        """Write `outcomes` within a transaction, and return the ids of the jobs that waited for them."""
        catalog = self._catalog
        collection = catalog.collections.increment_revision(lease.collection)
        leased_images = catalog.images.find_leased(lease, list(outcomes))
        apply_outcome = _apply_reindex_outcome if lease.stage == "reindex" else _apply_upload_outcome
        results = [apply_outcome(image, outcomes[image.key]) for image in leased_images]
        images = [
            image.restore_live_upload() if image.status == "failed" and image.live else image for image in results
        ]
        successes = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, Success)}
        features = {key: success.features for key, success in successes.items()}

        catalog.images.write_stage_results(lease.stage, collection, images, features)
        catalog.entries.write_entries(
            collection, [(image, features[image.key]) for image in images if image.key in features]
        )
        catalog.collections.update_ready_count(collection.uid, leased_images, images)
        # A worker that lost its lease may have written a thumbnail after its image's files were removed.
        written_tokens = {success.upload.token for success in successes.values()}
        previous_tokens = {token for image in leased_images for token in image.tokens}
        referenced_tokens = {token for image in images for token in image.tokens}
        catalog.deletion_queue.enqueue_tokens((written_tokens | previous_tokens) - referenced_tokens)

        # Jobs and webhooks report the result of the upload, which is `failed` even if the image stays `ready`.
        completed_images = [new for old, new in zip(leased_images, results, strict=True) if old.status != new.status]
        catalog.jobs.report_results(completed_images)
        if lease.stage == "reindex" and collection.reindex_job:
            errors = {image.id: error for image in leased_images if isinstance(error := outcomes[image.key], str)}
            catalog.jobs.add_errors(collection.reindex_job, collection.uid, errors)
        if failed_images := [image for image in completed_images if image.status == "failed"]:
            catalog.webhooks.enqueue_image_events(collection.name, failed_images)
        if ready_images := [image for image in completed_images if image.status == "ready"]:
            ready_features = {image.key: features[image.key] for image in ready_images}
            for handler in self._ready_handlers:
                handler(collection, ready_images, ready_features)
        return {job_id for image in completed_images for job_id in image.jobs}


def _apply_upload_outcome(image: ImageRecord, outcome: Outcome) -> ImageRecord:
    """Return the queued `image` as `ready` or `failed`."""
    if isinstance(outcome, Success):
        upload = outcome.upload
        return image.copy_with(
            status="ready", upload=upload, live=upload, live_provenance=None, updated_at=get_current_time()
        )
    return image.copy_with(status="failed", error=outcome, updated_at=get_current_time())


def _apply_reindex_outcome(image: ImageRecord, outcome: Outcome) -> ImageRecord:
    """Apply `outcome` to the live upload. A failure changes nothing, so the image stays searchable."""
    if not isinstance(outcome, Success):
        return image
    return image.copy_with(live=outcome.upload, upload=outcome.upload if image.status == "ready" else image.upload)
