"""Celery queues for background work, fair queues for searches, and pub/sub channels for a search's file and reply."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from celery import Celery, signals
from kombu.exceptions import OperationalError
from redis import RedisError

from lookalike.errors import LookalikeError, UnavailableError
from lookalike.messaging import heartbeat
from lookalike.messaging.connection import SOCKET_TIMEOUT_S, SOCKET_TIMEOUTS, build_broker_config, create_redis_client
from lookalike.messaging.messages import BatchTask, FileRequest, LearnTask, Reply, SearchTask
from lookalike.messaging.pubsub import TransferError, send_payload, subscribe_to_channel
from lookalike.messaging.search_queue import Pool, QueueConsumer, SearchService, Ticket, enqueue_task
from lookalike.runtime import logging
from lookalike.runtime.logging import log
from lookalike.runtime.serialization import deserialize_value, serialize_value
from lookalike.settings import Service, Settings

type WakeupQueue = Literal["fetch", "unpack", "scan", "deliver", "extract", "duplicates"]
"""A queue of notifications. The work itself is recorded in the catalog."""

REDIS_OUTAGES = (RedisError, OperationalError, OSError)
LONG_TASK_BYTES = 64_000
REJECTION_MARGIN_S = 1
"""A waiting task is rejected this long before its deadline at the latest, so that it gets 429 instead of 503."""
HEAVY_TIMEOUT_FRACTION = 1 / 4
"""The tasks ahead of a heavy one take seconds each, so a longer wait would mostly delay its rejection."""


def _make_key(name: str) -> str:
    return f"lookalike:{name}"


def _get_reply_task(task: SearchTask | LearnTask | BatchTask) -> SearchTask:
    """Return the search whose channel and deadline the reply to `task` uses."""
    if isinstance(task, BatchTask):
        return task.searches[0]
    return task.search if isinstance(task, LearnTask) else task


def _select_pool(task: SearchTask | LearnTask | BatchTask, message_size: int) -> Pool:
    """Return the pool for `task`. Expensive tasks have pools of their own, so that they do not delay cheap ones."""
    match task:
        case LearnTask():
            return "learn"
        case SearchTask() if task.concept is not None:
            return "search"
        case SearchTask(is_heavy=True):
            return "heavy"
        case SearchTask(method="copies"):
            return "slow"
    return "slow" if message_size > LONG_TASK_BYTES else "search"


def _wrap_handler(handler: Callable[[], object]) -> Callable[[], None]:
    """Return `handler` as a plain function, which Celery requires of a task."""

    def run_task() -> None:
        handler()

    return run_task


def _clear_celery_environment() -> None:
    """Celery reads `CELERY_BROKER_URL` and similar variables on each use, in preference to its configuration."""
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        os.environ.pop(name, None)


def create_error_reply(error: Exception, request_id: str) -> Reply:
    """Return the reply for a search that raised `error`. An unexpected error is logged, and not disclosed."""
    if not isinstance(error, LookalikeError):
        log.exception("search failed")
        error = LookalikeError(f"The search failed. The server's log has the cause, under {request_id}.")
    return Reply([], problem=error.to_problem())


class Broker:
    """A process's connection to Redis, for sending and consuming tasks."""

    def __init__(self, settings: Settings) -> None:
        self.redis = create_redis_client(settings)
        _clear_celery_environment()
        # The default fixups would import the module in DJANGO_SETTINGS_MODULE.
        self.celery = Celery("lookalike", set_as_current=False, fixups=[])
        self.celery.conf.update(
            **build_broker_config(settings),
            task_serializer="msgpack",
            accept_content=["msgpack"],
            task_ignore_result=True,
            task_publish_retry=False,
            # An acknowledgement that fails to reach Redis permanently leaks one of its worker's prefetch slots.
            # None is needed: the reconciler repeats a lost notification.
            broker_transport_options={**SOCKET_TIMEOUTS, "max_retries": 0, "ack_emulation": False},
            broker_pool_limit=64,
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            worker_enable_remote_control=False,
            worker_prefetch_multiplier=1,
            worker_redirect_stdouts=False,
        )
        self._retry_after = 0.0
        self._queue_timeout_s = settings.queue_timeout_s

    def notify_workers(self, queue: WakeupQueue) -> None:
        """Tell a worker on `queue` to poll the catalog. If this fails, the reconciler repeats it later."""
        if time.monotonic() < self._retry_after:
            return
        try:
            # One pending notification suffices for any backlog: a worker that finds work notifies the next.
            if not self.redis.llen(_make_key(queue)):
                self.celery.send_task(_make_key(queue), queue=_make_key(queue))
        except REDIS_OUTAGES as error:
            self._retry_after = time.monotonic() + SOCKET_TIMEOUT_S
            log.warning("worker notification failed", queue=queue, error=str(error))

    def send_task(self, task: SearchTask | LearnTask | BatchTask) -> None:
        """Queue `task` for the service that runs the search's next step."""
        search, message, now = _get_reply_task(task), serialize_value(task), time.time()
        pool = _select_pool(task, len(message))
        timeout_s = self._queue_timeout_s * (HEAVY_TIMEOUT_FRACTION if pool == "heavy" else 1)
        rejection_time = min(now + timeout_s, search.deadline - REJECTION_MARGIN_S)
        ticket = Ticket(now, rejection_time, search.correlation_id, pool, search.key_id, search.collection)
        enqueue_task(self.redis, ticket, message, search.deadline)

    def request_search(self, task: SearchTask, file: bytes | None) -> Reply:
        """Send a search, serve its `file` to each step that requests it, and return the reply or raise its problem."""
        # Redis persists tasks, and a URL may hold credentials. `file` already holds its content.
        reply: Reply = self._request_reply(replace(task, query=task.query.model_copy(update={"url": None})), file)
        return reply

    def request_batch(self, batch: BatchTask) -> list[Reply]:
        """Send `batch`, and return a reply for each of its searches, which may be a problem."""
        replies: list[Reply] = self._request_reply(batch, None)
        return replies

    def _request_reply(self, request: SearchTask | BatchTask, file: bytes | None) -> Any:
        """Send `request` and return its reply. Raise the problem if the request as a whole failed."""
        task = _get_reply_task(request)
        try:
            with subscribe_to_channel(
                self.redis, _make_key(f"reply:{task.correlation_id}"), task.deadline
            ) as subscription:
                self.send_task(request)
                while isinstance(message := deserialize_value(subscription.receive_payload()), FileRequest):
                    assert file
                    send_payload(self.redis, _make_key(f"file:{task.correlation_id}"), file, task.deadline)
        except REDIS_OUTAGES as error:
            raise UnavailableError("Redis is not responding, so searches cannot run. Try again shortly.") from error
        except TransferError as error:
            raise UnavailableError(
                "The search timed out. The query or feedback service is starting, stopped or overloaded: "
                "see `lookalike status`, and try again."
            ) from error
        if isinstance(message, Reply) and message.problem:
            raise LookalikeError.from_problem(message.problem)
        return message

    def read_attachment(self, task: SearchTask) -> bytes:
        """Fetch the query file of `task` from the gateway that waits in `request_search`."""
        try:
            with subscribe_to_channel(
                self.redis, _make_key(f"file:{task.correlation_id}"), task.deadline
            ) as subscription:
                send_payload(
                    self.redis, _make_key(f"reply:{task.correlation_id}"), serialize_value(FileRequest()), task.deadline
                )
                return subscription.receive_payload()
        except TransferError as error:
            raise UnavailableError("The search expired before it could run. Try again.") from error

    def send_reply(self, task: SearchTask, reply: Reply | list[Reply]) -> None:
        """Send `reply` to the gateway, or discard it if the gateway no longer waits."""
        with suppress(TransferError):
            send_payload(self.redis, _make_key(f"reply:{task.correlation_id}"), serialize_value(reply), task.deadline)

    def consume_searches(
        self, service: SearchService, thread_counts: Mapping[Pool, int], handler: Callable[[Any], None]
    ) -> AbstractContextManager[None]:
        """Return a context manager during which `handler` receives the unexpired tasks of `service`.

        An exception that `handler` raises is sent as the reply.
        """
        return QueueConsumer(self.redis, service, thread_counts, partial(self._handle_message, handler)).consume_tasks()

    def _handle_message(self, handler: Callable[[Any], None], message: bytes, rejection: LookalikeError | None) -> None:
        search, start = _get_reply_task(task := deserialize_value(message)), time.perf_counter()
        if time.time() >= search.deadline:
            return
        if rejection:
            self.send_reply(search, create_error_reply(rejection, search.request_id))
            return
        with logging.bind_request_id(search.request_id):
            try:
                handler(task)
            except Exception as error:
                self.send_reply(search, create_error_reply(error, search.request_id))
            log.info("search step", method=search.method, ms=round((time.perf_counter() - start) * 1000, 1))

    def run_worker(
        self,
        service: Service,
        handlers: Mapping[WakeupQueue, Callable[[], object]],
        *,
        pool: Literal["prefork", "threads", "solo"],
        concurrency: int,
        index_lag: Callable[[], int] | None = None,
        renew_claim: Callable[[], None] | None = None,
        on_ready: Callable[[], object] = lambda: None,
    ) -> None:
        """Call the handler of each notification in its queue, until the process is signaled to stop.

        `on_ready` is called once a signal would stop the worker gracefully.
        """
        for queue, handler in handlers.items():
            self.celery.task(name=_make_key(queue), shared=False, typing=False)(_wrap_handler(handler))
        signals.setup_logging.connect(lambda **_: None, weak=False)
        signals.worker_ready.connect(lambda **_: on_ready(), weak=False)
        signals.worker_ready.connect(
            lambda **_: heartbeat.start_heartbeat(self.redis, service, index_lag, renew_claim), weak=False
        )
        signals.worker_shutdown.connect(lambda **_: heartbeat.remove_heartbeat(self.redis), weak=False)
        self.celery.Worker(
            queues=[_make_key(queue) for queue in handlers],
            pool_cls=pool,
            concurrency=concurrency,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
