"""Copy verification on edits with known geometry, and on unrelated images with common content."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from lookalike.matching.homography import UNIT_SQUARE, compute_area, compute_overlap, get_corners, rescale_transform
from lookalike.matching.registration import get_size
from lookalike.matching.verification import (
    MAX_EDITED_SCORE,
    QUERY_IMAGE_CONFIG,
    STORED_IMAGE_CONFIG,
    extract_local_features,
    verify_copy,
)
from tests.support.transforms import (
    create_smooth_image,
    create_text_page,
    draw_caption,
    draw_object,
    load_photo,
    paste_image,
    recompress_jpeg,
    resize_pixels,
    simulate_photograph,
)

PHOTO_NAMES = ["astronaut", "coffee", "chelsea", "rocket"]


def verify_pair(example, image):
    return verify_copy(
        extract_local_features(example, QUERY_IMAGE_CONFIG),
        extract_local_features(image, STORED_IMAGE_CONFIG),
        lambda: example,
        lambda: image,
    )


def find_overlap(example, image):
    """Assert that the images are copies, and return their overlap in pixel coordinates."""
    match, sizes = verify_pair(example, image), (get_size(example), get_size(image))
    assert match is not None
    return compute_overlap(rescale_transform(match.matrix, (UNIT_SQUARE, UNIT_SQUARE), sizes), *sizes)


def compute_iou(first, second):
    intersection_area, _ = cv2.intersectConvexConvex(np.float32(first), np.float32(second))
    return intersection_area / (compute_area(np.array(first)) + compute_area(np.array(second)) - intersection_area)


def compute_angle_difference(first, second):
    return abs((first - second + 180) % 360 - 180)


def create_transformed_crop(pixels, angle, scale, mirrored):
    """Return the center crop of `pixels` after mirroring, rotating and scaling, and its corners in `pixels`."""
    image = Image.fromarray(pixels[:, ::-1] if mirrored else pixels).rotate(angle, Image.Resampling.BICUBIC)
    side = min(image.size) // 3 * 2
    left, top = (image.width - side) // 2, (image.height - side) // 2
    center_crop = np.asarray(image.crop((left, top, left + side, top + side)))
    square = (get_corners((side, side)) + np.array([left, top]) - np.array(image.size) / 2) @ [1, 1j]
    square *= np.exp(1j * np.radians(angle))
    expected_polygon = (
        np.stack([-square.real if mirrored else square.real, square.imag], axis=1) + np.array(image.size) / 2
    )
    return recompress_jpeg(resize_pixels(center_crop, round(side * scale), round(side * scale))), expected_polygon


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(PHOTO_NAMES), st.floats(0, 360), st.floats(0.5, 2.5), st.booleans())
def test_verify_copy_recovers_angle_scale_mirroring_and_polygon(name, angle, scale, mirrored):
    example, expected_polygon = create_transformed_crop(load_photo(name), angle, scale, mirrored)
    overlap = find_overlap(example, load_photo(name))
    assert overlap.mirrored == mirrored
    assert compute_angle_difference(overlap.angle, angle) <= 2
    assert overlap.scale == pytest.approx(scale, rel=0.05)
    assert compute_iou(overlap.polygon, expected_polygon) >= 0.9
    assert overlap.image_fraction == pytest.approx(
        compute_area(expected_polygon) / load_photo(name)[..., 0].size, rel=0.05
    )


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize(
    "load_image", [lambda: load_photo("coffee"), lambda: create_smooth_image(1)], ids=["sharp", "smooth"]
)
def test_verify_copy_recovers_dihedral_transform_exactly(load_image, quarter_turns, mirrored):
    example = np.rot90(load_image()[:, ::-1] if mirrored else load_image(), quarter_turns).copy()
    overlap = find_overlap(example, load_image())
    assert (overlap.mirrored, overlap.scale, overlap.image_fraction) == (mirrored, pytest.approx(1), pytest.approx(1))
    assert compute_angle_difference(overlap.angle, 90 * quarter_turns) < 0.01


@pytest.mark.parametrize("name", PHOTO_NAMES)
def test_crop_matches_in_both_directions(name):
    original, crop = load_photo(name), recompress_jpeg(load_photo(name)[140:270, 160:320])
    assert compute_iou(find_overlap(crop, original).polygon, [(160, 140), (320, 140), (320, 270), (160, 270)]) >= 0.9
    assert find_overlap(original, crop).image_fraction > 0.95


def test_image_and_screenshot_match_in_both_directions():
    small = resize_pixels(load_photo("chelsea"), 270, 180)
    screenshot = recompress_jpeg(paste_image(small, create_text_page(800, 600), 450, 90))
    assert find_overlap(screenshot, load_photo("chelsea")).scale == pytest.approx(270 / 451, rel=0.05)
    assert (
        compute_iou(
            find_overlap(load_photo("chelsea"), screenshot).polygon, [(450, 90), (720, 90), (720, 270), (450, 270)]
        )
        >= 0.9
    )


def test_photographed_print_in_cluttered_scene_matches():
    quad = np.float32([[260, 110], [640, 190], [560, 560], [170, 430]])
    photograph = simulate_photograph(load_photo("astronaut"), resize_pixels(load_photo("coffee"), 900, 675), quad)
    assert find_overlap(photograph, load_photo("astronaut")).image_fraction > 0.95
    assert compute_iou(find_overlap(load_photo("astronaut"), photograph).polygon, quad) >= 0.9


def test_photographed_print_with_central_glare_matches():
    quad = np.float32([[260, 110], [640, 190], [560, 560], [170, 430]])
    photograph = simulate_photograph(
        draw_object(load_photo("astronaut"), 255, 0.4), resize_pixels(load_photo("coffee"), 900, 675), quad
    )
    assert find_overlap(photograph, load_photo("astronaut")).image_fraction > 0.95


def draw_paragraph(pixels):
    for y_fraction, text in ((0.38, "Not all who"), (0.5, "wander are"), (0.62, "lost today")):
        pixels = draw_caption(pixels, text, y_fraction, 0.08)
    return pixels


EDITS = {
    "two captions": lambda pixels: draw_caption(draw_caption(pixels, "WHEN THE CODE", 0.1), "FINALLY WORKS", 0.9),
    "watermark": lambda pixels: draw_caption(pixels, "STOCK PHOTO", 0.5),
    "paragraph": draw_paragraph,
    "bar below": lambda pixels: draw_caption(pixels, "Summer sale", 0.87, 0.15, bar_color="red"),
    "bar across": lambda pixels: draw_caption(pixels, "Summer sale", 0.5, 0.08, bar_color="black"),
    "low quality": lambda pixels: recompress_jpeg(pixels[10:, 10:], 15),
    "gray": lambda pixels: np.asarray(Image.fromarray(pixels).convert("L").convert("RGB")),
    "dark": lambda pixels: np.asarray(ImageEnhance.Brightness(Image.fromarray(pixels)).enhance(0.4)),
    "contrast": lambda pixels: np.asarray(ImageEnhance.Contrast(Image.fromarray(pixels)).enhance(1.7)),
    "blurred": lambda pixels: cv2.GaussianBlur(pixels[10:, 10:], (0, 0), 2),
    "squeezed": lambda pixels: resize_pixels(pixels[20:, 20:], pixels.shape[1] * 3 // 4, pixels.shape[0]),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", PHOTO_NAMES)
def test_edited_copy_scores_at_most_max_edited_score(name, edit):
    assert verify_pair(recompress_jpeg(EDITS[edit](load_photo(name))), load_photo(name)).score <= MAX_EDITED_SCORE


@pytest.mark.parametrize("name", PHOTO_NAMES)
@pytest.mark.parametrize(("scale", "quality"), [(1, 30), (0.5, 70), (0.2, 85), (2, 70)])
def test_resized_or_recompressed_copy_scores_above_max_edited_score(name, scale, quality):
    width, height = (round(side * scale) for side in get_size(load_photo(name)))
    example = recompress_jpeg(resize_pixels(load_photo(name), width, height), quality)
    assert verify_pair(example, load_photo(name)).score > MAX_EDITED_SCORE


def paste_on_white(name, x):
    return paste_image(resize_pixels(load_photo(name), 130, 130), np.full((360, 480, 3), 255, np.uint8), x, 30)


def paste_in_page(name):
    return paste_image(resize_pixels(load_photo(name), 220, 160), create_text_page(480, 360), 130, 100)


def draw_watermark(pixels):
    return draw_caption(resize_pixels(pixels, 480, 360), "STOCK PHOTO", 0.6)


UNRELATED_PAIRS = {
    "different images": lambda: (load_photo("coffee"), load_photo("chelsea")),
    "same background": lambda: [
        draw_object(load_photo("gravel"), load_photo(name), 0.45) for name in ("coffee", "chelsea")
    ],
    "same background, uniform objects": lambda: [
        draw_object(load_photo("grass"), *arguments) for arguments in [(30, 0.5), (220, 0.4)]
    ],
    "same background, cropped": lambda: (
        draw_object(load_photo("gravel"), load_photo("coffee"), 0.4)[60:420, 60:420],
        draw_object(load_photo("gravel"), load_photo("chelsea"), 0.4),
    ),
    "same background, cropped and darkened": lambda: (
        (draw_object(load_photo("gravel"), load_photo("coffee"), 0.4)[60:420, 60:420] * 0.7).astype(np.uint8),
        draw_object(load_photo("gravel"), load_photo("chelsea"), 0.4),
    ),
    "same page around different images": lambda: (paste_in_page("coffee"), paste_in_page("rocket")),
    "same watermark": lambda: (draw_watermark(load_photo("coffee")), draw_watermark(load_photo("rocket"))),
    "same watermark on smooth images": lambda: (
        draw_watermark(create_smooth_image(1)),
        draw_watermark(create_smooth_image(2)),
    ),
    "same watermark on white": lambda: (
        draw_watermark(paste_on_white("coffee", 30)),
        draw_watermark(paste_on_white("chelsea", 300)),
    ),
    "blank areas": lambda: (paste_on_white("coffee", 30), paste_on_white("chelsea", 30)),
    "same letterhead": lambda: [
        draw_caption(create_text_page(400, 480, seed), "ACME", 0.08, bar_color="blue") for seed in (1, 2)
    ],
    "narrow overlap": lambda: (load_photo("astronaut")[:, :260], load_photo("astronaut")[:, 220:]),
    "different smooth images": lambda: (create_smooth_image(1), create_smooth_image(2)),
    "featureless": lambda: (np.full((300, 400, 3), 200, np.uint8), np.full((150, 200, 3), 200, np.uint8)),
}


@pytest.mark.parametrize("case", UNRELATED_PAIRS)
def test_unrelated_images_with_common_content_do_not_match(case):
    first, second = (recompress_jpeg(pixels, 90) for pixels in UNRELATED_PAIRS[case]())
    assert verify_pair(first, second) is None
    assert verify_pair(second, first) is None


@pytest.mark.parametrize("seed", range(4))
def test_resized_image_without_keypoints_matches(seed):
    image = create_smooth_image(seed)
    assert verify_pair(recompress_jpeg(resize_pixels(image, 200, 150)), image).score > MAX_EDITED_SCORE


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([1, 2, 9, 13, 40, 300, 5000]), min_size=4, max_size=4), st.integers(0, 9))
def test_random_noise_of_any_shape_does_not_match(sides, seed):
    rng = np.random.default_rng(seed)
    shapes = [(sides[0], min(sides[1], 100_000 // sides[0]), 3), (min(sides[2], 100_000 // sides[3]), sides[3], 3)]
    assert verify_pair(*(rng.integers(256, size=shape, dtype=np.uint8) for shape in shapes)) is None


def test_compute_overlap_handles_corners_beyond_horizon():
    image_to_example = np.array([[1, 0, 0], [0, 1, 0], [0, 0.01, 1]])
    overlap = compute_overlap(np.linalg.inv(image_to_example), (400, 400), (100, 100))
    assert overlap.image_fraction == pytest.approx(1)
