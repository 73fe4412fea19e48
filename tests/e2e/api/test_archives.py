"""Zip and tar uploads: member selection, name encodings, corruption and limits."""

import io
import json
import os
import tarfile
import unicodedata
import zipfile

import pytest

from lookalike import Client
from lookalike.errors import UnreadableError
from tests.support.collection_client import get_job_errors, get_problem_detail
from tests.support.images import create_image

IMAGE_FILES = {
    "a.png": create_image(1),
    "deep/er/b.JPG": create_image(2, "JPEG"),
    "写真/café.png": create_image(3),
    "no-suffix": create_image(4),
}
NON_IMAGE_FILES = {"__MACOSX/._a.png": b"\0\5\26\7", ".DS_Store": b"x", "deep/Thumbs.db": b"x", "notes.txt": b"hello"}


def create_zip(files):
    """Return a zip archive of `files` (name -> bytes)."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def create_tar(files, compression=""):
    """Return a tar archive of `files`, which maps a name to bytes, or to a str for a symlink target."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"./{name}")
            if isinstance(data, bytes):
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
            else:
                member.type, member.linkname = tarfile.SYMTYPE, data
                archive.addfile(member)
    return file.getvalue()


def create_zip_without_utf8_flag(name, encoding):
    """Return a zip of one image whose `name` is in `encoding` without the UTF-8 flag, as Windows Explorer writes it."""
    encoded_name = name.encode(encoding)
    return create_zip({"x" * len(encoded_name): create_image(1)}).replace(b"x" * len(encoded_name), encoded_name)


@pytest.mark.parametrize("archive_type", ["zip", "", "gz", "bz2", "xz", "zst"])
def test_archive_upload_indexes_images_and_skips_system_files(collection_client, archive_type):
    files = {unicodedata.normalize("NFD", name): data for name, data in (NON_IMAGE_FILES | IMAGE_FILES).items()}
    job = collection_client.ingest_files(
        {"upload": create_zip(files) if archive_type == "zip" else create_tar(files, archive_type)}, metadata='{"n":1}'
    )
    assert (job["counts"], job["errors"]) == ({"queued": 0, "ready": 4, "failed": 0}, [])
    assert collection_client.contains_exactly(IMAGE_FILES)
    assert collection_client.get_image("a.png")["metadata"] == {"n": 1}


def test_large_archive_is_fully_indexed_and_reupload_is_idempotent(collection_client):
    files = {f"{index}.png": create_image(index) for index in range(150)}
    assert collection_client.ingest_files({"a.zip": create_zip(files)})["counts"]["ready"] == 150
    original_images = collection_client.list_images()
    assert collection_client.ingest_files({"a.zip": create_zip(files)})["counts"]["ready"] == 150
    assert (collection_client.contains_exactly(files), collection_client.list_images()) == (True, original_images)


def test_non_utf8_member_names_require_encoding_field(collection_client):
    collection_client.ingest_files({"mac.zip": create_zip_without_utf8_flag("犬.png", "utf-8")})
    assert "encoding" in get_problem_detail(
        collection_client.send_files({"windows.zip": create_zip_without_utf8_flag("猫.png", "cp932")}), 422
    )
    collection_client.ingest_files({"windows.zip": create_zip_without_utf8_flag("猫.png", "cp932")}, encoding="cp932")
    assert set(collection_client.list_images()) == {"犬.png", "猫.png"}


def test_symlink_and_parent_directory_members_cannot_escape_archive(collection_client, tmp_path):
    (outside_path := tmp_path / "secret.png").write_bytes(create_image(1))
    collection_client.ingest_files(
        {"a.tar": create_tar({"link.png": str(outside_path), "../../up.png": create_image(2)})}
    )
    assert collection_client.contains_exactly({"up.png": create_image(2)})


def test_unreadable_member_does_not_fail_other_members(collection_client):
    job = collection_client.ingest_files({"a.zip": create_zip({"bad.jpg": b"text", "good.png": create_image(1)})})
    assert (list(get_job_errors(job)), job["counts"]["ready"]) == (["bad.jpg"], 1)


def test_truncated_or_imageless_archive_reports_error(collection_client):
    assert "truncated" in get_problem_detail(
        collection_client.send_files({"a.zip": create_zip(IMAGE_FILES)[:-100]}), 415
    )
    assert "truncated" in get_problem_detail(
        collection_client.send_files({"a.tgz": create_tar(IMAGE_FILES, "gz")[:-3000]}), 415
    )
    assert (
        "no images" in get_job_errors(collection_client.ingest_files({"a.zip": create_zip(NON_IMAGE_FILES)}))["a.zip"]
    )


def flip_byte(data, index):
    damaged = bytearray(data)
    damaged[index] ^= 0xFF
    return bytes(damaged)


def create_damaged_tars():
    """Return corrupt tar archives, keyed by the type of corruption."""
    data = create_tar(IMAGE_FILES)
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        offset = archive.getmembers()[1].offset
    return {
        "wrong header checksum": flip_byte(data, offset + 5),
        "zeroed header": data[:offset] + bytes(512) + data[offset + 512 :],
        "truncated within a header": data[: offset + 100],
        "truncated before a header": data[:offset],
        "gzip CRC": flip_byte(create_tar(IMAGE_FILES, "gz"), -8),
        "bzip2 block CRC": flip_byte(create_tar(IMAGE_FILES, "bz2"), 10),
        "bzip2 stream CRC": flip_byte(create_tar(IMAGE_FILES, "bz2"), -2),
        "xz footer": flip_byte(create_tar(IMAGE_FILES, "xz"), -12),
        "zstd truncated": create_tar(IMAGE_FILES, "zst")[:-1],
    }


DAMAGED_TARS = create_damaged_tars()


@pytest.mark.parametrize("damage", DAMAGED_TARS)
def test_damaged_tar_is_rejected_by_server_and_client(collection_client, stack, tmp_path, damage):
    assert "archive is damaged" in get_problem_detail(
        collection_client.send_files({"a.tar": DAMAGED_TARS[damage]}), 415
    )
    (path := tmp_path / "a.tar").write_bytes(DAMAGED_TARS[damage])
    with Client(stack.url, stack.key) as client, pytest.raises(UnreadableError, match="archive is damaged"):
        client.add(collection_client.name, path)
    assert not collection_client.list_images()


@pytest.mark.parametrize("create_archive", [create_zip, create_tar])
def test_server_and_client_select_the_same_members(collection_client, stack, tmp_path, create_archive):
    images = {"image.php": create_image(1), "shot 10.32.11": create_image(2, "JPEG"), "avif": create_image(3, "AVIF")}
    images |= {"é.png": create_image(4), unicodedata.normalize("NFD", "é.png"): create_image(5)}
    if create_archive is create_tar:
        images |= {os.fsdecode(b"caf%c.png" % byte): create_image(byte) for byte in (0xE8, 0xE9)}
    data = create_archive(images | NON_IMAGE_FILES | {"icon": create_image(8, "ICO"), "bad.png": b"text"})
    assert list(get_job_errors(collection_client.ingest_files({"upload": data}))) == ["bad.png"]
    assert len(collection_client.list_images()) == len(images)
    (path := tmp_path / "upload").write_bytes(data)
    with Client(stack.url, stack.key) as client:
        report = client.add(collection_client.name, path)
    assert (report.unchanged, report.added, [error.id for error in report.failed]) == (len(images), 0, ["bad.png"])


def test_second_archive_replaces_members_only_with_on_conflict(collection_client):
    collection_client.ingest_files({"one.zip": create_zip({"a.png": create_image(1)})})
    second_archive = {"two.zip": create_zip({"a.png": create_image(2)})}
    assert [error["conflict"] for error in collection_client.ingest_files(second_archive)["errors"]] == [True]
    collection_client.ingest_files({"one.zip": create_zip({"a.png": create_image(3)})})
    assert collection_client.contains_exactly({"a.png": create_image(3)})
    collection_client.ingest_files(second_archive, images=json.dumps([{"id": "two.zip", "on_conflict": "keep_both"}]))
    assert len(collection_client.list_images()) == 2


def test_archive_over_limit_is_rejected_before_storing_files(limited_client):
    oversized_files = {"a.png": create_image(1), "zeros.png": bytes(3_000_000)}
    for archive in (create_zip(oversized_files), create_tar(oversized_files, "gz")):
        assert "MAX_UNPACKED_MB" in get_problem_detail(
            limited_client.send_files({"b.png": create_image(2), "bomb": archive}), 413
        )
    assert "MAX_ARCHIVE_FILES" in get_problem_detail(
        limited_client.send_files({"a.zip": create_zip({str(index): b"" for index in range(21)})}), 422
    )
    assert not limited_client.list_images()
