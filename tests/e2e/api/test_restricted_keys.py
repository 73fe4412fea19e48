"""A key with `filter` and `fields` cannot distinguish a collection from one that lacks what is hidden."""

import json
import random
import re
from dataclasses import dataclass

import pytest

from lookalike_gateway.app import create_app
from tests.support.collection_client import CollectionClient
from tests.support.images import create_image

KEY_OPTIONS = {
    "role": "search",
    "filter": {"$not": {"state": "SECRET-draft"}},
    "fields": ["brand", "sku", "size.width", "variants.color", "$format"],
}
VISIBLE_IDS = [f"visible-{index}" for index in range(10)]
HIDDEN_IDS = [f"hidden-{index}" for index in range(6)]
ALL_IDS = [*VISIBLE_IDS, *HIDDEN_IDS, "hidden-failed", "missing"]
VISIBLE_FIELDS = [*KEY_OPTIONS["fields"], "brand.name"]
HIDDEN_FIELDS = ["state", "cost", "size", "size.depth", "variants", "variants.cost", "brandy", "", "$sha256", "$camera"]
ENDPOINTS_WITHOUT_COLLECTION_DATA = {
    *("/", "/page/<path:file>", "/docs", "/docs/<file>", "/docs/swagger/<file>"),
    *("openapi", "check_health", "check_readiness", "sign_in"),
}


@dataclass(frozen=True)
class RestrictedClient:
    collection: CollectionClient
    secret: str

    def send_request(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self.secret}"}
        return self.collection.stack.http.request(
            method, path.replace("…", self.collection.path), headers=headers, **options
        )


def create_metadata(index, has_secrets):
    metadata = {"brand": "ab"[index % 2], "sku": index // 2, "size": {"width": index % 3}}
    metadata["variants"] = [{"color": "red"}]
    if has_secrets:
        metadata |= {"state": "SECRET-live", "cost": index, "brandy": "SECRET", "size.depth": index}
        metadata["size"]["depth"] = "SECRET"
        metadata["variants"] = [{"color": "red", "cost": index}, {"cost": "SECRET"}, "SECRET"]
    return metadata


def create_restricted_client(stack, name, has_secrets):
    collection = CollectionClient(stack, name)
    images = {
        image_id: (create_image(index), create_metadata(index, has_secrets))
        for index, image_id in enumerate(VISIBLE_IDS)
    }
    if has_secrets:
        for index, image_id in enumerate(HIDDEN_IDS):
            # Half of the hidden images are identical to a visible one, and share its group.
            metadata = create_metadata(index * 3, True) | {"state": "SECRET-draft", "brand": ["a", "SECRET"]}
            images[image_id] = (create_image(index * 3), metadata)
        images["hidden-failed"] = (create_image(0)[:200], {"state": "SECRET-draft"})
    details = [{"id": image_id, "metadata": metadata} for image_id, (_, metadata) in images.items()]
    collection.ingest_files({image_id: data for image_id, (data, _) in images.items()}, images=json.dumps(details))
    key = stack.http.post("/v1/keys", json=KEY_OPTIONS | {"collection": name}).raise_for_status().json()
    return RestrictedClient(collection, key["secret"])


@pytest.fixture(scope="module")
def clients(stack):
    """A client for a collection with hidden images and fields, and one for the same collection without them."""
    pair = [create_restricted_client(stack, f"restricted-{index}", index == 0) for index in range(2)]
    assert pair[0].collection.wait_until_indexed()["ready"] == len(VISIBLE_IDS) + len(HIDDEN_IDS)
    yield pair
    for client in pair:
        client.collection.delete("")


def generate_field(rng):
    return rng.choice(HIDDEN_FIELDS if rng.random() < 0.15 else VISIBLE_FIELDS)


def generate_filter(rng, depth=0):
    match rng.randrange(5 if depth < 2 else 3):
        case 0:
            return {"$id": rng.choice([{"prefix": "hidden"}, {"in": rng.sample(ALL_IDS, 9)}])}
        case 1 | 2:
            return {generate_field(rng): rng.choice(["a", 1, None, {"lt": 3}, {"not": "b"}, {"exists": True}])}
        case 3:
            return {"$not": generate_filter(rng, depth + 1)}
    return {rng.choice(["$or", "$and"]): [generate_filter(rng, depth + 1) for _ in range(2)]}


def generate_query(rng):
    example = rng.choice(
        [
            {"id": rng.choice(ALL_IDS)},
            {"id": rng.choice(VISIBLE_IDS)},
            {"positive": rng.sample(ALL_IDS, 2)},
            {"group_by": "sku", "group": rng.randrange(8)},
        ]
    )
    options = {
        "filter": generate_filter(rng),
        "group_by": generate_field(rng),
        "facets": [generate_field(rng), "brand"],
        "negative": [{"id": rng.choice(ALL_IDS), "frame": rng.choice([0, 0, 5])}],
        "exclude": rng.sample(ALL_IDS, 3),
        "box": {"x": 0, "y": 0, "width": rng.choice([30, 900]), "height": 30},
        "frame": rng.randrange(2),
        "offset": rng.randrange(4),
    }
    probabilities = {"box": 0.1, "frame": 0.1, "negative": 0.15}
    return example | {name: value for name, value in options.items() if rng.random() < probabilities.get(name, 0.4)}


def generate_search_requests(rng):
    for _ in range(25):
        yield "POST", "…/search", {"json": generate_query(rng)}
    for seed in (0, 15):
        yield "POST", "…/search", {"files": {"file": create_image(seed)}, "data": {"query": '{"facets": ["brand"]}'}}


REQUEST_GENERATORS = {
    "search": generate_search_requests,
    "search_many": lambda rng: [
        ("POST", "…/searches", {"json": {"queries": [generate_query(rng) for _ in range(100)]}})
    ],
    "create_preview": lambda _: [("POST", "…/previews", {"files": {"file": create_image(seed)}}) for seed in (0, 15)],
    "get_thumbnail": lambda _: [
        ("GET", f"…/thumbnails/{image_id}?frame={frame}", {}) for image_id in ALL_IDS[8:] for frame in (0, 3)
    ],
    "get_linked_thumbnail": lambda _: [("GET", f"/t/{image_id}", {}) for image_id in HIDDEN_IDS[:1]],
    "get_collection": lambda _: [("GET", "…", {})],
    "list_collections": lambda _: [("GET", "/v1/collections", {})],
    "get_current_key": lambda _: [("GET", "/v1/keys/current", {})],
}


def normalize_response(response):
    """Return the status and the body, without the names, times and signatures that differ between any collections."""
    if response.headers["Content-Type"] == "image/jpeg":
        return response.status_code, response.content
    assert "SECRET" not in response.text
    text = re.sub(r'restricted-\d|/t/[^"]+|"id":"\w+","name"|"created_at":"[^"]+"', "", response.text)
    return response.status_code, text


def test_every_route_is_forbidden_or_covered(clients):
    permitted_endpoints = set()
    for rule in create_app(None).url_map.iter_rules():
        path = re.sub(r"<[^>]+>", "none", rule.rule.replace("<name>", clients[0].collection.name))
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            if "needs a key with the role" not in clients[0].send_request(method, path).text:
                permitted_endpoints.add(rule.endpoint)
    assert permitted_endpoints - ENDPOINTS_WITHOUT_COLLECTION_DATA == REQUEST_GENERATORS.keys()


@pytest.mark.parametrize("endpoint", REQUEST_GENERATORS)
def test_hidden_images_and_fields_affect_no_response(clients, endpoint):
    for method, path, options in REQUEST_GENERATORS[endpoint](random.Random(0)):
        actual, expected = (normalize_response(client.send_request(method, path, **options)) for client in clients)
        assert actual == expected, (path, options)
        assert actual[0] < 500


def test_generated_queries_reach_results_and_each_error(clients):
    rng = random.Random(1)
    batch = {"queries": [generate_query(rng) for _ in range(60)]}
    responses = clients[0].send_request("POST", "…/searches", json=batch).json()["responses"]
    assert {response["error"]["status"] for response in responses if "error" in response} == {403, 404, 422}
    results = {result["id"]: result for response in responses for result in response.get("results", ())}
    assert {image_id: result["metadata"] for image_id, result in results.items()} == {
        image_id: create_metadata(index, has_secrets=False) for index, image_id in enumerate(VISIBLE_IDS)
    }
    linked_thumbnail = clients[0].send_request("GET", results["visible-0"]["thumbnail"])
    assert linked_thumbnail.content == clients[0].send_request("GET", "…/thumbnails/visible-0").content


def test_image_is_hidden_as_soon_as_its_patch_is_answered(clients):
    client = clients[0]
    for state, expected_status, expected_count in (("SECRET-draft", 404, 9), ("SECRET-live", 200, 10)):
        client.collection.patch("/images/visible-0", json={"metadata": {"state": state}}).raise_for_status()
        assert client.send_request("POST", "…/search", json={"id": "visible-0"}).status_code == expected_status
        assert client.send_request("GET", "…/thumbnails/visible-0").status_code == expected_status
        assert client.send_request("GET", "…").json()["counts"]["ready"] == expected_count


def test_copy_search_and_region_feedback_omit_hidden_copies(stack, collection, photos):
    client = CollectionClient(stack, collection, {"descriptors": ["regions"]})
    data = photos["coffee"]
    client.index_images({"shop/a": data, "shop/b": data + b"b", "hidden/a": data, "hidden/b": data + b"c"})
    options = {"role": "search", "collection": collection, "filter": {"$id": {"prefix": "shop/"}}}
    restricted_client = RestrictedClient(client, stack.http.post("/v1/keys", json=options).json()["secret"])
    queries = [{"id": "shop/a", "method": "copies", "facets": ["$format"]}, {"positive": ["shop/a", "hidden/a"]}]
    copies, feedback = restricted_client.send_request("POST", "…/searches", json={"queries": queries}).json()[
        "responses"
    ]
    assert [[result["id"] for result in response["results"]] for response in (copies, feedback)] == [["shop/b"]] * 2
    assert (copies["facets"], feedback["skipped"]) == ({"$format": {"jpeg": 1}}, ["hidden/a"])
    client.delete("")


def test_search_error_does_not_name_path_of_unreadable_file(collection_client, tmp_path):
    (path := tmp_path / "SECRET.png").write_bytes(create_image(1))
    collection_client.ingest_references({"id": "a", "path": str(path)})
    path.unlink()
    response = collection_client.post("/search", json={"id": "a", "box": {"x": 0, "y": 0, "width": 9, "height": 9}})
    assert (response.status_code, "SECRET" in response.text) == (404, False)
