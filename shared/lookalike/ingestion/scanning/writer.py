"""Commits the changes of a scan. Each transaction is conditional on the scan's lease.

A transaction conflicts with any write since its start to a document that it writes. So each one first locks the
documents that others write often: the job, whose lease is renewed, the collection, and its watches.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter

from lookalike.domain.metadata import encode_metadata, merge_metadata
from lookalike.domain.records import ImageRecord, ImageSubmission, Upload, generate_token, make_image_key
from lookalike.domain.sources import SourceFile
from lookalike.errors import InvalidError, TooLargeError, UnavailableError
from lookalike.ingestion.scanning.ownership import Ownership
from lookalike.ingestion.scanning.planning import Plan
from lookalike.ingestion.watches.labels import make_verdict_label_key
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.base import FileStore
from lookalike.storage.garbage_collection import are_removals_paused
from lookalike.storage.image_moves import ImageMover
from lookalike.storage.repositories.jobs import MAX_ERRORS
from lookalike.storage.repositories.source_files import SourceFileRepository
from lookalike.storage.repositories.sources import ScanJob
from lookalike.storage.watch_moves import lock_watches, move_watch_records

CONFLICT_MESSAGE = (
    "This id holds a different image that the source did not add, so the file is not indexed. "
    "Delete that image, rename the file, or change the source's `id_prefix`."
)


class StalePlanError(Exception):
    """An image has changed since the plan was built."""


def _get_state(image: ImageRecord | None) -> object:
    """Return the fields of `image` that a plan depends on. Metadata is read in the transaction."""
    return image and (image.upload, image.live, image.status, image.origin)


class ScanWriter:
    """Writes the file records, images and errors of `job`."""

    def __init__(self, settings: Settings, catalog: Catalog, files: FileStore, job: ScanJob) -> None:
        self._settings, self._catalog, self._job, self._uid = settings, catalog, job, job.source.collection
        self._records = SourceFileRepository(catalog.database, job.source)
        self._mover = ImageMover(catalog, files)
        self._error_ids: set[str] = set()

    def check_backup(self) -> None:
        """Raise UnavailableError during a backup, which copies images in id order and could miss one that moves."""
        if are_removals_paused(self._catalog.database):
            raise UnavailableError("The scan waits for a backup to end.")

    def add_errors(self, errors: Mapping[str, str], *, conflict: bool = False) -> None:
        """Add `errors`, by image id, to the job. They recur in every scan, so at most `MAX_ERRORS` are stored."""
        new_ids = [image_id for image_id in errors if image_id not in self._error_ids]
        del new_ids[MAX_ERRORS - len(self._error_ids) :]
        self._error_ids.update(new_ids)
        self._catalog.jobs.add_errors(
            self._job.id, self._uid, {image_id: errors[image_id] for image_id in new_ids}, conflict=conflict
        )

    def add_conflicts(self, ids: Sequence[str]) -> None:
        self.add_errors(dict.fromkeys(ids, CONFLICT_MESSAGE), conflict=True)

    def _commit_changes(self, write_changes: Callable[[], Mapping[str, int]]) -> None:
        """Run `write_changes` in a transaction, and add the counts that it returns to the job's summary."""

        def run_operation() -> None:
            self._catalog.sources.lock_job(self._job)
            self.check_backup()
            self._catalog.sources.record_progress(self._job, write_changes())

        self._catalog.database.run_transaction(run_operation)

    def commit_plan(self, plan: Plan) -> None:
        """Apply `plan` atomically. Raises StalePlanError, and changes nothing, if an image has changed."""
        catalog, origin = self._catalog, self._job.source.origin
        generation = catalog.collections.get_by_uid(self._uid).active.number
        self._mover.copy_files(plan.moves, generation)

        def write_plan() -> Mapping[str, int]:
            # A batch of additions does not write to the collection, so it does not delay extraction's commits.
            collections = catalog.collections
            collection = (collections.increment_revision if plan.adopted_ids or plan.moves else collections.get_by_uid)(
                self._uid
            )
            watches = lock_watches(catalog, self._uid) if plan.moves else []
            images = catalog.images.find_by_ids(self._uid, plan.expected_images.keys())
            if collection.active.number != generation or any(
                _get_state(images.get(key)) != _get_state(image) for key, image in plan.expected_images.items()
            ):
                raise StalePlanError
            if plan.moves:
                moved_images = self._mover.write_moves(collection, plan.moves)
                move_watch_records(catalog, self._uid, watches, plan.moves, make_verdict_label_key)
                images |= {image.id: image for image in moved_images}
                catalog.webhooks.enqueue_image_events(
                    collection.name,
                    [image for image in moved_images if image.live and image.id not in plan.displaced_ids],
                )
            for image_id in plan.adopted_ids:
                catalog.images.update_record(images[image_id], origin=origin, owner="")
            if plan.submitted_files:
                submissions = list(map(self._create_submission, plan.submitted_files))
                catalog.images.write_submissions(self._uid, submissions, self._job.id)
            self._records.write_files(plan.files, plan.removed_files)
            return plan.counts

        self._commit_changes(write_plan)

    def _create_submission(self, file: SourceFile) -> ImageSubmission:
        token = generate_token(self._uid, make_image_key(self._uid, file.id))
        upload = Upload(token=token, path=file.path, stamp=file.stamp, sha256=file.sha256, bytes=file.size)
        return ImageSubmission(file.id, upload, stored=True, origin=self._job.source.origin, owner="", force=True)

    def remove_records(self, files: Sequence[SourceFile]) -> None:
        """Delete the records `files`, which have no image."""

        def write_removal() -> Mapping[str, int]:
            self._records.write_files([], files)
            return {}

        self._commit_changes(write_removal)

    def prune_files(self, files: Sequence[SourceFile], is_present: Callable[[SourceFile], bool]) -> None:
        """Delete the records `files`, and those of their images that the source still owns."""
        for batch in self._catalog.images.batch_writes(self._uid, files, attrgetter("id")):
            self._prune_batch(batch, is_present)

    def _prune_batch(self, files: Sequence[SourceFile], is_present: Callable[[SourceFile], bool]) -> None:
        catalog = self._catalog

        def write_deletion() -> Mapping[str, int]:
            catalog.collections.increment_revision(self._uid)
            ownership = Ownership.from_catalog(catalog.sources, self._job.source)
            images = catalog.images.find_by_ids(self._uid, [file.id for file in files])
            owned_files = [file for file in files if ownership.owns_image(file, images.get(file.id))]
            for file in owned_files:
                if images[file.id].metadata != "{}":
                    self._transfer_metadata(file, images[file.id], ownership, is_present)
            catalog.images.delete_records(self._uid, [images[file.id] for file in owned_files])
            self._records.write_files([], files)
            return {"pruned": len(owned_files)}

        self._commit_changes(write_deletion)

    def _transfer_metadata(
        self, file: SourceFile, image: ImageRecord, ownership: Ownership, is_present: Callable[[SourceFile], bool]
    ) -> None:
        """Merge the metadata of `image` into a later copy of `file`: a move whose two steps fell in different scans."""
        for copy in filter(is_present, self._records.iterate_later_copies(file)):
            target = self._catalog.images.find_by_ids(self._uid, [copy.id]).get(copy.id)
            if target and ownership.owns_image(copy, target):
                metadata, _ = merge_metadata(json.loads(target.metadata), json.loads(image.metadata))
                with suppress(InvalidError, TooLargeError):
                    self._catalog.images.update_record(target, metadata=encode_metadata(metadata, self._settings))
                    return
