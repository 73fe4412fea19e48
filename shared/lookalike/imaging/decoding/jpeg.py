"""Distinguishes a JPEG file that lacks only its EOI marker, as some phone panoramas do, from a truncated one."""

import hashlib
import re

from lookalike.imaging.decoding.formats import open_image

_SOI_MARKER, _SOS_MARKER, _EOI_MARKER = b"\xff\xd8\xff", b"\xff\xda", b"\xff\xd9"
_MARKER_PATTERN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_PADDING = bytes(range(255)) * 16


def restore_end_marker(data: bytes) -> bytes | None:
    """Return `data` with an EOI marker if it is an otherwise complete JPEG file, or else None.

    With the marker, libjpeg also accepts a truncated file and fills in the missing blocks. A file is complete if its
    last scan has begun, and padding inserted before the marker changes no pixel.
    """
    scans = _truncate_after_last_scan(data) if data.startswith(_SOI_MARKER) else None
    return (
        scans + _EOI_MARKER
        if scans and _hash_pixels(scans + _EOI_MARKER) == _hash_pixels(scans + _PADDING + _EOI_MARKER)
        else None
    )


def _truncate_after_last_scan(data: bytes) -> bytes | None:
    """Return `data` up to the end of the scan that completes all 64 coefficients of every channel, or None."""
    image = open_image(data)
    offset, remaining_coefficients = 2, 64 * len(image.getbands())
    while marker := _MARKER_PATTERN.search(data, offset):
        if remaining_coefficients <= 0:
            return data[: marker.start()]
        offset = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if marker[0] == _SOS_MARKER and offset < len(data):
            channel_count, (spectral_start, spectral_end, approximation_bits) = (
                data[marker.end() + 2],
                data[offset - 3 : offset],
            )
            if not image.info.get("progressive"):
                remaining_coefficients -= channel_count * 64
            elif approximation_bits % 16 == 0:
                remaining_coefficients -= channel_count * (spectral_end - spectral_start + 1)
    return data.removesuffix(b"\xff") if remaining_coefficients <= 0 else None


def _hash_pixels(jpeg: bytes) -> bytes:
    """Return the SHA-256 digest of the decoded pixels of `jpeg`."""
    image, digest = open_image(jpeg), hashlib.sha256()
    # The last scans of a progressive file affect the pixels only at full size.
    if not image.info.get("progressive"):
        image.draft(None, (1, 1))
    for top in range(0, image.height, 256):
        digest.update(image.crop((0, top, image.width, top + 256)).tobytes())
    return digest.digest()
