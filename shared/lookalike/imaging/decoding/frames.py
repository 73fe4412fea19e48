"""Every frame of a file at full resolution, and the file properties that the frames do not show."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ExifTags, GifImagePlugin, Image, MpoImagePlugin, TiffImagePlugin

from lookalike.imaging.arrays import Pixels
from lookalike.imaging.decoding.byte_stream import ByteStream
from lookalike.imaging.decoding.cicp import read_cicp
from lookalike.imaging.decoding.color import ColorConverter
from lookalike.imaging.decoding.decoder import check_pixel_count, prepare_frame
from lookalike.imaging.decoding.formats import has_16_bit_color, open_image, translate_decoder_errors
from lookalike.imaging.decoding.jpeg import restore_end_marker
from lookalike.imaging.decoding.sample_arrays import ArrayImage
from lookalike.imaging.decoding.strips import iterate_all_bands
from lookalike.imaging.decoding.tiff import LOSSY_COMPRESSIONS, iterate_tiff_pages

_AUXILIARY_DATA_MARKERS = (
    *(b"hdrgm:Version", b"urn:iso:std:iso:ts:21496", b"aux:hdrgainmap"),
    *(b"urn:mpeg:hevc:2015:auxid:2", b"GCamera:MotionPhoto", b"GCamera:MicroVideo", b"MotionPhoto_Data"),
)
"""Identifiers of gain maps, depth maps and embedded video."""
ANIMATION_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_MP_ENTRIES = 0xB002


@dataclass(frozen=True, slots=True)
class FileProperties:
    """The properties of a file that determine whether another file can replace it.

    `frame_durations_ms` has one entry per frame of an animation, and is otherwise empty.

    `exceeds_srgb8` is true if the 8-bit sRGB frames do not hold all of the file's image data: camera RAW, HDR or a
    gain map, more than 8 bits per sample, extra bands, CMYK, or a wide gamut.
    """

    format: str
    frame_count: int
    frame_durations_ms: tuple[int, ...]
    has_alpha: bool
    is_lossless: bool
    has_camera_metadata: bool
    exceeds_srgb8: bool


def iterate_frames(data: bytes, max_pixels: int) -> Iterator[Pixels]:
    """Yield each frame or page as upright sRGB of shape (height, width, 3), or (height, width, 4) with straight alpha.

    `max_pixels` applies to each frame.
    """
    with translate_decoder_errors():
        for image in _iterate_images(data, max_pixels):
            try:
                yield _decode_frame(image, data, max_pixels)
            except OSError:
                if not (repaired_data := restore_end_marker(data)):
                    raise
                yield _decode_frame(open_image(repaired_data), repaired_data, max_pixels)


def read_properties(data: bytes, max_pixels: int = 250_000_000) -> FileProperties:
    """Return the properties of the file `data`. Only animation frames are decoded and checked against `max_pixels`."""
    with translate_decoder_errors():
        frame_count, durations_ms = 0, []
        has_alpha, is_lossless, has_camera_metadata = False, True, False
        exceeds_srgb8 = any(marker in data for marker in _AUXILIARY_DATA_MARKERS) or _has_gain_map_brand(data)
        for image in _iterate_images(data, max_pixels):
            frame_count += 1
            is_lossless = is_lossless and _is_lossless(image, data)
            has_camera_metadata = has_camera_metadata or _has_camera_metadata(image)
            exceeds_srgb8 = exceeds_srgb8 or _exceeds_srgb8(image, data)
            has_alpha = has_alpha or image.has_transparency_data
            if image.format in ANIMATION_FORMATS and getattr(image, "is_animated", False):
                check_pixel_count(*image.size, max_pixels)
                image.load()
                durations_ms.append(round(image.info.get("duration", 0)))
        return FileProperties(
            format="JPEG" if image.format == "MPO" else str(image.format),
            frame_count=frame_count,
            frame_durations_ms=tuple(durations_ms),
            has_alpha=has_alpha,
            is_lossless=is_lossless,
            has_camera_metadata=has_camera_metadata,
            exceeds_srgb8=exceeds_srgb8,
        )


class GifAnimation(GifImagePlugin.GifImageFile):
    """Any GIF frame can enlarge the canvas. Pillow sets `_size` just before it allocates that canvas."""

    def __init__(self, data: bytes, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        super().__init__(ByteStream(data))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_size":
            check_pixel_count(value[0], value[1], self._max_pixels)
        super().__setattr__(name, value)


def _iterate_images(data: bytes, max_pixels: int) -> Iterator[Image.Image]:
    """Yield an image that is positioned at each frame in turn. The previews in a camera's JPEG are not frames."""
    image = open_image(data)
    if image.format == "GIF":
        image = GifAnimation(data, max_pixels)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        yield from iterate_tiff_pages(image, data)
        return
    for index in range(getattr(image, "n_frames", 1)):
        if isinstance(image, ArrayImage):
            yield image.open_frame(index)
        elif not (index and _is_preview(image, index)):
            image.seek(index)
            yield image


def _is_preview(image: Image.Image, index: int) -> bool:
    """Return whether frame `index` is a thumbnail embedded in an MPO file."""
    if not (isinstance(image, MpoImagePlugin.MpoImageFile) and image.mpinfo):
        return False
    return "Thumbnail" in image.mpinfo[_MP_ENTRIES][index]["Attribute"]["MPType"]


def _decode_frame(image: Image.Image, data: bytes, max_pixels: int) -> Pixels:
    """Decode the current frame of `image` to upright RGB or RGBA at full resolution."""
    image, frame_orientation = prepare_frame(image, data, max_pixels)
    if getattr(image, "is_animated", False):
        image.load()  # Band-wise PNG decoding reads only the first frame.
    converter, channel_count = ColorConverter(image, data), 4 if image.has_transparency_data else 3
    pixels, top = np.full((image.height, image.width, channel_count), 255, np.uint8), 0
    for band in iterate_all_bands(image, data):
        rgb, alpha = converter.convert_band(band, 1)
        pixels[top : top + band.height, :, :3] = np.asarray(rgb)
        if alpha:
            pixels[top : top + band.height, :, 3] = np.asarray(alpha)
        top += band.height
    return frame_orientation.rotate_upright(pixels)


def _is_lossless(image: Image.Image, data: bytes) -> bool:
    """Return whether the current frame of `image` is losslessly compressed."""
    if isinstance(image, ArrayImage):
        return image.is_lossless
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.tag_v2.get(ExifTags.Base.Compression) not in LOSSY_COMPRESSIONS
    if image.format == "WEBP":
        return image.tell() > 0 or not _has_lossy_webp_chunk(data)
    return image.format in ("PNG", "BMP", "GIF")


def _has_lossy_webp_chunk(data: bytes) -> bool:
    """Return whether any frame of the WebP file `data` is a lossy VP8 bitstream."""
    offset = 12
    while (chunk_type := data[offset : offset + 4]) not in (b"", b"VP8 "):
        # An ANMF chunk has a 16-byte header, followed by the chunks of its frame.
        length = 16 if chunk_type == b"ANMF" else int.from_bytes(data[offset + 4 : offset + 8], "little")
        offset += 8 + length + length % 2
    return bool(chunk_type)


def _has_gain_map_brand(data: bytes) -> bool:
    """Return whether the ISOBMFF `ftyp` box of `data` lists the gain map brand `tmap`."""
    return data[4:8] == b"ftyp" and b"tmap" in data[: int.from_bytes(data[:4])]


def _has_camera_metadata(image: Image.Image) -> bool:
    """Return whether the EXIF data of `image` has a camera make or model."""
    if isinstance(image, ArrayImage):
        return image.has_camera_metadata
    try:
        exif = Image.Image.getexif(image)
    except Exception:  # Damaged metadata does not make the file unreadable.
        return False
    return ExifTags.Base.Make in exif or ExifTags.Base.Model in exif


def _exceeds_srgb8(image: Image.Image, data: bytes) -> bool:
    """Return whether converting the current frame of `image` to 8-bit sRGB discards data."""
    if image.mode not in ("1", "L", "LA", "P", "PA", "RGB", "RGBA") or has_16_bit_color(image, data):
        return True
    if isinstance(image, ArrayImage) and image.has_extra_data:
        return True
    if isinstance(image, TiffImagePlugin.TiffImageFile) and (
        image.tag_v2.get(ExifTags.Base.SamplesPerPixel, 1) > len(image.getbands())
    ):
        return True
    if image.format == "AVIF":
        import imagecodecs

        if imagecodecs.avif_info(data)["bitspersample"] > 8:
            return True
    cicp = read_cicp(image, data)
    if image.info.get("bit_depth", 8) > 8 or (cicp and not cicp.is_srgb):
        return True
    return ColorConverter(image, data).has_wide_gamut_profile
