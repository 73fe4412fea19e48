"""Expansion of the sources of `Client.add` into items with unique ids."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

import PIL.Image

from lookalike.client.image_source import ImageSource, is_path_or_url, is_url, resolve_content, to_path
from lookalike.client.upload.archive_reader import ArchivedImage, ArchiveReader
from lookalike.client.upload.listings import ListedSource, Listing
from lookalike.client.validation import encode_id, translate_read_errors
from lookalike.domain.urls import strip_credentials
from lookalike.errors import ConflictError, InvalidError
from lookalike.models import JobError
from lookalike.sources.escaping import escape_file_name
from lookalike.sources.scanning import is_image_file, scan_directory


@dataclass(frozen=True, slots=True)
class Item:
    """An image with its id, metadata and version. `id` defaults to the file name, the URL, or a hash of the bytes."""

    picture: ImageSource = field(repr=False)
    id: str | None = None
    _: KW_ONLY
    metadata: Mapping[str, Any] | None = None
    version: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ListedItem(Item):
    """An item from the directory or manifest `listing`."""

    listing: Listing = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ManifestRow(ListedItem):
    """An item from a manifest, whose rows together define `metadata_fields`."""

    metadata_fields: AbstractSet[str] = field(repr=False)
    alias_id: str | None = None
    """The id that this URL would have if its row had another number of images. A stored image retains that id."""


type Source = ImageSource | Item | JobError | Mapping[str, ImageSource] | Iterable[Source]
"""A `JobError` is an image that is known to be missing, such as a manifest's row that names none."""

type _SourceEntry = Item | ArchivedImage | JobError | Path | Listing
"""A Path is a non-image file, which is ignored."""


@dataclass
class CollectedItems:
    """The items to upload by id, the inputs that failed validation, and the paths of the non-image files."""

    items: dict[str, Item | ArchivedImage] = field(default_factory=dict)
    failed: list[JobError] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    """The directories and manifests that were given whole."""

    def add_item(self, id: str, item: Item | ArchivedImage) -> None:
        """Add `item` under `id`. Raises ConflictError if a different item already has that id."""
        try:
            encode_id(id)
        except InvalidError as error:
            self.failed.append(create_job_error(id, error))
            if isinstance(item, ManifestRow):
                item.listing.defects.append(self.failed[-1].error)
            return
        existing_item = self.items.setdefault(id, item)
        if existing_item is not item and not _is_same_item(existing_item, item):
            raise ConflictError(
                f"{_describe_item(existing_item)} and {_describe_item(item)} would both get the id {id!r}, "
                "so nothing was added. "
                "Give them different ids: add the directory that contains both, or add each with its own prefix."
            )


def collect_items(source: Source, prefix: str, archive_reader: ArchiveReader) -> CollectedItems:
    """Expand `source` into items whose ids start with `prefix`.

    Raises ConflictError for a duplicate id before anything is sent, because one image would replace the other.
    """
    collected = CollectedItems()
    for entry in _expand_source(source, archive_reader):
        match entry:
            case JobError():
                collected.failed.append(entry)
            case Path():
                collected.ignored.append(sanitize_text(entry))
            case Listing():
                collected.listings.append(entry)
            case ArchivedImage():
                collected.add_item(f"{prefix}{entry.name}", entry)
            case Item():
                item = _normalize_item(entry)
                collected.add_item(strip_credentials(prefix + escape_file_name(str(item.id))), item)
    return collected


def create_job_error(id: str, reason: object) -> JobError:
    """Return a `JobError` whose `id` and `reason` are valid Unicode and contain no credentials."""
    return JobError(id=sanitize_text(id), error=sanitize_text(reason))


def sanitize_text(value: object) -> str:
    """Return `value` as valid Unicode, without the credentials of any URL."""
    return strip_credentials(str(value)).encode(errors="backslashreplace").decode()


def _expand_source(source: Source, archive_reader: ArchiveReader) -> Iterator[_SourceEntry]:
    """Recursively yield the entries of `source`. Raises InvalidError for an unsupported type."""
    if isinstance(source, Item | JobError):
        yield source
    elif is_path_or_url(source):
        yield from [Item(source)] if is_url(source) else _expand_path(to_path(source), archive_reader)
    elif isinstance(source, Mapping):
        yield from (Item(image_source, id) for id, image_source in source.items())
    elif isinstance(source, bytes | bytearray | memoryview | PIL.Image.Image) or hasattr(source, "read"):
        yield Item(source)  # type: ignore[arg-type]
    elif isinstance(source, Iterable) and not hasattr(source, "__array_interface__"):
        if isinstance(source, ListedSource):
            yield source.listing
        for nested_source in source:
            yield from _expand_source(nested_source, archive_reader)
    else:
        raise InvalidError(
            f"Cannot add a value of type {type(source).__name__}. "
            "Give a path, a URL, bytes, a PIL image or an Item, or a list of them."
        )


def _expand_path(root: Path, archive_reader: ArchiveReader) -> Iterator[_SourceEntry]:
    """Yield the entries of the file, archive or directory `root`."""
    with translate_read_errors(root):
        root.stat()
    if not root.is_dir():
        yield from archive_reader.list_members(root) if archive_reader.is_archive_file(root) else [Item(root)]
        return
    yield (listing := Listing("directory", root))
    for path in scan_directory(root):
        if isinstance(path, OSError):
            listing.defects.append(sanitize_text(f"The directory {path.filename} cannot be listed: {path.strerror}."))
            yield create_job_error(path.filename, f"Cannot list this directory: {path.strerror}.")
        elif is_image_file(path):
            yield ListedItem(path, "/".join(path.parts[len(root.parts) :]), listing=listing)
        else:
            yield path


def _normalize_item(item: Item) -> Item:
    """Return `item` with an id, and with a `picture` that is a URL, Path, bytes or PIL image (encoded on upload)."""
    source = item.picture
    if is_url(source):
        return replace(item, id=str(source)) if item.id is None else item
    if isinstance(source, PIL.Image.Image) and item.id is not None:
        return item
    body = resolve_content(source)
    if item.id is not None:
        return replace(item, picture=body)
    id = body.name if isinstance(body, Path) else hashlib.sha256(body).hexdigest()[:32]
    return replace(item, picture=body, id=id)


def _is_same_item(first: Item | ArchivedImage, second: Item | ArchivedImage) -> bool:
    """Return whether two items have the same source, metadata and version."""
    if isinstance(first, ArchivedImage) or isinstance(second, ArchivedImage):
        return False
    sources = [
        os.path.realpath(item.picture) if isinstance(item.picture, Path) else item.picture for item in (first, second)
    ]
    return sources[0] == sources[1] and (first.metadata, first.version) == (second.metadata, second.version)


def _describe_item(item: Item | ArchivedImage) -> str:
    """Return a description of `item` for an error message."""
    if isinstance(item, ArchivedImage):
        return str(item)
    name = str(item.picture) if is_path_or_url(item.picture) else "an image in memory"
    return sanitize_text(f"{name} (with {item.metadata})" if item.metadata else name)
