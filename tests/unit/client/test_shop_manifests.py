"""Manifests as shops export them: several images per product, inherited fields, prices and workbooks."""

import csv
import zipfile
from datetime import datetime

import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lookalike import Manifest
from lookalike.errors import InvalidError, TooLargeError

CDN = "https://cdn.test"


@pytest.fixture
def load_rows(tmp_path):
    """`load_rows(header, *rows)` writes a CSV file and returns its `Manifest`."""

    def write_and_load(*rows, **options):
        with (tmp_path / "shop.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        return Manifest(tmp_path / "shop.csv", **options)

    return write_and_load


def index_by_name(manifest):
    """Return the metadata of each image by its file name, which must be unique."""
    metadata_by_name = {str(item.picture).rpartition("/")[2].partition("?")[0]: item.metadata for item in manifest}
    assert len(metadata_by_name) == len(list(manifest))
    return metadata_by_name


@pytest.mark.parametrize(
    "header",
    [
        "Handle,Title,Variant SKU,Variant Price,Variant Compare At Price,Image Src,Image Position,Variant Image",
        "URL handle,Title,SKU,Price,Compare-at price,Product image URL,Image position,Variant image URL",
    ],
)
def test_shopify_rows_inherit_product_fields_but_not_another_variants(load_rows, header):
    handle, title, sku, price, old_price, _, position, _ = header = header.split(",")
    manifest = load_rows(
        header,
        ["tee", "Tee", "'007", "10.00", "15.00", f"{CDN}/front.jpg?v=1", 1, ""],
        ["tee", "", "'008", "12.00", "", "", "", f"{CDN}/blue.jpg"],
        ["tee", "", "'009", "13.00", "", "", "", ""],
        ["Tee", "", "", "", "", f"{CDN}/back.jpg", 2, ""],
        ["tee", "", "", "", "", f"{CDN}/blue.jpg", 3, ""],
        ["card", "Gift card", "", "5.00", "", "", "", ""],
    )
    product = {handle: "tee", title: "Tee", "product_id": "tee"}
    assert index_by_name(manifest) == {
        "front.jpg": product | {sku: "007", price: 10, old_price: 15, position: 1},
        "back.jpg": product | {handle: "Tee", sku: "007", price: 10, old_price: 15, position: 2},
        "blue.jpg": product | {sku: "008", price: 12, position: 3},
    }
    assert (manifest.listing.defects, len(manifest.warnings)) == ([], 1)


def test_woocommerce_variations_belong_to_their_parent(load_rows):
    images = index_by_name(
        load_rows(
            ["ID", "Type", "SKU", "Name", "Regular price", "Images", "Parent"],
            [46, "variation", "h-r", "Hoodie - Red", "45", f"{CDN}/red.jpg", "id:44"],
            [44, "variable", "h", "Hoodie", "", f"{CDN}/a.jpg, {CDN}/b.jpg", ""],
            [47, "variation", "h-b", "", "42", f"{CDN}/blue.jpg", "h"],
        )
    )
    assert {name: (row["product_id"], row["Name"], row["Regular price"]) for name, row in images.items()} == {
        "a.jpg": ("44", "Hoodie", 42),
        "b.jpg": ("44", "Hoodie", 42),
        "red.jpg": ("44", "Hoodie - Red", 45),
        "blue.jpg": ("44", "Hoodie", 42),
    }


def test_google_feed_has_same_items_as_text_xml_and_json(load_rows, tmp_path):
    urls = [f"{CDN}/{name}.jpg" for name in "abc"]
    expected = load_rows(
        ["id", "price", "item_group_id", "image_link", "additional_image_link", "additional_image_link"],
        ["007", "24.48 USD", "g", *urls],
    )
    (tmp_path / "feed.xml").write_text(
        '<rss xmlns:g="http://base.google.com/ns/1.0"><channel><item><g:id>007</g:id><g:price>24.48 USD</g:price>'
        "<g:item_group_id>g</g:item_group_id><g:shipping> <g:price>1 USD</g:price></g:shipping>"
        + "".join(f"<g:additional_image_link>{url}</g:additional_image_link>" for url in urls)
        + "</item></channel></rss>"
    )
    record = {"id": "007", "price": "24.48 USD", "item_group_id": "g", "images": urls}
    (tmp_path / "feed.json").write_text(str([record]).replace("'", '"'))
    metadata = {"id": "007", "price": 24.48, "price_currency": "USD", "item_group_id": "g", "product_id": "g"}
    assert list(index_by_name(expected).values()) == [metadata] * 3
    for name in ("feed.xml", "feed.json"):
        assert [(item.id, item.metadata) for item in Manifest(tmp_path / name)] == [
            (item.id, item.metadata) for item in expected
        ]


def test_single_picture_column_retains_row_ids(load_rows):
    rows = [["id", "image_link", "additional_image_link"], ["7", f"{CDN}/w_1,h_2/a.jpg", f"{CDN}/b.jpg"]]
    manifest = load_rows(*rows, columns={"image_link": "picture"})
    assert [(item.id, item.picture) for item in manifest] == [("7", f"{CDN}/w_1,h_2/a.jpg")]
    assert "additional_image_link=pictures" in manifest.warnings[0]


def test_row_without_key_continues_product_only_if_it_has_only_images(load_rows):
    rows = [["7", "Cup", "a.jpg; b, c.png", "n/a"], ["", "", "", "d.jpg"], ["", "Hat", "e.jpg", "#REF!"]]
    error, *items = manifest = load_rows(["sku", "name", "Photo 1", "Photo 2"], *rows)
    assert [(item.picture.name, item.metadata["name"], item.metadata["product_id"]) for item in items] == [
        ("a.jpg", "Cup", "7"),
        ("b, c.png", "Cup", "7"),
        ("d.jpg", "Cup", "7"),
        ("e.jpg", "Hat", "e.jpg"),
    ]
    assert manifest.listing.defects == [error.error]


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data(), st.sampled_from([",", ", ", ";", "|", " ", "\n"]))
def test_image_ids_survive_reordering_and_removal(load_rows, data, separator):
    urls = [
        f"{CDN}/upload/w_300,h_200,c_fill/a.jpg",
        f"{CDN}/upload/w_600,h_400,c_fill/a.jpg",
        f"{CDN}/fetch/q_auto,f_auto/https://shop.test/a.jpg",
        f"{CDN}/image.php?id=1,2;3",
        f"{CDN}/image.php?id=4",
    ]
    all_ids = {item.picture: item.id for item in load_rows(["sku", "images"], ["p", separator.join(urls)])}
    assert (list(all_ids), len(set(all_ids.values()))) == (urls, len(urls))
    first_url, *other_urls = data.draw(st.lists(st.sampled_from(urls), min_size=1))
    manifest = load_rows(["sku", "image", "gallery_images"], ["p", first_url, separator.join(other_urls)])
    assert {item.picture: item.id for item in manifest} == {url: all_ids[url] for url in (first_url, *other_urls)}


def test_image_id_ignores_shopify_cache_parameter(load_rows):
    [first], [second] = (load_rows(["Handle", "Image Src"], ["p", f"{CDN}/a.jpg?v={time}"]) for time in (1, 2))
    assert first.id == second.id


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["24.48 USD", "1299 EUR"], [(24.48, "USD"), (1299, "EUR")]),
        (["$1,299.00", "-$5", "3"], [(1299, "$"), (-5, "$"), (3, None)]),
        (["19,90 €", "EUR 1.299,00", "5,- €"], [(19.9, "EUR"), (1299, "EUR"), (5, "EUR")]),
        (["$1,299.00 CAD", "R$ 19,90", "CHF 1'299.50"], [(1299, "CAD"), (19.9, "BRL"), (1299.5, "CHF")]),
    ],
)
def test_price_becomes_amount_and_currency(load_rows, cells, expected):
    manifest = load_rows(["path", "price"], *enumerate(cells))
    assert [(item.metadata["price"], item.metadata.get("price_currency")) for item in manifest] == expected


def test_ambiguous_price_raises(load_rows):
    with pytest.raises(InvalidError, match=r"may be 1299 or 1\.299"):
        load_rows(["path", "price"], ["a", "1,299 EUR"])


def test_workbook_cells_are_read_as_displayed(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "shop.xlsx") as workbook:
        workbook.add_worksheet("Notes").write("A1", "Read me")
        sheet = workbook.add_worksheet("Products")
        code, day, euro = (workbook.add_format({"num_format": text}) for text in ("00000", "d/m/yy", "0.00 [$€-407]"))
        sheet.write("A1", "Spring range")
        sheet.write_row("A3", ["id", "url", "price", "since", "weight"])
        sheet.write("A4", 731, code)
        sheet.write_column("A5", [4006381333931, 12.0])
        sheet.write_url("B4", f"{CDN}/a.jpg", string="Photo")
        sheet.write_formula("B5", f'=HYPERLINK("{CDN}/b.jpg","Photo")', value="Photo")
        sheet.write_formula("B6", f'="{CDN}/"&"c.jpg"', value=f"{CDN}/c.jpg")
        sheet.write_formula("C4", "=0.1+0.2", euro, 0.1 + 0.2)
        sheet.write_formula("C5", "=1/0", None, "#DIV/0!")
        sheet.write_datetime("D4", datetime.fromisoformat("2024-02-01"), day)
        sheet.write("E4", 1.234)
        sheet.write_blank("XFD1048576", None, euro)
    first_metadata = {"price": 0.3, "price_currency": "EUR", "since": "2024-02-01", "weight": 1.234}
    assert [(item.id, item.picture, item.metadata) for item in Manifest(path)] == [
        ("00731", f"{CDN}/a.jpg", first_metadata),
        ("4006381333931", f"{CDN}/b.jpg", {}),
        ("12", f"{CDN}/c.jpg", {}),
    ]


def test_workbook_with_several_image_sheets_requires_a_name(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "shop.xlsx") as workbook:
        for name in ("Shoes", "Hats", "Old", "Rounded", "Unsaved"):
            (sheet := workbook.add_worksheet(name)).write_row("A1", ["id", "path"])
            sheet.write_row("A2", [12345678901234567 if name == "Rounded" else name, "a.jpg"])
            if name not in {"Shoes", "Hats"}:
                sheet.hide()
        sheet.write_formula("B2", "=A2", value="")
    assert [item.id for item in Manifest(path, sheet="hats")] == ["Hats"]
    for sheet_name, expected_message in [
        (None, "'Shoes', 'Hats'. Choose one with --sheet"),
        ("Caps", "The sheets are Shoes"),
        ("Rounded", "rounded"),
        ("Unsaved", "line 2: the formula in the column 'path' has no saved value"),
    ]:
        with pytest.raises(InvalidError, match=expected_message):
            Manifest(path, sheet=sheet_name)


def test_zip_bomb_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "shop.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 20_000_000)
    with pytest.raises(TooLargeError, match="zip bomb"):
        Manifest(path)


@pytest.mark.parametrize(
    ("name", "data", "expected_message"),
    [
        ("shop.ods", b"PK\x03\x04", "Save it as .xlsx"),
        ("encrypted.xlsx", b"\xd0\xcf\x11\xe0\xa1", "without a password"),
        ("shop.xlsx", b"PK\x03\x04\x14", "damaged or truncated"),
        ("feed.xml", b"<rss><item>", "truncated"),
        ("sidecar.xml", b"<xmp/>", "not an RSS or Atom"),
    ],
)
def test_unreadable_file_raises_with_cause(tmp_path, name, data, expected_message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InvalidError, match=expected_message):
        Manifest(tmp_path / name)
