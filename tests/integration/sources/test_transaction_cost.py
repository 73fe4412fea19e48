"""Every kind of batch write is divided by the cost of its metadata, whether that is stored or submitted."""

import io
from collections import Counter

import pytest
from pymongo.collection import Collection

from lookalike.domain.sync_models import ImageUpdate, ListedImage, Pruning
from lookalike.ingestion.bulk_operations import BulkService
from lookalike.ingestion.sync_operations import SyncService
from lookalike.models import BulkPatch, Deletion, FileDetails, Reference
from lookalike.storage import transaction_cost
from lookalike.storage.repositories import images as image_repository
from tests.support.images import create_image
from tests.support.source_harness import check_random_sequence, get_changes

METADATA = {"values": list(range(30))}
IDS = [f"{letter}.png" for letter in "abcde"]


@pytest.fixture
def batch_sizes(harness, monkeypatch):
    """For each transaction, the number of images that it encodes or deletes. Two with `METADATA` fill one."""
    sizes, counts, database = [], Counter(), harness.catalog.database
    run_transaction, build_fields = database.run_transaction, image_repository.build_field_documents

    def count_encoding(metadata):
        counts["encoded"] += 1
        return build_fields(metadata)

    def count_deletions(query):
        counts["deleted"] += Collection.delete_many(database.images, query).deleted_count

    def record_transaction(operation):
        counts.clear()
        result = run_transaction(operation)
        sizes.append(counts["deleted"] or counts["encoded"])
        return result

    monkeypatch.setattr(transaction_cost, "MAX_TRANSACTION_VALUES", 50)
    monkeypatch.setattr(image_repository, "build_field_documents", count_encoding)
    monkeypatch.setitem(vars(database.images), "delete_many", count_deletions)
    monkeypatch.setattr(database, "run_transaction", record_transaction)
    return sizes


def test_uploads_references_updates_patches_and_deletions_are_divided(harness, source_services, batch_sizes):
    settings, catalog, broker = source_services
    collection = catalog.collections.get_by_uid(harness.uid)
    bulk = BulkService(settings, catalog, broker, harness.submissions)
    sync = SyncService(settings, catalog, harness.files, broker, harness.submissions)

    def take_sizes():
        sizes = list(filter(None, batch_sizes))
        batch_sizes.clear()
        return sizes

    def upload_files(seed, **fields):
        files = [(FileDetails(id=name, owner="me", **fields), io.BytesIO(create_image(seed))) for name in IDS]
        bulk.submit_files(collection, files, "utf-8")
        return take_sizes()

    assert upload_files(1, metadata=METADATA, merge_metadata=True) == upload_files(2) == [2, 2, 1]
    sync.update_images(collection, [ImageUpdate(id=name, metadata={"a": 1}, merge_metadata=True) for name in IDS])
    bulk.patch_images(collection, BulkPatch(filter={"values": 1}, metadata={"a": 2}))
    listed_images = [ListedImage(id=image.id, updated_at=image.updated_at) for image in harness.list_images().values()]
    assert sync.prune_images(harness.uid, Pruning(owner="me", images=listed_images)) == IDS
    assert take_sizes() == [2, 2, 1] * 3
    bulk.submit_references(collection, [Reference(id=name, url="http://a.test", metadata=METADATA) for name in IDS])
    assert bulk.delete_images(collection, Deletion(filter={"values": 1})) == len(IDS)
    assert take_sizes() == [2, 2, 1] * 2


def test_scan_divides_a_cycle_of_renames_and_its_pruning(harness, library, batch_sizes):
    harness.patch_images(dict.fromkeys(IDS, METADATA))
    library.rename_file(IDS[0], "spare")
    for new_name, old_name in zip(IDS, [*IDS[1:], "spare"], strict=True):
        library.rename_file(old_name, new_name)
    assert get_changes(harness.scan_source()) == {"renamed": 5}
    assert (list(harness.get_tags().values()), harness.extraction_count) == ([*IDS[1:], IDS[0]], 0)
    for name in IDS[1:]:
        library.delete_file(name)
    assert get_changes(harness.scan_source(confirm_prune=4)) == {"pruned": 4}
    assert max(batch_sizes) == 2


def test_divided_scans_follow_random_changes(harness, directory, monkeypatch):
    monkeypatch.setattr(transaction_cost, "MAX_TRANSACTION_VALUES", 3)
    check_random_sequence(harness, directory, 0, file_count=12, round_count=4)
