"""Transforms of query images. Each takes an image and a random number generator."""

import io
import math
from collections.abc import Callable
from pathlib import Path

from numpy.random import Generator
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from lookalike.imaging.decoding.decoder import decode_image

type Transform = Callable[[Image.Image, Generator], Image.Image]

_DECODE_SIDE = 2048


def transform_image(path: Path, transform: Transform, rng: Generator, jpeg_quality: int) -> bytes:
    """Decode the image at `path`, apply `transform`, and return the result as JPEG bytes."""
    decoded_image = decode_image(path.read_bytes(), side=_DECODE_SIDE, max_pixels=2**40)
    return encode_jpeg(transform(Image.fromarray(decoded_image.pixels), rng), jpeg_quality)


def encode_jpeg(image: Image.Image, quality: int) -> bytes:
    """Return `image` as JPEG bytes."""
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


def _rotate_right_angle(image: Image.Image, rng: Generator) -> Image.Image:
    """Rotate by 90, 180 or 270 degrees."""
    return image.rotate(90 * int(rng.integers(1, 4)), expand=True)


def _rotate_arbitrary_angle(image: Image.Image, rng: Generator) -> Image.Image:
    """Rotate by 15 to 345 degrees without expanding the canvas, filling the corners with black."""
    return image.rotate(rng.uniform(15, 345), Image.Resampling.BILINEAR)


def _translate_image(image: Image.Image, rng: Generator) -> Image.Image:
    """Translate by 15% of the image size in a random direction, filling the vacated area with black."""
    angle = rng.uniform(0, math.tau)
    offset_x, offset_y = round(0.15 * image.width * math.cos(angle)), round(0.15 * image.height * math.sin(angle))
    return image.crop((offset_x, offset_y, offset_x + image.width, offset_y + image.height))


def _crop_image(image: Image.Image, rng: Generator, area_fraction: float) -> Image.Image:
    """Crop `area_fraction` of the image at a random position, preserving the aspect ratio."""
    size = [max(1, int(length * math.sqrt(area_fraction))) for length in image.size]
    left, top = map(int, rng.integers([image.width - size[0] + 1, image.height - size[1] + 1]))
    return image.crop((left, top, left + size[0], top + size[1]))


def _simulate_screenshot(image: Image.Image, rng: Generator) -> Image.Image:
    """Paste the image at a random position on a page of text with four times its area."""
    page = Image.new("RGB", (2 * image.width, 2 * image.height), "white")
    drawing_context = ImageDraw.Draw(page)
    for line_top in range(0, page.height, 16):
        drawing_context.text(
            (4, line_top), " ".join(str(number) for number in rng.integers(9999, size=40)), fill="black"
        )
    left = int(rng.integers(image.width))
    page.paste(image, (left, int(rng.integers(image.height))))
    return page


COPY_TRANSFORMS: dict[str, Transform] = {
    "turned": _rotate_right_angle,
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "tilted": _rotate_arbitrary_angle,
    "quarter": lambda image, rng: _crop_image(image, rng, 0.25),
    "tenth": lambda image, rng: _crop_image(image, rng, 0.1),
    "tilted_cropped": lambda image, rng: _crop_image(_rotate_arbitrary_angle(image, rng), rng, 0.3),
    "small_dark": lambda image, _: ImageEnhance.Brightness(image.reduce(2)).enhance(0.6),
    "screenshot": _simulate_screenshot,
}
ROBUSTNESS_TRANSFORMS: dict[str, Transform] = {
    "unchanged": lambda image, _: image,
    "turned": _rotate_right_angle,
    "tilted": _rotate_arbitrary_angle,
    "shifted": _translate_image,
    "halved": lambda image, _: image.reduce(2),
}
