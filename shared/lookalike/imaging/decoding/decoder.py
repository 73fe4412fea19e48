"""Decodes file bytes to upright, opaque sRGB pixels, for both ingestion and queries."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image

from lookalike.errors import InvalidError, TooLargeError
from lookalike.imaging.arrays import DecodedImage, Pixels, resize_image
from lookalike.imaging.boxes import PixelBounds, PixelRect
from lookalike.imaging.decoding.background import WHITE, BackgroundSelector
from lookalike.imaging.decoding.color import ColorConverter
from lookalike.imaging.decoding.formats import (
    PDF_SIGNATURE,
    Orientation,
    open_image,
    read_orientation,
    reopen_if_truncated,
    translate_decoder_errors,
)
from lookalike.imaging.decoding.jpeg import restore_end_marker
from lookalike.imaging.decoding.sample_arrays import ArrayImage
from lookalike.imaging.decoding.strips import iterate_all_bands, iterate_strips

type Side = int | Callable[[int, int], int]

THUMBNAIL_SIDE = 480
_THUMBNAIL_QUALITY = 80
_BAND_PIXELS = 2_000_000
_MAX_BYTES_PER_PIXEL = 4
_MAX_ASPECT_RATIO = 32
_MAX_REDUCTION_FACTOR = 128  # Pillow's fixed-point averages darken over larger cells.


def read_image_size(data: bytes) -> tuple[int, int]:
    """Return the upright width and height, reading only the header."""
    with translate_decoder_errors():
        return get_upright_size(open_image(data))


def get_upright_size(image: Image.Image) -> tuple[int, int]:
    """Return the width and height of the current frame of `image` after its EXIF orientation."""
    return (image.height, image.width) if read_orientation(image).transposed else image.size


def check_header(data: bytes, max_pixels: int) -> None:
    """Raise UnreadableError or TooLargeError, based only on the header of `data`. A PDF file is not parsed."""
    if not PDF_SIGNATURE.match(data):
        check_pixel_count(*read_image_size(data), max_pixels)


def get_media_type(data: bytes) -> str:
    """Return the media type of the image file `data`, detected from its content."""
    if PDF_SIGNATURE.match(data):
        return "application/pdf"
    with translate_decoder_errors():
        image = open_image(data)
    if isinstance(image, ArrayImage):
        return image.media_type
    # A camera's MPO file is a valid JPEG file, which every browser displays.
    return "image/jpeg" if image.format == "MPO" else Image.MIME[str(image.format)]


def check_pixel_count(width: int, height: int, max_pixels: int) -> None:
    """Raise TooLargeError if `width` × `height` exceeds `max_pixels`."""
    if width * height > max_pixels:
        raise TooLargeError(
            f"The image has {width} × {height} pixels, which exceeds the limit of {max_pixels / 1e6:g} megapixels. "
            "Downscale it, or raise LOOKALIKE_MAX_MEGAPIXELS."
        )


def prepare_frame(image: Image.Image, data: bytes, max_pixels: int) -> tuple[Image.Image, Orientation]:
    """Check the current frame against `max_pixels` before decoding. Return the image to read, and its orientation."""
    frame_orientation = read_orientation(image)
    check_pixel_count(*(image.size[::-1] if frame_orientation.transposed else image.size), max_pixels)
    frame = reopen_if_truncated(image, data)
    if not isinstance(frame, ArrayImage):
        return frame, frame_orientation
    if frame.decoded_byte_count > (max_bytes := max_pixels * _MAX_BYTES_PER_PIXEL):
        raise TooLargeError(
            f"The image decodes to {frame.decoded_byte_count / 1e6:g} MB, over the limit of {max_bytes / 1e6:g} MB "
            f"({_MAX_BYTES_PER_PIXEL} MB per megapixel of LOOKALIKE_MAX_MEGAPIXELS). "
            "Reduce its size, bit depth or band count, or raise the setting."
        )
    return frame, read_orientation(frame)


def decode_image(data: bytes, *, side: Side, max_pixels: int, box: PixelRect | None = None) -> DecodedImage:
    """Decode the image in `data`, or its region `box`, which is cropped before downscaling.

    The result is reduced by integer factors while its shorter side stays at least `side`. Above an aspect ratio of
    32:1, the longer side determines the factor. `side` may be a function of the region's upright width and height.
    """
    with translate_decoder_errors():
        try:
            return decode_region(open_image(data), data, side, max_pixels, box)
        except OSError:
            if repaired_data := restore_end_marker(data):
                return decode_region(open_image(repaired_data), repaired_data, side, max_pixels, box)
            raise


def get_thumbnail_side(width: int, height: int, max_side: int = THUMBNAIL_SIDE) -> int:
    """Return the shorter side of the thumbnail of an image of `width` × `height`."""
    return min(_compute_thumbnail_size(width, height, max_side))


def encode_thumbnail(image: DecodedImage, max_side: int = THUMBNAIL_SIDE) -> bytes:
    """Encode a JPEG whose longer side is at most `max_side` pixels."""
    pixels = cv2.cvtColor(
        resize_image(image.pixels, *_compute_thumbnail_size(image.width, image.height, max_side)), cv2.COLOR_RGB2BGR
    )
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, _THUMBNAIL_QUALITY])[1].tobytes()


def _compute_thumbnail_size(width: int, height: int, max_side: int) -> tuple[int, int]:
    """Return the thumbnail's width and height. Thumbnails are never upscaled."""
    scale = min(1, max_side / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def decode_region(image: Image.Image, data: bytes, side: Side, max_pixels: int, box: PixelRect | None) -> DecodedImage:
    """Implement `decode_image` for the current frame of `image`, without error translation or JPEG repair."""
    image, stored_orientation = prepare_frame(image, data, max_pixels)
    width, height = (image.height, image.width) if stored_orientation.transposed else image.size
    left, top, right, bottom = upright_bounds = _clip_box(box or (0, 0, width, height), width, height)
    size = right - left, bottom - top
    target_side = max(1, side(*size) if callable(side) else side)
    converter, bounds = ColorConverter(image, data), stored_orientation.to_stored_bounds(upright_bounds, *image.size)
    if not image.has_transparency_data:  # The background is selected at full resolution.
        bounds = _enable_draft_mode(image, bounds, target_side)
    return DecodedImage(
        stored_orientation.rotate_upright(
            _read_reduced_pixels(image, data, converter, bounds, _compute_reduction_factor(bounds, target_side))
        ),
        *size,
    )


def _clip_box(box: PixelRect, width: int, height: int) -> PixelBounds:
    """Return `box` clipped to `width` × `height`. Raise InvalidError if the result is empty."""
    x, y, box_width, box_height = box
    left, top, right, bottom = max(x, 0), max(y, 0), min(x + box_width, width), min(y + box_height, height)
    if left >= right or top >= bottom:
        raise InvalidError(
            f"The box of {box_width} × {box_height} at ({x}, {y}) is empty or lies outside the image, "
            f"which is {width} × {height}. Specify it in pixels of the upright original."
        )
    return left, top, right, bottom


def _compute_reduction_factor(bounds: PixelBounds, side: int) -> int:
    """Return the largest integer factor by which `bounds` can be reduced for the minimum shorter side `side`."""
    shorter, longer = sorted((bounds[2] - bounds[0], bounds[3] - bounds[1]))
    return min(max(1, max(shorter, longer // _MAX_ASPECT_RATIO) // side), _MAX_REDUCTION_FACTOR)


def _enable_draft_mode(image: Image.Image, bounds: PixelBounds, side: int) -> PixelBounds:
    """Enable the decoder's own downscaling, if it has any, and return `bounds` in its output pixels."""
    (width, height), factor = image.size, _compute_reduction_factor(bounds, side)
    draft_result = image.draft(None, (max(1, width // factor), max(1, height // factor))) if factor > 1 else None
    if draft_result is None:
        return bounds
    scale_x, scale_y = draft_result[1][2] / width, draft_result[1][3] / height
    right, bottom = min(math.ceil(bounds[2] * scale_x), image.width), min(math.ceil(bounds[3] * scale_y), image.height)
    return int(bounds[0] * scale_x), int(bounds[1] * scale_y), right, bottom


def _read_reduced_pixels(
    image: Image.Image, data: bytes, converter: ColorConverter, bounds: PixelBounds, factor: int
) -> Pixels:
    """Return the region `bounds` as opaque sRGB, reduced by `factor`.

    Bands are processed one at a time, so that a large image is never copied in full.
    """
    row_count = factor * max(1, _BAND_PIXELS // (factor * image.width))
    selector = BackgroundSelector(image.size, converter) if image.has_transparency_data else None
    is_full_image = bounds == (0, 0, *image.size)
    layers = []
    for band in iterate_strips(image, data, bounds, row_count):
        layers.append(converter.convert_band(band, factor))
        if selector and is_full_image:
            selector.add_band(band)
    if selector and not is_full_image:
        for band in iterate_all_bands(image, data):
            selector.add_band(band)
    background = selector.select_background() if selector else WHITE
    return np.concatenate([_flatten_band(rgb, alpha, background) for rgb, alpha in layers])


def _flatten_band(rgb: Image.Image, alpha: Image.Image | None, background: tuple[int, int, int]) -> Pixels:
    """Composite `rgb` over `background` with `alpha`, if there is one."""
    return np.asarray(Image.composite(rgb, Image.new("RGB", rgb.size, background), alpha) if alpha else rgb)
