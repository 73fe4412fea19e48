"""Escaping of ids and metadata in the DOM, URLs and exports."""

import csv
import io
import json
import re

from playwright.sync_api import expect

from tests.support.images import FAST_OPTIONS, create_image

SPECIAL_CHARACTER_IDS = ["<b>x</b>.jpg", "=1+1", "a/b c/ü?#%.jpg", "写真/猫.png", "a&id=b+c,\"d'", "007", "a/../b"]
METADATA = {"<i>k</i>": "<img src=x onerror=alert(1)>", "=2+2": "@SUM(A1)", "note": "a;=1+1", "big": 2**62 + 1, "n": -5}


def unescape_cell(cell):
    """Remove the apostrophes that the CSV export inserts to prevent formula injection."""
    return re.sub(r"(^|[;\r\n])'", r"\1", cell)


def test_special_characters_in_ids_and_metadata_round_trip_through_page_and_exports(session, stack, collection):
    files = {image_id: create_image(seed) for seed, image_id in enumerate(["plain.jpg", *SPECIAL_CHARACTER_IDS])}
    stack.index_images(collection, files, **FAST_OPTIONS)
    session.open_route(collection=collection)
    for image_id in SPECIAL_CHARACTER_IDS:
        session.get_button(f"Details of {image_id}").click()
        session.expect_heading(image_id)
        assert session.download_file("Download") == files[image_id]
        with session.expect_search():
            session.get_button("Find similar").click()
        assert session.query["id"] == image_id
        session.page.go_back()

    session.get_button("Details of =1+1").click()
    session.get_button("Edit the metadata").click()
    session.dialog.get_by_role("textbox").fill(json.dumps(METADATA))
    session.get_button("Save").click()
    expect(session.dialog.locator("section dd")).to_have_text([str(value) for value in METADATA.values()])
    session.get_button("Close").click()

    with session.expect_search():
        session.get_link("Search by plain.jpg").click()
    session.get_button("Export").click()
    exported = json.loads(session.download_file("JSON"))["results"]
    assert {match["id"]: match["metadata"] for match in exported} == {key: {} for key in SPECIAL_CHARACTER_IDS} | {
        "=1+1": METADATA
    }
    session.get_button("Export").click()
    csv_text = session.download_file("CSV, for a spreadsheet").decode("utf-8-sig")
    rows = {row["id"]: row for row in csv.DictReader(io.StringIO(csv_text))}
    assert [unescape_cell(cell) for cell in rows] == session.ids
    assert "'007" in rows
    cells = [rows["'=1+1"][f"metadata.{name}"] for name in ("=2+2", "note", "big", "n")]
    assert cells == ["'@SUM(A1)", "a;'=1+1", f"'{2**62 + 1}", "-5"]

    with session.expect_search():
        session.open_route(collection=collection, id="plain.jpg", right=SPECIAL_CHARACTER_IDS[:-1])
    with session.expect_search():
        session.get_button(f"Mark {SPECIAL_CHARACTER_IDS[-1]} as right").click()
    assert session.query["positive"] == SPECIAL_CHARACTER_IDS


def test_metadata_edit_patches_only_changed_keys(session, stack, collection):
    path = f"/v1/collections/{collection}/images/cat.jpg"
    stack.index_images(collection, {"cat.jpg": create_image(0)}, **FAST_OPTIONS)
    stack.http.patch(path, json={"metadata": {"gone": 1, "size": {"eu": 42, "uk": 8}, "stock": 5}})
    session.open_route(collection=collection, open="cat.jpg")
    session.get_button("Edit the metadata").click()
    stack.http.patch(path, json={"metadata": {"stock": 4}})
    session.dialog.get_by_role("textbox").fill("{size")
    session.get_button("Save").click()
    expect(session.dialog.get_by_role("alert")).to_contain_text("not valid JSON")
    session.dialog.get_by_role("textbox").fill('{"size": {"eu": 43}, "stock": 5}')
    session.get_button("Save").click()
    expect(session.get_button("Edit the metadata")).to_be_focused()
    assert stack.http.get(path).json()["metadata"] == {"size": {"eu": 43}, "stock": 4}


def test_dot_segment_id_is_rejected_before_request(session, sample_collection):
    session.open_route(collection=sample_collection, open="..")
    expect(session.dialog).to_contain_text("is not a name or an id")
    expect(session.get_button("Delete")).to_have_count(0)
