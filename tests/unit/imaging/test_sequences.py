"""Pages and frames by number, the selection of distinct frames, and page layout."""

import io
import random
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from lookalike.errors import InvalidError, TooLargeError, UnreadableError
from lookalike.imaging.arrays import DecodedImage
from lookalike.imaging.decoding.sequences import decode_frame, open_sequence, read_frame_size
from lookalike.imaging.frame_selection import select_distinct_frames
from lookalike.imaging.page_layout import LAYOUT_DECODE_SIDE, analyze_page
from lookalike.matching.equivalence import compare_files
from lookalike.settings import Settings
from lookalike_extract.frame_extraction import count_frames
from tests.support.documents import Page, create_full_page, create_photo, encode_frames, encode_pdf

MAX_PIXELS = 10**8
PHOTOS = [create_photo(seed) for seed in range(4)]


def find_photo(pixels):
    """Return the index of the item of `PHOTOS` that `pixels` show, or None."""
    resized = np.asarray(Image.fromarray(pixels).resize(PHOTOS[0].size), np.float32)
    return next((index for index, item in enumerate(PHOTOS) if np.abs(resized - np.asarray(item)).mean() < 8), None)


def list_photos(data):
    with open_sequence(data, MAX_PIXELS) as sequence:
        return [find_photo(sequence.decode_frame(frame, 100).pixels) for frame in range(sequence.count_frames(100))]


def select_frames(data, max_count=200):
    with open_sequence(data, MAX_PIXELS) as sequence:
        return select_distinct_frames(sequence, sequence.count_frames(10_000), max_count)


def encode_photos(file_format):
    if file_format == "PDF":
        return encode_pdf(map(create_full_page, range(len(PHOTOS))))
    if file_format == "JXL":
        return imagecodecs.jpegxl_encode(np.stack(PHOTOS), effort=1)
    return encode_frames(PHOTOS, file_format)


@pytest.mark.parametrize("file_format", ["PDF", "TIFF", "GIF", "PNG", "WEBP", "AVIF", "HEIF", "JXL"])
def test_frames_decode_in_any_order(file_format):
    data = encode_photos(file_format)
    assert list_photos(data) == [0, 1, 2, 3]
    with open_sequence(data, MAX_PIXELS) as sequence:
        order = [2, 2, 1, 3, 0, 1]
        assert [find_photo(sequence.decode_frame(frame, 30).pixels) for frame in order] == order
        with pytest.raises(InvalidError, match=r"no frame 4\. Its frames are 0 to 3"):
            sequence.decode_frame(4, 100)


def test_tiff_previews_masks_and_pyramid_levels_are_not_pages():
    first, second, third = map(np.asarray, PHOTOS[:3])
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(first[::4, ::4], subfiletype=1)
        writer.write(first)
        writer.write(np.ones(first.shape[:2], np.bool_), subfiletype=4, photometric="mask")
        writer.write(second, tile=(16, 16))
        writer.write(second[::2, ::2], tile=(16, 16))
        writer.write(np.moveaxis(third, 2, 0).astype(np.float32) / 255, photometric="rgb", planarconfig="separate")
        writer.write(np.rot90(PHOTOS[3]), extratags=[(274, "H", 1, 6)])
        writer.write(first[::2, ::2])
    assert list_photos(file.getvalue()) == [0, 1, 2, 3, 0]
    assert [read_frame_size(file.getvalue(), frame, MAX_PIXELS) for frame in (0, 3, 4)] == [(150, 100)] * 2 + [(75, 50)]


@pytest.mark.parametrize("fraction", [0.3, 0.5, 0.7])
def test_truncated_tiff_fails_instead_of_losing_pages(fraction):
    data = encode_frames([create_photo(seed) for seed in range(5)], "TIFF")
    with (
        open_sequence(data[: int(len(data) * fraction)], 10**8) as sequence,
        pytest.raises(UnreadableError, match="breaks off after page"),
    ):
        sequence.count_frames(100)


def test_mpo_has_one_frame():
    assert list_photos(encode_frames(PHOTOS, "MPO")) == [0]


@pytest.mark.parametrize(
    ("points", "rotation", "expected_size"),
    [
        ((612, 792), 0, (1700, 2200)),
        ((612, 792), 90, (2200, 1700)),
        ((2_000_000, 1_000_000), 0, (5000, 2500)),
        ((0.02, 0.01), 0, (1000, 500)),
        ((14_400, 0.01), 0, (5000, 1)),
    ],
)
def test_pdf_page_size_is_bounded(points, rotation, expected_size):
    assert read_frame_size(encode_pdf([Page(size=points, rotation=rotation)]), 0, MAX_PIXELS) == expected_size


def test_pdf_page_rotation_is_applied():
    page = Page([(PHOTOS[1].rotate(90, expand=True), (0, 0, 100, 150))], size=(100, 150), rotation=90)
    assert list_photos(encode_pdf([page])) == [1]


def test_pdf_opens_with_only_an_owner_password():
    assert list_photos(encode_pdf([create_full_page(2)], user_password=b"")) == [2]


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (encode_pdf([Page()], user_password=b"secret"), "encrypted"),
        (encode_pdf([create_full_page(0)] * 2)[:2000], "damaged"),
        (encode_pdf([]), "no pages"),
        (encode_pdf([Page()] * 2).replace(b"7 0 R]", b"9 0 R]"), "damaged"),
    ],
    ids=["encrypted", "truncated", "empty", "missing-page"],
)
def test_unreadable_pdf_names_cause(data, expected_message):
    with pytest.raises(UnreadableError, match=expected_message):
        list_photos(data)


def test_image_in_pdf_is_checked_against_pixel_limit():
    data = encode_pdf([create_full_page(0)]).replace(b"/Width 150 /Height 100", b"/Width 60000/Height 9000")
    with pytest.raises(TooLargeError, match="60000 × 9000"):
        decode_frame(data, 0, side=100, max_pixels=MAX_PIXELS)


def test_header_check_does_not_load_pdfium():
    script = (
        "import sys; from lookalike.imaging.decoding import decoder; decoder.check_header(b'%PDF-1.4', 1); "
        "print(decoder.get_media_type(b'%PDF-1.4'), 'pypdfium2' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "application/pdf False\n"


def test_pdf_is_never_compared_as_equivalent():
    with pytest.raises(UnreadableError):
        compare_files(encode_photos("PDF"), encode_photos("PDF") + b"\n")


@pytest.mark.parametrize("file_format", ["PDF", "TIFF", "HEIF", "GIF", "WEBP"])
def test_frame_limit_is_inclusive_and_named(file_format):
    with open_sequence(encode_photos(file_format), MAX_PIXELS) as sequence:
        with pytest.raises(TooLargeError, match="MAX_ANIMATION_MEGAPIXELS" if sequence.is_animation else "MAX_PAGES"):
            count_frames(sequence, Settings(max_pages=3, max_animation_megapixels=0.19))
        assert count_frames(sequence, Settings(max_pages=4, max_animation_megapixels=0.2)) == 4


def test_gif_frame_count_stops_at_limit():
    header, frame = b"GIF89a\1\0\1\0\x80\0\0" + bytes(6), b",\0\0\0\0\1\0\1\0\0\2\2\x44\1\0"
    with open_sequence(header + frame * 1_000_000, MAX_PIXELS) as sequence:
        assert sequence.count_frames(10) == 11


def test_repeated_and_nearly_equal_frames_are_not_selected():
    with_cursor = PHOTOS[1].copy()
    with_cursor.paste("white", (10, 10, 14, 20))
    assert select_frames(encode_frames([*PHOTOS[:2], with_cursor, PHOTOS[0], PHOTOS[2]], "GIF")) == [0, 1, 4]


def test_distinct_frames_over_limit_are_sampled_evenly():
    data = encode_frames([create_photo(seed, (24, 24)) for seed in range(21)], "PNG")
    assert select_frames(data, 5) == [0, 5, 10, 15, 20]


def test_truncated_gif_keeps_its_complete_frames():
    assert select_frames(encode_photos("GIF")[:-500]) == [0, 1, 2]


@pytest.mark.parametrize("seed", range(4))
def test_figures_are_located_among_text(seed):
    rng = random.Random(seed)
    rects = [
        (rng.randint(50, 250), rng.randint(top, top + 80), width, width * 2 // 3)
        for top, width in [(50, 300), (400, 90)]
    ]
    page = Page(list(zip(PHOTOS, rects, strict=False)), text_seed=seed)
    if seed % 2:  # A scan has tinted paper and noise.
        pixels = np.asarray(page.render_pixels(72)) * [0.95, 0.93, 0.88] + np.random.default_rng(seed).normal(
            0, 3, (792, 612, 3)
        )
        decoded_page = DecodedImage(pixels.clip(0, 255).astype(np.uint8), 1700, 2200)
    else:
        decoded_page = decode_frame(encode_pdf([page]), 0, side=LAYOUT_DECODE_SIDE, max_pixels=MAX_PIXELS)
    assert np.abs(np.array(analyze_page(decoded_page).figures) * 72 / 200 - rects).max() < 4


def test_only_page_without_content_is_blank():
    speck = (Image.new("RGB", (4, 4)), (300, 750, 5, 8))
    pages = [Page(), Page([speck]), Page(text_seed=0), create_full_page(0)]
    with open_sequence(encode_pdf(pages), MAX_PIXELS) as sequence:
        layouts = [analyze_page(sequence.decode_frame(frame, LAYOUT_DECODE_SIDE)) for frame in range(len(pages))]
    assert [layout.is_blank for layout in layouts] == [True, True, False, False]
    assert not any(layout.figures for layout in layouts)
