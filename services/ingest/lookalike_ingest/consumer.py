"""Consumer of wake-up messages for the leased stages."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Literal

from lookalike.ingestion.http_fetcher import FetchError
from lookalike.messaging.broker import Broker
from lookalike.runtime import logging, metrics
from lookalike.storage.catalog import Catalog
from lookalike.storage.leases import Lease
from lookalike_ingest.backoff import BackoffTracker, Destination
from lookalike_ingest.thread_shares import ThreadShares


class StageConsumer:
    """Runs `task` on leases of one `stage`, within the limits of `shares`.

    A stage that contacts hosts has a `backoff`, and its `task` returns the error if the host failed.
    """

    def __init__(
        self,
        catalog: Catalog,
        broker: Broker,
        stage: Literal["fetch", "unpack", "scan", "deliver"],
        task: Callable[[Lease], FetchError | None],
        shares: ThreadShares,
        backoff: BackoffTracker | None = None,
    ) -> None:
        self._leases, self._broker, self._stage = catalog.leases[stage], broker, stage
        self._task, self.shares, self._backoff = task, shares, backoff
        self._lock = threading.Lock()
        self._thread_counts: Counter[Destination] = Counter()

    def __call__(self) -> None:
        """Acquire at most one lease and run the task on it, notifying other workers that more work may be due."""
        with self._lock:
            if (lease := self._acquire_lease()) is None:
                return
            destination = lease.collection, lease.host
            self._thread_counts[destination] += 1
        try:
            self._broker.notify_workers(self._stage)
            with (
                logging.bind_request_id(lease.documents[0].get("request_id", lease.token)),
                metrics.measure_duration("stage", self._stage),
                self._leases.keep_alive(lease),
            ):
                self._record_result(destination, self._task(lease))
                logging.log.info("task finished", stage=self._stage, attempt=lease.attempt_count)
        finally:
            with self._lock:
                self._thread_counts -= Counter([destination])
            self._broker.notify_workers(self._stage)

    def _acquire_lease(self) -> Lease | None:
        if self._thread_counts.total() >= self.shares.max_count:
            return None
        backoff_limits = self._backoff.get_limits() if self._backoff else {}
        owners, hosts = self.shares.find_exclusions(self._thread_counts, backoff_limits)
        if self._backoff:
            return self._leases.acquire_by_host(owners, hosts)
        return self._leases.acquire_lease(excluded_uids=list(owners))

    def _record_result(self, destination: Destination, error: FetchError | None) -> None:
        with self._lock:
            if self._backoff and error:
                self._backoff.record_failure(destination, error.retry_after_s or 0)
            elif self._backoff:
                self._backoff.record_success(destination)
