"""The image lifecycle: upload, read, replace, patch and delete."""

import io
import json
import re
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest
from PIL import Image

from lookalike.launcher.polling import wait_until
from tests.support.collection_client import CollectionClient, get_job_errors, get_problem_detail
from tests.support.images import create_image

SPECIAL_IDS = [
    "<b>x</b>.jpg",
    "=1+1",
    "a/b c/ü?#%.jpg",
    "写真/猫.png",
    "/lead",
    "trail/",
    "a//b",
    "a/../b",
    "%2F",
    "$gt",
    " ",
]


def test_search_by_id_and_by_file_ranks_match_first_for_each_method(stack, collection, photos):
    collection_client = CollectionClient(stack, collection, {})
    names = ["astronaut", "chelsea", "coffee", "motorcycle_left", "motorcycle_right"]
    assert collection_client.index_images({name: photos[name] for name in names}) == {
        "queued": 0,
        "ready": 5,
        "failed": 0,
    }
    for method in ("regions", "sectors", "wavelet"):
        assert collection_client.search_ids(id="motorcycle_left", method=method)[0] == "motorcycle_right"
        form = {"files": {"file": photos["coffee"]}, "data": {"query": json.dumps({"method": method})}}
        top_result = collection_client.post("/search", **form).json()["results"][0]
        assert (top_result["id"], top_result["score"]) == ("coffee", pytest.approx(1, abs=1e-3))


def test_ids_with_special_characters_round_trip(collection_client):
    files = {image_id: create_image(seed) for seed, image_id in enumerate(SPECIAL_IDS)}
    collection_client.index_images(files)
    assert collection_client.contains_exactly(files)
    assert set(collection_client.search_ids(id=SPECIAL_IDS[0])) == set(SPECIAL_IDS[1:])
    for image_id, data in files.items():
        assert collection_client.get(f"/files/{quote(image_id, safe='')}").content == data


@pytest.mark.parametrize("data", [b"", b"plain text", b"<svg xmlns='http://www.w3.org/2000/svg'/>"])
def test_non_image_upload_is_rejected_and_next_upload_succeeds(collection_client, data):
    assert get_problem_detail(collection_client.upload_image("a", data), 415)
    assert collection_client.index_images({"a": create_image(1)}) == {"queued": 0, "ready": 1, "failed": 0}


def test_truncated_jpeg_fails_with_reason_without_blocking_other_images(collection_client, photos):
    truncated_jpeg = photos["coffee"][: len(photos["coffee"]) // 2]
    assert collection_client.index_images({"truncated": truncated_jpeg, "complete": create_image(1)}) == {
        "queued": 0,
        "ready": 1,
        "failed": 1,
    }
    assert "incomplete" in collection_client.get_image("truncated")["error"]
    assert "failed" in get_problem_detail(collection_client.post("/search", json={"id": "truncated"}), 409)
    assert list(get_job_errors(collection_client.wait_for_job(collection_client.post("/retries")))) == ["truncated"]
    assert collection_client.index_images({"truncated": photos["coffee"]}) == {"queued": 0, "ready": 2, "failed": 0}


def test_reupload_of_identical_bytes_is_idempotent(collection_client):
    collection_client.index_images({"a": create_image(1)})
    baseline = collection_client.get_image("a")
    assert collection_client.upload_image("a", create_image(1)).json() == baseline


def test_image_stays_searchable_if_replacement_fails(collection_client, photos):
    collection_client.index_images({"a": create_image(1), "b": create_image(2)})
    assert collection_client.index_images({"a": photos["coffee"][:5000]}) == {"queued": 0, "ready": 2, "failed": 0}
    assert collection_client.search_ids(id="b") == ["a"]
    assert collection_client.get("/files/a").content == create_image(1)


def test_multipart_upload_applies_metadata_and_reports_invalid_file(collection_client):
    details = [{"id": "x", "metadata": {"n": 1}}, {"id": "y"}, {"id": "z"}]
    files = {"1.png": create_image(1), "2.png": create_image(2), "3.png": b"text"}
    job = collection_client.ingest_files(files, images=json.dumps(details), metadata='{"n": 0}')
    assert (job["counts"], list(get_job_errors(job))) == ({"queued": 0, "ready": 2, "failed": 1}, ["z"])
    assert {name: image["metadata"] for name, image in collection_client.list_images().items()} == {
        "x": {"n": 1},
        "y": {"n": 0},
    }


def test_patch_merges_metadata_and_applies_to_next_search(collection_client):
    collection_client.index_images({"a": create_image(1), "b": create_image(2)})
    collection_client.patch("/images/a", json={"metadata": {"keep": 1, "drop": 2, "deep": {"x": 1}}})
    patched_image = collection_client.patch("/images/a", json={"metadata": {"drop": None, "deep": {"y": 2}}}).json()
    assert (patched_image["status"], patched_image["metadata"]) == ("ready", {"keep": 1, "deep": {"x": 1, "y": 2}})
    assert collection_client.search_images(id="b", filter={"deep.y": 2})[0]["metadata"] == patched_image["metadata"]


def test_metadata_with_mongodb_operators_is_stored_and_filtered_literally(collection_client):
    metadata = {"$where": "1", "a.b": {"$gt": ""}, "nul\0": "\0", "big": 2**63, "": [], "_id": 1}
    collection_client.index_images({"a": create_image(1), "b": create_image(2), "c": create_image(3)})
    assert collection_client.patch("/images/a", json={"metadata": metadata}).json()["metadata"] == metadata
    for metadata_filter in ({"big": 2**63}, {"nul\0": "\0"}, {"a.b.$gt": ""}):
        assert (
            list(collection_client.list_images(filter=json.dumps(metadata_filter)))
            == collection_client.search_ids(id="b", filter=metadata_filter)
            == ["a"]
        )
    assert "$ne" in get_problem_detail(collection_client.get("/images", params={"filter": '{"big": {"$ne": 1}}'}), 422)
    assert get_problem_detail(collection_client.patch("/images/a", content=b'{"metadata": {"x": "\\ud800"}}'), 422)


def test_filter_applies_before_limit_and_group_by_returns_top_result_per_group(collection_client):
    details = [{"id": f"{index:02}", "metadata": {"sku": index // 4, "rare": index % 10 == 9}} for index in range(40)]
    collection_client.ingest_files(
        {f"{index}.png": create_image(index) for index in range(40)}, images=json.dumps(details)
    )
    all_results = collection_client.search_images(id="00", limit=100)
    assert (
        collection_client.search_images(id="00", limit=3, filter={"rare": True})
        == [result for result in all_results if result["metadata"]["rare"]][:3]
    )
    top_results_by_sku = {result["metadata"]["sku"]: result for result in reversed(all_results)}
    assert collection_client.search_images(id="00", group_by="sku") == [
        result for result in all_results if result in top_results_by_sku.values()
    ]
    assert list(collection_client.list_images(limit=7)) == [image["id"] for image in details]


def test_deletion_removes_images_from_search_and_frees_files(limited_client):
    files = limited_client.stack.data / "files"
    baseline = set(files.rglob("*-*"))
    limited_client.index_images(
        {name: create_image(seed) for seed, name in enumerate(["a", "b", "c", "old/1", "old/2", "retained"])}
    )
    thumbnail_url = limited_client.get_image("a")["thumbnail"]
    assert limited_client.delete("/images/a").status_code == limited_client.delete("/images/a").status_code == 204
    assert limited_client.post("/deletions", json={"ids": ["b", "unknown"]}).json() == {"deleted": 1}
    assert limited_client.post("/deletions", json={"filter": {"$id": {"prefix": "old/"}}}).json() == {"deleted": 2}
    assert (limited_client.search_ids(id="retained"), limited_client.wait_until_indexed()["ready"]) == (["c"], 2)
    assert get_problem_detail(limited_client.stack.http.get(thumbnail_url), 404)
    assert get_problem_detail(limited_client.post("/deletions", json={"filter": {}}), 422)
    wait_until(
        lambda: len(set(files.rglob("*-*")) - baseline) == 4, "Two originals and their thumbnails should remain."
    )
    limited_client.delete("")
    wait_until(lambda: not set(files.rglob("*-*")) - baseline, "The collection's files were not deleted.")
    assert not CollectionClient(limited_client.stack, limited_client.name).list_images()


def test_signed_thumbnail_url_needs_no_key_and_altered_url_is_forbidden(collection_client):
    collection_client.index_images({"a": create_image(1)})
    thumbnail_url = collection_client.stack.url + collection_client.get_image("a")["thumbnail"]
    assert Image.open(io.BytesIO(httpx.get(thumbnail_url, trust_env=False).content)).size == (64, 48)
    assert get_problem_detail(httpx.get(thumbnail_url + "0", trust_env=False), 403)


def test_original_is_served_as_sandboxed_attachment(collection_client):
    collection_client.index_images({'x".html': create_image(1, "GIF") + b"<script>alert(1)</script>"})
    headers = collection_client.get("/files/x%22.html").headers
    assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == ("image/gif", "nosniff")
    assert headers["Content-Disposition"].startswith("attachment")
    assert "sandbox" in headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("query", "status", "expected_text"),
    [
        ("{", 422, "Invalid JSON"),
        ("{}", 422, "no example"),
        ('{"id": "a", "limt": 5}', 422, "limt"),
        ('{"id": "a", "method": "magic"}', 422, "method"),
        ('{"id": "a", "method": "regions"}', 422, "reindex"),
        ('{"id": "a", "filter": {"price": {"lt": "80"}}}', 422, "price"),
        ('{"positive": ["a"], "negative": ["a"]}', 422, "'a'"),
        ('{"id": "missing"}', 404, "'missing'"),
    ],
)
def test_invalid_query_returns_specific_error(collection_client, query, status, expected_text):
    assert expected_text in get_problem_detail(collection_client.post("/search", content=query), status)


def test_unknown_collection_or_path_returns_specific_error(stack):
    assert "'nowhere'" in get_problem_detail(
        stack.http.put("/v1/collections/nowhere/images/a", content=create_image(1)), 404
    )
    assert "/docs" in get_problem_detail(stack.http.get("/v2/anything"), 404)
    assert "letters" in get_problem_detail(stack.http.put("/v1/collections/a b"), 422)


def test_create_collection_is_idempotent_and_rejects_different_options(collection_client):
    collection_client.index_images({"a": create_image(1)})
    assert collection_client.put("", json={}).json()["counts"]["ready"] == 1
    assert "reindex" in get_problem_detail(collection_client.put("", json={"descriptors": ["sectors"]}), 409)


def test_search_results_are_unchanged_during_reindex(limited_client):
    limited_client.ingest_files({f"{index}": create_image(index) for index in range(30)})
    baseline = limited_client.search_images(id="0", method="wavelet", limit=100)
    reindex_response = limited_client.post("/reindex", json={"descriptors": ["sectors", "wavelet"]})
    while limited_client.get("").json()["reindexing"]:
        assert limited_client.search_images(id="0", method="wavelet", limit=100) == baseline
    assert limited_client.wait_for_job(reindex_response)["counts"] == {"queued": 0, "ready": 30, "failed": 0}
    assert limited_client.search_images(id="0", method="wavelet", limit=100) == baseline
    assert len(limited_client.search_images(id="0", method="sectors", limit=100)) == 29


def test_nightly_sync_recipe_deletes_stale_and_unstamped_images(collection_client):
    [recipe] = re.findall(r"/deletions\" --json '(.*)'", (Path(__file__).parents[3] / "docs/feeding.md").read_text())
    collection_client.index_images(
        {name: create_image(seed) for seed, name in enumerate(["current", "stale", "unstamped"])}
    )
    for name, date in (("current", "2027-01-05"), ("stale", "2027-01-04")):
        collection_client.patch(f"/images/{name}", json={"metadata": {"seen": date}})
    collection_client.post("/deletions", content=recipe).raise_for_status()
    assert list(collection_client.list_images()) == ["current"]
