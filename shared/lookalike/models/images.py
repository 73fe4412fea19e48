"""The schemas of images: records, lists, uploads, exports and bulk operations."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, Json, StringConstraints, model_validator

from lookalike.models.base import FrameNumber, ImageId, JsonObject, Request, Response, Text, Url

type ImageStatus = Literal["queued", "ready", "failed"]
type ConflictPolicy = Literal["replace", "reject", "keep_both"]
type ImageSort = Literal["id", "-id", "$taken_at", "-$taken_at", "added_at", "-added_at"]


class FileFields(Response):
    """The fields that were read from the searchable file. A filter names them with a leading `$`."""

    taken_at: str | None = Field(
        None, description="The time on the camera's clock, in ISO 8601, with a UTC offset if the file has one."
    )
    camera: str | None = None
    format: str | None = Field(None, description="If null, `taken_at` and `camera` are unknown until a reindex.")
    width: int | None = None
    height: int | None = None
    sha256: str | None = None


class Image(Response):
    id: str
    status: ImageStatus | str
    error: str | None = None
    width: int | None = None
    height: int | None = None
    frame_count: int | None = Field(None, description="The number of pages or animation frames, once it is `ready`.")
    bytes: int | None = None
    sha256: str | None = None
    url: str | None = None
    path: str | None = None
    version: str | None = None
    origin: str | None = None
    replacement_error: str | None = Field(None, description="Why the latest replacement of this `ready` image failed.")
    updated_at: datetime
    added_at: datetime | None = Field(None, description="When the id was first added. A replacement keeps it.")
    file: FileFields | None = Field(None, description="Null until the image is searchable.")
    metadata: JsonObject
    thumbnail: str | None = Field(None, description="A signed, expiring URL that needs no key.")


class ImagePage(Response):
    images: list[Image]
    next: str | None = Field(description="Pass it as `after` for the next page; null on the last.")


class ImageQuery(Request):
    status: ImageStatus | None = None
    replacement_failed: bool = Field(False, description="List only the images that have a `replacement_error`.")
    filter: str | None = Field(None, description="A filter, as JSON text.", examples=['{"brand": "acme"}'])
    sort: ImageSort = Field("id", description="`-` reverses the order. Images without a value always come last.")
    after: Text | None = Field(None, description="The `next` of the previous page or, if sorted by id, any id.")
    limit: int = Field(100, ge=1)


class ExportQuery(Request):
    descriptors: Text | None = Field(None, description="Names, separated by commas. All if omitted, and none if empty.")
    filter: str | None = Field(None, description="A filter, as JSON text.", examples=['{"brand": "acme"}'])
    after: Text | None = Field(None, description="The `next` of the previous page.")
    limit: int = Field(100, ge=1)


class ExportedDescriptor(Response):
    parameters: JsonObject
    model: str | None = Field(None, description="The id of the model that computed the vectors, if any.")


class ExportedImage(Response):
    id: str
    added_at: datetime
    file: FileFields
    metadata: JsonObject
    vectors: dict[str, str] = Field(description="By descriptor: little-endian float32 values, in Base64.")


class ExportPage(Response):
    generation: int
    descriptors: dict[Annotated[str, StringConstraints(pattern=r"^[\w-]+$")], ExportedDescriptor]
    images: list[ExportedImage]
    next: str | None = Field(description="Pass it as `after` for the next page; null on the last.")


class ThumbnailQuery(Request):
    model_config = ConfigDict(extra="ignore")  # Callers append parameters of their own, to bypass caches.

    frame: FrameNumber = Field(0, description="The page or frame, from 0.")


class FileDetails(Request):
    """The attributes of one uploaded file. If `metadata` is omitted, the stored metadata is kept."""

    id: ImageId
    version: Text | None = None
    metadata: JsonObject | None = None
    origin: Text | None = Field(None, description="Identifies the source. An image from the same origin is replaced.")
    on_conflict: ConflictPolicy | None = Field(
        None,
        description="The action if the id holds a different image from another origin. "
        "The default is `reject` for an archive or if `origin` is given, and otherwise `replace`.",
    )
    force: bool = Field(False, description="Fetch and index the image even if it appears unchanged.")
    owner: Text | None = Field(None, description="Identifies the directory or manifest that may prune the image.")
    merge_metadata: bool = Field(False, description="Set only the fields that `metadata` gives. Null removes one.")
    empty_fields: list[Text] = Field(
        [], description="With `merge_metadata`: fields to remove if they still have the value that `owner` wrote."
    )


class Reference(FileDetails):
    """A image that the service should fetch from `url`, or read in place at `path`."""

    url: Url | None = None
    path: Text | None = None

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if (self.url is None) == (self.path is None):
            raise ValueError("give either `url` or `path`")
        return self


class References(Request):
    images: list[Reference] = Field(
        min_length=1,
        examples=[[{"id": "shoes/red.jpg", "url": "https://shop.example/red.jpg", "metadata": {"price": 79}}]],
    )


class UploadForm(Request):
    """The fields beside the `file` parts of a multipart upload."""

    images: Json[list[FileDetails]] | None = Field(None, description="One for each file, in order, as JSON.")
    metadata: Json[JsonObject] | None = Field(None, description="For each image that has none of its own, as JSON.")
    encoding: Text = Field("utf-8", description="That of the names in archives which do not state theirs.")


class MetadataPatch(Request):
    metadata: JsonObject = Field(description="A JSON merge patch: null removes a key.", examples=[{"price": 59}])
    origin: Text | None = Field(None, description="Set the image's `origin`.")


class ImageSelector(Request):
    ids: list[ImageId] | None = Field(None, examples=[["shoes/red.jpg"]])
    filter: Annotated[JsonObject, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _require_one_selector(self) -> Self:
        if (self.ids is None) == (self.filter is None):
            raise ValueError("give either `ids` or `filter`")
        return self


class Deletion(ImageSelector):
    """The images to delete."""


class BulkPatch(ImageSelector):
    metadata: JsonObject = Field(description="A JSON merge patch: null removes a key.", examples=[{"sale": True}])


class PatchError(Response):
    id: str
    error: str


class Patched(Response):
    matched: int = Field(0, description="The number of selected images that exist.")
    patched: int = Field(0, description="The number of those whose metadata changed.")
    failed: int = Field(0, description="The number left unchanged because their metadata would exceed a limit.")
    errors: list[PatchError] = Field([], description="The first 1,000.")


class Deleted(Response):
    deleted: int


class Retry(Request):
    ids: list[ImageId] | None = Field(None, description="Every failed image and replacement if left out.")
