"""Reindex jobs: batching, concurrent starts, and images that fail."""

import pytest

from lookalike.descriptors.registry import create_generation
from lookalike.errors import ConflictError
from lookalike.ingestion.completion import CompletionService
from lookalike.ingestion.reindexing import ReindexService
from lookalike.models import CollectionOptions
from lookalike.storage.garbage_collection import GarbageCollector
from tests.support.catalog_builder import build_generation
from tests.support.images import create_image


def start_reindex(catalog, catalog_builder):
    job = ReindexService(catalog).start_reindex(
        catalog_builder.uid, create_generation(CollectionOptions(), catalog_builder.record)
    )
    ReindexService(catalog).advance_reindex(catalog_builder.record)
    return job.id


def fail_next_image(catalog):
    lease = catalog.leases["reindex"].acquire_lease(1)
    CompletionService(catalog).commit_results(lease, {lease.documents[0]["_id"]: "The path cannot be read."})
    return lease.documents[0]["id"]


def finish_reindex(catalog, catalog_builder, job_id):
    catalog_builder.process_stage("reindex")
    ReindexService(catalog).advance_reindex(catalog_builder.record)
    return catalog.jobs.get_job(job_id)


def get_indexed_ids(catalog, catalog_builder, generation):
    return {entry.id for entry in catalog.entries.iterate_since(catalog_builder.uid, generation, 0) if entry.upload}


def test_failed_reindex_keeps_the_active_generation_and_reports_the_reason(catalog, catalog_builder):
    catalog_builder.add_images({"a": create_image(1), "b": create_image(2)})
    job_id = start_reindex(catalog, catalog_builder)
    failed_id = fail_next_image(catalog)
    job = finish_reindex(catalog, catalog_builder, job_id)
    assert (job.status, [error.id for error in job.errors]) == ("finished", [failed_id])
    assert "The path cannot be read." in job.error
    collection = catalog_builder.record
    assert (collection.active.number, collection.building, collection.ready) == (1, None, 2)
    GarbageCollector(catalog, catalog_builder.files).purge_expired_data()
    assert get_indexed_ids(catalog, catalog_builder, 1) == {"a", "b"}
    assert get_indexed_ids(catalog, catalog_builder, 2) == set()

    assert finish_reindex(catalog, catalog_builder, start_reindex(catalog, catalog_builder)).error is None
    assert (catalog_builder.record.active.number, get_indexed_ids(catalog, catalog_builder, 3)) == (3, {"a", "b"})


def test_reindex_succeeds_if_its_failed_images_were_deleted_or_replaced(catalog, catalog_builder):
    catalog_builder.add_images({"a": create_image(1), "b": create_image(2), "c": create_image(3)})
    job_id = start_reindex(catalog, catalog_builder)
    catalog_builder.delete_images(deleted_id := fail_next_image(catalog))
    catalog_builder.add_images({fail_next_image(catalog): create_image(4)})
    job = finish_reindex(catalog, catalog_builder, job_id)
    assert (job.error, job.errors, catalog_builder.record.active.number) == (None, [], 2)
    assert get_indexed_ids(catalog, catalog_builder, 2) == {"a", "b", "c"} - {deleted_id}


def test_reindex_activates_generation_only_after_last_batch(catalog, catalog_builder, monkeypatch):
    monkeypatch.setattr("lookalike.ingestion.reindexing.ENQUEUE_BATCH_SIZE", 2)
    catalog_builder.add_images(dict.fromkeys("abcde", create_image(1)))
    job_id = start_reindex(catalog, catalog_builder)
    statuses = [finish_reindex(catalog, catalog_builder, job_id).status for _ in range(3)]
    assert statuses == ["running", "running", "finished"]
    assert (catalog_builder.record.active.number, get_indexed_ids(catalog, catalog_builder, 2)) == (2, set("abcde"))


def test_start_reindex_joins_same_generation_and_rejects_different_generation(catalog, catalog_builder):
    service, generation = ReindexService(catalog), build_generation("wavelet", number=2)
    job = service.start_reindex(catalog_builder.uid, generation)
    assert service.start_reindex(catalog_builder.uid, generation).id == job.id
    with pytest.raises(ConflictError, match="Another reindex"):
        service.start_reindex(catalog_builder.uid, build_generation("sectors", number=2))
