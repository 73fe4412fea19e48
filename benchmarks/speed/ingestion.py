"""Measures ingestion throughput, from the first upload until the last image is searchable."""

import signal
import statistics
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed.baseline import EmbeddingBaseline
from benchmarks.speed.context import (
    BenchmarkContext,
    create_temporary_collection,
    ingest_images,
    upload_images,
    wait_until_indexed,
)
from benchmarks.speed.meters import (
    Results,
    group_processes,
    measure_duration_s,
    read_cpu_delta_s,
    read_cpu_s,
    read_peak_rss_mb,
    reset_peak_rss,
)
from benchmarks.stack_requests import run_command
from tests.support.stack import Stack


def measure_small_images(context: BenchmarkContext) -> Results:
    """Measure the ingestion of the small images."""
    return _compare_throughput(context, context.small_images, context.batch_images, {"peer": False})


def measure_large_images(context: BenchmarkContext) -> Results:
    """Measure the ingestion of 12 MP images."""
    paths = context.large_images
    return _compare_throughput(context, paths, paths, {"peer": False, "reduced_peer": True})


def _compare_throughput(
    context: BenchmarkContext, http_paths: list[Path], batch_paths: list[Path], baselines: dict[str, bool]
) -> Results:
    """Measure HTTP uploads of `http_paths`, and the client, the command and the baseline on `batch_paths`.

    `baselines` maps the name of each baseline run to whether it decodes JPEGs at reduced size.
    """
    baseline, stack = EmbeddingBaseline(), context.stack

    def measure_batch_rate(add_batch: Callable[[str], object]) -> float:
        with create_temporary_collection(stack) as collection_name:
            return len(batch_paths) / measure_duration_s(add_batch, collection_name)

    def measure_round() -> Results:
        rates = {
            name: baseline.measure_images_per_s(batch_paths, reduced_decoding=reduced_decoding)
            for name, reduced_decoding in baselines.items()
        }
        reset_peak_rss(stack)
        with create_temporary_collection(stack) as collection_name:
            initial_cpu_s = read_cpu_s(stack)
            rates["http"] = len(http_paths) / measure_duration_s(ingest_images, stack, collection_name, http_paths)
            cpu_delta_s = read_cpu_delta_s(stack, initial_cpu_s)
        rates["client"] = measure_batch_rate(lambda name: context.client.add(name, batch_paths))
        rates["command"] = measure_batch_rate(lambda name: run_command(stack, "add", name, *batch_paths))
        return {
            "images_per_s": rates,
            "http_over": {name: rates["http"] / rates[name] for name in baselines},
            "cpu_ms_an_image": {name: 1000 * cpu_s / len(http_paths) for name, cpu_s in cpu_delta_s.items()},
            "peak_mb": read_peak_rss_mb(stack),
        }

    mean_kb = round(statistics.mean(path.stat().st_size for path in http_paths) / 1000)
    return {"images": len(http_paths), "mean_kb": mean_kb, **context.run_rounds(measure_round)}


def measure_worker_scaling(context: BenchmarkContext) -> Results:
    """Compare two extract workers with one, on a backlog that is queued while they are suspended."""

    def measure_backlog_rate(stack: Stack) -> float:
        workers = group_processes(stack)["extract"]
        with create_temporary_collection(stack) as collection_name:
            for process in workers:
                process.send_signal(signal.SIGSTOP)
            upload_images(stack, collection_name, context.batch_images)
            for process in workers:
                process.send_signal(signal.SIGCONT)
            return len(context.batch_images) / measure_duration_s(wait_until_indexed, stack, collection_name)

    def measure_round() -> Results:
        rates = {"one": measure_backlog_rate(single_worker_stack), "two": measure_backlog_rate(dual_worker_stack)}
        return {"images_per_s": rates, "two_over_one": rates["two"] / rates["one"]}

    with (
        context.start_stack("--extract", 1) as single_worker_stack,
        context.start_stack("--extract", 2) as dual_worker_stack,
    ):
        return {"images": len(context.batch_images), **context.run_rounds(measure_round)}
