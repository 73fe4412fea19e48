"""Parsers for text manifests: CSV, JSON Lines and JSON arrays.

The CSV parser accepts spreadsheet exports: any common separator, title lines above the header, and empty rows.
"""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from lookalike.client.manifest.headings import is_image_heading
from lookalike.errors import InvalidError
from lookalike.sources.scanning import IMAGE_SUFFIXES

type Record = dict[str, Any]

MAX_TITLE_LINES = 30
# pandas and Python write NaN for an empty cell.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
_RECORD_SEPARATOR = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Table:
    """A parsed CSV file, sheet or feed. `lines` has the 1-based line number of each data row."""

    separator: str | None
    lines: list[int]
    columns: dict[str, dict[int, str]]
    """For each heading, its cells that are not empty, by line."""


@dataclass(frozen=True)
class HeadingRule:
    """Identifies the header row by one of the lowercase `expected_headings`, or else by a shop's image heading."""

    expected_headings: Collection[str]
    accepts_shop_headings: bool

    def matches_heading(self, heading: str) -> bool:
        """Return whether `heading` may name an image column."""
        return heading.casefold() in self.expected_headings or (
            self.accepts_shop_headings and is_image_heading(heading)
        )

    def select_header(self, rows: Mapping[int, Sequence[str]]) -> int | None:
        """Return the key of the header among `rows`. A title such as `Photos` has fewer cells than the header."""
        for key, cells in rows.items():
            if any(cell.casefold() in self.expected_headings for cell in cells):
                return key
        keys = [key for key, cells in rows.items() if any(map(self.matches_heading, cells))]
        return max(keys, key=lambda key: len(list(filter(None, rows[key]))), default=None)

    def create_error(self) -> InvalidError:
        """Return the error for a manifest that has no image column."""
        return InvalidError(
            f"no column is called {' or '.join(map(repr, self.expected_headings))}"
            f"{', or has a heading like image_link or Image Src' if self.accepts_shop_headings else ''}. "
            "Use such a heading for the image column, or select one with --column 'HEADING=picture'."
        )


def read_table(text: str, heading_rule: HeadingRule) -> Table:
    """Parse the CSV `text`, whose header `heading_rule` identifies."""
    start_index, separator = _find_header(text, heading_rule)
    rows = (
        (line, {index: cell for index, cell in enumerate(row) if cell})
        for line, row in _iterate_rows(text, separator, start_index)
    )
    return build_table(separator, *next(rows), rows)


def build_table(
    separator: str | None, header_line: int, header: Mapping[int, str], rows: Iterable[tuple[int, Mapping[int, str]]]
) -> Table:
    """Return the table of `rows`. The header and each row have their non-empty cells by column index.

    Only an image heading may repeat, as Google's `additional_image_link` does. Its later columns are numbered.
    """
    headings: dict[int, str] = {}
    heading_counts: Counter[str] = Counter()
    for column_index, heading in header.items():
        heading_counts[heading.casefold()] += 1
        if (heading_count := heading_counts[heading.casefold()]) > 1 and not is_image_heading(heading):
            raise InvalidError(f"line {header_line}: two columns are called {heading.casefold()!r}. Rename one.")
        headings[column_index] = heading if heading_count == 1 else f"{heading} ({heading_count})"
    table = Table(separator, [], {heading: {} for heading in headings.values()})
    for line, cells in rows:
        if not cells or cells == header:
            continue
        table.lines.append(line)
        for column_index, cell in cells.items():
            if column_index in headings:
                table.columns[headings[column_index]][line] = cell
            elif column_index:  # A first column without a heading is the row numbers that pandas and R write.
                raise InvalidError(
                    f"line {line}: {cell!r} is in a column with no heading. Give the column one"
                    + (f", or quote the value that contains a {separator!r}." if separator else ".")
                )
    return table


def is_last_cell_complete(text: str) -> bool:
    """Return whether the CSV `text` ends with a line break, a closing quotation mark or an image suffix."""
    return text.endswith(("\n", '"')) or text[-10:].lower().endswith(tuple(IMAGE_SUFFIXES))


def _find_header(text: str, heading_rule: HeadingRule) -> tuple[int, str]:
    """Return the 0-based line index and the separator of the header row."""
    rows: dict[int, list[str]] = {}
    separators: dict[int, str] = {}
    for line_index, line in enumerate(islice(io.StringIO(text), MAX_TITLE_LINES)):
        for delimiter in "" if line.startswith("# ") else ",;\t|":
            cells = list(
                map(normalize_cell, next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)))
            )
            if len(cells) > len(rows.get(line_index, ())) and any(map(heading_rule.matches_heading, cells)):
                # A single column is a plain list of names, which may contain commas.
                rows[line_index], separators[line_index] = cells, delimiter if len(cells) > 1 else "\t"
    if (start_index := heading_rule.select_header(rows)) is None:
        raise heading_rule.create_error()
    return start_index, separators[start_index]


def _iterate_rows(text: str, separator: str, start_index: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the 1-based line number and the cells of each row, from the line at `start_index`."""
    # A product description with an inline image exceeds the default limit, which is global.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(
        islice(io.StringIO(text), start_index, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = start_index + 1
    try:
        for row in reader:
            yield line, [normalize_cell(cell) for cell in row]
            line = start_index + reader.line_num + 1
    except csv.Error as error:
        raise InvalidError(
            f"line {line}: a quotation mark is misplaced ({error}). Double those inside a value."
        ) from None


def normalize_cell(cell: str) -> str:
    """Strip whitespace from `cell`, and unwrap `="007"`, which exports use to preserve leading zeros."""
    cell = cell.strip()
    return cell[2:-1] if cell.startswith('="') and cell[2:].endswith('"') else cell


def is_json_text(text: str) -> bool:
    """Return whether `text` starts with a JSON object, or with an array of objects."""
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', text))


def read_records(text: str) -> list[tuple[int, Record]]:
    """Return each JSON object in `text`, with the 1-based line number on which it starts."""
    position, end = 0, len(text)
    if (stripped_text := text.strip()).startswith("[") and stripped_text.endswith("]"):
        position, end = text.index("[") + 1, text.rindex("]")
    records: list[tuple[int, Record]] = []
    line, counted_offset = 1, 0
    while (separator_match := _RECORD_SEPARATOR.match(text, position)) and (
        record_start := separator_match.end()
    ) < end:
        line, counted_offset = line + text.count("\n", counted_offset, record_start), record_start
        try:
            record, position = _DECODER.raw_decode(text, record_start)
        except (ValueError, RecursionError) as error:
            raise _create_record_error(line, getattr(error, "msg", error)) from None
        if not isinstance(record, dict):
            raise _create_record_error(line, "it has no braces")
        records.append((line, record))
    return records


def _create_record_error(line: int, cause: object) -> InvalidError:
    return InvalidError(f'line {line} is not a JSON object ({cause}). Each entry must be like {{"path": "a.jpg"}}.')
