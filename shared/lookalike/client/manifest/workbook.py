"""Parser for XLSX workbooks. Each cell becomes the text that a CSV export of it should have."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import IO, Any

import openpyxl
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE
from openpyxl.utils import range_boundaries
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser

from lookalike.client.image_source import is_url
from lookalike.client.manifest.readers import MAX_TITLE_LINES, HeadingRule, Table, build_table, normalize_cell
from lookalike.domain.limits import check_size
from lookalike.errors import InvalidError, LookalikeError, TooLargeError
from lookalike.settings import load_settings

MAX_COMPRESSION_RATIO = 200
"""The sheets that spreadsheets save compress by a factor of 5 to 50."""
_MIN_CHECKED_BYTES = 10**7
_HYPERLINK_FORMULA = re.compile(r'(?:_xlfn\.)?(?:HYPERLINK|IMAGE)\(\s*"(https?://[^"]+)"\s*[,)]', re.IGNORECASE)
_CURRENCY_FORMAT = re.compile(r"\[\$([^\]-]+)|(?<!\[)([$€£¥₹])")
_UNCALCULATED_FORMULA = "#UNCALCULATED!"

type _Rows = dict[int, dict[int, str]]
"""The non-empty cells by 1-based row number and 0-based column index."""


@dataclass(frozen=True, slots=True)
class _Sheet:
    """An openpyxl read-only worksheet, with the number of its header row."""

    worksheet: Any
    header_line: int


def read_workbook(path: Path, sheet_name: str | None, heading_rule: HeadingRule) -> Table:
    """Return the sheet `sheet_name` or, if that is None, the only visible sheet that has an image column."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            _check_unpacked_size(file)
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)) as workbook:
                return _read_table(_select_sheet(workbook.worksheets, sheet_name, heading_rule), heading_rule)
    except LookalikeError:
        raise
    except Exception as error:  # On a damaged workbook, openpyxl raises arbitrary exceptions.
        raise InvalidError(f"the workbook is damaged or truncated ({error}). Save it again as .xlsx.") from None


def _check_unpacked_size(file: IO[bytes]) -> None:
    """Raise TooLargeError for a zip bomb. zipfile never returns more than a member's declared size."""
    with zipfile.ZipFile(file) as archive:
        unpacked_size = sum(member.file_size for member in archive.infolist())
    check_size(unpacked_size, "the unpacked workbook", load_settings(), "max_unpacked_mb")
    if unpacked_size > max(_MIN_CHECKED_BYTES, MAX_COMPRESSION_RATIO * file.seek(0, 2)):
        raise TooLargeError(
            f"the workbook unpacks to {unpacked_size / 1e6:,.0f} MB, more than {MAX_COMPRESSION_RATIO} times its size, "
            "like a zip bomb. If it is genuine, save it as CSV UTF-8."
        )


def _select_sheet(worksheets: list[Any], sheet_name: str | None, heading_rule: HeadingRule) -> _Sheet:
    """Return the sheet to read. Raises InvalidError if there is none, or if there are several."""
    candidates = [
        worksheet
        for worksheet in worksheets
        if (worksheet.title.casefold() == sheet_name.casefold() if sheet_name else worksheet.sheet_state == "visible")
    ]
    if not candidates:
        titles = ", ".join(worksheet.title for worksheet in worksheets)
        raise InvalidError(f"no sheet is called {sheet_name!r}. The sheets are {titles}.")
    sheets = []
    for worksheet in candidates:
        with closing(_SheetParser(worksheet)) as parser:
            rows = {line: list(cells.values()) for line, cells in islice(parser.iterate_rows(), MAX_TITLE_LINES)}
        if (header_line := heading_rule.select_header(rows)) is not None:
            sheets.append(_Sheet(worksheet, header_line))
    if len(sheets) > 1:
        titles = ", ".join(repr(sheet.worksheet.title) for sheet in sheets)
        raise InvalidError(f"several sheets have an image column: {titles}. Choose one with --sheet NAME.")
    if not sheets:
        raise heading_rule.create_error()
    return sheets[0]


def _read_table(sheet: _Sheet, heading_rule: HeadingRule) -> Table:
    """Return the rows of `sheet`. In an image column, a hyperlink's target replaces a label."""
    with closing(_SheetParser(sheet.worksheet)) as parser:
        rows: _Rows = dict(parser.iterate_rows())
        header = rows[sheet.header_line]
        for (line, column_index), url in parser.find_hyperlinks(rows).items():
            # After an edit, a cell's text is the new URL while its hyperlink is still the old one.
            is_image_cell = line > sheet.header_line and heading_rule.matches_heading(header.get(column_index, ""))
            if is_image_cell and not is_url(rows[line][column_index]):
                rows[line][column_index] = url
    for line, cells in rows.items():
        for column_index, cell in cells.items():
            if cell == _UNCALCULATED_FORMULA and line > sheet.header_line:
                raise InvalidError(
                    f"line {line}: the formula in the column {header.get(column_index, column_index + 1)!r} has no "
                    "saved value. Open the workbook in a spreadsheet program, and save it again."
                )
    data_rows = ((line, cells) for line, cells in rows.items() if line > sheet.header_line)
    return build_table(None, sheet.header_line, header, data_rows)


class _SheetParser(WorkSheetParser):
    """A streaming parser that reports only the cells that exist, and their hyperlinks.

    openpyxl's public read-only API pads each row to the sheet's declared size, and omits hyperlinks.
    """

    def __init__(self, worksheet: Any) -> None:
        self._worksheet, self._workbook = worksheet, worksheet.parent
        self._formula_links: dict[tuple[int, int], str] = {}
        super().__init__(
            worksheet._get_source(),
            worksheet._shared_strings,
            data_only=True,
            epoch=self._workbook.epoch,
            date_formats=self._workbook._date_formats,
            timedelta_formats=self._workbook._timedelta_formats,
        )

    def close(self) -> None:
        self.source.close()  # type: ignore[union-attr]

    def iterate_rows(self) -> Iterator[tuple[int, dict[int, str]]]:
        """Yield the number and the non-empty cells of each row that has any."""
        for line, cells in self.parse():
            if texts := {cell["column"] - 1: text for cell in cells if (text := self._format_cell(cell))}:
                yield line, texts

    def parse_cell(self, element: Any) -> dict[str, Any]:
        """Extend the base method for formulas that are links, or that have no cached value."""
        cell: dict[str, Any] = super().parse_cell(element)
        if (formula := element.find(FORMULA_TAG)) is not None:
            if match := _HYPERLINK_FORMULA.match(formula.text or ""):
                self._formula_links[cell["row"], cell["column"] - 1] = match[1]
                cell["value"] = cell["value"] or match[1]
            elif not element.findtext(VALUE_TAG) and element.get("t") != "str":
                cell["value"] = _UNCALCULATED_FORMULA
        return cell

    def find_hyperlinks(self, rows: _Rows) -> dict[tuple[int, int], str]:
        """Return the http and https links of the cells in `rows`, by row number and column index."""
        links = dict(self._formula_links)
        if hyperlinks := [hyperlink for hyperlink in self.hyperlinks.hyperlink if hyperlink.id]:
            relationships_path = get_rels_path(self._worksheet._worksheet_path)  # type: ignore[no-untyped-call]
            relationships = get_dependents(self._workbook._archive, relationships_path)
            targets = {relationship.Id: relationship.Target for relationship in relationships}
            for hyperlink in hyperlinks:
                column, line, *_ = range_boundaries(hyperlink.ref)
                if column and line and is_url(url := targets.get(hyperlink.id, "")):
                    links[line, column - 1] = url
        return {(line, index): url for (line, index), url in links.items() if index in rows.get(line, ())}

    def _format_cell(self, cell: dict[str, Any]) -> str:
        match value := cell["value"]:
            case None:
                return ""
            case str():
                return normalize_cell(value.replace("_x000D_", ""))
            case datetime():
                rounded_value = (value + timedelta(seconds=0.5)).replace(microsecond=0)
                return str(rounded_value).removesuffix(" 00:00:00")
            case bool() | date() | time() | timedelta():
                return str(value)
            case _:
                return _format_number(value, self._get_number_format(cell["style_id"]))

    def _get_number_format(self, style_index: int) -> str:
        format_id = self._workbook._cell_styles[style_index].numFmtId if style_index else 0
        if format_id < BUILTIN_FORMATS_MAX_SIZE:
            # The built-in currency formats show the symbol of the reader's locale, which the file does not record.
            return BUILTIN_FORMATS.get(format_id, "").replace("$", "")
        return str(self._workbook._number_formats[format_id - BUILTIN_FORMATS_MAX_SIZE])


def _format_number(value: float, number_format: str) -> str:
    """Return `value` with the 15 digits that a spreadsheet stores, and its format's leading zeros or currency."""
    text = f"{value:.15G}"
    if text.isdecimal() and not number_format.strip("0"):
        return text.zfill(len(number_format))
    match = _CURRENCY_FORMAT.search(number_format)
    return f"{text} {match[1] or match[2]}" if match else text
