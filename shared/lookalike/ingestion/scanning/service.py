"""The use cases of sources: defining one, scheduling its scans, and running a leased scan."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

from lookalike.domain.records import generate_id
from lookalike.domain.sources import SourceRecord
from lookalike.domain.urls import strip_credentials
from lookalike.errors import BusyError, ForbiddenError, InvalidError
from lookalike.ingestion.scanning.scan import Scan
from lookalike.ingestion.scanning.workspace import Workspace
from lookalike.ingestion.scanning.writer import ScanWriter
from lookalike.ingestion.submission import SubmissionService
from lookalike.messaging.broker import Broker
from lookalike.models import Job, SourceOptions
from lookalike.settings import Settings
from lookalike.storage.catalog import Catalog
from lookalike.storage.files.base import FileStore
from lookalike.storage.leases import Lease
from lookalike.storage.locations.base import LocationError
from lookalike.storage.locations.factory import open_location
from lookalike.storage.repositories.sources import LeaseLostError, ScanJob

READ_THREAD_COUNT = 4
BACKLOG_DELAY_S = 60
"""How long a scan waits after it has filled the backlog."""


class SourceService:
    """Creates and scans sources."""

    def __init__(
        self, settings: Settings, catalog: Catalog, files: FileStore, broker: Broker, submissions: SubmissionService
    ) -> None:
        self._settings, self._catalog, self._files, self._broker = settings, catalog, files, broker
        self._submissions = submissions

    def put_source(self, uid: str, name: str, options: SourceOptions) -> SourceRecord:
        """Create or update the source `name` of the collection `uid`. Raises ForbiddenError or InvalidError."""
        if strip_credentials(options.id_prefix) != options.id_prefix:
            raise InvalidError("`id_prefix` contains a URL's credentials, which searches would reveal.")
        source = SourceRecord(uid=generate_id(), collection=uid, name=name, **options.model_dump())
        open_location(source, self._settings)
        self._catalog.sources.put_source(source, self._settings.max_sources)
        self._broker.notify_workers("scan")
        return self._catalog.sources.get_source(uid, name)

    def request_scan(self, source: SourceRecord, confirm_prune: int = 0) -> Job:
        """Queue a scan of `source` whose listing begins after this call, and return its job."""
        if confirm_prune and not source.prune:
            raise InvalidError(f"`confirm_prune` needs a source with `prune`, and {source.name!r} does not have it.")
        job_id = self._catalog.sources.request_scan(source, confirm_prune)
        self._broker.notify_workers("scan")
        return self._catalog.jobs.get_job(job_id)

    def schedule_scans(self) -> None:
        """Queue a scan of each source whose interval has elapsed."""
        for source in self._catalog.sources.iterate_due_sources():
            self._catalog.sources.schedule_scan(source)
            self._broker.notify_workers("scan")

    def run_scan(self, lease: Lease) -> None:
        """Run the scan of `lease`. A failure of the source becomes the job's error, and the next scan retries."""
        with suppress(LeaseLostError):
            job = self._catalog.sources.start_scan(lease)
            try:
                totals, error = self._scan_source(job)
            except BusyError:
                self._catalog.leases["scan"].release_lease(lease, BACKLOG_DELAY_S)
                return
            except (LocationError, ForbiddenError, InvalidError) as failure:
                totals, error = {}, f"Nothing was pruned. {failure}"
            except sqlite3.OperationalError as failure:
                totals, error = {}, f"The scan cannot use the ingest service's temporary directory: {failure}."
            self._catalog.sources.end_scan(job, totals, error)

    def _scan_source(self, job: ScanJob) -> tuple[dict[str, int], str | None]:
        if job.lease.attempt_count > self._settings.max_attempts:
            return {}, "The worker terminated repeatedly during the scan (LOOKALIKE_MAX_ATTEMPTS). See the ingest log."
        writer = ScanWriter(self._settings, self._catalog, self._files, job)
        writer.check_backup()
        location = open_location(job.source, self._settings)
        with closing(Workspace()) as workspace, ThreadPoolExecutor(READ_THREAD_COUNT, "scan") as executor:
            on_submission = partial(self._handle_submission, job.source.collection)
            return Scan(
                self._settings, self._catalog, job, location, workspace, writer, executor, on_submission
            ).run_scan()

    def _handle_submission(self, uid: str) -> None:
        """Notify the extract workers. Raises BusyError if the backlog of the collection `uid` is full."""
        self._broker.notify_workers("extract")
        self._submissions.check_backlog(uid)
