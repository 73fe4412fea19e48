"""Lease queues: which worker gets a document, and whose result is committed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lookalike.domain.records import ImageRecord
from lookalike.errors import NotFoundError, UnavailableError
from lookalike.ingestion.completion import CompletionService, Success
from lookalike.ingestion.reindexing import ReindexService
from lookalike.storage.leases import LeaseQueue
from tests.support.catalog_builder import CatalogBuilder, extract_test_features
from tests.support.images import create_image


def create_files(count):
    return {str(index): create_image(index) for index in range(count)}


def create_expiring_queue(catalog):
    """Return a queue whose leases expire immediately, as those of a crashed worker do."""
    return LeaseQueue(catalog.database.images, "extract", 0)


def commit_success(catalog, lease):
    width, height, features = extract_test_features(create_image(0))
    images = map(ImageRecord.model_validate, lease.documents)
    outcomes = {
        image.key: Success(image.upload.copy_with(width=width, height=height), {1: features}) for image in images
    }
    CompletionService(catalog).commit_results(lease, outcomes)


def test_concurrent_workers_never_lease_same_image(catalog, catalog_builder):
    catalog_builder.queue_images(create_files(100))

    def drain_queue(_):
        leases = LeaseQueue(catalog.database.images, "extract", 60)
        return [document["id"] for lease in iter(lambda: leases.acquire_lease(7), None) for document in lease.documents]

    with ThreadPoolExecutor(4) as executor:
        leased_ids = [image_id for ids in executor.map(drain_queue, range(4)) for image_id in ids]
    assert sorted(leased_ids) == sorted(create_files(100))


def test_acquire_lease_alternates_between_collections(catalog, settings, catalog_builder):
    catalog_builder.queue_images(create_files(50))
    other_builder = CatalogBuilder(catalog, settings, "other")
    other_builder.queue_images(create_files(1))
    assert {catalog.leases["extract"].acquire_lease(5).collection for _ in range(2)} == {
        catalog_builder.uid,
        other_builder.uid,
    }


def test_acquire_lease_with_halve_splits_end_of_backlog(catalog, catalog_builder):
    catalog_builder.queue_images(create_files(40))
    leases = iter(lambda: catalog.leases["extract"].acquire_lease(12, split_backlog=True), None)
    assert [len(lease.documents) for lease in leases] == [12, 12, 8, 4, 2, 1, 1]


def test_expired_lease_is_retried_one_image_at_a_time_with_attempt_counted(catalog, catalog_builder):
    catalog_builder.queue_images(create_files(3))
    assert len(create_expiring_queue(catalog).acquire_lease(10).documents) == 3
    retry_lease = catalog.leases["extract"].acquire_lease(10)
    assert (len(retry_lease.documents), retry_lease.attempt_count) == (1, 2)


def test_outage_does_not_count_as_attempt(catalog, catalog_builder):
    catalog_builder.queue_images(create_files(2))
    leases = LeaseQueue(catalog.database.images, "extract", 60)
    with leases.keep_alive(leases.acquire_lease(10)):
        raise UnavailableError
    assert [document["work"]["extract"]["attempts"] for document in catalog.database.images.find()] == [[], []]


def test_stale_lease_does_not_restore_deleted_or_replaced_image(catalog, catalog_builder):
    catalog_builder.queue_images(create_files(2))
    lease = catalog.leases["extract"].acquire_lease(10)
    catalog_builder.delete_images("0")
    catalog_builder.queue_images({"1": create_image(9)})
    commit_success(catalog, lease)
    assert [(image.id, image.status) for image in catalog.images.list_images(catalog_builder.uid, 10)] == [
        ("1", "queued")
    ]
    assert not list(catalog.entries.iterate_since(catalog_builder.uid, 1, 0))


def test_result_of_expired_lease_is_ignored(catalog, catalog_builder):
    catalog_builder.queue_images(create_files(1))
    expired_lease, current_lease = (
        create_expiring_queue(catalog).acquire_lease(),
        catalog.leases["extract"].acquire_lease(),
    )
    commit_success(catalog, current_lease)
    CompletionService(catalog).commit_results(expired_lease, {expired_lease.documents[0]["_id"]: "Too late."})
    assert catalog.collections.count_images(catalog_builder.uid).model_dump() == {"queued": 0, "ready": 1, "failed": 0}


def test_iterate_since_misses_no_concurrent_commit(catalog, catalog_builder):
    catalog_builder.queue_images(create_files(120))

    def drain_queue():
        leases = LeaseQueue(catalog.database.images, "extract", 60)
        while lease := leases.acquire_lease(2):
            commit_success(catalog, lease)

    seen_ids, revision = set(), 0
    with ThreadPoolExecutor(4) as executor:
        futures, is_done = [executor.submit(drain_queue) for _ in range(4)], False
        while not is_done:
            is_done = all(future.done() for future in futures)
            latest_revision = catalog_builder.record.revision
            for entry in catalog.entries.iterate_since(catalog_builder.uid, 1, revision):
                seen_ids.add(entry.id)
                latest_revision = max(latest_revision, entry.revision)
            revision = latest_revision
    assert [future.exception() for future in futures] == [None] * 4
    assert (seen_ids, catalog_builder.record.ready) == (set(create_files(120)), 120)


def test_reindex_includes_image_leased_before_it_started(catalog, catalog_builder):
    catalog_builder.queue_images(create_files(1))
    lease = catalog.leases["extract"].acquire_lease()
    ReindexService(catalog).start_reindex(catalog_builder.uid, catalog_builder.record.active.copy_with(number=2))
    commit_success(catalog, lease)
    ReindexService(catalog).advance_reindex(catalog_builder.record)
    assert catalog_builder.record.active.number == 1
    catalog_builder.process_stage("reindex")
    ReindexService(catalog).advance_reindex(catalog_builder.record)
    assert catalog_builder.record.active.number == 2
    assert [entry.id for entry in catalog.entries.iterate_since(catalog_builder.uid, 2, 0)] == ["0"]


def test_not_found_error_discards_leased_work_only_if_the_collection_was_deleted(catalog, catalog_builder):
    catalog_builder.queue_images(create_files(2))
    leases = catalog.leases["extract"]
    lease = leases.acquire_lease(10)
    with pytest.raises(NotFoundError), leases.keep_alive(lease):
        catalog.images.get_image(catalog_builder.uid, "missing")
    assert leases.count_pending() == 2
    catalog.collections.delete_collection(catalog_builder.record)
    with leases.keep_alive(lease):
        catalog.collections.get_by_uid(catalog_builder.uid)
    assert leases.count_pending() == 0
