"""Search by text, and the reindex that adds it."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.browser_session import PHONE
from tests.support.images import FAST_OPTIONS, create_image


def create_secret(stack, role):
    return stack.http.post("/v1/keys", json={"role": role}).raise_for_status().json()["secret"]


def test_text_starts_feedback_session_that_survives_navigation(create_session, session, stack, sample_collection):
    session.open_route(collection=sample_collection, filter='{"price": {"gte": 1}}')
    with session.expect_search():
        session.submit_text("a cat")
    assert (session.ids[0], len(session.ids)) == ("chelsea.jpg", 4)
    expect(session.page.get_by_label("Best match")).to_be_checked()
    expect(session.page.get_by_role("radio")).to_have_count(2)
    for button_name in ("Mark rocket.jpg as wrong", "Mark chelsea.jpg as right"):
        with session.expect_search():
            session.get_button(button_name).click()
    labeled_query, labeled_ids = session.query, session.ids
    assert (labeled_query["text"], labeled_query["positive"]) == ("a cat", ["chelsea.jpg"])
    region_count = sum(
        (match["box"]["width"], match["box"]["height"]) != (match["width"], match["height"])
        for match in session.matches
    )
    expect(session.results.locator("rect.line")).to_have_count(region_count)

    search_session = create_session(key=create_secret(stack, "search"))
    with search_session.expect_search():
        search_session.page.goto(session.page.url)
    assert (search_session.query, search_session.ids) == (labeled_query, labeled_ids)
    expect(search_session.search_field).to_have_value("a cat")

    with session.expect_search():
        session.submit_text("a rocket")
    assert (session.ids[0], session.query["positive"]) == ("rocket.jpg", [])
    expect(session.page).to_have_title("a rocket · Lookalike")
    for navigate in (session.get_button("Undo").click, session.page.reload):
        with session.expect_search():
            navigate()
        assert session.query == labeled_query
        expect(session.search_field).to_have_value("a cat")
    with session.expect_search():
        session.page.go_back()
    assert (session.query["positive"], session.query["negative"]) == ([], ["rocket.jpg"])


def test_typed_text_triggers_no_shortcut_and_stays_text(create_session, stack, sample_collection):
    session, text = create_session(key=create_secret(stack, "search")), '=1+1 <b>sunny</b> &id=x#%20 "cup"'
    session.open_route(collection=sample_collection)
    with session.expect_search():
        session.submit_text("coffee")
    expect(session.search_field).to_be_focused()
    with session.expect_search():
        session.get_button("Mark rocket.jpg as wrong").click()
    url = session.page.url
    session.search_field.clear()
    session.results.first.hover()
    session.page.keyboard.type(text)
    assert session.page.url == url
    with session.expect_search():
        session.press_keys("ArrowDown", "Enter")
    with session.expect_search():
        session.page.reload()
    session.expect_heading(f"“{text}”")
    session.get_button("Export").click()
    assert json.loads(session.download_file("JSON"))["query"]["text"] == text
    session.get_button("Export").click()
    assert b"=1+1" not in session.download_file("CSV, for a spreadsheet")


def test_min_score_and_method_are_cleared_when_they_no_longer_apply(session, sample_collection):
    def set_min_score():
        session.page.get_by_label("Least score").fill("-0.5")
        with session.expect_search():
            session.press_keys("Tab")
        assert session.query["min_score"] == -0.5

    with session.expect_search():
        session.open_route(collection=sample_collection, id="coffee.jpg", method="regions", min_score="0.01")
    assert (session.query["method"], session.query["min_score"]) == ("regions", 0.01)
    with session.expect_search():
        session.submit_text("a cat")
    assert session.query.keys() & {"id", "text", "method", "min_score"} == {"id", "text"}
    for control, expected_keys in [
        (session.get_button("Remove the example"), {"text"}),
        (session.get_button("Mark rocket.jpg as wrong"), {"text"}),
        (session.get_link("Search by chelsea.jpg"), {"id"}),
    ]:
        expect(control).to_be_visible()
        session.page.locator(".sidebar details").evaluate("details => { details.open = true }")
        set_min_score()
        with session.expect_search():
            control.click()
        assert session.query.keys() & {"id", "text", "min_score"} == expected_keys
    expect(session.search_field).to_have_value("")


def test_invalid_text_shows_error_by_field_and_is_kept(session, sample_collection):
    session.open_route(collection=sample_collection)
    for text, message in [
        ("  ", "Type a few words"),
        ("a" * 2001, "too long"),
        ("猫", "reads only English"),
        ("cat " * 100 + "cat", "too long"),
        ("\u200b", "Type a few words"),
    ]:
        session.submit_text(text)
        expect(session.field_error).to_contain_text(message)
        expect(session.search_field).to_have_value(text)
    session.open_route(collection=sample_collection, text="a" * 2001)
    expect(session.field_error).to_contain_text("too long")
    with session.expect_search():
        session.submit_text("a cat")
    expect(session.field_error).to_be_hidden()
    session.expect_console_error("422")


def test_admin_reindex_reports_failure_then_adds_text_search(create_session, stack, collection, tmp_path):
    stack.index_images(collection, {"uploaded.jpg": create_image(0)}, **FAST_OPTIONS)
    (path := tmp_path / "linked.jpg").write_bytes(create_image(1))
    references = {"images": [{"id": "linked.jpg", "path": str(path)}]}
    stack.http.post(f"/v1/collections/{collection}/images", json=references).raise_for_status()
    stack.wait_until_indexed(collection)
    path.unlink()

    write_session = create_session(key=create_secret(stack, "write"))
    write_session.open_route(collection=collection, text="a cat")
    expect(write_session.field_error).to_contain_text("A reindex adds text search. Ask an admin")
    write_session.expect_console_error("409")

    session = create_session(device=PHONE)

    def start_reindex():
        session.submit_text("a cat")
        session.get_button("Add text search").click()
        session.get_button("Start the reindex").click()
        expect(session.page.get_by_role("progressbar", name="Reindex progress")).to_be_visible()

    session.open_route(collection=collection)
    start_reindex()
    session.page.reload()
    expect(session.page.get_by_role("alert")).to_contain_text("linked.jpg")
    assert session.get_axe_violations() == []
    session.get_button("Dismiss").click()
    path.write_bytes(create_image(1))
    start_reindex()
    expect(session.page.get_by_role("status")).to_contain_text("can be searched by text")
    with session.expect_search():
        session.get_button("Search by these words").click()
    assert (session.query["text"], len(session.ids)) == ("a cat", 2)


@pytest.mark.parametrize(("is_multilingual", "expected_model"), [(False, "clip"), (True, "siglip2")])
def test_create_dialog_sets_text_model(session, stack, collection, is_multilingual, expected_model):
    session.mock_collection_list(collection)
    session.open_route()
    session.get_button("New collection").click()
    session.dialog.get_by_role("textbox", name="Name").fill(collection)
    session.dialog.get_by_label("Multilingual").set_checked(is_multilingual)
    session.get_button("Create").click()
    session.expect_heading("No images yet")
    assert stack.http.get(f"/v1/collections/{collection}").json()["model"] == expected_model
