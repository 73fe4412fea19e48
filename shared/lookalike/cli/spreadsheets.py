"""Protects text in a CSV cell from a spreadsheet's type detection."""

import re

# With a semicolon delimiter, spreadsheets also start a cell after a quoted semicolon or line break.
_FORMULA_START = re.compile(r"""(^|[;\r\n])(?=[\s"]*[=+\-@＝＋－＠]|')""")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMBER_OR_DATE = re.compile(
    rf"[\d\s.,:/%$€£()+-]+(e[+-]?\d+|[ap]m?)?|true|false|\d{{4}}-\d\d-\d\dT.*"
    rf"|\d[\d\s./-]*{_MONTH}[\d\s.,/-]*|{_MONTH}[\s./-]*\d[\d\s.,/-]*",
    re.IGNORECASE,
)


def escape_spreadsheet_text(text: str) -> str:
    """Insert an apostrophe before text that a spreadsheet would parse as a formula, a number or a date."""
    escaped_text = _FORMULA_START.sub(r"\1'", text)
    return f"'{escaped_text}" if _NUMBER_OR_DATE.fullmatch(escaped_text) else escaped_text
