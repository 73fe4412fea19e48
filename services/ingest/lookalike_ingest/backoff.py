"""Back-off from a destination that keeps failing: one collection's host, or one webhook's receiver."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

type Destination = tuple[str, str | None]
"""The collection or webhook that owns a task, and the task's host. One owner's failures thus pause no other owner."""

FAILURE_THRESHOLD = 5
MAX_PAUSE_S = 30
FAILURE_TTL_S = 600


@dataclass(slots=True)
class _FailureStreak:
    start_time: float
    end_time: float = 0
    count: int = 0
    retry_after_time: float = 0


class BackoffTracker:
    """After `failure_threshold` consecutive failures, a destination gets one request at a time, with growing pauses.

    That ends with a success, or after `max_duration_s`. Not thread-safe.
    """

    def __init__(
        self,
        min_pause_s: float,
        max_duration_s: float = math.inf,
        get_time: Callable[[], float] = time.monotonic,
        *,
        failure_threshold: int = FAILURE_THRESHOLD,
    ) -> None:
        self._failure_threshold = failure_threshold
        self._min_pause_s, self._max_duration_s, self._get_time = min_pause_s, max_duration_s, get_time
        self._streaks: dict[Destination, _FailureStreak] = {}

    def record_success(self, destination: Destination) -> None:
        self._streaks.pop(destination, None)

    def record_failure(self, destination: Destination, retry_after_s: float) -> None:
        now = self._get_time()
        streak = self._streaks.setdefault(destination, _FailureStreak(now))
        streak.count, streak.end_time = streak.count + 1, now
        streak.retry_after_time = max(streak.retry_after_time, now + min(retry_after_s, MAX_PAUSE_S))

    def get_limits(self) -> dict[Destination, int]:
        """Return the number of concurrent requests, 0 or 1, that each destination in back-off may have now."""
        now, limits = self._get_time(), {}
        self._streaks = {key: streak for key, streak in self._streaks.items() if now - streak.end_time < FAILURE_TTL_S}
        for destination, streak in self._streaks.items():
            if streak.count >= self._failure_threshold and now - streak.start_time <= self._max_duration_s:
                # A pause as long as the streak doubles with each failure.
                pause_s = min(max(streak.end_time - streak.start_time, self._min_pause_s), MAX_PAUSE_S)
                limits[destination] = int(now >= max(streak.end_time + pause_s, streak.retry_after_time))
        return limits
