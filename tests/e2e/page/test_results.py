"""The results of a search: shortcuts, the least score, shared links, history, exports and low viewports."""

import csv
import io
import json
import uuid

import pytest
from playwright.sync_api import expect

from lookalike.cli.spreadsheets import escape_spreadsheet_text
from tests.support.browser_session import PHONE
from tests.support.images import create_image

CONVERTIBLE_IDS = ["MARCH1", "=1+1", "1-Mar", "sept 2", "5pm", "1e5", "٤٢", "TRUE", "a;@b", "'x", "Mars", "2024-05-01T"]


@pytest.fixture(scope="module")
def gallery(stack):
    """The name of a collection with the image `example` and 40 others, which include `CONVERTIBLE_IDS`."""
    name = f"results-{uuid.uuid4().hex[:6]}"
    ids = ["example", *CONVERTIBLE_IDS, *(f"image-{index}" for index in range(40 - len(CONVERTIBLE_IDS)))]
    files = {image_id: create_image(seed) for seed, image_id in enumerate(ids)}
    stack.index_images(name, files, descriptors=["wavelet", "sectors"])
    return name


def open_search(session, collection, **route):
    with session.expect_search():
        session.open_route(collection=collection, id="example", **route)


def test_shortcuts_apply_to_results_after_click_on_other_controls(session, gallery):
    open_search(session, gallery, method="sectors", wrong="image-0", filter='{"sold": null}')
    for control in (
        session.get_button("Undo"),
        session.get_button("Remove the filter sold is null"),
        session.page.get_by_text("Colour and texture"),
    ):
        with session.expect_search():
            control.click()
        method, first_id = session.query["method"], session.ids[0]
        with session.expect_search():
            session.press_keys("n")
        assert session.query["negative"][-1] == first_id
        with session.expect_search():
            session.get_button("Undo").click()
        session.press_keys("ArrowDown", "ArrowRight", "ArrowLeft")
        expect(session.get_link(f"Search by {first_id}")).to_be_focused()
        with session.expect_search():
            session.press_keys("y")
        assert (session.query["positive"][-1], session.query["method"]) == (first_id, method)

    with session.expect_search():
        session.page.get_by_text("Colour layout").click()
    session.press_keys("ArrowDown")
    expect(session.results.first.get_by_role("link")).to_be_focused()
    session.get_button("Filter").click()
    session.dialog.get_by_role("button", name="Apply").focus()
    labeled_url = session.page.url
    session.press_keys("y", "Escape")
    session.search_field.press("n")
    assert session.page.url == labeled_url


def test_min_score_is_cleared_when_scale_changes_and_named_when_nothing_passes(session, gallery):
    open_search(session, gallery, method="wavelet", min_score="-9")
    for control in (
        session.get_button("Mark image-1 as right"),
        session.page.get_by_text("Colour layout"),
        session.get_button("Draw a box"),
    ):
        with session.expect_search():
            control.click()
        assert "min_score" not in session.query
        expect(session.page.get_by_text("The least score of -9 was cleared")).to_be_visible()
        with session.expect_search():
            session.get_button("Undo").click()
        assert session.query["min_score"] == -9

    open_search(session, gallery, min_score="9", filter='{"sold": null}')
    session.expect_heading("No match passes the filter and scores that high")
    with session.expect_search():
        session.get_button("Remove the least score").click()
    assert len(session.ids) == 40


def test_search_key_opens_shared_link_with_box_and_details(create_session, stack, gallery):
    session = create_session(key=stack.http.post("/v1/keys", json={"role": "search"}).json()["secret"])
    session.open_route(collection=gallery, id="example", box="8,8,32,24", open="image-1")
    expect(session.get_button("Right")).to_be_visible()
    session.get_button("Close").click()
    expect(session.page.get_by_role("application", name="Box of 32 × 24 at 8, 8")).to_be_visible()
    with session.expect_search():
        session.drag_box((0.75, 0.75), (1.1, 1.1))
    assert session.query["box"] == {"x": 48, "y": 36, "width": 16, "height": 12}
    session.open_route(collection=gallery, open="image-2")
    expect(session.get_button("Find similar")).to_be_visible()
    session.open_route(collection=gallery, view="duplicates")
    expect(session.page.get_by_role("alert")).to_contain_text("Your key can only search")


def test_back_restores_scroll_position_and_focus(session, gallery):
    open_search(session, gallery)
    link = session.get_link(f"Search by {session.ids[30]}")
    link.scroll_into_view_if_needed()
    link.hover()
    expected_offset = session.page.evaluate("scrollY")
    assert expected_offset > 500
    with session.expect_search():
        link.click()
    assert session.page.evaluate("scrollY") == 0
    session.page.mouse.move(0, 0)
    with session.expect_search():
        session.page.go_back()
    assert session.page.evaluate("scrollY") == expected_offset
    expect(link).to_be_focused()


def test_export_waits_for_pending_search_and_escapes_ids_as_command_does(session, gallery):
    open_search(session, gallery, method="wavelet")
    stale_ids, pending_routes = session.ids, []
    session.page.route("**/search", lambda route: pending_routes.append(route), times=1)
    with session.page.expect_download() as download_info, session.expect_search():
        session.page.get_by_text("Colour layout").click()
        session.get_button("Export").click()
        session.get_button("JSON").click()
        pending_routes[0].continue_()
    exported = json.loads(download_info.value.path().read_bytes())
    assert exported["query"]["method"] == "sectors"
    assert [match["id"] for match in exported["results"]] == session.ids != stale_ids

    session.get_button("Export").click()
    rows = csv.DictReader(io.StringIO(session.download_file("CSV, for a spreadsheet").decode("utf-8-sig")))
    cells = [row["id"] for row in rows]
    assert cells == [escape_spreadsheet_text(image_id) for image_id in session.ids]
    assert {"'MARCH1", "'=1+1", "Mars"} <= set(cells)


@pytest.mark.parametrize(("width", "height"), [(667, 320), (844, 340)])
def test_results_fill_phone_in_landscape(create_session, gallery, width, height):
    session = create_session(device=PHONE | {"viewport": {"width": width, "height": height}})
    open_search(session, gallery, right="image-1", filter='{"sold": null}')
    expect(session.results.first).to_be_in_viewport(ratio=0.4)
    session.page.evaluate("scrollTo(0, 600)")
    covered_offsets = session.page.evaluate("""() => Array.from({length: innerHeight}, (_, y) => y).filter(
        (y) => !document.elementFromPoint(innerWidth - 60, y).closest(".results"))""")
    assert covered_offsets == []
    assert session.page.evaluate("document.documentElement.scrollWidth") <= width


def test_stale_link_is_explained_and_recoverable(session, gallery):
    for route, button_name in [
        ({"method": "regions"}, "Use the usual method"),
        ({"box": "0,0,900,900"}, "Remove the boxes"),
        ({"right": "image-1\t\t4"}, "Search without that page"),
    ]:
        session.open_route(collection=gallery, id="example", **route)
        expect(session.get_button(button_name)).to_be_visible()
        expect(session.page.get_by_role("main").get_by_role("alert")).not_to_contain_text("`")
        with session.expect_search():
            session.get_button(button_name).click()
        assert len(session.ids) == 40
    session.expect_console_error("422")
    session.expect_console_error("404")  # The thumbnail of the labeled frame.
