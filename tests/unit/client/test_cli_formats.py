"""The CLI's option parsers and table output."""

import json

from lookalike.cli import output
from lookalike.cli.parsers import parse_filter_options, parse_label, parse_metadata_options


def test_print_table_prints_every_row_across_chunks(monkeypatch, capsys):
    monkeypatch.setattr(output, "_TABLE_CHUNK_ROWS", 2)
    output.print_table(["n"], ([index] for index in range(3)))
    assert capsys.readouterr().out.split() == ["N", "0", "1", "N", "2"]


def test_option_parsers_preserve_codes_as_strings():
    expressions = ["a=007", "b=12e3", "c=-1.5", "d=true", 'e="42"', "f=x=y", "g=" + "9" * 20, '{"h": [1]}']
    expected = ["007", "12e3", -1.5, True, "42", "x=y", "9" * 20, [1]]
    assert list(parse_metadata_options(expressions).values()) == expected
    assert parse_filter_options(["taken >= 2024-05-01"]) == {"taken": {"gte": "2024-05-01"}}
    assert parse_label("logo@2x.png") == "logo@2x.png"


def test_repeated_logical_operators_are_joined_with_and():
    first, second = {"$or": [{"a": 1}, {"a": 2}]}, {"$or": [{"b": 1}, {"b": 2}]}
    assert parse_filter_options([json.dumps(first), json.dumps(second), "c=x"]) == {"$and": [first, second], "c": "x"}
