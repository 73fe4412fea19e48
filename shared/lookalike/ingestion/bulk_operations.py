"""Use cases that apply to many images of a collection: add, retry, patch and delete."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain
from typing import IO

from lookalike.domain.filters import Filter, parse_filter
from lookalike.domain.limits import check_count, check_file_size
from lookalike.domain.metadata import add_patch_results, apply_merge_patch, encode_metadata
from lookalike.domain.records import CollectionRecord, ImageRecord, generate_id, get_current_time
from lookalike.errors import InvalidError, TooLargeError, UnreadableError
from lookalike.ingestion.submission import SubmissionBatch, SubmissionService
from lookalike.messaging.broker import Broker
from lookalike.models import (
    BulkPatch,
    Deletion,
    FileDetails,
    ImageSelector,
    Job,
    JsonObject,
    Patched,
    PatchError,
    Reference,
)
from lookalike.settings import Settings
from lookalike.sources.archives import check_archive, is_archive
from lookalike.storage.catalog import Catalog
from lookalike.storage.transaction_cost import batch_by_cost


class BulkService:
    """Validates a multi-image request, and applies it in transactions of bounded size."""

    def __init__(self, settings: Settings, catalog: Catalog, broker: Broker, submissions: SubmissionService) -> None:
        self._settings, self._catalog, self._broker, self._submissions = settings, catalog, broker, submissions

    def submit_references(self, collection: CollectionRecord, references: Sequence[Reference]) -> Job:
        """Queue images by URL or path, and return the job that tracks them."""
        self._check_ids(references)
        job_id = generate_id()
        submissions = [self._submissions.prepare_reference(collection.uid, reference) for reference in references]
        self._submissions.add_references(collection.uid, submissions, job_id)
        return self._create_job(job_id, collection)

    def submit_files(
        self, collection: CollectionRecord, files: Sequence[tuple[FileDetails, IO[bytes]]], encoding: str
    ) -> Job:
        """Store and queue images and archives, given as (details, seekable stream), and return their job.

        `encoding` applies to archive member names. Every error that rejects the entire request is raised before
        anything is stored. An unreadable image is recorded as an error of the job.
        """
        self._check_ids([details for details, _ in files])
        for details, _ in files:
            self._submissions.encode_metadata(details.metadata)
        archives = [stream for _, stream in files if is_archive(stream)]
        for archive in archives:
            check_archive(archive, encoding, self._settings)

        job_id = generate_id()
        batch = SubmissionBatch(self._submissions, self._catalog, collection.uid, job_id)
        for details, stream in files:
            if stream in archives:
                self._submissions.add_archive(collection.uid, details, stream, job_id, encoding)
                continue
            try:
                check_file_size(stream.seek(0, os.SEEK_END), self._settings)
                stream.seek(0)
                batch.add_file(self._submissions.prepare_file(collection.uid, details, stream.read()))
            except (UnreadableError, TooLargeError) as error:
                if len(files) == 1 and isinstance(error, TooLargeError):
                    raise
                batch.add_error(details.id, error)
            if batch.is_full:
                batch.commit_pending()
        batch.commit_pending()
        return self._create_job(job_id, collection)

    def retry_images(self, collection: CollectionRecord, image_ids: Sequence[str] | None) -> Job:
        """Queue the failed images and replacements among `image_ids` again, or all of them if it is None."""
        check_count(len(image_ids or []), "The length of `ids`", self._settings, "max_batch")
        self._submissions.check_backlog(collection.uid)
        images, job_id = self._catalog.images, generate_id()
        failed_images = chain(
            images.iterate_images(collection.uid, status="failed"),
            images.iterate_images(collection.uid, replacement_failed=True),
        )
        selected_images = failed_images if image_ids is None else images.iterate_by_ids(collection.uid, image_ids)
        for batch in batch_by_cost(selected_images, lambda image: [image.metadata]):
            images.retry_failed(collection.uid, [image.id for image in batch], job_id)
        job = self._create_job(job_id, collection)
        self._broker.notify_workers("fetch")
        self._broker.notify_workers("extract")
        return job

    def delete_images(self, collection: CollectionRecord, deletion: Deletion) -> int:
        """Delete the images that `deletion` selects by ids or by filter, and return how many were deleted."""

        def delete_batch(images: list[ImageRecord]) -> int:
            if images:
                self._catalog.images.delete_records(collection.uid, images)
            return len(images)

        return sum(self._write_batches(collection.uid, deletion, delete_batch))

    def patch_images(self, collection: CollectionRecord, patch: BulkPatch) -> Patched:
        """Apply `patch.metadata` to the images that `patch` selects by ids or by filter.

        An image whose metadata would exceed a limit stays unchanged and is reported. It does not affect the others.
        """
        patch_text = encode_metadata(patch.metadata, self._settings)
        patch_batch = partial(self._patch_batch, collection.uid, patch.metadata)
        return reduce(add_patch_results, self._write_batches(collection.uid, patch, patch_batch, patch_text), Patched())

    def _write_batches[T](
        self,
        uid: str,
        selector: ImageSelector,
        write_batch: Callable[[list[ImageRecord]], T],
        added_metadata: str | None = None,
    ) -> Iterator[T]:
        """Yield the result of `write_batch` for each batch of the selected images, called within a transaction.

        A batch holds the current records of the images that still match.
        """
        filter_tree = parse_filter(selector.filter or {})

        def write_matching(batch: list[ImageRecord]) -> T:
            return write_batch(self._catalog.images.find_matching(uid, [image.id for image in batch], filter_tree))

        images = self._iterate_selected(uid, selector, filter_tree)
        for batch in batch_by_cost(images, lambda image: (image.metadata, added_metadata)):
            yield self._catalog.collections.run_batch_write(uid, partial(write_matching, batch))

    def _patch_batch(self, uid: str, patch: JsonObject, images: list[ImageRecord]) -> Patched:
        """Apply the merge `patch` to `images`, within the transaction that read them."""
        changed_images, errors = [], []
        for image in images:
            try:
                metadata = encode_metadata(apply_merge_patch(json.loads(image.metadata), patch), self._settings)
            except (InvalidError, TooLargeError) as error:
                errors.append(PatchError(id=image.id, error=str(error)))
                continue
            if metadata != image.metadata:
                changed_images.append(image.copy_with(metadata=metadata, updated_at=get_current_time()))
        self._catalog.images.write_metadata(uid, changed_images)
        return Patched(matched=len(images), patched=len(changed_images), failed=len(errors), errors=errors)

    def _iterate_selected(self, uid: str, selector: ImageSelector, filter_tree: Filter) -> Iterator[ImageRecord]:
        """Yield each existing image that `selector` selects once, reading them outside any transaction."""
        if selector.ids is None:
            return self._catalog.images.iterate_images(uid, filter_tree=filter_tree)
        check_count(len(selector.ids), "The length of `ids`", self._settings, "max_batch")
        return self._catalog.images.iterate_by_ids(uid, selector.ids)

    def _check_ids(self, images: Sequence[FileDetails]) -> None:
        """Raise InvalidError if the non-empty `images` exceeds `max_batch` or contains an id twice."""
        check_count(len(images), "The number of images", self._settings, "max_batch")
        image_id, occurrence_count = Counter(image.id for image in images).most_common(1)[0]
        if occurrence_count > 1:
            raise InvalidError(f"The id {image_id!r} occurs {occurrence_count} times. Give each image a unique id.")

    def _create_job(self, job_id: str, collection: CollectionRecord) -> Job:
        """Create the job after its items have been recorded, and return its current state."""
        self._catalog.jobs.create_job(job_id, collection)
        return self._catalog.jobs.get_job(job_id)
