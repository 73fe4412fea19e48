"""Search by text with the real CLIP model, through HTTP."""

import io
import json

import pytest
from PIL import Image

from tests.support.collection_client import CollectionClient, get_problem_detail

CATEGORIES = {"chelsea": "animal", "coffee": "object", "motorcycle_left": "vehicle", "motorcycle_right": "vehicle"}
CATEGORIES |= {"rocket": "vehicle", "astronaut": "person", "camera": "person"}


@pytest.fixture(scope="module")
def gallery(stack, photos):
    client = CollectionClient(stack, "text-search", {})
    details = [{"id": name, "metadata": {"category": category}} for name, category in CATEGORIES.items()]
    client.ingest_files({name: photos[name] for name in CATEGORIES}, images=json.dumps(details))
    yield client
    client.delete("")


@pytest.mark.parametrize("method", [None, "hybrid", "semantic"])
@pytest.mark.parametrize(("text", "expected_id"), [("a cat", "chelsea"), ("Cup of espresso ☕", "coffee")])
def test_text_ranks_matching_image_first(gallery, method, text, expected_id):
    assert gallery.search_ids(text=text, method=method)[0] == expected_id


def test_text_combines_with_filter_and_grouping(gallery):
    assert gallery.search_ids(text="a spacesuit", filter={"category": "person"}) == ["astronaut", "camera"]
    assert len(gallery.search_ids(text="a motorcycle", group_by="category")) == len(set(CATEGORIES.values()))
    assert gallery.search_ids(text="a cat", filter={"category": "none"}, negative=["coffee"]) == []


def test_text_changes_ranking_of_an_example(gallery):
    candidates = {"$id": {"in": ["rocket", "camera"]}}
    for text, expected_id in (("a rocket launch", "rocket"), ("a man with a camera", "camera")):
        assert gallery.search_ids(id="astronaut", text=text, filter=candidates)[0] == expected_id


def test_text_starts_feedback_session_with_learned_region(stack, collection, photos):
    scene = Image.open(io.BytesIO(photos["grass"]))
    scene.paste(Image.open(io.BytesIO(photos["chelsea"])).resize((256, 256)), (256, 256))
    scene.save(file := io.BytesIO(), "JPEG")
    client = CollectionClient(stack, collection, {})
    client.index_images({name: photos[name] for name in ("chelsea", "gravel", "rocket")} | {"scene": file.getvalue()})
    best = client.search_images(text="a cat", positive=["chelsea"], negative=["gravel"])[0]
    assert best["id"] == "scene"
    assert min(best["box"]["x"], best["box"]["y"]) > 180
    client.delete("")


@pytest.mark.parametrize("method", ["hybrid", "semantic"])
def test_text_with_only_negative_labels_keeps_its_matches(gallery, method):
    ids = gallery.search_ids(text="a motorcycle", negative=["rocket"], method=method)
    assert (set(ids[:2]), "rocket" in ids) == ({"motorcycle_left", "motorcycle_right"}, False)


def test_default_method_is_hybrid_and_ranks_exact_copy_first(gallery, photos):
    assert gallery.get("").json()["methods"][0] == "hybrid"
    assert gallery.search_images(id="coffee") == gallery.search_images(id="coffee", method="hybrid")
    best = gallery.post("/search", files={"file": photos["coffee"]}).json()["results"][0]
    assert (best["id"], best["score"]) == ("coffee", 1)


@pytest.mark.parametrize(
    ("query", "expected_message"),
    [
        ({"text": " "}, "empty"),
        ({"text": "a" * 2001}, "2000"),
        ({"text": "dog " * 100}, "tokens"),
        ({"text": "猫"}, "siglip2"),
        ({"text": "a cat", "method": "regions"}, "does not accept"),
        ({"text": "a cat", "box": {"x": 0, "y": 0, "width": 9, "height": 9}}, "need an example"),
    ],
)
def test_invalid_text_query_is_rejected_with_its_cause(gallery, query, expected_message):
    assert expected_message in get_problem_detail(gallery.post("/search", json=query), 422)


def test_existing_collection_rejects_another_model(gallery):
    assert "reindex" in get_problem_detail(gallery.put("", json={"model": "siglip2"}), 409)


def test_reindex_adds_text_search_and_keeps_other_scores(stack, collection, photos):
    client = CollectionClient(stack, collection, {"descriptors": ["regions", "wavelet"]})
    client.index_images({name: photos[name] for name in ("chelsea", "coffee", "rocket")})
    expected = [(result["id"], result["score"]) for result in client.search_images(id="coffee")]
    assert "reindex" in get_problem_detail(client.post("/search", json={"text": "a cat"}), 409)
    assert client.wait_for_job(client.post("/reindex", json={"model": "clip"}))["error"] is None
    assert client.search_ids(text="a cat")[0] == "chelsea"
    assert [
        (result["id"], result["score"]) for result in client.search_images(id="coffee", method="regions")
    ] == expected
    client.delete("")
