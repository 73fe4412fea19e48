"""Suspended components and full disks: requests get errors, and the stack recovers without intervention."""

import os
import subprocess
from contextlib import contextmanager, suppress
from functools import partial

import httpx
import psutil
import pytest
from redis import Redis

from lookalike.launcher.polling import wait_until
from lookalike.messaging.broker import Broker
from tests.support import fault_injection
from tests.support.collection_client import CollectionClient, get_problem_detail
from tests.support.images import create_image


@contextmanager
def limit_file_size(stack, name):
    """Make file writes of the program `name` fail during the block, as on a full disk."""
    limits = {process: process.rlimit(psutil.RLIMIT_FSIZE) for process in fault_injection.get_process_tree(stack, name)}
    for process, (_, hard_limit) in limits.items():
        process.rlimit(psutil.RLIMIT_FSIZE, (100, hard_limit))
    try:
        yield
    finally:
        for process, limit in limits.items():
            process.rlimit(psutil.RLIMIT_FSIZE, limit)


def test_suspended_redis_fails_searches_and_accepts_uploads(collection_client):
    collection_client.index_images({"a": create_image(1)})
    with fault_injection.suspend_service(collection_client.stack, "redis"):
        assert collection_client.upload_image("b", create_image(2)).status_code == 202
        assert "Redis" in get_problem_detail(collection_client.post("/search", json={"id": "a"}), 503)
    collection_client.wait_until_indexed()
    assert (
        fault_injection.retry_until_available(partial(collection_client.post, "/search", json={"id": "a"})).json()[
            "results"
        ][0]["id"]
        == "b"
    )


def test_worker_consumes_next_message_after_failed_acknowledgement(collection_client):
    celery = Broker(collection_client.stack.settings).celery
    with celery.connection_for_read() as connection, connection.SimpleQueue(collection_client.name) as queue:
        queue.consumer.qos(prefetch_count=1)
        for text in ("first", "second"):
            queue.put(text)
        message = queue.get(timeout=5)
        with (
            fault_injection.suspend_service(collection_client.stack, "redis"),
            suppress(*connection.connection_errors),
        ):  # Celery only logs these.
            message.ack()
        assert queue.get(timeout=5).payload == "second"


def test_upload_returns_503_if_file_write_fails(collection_client):
    before = set(collection_client.stack.data.glob("files/**/*.part"))
    with limit_file_size(collection_client.stack, "gateway"):
        assert "file store" in get_problem_detail(collection_client.upload_image("a", create_image(1)), 503)
        assert get_problem_detail(collection_client.send_files({"a": create_image(1), "b": create_image(2)}), 503)
        assert get_problem_detail(collection_client.send_files({"a": create_image(1) + bytes(500_000)}), 503)
    assert not collection_client.list_images()
    assert set(collection_client.stack.data.glob("files/**/*.part")) <= before
    assert collection_client.index_images({"a": create_image(1)})["ready"] == 1


def test_extract_write_failure_does_not_fail_image(collection_client):
    stack, log = collection_client.stack, collection_client.stack.directory.logs / "extract.log"
    before = log.read_text().count('"outage"')
    with limit_file_size(stack, "extract"):
        collection_client.upload_image("a", create_image(1))
        wait_until(lambda: log.read_text().count('"outage"') > before + 3, "The batch was not retried.")
    assert collection_client.wait_until_indexed() == {"queued": 0, "ready": 1, "failed": 0}


def test_image_that_hangs_worker_fails_without_affecting_batch(collection_client):
    with fault_injection.suspend_service(collection_client.stack, "extract"):
        before = set(collection_client.stack.data.glob("files/*/*/*"))
        collection_client.upload_image("poison", create_image(0))
        (path,) = set(collection_client.stack.data.glob("files/*/*/*")) - before
        path.unlink()
        os.mkfifo(path)
        collection_client.send_files({str(number): create_image(number) for number in range(5)})
    assert collection_client.wait_until_indexed() == {"queued": 0, "ready": 5, "failed": 1}
    assert "hung its worker 3 times" in collection_client.get_image("poison")["error"]
    path.unlink()


def test_full_backlog_returns_429_and_queues_one_notification(collection_client):
    stack = collection_client.stack
    with (
        fault_injection.suspend_service(stack, "extract"),
        Redis.from_url(stack.settings.get_secret("redis_url")) as redis,
    ):
        assert collection_client.send_files({str(number): create_image(1) for number in range(500)}).status_code == 202
        response = collection_client.upload_image("more", create_image(1))
        assert ("MAX_QUEUED" in get_problem_detail(response, 429), response.headers["Retry-After"]) == (True, "30")
        assert redis.llen("lookalike:extract") <= 2
        backlog = {entry["stage"]: entry for entry in stack.http.get("/v1/status").json()["backlog"]}["extract"]
        assert (backlog["waiting"], backlog["oldest_s"] > 0) == (500, True)
        other_client = CollectionClient(stack, f"{collection_client.name}-other")
        assert [other_client.upload_image(name, create_image(1)).status_code for name in "ab"] == [202, 429]
    collection_client.post("/deletions", json={"filter": {"$id": {"prefix": ""}}})
    wait_until(
        lambda: collection_client.upload_image("more", create_image(1)).status_code == 202, "Uploads are still refused."
    )


def test_inbox_entry_survives_redis_kill(collection_client):
    stack = collection_client.stack
    with fault_injection.suspend_service(stack, "ingest"):
        with Redis.from_url(stack.directory.inbox_url.read_text()) as producer:
            producer.xadd(
                "lookalike:inbox",
                {"op": "put", "collection": collection_client.name, "id": "a", "file": create_image(1)},
            )
        fault_injection.kill_services(stack, "redis")
    wait_until(lambda: collection_client.contains_exactly({"a": create_image(1)}), "The entry was lost.")


@pytest.mark.soak
@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can mount a small disk.")
def test_full_disk_returns_503_and_recovers(start_stack, tmp_path):
    (disk := tmp_path / "data").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", disk], check=True)
    try:
        collection_client = CollectionClient(start_stack(data=disk), "images")
        collection_client.index_images(accepted := {"first": create_image(0)})
        with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler_file:
            while filler_file.write(bytes(2**20)):
                pass
        statuses = []
        for number in range(1, 100):
            with suppress(httpx.TransportError):
                statuses.append(collection_client.upload_image(str(number), create_image(number)).status_code)
                accepted |= {str(number): create_image(number)} if statuses[-1] == 202 else {}
        assert {503} <= set(statuses) <= {202, 503}
        (disk / "filler").unlink()
        fault_injection.retry_until_available(partial(collection_client.upload_image, "last", create_image(100)))
        collection_client.wait_until_indexed()
        assert collection_client.contains_exactly(accepted | {"last": create_image(100)})
        assert fault_injection.retry_until_available(
            partial(collection_client.post, "/search", json={"id": "last"})
        ).json()["results"]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
