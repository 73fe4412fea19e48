"""Many collections on one stack: paging, background work that hangs, and expensive writes."""

import io
import json
import socket
import subprocess
import zipfile
from contextlib import ExitStack

import pytest

from lookalike import Client
from lookalike.launcher.polling import wait_until
from tests.support.http_server import ScriptedResponse, run_http_server
from tests.support.images import FAST_OPTIONS, create_image
from tests.support.stack import LOOKALIKE


@pytest.fixture
def client(stack):
    with Client(stack.url, stack.key, retry_s=0) as open_client:
        yield open_client


@pytest.fixture
def names(client, collection):
    """Three new collections."""
    collection_names = [client.create(f"{collection}-{suffix}", **FAST_OPTIONS).name for suffix in "abc"]
    yield collection_names
    for name in collection_names:
        client.drop(name)


def test_list_and_status_are_paged_on_request_and_otherwise_complete(stack, client, collection, names, monkeypatch):
    def get_page(**parameters):
        page = stack.http.get("/v1/collections", params=parameters).raise_for_status().json()
        return [item["name"] for item in page["collections"]], page["next"]

    assert get_page(prefix=collection, limit=2) == (names[:2], names[1])
    assert get_page(prefix=collection, limit=1, after=names[1]) == (names[2:], None)
    assert get_page(prefix=".*") == ([], None)
    all_names, next_name = get_page()
    assert (set(names) <= set(all_names), next_name) == (True, None)
    assert [item.name for item in client.status().collections] == all_names
    status = client.status(limit=0)
    assert (status.collections, status.collection_count) == ([], len(all_names))
    for path in ("/v1/collections", "/v1/status"):
        assert "LOOKALIKE_MAX_LIMIT" in stack.http.get(path, params={"limit": 1001}).text

    monkeypatch.setattr("lookalike.client.client._COLLECTION_PAGE_SIZE", 2)
    assert [item.name for item in client.collections()] == all_names
    with Client(stack.url, client.keys.create("read", collection=names[2]).secret) as confined_client:
        assert [item.name for item in confined_client.collections()] == names[2:]
        assert list(confined_client.iterate_collections(prefix=names[0])) == []
        assert confined_client.status(limit=0).collection_count == 1

    output = subprocess.run([LOOKALIKE, "status", "--limit", "1"], env=stack.env, capture_output=True, text=True).stdout
    assert f"Not shown: {len(all_names) - 1} collections" in output


def test_hanging_urls_and_webhooks_delay_no_other_url_archive_or_webhook(stack, client, names):
    *slow_names, fast_name = names
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zip_file:
        zip_file.writestr("member.png", create_image(2))
    with ExitStack() as exit_stack:
        # The kernel completes each connection, and nothing ever responds.
        listener = exit_stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=512))
        hanging_url, server = (
            f"http://127.0.0.1:{listener.getsockname()[1]}",
            exit_stack.enter_context(run_http_server()),
        )
        for index in range(10):
            client.webhooks.create(f"{hanging_url}/hook/{index}", collection=slow_names[0])
        client.webhooks.create(server.add_route("/hook", ScriptedResponse()), collection=fast_name)
        stack.index_images(slow_names[0], {name: create_image(1) for name in "abc"}, **FAST_OPTIONS)
        for name in slow_names:
            client.submit(name, [{"id": str(index), "url": f"{hanging_url}/{index}"} for index in range(100)])
        listener.settimeout(20)
        for _ in range(10 * 2 + 2 * 16):
            exit_stack.enter_context(listener.accept()[0])

        reference = {"id": "url", "url": server.add_route("/image", create_image(1))}
        jobs = [client.submit(name, [reference]) for name in (fast_name, slow_names[1])]
        response = stack.http.post(f"/v1/collections/{fast_name}/images", files={"file": ("a.zip", archive.getvalue())})
        # The hanging requests time out after 30 s.
        wait_until(lambda: len(server.requests["/hook"]) == 4, "Two images and two jobs were not reported.", 20)
        assert [client.wait(job, timeout_s=5).counts.ready for job in (*jobs, response.json()["id"])] == [1, 1, 1]


@pytest.mark.soak
def test_images_with_long_lists_are_uploaded_patched_and_deleted(stack, client, names):
    image_count = 250
    name, image, values = names[0], create_image(1), list(range(3000))
    response = stack.http.post(
        f"/v1/collections/{name}/images",
        files=[("file", (str(index), image)) for index in range(image_count)],
        data={"metadata": json.dumps({"values": values})},
        timeout=600,
    )
    assert client.wait(response.raise_for_status().json()["id"]).counts.ready == image_count
    patch = {"values": [value + 500 for value in values]}
    assert client.patch_images(name, patch, filter={"values": 7}).patched == image_count
    assert len(client.search(name, id="0", filter={"values": 3400}, limit=1000)) == image_count - 1
    assert client.delete(name, filter={"values": 3400}) == image_count
