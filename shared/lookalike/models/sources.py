"""The schemas of directory and S3 sources."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import ConfigDict, Field, StringConstraints, model_validator

from lookalike.models.base import Request, Response, Text
from lookalike.models.jobs import Job


class SourceOptions(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"path": "/photos", "prune": True}]})

    path: Text | None = Field(None, description="A directory under LOOKALIKE_ALLOWED_PATHS.")
    url: Text | None = Field(None, description="`s3://bucket/prefix`, under LOOKALIKE_ALLOWED_S3_URLS.")
    id_prefix: Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f\x7f]*$", max_length=200)] = Field(
        "", description="An image's id is this, followed by its file's path within the source."
    )
    interval_s: Annotated[float, Field(gt=0, le=1e9)] | None = Field(
        300, description="The time from the end of one scan to the next. If null, scans run only on request."
    )
    prune: bool = Field(False, description="Delete the images whose files are gone.")

    @model_validator(mode="after")
    def _require_one_location(self) -> Self:
        if (self.url is None) == (self.path is None):
            raise ValueError("give either `path` or `url`")
        return self


class Source(Response):
    name: str
    path: str | None = None
    url: str | None = None
    id_prefix: str
    interval_s: float | None
    prune: bool
    next_scan_at: datetime | None = Field(None, description="Null during a scan, and without `interval_s`.")
    running_scan: Job | None = None
    last_scan: Job | None = Field(None, description="The latest finished scan.")


class SourcePage(Response):
    sources: list[Source]
    next: str | None = Field(description="Pass it as `after` for the next page; null on the last.")


class SourceQuery(Request):
    after: Text | None = Field(None, description="Start after this name.")
    limit: int = Field(100, ge=1)


class ScanOptions(Request):
    confirm_prune: int = Field(
        0, ge=0, le=2**53, description="Prune up to this many images, even if they are most or all of the source."
    )
