"""Renaming of the images of a client's sync, whose files are in the file store or are read in place."""

from lookalike.domain.records import ImageRecord, ImageSubmission, Upload, generate_token, make_image_key
from lookalike.domain.sync_models import Rename
from lookalike.domain.urls import strip_credentials
from lookalike.errors import UnavailableError
from lookalike.ingestion.submission import SubmissionService
from lookalike.ingestion.watches.labels import make_verdict_label_key
from lookalike.models import Reference
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.base import FileStore
from lookalike.storage.garbage_collection import are_removals_paused
from lookalike.storage.image_moves import ImageMove, ImageMover
from lookalike.storage.watch_moves import lock_watches, move_watch_records


class ImageRenamer:
    """Moves a `ready` image with its metadata and features. A queued image is queued again under its new id."""

    def __init__(self, catalog: Catalog, files: FileStore, submissions: SubmissionService) -> None:
        self._catalog, self._files, self._submissions = catalog, files, submissions
        self._mover = ImageMover(catalog, files)

    def rename_image(self, uid: str, owner: str, rename: Rename) -> bool:
        """Apply `rename` atomically. Return False, and change nothing, if a precondition does not hold."""
        catalog = self._catalog
        if (image := self._find_image(uid, owner, rename)) is None or not (upload := self._copy_upload(image, rename)):
            return False
        move = ImageMove(image, rename.new_id, upload)
        generation = catalog.collections.get_by_uid(uid).active.number
        if image.status == "ready":
            self._mover.copy_files([move], generation)

        def write_rename() -> bool:
            if are_removals_paused(catalog.database):
                raise UnavailableError("A backup is running, and could miss a renamed image. Retry when it has ended.")
            if (current_image := self._find_image(uid, owner, rename)) is None:
                catalog.deletion_queue.enqueue_tokens({upload.token})
            elif current_image.status == "ready":
                self._write_move(move, rename, generation)
            else:
                self._requeue_image(current_image, rename, upload)
            return current_image is not None

        return catalog.collections.run_batch_write(uid, write_rename)

    def _find_image(self, uid: str, owner: str, rename: Rename) -> ImageRecord | None:
        """Return the image to rename, or None if it is not as listed or if the new id exists."""
        images = self._catalog.images.find_by_ids(uid, [rename.id, rename.new_id])
        image = None if rename.new_id in images else images.get(rename.id)
        return image if image and (image.owner, image.updated_at) == (owner, rename.updated_at) else None

    def _copy_upload(self, image: ImageRecord, rename: Rename) -> Upload | None:
        """Return the upload of `image` under the new id, or None if the server does not have its bytes."""
        if image.upload.url:
            return None
        if rename.path is not None:
            reference = Reference(id=rename.new_id, path=rename.path)
            located = self._submissions.prepare_reference(image.collection, reference).upload
            return image.upload.copy_with(token=located.token, path=located.path, stamp=located.stamp)
        token = generate_token(image.collection, make_image_key(image.collection, rename.new_id))
        try:
            self._files.write(token, self._files.read(image.upload.token))
        except FileNotFoundError:
            return None
        return image.upload.copy_with(token=token)

    def _write_move(self, move: ImageMove, rename: Rename, generation: int) -> None:
        """Move a `ready` image whose files have been copied for `generation`, within a transaction."""
        catalog = self._catalog
        collection = catalog.collections.increment_revision(move.image.collection)
        if collection.active.number != generation:
            raise UnavailableError("A reindex ended during the rename. Retry.")
        watches = lock_watches(catalog, collection.uid)
        [moved_image] = self._mover.write_moves(collection, [move])
        move_watch_records(catalog, collection.uid, watches, [move], make_verdict_label_key)
        image = catalog.images.update_record(
            moved_image, version=rename.version, origin=strip_credentials(rename.origin)
        )
        catalog.webhooks.enqueue_image_events(collection.name, [image])

    def _requeue_image(self, image: ImageRecord, rename: Rename, upload: Upload) -> None:
        """Replace `image` with a new record that has its metadata, within a transaction."""
        submission = ImageSubmission(
            rename.new_id,
            upload,
            rename.version,
            image.metadata,
            stored=True,
            origin=strip_credentials(rename.origin),
            owner=image.owner,
            merge_metadata=lambda record: record.copy_with(
                metadata=image.metadata, synced_metadata=image.synced_metadata, added_at=image.added_at
            ),
        )
        self._catalog.images.delete_records(image.collection, [image])
        self._catalog.images.write_submissions(image.collection, [submission], None)
