"""The format, capture time and camera, from each container and from EXIF as devices really write it."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.PngImagePlugin import PngInfo

from lookalike.domain.records import Upload
from lookalike.sources.exif import get_camera, get_capture_time, parse_block, scan_tags
from lookalike_extract.file_fields import add_file_fields

PIXELS = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
EXPECTED_FIELDS = ("2022-02-15T23:30:05-08:00", "NIKON D70")


def create_exif(byte_order="<"):
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update({Base.Make: "NIKON CORPORATION", Base.Model: "NIKON D70", Base.DateTime: "2025:01:01 00:00:00"})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2022:02:15 23:30:05", Base.OffsetTimeOriginal: "-08:00"}
    return exif.tobytes()


BLOCK = create_exif().removeprefix(b"Exif\0\0")


def encode_image(image_format, **options):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def read_fields(data):
    upload = add_file_fields(Upload(token="token", camera="previous", taken_at="2000-01-01T00:00:00"), data)
    return upload.format, upload.taken_at, upload.camera


def create_box(box_type, content):
    return struct.pack(">I4s", len(content) + 8, box_type) + content


def create_jpeg_xl(metadata_box):
    header = create_box(b"JXL ", b"\r\n\x87\n") + create_box(b"ftyp", b"jxl \0\0\0\0jxl ")
    return header + create_box(b"jxlc", bytes(imagecodecs.jpegxl_encode(PIXELS, effort=1))) + metadata_box


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_fields_are_read_from_each_container(image_format, byte_order):
    expected_format = image_format.lower().replace("heif", "heic")
    assert read_fields(encode_image(image_format, exif=create_exif(byte_order))) == (expected_format, *EXPECTED_FIELDS)
    assert read_fields(encode_image(image_format)) == (expected_format, None, None)


def test_png_exif_is_read_after_the_pixels_and_from_a_text_chunk():
    data = encode_image("PNG")
    chunk = struct.pack(">I", len(BLOCK)) + b"eXIf" + BLOCK + struct.pack(">I", zlib.crc32(b"eXIf" + BLOCK))
    assert read_fields(data[:-12] + chunk + data[-12:]) == ("png", *EXPECTED_FIELDS)
    for digits, expected in ((create_exif().hex("\n", 36), EXPECTED_FIELDS), ("invalid", (None, None))):
        info = PngInfo()
        info.add_text("Raw profile type exif", f"\nexif\n{len(BLOCK) + 6:8}\n{digits}\n", zip=True)
        assert read_fields(encode_image("PNG", pnginfo=info)) == ("png", *expected)


def test_jpeg_xl_exif_is_read_plain_or_compressed_but_not_without_bound():
    def compress_box(content):
        return create_box(b"brob", b"Exif" + imagecodecs.brotli_encode(content, level=1))

    for box in (create_box(b"Exif", bytes(4) + BLOCK), compress_box(b"\0\0\0\x06" + create_exif())):
        assert read_fields(create_jpeg_xl(box)) == ("jxl", *EXPECTED_FIELDS)
    assert read_fields(create_jpeg_xl(compress_box(bytes(4) + BLOCK + bytes(2**23)))) == ("jxl", None, None)


def test_big_tiff_and_dng_are_read():
    tags = [(Base.Model, "s", 0, "NIKON D70"), (Base.DateTimeOriginal, "s", 0, "2022:02:15 23:30:05-08:00")]
    tifffile.imwrite(file := io.BytesIO(), PIXELS, bigtiff=True, byteorder=">", extratags=tags)
    assert read_fields(file.getvalue()) == ("tiff", *EXPECTED_FIELDS)
    tags += [(Base.DNGVersion, "B", 4, (1, 4, 0, 0)), (Base.CFARepeatPatternDim, "H", 2, (2, 2))]
    tags.append((33422, "B", 4, (0, 1, 1, 2)))
    tifffile.imwrite(file := io.BytesIO(), PIXELS[..., 0].astype(np.uint16), photometric="cfa", extratags=tags)
    assert read_fields(file.getvalue()) == ("raw", *EXPECTED_FIELDS)


@pytest.mark.parametrize(
    "data",
    [
        b"IIRO" + BLOCK[4:],
        b"IIU\0" + BLOCK[4:],
        b"FUJIFILMCCD-RAW".ljust(148) + b"\xff\xd8\xff\xe1\0\0" + create_exif(),
    ],
    ids=["ORF", "RW2", "RAF"],
)
def test_raw_header_variants_are_scanned(data):
    tags = scan_tags(io.BytesIO(data))
    assert (get_capture_time(tags), get_camera(tags)) == EXPECTED_FIELDS


def test_exif_of_an_embedded_image_is_ignored():
    assert read_fields(encode_image("PDF", exif=create_exif())) == ("pdf", None, None)
    assert read_fields(encode_image("JPEG") + encode_image("JPEG", exif=create_exif())) == ("jpeg", None, None)


@pytest.mark.parametrize(
    ("text", "offset", "expected"),
    [
        (b"2022:02:15 23:30:05\0", b"", "2022-02-15T23:30:05"),
        (b"2022:02:15 23:30:05\0\0junk", b"+05:45\0", "2022-02-15T23:30:05+05:45"),
        (b"2022:02:15 23:30:05", b"   :  \0", "2022-02-15T23:30:05"),
        (b"2022:02:15 23:30:05", b"+99:00", "2022-02-15T23:30:05"),
        (b"2022-02-15T23:30:05.123Z", b"", "2022-02-15T23:30:05+00:00"),
        (b"2022/02/15 23.30.05 -0800", b"", "2022-02-15T23:30:05-08:00"),
        (b"2022:02:15:23:30:05", b"", "2022-02-15T23:30:05"),
        (b"20220215_233005", b"", "2022-02-15T23:30:05"),
        (b"2022: 2: 5  3: 4: 5", b"", "2022-02-05T03:04:05"),
        (b"2022:02:15 11:30:05 pm", b"", "2022-02-15T23:30:05"),
        (b"2022:02:15 24:30:60", b"", "2022-02-15T00:30:59"),
        (b"2022:02:15 23:30", b"", "2022-02-15T23:30:00"),
        (b"2022:02:15   :  :  ", b"", "2022-02-15T00:00:00"),
        (b"0000:00:00 00:00:00", b"+01:00", None),
        (b"    :  :     :  :  ", b"", None),
        (b"2022:02:30 10:00:00", b"", None),
        (b"1644967805", b"", None),
        (b"2022", b"", None),
        (b"201211", b"", None),
        (b"1401021000", b"", None),
        (bytes(20), b"", None),
    ],
)
def test_capture_time_is_normalized(text, offset, expected):
    assert get_capture_time({Base.DateTimeOriginal: text, Base.OffsetTimeOriginal: offset}) == expected


def test_digitization_time_replaces_an_invalid_capture_time():
    tags = {Base.DateTimeOriginal: b"0000:00:00 00:00:00", Base.DateTimeDigitized: b"2022:02:15 23:30:05"}
    assert get_capture_time(tags | {Base.OffsetTimeOriginal: b"+01:00"}) == "2022-02-15T23:30:05"


@pytest.mark.parametrize(
    ("make", "model", "expected"),
    [
        (b"Apple\0", b"iPhone 6\0", "Apple iPhone 6"),
        (b"Canon", b"Canon EOS 40D\0\0\0\x01", "Canon EOS 40D"),
        (b"EASTMAN KODAK COMPANY", b"KODAK DX4330  DIGITAL CAMERA", "KODAK DX4330 DIGITAL CAMERA"),
        (b"LG Electronics", b"LG-H870", "LG-H870"),
        (b"OnePlus", b"ONEPLUS A6003", "ONEPLUS A6003"),
        (b"PENTAX             ", b"", "PENTAX"),
        ("小米".encode(), b"Cam\xe9ra\n2", "小米 Caméra 2"),
        (b"   \0", b"\xff\xff\xff", None),
    ],
)
def test_camera_is_normalized(make, model, expected):
    assert get_camera({Base.Make: make, Base.Model: model}) == expected


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    changes=st.dictionaries(st.integers(0, len(BLOCK) - 1), st.integers(0, 255), max_size=4),
    length=st.integers(0, 2 * len(BLOCK)),
)
def test_damaged_block_yields_valid_fields_or_none(changes, length):
    tags = parse_block(bytes(changes.get(index, value) for index, value in enumerate(BLOCK[:length])))
    capture_time, camera = get_capture_time(tags), get_camera(tags)
    assert capture_time is None or len(capture_time) in (19, 25)
    assert camera is None or (camera == camera.strip() and "\0" not in camera)
