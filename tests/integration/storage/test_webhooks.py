"""Webhook delivery from a real catalog to a loopback receiver."""

import time
from email.utils import formatdate

import pytest
from pymongo.read_concern import ReadConcern

from lookalike.domain.records import ImageRecord, Upload, get_current_time
from lookalike.ingestion.http_fetcher import Fetcher
from lookalike.models import Counts, Job, JobError, NewWebhook
from lookalike_ingest.tasks.deliver_webhook import deliver_webhook
from tests.support.http_server import ScriptedResponse, run_http_server


@pytest.fixture
def scripted_server():
    with run_http_server() as server:
        yield server


@pytest.fixture
def deliver_due_events(settings, catalog):
    loopback_settings = settings.model_copy(update={"allowed_hosts": ["127.0.0.1"]})

    def deliver_events():
        while lease := catalog.leases["deliver"].acquire_lease():
            deliver_webhook(loopback_settings, catalog, Fetcher(loopback_settings), lease)

    return deliver_events


def enqueue_failure_event(catalog, collection="photos", error="Failed."):
    fields = {"collection": "uid", "id": "a", "status": "failed", "error": error, "upload": Upload(token="t")}
    catalog.webhooks.enqueue_image_events(collection, [ImageRecord.model_construct(added_at=None, **fields)])


def test_status_410_disables_only_that_webhook(catalog, scripted_server, deliver_due_events):
    for path, status in (("/gone", 410), ("/active", 200)):
        catalog.webhooks.create_webhook(
            NewWebhook(url=scripted_server.add_route(path, ScriptedResponse(status=status)))
        )
    for _ in range(3):
        enqueue_failure_event(catalog)
    deliver_due_events()
    assert catalog.leases["deliver"].count_pending() == 0
    assert [webhook.disabled for webhook in catalog.webhooks.list_webhooks()] == [True, False]

    enqueue_failure_event(catalog)
    assert catalog.leases["deliver"].count_pending() == 1
    deliver_due_events()
    assert (len(scripted_server.requests["/gone"]), len(scripted_server.requests["/active"])) == (1, 4)


def test_webhook_stored_without_the_disabled_field_receives_events(catalog, scripted_server, deliver_due_events):
    catalog.webhooks.create_webhook(NewWebhook(url=scripted_server.add_route("/hook", ScriptedResponse())))
    catalog.database.webhooks.update_many({}, {"$unset": {"disabled": ""}})
    enqueue_failure_event(catalog)
    deliver_due_events()
    assert len(scripted_server.requests["/hook"]) == 1


def test_retry_after_date_postpones_the_delivery(catalog, scripted_server, deliver_due_events):
    response = ScriptedResponse(status=429, headers={"Retry-After": formatdate(time.time() + 600, usegmt=True)})
    catalog.webhooks.create_webhook(NewWebhook(url=scripted_server.add_route("/hook", response)))
    enqueue_failure_event(catalog)
    deliver_due_events()
    deliveries = catalog.database.deliveries.with_options(read_concern=ReadConcern("local"))
    due_time = deliveries.find_one()["work"]["deliver"]["due"]
    assert (due_time - get_current_time()).total_seconds() == pytest.approx(600, abs=30)


def test_deleting_a_collections_webhooks_keeps_the_others(catalog, scripted_server, deliver_due_events):
    for name in ("photos", "other", None):
        catalog.webhooks.create_webhook(
            NewWebhook(url=scripted_server.add_route(f"/{name}", ScriptedResponse()), collection=name)
        )
    enqueue_failure_event(catalog)
    catalog.database.run_transaction(lambda: catalog.webhooks.delete_for_collection("photos"))
    enqueue_failure_event(catalog)
    enqueue_failure_event(catalog, "other")
    deliver_due_events()
    assert {path: len(requests) for path, requests in scripted_server.requests.items()} == {"/other": 1, "/None": 3}
    assert catalog.leases["deliver"].count_pending() == 0


def test_credentials_are_sent_but_not_listed_or_in_payloads(catalog, scripted_server, deliver_due_events):
    url, error = scripted_server.add_route("/hook", ScriptedResponse()), "http://user:hunter2@host.test/a failed."
    webhook = catalog.webhooks.create_webhook(NewWebhook(url=url.replace("://", "://user:p@ss@")))
    assert webhook.url == catalog.webhooks.list_webhooks()[0].url == url
    enqueue_failure_event(catalog, error=error)
    errors = [JobError(id="a", error=error)]
    catalog.webhooks.enqueue_job_event(Job.model_construct(collection="photos", counts=Counts(), errors=errors))
    deliver_due_events()
    assert len(scripted_server.requests["/hook"]) == 2
    for request in scripted_server.requests["/hook"]:
        assert request.headers["Authorization"] == "Basic dXNlcjpwQHNz"
        assert b"http://host.test/a failed." in request.body
