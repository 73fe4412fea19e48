"""Reads a labeled dataset: a directory with one subdirectory per category, and an optional `boxes.csv`."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from lookalike.client.manifest.readers import HeadingRule, read_table
from lookalike.client.manifest.type_inference import read_column
from lookalike.errors import InvalidError
from lookalike.sources.scanning import is_image_file, scan_directory

type Box = tuple[float, float, float, float]
"""(x, y, width, height) in pixels."""


@dataclass(frozen=True)
class Dataset:
    """Image paths and categories by image id, sorted by path.

    Ties in a ranking are broken by id, so each id is a hash that leaks neither the file name nor the category.
    """

    root: Path
    paths: dict[str, Path]
    categories: dict[str, str]

    @classmethod
    def from_directory(cls, root: Path, *, allow_flat: bool = False) -> Self:
        """Scan `root`. The category of an image is its top-level subdirectory; files in `root` itself are skipped.

        With `allow_flat`, if no subdirectory has images, those in `root` form one category with an empty name.
        """
        image_paths = sorted(
            path for path in scan_directory(root) if isinstance(path, Path) and _is_dataset_image(path)
        )
        nested_paths = [path for path in image_paths if path.parent != root]
        if allow_flat and image_paths and not nested_paths:
            paths = {_compute_image_id(path.relative_to(root)): path for path in image_paths}
            return cls(root, paths, dict.fromkeys(paths, ""))
        paths = {_compute_image_id(path.relative_to(root)): path for path in nested_paths}
        if not paths:
            raise InvalidError(f"{root} has no subdirectory with images. Create one subdirectory per category.")
        categories = {
            image_id: os.fsencode(path.relative_to(root).parts[0]).decode(errors="replace")
            for image_id, path in paths.items()
        }
        return cls(root, paths, categories)

    @cached_property
    def category_sizes(self) -> Counter[str]:
        return Counter(self.categories.values())

    @property
    def has_categories(self) -> bool:
        return any(self.category_sizes)

    def exclude_images(self, image_ids: Iterable[str]) -> Dataset:
        """Return a copy of the dataset without `image_ids`."""
        excluded_ids = set(image_ids)
        paths = {image_id: path for image_id, path in self.paths.items() if image_id not in excluded_ids}
        return Dataset(self.root, paths, {image_id: self.categories[image_id] for image_id in paths})

    def is_relevant(self, query_id: str, result_id: str) -> bool:
        """Return whether `result_id` is in the category of `query_id`. An unknown `result_id` is irrelevant."""
        return self.categories.get(result_id) == self.categories[query_id]

    def read_boxes(self) -> dict[str, list[Box]]:
        """Return the annotated boxes by image id, in the order of `boxes.csv`."""
        boxes: dict[str, list[Box]] = {}
        try:
            for relative_path, box in _parse_boxes((self.root / "boxes.csv").read_text("utf-8-sig")):
                if (image_id := _compute_image_id(relative_path)) in self.paths:
                    boxes.setdefault(image_id, []).append(box)
            if not boxes:
                raise ValueError("its `file` column matches no image in the dataset")
        except (OSError, ValueError, InvalidError) as error:
            raise InvalidError(
                f"Cannot use {self.root / 'boxes.csv'}: {str(error).rstrip('.')}. "
                "It needs the columns file, x, y, width and height, in rows such as shoes/1.jpg,10,20,200,150."
            ) from None
        return boxes


def _parse_boxes(text: str) -> Iterator[tuple[Path, Box]]:
    """Yield the relative path and the box of each row in the CSV `text`."""
    table = read_table(text, HeadingRule(["file"], accepts_shop_headings=False))
    columns = {name.casefold(): cells for name, cells in table.columns.items()}
    coordinate_columns = [
        read_column(name, columns.get(name, {}), None, table.separator == ",")[1]
        for name in ("x", "y", "width", "height")
    ]
    for line_number, file_name in columns["file"].items():
        match [column.get(line_number) for column in coordinate_columns]:
            case [int(x) | float(x), int(y) | float(y), int(width) | float(width), int(height) | float(height)]:
                yield Path(file_name.replace("\\", "/")), (x, y, width, height)
            case _:
                raise ValueError("its x, y, width and height are not all numbers")


def _is_dataset_image(path: Path) -> bool:
    """Return whether `path` is an image file. A PDF file beside the images describes the dataset."""
    return is_image_file(path) and path.suffix.lower() != ".pdf"


def _compute_image_id(relative_path: Path) -> str:
    return hashlib.sha1(os.fsencode(relative_path.as_posix()), usedforsecurity=False).hexdigest()[:16]
