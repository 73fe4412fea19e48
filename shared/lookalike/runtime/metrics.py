"""Duration histograms. Each process accumulates its own and adds them to Redis, so one `/metrics` covers all."""

import bisect
import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, cast

from redis import Redis

type Metric = Literal["stage", "search", "request"]

KEY = "lookalike:times"
BUCKETS_S = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, math.inf)

_lock = threading.Lock()
_pending_increments: defaultdict[str, float] = defaultdict(float)


def record_duration(metric: Metric, label: str, seconds: float) -> None:
    """Add a duration of `seconds` to the histogram of `metric` and `label`."""
    with _lock:
        _pending_increments[f"{metric}|{label}|{bisect.bisect_left(BUCKETS_S, seconds)}"] += 1
        _pending_increments[f"{metric}|{label}|sum"] += seconds


@contextmanager
def measure_duration(metric: Metric, label: str) -> Iterator[None]:
    """Record the duration of the `with` block, even if it raises."""
    start = time.perf_counter()
    try:
        yield
    finally:
        record_duration(metric, label, time.perf_counter() - start)


def flush_metrics(redis: Redis) -> None:
    """Add this process's pending increments to the totals in Redis."""
    with _lock:
        increments = dict(_pending_increments)
        _pending_increments.clear()
    if increments:
        with redis.pipeline() as pipeline:
            for field, amount in increments.items():
                pipeline.hincrbyfloat(KEY, field, amount)
            pipeline.execute()


def read_totals(redis: Redis) -> dict[tuple[str, str], dict[str, float]]:
    """Return, by (metric, label), each bucket's count under its index, and the `sum` in seconds."""
    histograms: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for field, amount in cast("dict[bytes, bytes]", redis.hgetall(KEY)).items():
        metric, label, bucket = field.decode().split("|")
        histograms[metric, label][bucket] = float(amount)
    return histograms
