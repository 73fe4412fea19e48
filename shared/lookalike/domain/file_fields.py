"""The fields that are read from an image's file. A filter names them with a leading `$`."""

from datetime import UTC, datetime

TAKEN_AT, CAMERA, FORMAT, WIDTH, HEIGHT, SHA256 = "$taken_at", "$camera", "$format", "$width", "$height", "$sha256"
FILE_FIELDS = (TAKEN_AT, CAMERA, FORMAT, WIDTH, HEIGHT, SHA256)
FILE_ATTRIBUTES = frozenset(field.removeprefix("$") for field in FILE_FIELDS)
"""The names of the same fields in an `Upload`, and under `file` in a response."""

FORMATS = ("jpeg", "png", "gif", "webp", "bmp", "tiff", "heic", "avif", "jxl", "jpeg2000", "raw", "pdf")
_FORMAT_ALIASES = {"jpg": "jpeg", "mpo": "jpeg", "tif": "tiff", "heif": "heic", "jp2": "jpeg2000"}


def normalize_format(name: str) -> str:
    """Return the value of `$format` for a decoder's or a user's `name` of a format."""
    return _FORMAT_ALIASES.get(name.lower(), name.lower())


def parse_local_time(text: str | None) -> float | None:
    """Return the ISO 8601 `text` as seconds since 1970 on its own clock, ignoring any UTC offset.

    Most cameras record no offset, so only local times are comparable. They are also the dates that people remember.
    """
    return None if text is None else datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
