"""The duplicates view and its deletion dialog."""

import pytest
from playwright.sync_api import expect

from tests.support.browser_session import PHONE

DELETIONS_URL_PATTERN = "**/duplicates/deletions"


@pytest.fixture
def collection_path(collection):
    return f"/v1/collections/{collection}"


@pytest.fixture
def open_group(stack, collection, photos):
    """Return a function that opens a group of three identical files, in which a.jpg is kept."""
    stack.index_images(collection, dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], photos["coffee"]))

    def open_view(session):
        session.open_route(collection=collection, view="duplicates")
        session.get_button("Find duplicates").click()
        session.expect_heading("Identical files")

    return open_view


def list_metadata(stack, collection_path):
    """Return the metadata of each image in the collection, by id."""
    return {image["id"]: image["metadata"] for image in stack.http.get(f"{collection_path}/images").json()["images"]}


def test_duplicate_deletion_shows_plan_and_merges_metadata(create_session, stack, collection_path, open_group):
    open_group(session := create_session(device=PHONE, color_scheme="dark"))
    for image_id, metadata in {"b.jpg": {"price": 1, "note": "<b>"}, "c.jpg": {"price": 2}}.items():
        stack.http.patch(f"{collection_path}/images/{image_id}", json={"metadata": metadata}).raise_for_status()
    session.get_button("Delete 2 spare copies").click()
    expect(session.dialog.get_by_role("listitem")).to_contain_text(["a.jpg", "b.jpg", "c.jpg"])
    expect(session.dialog.locator(".tag")).to_have_text(["Keep", "Delete", "Delete"])
    expect(session.dialog).to_contain_text("Metadata conflict in price: 2 of c.jpg is lost, and 1 stays.")
    expect(session.dialog).to_contain_text('note: "<b>"')
    expect(session.get_button("Cancel")).to_be_focused()
    assert session.get_axe_violations() == []
    session.press_keys("Tab", "Enter")
    session.expect_heading("No duplicates")
    assert list_metadata(stack, collection_path) == {"a.jpg": {"price": 1, "note": "<b>"}}


@pytest.mark.parametrize("change", ["delete_kept", "replace_duplicate"])
def test_stale_group_is_refreshed_and_not_deleted(
    session, stack, collection, collection_path, photos, open_group, change
):
    open_group(session)
    session.get_button("Delete 2 spare copies").click()
    session.expect_heading("Delete 2 spare copies?")
    if change == "delete_kept":
        stack.http.delete(f"{collection_path}/images/a.jpg").raise_for_status()
    else:
        stack.index_images(collection, {"c.jpg": photos["chelsea"]})
    expected = list_metadata(stack, collection_path)
    session.confirm_deletion()
    expect(session.page.get_by_role("main")).to_contain_text("Nothing was deleted from the group of “a.jpg”")
    expect(session.page.locator(".group li")).to_have_count(2)
    assert list_metadata(stack, collection_path) == expected
    session.expect_console_error("409")
    if change == "replace_duplicate":
        session.get_button("Delete a.jpg").click()
        session.confirm_deletion()
        expect(session.page.locator(".group")).to_have_count(0)
        expect(session.page.get_by_role("main")).to_contain_text("1 image has not been compared yet")
        expect(session.page.get_by_text("No duplicates")).to_have_count(0)
        assert set(list_metadata(stack, collection_path)) == {"b.jpg", "c.jpg"}


def test_duplicates_view_reports_failed_job_and_paginates_deletion_plans(session, stack, collection_path, open_group):
    open_group(session)
    response = stack.http.get(f"{collection_path}/duplicates").json()
    failed_response = response | {"job": response["job"] | {"error": "The index is unreadable."}, "groups": []}
    session.page.route("**/duplicates?*", lambda route: route.fulfill(json=failed_response))
    session.page.reload()
    expect(session.page.get_by_role("main")).to_contain_text("The index is unreadable.")
    expect(session.page.get_by_text("No duplicates")).to_have_count(0)

    [group] = response["groups"]
    groups = [
        group
        | {"keep": f"{index}/a.jpg", "images": [item | {"id": f"{index}/{item['id']}"} for item in group["images"]]}
        for index in range(200)
    ]
    conflict = {"id": "199/b.jpg", "field": "price", "value": 1, "kept_value": 2}

    def fulfill_dry_run(route):
        conflicts = [conflict] if route.request.post_data_json["keep"]["id"] == "199/a.jpg" else []
        route.fulfill(json={"metadata": {}, "metadata_conflicts": conflicts})

    session.page.route(
        "**/duplicates?offset=0&*", lambda route: route.fulfill(json=response | {"groups": [], "next": 1})
    )
    session.page.route("**/duplicates?offset=1&*", lambda route: route.fulfill(json=response | {"groups": groups}))
    session.page.route(DELETIONS_URL_PATTERN, fulfill_dry_run)
    session.page.reload()
    session.get_button("Delete all spare copies").click()
    session.expect_heading("Delete 400 spare copies?")
    expect(session.dialog.locator(".plan")).to_have_count(21)
    expect(session.dialog.get_by_text("Metadata conflict in price")).to_be_in_viewport()
    expect(session.get_button("Cancel")).to_be_in_viewport()
