"""The schemas of collections."""

from typing import Annotated, Literal

from pydantic import Field

from lookalike.models.base import DescriptorName, Method, Request, Response, Text

type TextModel = Literal["clip", "siglip2"]
type Detail = Literal["normal", "high"]


class CollectionOptions(Request):
    descriptors: Annotated[list[DescriptorName], Field(min_length=1)] | None = Field(
        None, description="All if omitted. The `copies` method needs `regions`, and text needs `semantic`."
    )
    model: TextModel | None = Field(
        None,
        description="The model of the `semantic` descriptor, which this option adds unless `descriptors` is given. "
        "`clip`, the default, reads English. `siglip2` is multilingual and more accurate, at four times the cost.",
    )
    detail: Detail | None = Field(None, description="`high` also indexes tiles, for small objects in large scans.")


class Counts(Response):
    queued: int = Field(0, description="All unfinished work.")
    ready: int = 0
    failed: int = 0


class Collection(Response):
    name: str
    descriptors: list[DescriptorName | str]
    model: TextModel | str | None = Field(None, description="Null if the collection cannot be searched by text.")
    methods: list[Method | str] = Field([], description="The methods that it supports, the default first.")
    detail: Detail | str
    generation: int
    reindexing: bool
    counts: Counts
    failed_replacements: int = Field(0, description="The number of `ready` images that have a `replacement_error`.")


class Collections(Response):
    collections: list[Collection]
    next: str | None = Field(None, description="Pass it as `after` for the next page; null on the last.")


class CollectionQuery(Request):
    prefix: Text | None = Field(None, description="List only the names that start with it.")
    after: Text | None = Field(None, description="The `next` of the previous page, or any name.")
    limit: int | None = Field(None, ge=1, description="The size of the page. If omitted, the list is complete.")
