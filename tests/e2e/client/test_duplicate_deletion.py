"""Deleting duplicates, and the reporting of failed or incomplete jobs."""

import json

import httpx
import pytest

from lookalike import Item, errors
from tests.support.images import create_image


@pytest.fixture
def add_copies(client, collection, photos):
    """`add_copies(a={...}, b={...})` adds identical images with that metadata, and returns their group."""

    def add_identical_images(**metadata):
        client.add(
            collection, [Item(photos["chelsea"], image_id, metadata=fields) for image_id, fields in metadata.items()]
        )
        client.wait(client.find_duplicates(collection))
        [group] = client.duplicates(collection)
        return group

    yield add_identical_images
    client.drop(collection)


def test_delete_duplicates_moves_metadata_and_rejects_stale_group(client, collection, add_copies):
    group = add_copies(a={"x": 1}, b={"y": 2}, c={})
    assert len(client.delete_duplicates(collection, group, dry_run=True).deleted) == 2
    client.add(collection, {"c": create_image(1)})
    with pytest.raises(errors.ConflictError):
        client.delete_duplicates(collection, group)
    assert client.collection(collection).counts.ready == 3
    [group] = client.duplicates(collection)
    result = client.delete_duplicates(collection, group)
    assert {image.id: image.metadata for image in client.images(collection)} == {result.keep: {"x": 1, "y": 2}, "c": {}}


def test_duplicates_delete_prints_plan_and_requires_confirmation(run_cli, client, collection, add_copies):
    group = add_copies(a={"price": 1}, b={"price": 2})
    [conflict] = group.metadata_conflicts
    with pytest.raises(errors.ConflictError, match="price"):
        client.delete_duplicates(collection, group)
    arguments = ("duplicates", collection, "--last", "--delete")
    assert "--accept-conflicts" in run_cli(*arguments, "--yes", exit_code=1).stderr
    plan = run_cli(*arguments, "--accept-conflicts", stdin=b"n\n", exit_code=1).stderr.partition("Permanently")[0]
    rows = [line.split() for line in plan.splitlines()]
    assert {row[-1]: row[1] for row in rows if row[0] == "1" and row[1] != "group"} == {
        group.keep: "keep",
        conflict.id: "delete",
    }
    assert f"loses price={conflict.value}" in plan
    assert client.collection(collection).counts.ready == 2
    [deletion] = json.loads(run_cli(*arguments, "--accept-conflicts", "--yes", "--json").stdout)["deletions"]
    assert deletion["deleted"] == [conflict.id]
    assert [image.id for image in client.images(collection)] == [group.keep]


def test_duplicates_last_reports_missing_or_outdated_job(run_cli, client, collection):
    client.add(collection, {"a": create_image(1)})
    assert "not been searched" in run_cli("duplicates", collection, "--last", exit_code=1).stderr
    assert run_cli("duplicates", collection).stderr.startswith("0 groups")
    client.add(collection, {"b": create_image(1)})
    assert "1 image not checked" in run_cli("duplicates", collection, "--last").stderr


def test_failed_duplicates_job_raises_and_exits_with_error(
    run_cli, proxied_client, proxy, fast_collection, monkeypatch
):
    job = proxied_client.wait(proxied_client.retry(fast_collection)).model_dump(mode="json") | {
        "kind": "duplicates",
        "error": "Out of memory.",
    }
    proxy.intercept = lambda *_: httpx.Response(200, json={"job": job, "groups": [], "next": None})
    with pytest.raises(errors.LookalikeError, match="Out of memory"):
        list(proxied_client.duplicates(fast_collection))
    monkeypatch.setenv("LOOKALIKE_URL", proxy.url)
    stderr = run_cli("duplicates", fast_collection, "--last", exit_code=1).stderr
    assert "Out of memory" in stderr
    assert "0 groups" not in stderr


def test_failed_reindex_job_raises_and_exits_with_error(run_cli, client, fast_collection, write_files, tmp_path):
    directory = write_files({"a.png": create_image(1)})
    client.add(fast_collection, directory, in_place=True)
    directory.rename(tmp_path / "unmounted")
    with pytest.raises(errors.LookalikeError, match="reindex job") as exception_info:
        client.wait(client.reindex(fast_collection))
    assert [error.id for error in exception_info.value.job.errors] == ["a.png"]
    assert exception_info.value.job.error in run_cli("reindex", fast_collection, exit_code=1).stderr
