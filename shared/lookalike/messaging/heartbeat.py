"""Worker liveness: each process writes an expiring heartbeat to Redis."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from redis import Redis, RedisError

from lookalike.models import Worker
from lookalike.runtime import metrics
from lookalike.runtime.periodic import start_periodic
from lookalike.settings import Service

KEY = "lookalike:workers"
HEARTBEAT_INTERVAL_S = 3
HEARTBEAT_TTL_S = 4 * HEARTBEAT_INTERVAL_S


def _get_worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def start_heartbeat(
    redis: Redis,
    service: Service,
    index_lag: Callable[[], int] | None = None,
    renew_claim: Callable[[], None] | None = None,
) -> threading.Event:
    """Send this process's heartbeat and metrics periodically, until the returned event is set.

    `renew_claim` runs before each heartbeat, which is skipped if it raises.
    """

    def send_heartbeat() -> None:
        if renew_claim:
            renew_claim()
        worker = Worker(service=service, name=_get_worker_name(), index_lag=index_lag() if index_lag else None)
        redis.hsetex(KEY, worker.name, worker.model_dump_json(), ex=HEARTBEAT_TTL_S)
        metrics.flush_metrics(redis)

    return start_periodic(send_heartbeat, HEARTBEAT_INTERVAL_S)


def remove_heartbeat(redis: Redis) -> None:
    """Delete this process's heartbeat, if Redis is reachable."""
    with suppress(RedisError):
        redis.hdel(KEY, _get_worker_name())


def list_workers(redis: Redis) -> list[Worker]:
    """Return the workers whose heartbeat has not expired. A worker's name is `host:pid`."""
    workers = (Worker.model_validate_json(text) for text in cast("list[bytes]", redis.hvals(KEY)))
    return sorted(workers, key=lambda worker: (worker.service, worker.name))
