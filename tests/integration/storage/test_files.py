"""The FileStore contract, in a local directory and on a real S3 server."""

import io

import pytest

from lookalike.storage.files.factory import open_file_store
from lookalike.storage.files.local import LocalFileStore
from lookalike.storage.files.s3 import S3FileStore
from tests.support.catalog_builder import CatalogBuilder
from tests.support.file_store import assert_outage, list_file_names
from tests.support.images import create_image
from tests.support.s3_server import S3Server


@pytest.fixture(scope="module")
def s3_server(program, tmp_path_factory):
    with S3Server(program("seaweedfs", "weed"), tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture(params=["local", "s3"])
def files(request, tmp_path, collection):
    if request.param == "local":
        return LocalFileStore(tmp_path)
    return S3FileStore(f"{request.getfixturevalue('s3_server').url}-{collection}")


def test_written_file_is_readable_as_bytes_and_seekable_stream(files):
    large_content = bytes(range(256)) * 50_000
    files.write("a/small", b"bytes")
    files.write("a/large", io.BytesIO(large_content))
    assert files.read("a/small") == b"bytes"
    with files.open("a/large") as file:
        file.seek(-300, io.SEEK_END)
        assert (file.read(), file.tell()) == (large_content[-300:], len(large_content))


def test_missing_file_is_not_an_outage(files):
    for read_file in (files.read, files.open):
        with pytest.raises(FileNotFoundError):
            read_file("a/none")
    files.remove_files(["a/none"])
    files.remove_files([])
    files.remove_directory("none")


def test_list_and_remove_directory_exclude_siblings_with_same_prefix(files):
    for name in ("a/1/x", "a/2/y", "ab/z"):
        files.write(name, b"x")
    assert list_file_names(files, "a") == {"a/1/x", "a/2/y"}
    files.remove_directory("a")
    assert list_file_names(files) == {"ab/z"}


def test_missing_bucket_is_an_outage(s3_server):
    assert_outage(S3FileStore("s3://misspelled/lookalike"))


def test_wrong_prefix_is_an_outage(s3_server, catalog, settings, collection):
    url = f"{s3_server.url}-{collection}"
    catalog_builder = CatalogBuilder(catalog, settings.model_copy(update={"s3_url": url}))
    catalog_builder.add_images({"a": create_image(1)})
    assert_outage(open_file_store(settings.model_copy(update={"s3_url": f"{url}-misspelled"})))
    with pytest.raises(FileNotFoundError):
        catalog_builder.files.read("a/b")


def test_wrong_credentials_are_an_outage(s3_server, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert_outage(S3FileStore(s3_server.url))
