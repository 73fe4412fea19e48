"""Batched uploads, which cost the server far less than one request per image."""

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal

from lookalike.client.connection import Connection
from lookalike.client.image_source import open_body
from lookalike.client.upload.change_detection import PreparedUpload
from lookalike.client.upload.items import create_job_error
from lookalike.client.validation import build_path
from lookalike.domain.sync_models import ImageUpdate
from lookalike.errors import InvalidError, LookalikeError, TooLargeError, UnreadableError
from lookalike.models import Job, JobError

_MAX_BATCH_FILES = 32
MAX_BATCH_RECORDS = 250
_MAX_BATCH_BYTES = 32_000_000
_PER_IMAGE_ERRORS = (InvalidError, TooLargeError, UnreadableError)


type ReportField = Literal["updated", "unchanged"]


@dataclass(frozen=True, slots=True)
class PreparedUpdate:
    """An update to an image whose content the server already has. It counts in `report_field`, unless that is None."""

    details: ImageUpdate
    report_field: ReportField | None


@dataclass(frozen=True, slots=True)
class UpdateResult:
    """The `job` of `image_count` updates that count in `report_field`, except for those that the job itself counts."""

    job: Job
    report_field: ReportField | None
    image_count: int


type Batch = list[PreparedUpload] | list[PreparedUpdate]


def group_into_batches(changes: Iterable[PreparedUpload | PreparedUpdate]) -> Iterator[Batch]:
    """Group changes into batches limited by count and bytes.

    Files, references and the updates of each report field are in separate batches. A file larger than
    `_MAX_BATCH_BYTES` is a batch of its own.
    """
    files: list[PreparedUpload] = []
    references: list[PreparedUpload] = []
    updates: dict[ReportField | None, list[PreparedUpdate]] = {}
    for change in changes:
        if isinstance(change, PreparedUpdate):
            updates.setdefault(change.report_field, []).append(change)
            if len(updates[change.report_field]) == MAX_BATCH_RECORDS:
                yield updates.pop(change.report_field)
            continue
        batch, max_count = (references, MAX_BATCH_RECORDS) if change.body is None else (files, _MAX_BATCH_FILES)
        is_too_large = batch is files and sum(upload.size for upload in batch) + change.size > _MAX_BATCH_BYTES
        if batch and (len(batch) == max_count or is_too_large):
            yield batch.copy()
            batch.clear()
        batch.append(change)
    yield from filter(None, (files, references))
    yield from updates.values()


@dataclass(frozen=True)
class BatchUploader:
    """Sends batches to `collection`. Setting `cancel_event` ends its retries."""

    connection: Connection
    collection: str
    cancel_event: threading.Event

    def send_batch(self, batch: Batch) -> list[Job | UpdateResult | JobError]:
        """Send `batch`, and return its results. An error that one image causes becomes a `JobError`."""
        try:
            updates = [change for change in batch if isinstance(change, PreparedUpdate)]
            uploads = [change for change in batch if isinstance(change, PreparedUpload)]
            return [self._post_updates(updates) if updates else self._post_uploads(uploads)]
        except _PER_IMAGE_ERRORS as error:
            if len(batch) == 1:
                return [create_job_error(batch[0].details.id, error)]
        # Bisection isolates an invalid image, and also satisfies a lower size limit in the server or a proxy.
        return self.send_batch(batch[: len(batch) // 2]) + self.send_batch(batch[len(batch) // 2 :])

    def _post_updates(self, batch: list[PreparedUpdate]) -> UpdateResult:
        """Post `batch`, whose updates have the same `report_field`."""
        body = {"images": [update.details.model_dump(mode="json", exclude_defaults=True) for update in batch]}
        job = self.connection.request_model(
            Job, "POST", build_path(self.collection, "sync", "updates"), json=body, cancel_event=self.cancel_event
        )
        return UpdateResult(job, batch[0].report_field, len(batch))

    def _post_uploads(self, batch: list[PreparedUpload]) -> Job:
        """Post `batch` as JSON references or as a multipart form, and return its job."""
        path = build_path(self.collection, "images")
        images = [upload.details.model_dump(mode="json", exclude_unset=True) for upload in batch]
        if batch[0].body is None:
            return self.connection.request_model(
                Job, "POST", path, json={"images": images}, cancel_event=self.cancel_event
            )
        with ExitStack() as exit_stack:
            try:
                files = [
                    ("file", ("file", exit_stack.enter_context(open_body(upload.body or b"")))) for upload in batch
                ]
            except LookalikeError as error:
                raise UnreadableError(str(error)) from None
            form = {"images": json.dumps(images)}
            return self.connection.request_model(
                Job, "POST", path, files=files, data=form, cancel_event=self.cancel_event
            )
