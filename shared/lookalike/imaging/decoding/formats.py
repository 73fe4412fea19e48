"""Format detection, EXIF orientation and the translation of decoder errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pillow_heif
from PIL import (
    AvifImagePlugin,
    ExifTags,
    GifImagePlugin,
    Image,
    TiffImagePlugin,
    UnidentifiedImageError,
    WebPImagePlugin,
)

from lookalike.errors import LookalikeError, UnreadableError
from lookalike.imaging.arrays import Pixels
from lookalike.imaging.boxes import PixelBounds
from lookalike.imaging.decoding.byte_stream import ByteStream
from lookalike.imaging.decoding.codecs import JPEG_2000_SIGNATURES, JPEG_XL_SIGNATURES, Jpeg2000Image, JpegXlImage
from lookalike.imaging.decoding.png import PNG_SIGNATURE, PngArrayImage, open_png
from lookalike.imaging.decoding.ranges import SENSOR_LIMIT
from lookalike.imaging.decoding.raw import RAW_SIGNATURE, RawImage
from lookalike.imaging.decoding.sample_arrays import ArrayImage
from lookalike.imaging.decoding.strips import iterate_all_bands
from lookalike.imaging.decoding.tiff import TIFF_SIGNATURES, TiffArrayImage, open_tiff

pillow_heif.register_heif_opener(decode_threads=1, depth_images=False, aux_images=False)
Image.MAX_IMAGE_PIXELS = None  # `prepare_frame` enforces the configured limit instead.

_PLUGINS = (WebPImagePlugin.WebPImageFile, TiffImagePlugin.TiffImageFile, AvifImagePlugin.AvifImageFile)
_FORMATS = ("JPEG", "PNG", "BMP", *(str(plugin.format) for plugin in _PLUGINS), "HEIF")
_REMEDY = "Send a complete JPEG, PNG, WebP, GIF, TIFF, BMP, AVIF, HEIC, JPEG XL, JPEG 2000, camera RAW or PDF file."
PDF_SIGNATURE = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,16}%PDF-")


@dataclass(frozen=True, slots=True)
class Orientation:
    """The transform from stored to upright pixels: first the flips, then the transposition."""

    flip_horizontal: bool
    flip_vertical: bool
    transposed: bool

    def to_stored_bounds(self, bounds: PixelBounds, width: int, height: int) -> PixelBounds:
        """Map the upright `bounds` to the stored pixels, whose size is `width` × `height`."""
        left, top, right, bottom = (bounds[1], bounds[0], bounds[3], bounds[2]) if self.transposed else bounds
        if self.flip_horizontal:
            left, right = width - right, width - left
        if self.flip_vertical:
            top, bottom = height - bottom, height - top
        return left, top, right, bottom

    def rotate_upright(self, pixels: Pixels) -> Pixels:
        """Return the stored `pixels` in upright orientation, as a contiguous array."""
        flipped = pixels[:: -1 if self.flip_vertical else 1, :: -1 if self.flip_horizontal else 1]
        return np.ascontiguousarray(flipped.swapaxes(0, 1) if self.transposed else flipped)


class _GifFirstFrame(GifImagePlugin.GifImageFile):
    """The first frame of a GIF file, with disposal disabled.

    Otherwise Pillow allocates a disposal canvas on opening, which a 40-byte header can make gigabytes large.
    """

    disposal_method = property(lambda self: 0, lambda self, method: None)


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Raise UnreadableError for any decoder exception, since decoders report corruption with many types."""
    try:
        yield
    except LookalikeError, MemoryError:
        raise
    except UnidentifiedImageError as error:
        raise UnreadableError(
            f"The file is not an image in a known format, or its header is damaged. {_REMEDY}"
        ) from error
    except Exception as error:
        raise UnreadableError(f"The image is damaged or incomplete: {str(error).strip(' .\n')}. {_REMEDY}") from error


def open_image(data: bytes) -> Image.Image:
    """Parse the header of `data`, and return its first frame or page undecoded."""
    if not data:
        raise UnreadableError(f"The file is empty. {_REMEDY}")
    if PDF_SIGNATURE.match(data):
        # Only `sequences.py` loads PDFium, so no multithreaded caller of this function can run it.
        raise UnreadableError("A PDF file has no image header: its pages must be rendered.")
    if RAW_SIGNATURE.match(data):
        return RawImage(data)
    if data.startswith(PNG_SIGNATURE):
        return open_png(data)
    if data.startswith(TIFF_SIGNATURES):
        return open_tiff(data)
    if data.startswith(JPEG_XL_SIGNATURES):
        return JpegXlImage(data)
    if data.startswith(JPEG_2000_SIGNATURES):
        return Jpeg2000Image(data)
    return (
        _GifFirstFrame(ByteStream(data)) if data.startswith(b"GIF8") else Image.open(ByteStream(data), formats=_FORMATS)
    )


def has_16_bit_color(image: Image.Image, data: bytes) -> bool:
    """Whether Pillow reads only the high byte of each color sample."""
    if isinstance(image, ArrayImage) or image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    return image.format == "PNG" and data[24] == 16


def reopen_if_truncated(image: Image.Image, data: bytes) -> Image.Image:
    """Return `image`, or the same frame with its low bytes if it has a sensor's 14 bits or fewer in 16-bit samples.

    This decodes pixels, so the pixel limit must have been checked. A color profile or transparency indicates
    edited artwork, which uses the full range.
    """
    if not has_16_bit_color(image, data) or image.info.get("icc_profile") or "cicp" in image.info:
        return image
    if image.format == "PNG" and getattr(image, "is_animated", False):
        return image
    for pixels in map(np.asarray, iterate_all_bands(image, data)):
        is_opaque = (pixels[..., 3:] == 255).all()
        if pixels[..., :3].max() >= SENSOR_LIMIT >> 8 or not is_opaque:
            return image
    return PngArrayImage(image, data) if image.format == "PNG" else TiffArrayImage.open(data).open_frame(image.tell())


def read_orientation(image: Image.Image) -> Orientation:
    """Return the EXIF orientation that must still be applied to the decoded pixels of `image`."""
    try:
        # Pillow orients a TIFF image itself. The PNG plugin's `getexif` would decode the full image.
        is_upright = isinstance(image, TiffImagePlugin.TiffImageFile)
        tag = 1 if is_upright else Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # Corrupt metadata does not make the pixels unreadable.
        tag = 1
    return Orientation(tag in (2, 3, 7, 8), tag in (3, 4, 6, 7), tag in (5, 6, 7, 8))
