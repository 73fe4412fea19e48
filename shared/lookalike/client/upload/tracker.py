"""Progress counting for `Client.add`, and polling of its jobs until each image is searchable or has failed."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import BaseModel

from lookalike.client.connection import Connection
from lookalike.client.polling import PollingBackoff, get_job, is_job_finished, wait_for_job
from lookalike.client.upload.batches import PreparedUpdate, ReportField, UpdateResult
from lookalike.client.upload.change_detection import PreparedUpload
from lookalike.client.upload.items import CollectedItems, create_job_error
from lookalike.client.upload.lookup import look_up_images
from lookalike.models import Counts, Image, Job, JobError


class Plan(BaseModel):
    """The ids that a dry run would send."""

    add: list[str] = []
    replace: list[str] = []
    update: list[str] = []
    """Only their metadata would change."""
    recheck: list[str] = []
    """The server would check whether the content of their URLs has changed."""


class Report(BaseModel):
    """The result of `Client.add`. Each image is counted in one of the first five fields, or only in `renamed`."""

    added: int = 0
    """Sent, and now searchable."""
    queued: int = 0
    """Stored on the server, and not yet indexed when `add` returned."""
    updated: int = 0
    """Only the metadata changed."""
    unchanged: int = 0
    failed: list[JobError] = []
    conflicts: list[str] = []
    """The ids in `failed` that hold a different image from another origin, which was kept."""
    failed_replacements: list[str] = []
    """The ids in `failed` whose previous image is still searchable."""
    alternate_ids: dict[str, str] = {}
    """The id under which `keep_both` stored each conflicting image, by its original id."""
    replaced: int = 0
    """The number of uploads that replaced an image with the same id."""
    ignored: list[str] = []
    """Files in the directories and archives that are not images."""
    jobs: list[str] = []
    renamed: dict[str, str] = {}
    """The new id of each image whose file was renamed or moved, by its previous id."""
    deleted: list[str] = []
    """The ids that `prune` deleted."""
    skipped_deletions: list[str] = []
    """The ids that `prune` did not delete because they were modified during the run."""
    prune_refusal: str | None = None
    """Why `prune` deleted nothing."""
    plan: Plan | None = None
    """Set by `dry_run`, in which case every field describes what would happen."""


@dataclass(frozen=True, slots=True)
class Progress:
    """The image counts of a running `Client.add`."""

    total: int
    sent: int
    finished: int


class UploadTracker:
    """Accumulates upload results in `report`, and passes each change to `on_progress`."""

    def __init__(
        self,
        connection: Connection,
        collection: str,
        collected: CollectedItems,
        on_progress: Callable[[Progress], object] | None,
    ) -> None:
        self.report = Report(failed=collected.failed, ignored=collected.ignored)
        self._total_count = len(collected.items) + len(collected.failed)
        self._connection, self._collection, self._on_progress = connection, collection, on_progress
        self._running_jobs: deque[Job] = deque()
        self._resumed_ids: list[str] = []
        self._replaced_ids: set[str] = set()
        self._searchable_ids: set[str] = set()
        self._report_fields_by_job: dict[str, ReportField | None] = {}
        self._changed_url_count = 0
        self.renamed_ids: set[str] = set()

    def record_renames(self, new_ids: dict[str, str]) -> None:
        """Record the `new_ids` of renamed images, which are by previous id."""
        self.report.renamed |= new_ids
        self.renamed_ids.update(new_ids.values())

    def record_recheck(self, image: Image) -> None:
        """Record that a recheck of the `ready` `image` is being sent."""
        self._searchable_ids.add(image.id)

    def record_planned_change(self, plan: Plan, change: PreparedUpload | PreparedUpdate) -> None:
        """Add `change`, which a dry run does not send, to `plan`, and count it."""
        id = change.details.id
        if isinstance(change, PreparedUpload):
            (plan.replace if id in self._replaced_ids else plan.add).append(self.report.alternate_ids.get(id, id))
            self.report.added += 1
            return
        self._add_to_report(change.report_field, 1)
        if change.report_field == "updated":
            plan.update.append(id)
        if change.details.recheck:
            plan.recheck.append(id)

    def record_replacement(self, image: Image) -> None:
        """Record that a replacement for `image` is being sent."""
        self._replaced_ids.add(image.id)
        if image.thumbnail:
            self._searchable_ids.add(image.id)

    def record_result(self, outcome: Job | UpdateResult | JobError) -> None:
        """Count `outcome`."""
        match outcome:
            case JobError():
                self.report.failed.append(outcome)
            case Job():
                self._track_job(outcome)
            case UpdateResult(job=job):
                self._add_to_report(outcome.report_field, outcome.image_count)
                if job.counts != Counts():
                    self._report_fields_by_job[job.id] = outcome.report_field
                    self._track_job(job)
        self._report_progress()

    def _track_job(self, job: Job) -> None:
        self.report.jobs.append(job.id)
        self._running_jobs.append(job)
        self._apply_count_delta(Counts(), job)

    def _add_to_report(self, report_field: ReportField | None, image_count: int) -> None:
        if report_field:
            setattr(self.report, report_field, getattr(self.report, report_field) + image_count)

    def record_existing_image(self, image: Image) -> None:
        """Count an `image` whose content is already stored. It may still be queued by an interrupted `add`."""
        if image.status == "ready":
            self.report.unchanged += image.id not in self.renamed_ids
        else:
            self.report.queued += 1
            self._resumed_ids.append(image.id)
        self._report_progress()

    def poll_jobs(self) -> None:
        """Poll the running jobs up to the first unfinished one. Jobs finish approximately in submission order."""
        while self._running_jobs:
            self._update_oldest_job(get_job(self._connection, self._running_jobs[0].id))
            if not is_job_finished(self._running_jobs[0]):
                return
            self._record_job_errors(self._running_jobs.popleft())

    def wait_until_indexed(self, timeout_s: float | None) -> None:
        """Poll until no image is queued. Raises UnavailableError after `timeout_s`."""
        backoff = PollingBackoff(timeout_s)
        self._resumed_ids.sort()
        while self._poll_resumed_images():
            backoff.wait_for_next_poll()
        while self._running_jobs:
            wait_for_job(self._connection, self._running_jobs[0], backoff, self._update_oldest_job)
            self._record_job_errors(self._running_jobs.popleft())

    def build_report(self) -> Report:
        """Finalize and return the report. Unfinished jobs contribute their last known counts."""
        while self._running_jobs:
            self._record_job_errors(self._running_jobs.popleft())
        report = self.report
        report.failed.sort(key=lambda error: error.id)
        failed_ids = {error.id for error in report.failed}
        report.conflicts = [error.id for error in report.failed if error.conflict]
        report.failed_replacements = sorted((failed_ids & self._searchable_ids).difference(report.conflicts))
        report.replaced = len(self._replaced_ids - failed_ids) + self._changed_url_count
        report.alternate_ids = {
            original_id: alternate_id
            for original_id, alternate_id in report.alternate_ids.items()
            if failed_ids.isdisjoint((original_id, alternate_id))
        }
        self._report_progress()
        return self.report

    def _poll_resumed_images(self) -> bool:
        """Count the resumed images that have left the queue, and return whether any is still queued."""
        completed_count = 0
        for id, image in look_up_images(self._connection, self._collection, self._resumed_ids):
            if image and image.status == "queued":
                break
            completed_count += 1
            self.report.queued -= 1
            if image and image.replacement_error:
                self._searchable_ids.add(id)
                self.report.failed.append(create_job_error(id, image.replacement_error))
            elif image and image.status == "ready":
                self.report.added += id not in self.renamed_ids
            else:
                reason = (image.error or f"The image has the status {image.status!r}.") if image else None
                self.report.failed.append(create_job_error(id, reason or "The image was deleted while queued."))
        del self._resumed_ids[:completed_count]
        self._report_progress()
        return bool(self._resumed_ids)

    def _update_oldest_job(self, job: Job) -> None:
        """Replace the oldest running job with its newer state `job`, and update the counts."""
        self._apply_count_delta(self._running_jobs[0].counts, job)
        self._running_jobs[0] = job
        self._report_progress()

    def _apply_count_delta(self, previous_counts: Counts, job: Job) -> None:
        """Add the difference between the counts of `job` and its `previous_counts` to the report."""
        ready_delta, queued_delta = job.counts.ready - previous_counts.ready, job.counts.queued - previous_counts.queued
        self.report.added += ready_delta
        self.report.queued += queued_delta
        if job.id in self._report_fields_by_job:
            # An image whose URL is unchanged leaves the job, and so returns to its report field.
            failed_delta = job.counts.failed - previous_counts.failed
            self._add_to_report(self._report_fields_by_job[job.id], -(ready_delta + queued_delta + failed_delta))
            self._changed_url_count += ready_delta

    def _record_job_errors(self, job: Job) -> None:
        """Add the errors of `job` to the report, with one summary entry for those that the server omitted."""
        self.report.failed += job.errors
        if (omitted_count := job.counts.failed - len(job.errors)) > 0:
            self.report.failed.append(
                create_job_error(f"({omitted_count:,} more)", "List the failed images to see their reasons.")
            )

    def _report_progress(self) -> None:
        """Pass the current counts to the progress callback, if there is one."""
        if self._on_progress:
            report = self.report
            finished_count = report.added + report.updated + report.unchanged + len(report.failed)
            sent_count = finished_count + report.queued
            self._on_progress(
                Progress(max(self._total_count - len(report.renamed), sent_count), sent_count, finished_count)
            )
