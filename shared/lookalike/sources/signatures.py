"""Recognition of image files by their first bytes, with no decoder, so the client and the server agree."""

import re

HEADER_SIZE = 32

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF.{4}WEBP",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "TIFF, BigTIFF and most camera RAW": rb"II[*+]\0|MM\0[*+]",
    "Olympus, Panasonic and Fujifilm RAW": rb"IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW",
    "HEIF, AVIF and Canon CR3": rb".{4}ftyp(?:hei[cxms]|hev[cxms]|mif1|msf1|avi[fs]|crx )",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG 2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "PDF": rb"(?:\xef\xbb\xbf)?\s{0,16}%PDF-",
}
_PATTERN = re.compile(b"|".join(_SIGNATURES.values()), re.DOTALL)


def has_image_signature(header: bytes) -> bool:
    """Return whether `header`, the first `HEADER_SIZE` bytes of a file, starts a supported image format."""
    return _PATTERN.match(header) is not None
