"""The supported image input types, and their conversion to request bodies."""

import io
import os
from collections.abc import Buffer, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TypeIs

import PIL.Image

from lookalike.client.validation import translate_read_errors
from lookalike.domain.urls import strip_credentials
from lookalike.errors import InvalidError, UnreadableError

type ImageSource = str | os.PathLike[str] | bytes | BinaryIO | PIL.Image.Image
"""A string is a URL if it starts with http:// or https://, and otherwise a path."""

_PNG_MODES = {"1", "L", "LA", "I;16", "P", "RGB", "RGBA"}


def is_url(source: object) -> bool:
    """Return whether `source` is a string with the scheme http or https."""
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def is_path_or_url(source: object) -> TypeIs[str | os.PathLike[str]]:
    """Return whether `source` is a string or a path-like object."""
    return isinstance(source, str | os.PathLike)


def to_path(name: str | os.PathLike[str]) -> Path:
    """Validate `name` and return it as a Path, with `~` expanded."""
    text = os.fspath(name)
    if (public_text := strip_credentials(text)) != text:
        raise InvalidError(f"{public_text!r} is not a path, and only http:// and https:// image URLs are fetched.")
    if not text or "\0" in text:
        raise InvalidError(f"{text!r} is not a valid path. Specify a file or a directory.")
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise InvalidError(
            f"{text!r} cannot be encoded as a path in {error.encoding}. Correct it, or run with PYTHONUTF8=1."
        ) from None
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on a file named `~x.jpg`.


def resolve_content(source: ImageSource) -> Path | bytes:
    """Return a Path for a file, so that it can be streamed, and the encoded bytes for any other `source`."""
    if is_path_or_url(source):
        return to_path(source)
    if isinstance(source, PIL.Image.Image):
        return _encode_image(source)
    try:
        with translate_read_errors("the open file"):
            data = source.read() if hasattr(source, "read") else source
    except ValueError as error:
        raise InvalidError(f"Cannot read the open file: {error}. Open it in binary mode.") from None
    if not isinstance(data, Buffer) or memoryview(data).ndim != 1:
        raise InvalidError(
            f"Expected a path, a URL, bytes, a binary file or a PIL image, not {type(source).__name__}. "
            "For an array, use PIL.Image.fromarray."
        )
    return bytes(data)


@contextmanager
def open_body(source: Path | bytes) -> Iterator[BinaryIO | bytes]:
    """Yield an open file if `source` is a regular file, and otherwise its bytes."""
    with ExitStack() as stack:
        with translate_read_errors(source):
            # A pipe has no length, and could not be read a second time for a retry.
            if isinstance(source, Path):
                body = stack.enter_context(source.open("rb")) if source.is_file() else source.read_bytes()
            else:
                body = source
        yield body


def _encode_image(image: PIL.Image.Image) -> bytes:
    """Encode `image` losslessly as PNG or TIFF, preserving its EXIF orientation and color profile."""
    file = io.BytesIO()
    try:
        if image.mode in _PNG_MODES:
            image.save(file, "PNG", compress_level=1, exif=image.getexif())
        else:
            image.save(file, "TIFF", exif=image.getexif())
    except (OSError, ValueError) as error:
        raise UnreadableError(f"The PIL image cannot be encoded: {error}. Convert it to RGB first.") from None
    return file.getvalue()
