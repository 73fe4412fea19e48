"""Decoding gives the same pixels for every encoding, and a clear error for invalid or truncated files."""

import contextlib
import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps
from skimage import data as samples

from lookalike.errors import InvalidError, TooLargeError, UnreadableError
from lookalike.imaging.decoding import decoder, strips
from lookalike.imaging.decoding.decoder import (
    decode_image,
    encode_thumbnail,
    get_media_type,
    get_thumbnail_side,
    read_image_size,
)
from tests.support.image_encoding import encode_image

PHOTO = Image.fromarray(samples.coffee()).resize((192, 128))
PIXELS, GRAY = np.asarray(PHOTO), np.asarray(PHOTO.convert("L"))
MEDIA_TYPES = {name: f"image/{name.lower()}" for name in ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIF")}


def decode_file(data, side=10_000, box=None):
    return decode_image(data, side=side, max_pixels=250_000_000, box=box)


def measure_error(image, expected):
    """Return the mean absolute difference between the decoded `image` and the gray or RGB pixels `expected`."""
    expected = np.asarray(expected)
    assert image.pixels.shape == (*expected.shape[:2], 3)
    return np.abs(image.pixels - np.atleast_3d(expected).astype(float)).mean()


def encode_exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags.tobytes()


def build_png(width, height, stream):
    """Wrap the zlib `stream` in the chunks of an 8-bit RGB PNG file."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + stream, b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("file_format", MEDIA_TYPES)
def test_decode_image_supports_format(file_format):
    data = encode_image(PHOTO, file_format, quality=90)
    assert measure_error(decode_file(data), PIXELS) < 4
    assert read_image_size(data) == PHOTO.size
    assert get_media_type(data).replace("heic", "heif") == MEDIA_TYPES[file_format]


@pytest.mark.parametrize("file_format", ["GIF", "WEBP", "PNG", "TIFF", "MPO", "AVIF"])
def test_decode_image_returns_first_frame(file_format):
    data = encode_image(
        PHOTO, file_format, save_all=True, append_images=[ImageOps.invert(PHOTO)], disposal=2, quality=90
    )
    assert measure_error(decode_file(data), PIXELS) < 4


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_decode_image_applies_orientation_to_pixels_and_box(file_format, orientation):
    stored = PHOTO.resize((96, 64))
    expected = np.asarray(
        ImageOps.exif_transpose(Image.open(io.BytesIO(encode_image(stored, exif=encode_exif(orientation)))))
    )
    data = encode_image(stored, file_format, exif=encode_exif(orientation), quality=90)
    assert read_image_size(data) == expected.shape[1::-1]
    assert measure_error(decode_file(data), expected) < 6
    assert measure_error(decode_file(data, box=(5, 10, 40, 30)), expected[10:40, 5:45]) < 7


def test_decode_image_ignores_corrupt_metadata():
    assert (
        measure_error(decode_file(encode_image(PHOTO, exif=b"Exif\0\0nonsense", icc_profile=b"nonsense")), PIXELS) == 0
    )


@pytest.mark.parametrize(
    ("mode", "file_format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("YCbCr", "TIFF"), ("LAB", "TIFF")]
)
def test_decode_image_converts_color_space_to_rgb(mode, file_format):
    options = {"compression": "tiff_lzw"} if file_format == "TIFF" else {"quality": 95}
    assert measure_error(decode_file(encode_image(PHOTO.convert(mode), file_format, **options)), PIXELS) < 4


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "TIFF", "WEBP"])
def test_decode_image_applies_icc_profile(file_format):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    assert (
        measure_error(
            decode_file(encode_image(PIXELS[..., ::-1], file_format, icc_profile=swapped_profile, quality=95)), PIXELS
        )
        < 4
    )


@pytest.mark.parametrize(
    "values",
    [GRAY.astype("<u2") * 257, (GRAY * np.uint16(257)).astype(">u2"), GRAY / np.float32(255), GRAY.astype("f4")],
)
def test_high_bit_depth_gray_is_scaled_without_clipping(values):
    assert measure_error(decode_file(encode_image(values, "TIFF")), GRAY) == 0


@pytest.mark.parametrize("values", [GRAY * np.uint16(4), GRAY * np.uint16(16) + 9, GRAY * np.int32(999) - 99])
def test_narrow_sample_range_is_stretched_independently_of_box(values):
    stretched = (GRAY - GRAY.min()) / np.ptp(GRAY) * 255
    assert measure_error(decode_file(encode_image(values, "TIFF")), stretched) < 0.5
    assert measure_error(decode_file(encode_image(values, "TIFF"), box=(0, 0, 20, 20)), stretched[:20, :20]) < 0.5


@pytest.mark.parametrize("value", [np.nan, np.inf, 0, -3, 1e30])
def test_constant_or_nonfinite_floats_decode_to_uniform_image(value):
    assert np.ptp(decode_file(encode_image(np.full((4, 4), value, np.float32), "TIFF")).pixels) == 0


@pytest.mark.parametrize(
    "data",
    [
        encode_image(Image.new("RGBA", (8, 8))),
        encode_image(Image.new("RGBA", (8, 8)), "WEBP"),
        encode_image(Image.new("LA", (8, 8))),
        encode_image(Image.new("P", (8, 8)), "GIF", transparency=0),
        encode_image(Image.new("RGB", (8, 8), (1, 2, 3)), transparency=(1, 2, 3)),
        encode_image(Image.new("I;16", (8, 8), 7), transparency=7),
    ],
    ids=["RGBA", "WebP", "LA", "palette", "color key", "16-bit key"],
)
def test_transparent_pixels_decode_to_white(data):
    assert (decode_file(data).pixels == 255).all()


def test_downscaling_ignores_color_of_transparent_pixels():
    stripes = np.tile(np.uint8([[0, 0, 0, 255], [255, 0, 0, 0]]), (8, 4, 1))
    assert measure_error(decode_file(encode_image(stripes), side=2), np.full((2, 2), 127)) <= 1


@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
@pytest.mark.parametrize("side", [1, 16, 33, 64, 127, 500])
def test_decode_image_downscales_to_at_least_side_without_upscaling(file_format, side):
    image = decode_file(encode_image(PHOTO, file_format), side=lambda width, height: side)
    assert (image.width, image.height) == PHOTO.size
    assert min(side, 128) <= len(image.pixels) <= min(2 * side, 128)


def test_box_is_cropped_before_downscaling():
    large = PHOTO.resize((1920, 1280))
    data = encode_image(large, "JPEG", quality=95)
    assert measure_error(decode_file(data, side=100, box=(800, 400, 100, 120)), large.crop((800, 400, 900, 520))) < 2
    image = decode_file(data, side=100, box=(800, 400, 600, 720))
    assert (image.width, image.height) == (600, 720)
    assert measure_error(image, large.crop((800, 400, 1400, 1120)).reduce(4)) < 2


def test_box_is_clipped_to_image_bounds():
    assert measure_error(decode_file(encode_image(PHOTO), box=(-5, 100, 50, 500)), PIXELS[100:, :45]) == 0


@pytest.mark.parametrize("box", [(0, 0, 0, 5), (9, 9, -3, 5), (192, 0, 5, 5), (0, -9, 5, 9)])
def test_empty_or_out_of_bounds_box_is_rejected(box):
    with pytest.raises(InvalidError, match="192 × 128"):
        decode_file(encode_image(PHOTO), box=box)


@pytest.mark.parametrize(
    "data",
    [b"", b"plain text", b"GIF89a", b"<svg></svg>", encode_image(PHOTO, "EPS"), encode_image(PHOTO, "PPM")],
    ids=len,
)
@pytest.mark.parametrize("function", [decode_file, read_image_size, get_media_type])
def test_unsupported_format_is_rejected(function, data):
    with pytest.raises(UnreadableError, match="Send a complete JPEG"):
        function(data)


@pytest.mark.parametrize("file_format", MEDIA_TYPES)
def test_truncated_file_is_rejected(file_format):
    data = encode_image(PHOTO, file_format)
    with pytest.raises(UnreadableError):
        decode_file(data[: len(data) // 2])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("side", [16, 128])
def test_jpeg_without_eoi_marker_is_decoded_only_if_complete(options, side):
    data = encode_image(PHOTO, "JPEG", **options)
    for complete_data in (data[:-1], data[:-2], data[:-2] + b"a phone's trailer \xff\xc0\0\0 and more"):
        assert measure_error(decode_file(complete_data, side), decode_file(data, side).pixels) == 0
    for length in (*range(700, len(data) - 20, 251), data.rindex(b"\xff\xda")):
        with pytest.raises(UnreadableError):
            decode_file(data[:length], side)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from([encode_image(PHOTO.reduce(8), file_format) for file_format in MEDIA_TYPES]),
    st.integers(0, 400),
    st.binary(max_size=4),
)
def test_corrupt_file_decodes_or_raises_documented_error(data, offset, corrupt_bytes):
    with contextlib.suppress(UnreadableError, TooLargeError):
        image = decode_image(
            data[:offset] + corrupt_bytes + data[offset + len(corrupt_bytes) :], side=8, max_pixels=10**6
        )
        assert image.pixels.shape[2] == 3
        assert encode_thumbnail(image)


def test_image_over_pixel_limit_is_rejected_before_decoding():
    data = build_png(20_000, 12_501, b"never read")
    assert read_image_size(data) == (20_000, 12_501)
    with pytest.raises(TooLargeError, match=r"250 megapixels.*LOOKALIKE_MAX_MEGAPIXELS"):
        decode_file(data)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
@pytest.mark.parametrize("box", [None, (7, 33, 90, 61)])
def test_streamed_png_decoding_equals_full_decoding(monkeypatch, channels, depth, box):
    values = np.dstack([PIXELS, GRAY])[..., :channels] / 255.1 * np.iinfo(depth).max
    options = [cv2.IMWRITE_PNG_COMPRESSION, 6, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_ALL_FILTERS]
    data = cv2.imencode(".png", values.astype(depth), options)[1].tobytes()
    expected = decode_file(data, 30, box).pixels
    monkeypatch.setattr(strips, "MIN_STREAMED_PNG_PIXELS", 0)
    monkeypatch.setattr(decoder, "_BAND_PIXELS", 2000)
    assert measure_error(decode_file(data, 30, box), expected) == 0
    with pytest.raises(UnreadableError, match="ends early"):
        decode_file(data[: len(data) // 2], 30, box)


def create_huge_png():
    compressor, row = zlib.compressobj(1), b"\0" + bytes(range(250)) * 192
    return build_png(16_000, 12_500, b"".join(compressor.compress(row) for _ in range(12_500)) + compressor.flush())


def create_huge_jpeg():
    return cv2.imencode(".jpg", np.zeros((12_500, 16_000), np.uint8))[1].tobytes()


def create_gif_with_huge_canvas():
    size = struct.pack("<HH", 40_000, 40_000)
    return b"GIF89a" + size + b"\0\0\0" + b"!\xf9\4\x08\0\0\0\0" + b",\0\0\0\0" + size + b"\0\2\2D\1\0;"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("create_file", "statement"),
    [
        (create_huge_png, "decode_image(data, side=get_thumbnail_side, max_pixels=250e6)"),
        (create_huge_jpeg, "decode_image(data, side=get_thumbnail_side, max_pixels=250e6)"),
        (create_gif_with_huge_canvas, "read_image_size(data)"),
    ],
)
def test_huge_image_is_read_in_bounded_memory(create_file, statement):
    script = f"from lookalike.imaging.decoding.decoder import *; data = open(0, 'rb').read(); {statement}"
    command = [sys.executable, "-c", f"{script}; print(open('/proc/self/status').read().split('VmHWM:')[1])"]
    peak_kb = int(subprocess.run(command, input=create_file(), capture_output=True, check=True).stdout.split()[0])
    assert peak_kb < 200_000


@pytest.mark.parametrize(
    ("size", "expected"),
    [((1, 1), (1, 1)), ((300, 200), (300, 200)), ((1000, 1501), (320, 480)), ((90_000, 2), (480, 1))],
)
def test_thumbnail_preserves_aspect_ratio_and_color(size, expected):
    image = decode_file(encode_image(Image.new("RGB", size, (200, 90, 10))), side=get_thumbnail_side)
    thumbnail = Image.open(io.BytesIO(encode_thumbnail(image)))
    assert (thumbnail.format, thumbnail.size) == ("JPEG", expected)
    assert np.abs(np.asarray(thumbnail) - [200, 90, 10]).max() <= 3
