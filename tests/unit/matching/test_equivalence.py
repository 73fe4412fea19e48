"""Detection of the redundant file and of the original among two files."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from lookalike.imaging.decoding.frames import iterate_frames
from lookalike.matching.equivalence import Comparison, compare_files
from lookalike_query.duplicates.names import count_copy_markers
from tests.support.image_encoding import encode_image, encode_raw
from tests.support.transforms import draw_invoice, load_photo, load_pil_photo, scale_image

PHOTO_NAMES = ["astronaut", "coffee", "chelsea", "rocket"]
SECOND_IS_REDUNDANT = Comparison(0, (1,))


def add_patch(image, rng, side=4, contrast=60):
    """Return `image` with a random square of `side` pixels brightened or darkened by `contrast`."""
    pixels = np.array(image).astype(int)
    top, left = (rng.integers(length - side) for length in pixels.shape[:2])
    patch = pixels[top : top + side, left : left + side]
    patch += contrast if patch.mean() < 128 else -contrast
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def encode_variants(image, rng):
    """Return lossy and downscaled encodings of `image` by name, with parameters drawn from `rng`."""
    downscaled = scale_image(image, rng.uniform(0.5, 0.9), Image.Resampling(int(rng.integers(6))))
    return {
        "jpeg": encode_image(image, "JPEG", quality=int(rng.integers(50, 96)), subsampling=int(rng.integers(3))),
        "webp": encode_image(image, "WEBP", quality=int(rng.integers(70, 96))),
        "avif": encode_image(image, "AVIF", quality=int(rng.integers(60, 90)), speed=10),
        "downscale": encode_image(downscaled, "JPEG", quality=85),
    }


def create_pair(seed):
    """Return an image and a version with one changed digit (odd `seed`) or one changed 4 px square."""
    rng = np.random.default_rng(seed)
    if seed % 2:
        amounts = rng.integers(1000, 9999, 10)
        return draw_invoice(amounts), draw_invoice(amounts + (np.arange(10) == rng.integers(10)))
    image = load_pil_photo(PHOTO_NAMES[seed // 2 % len(PHOTO_NAMES)])
    return image, add_patch(image, rng)


@pytest.mark.parametrize("seed", range(8))
def test_locally_edited_file_is_not_redundant(seed):
    image, changed = create_pair(seed)
    original = encode_image(image)
    for name, data in ({"png": encode_image(changed)} | encode_variants(changed, np.random.default_rng(seed))).items():
        assert compare_files(original, data).redundant_indices == (), name


@pytest.mark.parametrize("seed", range(8))
def test_reencoded_or_downscaled_file_is_redundant(seed):
    image, _ = create_pair(seed)
    original = encode_image(image)
    for name, data in encode_variants(image, np.random.default_rng(seed)).items():
        assert compare_files(original, data) == SECOND_IS_REDUNDANT, name


@pytest.mark.parametrize("name", PHOTO_NAMES)
def test_color_edit_of_desaturated_photo_is_not_redundant(name):
    muted = ImageEnhance.Color(load_pil_photo(name)).enhance(0.12)
    tinted = Image.fromarray((np.asarray(muted) * [1, 0.95, 0.93]).astype(np.uint8))
    for edited in (muted.convert("L"), tinted):
        files = encode_image(muted, "JPEG", quality=85), encode_image(edited, "JPEG", quality=95)
        assert compare_files(*files).redundant_indices == ()


@pytest.mark.parametrize("file_format", ["GIF", "TIFF", "WEBP", "PNG"])
def test_compare_files_compares_every_frame(file_format):
    first, second, third = (draw_invoice([amount] * 5) for amount in (1000, 2000, 3000))
    sequence, *others = (
        encode_image(first, file_format, save_all=True, append_images=frames)
        for frames in ([second], [third], [second, third], [])
    )
    assert [compare_files(sequence, other).redundant_indices for other in others] == [(), (), ()]
    assert 1 in compare_files(sequence, sequence + b"\0").redundant_indices


def test_cutout_and_flattened_copy_are_not_redundant():
    cutout = load_pil_photo("coffee").convert("RGBA")
    ImageDraw.Draw(cutout).rectangle((0, 0, 60, 60), (255, 255, 255, 0))
    flattened = encode_image(cutout.convert("RGB"), "JPEG", quality=95)
    assert compare_files(encode_image(cutout), flattened).redundant_indices == ()
    assert compare_files(encode_image(cutout), encode_image(scale_image(cutout, 0.5))) == SECOND_IS_REDUNDANT


def test_original_and_stretched_copy_are_not_redundant():
    image = load_pil_photo("coffee")
    stretched = image.resize((image.width, image.height + 10))
    assert compare_files(encode_image(image), encode_image(stretched)).redundant_indices == ()


@pytest.mark.parametrize("name", PHOTO_NAMES)
def test_larger_derived_file_is_not_selected_as_original(name):
    original = encode_image(load_pil_photo(name), "JPEG", quality=80)
    image = Image.open(io.BytesIO(original))
    for data in (encode_image(image), *(encode_image(image, "JPEG", quality=quality) for quality in (75, 85, 98))):
        assert compare_files(original, data) == SECOND_IS_REDUNDANT
    upscales = [scale_image(image, 2, method) for method in Image.Resampling]
    for upscale in (*upscales, upscales[1].filter(ImageFilter.GaussianBlur(1))):
        assert 0 not in compare_files(original, encode_image(upscale, "JPEG", quality=90)).redundant_indices
    mirror = encode_image(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), "JPEG", quality=95)
    assert compare_files(original, mirror, (True, 0)) == Comparison(0)


def test_count_copy_markers_detects_copy_suffixes_and_prefixes():
    names = ["a (copy).jpg", "x/Copy of a.jpg", "a (1).jpg", "a - Copy.jpg", "a copy 2.jpg"]
    assert [count_copy_markers(name) for name in names] == [1] * len(names)
    assert not any(map(count_copy_markers, ["a.jpg", "photocopy.jpg", "Paris (2019).jpg"]))


def test_dng_and_developed_jpeg_are_not_redundant():
    raw_data = encode_raw(load_photo("coffee", 192))
    developed = Image.fromarray(next(iterate_frames(raw_data, 10**7)))
    assert compare_files(raw_data, encode_image(developed, "JPEG", quality=95)).redundant_indices == ()
