"""Measures searches and single uploads while the stack is under load."""

import random
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from benchmarks.speed.context import (
    BenchmarkContext,
    create_temporary_collection,
    ingest_images,
    put_image,
    upload_images,
    wait_until_idle,
    wait_until_indexed,
)
from benchmarks.speed.latency import search_via_http
from benchmarks.speed.meters import Results, compute_percentiles, measure_duration_s, read_pss_mb
from benchmarks.stack_requests import post_search

CLIENT_COUNT = 32
SEARCH_INTERVAL_S = 0.03


def measure_contention(context: BenchmarkContext) -> Results:
    """Measure search latency during bulk ingestion, and the latency of one upload behind a backlog."""
    stack, rng = context.stack, random.Random(0)

    def measure_search_s() -> float:
        time.sleep(SEARCH_INTERVAL_S)
        return measure_duration_s(search_via_http, context, {"id": rng.choice(context.small_images).name})

    def ingest_single_image(collection_name: str) -> None:
        upload_images(stack, collection_name, context.small_images[:1])
        wait_until_indexed(stack, collection_name, poll_interval_s=0.02)

    def measure_round() -> Results:
        idle_latency = compute_percentiles(measure_search_s() for _ in range(3 * context.options.queries))
        with create_temporary_collection(stack) as bulk_collection, ThreadPoolExecutor(1) as executor:
            ingestion_future = executor.submit(ingest_images, stack, bulk_collection, context.batch_images)
            durations_s = [measure_search_s()]
            while not ingestion_future.done():
                durations_s.append(measure_search_s())
            ingestion_future.result()
        with (
            create_temporary_collection(stack) as bulk_collection,
            create_temporary_collection(stack) as other_collection,
        ):
            alone_s = measure_duration_s(ingest_single_image, other_collection)
            upload_images(stack, bulk_collection, context.batch_images)
            backlog_count = context.client.collection(bulk_collection).counts.queued
            behind_s = measure_duration_s(ingest_single_image, other_collection)
            wait_until_indexed(stack, bulk_collection)
        loaded_latency = compute_percentiles(durations_s)
        return {
            "search": {
                "idle": idle_latency,
                "ingesting": loaded_latency,
                "p95_ratio": loaded_latency["p95_ms"] / idle_latency["p95_ms"],
            },
            "one_upload": {"alone_s": alone_s, "behind_backlog_s": behind_s, "backlog": backlog_count},
        }

    measure_search_s()
    wait_until_idle(stack)
    return context.run_rounds(measure_round)


def run_soak_test(context: BenchmarkContext) -> Results:
    """Run concurrent clients that search and upload continuously, and sample memory.

    Uploads replace existing images, so the collection size is constant.
    """
    stack, collection_name, duration_s = context.stack, context.search_collection, context.options.soak_s
    image_ids = [path.name for path in context.small_images]
    test_start_time = time.monotonic()

    def send_random_request(http_client: httpx.Client, rng: random.Random) -> httpx.Response:
        path = rng.choice(context.small_images)
        match rng.choices(["id", "file", "feedback", "copies", "upload"], [60, 10, 9, 1, 20])[0]:
            case "upload":
                return put_image(http_client, collection_name, path)
            case "file":
                return post_search(http_client, collection_name, path.read_bytes())
            case "feedback":
                label_ids = rng.sample(image_ids, 6)
                return post_search(http_client, collection_name, positive=label_ids[:3], negative=label_ids[3:])
            case request_type:
                method = "copies" if request_type == "copies" else "regions"
                return post_search(http_client, collection_name, id=path.name, method=method)

    def run_client(seed: int) -> list[tuple[str, float]]:
        """Send requests until the test ends. Return the status or error name, and the duration, of each."""
        records, rng = [], random.Random(seed)

        with httpx.Client(base_url=stack.url, headers=stack.http.headers, timeout=120, trust_env=False) as http_client:
            while (request_start_time := time.monotonic()) < test_start_time + duration_s:
                try:
                    outcome = str(send_random_request(http_client, rng).status_code)
                except httpx.TransportError as error:
                    outcome = type(error).__name__
                records.append((outcome, time.monotonic() - request_start_time))
        return records

    initial_pids, samples = stack.pids, []
    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        client_results = executor.map(run_client, range(CLIENT_COUNT))
        while time.monotonic() < test_start_time + duration_s:
            time.sleep(duration_s / 40)
            samples.append({"at_s": round(time.monotonic() - test_start_time), **read_pss_mb(stack)})
        request_records = [record for records in client_results for record in records]
    wait_until_indexed(stack, collection_name)

    def compute_median_mb(program: str, quarter: int) -> float:
        """Return the median memory of `program` in the zero-based `quarter` of the test."""
        quarter_samples = samples[len(samples) * quarter // 4 : len(samples) * (quarter + 1) // 4]
        return round(statistics.median(sample[program] for sample in quarter_samples))

    return {
        "clients": CLIENT_COUNT,
        "seconds": duration_s,
        "answers": Counter(outcome for outcome, _ in request_records),
        **{
            name: round(value)
            for name, value in compute_percentiles(latency_s for _, latency_s in request_records).items()
        },
        "restarted": [name for name, pid in stack.pids.items() if pid != initial_pids.get(name)],
        "memory_mb_by_quarter": {
            name: [compute_median_mb(name, quarter) for quarter in range(4)] for name in samples[0] if name != "at_s"
        },
        "samples": samples,
    }
