"""Every method, the duplicates job and a copy watch on Milvus, compared with the local backend on the same data."""

import json

import pytest

from lookalike import Client
from tests.support.collection_client import CollectionClient
from tests.support.fault_injection import retry_until_available
from tests.support.milvus_server import MilvusServer
from tests.support.transforms import encode_jpeg, load_photo

pytestmark = pytest.mark.soak

NAMES = ["astronaut", "chelsea", "coffee", "rocket", "motorcycle_left", "motorcycle_right"]
LABELS = {"positive": ["motorcycle_right"], "negative": ["coffee"]}
QUERIES = [
    *(
        {"id": "motorcycle_left", "method": method} | labels
        for method in ("hybrid", "regions", "semantic", "sectors", "wavelet")
        for labels in ({}, LABELS)
    ),
    {"text": "a cat", "filter": {"rank": {"gte": 1}}, "facets": ["parity"]},
    {"id": "astronaut", "box": {"x": 100, "y": 20, "width": 200, "height": 200}},
    {"group_by": "parity", "group": 0},
    {"id": "rocket", "filter": {"rank": 99}},
]


def run_queries(client):
    """Return the id, score and box of each result of each of `QUERIES`."""
    responses = [retry_until_available(lambda query=query: client.post("/search", json=query)) for query in QUERIES]
    return [[(item["id"], item["score"], item["box"]) for item in response.json()["results"]] for response in responses]


def test_switch_to_milvus_keeps_results_of_every_feature(start_stack, tmp_path, photos):
    stack = start_stack(LOOKALIKE_SEARCH_TIMEOUT_S=120)
    client = CollectionClient(stack, "photos", {})
    client.index_images({name: photos[name] for name in NAMES})
    for rank, name in enumerate(NAMES):
        client.patch(f"/images/{name}", json={"metadata": {"rank": rank, "parity": rank % 2}}).raise_for_status()
    expected_results = run_queries(client)
    stack.stop()
    with MilvusServer(tmp_path) as server:
        stack.server_env["LOOKALIKE_MILVUS_URL"] = server.url
        stack.start()
        assert run_queries(client) == [
            [(image_id, pytest.approx(score, abs=1e-4), box) for image_id, score, box in results]
            for results in expected_results
        ]
        assert list(server.data_directory.rglob("lookalike_*"))

        copy = encode_jpeg(load_photo("chelsea")[20:-20, 30:][:, ::-1])
        response = client.post("/search", files={"file": copy}, data={"query": json.dumps({"method": "copies"})})
        assert [item["id"] for item in response.raise_for_status().json()["results"]] == ["chelsea"]

        client.index_images({"cat copy": copy, "same coffee": photos["coffee"]})
        client.wait_for_job(client.post("/duplicates"))
        groups = [{image["id"] for image in group["images"]} for group in client.get("/duplicates").json()["groups"]]
        assert {"chelsea", "cat copy"} in groups
        assert {"coffee", "same coffee"} in groups

        stack.index_images("references", {"cat": photos["chelsea"]}, descriptors=["regions"])
        client.put("/watches/copies", json={"reference_collection": "references"}).raise_for_status()
        with Client(stack.url, stack.key) as api:
            api.watches.wait_until_checked("photos", "copies", timeout_s=300)
            assert {match.image_id for match in api.watches.list_matches("photos", "copies")} == {"chelsea", "cat copy"}
