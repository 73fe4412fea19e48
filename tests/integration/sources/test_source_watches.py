"""The matches, verdicts and reversible patches of watches follow a renamed file."""

import json

from lookalike.domain.records import get_current_time
from lookalike.domain.watches import MatchRecord
from lookalike.ingestion.watches.definition import WatchService
from lookalike.ingestion.watches.review import ReviewService
from lookalike.models import WatchDefinition
from tests.support.catalog_builder import build_generation


def create_match(harness, watch, image_id, reference_id=None):
    """Store an unreviewed match whose id is the present `image_id`."""
    images = harness.list_images()
    match = MatchRecord(
        id=image_id,
        watch=watch.uid,
        reference=watch.reference,
        token=images[image_id].live.token,
        created_at=get_current_time(),
        image_id=image_id,
        sha256=images[image_id].live.sha256,
        reference_id=reference_id,
        reference_sha256=reference_id and images[reference_id].live.sha256,
        details={"frame": 0, "figure": 0},
    )
    harness.catalog.matches.write_matches([match])


def create_watch(harness, **definition):
    uid = WatchService(harness.settings, harness.catalog).put_watch(harness.uid, "watch", WatchDefinition(**definition))
    return harness.catalog.watches.find_state(uid).watch


def swap_files(library, first_name, second_name):
    for old_name, new_name in [(first_name, "x"), (second_name, first_name), ("x", second_name)]:
        library.rename_file(old_name, new_name)


def test_verdicts_labels_and_patches_follow_swapped_files(harness, library):
    watch = create_watch(harness, query={"positive": ["e.png"]}, set_metadata={"flagged": True})
    review = ReviewService(harness.settings, harness.catalog)
    for image_id, status in [("a.png", "confirmed"), ("b.png", "rejected")]:
        create_match(harness, watch, image_id)
        review.record_verdict(watch, image_id, status)
    swap_files(library, "a.png", "b.png")
    harness.scan_source()
    matches = [resolved.match for resolved in review.list_matches(watch, None, "", 10)[0]]
    assert [(match.image_id, match.status) for match in matches] == [("b.png", "confirmed"), ("a.png", "rejected")]
    image = harness.list_images()["b.png"]
    (layer,) = harness.catalog.matches.find_layers(harness.uid, ["b.png"])["b.png"]
    assert matches[0].token == layer.token == image.live.token
    assert json.loads(image.metadata) == {"tag": "a.png", "flagged": True}

    review.record_verdict(watch, "a.png", "rejected")
    assert json.loads(harness.list_images()["b.png"].metadata) == {"tag": "a.png"}
    labels = [label for label in harness.catalog.concepts.list_labels(watch.uid) if label.is_verdict]
    assert sorted((label.image_id, label.is_positive) for label in labels) == [("a.png", False), ("b.png", False)]


def test_matches_follow_a_renamed_reference(harness, library):
    collections = harness.catalog.collections
    collections.activate_generation(harness.uid, build_generation("regions", "wavelet", "keypoints"))
    watch = create_watch(harness, reference_collection=collections.get_by_uid(harness.uid).name)
    create_match(harness, watch, "c.png", "a.png")
    create_match(harness, watch, "a.png", "b.png")
    swap_files(library, "a.png", "b.png")
    harness.scan_source()
    matches = ReviewService(harness.settings, harness.catalog).list_matches(watch, None, "", 10)[0]
    assert [(item.match.image_id, item.match.reference_id) for item in matches] == [
        ("b.png", "a.png"),
        ("c.png", "b.png"),
    ]
