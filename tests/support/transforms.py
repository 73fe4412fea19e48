"""Test images, and edits with known geometry, for the copy detection tests."""

import io
from functools import cache

import cv2
import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont

from tests.support.image_encoding import encode_image


@cache
def load_photo(name, side=480):
    """Return the scikit-image sample `name` as RGB pixels, with a longer side of at most `side`."""
    image = Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
    image.thumbnail((side, side))
    return np.asarray(image)


def load_pil_photo(name):
    return Image.fromarray(load_photo(name))


def scale_image(image, factor, method=Image.Resampling.LANCZOS):
    return image.resize((round(image.width * factor), round(image.height * factor)), method)


def encode_jpeg(pixels, quality=90):
    return encode_image(pixels, "JPEG", quality=quality)


def recompress_jpeg(pixels, quality=70):
    return np.asarray(Image.open(io.BytesIO(encode_jpeg(pixels, quality))))


def resize_pixels(pixels, width, height):
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS))


def paste_image(pixels, background, x, y):
    """Return a copy of `background` with the top left corner of `pixels` at (`x`, `y`)."""
    page = background.copy()
    page[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels
    return page


def create_text_page(width, height, seed=0):
    """Return a white page that is filled with random words."""
    page, rng = Image.new("RGB", (width, height), "white"), np.random.default_rng(seed)
    for y in range(8, height - 8, 16):
        words = ("".join(rng.choice(list("etaoinshrdlucmfw"), rng.integers(2, 9))) for _ in range(width // 25))
        ImageDraw.Draw(page).text((8, y), " ".join(words), "black")
    return np.asarray(page)


def draw_invoice(amounts, font_size=14):
    """Return a 400 × 300 Pillow image with one line of text for each of `amounts`."""
    image = Image.new("RGB", (400, 300), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(font_size)
    draw.rectangle((0, 0, 400, 30), "navy")
    for index, amount in enumerate(amounts):
        draw.text((20, 45 + 24 * index), f"Item {index}, delivered", "black", font)
        draw.text((300, 45 + 24 * index), str(amount), "black", font)
    return image


def draw_caption(pixels, text, y_fraction, height_fraction=0.11, bar_color=None):
    """Draw outlined `text`, on a bar if `bar_color` is set. The fractions are relative to the image height."""
    image = Image.fromarray(pixels)
    draw, y, font_size = ImageDraw.Draw(image), y_fraction * image.height, height_fraction * image.height
    if bar_color:
        draw.rectangle((0, y - 0.8 * font_size, image.width, y + 0.8 * font_size), bar_color)
    font = ImageFont.load_default(font_size)
    draw.text((image.width / 2, y), text, "white", font, anchor="mm", stroke_width=2, stroke_fill="black")
    return np.asarray(image)


def draw_object(background, fill, size_fraction):
    """Draw a centered ellipse that spans `size_fraction` of each axis. `fill` is a color or an image."""
    height, width, _ = background.shape
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    fill = resize_pixels(fill, width, height) if isinstance(fill, np.ndarray) else np.uint8(fill)
    return np.where((np.hypot(x, y) < size_fraction)[..., None], fill, background)


def create_smooth_image(seed, width=480, height=360):
    """Return a random low-frequency color image, which has no keypoints."""
    colors = np.random.default_rng(seed).uniform(60, 200, (2, 3, 3)).astype(np.float32)
    return cv2.resize(colors, (width, height), interpolation=cv2.INTER_CUBIC).round().astype(np.uint8)


def simulate_photograph(pixels, scene, corners):
    """Warp `pixels` onto `corners` in `scene`, and add uneven lighting, a color cast, blur and noise."""
    height, width, _ = pixels.shape
    matrix = cv2.getPerspectiveTransform(np.float32([[0, 0], [width, 0], [width, height], [0, height]]), corners)
    composite = cv2.warpPerspective(pixels, matrix, scene.shape[1::-1], scene.copy(), borderMode=cv2.BORDER_TRANSPARENT)
    light = np.linspace(0.5, 0.9, composite.shape[1])[:, None] * [1, 0.9, 0.7]
    noise = np.random.default_rng(0).normal(0, 4, composite.shape)
    return recompress_jpeg(
        (cv2.GaussianBlur(composite, (0, 0), 1.2) * light + 25 + noise).clip(0, 255).astype(np.uint8)
    )
