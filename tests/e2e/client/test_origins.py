"""`add` replaces only images from the same origin, and loses no metadata."""

import json
import os
import pty
import shutil
import subprocess
import zipfile

import httpx
import pytest

from lookalike import Item, Manifest, errors
from tests.support.exif import create_photo
from tests.support.images import create_image
from tests.support.stack import LOOKALIKE

FILE_NAME = "IMG_0001.jpg"


def get_files(client, collection):
    """Return the original bytes of each image in `collection`, by id."""
    return {image.id: client.file(collection, image.id) for image in client.images(collection)}


@pytest.fixture(params=["directory", "file", "zip", "manifest", "in_place", "items"])
def add_from_source(request, client, fast_collection, write_files):
    """`add_from_source(name, data)` adds `data` as `NAME` from the location `name`, through one kind of source."""

    def add_image(name, data, **options):
        directory = write_files({FILE_NAME: data}, name)
        source = {"file": directory / FILE_NAME, "items": {FILE_NAME: directory / FILE_NAME}}.get(
            request.param, directory
        )
        if request.param == "zip":
            with zipfile.ZipFile(source := directory / "card.zip", "w") as archive:
                archive.writestr(FILE_NAME, data)
        elif request.param == "manifest":
            (directory / "list.csv").write_text(f"path\n{FILE_NAME}\n")
            source = Manifest(directory / "list.csv")
        return client.add(fast_collection, source, in_place=request.param == "in_place", **options)

    return add_image


def test_second_origin_conflicts_and_keep_both_assigns_stable_alternate_id(client, fast_collection, add_from_source):
    add_from_source("one", create_image(1), metadata={"owner": "a"})
    original = client.image(fast_collection, FILE_NAME)
    report = add_from_source("two", create_image(2), metadata={"owner": "b"}, force=True)
    assert (report.conflicts, [error.id for error in report.failed], report.replaced) == ([FILE_NAME], [FILE_NAME], 0)
    assert client.image(fast_collection, FILE_NAME).updated_at == original.updated_at
    alternate_id = add_from_source("two", create_image(2), on_conflict="keep_both").alternate_ids[FILE_NAME]
    assert add_from_source("two", create_image(2)).unchanged == 1
    assert add_from_source("two", create_image(3)).replaced == add_from_source("one", create_image(4)).replaced == 1
    assert get_files(client, fast_collection) == {FILE_NAME: create_image(4), alternate_id: create_image(3)}
    assert [image.metadata for image in client.images(fast_collection)] == [{"owner": "a"}, {}]


def test_same_path_conflicts_only_if_capture_time_differs(client, fast_collection, add_from_source):
    add_from_source("card", create_photo(1, "2024:05:01 10:00:00"), metadata={"owner": "a"})
    assert add_from_source("card", create_photo(2, "2024:05:01 10:00:00")).replaced == 1
    assert add_from_source("card", create_photo(3, "2025:01:01 09:00:00")).conflicts == [FILE_NAME]
    assert add_from_source("card", create_photo(3, "2025:01:01 09:00:00"), on_conflict="replace").replaced == 1
    assert client.file(fast_collection, FILE_NAME) == create_photo(3, "2025:01:01 09:00:00")


def test_origin_is_digest_of_resolved_path(client, fast_collection, write_files, monkeypatch):
    directory = write_files({FILE_NAME: create_image(1)}, "private-name")
    client.add(fast_collection, directory)
    assert "private-name" not in client.image(fast_collection, FILE_NAME).origin
    (directory / FILE_NAME).write_bytes(create_image(2))
    monkeypatch.chdir(directory)
    assert client.add(fast_collection, f"../private-name/{FILE_NAME}").replaced == 1


def test_named_origin_is_independent_of_path(client, fast_collection, write_files):
    client.add(fast_collection, write_files({FILE_NAME: create_image(1)}, "monday"))
    assert client.add(fast_collection, write_files({}, "monday"), origin="export", on_conflict="replace").unchanged == 1
    assert (
        client.add(fast_collection, write_files({FILE_NAME: create_image(2)}, "tuesday"), origin="export").replaced == 1
    )


def test_unchanged_image_without_origin_is_patched_without_upload(
    proxied_client, proxy, stack, fast_collection, write_files
):
    directory = write_files({FILE_NAME: create_image(1)})
    proxied_client.put(fast_collection, FILE_NAME, create_image(1))
    stack.wait_until_indexed(fast_collection)
    assert proxied_client.add(fast_collection, write_files({FILE_NAME: create_image(2)}, "other")).conflicts == [
        FILE_NAME
    ]
    assert (proxied_client.add(fast_collection, directory).unchanged, proxy.get_upload_bodies()) == (1, [])
    (directory / FILE_NAME).write_bytes(create_image(3))
    assert proxied_client.add(fast_collection, directory).replaced == 1


def test_explicit_id_replaces_only_explicit_id_origin(client, fast_collection, write_files):
    client.put(fast_collection, "sku", create_image(1))
    client.patch(fast_collection, "sku", {"price": 1})
    directory = write_files(
        {FILE_NAME: create_image(2), "a.csv": b"id,path\n7,IMG_0001.jpg", "b.csv": b"id,path\n7,b.png"}
    )
    assert (
        client.add(fast_collection, {"sku": directory / FILE_NAME}).replaced
        == client.add(fast_collection, {"sku": create_image(3)}).replaced
        == 1
    )
    assert client.image(fast_collection, "sku").metadata == {"price": 1}
    client.add(fast_collection, directory / FILE_NAME, Manifest(directory / "a.csv"))
    write_files({"b.png": create_image(4)})
    assert client.add(fast_collection, {FILE_NAME: create_image(5)}, Manifest(directory / "b.csv")).conflicts == [
        "7",
        FILE_NAME,
    ]
    shutil.copy(directory / "b.csv", directory / "a.csv")
    assert client.add(fast_collection, Manifest(directory / "a.csv")).replaced == 1
    with pytest.raises(errors.InvalidError, match="on_conflict"):
        client.add(fast_collection, directory / FILE_NAME, on_conflict="overwrite")


def test_add_command_resolves_conflicts_by_option_or_prompt(run_cli, client, stack, fast_collection, write_files):
    run_cli("add", fast_collection, write_files({FILE_NAME: create_image(1)}, "one"))
    second_directory = write_files({FILE_NAME: create_image(2)}, "two")
    result = run_cli("add", fast_collection, second_directory, stdin=b"r\n", exit_code=1)
    assert result.stdout == f"{fast_collection}: 0 added, 1 in conflict.\n"
    assert all(text in result.stderr for text in (f"Conflict: {FILE_NAME}", "--keep-both", "--replace"))
    run_cli("add", fast_collection, second_directory, "--replace")
    assert (
        "Kept both"
        in run_cli("add", fast_collection, write_files({FILE_NAME: create_image(3)}, "three"), "--keep-both").stderr
    )
    controller, terminal = pty.openpty()
    with os.fdopen(controller, "wb", buffering=0) as terminal_input, os.fdopen(terminal, "wb") as device:
        terminal_input.write(b"?\nk\n")
        arguments = [LOOKALIKE, "add", fast_collection, write_files({FILE_NAME: create_image(4)}, "four")]
        subprocess.run(arguments, stdin=device, stderr=device, env=os.environ | {"TERM": "dumb"}, check=True)
    assert set(get_files(client, fast_collection).values()) == {create_image(2), create_image(3), create_image(4)}


def test_metadata_is_merged_unless_replacement_is_requested(client, fast_collection, write_files):
    directory = write_files(
        {FILE_NAME: create_image(1), "b.png": create_image(2), "list.csv": b"path,price\nIMG_0001.jpg,\nb.png,2"}
    )
    client.add(fast_collection, directory, metadata={"price": 1, "caption": "x"})
    client.add(fast_collection, directory, metadata={"album": "y"})
    (directory / "b.png").write_bytes(create_image(3))
    client.add(fast_collection, Manifest(directory / "list.csv"))
    expected = {"price": 1, "caption": "x", "album": "y"}
    assert [image.metadata for image in client.images(fast_collection)] == [expected, expected | {"price": 2}]
    client.add(fast_collection, directory, metadata={"album": "z"}, replace_metadata=True)
    assert client.image(fast_collection, FILE_NAME).metadata == {"album": "z"}


def test_failed_replacement_is_reported_separately_and_cleared_on_restore(
    run_cli, client, fast_collection, write_files
):
    directory = write_files({"a.png": create_image(1)})
    run_cli("add", fast_collection, directory)
    (directory / "a.png").write_bytes(create_image(2)[:900])
    result = run_cli("add", fast_collection, directory, exit_code=1)
    assert result.stdout == f"{fast_collection}: 0 added, 1 not replaced because of an error.\n"
    assert "still searchable: a.png" in result.stderr
    assert "still searchable: a.png" in run_cli("retry", fast_collection, exit_code=1).stderr
    assert "FAILED REPLACEMENTS" in run_cli("status").stdout
    assert "REPLACEMENT ERROR" in run_cli("images", "list", fast_collection, "--replacement-failed").stdout
    run_cli("images", "dismiss", fast_collection, "a.png")
    assert not list(client.images(fast_collection, replacement_failed=True))
    assert client.add(fast_collection, directory).failed_replacements == ["a.png"]
    (directory / "a.png").write_bytes(create_image(1))
    assert (
        client.add(fast_collection, directory).unchanged,
        client.collection(fast_collection).failed_replacements,
    ) == (1, 0)


def test_force_refetches_url_and_output_omits_credentials(run_cli, client, fast_collection, proxy, write_files):
    public_url = f"{proxy.url}/a.png"
    url = public_url.replace("://", "://user:hunter2@")
    proxy.intercept = lambda *_: httpx.Response(200, content=create_image(1))
    results = [run_cli("add", fast_collection, url), run_cli("add", fast_collection, url, "--json", "--no-recheck")]
    assert (json.loads(results[1].stdout)["unchanged"], len(proxy.requests)) == (1, 1)
    proxy.intercept = lambda *_: httpx.Response(200, content=create_image(2))
    results.append(run_cli("add", fast_collection, url, "--force"))
    assert get_files(client, fast_collection) == {public_url: create_image(2)}
    proxy.intercept = lambda *_: httpx.Response(404)
    results += [
        run_cli("add", fast_collection, source, exit_code=1) for source in (f"{url}x", url.replace("http", "ftp"))
    ]
    results += [
        run_cli("add", fast_collection, url + "x" * 600, "--json", exit_code=1),
        run_cli("images", "list", fast_collection, "--json"),
    ]
    assert not [result for result in results if "hunter2" in result.stdout + result.stderr]
    manifest_path = write_files({"a.jsonl": json.dumps({"url": [url]}).encode()}) / "a.jsonl"
    for failing_call in (
        lambda: client.add(fast_collection, Item(url, "a"), Item(f"{url}x", "a")),
        lambda: client.add(fast_collection, url.replace("http", "ftp")),
        lambda: Manifest(manifest_path),
    ):
        with pytest.raises(errors.LookalikeError) as exception_info:
            failing_call()
        assert "hunter2" not in str(exception_info.value)


def test_in_place_file_is_reindexed_only_if_content_changed(proxied_client, proxy, fast_collection, write_files):
    path = write_files({"a.bmp": create_image(1, "BMP")}) / "a.bmp"
    file_stat = path.stat()
    version = f"{file_stat.st_size}:{file_stat.st_mtime_ns}:{file_stat.st_ctime_ns}:{file_stat.st_ino}"
    proxied_client.wait(
        proxied_client.submit(fast_collection, [{"id": "a.bmp", "path": str(path), "version": version}])
    )
    proxy.requests.clear()
    for mode in (0o600, 0o644):
        path.chmod(mode)
        assert (proxied_client.add(fast_collection, path, in_place=True).unchanged, proxy.get_upload_bodies()) == (
            1,
            [],
        )
    path.write_bytes(create_image(2, "BMP"))
    os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    assert proxied_client.add(fast_collection, path, in_place=True).replaced == 1


def test_moved_in_place_file_preserves_metadata(client, fast_collection, write_files, tmp_path):
    directory = write_files({FILE_NAME: create_image(1)})
    client.add(fast_collection, directory, in_place=True, metadata={"owner": "a"})
    assert client.add(fast_collection, directory.rename(tmp_path / "moved"), in_place=True).failed == []
    image = client.image(fast_collection, FILE_NAME)
    assert (image.path, image.metadata) == (str(tmp_path / "moved" / FILE_NAME), {"owner": "a"})


def test_non_utf8_names_get_stable_unique_ids_from_every_source(client, fast_collection, write_files):
    names = [b"caf\xe9.png", b"caf\xe8.png", b"caf%E9.png", b"\xff/a.png"]
    directory = write_files({os.fsdecode(name): create_image(seed) for seed, name in enumerate(names)})
    assert client.add(fast_collection, directory, in_place=True).added == 4
    assert client.add(fast_collection, directory, in_place=True).unchanged == 4
    expected_files = get_files(client, fast_collection)
    for source in (directory, shutil.make_archive(str(directory), "tar", directory)):
        client.delete(fast_collection, expected_files)
        assert client.add(fast_collection, source).added == 4
        assert get_files(client, fast_collection) == expected_files
