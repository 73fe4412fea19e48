"""Every image that got a 202 becomes searchable exactly once, whichever process is killed."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import httpx
import psutil
import pytest

from lookalike.launcher.polling import wait_until
from tests.support import fault_injection
from tests.support.collection_client import CollectionClient
from tests.support.images import create_image

PROGRAMS = ["gateway", "ingest", "extract", "query", "feedback", "redis", "mongodb"]


class UploadLoad:
    """Uploads each image once, so that no retry can conceal data loss."""

    def __init__(self, collection_client, interval_s):
        self.collection_client, self.interval_s = collection_client, interval_s
        self.accepted, self.done, self._numbers = {}, threading.Event(), itertools.count()

    def send_until_done(self):
        while not self.done.wait(self.interval_s):
            number = next(self._numbers)
            with suppress(httpx.TransportError):
                status = self.collection_client.upload_image(str(number), data := create_image(number)).status_code
                assert status in {202, 429, 503}
                if status == 202:
                    self.accepted[str(number)] = data

    def wait_for_uploads(self, count):
        target_count = len(self.accepted) + count
        wait_until(lambda: len(self.accepted) >= target_count, "Uploads are not accepted again.")


def assert_no_data_loss(collection_client, faults, uploads_per_fault, interval_s):
    """Inject `faults` during uploads, then assert that every accepted image is searchable exactly once."""
    uploads = UploadLoad(collection_client, interval_s)
    with ThreadPoolExecutor(2) as pool:
        senders = [pool.submit(uploads.send_until_done) for _ in range(2)]
        try:
            for inject_fault in faults:
                uploads.wait_for_uploads(uploads_per_fault)
                inject_fault()
            uploads.wait_for_uploads(uploads_per_fault)
        finally:
            uploads.done.set()
    assert [sender.exception() for sender in senders] == [None, None]

    end_time = time.monotonic()
    counts, images = collection_client.wait_until_indexed(), collection_client.list_images()
    assert counts == {"queued": 0, "ready": len(images), "failed": 0}
    assert uploads.accepted.keys() <= images.keys()
    assert collection_client.contains_exactly({image_id: create_image(int(image_id)) for image_id in images})
    results = []
    for offset in range(0, len(images), 1000):
        form = {"files": {"file": create_image(0)}, "data": {"query": f'{{"limit": 1000, "offset": {offset}}}'}}
        results += fault_injection.retry_until_available(partial(collection_client.post, "/search", **form)).json()[
            "results"
        ]
    assert sorted(result["id"] for result in results) == sorted(images)
    print(f"{len(uploads.accepted)} accepted; all searchable {time.monotonic() - end_time:.1f} s after the last upload")


def suspend_redis(stack, seconds):
    with fault_injection.suspend_service(stack, "redis"):
        time.sleep(seconds)


def test_accepted_images_survive_worker_database_and_stack_kills(collection_client):
    stack = collection_client.stack
    faults = [
        partial(fault_injection.kill_workers, stack, "extract"),
        partial(fault_injection.flush_redis, stack),
        partial(fault_injection.kill_services, stack, "mongodb", "gateway", "extract"),
        partial(fault_injection.simulate_power_failure, stack),
    ]
    assert_no_data_loss(collection_client, faults, uploads_per_fault=15, interval_s=0.05)


@pytest.mark.soak
def test_accepted_images_survive_each_process_kill_with_default_settings(start_stack):
    stack = start_stack()
    faults = [
        *(partial(fault_injection.kill_services, stack, name) for name in PROGRAMS),
        *(partial(fault_injection.kill_workers, stack, name) for name in ("gateway", "extract")),
        *(partial(fault_injection.kill_services, stack, name) for name in stack.pids if name.endswith("supervisor")),
        partial(fault_injection.flush_redis, stack),
        partial(suspend_redis, stack, 15),
        lambda: psutil.Process(stack.pids["mongodb"]).terminate(),
        partial(fault_injection.simulate_power_failure, stack),
    ]
    assert_no_data_loss(
        CollectionClient(stack, "images", {}), faults, uploads_per_fault=1000 // len(faults), interval_s=0.1
    )
