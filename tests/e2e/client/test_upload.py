"""`Client.add`: source types, change detection, batching and error reporting."""

import hashlib
import io
import os
import shutil
from datetime import date

import httpx
import pytest
from PIL import Image

from lookalike import Client, Item, errors
from lookalike.client.upload import batches, change_detection
from tests.support.images import create_image
from tests.support.recording_proxy import DISCONNECT


def list_ids(client, collection, **options):
    return [image.id for image in client.images(collection, **options)]


def test_add_directory_skips_system_files_and_symlink_cycles(client, fast_collection, write_files):
    images = {"a.png": create_image(1), "deep/er/B.JPG": create_image(2, "JPEG"), "9f2c": create_image(3)}
    system_files = dict.fromkeys(
        [".DS_Store", "Thumbs.db", "._a.png", "__MACOSX/a.png", "@eaDir/a.png", ".git/x.png"], b"x"
    )
    directory = write_files(images | system_files | {"a.png.xmp": b"<x/>", "README": b"Hello"})
    (directory / "deep" / "loop").symlink_to(directory)
    report = client.add(fast_collection, directory)
    assert (report.added, report.failed) == (3, [])
    assert report.ignored == [str(directory / "README"), str(directory / "a.png.xmp")]
    assert list_ids(client, fast_collection, status="ready") == sorted(images)


def test_add_reports_each_invalid_file_and_continues(client, fast_collection, write_files):
    invalid_files = {
        "empty.jpg": b"",
        "text.jpg": b"Hello",
        "half.png": create_image(1)[:900],
        "tab\t.png": create_image(2),
    }
    directory = write_files(invalid_files | {"good.png": create_image(4)})
    (directory / "dangling.png").symlink_to(directory / "nowhere")
    os.mkfifo(directory / "pipe.png")
    report = client.add(fast_collection, directory)
    assert {error.id for error in report.failed if error.error} == {*invalid_files, "dangling.png", "pipe.png"}
    assert list_ids(client, fast_collection, status="ready") == ["good.png"]
    assert report.added == 1


def test_add_uploads_only_changed_files(proxied_client, proxy, fast_collection, write_files):
    directory = write_files({f"{index}.bmp": create_image(index, "BMP") for index in range(3)})
    proxied_client.add(fast_collection, directory)
    proxy.requests.clear()
    (directory / "0.bmp").touch()
    assert (proxied_client.add(fast_collection, directory).unchanged, proxy.get_upload_bodies()) == (3, [])
    (directory / "1.bmp").write_bytes(create_image(9, "BMP"))
    report = proxied_client.add(fast_collection, directory)
    assert (report.added, report.replaced, report.unchanged) == (1, 1, 2)
    assert proxied_client.file(fast_collection, "1.bmp") == create_image(9, "BMP")


def test_add_hashes_file_only_if_stat_changed(client, fast_collection, write_files, monkeypatch):
    monkeypatch.setattr(change_detection, "_TIMESTAMP_RESOLUTION_NS", 0)
    path = write_files({"a.bmp": create_image(1, "BMP")}) / "a.bmp"
    client.add(fast_collection, path)
    with monkeypatch.context() as patch:
        patch.delattr("hashlib.file_digest")
        assert client.add(fast_collection, path).unchanged == 1
    file_stat = path.stat()
    path.write_bytes(create_image(2, "BMP"))
    os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    assert client.add(fast_collection, path).replaced == 1
    client.put(fast_collection, "a.bmp", create_image(3, "BMP"))
    assert client.add(fast_collection, path).conflicts == ["a.bmp"]
    assert client.image(fast_collection, "a.bmp").sha256 == hashlib.sha256(create_image(3, "BMP")).hexdigest()


def test_replace_metadata_patches_without_upload(proxied_client, proxy, fast_collection):
    proxied_client.add(fast_collection, Item(create_image(1), "a", metadata={"old": 1, "size": {"eu": 42, "uk": 8}}))
    proxy.requests.clear()
    item = Item(create_image(1), "a", metadata={"size": {"eu": 43}, "taken": date(2024, 5, 1)})
    assert proxied_client.add(fast_collection, item, metadata={"shop": "x"}, replace_metadata=True).updated == 1
    assert proxied_client.add(fast_collection, {"a": create_image(1)}).unchanged == 1
    assert proxied_client.image(fast_collection, "a").metadata == {
        "size": {"eu": 43},
        "taken": "2024-05-01",
        "shop": "x",
    }
    assert not proxy.get_upload_bodies()


def test_interrupted_add_resumes_and_waits_for_queued_images(proxied_client, proxy, fast_collection, monkeypatch):
    monkeypatch.setattr(batches, "_MAX_BATCH_FILES", 4)
    images = {f"{index:02}": create_image(index) for index in range(20)}

    def raise_interrupt(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        proxied_client.add(fast_collection, images, parallel=1, progress=raise_interrupt)
    assert 0 < len(proxy.get_upload_bodies()) < 5
    progress_events = []
    report = proxied_client.add(fast_collection, images, progress=progress_events.append)
    assert (report.added + report.unchanged, report.queued, len(proxy.get_upload_bodies())) == (20, 0, 5)
    assert (
        proxied_client.collection(fast_collection).counts.ready
        == progress_events[-1].finished
        == progress_events[-1].total
        == 20
    )


def test_duplicate_id_raises_before_collection_is_created(client, collection, write_files):
    first_directory, second_directory = (
        write_files({"a.png": create_image(1)}, "one"),
        write_files({"a.png": create_image(2)}, "other"),
    )
    with pytest.raises(errors.ConflictError, match=r"one/a\.png and .*other/a\.png"):
        client.add(collection, first_directory, second_directory)
    assert collection not in [record.name for record in client.collections()]


def test_add_deduplicates_repeated_file(client, fast_collection, write_files):
    directory = write_files({"a.png": create_image(1)})
    assert client.add(fast_collection, directory, directory / "a.png", prefix="x/").added == 1
    assert list_ids(client, fast_collection) == ["x/a.png"]


def test_add_recovers_from_disconnect_rate_limit_and_body_limit(proxied_client, proxy, fast_collection, write_files):
    transient_errors = [httpx.Response(429, headers={"Retry-After": "0"}), DISCONNECT]

    def inject_errors(method, path, body):
        if method == "POST":
            return transient_errors.pop() if transient_errors else httpx.Response(413) if len(body) > 25_000 else None
        return None

    proxy.intercept = inject_errors
    files = {f"{index}.bmp": create_image(index, "BMP") for index in range(5)}
    report = proxied_client.add(fast_collection, write_files(files | {"big.bmp": create_image(9, "BMP") * 3}))
    assert (report.added, [error.id for error in report.failed]) == (5, ["big.bmp"])
    assert {image_id: proxied_client.file(fast_collection, image_id) for image_id in files} == files


def test_oversized_metadata_fails_only_its_image(client, fast_collection):
    report = client.add(
        fast_collection, Item(create_image(1), "a", metadata={"x": "y" * 20_000}), Item(create_image(2), "b")
    )
    [failure] = report.failed
    assert (failure.id, report.added) == ("a", 1)
    assert "LOOKALIKE_MAX_METADATA_KB" in failure.error


def test_add_accepts_every_image_source_type(client, fast_collection, write_files, proxy):
    proxy.intercept = lambda *_: httpx.Response(200, content=create_image(1))
    rotated_image = Image.open(io.BytesIO(create_image(2)))
    rotated_image.getexif()[0x0112] = 6
    sources = {
        "url": f"{proxy.url}/a.png",
        "path": str(write_files({"a.png": create_image(3)}) / "a.png"),
        "file": io.BytesIO(create_image(4)),
        "rotated": rotated_image,
        "cmyk": rotated_image.rotate(90, expand=True).convert("CMYK").resize((64, 48)),
    }
    report = client.add(fast_collection, sources, create_image(5))
    assert (report.added, report.failed) == (6, [])
    assert (client.image(fast_collection, "rotated").width, client.image(fast_collection, "rotated").height) == (48, 64)
    assert client.add(fast_collection, {"url": sources["url"]}, recheck=False).unchanged == 1
    assert len(proxy.requests) == 1
    assert client.add(fast_collection, Item(sources["url"], "url", version="2")).added == 1
    assert len(proxy.requests) == 2


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_add_archive_indexes_members_and_reports_other_files(
    proxied_client, proxy, fast_collection, write_files, archive_format
):
    directory = write_files(
        {"x/猫.png": create_image(1), "2": create_image(2), "bad.png": b"no", "a.txt": b"", "__MACOSX/2.png": b""}
    )
    archive = shutil.make_archive(str(directory), archive_format, directory)
    report = proxied_client.add(fast_collection, archive, prefix="a-", metadata={"from": "zip"})
    assert (report.added, [error.id for error in report.failed]) == (2, ["a-bad.png"])
    assert report.ignored == [f"{archive}/a.txt"]
    assert list_ids(proxied_client, fast_collection, status="ready", filter={"from": "zip"}) == ["a-2", "a-x/猫.png"]
    assert proxied_client.add(fast_collection, archive, prefix="a-").unchanged == 2
    with pytest.raises(errors.ConflictError):
        proxied_client.add(fast_collection, archive, directory)


def test_add_in_place_sends_paths_without_content(proxied_client, proxy, fast_collection, write_files):
    directory = write_files({"a.png": create_image(1)})
    assert proxied_client.add(fast_collection, directory, in_place=True).added == 1
    assert proxied_client.add(fast_collection, directory, in_place=True).unchanged == 1
    assert proxied_client.image(fast_collection, "a.png").path == str(directory / "a.png")
    assert [b"PNG" in body for body in proxy.get_upload_bodies()] == [False]


def test_add_fetches_only_pages_containing_requested_ids(stack, proxy, fast_collection):
    with Client(proxy.url, stack.key) as client:
        images = {f"{index:03}": create_image(index) for index in range(230)}
        assert client.add(fast_collection, images, wait=False).failed == []
        assert list_ids(client, fast_collection) == list(images)
        proxy.requests.clear()
        client.add(fast_collection, {image_id: images[image_id] for image_id in ["000", "229"]}, wait=False)
        assert sum(method == "GET" and "/images" in path for method, path, *_ in proxy.requests) == 2
        client.add(fast_collection, images, wait=False)
        assert not proxy.get_upload_bodies()
        assert client.delete(fast_collection, images) == 230
