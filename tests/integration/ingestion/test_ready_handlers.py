"""Handlers that run in the transaction that makes images `ready`."""

import json

import pytest
from pymongo.errors import OperationFailure

from lookalike.domain.records import ImageRecord
from lookalike.ingestion.completion import CompletionService, Success
from lookalike.ingestion.reindexing import ReindexService
from lookalike.models import NewWebhook
from tests.support.catalog_builder import build_generation, extract_test_features
from tests.support.images import create_image


@pytest.fixture(autouse=True)
def queued_images(catalog, catalog_builder):
    """The queued images `valid` and `corrupt`, and a webhook whose events stay in the outbox."""
    catalog.webhooks.create_webhook(NewWebhook(url="http://receiver.test/", events=["image.ready", "image.failed"]))
    catalog_builder.queue_images({"valid": create_image(1), "corrupt": b"corrupt"})


def commit_lease(catalog, lease, *handlers):
    """Commit a success for the image `valid`, and a failure for any other image of `lease`."""
    width, height, features = extract_test_features(create_image(1))
    outcomes = {
        image.key: Success(image.upload.copy_with(width=width, height=height), {1: features, 2: features})
        if image.id == "valid"
        else "The file is corrupt."
        for image in map(ImageRecord.model_validate, lease.documents)
    }
    CompletionService(catalog, handlers).commit_results(lease, outcomes)


def create_tag_handler(catalog):
    """Return a handler that inserts one document per image into `meta`."""

    def insert_tags(collection, images, features):
        catalog.database.meta.insert_many(
            {"tag": [collection.name, image.id, image.status, sorted(features[image.key][1])]} for image in images
        )

    return insert_tags


def read_state(catalog, catalog_builder):
    return {
        "status": catalog.images.get_image(catalog_builder.uid, "valid").status,
        "entries": [entry.id for entry in catalog.entries.iterate_since(catalog_builder.uid, 1, 0)],
        "indexed_count": catalog_builder.record.indexed_count,
        "events": sorted(json.loads(delivery["body"])["type"] for delivery in catalog.database.deliveries.find()),
        "tags": [document["tag"] for document in catalog.database.meta.find({"tag": {"$exists": True}})],
    }


INITIAL_STATE = {"status": "queued", "entries": [], "indexed_count": 0, "events": [], "tags": []}
COMMITTED_STATE = {
    "status": "ready",
    "entries": ["valid"],
    "indexed_count": 1,
    "events": ["image.failed", "image.ready"],
    "tags": [["things", "valid", "ready", ["sectors", "wavelet"]]],
}


def test_handler_writes_commit_with_ready_images(catalog, catalog_builder):
    commit_lease(catalog, catalog.leases["extract"].acquire_lease(2), create_tag_handler(catalog))
    assert read_state(catalog, catalog_builder) == COMMITTED_STATE


def test_handler_exception_rolls_back_image_and_all_handler_writes(catalog, catalog_builder):
    def raise_error(*_):
        raise RuntimeError("The handler failed.")

    lease = catalog.leases["extract"].acquire_lease(2)
    with pytest.raises(RuntimeError, match="handler failed"):
        commit_lease(catalog, lease, create_tag_handler(catalog), raise_error)
    assert read_state(catalog, catalog_builder) == INITIAL_STATE
    commit_lease(catalog, lease, create_tag_handler(catalog))
    assert read_state(catalog, catalog_builder) == COMMITTED_STATE


def test_retried_transaction_commits_handler_writes_once(catalog, catalog_builder):
    errors = [OperationFailure("Write conflict.", 112, {"errorLabels": ["TransientTransactionError"]})]

    def raise_conflict_once(*_):
        if errors:
            raise errors.pop()

    commit_lease(catalog, catalog.leases["extract"].acquire_lease(2), create_tag_handler(catalog), raise_conflict_once)
    assert (errors, read_state(catalog, catalog_builder)) == ([], COMMITTED_STATE)


def test_handlers_are_not_called_for_lost_lease_or_reindex(catalog, catalog_builder):
    lease, calls = catalog.leases["extract"].acquire_lease(2), []
    commit_lease(catalog, lease, create_tag_handler(catalog))
    commit_lease(catalog, lease, lambda *arguments: calls.append(arguments))
    ReindexService(catalog).start_reindex(catalog_builder.uid, build_generation("sectors", "wavelet", number=2))
    ReindexService(catalog).advance_reindex(catalog_builder.record)
    commit_lease(catalog, catalog.leases["reindex"].acquire_lease(), lambda *arguments: calls.append(arguments))
    assert (calls, read_state(catalog, catalog_builder)) == ([], COMMITTED_STATE)
