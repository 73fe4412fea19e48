"""Bulk patches and deletions: limits, concurrent changes, and the size of their transactions."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from lookalike.errors import InvalidError, TooLargeError
from lookalike.ingestion.bulk_operations import BulkService
from lookalike.models import BulkPatch, Deletion
from lookalike.storage.transaction_cost import batch_by_cost
from tests.support.image_records import insert_images
from tests.support.images import create_image


@pytest.fixture
def bulk(catalog, settings):
    return BulkService(settings, catalog, broker=None, submissions=None)


def get_metadata(catalog, uid):
    return {image.id: json.loads(image.metadata) for image in catalog.images.list_images(uid, 1000)}


def test_patch_skips_and_reports_an_image_that_would_exceed_the_limit(catalog, catalog_builder, bulk):
    metadata = {"full": {"text": "x" * 15_980}, "small": {"size": {"eu": 40, "us": 7}}, "other": {}}
    catalog_builder.add_images(dict.fromkeys(metadata, create_image(1)), metadata)
    catalog_builder.queue_images({"queued": create_image(2)})
    revision = catalog_builder.record.revision
    patch = BulkPatch(ids=["full", "small", "small", "queued", "gone"], metadata={"size": {"us": None}, "sale": True})
    result = bulk.patch_images(catalog_builder.record, patch)
    assert (result.matched, result.patched, result.failed, result.errors[0].id) == (3, 2, 1, "full")
    assert "LOOKALIKE_MAX_METADATA_KB" in result.errors[0].error
    changes = {"small": {"size": {"eu": 40}, "sale": True}, "queued": {"size": {}, "sale": True}}
    assert get_metadata(catalog, catalog_builder.uid) == metadata | changes
    [entry] = catalog.entries.iterate_since(catalog_builder.uid, 1, revision)
    assert (entry.id, json.loads(entry.metadata)) == ("small", changes["small"])
    assert bulk.patch_images(catalog_builder.record, patch).patched == 0

    with pytest.raises(TooLargeError):
        bulk.patch_images(catalog_builder.record, BulkPatch(ids=["other"], metadata={"text": "x" * 16_000}))
    with pytest.raises(InvalidError, match="LOOKALIKE_MAX_BATCH"):
        bulk.patch_images(catalog_builder.record, BulkPatch(ids=["other"] * 1001, metadata={}))


def test_patch_by_filter_rechecks_each_image_and_keeps_concurrent_edits(catalog, catalog_builder, bulk, monkeypatch):
    uid, run_batch_write = catalog_builder.uid, catalog.collections.run_batch_write
    insert_images(catalog, uid, {f"{index:03}": ({"state": "new"}, {}) for index in range(260)})

    def edit_then_write(*arguments):
        monkeypatch.undo()
        catalog.images.patch_metadata(uid, "000", lambda _: '{"state":"sold"}')
        catalog.images.patch_metadata(uid, "001", lambda _: '{"state":"new","price":1}')
        return run_batch_write(*arguments)

    monkeypatch.setattr(catalog.collections, "run_batch_write", edit_then_write)
    result = bulk.patch_images(catalog_builder.record, BulkPatch(filter={"state": "new"}, metadata={"state": "old"}))
    expected = [{"state": "sold"}, {"state": "old", "price": 1}, *[{"state": "old"}] * 258]
    assert (result.patched, list(get_metadata(catalog, uid).values())) == (259, expected)


def test_negated_exif_filter_deletes_only_images_whose_exif_was_read(catalog, catalog_builder, bulk):
    uid, old_attributes = catalog_builder.uid, {"width": 64, "sha256": "ab"}
    insert_images(catalog, uid, {"old": ({}, old_attributes), "queued": ({}, None)})
    for source in (
        {"$taken_at": {"exists": False}},
        {"$taken_at": {"not": "2024-05-01"}},
        {"$camera": None},
        {"$not": {"$or": [{"$format": "jpeg"}, {"keep": True}]}},
    ):
        insert_images(catalog, uid, {"read": ({}, old_attributes | {"format": "png"})})
        assert bulk.delete_images(catalog_builder.record, Deletion(filter=source)) == 1
        assert get_metadata(catalog, uid).keys() == {"old", "queued"}
    assert bulk.delete_images(catalog_builder.record, Deletion(filter={"$width": {"not": 1}, "$sha256": "ab"})) == 1


def test_bulk_writes_finish_while_other_clients_patch_continuously(catalog, catalog_builder, bulk):
    uid, counter, collection = catalog_builder.uid, count(), catalog_builder.record
    images = {str(index): ({"index": index}, {"sha256": "ab"}) for index in range(304)}
    insert_images(catalog, uid, images)

    def write_in_bulk():
        selector = {"filter": {"index": {"gte": 4}}}
        patched_count = bulk.patch_images(collection, BulkPatch(**selector, metadata={"sale": True})).patched
        return patched_count, bulk.delete_images(collection, Deletion(**selector))

    def patch_continuously(image_id):
        while not bulk_write.done():
            catalog.images.patch_metadata(uid, image_id, lambda _: json.dumps({"count": next(counter)}))

    with ThreadPoolExecutor(5) as executor:
        bulk_write = executor.submit(write_in_bulk)
        list(executor.map(patch_continuously, "0123"))
    assert bulk_write.result() == (300, 300)


def test_batches_shrink_with_the_bytes_and_fields_of_the_images_and_the_patch():
    long_list, long_text = json.dumps({"a": list(range(3000))}), json.dumps({"a": "x" * 15_990})

    def get_batch_size(metadata, patch):
        return len(next(batch_by_cost(range(300), lambda _: (metadata, patch))))

    assert get_batch_size("{}", "{}") == 250
    assert get_batch_size(long_list, "{}") == get_batch_size("{}", long_list) == 4
    assert get_batch_size(long_text, "{}") == get_batch_size("{}", long_text) == 63
