"""Measures a stack with 10,000 non-empty collections against one with 10.

    python -m benchmarks.collections DATA

The collections have the `wavelet` descriptor and five images each. They are kept under DATA, and a later run reuses
them. Each run deletes the indexes first, so a collection's first search builds its index.
"""

import argparse
import json
import shutil
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from itertools import batched
from pathlib import Path

import psutil

from benchmarks.speed.meters import read_cpu_delta_s, read_cpu_s, read_status_mb
from benchmarks.stack_requests import post_search
from benchmarks.stored_images import create_ready_image, create_wavelet_features, write_images
from lookalike.domain.records import CollectionRecord, generate_id
from lookalike.launcher.databases import open_databases
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from tests.support.catalog_builder import build_generation
from tests.support.stack import Stack, clear_user_settings

IMAGE_COUNT = 5
FEW_COUNT = 10
LIST_PATHS = ("/v1/collections?limit=100", "/v1/collections", "/v1/status?limit=100", "/v1/status", "/metrics")


def make_name(index: int) -> str:
    return f"tenant-{index:05}"


def create_collections(data_directory: Path, collection_count: int) -> None:
    """Add collections to the stopped stack in `data_directory` until it has `collection_count`."""
    features, generation = create_wavelet_features(), build_generation("wavelet")
    data_directory.mkdir(parents=True, exist_ok=True)
    with open_databases(Settings(data=data_directory)) as settings, closing(Catalog(settings)) as catalog:

        def write_collections(indices: Iterable[int]) -> None:
            records = [
                CollectionRecord(
                    uid=generate_id(), name=make_name(index), active=generation, revision=1, ready=IMAGE_COUNT
                )
                for index in indices
            ]
            catalog.database.collections.insert_many(record.to_document() for record in records)
            for record in records:
                images = (create_ready_image(record.uid, str(index), {"index": index}) for index in range(IMAGE_COUNT))
                write_images(catalog, record, images, features)

        for indices in batched(range(catalog.collections.count_collections(), collection_count), 50, strict=False):
            catalog.database.run_transaction(partial(write_collections, indices))


def measure_median_ms[T](send_request: Callable[[T], object], arguments: Iterable[T]) -> float:
    durations_s = []
    for argument in arguments:
        start_time = time.perf_counter()
        send_request(argument)
        durations_s.append(time.perf_counter() - start_time)
    return round(1000 * statistics.median(durations_s), 1)


def measure_idle_cpu(stack: Stack, duration_s: float) -> dict[str, float]:
    """Return the percentage of one core that each program, and the whole stack, uses without requests."""
    initial_cpu_s = read_cpu_s(stack)
    time.sleep(duration_s)
    cpu_s = read_cpu_delta_s(stack, initial_cpu_s)
    return {name: round(100 * value / duration_s, 1) for name, value in (cpu_s | {"all": sum(cpu_s.values())}).items()}


def measure_query_memory(stack: Stack) -> dict[str, int]:
    pid = stack.pids["query"]
    return {
        "query_rss_mb": round(read_status_mb(psutil.Process(pid), "VmRSS")),
        "query_mappings": len(Path(f"/proc/{pid}/maps").read_text().splitlines()),
    }


def measure_stack(data_directory: Path, collection_count: int, idle_s: float) -> None:
    """Start the stack in `data_directory`, and print one JSON line for each stage of the measurement."""

    def print_results(**results: object) -> None:
        print(json.dumps({"collections": collection_count} | results), flush=True)

    def search_collection(index: int) -> None:
        results = post_search(stack.http, make_name(index), id="0").raise_for_status().json()["results"]
        assert len(results) == IMAGE_COUNT - 1

    shutil.rmtree(data_directory / "index", ignore_errors=True)
    start_time = time.perf_counter()
    with Stack(data_directory) as stack:
        print_results(start_s=round(time.perf_counter() - start_time, 1), **measure_query_memory(stack))
        list_ms = {
            path: measure_median_ms(lambda path: stack.http.get(path).raise_for_status(), [path] * 5)
            for path in LIST_PATHS
        }
        print_results(list_ms=list_ms)
        previous_count = 0
        for active_count in (count for count in (10, 200, 1000) if count <= collection_count):
            indices = [collection_count - 1 - index for index in range(previous_count, active_count)]
            print_results(
                active=active_count,
                first_search_ms=measure_median_ms(search_collection, indices),
                search_ms=measure_median_ms(search_collection, indices[-10:] * 5),
                **({"idle_cpu_percent": measure_idle_cpu(stack, idle_s)} if active_count <= 200 else {}),
                **measure_query_memory(stack),
            )
            previous_count = active_count
        if previous_count == 1000:
            print_results(search_after_eviction_ms=measure_median_ms(search_collection, indices[:50]))
        stack.stop()


def main() -> None:
    """Create any missing collections, and measure both stacks."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="holds the data directory of each stack")
    parser.add_argument("--collections", type=int, default=10_000)
    parser.add_argument("--idle-s", type=float, default=60, help="60 covers every periodic task of the query service")
    options = parser.parse_args()
    clear_user_settings()
    for collection_count in (FEW_COUNT, options.collections):
        data_directory = options.data.resolve() / str(collection_count)
        create_collections(data_directory, collection_count)
        measure_stack(data_directory, collection_count, options.idle_s)


if __name__ == "__main__":
    main()
