"""Random changes on both collections against a brute-force model.

A change or a crash may precede each transaction of the planner, the worker and the trainer.
"""

import random
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest

from lookalike.descriptors.base import FeatureBatch
from lookalike.descriptors.wavelet import WaveletDescriptor
from lookalike.ranking.saved_concept import score_images
from tests.support.catalog_builder import extract_test_features
from tests.support.images import create_image
from tests.support.watch_harness import is_copy, open_harness

OPERATION_WEIGHTS = {"put": 12, "delete": 4, "patch": 4, "review": 4, "define": 1, "reindex": 0.5, "recreate": 0.7}


class CrashError(BaseException):
    """Bypasses the workers' error handling, as `kill -9` does."""


class ReferenceModel:
    """Applies each change to `harness` and to plain dictionaries. No seed is used twice."""

    def __init__(self, harness, rng):
        self.harness, self.rng, self.unused_seeds = harness, rng, count()
        self.seeds, self.colors, self.verdicts = {"uploads": {}, "banned": {}}, {}, {}
        self.webhook_id = harness.create_webhook(events=["image.matched"])
        self.put_images("uploads", ["u0", "u1"])
        query = {"positive": ["u0"], "negative": ["u1"], "method": "wavelet", "filter": {"color": "red"}}
        harness.send_request("PUT", "watches/concept", {"query": query, "set_metadata": {"tags": {"concept": 1}}})
        self.define_copy_watch()

    def put_images(self, collection, ids):
        seeds = {image_id: next(self.unused_seeds) for image_id in ids}
        self.seeds[collection] |= seeds
        self.colors |= {image_id: self.rng.choice(["red", "red", "blue"]) for image_id in ids}
        self.harness.add_images(collection, seeds, {image_id: {"color": self.colors[image_id]} for image_id in ids})

    def define_copy_watch(self):
        self.tag = self.rng.choice(["copy", "blocked"])
        definition = {"reference_collection": "banned", "set_metadata": {"tags": {self.tag: 1}}}
        self.harness.send_request("PUT", "watches/copies", definition)

    def make_verdict_key(self, watch, image_id, reference_id):
        return watch, self.seeds["uploads"][image_id], self.seeds["banned"].get(reference_id)

    def apply_random_change(self):
        harness, rng = self.harness, self.rng
        collection = rng.choice(["uploads", "banned"])
        ids = [f"{collection[0]}{number}" for number in rng.sample(range(8), rng.randint(1, 3))]
        match rng.choices(list(OPERATION_WEIGHTS), list(OPERATION_WEIGHTS.values()))[0]:
            case "put":
                self.put_images(collection, ids)
            case "delete":
                harness.builders[collection].delete_images(*ids)
                self.seeds[collection] = {key: seed for key, seed in self.seeds[collection].items() if key not in ids}
            case "patch" if ids[0] in self.seeds[collection]:
                self.colors[ids[0]] = rng.choice(["red", "blue"])
                path = f"/v1/collections/{collection}/images/{ids[0]}"
                harness.send_request("PATCH", path, {"metadata": {"color": self.colors[ids[0]]}})
            case "review" if matches := harness.list_matches(watch := rng.choice(["copies", "concept"]), 100):
                match, status = rng.choice(matches), rng.choice(["confirmed", "rejected"])
                harness.send_request("PATCH", f"watches/{watch}/matches/{match['id']}", {"status": status})
                self.verdicts[self.make_verdict_key(watch, match["image_id"], match["reference_id"])] = status
            case "define":
                self.define_copy_watch()
            case "reindex":
                harness.reindex_collection(collection)
            case "recreate":
                harness.recreate_collection("banned")
                self.seeds["banned"] = {}
                self.define_copy_watch()

    def compute_statuses(self, watch):
        uploads, catalog = self.seeds["uploads"], self.harness.catalog
        if watch == "copies":
            pairs = [(a, b) for a in uploads for b, seed in self.seeds["banned"].items() if is_copy(uploads[a], seed)]
        else:
            record = catalog.watches.find_by_name(self.harness.builders["uploads"].uid, watch)
            concept = catalog.concepts.find_concept(record)

            def is_match(image_id):
                features = FeatureBatch.from_features(
                    [extract_test_features(create_image(uploads[image_id]))[2]["wavelet"]]
                )
                score = float(score_images(WaveletDescriptor(), concept, features)[0][0])
                is_reviewed = self.make_verdict_key(watch, image_id, None) in self.verdicts
                return is_reviewed or (self.colors[image_id] == "red" and score >= record.min_score)

            pairs = [(image_id, None) for image_id in filter(is_match, uploads)]
        return {pair: self.verdicts.get(self.make_verdict_key(watch, *pair), "unreviewed") for pair in pairs}

    def assert_matches(self, watch):
        expected = self.compute_statuses(watch)
        assert self.harness.get_statuses(watch) == expected
        assert +Counter(self.harness.get_counts(watch)) == Counter(expected.values())
        event_counts = Counter(event["id"] for event in self.harness.list_events(self.webhook_id))
        assert max(event_counts.values(), default=1) == 1
        assert all(match["id"] in event_counts for match in self.harness.list_matches(watch, 100))

    def assert_final_state(self):
        expected = {image_id: {"color": self.colors[image_id]} for image_id in self.seeds["uploads"]}
        for watch, tag in (("concept", "concept"), ("copies", self.tag)):
            self.assert_matches(watch)
            for (image_id, _), status in self.compute_statuses(watch).items():
                if status != "rejected":
                    expected[image_id].setdefault("tags", {})[tag] = 1
        assert {image_id: self.harness.get_metadata(image_id) for image_id in expected} == expected
        match_count = sum(len(self.compute_statuses(watch)) for watch in ("concept", "copies"))
        assert self.harness.catalog.database.matches.count_documents({}) == match_count


@pytest.mark.parametrize(
    ("seed", "step_count"), [(0, 80), *(pytest.param(seed, 300, marks=pytest.mark.soak) for seed in range(1, 5))]
)
def test_random_changes_and_crashes_end_in_the_matches_of_the_model(settings, catalog, monkeypatch, seed, step_count):
    monkeypatch.setattr("lookalike.storage.watches.planner.PAGE_SIZE", 4)
    monkeypatch.setattr("lookalike.ingestion.watches.completion.TRANSACTION_SIZE", 2)
    monkeypatch.setattr("lookalike.storage.transaction_cost.TRANSACTION_SIZE", 2)
    rng, run_transaction = random.Random(seed), catalog.database.run_transaction
    with open_harness(settings, catalog, max_attempts=1000) as harness:
        model = ReferenceModel(harness, rng)

        def run_after_fault(operation):
            if rng.random() < 0.25:
                model.apply_random_change()
            if rng.random() < 0.1:
                raise CrashError
            return run_transaction(operation)

        steps = [catalog.watch_planner.plan_watches, harness.trainer.process_jobs, *[harness.worker.process_batch] * 3]
        for step in range(1, step_count + 1):
            with monkeypatch.context() as patch, suppress(CrashError):
                patch.setattr(catalog.database, "run_transaction", run_after_fault)
                rng.choice([*steps, harness.expire_leases, model.apply_random_change, model.apply_random_change])()
            for watch in ("copies", "concept"):
                if not harness.get_counts(watch)["pending"]:
                    model.assert_matches(watch)
            if step % 20 == 0:
                harness.run_until_idle()
                model.assert_final_state()
