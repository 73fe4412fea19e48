"""Watches for a concept. With `min_score` 0, every image that passes the filter matches."""

from lookalike_feedback import training

SEEDS = {name: seed for seed, name in enumerate("abcdef")}
QUERY = {"positive": ["a", "b"], "negative": ["c"], "min_score": 0}


def get_scores(harness, watch="w"):
    harness.run_until_idle()
    assert harness.get_counts(watch)["pending"] == 0
    return {match["image_id"]: match["score"] for match in harness.list_matches(watch)}


def test_invalid_definitions_are_refused_and_leave_nothing(harness):
    harness.add_images("uploads", SEEDS)
    for body, status, message in [
        ({}, 422, "either"),
        ({"reference_collection": "absent"}, 404, "no collection"),
        ({"query": {"negative": ["a"]}}, 422, "no concept"),
        ({"query": {"text": "a dog"}}, 409, "reindex"),
        ({"query": {"positive": ["a", "absent"]}}, 422, "'absent'"),
        ({"query": {"positive": [{"id": "a", "frame": 3}]}}, 422, "frame 3"),
        ({"query": {"positive": ["a"], "negative": ["a"]}}, 422, "both"),
        ({"query": {"positive": ["a"], "method": "copies"}}, 422, "reference_collection"),
        ({"query": {"positive": ["a"], "filter": {"$x": 1}}}, 422, "$x"),
        ({"query": {"positive": ["a"], "filter": {"x": "y" * 300_000}}}, 413, "LOOKALIKE_MAX_WATCH_KB"),
        ({"query": {"positive": ["a"] * 501}}, 422, "LOOKALIKE_MAX_LABELS"),
        ({"query": QUERY, "set_metadata": {"x": "y" * 2000}}, 413, "LOOKALIKE_MAX_METADATA_KB"),
    ]:
        assert message in harness.send_request("PUT", "watches/w", body, status=status)["detail"]
    harness.send_request("PUT", "watches/a b", {"query": QUERY}, status=422)
    assert not harness.catalog.database.labels.find_one()
    for name in "zyx":
        harness.send_request("PUT", f"watches/{name}", {"query": QUERY})
    assert "MAX_WATCHES" in harness.send_request("PUT", "watches/w", {"query": QUERY}, status=422)["detail"]
    page = harness.send_request("GET", "watches?limit=1&after=x")
    assert ([watch["name"] for watch in page["watches"]], page["next"]) == (["y"], "y")


def test_concept_survives_deletion_of_its_labels_before_training_and_a_reindex(harness):
    harness.add_images("uploads", SEEDS)
    harness.send_request("PUT", "watches/w", {"query": QUERY})
    harness.builders["uploads"].delete_images("a", "b", "c")
    scores = get_scores(harness)
    assert scores.keys() == set("def")
    harness.send_request("PUT", "watches/w", {"query": QUERY})
    harness.reindex_collection("uploads")
    assert get_scores(harness) == scores
    harness.add_images("uploads", {"positive": SEEDS["a"], "negative": SEEDS["c"]})
    scores = get_scores(harness)
    assert scores["positive"] > scores["negative"]


def test_verdict_retrains_and_unreviewed_matches_follow(harness):
    harness.add_images("uploads", SEEDS | {"twin": SEEDS["d"]})
    harness.send_request("PUT", "watches/w", {"query": QUERY})
    old_score = get_scores(harness)["twin"]
    definition = {"query": QUERY | {"min_score": old_score}, "set_metadata": {"tag": "t"}}
    harness.send_request("PUT", "watches/w", definition)
    assert "twin" in get_scores(harness)
    assert harness.get_metadata("twin") == {"tag": "t"}
    harness.review_match("w", "d", "rejected")
    assert harness.get_counts("w")["pending"]
    assert "twin" not in get_scores(harness)
    assert (harness.get_metadata("twin"), harness.get_statuses("w")["d", None]) == ({}, "rejected")
    harness.review_match("w", "d", "unreviewed")
    assert get_scores(harness)["twin"] == old_score


def test_only_the_latest_verdicts_are_labels(harness):
    harness.add_images("uploads", SEEDS)
    harness.send_request("PUT", "watches/w", {"query": {"positive": ["a"], "min_score": 0}})
    harness.run_until_idle()
    for image_id in "fedcba":
        harness.review_match("w", image_id, "rejected")
    assert get_scores(harness).keys() == SEEDS.keys()
    assert sorted(harness.catalog.database.labels.distinct("image_id", {"is_verdict": True})) == list("abc")
    assert harness.send_request("GET", "watches/w")["error"] is None


def test_filter_follows_metadata_and_sees_only_the_patches_of_older_watches(harness):
    harness.add_images("uploads", SEEDS, {"a": {"color": "red"}, "b": {"color": "red", "$x": "$color"}})
    for name, image_filter, patch in [
        ("first", {"color": "red", "one": None, "two": None}, {"one": 1}),
        ("second", {"one": 1}, {"two": 2}),
    ]:
        harness.send_request(
            "PUT", f"watches/{name}", {"query": QUERY | {"filter": image_filter}, "set_metadata": patch}
        )
    assert get_scores(harness, "first").keys() == get_scores(harness, "second").keys() == {"a", "b"}
    harness.send_request("PATCH", "images/a", {"metadata": {"color": "blue", "two": "mine"}})
    harness.send_request("PATCH", "images/d", {"metadata": {"color": "red"}})
    assert get_scores(harness, "second").keys() == {"b", "d"}
    assert harness.get_metadata("a") == {"color": "blue", "two": "mine"}
    assert harness.get_metadata("d") == {"color": "red", "one": 1, "two": 2}


def test_box_is_kept_after_its_image_is_deleted_and_a_box_outside_it_is_an_error(harness):
    harness.add_images("uploads", SEEDS)
    box = {"x": 8, "y": 8, "width": 30, "height": 30}
    harness.send_request("PUT", "watches/w", {"query": QUERY | {"positive": [{"id": "a", "box": box}]}})
    definition = {"query": {"positive": [{"id": "a", "box": box | {"x": 500}}]}}
    assert "outside the image" in harness.send_request("PUT", "watches/w", definition, status=422)["detail"]
    harness.run_until_idle()
    harness.builders["uploads"].delete_images("a")
    harness.reindex_collection("uploads")
    assert get_scores(harness).keys() == set("bcdef")


def test_failed_training_is_reported_and_retried_by_the_same_definition(harness, discarded_logs, monkeypatch):
    harness.add_images("uploads", SEEDS)
    harness.send_request("PUT", "watches/w", {"query": QUERY})
    with monkeypatch.context() as patch:
        patch.setattr(training, "train_saved_concept", lambda *_: 1 / 0)
        harness.run_until_idle()
    watch = harness.send_request("GET", "watches/w")
    assert "Training failed" in watch["error"]
    assert watch["counts"]["pending"]
    harness.send_request("PUT", "watches/w", {"query": QUERY})
    assert get_scores(harness).keys() == SEEDS.keys()
