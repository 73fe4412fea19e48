"""The search method `copies`, tested through the HTTP API with the index and the real model."""

import json

import numpy as np
import pytest

from tests.support.collection_client import CollectionClient, get_problem_detail
from tests.support.transforms import (
    create_smooth_image,
    create_text_page,
    encode_jpeg,
    load_photo,
    paste_image,
    resize_pixels,
)

BLANK = np.full((60, 80, 3), 200, np.uint8)


@pytest.fixture(scope="module")
def collection_client(stack):
    images = {name: load_photo(name) for name in ("astronaut", "coffee", "rocket", "brick")}
    images |= {"face": load_photo("chelsea")[40:260, 120:380], "clouds": create_smooth_image(1), "blank": BLANK}
    images |= {"duplicate/coffee": load_photo("coffee"), "other blank": BLANK + 1}
    collection_client = CollectionClient(stack, "copies", {"descriptors": ["regions"]})
    collection_client.index_images({name: encode_jpeg(pixels) for name, pixels in images.items()})
    return collection_client


def search_copies(collection_client, pixels, **query):
    """Search for copies of `pixels`, and return the results by image id."""
    form = {"files": {"file": encode_jpeg(pixels)}, "data": {"query": json.dumps({"method": "copies", **query})}}
    return {
        result["id"]: result
        for result in collection_client.post("/search", **form).raise_for_status().json()["results"]
    }


def test_result_reports_crop_mirroring_angle_and_scale(collection_client):
    edited = resize_pixels(np.rot90(load_photo("astronaut")[100:400, 60:260][:, ::-1]), 450, 300)
    ((name, result),) = search_copies(collection_client, edited).items()
    assert (name, result["mirrored"]) == ("astronaut", True)
    assert result["angle"] == pytest.approx(90, abs=2)
    assert result["scale"] == pytest.approx(1.5, rel=0.05)
    assert result["overlap"] == pytest.approx(200 * 300 / 480**2, rel=0.05)
    assert result["box"] == pytest.approx({"x": 60, "y": 100, "width": 200, "height": 300}, abs=3)
    assert np.ptp(result["polygon"], axis=0) == pytest.approx([200, 300], abs=3)
    x, y, depth = np.array(result["transform"]) @ [225, 150, 1]
    assert (x / depth, y / depth) == pytest.approx((160, 250), abs=3)


def test_full_image_query_finds_stored_crop(collection_client):
    assert {
        name: result["overlap"] for name, result in search_copies(collection_client, load_photo("chelsea")).items()
    } == {"face": pytest.approx(1, abs=0.03)}


def test_box_restricts_query_to_one_image_in_screenshot(collection_client):
    page = paste_image(
        load_photo("rocket"), paste_image(load_photo("astronaut"), create_text_page(1100, 600), 20, 50), 560, 200
    )
    assert set(search_copies(collection_client, page)) == {"astronaut", "rocket"}
    assert set(search_copies(collection_client, page, box={"x": 540, "y": 180, "width": 520, "height": 360})) == {
        "rocket"
    }


def test_query_without_copies_returns_no_results(collection_client):
    assert search_copies(collection_client, load_photo("camera")) == {}
    assert collection_client.search_ids(id="rocket", method="copies") == []


def test_byte_identical_images_are_listed_unless_excluded(collection_client):
    crop = load_photo("coffee")[30:280, 60:400]
    assert list(search_copies(collection_client, crop)) == ["coffee", "duplicate/coffee"]
    assert list(search_copies(collection_client, crop, exclude=["coffee"])) == ["duplicate/coffee"]
    assert list(search_copies(collection_client, crop, filter={"$id": {"prefix": "duplicate/"}})) == [
        "duplicate/coffee"
    ]
    assert [
        (result["id"], result["score"]) for result in collection_client.search_images(id="coffee", method="copies")
    ] == [("duplicate/coffee", 1)]


def test_smooth_image_matches_resized_and_blank_image_only_by_bytes(collection_client):
    assert list(search_copies(collection_client, resize_pixels(create_smooth_image(1), 240, 180))) == ["clouds"]
    assert list(search_copies(collection_client, BLANK)) == ["blank"]
    assert search_copies(collection_client, resize_pixels(BLANK, 40, 30)) == {}


def test_query_with_only_labels_returns_422(collection_client):
    assert "need an example" in get_problem_detail(
        collection_client.post("/search", json={"method": "copies", "positive": ["rocket"]}), 422
    )


def test_high_detail_collection_finds_small_crop_of_large_scan(stack, collection):
    scan = np.zeros((960, 1440, 3), np.uint8)
    for index, name in enumerate(["astronaut", "coffee", "chelsea", "rocket", "camera", "gravel"]):
        scan = paste_image(resize_pixels(load_photo(name), 480, 480), scan, 480 * (index % 3), 480 * (index // 3))
    collection_client = CollectionClient(stack, collection, {"descriptors": ["regions"], "detail": "high"})
    collection_client.index_images({"scan": encode_jpeg(scan)})
    results = search_copies(collection_client, scan[100:300, 1100:1300])
    assert results["scan"]["box"] == pytest.approx({"x": 1100, "y": 100, "width": 200, "height": 200}, abs=5)
