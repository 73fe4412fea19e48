"""A worker joins its pool and leaves it under load, and no request fails."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lookalike.launcher.polling import wait_until
from lookalike.launcher.stack import build_environment
from tests.support.images import create_image
from tests.support.stack import LOOKALIKE


def run_extra_worker(stack, service, log_directory):
    """Run another worker of `service`, as a container would, and terminate it after 20 tasks."""
    log, event = log_directory / "worker.log", "extracted" if service == "extract" else "search step"
    with (
        log.open("w") as output,
        subprocess.Popen([LOOKALIKE, "serve", service], env=build_environment(stack.settings), stderr=output) as worker,
    ):
        try:
            wait_until(lambda: log.read_text().count(event) >= 20, f"The new worker took no work. See {log}.")
            worker.terminate()
            assert worker.wait(25) == os.EX_OK
        finally:
            worker.kill()


@pytest.mark.parametrize("service", ["extract", "query", "feedback"])
def test_worker_start_and_stop_under_load_fails_no_request(collection_client, service, tmp_path):
    files, done = {name: create_image(number) for number, name in enumerate("abc")}, threading.Event()
    collection_client.index_images(files)

    def send_searches():
        while not done.is_set():
            assert collection_client.search_ids(id="a", positive=["b"])

    def send_uploads():
        while not done.wait(0.01):
            files[name := str(len(files))] = create_image(len(files))
            collection_client.upload_image(name, files[name]).raise_for_status()

    with ThreadPoolExecutor(16) as pool:
        callers = (
            [pool.submit(send_uploads)] if service == "extract" else [pool.submit(send_searches) for _ in range(16)]
        )
        try:
            run_extra_worker(collection_client.stack, service, tmp_path)
        finally:
            done.set()
    assert {caller.exception() for caller in callers} == {None}
    assert collection_client.wait_until_indexed()["failed"] == 0
    assert collection_client.contains_exactly(files)
