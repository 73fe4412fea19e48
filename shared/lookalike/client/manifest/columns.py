"""The role of each column of a manifest, and the conversion of its metadata columns to typed values."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from lookalike.client.manifest.headings import find_key_headings, is_image_heading
from lookalike.client.manifest.prices import split_price
from lookalike.client.manifest.readers import HeadingRule, Record, Table
from lookalike.client.manifest.type_inference import (
    CELL_PARSERS,
    ColumnType,
    check_column_type,
    check_field_type,
    read_column,
    read_currencies,
    reject_rounded_numbers,
)
from lookalike.errors import InvalidError

type ColumnRole = ColumnType | Literal["picture", "pictures", "id", "product", "version", "skip"]

IMAGE_ROLES = {"picture", "pictures"}
_DEFAULT_ROLES: dict[str, ColumnRole] = {"path": "picture", "url": "picture", "id": "id", "version": "version"}
_MARKED_TEXT = re.compile(r"'(\d+|[-+=@].*)", re.DOTALL)
_VALID_ROLES = [*CELL_PARSERS, "picture", "pictures", "id", "product", "version", "skip"]


@dataclass
class Columns:
    """The parsed cells of a manifest, by heading and line."""

    lines: list[int]
    roles: dict[str, ColumnRole | None]
    """None for a metadata column whose type is inferred."""
    cells: dict[str, dict[int, Any]]
    """The cells as they were read."""
    metadata: dict[str, dict[int, Any]] = field(default_factory=dict)
    """The typed values of the metadata columns, and the currencies of their prices."""
    types: dict[str, ColumnRole] = field(default_factory=dict)
    """The role or type of each column of a table."""
    warnings: list[str] = field(default_factory=list)

    @property
    def has_products(self) -> bool:
        """Whether rows are products with any number of images, and not single images."""
        return not {"pictures", "product"}.isdisjoint(self.roles.values())

    def get_headings(self, *roles: str) -> list[str]:
        """Return the headings that have one of `roles`."""
        return [heading for heading, role in self.roles.items() if role in roles]

    def get_key_headings(self) -> list[str]:
        """Return the headings that identify a product, in order of preference."""
        return self.get_headings("product") or find_key_headings(
            heading for heading, role in self.roles.items() if role != "skip"
        )


class ColumnReader:
    """Applies the caller's `overrides` of roles and types, which are by heading in any case."""

    def __init__(self, overrides: Mapping[str, ColumnRole]) -> None:
        self._overrides = {heading.casefold(): role for heading, role in overrides.items()}
        if unknown_roles := [role for role in overrides.values() if role not in _VALID_ROLES]:
            raise InvalidError(
                f"A column cannot be read as {unknown_roles[0]!r}. Choose from {', '.join(_VALID_ROLES)}."
            )
        taken_roles = {"picture" if role == "pictures" else role for role in overrides.values()}
        self._roles = {name: role for name, role in _DEFAULT_ROLES.items() if role not in taken_roles} | self._overrides
        image_headings = [heading for heading, role in self._roles.items() if role in IMAGE_ROLES]
        self.heading_rule = HeadingRule(image_headings, accepts_shop_headings="picture" not in taken_roles)

    def read_table(self, table: Table) -> Columns:
        """Return the columns of `table`, with the type of each inferred unless it is overridden."""
        if missing_headings := self._overrides.keys() - {heading.casefold() for heading in table.columns}:
            raise InvalidError(
                f"no column is called {min(missing_headings)!r}. The columns are {', '.join(table.columns)}."
            )
        columns = self._assign_roles(table.lines, table.columns)
        if table.columns and not columns.get_headings(*IMAGE_ROLES):
            raise self.heading_rule.create_error()
        key_headings = columns.get_key_headings() if columns.has_products else []
        # A row of units or totals has no image, and must not affect type inference.
        typed_lines = {
            line for name in columns.get_headings(*IMAGE_ROLES) + key_headings for line in table.columns[name]
        }
        for name, cells in table.columns.items():
            role = columns.roles[name]
            if columns.has_products:
                cells.update(_remove_text_markers(cells))
            if role == "id" or name in key_headings[:1]:
                reject_rounded_numbers(name, cells)
            if name in key_headings and role in {None, "id", "product"}:
                role = "text"
            if role is None or role in CELL_PARSERS:
                cells = {line: cell for line, cell in cells.items() if line in typed_lines}
                column_type, columns.metadata[name] = read_column(name, cells, role, table.separator in {",", None})
                _add_currencies(columns, name, read_currencies(cells, column_type))
                if role is None:
                    columns.warnings += check_column_type(name, cells, column_type)
                role = column_type
            columns.types[name] = "product" if name in key_headings[:1] else role
        return columns

    def read_records(self, records: list[tuple[int, Record]]) -> Columns:
        """Return the fields of JSON `records`. Only a shop's prices and overridden strings are converted."""
        lines = [line for line, _ in records]
        if len(set(lines)) < len(lines):
            lines = list(range(1, len(records) + 1))  # An array on one line is numbered by record.
        cells: dict[str, dict[int, Any]] = defaultdict(dict)
        for line, (_, record) in zip(lines, records, strict=True):
            for name, value in record.items():
                cells[name].update({} if value is None else {line: value})
        columns = self._assign_roles(lines, dict(cells))
        for name, values in cells.items():
            role = columns.roles[name]
            texts = {line: value.strip() for line, value in values.items() if isinstance(value, str)}
            if role is None and columns.has_products and texts and all(split_price(text)[1] for text in texts.values()):
                role = "price"
            if role is None or (columns.has_products and role in {"id", "product"}):
                columns.warnings += check_field_type(name, values) if role is None else ()
                columns.metadata[name] = values
            elif role in CELL_PARSERS:
                other_values = {line: value for line, value in values.items() if line not in texts}
                texts = {line: text for line, text in texts.items() if text}
                columns.metadata[name] = other_values | read_column(name, texts, role, False)[1]
                _add_currencies(columns, name, read_currencies(texts, role))
        return columns

    def _assign_roles(self, lines: list[int], cells: dict[str, dict[int, Any]]) -> Columns:
        """Return `cells` with their roles. A shop's image headings apply only if no other column has the images."""
        columns = Columns(lines, {name: self._roles.get(name.casefold()) for name in cells}, cells)
        shop_headings = [name for name, role in columns.roles.items() if role is None and is_image_heading(name)]
        if not columns.get_headings(*IMAGE_ROLES) and self.heading_rule.accepts_shop_headings:
            columns.roles |= dict.fromkeys(shop_headings, "pictures")
        else:
            columns.warnings += [
                f"the column {name!r} is read as metadata. If it has images, give --column '{name}=pictures' for it "
                f"and for every other image column. Confirm it as metadata with '{name}=text'."
                for name in shop_headings
                if any(isinstance(cell, str) and "://" in cell for cell in cells[name].values())
            ]
        if columns.has_products and "id" in self._overrides.values() and not columns.get_headings("product"):
            columns.roles |= dict.fromkeys(columns.get_headings("id"), "product")
        return columns


def _add_currencies(columns: Columns, heading: str, currencies: dict[int, str]) -> None:
    """Add the field `<heading>_currency`, unless the manifest has such a column."""
    if currencies and (name := f"{heading}_currency") not in columns.cells:
        columns.metadata[name] = currencies


def _remove_text_markers(cells: Mapping[int, str]) -> dict[int, str]:
    """Return the cells that a shop marked as text with an apostrophe, such as `'00731` or `'-1`, without it."""
    return {line: cell[1:] for line, cell in cells.items() if cell[0] == "'" and _MARKED_TEXT.fullmatch(cell)}
