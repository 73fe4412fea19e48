"""The schedule of a loop that follows many records at a cost proportional to their changes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from lookalike.domain.records import Document, get_current_time
from lookalike.storage.database import TRANSACTION_TIMEOUT_S

OVERLAP = timedelta(seconds=TRANSACTION_TIMEOUT_S + 10)
"""A `changed_at` is set before its transaction commits, and possibly by another machine's clock."""


def build_changed_query(changed_since: datetime | None) -> Document:
    """Return the query for the records that changed since `changed_since`, or for all if it is None."""
    return {"changed_at": {"$gte": changed_since}} if changed_since else {}


class PollSchedule:
    """Alternates polls of the recently changed records with full polls. Not thread-safe.

    Timestamps are not in commit order, so they are only a hint, and the full polls find whatever they miss. Those are
    spaced so that they read `records_per_poll` records per poll on average, out of `count_records()`.
    """

    def __init__(self, count_records: Callable[[], int], records_per_poll: int, overlap: timedelta = OVERLAP) -> None:
        self._count_records, self._records_per_poll, self._overlap = count_records, records_per_poll, overlap
        self._partial_poll_count = 0
        self._previous_poll_time: datetime | None = None

    @contextmanager
    def start_poll(self) -> Iterator[datetime | None]:
        """Yield the minimum `changed_at` to read, or None to read all records. A poll that raises does not count."""
        start_time, changed_since = get_current_time(), None
        if self._previous_poll_time and (self._partial_poll_count + 1) * self._records_per_poll < self._count_records():
            changed_since = self._previous_poll_time - self._overlap
        yield changed_since
        self._partial_poll_count = self._partial_poll_count + 1 if changed_since else 0
        self._previous_poll_time = start_time
