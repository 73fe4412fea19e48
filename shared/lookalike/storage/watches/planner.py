"""Queues the tasks of each watch, by following its collections' entries in revision order.

Ingestion therefore writes nothing for a watch. Each change of an image has an entry, and its task is checked against
an index that is at least as new, so of two images that arrive together, at least one is compared with the other.
"""

from functools import partial

from lookalike.domain.records import Document
from lookalike.domain.watches import Cursor, Scan, Side, WatchRecord, WatchState
from lookalike.runtime.logging import log
from lookalike.storage.change_polling import PollSchedule
from lookalike.storage.database import CatalogError, Database
from lookalike.storage.watches.concepts import ConceptRepository
from lookalike.storage.watches.definitions import WatchRepository
from lookalike.storage.watches.tasks import WatchQueue, build_change_query

PAGE_SIZE = 2000
"""The ids that one step reads. A scan advances only while fewer tasks wait, so restarting it discards little work."""
WATCHES_PER_POLL = 20


class WatchPlanner:
    """Advances cursors and scans in the transactions that queue their tasks. Any number of planners may run."""

    def __init__(
        self, database: Database, watches: WatchRepository, queue: WatchQueue, concepts: ConceptRepository
    ) -> None:
        self._database, self._watches, self._queue, self._concepts = database, watches, queue, concepts
        self._polls = PollSchedule(watches.estimate_count, WATCHES_PER_POLL)
        self._unfinished_uids: list[str] = []
        """The watches that may need another step without any further change."""

    def plan_watches(self) -> bool:
        """Run one step for each watch that needs one, and return whether any did."""
        with self._polls.start_poll() as changed_since:
            states = (
                self._watches.list_changed_states(changed_since, self._unfinished_uids)
                if changed_since
                else self._watches.list_states()
            )
            uids = [state.watch.uid for state in states if self._needs_step(state)]
            self._unfinished_uids = uids + [state.watch.uid for state in states if state.watch.scan]
        for uid in uids:
            try:
                self._database.run_transaction(partial(self._plan_watch, uid))
            except CatalogError as error:
                # The transaction of a killed worker locks its watch until MongoDB aborts it, by default after 60 s.
                log.warning("planning failed, and will be retried", watch=uid, error=str(error))
        return bool(uids)

    def _needs_step(self, state: WatchState) -> bool:
        return bool(
            state.needs_training or state.needs_scan or state.changed_sides or self._can_advance_scan(state.watch)
        )

    def _can_advance_scan(self, watch: WatchRecord) -> bool:
        return watch.scan is not None and self._queue.count_pending(watch.uid, PAGE_SIZE) < PAGE_SIZE

    def _plan_watch(self, uid: str) -> None:
        if (state := self._watches.lock_state(uid)) is None:
            return
        watch = state.watch
        # A backup copies a watch, its tasks and its concept at different times.
        if state.needs_training or (state.has_missed_entries and not self._concepts.is_consistent(watch)):
            watch = self._concepts.request_training(watch, state.collection.active.number)
        if state.needs_scan:
            watch = self._start_scan(state.copy_with(watch=watch))
        else:
            cursors = {side: self._queue_changes(state, side) for side in state.changed_sides}
            watch = watch.copy_with(cursors=watch.cursors | cursors)
        if watch.scan and self._can_advance_scan(watch):
            watch = watch.copy_with(scan=self._advance_scan(state, watch.scan))
        self._watches.save_watch(watch)

    def _start_scan(self, state: WatchState) -> WatchRecord:
        """Return the watch with its cursors at the present revisions, and a scan for everything before them."""
        self._queue.delete_failures(state.watch.uid)
        cursors = {
            side: Cursor(
                generation=collection.active.number, revision=collection.revision, content_revision=collection.revision
            )
            for side, collection in state.sides.items()
        }
        side = state.scan_side if state.can_check else None
        scan = Scan(side=side, remaining=state.sides[side].ready if side else 0)
        return state.watch.copy_with(cursors=cursors, scan=scan, version=state.watch.version + 1)

    def _queue_changes(self, state: WatchState, side: Side) -> Cursor:
        """Queue one page of the entries after the cursor of `side`, and return the new cursor."""
        cursor, fields = state.watch.cursors[side], ["id", "revision", "content_revision"]
        query = build_change_query(state, side, cursor)
        entries = self._database.entries.find(query, fields, sort=["revision"], limit=PAGE_SIZE).to_list()
        if len(entries) < PAGE_SIZE:
            revision = state.sides[side].revision
            next_cursor = cursor.copy_with(revision=revision, content_revision=revision)
        else:
            next_cursor = cursor.copy_with(revision=entries[-1]["revision"])
            entries += self._database.entries.find(query | {"revision": next_cursor.revision}, fields)
        # Only a filter can make a change of metadata alter the result.
        ids = dict.fromkeys(
            entry["id"]
            for entry in entries
            if state.watch.has_filter or entry.get("content_revision", 0) > cursor.content_revision
        )
        self._queue.enqueue_tasks(state.watch.uid, side, ids, "change")
        return next_cursor

    def _advance_scan(self, state: WatchState, scan: Scan) -> Scan | None:
        """Queue the next page of `scan`, and return its new position, or None if it is complete."""
        uid = state.watch.uid
        if not scan.has_read_matches:
            query: Document = {"watch": uid, "image_id": {"$gt": scan.after}}
            matches = self._database.matches.find(query, ["image_id"], sort=["image_id"], limit=PAGE_SIZE).to_list()
            self._queue.enqueue_tasks(uid, "image", dict.fromkeys(match["image_id"] for match in matches), "scan")
            if len(matches) == PAGE_SIZE:
                return scan.copy_with(after=matches[-1]["image_id"])
            scan = scan.copy_with(has_read_matches=True, after="")
        if scan.side is None:
            return None
        query = {"collection": state.sides[scan.side].uid, "id": {"$gt": scan.after}}
        images = self._database.images.find(query, ["id", "live.token"], sort=["id"], limit=PAGE_SIZE).to_list()
        self._queue.enqueue_tasks(uid, scan.side, [image["id"] for image in images if "live" in image], "scan")
        if len(images) < PAGE_SIZE:
            return None
        return scan.copy_with(after=images[-1]["id"], remaining=max(scan.remaining - PAGE_SIZE, 0))
