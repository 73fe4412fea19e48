"""`add` follows a directory or manifest, and deletes only what that source added and certainly no longer has."""

import hashlib
import json
import os
import random
import shutil

import pytest

from lookalike import Item, Manifest, errors
from tests.support.images import create_image


def get_state(client, collection):
    """Return the hash and metadata of each image, by id."""
    return {image.id: (image.sha256, image.metadata) for image in client.images(collection)}


def list_ids(client, collection):
    return list(get_state(client, collection))


@pytest.fixture
def synced_directory(client, fast_collection, write_files):
    """A directory of five images that has been added."""
    names = ["a.png", "b.png", "c.png", "d.png", "mount/e.png"]
    directory = write_files({name: create_image(seed) for seed, name in enumerate(names)})
    assert client.add(fast_collection, directory).added == len(names)
    return directory


@pytest.mark.parametrize(("seed", "kind"), [(1, "directory"), (2, "in_place"), (3, "manifest")])
def test_random_changes_match_model_and_dry_run(client, fast_collection, write_files, seed, kind):
    generator, unused_numbers = random.Random(seed), iter(range(1000))
    directory = write_files({"other.txt": b""})
    client.put(fast_collection, "foreign.png", create_image(999))
    metadata_by_name, previous_names = {}, set()
    for round_number in range(4):
        # A file that is both renamed and edited between two syncs is a new image, so each has one change.
        stable_names = generator.sample(sorted(metadata_by_name), len(metadata_by_name))
        expected_renames = {}
        for action in generator.choices(["add", "edit", "rename", "delete"], k=5) if round_number else ["add"] * 8:
            number = next(unused_numbers)
            new_name = f"{generator.choice(['', 'x/', 'x/y z/'])}{number}.png"
            name = new_name if action == "add" or not stable_names else stable_names.pop()
            if name == new_name or action == "edit":
                write_files({name: create_image(number)})
                metadata_by_name.setdefault(name, {})
            elif action == "rename":
                (directory / name).parent.joinpath("other.txt").touch()
                (directory / new_name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).rename(directory / new_name)
                metadata_by_name[new_name], expected_renames[name] = metadata_by_name.pop(name), new_name
            else:
                (directory / name).unlink()
                del metadata_by_name[name]
        (directory / "list.csv").write_text("\n".join(["path", *metadata_by_name, ""]))
        source = Manifest(directory / "list.csv") if kind == "manifest" else directory
        options = {"prune": True, "confirm_deletions": 5, "in_place": kind == "in_place"}
        dry_report = client.add(fast_collection, source, dry_run=True, **options)
        report = client.add(fast_collection, source, **options)

        assert (report.failed, report.renamed) == ([], expected_renames)
        assert set(report.deleted) == previous_names - metadata_by_name.keys() - expected_renames.keys()
        assert dry_report.model_dump(exclude={"plan", "jobs"}) == report.model_dump(exclude={"plan", "jobs"})
        state = get_state(client, fast_collection)
        assert state.pop("foreign.png")
        assert state == {
            name: (hashlib.sha256((directory / name).read_bytes()).hexdigest(), metadata)
            for name, metadata in metadata_by_name.items()
        }
        for name in generator.sample(sorted(metadata_by_name), 3):
            metadata_by_name[name] = client.patch(fast_collection, name, {f"note{round_number}": name}).metadata
        previous_names = set(metadata_by_name)


def test_prune_keeps_images_from_other_sources(client, fast_collection, synced_directory, write_files):
    client.add(fast_collection, write_files({"other.png": create_image(10)}, "other"))
    client.add(fast_collection, synced_directory, prefix="copy/")
    client.put(fast_collection, "user.png", create_image(11))
    client.put(fast_collection, "b.png", create_image(12))
    write_files({"user.png": create_image(11), "other.png": create_image(10)})
    for _ in range(2):
        client.add(fast_collection, synced_directory)
    for name in ("a.png", "b.png", "user.png", "other.png"):
        (synced_directory / name).unlink()
    assert client.add(fast_collection, synced_directory).deleted == []
    assert client.add(fast_collection, synced_directory, prune=True).deleted == ["a.png"]
    assert {"b.png", "user.png", "other.png", "copy/a.png"} <= set(list_ids(client, fast_collection))


def test_prune_keeps_listed_alternate_id_and_adopts_images_without_owner(
    client, stack, fast_collection, synced_directory, write_files
):
    client.put(fast_collection, "taken.png", create_image(10))
    write_files({"taken.png": create_image(11)})
    alternate_id = client.add(fast_collection, synced_directory, on_conflict="keep_both").alternate_ids["taken.png"]
    origin = client.image(fast_collection, "a.png").origin
    client.delete(fast_collection, "a.png")
    form = {"images": json.dumps([{"id": "a.png", "origin": origin}])}
    stack.http.post(f"/v1/collections/{fast_collection}/images", files={"file": create_image(0)}, data=form)
    stack.wait_until_indexed(fast_collection)
    assert client.add(fast_collection, synced_directory, prune=True).deleted == []
    (synced_directory / "taken.png").unlink()
    (synced_directory / "a.png").unlink()
    assert client.add(fast_collection, synced_directory, prune=True).deleted == ["a.png", alternate_id]


def test_incomplete_directory_prunes_nothing_until_confirmed(client, fast_collection, synced_directory):
    def get_refusal(**options):
        report = client.add(fast_collection, synced_directory, prune=True, **options)
        assert (report.deleted, len(list_ids(client, fast_collection))) == ([], 5)
        return report.prune_refusal

    (synced_directory / "a.png").unlink()
    (mount := synced_directory / "mount").joinpath("e.png").unlink()
    assert f"{mount} is empty" in get_refusal()
    mount.rmdir()
    mount.symlink_to(synced_directory / "unmounted")
    assert f"{mount} cannot be listed" in get_refusal(confirm_deletions=5)
    mount.unlink()
    if os.geteuid():
        mount.mkdir(mode=0)
        assert "cannot be listed" in get_refusal(confirm_deletions=5)
        mount.rmdir()
    (synced_directory / "b.png").unlink()
    assert "lacks 3 of the 5 images" in get_refusal(confirm_deletions=2)
    shutil.rmtree(synced_directory)
    with pytest.raises(errors.NotFoundError):
        get_refusal()
    synced_directory.mkdir()
    assert "--confirm-deletions 5" in get_refusal()
    assert len(client.add(fast_collection, synced_directory, prune=True, confirm_deletions=5).deleted) == 5


def test_incomplete_manifest_prunes_nothing(client, fast_collection, write_files):
    directory = write_files({f"{name}.png": create_image(seed) for seed, name in enumerate("abc")})
    (path := directory / "list.csv").write_text("id,path,price\n1,a.png,10\n2,b.png,20\n3,c.png,30\n")
    client.add(fast_collection, Manifest(path))
    for text, expected_refusal in [
        ("id,path,price\n1,a.png,10\n2,b.png,2", "may be truncated"),
        ("id,path,price\n1,a.png,10\n2,b.png,20\n3,,30\n", "Line 4"),
        ("id,path,price\n", "has no images"),
    ]:
        path.write_text(text)
        assert expected_refusal in client.add(fast_collection, Manifest(path), prune=True).prune_refusal
    path.write_text("id,path,price\n1,a.png,10\n2,b.png,20\n")
    stale_manifest = Manifest(path)
    path.write_text("id,path,price\n1,a.png,10\n3,c.png,300\n")
    assert "has changed" in client.add(fast_collection, stale_manifest, prune=True).prune_refusal
    with pytest.raises(errors.InvalidError, match="whole manifest"):
        client.add(fast_collection, list(Manifest(path))[:1], prune=True)
    assert client.add(fast_collection, Manifest(path), prune=True).deleted == ["2"]


def test_prune_skips_image_replaced_or_restored_during_run(
    client, proxied_client, proxy, fast_collection, synced_directory
):
    def change_concurrently(method, path, _body):
        if path.endswith("/sync/deletions"):
            client.put(fast_collection, "a.png", create_image(10))
        elif "owner=" in path:
            (synced_directory / "c.png").write_bytes(create_image(2))

    def raise_interrupt(_progress):
        raise KeyboardInterrupt

    for name in ("a.png", "b.png", "c.png"):
        (synced_directory / name).unlink()
    with pytest.raises(KeyboardInterrupt):
        client.add(fast_collection, synced_directory, prune=True, confirm_deletions=3, progress=raise_interrupt)
    proxy.intercept = change_concurrently
    report = proxied_client.add(fast_collection, synced_directory, prune=True)
    assert (report.deleted, report.skipped_deletions) == (["b.png"], ["a.png"])
    assert client.image(fast_collection, "a.png").sha256 == hashlib.sha256(create_image(10)).hexdigest()


def test_renumbered_files_keep_metadata_and_copies_do_not(
    proxied_client, proxy, client, fast_collection, synced_directory
):
    for name in "abd":
        client.patch(fast_collection, f"{name}.png", {"was": name})
    (synced_directory / "b.png").rename(synced_directory / "f.png")
    (synced_directory / "a.png").rename(synced_directory / "b.png")
    shutil.copy(synced_directory / "d.png", synced_directory / "copy.png")
    report = proxied_client.add(fast_collection, synced_directory, wait=False)
    assert client.image(fast_collection, "f.png").status == "ready"
    client.add(fast_collection, synced_directory)
    assert (report.renamed, report.added + report.queued, report.unchanged) == (
        {"a.png": "b.png", "b.png": "f.png"},
        1,
        3,
    )
    assert [body.count(b"\x89PNG") for body in proxy.get_upload_bodies()] == [1]
    previous_names = {id: metadata.get("was") for id, (_, metadata) in get_state(client, fast_collection).items()}
    assert previous_names == dict.fromkeys(["c.png", "copy.png", "mount/e.png"]) | {
        "b.png": "a",
        "d.png": "d",
        "f.png": "b",
    }
    assert client.file(fast_collection, "f.png") == create_image(1)
    assert client.search(fast_collection, create_image(1), limit=1)[0].id == "f.png"
    assert client.thumbnail(fast_collection, "f.png")


def test_command_dry_run_lists_changes_and_sends_only_reads(
    run_cli, monkeypatch, proxy, client, fast_collection, synced_directory, write_files
):
    (synced_directory / "a.png").unlink()
    (synced_directory / "b.png").rename(synced_directory / "f.png")
    write_files({"c.png": create_image(10), "g.png": create_image(11)})
    with monkeypatch.context() as patch:
        patch.setenv("LOOKALIKE_URL", proxy.url)
        lines = run_cli("add", fast_collection, synced_directory, "--prune", "--dry-run").stdout.splitlines()
        assert "5 added" in run_cli("add", "absent", synced_directory, "--dry-run", "--detail", "high").stdout
    assert lines[:-1] == ["add     g.png", "replace c.png", "rename  b.png -> f.png", "delete  a.png"]
    assert {request.method for request in proxy.requests} == {"GET"}
    assert "1 renamed, 1 deleted, 2 unchanged" in run_cli("add", fast_collection, synced_directory, "--prune").stdout
    (synced_directory / "mount" / "e.png").unlink()
    assert "Nothing was pruned" in run_cli("add", fast_collection, synced_directory, "--prune", exit_code=1).stderr


@pytest.mark.parametrize("has_new_content", [False, True])
def test_sync_keeps_concurrent_patch_and_removes_only_its_own_values(
    client, proxied_client, proxy, fast_collection, write_files, has_new_content
):
    def patch_concurrently(method, _path, _body):
        if method == "POST":
            client.patch(fast_collection, "a.png", {"note": "mine", "color": "blue"})

    directory = write_files({"a.png": create_image(1), "list.csv": b"path,price,color,sale,size\na.png,1,red,5,L\n"})
    client.add(fast_collection, Manifest(directory / "list.csv"))
    write_files({"a.png": create_image(1 + has_new_content), "list.csv": b"path,price,color,sale\na.png,2,,\n"})
    proxy.intercept = patch_concurrently
    proxied_client.add(fast_collection, Manifest(directory / "list.csv"))
    assert client.image(fast_collection, "a.png").metadata == {"price": 2, "color": "blue", "size": "L", "note": "mine"}
    proxy.requests.clear()
    assert proxied_client.add(fast_collection, Manifest(directory / "list.csv")).unchanged == 1
    assert "POST" not in {request.method for request in proxy.requests}


def test_merge_over_metadata_limit_fails_only_its_image(client, fast_collection):
    client.add(fast_collection, Item(create_image(1), "a", metadata={"x": "x" * 10_000}), Item(create_image(2), "b"))
    for seed in (1, 3):
        images = {"a": create_image(seed), "b": create_image(seed + 1)}
        report = client.add(fast_collection, images, metadata={"y": str(seed) * 10_000})
        assert ([error.id for error in report.failed], report.updated + report.added) == (["a"], 1)
