"""Leases of the stages that send requests, which take hosts in turn."""

from datetime import timedelta

from lookalike.domain.records import ImageRecord, ImageSubmission, Upload, get_current_time
from lookalike.models import NewWebhook
from lookalike.storage.leases import HostExclusions, make_host_key
from lookalike.storage.migrations import apply_migrations

NO_EXCLUSIONS = HostExclusions(set(), {})


def queue_urls(catalog, uid, host, count):
    urls = [f"http://user:{index}@{host}/{index}" for index in range(count)]
    catalog.images.accept_submissions(uid, [ImageSubmission(url, Upload(token=url, url=url)) for url in urls])


def lease_all(catalog, excluded_uids=(), exclusions=NO_EXCLUSIONS):
    """Return the collection and the host key of each lease, in order."""
    leases = iter(lambda: catalog.leases["fetch"].acquire_by_host(excluded_uids, exclusions), None)
    return [(lease.collection, lease.host) for lease in leases]


def test_collections_and_their_hosts_take_turns_and_exclusions_hold(catalog):
    first, second = sorted(["a.test", "b.test"], key=lambda host: make_host_key(f"http://{host}"))
    first_key, second_key, paused_key, busy_key = (
        make_host_key(f"http://{host}") for host in (first, second, "p", "q")
    )
    for uid, host in [("x", first), ("x", second), ("x", "p"), ("x", "q"), ("y", "p"), ("z", first)]:
        queue_urls(catalog, uid, host, 2)
    assert lease_all(catalog, ["z"], HostExclusions({busy_key}, {"x": {paused_key}})) == [
        *[("x", first_key), ("y", paused_key), ("x", second_key), ("y", paused_key)],
        *[("x", first_key), ("x", second_key)],
    ]
    assert len(lease_all(catalog)) == 6


def test_version_4_work_without_a_host_is_leased_after_migration(catalog):
    queue_urls(catalog, "x", "a.test", 2)
    catalog.database.images.drop_index("fetch_by_host")
    catalog.database.images.update_many({}, {"$unset": {"work.fetch.host": ""}})
    catalog.database.meta.update_one({"_id": "schema"}, {"$set": {"version": 4}})
    apply_migrations(catalog.database)
    assert lease_all(catalog, (), HostExclusions(set(), {"x": {None}})) == []
    assert lease_all(catalog) == [("x", None)] * 2


def test_old_events_expire_only_after_their_receiver_has_failed_for_three_days(catalog):
    webhooks, database, past_time = catalog.webhooks, catalog.database, get_current_time() - timedelta(days=4)
    webhook_id = webhooks.create_webhook(NewWebhook(url="http://receiver.test")).id
    image = ImageRecord.model_construct(id="a", status="ready", upload=Upload(token="t"), added_at=None)
    webhooks.enqueue_image_events("photos", [image] * 2)
    database.deliveries.update_many({}, {"$set": {"work.deliver.since": past_time}})
    webhooks.enqueue_image_events("photos", [image])
    database.webhooks.update_one({}, {"$set": {"failing_since": past_time}})
    webhooks.record_success(webhook_id)
    assert [webhooks.record_failure(webhook_id) for _ in range(2)] == [0, 0]
    database.webhooks.update_one({}, {"$set": {"failing_since": past_time}})
    assert (webhooks.record_failure(webhook_id), catalog.leases["deliver"].count_pending()) == (2, 1)
