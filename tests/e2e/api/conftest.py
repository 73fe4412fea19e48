"""Fixtures for the HTTP API tests."""

import pytest

from lookalike import Client
from tests.support.collection_client import CollectionClient
from tests.support.http_server import run_http_server
from tests.support.stack import Stack

LOW_LIMITS = {
    "LOOKALIKE_ALLOWED_HOSTS": "127.0.0.1",
    "LOOKALIKE_MAX_FILE_MB": 0.1,
    "LOOKALIKE_MAX_MEGAPIXELS": 1,
    "LOOKALIKE_MAX_REQUEST_MB": 1,
    "LOOKALIKE_MAX_JSON_MB": 0.5,
    "LOOKALIKE_MAX_UNPACKED_MB": 2,
    "LOOKALIKE_MAX_ARCHIVE_FILES": 20,
    "LOOKALIKE_MAX_FETCH_ATTEMPTS": 3,
    "LOOKALIKE_BODY_TIMEOUT_S": 1,
    "LOOKALIKE_FETCH_TIMEOUT_S": 2,
    "LOOKALIKE_RETRY_DELAY_S": 0.05,
    "LOOKALIKE_SWEEP_S": 0.2,
}


@pytest.fixture(scope="package")
def limited_stack(tmp_path_factory):
    """A stack with low limits and short timeouts."""
    with Stack(tmp_path_factory.mktemp("limited") / "data", **LOW_LIMITS) as stack:
        yield stack


@pytest.fixture
def collection_client(stack, collection):
    """A client for a new collection on the shared stack."""
    yield CollectionClient(stack, collection)
    stack.http.delete(f"/v1/collections/{collection}")


@pytest.fixture
def limited_client(limited_stack, collection):
    """A client for a new collection on `limited_stack`. Teardown deletes the collection and all webhooks."""
    yield CollectionClient(limited_stack, collection)
    limited_stack.http.delete(f"/v1/collections/{collection}")
    with Client(limited_stack.url, limited_stack.key) as client:
        for webhook in client.webhooks.all():
            client.webhooks.delete(webhook.id)


@pytest.fixture
def scripted_server():
    with run_http_server() as server:
        yield server
