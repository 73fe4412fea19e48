"""The schemas of watches and their matches."""

from datetime import datetime
from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from lookalike.models.base import CollectionName, ImageId, JsonObject, Method, Request, Response, Text
from lookalike.models.search import BoxedLabel, PixelBox, QueryText

type MatchStatus = Literal["unreviewed", "confirmed", "rejected"]


class ConceptQuery(Request):
    """A concept, given by `text`, by `positive` images, or by both."""

    text: QueryText | None = None
    positive: list[ImageId | BoxedLabel] = Field([], fail_fast=True)
    negative: list[ImageId | BoxedLabel] = Field([], fail_fast=True)
    filter: JsonObject | None = Field(None, description="Only images that pass this filter can match.")
    method: Method | None = Field(None, description="By default, the first of the collection's `methods`.")
    min_score: float | None = Field(None, ge=0, le=1, description="By default, it is chosen from the labels.")


class WatchDefinition(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"query": {"positive": ["shoes/red.jpg"]}}]})

    reference_collection: CollectionName | None = Field(None, description="Match copies of this collection's images.")
    query: ConceptQuery | None = Field(None, description="Match this concept.")
    set_metadata: JsonObject | None = Field(None, description="A JSON merge patch for each matched image.")

    @model_validator(mode="after")
    def _require_one_target(self) -> Self:
        if (self.reference_collection is None) == (self.query is None):
            raise ValueError("give either `reference_collection` or `query`")
        return self


class WatchCounts(Response):
    pending: int = Field(0, description="An estimate of the remaining checks. It is 0 only when none remains.")
    unreviewed: int = 0
    confirmed: int = 0
    rejected: int = 0
    failed: int = Field(0, description="The images and references that could not be checked.")


class WatchFailure(Response):
    id: str
    is_reference: bool
    error: str


class Watch(Response):
    name: str
    collection: str
    reference_collection: str | None = None
    query: JsonObject | None = Field(None, description="The `query` that was sent.")
    set_metadata: JsonObject | None = None
    method: Method | str
    min_score: float | None = Field(None, description="The threshold in use, once the concept has been trained.")
    counts: WatchCounts
    error: str | None = Field(None, description="Why the watch is not checking images, or could not be retrained.")
    failures: list[WatchFailure] = Field([], description="The first 100. Send the same PUT again to retry them.")
    skipped: list[str] = Field([], description="Deleted labels whose features do not fit the present descriptors.")
    created_at: datetime


class WatchPage(Response):
    watches: list[Watch]
    next: str | None = Field(description="Pass it as `after` for the next page; null on the last.")


class WatchPageQuery(Request):
    after: Text | None = Field(None, description="The `next` of the previous page.")
    limit: int = Field(100, ge=1)


class WatchMatchQuery(WatchPageQuery):
    status: MatchStatus | None = None


class WatchMatch(Response):
    """For a copy, the geometry is that of a `copies` result, with the image as the example."""

    id: str
    image_id: str
    reference_id: str | None = Field(None, description="Null in a concept watch, as are the other reference fields.")
    score: float
    status: MatchStatus | str
    created_at: datetime
    metadata: JsonObject
    metadata_error: str | None = Field(None, description="Why `set_metadata` was not applied.")
    thumbnail: str = Field(description="A signed, expiring URL of `frame` that needs no key.")
    frame: int
    width: int
    height: int
    reference_metadata: JsonObject | None = None
    reference_thumbnail: str | None = None
    reference_frame: int | None = None
    reference_width: int | None = None
    reference_height: int | None = None
    box: PixelBox = Field(description="The region that matched: in the reference, or for a concept in the image.")
    polygon: list[tuple[float, float]] | None = Field(None, description="The shared area, in the reference.")
    overlap: float | None = Field(None, description="The fraction of the reference that the image shows.")
    angle: float | None = Field(None, description="Degrees anticlockwise that the image is turned.")
    scale: float | None = Field(None, description="The image's pixels for each pixel of the reference.")
    mirrored: bool | None = Field(None, description="The image was flipped left to right, then turned.")
    transform: list[list[float]] | None = Field(
        None, description="The 3 × 3 homography from the image's pixels to the reference's."
    )


class WatchMatchPage(Response):
    matches: list[WatchMatch]
    next: str | None = Field(description="Pass it as `after` for the next page; null on the last.")


class Verdict(Request):
    status: MatchStatus = Field(description="`unreviewed` withdraws a verdict.")
