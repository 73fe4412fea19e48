"""The main workflow, from sign-in to collection deletion."""

import pytest
from playwright.sync_api import expect


def test_workflow_from_sign_in_code_through_search_to_deletion(create_session, stack, collection, photos, tmp_path):
    names = ["astronaut", "chelsea", "coffee", "rocket", "motorcycle_left"]
    files = {f"{name}.jpg": photos[name] for name in names} | {"duplicate.jpg": photos["coffee"]}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    session = create_session(key=None, reduced_motion="no-preference")
    page = session.page
    session.mock_collection_list(collection)

    session.open_route(code=stack.http.post("/v1/sign-in-codes").json()["code"])
    session.expect_heading("No collections yet")
    assert "code" not in page.url
    session.get_button("New collection").click()
    page.get_by_label("Name").fill(collection)
    session.get_button("Create").click()
    session.expect_heading("No images yet")
    session.choose_files(session.get_button("Add pictures"), [tmp_path / name for name in files])
    session.expect_heading(f"Added 6 images to {collection}")
    expect(session.tiles).to_have_count(6)
    session.get_button("Dismiss").click()

    with session.expect_search():
        session.get_link("Search by astronaut.jpg").click()
    assert set(session.ids) == set(files) - {"astronaut.jpg"}
    expect(session.results.first).to_contain_text(f"{session.matches[0]['score']:.3f}")
    with session.expect_search():
        session.drag_box((0.25, 0.1), (0.75, 0.5))
    box = session.query["box"]
    assert box == pytest.approx({"x": 128, "y": 51, "width": 256, "height": 205}, abs=3)
    assert session.results.locator(".outline").count() > 0
    with session.expect_search():
        session.get_button("Mark rocket.jpg as right").click()
    first_round_ids = session.ids
    with session.expect_search():
        session.get_button("Mark chelsea.jpg as wrong").click()
    assert (session.query["positive"], session.query["negative"], session.query["box"]) == (
        ["rocket.jpg"],
        ["chelsea.jpg"],
        box,
    )
    session.expect_heading("3 results, refined by 2 marks")
    with session.expect_search():
        page.go_back()
    assert session.ids == first_round_ids

    session.get_link("Duplicates").click()
    session.get_button("Find duplicates").click()
    session.expect_heading("Identical files")
    session.get_button("Delete 1 spare copy").click()
    session.confirm_deletion()
    session.expect_heading("No duplicates")

    session.get_link("Images").click()
    session.get_button("Details of rocket.jpg").click()
    session.get_button("Delete").click()
    session.confirm_deletion()
    expect(session.dialog).to_have_count(0)
    expect(session.tiles).to_have_count(4)
    assert stack.wait_until_indexed(collection)["ready"] == 4

    session.get_link("Lookalike: all collections").click()
    expect(page.locator(".cover img")).to_have_count(4)
    page.wait_for_function("() => [...document.images].every((image) => image.complete)")
    session.get_button(f"Delete the collection {collection}").click()
    session.confirm_deletion()
    session.expect_heading("No collections yet")
    assert stack.http.get(f"/v1/collections/{collection}").status_code == 404
