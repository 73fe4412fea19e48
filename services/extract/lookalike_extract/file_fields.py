"""Reads the file fields that need no pixels: the format, the capture time and the camera."""

import io
import struct
from collections.abc import Iterator

from PIL import Image

from lookalike.domain.file_fields import normalize_format, parse_local_time
from lookalike.domain.records import Upload
from lookalike.imaging.decoding.formats import PDF_SIGNATURE, open_image
from lookalike.runtime.logging import log
from lookalike.sources import exif

_MAX_BLOCK_BYTES = 2**22
"""The size to which a compressed EXIF block may expand."""
_PNG_SIGNATURE_SIZE = 8


def add_file_fields(upload: Upload, data: bytes) -> Upload:
    """Return `upload` with the format, capture time and camera of `data`, a file that has been decoded."""
    if PDF_SIGNATURE.match(data):
        return upload.copy_with(format="pdf", camera=None, taken_at=None, local_time=None)
    image = open_image(data)
    file_format = normalize_format(str(image.format))
    try:
        tags = _read_tags(image, file_format, data)
    except Exception as error:  # Corrupt metadata does not make the pixels unreadable.
        log.warning("unreadable EXIF block", error=repr(error))
        tags = {}
    taken_at = exif.get_capture_time(tags)
    return upload.copy_with(
        format=file_format, camera=exif.get_camera(tags), taken_at=taken_at, local_time=parse_local_time(taken_at)
    )


def _read_tags(image: Image.Image, file_format: str, data: bytes) -> exif.Tags:
    """Return the file's own tags. A scan could find those of an embedded image, so it is the last resort."""
    match file_format:
        case "tiff" | "raw" | "jpeg2000":
            return exif.scan_tags(io.BytesIO(data))
        case "png":
            return exif.parse_block(_find_png_block(image, data))
        case "jxl":
            return exif.parse_block(_find_jpeg_xl_block(data))
    return exif.parse_block(image.info.get("exif") or b"")


def _find_png_block(image: Image.Image, data: bytes) -> bytes:
    """Return the `eXIf` chunk, which Pillow reads only with the pixels if it follows them, or ImageMagick's text."""
    offset = _PNG_SIGNATURE_SIZE
    while offset + 8 <= len(data):
        size, chunk_type = struct.unpack_from(">I4s", data, offset)
        if chunk_type == b"eXIf":
            return data[offset + 8 : offset + 8 + size]
        if chunk_type == b"IEND":
            break
        offset += size + 12
    # The hexadecimal digits follow an empty line, the profile's name and its size.
    return bytes.fromhex("".join(image.info.get("Raw profile type exif", "").split("\n")[3:]))


def _find_jpeg_xl_block(data: bytes) -> bytes:
    """Return the content of the `Exif` box, which `cjxl` compresses by default."""
    for box_type, content in _iterate_boxes(data):
        if box_type == b"brob" and bytes(content[:4]) == b"Exif":
            import imagecodecs

            box_type, content = b"Exif", memoryview(imagecodecs.brotli_decode(content[4:], out=_MAX_BLOCK_BYTES))
        if box_type == b"Exif":
            return bytes(content[4 + int.from_bytes(content[:4]) :])
    return b""


def _iterate_boxes(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and the content of each top-level ISO base media box."""
    remainder = memoryview(data)
    while len(remainder) >= 8:
        size, box_type = struct.unpack_from(">I4s", remainder)
        header_size, size = (16, int.from_bytes(remainder[8:16])) if size == 1 else (8, size or len(remainder))
        yield box_type, remainder[header_size:size]
        remainder = remainder[max(size, header_size) :]
