"""Progress and job reports on standard error: progress bars on a terminal, and periodic log lines otherwise."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import typer

from lookalike.cli.output import format_count, print_json, print_stderr, print_stdout
from lookalike.errors import NotFoundError

if TYPE_CHECKING:
    from rich.progress import TaskID

    from lookalike.client import Client
    from lookalike.models import Job, JobError

_LOG_INTERVAL_S = 10


@contextmanager
def show_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a callback that takes a progress bar's label, its completed count and its total count."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    display = Progress(*columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False)
    task_ids: dict[str, TaskID] = {}
    last_log_times: dict[str, float] = {}

    def update_progress(label: str, completed_count: int, total_count: int) -> None:
        if console.is_terminal:
            if label not in task_ids:
                task_ids[label] = display.add_task(label, completed=completed_count)
            display.update(task_ids[label], completed=completed_count, total=total_count)
        elif time.monotonic() - last_log_times.setdefault(label, time.monotonic()) > _LOG_INTERVAL_S:
            last_log_times[label] = time.monotonic()
            print_stderr(f"{label}: {completed_count:,} of {total_count:,}")

    if console.is_terminal:
        with display:
            yield update_progress
    else:
        yield update_progress


def wait_with_progress(client: Client, job: Job, label: str) -> Job:
    """Wait for `job` and return it, even if it failed. The caller reports its `error`."""
    from lookalike.client import JobFailedError

    with show_progress() as update_progress:

        def report_progress(current_job: Job) -> None:
            completed_count = current_job.counts.ready + current_job.counts.failed
            update_progress(label, completed_count, completed_count + current_job.counts.queued)

        try:
            return client.wait(job, progress=report_progress)
        except JobFailedError as error:
            return error.job


def print_failure(error: JobError, is_replacement: bool) -> None:
    """Print `error` to standard error as a conflict, a failed replacement or a failed image."""
    if error.conflict:
        print_stderr(f"Conflict: {error.id}: {error.error}")
    elif is_replacement:
        print_stderr(f"Replacement failed, and the previous image is still searchable: {error.id}: {error.error}")
    else:
        print_stderr(f"Failed: {error.id}: {error.error}")


def report_job(client: Client, job: Job, as_json: bool) -> None:
    """Print the errors and counts of `job`. The exit code is 1 if the job or any image failed."""
    from lookalike.client.polling import check_job

    if as_json:
        print_json(job)
    else:
        replacement_ids = set()
        if job.kind == "ingest" and job.errors:
            with suppress(NotFoundError):  # A job can outlive its collection.
                replacement_ids = {image.id for image in client.images(job.collection, replacement_failed=True)}
        for error in job.errors:
            print_failure(error, error.id in replacement_ids)
    check_job(job)
    if not as_json:
        counts = job.counts
        print_stdout(
            f"Job {job.id} ({job.kind}, {job.collection}) is {job.status}: "
            f"{format_count(counts.ready, 'image')} ready, {counts.queued:,} queued, {counts.failed:,} failed."
        )
    if job.counts.failed:
        raise typer.Exit(1)
