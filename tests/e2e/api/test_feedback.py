"""Feedback through HTTP, the queues and the real model."""

import io

import pytest
from PIL import Image, ImageOps

from lookalike.evaluation.metrics import compute_iou
from tests.support.collection_client import CollectionClient, get_problem_detail

OBJECT_NAMES = ["chelsea", "coffee"]
OBJECT_RECTS = {"brick": (10, 20, 110, 110), "grass": (120, 15, 110, 110), "gravel": (60, 115, 110, 110)}


@pytest.fixture(scope="module")
def collection_client(stack, photos):
    """A collection of a cat and a cup, each pasted on three backgrounds."""

    def load_resized_photo(name, size):
        return ImageOps.fit(Image.open(io.BytesIO(photos[name])), size)

    files = {}
    for object_name in OBJECT_NAMES:
        for background, (x, y, *size) in OBJECT_RECTS.items():
            scene = load_resized_photo(background, (240, 240))
            scene.paste(load_resized_photo(object_name, size), (x, y))
            scene.save(file := io.BytesIO(), "PNG")
            files[f"{object_name}/{background}"] = file.getvalue()
    collection_client = CollectionClient(stack, "feedback", {})
    collection_client.index_images(files)
    return collection_client


def get_object_box(background):
    return dict(zip(("x", "y", "width", "height"), OBJECT_RECTS[background], strict=True))


@pytest.mark.parametrize("with_boxes", [False, True])
def test_feedback_finds_and_localizes_object_on_new_background(collection_client, with_boxes):
    unboxed_query = {"positive": ["chelsea/grass"]}
    boxed_query = {
        "box": get_object_box("brick"),
        "positive": [{"id": "chelsea/grass", "box": get_object_box("grass")}],
    }
    top_result, *_ = collection_client.search_images(
        id="chelsea/brick", negative=["coffee/brick"], **(boxed_query if with_boxes else unboxed_query)
    )
    assert top_result["id"] == "chelsea/gravel"
    assert compute_iou(tuple(top_result["box"][key] for key in get_object_box("gravel")), OBJECT_RECTS["gravel"]) > 0.5


def test_negatives_with_same_object_rank_same_background_first(collection_client):
    result_ids = collection_client.search_ids(id="chelsea/brick", negative=["chelsea/grass", "chelsea/gravel"])
    assert result_ids[0] == "coffee/brick"


@pytest.mark.parametrize("method", ["regions", "sectors", "wavelet"])
def test_results_do_not_depend_on_label_order_or_repetition(collection_client, method):
    def search_with_positives(positive):
        results = collection_client.search_images(method=method, positive=positive, negative=["coffee/brick"])
        return [(result["id"], result["score"], result["box"]) for result in results]

    positive = ["chelsea/brick", {"id": "chelsea/grass", "box": get_object_box("grass")}]
    assert search_with_positives(positive) == search_with_positives(positive[::-1] * 2)
    assert {image_id for image_id, *_ in search_with_positives(positive)} == {
        "chelsea/gravel",
        "coffee/grass",
        "coffee/gravel",
    }


def test_id_labeled_both_positive_and_negative_is_named_in_422(collection_client):
    query = {
        "positive": ["coffee/grass", "chelsea/brick"],
        "negative": [{"id": "coffee/grass", "box": get_object_box("grass")}],
    }
    assert "'coffee/grass'" in get_problem_detail(collection_client.post("/search", json=query), 422)
