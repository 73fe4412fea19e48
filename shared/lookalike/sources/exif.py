"""Reads the EXIF tags that describe an exposure, with no decoder, for the client and the extract service.

Pillow's parser loads the data of every tag and stops at the first damaged one. This one reads a bounded number of
bytes, from the few tags that it needs.
"""

import io
import re
import struct
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import IO, Literal

from PIL.ExifTags import IFD, Base

type Tags = dict[int, bytes]
"""The raw text of each tag, by tag number."""

MAX_CAMERA_LENGTH = 200
_TIME_TAGS = (
    (Base.DateTimeOriginal, Base.OffsetTimeOriginal),
    (Base.DateTimeDigitized, Base.OffsetTimeDigitized),
)
"""In order of preference. `DateTime` is absent, because editors set it to the time of the edit."""
_TEXT_TAGS = frozenset({Base.Make, Base.Model, Base.BodySerialNumber, *_TIME_TAGS[0], *_TIME_TAGS[1]})
_TEXT_TYPES = frozenset({1, 2, 7, 129})  # BYTE, ASCII, UNDEFINED and UTF-8.
_MAX_TEXT_BYTES = 1024
_MAX_ENTRY_COUNT = 1024
_BIG_TIFF_VERSION, _LONG8_TYPES = 43, (16, 18)

_FILE_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"IIRO", b"IIRS", b"MMOR", b"IIU\0")
"""TIFF, BigTIFF, and the variants of Olympus and Panasonic."""
_EMBEDDED_HEADER = re.compile(rb"II\*\0\x08\0\0\0|MM\0\*\0\0\0\x08")
_SCAN_BYTES = 2**18
_MAX_BLOCK_COUNT = 2  # Canon CR3 stores the main IFD and the EXIF IFD as separate blocks.

_TIME_PATTERN = re.compile(
    r"(?=\d{4}\D|\d{8}(?:\D|$))"  # Any other run of digits is not a date, but for instance a Unix time.
    r"(\d{4})[:/.-]? ?(\d\d?)[:/.-]? ?(\d\d?)"
    r"(?:[ T:_]+(\d\d?)[:.-]? ?(\d\d?)(?:[:.-]? ?(\d\d?)(?:[.,]\d+)?)?)?"
    r"[ :]*(?P<meridiem>[AP]M)? ?(?P<offset>Z|[+-][\d:]+)?",
    re.ASCII | re.IGNORECASE,
)
_OFFSET_PATTERN = re.compile(r"([+-](?:0\d|1[0-4])):?([0-5]\d)", re.ASCII)


def scan_tags(file: IO[bytes]) -> Tags:
    """Return the tags of `file` without parsing its container.

    EXIF is a TIFF structure. It is either the entire file, or embedded near the start or the end of the file.
    """
    data = file.read(_SCAN_BYTES)
    if data.startswith(_FILE_SIGNATURES):
        return _parse_tiff(file)
    file.seek(max(len(data), file.seek(0, io.SEEK_END) - _SCAN_BYTES))
    data += file.read()
    tags: Tags = {}
    for match in islice(_EMBEDDED_HEADER.finditer(data), _MAX_BLOCK_COUNT):
        tags = parse_block(data[match.start() :]) | tags
    return tags


def parse_block(block: bytes) -> Tags:
    """Return the tags of the EXIF `block`, which may start with JPEG's `Exif` marker."""
    return _parse_tiff(io.BytesIO(block.removeprefix(b"Exif\0\0")))


def _parse_tiff(file: IO[bytes]) -> Tags:
    """Return the readable `_TEXT_TAGS` of the first IFD and its EXIF IFD. A damaged structure ends the parsing."""
    file_size = file.seek(0, io.SEEK_END)
    tags: Tags = {}

    def read_bytes(offset: int, size: int) -> bytes:
        file.seek(min(offset, file_size))
        return file.read(size)

    def read_ifd(offset: int) -> int | None:
        """Add the tags of the IFD at `offset` to `tags`, and return the offset of its EXIF IFD."""
        (entry_count,) = count_format.unpack(read_bytes(offset, count_format.size))
        entries = read_bytes(offset + count_format.size, min(entry_count, _MAX_ENTRY_COUNT) * entry_format.size)
        exif_offset = None
        for tag, value_type, size, value in entry_format.iter_unpack(
            entries[: len(entries) - len(entries) % entry_format.size]
        ):
            if tag == IFD.Exif:
                exif_offset = int.from_bytes(value if value_type in _LONG8_TYPES else value[:4], byte_order)
            elif tag in _TEXT_TAGS and value_type in _TEXT_TYPES:
                if size > len(value):
                    value = read_bytes(int.from_bytes(value, byte_order), min(size, _MAX_TEXT_BYTES))
                tags[tag] = value[:size]
        return exif_offset

    header = read_bytes(0, 16)
    if not header.startswith(_FILE_SIGNATURES):
        return {}
    byte_order: Literal["little", "big"] = "little" if header.startswith(b"II") else "big"
    is_big_tiff = int.from_bytes(header[2:4], byte_order) == _BIG_TIFF_VERSION
    count_format, entry_format = (
        struct.Struct({"little": "<", "big": ">"}[byte_order] + fields)
        for fields in (("Q", "HHQ8s") if is_big_tiff else ("H", "HHI4s"))
    )
    with suppress(struct.error):
        if exif_offset := read_ifd(int.from_bytes(header[8:16] if is_big_tiff else header[4:8], byte_order)):
            read_ifd(exif_offset)
    return tags


def _decode_text(tags: Tags, tag: int) -> str:
    """Return the text of `tag` up to its first NUL, with runs of whitespace and control characters as one space."""
    raw_text = tags.get(tag, b"").partition(b"\0")[0]
    try:
        text = raw_text.decode()
    except UnicodeDecodeError:
        text = raw_text.strip(b"\xff").decode("latin-1")  # 0xFF is erased flash memory.
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def get_camera(tags: Tags) -> str | None:
    """Return the make and the model, or only the model if it starts with a word of the make."""
    make, model = _decode_text(tags, Base.Make), _decode_text(tags, Base.Model)
    make_words, model_words = (re.findall(r"[^\W_]+", text.casefold()) for text in (make, model))
    repeats_make = model_words and model_words[0] in make_words
    parts = [make if make_words and not repeats_make else "", model if model_words else ""]
    return " ".join(parts).strip()[:MAX_CAMERA_LENGTH] or None


def get_capture_time(tags: Tags) -> str | None:
    """Return the time on the camera's clock in ISO 8601, to the second, with the UTC offset if the tags have one."""
    for time_tag, offset_tag in _TIME_TAGS:
        if not (match := _TIME_PATTERN.fullmatch(_decode_text(tags, time_tag))):
            continue
        year, month, day, hour, minute, second = (int(number or 0) for number in match.groups()[:6])
        if meridiem := match["meridiem"]:
            hour = hour % 12 + 12 * (meridiem.upper() == "PM")
        # Some Android phones write the first hour of a day as 24. Second 60 is a leap second.
        hour, second = 0 if hour == 24 else hour, 59 if second == 60 else second
        with suppress(ValueError):  # A camera whose clock was never set writes zeros.
            local_time = datetime(year, month, day, hour, minute, second)  # noqa: DTZ001
            offset_text = _decode_text(tags, offset_tag) or match["offset"] or ""
            offset = _OFFSET_PATTERN.fullmatch("+00:00" if offset_text.upper() == "Z" else offset_text)
            return local_time.isoformat() + (f"{offset[1]}:{offset[2]}" if offset else "")
    return None
