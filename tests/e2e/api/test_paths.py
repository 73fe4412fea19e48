"""Images that are referenced by path and not copied to the file store."""

import os

from tests.support.collection_client import get_job_errors, get_problem_detail
from tests.support.images import create_image


def test_path_file_is_never_copied_modified_or_deleted(collection_client, tmp_path):
    (path := tmp_path / "a.png").write_bytes(data := create_image(777))
    assert collection_client.ingest_references({"id": "a", "path": str(path)})["counts"]["ready"] == 1
    assert collection_client.get("/files/a").content == data
    assert data not in (file.read_bytes() for file in (collection_client.stack.data / "files").rglob("*-*"))
    collection_client.delete("/images/a")
    assert path.read_bytes() == data


def test_path_is_extracted_again_only_if_file_changed(collection_client, tmp_path):
    (path := tmp_path / "a.png").write_bytes(create_image(1))
    collection_client.ingest_references({"id": "a", "path": str(path)})
    assert collection_client.send_references({"id": "a", "path": str(path)}).json()["status"] == "finished"
    path.write_bytes(create_image(2))
    collection_client.ingest_references({"id": "a", "path": str(path)})
    assert collection_client.contains_exactly({"a": create_image(2)})


def test_path_outside_allowed_directories_is_forbidden(collection_client, tmp_path):
    (tmp_path / "link.png").symlink_to(__file__)
    for path in (__file__, tmp_path / "link.png", f"{tmp_path}/../../x.png", "relative.png"):
        assert "ALLOWED_PATHS" in get_problem_detail(
            collection_client.send_references({"id": "a", "path": str(path)}), 403
        )


def test_paths_are_forbidden_by_default(limited_client, tmp_path):
    assert "ALLOWED_PATHS" in get_problem_detail(
        limited_client.send_references({"id": "a", "path": str(tmp_path / "a.png")}), 403
    )


def test_non_image_path_fails_and_is_not_served(collection_client, tmp_path):
    (tmp_path / "text").write_text("private")
    os.mkfifo(tmp_path / "pipe")
    job = collection_client.ingest_references(
        *({"id": name, "path": str(tmp_path / name)} for name in ("text", "pipe", "missing"))
    )
    assert get_job_errors(job).keys() == {"text", "pipe", "missing"}
    assert get_problem_detail(collection_client.get("/files/text"), 404)
    (tmp_path / "missing").write_bytes(create_image(1))
    assert (
        collection_client.wait_for_job(collection_client.post("/retries", json={"ids": ["missing"]}))["counts"]["ready"]
        == 1
    )


def test_reindex_with_unmounted_directory_fails_and_keeps_images_searchable(collection_client, tmp_path):
    (mount := tmp_path / "mount").mkdir()
    for seed, name in enumerate("ab"):
        (mount / name).write_bytes(create_image(seed))
    collection_client.ingest_references(*({"id": name, "path": str(mount / name)} for name in "ab"))
    mount.rename(tmp_path / "unmounted")
    assert "cannot be read" in collection_client.wait_for_job(collection_client.post("/reindex"))["error"]
    assert (collection_client.search_ids(id="a"), collection_client.wait_until_indexed()["ready"]) == (["b"], 2)
