"""Uploads by file picker and by drag and drop."""

import io
import zipfile

import pytest
from playwright.sync_api import expect

from tests.support.images import FAST_OPTIONS, create_image


def create_zip(files):
    """Return a zip archive of `files` (name -> bytes)."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def create_payloads(files):
    """Return `files` (name -> bytes) in the form that a file picker takes."""
    return [{"name": name, "mimeType": "application/octet-stream", "buffer": data} for name, data in files.items()]


def upload_files(session, files, button_name="Add pictures"):
    """Select `files` (name -> bytes, or a directory) through the header's menu."""
    session.get_button("Add").click()
    button = session.page.get_by_role("banner").get_by_role("button", name=button_name)
    session.choose_files(button, create_payloads(files) if isinstance(files, dict) else files)


@pytest.fixture
def list_images(session, stack, collection):
    """Open an empty collection, and return a function that returns its images by id."""
    stack.index_images(collection, {}, **FAST_OPTIONS)
    session.open_route(collection=collection)
    session.expect_heading("No images yet")
    path = f"/v1/collections/{collection}/images"
    return lambda: {image["id"]: image for image in stack.http.get(path).json()["images"]}


def test_drop_uploads_directories_and_archives_and_skips_non_image_files(
    session, list_images, collection, photos, tmp_path
):
    image_ids = ["写真/猫.png", "写真/b c/ü?#%.jpg", "=1+1", 'say "<b>".jpg']
    for name in [*image_ids, "写真/.DS_Store", "写真/notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(photos["chelsea"])
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.writestr("packed/coffee.jpg", photos["coffee"])
    session.drop_files(list(tmp_path.iterdir()), zone_heading=f"Add to {collection}")
    session.expect_heading(f"Added 5 images to {collection}")
    expect(session.tiles).to_have_count(5)
    assert set(list_images()) == {*image_ids, "packed/coffee.jpg"}


def test_upload_replaces_existing_image_only_after_confirmation(session, list_images, collection, photos, tmp_path):
    def upload_directory(photo):
        (tmp_path / "a.jpg").write_bytes(photos[photo])
        session.get_button("Add").click()
        session.choose_files(session.page.get_by_role("banner").get_by_role("button", name="Add a folder"), tmp_path)

    upload_directory("chelsea")
    session.expect_heading(f"Added 1 image to {collection}")
    upload_directory("coffee")
    replace_button = session.get_button(f"Replace: {tmp_path.name}/a.jpg")
    expect(replace_button).to_be_visible()
    assert list_images()[f"{tmp_path.name}/a.jpg"]["bytes"] == len(photos["chelsea"])
    replace_button.click()
    session.expect_heading(f"Added 2 images to {collection}")
    assert list_images()[f"{tmp_path.name}/a.jpg"]["bytes"] == len(photos["coffee"])


def test_failed_upload_shows_error_and_can_be_retried(session, list_images, collection, photos):
    files = {"good.jpg": photos["coffee"], "half.jpg": photos["coffee"][:9000], "text.jpg": b"words", "a\tb.jpg": b"x"}
    payloads = [{"name": name, "mimeType": "image/jpeg", "buffer": data} for name, data in files.items()]
    failures = session.page.get_by_role("region", name=f"Adding to {collection}").get_by_role("listitem")
    session.page.route("**/images", lambda route: route.fulfill(status=502, body="Bad gateway"), times=1)
    session.choose_files(session.get_button("Add pictures"), payloads)
    expect(failures).to_contain_text(["Lookalike is not available"] * 4)
    session.get_button("Retry all").click()
    session.expect_heading(f"Added 1 image to {collection}")
    reason = list_images()["half.jpg"]["error"]
    expect(failures).to_have_count(3)
    expect(failures.filter(has_text="half.jpg")).to_contain_text(reason)
    session.get_button("Dismiss").click()
    session.expect_console_error("502")
    session.expect_console_error("422")

    session.page.get_by_role("link", name="Failed").click()
    expect(session.page.get_by_role("main")).to_contain_text(reason)
    with session.page.expect_response("**/retries") as response_info:
        session.get_button("Retry half.jpg").click()
    assert sum(response_info.value.json()["counts"].values()) == 1


def test_upload_retries_after_status_429_until_stopped_and_names_unsent_files(session, list_images, collection):
    busy_response = {"status": 429, "headers": {"Retry-After": "1"}, "json": {"detail": "The backlog is full."}}
    session.page.route("**/images", lambda route: route.fulfill(**busy_response), times=1)
    upload_files(session, {"a.png": create_image(0)})
    session.expect_heading(f"Added 1 image to {collection}")

    session.page.route("**/images", lambda route: route.fulfill(**busy_response | {"headers": {"Retry-After": "600"}}))
    files = {f"{index:03}.png": create_image(index) for index in range(1, 103)}
    upload_files(session, files)
    expect(session.page.get_by_text("Lookalike is busy. The upload resumes by itself.")).to_be_visible()
    session.get_button("Stop").click()
    expect(session.get_rows("Not added").locator("b")).to_have_text(list(files)[:100])
    report_lines = session.download_file("Download the list").decode().splitlines()
    assert [line.partition(":")[0] for line in report_lines] == list(files)
    session.page.unroute("**/images")
    session.get_button("Send 001.png").click()
    session.expect_heading(f"Added 2 images to {collection}")
    session.page.reload()
    expect(session.get_link("Failed 101")).to_be_visible()
    assert list(list_images()) == ["001.png", "a.png"]
    session.expect_console_error("429")


def test_each_file_that_is_not_added_is_named(session, stack, list_images, collection, tmp_path):
    stack.index_images(collection, {"trip/taken.png": create_image(9)}, **FAST_OPTIONS)
    damaged_zip = create_zip({"lost.png": create_image(1)})[:-30]
    files = {
        "good.png": create_image(2),
        "zip-named.png": damaged_zip,
        "taken.png": create_image(3),
        "inner.zip": create_zip({"packed.png": create_image(4), "deeper.zip": damaged_zip}),
        "notes.txt": b"text",
        ".hidden.png": create_image(5),
    }
    (directory := tmp_path / "trip").mkdir()
    for name, data in files.items():
        (directory / name).write_bytes(data)
    upload_files(session, directory, "Add a folder")
    session.get_button("Skip: trip/taken.png").click()
    session.get_button("Send trip/inner.zip").click()
    upload_files(session, {"damaged.zip": damaged_zip, "other.png": create_image(6), "text.png": b"text"})
    session.expect_heading(f"Added 3 images to {collection}")
    assert set(list_images()) == {"trip/good.png", "trip/packed.png", "trip/taken.png", "other.png"}

    failed_ids = ["damaged.zip", "text.png", "trip/deeper.zip", "trip/zip-named.png"]
    assert sorted(session.get_rows("Not added").locator("b").all_inner_texts()) == failed_ids
    session.page.get_by_text("3 files skipped").click()
    skipped_ids = ["trip/.hidden.png", "trip/notes.txt", "trip/taken.png"]
    assert sorted(session.get_rows("Skipped").locator("b").all_inner_texts()) == skipped_ids

    session.get_button("Dismiss").click()
    session.page.reload()
    session.get_link("Failed 4").click()
    rows = session.get_rows("Files that were not stored")
    expect(rows.filter(has_text="damaged.zip")).to_contain_text("The archive is damaged")
    assert sorted(rows.locator("b").all_inner_texts()) == failed_ids
    replacement = create_payloads({"repaired.zip": create_zip({"found.png": create_image(7)})})
    session.choose_files(session.get_button("Choose another file for damaged.zip"), replacement)
    session.expect_heading(f"Added 1 image to {collection}")
    expect(rows).to_have_count(3)
    assert "found.png" in list_images()
    session.expect_console_error("415")


def test_file_deleted_after_selection_fails_alone(session, list_images, collection, tmp_path):
    for index, name in enumerate(["deleted.png", "present.png"]):
        (tmp_path / name).write_bytes(create_image(index))

    def refuse_and_delete_file(route):
        (tmp_path / "deleted.png").unlink()
        route.fulfill(status=503)

    session.page.route("**/images", refuse_and_delete_file, times=1)
    upload_files(session, sorted(tmp_path.iterdir()))
    session.expect_heading(f"Added 1 image to {collection}")
    expect(session.get_rows("Not added")).to_contain_text(["deleted.pngThe file has changed or moved"])
    session.expect_console_error("Failed to load resource")


def test_good_file_clears_failure_of_its_id(session, stack, list_images, collection, photos):
    ids = ["picked.jpg", "archived.jpg", "panel-row.jpg", "failed-row.jpg"]
    upload_files(session, dict.fromkeys(ids, photos["coffee"][:9000]))
    rows = session.get_rows("Not added")
    expect(rows).to_have_count(4)
    stack.http.patch(f"/v1/collections/{collection}/images/failed-row.jpg", json={"metadata": {"price": 1}})
    session.get_link("Failed 4").click()
    payloads = create_payloads({"another-name.png": create_image(1)})

    upload_files(session, {"picked.jpg": create_image(1), "more.zip": create_zip({"archived.jpg": create_image(1)})})
    session.choose_files(rows.get_by_role("button", name="Choose another file for panel-row.jpg"), payloads)
    expect(rows).to_contain_text(["failed-row.jpg"])
    main = session.page.get_by_role("main")
    session.choose_files(main.get_by_role("button", name="Choose another file for failed-row.jpg"), payloads)
    session.expect_heading(f"Added 4 images to {collection}")
    expect(rows).to_have_count(0)
    session.expect_heading("No image has failed")
    images = list_images()
    assert {image_id: image["status"] for image_id, image in images.items()} == dict.fromkeys(ids, "ready")
    assert images["failed-row.jpg"]["metadata"] == {"price": 1}


def test_archive_with_legacy_names_asks_for_encoding(session, stack, list_images, collection):
    stack.index_images(collection, {"Größe.png": create_image(0)}, **FAST_OPTIONS)
    archives = {}
    for index, (name, encoding) in enumerate([("Größe.png", "cp850"), ("猫.png", "cp932")], 1):
        placeholder = "x" * len(encoded_name := name.encode(encoding))
        archive = create_zip({placeholder: create_image(index)})
        archives[f"{encoding}.zip"] = archive.replace(placeholder.encode(), encoded_name)
    upload_files(session, archives)
    for archive_name, label in [("cp850.zip", "Größe.png (Western Europe)"), ("cp932.zip", "猫.png (Japanese)")]:
        row = session.get_rows("Archives with unreadable names").filter(has_text=archive_name)
        row.get_by_label("Which name reads right?").select_option(label=label)
        session.get_button(f"Add: {archive_name}").click()
    session.get_button("Replace: cp850.zip").click()
    session.expect_heading(f"Added 2 images to {collection}")
    sizes = {image_id: image["bytes"] for image_id, image in list_images().items()}
    assert sizes == {"Größe.png": len(create_image(1)), "猫.png": len(create_image(2))}
    session.expect_console_error("422")
