"""Removal of consumed tasks and inbox entries from Redis's append-only file, which records every write."""

import math

from redis import Redis

MARKER_KEY = "lookalike:compacted"


def is_rewrite_running(redis: Redis) -> bool:
    info = redis.info("persistence")
    return bool(info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"])


def start_rewrite(redis: Redis) -> None:
    """Have Redis replace its append-only file with one that holds only the current keys."""
    # With `appendonly no`, the command would create the file.
    if redis.info("persistence")["aof_enabled"]:
        redis.bgrewriteaof()


def start_rewrite_if_due(redis: Redis, interval_s: float) -> None:
    """Start at most one rewrite per `interval_s`, however many processes call this."""
    if redis.exists(MARKER_KEY) or is_rewrite_running(redis):
        return
    if redis.set(MARKER_KEY, b"", nx=True, px=math.ceil(interval_s * 1000)):
        start_rewrite(redis)
