"""Accepts images from HTTP requests, archives and the inbox stream.

The file is made durable first, then the record, and only then are workers notified.
"""

import hashlib
import json
import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import IO

from lookalike.domain.conflicts import derive_alternate_id
from lookalike.domain.limits import check_file_size
from lookalike.domain.metadata import apply_merge_patch, encode_metadata
from lookalike.domain.metadata_sync import MetadataMerge
from lookalike.domain.records import (
    ArchiveRecord,
    ImageRecord,
    ImageSubmission,
    Upload,
    generate_id,
    generate_token,
    make_image_key,
)
from lookalike.domain.sync_models import ImageUpdate
from lookalike.domain.urls import strip_credentials
from lookalike.errors import BusyError, InvalidError
from lookalike.imaging.decoding.decoder import check_header
from lookalike.messaging.broker import Broker
from lookalike.models import FileDetails, JsonObject, Reference
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.base import FileStore
from lookalike.storage.files.originals import resolve_allowed_path
from lookalike.storage.repositories.images import (
    ConcurrentUpdateError,
    is_conflict,
    is_unchanged,
    select_initial_stage,
)

MAX_BATCH_FILES = 64
MAX_BATCH_BYTES = 2**25
BACKLOG_RESERVE_FRACTION = 0.001
"""The part of `max_queued` that a collection may still queue when others have filled the backlog."""


@dataclass(frozen=True, slots=True)
class FileSubmission:
    """A submission with its bytes, which have passed the checks that need no decoding."""

    submission: ImageSubmission
    data: bytes


class SubmissionService:
    """Validates and stores submitted files, references and archives."""

    def __init__(self, settings: Settings, catalog: Catalog, files: FileStore, broker: Broker) -> None:
        self._settings, self._catalog, self._files, self._broker = settings, catalog, files, broker
        self._write_executor = ThreadPoolExecutor(8, "store")
        self._backlog_size, self._next_count_time = 0, -math.inf

    def check_backlog(self, uid: str) -> None:
        """Raise BusyError if the backlog has reached `max_queued`, unless little of it is in the collection `uid`.

        Counting a long backlog is slow, so the count is cached for 1 s plus 20 times the duration of the query.
        """
        if (start_time := time.monotonic()) >= self._next_count_time:
            self._next_count_time = start_time + 1
            self._backlog_size = self._count_backlog()
            self._next_count_time += 20 * (time.monotonic() - start_time)
        max_size = self._settings.max_queued
        if self._backlog_size < max_size:
            return
        reserve = math.ceil(max_size * BACKLOG_RESERVE_FRACTION)
        if self._backlog_size >= 2 * max_size or self._count_backlog(uid, reserve) >= reserve:
            raise BusyError(
                f"The backlog has reached its limit of {max_size:,} images (LOOKALIKE_MAX_QUEUED). "
                "Retry later, or add extract workers."
            )

    def _count_backlog(self, uid: str | None = None, limit: int = 2**62) -> int:
        """Count the waiting images of the collection `uid`, or of all, up to `limit` in each stage."""
        return sum(self._catalog.leases[stage].count_pending(uid, limit) for stage in ("fetch", "unpack", "extract"))

    def encode_metadata(self, metadata: JsonObject | None) -> str | None:
        """Validate `metadata` and return it as JSON text, or None if it is None."""
        return None if metadata is None else encode_metadata(metadata, self._settings)

    def validate_image(self, data: bytes) -> None:
        """Raise UnreadableError or TooLargeError, based only on the size and header of `data`."""
        check_file_size(len(data), self._settings)
        check_header(data, self._settings.max_pixels)

    def prepare_file(self, uid: str, details: FileDetails, data: bytes) -> FileSubmission:
        """Validate and hash `data`, without storing it."""
        self.validate_image(data)
        token = generate_token(uid, make_image_key(uid, details.id))
        upload = Upload(token=token, sha256=hashlib.sha256(data).hexdigest(), bytes=len(data))
        return FileSubmission(self._create_submission(details, upload), data)

    def prepare_reference(self, uid: str, reference: Reference) -> ImageSubmission:
        """Return the submission for a URL or path. Raises ForbiddenError if the path is not allowed."""
        stamp = None
        if reference.path is not None:
            path = resolve_allowed_path(reference.path, self._settings)
            with suppress(OSError):  # The extract worker reports it as a failure of this image.
                file_stat = path.stat()
                stamp = f"{file_stat.st_size}-{file_stat.st_mtime_ns}"
        token = generate_token(uid, make_image_key(uid, reference.id))
        upload = Upload(token=token, url=reference.url, path=reference.path, stamp=stamp)
        return self._create_submission(reference, upload)

    def _create_submission(self, details: FileDetails, upload: Upload) -> ImageSubmission:
        if (public_id := strip_credentials(details.id)) != details.id:
            raise InvalidError(f"`id` contains a URL's credentials, which searches would reveal. Use {public_id!r}.")
        metadata = self.encode_metadata(details.metadata)
        return ImageSubmission(
            details.id,
            upload,
            details.version,
            metadata,
            origin=details.origin and strip_credentials(details.origin),
            on_conflict=details.on_conflict or ("reject" if details.origin else "replace"),
            force=details.force,
            owner=details.owner,
            merge_metadata=partial(self.apply_metadata, details) if details.merge_metadata else None,
        )

    def apply_metadata(self, details: FileDetails | ImageUpdate, image: ImageRecord) -> ImageRecord:
        """Return `image` with the metadata of `details`. Raises InvalidError or TooLargeError if it exceeds a limit."""
        if details.metadata is None:
            return image
        metadata_text = encode_metadata(details.metadata, self._settings)
        if not details.merge_metadata:
            return image.copy_with(metadata=metadata_text)
        merge = MetadataMerge(details.metadata, details.empty_fields, details.owner)
        base_digests = set(image.synced_metadata.leaf_digests if image.synced_metadata else ())
        metadata = merge.apply_to(json.loads(image.metadata), base_digests)
        return image.copy_with(
            metadata=encode_metadata(metadata, self._settings),
            synced_metadata=merge.create_base(metadata, base_digests) if details.owner else image.synced_metadata,
        )

    def _assign_ids(
        self, uid: str, submissions: Sequence[ImageSubmission]
    ) -> tuple[list[ImageSubmission], dict[str, ImageRecord]]:
        """Return `submissions` under their final ids, and the stored images by id.

        A submission takes its alternate id if an earlier `keep_both` stored it there, or if `keep_both` resolves a
        conflict now.
        """
        ids = {submission.id for submission in submissions}
        alternate_ids = {
            submission.id: derive_alternate_id(
                submission.id,
                submission.origin or submission.upload.sha256 or submission.upload.url or submission.upload.path or "",
            )
            for submission in submissions
            if submission.on_conflict != "replace"
        }
        stored_images = self._catalog.images.find_by_ids(uid, [*ids, *alternate_ids.values()])

        def assign_id(submission: ImageSubmission) -> ImageSubmission:
            alternate_id, stored_image = alternate_ids.get(submission.id), stored_images.get(submission.id)
            if alternate_id is None or alternate_id in ids:
                return submission
            if alternate_id in stored_images or (
                submission.on_conflict == "keep_both" and stored_image and is_conflict(stored_image, submission)
            ):
                upload = submission.upload.copy_with(token=generate_token(uid, make_image_key(uid, alternate_id)))
                return submission._replace(id=alternate_id, upload=upload)
            return submission

        return list(map(assign_id, submissions)), stored_images

    def add_files(self, uid: str, files: Sequence[FileSubmission], job_id: str | None = None) -> list[ImageRecord]:
        """Store `files`, which have distinct ids, and return their records.

        Bytes that an image already has are not written again.
        """
        # A single file is one batch whatever its cost, which saves a query per upload.
        batches = (
            [files]
            if len(files) == 1
            else self._catalog.images.batch_writes(
                uid, files, attrgetter("submission.id"), attrgetter("submission.metadata")
            )
        )
        return [record for batch in batches for record in self._add_file_batch(uid, batch, job_id)]

    def _add_file_batch(self, uid: str, files: Sequence[FileSubmission], job_id: str | None) -> list[ImageRecord]:
        images = self._catalog.images
        submissions, stored_images = self._assign_ids(uid, [file.submission for file in files])

        def store_file(submission: ImageSubmission, file: FileSubmission) -> ImageSubmission:
            stored_image = stored_images.get(submission.id)
            if submission.stored or (
                stored_image and (is_unchanged(stored_image, submission) or is_conflict(stored_image, submission))
            ):
                return submission
            self._files.write(submission.upload.token, file.data)
            return submission._replace(stored=True)

        while True:
            submissions = list((self._write_executor.map if len(files) > 1 else map)(store_file, submissions, files))
            try:
                is_single_new_image = len(submissions) == 1 and not stored_images and not job_id
                records = (
                    [images.accept_new_submission(uid, submissions[0])]
                    if is_single_new_image
                    else images.accept_submissions(uid, submissions, job_id, are_new=not stored_images)
                )
                break
            except ConcurrentUpdateError:
                stored_images = images.find_by_ids(uid, [submission.id for submission in submissions])
        self._notify_workers(records)
        return records

    def add_references(self, uid: str, submissions: Sequence[ImageSubmission], job_id: str | None = None) -> None:
        """Record URL and path submissions, in transactions of bounded cost."""
        images = self._catalog.images
        for batch in images.batch_writes(uid, submissions, attrgetter("id"), attrgetter("metadata")):
            assigned_batch, stored_images = self._assign_ids(uid, batch)
            self._notify_workers(images.accept_submissions(uid, assigned_batch, job_id, are_new=not stored_images))

    def add_archive(self, uid: str, details: FileDetails, file: IO[bytes], job_id: str, encoding: str) -> None:
        """Store an archive for unpacking.

        The caller did not choose the members' ids, so by default they replace only the members of an archive with the
        same name.
        """
        key = generate_id()
        token = generate_token(uid, key)
        self._files.write(token, file)
        self._catalog.archives.add_archive(
            ArchiveRecord(
                key=key,
                collection=uid,
                token=token,
                name=details.id,
                job=job_id,
                encoding=encoding,
                metadata=self.encode_metadata(details.metadata),
                origin=details.origin or (None if details.on_conflict else f"archive:{details.id}"),
                on_conflict=details.on_conflict,
            )
        )
        self._broker.notify_workers("unpack")

    def patch_metadata(self, uid: str, image_id: str, patch: JsonObject, origin: str | None = None) -> ImageRecord:
        """Apply the JSON merge patch `patch` to the metadata of `image_id`, and return the new record."""
        return self._catalog.images.patch_metadata(
            uid,
            image_id,
            lambda metadata: encode_metadata(apply_merge_patch(metadata, patch), self._settings),
            origin and strip_credentials(origin),
        )

    def _notify_workers(self, images: Sequence[ImageRecord]) -> None:
        """Add the queued `images` to the cached backlog size, and notify the workers of their stages."""
        queued_images = [image for image in images if image.status == "queued"]
        self._backlog_size += len(queued_images)
        for stage in {select_initial_stage(image.upload) for image in queued_images}:
            self._broker.notify_workers(stage)


class SubmissionBatch:
    """Buffers a job's files and errors, so that they are committed in batches with bounded memory."""

    def __init__(self, service: SubmissionService, catalog: Catalog, uid: str, job_id: str) -> None:
        self._service, self._jobs, self._uid, self._job_id = service, catalog.jobs, uid, job_id
        self._files: dict[str, FileSubmission] = {}
        self._errors: dict[str, str] = {}

    def add_file(self, file: FileSubmission) -> None:
        self._files[file.submission.id] = file

    def add_error(self, name: str, error: object) -> None:
        self._errors[name] = str(error)

    @property
    def is_full(self) -> bool:
        total_bytes = sum(len(file.data) for file in self._files.values())
        return len(self._files) + len(self._errors) >= MAX_BATCH_FILES or total_bytes >= MAX_BATCH_BYTES

    def commit_pending(self) -> None:
        """Commit the buffered errors and files, and empty the buffers."""
        self._jobs.add_errors(self._job_id, self._uid, self._errors)
        if self._files:
            self._service.add_files(self._uid, list(self._files.values()), self._job_id)
        self._files, self._errors = {}, {}
