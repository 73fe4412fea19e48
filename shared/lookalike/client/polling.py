"""Polling of the server's background jobs."""

import time
from collections.abc import Callable

from lookalike.client.connection import Connection
from lookalike.client.validation import encode_id, validate_duration
from lookalike.errors import LookalikeError, UnavailableError
from lookalike.models import Job


class JobFailedError(LookalikeError):
    """A reindex or duplicates job failed and changed nothing. `job.errors` lists the images that caused it."""

    code, title = "job-failed", "The job failed"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        return f"The {self.job.kind} job {self.job.id} failed: {self.job.error}"


def check_job(job: Job | None) -> None:
    """Raise JobFailedError if `job` has an `error`."""
    if job and job.error:
        raise JobFailedError(job)


def is_job_finished(job: Job) -> bool:
    """Return whether `job` has ended. For a `status` that this version does not know, `finished_at` decides."""
    return job.status == "finished" or (job.status != "running" and job.finished_at is not None)


class PollingBackoff:
    """A polling interval that grows with the elapsed time: low latency for short jobs, low load for long ones."""

    def __init__(self, timeout_s: float | None) -> None:
        self._timeout_s, self._start_time = timeout_s and validate_duration(timeout_s), time.monotonic()

    def wait_for_next_poll(self) -> None:
        """Sleep for the current interval. Raises UnavailableError if the timeout has expired."""
        elapsed_s = time.monotonic() - self._start_time
        if self._timeout_s is not None and elapsed_s >= self._timeout_s:
            raise UnavailableError(
                f"The job is not finished after timeout_s={self._timeout_s:g}. The server continues to process it: "
                "wait again, or see its backlog with `lookalike status`."
            )
        time.sleep(min(0.03 + elapsed_s / 20, 1))


def get_job(connection: Connection, id: str) -> Job:
    """Fetch the current state of the job `id`."""
    return connection.request_model(Job, "GET", f"/v1/jobs/{encode_id(id)}")


def wait_for_job(
    connection: Connection, job: Job, backoff: PollingBackoff, on_progress: Callable[[Job], object] | None = None
) -> Job:
    """Poll `job` until it finishes, and return it. `on_progress` receives the job after each poll."""
    while True:
        if not is_job_finished(job):
            job = get_job(connection, job.id)
        if on_progress:
            on_progress(job)
        if is_job_finished(job):
            check_job(job)
            return job
        backoff.wait_for_next_poll()
