"""The state and operations that the benchmark sections share: options, input images, a stack and a collection."""

import argparse
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import httpx

from benchmarks.speed.images import append_nonce, find_photos, write_large_images, write_small_images
from benchmarks.speed.meters import Results, compute_medians, read_cpu_s
from lookalike import Client, Item
from tests.support.stack import Stack

UPLOAD_THREAD_COUNT = 4
WARM_UP_IMAGE_COUNT = 40
INDEXING_TIMEOUT_S = 1800


class BenchmarkContext(ExitStack):
    """Creates each shared resource on first use, and closes it on exit."""

    def __init__(self, options: argparse.Namespace, work_directory: Path) -> None:
        super().__init__()
        self.options, self.work_directory = options, work_directory
        self.photos = find_photos(options.photos)

    @cached_property
    def small_images(self) -> list[Path]:
        return write_small_images(self.photos, self.options.images, self.work_directory / "small")

    @cached_property
    def batch_images(self) -> list[Path]:
        """A subset of `small_images` that is large enough to reach a steady throughput."""
        return self.small_images[: self.options.batch]

    @cached_property
    def large_images(self) -> list[Path]:
        return write_large_images(self.photos, self.options.large, self.work_directory / "large")

    @cached_property
    def stack(self) -> Stack:
        return self.enter_context(self.start_stack())

    @cached_property
    def client(self) -> Client:
        return self.enter_context(Client(self.stack.url, self.stack.key))

    @cached_property
    def search_collection(self) -> str:
        """The name of a collection of `small_images`, with ten `category` values and four images per `product`."""
        items = [
            Item(path, id=path.name, metadata={"category": index % 10, "product": index // 4})
            for index, path in enumerate(self.small_images)
        ]
        report = self.client.add("library", items)
        assert not report.failed, report.failed
        return "library"

    @contextmanager
    def start_stack(self, *arguments: object) -> Iterator[Stack]:
        """Run `lookalike up` with `arguments`, and yield the stack once its workers have loaded the models."""
        with Stack(self.work_directory / uuid.uuid4().hex, *arguments) as stack:
            with create_temporary_collection(stack) as collection_name:
                ingest_images(stack, collection_name, self.small_images[:WARM_UP_IMAGE_COUNT])
            yield stack

    def run_rounds(self, measure_round: Callable[[], Results]) -> Results:
        """Call `measure_round` `--rounds` times, and return the median of each value."""
        return compute_medians([measure_round() for _ in range(self.options.rounds)])


@contextmanager
def create_temporary_collection(stack: Stack) -> Iterator[str]:
    """Yield the name of a new collection, then delete it and wait until `stack` is idle."""
    collection_name = f"bench-{uuid.uuid4().hex[:8]}"
    stack.http.put(f"/v1/collections/{collection_name}", json={}).raise_for_status()
    yield collection_name
    stack.http.delete(f"/v1/collections/{collection_name}").raise_for_status()
    wait_until_idle(stack)


def wait_until_idle(stack: Stack) -> None:
    """Wait up to 15 s for CPU use below 10% of a core, so that cleanup does not affect the next measurement."""
    for _ in range(30):
        initial_cpu_s = sum(read_cpu_s(stack).values())
        time.sleep(0.5)
        if sum(read_cpu_s(stack).values()) - initial_cpu_s < 0.05:
            return


def put_image(http_client: httpx.Client, collection_name: str, path: Path) -> httpx.Response:
    """PUT the file at `path` with a nonce appended, using its name as the image id. The status is not checked."""
    content = append_nonce(path.read_bytes())
    return http_client.put(f"/v1/collections/{collection_name}/images/{path.name}", content=content)


def upload_images(stack: Stack, collection_name: str, paths: list[Path]) -> None:
    """Upload `paths` concurrently, without waiting for indexing."""
    with ThreadPoolExecutor(UPLOAD_THREAD_COUNT) as executor:
        list(executor.map(lambda path: put_image(stack.http, collection_name, path).raise_for_status(), paths))


def wait_until_indexed(stack: Stack, collection_name: str, poll_interval_s: float = 0.25) -> None:
    """Wait until the collection has no queued images, and assert that none failed."""
    deadline = time.monotonic() + INDEXING_TIMEOUT_S
    while (counts := stack.http.get(f"/v1/collections/{collection_name}").json()["counts"])["queued"]:
        assert time.monotonic() < deadline, counts
        time.sleep(poll_interval_s)
    assert not counts["failed"], counts


def ingest_images(stack: Stack, collection_name: str, paths: list[Path]) -> None:
    """Upload `paths`, and wait until all are searchable."""
    upload_images(stack, collection_name, paths)
    wait_until_indexed(stack, collection_name)
