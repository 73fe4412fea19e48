"""The server's side of a client's sync: listing, updating, renaming and pruning the images of an owner."""

import json
from collections.abc import Sequence
from functools import partial
from operator import attrgetter

from lookalike.domain.limits import check_count
from lookalike.domain.records import (
    CollectionRecord,
    ImageRecord,
    generate_id,
)
from lookalike.domain.sync_models import ImageUpdate, ListedImage, Pruning, Renames, SyncQuery
from lookalike.domain.urls import strip_credentials
from lookalike.errors import InvalidError, TooLargeError
from lookalike.ingestion.submission import SubmissionService
from lookalike.ingestion.sync_renames import ImageRenamer
from lookalike.messaging.broker import Broker
from lookalike.models import Job
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.base import FileStore
from lookalike.storage.repositories.sync import SyncRepository

PAGE_SIZE = 100
OWNER_PAGE_SIZE = 1000


class SyncService:
    """Checks each precondition in the transaction that makes the change."""

    def __init__(
        self, settings: Settings, catalog: Catalog, files: FileStore, broker: Broker, submissions: SubmissionService
    ) -> None:
        self._settings, self._catalog, self._files, self._broker = settings, catalog, files, broker
        self._submissions, self._repository = submissions, SyncRepository(catalog.database)

    def list_images(self, uid: str, query: SyncQuery) -> tuple[list[ImageRecord], bool]:
        """Return one page of images in id order, and whether another page follows."""
        page_size = min(OWNER_PAGE_SIZE if query.owner else PAGE_SIZE, self._settings.max_limit)
        images = (
            self._repository.list_owned_images(uid, query.owner, query.after, page_size + 1)
            if query.owner
            else self._catalog.images.list_images(uid, page_size + 1, query.after)
        )
        return images[:page_size], len(images) > page_size

    def update_images(self, collection: CollectionRecord, updates: Sequence[ImageUpdate]) -> Job:
        """Apply `updates`, and return a job that holds their errors and their rechecks."""
        self._check_ids([update.id for update in updates])
        if has_rechecks := any(update.recheck for update in updates):
            self._submissions.check_backlog(collection.uid)
        job_id = generate_id()
        uid, catalog = collection.uid, self._catalog
        for batch in catalog.images.batch_writes(
            uid, updates, attrgetter("id"), lambda item: json.dumps(item.metadata)
        ):
            catalog.collections.run_batch_write(uid, partial(self._write_updates, uid, batch, job_id))
        self._catalog.jobs.create_job(job_id, collection)
        if has_rechecks:
            self._broker.notify_workers("fetch")
        return self._catalog.jobs.get_job(job_id)

    def _write_updates(self, uid: str, updates: Sequence[ImageUpdate], job_id: str) -> None:
        """Write `updates` within a transaction."""
        stored_images = self._catalog.images.find_by_ids(uid, [update.id for update in updates])
        errors: dict[str, str] = {}
        rechecked_images = []
        for update in updates:
            if (old_image := stored_images.get(update.id)) is None:
                errors[update.id] = "The image was deleted during the sync."
                continue
            try:
                image = self._submissions.apply_metadata(update, old_image)
            except (InvalidError, TooLargeError) as error:
                errors[update.id] = str(error)
                continue
            if (adoption := update.adoption) and adoption.sha256 == image.upload.sha256:
                image = image.copy_with(origin=strip_credentials(adoption.origin), owner=adoption.owner)
            if update.dismiss_failed_replacement:
                image = image.copy_with(failed_replacement=None)
            self._catalog.images.update_record(old_image, **dict(image))
            if update.recheck and image.upload.url and image.status == "ready":
                rechecked_images.append(image.copy_with(status="queued"))
        self._repository.enqueue_rechecks(rechecked_images, job_id)
        self._catalog.jobs.add_items(job_id, uid, rechecked_images)
        self._catalog.jobs.add_errors(job_id, uid, errors)

    def prune_images(self, uid: str, pruning: Pruning) -> list[str]:
        """Delete the images of `pruning` that its owner still owns and that are not updated. Return their ids."""
        self._check_ids([image.id for image in pruning.images])

        def delete_batch(listed_images: Sequence[ListedImage]) -> list[str]:
            if images := self._find_unmodified_images(uid, pruning.owner, listed_images):
                self._catalog.images.delete_records(uid, images)
            return [image.id for image in images]

        return [
            image_id
            for batch in self._catalog.images.batch_writes(uid, pruning.images, attrgetter("id"))
            for image_id in self._catalog.collections.run_batch_write(uid, partial(delete_batch, batch))
        ]

    def rename_images(self, uid: str, renames: Renames) -> list[str]:
        """Apply `renames` in order, and return the previous ids of the images that were renamed."""
        self._check_ids([rename.id for rename in renames.images])
        renamer = ImageRenamer(self._catalog, self._files, self._submissions)
        renamed_ids = [rename.id for rename in renames.images if renamer.rename_image(uid, renames.owner, rename)]
        self._broker.notify_workers("extract")
        return renamed_ids

    def _find_unmodified_images(self, uid: str, owner: str, listed_images: Sequence[ListedImage]) -> list[ImageRecord]:
        """Return the images among `listed_images` that belong to `owner` and have the listed `updated_at`."""
        stored_images = self._catalog.images.find_by_ids(uid, [listed.id for listed in listed_images])
        return [
            image
            for listed in listed_images
            if (image := stored_images.get(listed.id)) and (image.owner, image.updated_at) == (owner, listed.updated_at)
        ]

    def _check_ids(self, ids: Sequence[str]) -> None:
        """Raise InvalidError if `ids` exceeds `max_batch` or contains an id twice."""
        check_count(len(ids), "The number of images", self._settings, "max_batch")
        if len(set(ids)) < len(ids):
            raise InvalidError("An id occurs more than once in `images`. List each image once.")
