"""Commits the result of rechecking the URL of a `ready` image. Every write is conditional on the worker's lease."""

from collections.abc import Callable

from lookalike.domain.records import FailedReplacement, ImageRecord, Upload, Validators, generate_token
from lookalike.storage.catalog import Catalog
from lookalike.storage.leases import Lease
from lookalike.storage.repositories.sync import SyncRepository


class RecheckService:
    """Ends the `fetch` stage of a leased `ready` image, which stays searchable in every case."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._repository = catalog, SyncRepository(catalog.database)

    def commit_unchanged(self, lease: Lease, validators: Validators | None) -> None:
        """Store `validators`, discard an earlier failed recheck, and remove the image from its jobs."""

        def write_result(image: ImageRecord) -> ImageRecord:
            if (failure := image.failed_replacement) and failure.upload.url == image.upload.url:
                image = self._catalog.images.update_record(image, failed_replacement=None)
            if validators != image.upload.validators:
                self._repository.store_upload(image.key, image.upload.copy_with(validators=validators))
            self._repository.delete_job_items(image)
            return image

        self._commit_result(lease, write_result)

    def commit_download(self, lease: Lease, upload: Upload) -> None:
        """Queue `upload` as the image's replacement. If `lease` is lost, delete the file of `upload`."""

        def write_result(image: ImageRecord) -> ImageRecord:
            queued_image = self._catalog.images.update_record(
                image, **dict(image.queue_upload(upload, image.provenance))
            )
            self._catalog.collections.update_ready_count(image.collection, [image], [queued_image])
            return queued_image

        if not self._commit_result(lease, write_result):
            self._catalog.deletion_queue.enqueue_tokens({upload.token})

    def commit_failure(self, lease: Lease, error: str) -> None:
        """Record `error` as a failed replacement, and report it to the image's jobs and webhooks."""

        def write_result(image: ImageRecord) -> ImageRecord:
            upload = Upload(token=generate_token(image.collection, image.key), url=image.upload.url)
            failure = FailedReplacement(upload=upload, provenance=image.provenance, error=error)
            failed_images = [image.copy_with(status="failed", error=error, upload=upload)]
            self._catalog.jobs.report_results(failed_images)
            collection = self._catalog.collections.get_by_uid(image.collection)
            self._catalog.webhooks.enqueue_image_events(collection.name, failed_images)
            return self._catalog.images.update_record(image, failed_replacement=failure)

        self._commit_result(lease, write_result)

    def _commit_result(self, lease: Lease, write_result: Callable[[ImageRecord], ImageRecord]) -> bool:
        """Run `write_result` on the leased image and end its stage, in one transaction. Return False if it is lost."""

        def write_leased_image() -> ImageRecord | None:
            for image in self._catalog.images.find_leased(lease, [lease.documents[0]["_id"]]):
                self._repository.end_recheck(write_result(image))
                return image
            return None

        image = self._catalog.database.run_transaction(write_leased_image)
        for job_id in image.jobs if image else ():
            self._catalog.jobs.finish_if_complete(job_id)
        return image is not None
