"""Query files: their previews from the server's decoder, and shared links to a search by a file."""

import io

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.support.documents import create_photo, encode_frames
from tests.support.image_encoding import encode_image
from tests.support.images import FAST_OPTIONS

TRANSPOSE_BY_ORIENTATION = {3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90}


def encode_rotated_image(image, file_format, orientation=6):
    """Return a file whose stored pixels are rotated, and whose EXIF `orientation` restores `image`."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored_image = image.transpose(TRANSPOSE_BY_ORIENTATION[orientation])
    if file_format != "HEIF":
        return encode_image(stored_image, file_format, exif=exif)
    pillow_heif.from_pillow(stored_image).save(file := io.BytesIO(), exif=exif.tobytes())
    return file.getvalue()


def correlate_screenshot(locator, image):
    """Return the correlation between the pixels that `locator` shows and those of `image`."""
    locator.evaluate("element => Promise.all([...element.querySelectorAll('img')].map(image => image.decode()))")
    images = (Image.open(io.BytesIO(locator.screenshot())), image)
    return np.corrcoef([np.asarray(item.convert("L").resize((32, 32))).ravel() for item in images])[0, 1]


def choose_example(session, name, data, button_name="Search by a picture"):
    with session.expect_search():
        session.choose_files(session.get_button(button_name), {"name": name, "mimeType": "", "buffer": data})


def test_box_and_comparison_use_upright_preview_of_each_format(create_session, stack, sample_collection, photos):
    image = Image.open(io.BytesIO(photos["chelsea"]))
    session = create_session(key=stack.http.post("/v1/keys", json={"role": "search"}).json()["secret"])
    session.open_route(collection=sample_collection, method="wavelet")
    for file_format in ("WEBP", "HEIF", "TIFF"):
        choose_example(session, f"cat.{file_format.lower()}", encode_rotated_image(image, file_format))
        assert correlate_screenshot(session.page.locator(".editable"), image) > 0.95, file_format
        with session.expect_search():
            session.get_button("Draw a box").click()
        expect(session.page.get_by_text("227 × 150 pixels")).to_be_visible()
    with session.expect_search():
        session.page.get_by_role("radio", name="Copies").check()
    session.get_button("Compare chelsea.jpg").click()
    for index in (0, 1):
        assert correlate_screenshot(session.dialog.locator(".frame").nth(index), image) > 0.95


def test_stored_image_and_pages_of_query_file_are_shown_as_searched(session, stack, collection):
    image, pages = create_photo(1, (900, 600)), [create_photo(2), create_photo(3, (100, 160))]
    stack.index_images(collection, {"turned.webp": encode_rotated_image(image, "WEBP", 3)}, **FAST_OPTIONS)
    session.open_route(collection=collection, open="turned.webp")
    expect(session.dialog.locator(".editable > img")).to_have_js_property("naturalWidth", 900)
    assert correlate_screenshot(session.dialog.locator(".editable"), image) > 0.95
    session.get_button("Close").click()

    choose_example(session, "scan", encode_frames(pages, "TIFF"))
    with session.expect_search():
        session.get_button("Draw a box").click()
    with session.expect_search():
        session.get_button("Next page").click()
    expect(session.get_button("Draw a box")).to_be_visible()
    expect(session.get_button("Next page")).to_be_disabled()
    assert correlate_screenshot(session.page.locator(".editable"), pages[1]) > 0.95

    session.page.route("**/previews*", lambda route: route.abort(), times=1)
    session.page.reload()
    session.get_button("Load again").click()
    assert correlate_screenshot(session.page.locator(".editable"), pages[1]) > 0.95
    session.expect_console_error("ERR_FAILED")


@pytest.mark.parametrize(("photo_name", "keeps_box"), [("chelsea", True), ("coffee", False)])
def test_choosing_file_for_shared_link_keeps_search(session, sample_collection, photos, photo_name, keeps_box):
    token = f"0-0-{np.base_repr(len(photos['chelsea']), 36).lower()}"
    options = {"wrong": "rocket.jpg", "min_score": "0.01", "method": "wavelet", "limit": "5"}
    session.open_route(collection=sample_collection, file=token, box="10,20,300,200", **options)
    choose_example(session, "cat.jpg", photos[photo_name], "Choose the picture")
    for name, value in options.items():
        assert f"{name}={value}" in session.page.url
    assert ("box=10%2C20%2C300%2C200" in session.page.url) == keeps_box
    expect(session.page.get_by_text("made with another file")).to_have_count(0 if keeps_box else 1)

    choose_example(session, "new.jpg", photos["rocket"])
    assert "wrong=" not in session.page.url
