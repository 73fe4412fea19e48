"""Random changes to a directory and to an S3 prefix, with SIGKILL during their scans, against a reference model."""

import json
import time

import pytest

from lookalike import Client
from tests.support import fault_injection
from tests.support.s3_server import S3Server
from tests.support.source_libraries import BucketLibrary, DirectoryLibrary, LibraryModel
from tests.support.stack import Stack

FILE_COUNT = 1200
ROUND_COUNT = 3
MAX_KILLS_PER_SCAN = 2

pytestmark = pytest.mark.soak


@pytest.fixture(scope="module")
def source_stack(program, tmp_path_factory):
    environment = {
        "LOOKALIKE_ALLOWED_PATHS": tmp_path_factory.getbasetemp(),
        "LOOKALIKE_ALLOWED_S3_URLS": "s3://images/library",
        "LOOKALIKE_LEASE_S": 4,
        "LOOKALIKE_SWEEP_S": 0.5,
    }
    with (
        S3Server(program("seaweedfs", "weed"), tmp_path_factory.mktemp("seaweed")),
        Stack(tmp_path_factory.mktemp("sources") / "data", "--extract", 1, **environment) as stack,
    ):
        yield stack


def list_extracted_ids(stack):
    """Return the ids that the extract service has logged, in order. A batch whose commit timed out is repeated."""
    lines = (stack.directory.logs / "extract.log").read_text().splitlines()
    events = (json.loads(line) for line in lines if line.startswith("{"))
    return [event["id"] for event in events if event["event"] == "extracted"]


def wait_for_progress(client, job):
    """Wait until the scan `job` has committed another batch. Return False if it has compared all files instead."""
    summary = client.job(job.id).scan
    while not summary.files and (latest_summary := client.job(job.id).scan) == summary:
        time.sleep(0.02)
    return not (summary.files or latest_summary.files)


@pytest.mark.parametrize(("kind", "seed"), [("directory", 1), ("bucket", 2)])
def test_random_changes_with_kills_match_reference_model(source_stack, collection, tmp_path, kind, seed):
    library = DirectoryLibrary(tmp_path / "library") if kind == "directory" else BucketLibrary("s3://images/library")
    model, kill_count = LibraryModel(library, seed, FILE_COUNT), 0
    log_position, old_contents = len(list_extracted_ids(source_stack)), set()
    with Client(source_stack.url, source_stack.key) as client:
        client.create(collection, descriptors=["wavelet"])
        (location,) = library.options.values()
        job = client.sources.put(collection, "library", location, interval_s=None, prune=True).running_scan
        for round_number in range(ROUND_COUNT):
            if round_number:
                for image_id, metadata in model.create_patches(FILE_COUNT // 4).items():
                    client.patch(collection, image_id, metadata)
                model.apply_changes(FILE_COUNT // 6)
                job = client.sources.scan(collection, "library")
            for _ in range(MAX_KILLS_PER_SCAN):
                if wait_for_progress(client, job):
                    fault_injection.kill_services(source_stack, "ingest")
                    kill_count += 1
            job = client.wait(job, timeout_s=600)
            assert job.errors == []
            images = {image.id: (image.sha256, image.metadata) for image in client.images(collection, status="ready")}
            assert images == model.get_expected_images()
            assert client.collection(collection).counts.model_dump() == {"queued": 0, "ready": len(images), "failed": 0}
            extracted_ids = list_extracted_ids(source_stack)
            new_content_ids = {name for name, data in model.files.items() if data not in old_contents}
            assert set(extracted_ids[log_position:]) == new_content_ids
            log_position, old_contents = len(extracted_ids), set(model.files.values())
            for image_id in model.rng.sample(sorted(images), 10):
                assert client.search(collection, model.files[image_id], limit=1)[0].id == image_id
                assert client.file(collection, image_id) == model.files[image_id]
            print(f"{kind}: {job.scan}; {len(new_content_ids)} extracted; {kill_count} kills so far")
    assert kill_count >= ROUND_COUNT
