"""The queue of the `watch` stage. A task names an id to check, and a watch has at most one task for each id.

A task's `collection` field holds its watch's uid, so leases are round-robin by watch and a batch belongs to one watch.
"""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Literal, override

from pymongo import ReplaceOne, UpdateOne

from lookalike.domain.records import Document, get_current_time, make_image_key
from lookalike.domain.watches import Cursor, Side, TaskKind, WatchState
from lookalike.models import Backlog, WatchFailure
from lookalike.storage.database import Database
from lookalike.storage.leases import Lease, LeaseQueue, create_work_state
from lookalike.storage.watches.definitions import WatchRepository

type Priority = Literal["scan", "change", "training"]

DUE_TIME_OFFSETS: Mapping[Priority, timedelta] = {
    "scan": timedelta(0),
    "change": timedelta(hours=1),
    "training": timedelta(days=1),
}
"""Tasks are leased in the order of their due times, so a new image is checked before the backlog of a scan."""
MAX_LISTED_FAILURES = 100


def build_change_query(state: WatchState, side: Side, cursor: Cursor) -> Document:
    """Return the query for the entries of `side` that follow `cursor`."""
    return {"collection": state.sides[side].uid, "generation": cursor.generation, "revision": {"$gt": cursor.revision}}


class WatchQueue(LeaseQueue):
    """Stores and leases tasks. Its backlog includes the checks that have not been queued yet."""

    def __init__(self, database: Database, watches: WatchRepository, lease_s: float) -> None:
        super().__init__(database.watch_tasks, "watch", lease_s)
        self._database, self._tasks, self._watches = database, database.watch_tasks, watches

    def enqueue_tasks(self, watch_uid: str, kind: TaskKind, ids: Iterable[str], priority: Priority) -> None:
        """Queue `ids`. Except in a scan, an existing task is replaced, which invalidates its lease."""
        work = create_work_state("watch")
        work["watch"]["due"] -= DUE_TIME_OFFSETS[priority]
        writes: list[UpdateOne | ReplaceOne[Document]] = []
        for image_id in ids:
            key = {"_id": f"{watch_uid}-{make_image_key(kind, image_id)}"}
            task = {"watch": watch_uid, "collection": watch_uid, "kind": kind, "id": image_id, "work": work}
            writes.append(
                UpdateOne(key, {"$setOnInsert": task}, upsert=True)
                if priority == "scan"
                else ReplaceOne(key, task, upsert=True)
            )
        if writes:
            self._tasks.bulk_write(writes)

    def list_held_tasks(self, lease: Lease) -> list[Document]:
        """Return the tasks that `lease` still holds, within a transaction."""
        return self._tasks.find(lease.build_filter(), ["kind", "id"]).to_list()

    def complete_tasks(self, lease: Lease, error: str | None = None) -> None:
        """Remove the tasks of `lease`. With `error`, keep them as failures."""
        if error:
            self._tasks.update_many(lease.build_filter(), {"$set": {"error": error}, "$unset": {"work": ""}})
        else:
            self._tasks.delete_many(lease.build_filter())

    def count_failures(self, watch_uid: str) -> int:
        return self._tasks.count_documents(_build_failure_query(watch_uid))

    def list_failures(self, watch_uid: str) -> list[WatchFailure]:
        return [
            WatchFailure(id=task["id"], is_reference=task["kind"] == "reference", error=task["error"])
            for task in self._tasks.find(_build_failure_query(watch_uid), limit=MAX_LISTED_FAILURES)
        ]

    def retry_failures(self, watch_uid: str) -> None:
        self._tasks.update_many(
            _build_failure_query(watch_uid), {"$set": {"work": create_work_state("watch")}, "$unset": {"error": ""}}
        )

    def delete_failures(self, watch_uid: str) -> None:
        self._tasks.delete_many(_build_failure_query(watch_uid))

    def count_checks(self, state: WatchState) -> int:
        """Estimate the remaining checks of a watch. Within a snapshot, the result is 0 only if none remains."""
        return self.count_pending(state.watch.uid) + self._count_unqueued_checks(state)

    def _count_unqueued_checks(self, state: WatchState) -> int:
        watch, count = state.watch, 0
        if state.needs_scan or state.needs_training or watch.is_training:
            return max(state.sides[state.scan_side].ready, 1)
        for side in state.changed_sides:
            count += self._database.entries.count_documents(build_change_query(state, side, watch.cursors[side]))
        return count + (max(watch.scan.remaining, 1) if watch.scan else 0)

    @override
    def get_backlog(self, uid: str | None = None) -> Backlog:
        """Return the backlog of all watches, or of those that read no other collection than `uid`."""
        states = [state for state in self._watches.list_states(uid) if not (uid and state.watch.has_foreign_reference)]
        query = {"collection": {"$in": [state.watch.uid for state in states]}, "work.watch.due": {"$exists": True}}
        oldest_task = self._tasks.find_one(query, sort=["work.watch.due"], hint=self.stage)
        check_count = self._tasks.count_documents(query, hint=self.stage) + sum(
            map(self._count_unqueued_checks, states)
        )
        age_s = (get_current_time() - oldest_task["work"]["watch"]["since"]).total_seconds() if oldest_task else 0
        return Backlog(stage=self.stage, waiting=check_count, oldest_s=age_s)


def _build_failure_query(watch_uid: str) -> Document:
    return {"watch": watch_uid, "error": {"$type": "string"}}
