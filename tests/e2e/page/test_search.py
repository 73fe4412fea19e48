"""The search view."""

import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.browser_session import PHONE

PASTE_SCRIPT = """(bytes) => {
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File([new Uint8Array(bytes)], "pasted.jpg", {type: "image/jpeg"}));
    document.body.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true}));
}"""


def test_search_url_restores_query_in_another_session(create_session, session, sample_collection):
    with session.expect_search():
        session.open_route(collection=sample_collection, id="astronaut.jpg", box="10,20,300,200", wrong="coffee.jpg")
    with session.expect_search():
        session.page.get_by_label("Colour layout").check()
    session.get_button("Details of rocket.jpg").click()
    expect(session.dialog.locator(".editable")).to_be_visible()
    session.drag_box((0.2, 0.2), (0.8, 0.8))
    with session.expect_search():
        session.get_button("Right").click()
    assert session.query["method"] == "sectors"
    assert session.query["positive"][0]["box"]["width"] == pytest.approx(0.6 * 640, abs=3)

    second_session = create_session()
    with second_session.expect_search():
        second_session.page.goto(session.page.url)
    assert (second_session.query, second_session.ids) == (session.query, session.ids)
    with second_session.expect_search():
        second_session.get_button("Undo").click()
    assert (second_session.query["positive"], second_session.query["negative"]) == ([], ["coffee.jpg"])


def test_touch_input_draws_moves_and_resizes_box(create_session, sample_collection):
    session = create_session(device=PHONE)
    cdp_session = session.page.context.new_cdp_session(session.page)

    def swipe_box(start, end):
        with session.expect_search():
            for event_type, points in [("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])]:
                touches = [session.get_image_point(*get_image_point) for get_image_point in points]
                cdp_session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touches})
        return [value / 512 for value in session.query["box"].values()]

    with session.expect_search():
        session.open_route(collection=sample_collection, id="astronaut.jpg")
    assert swipe_box((0.6, 0.6), (0.1, 0.1)) == pytest.approx([0.1, 0.1, 0.5, 0.5], abs=0.02)
    assert swipe_box((0.35, 0.35), (0.55, 1.2)) == pytest.approx([0.3, 0.5, 0.5, 0.5], abs=0.02)
    assert swipe_box((0.3, 0.5), (0.1, 0.2)) == pytest.approx([0.1, 0.2, 0.7, 0.8], abs=0.02)


def test_query_file_persists_across_reload_and_back_but_not_sessions(
    create_session, session, sample_collection, photos, tmp_path
):
    (tmp_path / "cat.jpg").write_bytes(photos["chelsea"])
    session.open_route(collection=sample_collection)
    expect(session.tiles.first).to_be_visible()
    with session.expect_search():
        session.drop_files([tmp_path / "cat.jpg"], zone_heading="Search by this picture")
    assert session.ids[0] == "chelsea.jpg"
    (tmp_path / "cat.jpg").unlink()
    with session.expect_search():
        session.page.evaluate(PASTE_SCRIPT, list(photos["coffee"]))
    with session.expect_search():
        session.page.reload()
    assert session.ids[0] == "coffee.jpg"
    with session.expect_search():
        session.page.go_back()
    assert session.ids[0] == "chelsea.jpg"

    second_session = create_session()
    second_session.page.goto(session.page.url)
    second_session.expect_heading("The picture is not in this browser")


def test_comparison_aligns_mirrored_and_rotated_copy_with_example(session, sample_collection):
    with session.expect_search():
        session.open_route(collection=sample_collection, id="copies/turned.jpg", method="copies")
    assert set(session.ids) == {"astronaut.jpg", "copies/same.jpg", "copies/small.jpg"}
    expect(session.results.locator("polygon.line")).to_have_count(3)
    session.get_button("Compare copies/small.jpg").click()
    session.dialog.evaluate("dialog => Promise.all([...dialog.querySelectorAll('img')].map(image => image.decode()))")
    screenshots = [frame.screenshot() for frame in session.dialog.locator(".frame").all()[:2]]
    example, aligned = (
        np.asarray(Image.open(io.BytesIO(screenshot)).convert("L").resize((64, 64))) for screenshot in screenshots
    )
    assert np.corrcoef(example.ravel(), aligned.ravel())[0, 1] > 0.95


def test_failed_search_shows_error_and_recovery_action(session, sample_collection):
    session.open_route(collection=sample_collection, id="coffee.jpg", filter='{"price": {"gte": "cheap"}}')
    expect(session.page.get_by_role("alert")).to_contain_text("price")
    with session.expect_search():
        session.get_button("Remove the filter").click()
    assert session.ids
    session.expect_console_error("422")

    session.page.route("**/search", lambda route: route.abort(), times=1)
    session.get_button("Mark rocket.jpg as wrong").click()
    expect(session.page.get_by_role("alert")).to_contain_text("did not answer")
    with session.expect_search():
        session.get_button("Try again").click()
    assert session.query["negative"] == ["rocket.jpg"]
    session.expect_console_error("ERR_FAILED")
