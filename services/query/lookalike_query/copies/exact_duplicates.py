"""Finds the rows that have the same pixels because their files have the same hash."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from lookalike_query.index.base import IndexedImage, IndexView, Selection


class ContentKey(NamedTuple):
    """Identifies the pixels of a row."""

    sha256: str
    frame: int
    figure: int = 0


def get_content_key(image: IndexedImage) -> ContentKey:
    return ContentKey(image.sha256, image.frame, image.figure)


def list_identical_rows(view: IndexView, selection: Selection, key: ContentKey) -> list[int]:
    """Return the rows of `selection` that have the content `key`."""
    rows = selection.find_rows_by_hash(key.sha256, key.frame)
    return [row for row, image in zip(rows.tolist(), view.get_images(rows), strict=True) if image.figure == key.figure]


def exclude_with_duplicates(view: IndexView, selection: Selection, rows: Collection[int]) -> Selection:
    """Return `selection` without `rows`, and without any content that they repeat, which may fill many more batches."""
    counts = Counter(get_content_key(view.get_image(row)) for row in rows)
    repeated_keys = [key for key, count in counts.items() if count > 1]
    return selection.exclude_rows(
        [*rows, *(row for key in repeated_keys for row in list_identical_rows(view, selection, key))]
    )
