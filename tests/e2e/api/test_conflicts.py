"""Uploads to an id that already has a different image, and failed replacements."""

import io
import json
import zipfile

import pytest

from tests.support.collection_client import get_job_errors, get_problem_detail
from tests.support.http_server import ScriptedResponse
from tests.support.images import create_image

TRUNCATED_PNG = create_image(99)[:200]


def submit_file(collection_client, data, image_id="IMG_0001.jpg", **details):
    """Upload `data` as `image_id` with the FileDetails fields `details`, and return the finished job."""
    return collection_client.ingest_files({"file": data}, images=json.dumps([{"id": image_id, **details}]))


def create_zip(data):
    """Return a zip archive whose only member, IMG_0001.jpg, contains `data`."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("IMG_0001.jpg", data)
    return buffer.getvalue()


@pytest.mark.parametrize("details", [{"origin": "camera-2"}, {"on_conflict": "reject"}])
def test_upload_from_other_origin_changes_neither_file_nor_metadata(collection_client, details):
    submit_file(collection_client, create_image(1), origin="camera-1", metadata={"owner": "first"})
    original_image = collection_client.get_image("IMG_0001.jpg")
    job = submit_file(collection_client, create_image(2), metadata={"owner": "second"}, **details)
    assert [(error["id"], error["conflict"]) for error in job["errors"]] == [("IMG_0001.jpg", True)]
    assert collection_client.get_image("IMG_0001.jpg") | {"thumbnail": None} == original_image | {"thumbnail": None}


@pytest.mark.parametrize("details", [{"origin": "camera-1"}, {"origin": "camera-2", "on_conflict": "replace"}, {}])
def test_same_origin_or_on_conflict_replace_replaces_image(collection_client, details):
    submit_file(collection_client, create_image(1), origin="camera-1")
    assert not submit_file(collection_client, create_image(2), **details)["errors"]
    assert collection_client.contains_exactly({"IMG_0001.jpg": create_image(2)})
    assert collection_client.get_image("IMG_0001.jpg")["origin"] == details.get("origin")


def test_keep_both_is_idempotent_and_updates_apply_to_alternate_id(collection_client):
    submit_file(collection_client, create_image(1), origin="camera-1")
    for _ in range(2):
        submit_file(collection_client, create_image(2), origin="camera-2", on_conflict="keep_both")
    [alternate_id] = collection_client.list_images().keys() - {"IMG_0001.jpg"}
    assert not submit_file(collection_client, create_image(3), origin="camera-2")["errors"]
    assert collection_client.contains_exactly({"IMG_0001.jpg": create_image(1), alternate_id: create_image(3)})
    assert collection_client.get(f"/files/{alternate_id}").content == create_image(3)


def test_identical_upload_sets_missing_origin_and_keeps_existing_origin(collection_client):
    collection_client.index_images({"IMG_0001.jpg": create_image(1)})
    for origin in ("camera-1", "camera-2"):
        assert not submit_file(collection_client, create_image(1), origin=origin)["errors"]
    assert collection_client.get_image("IMG_0001.jpg")["origin"] == "camera-1"


def test_archive_replaces_only_members_of_an_archive_with_the_same_name(collection_client):
    collection_client.ingest_files({"first.zip": create_zip(create_image(1))})
    assert collection_client.ingest_files({"second.zip": create_zip(create_image(2))})["errors"][0]["conflict"]
    assert collection_client.contains_exactly({"IMG_0001.jpg": create_image(1)})
    collection_client.ingest_files({"first.zip": create_zip(create_image(3))})
    assert collection_client.contains_exactly({"IMG_0001.jpg": create_image(3)})


def test_failed_replacement_leaves_the_image_ready_and_is_reported_separately(collection_client):
    submit_file(collection_client, create_image(1), "a", version="1", origin="camera-1")
    assert list(get_job_errors(submit_file(collection_client, TRUNCATED_PNG, "a", version="2"))) == ["a"]
    image = collection_client.get_image("a")
    assert (image["status"], image["error"], image["version"], image["origin"]) == ("ready", None, "1", "camera-1")
    assert "incomplete" in image["replacement_error"]
    assert collection_client.contains_exactly({"a": create_image(1)})
    assert list(collection_client.list_images(status="failed")) == []
    assert list(collection_client.list_images(replacement_failed=True)) == ["a"]

    assert list(get_job_errors(collection_client.wait_for_job(collection_client.post("/retries")))) == ["a"]
    collection = collection_client.get("").json()
    assert (collection["counts"], collection["failed_replacements"]) == ({"queued": 0, "ready": 1, "failed": 0}, 1)
    assert collection_client.delete("/failed-replacements/a").status_code == 204
    assert (collection_client.get_image("a")["replacement_error"], collection_client.get("/files/a").content) == (
        None,
        create_image(1),
    )


def test_retry_applies_a_failed_replacement_once_its_source_is_readable(collection_client, tmp_path):
    collection_client.index_images({"a": create_image(1)})
    collection_client.ingest_references({"id": "a", "path": str(tmp_path / "a.png"), "version": "2"})
    (tmp_path / "a.png").write_bytes(create_image(2))
    collection_client.wait_for_job(collection_client.post("/retries", json={"ids": ["a"]}))
    assert collection_client.contains_exactly({"a": create_image(2)})
    assert (collection_client.get_image("a")["version"], collection_client.get_image("a")["replacement_error"]) == (
        "2",
        None,
    )


@pytest.mark.parametrize(
    ("method", "path", "options"),
    [
        ("post", "/duplicates", {"json": {"dry_run": True}}),
        ("post", "/deletions?dry_run=true", {"json": {"ids": ["a"]}}),
        ("delete", "/images/a?dry_run=true", {}),
    ],
)
def test_write_with_unknown_option_is_rejected(collection_client, method, path, options):
    collection_client.index_images({"a": create_image(1)})
    assert "dry_run" in get_problem_detail(getattr(collection_client, method)(path, **options), 422)
    assert collection_client.contains_exactly({"a": create_image(1)})


def test_url_credentials_are_rejected_in_id_and_redacted_in_record(collection_client, scripted_server):
    public_url = scripted_server.add_route("/missing.png", ScriptedResponse(status=404))
    url = public_url.replace("://", "://user:hunter2@")
    assert "hunter2" not in get_problem_detail(collection_client.send_references({"id": url, "url": url}), 422)
    job = collection_client.ingest_references({"id": "a", "url": url})
    assert collection_client.get_image("a")["url"] == public_url
    assert "hunter2" not in str(job) + collection_client.get("/images").text
