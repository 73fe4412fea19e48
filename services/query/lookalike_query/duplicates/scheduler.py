"""Runs duplicate jobs round-robin on one background thread, throttled while searches are arriving."""

import threading
import time
from collections import deque
from collections.abc import Generator

from lookalike.runtime.logging import log
from lookalike.storage.catalog import Catalog
from lookalike.storage.leases import Lease
from lookalike_query.copies.candidates import DESCRIPTOR_NAME
from lookalike_query.copies.verifier import CopyVerifier
from lookalike_query.duplicates.job import run_steps
from lookalike_query.replication.replica import Replica

MAX_CONCURRENT_JOBS = 4
THROTTLE_DURATION_S = 1
"""How long jobs stay throttled after a search."""
THROTTLE_SLEEP_FACTOR = 2
"""While throttled, each step is followed by a sleep of this multiple of its duration."""


class DuplicateJobScheduler:
    """Leases and runs duplicate jobs. Its thread starts on construction and stops on `close`."""

    def __init__(self, catalog: Catalog, replica: Replica, verifier: CopyVerifier, max_attempts: int) -> None:
        self._catalog, self._replica, self._verifier = catalog, replica, verifier
        self._leases, self._max_attempts = catalog.leases["duplicates"], max_attempts
        self._wakeup_event, self._stop_event = threading.Event(), threading.Event()
        self._throttled_until = 0.0
        self._jobs: deque[tuple[Lease, Generator[None]]] = deque()
        self._thread = threading.Thread(target=self._run_loop, name="duplicates", daemon=True)
        self._thread.start()

    def notify_work(self) -> None:
        """Wake the thread to check for new jobs."""
        self._wakeup_event.set()

    def record_search(self) -> None:
        """Throttle the jobs for the next `THROTTLE_DURATION_S` seconds."""
        self._throttled_until = time.monotonic() + THROTTLE_DURATION_S

    def close(self) -> None:
        """Stop the thread and release unfinished jobs, so that another worker need not wait for lease expiry."""
        self._stop_event.set()
        self._wakeup_event.set()
        self._thread.join()
        for lease, steps in self._jobs:
            steps.close()
            self._leases.release_lease(lease)

    def _run_loop(self) -> None:
        while not self._stop_event.is_set():
            try:
                if self._wakeup_event.wait(0 if self._jobs else None):
                    self._acquire_jobs()
                if self._jobs:
                    self._run_next_step()
            except Exception:
                log.exception("a duplicate job failed, and will be retried")

    def _acquire_jobs(self) -> None:
        self._wakeup_event.clear()
        while (
            len(self._jobs) < MAX_CONCURRENT_JOBS
            and not self._stop_event.is_set()
            and (lease := self._leases.acquire_lease())
        ):
            self._jobs.append((lease, self._run_job(lease)))

    def _run_next_step(self) -> None:
        """Run one step of the first job, and requeue it unless it finished or raised."""
        lease, steps = self._jobs.popleft()
        start_time = time.monotonic()
        for _ in steps:
            self._jobs.append((lease, steps))
            break
        if (now := time.monotonic()) < self._throttled_until:
            self._stop_event.wait(min(THROTTLE_SLEEP_FACTOR * (now - start_time), THROTTLE_DURATION_S))

    def _run_job(self, lease: Lease) -> Generator[None]:
        """Run the job of `lease` while renewing the lease, yielding after each step."""
        repository = self._catalog.duplicates
        with self._leases.keep_alive(lease), self._replica.pin_collection(lease.collection):
            repository.record_start(lease)
            view = self._replica.get_synchronizer(lease.collection).view
            if DESCRIPTOR_NAME not in view.descriptors:
                error = f"The collection no longer has the descriptor `{DESCRIPTOR_NAME}`."
                repository.fail_run(lease, view.size, error)
            elif lease.attempt_count > self._max_attempts:
                error = (
                    f"The duplicate job failed {self._max_attempts} times without progress. "
                    "The query service's log has the cause."
                )
                repository.fail_run(lease, view.size, error)
            else:
                yield from run_steps(repository, lease, view, self._verifier)
