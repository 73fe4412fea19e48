"""Random changes on two collections under watches, with killed services and an emptied Redis, against a model."""

import random
from collections import defaultdict
from functools import partial
from itertools import count

import pytest

from lookalike import Client
from lookalike.launcher.polling import wait_until
from tests.support import fault_injection
from tests.support.collection_client import CollectionClient
from tests.support.http_server import run_http_server
from tests.support.transforms import encode_jpeg, load_photo

PHOTO_NAMES = ["astronaut", "chelsea", "coffee", "rocket"]
FAULTS = ["watch", "watch-2", "flush"] * 3 + ["feedback", "ingest", "extract", "gateway", "mongodb", "redis"]
STEP_COUNT = 160
CHECK_INTERVAL = 40
SETTINGS = {
    "LOOKALIKE_LEASE_S": 4,
    "LOOKALIKE_SWEEP_S": 0.5,
    "LOOKALIKE_MAX_ATTEMPTS": 10,
    "LOOKALIKE_ALLOWED_HOSTS": "127.0.0.1",
}


def create_copy(photo_name, number):
    """Return a crop of a photo, whose bytes differ for each `number`. Only crops of one photo are copies."""
    return encode_jpeg(load_photo(photo_name)[number % 16 :, number // 16 :])


@pytest.mark.soak
def test_random_changes_and_faults_end_in_the_matches_of_the_model(start_stack):
    stack, rng, numbers = start_stack("--watch", 2, "--extract", 1, **SETTINGS), random.Random(0), count()
    collections = {name: CollectionClient(stack, name, {"descriptors": ["regions"]}) for name in ("uploads", "banned")}
    photos, verdicts = {"uploads": {}, "banned": {}}, {}
    faults_by_step = dict(zip(rng.sample(range(STEP_COUNT), len(FAULTS)), FAULTS, strict=True))
    retry = fault_injection.retry_until_available
    with run_http_server() as server, Client(stack.url, stack.key, retry_s=180) as client:
        webhook = client.webhooks.create(server.add_route("/events", b""), events=["image.matched"])
        collections["uploads"].index_images({"label": create_copy("chelsea", next(numbers))})
        client.watches.create("uploads", "copies", reference_collection="banned", set_metadata={"blocked": True})
        client.watches.create("uploads", "all", positive=["label"], min_score=0)
        collections["uploads"].delete("/images/label")

        def list_event_ids():
            """Return the distinct `webhook-id` values that have arrived for each match id."""
            event_ids = defaultdict(set)
            for event, request in zip(
                server.iterate_events("/events", webhook.secret), server.requests["/events"], strict=False
            ):
                event_ids[event["data"]["id"]].add(request.headers["webhook-id"])
            return event_ids

        def assert_matches_model():
            wait_until(lambda: not any(client.collection(name).counts.queued for name in photos), "Not indexed.", 300)
            uploads, references = photos.values()
            expected_pairs = {
                "copies": [(a, b) for a in uploads for b in references if uploads[a] == references[b]],
                "all": [(image_id, None) for image_id in uploads],
            }
            matches = {}
            for watch, pairs in expected_pairs.items():
                counts = client.watches.wait_until_checked("uploads", watch, timeout_s=300).counts
                matches[watch] = list(client.watches.list_matches("uploads", watch))
                assert {(match.image_id, match.reference_id): match.status for match in matches[watch]} == {
                    pair: verdicts.get(pair, "unreviewed") for pair in pairs
                }
                assert counts.unreviewed + counts.confirmed + counts.rejected == len(matches[watch]) == len(pairs)
            assert {image.id for image in client.images("uploads") if image.metadata} == {
                match.image_id for match in matches["copies"] if match.status != "rejected"
            }
            match_ids = {match.id for watch in matches for match in matches[watch]}
            wait_until(lambda: match_ids <= list_event_ids().keys(), "An event did not arrive.", 120)
            assert all(len(event_ids) == 1 for event_ids in list_event_ids().values())
            for watch, items in matches.items():
                for match in rng.sample(items, min(len(items), 4)):
                    verdicts[match.image_id, match.reference_id] = status = rng.choice(["confirmed", "rejected"])
                    client.watches.review_match("uploads", watch, match.id, status)

        for step in range(STEP_COUNT):
            name = rng.choice(list(photos))
            image_id = f"{name}-{rng.randrange(10)}"
            for pair in [pair for pair in verdicts if image_id in pair]:
                del verdicts[pair]
            if rng.random() < 0.75:
                photos[name][image_id] = photo_name = rng.choice(PHOTO_NAMES)
                retry(partial(collections[name].upload_image, image_id, create_copy(photo_name, next(numbers))))
            else:
                photos[name].pop(image_id, None)
                retry(partial(collections[name].delete, f"/images/{image_id}"))
            if (fault := faults_by_step.get(step)) == "flush":
                fault_injection.flush_redis(stack)
            elif fault:
                fault_injection.kill_services(stack, fault)
            if (step + 1) % CHECK_INTERVAL == 0:
                assert_matches_model()
        assert_matches_model()
