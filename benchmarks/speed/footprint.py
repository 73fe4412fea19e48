"""Measures the resource use of an idle stack, and of one that processes the largest accepted image."""

import time

from benchmarks.speed.context import BenchmarkContext, create_temporary_collection, wait_until_idle, wait_until_indexed
from benchmarks.speed.images import create_mosaic
from benchmarks.speed.latency import search_via_http
from benchmarks.speed.meters import (
    Results,
    measure_duration_s,
    read_cpu_delta_s,
    read_cpu_s,
    read_peak_rss_mb,
    read_pss_mb,
    reset_peak_rss,
)
from lookalike.evaluation.transforms import encode_jpeg


def measure_idle_usage(context: BenchmarkContext) -> Results:
    """Measure idle CPU and memory, with the search collection indexed and every default model loaded."""
    stack, duration_s = context.stack, context.options.idle_s
    search_via_http(context, {"file": context.small_images[0], "text": "a red bicycle"})
    wait_until_idle(stack)

    def measure_round() -> Results:
        initial_cpu_s = read_cpu_s(stack)
        time.sleep(duration_s)
        percentages = {name: 100 * cpu_s / duration_s for name, cpu_s in read_cpu_delta_s(stack, initial_cpu_s).items()}
        return percentages | {"all": sum(percentages.values())}

    return {"percent_of_a_core": context.run_rounds(measure_round), "memory_mb": read_pss_mb(stack)}


def measure_huge_image(context: BenchmarkContext) -> Results:
    """Measure the time and peak memory to index a 200 MP JPEG, and the time to reject a 251 MP JPEG."""
    stack = context.stack
    accepted_jpeg, oversized_jpeg = (
        encode_jpeg(create_mosaic(context.photos, size, 0), 80) for size in [(16_320, 12_256), (18_300, 13_700)]
    )

    def upload_image(collection_name: str, content: bytes, expected_status: int) -> None:
        response = stack.http.put(f"/v1/collections/{collection_name}/images/huge", content=content)
        assert response.status_code == expected_status, response.text

    def measure_round() -> Results:
        with create_temporary_collection(stack) as collection_name:
            reset_peak_rss(stack)
            initial_rss_mb = read_peak_rss_mb(stack)
            upload_s = measure_duration_s(upload_image, collection_name, accepted_jpeg, 202)
            indexing_s = measure_duration_s(wait_until_indexed, stack, collection_name, 0.05)
            peak_rss_mb = read_peak_rss_mb(stack)
            return {
                "200_mp_ready_s": upload_s + indexing_s,
                "peak_mb": peak_rss_mb,
                "peak_over_resting_mb": {name: peak_rss_mb[name] - rss_mb for name, rss_mb in initial_rss_mb.items()},
                "251_mp_refused_s": measure_duration_s(upload_image, collection_name, oversized_jpeg, 413),
            }

    file_sizes_mb = [round(len(content) / 1e6) for content in (accepted_jpeg, oversized_jpeg)]
    return {"file_mb": file_sizes_mb, **context.run_rounds(measure_round)}
