"""The queues of search steps, from which a worker takes a task only when the task's tenant may use a thread.

A FIFO queue cannot do that, so each service's queue is a Redis hash. A field is a `Ticket`, and its value is the task.
The ticket is also published, so that an idle worker need not poll. Of the workers that claim it, one gets the task.
"""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, Self, cast

from redis import Redis, RedisError

from lookalike.errors import LookalikeError
from lookalike.messaging.pubsub import subscribe_to_channel
from lookalike.runtime.fair_share import PoolUsage, Tenant, create_overload_error
from lookalike.runtime.logging import log
from lookalike.runtime.periodic import start_periodic

type SearchService = Literal["query", "feedback"]
type Pool = Literal["search", "slow", "heavy", "learn"]
"""A group of threads. `learn` is in the feedback service, and the others are in the query service."""

POOL_DESCRIPTIONS: dict[Pool, str] = {
    "search": "the query threads (LOOKALIKE_QUERY_THREADS)",
    "slow": "the threads for copy searches and long queries (LOOKALIKE_QUERY_THREADS)",
    "heavy": "the threads for searches with a large file or many boxes",
    "learn": "the feedback threads",
}
SCAN_INTERVAL_S = 0.25
SUBSCRIPTION_LIFETIME_S = 60
"""A subscription that the network has dropped gives no error, so it is replaced periodically."""


class Ticket(NamedTuple):
    """Describes a queued task. Tickets sort in order of arrival."""

    enqueue_time: float
    rejection_time: float
    """The Unix time after which a worker that has no thread for the task rejects it."""
    correlation_id: str
    pool: Pool
    key_id: str
    collection: str

    @property
    def tenant(self) -> Tenant:
        return Tenant(self.key_id, self.collection)

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        return cls(*json.loads(text))


def get_queue_key(service: SearchService) -> str:
    """Return the name of both the hash and the channel of `service`."""
    return f"lookalike:tasks:{service}"


def enqueue_task(redis: Redis, ticket: Ticket, message: bytes, deadline: float) -> None:
    """Queue the serialized task `message`, which Redis deletes after `deadline`."""
    key, field = get_queue_key("feedback" if ticket.pool == "learn" else "query"), json.dumps(ticket)
    with redis.pipeline(transaction=False) as pipeline:
        pipeline.hsetex(key, field, message, ex=max(math.ceil(deadline - time.time()), 1))
        pipeline.publish(key, field)
        pipeline.execute()


class QueueConsumer:
    """Runs the tasks of `service` on pools of `thread_counts` threads.

    `handle_message` receives each task, with the error to reply with if the task is rejected.
    """

    def __init__(
        self,
        redis: Redis,
        service: SearchService,
        thread_counts: Mapping[Pool, int],
        handle_message: Callable[[bytes, LookalikeError | None], None],
    ) -> None:
        self._redis, self._key, self._handle_message = redis, get_queue_key(service), handle_message
        self._usages = {pool: PoolUsage(count) for pool, count in thread_counts.items()}
        self._executor = ThreadPoolExecutor(sum(thread_counts.values()), service)
        self._lock = threading.Lock()
        self._is_stopped = False

    @contextmanager
    def consume_tasks(self) -> Iterator[None]:
        """Consume in the background during the block. On exit, wait for the tasks that have started."""
        stop_events = [start_periodic(self._receive_tickets, 0), start_periodic(self._scan_queue, SCAN_INTERVAL_S)]
        try:
            yield
        finally:
            for stop_event in stop_events:
                stop_event.set()
            with self._lock:
                self._is_stopped = True
            self._executor.shutdown()

    def _receive_tickets(self) -> None:
        """Start each published task for which a thread is free. `_scan_queue` finds those that this misses."""
        with subscribe_to_channel(self._redis, self._key, math.inf) as subscription:
            end_time = time.monotonic() + SUBSCRIPTION_LIFETIME_S
            while not self._is_stopped and time.monotonic() < end_time:
                if field := subscription.poll_message(SCAN_INTERVAL_S):
                    self._start_tasks({field: Ticket.from_json(field)})

    def _scan_queue(self) -> None:
        """Start the queued tasks for which a thread is free, and reject the others if they have waited too long."""
        for field, ticket in self._start_tasks(self._list_tickets()).items():
            if not self._is_stopped and time.time() > ticket.rejection_time and (message := self._claim_task(field)):
                self._handle_message(message, create_overload_error(POOL_DESCRIPTIONS[ticket.pool]))

    def _list_tickets(self) -> dict[bytes, Ticket]:
        return {field: Ticket.from_json(field) for field in cast("list[bytes]", self._redis.hkeys(self._key))}

    def _claim_task(self, field: Any) -> bytes | None:
        """Remove and return a task, or return None if another worker has claimed it."""
        return cast("list[bytes | None]", self._redis.hgetdel(self._key, field))[0]

    def _start_tasks(self, tickets: dict[bytes, Ticket]) -> dict[bytes, Ticket]:
        """Start the tasks that fit, those of the tenant with the fewest threads first. Return the other `tickets`."""
        with self._lock:
            while not self._is_stopped and (field := self._select_ticket(tickets)):
                ticket = tickets.pop(field)
                if message := self._claim_task(field):
                    self._usages[ticket.pool].add_usage(ticket.tenant, 1)
                    self._executor.submit(self._run_task, ticket, message)
        return tickets

    def _select_ticket(self, tickets: Mapping[bytes, Ticket]) -> bytes | None:
        candidates = [
            (usage.get_held(ticket.tenant), ticket, field)
            for field, ticket in tickets.items()
            if (usage := self._usages[ticket.pool]).can_acquire(ticket.tenant)
        ]
        return min(candidates)[-1] if candidates else None

    def _run_task(self, ticket: Ticket, message: bytes) -> None:
        """Run a task, and then give its thread to the next."""
        try:
            self._handle_message(message, None)
        except Exception:
            log.exception("search task failed")
        with self._lock:
            self._usages[ticket.pool].add_usage(ticket.tenant, -1)
        try:
            self._start_tasks(self._list_tickets())
        except RedisError as error:
            log.warning("outage", error=str(error))
