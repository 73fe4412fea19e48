"""Keyboard navigation and shortcuts."""

import re

from playwright.sync_api import expect


def test_keyboard_input_searches_edits_box_labels_and_undoes(session, sample_collection):
    session.open_route(collection=sample_collection)
    expect(session.tiles.first).to_be_visible()
    session.press_keys("Tab", "Enter", "ArrowRight", "ArrowLeft", "i")
    session.expect_heading("astronaut.jpg")
    session.press_keys("Escape")
    expect(session.get_link("Search by astronaut.jpg")).to_be_focused()
    expect(session.page).not_to_have_url(re.compile("open="))
    for keys in (["Enter"], ["Tab", "Tab", "Tab", "Enter"], ["ArrowLeft"], ["Shift+ArrowDown"]):
        with session.expect_search():
            session.press_keys(*keys)
    assert session.query["box"] == {"x": 107, "y": 128, "width": 256, "height": 277}

    with session.expect_search():
        session.page.reload()
    session.press_keys("ArrowDown", "ArrowRight")
    second_id = session.ids[1]
    with session.expect_search():
        session.press_keys("y")
    next_id = session.ids[1]
    with session.expect_search():
        session.press_keys("n")
    assert (session.query["positive"], session.query["negative"]) == ([second_id], [next_id])
    with session.expect_search():
        session.press_keys("Control+z")
    assert (session.query["positive"], session.query["negative"]) == ([second_id], [])


def test_label_shortcuts_advance_from_hovered_result_while_search_is_pending(session, sample_collection):
    with session.expect_search():
        session.open_route(collection=sample_collection, id="coffee.jpg")
    _, first_id, second_id, third_id, *_ = session.ids
    session.results.nth(1).hover()
    pending_routes = []
    session.page.route("**/search", lambda route: pending_routes.append(route), times=2)
    for key in "yn":
        with session.page.expect_request("**/search"):
            session.press_keys(key)
    with session.expect_search():
        session.press_keys("y")
    assert (session.query["positive"], session.query["negative"]) == ([first_id, third_id], [second_id])
