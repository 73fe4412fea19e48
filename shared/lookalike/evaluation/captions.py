"""Reads a dataset's optional `captions.tsv`, whose lines are a relative path, a tab and a caption."""

import codecs
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from lookalike.errors import InvalidError
from lookalike.evaluation.dataset import Dataset

CAPTIONS_FILE = "captions.tsv"
_FILE_HEADINGS = {"file", "filename", "file_name", "image", "path"}


@dataclass(frozen=True, slots=True)
class Captions:
    """The ids of the images that have each caption, and the reason for each skipped line by its location."""

    image_ids: dict[str, set[str]]
    skipped: dict[str, str]


def read_captions(dataset: Dataset) -> Captions:
    """Read the captions of `dataset`. Raises InvalidError if the file is malformed or has no usable line."""
    path = dataset.root / CAPTIONS_FILE
    try:
        return _parse_captions(_read_text(path), dataset)
    except (OSError, ValueError) as error:
        raise InvalidError(
            f"Cannot use {path}: {str(error).rstrip('.')}. It must be UTF-8, and each line needs a path such as "
            "shoes/1.jpg, a tab and a caption. To ignore the file, pass --no-text."
        ) from None


def _read_text(path: Path) -> str:
    """Read `path` as UTF-8, or as UTF-16 if it has that BOM, as a spreadsheet's "Unicode text" export does."""
    is_utf16 = path.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return path.read_text("utf-16" if is_utf16 else "utf-8-sig")


def _parse_captions(text: str, dataset: Dataset) -> Captions:
    """Match each line of `text` to an image of `dataset`. Blank lines and a header are ignored."""
    ids_by_path = {
        _normalize_path(str(path.relative_to(dataset.root))): image_id for image_id, path in dataset.paths.items()
    }
    captions = Captions({}, {})
    for line_number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        if "\t" not in line:
            raise ValueError(f"line {line_number} has no tab")
        file_name, caption = map(_unquote_field, line.split("\t", 1))
        image_id = ids_by_path.get(_normalize_path(file_name))
        if image_id and caption:
            captions.image_ids.setdefault(caption, set()).add(image_id)
        elif file_name.casefold() not in _FILE_HEADINGS:
            captions.skipped[f"{CAPTIONS_FILE}:{line_number}"] = (
                "The caption is empty." if image_id else f"{file_name} is not a readable image of the dataset."
            )
    if not captions.image_ids:
        raise ValueError("no line has both an image of the dataset and a caption")
    return captions


def _unquote_field(field: str) -> str:
    """Strip `field`, and remove a spreadsheet's quoting. Unbalanced quotes are literal, unlike in `csv`."""
    match = re.fullmatch(r'"((?:[^"]|"")*)"', field.strip())
    return (match[1].replace('""', '"') if match else field).strip()


def _normalize_path(path: str) -> PurePosixPath:
    """Return `path` in NFC with forward slashes, so that a file written on another system matches."""
    return PurePosixPath(unicodedata.normalize("NFC", path).replace("\\", "/"))
