"""Rechecks and renames that coincide with queued work."""

from contextlib import closing

import pytest

from lookalike.domain.sync_models import ImageUpdate, Rename, Renames
from lookalike.ingestion.completion import CompletionService
from lookalike.ingestion.http_fetcher import Fetcher
from lookalike.ingestion.submission import SubmissionService
from lookalike.ingestion.sync_operations import SyncService
from lookalike.messaging.broker import Broker
from lookalike.models import FileDetails, Reference
from lookalike_ingest.tasks.fetch_url import fetch_url
from tests.support.http_server import run_http_server
from tests.support.images import create_image


@pytest.fixture
def broker(settings):
    with closing((test_broker := Broker(settings)).redis):
        yield test_broker


@pytest.fixture
def submissions(settings, catalog, catalog_builder, broker):
    return SubmissionService(settings, catalog, catalog_builder.files, broker)


@pytest.fixture
def service(settings, catalog, catalog_builder, broker, submissions):
    return SyncService(settings, catalog, catalog_builder.files, broker, submissions)


def test_recheck_survives_reindex_sends_no_event_and_yields_to_replacement(
    settings, catalog, catalog_builder, broker, submissions, service
):
    uid, fetcher = catalog_builder.uid, Fetcher(settings.model_copy(update={"allowed_hosts": ["127.0.0.1"]}))

    def run_fetch(lease):
        fetch_url(settings, catalog, catalog_builder.files, broker, fetcher, CompletionService(catalog), lease)

    with run_http_server() as host:
        url = host.add_route("/a", create_image(1), create_image(1), create_image(2))
        submissions.add_references(uid, [submissions.prepare_reference(uid, Reference(id="a", url=url))])
        run_fetch(catalog.leases["fetch"].acquire_lease())
        catalog_builder.process_stage("extract")

        job = service.update_images(catalog_builder.record, [ImageUpdate(id="a", recheck=True)])
        catalog.images.enqueue_reindex_batch(uid, "", 10)
        catalog_builder.process_stage("reindex")
        run_fetch(catalog.leases["fetch"].acquire_lease())
        assert (catalog.jobs.get_job(job.id).status, catalog.leases["extract"].count_pending()) == ("finished", 0)
        assert catalog_builder.record.indexed_count == 1

        job = service.update_images(catalog_builder.record, [ImageUpdate(id="a", recheck=True)])
        stale_lease = catalog.leases["fetch"].acquire_lease()
        catalog_builder.add_images({"a": create_image(3)})
        run_fetch(stale_lease)
        assert catalog_builder.files.read(catalog.images.get_image(uid, "a").upload.token) == create_image(3)
        assert (catalog.jobs.get_job(job.id).status, catalog_builder.record.ready) == ("finished", 1)


@pytest.mark.parametrize("status", ["queued", "ready"])
def test_rename_requires_owner_listed_time_and_free_id(catalog, catalog_builder, submissions, service, status):
    uid = catalog_builder.uid
    details = [FileDetails(id=id, owner="mine", metadata={"was": id}) for id in "ab"]
    submissions.add_files(uid, [submissions.prepare_file(uid, entry, create_image(1)) for entry in details])
    if status == "ready":
        catalog_builder.process_stage("extract")
    listed_time = catalog.images.get_image(uid, "a").updated_at

    def rename_image(owner="mine", new_id="c", updated_at=listed_time):
        rename = Rename(id="a", updated_at=updated_at, new_id=new_id, origin="file:c")
        return service.rename_images(uid, Renames(owner=owner, images=[rename]))

    assert rename_image(owner="other") == rename_image(new_id="b") == rename_image(updated_at="2020-01-01T00:00Z") == []
    assert (rename_image(), rename_image()) == (["a"], [])
    image = catalog.images.get_image(uid, "c")
    assert (image.status, image.metadata, image.owner, image.origin) == (status, '{"was":"a"}', "mine", "file:c")
    assert catalog_builder.files.read(image.upload.token) == create_image(1)
    assert catalog.leases["extract"].count_pending() == (2 if status == "queued" else 0)
