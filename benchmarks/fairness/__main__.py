"""Runs each load on a new stack on loopback, and measures the latency of another tenant beside it.

    python -m benchmarks.fairness [LOAD ...] [--duration SECONDS]

A cell is that tenant's p95 in milliseconds, and its ratio to the p95 beside the load `ordinary`, which always runs
first. The load's clients ignore `Retry-After`. The exit status is 1 if a ratio exceeds 3, if a request of the other
tenant fails, or if any request gets a 5xx or times out.
"""

import argparse
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.fairness import loads, probes
from demo.samples import load_photos
from tests.support.images import FAST_OPTIONS, create_image
from tests.support.stack import Stack, clear_user_settings

MAX_RATIO = 3
REJECTION_PAUSE_S = 0.1
WARMUP_S = 1


@dataclass(frozen=True)
class Measurement:
    p95_by_probe: dict[str, float]
    probe_statuses: Counter[str]
    load_statuses: Counter[str]
    peak_mb: dict[str, int]


def run_client(send_request: Callable[[], httpx.Response], stop_event: threading.Event, statuses: list[str]) -> None:
    while not stop_event.is_set():
        try:
            if send_request().is_success:
                continue
        except httpx.TransportError as error:
            statuses.append(type(error).__name__)
        stop_event.wait(REJECTION_PAUSE_S)


def measure_peak_memory(stack: Stack, future: Future) -> dict[str, int]:
    """Return the peak resident megabytes of the gateway and of query, with their children, until `future` is done."""
    roots = {service: psutil.Process(stack.pids[service]) for service in ("gateway", "query")}
    peaks = dict.fromkeys(roots, 0)
    while wait([future], 0.5).not_done:
        for service, root in roots.items():
            with suppress(psutil.NoSuchProcess):
                size = sum(process.memory_info().rss for process in (root, *root.children()))
                peaks[service] = max(peaks[service], size // 10**6)
    return peaks


def measure_load(
    name: str, stack: Stack, key: str, photos: dict[str, bytes], start_probes: Callable[[], Future]
) -> Measurement:
    """Run the load `name` with `key` for as long as the probes run."""
    statuses: list[str] = []
    stop_event = threading.Event()
    with (
        httpx.Client(
            base_url=stack.url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=120,
            trust_env=False,
            limits=httpx.Limits(max_connections=None),
            event_hooks={"response": [lambda response: statuses.append(str(response.status_code))]},
        ) as http,
        ThreadPoolExecutor(64) as executor,
        loads.LOADS[name](loads.LoadContext(stack, http, photos, os.process_cpu_count())) as clients,
    ):
        client_futures = [executor.submit(run_client, client, stop_event, statuses) for client in clients]
        try:
            time.sleep(WARMUP_S)
            peak_mb = measure_peak_memory(stack, probe_future := start_probes())
        finally:
            stop_event.set()
        # A slow host must close first. Any other load must finish before its collection is deleted.
        if name != "slow-urls":
            wait(client_futures)
    for client_future in client_futures:
        client_future.result()
    latencies, probe_statuses = probe_future.result()
    p95_by_probe = {probe: float(np.percentile(values, 95)) for probe, values in latencies.items()}
    return Measurement(p95_by_probe, probe_statuses, Counter(statuses), peak_mb)


def report_measurement(name: str, measurement: Measurement, baseline: Measurement) -> bool:
    """Print a table row, and return whether the load passed."""
    ratios = {probe: p95 / baseline.p95_by_probe[probe] for probe, p95 in measurement.p95_by_probe.items()}
    cells = [f"{p95 * 1000:.0f} ({ratios[probe]:.1f}×)" for probe, p95 in measurement.p95_by_probe.items()]
    for statuses in (measurement.probe_statuses, measurement.load_statuses):
        cells.append(", ".join(f"{count} × {status}" for status, count in sorted(statuses.items())))
    if measurement is baseline:
        columns = ["Load", *ratios, "Its statuses", "The load's statuses", "Gateway MB", "Query MB", "Passed"]
        print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    has_passed = (
        max(ratios.values()) <= MAX_RATIO
        and all(status.startswith("2") for status in measurement.probe_statuses)
        and not any(status.startswith("5") or status.endswith("Timeout") for status in measurement.load_statuses)
    )
    cells += [*map(str, measurement.peak_mb.values()), "yes" if has_passed else "no"]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return has_passed


def main() -> None:
    """Start a stack, and print one row for each load."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("loads", nargs="*", choices=list(loads.LOADS), help="by default, all")
    parser.add_argument("--duration", type=float, default=14, help="seconds of measurement for each load")
    options = parser.parse_args()
    clear_user_settings()
    photos = load_photos()
    with (
        tempfile.TemporaryDirectory() as directory,
        Stack(Path(directory) / "data", LOOKALIKE_ALLOWED_HOSTS=f"127.0.0.1,{loads.SLOW_HOST}") as stack,
        ProcessPoolExecutor(1) as probe_executor,
    ):
        stack.index_images(probes.UPLOAD_COLLECTION, {"first": create_image(1)}, **FAST_OPTIONS)
        for collection in (loads.SEARCH_COLLECTION, probes.SEARCH_COLLECTION):
            stack.index_images(collection, photos)
        load_key, probe_key = (stack.http.post("/v1/keys", json={"role": "write"}).json()["secret"] for _ in range(2))
        start_probes = partial(probe_executor.submit, probes.run_probes, stack.url, probe_key, list(photos))
        start_probes(2 * WARMUP_S).result()
        baseline, outcomes = None, []
        for name in dict.fromkeys(["ordinary", *(options.loads or loads.LOADS)]):
            measurement = measure_load(name, stack, load_key, photos, partial(start_probes, options.duration))
            baseline = baseline or measurement
            outcomes.append(report_measurement(name, measurement, baseline))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
