"""Enforces each key's `requests_per_minute`, with counters in Redis that all gateways share."""

import math
import time

from limits import RateLimitItemPerMinute
from limits.storage import RedisStorage
from limits.strategies import FixedWindowRateLimiter
from redis import Redis

from lookalike.errors import RateLimitError, UnavailableError
from lookalike.messaging.broker import REDIS_OUTAGES
from lookalike.models import Key


class RateLimiter:
    """Counts requests in windows of one minute, each of which starts with a key's first request after the previous."""

    def __init__(self, redis: Redis) -> None:
        # With `connection_pool`, only the scheme of the URI is read.
        self._limiter = FixedWindowRateLimiter(RedisStorage("redis://", redis.connection_pool, "lookalike:rate"))

    def charge_requests(self, key: Key, count: int = 1) -> None:
        """Count `count` requests against the limit of `key`, or raise RateLimitError.

        Raises UnavailableError during a Redis outage, so that an outage never lifts a limit.
        """
        if key.requests_per_minute is None or not count:
            return
        limit = RateLimitItemPerMinute(key.requests_per_minute)
        try:
            # `hit` also counts what it rejects, so a rejected batch would consume the remainder of the window.
            if (count == 1 or self._limiter.test(limit, key.id, cost=count)) and self._limiter.hit(
                limit, key.id, cost=count
            ):
                return
            reset_time = self._limiter.get_window_stats(limit, key.id).reset_time
        except REDIS_OUTAGES as error:
            raise UnavailableError(
                "Redis is not responding, so the key's rate limit cannot be checked. Try again shortly."
            ) from error
        # Redis rounds the remaining time to the nearest second.
        delay_s = min(math.ceil(reset_time - time.time()) + 1, limit.get_expiry())
        raise RateLimitError(
            f"This key's `requests_per_minute` of {limit.amount:,} is exceeded. Try again in {delay_s} s.", delay_s
        )
