"""Watches on a running stack, with real copy verification and models, through the client and the command."""

import io
import json
import signal
import subprocess

import pytest

from lookalike import Client
from lookalike.launcher.polling import wait_until
from tests.support.fault_injection import suspend_service
from tests.support.stack import LOOKALIKE
from tests.support.transforms import encode_jpeg, load_photo, load_pil_photo


@pytest.fixture
def watches(stack):
    with Client(stack.url, stack.key) as client:
        yield client.watches


def run_watches_command(stack, *arguments):
    result = subprocess.run(
        [LOOKALIKE, "watches", *arguments], env=stack.env, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_copies_match_on_arrival_and_on_rescan_and_comparison_leaves_no_watch(stack, watches, collection, photos):
    references = f"{collection}-references"
    stack.index_images(references, {"cat": photos["chelsea"]}, descriptors=["regions"])
    stack.index_images(collection, {}, descriptors=["regions"])
    run_watches_command(stack, "create", collection, "w", "--references", references, "--set", "blocked=true", "--wait")
    copies = {f"{name}-copy": encode_jpeg(load_photo(name)[20:-20, 30:][:, ::-1]) for name in ("chelsea", "coffee")}
    stack.index_images(collection, copies | {"unrelated": photos["rocket"]})
    assert watches.wait_until_checked(collection, "w", timeout_s=120).counts.unreviewed == 1
    stack.index_images(references, {"cup": photos["coffee"]})
    matches = json.loads(run_watches_command(stack, "matches", collection, "w", "--wait", "--json"))["matches"]
    assert [(match["image_id"], match["reference_id"], match["mirrored"]) for match in matches] == [
        ("chelsea-copy", "cat", True),
        ("coffee-copy", "cup", True),
    ]
    assert stack.http.get(matches[0]["reference_thumbnail"]).headers["Content-Type"] == "image/jpeg"
    run_watches_command(stack, "reject", collection, "w", matches[0]["id"])
    assert [match.metadata for match in watches.list_matches(collection, "w")] == [{}, {"blocked": True}]
    run_watches_command(stack, "delete", collection, "w", "--yes")

    lines = run_watches_command(stack, "compare", collection, references).splitlines()
    assert [line.split()[1:3] for line in lines[1:]] == [["chelsea-copy", "cat"], ["coffee-copy", "cup"]]
    command = [LOOKALIKE, "watches", "compare", collection, references]
    with suspend_service(stack, "watch"), subprocess.Popen(command, env=stack.env) as process:
        wait_until(lambda: watches.list_all(collection), "The comparison did not start.")
        process.send_signal(signal.SIGINT)
    assert process.returncode
    assert watches.list_all(collection) == []


def test_text_concept_on_an_empty_collection_matches_later_images(stack, watches, collection, photos):
    stack.index_images(collection, {}, descriptors=["semantic"])
    watches.create(collection, "cats", text="a photo of a cat")
    watches.wait_until_checked(collection, "cats", timeout_s=120)
    stack.index_images(collection, {name: photos[name] for name in ("chelsea", "coffee", "rocket")})
    watches.wait_until_checked(collection, "cats", timeout_s=120)
    (match,) = watches.list_matches(collection, "cats")
    assert match.image_id == "chelsea"
    watches.review_match(collection, "cats", match.id, "confirmed")
    assert watches.wait_until_checked(collection, "cats", timeout_s=120).counts.confirmed == 1


def test_every_page_is_checked_and_a_pair_of_files_is_one_match(stack, watches, collection, photos):
    first_page, *other_pages = (load_pil_photo(name) for name in ("rocket", "coffee", "coffee"))
    first_page.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=other_pages)
    stack.index_images(collection, {"pages": file.getvalue(), "cup": photos["coffee"]}, descriptors=["regions"])
    watches.create(collection, "copies", reference_collection=collection)
    watches.create(collection, "cups", positive=[("pages", None, 1)], negative=[("pages", None, 0)])
    for name in ("copies", "cups"):
        watches.wait_until_checked(collection, name, timeout_s=120)
    matches = sorted(watches.list_matches(collection, "copies"), key=lambda match: match.image_id)
    assert [(match.image_id, match.frame, match.reference_frame) for match in matches] == [
        ("cup", 0, 1),
        ("pages", 1, 0),
    ]
    assert stack.http.get(matches[1].thumbnail).is_success
    (match,) = (match for match in watches.list_matches(collection, "cups") if match.image_id == "pages")
    assert watches.review_match(collection, "cups", match.id, "confirmed").frame == 1
    assert watches.wait_until_checked(collection, "cups", timeout_s=120).counts.confirmed == 1
