"""Polls a condition with a timeout."""

import time
from collections.abc import Callable

from lookalike.errors import SetupError

POLL_INTERVAL_S = 0.1


def wait_until(predicate: Callable[[], object], timeout_message: str, timeout_s: float = 120) -> None:
    """Poll `predicate` until it is truthy, or raise SetupError with `timeout_message` after `timeout_s` seconds."""
    deadline = time.monotonic() + timeout_s
    while not predicate():
        if time.monotonic() > deadline:
            raise SetupError(timeout_message)
        time.sleep(POLL_INTERVAL_S)
