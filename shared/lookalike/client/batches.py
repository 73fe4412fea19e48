"""Sends any number of searches, in batches that fit the server's limits."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lookalike.client.connection import Connection
from lookalike.client.results import Matches
from lookalike.client.validation import build_path, to_json_value
from lookalike.errors import LookalikeError, OverloadError, TooLargeError, UnavailableError
from lookalike.models import MAX_BATCH_QUERIES, MAX_BATCH_RESULTS, BatchResults, Key, Query, Results

type QueryLike = Query | Mapping[str, Any]
type Outcome = Matches | LookalikeError


def iterate_outcomes(connection: Connection, collection: str, queries: Iterable[QueryLike]) -> Iterator[Outcome]:
    """Yield the matches or the error of each of `queries`, which are consumed one batch at a time."""
    path = build_path(collection, "searches")
    rate_limit = connection.request_model(Key, "GET", "/v1/keys/current").requests_per_minute
    for batch in _iterate_batches(queries, min(MAX_BATCH_QUERIES, rate_limit or MAX_BATCH_QUERIES)):
        yield from _send_batch(connection, path, batch)


def _iterate_batches(queries: Iterable[QueryLike], max_size: int) -> Iterator[list[Any]]:
    """Yield `queries` as JSON values, in lists of up to `max_size` that request at most `MAX_BATCH_RESULTS` results."""
    batch: list[Any] = []
    result_count = 0
    for query in map(to_json_value, queries):
        limit = query.get("limit") if isinstance(query, dict) else None
        limit = limit if isinstance(limit, int) and limit > 0 else Query.model_fields["limit"].default
        if batch and (len(batch) == max_size or result_count + limit > MAX_BATCH_RESULTS):
            yield batch
            batch, result_count = [], 0
        batch.append(query)
        result_count += limit
    if batch:
        yield batch


def _send_batch(connection: Connection, path: str, queries: list[Any]) -> list[Outcome]:
    """Return the outcome of each query. Those that did not run are sent again, as long as each attempt completes some.

    A batch that exceeds the server's size limit is split.
    """
    try:
        # With a `cancel_event`, a rate limit delays the request instead of failing it.
        batch = connection.request_model(
            BatchResults, "POST", path, json={"queries": queries}, cancel_event=threading.Event()
        )
    except TooLargeError as error:
        if not (middle := len(queries) // 2):
            return [error]
        return _send_batch(connection, path, queries[:middle]) + _send_batch(connection, path, queries[middle:])
    outcomes: list[Outcome] = [
        Matches(response, connection)
        if isinstance(response, Results)
        else LookalikeError.from_problem(response.error.model_dump())
        for response in batch.responses
    ]
    retry_indices = [i for i, outcome in enumerate(outcomes) if isinstance(outcome, UnavailableError | OverloadError)]
    if 0 < len(retry_indices) < len(queries):
        retry_outcomes = _send_batch(connection, path, [queries[index] for index in retry_indices])
        for index, outcome in zip(retry_indices, retry_outcomes, strict=True):
            outcomes[index] = outcome
    return outcomes
