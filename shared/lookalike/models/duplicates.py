"""The schemas of duplicate groups and their deletion."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, StringConstraints

from lookalike.models.base import ImageId, JsonObject, Request, Response
from lookalike.models.jobs import Job


class Duplicate(Response):
    id: str
    relation: Literal["keep", "identical", "same", "partial"] | str = Field(
        description="To the image to keep: the same bytes, the same image re-encoded or resized, or an overlap."
    )
    width: int
    height: int
    bytes: int
    sha256: str
    metadata: JsonObject
    thumbnail: str


class MetadataConflict(Request):
    """A metadata value that deleting the image `id` would lose, because the kept image gets another value."""

    id: ImageId
    field: str = Field(description="Dots separate the keys of nested objects.")
    value: JsonValue
    kept_value: JsonValue


class DuplicateGroup(Response):
    kind: Literal["identical", "same", "partial"] | str = Field(description="The loosest relation in the group.")
    keep: str
    images: list[Duplicate]
    metadata_conflicts: list[MetadataConflict] = Field(
        [], description="The values that deleting every `identical` and `same` image, in this order, would lose."
    )


class Duplicates(Response):
    job: Job | None = Field(description="The latest run, whose counts are its progress; null before the first.")
    groups: list[DuplicateGroup] = Field(description="From the latest finished run, less images changed since.")
    next: int | None = Field(description="Pass it as `offset` for the next page; null on the last.")
    unchecked: int = Field(0, description="The number of images that are queued, or were indexed after that run began.")


class ImageVersion(Request):
    """An image with the content that the caller expects it to have."""

    id: ImageId
    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class DuplicateDeletion(Request):
    keep: ImageVersion
    images: list[ImageVersion] = Field(min_length=1, description="The `identical` and `same` images to delete.")
    accepted_conflicts: list[MetadataConflict] = Field([], description="The metadata values that may be lost.")
    dry_run: bool = Field(False, description="Run every check and report the result, but change nothing.")


class DuplicateDeletionResult(Response):
    keep: str
    deleted: list[str]
    metadata: JsonObject = Field(description="The kept image's metadata, merged with that of the deleted images.")
    metadata_conflicts: list[MetadataConflict]
