"""Routes that add images. Each responds with 202 only after the bytes and the record are durable."""

from collections.abc import Sequence
from typing import IO

from werkzeug.datastructures import FileStorage

from lookalike.domain.records import CollectionRecord
from lookalike.errors import InvalidError
from lookalike.models import FileDetails, Image, Job, References, Retry, UploadForm, parse_model
from lookalike.sources.archives import is_archive
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.routes.images import IMAGE_PATH, format_image
from lookalike_gateway.routing import BINARY_SCHEMA, COLLECTION_PATH, Routes

FORM_SCHEMA = {
    "type": "object",
    "required": ["file"],
    "properties": {"file": {"type": "array", "items": BINARY_SCHEMA}}
    | {name: {"type": "string", "description": field.description} for name, field in UploadForm.model_fields.items()},
}

routes = Routes("Uploads")


@routes("PUT", IMAGE_PATH, "write", status=202, request_content={"application/octet-stream": BINARY_SCHEMA})
def put_image(gateway: GatewayContext, collection: CollectionRecord, image_id: str) -> Image:
    """Add or replace one image

    Uploading identical bytes has no effect. A replaced image keeps its metadata, and stays searchable until the
    replacement is ready.
    """
    details = parse_model(FileDetails, {"id": image_id}, "The id")
    gateway.submissions.check_backlog(collection.uid)
    file = gateway.submissions.prepare_file(collection.uid, details, gateway.body_reader.read_file())
    return format_image(gateway, gateway.submissions.add_files(collection.uid, [file])[0])


@routes(
    "POST",
    f"{COLLECTION_PATH}/images",
    "write",
    status=202,
    request_content={"application/json": References, "multipart/form-data": FORM_SCHEMA},
)
def add_images(gateway: GatewayContext, collection: CollectionRecord) -> Job:
    """Add multiple images: URLs, paths, files or archives

    An image's id is its filename, or its member name in a zip or tar archive. An unreadable file is reported as an
    error of the job, and does not affect the other files.
    """
    # Checked first, so that a rejected request's body is not read.
    gateway.submissions.check_backlog(collection.uid)
    if not gateway.body_reader.is_form:
        references = parse_model(References, gateway.body_reader.read_json(), "The body").images
        return gateway.bulk.submit_references(collection, references)
    with gateway.body_reader.read_form("max_request_mb") as (fields, parts):
        form = parse_model(UploadForm, {name: value for name, value in fields.items() if value}, "The form")
        return gateway.bulk.submit_files(collection, _parse_file_parts(form, parts), form.encoding)


@routes("POST", f"{COLLECTION_PATH}/retries", "write", status=202)
def retry_images(gateway: GatewayContext, collection: CollectionRecord, body: Retry) -> Job:
    """Queue failed images and replacements again"""
    return gateway.bulk.retry_images(collection, body.ids)


def _parse_file_parts(form: UploadForm, parts: Sequence[FileStorage]) -> list[tuple[FileDetails, IO[bytes]]]:
    """Return (details, stream) for each part. The defaults are the filename as id, and `form.metadata`."""
    if not parts:
        raise InvalidError("The form has no part named `file` with a filename.")
    images = form.images or [parse_model(FileDetails, {"id": part.filename}, "A filename") for part in parts]
    if len(images) != len(parts):
        raise InvalidError(f"`images` lists {len(images)} images, but the form has {len(parts)} files.")
    for details, part in zip(images, parts, strict=True):
        if details.merge_metadata and is_archive(part.stream):
            raise InvalidError(f"{details.id!r} is an archive, to which `merge_metadata` cannot apply.")
    return [
        (details.model_copy(update={"metadata": form.metadata}) if details.metadata is None else details, part.stream)
        for details, part in zip(images, parts, strict=True)
    ]
