"""Sign-in, sign-out, API key roles, and the management of keys and webhooks."""

from datetime import datetime

from playwright.sync_api import expect

from lookalike.launcher.polling import wait_until
from tests.support.http_server import run_http_server
from tests.support.images import FAST_OPTIONS, create_image


def create_key(stack, role, **fields):
    return stack.http.post("/v1/keys", json={"role": role, **fields}).raise_for_status().json()


def test_read_key_opens_search_url_until_revoked(create_session, stack, sample_collection):
    key, session = create_key(stack, "read"), create_session(key=None)
    session.open_route(collection=sample_collection, id="coffee.jpg")
    session.page.get_by_label("API key").fill("wrong")
    session.get_button("Sign in").click()
    expect(session.page.get_by_role("alert")).to_contain_text("not valid")
    session.page.get_by_label("API key").fill(key["secret"])
    with session.expect_search():
        session.get_button("Sign in").click()
    session.get_button("Details of rocket.jpg").click()
    expect(session.get_button("Download")).to_be_visible()
    for button_name in ("Add", "Delete", "Edit the metadata"):
        expect(session.get_button(button_name)).to_have_count(0)

    stack.http.delete(f"/v1/keys/{key['id']}").raise_for_status()
    session.get_button("Download").click()
    expect(session.page.get_by_role("alert")).to_contain_text("no longer works")
    session.expect_console_error("401")


def test_search_key_searches_without_forbidden_requests(create_session, stack, sample_collection, photos):
    session = create_session(key=create_key(stack, "search", collection=sample_collection)["secret"])
    session.open_route()
    file_payload = {"name": "cat.jpg", "mimeType": "image/jpeg", "buffer": photos["chelsea"]}
    with session.expect_search():
        session.choose_files(session.get_button("Choose a picture"), file_payload)
    session.get_button("Details of coffee.jpg").click()
    expect(session.dialog).to_contain_text("shelf")
    with session.expect_search():
        session.get_button("Find similar").click()
    with session.expect_search():
        session.get_button("Draw a box").click()
    with session.expect_search():
        session.page.reload()
    assert session.query["box"]


def test_sign_in_code_is_single_use_and_sign_out_revokes_key(create_session, stack):
    code = stack.http.post("/v1/sign-in-codes").json()["code"]
    session, second_session = create_session(key=None), create_session(key=None)
    with session.page.expect_response("**/sign-in") as response_info:
        session.open_route(code=code)
    headers = {"Authorization": f"Bearer {response_info.value.json()['secret']}"}
    session.get_button("Account").click()
    session.get_button("Sign out").click()
    session.expect_heading("Sign in")
    assert stack.http.get("/v1/keys/current", headers=headers).status_code == 401

    second_session.open_route(code=code)
    second_session.expect_heading("Sign in")
    expect(second_session.page.get_by_role("alert")).not_to_be_empty()
    second_session.expect_console_error("401")


def test_thumbnail_loads_with_api_key_when_signed_url_is_rejected(session, sample_collection):
    session.page.route("**/t/*", lambda route: route.fulfill(status=403))
    session.open_route(collection=sample_collection, filter='{"price": 2}')
    expect(session.tiles.locator("img")).to_have_js_property("naturalWidth", 451)
    session.expect_console_error("403")


def test_admin_creates_and_revokes_key_with_all_options(create_session, stack, collection):
    stack.index_images(collection, {}, **FAST_OPTIONS)
    session = create_session(timezone_id="Asia/Tokyo")
    session.open_route(collection=collection)
    session.get_button("Account").click()
    session.get_link("Keys and webhooks").click()
    session.get_button("New key").click()
    session.dialog.get_by_label("Show only some fields").check()
    session.dialog.get_by_label("Allow searching by a web address").check()
    name = f"<b>{collection}"
    values = {
        "name": name,
        "collection": collection,
        "origins": "https://Shop.example\nhttps://shop.example/path",
        "filter": '{"draft": false}',
        "fields": "title\n size, in cm \n",
        "requests_per_minute": "120",
        "expires_at": "2099-01-01T09:00",
    }
    for field_name, value in values.items():
        session.dialog.locator(f"[name={field_name}]").fill(value)
    session.get_button("Create").click()
    expect(session.dialog.get_by_role("alert")).to_contain_text("“Sites”, line 2: an origin has only")
    expect(session.dialog.get_by_role("alert")).to_be_in_viewport()
    assert session.get_axe_violations() == []
    session.dialog.locator("[name=origins]").fill("https://Shop.example")
    session.get_button("Create").click()

    secret = session.dialog.locator("code").inner_text()
    session.press_keys("Escape")
    session.get_button("Cancel").click()
    session.get_button("Done").click()
    (key,) = [key for key in stack.http.get("/v1/keys").json()["keys"] if key["name"] == name]
    expected = {
        "role": "search",
        "collection": collection,
        "origins": ["https://shop.example"],
        "filter": {"draft": False},
        "fields": ["title", "size, in cm"],
        "allow_urls": True,
        "requests_per_minute": 120,
    }
    assert {option: key[option] for option in expected} == expected
    assert datetime.fromisoformat(key["expires_at"]) == datetime.fromisoformat("2099-01-01T00:00Z")
    expect(session.get_rows("Keys").filter(has_text=name)).to_contain_text("draft is false")
    assert secret not in session.page.content()
    assert session.get_axe_violations() == []

    headers = {"Authorization": f"Bearer {secret}"}
    assert stack.http.get("/v1/keys/current", headers=headers).json()["id"] == key["id"]
    session.get_button(f"Revoke {name}").click()
    session.get_button("Revoke").click()
    expect(session.get_rows("Keys").filter(has_text=name)).to_have_count(0)
    assert stack.http.get("/v1/keys/current", headers=headers).status_code == 401
    session.expect_console_error("422")


def test_admin_creates_and_deletes_webhook(session, stack, collection):
    with run_http_server() as server:
        url = server.add_route("/events", b"")
        session.open_route(view="access")
        session.get_button("New webhook").click()
        session.dialog.get_by_label("Address").fill(url)
        session.dialog.locator("[name=collection]").fill(collection)
        session.dialog.get_by_label("job.finished").uncheck()
        session.get_button("Create").click()
        session.get_button("Use this name").click()
        secret = session.dialog.locator("code").inner_text()
        session.get_button("Done").click()
        expect(session.get_rows("Webhooks").filter(has_text=url)).to_contain_text(f"image.failedCollection{collection}")
        stack.index_images(collection, {"a.png": create_image(1)}, **FAST_OPTIONS)
        wait_until(lambda: list(server.iterate_events("/events", secret)), "No signed event arrived.")
        session.get_button(f"Delete the webhook {url}").click()
        session.confirm_deletion()
        expect(session.get_rows("Webhooks").filter(has_text=url)).to_have_count(0)
    assert url not in stack.http.get("/v1/webhooks").text


def test_confined_admin_key_cannot_open_keys_and_webhooks(create_session, stack, collection):
    session = create_session(key=create_key(stack, "admin", collection=collection)["secret"])
    session.open_route(view="access")
    expect(session.page.get_by_role("alert")).to_contain_text("needs an admin key for all collections")
    session.get_button("Account").click()
    expect(session.get_link("API reference")).to_be_visible()
    expect(session.get_link("Keys and webhooks")).to_have_count(0)
