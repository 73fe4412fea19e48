"""Transparent artwork, oversized metadata, deep samples, HDR, camera RAW, JPEG XL and JPEG 2000."""

import contextlib
import io
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import PurePath

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw, ImageOps
from skimage import data as samples

from lookalike.errors import TooLargeError, UnreadableError
from lookalike.imaging.decoding import decoder, strips
from lookalike.imaging.decoding.decoder import decode_image, get_media_type, read_image_size
from lookalike.sources.scanning import has_image_suffix
from tests.support.image_encoding import encode_image, encode_raw, linearize_srgb

PHOTO = Image.fromarray(samples.coffee()).resize((192, 128))
RGB = np.asarray(PHOTO)
GRAY = np.asarray(ImageOps.autocontrast(PHOTO.convert("L")))
RGB16, GRAY16 = RGB * np.uint16(257), GRAY * np.uint16(257)
LINEAR = linearize_srgb(RGB)
FROM_SRGB = {
    9: [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]],
    12: [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]],
}


def encode_tiff(values, photometric="minisblack", **options):
    file = io.BytesIO()
    if values.ndim == 3 and options.setdefault("planarconfig", "contig") == "separate":
        values = np.moveaxis(values, 2, 0)
    tifffile.imwrite(file, values, photometric=photometric, **options)
    return file.getvalue()


def insert_chunk(png, chunk_type, payload, offset=33):
    chunk = struct.pack(">I4s", len(payload), chunk_type) + payload + zlib.crc32(chunk_type + payload).to_bytes(4)
    return png[:offset] + chunk + png[offset:]


def decode_pixels(data, side=10_000, box=None, max_pixels=250_000_000):
    return decode_image(data, side=side, max_pixels=max_pixels, box=box).pixels


def measure_error(pixels, expected):
    expected = np.atleast_3d(expected)
    assert pixels.shape[:2] == expected.shape[:2]
    return np.abs(pixels - expected.astype(float)).mean()


def draw_artwork(color="white", size=(400, 300), **ellipse_options):
    image = Image.new("RGBA", size)
    ImageDraw.Draw(image).ellipse((100, 60, 300, 240), color, **ellipse_options)
    return image


@pytest.mark.parametrize("color", ["white", "#f0f0f0", "#fffff0", "#ffffff60"])
@pytest.mark.parametrize("file_format", ["PNG", "WEBP", "TIFF", "AVIF"])
def test_white_artwork_is_visible(color, file_format):
    pixels = decode_pixels(encode_image(draw_artwork(color), file_format)).astype(int)
    assert (pixels[150, 200] - pixels[0, 0]).min() > 60


@pytest.mark.parametrize(("mode", "file_format"), [("LA", "PNG"), ("P", "PNG"), ("RGBA", "GIF")])
def test_white_artwork_is_visible_in_gray_and_palette_modes(mode, file_format):
    assert decode_pixels(encode_image(draw_artwork().convert(mode), file_format)).std() > 50


def test_white_artwork_with_black_detail_contrasts_with_background():
    image = draw_artwork()
    ImageDraw.Draw(image).rectangle((10, 10, 70, 70), "black")
    pixels = decode_pixels(encode_image(image))
    assert pixels[40, 40, 0] + 50 < pixels[290, 10, 0] < pixels[150, 200, 0] - 50


def test_artwork_visible_on_white_gets_white_background():
    screenshot = Image.new("RGBA", (400, 300))
    ImageDraw.Draw(screenshot).rounded_rectangle((0, 0, 399, 299), 20, "white")
    screenshot.paste(PHOTO, (50, 50))
    outlined, fringed = draw_artwork(outline="black", width=4), draw_artwork("navy", outline="white", width=3)
    for image in (draw_artwork("red"), draw_artwork("#ffeeaa"), outlined, fringed, screenshot):
        assert (decode_pixels(encode_image(image))[0, 0] == 255).all()


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 200), st.integers(16, 700), st.integers(1, 90), st.booleans())
def test_background_is_independent_of_side_box_and_band_height(dark_width, side, box_side, is_streamed):
    image = draw_artwork(size=(800, 700))
    ImageDraw.Draw(image).rectangle((400, 300, 400 + dark_width, 500), "navy")
    data = encode_image(image, compress_level=1)
    expected = decode_pixels(data)[0, 0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoder, "_BAND_PIXELS", 30_000)
        patch.setattr(strips, "MIN_STREAMED_PNG_PIXELS", 0 if is_streamed else 10**9)
        assert (decode_pixels(data, side)[0, 0] == expected).all()
        assert (decode_pixels(data, side, (0, 0, box_side, box_side)) == expected).all()


@pytest.mark.parametrize("offset", [33, -12], ids=["before pixels", "after pixels"])
@pytest.mark.parametrize(
    ("chunk_type", "prefix"), [(b"zTXt", b"k\0\0"), (b"iTXt", b"k\0\1\0en\0k\0"), (b"iCCP", b"k\0\0")]
)
def test_oversized_png_metadata_is_skipped_in_bounded_memory(chunk_type, prefix, offset):
    data = insert_chunk(encode_image(PHOTO), chunk_type, prefix + zlib.compress(bytes(80_000_000), 1), offset)
    tracemalloc.start()
    try:
        assert measure_error(decode_pixels(data), RGB) == 0
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


def test_many_png_text_chunks_are_skipped():
    data, stream = encode_image(PHOTO), zlib.compress(bytes(1_000_000))
    for index in range(100):
        data = insert_chunk(data, b"zTXt", b"%d\0\0" % index + stream)
    assert measure_error(decode_pixels(data), RGB) == 0


def test_large_png_icc_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    assert measure_error(decode_pixels(encode_image(RGB[..., ::-1], icc_profile=swapped + bytes(2**21))), RGB) < 1


OPAQUE16 = np.full_like(GRAY16, 65535)
TIFF_CASES = {
    "float32 RGB": (RGB / np.float32(255), "rgb", {}, RGB),
    "float64 RGB": (RGB.astype(float), "rgb", {}, RGB),
    "float16 gray": ((GRAY / 255).astype(np.float16), "minisblack", {}, GRAY),
    "big-endian float": (GRAY / np.float32(255), "minisblack", {"byteorder": ">"}, GRAY),
    "big-endian BigTIFF": (RGB, "rgb", {"byteorder": ">", "bigtiff": True}, RGB),
    "uint32": (GRAY * np.uint32(0x01010101), "minisblack", {}, GRAY),
    "int8": ((GRAY.astype(int) - 128).astype(np.int8), "minisblack", {}, GRAY),
    "3 bands": (RGB, "minisblack", {}, RGB),
    "4 bands": (np.dstack([RGB16, GRAY16]), "minisblack", {}, RGB),
    "RGB and a band": (np.dstack([RGB, GRAY]), "rgb", {"extrasamples": [0]}, RGB),
    "9 float bands": (np.dstack([RGB] * 3) / np.float32(255), "minisblack", {"tile": (64, 64)}, RGB),
    "2 bands": (np.dstack([GRAY16, ~GRAY16]), "minisblack", {}, GRAY),
    "gray and alpha": (np.dstack([GRAY16, OPAQUE16]), "minisblack", {"extrasamples": [2]}, GRAY),
    "16-bit RGB": (RGB16, "rgb", {}, RGB),
    "10 in 16 bits": (RGB16 >> 6, "rgb", {}, RGB),
    "12 in 16 bits": (RGB16 >> 4, "rgb", {}, RGB),
    "12 bits and alpha": (np.dstack([RGB16 >> 4, OPAQUE16]), "rgb", {"extrasamples": [2]}, RGB),
    "WhiteIsZero": (~GRAY16, "miniswhite", {}, GRAY),
    "big-endian WhiteIsZero": (~GRAY16, "miniswhite", {"byteorder": ">"}, GRAY),
}


@pytest.mark.parametrize("compression", [None, "lzw", "zstd"])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize("name", TIFF_CASES)
def test_scientific_tiff_layout_is_decoded(name, planarconfig, compression):
    values, photometric, options, expected = TIFF_CASES[name]
    data = encode_tiff(values, photometric, planarconfig=planarconfig, compression=compression, **options)
    assert (read_image_size(data), get_media_type(data)) == (PHOTO.size, "image/tiff")
    assert measure_error(decode_pixels(data), expected) < 1
    assert measure_error(decode_pixels(data, box=(5, 9, 20, 30)), expected[9:39, 5:25]) < 1


@pytest.mark.parametrize("compression", ["webp", "jpeg2000", "jpegxl", "lerc", "lzma", "png"])
def test_compressed_tiff_is_decoded(compression):
    assert measure_error(decode_pixels(encode_tiff(RGB, "rgb", compression=compression)), RGB) < 3


@pytest.mark.parametrize("values", [RGB / np.float32(255), RGB16 >> 4], ids=["float", "12 in 16 bits"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_scientific_tiff_orientation_is_applied(values, orientation):
    tags = [(274, "H", 1, orientation)]
    expected, data = decode_pixels(encode_tiff(RGB, "rgb", extratags=tags)), encode_tiff(values, "rgb", extratags=tags)
    assert read_image_size(data) == expected.shape[1::-1]
    assert measure_error(decode_pixels(data, box=(5, 9, 20, 30)), expected[9:39, 5:25]) < 1


@pytest.mark.parametrize("original", [GRAY, RGB], ids=["gray", "RGB"])
@pytest.mark.parametrize("nodata", [-9999, np.nan, np.finfo(np.float32).min.item()])
def test_nodata_does_not_affect_the_range(original, nodata):
    values = original / np.float32(255)
    values[:20] = nodata
    data = encode_tiff(values, extratags=[(42113, "s", 0, str(nodata))])
    assert measure_error(decode_pixels(data)[20:], original[20:]) < 1


def test_premultiplied_alpha_is_not_applied_twice():
    data = encode_tiff(np.full((8, 8, 4), [0.5, 0, 0, 0.5], np.float32), "rgb", extrasamples=[1])
    assert measure_error(decode_pixels(data), np.full((8, 8, 3), [255, 127, 127])) < 1


def test_tiff_over_byte_limit_is_rejected_before_decoding():
    with pytest.raises(TooLargeError, match="band count"):
        decode_pixels(encode_tiff(np.zeros((100, 100, 50), np.float32), compression="zlib"), max_pixels=100_000)


@pytest.mark.parametrize(
    ("values", "expected"),
    [(RGB16 >> 4, RGB), (np.dstack([RGB16 >> 4, OPAQUE16]), RGB), (np.dstack([GRAY16 >> 4, OPAQUE16]), GRAY)],
    ids=["RGB", "RGBA", "LA"],
)
def test_12_bit_samples_in_16_bit_png_are_rescaled(values, expected):
    assert measure_error(decode_pixels(imagecodecs.png_encode(values)), expected) < 1


@pytest.mark.parametrize("alpha", [65535, 40_000])
def test_dark_16_bit_image_is_not_brightened(alpha):
    dark = np.dstack([RGB // 5, np.full_like(GRAY, alpha >> 8)])
    expected = decode_pixels(encode_image(dark))
    assert measure_error(decode_pixels(imagecodecs.png_encode(dark * np.uint16(257))), expected) == 0


def encode_signal(light, transfer):
    """Encode display light, where 1 is 203 cd/m²."""
    if transfer == 16:
        power = (light * 0.0203) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    if transfer == 18:
        luminance = np.maximum(light @ [0.2627, 0.678, 0.0593] * 0.203, 1e-9)[..., None]
        scene = light * 0.203 * luminance ** (-1 / 6)
        logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


def encode_with_cicp(light, file_format, primaries, transfer, **heif_options):
    """Encode linear sRGB `light` with the H.273 code points `primaries` and `transfer`."""
    values = np.rint(encode_signal(light @ np.transpose(FROM_SRGB[primaries]), transfer) * 65535).astype(np.uint16)
    if file_format == "PNG":
        return insert_chunk(imagecodecs.png_encode(values), b"cICP", bytes([primaries, transfer, 0, 1]))
    if file_format == "JXL":
        return imagecodecs.jpegxl_encode(values, effort=1, primaries=min(primaries, 11), transfer=transfer)
    if file_format == "AVIF":
        return imagecodecs.avif_encode(
            values >> 6, 95, speed=10, bitspersample=10, primaries=primaries, transfer=transfer
        )
    file, image = io.BytesIO(), pillow_heif.from_bytes("RGB;16", values.shape[1::-1], values.tobytes())
    image.save(
        file, quality=95, chroma=444, color_primaries=primaries, transfer_characteristics=transfer, **heif_options
    )
    return file.getvalue()


@pytest.mark.parametrize("file_format", ["HEIF", "AVIF", "PNG", "JXL"])
@pytest.mark.parametrize(("primaries", "transfer"), [(12, 13), (9, 13), (9, 16), (12, 16), (9, 18)])
def test_wide_gamut_and_hdr_match_the_sdr_version(file_format, primaries, transfer):
    assert measure_error(decode_pixels(encode_with_cicp(LINEAR, file_format, primaries, transfer)), RGB) < 3


@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_highlights_are_compressed_and_shadows_are_unchanged(transfer):
    light = np.broadcast_to(np.repeat([0.05, 0.18, 0.6, 1, 2, 4.9], 8)[:, None], (8, 48, 3))
    data = encode_with_cicp(light, "PNG", 9, transfer)
    levels = decode_pixels(data)[0, ::8, 1].astype(int)
    assert levels[[0, 1, 5]] == pytest.approx([63, 118, 255], abs=2)
    assert (np.diff(levels) > 0).all()
    assert decode_pixels(data, box=(24, 0, 8, 8))[0, 0, 1] == levels[3]


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_dng_is_decoded_upright_at_sensor_size(orientation, quarter_turns):
    data, expected = encode_raw(RGB, orientation), np.rot90(RGB, quarter_turns)
    assert (read_image_size(data), get_media_type(data)) == (expected.shape[1::-1], "image/x-adobe-dng")
    assert measure_error(decode_pixels(data), expected) < 8
    assert measure_error(decode_pixels(data, 32), Image.fromarray(expected).reduce(4)) < 8
    assert (
        measure_error(decode_pixels(data, 30, (20, 40, 60, 80)), Image.fromarray(expected[40:120, 20:80]).reduce(2)) < 9
    )


def test_vendor_raw_is_decoded_instead_of_its_preview():
    data = encode_raw(RGB, is_dng=False)
    assert (read_image_size(data), get_media_type(data)) == (PHOTO.size, "image/x-dcraw")
    assert decode_pixels(data).shape == RGB.shape


def test_tiff_with_camera_tags_is_not_detected_as_raw():
    data = encode_tiff(GRAY16, extratags=[(271, "s", 0, "NIKON"), (272, "s", 0, "D850")])
    assert measure_error(decode_pixels(data), GRAY) == 0


CODEC_CASES = {
    "gray": (GRAY, {}, GRAY),
    "RGB": (RGB, {}, RGB),
    "RGBA": (np.dstack([RGB, GRAY * 0 + 255]), {}, RGB),
    "12 bits": (RGB16 >> 4, {"bitspersample": 12}, RGB),
    "12 bits and alpha": (np.dstack([RGB16, OPAQUE16]) >> 4, {"bitspersample": 12}, RGB),
    "16-bit gray and alpha": (np.dstack([GRAY16, OPAQUE16]), {}, GRAY),
    "lossy": (RGB, {"level": 95}, RGB),
}


@pytest.mark.parametrize("name", CODEC_CASES)
@pytest.mark.parametrize(
    ("encode", "expected_type"), [(imagecodecs.jpegxl_encode, "image/jxl"), (imagecodecs.jpeg2k_encode, "image/jp2")]
)
def test_jpeg_xl_and_jpeg_2000_are_decoded(encode, expected_type, name):
    values, options, expected = CODEC_CASES[name]
    data = encode(values, **options)
    assert (read_image_size(data), get_media_type(data)) == (PHOTO.size, expected_type)
    assert measure_error(decode_pixels(data), expected) < 3


def test_linear_jpeg_xl_is_converted_to_srgb():
    assert measure_error(decode_pixels(imagecodecs.jpegxl_encode(LINEAR.astype(np.float32))), RGB) < 1


def test_transcoded_jpeg_xl_preserves_orientation():
    exif = Image.Exif()
    exif[274] = 6
    jpeg = encode_image(PHOTO, "JPEG", exif=exif, quality=95)
    assert measure_error(decode_pixels(imagecodecs.jpegxl_encode_jpeg(jpeg)), decode_pixels(jpeg)) < 2


@pytest.mark.parametrize("options", [{}, {"no_jp2": True}, {"num_resolutions": 2}, {"tile_size": (128, 128)}])
def test_jpeg_2000_is_decoded_at_reduced_resolution(options):
    large = PHOTO.resize((771, 515))
    pixels = decode_pixels(encode_image(large, "JPEG2000", **options), 128)
    assert 128 <= len(pixels) < 256
    assert measure_error(pixels, large.resize(pixels.shape[1::-1])) < 8


ARRAY_DECODER_FILES = {
    "DNG": encode_raw(RGB),
    "JXL": imagecodecs.jpegxl_encode(RGB, 90),
    "JP2": imagecodecs.jpeg2k_encode(RGB),
    "TIFF": encode_tiff(RGB / np.float32(255), "rgb"),
    "PNG": imagecodecs.png_encode(RGB16 >> 4),
}


@pytest.mark.parametrize("name", ARRAY_DECODER_FILES)
def test_truncated_and_oversized_files_are_rejected(name):
    data = ARRAY_DECODER_FILES[name]
    with pytest.raises(UnreadableError):
        decode_pixels(data[: len(data) // 2])
    with pytest.raises(TooLargeError, match="192 × 128"):
        decode_pixels(data, max_pixels=20_000)


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(list(ARRAY_DECODER_FILES)), st.integers(0, 300), st.binary(min_size=1, max_size=4))
def test_corrupt_header_decodes_or_raises_documented_error(name, offset, corrupt_bytes):
    data = ARRAY_DECODER_FILES[name]
    with contextlib.suppress(UnreadableError, TooLargeError):
        assert (
            decode_pixels(data[:offset] + corrupt_bytes + data[offset + len(corrupt_bytes) :], 16, None, 10**6).shape[2]
            == 3
        )


@pytest.mark.parametrize("suffix", ["DNG", "CR2", "CR3", "NEF", "ARW", "RAF", "ORF", "RW2", "PEF", "jxl", "jp2", "j2k"])
def test_has_image_suffix_accepts_raw_jpeg_xl_and_jpeg_2000(suffix):
    assert has_image_suffix(PurePath(f"photo.{suffix}"))


@pytest.mark.parametrize("tile_size", [0, 64])
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(150, 100), (151, 99)])
def test_tiled_heif_decoding_equals_full_decoding(monkeypatch, size, orientation, tile_size):
    exif = Image.Exif()
    exif[274] = orientation
    options = {"exif": exif.tobytes(), "tile_size": tile_size, "enc_params": {"preset": "ultrafast"}}
    data = encode_image(PHOTO.resize(size), "HEIF", chroma=444, **options)
    expected = decode_pixels(data)
    monkeypatch.setattr(strips, "MIN_TILED_HEIF_PIXELS", 0)
    monkeypatch.setattr(decoder, "_BAND_PIXELS", 3000)
    assert measure_error(decode_pixels(data), expected) == 0
    assert measure_error(decode_pixels(data, box=(70, 30, 25, 60)), expected[30:90, 70:95]) == 0


def test_tiled_heif_decoding_converts_hdr_to_srgb(monkeypatch):
    monkeypatch.setattr(strips, "MIN_TILED_HEIF_PIXELS", 0)
    assert measure_error(decode_pixels(encode_with_cicp(LINEAR, "HEIF", 9, 16, tile_size=64)), RGB) < 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_large_heif_is_decoded_in_bounded_memory():
    data = encode_image(Image.new("RGB", (4096, 4096)), "HEIF", tile_size=512, enc_params={"preset": "ultrafast"})
    script = (
        "from lookalike.imaging.decoding import decoder, strips; strips.MIN_TILED_HEIF_PIXELS = 10**7; "
        "read_peak_kb = lambda: int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); "
        "baseline_kb = read_peak_kb(); decoder.decode_image(open(0, 'rb').read(), side=500, max_pixels=250e6); "
        "print(read_peak_kb() - baseline_kb)"
    )
    output = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True, check=True).stdout
    assert int(output) < 80_000
