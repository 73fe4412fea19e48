"""URL downloads and webhook deliveries."""

import random

import pytest

from lookalike.launcher.polling import wait_until
from tests.support.collection_client import get_job_errors, get_problem_detail
from tests.support.http_server import ScriptedResponse
from tests.support.images import create_image


def create_redirect(location):
    return ScriptedResponse(status=302, headers={"Location": location})


def create_webhook(collection_client, url, **options):
    """Create a webhook at `url` for the client's collection, and return it with its secret."""
    request = {"url": url, "collection": collection_client.name} | options
    return collection_client.stack.http.post("/v1/webhooks", json=request).raise_for_status().json()


def test_disallowed_host_is_not_contacted_directly_or_by_redirect(limited_client, scripted_server):
    disallowed_url = scripted_server.add_route("/disallowed", create_image(1)).replace("127.0.0.1", "localhost")
    for url in (disallowed_url, scripted_server.add_route("/redirect", create_redirect(disallowed_url))):
        assert "ALLOWED_HOSTS" in get_job_errors(limited_client.ingest_references({"id": "a", "url": url}))["a"]
        assert "ALLOWED_HOSTS" in get_problem_detail(limited_client.post("/search", json={"url": url}), 422)
    assert "ALLOWED_HOSTS" in get_problem_detail(
        limited_client.stack.http.post("/v1/webhooks", json={"url": disallowed_url}), 422
    )
    assert not scripted_server.requests["/disallowed"]


def test_each_fetch_failure_reports_its_cause(limited_client, scripted_server):
    cases = {
        "404": ScriptedResponse(status=404),
        "3 times": ScriptedResponse(status=500),
        "not a": ScriptedResponse(b"<html>Sign in</html>"),
        "MAX_FILE_MB": ScriptedResponse(bytes(200_000), headers={"Content-Length": None}),
        "MAX_REDIRECTS": create_redirect(""),
        "http or https": create_redirect("file:///a.png"),
        "connection failed": ScriptedResponse(create_image(1), is_truncated=True),
    }
    images = [
        {"id": expected_text, "url": scripted_server.add_route(f"/{index}", response)}
        for index, (expected_text, response) in enumerate(cases.items())
    ]
    scripted_server.add_route("/4", create_redirect("/4"))
    errors = get_job_errors(limited_client.ingest_references(*images))
    assert all(expected_text in errors[expected_text] for expected_text in cases), errors
    assert [len(scripted_server.requests[path]) for path in ("/0", "/1")] == [1, 3]


def test_slow_response_body_exceeds_fetch_timeout(limited_client, scripted_server):
    url = scripted_server.add_route("/slow", ScriptedResponse(create_image(1), byte_delay_s=0.1))
    assert "FETCH_TIMEOUT_S" in get_problem_detail(limited_client.post("/search", json={"url": url}), 422)


def test_fetch_retry_honors_retry_after(limited_client, scripted_server):
    url = scripted_server.add_route(
        "/busy", ScriptedResponse(status=429, headers={"Retry-After": "1"}), create_image(1)
    )
    assert limited_client.ingest_references({"id": "a", "url": url})["counts"]["ready"] == 1
    first_request, second_request = scripted_server.requests["/busy"]
    assert second_request.time - first_request.time >= 1


def test_same_url_and_version_updates_metadata_without_fetching(limited_client, scripted_server):
    image = {"id": "a", "url": scripted_server.add_route("/a", create_image(1), create_image(2)), "version": "1"}
    limited_client.ingest_references(image)
    assert limited_client.send_references(image | {"metadata": {"price": 5}}).json()["status"] == "finished"
    assert (len(scripted_server.requests["/a"]), limited_client.get_image("a")["metadata"]) == (1, {"price": 5})
    limited_client.ingest_references(image | {"version": "2"})
    assert limited_client.contains_exactly({"a": create_image(2)})
    assert limited_client.search_ids(url=image["url"]) == ["a"]


def test_webhook_event_is_retried_with_same_id_until_accepted(limited_client, scripted_server):
    url = scripted_server.add_route(
        "/hook", ScriptedResponse(status=500), ScriptedResponse(status=404), ScriptedResponse()
    )
    secret = create_webhook(limited_client, url, events=["image.ready"])["secret"]
    assert secret not in limited_client.stack.http.get("/v1/webhooks").text
    limited_client.index_images({"a": create_image(1)})
    wait_until(lambda: len(scripted_server.requests["/hook"]) == 3, "The event was not redelivered.")
    assert len({request.headers["webhook-id"] for request in scripted_server.requests["/hook"]}) == 1
    assert {(event["type"], event["data"]["id"]) for event in scripted_server.iterate_events("/hook", secret)} == {
        ("image.ready", "a")
    }


@pytest.mark.parametrize("image_count", [80, pytest.param(1000, marks=pytest.mark.soak)])
def test_every_url_of_unreliable_server_completes_and_emits_webhook_event(limited_client, scripted_server, image_count):
    rng, expected_files, expected_failed_ids = random.Random(0), {}, set()
    transient_failures = [
        ScriptedResponse(status=500),
        ScriptedResponse(status=429, headers={"Retry-After": "1"}),
        ScriptedResponse(create_image(0), is_truncated=True),
    ]
    images = []
    for index in range(image_count):
        name, data = str(index), create_image(index)
        script = rng.choices(transient_failures, k=rng.choice([0, 0, 1, 2, 3]))
        script.append(
            ScriptedResponse(status=404) if rng.random() < 0.1 else ScriptedResponse(data, delay_s=rng.random() / 3)
        )
        if len(script) <= 3 and script[-1].body:
            expected_files[name] = data
        else:
            expected_failed_ids.add(name)
        images.append({"id": name, "url": scripted_server.add_route(f"/{name}", *script)})
    secret = create_webhook(limited_client, scripted_server.add_route("/hook", ScriptedResponse()))["secret"]

    job = limited_client.ingest_references(*images)

    assert limited_client.contains_exactly(expected_files)
    assert get_job_errors(job).keys() == expected_failed_ids
    assert all("responded with status" in error or "connection" in error for error in get_job_errors(job).values())
    expected_events = {("image.ready", name) for name in expected_files} | {
        ("image.failed", name) for name in expected_failed_ids
    }
    wait_until(lambda: len(scripted_server.requests["/hook"]) > image_count, "Events are missing.")
    received_events = {
        (event["type"], event["data"]["id"]) for event in scripted_server.iterate_events("/hook", secret)
    }
    assert received_events == expected_events | {("job.finished", job["id"])}
