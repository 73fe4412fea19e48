"""Scheduling, leases, limits and backups of scans."""

import time

import pytest

from lookalike.errors import InvalidError, NotFoundError, UnavailableError
from lookalike.ingestion.scanning import scan
from lookalike.storage.backups import create_backup, restore_backup
from lookalike.storage.garbage_collection import GarbageCollector, pause_removals
from lookalike.storage.image_moves import ImageMover
from lookalike.storage.leases import LeaseQueue
from tests.support.images import create_image
from tests.support.source_harness import SourceHarness, get_changes


def run_scheduled_scan(harness):
    time.sleep(0.003)
    harness.service.schedule_scans()
    harness.run_scans()
    harness.run_extraction()
    return harness.catalog.sources.find_latest_job(harness.get_source(), "finished")


def test_schedule_follows_changes_and_keeps_one_routine_job(harness, library, monkeypatch):
    harness.add_source(library, interval_s=0.001)
    events = []
    monkeypatch.setattr(harness.catalog.webhooks, "enqueue_job_event", events.append)
    routine_job = run_scheduled_scan(harness)
    library.delete_file("a.png")
    pruning_job = run_scheduled_scan(harness)
    run_scheduled_scan(harness)
    assert [(job.id, get_changes(job)) for job in events] == [(pruning_job.id, {"pruned": 1})]
    assert harness.catalog.jobs.get_job(pruning_job.id) == pruning_job
    with pytest.raises(NotFoundError):
        harness.catalog.jobs.get_job(routine_job.id)


def test_request_during_a_scan_waits_for_it_and_sees_later_changes(harness, library):
    source, leases = harness.get_source(), harness.catalog.leases["scan"]
    first_job = harness.service.request_scan(source)
    started_job = harness.catalog.sources.start_scan(leases.acquire_lease())
    second_job, third_job = harness.service.request_scan(source), harness.service.request_scan(source)
    assert first_job.id != second_job.id == third_job.id
    assert leases.acquire_lease() is None
    harness.catalog.sources.end_scan(started_job, {}, None)
    library.delete_file("a.png")
    harness.run_scans()
    assert get_changes(harness.catalog.jobs.get_job(second_job.id)) == {"pruned": 1}


def test_job_finishes_only_when_the_images_of_earlier_scans_are_indexed(harness, directory):
    directory.write_files({"a.png": create_image(1)})
    harness.put_source(directory)
    harness.run_scans()
    job = harness.scan_source(extract=False)
    assert job.status == "running"
    harness.run_extraction()
    assert harness.catalog.jobs.get_job(job.id).status == "finished"


@pytest.mark.parametrize("cause", ["takeover", "update", "deletion"])
def test_scan_that_lost_its_lease_changes_nothing(harness, library, cause, monkeypatch):
    library.delete_file("a.png")
    library.rename_file("b.png", "renamed.png")
    images, sources, leases = harness.list_images(), harness.catalog.sources, harness.catalog.leases["scan"]
    harness.service.request_scan(harness.get_source())
    started_job = sources.start_scan(lease := leases.acquire_lease())
    match cause:
        case "takeover":
            leases.postpone_lease(lease, 0)
            assert leases.acquire_lease()
        case "update":
            harness.put_source(library, prune=False)
        case "deletion":
            sources.delete_source(harness.get_source())
    monkeypatch.setattr(sources, "start_scan", lambda _: started_job)
    harness.service.run_scan(lease)
    assert harness.list_images() == images


def test_transaction_that_is_slower_than_lease_renewal_commits(harness, library, monkeypatch):
    library.rename_file("a.png", "renamed.png")
    job, write_moves = harness.service.request_scan(harness.get_source()), ImageMover.write_moves

    def write_slowly(*arguments):
        time.sleep(0.2)
        return write_moves(*arguments)

    monkeypatch.setattr(ImageMover, "write_moves", write_slowly)
    leases = LeaseQueue(harness.catalog.database.jobs, "scan", lease_s=0.2)
    with leases.keep_alive(lease := leases.acquire_lease()):
        harness.service.run_scan(lease)
    assert get_changes(harness.catalog.jobs.get_job(job.id)) == {"renamed": 1}


def test_scan_that_keeps_crashing_without_progress_ends_with_an_error(harness, library):
    library.delete_file("a.png")
    job = harness.service.request_scan(harness.get_source())
    while harness.crash_scan(0):
        assert len(harness.list_images()) == 5
    assert "LOOKALIKE_MAX_ATTEMPTS" in harness.catalog.jobs.get_job(job.id).error
    assert get_changes(harness.scan_source()) == {"pruned": 1}


def test_limits_stop_new_sources_and_pause_a_scan(create_harness, directory, monkeypatch):
    monkeypatch.setattr(scan, "BATCH_SIZE", 2)
    harness = create_harness(max_sources=1, max_queued=2)
    directory.write_files({f"{number}.png": create_image(number) for number in range(5)})
    job = harness.add_source(directory)
    assert (job.status, len(harness.list_images())) == ("running", 2)
    with pytest.raises(InvalidError, match="LOOKALIKE_MAX_SOURCES"):
        harness.put_source(directory, "second")


def test_scan_waits_for_a_backup(harness, library):
    library.rename_file("e.png", "0.png")
    with pause_removals(harness.catalog.database), pytest.raises(UnavailableError, match="backup"):
        harness.scan_source()
    assert "e.png" in harness.list_images()


def test_restored_source_continues_without_extraction(harness, library, settings, catalog, source_services, tmp_path):
    harness.catalog.images.delete_images(harness.uid, ["a.png"])
    create_backup(harness.catalog, harness.files, tmp_path / "backup", lambda *_: None)
    restored_settings = harness.settings.model_copy(update=settings.model_dump(include={"data", "mongodb_database"}))
    restored = SourceHarness(restored_settings, catalog, source_services[2])
    catalog.database.collections.delete_many({})
    restore_backup(catalog, restored.files, tmp_path / "backup", lambda *_: None)
    restored.uid = harness.uid
    library.delete_file("b.png")
    assert get_changes(restored.scan_source()) == {"pruned": 1}
    assert (restored.get_tags().keys(), restored.extraction_count) == ({"c.png", "d.png", "e.png"}, 0)


def test_deleted_collection_loses_its_sources_but_not_their_files(harness, library):
    catalog = harness.catalog
    harness.add_source(library, interval_s=0.001)
    catalog.collections.delete_collection(catalog.collections.get_by_uid(harness.uid))
    harness.service.schedule_scans()
    assert not catalog.leases["scan"].has_due_work()
    GarbageCollector(catalog, harness.files).purge_collections()
    for table in (catalog.database.sources, catalog.database.source_files, catalog.database.jobs):
        assert table.count_documents({"collection": harness.uid}) == 0
    assert len(list(library.root.iterdir())) == 5
