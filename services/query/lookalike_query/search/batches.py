"""Runs the searches of a `BatchTask`."""

import time
from typing import cast

from lookalike.errors import UnavailableError
from lookalike.messaging.broker import create_error_reply
from lookalike.messaging.messages import BatchTask, Reply, SearchTask
from lookalike.runtime.metrics import measure_duration
from lookalike_query.copies.search import REPLY_MARGIN_S
from lookalike_query.search.handler import SearchHandler


def run_batch(handler: SearchHandler, batch: BatchTask) -> list[Reply]:
    """Return the reply to each search of `batch`. An error affects only its own search."""
    return [_run_search(handler, task) for task in batch.searches]


def _run_search(handler: SearchHandler, task: SearchTask) -> Reply:
    try:
        if time.time() > task.deadline - REPLY_MARGIN_S:
            raise UnavailableError("The batch timed out before this search could run. Send it again.")
        with measure_duration("stage", "rank"):
            return cast("Reply", handler.run_step(task, bytes))
    except Exception as error:
        return create_error_reply(error, task.request_id)
