"""The orders of the image list: their indexes, their cursors, and the queries that continue after a cursor."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from lookalike.domain.file_fields import CAMERA, SHA256, TAKEN_AT
from lookalike.domain.records import Document, ImageRecord
from lookalike.errors import InvalidError
from lookalike.storage.database import Database
from lookalike.storage.filter_query import get_file_field_path

ADDED_AT = "added_at"
_PATHS = {TAKEN_AT: get_file_field_path(TAKEN_AT), ADDED_AT: "added_at"}
_MIGRATION_BATCH_SIZE = 10_000


@dataclass(frozen=True, slots=True)
class ImageOrder:
    """Orders images by `field` and then by id. Images without a value come last in both directions.

    A cursor is an id if `field` is `id`, and otherwise `sort|value|id`, which stays valid if that image is deleted.
    """

    field: str = "id"
    is_descending: bool = False

    @classmethod
    def from_sort(cls, sort: str) -> Self:
        """Parse the `sort` parameter of the image list."""
        return cls(sort.removeprefix("-"), sort.startswith("-"))

    def __str__(self) -> str:
        return "-" * self.is_descending + self.field

    @property
    def sort_keys(self) -> list[tuple[str, int]]:
        paths = ["id"] if self.field == "id" else [_PATHS[self.field], "id"]
        return [(path, -1 if self.is_descending else 1) for path in paths]

    def create_cursor(self, image: ImageRecord) -> str:
        """Return the cursor that continues after `image`."""
        if self.field == "id":
            return image.id
        value = image.added_at.isoformat() if self.field == ADDED_AT else image.live and image.live.local_time
        return f"{self}|{'' if value is None else value}|{image.id}"

    def iterate_ranges(self, cursor: str) -> Iterator[Document]:
        """Yield, in order, the queries for the images after `cursor`. Each is one range of an index."""
        operator = "$lt" if self.is_descending else "$gt"
        if self.field == "id":
            yield {"id": {operator: cursor} if cursor else {"$gt": ""}}
            return
        path = _PATHS[self.field]
        if not cursor:
            yield {path: {"$gte": datetime.min if self.field == ADDED_AT else -math.inf}}  # noqa: DTZ901
        else:
            value, image_id = self._parse_cursor(cursor)
            yield {path: value, "id": {operator: image_id}}
            if value is None:
                return
            yield {path: {operator: value}}
        yield {path: None}

    def _parse_cursor(self, cursor: str) -> tuple[datetime | float | None, str]:
        """Return the sort value and the id in `cursor`. Raise InvalidError if this order did not create it."""
        with suppress(ValueError, OverflowError):
            sort, text, image_id = cursor.split("|", 2)
            if sort == str(self) and self.field == ADDED_AT:
                return datetime.fromisoformat(text).astimezone(UTC), image_id
            if sort == str(self):
                return float(text) if text else None, image_id
        raise InvalidError(f"With the `sort` {self}, `after` must be the `next` of a page with the same `sort`.")


ID_ORDER = ImageOrder()


def create_order_indexes(database: Database) -> None:
    """Give older records their `added_at`, and create the indexes of the orders and the selective file fields."""
    last_key = ""
    while keys := [
        document["_id"]
        for document in database.images.find(
            {"_id": {"$gt": last_key}}, ["_id"], sort=["_id"], limit=_MIGRATION_BATCH_SIZE
        )
    ]:
        database.images.update_many({"_id": {"$in": keys}, "added_at": None}, [{"$set": {"added_at": "$updated_at"}}])
        last_key = keys[-1]
    for path in _PATHS.values():
        database.images.create_index(["collection", path, "id"])
    for path in map(get_file_field_path, (CAMERA, SHA256)):
        database.images.create_index([path, "collection", "id"], partialFilterExpression={path: {"$exists": True}})
