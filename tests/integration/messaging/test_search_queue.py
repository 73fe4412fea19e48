"""Searches from several gateways share the threads of query replicas."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from lookalike.domain.records import generate_id
from lookalike.errors import OverloadError
from lookalike.launcher.polling import wait_until
from lookalike.messaging.broker import Broker
from lookalike.messaging.messages import Reply, SearchTask
from lookalike.messaging.search_queue import get_queue_key
from lookalike.models import Query


class Cluster:
    """Gateways and replicas in one process. A search for the id `blocked` runs until `release_event` is set."""

    def __init__(self, settings, exit_stack):
        self._settings, self._exit_stack = settings, exit_stack
        self._executor = exit_stack.enter_context(ThreadPoolExecutor(32))
        self.release_event, self.started_tasks = threading.Event(), []
        self.redis = self._create_broker().redis

    def _create_broker(self, **settings):
        broker = Broker(self._settings.model_copy(update=settings))
        self._exit_stack.enter_context(closing(broker.redis))
        return broker

    def start_replica(self, name="replica"):
        broker = self._create_broker()

        def handle_task(task):
            self.started_tasks.append((name, task.collection))
            if task.query.id == "blocked":
                self.release_event.wait(60)
            broker.send_reply(task, Reply([]))

        self._exit_stack.enter_context(
            broker.consume_searches("query", {"search": 4, "slow": 4, "heavy": 2}, handle_task)
        )

    def submit_search(self, collection, image_id="a", method="wavelet", queue_timeout_s=60, **fields):
        """Send a search from a new gateway, and return the future of its reply."""
        fields = {"key_id": collection} | fields
        task = SearchTask(generate_id(), "test", time.time() + 120, collection, 1, method, Query(id=image_id), **fields)
        return self._executor.submit(self._create_broker(queue_timeout_s=queue_timeout_s).request_search, task, None)

    def wait_for_counts(self, started_count, queued_count):
        def has_counts():
            return (len(self.started_tasks), self.redis.hlen(get_queue_key("query"))) == (started_count, queued_count)

        wait_until(has_counts, f"Expected {started_count} started and {queued_count} queued tasks.", 30)


@pytest.fixture
def cluster(settings):
    with ExitStack() as exit_stack:
        yield (cluster := Cluster(settings, exit_stack))
        cluster.release_event.set()


def test_backlog_of_one_tenant_does_not_delay_another_and_is_answered(cluster):
    cluster.start_replica()
    backlog = [cluster.submit_search("busy", "blocked") for _ in range(10)]
    cluster.wait_for_counts(2, 8)
    assert cluster.submit_search("other").result(30) == Reply([])
    assert cluster.submit_search("other", key_id="busy").result(30) == Reply([])
    assert cluster.submit_search("busy", key_id="other").result(30) == Reply([])
    cluster.release_event.set()
    assert [future.result(30) for future in backlog] == [Reply([])] * 10


def test_copy_searches_stay_in_redis_until_a_replica_has_a_thread(cluster):
    cluster.start_replica("first")
    for _ in range(4):
        cluster.submit_search("shop", "blocked", "copies")
    cluster.wait_for_counts(2, 2)
    cluster.start_replica("second")
    cluster.wait_for_counts(4, 0)
    assert [name for name, _ in cluster.started_tasks] == ["first", "first", "second", "second"]
    assert cluster.submit_search("shop").result(30) == Reply([])


def test_excess_heavy_search_is_rejected_and_never_runs(cluster):
    cluster.start_replica()
    cluster.submit_search("shop", "blocked", is_heavy=True)
    cluster.wait_for_counts(1, 0)
    with pytest.raises(OverloadError, match="large file or many boxes"):
        cluster.submit_search("shop", is_heavy=True, queue_timeout_s=0.1).result(30)
    assert cluster.submit_search("other", is_heavy=True).result(30) == Reply([])
    assert cluster.started_tasks == [("replica", "shop"), ("replica", "other")]


def test_each_task_runs_once_on_several_replicas(cluster):
    cluster.start_replica("first")
    cluster.start_replica("second")
    futures = [cluster.submit_search(str(index)) for index in range(30)]
    assert [future.result(30) for future in futures] == [Reply([])] * 30
    assert sorted(int(collection) for _, collection in cluster.started_tasks) == list(range(30))
