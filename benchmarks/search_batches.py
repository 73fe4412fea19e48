"""Compares 100 searches by id in one batch with the same searches one by one, on the server of LOOKALIKE_URL.

    python -m benchmarks.search_batches COLLECTION

The two alternate, and each round reverses their order. With `--pid`, the process id of `lookalike up`, the CPU time of
the client and the stack is reported too. It varies less than wall time on a busy machine.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import psutil

from lookalike import Client
from lookalike.models import MAX_BATCH_QUERIES


def get_cpu_time(processes: list[psutil.Process]) -> float:
    """Return the CPU seconds of this process and `processes`."""
    total_s = time.process_time()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total_s += sum(process.cpu_times()[:2])
    return total_s


def compare_modes(
    client: Client, collection: str, method: str, round_count: int, processes: list[psutil.Process]
) -> dict[str, object]:
    """Return the median wall and CPU seconds of both modes, and the medians of their ratios within a round."""
    images = islice(client.images(collection, status="ready"), MAX_BATCH_QUERIES)
    queries = [{"id": image.id, "method": method} for image in images]
    modes: dict[str, Callable[[], list]] = {
        "single": lambda: [client.search(collection, **query) for query in queries],
        "batch": lambda: client.search_many(collection, queries),
    }
    # The comparison also warms the caches.
    assert [matches.ids for matches in modes["single"]()] == [matches.ids for matches in modes["batch"]()]
    samples = {clock: {mode: [] for mode in modes} for clock in ("wall", "cpu")}
    for round_index in range(round_count):
        for mode in sorted(modes, reverse=round_index % 2 == 1):
            start_cpu_s, start_time = get_cpu_time(processes), time.perf_counter()
            modes[mode]()
            samples["wall"][mode].append(time.perf_counter() - start_time)
            samples["cpu"][mode].append(get_cpu_time(processes) - start_cpu_s)
    report: dict[str, object] = {"method": method, "queries": len(queries)}
    for clock in ("wall", "cpu") if processes else ("wall",):
        report |= {f"{mode}_{clock}_s": round(statistics.median(samples[clock][mode]), 3) for mode in modes}
        ratios = [single / batch for single, batch in zip(*samples[clock].values(), strict=True)]
        report[f"{clock}_ratio"] = round(statistics.median(ratios), 2)
    return report


def main() -> None:
    """Print one report for each method."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("collection")
    parser.add_argument("--methods", nargs="+", default=["hybrid", "regions", "wavelet"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--pid", type=int)
    options = parser.parse_args()
    processes = psutil.Process(options.pid).children(recursive=True) if options.pid else []
    with Client() as client:
        for method in options.methods:
            print(json.dumps(compare_modes(client, options.collection, method, options.rounds, processes)), flush=True)


if __name__ == "__main__":
    main()
