"""The schemas of jobs."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from lookalike.models.base import Response
from lookalike.models.collections import Counts


class JobError(Response):
    id: str
    error: str
    conflict: bool = Field(False, description="The id holds a different image from another origin, which was kept.")


class ScanSummary(Response):
    source: str
    files: int = Field(0, description="The files in the listing.")
    added: int = 0
    changed: int = 0
    renamed: int = 0
    pruned: int = 0
    missing: int = Field(0, description="Files that are gone, but were not pruned.")
    confirmable: int = Field(0, description="If not 0, the `confirm_prune` that overrides this scan's `error`.")
    deferred: int = Field(0, description="Files that changed during the scan, and are left for the next one.")


class Job(Response):
    id: str
    collection: str
    kind: Literal["ingest", "duplicates", "reindex", "scan"] | str
    status: Literal["running", "finished"] | str
    error: str | None = Field(
        None, description="Why a reindex or duplicates job failed and changed nothing, or why a scan pruned nothing."
    )
    scan: ScanSummary | None = Field(None, description="Set for a scan.")
    counts: Counts
    errors: list[JobError] = Field(description="The first 1,000.")
    created_at: datetime
    finished_at: datetime | None = None
