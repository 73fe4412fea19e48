"""The duplicate grouping job, tested through the HTTP API."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.support.collection_client import CollectionClient, get_problem_detail
from tests.support.image_encoding import encode_image
from tests.support.transforms import (
    create_text_page,
    draw_invoice,
    encode_jpeg,
    load_photo,
    load_pil_photo,
    paste_image,
    resize_pixels,
    scale_image,
)


@pytest.fixture
def collection_client(stack, collection):
    yield CollectionClient(stack, collection, {"descriptors": ["regions"]})
    stack.http.delete(f"/v1/collections/{collection}")


def get_groups(collection_client):
    """Return each group as a dictionary from image id to relation."""
    response = collection_client.get("/duplicates").raise_for_status().json()
    return [{image["id"]: image["relation"] for image in group["images"]} for group in response["groups"]]


def index_and_group(collection_client, images):
    """Index `images`, run the duplicates job without errors, and return the groups."""
    collection_client.index_images({name: encode_jpeg(pixels) for name, pixels in images.items()})
    job = collection_client.wait_for_job(collection_client.post("/duplicates"))
    assert (job["counts"]["ready"], job["errors"]) == (len(collection_client.list_images()), [])
    return get_groups(collection_client)


def test_group_reports_relations_and_keeps_most_complete_image(collection_client):
    original = load_photo("coffee")
    images = {
        "original": original,
        "sent twice": original,
        "a thumbnail": resize_pixels(original, 240, 160),
        "an enlarged crop": resize_pixels(original[40:280, 80:400], 960, 720),
        "a screenshot": paste_image(original, create_text_page(700, 500), 120, 90),
        "unrelated": load_photo("rocket"),
    }
    relations = ["keep", "identical", "same", "partial", "partial"]
    assert index_and_group(collection_client, images) == [dict(zip(images, relations, strict=False))]
    assert collection_client.list_images().keys() == images.keys()


def test_similar_screenshots_are_grouped_with_their_embedded_images(collection_client):
    names = ["astronaut", "coffee", "chelsea", "rocket", "camera", "coins"]
    crops = {f"{name} {half}": np.array_split(load_photo(name), 2, 1)[half] for name in names for half in (0, 1)}
    pages = {f"page {name}": paste_image(crop, create_text_page(700, 600), 200, 60) for name, crop in crops.items()}
    groups = index_and_group(collection_client, crops | pages)
    assert all(group.keys() == {name, f"page {name}"} for group in groups for name in [min(group, key=len)])
    # The repetitive coins give a screenshot too few distinctive keypoints.
    assert {min(group, key=len) for group in groups} >= crops.keys() - {"coins 0", "coins 1"}


def test_distinct_images_in_one_collage_are_not_grouped_together(collection_client):
    left, right = load_photo("astronaut"), resize_pixels(load_photo("coffee"), 480, 480)
    groups = index_and_group(collection_client, {"left": left, "right": right, "collage": np.hstack([left, right])})
    assert groups
    assert all("collage" in group and len(group) == 2 for group in groups)


def test_identical_images_stay_grouped_after_keep_image_is_replaced(collection_client):
    original = load_photo("chelsea")
    assert index_and_group(collection_client, {"a": original, "b": original, "c": original}) == [
        {"a": "keep", "b": "identical", "c": "identical"}
    ]
    collection_client.index_images({"a": encode_jpeg(load_photo("rocket"))})
    assert get_groups(collection_client) == [{"b": "keep", "c": "identical"}]
    assert index_and_group(collection_client, {}) == [{"b": "keep", "c": "identical"}]


def test_empty_collection_has_no_groups(collection_client):
    assert collection_client.get("/duplicates").json() == {"job": None, "groups": [], "next": None, "unchecked": 0}
    assert index_and_group(collection_client, {}) == []


def test_duplicates_without_regions_descriptor_returns_422_with_remedy(stack, collection):
    assert "lookalike reindex" in get_problem_detail(CollectionClient(stack, collection).post("/duplicates"), 422)


def test_original_is_kept_and_copies_of_edit_form_separate_group(collection_client):
    original = encode_image(load_pil_photo("coffee"), "JPEG", quality=80)
    image = Image.open(io.BytesIO(original))
    mirror = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    mirror_data = encode_image(mirror, "JPEG", quality=97)
    collection_client.index_images(
        {
            "a.jpg": original,
            "a (copy).jpg": original,
            "small.jpg": encode_image(scale_image(image, 0.5), "JPEG", quality=85),
            "upscale.jpg": encode_image(scale_image(image, 2, Image.Resampling.BICUBIC), "JPEG", quality=90),
            "mirror.jpg": mirror_data,
            "mirror (1).jpg": mirror_data,
            "small mirror.jpg": encode_image(scale_image(mirror, 0.5), "JPEG", quality=85),
        }
    )
    edits = dict.fromkeys(["upscale.jpg", "mirror.jpg", "mirror (1).jpg", "small mirror.jpg"], "partial")
    assert index_and_group(collection_client, {}) == [
        {"a.jpg": "keep", "a (copy).jpg": "identical", "small.jpg": "same"} | edits,
        {"mirror.jpg": "keep", "mirror (1).jpg": "identical", "small mirror.jpg": "same"},
    ]


def test_invoices_differing_in_one_digit_are_not_deletable(collection_client):
    collection_client.index_images(
        {str(total): encode_image(draw_invoice([1200] * 9 + [total])) for total in (1236, 1238)}
    )
    assert [sorted(group.values()) for group in index_and_group(collection_client, {})] == [["keep", "partial"]]
