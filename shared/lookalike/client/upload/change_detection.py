"""Comparison of local items with the server's images, so that only changes are sent."""

import hashlib
import os
import stat
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from lookalike.client.image_source import is_url, resolve_content
from lookalike.client.upload.items import Item
from lookalike.client.validation import build_request, to_json_value, translate_read_errors
from lookalike.domain.metadata import create_merge_patch
from lookalike.domain.metadata_sync import MetadataMerge
from lookalike.domain.sync_models import ImageUpdate, SyncedImage
from lookalike.domain.urls import strip_credentials
from lookalike.errors import InvalidError
from lookalike.models import FileDetails, Image, JsonObject, Reference
from lookalike.sources.escaping import has_undecodable_bytes

_TIMESTAMP_RESOLUTION_NS = 2_000_000_000  # FAT has the coarsest file timestamps.


@dataclass(frozen=True)
class PreparedUpload:
    """An item that is ready to send: a `Reference` alone, or details and a body."""

    details: FileDetails
    body: Path | bytes | None = None
    size: int = 0
    has_stat_version: bool = False
    """Whether `details.version` was derived from the file's size, times and inode."""

    @property
    def content(self) -> Path | bytes | None:
        """The local file or bytes, including a file that is read in place. None for a URL."""
        return Path(self.details.path) if isinstance(self.details, Reference) and self.details.path else self.body

    @cached_property
    def sha256(self) -> str:
        if not isinstance(content := self.content, Path):
            return hashlib.sha256(content or b"").hexdigest()
        with translate_read_errors(content), content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def update_details(self, **fields: object) -> PreparedUpload:
        """Return a copy whose `details` have `fields`."""
        return replace(self, details=self.details.model_copy(update=fields))


def prepare_upload(id: str, item: Item, metadata: Mapping[str, Any] | None, in_place: bool) -> PreparedUpload:
    """Validate `item` and return its upload. The item's own metadata overrides the fields of `metadata`."""
    if metadata is not None and isinstance(item.metadata, Mapping):
        metadata = {**metadata, **item.metadata}
    elif item.metadata is not None:
        metadata = item.metadata
    fields = {"id": id, "metadata": to_json_value(metadata), "version": item.version}
    if is_url(item.picture):
        return PreparedUpload(build_request(Reference, url=item.picture, **fields))
    body = resolve_content(item.picture)
    if isinstance(body, bytes):
        return PreparedUpload(build_request(FileDetails, **fields), body, len(body))
    with translate_read_errors(body):
        file_stat = body.stat()
    if not stat.S_ISREG(file_stat.st_mode):
        raise InvalidError(f"{body} is not a regular file.")
    stat_version = f"{file_stat.st_size}:{file_stat.st_mtime_ns}:{file_stat.st_ctime_ns}:{file_stat.st_ino}"
    # JSON cannot represent a path that is not valid Unicode, so such a file is uploaded.
    if in_place and not has_undecodable_bytes(path := os.fspath(body.resolve())):
        reference = build_request(Reference, **fields | {"path": path, "version": item.version or stat_version})
        return PreparedUpload(reference, size=file_stat.st_size, has_stat_version=not item.version)
    # As in Git, a file modified within the timestamp resolution could change again with the same timestamps.
    has_stat_version = item.version is None and time.time_ns() - file_stat.st_ctime_ns > _TIMESTAMP_RESOLUTION_NS
    return PreparedUpload(
        build_request(FileDetails, **fields | ({"version": stat_version} if has_stat_version else {})),
        body,
        file_stat.st_size,
        has_stat_version,
    )


def is_up_to_date(image: Image, upload: PreparedUpload) -> bool:
    """Return whether `image` has the location, version and content of `upload`, so that it need not be sent."""
    details = upload.details
    url, path = (details.url, details.path) if isinstance(details, Reference) else (None, None)
    if image.status == "failed" or (image.url, image.path) != (url and strip_credentials(url), path):
        return False
    if url or (path and not upload.has_stat_version):
        return image.version == details.version
    return (upload.has_stat_version or details.version in {None, image.version}) and has_same_content(image, upload)


def has_same_content(image: Image, upload: PreparedUpload) -> bool:
    """Return whether `upload` has the URL or bytes of `image`. A file is read only if its version is inconclusive."""
    details = upload.details
    if isinstance(details, Reference) and details.url:
        return image.url == strip_credentials(details.url)
    if upload.has_stat_version and image.version == details.version:
        return True
    if image.sha256 is None and image.path and isinstance(details, Reference) and image.path == details.path:
        # The server has not hashed this queued file yet, so compare the size and mtime in the versions.
        return (image.version or "").split(":")[:2] == (details.version or "").split(":")[:2]
    return image.bytes == upload.size and image.sha256 == upload.sha256


def compare_metadata(image: SyncedImage, update: ImageUpdate) -> tuple[bool, bool]:
    """Return whether `update` changes the metadata of `image`, and whether it changes the base of later merges."""
    if update.metadata is None:
        return False, False
    if not update.merge_metadata:
        return _is_different(image.metadata, update.metadata), False
    merge = MetadataMerge(update.metadata, update.empty_fields, update.owner)
    has_new_base = bool(update.owner) and image.metadata_digest != merge.compute_digest()
    if has_new_base and image.metadata_digest:
        # Only the server has the base, so every value that is no longer given is presumed to be removed.
        merge = MetadataMerge(dict.fromkeys(update.empty_fields) | update.metadata, (), None)
    return _is_different(image.metadata, merge.apply_to(image.metadata)), has_new_base


def _is_different(old_metadata: JsonObject, new_metadata: JsonObject) -> bool:
    """Return whether two metadata objects differ. Equal representations are the common case, and quick to compare."""
    return repr(old_metadata) != repr(new_metadata) and bool(create_merge_patch(old_metadata, new_metadata))
