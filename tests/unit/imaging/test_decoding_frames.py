"""Every frame of a file, and the properties that decide whether its frames represent it completely."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from lookalike.errors import TooLargeError
from lookalike.imaging.decoding import strips
from lookalike.imaging.decoding.frames import iterate_frames, read_properties

RGB = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
RGB16 = RGB * np.uint16(257)


def encode_frames(frames, file_format, **options):
    file, (first, *later_frames) = io.BytesIO(), map(Image.fromarray, frames)
    first.save(
        file, file_format, **({"save_all": True, "append_images": later_frames} if later_frames else {}), **options
    )
    return file.getvalue()


def encode_pages(*pages, **options):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for page in pages:
            writer.write(page, photometric="rgb", **options)
    return file.getvalue()


def read_frames(data):
    return list(iterate_frames(data, 10**6))


@pytest.mark.parametrize("file_format", ["GIF", "PNG", "WEBP"])
def test_animation_frames_preserve_alpha_disposal_and_durations(monkeypatch, file_format):
    monkeypatch.setattr(strips, "MIN_STREAMED_PNG_PIXELS", 0)
    frames = np.zeros((3, 16, 48, 4), np.uint8)
    for index, frame in enumerate(frames):
        frame[:, 16 * index : 16 * index + 16] = 200, 0, 0, 255
    data = encode_frames(
        frames, file_format, duration=[20, 50, 90], disposal=2 if file_format == "GIF" else 1, lossless=True
    )
    assert np.array_equal(np.array(read_frames(data))[..., 3], frames[..., 3])
    properties = read_properties(data)
    assert (properties.frame_count, properties.frame_durations_ms) == (3, (20, 50, 90))
    assert (properties.has_alpha, properties.is_lossless, properties.exceeds_srgb8) == (True, True, False)


@pytest.mark.parametrize(
    "data",
    [
        encode_pages(RGB, ~RGB, RGB),
        encode_pages(RGB, ~RGB / np.float32(255), RGB),
        encode_pages(RGB / np.float32(255), ~RGB, RGB16 >> 4),
        encode_pages(RGB16 >> 4, ~RGB16 >> 4, RGB16),
        imagecodecs.jpegxl_encode(np.stack([RGB, ~RGB, RGB])),
    ],
    ids=["TIFF", "later float page", "first float page", "12 bits", "JPEG XL"],
)
def test_iterate_frames_yields_every_page(data):
    assert np.abs(np.array(read_frames(data), int) - [RGB, ~RGB, RGB]).max() <= 1
    assert read_properties(data).frame_count == 3


def test_iterate_frames_yields_upright_frame_with_straight_alpha():
    rgba, exif = np.dstack([RGB, RGB[..., 0]]), Image.Exif()
    exif[274], exif[271] = 6, "Camera maker"
    data = encode_frames([rgba], "PNG", exif=exif)
    assert np.array_equal(read_frames(data), [np.rot90(rgba, -1)])
    assert read_properties(data).has_camera_metadata


def test_iterate_frames_decodes_jpeg_without_eoi_marker():
    data = encode_frames([RGB], "JPEG")
    assert np.array_equal(read_frames(data[:-2]), read_frames(data))


PROPERTY_CASES = {
    "JPEG": (encode_frames([RGB], "JPEG"), False, False),
    "gain map": (encode_frames([RGB], "JPEG", xmp=b'<x hdrgm:Version="1.0"/>'), False, True),
    "lossy WebP": (encode_frames([RGB], "WEBP"), False, False),
    "lossy animation": (encode_frames([RGB, ~RGB], "WEBP"), False, False),
    "16-bit PNG": (imagecodecs.png_encode(RGB16), True, True),
    "later 16-bit page": (encode_pages(RGB, RGB16), True, True),
    "extra band": (encode_pages(np.dstack([RGB, RGB[..., 0]]), extrasamples=[0]), True, True),
    "JPEG in TIFF": (encode_pages(RGB, compression="jpeg"), False, False),
    "10-bit AVIF": (imagecodecs.avif_encode(RGB16 >> 6, 50, bitspersample=10, speed=10), False, True),
    "P3 AVIF": (imagecodecs.avif_encode(RGB, 50, primaries=12, transfer=13, speed=10), False, True),
    "JPEG XL": (imagecodecs.jpegxl_encode(RGB), True, False),
    "lossy JPEG XL": (imagecodecs.jpegxl_encode(RGB, 80), False, False),
    "16-bit JPEG 2000": (imagecodecs.jpeg2k_encode(RGB16), True, True),
}


@pytest.mark.parametrize("name", PROPERTY_CASES)
def test_read_properties_detects_lossless_and_extended_data(name):
    data, *expected = PROPERTY_CASES[name]
    properties = read_properties(data)
    assert [properties.is_lossless, properties.exceeds_srgb8] == expected


def test_later_frame_over_pixel_limit_is_rejected():
    control = b"!\xf9\4\x08\0\0\0\0"
    gif = encode_frames([RGB], "GIF")[:-1] + control + b",\0\0\0\0" + struct.pack("<HH", 5_000, 5_000) + b"\0\2\2D\1\0;"
    for data in (gif, encode_pages(RGB, np.zeros((1001, 1000, 3), np.uint8))):
        with pytest.raises(TooLargeError):
            read_frames(data)
    with pytest.raises(TooLargeError):
        read_properties(gif, 10**6)
