"""Converts the entry of a file into the rows of its frames and figures."""

import json
from collections.abc import Iterable, Iterator

from lookalike.storage.repositories.entries import Entry
from lookalike.storage.repositories.frames import StoredFrame
from lookalike_query.index.base import IndexedImage, Upsert

_FRAME_FIELDS = ("frame", "frame_count", "figure", "figure_rect", "width", "height")
"""The fields of `IndexedImage` that do not come from the entry."""


def create_upsert(entry: Entry, generation_number: int) -> Upsert | None:
    """Convert `entry` to the upsert of frame 0, or to None if it is a tombstone."""
    if (upload := entry.upload) is None:
        return None
    image = IndexedImage(
        id=entry.id,
        token=upload.token,
        sha256=upload.sha256 or "",
        width=upload.width or 0,
        height=upload.height or 0,
        bytes=upload.bytes or 0,
        metadata=entry.metadata,
        file=json.dumps(upload.get_file_attributes()),
        path=upload.path,
        generation=generation_number,
    )
    return Upsert(image, entry.features)


def expand_upsert(first_upsert: Upsert, frames: Iterable[StoredFrame]) -> list[Upsert]:
    """Return `first_upsert`, which is that of frame 0, and an upsert for each part of `frames`."""
    image = first_upsert.image
    upserts = [first_upsert, *(upsert for frame in frames for upsert in iterate_frame_upserts(image, frame))]
    frame_count = len({upsert.image.frame for upsert in upserts})
    return [Upsert(upsert.image._replace(frame_count=frame_count), upsert.features) for upsert in upserts]


def patch_images(image: IndexedImage, indexed_images: Iterable[IndexedImage]) -> list[Upsert]:
    """Return upserts that copy the metadata of `image` to `indexed_images`, the rows of the same upload.

    They have no features, which an index does not read again for the same token.
    """
    return [
        Upsert(image._replace(**{name: getattr(indexed_image, name) for name in _FRAME_FIELDS}), {})
        for indexed_image in indexed_images
    ]


def iterate_frame_upserts(image: IndexedImage, frame: StoredFrame) -> Iterator[Upsert]:
    """Yield an upsert for each part of `frame` of the file `image`."""
    image, figure = image._replace(frame=frame.frame, width=frame.width, height=frame.height), 0
    for part in frame.parts:
        if part.rect:
            figure += 1
        yield Upsert(image._replace(figure=figure, figure_rect=part.rect), part.features)
