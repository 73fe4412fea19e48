"""A file that lists images with their ids and metadata."""

import json
import os
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lookalike.client.image_source import is_url, to_path
from lookalike.client.manifest.columns import IMAGE_ROLES, ColumnReader, ColumnRole, Columns
from lookalike.client.manifest.files import read_manifest_file
from lookalike.client.manifest.headings import find_heading, normalize_heading
from lookalike.client.manifest.locations import derive_image_id, split_locations, split_urls
from lookalike.client.manifest.products import PRODUCT_FIELD, ProductRow, group_rows, iterate_images
from lookalike.client.manifest.readers import Table
from lookalike.client.manifest.type_inference import is_missing_value
from lookalike.client.upload.items import Item, ManifestRow, create_job_error
from lookalike.client.upload.listings import Listing, read_stamp
from lookalike.client.validation import translate_read_errors
from lookalike.domain.urls import strip_credentials
from lookalike.errors import InvalidError, LookalikeError
from lookalike.models import JobError

_MAX_PRODUCT_TEXT_LENGTH = 4000
"""A longer description would bring an image near the server's default metadata limit."""


class Manifest:
    """A CSV, XLSX, JSON or XML file of images. Iterating yields an `Item` for each image, or a `JobError` for a row.

    The columns `path` or `url`, `id` and `version` identify the image, and all others are metadata. Without `path` and
    `url`, it is read as a shop's export, whose products have any number of images. `columns` overrides a column's role
    or type, such as {"sku": "text", "image_link": "picture"}. `sheet` selects a workbook's sheet. Relative paths are
    resolved against the manifest's directory. The id defaults to the path or URL as written.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        columns: Mapping[str, ColumnRole] | None = None,
        encoding: str = "utf-8-sig",
        sheet: str | None = None,
    ) -> None:
        self.path = to_path(path)
        self.listing = Listing("manifest", self.path, sheet and sheet.casefold(), read_stamp(self.path))
        self._metadata_fields: set[str] = set()
        reader = ColumnReader(columns or {})
        with translate_read_errors(self.path), _prefix_errors(self.path):
            content = read_manifest_file(self.listing, encoding, reader.heading_rule)
            parsed = reader.read_table(content) if isinstance(content, Table) else reader.read_records(content)
            self._entries = list(self._read_products(parsed) if parsed.has_products else self._read_images(parsed))
        self.columns: dict[str, ColumnRole] = parsed.types
        """The role or type of each column. It is empty for JSON."""
        self.warnings: list[str] = list(map(strip_credentials, parsed.warnings))
        """Warnings about columns whose values suggest another use, and about products that have no image."""

    def __iter__(self) -> Iterator[Item | JobError]:
        return iter(self._entries)

    def _read_images(self, columns: Columns) -> Iterator[Item | JobError]:
        """Yield the entries of a manifest whose rows normally have one image, which gets the row's id."""
        image_headings, id_headings = columns.get_headings("picture"), columns.get_headings("id")
        version_headings, metadata_by_line = columns.get_headings("version"), self._group_metadata(columns)
        urls_by_line = {line: _read_row_locations(columns, image_headings, line) for line in columns.lines}
        has_products = any(len(locations) > 1 for locations in urls_by_line.values())
        for line, locations in urls_by_line.items():
            id, version = _read_role(columns, id_headings, line), _read_role(columns, version_headings, line)
            metadata = metadata_by_line[line] if columns.metadata or has_products else None
            if not locations:
                yield self._reject_row(id, line, "names no path or URL")
            elif has_products and metadata is not None:
                metadata.setdefault(PRODUCT_FIELD, id or strip_credentials(locations[0]))
            for location in locations:
                image_id, alias_id = id, id and derive_image_id(id, location)
                if len(locations) > 1:
                    image_id, alias_id = alias_id, image_id
                yield self._create_item(location, image_id, alias_id, metadata, version)

    def _read_products(self, columns: Columns) -> Iterator[Item | JobError]:
        """Yield the entries of a shop's export."""
        _drop_long_texts(columns)
        metadata_by_line = self._group_metadata(columns)
        image_headings, key_headings = columns.get_headings(*IMAGE_ROLES), columns.get_key_headings()
        version_headings = columns.get_headings("version")
        links = [find_heading(columns.cells, heading) for heading in ("sku", "parent", "item group id")]
        rows = []
        for line in columns.lines:
            key = next(filter(None, (_read_key(columns, heading, line) for heading in key_headings)), None)
            cells = {heading: cell for heading in image_headings if (cell := _read_list(columns, heading, line))}
            if error_value := next(
                (cell for cell in cells.values() if cell[0] == "#" and is_missing_value(cell)), None
            ):
                yield self._reject_row(key, line, f"has the error value {error_value} in place of an image")
            locations = {
                heading: split_locations(cell) for heading, cell in cells.items() if not is_missing_value(cell)
            }
            if key or locations:
                sku, parent, group = (heading and _read_text(columns, heading, line) for heading in links)
                version = _read_role(columns, version_headings, line)
                rows.append(ProductRow(line, key, locations, metadata_by_line[line], version, sku, parent, group))
            elif not cells:
                yield self._reject_row(key, line, "names no product and no image")
        imageless_lines, unkeyed_locations = [], set()
        for product_key, product_rows in group_rows(rows).items():
            if not any(row.locations for row in product_rows):
                imageless_lines.append(product_rows[0].line)
            for image in iterate_images(product_key, product_rows):
                if image.id or image.location not in unkeyed_locations:
                    yield self._create_item(image.location, image.id, image.row.key, image.metadata, image.row.version)
                if not image.id:
                    unkeyed_locations.add(image.location)
        if imageless_lines:
            columns.warnings.append(
                f"products with no image are skipped: {len(imageless_lines):,}, the first in line {imageless_lines[0]}."
            )

    def _group_metadata(self, columns: Columns) -> dict[int, dict[str, Any]]:
        """Return the metadata of each line, and record the names of all fields. A JSON `metadata` object is inlined."""
        metadata_by_line: dict[int, dict[str, Any]] = {line: {} for line in columns.lines}
        for name, values in columns.metadata.items():
            if name != "metadata" or not any(isinstance(value, dict) for value in values.values()):
                self._metadata_fields.add(name)
            for line, value in values.items():
                if name == "metadata" and isinstance(value, dict):
                    self._metadata_fields.update(value)
                    metadata_by_line[line] |= {key: field for key, field in value.items() if field is not None}
                else:
                    metadata_by_line[line][name] = value
        return metadata_by_line

    def _reject_row(self, id: str | None, line: int, cause: str) -> JobError:
        """Return the error of a row, and record that the listing is incomplete."""
        error = create_job_error(id or f"line {line}", f"Line {line} of {self.path} {cause}.")
        self.listing.defects.append(error.error)
        return error

    def _create_item(
        self, location: str, id: str | None, alias_id: str | None, metadata: dict[str, Any] | None, version: str | None
    ) -> Item:
        source: str | Path = location
        if not is_url(location):
            if "\\" in location and not os.path.lexists(self.path.parent / location):
                location = location.replace("\\", "/")
            source, id, alias_id = self.path.parent / to_path(location), id or location.removeprefix("./"), None
        return ManifestRow(
            source,
            id,
            metadata=metadata,
            version=version,
            listing=self.listing,
            metadata_fields=self._metadata_fields,
            alias_id=alias_id,
        )


@contextmanager
def _prefix_errors(path: Path) -> Iterator[None]:
    """Start the message of a LookalikeError in the block with `path`, and remove its credentials."""
    try:
        yield
    except LookalikeError as error:
        raise type(error)(strip_credentials(f"{path}, {error}")) from None


def _read_text(columns: Columns, heading: str, line: int) -> str | None:
    """Return the cell of an id, a version or an image as text, or None if it is empty."""
    value = columns.cells[heading].get(line)
    if isinstance(value, bool) or not isinstance(value, str | int | None):
        raise InvalidError(f"line {line}: {heading!r} must be text, not {json.dumps(value)}.")
    return None if value in {None, ""} else str(value)


def _read_key(columns: Columns, heading: str, line: int) -> str | None:
    """Return a product's key in one Unicode form. A handle is in lower case, as Shopify stores it."""
    if (key := _read_text(columns, heading, line)) is None:
        return None
    is_handle = normalize_heading(heading).endswith("handle")
    return unicodedata.normalize("NFKC", key).lower() if is_handle else unicodedata.normalize("NFC", key)


def _read_list(columns: Columns, heading: str, line: int) -> str | None:
    """Like `_read_text`, but a JSON list of strings is joined by line breaks."""
    value = columns.cells[heading].get(line)
    if isinstance(value, list) and all(isinstance(element, str) for element in value):
        return "\n".join(value)
    return _read_text(columns, heading, line)


def _read_role(columns: Columns, headings: list[str], line: int) -> str | None:
    """Return the value that the columns `headings` have in `line`. Raises InvalidError if they have two."""
    value = None
    for heading in headings:
        if (text := _read_text(columns, heading, line)) and value not in {None, text}:
            role = columns.roles[heading]
            raise InvalidError(
                f"line {line}: two columns have the role {role!r}, and their values differ. "
                f"Choose one with --column '{heading}={role}'"
                + (", or read several with the role 'pictures'." if role == "picture" else ".")
            )
        value = text or value
    return value


def _read_row_locations(columns: Columns, headings: list[str], line: int) -> list[str]:
    """Return the path, or the distinct URLs, that the `picture` columns `headings` have in `line`."""
    if (cell := _read_role(columns, headings, line)) is None or (cell[0] == "#" and is_missing_value(cell)):
        return []
    return list(dict.fromkeys(split_urls(cell))) if is_url(cell) else [cell]


def _drop_long_texts(columns: Columns) -> None:
    """Remove the metadata values that are longer than `_MAX_PRODUCT_TEXT_LENGTH`, unless their type is explicit."""
    for name, values in columns.metadata.items():
        lines = [
            line for line, value in values.items() if isinstance(value, str) and len(value) > _MAX_PRODUCT_TEXT_LENGTH
        ]
        if lines and columns.roles.get(name) is None:
            for line in lines:
                del values[line]
            columns.warnings.append(
                f"cells of {name!r} with over {_MAX_PRODUCT_TEXT_LENGTH:,} characters are omitted: {len(lines):,}, "
                f"the first in line {lines[0]}. Keep them with --column '{name}=text'."
            )
