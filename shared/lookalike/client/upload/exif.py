"""Reads the EXIF tags that identify one exposure, from any container format and without decoding pixels."""

import io
from pathlib import Path

from PIL.ExifTags import Base

from lookalike.client.validation import translate_read_errors
from lookalike.sources.exif import scan_tags

_CAPTURE_TAGS = (Base.Make, Base.Model, Base.BodySerialNumber, Base.DateTimeOriginal)


def read_capture_tags(content: Path | bytes) -> list[str]:
    """Return the camera's make, model and serial number and the capture time. An absent tag is an empty string.

    Stored origins contain a hash of these values, so they are not normalized like the file fields.
    """
    with (
        translate_read_errors(content),
        content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file,
    ):
        tags = scan_tags(file)
    return [tags.get(tag, b"").decode("latin-1").strip("\0 ") for tag in _CAPTURE_TAGS]
