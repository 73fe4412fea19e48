"""Directory traversal, and classification of files as images or system files."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from lookalike.sources.signatures import HEADER_SIZE, has_image_signature

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif"),
    *(".tif", ".tiff", ".bmp", ".avif", ".heic", ".heif", ".hif", ".pdf"),
    *(".jxl", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".jph"),
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf", ".rw2", ".rwl"),
    *(".pef", ".srw", ".3fr", ".fff", ".iiq", ".erf", ".mef", ".mrw", ".x3f"),
}
SYSTEM_FILE_NAMES = {
    *("__macosx", "@eadir", "#recycle", "$recycle.bin", "lost+found", "system volume information"),
    *("thumbs.db", "ehthumbs.db", "desktop.ini"),
}


def is_system_file(name: str) -> bool:
    """Return whether `name` is a hidden file or directory, or an operating system's metadata."""
    return name.startswith(".") or name.lower() in SYSTEM_FILE_NAMES


def has_image_suffix(path: PurePath) -> bool:
    """Return whether the suffix of `path`, in any case, is that of a supported image format."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def may_be_image(name: str) -> bool:
    """Return whether the file `name`, which has no directory part, has an image suffix or no suffix."""
    dot_index = name.rfind(".")
    return dot_index < 0 or name[dot_index:].lower() in IMAGE_SUFFIXES


def scan_directory(directory: Path, _ancestors: frozenset[Path] = frozenset()) -> Iterator[Path | OSError]:
    """Recursively yield the files of `directory`, except system files, and an OSError for each unlistable directory.

    `_ancestors` holds the resolved parent directories, which detects symbolic link cycles.
    """
    if (resolved_path := directory.resolve()) in _ancestors:
        return
    try:
        with os.scandir(directory) as entry_iterator:
            entries = sorted(entry_iterator, key=lambda entry: entry.name)
    except OSError as error:
        yield error
        return
    for entry in entries:
        if is_system_file(entry.name):
            continue
        path = directory / entry.name
        if path.is_dir():
            yield from scan_directory(path, _ancestors | {resolved_path})
        else:
            yield path


def is_image_file(path: Path) -> bool:
    """Return whether `path` has an image suffix or, if it has no suffix, an image signature.

    The suffix takes precedence so that a corrupt image is reported and not ignored.
    """
    return has_image_suffix(path) if path.suffix else path.is_file() and has_image_header(path)


def has_image_header(path: Path) -> bool:
    """Return whether `path` is readable and starts with an image signature."""
    try:
        with path.open("rb") as file:
            return has_image_signature(file.read(HEADER_SIZE))
    except OSError:
        return False
