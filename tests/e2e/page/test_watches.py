"""Saving a search as a watch, and reviewing matches."""

import io

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from lookalike.launcher.polling import wait_until
from tests.support.images import FAST_OPTIONS, create_image


def wait_until_checked(stack, path):
    """Return the watch at `path` once it has no pending work."""
    wait_until(lambda: not stack.http.get(path).json()["counts"]["pending"], "The watch has pending work.", 120)
    return stack.http.get(path).json()


def list_match_ids(stack, path, **query):
    return [match["image_id"] for match in stack.http.get(f"{path}/matches", params=query).json()["matches"]]


def expect_match(session, image_id):
    """Wait until the review shows `image_id` and accepts a verdict."""
    session.expect_heading(image_id)
    expect(session.get_button("Confirm")).to_be_enabled()


def submit_watch(session, name, button_name="Save"):
    session.dialog.get_by_label("Name").fill(name)
    session.get_button(button_name).click()


def test_saved_search_is_reviewed_by_keyboard(session, stack, collection):
    path = f"/v1/collections/{collection}/watches/shapes"
    stack.index_images(collection, {f"{seed}.png": create_image(seed) for seed in range(28)}, **FAST_OPTIONS)
    route = {"id": "0.png", "right": "1.png\t4,4,40,30", "wrong": "2.png", "filter": '{"$format": "png"}'}
    with session.expect_search():
        session.open_route(collection=collection, method="wavelet", min_score="0", **route)
    session.get_button("Save as a watch").click()
    submit_watch(session, "shapes")
    session.expect_heading("shapes")
    assert wait_until_checked(stack, path)["query"] == {
        "positive": ["0.png", {"id": "1.png", "box": {"x": 4, "y": 4, "width": 40, "height": 30}}],
        "negative": ["2.png"],
        "filter": {"$format": "png"},
        "method": "wavelet",
        "min_score": 0,
    }
    image_ids = list_match_ids(stack, path)
    expect_match(session, image_ids[0])
    session.get_button("Later").click()
    expect_match(session, image_ids[24])
    session.press_keys("ArrowLeft")
    expect_match(session, image_ids[23])
    session.page.reload()

    expect_match(session, image_ids[0])
    # While the first verdict is pending, further keys must be discarded and not queued.
    pending_routes = []
    session.page.route("**/matches/*", lambda route: pending_routes.append(route), times=1)
    with session.page.expect_request("**/matches/*"):
        session.press_keys("y", "n", "n")
    expect(session.get_button("Confirm")).to_be_disabled()
    pending_routes[0].continue_()
    expect_match(session, image_ids[1])
    session.press_keys("n")
    expect_match(session, image_ids[2])
    assert list_match_ids(stack, path, status="rejected") == [image_ids[1]]
    session.press_keys("u")
    expect_match(session, image_ids[1])
    assert list_match_ids(stack, path, status="rejected") == []

    stack.index_images(collection, {"new.png": create_image(28)}, **FAST_OPTIONS)
    expect(session.get_link(f"To review {len(image_ids)}")).to_be_visible()
    expect_match(session, image_ids[1])
    stack.http.delete(f"/v1/collections/{collection}/images/{image_ids[1]}").raise_for_status()
    expect(session.page.get_by_text("This is no longer a match")).to_be_visible()
    session.expect_console_error("404")
    session.press_keys("y")
    session.expect_heading(image_ids[1])
    session.press_keys("ArrowRight")
    expect_match(session, image_ids[2])
    session.get_link("Confirmed 1").click()
    expect_match(session, image_ids[0])
    assert list_match_ids(stack, path, status="confirmed") == [image_ids[0]]


def test_saving_file_search_asks_before_replacing_watch_and_keeps_existing_image(session, stack, collection):
    path = f"/v1/collections/{collection}"
    stack.index_images(collection, {f"{seed}.png": create_image(seed) for seed in range(2)}, **FAST_OPTIONS)
    stack.http.put(f"{path}/watches/shapes", json={"query": {"positive": ["1.png"]}}).raise_for_status()
    session.open_route(collection=collection)
    file_payload = {"name": "0.png", "mimeType": "image/png", "buffer": create_image(5)}
    with session.expect_search():
        session.choose_files(session.get_button("Search by a picture"), file_payload)
    session.get_button("Save as a watch").click()
    submit_watch(session, "shapes", "Add the picture and save")
    session.get_button("Cancel").click()
    assert len(stack.http.get(f"{path}/images").json()["images"]) == 2
    assert stack.http.get(f"{path}/watches/shapes").json()["query"] == {"positive": ["1.png"]}

    session.get_button("Add the picture and save").click()
    session.get_button("Replace").click()
    session.expect_heading("shapes")
    [example_id] = stack.http.get(f"{path}/watches/shapes").json()["query"]["positive"]
    assert stack.http.get(f"{path}/files/{example_id}").content == create_image(5)
    assert stack.http.get(f"{path}/files/0.png").content == create_image(0)
    session.get_link("Watches").click()
    session.get_button("Delete the watch shapes").click()
    session.confirm_deletion()
    session.expect_heading("No watches yet")


def test_copy_search_is_saved_with_reference_and_match_is_aligned(session, stack, collection, photos, copy_files):
    stack.index_images(collection, {"turned.jpg": copy_files["copies/turned.jpg"]}, descriptors=["regions"])
    with session.expect_search():
        session.open_route(collection=collection, id="turned.jpg", method="copies")
    file_payload = {"name": "original.jpg", "mimeType": "image/jpeg", "buffer": photos["astronaut"]}
    with session.expect_search():
        session.choose_files(session.get_button("Search by a picture"), file_payload)
    session.get_button("Save as a watch").click()
    submit_watch(session, "rights", "Add the picture and save")
    expect_match(session, "turned.jpg")
    expect(session.page.get_by_text("The reference, original.jpg")).to_be_visible()
    screenshots = [frame.screenshot() for frame in session.page.locator(".comparison .frame").all()[:2]]
    # The copy shows x from 60 to 420 and y from 20 to 340 of the 512 x 512 reference.
    reference, aligned = (
        np.asarray(Image.open(io.BytesIO(screenshot)).convert("L").resize((64, 64)))[4:41, 9:51]
        for screenshot in screenshots
    )
    assert np.corrcoef(reference.ravel(), aligned.ravel())[0, 1] > 0.95
    session.press_keys("y")
    session.expect_heading("Nothing to review")

    session.get_link("Watches").click()
    session.get_button("Watch for copies").click()
    session.dialog.get_by_label("Collection of references").fill(f"{collection}-references")
    submit_watch(session, "second")
    expect_match(session, "turned.jpg")


def test_read_key_is_offered_no_changes(create_session, stack, monitored_collection):
    session = create_session(key=stack.http.post("/v1/keys", json={"role": "read"}).json()["secret"])
    buttons = session.page.get_by_role("main").get_by_role("button")
    session.open_route(collection=monitored_collection, view="sources")
    session.expect_heading("inbox")
    expect(buttons).to_have_count(0)
    session.get_link("Watches").click()
    session.expect_heading("copies")
    expect(buttons).to_have_count(0)
    session.get_link("Matches: copies").click()
    expect(session.get_button("Details of the match")).to_be_visible()
    expect(session.get_button("Confirm")).to_have_count(0)
    with session.expect_search():
        session.open_route(collection=monitored_collection, id="coffee.jpg")
    expect(session.get_button("Save as a watch")).to_have_count(0)
