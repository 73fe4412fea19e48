"""The list of collections, unsaved edits, and changes by other tabs and users."""

import pytest
from playwright.sync_api import expect

from tests.support.browser_session import PHONE, BrowserSession
from tests.support.images import FAST_OPTIONS, create_image


@pytest.fixture
def images_path(stack, collection):
    """The API path of the images of `collection`, which are `a.png` and `b.png`."""
    stack.index_images(collection, {"a.png": create_image(1), "b.png": create_image(2)}, **FAST_OPTIONS)
    return f"/v1/collections/{collection}/images"


def edit_metadata(session, text):
    session.get_button("Edit the metadata").click()
    session.page.get_by_label("Metadata, as JSON").fill(text)


def test_second_tab_follows_sign_out_sign_in_and_revocation(create_session, stack, collection, images_path):
    key = stack.http.post("/v1/keys", json={"role": "write"}).json()
    first_tab = create_session(key=key["secret"])
    second_tab = BrowserSession(first_tab.page.context, stack.url)
    first_tab.open_route(collection=collection)
    second_tab.open_route(collection=collection, open="a.png")
    # Playwright accepts no confirmation of an unload here, so the edits must not cause one.
    second_tab.page.on("dialog", lambda dialog: dialog.dismiss())
    edit_metadata(second_tab, '{"unsaved": 1}')
    first_tab.get_button("Account").click()
    first_tab.get_button("Sign out").click()
    second_tab.expect_heading("Sign in")
    expect(second_tab.tiles).to_have_count(0)

    first_tab.page.get_by_label("API key").fill(key["secret"])
    first_tab.open_route(collection=collection)
    first_tab.get_button("Sign in").click()
    expect(second_tab.get_button("Edit the metadata")).to_be_visible()
    stack.http.delete(f"/v1/keys/{key['id']}").raise_for_status()
    second_tab.dispatch_focus()
    for tab in (first_tab, second_tab):
        tab.expect_heading("Sign in")
        assert [error for error in tab.errors if "401" not in error] == []
        tab.errors.clear()


def test_page_follows_edit_replacement_and_deletion_by_another_user(session, stack, collection, images_path):
    def patch_metadata(**metadata):
        stack.http.patch(f"{images_path}/a.png", json={"metadata": metadata}).raise_for_status()

    session.open_route(collection=collection, open="a.png")
    expect(session.get_button("Edit the metadata")).to_be_visible()
    patch_metadata(price=1)
    session.dispatch_focus()
    expect(session.dialog.locator("section dd")).to_have_text(["1"])
    edit_metadata(session, '{"price": 2}')
    patch_metadata(price=3, brand="acme")
    session.get_button("Save").click()
    expect(session.dialog).to_contain_text("Someone else has changed price since")
    session.get_button("Overwrite").click()
    expect(session.dialog.locator("section dd")).to_have_text(["2", "acme"])

    edit_metadata(session, '{"price": 4}')
    stack.http.delete(f"{images_path}/a.png").raise_for_status()
    session.dispatch_focus()
    session.expect_heading("This image has been deleted")
    session.get_button("Save").click()
    expect(session.dialog.locator("form").get_by_role("alert")).to_have_text(
        "There is no image “a.png”. It may have been deleted."
    )
    session.get_button("Close").click()
    session.get_button("Discard").click()
    expect(session.tiles).to_have_count(1)

    thumbnail = session.tiles.locator("img")
    expect(thumbnail).to_have_js_property("naturalWidth", 64)
    old_url = thumbnail.get_attribute("src")
    stack.index_images(collection, {"b.png": create_image(3)}, **FAST_OPTIONS)
    session.dispatch_focus()
    expect(thumbnail).not_to_have_attribute("src", old_url)

    stack.http.delete(f"/v1/collections/{collection}").raise_for_status()
    session.dispatch_focus()
    expect(session.page.get_by_role("alert")).to_contain_text(f"There is no collection “{collection}”. It may have")
    expect(session.get_link("All collections")).to_be_visible()
    session.expect_console_error("404")


def test_phone_shows_metadata_error_and_keeps_unsaved_edits(create_session, stack, collection, images_path):
    session = create_session(device=PHONE)
    session.open_route(collection=collection)
    session.get_button("Details of a.png").click()
    edit_metadata(session, '{"price": ')
    session.get_button("Save").click()
    expect(session.dialog.get_by_role("alert")).to_contain_text("not valid JSON")
    expect(session.dialog.get_by_role("alert")).to_be_in_viewport(ratio=1)

    editor = session.page.get_by_label("Metadata, as JSON")
    # Each second Esc closes the confirmation. A browser lets a page cancel only one close request in a row.
    for _ in range(3):
        session.press_keys("Escape")
        session.expect_heading("Discard your changes?")
        session.press_keys("Escape")
        expect(session.page.locator("dialog")).to_have_count(1)
    session.page.mouse.click(2, 2)
    session.get_button("Cancel").last.click()
    session.page.go_back()
    expect(session.page.get_by_role("status")).to_contain_text("are not saved")
    session.get_button("Details of a.png").click()
    expect(editor).to_have_value('{"price": ')

    session.press_keys("Escape")
    session.get_button("Discard").click()
    session.get_button("Details of a.png").click()
    expect(session.get_button("Edit the metadata")).to_be_visible()
    assert stack.http.get(f"{images_path}/a.png").json()["metadata"] == {}


def test_status_429_is_retried_or_explained(session, collection, images_path):
    def refuse_requests(url_pattern, retry_after_s, **options):
        problem = {"type": "urn:lookalike:rate-limit", "detail": "See Retry-After."}
        headers = {"Retry-After": str(retry_after_s)}
        session.page.route(
            url_pattern, lambda route: route.fulfill(status=429, headers=headers, json=problem), **options
        )

    refuse_requests("**/images?*", 1, times=1)
    session.open_route(collection=collection)
    expect(session.tiles).to_have_count(2)
    refuse_requests("**/images/a.png", 42)
    session.get_button("Details of a.png").click()
    expected = "Your key has reached its limit of requests per minute. Try again in 42 seconds."
    expect(session.dialog.get_by_role("alert")).to_contain_text(expected)
    session.expect_console_error("429")


def test_collections_are_paged_and_found_by_prefix(session, stack, collection):
    names = [f"{collection}-{index:02}" for index in range(50)]
    for name in names:
        stack.http.put(f"/v1/collections/{name}", json=FAST_OPTIONS).raise_for_status()
    list_urls = []
    session.page.on(
        "request",
        lambda request: request.url.partition("?")[0].endswith("/collections") and list_urls.append(request.url),
    )
    session.open_route()
    search_field, headings = session.page.get_by_label("Find a collection"), session.page.locator(".collection h2")
    search_field.fill(collection)
    expect(headings).to_have_text(names[:48])
    session.get_button("Show more").click()
    expect(headings).to_have_text(names)
    search_field.fill(f"{collection}-4")
    expect(headings).to_have_text(names[40:])
    session.get_button("New collection").click()
    session.dialog.get_by_label("Name").fill(names[0])
    session.get_button("Create").click()
    expect(session.dialog.get_by_role("alert")).to_contain_text("exists already")
    assert [url for url in list_urls if "limit=" not in url] == []
    for name in names:
        stack.http.delete(f"/v1/collections/{name}").raise_for_status()
