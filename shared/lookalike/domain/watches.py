"""The records of watches, their matches and their labels. Field names are part of the stored format."""

import secrets
import time
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from lookalike.domain.records import CollectionRecord, Generation, ImageRecord, Record
from lookalike.errors import InvalidError
from lookalike.methods import KEYPOINT_DESCRIPTOR, check_descriptors
from lookalike.models import Box, ConceptQuery, MatchStatus

type Side = Literal["image", "reference"]
"""The watched collection or the reference collection."""
type TaskKind = Side | Literal["concept"]
"""A task checks one id of a side, or prepares the training of a concept."""

COPY_METHOD = "copies"


def generate_sortable_id() -> str:
    """Return a unique id that sorts by creation time."""
    return f"{time.time_ns():016x}{secrets.token_hex(4)}"


class Cursor(Record):
    """A watch's position in the entries of one generation. Every entry up to `revision` has been queued."""

    generation: int
    revision: int
    content_revision: int
    """The `revision` at which the cursor last reached the end. Every upload up to it has been queued."""


class Scan(Record):
    """The position of a pass over the existing matches, and then over all images of `side`."""

    side: Side | None
    """None if images cannot be checked, so that the scan only removes obsolete matches."""
    has_read_matches: bool = False
    after: str = ""
    remaining: int
    """An estimate of the ids that have not been queued."""


class WatchRecord(Record):
    """A watch. `query` and `patch` are JSON text."""

    uid: str = Field(alias="_id")
    """Sorts by creation time."""
    collection: str
    """The watched collection's `uid`."""
    name: str
    created_at: datetime
    method: str
    reference: str | None = None
    """The reference collection's `uid`, which a later collection of the same name does not have."""
    reference_name: str | None = None
    query: str | None = None
    has_filter: bool = False
    patch: str | None = None
    version: int = 0
    """Incremented by every change that invalidates a check in progress."""
    cursors: dict[Side, Cursor] = Field(default_factory=dict)
    scan: Scan | None = None

    training_version: int = 0
    """Incremented by every request for training."""
    training_generation: int | None = None
    """The generation of the latest request."""
    is_training: bool = False
    training_error: str | None = None
    concept_version: int | None = None
    """The `training_version` of the stored concept, or None if no concept fits `query`."""
    concept_generation: int | None = None
    min_score: float | None = None
    skipped_labels: list[str] = Field(default_factory=list)

    @property
    def is_concept(self) -> bool:
        return self.method != COPY_METHOD

    @property
    def has_foreign_reference(self) -> bool:
        """Whether reading this watch needs rights to a second collection."""
        return self.reference not in {None, self.collection}

    def parse_query(self) -> ConceptQuery:
        return ConceptQuery.model_validate_json(self.query or "{}")


class WatchState(Record):
    """A watch with the present records of its collections. A deleted reference collection is not in `sides`."""

    watch: WatchRecord
    sides: dict[Side, CollectionRecord]

    @property
    def collection(self) -> CollectionRecord:
        return self.sides["image"]

    @property
    def has_lost_reference(self) -> bool:
        return self.watch.reference is not None and "reference" not in self.sides

    @property
    def descriptor_error(self) -> str | None:
        """The message for a collection that lacks a descriptor of the watch's method."""
        for collection in self.sides.values():
            descriptors, name = collection.active.descriptors, collection.name
            try:
                check_descriptors(self.watch.method, descriptors)
            except InvalidError as error:
                return f"The watch cannot read {name!r}. {error}"
            if not self.watch.is_concept and KEYPOINT_DESCRIPTOR not in descriptors:
                return (
                    f"A watch for copies needs a keypoint index, which {name!r} lacks. Run `lookalike reindex {name}`."
                )
        return None

    @property
    def error(self) -> str | None:
        if self.has_lost_reference:
            return (
                f"The reference collection {self.watch.reference_name!r} was deleted. "
                "To use a new collection of that name, send the watch's definition again."
            )
        return self.descriptor_error or (None if self.needs_training else self.watch.training_error)

    @property
    def can_check(self) -> bool:
        """Whether images can be matched now."""
        if self.has_lost_reference or self.descriptor_error:
            return False
        return not self.watch.is_concept or self.watch.concept_generation == self.collection.active.number

    @property
    def has_missed_entries(self) -> bool:
        """Whether tombstones after a cursor were purged, or the catalog was restored from a backup."""
        cursors = self.watch.cursors
        return any(
            side in cursors and cursors[side].revision < collection.horizon for side, collection in self.sides.items()
        )

    @property
    def needs_training(self) -> bool:
        """Whether training has yet to be requested for the active generation."""
        return self.watch.is_concept and self.watch.training_generation != self.collection.active.number

    @property
    def needs_scan(self) -> bool:
        """Whether the cursors are invalid, so that every image must be checked again."""
        cursor_generations = {side: cursor.generation for side, cursor in self.watch.cursors.items()}
        active_generations = {side: collection.active.number for side, collection in self.sides.items()}
        return cursor_generations != active_generations or self.has_missed_entries

    @property
    def changed_sides(self) -> list[Side]:
        """The sides that have changed after their cursors. It requires that `needs_scan` is false."""
        cursors = self.watch.cursors
        return [side for side, collection in self.sides.items() if cursors[side].revision < collection.revision]

    @property
    def scan_side(self) -> Side:
        """The side with fewer images. Checking each of them finds every match."""
        return min(self.sides, key=lambda side: self.sides[side].ready)


class Finding(Record):
    """The result of a check: an image, and the reference that it is a copy of. A concept has no reference."""

    image_id: str
    sha256: str
    reference_id: str | None = None
    reference_sha256: str | None = None
    details: dict[str, Any]
    """The score, frames, sizes and geometry, under their names in `WatchMatch`."""

    def is_current(self, image: ImageRecord | None, reference: ImageRecord | None) -> bool:
        """Return whether `image` and `reference` still have the content that was checked."""
        return (_get_live_hash(image), _get_live_hash(reference)) == (self.sha256, self.reference_sha256)


def _get_live_hash(image: ImageRecord | None) -> str | None:
    return image.live.sha256 if image and image.live else None


class MatchRecord(Finding):
    """A stored finding with its verdict. A watch has at most one for each pair of ids."""

    id: str = Field(alias="_id")
    """Sorts by creation time."""
    watch: str
    reference: str | None
    """The watch's `reference` when the match was found."""
    token: str
    """The latest upload of the image for which an event was written."""
    status: MatchStatus = "unreviewed"
    created_at: datetime


class LabelRecord(Record):
    """A label of a concept watch, with a copy of its image's features."""

    key: str = Field(alias="_id")
    watch: str
    is_verdict: bool
    is_positive: bool
    created_at: datetime
    image_id: str
    sha256: str
    frame: int
    figure: int = 0
    """The number of a figure on the page, from 1, or 0 for the full frame."""
    box: Box | None = None
    generation: Generation
    """The generation of `features`."""
    features: bytes
    """The frame's features for every descriptor, as `serialize_features` writes them."""
    example: bytes | None = None
    """The serialized `Example` for `example_method` in `generation`, which includes the features of `box`."""
    example_method: str | None = None
