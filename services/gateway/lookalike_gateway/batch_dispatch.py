"""Runs a batch of searches with bounded concurrency, within the timeout of a single search."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched

from pydantic import JsonValue

from lookalike.domain.records import CollectionRecord
from lookalike.errors import InvalidError, LookalikeError, OverloadError, UnavailableError
from lookalike.messaging.broker import create_error_reply
from lookalike.messaging.messages import BatchTask, Reply, SearchTask
from lookalike.models import MAX_BATCH_RESULTS, Key, Query, parse_model
from lookalike_gateway.context import GatewayContext
from lookalike_gateway.search_dispatch import create_search_task, dispatch_search, has_labels

CONCURRENCY = 2
"""The number of query threads that one batch may occupy."""
CHUNK_SIZE = 10
"""The number of searches in one `BatchTask`. Other requests can take the thread between two of those."""


def prepare_batch(
    gateway: GatewayContext, key: Key, collection: CollectionRecord, queries: Sequence[JsonValue], request_id: str
) -> list[SearchTask | Reply]:
    """Return the task of each of the unvalidated `queries`, or the reply with its problem."""
    replies: dict[int, Reply] = {}
    tasks: dict[int, SearchTask] = {}
    for index, source in enumerate(queries):
        try:
            if not isinstance(source, dict):
                raise InvalidError("The query must be a JSON object.")
            query = parse_model(Query, source, "The query")
            tasks[index] = create_search_task(gateway, key, collection, query, request_id, has_file=False)
        except LookalikeError as error:
            replies[index] = create_error_reply(error, request_id)
    if (result_count := sum(task.query.limit for task in tasks.values())) > MAX_BATCH_RESULTS:
        raise InvalidError(f"The sum of `limit` in the batch is {result_count:,}, over {MAX_BATCH_RESULTS:,}.")
    _charge_batch(gateway, key, len(queries))
    return [tasks.get(index) or replies[index] for index in range(len(queries))]


def dispatch_batch(gateway: GatewayContext, entries: Sequence[SearchTask | Reply]) -> list[Reply]:
    """Return the reply to each of `entries`. Raise OverloadError if every task was rejected with it."""
    replies = {index: entry for index, entry in enumerate(entries) if isinstance(entry, Reply)}
    tasks = {index: entry for index, entry in enumerate(entries) if isinstance(entry, SearchTask)}
    chunks = list(batched((index for index in tasks if _is_batchable(tasks[index])), CHUNK_SIZE, strict=False))
    chunks += [(index,) for index in tasks if not _is_batchable(tasks[index])]
    with ThreadPoolExecutor(CONCURRENCY, "batch") as executor:
        chunk_replies = executor.map(partial(_run_chunk, gateway), ([tasks[i] for i in chunk] for chunk in chunks))
        for chunk, reply_list in zip(chunks, chunk_replies, strict=True):
            replies.update(zip(chunk, reply_list, strict=True))
    errors = [LookalikeError.from_problem(problem) for index in tasks if (problem := replies[index].problem)]
    if tasks and sum(isinstance(error, OverloadError) for error in errors) == len(tasks):
        raise errors[0]
    return [replies[index] for index in range(len(entries))]


def _charge_batch(gateway: GatewayContext, key: Key, query_count: int) -> None:
    """Count every query against the rate limit of `key`. The request itself has already counted as one."""
    if key.requests_per_minute and query_count > key.requests_per_minute:
        raise InvalidError(
            f"The batch has {query_count} queries, over the key's `requests_per_minute` of {key.requests_per_minute}."
        )
    gateway.rate_limiter.charge_requests(key, query_count - 1)


def _is_batchable(task: SearchTask) -> bool:
    return not (task.has_file or task.method == "copies" or has_labels(task.query))


def _run_chunk(gateway: GatewayContext, tasks: list[SearchTask]) -> list[Reply]:
    """Return the replies to `tasks`: either batchable searches, or a single search of any kind."""
    try:
        if time.time() > tasks[0].deadline:
            raise UnavailableError("The batch timed out before this search could run. Send it again.")
        if _is_batchable(tasks[0]):
            return gateway.broker.request_batch(BatchTask(tasks))
        return [dispatch_search(gateway, tasks[0])]
    except Exception as error:
        return [create_error_reply(error, tasks[0].request_id)] * len(tasks)
