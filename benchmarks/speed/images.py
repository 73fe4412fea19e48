"""Generates the benchmarks' input images from a directory of photos."""

import os
import random
import shutil
from pathlib import Path

from PIL import Image, ImageOps

SUFFIXES = {".jpg", ".jpeg", ".png", ".webp"}
TILE_SIZE = (400, 300)


def find_photos(directory: Path) -> list[Path]:
    """Return the sorted paths of the JPEG, PNG and WebP files under `directory`."""
    return sorted(path for path in directory.rglob("*") if path.suffix.lower() in SUFFIXES)


def load_rgb_image(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")


def write_small_images(photos: list[Path], count: int, output_directory: Path) -> list[Path]:
    """Write `count` files: `photos` in a seeded random order, then random crops if there are too few."""
    rng = random.Random(0)
    output_directory.mkdir()
    paths = [
        shutil.copyfile(photo, output_directory / f"{index:06}{photo.suffix}")
        for index, photo in enumerate(rng.sample(photos, min(count, len(photos))))
    ]
    for index in range(len(paths), count):
        image, side_fraction = load_rgb_image(rng.choice(photos)), rng.uniform(0.3, 0.9)
        x, y = (rng.uniform(0, 1 - side_fraction) * side for side in image.size)
        paths.append(output_directory / f"{index:06}.jpg")
        crop = image.crop((x, y, x + side_fraction * image.width, y + side_fraction * image.height))
        ImageOps.fit(crop, TILE_SIZE).save(paths[-1], quality=90)
    return paths


def create_mosaic(photos: list[Path], size: tuple[int, int], seed: int) -> Image.Image:
    """Return an image of `size` tiled with `photos`. An upscaled photo would decode faster than a camera's image."""
    rng = random.Random(seed)
    tiles = [ImageOps.fit(load_rgb_image(photo), TILE_SIZE) for photo in rng.sample(photos, min(30, len(photos)))]
    canvas = Image.new("RGB", size)
    for x in range(0, size[0], TILE_SIZE[0]):
        for y in range(0, size[1], TILE_SIZE[1]):
            canvas.paste(rng.choice(tiles), (x, y))
    return canvas


def write_large_images(photos: list[Path], count: int, output_directory: Path) -> list[Path]:
    """Write `count` 12 MP JPEG mosaics, and return their paths."""
    output_directory.mkdir()
    paths = [output_directory / f"{index:06}.jpg" for index in range(count)]
    for seed, path in enumerate(paths):
        create_mosaic(photos, (4000, 3000), seed).save(path, quality=90)
    return paths


def append_nonce(content: bytes) -> bytes:
    """Return the image file `content` with random trailing bytes, so that it misses every content-keyed cache."""
    return content + os.urandom(8)
