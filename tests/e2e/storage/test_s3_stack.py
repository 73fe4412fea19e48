"""A stack whose file store is a real S3 server."""

import io
import zipfile

import pytest

from lookalike.launcher.polling import wait_until
from lookalike.storage.files.s3 import S3FileStore
from tests.support.collection_client import CollectionClient, get_problem_detail
from tests.support.file_store import list_file_names
from tests.support.images import create_image
from tests.support.s3_server import S3Server


@pytest.fixture(scope="module")
def s3_server(program, tmp_path_factory):
    with S3Server(program("seaweedfs", "weed"), tmp_path_factory.mktemp("seaweed")) as server:
        yield server


def test_stack_on_s3_rejects_uploads_during_outage_and_recovers(s3_server, start_stack):
    stack = start_stack("--extract", 1, LOOKALIKE_S3_URL=s3_server.url, LOOKALIKE_SWEEP_S=0.2)
    collection_client, files = CollectionClient(stack, "photos"), S3FileStore(s3_server.url)
    with zipfile.ZipFile(zip_buffer := io.BytesIO(), "w") as archive:
        archive.writestr("b", create_image(2))
    collection_client.wait_for_job(
        collection_client.send_files({"a": create_image(1), "more.zip": zip_buffer.getvalue()})
    )
    assert collection_client.get("/files/a").content == create_image(1)
    assert collection_client.search_ids(id="a", box={"x": 0, "y": 0, "width": 40, "height": 40}) == ["b"]
    assert not (stack.data / "files").exists()

    s3_server.kill_server()
    assert "file store" in get_problem_detail(collection_client.upload_image("c", create_image(3)), 503)
    assert "c" not in collection_client.list_images()
    s3_server.start()

    assert collection_client.index_images({"c": create_image(3)}) == {"queued": 0, "ready": 3, "failed": 0}
    collection_client.delete("/images/a")
    wait_until(lambda: len(list_file_names(files)) == 4, "Expected 2 originals and 2 thumbnails.")
    collection_client.delete("")
    wait_until(lambda: not list_file_names(files), "The collection's files were not removed.")
