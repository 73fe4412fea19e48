"""The examples of the API reference at `/docs`."""

import json
import re

import pytest
from playwright.sync_api import expect

from lookalike.launcher.polling import wait_until
from lookalike_gateway.openapi_examples import COLLECTION, IMAGE_ID
from tests.support.images import create_image

JSON_TYPE, FORM_TYPE = "application/json", "multipart/form-data"


@pytest.fixture
def examples(stack):
    """`(method, path, operation, media type)` for each request in the manual, in order but with the deletions last."""
    document = stack.http.get("/openapi.json").json()
    requests = [
        (method, path, operation, media_type)
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        for media_type in operation.get("requestBody", {}).get("content", [None])
    ]
    tags = [tag["name"] for tag in document["tags"]]
    requests.sort(key=lambda request: tags.index(request[2]["tags"][0]))
    deletion_ranks = {"delete_image": 2, "delete_collection": 3}
    requests.sort(key=lambda request: deletion_ranks.get(request[2]["operationId"], request[0] == "delete"))
    yield requests
    stack.http.delete(f"/v1/collections/{COLLECTION}")


def is_prefilled(operation, media_type):
    """Return whether the request needs no value from the reader, other than a file."""
    has_path = all("example" in parameter for parameter in operation["parameters"] if parameter["in"] == "path")
    return has_path and (media_type != JSON_TYPE or "example" in operation["requestBody"]["content"][media_type])


def wait_until_idle(stack):
    """Wait until the example collection, if it exists, has no queued image and no reindex."""

    def is_idle():
        response = stack.http.get(f"/v1/collections/{COLLECTION}")
        return response.is_error or not (response.json()["counts"]["queued"] or response.json()["reindexing"])

    wait_until(is_idle, "The example collection is still being indexed.", 120)


def assert_examples_fetched_nothing(stack):
    """Assert that the collection has only the uploaded files, and that nothing would reach a URL or a path."""
    path = f"/v1/collections/{COLLECTION}"
    images = stack.http.get(f"{path}/images").json()["images"]
    expected = [("blue.png", "ready", None, None), (IMAGE_ID, "ready", None, None)]
    assert [(image["id"], image["status"], image["url"], image["path"]) for image in images] == expected
    assert stack.http.get(f"{path}/sources").json()["sources"] == []
    assert COLLECTION not in [webhook["collection"] for webhook in stack.http.get("/v1/webhooks").json()["webhooks"]]


def test_each_prefilled_request_succeeds(stack, examples):
    for method, path, operation, media_type in examples:
        media_object = operation.get("requestBody", {}).get("content", {}).get(media_type, {})
        if media_type == JSON_TYPE:
            # Without an example, Swagger UI invents a body from the schema, with a random URL.
            assert media_object.keys() & {"example", "examples"}, operation["operationId"]
            assert not re.search(r"://|\"(url|path)\"", json.dumps(media_object.get("example")))
        if not is_prefilled(operation, media_type):
            continue
        if operation["operationId"] == "delete_image":
            assert_examples_fetched_nothing(stack)
        properties = media_object.get("schema", {}).get("properties", {})
        form = {name: schema.get("examples", ["string"])[0] for name, schema in properties.items() if name != "file"}
        bodies = {
            None: {},
            JSON_TYPE: {"json": media_object.get("example")},
            FORM_TYPE: {"data": form, "files": {"file": ("blue.png", create_image(2))}},
        }
        url = path.format(**{parameter["name"]: parameter.get("example") for parameter in operation["parameters"]})
        response = stack.http.request(method, url, **bodies.get(media_type, {"content": create_image(1)}))
        assert response.is_success, (operation["operationId"], response.text)
        wait_until_idle(stack)


@pytest.mark.parametrize(
    "operation_pattern",
    ["create_collection|put_image|add_images|search", pytest.param(".*", marks=pytest.mark.soak)],
    ids=["uploads", "all"],
)
def test_manual_sends_prefilled_requests_and_no_others(session, stack, examples, operation_pattern):
    page, sent_requests = session.page, []
    page.goto(f"{stack.url}/docs")
    page.locator(".btn.authorize").click()
    page.get_by_label("auth-bearer-value").fill(stack.key)
    session.get_button("Apply credentials").click()
    session.get_button("Close").last.click()
    page.on("request", lambda request: request.resource_type == "fetch" and sent_requests.append(request))

    for method, path, operation, media_type in examples:
        if not re.fullmatch(operation_pattern, operation_id := operation["operationId"]):
            continue
        if operation_id == "delete_image":
            assert_examples_fetched_nothing(stack)
        block = page.locator(f".opblock[id$='-{operation_id}']")
        block.locator(".opblock-summary-control").click()
        block.locator(".try-out__btn").first.wait_for()
        if (try_button := block.locator(".try-out__btn:not(.cancel, .reset)")).count():
            try_button.click()
        if media_type:
            block.get_by_label("Request content type").select_option(media_type)
        if media_type not in {None, JSON_TYPE}:
            name, seed = ("blue.png", 2) if media_type == FORM_TYPE else ("red.png", 1)
            block.locator("[type=file]").set_input_files(
                {"name": name, "mimeType": "image/png", "buffer": create_image(seed)}
            )
        sent_requests.clear()
        if is_prefilled(operation, media_type):
            with page.expect_response(lambda response: response.request.resource_type == "fetch") as response_info:
                block.locator(".execute").click()
            assert response_info.value.ok, (method, path, response_info.value.text())
            wait_until_idle(stack)
        else:
            block.locator(".execute").click()
            expect(block.locator(".invalid").or_(block.get_by_text("Nothing was sent. Replace")).first).to_be_visible()
            assert sent_requests == []
        block.locator(".opblock-summary-control").click()
    if operation_pattern != ".*":
        assert_examples_fetched_nothing(stack)
