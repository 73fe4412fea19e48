"""Copy verification of images with uniform backgrounds, which must cause neither missed nor false matches."""

from itertools import permutations

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from lookalike.matching.verification import MAX_EDITED_SCORE, STORED_IMAGE_CONFIG, extract_local_features, verify_copy
from tests.support.transforms import create_smooth_image, load_photo, recompress_jpeg, resize_pixels

WHITE, BLACK = (255, 255, 255), (0, 0, 0)
WORDS = ["no more", "go on", "be calm", "run on", "one sun", "so near", "dream", "focus"]


def verify_pair(example, image):
    return verify_copy(
        extract_local_features(example, STORED_IMAGE_CONFIG),
        extract_local_features(image, STORED_IMAGE_CONFIG),
        lambda: example,
        lambda: image,
    )


def flatten_cutout(pixels, background):
    """Composite an elliptical cutout of `pixels` over the color `background`."""
    alpha = cv2.ellipse(np.zeros((360, 480), np.float32), (240, 180), (170, 120), 20, 0, 360, 1, -1)
    alpha = cv2.GaussianBlur(alpha, (0, 0), 1)[..., None]
    return recompress_jpeg((alpha * resize_pixels(pixels, 480, 360) + (1 - alpha) * background).astype(np.uint8), 80)


def draw_wallpaper(text, font_size=48, foreground=WHITE, background=BLACK):
    image = Image.new("RGB", (1920, 1080), background)
    ImageDraw.Draw(image).text((960, 540), text, foreground, ImageFont.load_default(font_size), "mm")
    return recompress_jpeg(resize_pixels(np.asarray(image), 480, 270), 80)


@pytest.mark.parametrize("background", [BLACK, (200, 30, 40), (128, 128, 128)])
@pytest.mark.parametrize(
    "load_image", [lambda: load_photo("coffee"), lambda: create_smooth_image(1)], ids=["detailed", "smooth"]
)
def test_cutout_matches_copy_on_different_background(load_image, background):
    images = flatten_cutout(load_image(), WHITE), resize_pixels(flatten_cutout(load_image(), background), 360, 270)
    for example, image in permutations(images):
        assert verify_pair(example, image).score <= MAX_EDITED_SCORE


def test_rotated_cropped_cutout_matches_on_different_background():
    edited = np.rot90(flatten_cutout(load_photo("astronaut"), BLACK)[20:, 40:]).copy()
    assert verify_pair(edited, flatten_cutout(load_photo("astronaut"), WHITE))


def test_different_cutouts_with_same_outline_do_not_match():
    for first, second in permutations(
        [load_photo("coffee"), load_photo("chelsea"), create_smooth_image(1), create_smooth_image(2)], 2
    ):
        assert verify_pair(flatten_cutout(first, WHITE), flatten_cutout(second, BLACK)) is None


@pytest.mark.parametrize("font_size", [48, 80])
def test_wallpapers_with_different_words_do_not_match(font_size):
    images = {word: draw_wallpaper(word, font_size) for word in WORDS}
    features = {word: extract_local_features(image, STORED_IMAGE_CONFIG) for word, image in images.items()}
    matches = [
        (first, second)
        for first, second in permutations(WORDS, 2)
        if verify_copy(features[first], features[second], images[first].copy, images[second].copy)
    ]
    assert matches == []


def test_different_words_in_inverted_colors_do_not_match():
    assert verify_pair(draw_wallpaper("dream", 300), draw_wallpaper("focus", 300, BLACK, WHITE)) is None


@pytest.mark.parametrize("word", WORDS[:4])
def test_cropped_wallpaper_matches_original(word):
    image = draw_wallpaper(word, 80)
    assert verify_pair(recompress_jpeg(image[20:, 50:]), image)
