"""Derives an item's origin, which decides whether `add` may replace the image that its id holds.

Read keys see origins, so each is a digest. It excludes the host name, which changes with every container.
"""

import hashlib
import json
import os
from pathlib import Path, PurePosixPath

from lookalike.client.image_source import is_url
from lookalike.client.upload.exif import read_capture_tags
from lookalike.client.upload.items import Item, ManifestRow
from lookalike.client.upload.listings import Listing
from lookalike.domain.urls import strip_credentials

EXPLICIT_ID_ORIGIN = "explicit-id"
"""The origin of every item whose id a program chose. Choosing that id again is a request to update it."""


def derive_origin(item: Item, archive: Path | None = None, name: str | None = None) -> str:
    """Return the origin of `item`, which is a member of `archive` if that is given. `name` overrides its location.

    An id that derives from a file name is not unique: cameras reuse names, and cards share a mount point. So that
    origin covers the file's location and its EXIF camera and capture time.
    """
    source = item.picture
    if archive and isinstance(source, bytes):
        return _format_origin("file", name or _resolve_path(archive), *read_capture_tags(source))
    if isinstance(source, Path) and is_named_after_file(item):
        return _format_origin("file", name or _resolve_path(source), *read_capture_tags(source))
    if name:
        return _format_origin("name", name)
    if is_url(source) and item.id == source:
        return _format_origin("url", strip_credentials(str(source)))
    if isinstance(item, ManifestRow):
        return _format_origin("manifest", _resolve_path(item.listing.path))
    return EXPLICIT_ID_ORIGIN


def is_named_after_file(item: Item) -> bool:
    """Return whether `item` is a local file whose id derives from its name."""
    return isinstance(item.picture, Path) and PurePosixPath(str(item.id)).stem == item.picture.stem


def derive_owner(listing: Listing, prefix: str, name: str | None) -> str:
    """Return the owner of the images that `listing` adds with the id `prefix`. `name` overrides its location."""
    location = os.fspath(listing.path.resolve()) if listing.kind == "directory" else _resolve_path(listing.path)
    return _format_origin(listing.kind, name or location, listing.sheet or "", prefix)


def _resolve_path(path: Path) -> str:
    """Return the absolute path. Only the directory is resolved, so retargeting a symbolic link edits that file."""
    return os.fspath(path.parent.resolve() / path.name)


def _format_origin(kind: str, *parts: str) -> str:
    return f"{kind}:{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]}"
