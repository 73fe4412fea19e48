"""Periodic recovery and cleanup. Every step is idempotent, so each ingest replica runs its own reconciler."""

from collections.abc import Iterator, Mapping
from itertools import islice

from lookalike.domain.records import Stage
from lookalike.ingestion.reindexing import ReindexService
from lookalike.messaging.broker import Broker, WakeupQueue
from lookalike.runtime.periodic import start_periodic
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.base import FileStore
from lookalike.storage.garbage_collection import GarbageCollector

QUEUES_BY_STAGE: Mapping[Stage, WakeupQueue] = {
    "fetch": "fetch",
    "unpack": "unpack",
    "scan": "scan",
    "extract": "extract",
    "reindex": "extract",
    "deliver": "deliver",
    "duplicates": "duplicates",
}
JOB_BATCH_SIZE = 50
SWEEPS_PER_PURGE = 30
"""Expired data is purged once per this many `sweep_s` intervals."""


class Reconciler:
    """Resumes work that was interrupted by a lost message or a crashed worker."""

    def __init__(self, catalog: Catalog, broker: Broker) -> None:
        self._catalog, self._broker = catalog, broker
        self._reindexing = ReindexService(catalog)
        self._running_job_ids: Iterator[str] = iter(())

    def notify_due_stages(self) -> None:
        """Notify the workers of each stage with due work, which covers lost messages, expired leases and retries."""
        for stage, queue in QUEUES_BY_STAGE.items():
            if self._catalog.leases[stage].has_due_work():
                self._broker.notify_workers(queue)

    def advance_jobs(self) -> None:
        """Check up to `JOB_BATCH_SIZE` running jobs for completion, and advance each running reindex by one step.

        Workers normally finish their own jobs. This covers a worker that crashed first, and deleted images.
        """
        job_ids = list(islice(self._running_job_ids, JOB_BATCH_SIZE))
        if len(job_ids) < JOB_BATCH_SIZE:
            self._running_job_ids = self._catalog.jobs.iterate_running_ids()
        for job_id in job_ids:
            self._catalog.jobs.finish_if_complete(job_id)
        for collection in self._catalog.collections.list_reindexing():
            self._reindexing.advance_reindex(collection)


def start_reconciler(settings: Settings, catalog: Catalog, files: FileStore, broker: Broker) -> None:
    """Start each periodic step in its own thread, so that a large deletion does not delay the other steps."""
    reconciler, collector = Reconciler(catalog, broker), GarbageCollector(catalog, files)
    for step in (
        reconciler.notify_due_stages,
        reconciler.advance_jobs,
        collector.process_deletion_queue,
        collector.purge_collections,
    ):
        start_periodic(step, settings.sweep_s)
    start_periodic(collector.purge_expired_data, SWEEPS_PER_PURGE * settings.sweep_s)
