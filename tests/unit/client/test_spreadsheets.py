"""Escaping of text in CSV cells."""

import pytest

from lookalike.cli.spreadsheets import escape_spreadsheet_text


@pytest.mark.parametrize("text", ["007", "12e3", "1-2", "MARCH1", "3-Jan", "TRUE", "=A1", " @x", "-x", "'x", "9" * 20])
def test_text_that_a_spreadsheet_would_convert_is_escaped(text):
    assert escape_spreadsheet_text(text) == f"'{text}"


@pytest.mark.parametrize("text", ["shoes/7.jpg", "mayonnaise", "a-1", "7up"])
def test_other_text_is_unchanged(text):
    assert escape_spreadsheet_text(text) == text
