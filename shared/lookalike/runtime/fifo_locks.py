"""Locks by key that are granted in the order of the requests."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from lookalike.errors import UnavailableError


class FifoLocks:
    """A non-reentrant lock for each key. A key uses memory only while its lock is held."""

    def __init__(self, timeout_s: float, timeout_message: str) -> None:
        self._timeout_s, self._timeout_message = timeout_s, timeout_message
        self._lock = threading.Lock()
        self._queues: dict[str, deque[threading.Event]] = {}
        """The holder of each key, followed by its waiters."""

    @contextmanager
    def hold_lock(self, key: str) -> Iterator[None]:
        """Hold the lock of `key` while the context is active. Raises UnavailableError after waiting `timeout_s`."""
        grant_event = threading.Event()
        with self._lock:
            queue = self._queues.setdefault(key, deque())
            queue.append(grant_event)
            queue[0].set()
        try:
            if not grant_event.wait(self._timeout_s):
                raise UnavailableError(self._timeout_message)
            yield
        finally:
            with self._lock:
                queue.remove(grant_event)
                if queue:
                    queue[0].set()
                else:
                    del self._queues[key]
