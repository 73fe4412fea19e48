"""Type inference for manifest columns, so that filters can compare numbers, dates and booleans.

A column has one type. If two types parse it to different values, the caller must choose. A column that appears
mistyped produces a warning, because a range filter on it would silently match nothing.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import islice
from typing import Literal

from pydantic import JsonValue

from lookalike.client.manifest.prices import split_price
from lookalike.errors import InvalidError

type ColumnType = Literal["text", "list", "number", "number-comma", "price", "boolean", "ymd", "dmy", "mdy", "serial"]

_MAX_EXACT_DIGITS = 15  # The decimal precision of a float64, and so of JavaScript.
_INFERRED_TYPES: list[ColumnType] = ["number", "number-comma", "boolean", "ymd", "dmy", "mdy"]
_FULL_WIDTH_TO_ASCII = {
    code + 0xFEE0: code for code in range(0x21, 0x7F)
}  # East Asian keyboards type full-width forms.
_MISSING_VALUE = re.compile(r"[-–—]|#?n/a|nan?|null|none|#(div/0|value|ref|num)!|#name\?", re.IGNORECASE)
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+(1[1-9]|[2-9]\d)")
_DATE = re.compile(r"(\d+)([-/.])(\d+)\2(\d+)(?:,? (\d\d?):(\d\d)(?::(\d\d))?(?:\s?([AP])M)?)?", re.IGNORECASE)
_DATE_HEADING = re.compile(r"date|datum|fecha|since|until|taken|created|updated|modified|expir|releas", re.IGNORECASE)
_SERIAL_DATE = re.compile(r"[2-5]\d{4}([.,]\d+)?")  # 1954 to 2064.


def read_column(
    name: str, cells: Mapping[int, str], column_type: ColumnType | None, is_comma_separated: bool
) -> tuple[ColumnType, dict[int, JsonValue]]:
    """Return the type and the parsed values of the column `name`, inferring the type if `column_type` is None.

    `cells` maps line numbers to non-empty cells. `is_comma_separated` refers to the file's column separator.
    """
    if column_type is None:
        column_type = _infer_column_type(name, cells, is_comma_separated)
    values = {}
    for line, cell in (cells if column_type in {"text", "list"} else _drop_missing_values(cells)).items():
        try:
            values[line] = CELL_PARSERS[column_type](cell)
        except ValueError:
            raise InvalidError(
                f"line {line}: {cell!r} in the column {name!r} cannot be read as {column_type}."
            ) from None
    return column_type, values


def read_currencies(cells: Mapping[int, str], column_type: ColumnType) -> dict[int, str]:
    """Return the currency of each cell that has one, if `column_type` is numeric."""
    if column_type not in {"number", "number-comma", "price"}:
        return {}
    return {
        line: currency
        for line, cell in cells.items()
        if not cell.isdecimal() and (currency := split_price(cell.translate(_FULL_WIDTH_TO_ASCII))[1])
    }


def is_missing_value(cell: str) -> bool:
    """Return whether `cell` is a marker such as `n/a`, or a spreadsheet's error value."""
    return _MISSING_VALUE.fullmatch(cell) is not None


def reject_rounded_numbers(name: str, cells: Mapping[int, str]) -> None:
    """Raise InvalidError if a cell is a long number that a spreadsheet rounded to scientific notation."""
    for line, cell in cells.items():
        if _ROUNDED_NUMBER.fullmatch(cell):
            raise InvalidError(
                f"line {line}: {cell!r} in the column {name!r} looks like a long number rounded by a spreadsheet. "
                f"Format the column as text and fill it in again, or keep it as it is with --column '{name}=text'."
            )


def _infer_column_type(name: str, cells: Mapping[int, str], is_comma_separated: bool) -> ColumnType:
    """Return the type that parses every cell, or `text`. Raises InvalidError if two types give different values."""
    reject_rounded_numbers(name, cells)
    cells, candidate_types = _drop_missing_values(cells), _INFERRED_TYPES.copy()
    if is_comma_separated and not any("," in cell for cell in cells.values()):
        candidate_types.remove("number-comma")
    values_by_type: dict[ColumnType, dict[int, JsonValue]] = {}
    for column_type in candidate_types:
        try:
            values_by_type[column_type] = {line: CELL_PARSERS[column_type](cell) for line, cell in cells.items()}
        except ValueError:
            continue
    if not cells:
        return "text"
    if not values_by_type:
        has_only_prices = all(split_price(cell)[1] and _can_parse("price", cell) for cell in cells.values())
        return "price" if has_only_prices else "text"
    first_type, *other_types = values_by_type
    for other_type in other_types:
        for line, cell in cells.items():
            if values_by_type[first_type][line] != values_by_type[other_type][line]:
                raise InvalidError(
                    f"line {line}: {cell!r} in the column {name!r} may be {values_by_type[first_type][line]} or "
                    f"{values_by_type[other_type][line]}. "
                    f"Choose with --column '{name}={first_type}' or '{name}={other_type}'."
                )
    return first_type


def _drop_missing_values(cells: Mapping[int, str]) -> dict[int, str]:
    """Return `cells` without missing-value markers such as `n/a`."""
    return {line: cell for line, cell in cells.items() if not is_missing_value(cell)}


def _parse_number(cell: str, decimal_separator: str, group_separator: str) -> JsonValue:
    """Parse `cell` as a number. Raises ValueError for a code: leading zeros, a plus sign or too many digits."""
    if cell.isascii() and cell.isdecimal() and cell[0] != "0" and len(cell) <= _MAX_EXACT_DIGITS:
        return int(cell)
    number_text = split_price(cell.translate(_FULL_WIDTH_TO_ASCII))[0]
    match = re.fullmatch(
        rf"([-−]?)(0|[1-9]\d*|[1-9]\d{{0,2}}([{group_separator}'’\s])\d{{3}}(?:\3\d{{3}})*)(?:[{decimal_separator}](\d+))?([eE][-+]\d\d)?",
        re.sub(
            r"^\((.+)\)$|^(.+)-$", r"-\1\2", number_text
        ),  # Accounting formats write a negative number as (5) or 5-.
    )
    if not match or len(integer_digits := re.sub(r"\D", "", match[2])) > _MAX_EXACT_DIGITS:
        raise ValueError(cell)
    sign, fraction, exponent = "-" * len(match[1]), match[4], match[5]
    return (
        float(f"{sign}{integer_digits}.{fraction or 0}{exponent or ''}")
        if fraction or exponent
        else int(sign + integer_digits)
    )


def _parse_price(cell: str) -> JsonValue:
    """Parse a number with either decimal separator. Raises ValueError if the two give different values."""
    values = [CELL_PARSERS[name](cell) for name in ("number", "number-comma") if _can_parse(name, cell)]
    if not values or values[0] != values[-1]:
        raise ValueError(cell)
    return values[0]


def _parse_boolean(cell: str) -> JsonValue:
    """Parse `true` or `false` in any case. Raises ValueError otherwise."""
    return bool(["false", "true"].index(cell.lower()))


def _parse_date(cell: str, order: str) -> JsonValue:
    """Parse a date with an optional time to ISO 8601. `order` is `ymd`, `dmy` or `mdy`."""
    if re.fullmatch(r"\d\d?[ -][A-Za-z]+[ -]\d+|[A-Za-z]+ \d\d?, \d{4}", cell):
        for date_format in ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"):
            with suppress(ValueError):
                return date.strptime(cell, date_format).isoformat()
    match = _DATE.fullmatch(cell.translate(_FULL_WIDTH_TO_ASCII))
    if not match:
        raise ValueError(cell)
    parts = dict(zip(order, match.group(1, 3, 4), strict=True))
    # 1.2.10 and 10-12-14 are more often a version and a code than a date.
    has_two_digit_year = len(parts["y"]) == 2 and match[2] == "/" and order != "ymd"
    parsed_date = date.strptime(
        f"{parts['y']} {parts['m']} {parts['d']}", "%y %m %d" if has_two_digit_year else "%Y %m %d"
    )
    if match[5] is None:
        return parsed_date.isoformat()
    hour = int(match[5]) if match[8] is None else int(match[5]) % 12 + 12 * (match[8].upper() == "P")
    return datetime.combine(parsed_date, time(hour, int(match[6]), int(match[7] or 0))).isoformat()


def _parse_serial_date(cell: str) -> JsonValue:
    """Parse a spreadsheet serial date, the number of days since 1899-12-30, to ISO 8601."""
    if not re.fullmatch(r"\d{1,6}([.,]\d+)?", cell):
        raise ValueError(cell)
    timestamp = datetime.combine(date(1899, 12, 30), time()) + timedelta(
        seconds=round(float(cell.replace(",", ".")) * 86_400)
    )
    return timestamp.isoformat().removesuffix("T00:00:00")


def _parse_list(cell: str) -> JsonValue:
    """Split `cell` at commas, semicolons, vertical bars and newlines."""
    return [part.strip() for part in re.split(r"[,;|\n]", cell) if part.strip()]


CELL_PARSERS: dict[ColumnType, Callable[[str], JsonValue]] = {
    "text": str,
    "list": _parse_list,
    "number": partial(_parse_number, decimal_separator=".", group_separator=","),
    "number-comma": partial(_parse_number, decimal_separator=",", group_separator="."),
    "price": _parse_price,
    "boolean": _parse_boolean,
    "ymd": partial(_parse_date, order="ymd"),
    "dmy": partial(_parse_date, order="dmy"),
    "mdy": partial(_parse_date, order="mdy"),
    "serial": _parse_serial_date,
}


def check_column_type(name: str, cells: Mapping[int, str], column_type: ColumnType) -> Iterator[str]:
    """Yield warnings for a CSV column whose cells suggest a type other than `column_type`."""
    cells = _drop_missing_values(cells)
    if column_type == "text" and (line := _find_outlier_line(cells)):
        yield (
            f"the column {name!r} is read as text, because of {cells[line]!r} in line {line}, so a range "
            f"filter will not match it. Correct the cell, or confirm with --column '{name}=text'."
        )
    if cells and _DATE_HEADING.search(name) and all(map(_SERIAL_DATE.fullmatch, cells.values())):
        line, cell = min(cells.items())
        yield (
            f"the column {name!r} is read as numbers, but {cell} in line {line} may be a spreadsheet's "
            f"{CELL_PARSERS['serial'](cell)}. Choose with --column '{name}=serial' or '{name}={column_type}'."
        )


def check_field_type(name: str, values: Mapping[int, object]) -> Iterator[str]:
    """Yield a warning for a JSON field whose strings parse as another type. All-digit strings count as codes."""
    texts = _drop_missing_values({line: value for line, value in values.items() if isinstance(value, str) and value})
    has_numbers = any(type(value) in {int, float} for value in values.values())
    if not has_numbers and all(text.isdecimal() for text in texts.values()):
        return
    candidate_types = [
        column_type for column_type in _INFERRED_TYPES if all(_can_parse(column_type, text) for text in texts.values())
    ]
    for line, text in texts.items():
        if candidate_types and CELL_PARSERS[candidate_types[0]](text) != text:
            choices = " or ".join(f"'{name}={column_type}'" for column_type in candidate_types)
            yield (
                f"{name!r} holds the text {text!r} in line {line}, which filters will compare as text. "
                f"Convert it with --column {choices}, or confirm with '{name}=text'."
            )
            return


def _find_outlier_line(cells: Mapping[int, str]) -> int | None:
    """Return the line of a cell that prevents a mostly numeric or date column from parsing, or None."""
    for column_type in _INFERRED_TYPES:
        outliers = (line for line, cell in cells.items() if not _can_parse(column_type, cell))
        outlier_lines = list(islice(outliers, len(cells) // 2 + 1))
        if (
            outlier_lines
            and 2 * len(outlier_lines) <= len(cells)
            and not all(cells[line].isdecimal() for line in outlier_lines)
        ):
            return outlier_lines[0]
    return None


def _can_parse(column_type: ColumnType, cell: str) -> bool:
    """Return whether `cell` parses as `column_type`."""
    try:
        CELL_PARSERS[column_type](cell)
    except ValueError:
        return False
    return True
