"""The schemas of the deployment's status."""

from pydantic import Field

from lookalike.models.base import Request, Response
from lookalike.models.collections import Collection


class Worker(Response):
    service: str
    name: str
    index_lag: int | None = Field(None, description="Revisions that a query replica has yet to apply.")


class Backlog(Response):
    stage: str
    waiting: int
    oldest_s: float


class Status(Response):
    version: str
    ready: bool
    workers: list[Worker]
    backlog: list[Backlog]
    collections: list[Collection]
    collection_count: int | None = Field(None, description="The number of collections, including those past `limit`.")


class StatusQuery(Request):
    limit: int | None = Field(None, ge=0, description="The maximum length of `collections`. All if omitted.")
