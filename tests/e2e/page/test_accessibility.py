"""Accessibility and viewport fit of every view."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser_session import DESKTOP, PHONE


def visit_views(session, key, sample_collection):
    """Open each view in sequence and yield its name."""
    session.open_route(collection=sample_collection)
    session.expect_heading("Sign in")
    yield "sign-in"
    session.page.get_by_label("API key").fill(key)
    session.get_button("Sign in").click()
    expect(session.tiles.first).to_be_visible()
    yield "images"
    session.get_button("Filter").click()
    yield "filter"
    session.dialog.get_by_label("Filter by").select_option("Date taken")
    yield "date-filter"
    session.get_button("Close").click()
    session.page.get_by_role("link", name="Failed").click()
    expect(session.get_button("Retry half.jpg")).to_be_visible()
    session.get_button("Add").click()
    session.choose_files(
        session.get_button("Add pictures"), {"name": "notes.jpg", "mimeType": "image/jpeg", "buffer": b"words"}
    )
    expect(session.get_button("Retry notes.jpg")).to_be_visible()
    yield "failures"
    session.get_button("Dismiss").click()
    with session.expect_search():
        label_parameters = {"right": "copies/small.jpg", "wrong": "chelsea.jpg", "filter": '{"shelf": {"not": "top"}}'}
        session.open_route(collection=sample_collection, id="astronaut.jpg", box="130,20,200,220", **label_parameters)
    yield "search"
    session.get_button("Details of coffee.jpg").click()
    expect(session.get_button("Edit the metadata")).to_be_visible()
    yield "details"
    session.get_button("Close").click()
    session.get_button("Save as a watch").click()
    yield "save-as-watch"
    with session.expect_search():
        session.open_route(collection=sample_collection, text="a cat", wrong="coffee.jpg")
    yield "text"
    with session.expect_search():
        session.open_route(collection=sample_collection, id="coffee.jpg", text="a cat")
    yield "text-and-example"
    session.submit_text("猫")
    expect(session.field_error).to_be_visible()
    session.expect_console_error("422")
    yield "text-error"
    session.get_button("Add other languages").click()
    yield "reindex"
    with session.expect_search():
        session.open_route(collection=sample_collection, id="astronaut.jpg", method="copies")
    yield "copies"
    session.get_button("Compare copies/turned.jpg").click()
    yield "comparison"
    session.open_route(collection=sample_collection, view="duplicates")
    session.page.get_by_role("button", name=re.compile("Find duplicates|Look again")).click()
    expect(session.page.get_by_text("Best to keep").first).to_be_visible()
    yield "duplicates"
    session.get_button("Compare copies/turned.jpg").click()
    session.expect_heading("Compare with copies/turned.jpg")
    session.open_route(collection=sample_collection, view="sources")
    expect(session.page.get_by_text("Last scan")).to_be_visible()
    yield "sources"
    session.get_button("Add a source").click()
    yield "new-source"
    session.open_route(collection=sample_collection, view="watches")
    session.expect_heading("copies")
    yield "watches"
    session.get_link("Review: copies").click()
    expect(session.get_button("Confirm")).to_be_enabled()
    yield "review"
    session.mock_collection_list(sample_collection)
    session.open_route()
    expect(session.page.locator(".cover img")).to_have_count(4)
    yield "collections"
    session.get_button("New collection").click()
    session.page.get_by_text("Options").click()
    yield "new-collection"
    session.open_route(collection=sample_collection, id="coffee.jpg", filter='{"price": 99}')
    session.expect_heading("No match passes this filter")
    yield "empty"
    session.open_route(collection=sample_collection, id="gone.jpg")
    expect(session.get_link("Show the images")).to_be_visible()
    yield "error"
    session.expect_console_error("404")


@pytest.mark.parametrize(("device", "color_scheme"), [(DESKTOP, "light"), (PHONE, "dark")], ids=["desktop", "phone"])
def test_views_fit_viewport_and_have_no_axe_violations(
    create_session, stack, monitored_collection, device, color_scheme
):
    session, violations = create_session(key=None, device=device, color_scheme=color_scheme), []
    for view in visit_views(session, stack.key, monitored_collection):
        violations += [(view, *violation) for violation in session.get_axe_violations()]
        assert session.page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"], view
    assert violations == []
