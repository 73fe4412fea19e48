"""Sources, file fields and frames."""

import csv
import io
import os

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.exif import create_photo
from tests.support.images import FAST_OPTIONS, create_image

PAGE_SIZES = [(320, 240), (300, 400), (480, 360)]


def create_document(image_format):
    """Return a file with a page for each of `PAGE_SIZES`. Page `index` shows `create_image(10 + index)`."""
    pages = [Image.open(io.BytesIO(create_image(10 + index))).resize(size) for index, size in enumerate(PAGE_SIZES)]
    pages[0].save(file := io.BytesIO(), image_format, save_all=True, append_images=pages[1:])
    return file.getvalue()


@pytest.fixture
def source_directory(tmp_path):
    files = {
        "late.jpg": create_photo(1, "2022:02:15 23:30:05"),
        "early.jpg": create_photo(2, "2022:02:16 00:10:00"),
        "scan.tif": create_document("TIFF"),
        "<b>broken.jpg": b"words",
    }
    (directory := tmp_path / "library").mkdir()
    for name, data in files.items():
        (directory / name).write_bytes(data)
        # A scan defers a file that was modified within LOOKALIKE_SOURCE_SETTLE_S.
        os.utime(directory / name, (0, 0))
    return directory


def expect_tile_ids(session, image_ids):
    expect(session.tiles).to_have_count(len(image_ids))
    for index, image_id in enumerate(image_ids):
        expect(session.tiles.nth(index).get_by_role("link")).to_have_accessible_name(f"Search by {image_id}")


def test_added_source_is_scanned_filtered_by_date_and_searched_by_page(
    create_session, stack, collection, source_directory
):
    session = create_session(timezone_id="Asia/Tokyo", locale="en-GB")
    stack.index_images(collection, {}, **FAST_OPTIONS)
    session.open_route(collection=collection)
    session.get_link("Sources").click()
    session.get_button("Add a source").click()
    session.dialog.get_by_label("Name").fill("library")
    session.dialog.get_by_label("Folder or bucket").fill(str(source_directory))
    session.get_button("Add and scan").click()
    card = session.page.get_by_role("list", name="Sources")
    expect(card).to_contain_text("4 files")
    card.get_by_text("1 file could not be added").click()
    expect(card.get_by_text("<b>broken.jpg", exact=True)).to_be_visible()

    session.get_link("Images").click()
    session.page.get_by_label("Sort by").select_option("Taken, oldest first")
    expect_tile_ids(session, ["late.jpg", "early.jpg", "scan.tif"])
    session.get_button("Filter").click()
    session.dialog.get_by_label("Filter by").select_option("Date taken")
    session.dialog.get_by_label("Day").fill("2022-02-15")
    session.get_button("Apply").click()
    expect_tile_ids(session, ["late.jpg"])
    session.get_button("Details of late.jpg").click()
    for text in ("15 Feb 2022, 23:30", "X100", "JPEG"):
        expect(session.dialog).to_contain_text(text)
    session.get_button("Close").click()
    session.get_button("Remove the filter date taken is 2022-02-15").click()

    file_payload = {"name": "page.png", "mimeType": "image/png", "buffer": create_image(12)}
    with session.expect_search():
        session.choose_files(session.get_button("Search by a picture"), file_payload)
    expect(session.results.first).to_contain_text("Page 3")
    session.get_button("Export").click()
    first_row = next(csv.DictReader(io.StringIO(session.download_file("CSV, for a spreadsheet").decode("utf-8-sig"))))
    assert (first_row["id"], first_row["frame"]) == ("scan.tif", "2")
    session.get_button("Details of scan.tif").click()
    expect(session.dialog.get_by_role("spinbutton")).to_have_value("3")
    expect(session.dialog).to_contain_text("480 × 360 pixels")
    assert session.get_axe_violations() == []
    session.get_button("Previous page").click()
    expect(session.dialog).to_contain_text("300 × 400 pixels")
    with session.expect_search():
        session.page.reload()
    expect(session.dialog).to_contain_text("300 × 400 pixels")
    session.get_button("Draw a box").last.click()
    with session.expect_search():
        session.get_button("Find this part").click()
    assert (session.query["frame"], session.query["box"]) == (1, {"x": 75, "y": 100, "width": 150, "height": 200})
    session.expect_heading("scan.tif, page 2")


def test_dropped_pdf_is_searched_by_page_and_label_keeps_frame(session, stack, collection, tmp_path):
    stack.index_images(collection, {"scan.tif": create_document("TIFF"), "a.png": create_image(1)}, **FAST_OPTIONS)
    (tmp_path / "report.pdf").write_bytes(create_document("PDF"))
    session.open_route(collection=collection)
    expect(session.tiles.first).to_be_visible()
    with session.expect_search():
        session.drop_files([tmp_path / "report.pdf"], zone_heading="Search by this picture")
    with session.expect_search():
        session.get_button("Next page").click()
    assert (session.ids[0], session.matches[0]["frame"]) == ("scan.tif", 1)
    with session.expect_search():
        session.get_button("Mark scan.tif as right").click()
    with session.expect_search():
        session.page.reload()
    assert "right=scan.tif%09%091" in session.page.url
    expect(session.get_button("scan.tif, page 2 is marked right. Remove the mark")).to_be_visible()


def test_refused_prune_is_explained_and_needs_confirmation(create_session, stack, collection, source_directory):
    path = f"/v1/collections/{collection}"
    stack.index_images(collection, {}, **FAST_OPTIONS)
    options = {"path": str(source_directory), "prune": True, "interval_s": None}
    stack.http.put(f"{path}/sources/library", json=options).raise_for_status()
    session = create_session()
    session.open_route(collection=collection, view="sources")
    card = session.page.get_by_role("list", name="Sources")
    expect(card).to_contain_text("4 files")
    for file in source_directory.iterdir():
        file.unlink()
    session.get_button("Scan now: library").click()
    expect(card).to_contain_text("the source is empty")
    assert stack.http.get(path).json()["counts"]["ready"] == 3
    session.get_button("The files are really gone").click()
    session.confirm_deletion()
    expect(card).to_contain_text("4 deleted")
    session.get_button("Delete the source library").click()
    session.confirm_deletion()
    session.expect_heading("No sources yet")
