"""Groups, facets, batches and neighbors, through the client and the command."""

import csv
import json

import httpx
import pytest

from lookalike import Client, Item
from lookalike.errors import InvalidError, NotFoundError
from tests.support.images import FAST_OPTIONS, create_image

SKUS = ["007", "007", "=1+1", "=1+1", 42, 42, "43", None]


@pytest.fixture(scope="module")
def shop(client):
    """The name of a read-only collection, in which the image `image-N` has the Nth of `SKUS`."""
    client.create(name := "storefront-products", **FAST_OPTIONS)
    items = [
        Item(
            create_image(index), f"image-{index}", metadata={"sku": sku, "tags": ["all", index % 2], "sale": index < 3}
        )
        for index, sku in enumerate(SKUS)
    ]
    client.add(name, items)
    yield name
    client.drop(name)


def test_group_is_equivalent_to_its_images_as_positives(client, shop):
    matches = client.search(shop, group_by="sku", group="007", filter={"sale": False})
    expected = client.search(shop, group_by="sku", positive=["image-0", "image-1"], filter={"sale": False})
    assert len(matches) == 4
    assert [(match.id, match.score) for match in matches] == [(match.id, match.score) for match in expected]
    with pytest.raises(NotFoundError):
        client.search(shop, group_by="sku", group="42")
    for options in ({}, {"group_by": "sku", "id": "image-0"}):
        with pytest.raises(InvalidError, match="`group`"):
            client.search(shop, group=42, **options)


def test_facets_count_all_grouped_results_regardless_of_page(client, shop):
    matches = client.search(shop, id="image-0", facets=["tags", "sale", "none", "$format"], limit=2, offset=1)
    assert matches.ids == client.search(shop, id="image-0").ids[1:3]
    assert list(matches.facets["tags"].items()) == [("all", 7), ("1", 4), ("0", 3)]
    assert [matches.facets[field] for field in ("sale", "none", "$format")] == [{"false": 5, "true": 2}, {}, {"png": 7}]
    grouped_matches = client.search(shop, group_by="sku", group=42, facets="sku", limit=1)
    assert grouped_matches.facets == {"sku": {"007": 1, "43": 1, "=1+1": 1}}


def test_batch_returns_result_or_error_of_each_query_in_order(client, shop):
    queries = [{"id": f"image-{index}", "limit": 1000} for index in range(8)] + [{"group_by": "sku", "group": 42}]
    *outcomes, missing, misspelled, malformed = client.search_many(shop, [*queries * 2, {"id": "?"}, {"idd": "a"}, 7])
    assert [matches.ids for matches in outcomes] == [client.search(shop, **query).ids for query in queries] * 2
    assert [type(error) for error in (missing, misspelled, malformed)] == [NotFoundError, InvalidError, InvalidError]
    assert len(client.search_many(shop, [{"id": "image-0", "limit": 1}] * 101)) == 101


@pytest.mark.parametrize("queries", [[], [{"id": "a"}] * 101, [{"id": "a", "limit": 1000}] * 11])
def test_batch_past_limit_is_rejected(stack, shop, queries):
    assert stack.http.post(f"/v1/collections/{shop}/searches", json={"queries": queries}).status_code == 422


def test_client_resends_only_queries_that_timed_out(proxy):
    problem = {"type": "urn:lookalike:unavailable", "title": "", "status": 503, "detail": "Timeout."}
    bodies = iter(
        [
            {"id": "key", "name": "", "role": "read"},
            {"responses": [{"error": problem}, {"results": [], "skipped": ["b"]}]},
            {"responses": [{"results": [], "skipped": ["a"]}]},
        ]
    )
    proxy.intercept = lambda *_: httpx.Response(200, json=next(bodies))
    with Client(proxy.url, "key") as client:
        assert [matches.skipped for matches in client.search_many("c", [{"id": "a"}, {"id": "b"}])] == [["a"], ["b"]]


def test_commands_create_restricted_key_and_search(run_cli, shop, monkeypatch):
    options = ["--collection", shop, "--filter", "sale=false", "--field", "sku", "--origin", "https://shop.example"]
    secret = run_cli("keys", "create", "search", *options, "--expires-at", "2999-01-01").stdout.strip()
    assert "2999-01-01T00:00Z" in run_cli("keys").stdout
    monkeypatch.setenv("LOOKALIKE_API_KEY", secret)
    for group, expected_facets in (("42", {"43": 1, "=1+1": 1}), ("43", {"42": 1, "=1+1": 1})):
        output = run_cli("search", shop, "--group-by", "sku", "--group", group, "--facet", "sku", "--json").stdout
        assert json.loads(output)["facets"] == {"sku": expected_facets}
    output = run_cli("search-many", shop, "-", stdin=b'{"id": "image-4"}\n\n{"id": "image-0"}\n', exit_code=1).stdout
    visible_response, hidden_response = json.loads(output)["responses"]
    assert (len(visible_response["results"]), hidden_response["error"]["status"]) == (4, 404)


def test_neighbors_lists_every_product_once_with_ids_as_text(run_cli, shop, tmp_path):
    run_cli("neighbors", shop, "--group-by", "sku", "--output", path := tmp_path / "neighbors.csv")
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    products = ["'007", "'=1+1", "'42", "'43", "image-7"]
    assert sorted((row["product"], row["neighbor"]) for row in rows) == sorted(
        (product, neighbor) for product in products for neighbor in products if product != neighbor
    )
    lines = run_cli("neighbors", shop, "--json", "-n", 1, "--filter", "sale=true").stdout.splitlines()
    assert [json.loads(line)["product"] for line in lines] == [f"image-{index}" for index in range(8)]
    assert {json.loads(line)["neighbor"] for line in lines} <= {"image-0", "image-1", "image-2"}


def test_neighbors_replaces_file_only_on_request_and_on_success(run_cli, shop, tmp_path):
    (path := tmp_path / "neighbors.csv").write_text("previous")
    assert "--overwrite" in run_cli("neighbors", shop, "-o", path, exit_code=1).stderr
    run_cli("neighbors", "missing", "-o", path, "--overwrite", exit_code=1)
    run_cli("neighbors", shop, "--method", "regions", "-o", path, "--overwrite", exit_code=1)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("previous", [path])
    run_cli("neighbors", shop, "-o", path, "--overwrite")
    assert len(path.read_text().splitlines()) == 1 + 8 * 7
