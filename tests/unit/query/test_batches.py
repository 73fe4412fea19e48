"""Errors and timeouts within a batch of searches."""

import time
from types import SimpleNamespace

from lookalike.messaging.messages import BatchTask, Reply, SearchTask
from lookalike.models import Query
from lookalike_query.search.batches import run_batch


def test_unexpected_error_or_timeout_fails_only_its_own_search():
    def create_task(image_id, timeout_s):
        return SearchTask("batch", "request", time.time() + timeout_s, "uid", 1, "wavelet", Query(id=image_id))

    handler = SimpleNamespace(run_step=lambda task, _: {"a": Reply([])}[task.query.id])
    replies = run_batch(handler, BatchTask([create_task("private", 60), create_task("a", 60), create_task("a", 0)]))
    assert [reply.problem and reply.problem["status"] for reply in replies] == [500, None, 503]
    assert "private" not in str(replies)
