"""Leases a batch of one watch's tasks, checks them against the latest indexes, and commits the findings."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from cachetools import LRUCache

from lookalike.domain.filters import parse_filter
from lookalike.domain.records import Document
from lookalike.domain.watches import Finding, WatchState
from lookalike.ingestion.watches.completion import MatchCompletionService
from lookalike.ranking.corpus import Concept
from lookalike.runtime.logging import log
from lookalike.runtime.metrics import measure_duration
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.database import OUTAGE_ERRORS
from lookalike.storage.leases import Lease
from lookalike_query.copies.stored import StoredCopyFinder
from lookalike_query.index.base import IndexView
from lookalike_query.replication.replica import Replica
from lookalike_query.search.method_index import MethodIndex
from lookalike_query.search.query_images import QueryImageLoader
from lookalike_query.watches.checks import CopyChecker, score_concept
from lookalike_query.watches.preparation import TrainingPreparer

BATCH_SIZE = 100
MAX_BATCH_DURATION_S = 2.5
"""A batch stops after this duration and releases its remaining tasks, so that other watches are not starved."""
MAX_BATCH_FINDINGS = 1000
"""A batch also stops at this many findings, which bounds the size of its transactions."""
STALE_RETRY_DELAY_S = 0.25
CONCEPT_CACHE_BYTES = 128_000_000


class WatchWorker:
    """Processes the `watch` stage. Not thread-safe."""

    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        replica: Replica,
        image_loader: QueryImageLoader,
        finder: StoredCopyFinder,
    ) -> None:
        self._settings, self._catalog, self._replica, self._finder = settings, catalog, replica, finder
        self._queue = catalog.watch_tasks
        self._completion = MatchCompletionService(settings, catalog)
        self._preparer = TrainingPreparer(catalog, image_loader)
        self._concepts: LRUCache[tuple[str, int | None], Concept] = LRUCache(
            CONCEPT_CACHE_BYTES, lambda concept: sum(array.nbytes for array in concept.values()) + 1000
        )

    def process_batch(self) -> bool:
        """Process one lease. Return False if no task is due."""
        if (lease := self._queue.acquire_lease(BATCH_SIZE, split_backlog=True)) is None:
            return False
        with self._queue.keep_alive(lease):
            try:
                self._process_lease(lease)
            except OUTAGE_ERRORS:
                raise
            except Exception:
                # The attempt stays counted, so each task is leased alone until it succeeds or fails for good.
                log.exception("a check failed", ids=[task["id"] for task in lease.documents])
                self._queue.postpone_lease(lease, self._settings.retry_delay_s)
        return True

    def _process_lease(self, lease: Lease) -> None:
        """Complete what it can of `lease`, and release the rest."""
        if (state := self._catalog.watches.find_state(lease.collection)) is None:
            self._queue.complete_tasks(lease)
            return
        with ExitStack() as pins:
            for collection in state.sides.values():
                pins.enter_context(self._replica.pin_collection(collection.uid))
            self._process_tasks(lease, state)

    def _process_tasks(self, lease: Lease, state: WatchState) -> None:
        if concept_tasks := [task for task in lease.documents if task["kind"] == "concept"]:
            if len(lease.documents) > 1:
                # A model that is unavailable must not delay the other tasks.
                self._queue.release_lease(
                    replace(lease, documents=[t for t in lease.documents if t["kind"] != "concept"])
                )
            self._prepare_training(replace(lease, documents=concept_tasks), state)
        elif not state.can_check:
            # Every image is scanned once the watch can check again.
            self._completion.commit_findings(lease, state.watch.version, None)
        elif lease.attempt_count > self._settings.max_attempts:
            self._completion.commit_findings(lease, state.watch.version, None, self._describe_failure())
        elif (result := self._check_tasks(state, lease.documents)) is not None:
            checked_tasks, findings = result
            self._completion.commit_findings(replace(lease, documents=checked_tasks), state.watch.version, findings)
            self._queue.release_lease(lease)
            return
        self._queue.release_lease(lease, STALE_RETRY_DELAY_S)

    def _describe_failure(self) -> str:
        return (
            f"The check failed, crashed or timed out {self._settings.max_attempts} times (LOOKALIKE_MAX_ATTEMPTS). "
            "The watch service's log has the cause."
        )

    def _open_views(self, state: WatchState) -> list[IndexView] | None:
        """Return the views of the watched and the reference collection, or None if a reindex has ended meanwhile.

        `state` was read after the tasks were leased, so the views include the changes that queued them.
        """
        views = {}
        for collection in state.sides.values():
            synchronizer = self._replica.get_synchronizer(collection.uid)
            if synchronizer.generation.number != collection.active.number:
                return None
            views[collection.uid] = synchronizer.view
        return [views[collection.uid] for collection in state.sides.values()]

    def _prepare_training(self, lease: Lease, state: WatchState) -> None:
        watch, concepts = state.watch, self._catalog.concepts
        if not watch.is_training or state.needs_training:
            self._queue.complete_tasks(lease)
        elif state.descriptor_error or lease.attempt_count > self._settings.max_attempts:
            concepts.fail_training(lease, watch.training_version, state.descriptor_error or self._describe_failure())
        elif views := self._open_views(state):
            self._preparer.prepare_job(lease, state, MethodIndex(views[0], watch.method))

    def _check_tasks(self, state: WatchState, tasks: list[Document]) -> tuple[list[Document], list[Finding]] | None:
        """Return the first of `tasks`, as many as time allows, with their findings. Return None if `state` is stale."""
        if (views := self._open_views(state)) is None:
            return None
        if not state.watch.is_concept:
            checker = CopyChecker(self._finder, views[0], views[1], not state.watch.has_foreign_reference)
            return self._run_checks(tasks, partial(checker.check_task, timeout_s=self._settings.picture_timeout_s))
        if (concept := self._load_concept(state)) is None:
            return None
        index, watch = MethodIndex(views[0], state.watch.method), state.watch
        image_ids = [task["id"] for task in tasks if task["kind"] == "image"]
        with measure_duration("stage", "watch"):
            findings = score_concept(index, concept, watch.min_score or 0, image_ids)
        if findings and watch.has_filter:
            filter_tree = parse_filter(watch.parse_query().filter or {})
            ids = self._catalog.matches.select_filtered_ids(watch, [item.image_id for item in findings], filter_tree)
            findings = [finding for finding in findings if finding.image_id in ids]
        return tasks, findings

    @staticmethod
    def _run_checks(
        tasks: Sequence[Document], check_task: Callable[[Document], list[Finding]]
    ) -> tuple[list[Document], list[Finding]]:
        checked_tasks, findings, deadline = [], [], time.monotonic() + MAX_BATCH_DURATION_S
        for task in tasks:
            with measure_duration("stage", "watch"):
                findings += check_task(task)
            checked_tasks.append(task)
            if time.monotonic() > deadline or len(findings) >= MAX_BATCH_FINDINGS:
                break
        return checked_tasks, findings

    def _load_concept(self, state: WatchState) -> Concept | None:
        key = (state.watch.uid, state.watch.concept_version)
        if key not in self._concepts and (concept := self._catalog.concepts.find_concept(state.watch)) is not None:
            self._concepts[key] = concept
        return self._concepts.get(key)
