"""An expensive request is rejected by a named limit, and one tenant's load leaves room for the others."""

import json
import socket
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

from lookalike import Client
from lookalike.errors import TooLargeError
from lookalike.launcher.polling import wait_until
from tests.support.collection_client import CollectionClient, get_problem_detail
from tests.support.images import create_image

BOX = {"x": 0, "y": 0, "width": 30, "height": 30}


@pytest.fixture
def indexed_client(collection_client):
    collection_client.index_images({name: create_image(seed) for seed, name in enumerate("abc")})
    return collection_client


@pytest.fixture
def other_client(stack, collection):
    client = CollectionClient(stack, f"{collection}-other")
    client.index_images({"a": create_image(1), "b": create_image(2)})
    yield client
    client.delete("")


def test_32_concurrent_searches_of_one_tenant_are_all_answered(indexed_client):
    def search_images(index):
        return indexed_client.search_ids(id="a", positive=["b"] if index % 2 else [])[-1]

    with ThreadPoolExecutor(32) as executor:
        assert set(executor.map(search_images, range(64))) <= {"b", "c"}


def test_boxed_labels_are_answered_up_to_their_limit(indexed_client):
    labels = [{"id": "a", "box": BOX | {"x": index / 2}} for index in range(51)]
    assert set(indexed_client.search_ids(positive=labels[:50])) == {"b", "c"}
    assert "MAX_BOXED_LABELS" in get_problem_detail(indexed_client.post("/search", json={"positive": labels}), 422)


@pytest.mark.parametrize(("values", "setting"), [(["x" * 600] * 4000, "QUERY_MB"), ([1] * 40_000, "QUERY_VALUES")])
def test_oversized_query_is_rejected_on_every_route(collection_client, values, setting):
    query = {"filter": {"field": {"in": values}}}
    for response in (
        collection_client.post("/search", json=query),
        collection_client.post("/search", files={"file": create_image(1)}, data={"query": json.dumps(query)}),
        collection_client.post("/searches", json={"queries": [query]}),
        collection_client.post("/deletions", json=query),
        collection_client.post("/patches", json=query | {"metadata": {}}),
        collection_client.put("/watches/watch", json={"query": query}),
    ):
        assert f"LOOKALIKE_MAX_{setting}" in get_problem_detail(response, 413)


def test_filter_at_its_limits_is_answered(indexed_client):
    choices = {"in": [f"{index:050}" for index in range(10_000)]}
    source = dict.fromkeys("xyz", choices)
    assert indexed_client.search_ids(id="a", filter=source) == []
    for deletion_filter in (source, {"$id": {"prefix": "a" * 100_000}}):
        assert indexed_client.post("/deletions", json={"filter": deletion_filter}).json() == {"deleted": 0}
    response = indexed_client.post("/deletions", json={"filter": source | {"$not": {"w": {"in": [1]}}}})
    assert "30,000 values" in get_problem_detail(response, 422)


def test_long_url_gets_a_problem_document(collection_client):
    response = collection_client.get("/images", params={"filter": json.dumps({"field": {"in": ["x"] * 1000}})})
    assert "8,190 bytes" in get_problem_detail(response, 414)


def test_client_splits_a_batch_that_is_too_large(indexed_client, stack):
    queries = [{"id": "a", "filter": {"field": {"in": [1] * count}}} for count in (*[9000] * 4, 40_000)]
    with Client(stack.url, stack.key) as client:
        *answers, error = client.search_many(indexed_client.name, queries)
    assert ([answer.ids for answer in answers], type(error)) == ([[]] * 4, TooLargeError)


def test_searches_by_a_slow_url_get_429_and_leave_room_for_another_collection(indexed_client, other_client):
    with ThreadPoolExecutor(40) as executor, socket.create_server(("127.0.0.1", 0), backlog=64) as slow_host:
        query = {"url": f"http://127.0.0.1:{slow_host.getsockname()[1]}/image"}
        futures = [executor.submit(indexed_client.post, "/search", json=query) for _ in range(40)]
        rejection = wait(futures, return_when=FIRST_COMPLETED).done.pop().result()
        assert "fetch a `url`" in get_problem_detail(rejection, 429)
        assert rejection.headers["Retry-After"] == "1"
        assert other_client.search_ids(id="a") == ["b"]
        assert sum(not future.done() for future in futures) >= 32
    assert {future.result().status_code for future in futures} == {422, 429}


def test_large_query_files_wait_for_memory_and_leave_room_for_another_collection(indexed_client, other_client, stack):
    large_file = create_image(0) + bytes(2_000_000)
    head = (
        f"POST {indexed_client.path}/search HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {stack.key}\r\n"
        "Content-Type: multipart/form-data; boundary=x\r\nContent-Length: 100000000\r\n\r\n"
    )
    with ThreadPoolExecutor() as executor, ExitStack() as connections:
        for _ in range(2):
            connections.enter_context(socket.create_connection(("127.0.0.1", stack.port))).sendall(head.encode())
        futures = []

        def is_search_waiting():
            futures.append(executor.submit(indexed_client.post, "/search", files={"file": large_file}))
            return wait(futures[-1:], 1).not_done

        wait_until(is_search_waiting, "No search waited for memory.", 10)
        assert other_client.post("/search", files={"file": large_file}).status_code == 200
        assert indexed_client.search_ids(id="a")
        assert not futures[-1].done()
    assert futures[-1].result().json()["results"][0]["id"] == "a"


def test_client_that_keeps_a_rejected_connection_open_does_not_stall_the_gateway(stack):
    with ExitStack() as connections:
        for _ in range(20):
            connection = connections.enter_context(socket.create_connection(("127.0.0.1", stack.port)))
            connection.sendall(b"POST /v1/keys HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 401"
        assert stack.http.get("/healthz", timeout=10).is_success
