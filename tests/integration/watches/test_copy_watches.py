"""Watches for copies. Two images are copies if their seeds are equal modulo 4."""

import json
from contextlib import closing
from datetime import timedelta

from lookalike.errors import UnavailableError
from lookalike.storage.backups import create_backup, restore_backup
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.local import LocalFileStore
from lookalike.storage.watches.maintenance import DATA_TABLES
from tests.support.watch_harness import open_harness

DEFINITION = {"reference_collection": "banned", "set_metadata": {"blocked": True}}


def create_matched_watch(harness, definition=DEFINITION):
    """Create the watch `w`, in which `a` matches `x` and `b` matches nothing."""
    harness.add_images("banned", {"x": 0}, {"x": {"owner": "acme"}})
    harness.add_images("uploads", {"a": 4, "b": 1})
    harness.send_request("PUT", "watches/w", definition)
    harness.run_until_idle()


def test_match_has_both_images_and_one_event_for_each_subscribed_webhook(harness):
    default_id, global_id = harness.create_webhook(), harness.create_webhook(events=["image.matched"])
    scoped_id, other_id = (
        harness.create_webhook(events=["image.matched"], collection=name) for name in harness.builders
    )
    create_matched_watch(harness)
    (match,) = harness.list_matches("w")
    assert harness.send_request("GET", f"watches/w/matches/{match['id']}") == match
    assert (match["image_id"], match["metadata"], match["width"], match["frame"]) == ("a", {"blocked": True}, 64, 0)
    assert (match["reference_id"], match["reference_metadata"], match["overlap"]) == ("x", {"owner": "acme"}, 1)
    assert match["thumbnail"] != match["reference_thumbnail"]
    (event,), (scoped_event,) = harness.list_events(global_id), harness.list_events(scoped_id)
    assert (event["id"], event["reference_id"], event["metadata"]) == (match["id"], "x", {"blocked": True})
    assert scoped_event == event | {"reference_collection": None, "reference_id": None}
    assert harness.list_events(default_id) == harness.list_events(other_id) == []


def test_pending_is_positive_before_a_change_is_planned_and_metadata_changes_cause_no_check(harness):
    create_matched_watch(harness)
    assert harness.get_counts("w") == {"pending": 0, "unreviewed": 1, "confirmed": 0, "rejected": 0, "failed": 0}
    harness.add_images("banned", {"y": 5})
    assert harness.get_counts("w")["pending"] == harness.catalog.leases["watch"].get_backlog().waiting == 1
    harness.send_request("PATCH", "images/b", {"metadata": {"color": "red"}})
    harness.finder.checked_seeds.clear()
    harness.run_until_idle()
    assert harness.finder.checked_seeds == [5]
    assert harness.get_metadata("b") == {"color": "red", "blocked": True}


def test_rejection_undoes_patch_once_no_match_remains_and_survives_rescans(harness):
    create_matched_watch(harness)
    harness.add_images("banned", {"y": 8})
    harness.run_until_idle()
    assert harness.review_match("w", "a", "rejected", "x")["metadata"] == {"blocked": True}
    assert harness.review_match("w", "a", "rejected", "y")["metadata"] == {}
    matches = harness.list_matches("w")
    harness.send_request("PUT", "watches/w", DEFINITION)
    harness.send_request("PUT", "watches/w", DEFINITION | {"set_metadata": {"flag": 1}})
    harness.reindex_collection("uploads")
    harness.reindex_collection("banned")
    harness.run_until_idle()
    assert [(match["id"], match["status"]) for match in harness.list_matches("w")] == [
        (match["id"], "rejected") for match in matches
    ]
    assert harness.review_match("w", "a", "confirmed", "y")["metadata"] == {"flag": 1}


def test_match_is_hidden_at_once_and_purged_even_if_its_tombstone_expired(harness):
    create_matched_watch(harness)
    (match,) = harness.list_matches("w")
    harness.builders["banned"].delete_images("x")
    assert harness.list_matches("w") == []
    harness.send_request("PATCH", f"watches/w/matches/{match['id']}", {"status": "confirmed"}, status=404)
    harness.catalog.entries.purge_tombstones(timedelta(0))
    harness.run_until_idle()
    assert harness.catalog.database.matches.count_documents({}) == 0
    assert harness.get_metadata("a") == {}


def test_same_bytes_uploaded_again_after_deletion_are_reported_and_patched_again(harness):
    webhook_id = harness.create_webhook(events=["image.matched"])
    create_matched_watch(harness)
    harness.builders["uploads"].delete_images("a")
    harness.add_images("uploads", {"a": 4})
    harness.run_until_idle()
    assert len(harness.list_events(webhook_id)) == 2
    assert harness.get_metadata("a") == {"blocked": True}


def test_later_collection_with_the_reference_name_is_not_read_until_the_watch_is_defined_again(harness):
    create_matched_watch(harness)
    harness.recreate_collection("banned")
    harness.add_images("banned", {"x": 0})
    assert harness.list_matches("w") == []
    harness.run_until_idle()
    watch = harness.send_request("GET", "watches/w")
    assert "was deleted" in watch["error"]
    assert (any(watch["counts"].values()), harness.get_metadata("a")) == (False, {})
    assert harness.send_request("PUT", "watches/w", DEFINITION)["error"] is None
    harness.run_until_idle()
    assert harness.get_statuses("w") == {("a", "x"): "unreviewed"}


def test_deleted_watch_keeps_metadata_and_its_data_and_indexes_are_purged(harness):
    create_matched_watch(harness)
    harness.send_request("PUT", "watches/c", {"query": {"positive": ["a"]}})
    harness.run_until_idle()
    harness.send_request("DELETE", "watches/w")
    harness.send_request("GET", "watches/w", status=404)
    harness.replica.sync_collections()
    assert len(list((harness.settings.data / "index/0").iterdir())) == 1
    assert harness.get_metadata("a") == {"blocked": True}
    harness.recreate_collection("uploads")
    assert harness.send_request("GET", "watches")["watches"] == []
    harness.collect_garbage()
    assert not any(harness.catalog.database.tables[table].find_one() for table in ("watches", *DATA_TABLES))


def test_patch_over_the_metadata_limit_is_reported_and_the_match_is_kept(harness):
    harness.add_images("uploads", {"c": 8}, {"c": {"note": "n" * 985}})
    create_matched_watch(harness)
    errors = {match["image_id"]: match["metadata_error"] for match in harness.list_matches("w")}
    assert errors["a"] is None
    assert "LOOKALIKE_MAX_METADATA_KB" in errors["c"]
    assert list(harness.get_metadata("c")) == ["note"]


def test_failing_image_is_reported_and_outage_is_retried_without_limit(harness, discarded_logs):
    create_matched_watch(harness)
    outages = [UnavailableError("The file store failed.")] * 2 * harness.settings.max_attempts

    def raise_errors(seed):
        if seed == 8:
            raise ValueError("corrupt")
        if seed == 12 and outages:
            raise outages.pop()

    harness.finder.before_check = raise_errors
    harness.add_images("uploads", {"corrupt": 8, "delayed": 12, "good": 16})
    harness.run_until_idle()
    watch = harness.send_request("GET", "watches/w")
    assert (watch["counts"]["pending"], watch["counts"]["failed"], watch["failures"][0]["id"]) == (0, 1, "corrupt")
    assert {image_id for image_id, _ in harness.get_statuses("w")} == {"a", "delayed", "good"}
    harness.finder.before_check = lambda seed: None
    assert harness.send_request("PUT", "watches/w", DEFINITION)["counts"]["pending"] == 1
    harness.run_until_idle()
    assert ("corrupt", "x") in harness.get_statuses("w")


def test_reindex_without_the_descriptor_blocks_the_watch_until_it_returns(harness):
    create_matched_watch(harness)
    harness.reindex_collection("banned", ["sectors"])
    harness.add_images("uploads", {"c": 8})
    harness.run_until_idle()
    watch = harness.send_request("GET", "watches/w")
    assert watch["counts"]["pending"]
    assert "lookalike reindex" in watch["error"]
    harness.reindex_collection("banned")
    harness.run_until_idle()
    assert harness.get_statuses("w").keys() == {("a", "x"), ("c", "x")}


def test_confined_key_learns_nothing_of_the_other_collection(harness):
    create_matched_watch(harness)
    (match,) = harness.list_matches("w")
    harness.add_images("banned", {"y": 2})
    key, reference_key = (
        harness.send_request("POST", "/v1/keys", {"role": "admin", "collection": name})["secret"]
        for name in harness.builders
    )
    match_path = f"watches/w/matches/{match['id']}"
    responses = [
        harness.send_request(method, path, body, key=key, status=status)
        for method, path, body, status in [
            ("GET", "watches", None, 200),
            ("GET", "watches/w", None, 404),
            ("GET", "watches/w/matches", None, 404),
            ("GET", match_path, None, 404),
            ("PATCH", match_path, {"status": "rejected"}, 404),
            ("DELETE", "watches/w", None, 404),
            ("PUT", "watches/w", {"query": {"positive": ["a"]}}, 409),
            ("PUT", "watches/v", {"reference_collection": "banned"}, 403),
            ("PUT", "watches/v", {"reference_collection": "absent"}, 403),
        ]
    ]
    assert "banned" not in json.dumps(responses)
    assert responses[-1] == responses[-2]
    assert not any(item["waiting"] for item in harness.send_request("GET", "/v1/status", key=key)["backlog"])
    harness.send_request("GET", "watches/w", key=reference_key, status=403)
    assert harness.list_matches("w") == [match]
    harness.add_images("uploads", {"c": 8})
    harness.send_request("PUT", "watches/own", {"reference_collection": "uploads"}, key=key)
    harness.run_until_idle()
    assert [watch["name"] for watch in harness.send_request("GET", "watches", key=key)["watches"]] == ["own"]
    assert harness.get_statuses("own").keys() == {("a", "c"), ("c", "a")}


def test_restored_watches_keep_verdicts_and_finish_their_work(harness, settings, tmp_path):
    create_matched_watch(harness)
    harness.review_match("w", "a", "confirmed")
    harness.add_images("uploads", {"c": 8})
    harness.send_request("PUT", "watches/c", {"query": {"positive": ["a"], "min_score": 0}})
    harness.catalog.watch_planner.plan_watches()
    harness.catalog.database.watch_tasks.delete_many({})
    create_backup(harness.catalog, harness.gateway.files, tmp_path / "backup", lambda *_: None)
    settings = settings.model_copy(
        update={"mongodb_database": f"{settings.mongodb_database}-2", "data": tmp_path / "2"}
    )
    with closing(Catalog(settings)) as catalog:
        restore_backup(catalog, LocalFileStore(tmp_path / "files"), tmp_path / "backup", lambda *_: None)
        with open_harness(settings, catalog) as restored:
            restored.finder.seeds = harness.finder.seeds
            restored.run_until_idle()
            assert restored.get_statuses("w") == {("a", "x"): "confirmed", ("c", "x"): "unreviewed"}
            assert len(restored.get_statuses("c")) == 3
            assert restored.review_match("w", "a", "rejected")["metadata"] == {}
