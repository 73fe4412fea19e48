"""Periodic tasks that run beside a service's main work and survive outages."""

import threading
from collections.abc import Callable

from lookalike.runtime.logging import log


def start_periodic(action: Callable[[], object], interval_s: float, *, initial_delay_s: float = 0) -> threading.Event:
    """Call `action` every `interval_s` in a new thread, until the returned event is set. Exceptions are logged."""
    stop = threading.Event()

    def run_loop() -> None:
        wait_s = initial_delay_s
        while not stop.wait(wait_s):
            wait_s = interval_s
            try:
                action()
            except Exception:
                log.exception("periodic task failed", task=action.__qualname__)
                wait_s = max(interval_s, 1)

    threading.Thread(target=run_loop, name=action.__qualname__, daemon=True).start()
    return stop
