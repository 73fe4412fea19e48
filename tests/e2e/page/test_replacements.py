"""Id conflicts and failed replacements in uploads."""

import zipfile

import pytest
from playwright.sync_api import expect

from lookalike.sources import archives, scanning
from tests.support.browser_session import PHONE
from tests.support.images import FAST_OPTIONS


def list_sizes(stack, collection):
    """Return the file size in bytes of each image in `collection`, by id."""
    images = stack.http.get(f"/v1/collections/{collection}/images").json()["images"]
    return {image["id"]: image["bytes"] for image in images}


@pytest.mark.parametrize(
    ("action", "added_count", "expected"),
    [("Replace", 2, ["chelsea"]), ("Keep both", 2, ["coffee", "chelsea"]), ("Skip", 1, ["coffee"])],
)
def test_archive_id_conflict_applies_selected_action(
    create_session, stack, collection, photos, tmp_path, action, added_count, expected
):
    stack.index_images(collection, {"IMG_0001.jpg": photos["coffee"]}, **FAST_OPTIONS)
    with zipfile.ZipFile(tmp_path / "second.zip", "w") as archive:
        archive.writestr("IMG_0001.jpg", photos["chelsea"])
        archive.writestr("IMG_0002.jpg", photos["rocket"])
    session = create_session(device=PHONE)
    session.open_route(collection=collection)
    session.get_button("Add").click()
    session.choose_files(session.get_button("Add pictures"), tmp_path / "second.zip")
    expect(session.page.get_by_role("list", name="Conflicts")).to_contain_text("In this archive: IMG_0001.jpg")
    assert list_sizes(stack, collection)["IMG_0001.jpg"] == len(photos["coffee"])
    assert session.get_axe_violations() == []
    session.get_button(f"{action}: second.zip").click()
    expect(session.get_button("Dismiss")).to_be_visible()
    expect(session.page.get_by_role("heading", name=f"Added {added_count} image")).to_be_visible()
    assert list(list_sizes(stack, collection).values()) == [len(photos[name]) for name in [*expected, "rocket"]]


def test_archive_replaces_only_accepted_members(session, stack, collection, photos, tmp_path):
    stack.index_images(collection, {"a.jpg": photos["coffee"]}, **FAST_OPTIONS)
    with zipfile.ZipFile(tmp_path / "second.zip", "w") as archive:
        for name in ("a.jpg", "b.jpg"):
            archive.writestr(name, photos["chelsea"])
    session.open_route(collection=collection)
    session.get_button("Add").click()
    session.choose_files(session.get_button("Add pictures"), tmp_path / "second.zip")
    expect(session.get_button("Replace: second.zip")).to_be_visible()
    stack.index_images(collection, {"b.jpg": photos["coffee"]}, **FAST_OPTIONS)
    session.get_button("Replace: second.zip").click()
    expect(session.page.get_by_role("list", name="Conflicts")).to_contain_text("a.jpg, b.jpg")
    assert set(list_sizes(stack, collection).values()) == {len(photos["coffee"])}


@pytest.mark.parametrize("source", ["dropped_archives", "picked_files"])
def test_equal_ids_in_one_upload_are_conflicts(session, stack, collection, photos, tmp_path, source):
    stack.index_images(collection, {}, **FAST_OPTIONS)
    names = ["coffee", "chelsea", "rocket"]
    session.open_route(collection=collection)
    session.expect_heading("No images yet")
    if source == "dropped_archives":
        for name in names:
            with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
                archive.writestr("IMG_0001.jpg", photos[name])
        session.drop_files(list(tmp_path.iterdir()), zone_heading=f"Add to {collection}")
    else:
        payloads = [{"name": "IMG_0001.jpg", "mimeType": "image/jpeg", "buffer": photos[name]} for name in names]
        session.choose_files(session.get_button("Add pictures"), payloads)
    rows = session.page.get_by_role("list", name="Conflicts").get_by_role("listitem")
    expect(rows).to_contain_text(["IMG_0001.jpg"] * 2)
    session.get_button("Keep all").click()
    session.expect_heading(f"Added 3 images to {collection}")
    assert sorted(list_sizes(stack, collection).values()) == sorted(len(photos[name]) for name in names)


def test_dismissing_a_failed_replacement_keeps_the_image(session, stack, collection, photos):
    for data in (photos["coffee"], photos["coffee"][:9000]):
        stack.index_images(collection, {"a.jpg": data}, **FAST_OPTIONS)
    session.open_route(collection=collection)
    expect(session.tiles).to_have_count(1)
    session.get_link("Not replaced 1").click()
    expect(session.page.get_by_role("main")).to_contain_text("its replacement failed")
    expect(session.get_button("Delete a.jpg")).to_have_count(0)
    assert session.get_axe_violations() == []
    session.get_button("Dismiss the failed replacement of a.jpg").click()
    session.expect_heading("No replacement has failed")
    assert list_sizes(stack, collection) == {"a.jpg": len(photos["coffee"])}


def test_deleting_a_stale_failure_keeps_its_replacement(session, stack, collection, photos):
    stack.index_images(collection, {"a.jpg": photos["coffee"][:9000]}, **FAST_OPTIONS)
    session.open_route(collection=collection, status="failed")
    session.get_button("Delete a.jpg").click()
    stack.index_images(collection, {"a.jpg": photos["coffee"]}, **FAST_OPTIONS)
    session.confirm_deletion()
    expect(session.page.get_by_text("so it was not deleted")).to_be_visible()
    assert list_sizes(stack, collection) == {"a.jpg": len(photos["coffee"])}


def test_filename_constants_equal_server_constants(session):
    session.open_route()
    module_url = session.page.evaluate("new URL('upload/filenames.js', document.querySelector('script[src]').src).href")
    lists = session.page.evaluate(
        "url => import(url).then(module => [module.IMAGE_SUFFIXES, module.SYSTEM_FILE_NAMES, module.ARCHIVE_SUFFIXES])",
        module_url,
    )
    expected = [scanning.IMAGE_SUFFIXES, scanning.SYSTEM_FILE_NAMES, set(archives.ARCHIVE_SUFFIXES)]
    assert list(map(set, lists)) == expected
