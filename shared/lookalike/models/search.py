"""The schemas of searches and batches of searches."""

from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field, JsonValue, StringConstraints

from lookalike.models.base import (
    FieldName,
    FrameNumber,
    GroupValue,
    ImageId,
    JsonObject,
    Method,
    Problem,
    Request,
    Response,
    Text,
    Url,
)

MAX_TEXT_LENGTH = 2000
"""In characters. A model's own limit, in tokens, is usually lower."""
MAX_BATCH_QUERIES = 100
MAX_BATCH_RESULTS = 10_000
"""The sum of `limit` over the queries of one batch."""


def _check_text(text: str) -> str:
    if not text.strip():
        raise ValueError("the text is empty; describe the images to find, or omit it")
    return text


QueryText = Annotated[str, StringConstraints(max_length=MAX_TEXT_LENGTH), AfterValidator(_check_text)]


class Box(Request):
    """Pixels of the upright original."""

    x: float
    y: float
    width: float
    height: float


class BoxedLabel(Request):
    id: ImageId
    box: Box | None = None
    frame: FrameNumber | None = Field(None, description="The labeled page or frame, from 0. By default, the first.")


class Query(Request):
    """The example is an `id`, a `url`, a file, a `group` or just the `positive` ids. `text` may join or replace it."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"id": "shoes/red.jpg", "limit": 10}]})

    id: ImageId | None = None
    url: Url | None = None
    text: QueryText | None = Field(
        None, description="A description of the images to find, or of how they differ from the example."
    )
    box: Box | None = Field(None, description="Search by this part of the example.")
    frame: FrameNumber | None = Field(None, description="The example's page or frame, from 0. By default, the first.")
    method: Method | None = Field(None, description="By default, the first of the collection's `methods`.")
    positive: list[ImageId | BoxedLabel] = Field([], fail_fast=True)
    negative: list[ImageId | BoxedLabel] = Field([], fail_fast=True)
    exclude: list[ImageId] = Field([], fail_fast=True)
    filter: JsonObject | None = Field(None, examples=[{"brand": "acme", "price": {"lt": 80}}])
    group_by: Text | None = Field(None, description="Keep only the best image for each value of this field.")
    group: GroupValue | None = Field(
        None, description="A value of `group_by`. Its images are the example, and are left out of the results."
    )
    facets: list[FieldName] = Field(
        [], max_length=20, description="Count the values of these fields among the first 1,000 results."
    )
    limit: int = Field(20, ge=1)
    offset: int = Field(0, ge=0)
    min_score: float | None = None


def normalize_label(label: str | BoxedLabel) -> BoxedLabel:
    """Return `label`, which may be a bare id, as a `BoxedLabel`."""
    return BoxedLabel(id=label) if isinstance(label, str) else label


class PixelBox(Response):
    x: int
    y: int
    width: int
    height: int


class Match(Response):
    id: str
    frame: int = Field(0, description="The page or frame that matched, from 0. Sizes and positions refer to it.")
    score: float
    metadata: JsonObject
    width: int
    height: int
    thumbnail: str = Field(description="A signed, expiring URL that needs no key.")
    box: PixelBox = Field(description="The region that matched; the full image if no region stands out.")
    polygon: list[tuple[float, float]] | None = Field(None, description="`copies`: the shared area, in this image.")
    overlap: float | None = Field(None, description="`copies`: the fraction of this image that the example shows.")
    angle: float | None = Field(None, description="`copies`: degrees anticlockwise that the example is turned.")
    scale: float | None = Field(None, description="`copies`: the example's pixels for each pixel of this image.")
    mirrored: bool | None = Field(None, description="`copies`: the example was flipped left to right, then turned.")
    transform: list[list[float]] | None = Field(
        None, description="`copies`: the 3 × 3 homography from the example's pixels to this image's."
    )


class Results(Response):
    results: list[Match]
    skipped: list[str] = Field(description="Labeled ids that are gone or not ready.")
    facets: dict[str, dict[str, int]] | None = Field(
        None, description="For each field in `facets`, the number of results with each value, in descending order."
    )


class QueryBatch(Request):
    queries: list[Query] = Field(min_length=1, max_length=MAX_BATCH_QUERIES)


class UnparsedQueryBatch(Request):
    """A `QueryBatch` whose queries are validated separately, so that an invalid one does not fail the others."""

    queries: list[JsonValue] = Field(min_length=1, max_length=MAX_BATCH_QUERIES)


class SearchFailure(Response):
    error: Problem


class BatchResults(Response):
    responses: list[Results | SearchFailure] = Field(description="One for each query, in the same order.")
