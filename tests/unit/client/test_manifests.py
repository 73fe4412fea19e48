"""Parsing of CSV and JSON manifests, and column type inference."""

import csv
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lookalike import Manifest
from lookalike.errors import InvalidError


@pytest.fixture
def load_manifest(tmp_path):
    """`load_manifest(text)` writes `text` to a file and returns its `Manifest`."""

    def write_and_load(text, name="m.csv", file_encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(file_encoding))
        return Manifest(tmp_path / name, **options)

    return write_and_load


@pytest.fixture
def parse_column(load_manifest):
    """`parse_column(*cells)` returns the metadata values that a CSV column of `cells` produces."""

    def parse_cells(*cells, separator=";", **options):
        rows = "".join(f'{row}.jpg{separator}"{cell}"\n' for row, cell in enumerate(cells))
        return [item.metadata.get("x") for item in load_manifest(f"path{separator}x\n{rows}", **options)]

    return parse_cells


@pytest.mark.parametrize(
    "text",
    [
        "path,price,name\na b.jpg,1.5,Café\n",
        "\ufeffpath,price,name\r\na b.jpg,1.5,Café\r\n",
        "path,price,name\ra b.jpg,1.5,Café",
        "sep=;\npath;price;name\na b.jpg;1,5;Café\n",
        "Spring range, final\t\t\n\t\t\nPATH \t price\tname\n\t\t\n a b.jpg\t1.50\tCafé\n\t\t\n",
        ',"path","price","name",\n0,"a b.jpg", "1.5","Café",\n',
        "path,url,price,name\n./a b.jpg,,1.50,Café\npath,url,price,name\n",
    ],
)
def test_csv_dialects_parse_to_same_item(load_manifest, tmp_path, text):
    [item] = load_manifest(text)
    assert (item.id, item.picture, item.metadata) == ("a b.jpg", tmp_path / "a b.jpg", {"price": 1.5, "name": "Café"})


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "12"], ["007", "12"]),
        (["4006381333931123456", "12"], ["4006381333931123456", "12"]),
        (["+4930123456"], ["+4930123456"]),
        (["12E3", "1"], ["12E3", "1"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["100 PCS", "CAD100"], ["100 PCS", "CAD100"]),
        (["NA", "EU"], ["NA", "EU"]),
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5 €", "2.000 €"], [1234.5, 2000]),
        (["1\u00a0234,5", "-0,125"], [1234.5, -0.125]),
        (["($5.25)", "1E-05"], [-5.25, 1e-5]),
        (["8.75-", "１２．５０"], [-8.75, 12.5]),
        (["5²", "1"], ["5²", "1"]),
        (["3", "n/a", "#DIV/0!", ""], [3, None, None, None]),
        (["TRUE", "false"], [True, False]),
        (["01/02/2024", "25/12/2024"], ["2024-02-01", "2024-12-25"]),
        (["1/2/24 12:05 AM", "12/25/24 3:00 PM"], ["2024-01-02T00:05:00", "2024-12-25T15:00:00"]),
        (["31 Jan 2024", "March 5, 2024"], ["2024-01-31", "2024-03-05"]),
        (["2024-05-01T09:30:00+02:00"], ["2024-05-01T09:30:00+02:00"]),
    ],
)
def test_type_inference_parses_numbers_and_dates_and_preserves_codes(parse_column, cells, expected):
    assert repr(parse_column(*cells)) == repr(expected)


@pytest.mark.parametrize(
    ("cell", "column_type", "expected"),
    [("1.234", "number-comma", 1234), ("01/02/2024", "mdy", "2024-01-02"), ("4.00638E+12", "text", "4.00638E+12")],
)
def test_ambiguous_cell_raises_unless_column_type_is_explicit(parse_column, cell, column_type, expected):
    with pytest.raises(InvalidError, match=r"line 2.*--column") as exception_info:
        parse_column(cell)
    assert cell in str(exception_info.value)
    assert parse_column(cell, columns={"X": column_type}) == [expected]


def test_non_numeric_cell_in_numeric_column_warns(load_manifest):
    [warning] = load_manifest("path,price,sku\na,1,007\nb,about 2,12\nc,3,13\n").warnings
    assert "'about 2' in line 3" in warning


def test_rows_without_image_do_not_affect_type_inference(load_manifest):
    units, item, total = load_manifest("path,price\n,EUR\na.jpg,1.5\n,Total 1.5\n")
    assert (units.id, item.metadata, total.id) == ("line 2", {"price": 1.5}, "line 4")


def test_serial_date_column_warns_and_converts_on_request(load_manifest):
    text = "path,Date added,stock\na,45376,45376\nb,45376.75,45000\n"
    [warning] = load_manifest(text).warnings
    assert "2024-03-25" in warning
    dates = [item.metadata["Date added"] for item in load_manifest(text, columns={"date added": "serial"})]
    assert dates == ["2024-03-25", "2024-03-25T18:00:00"]


def test_columns_argument_overrides_roles(load_manifest):
    roles = {"Image": "picture", "sku": "id", "tags": "list", "cost": "skip"}
    [item] = load_manifest("sku,url,Image,tags,cost\n007,http://a.test/p,http://a.test/i,a; b,3\n", columns=roles)
    assert (item.id, item.picture) == ("007", "http://a.test/i")
    assert item.metadata == {"url": "http://a.test/p", "tags": ["a", "b"]}


def test_single_column_manifest_preserves_commas_and_converts_backslashes(load_manifest):
    [item] = load_manifest("path\nshoes\\red, big.jpg\n")
    assert (item.id, item.metadata) == ("shoes/red, big.jpg", None)


def test_row_without_image_fails_only_that_row(load_manifest):
    failure, item = load_manifest("id,path\nx,\ny,b.jpg\n")
    assert (failure.id, item.id) == ("x", "y")
    assert "Line 2" in failure.error


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_manifest_requires_explicit_encoding(load_manifest, encoding):
    with pytest.raises(InvalidError, match=f"--encoding {encoding}"):
        load_manifest("path\nCafé.jpg\n", file_encoding=encoding)
    assert [item.id for item in load_manifest("path\nCafé.jpg\n", file_encoding=encoding, encoding=encoding)] == [
        "Café.jpg"
    ]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no column is called 'path' or 'url'"),
        ("path,name\na.jpg,Acme, Inc.\n", "line 2: 'Inc.' is in a column with no heading"),
        ('path,name\na.jpg,"open\nb.jpg,x\n', "line 2: a quotation mark"),
        ("path,a,A\n", "two columns"),
        ("id,path\n1.23457E+12,a.jpg\n", "rounded"),
        ("path,url\na.jpg,http://a.test/b\n", "line 2: two columns have the role 'picture'"),
        ('{"path": "a.jpg"}\n[1]\n', "line 2 is not a JSON object"),
        ('{"path": "a.jpg"}\n\n{"path": "b.jpg",}\n', "line 3 is not a JSON object .*trailing comma"),
        ('[{"path": "a.jpg"},\n', "line 1 is not a JSON object"),
        ('{"path": ["a.jpg"]}\n', "'path' must be text"),
    ],
)
def test_malformed_manifest_raises_with_cause(load_manifest, text, expected_message):
    with pytest.raises(InvalidError, match=expected_message):
        load_manifest(text)


def test_json_lines_preserve_value_types(load_manifest):
    text = '{"url": "http://a.test/1", "id": 7, "version": 2, "metadata": {"a": "0\u20281"}, "b": 1.5, "c": NaN}\n\n'
    [item] = load_manifest(text, "m.jsonl")
    assert (item.id, item.version, item.metadata) == ("7", "2", {"a": "0\u20281", "b": 1.5})


@pytest.mark.parametrize("separator", ["\n", ",\r\n", ""])
@pytest.mark.parametrize("template", ["{}", "[{}]\n", "\ufeff[\n{}\n]"])
@pytest.mark.parametrize("indent", [None, 2])
def test_json_lines_and_arrays_parse_to_same_items(load_manifest, separator, template, indent):
    text = template.format(separator.join(json.dumps({"path": name, "a": [1]}, indent=indent) for name in ("x]", "y")))
    assert [(item.id, item.metadata) for item in load_manifest(text, "m.txt")] == [
        ("x]", {"a": [1]}),
        ("y", {"a": [1]}),
    ]


def test_json_numeric_and_date_strings_warn_and_convert_on_request(load_manifest):
    text = """{"path": "a", "price": "12.5", "since": "25/03/2024", "sku": "12", "iso": "2024-03-25"}
        {"path": "b", "price": 3, "since": ""}"""
    price_warning, date_warning = load_manifest(text).warnings
    assert "'price=number'" in price_warning
    assert "'since=dmy'" in date_warning
    first_item, second_item = converted = load_manifest(text, columns={"price": "number", "since": "dmy"})
    assert first_item.metadata == {"price": 12.5, "since": "2024-03-25", "sku": "12", "iso": "2024-03-25"}
    assert (second_item.metadata, converted.warnings) == ({"price": 3}, [])


@settings(max_examples=50, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('ab猫 ,;"\t|=\n0', max_size=8), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_csv_text_round_trips_with_any_separator(load_manifest, texts, separator):
    rows = [[f"<{text}>", "a.jpg", f"<{text}>"] for text in texts]
    csv.writer(file := io.StringIO(), delimiter=separator).writerows([["id", "path", "note"], *rows])
    assert [[item.id, "a.jpg", item.metadata["note"]] for item in load_manifest(file.getvalue())] == rows
