"""Image inputs that all image towers share: patch extraction and calibration images."""

import cv2
import numpy as np

from lookalike.imaging.arrays import Pixels

_CALIBRATION_IMAGE_COUNT = 3
_DISC_COUNT = 600


def split_patches(pixels: Pixels, patch_size: int) -> Pixels:
    """Split `pixels`, shape (height, width, 3), into row-major patches, shape (patch_count, patch_size² * 3)."""
    row_count, column_count = pixels.shape[0] // patch_size, pixels.shape[1] // patch_size
    grid = pixels.reshape(row_count, patch_size, column_count, -1)
    return grid.swapaxes(1, 2).reshape(row_count * column_count, -1)


def generate_calibration_images(size: int) -> list[Pixels]:
    """Return deterministic images, shape (size, size, 3), with statistics similar to those of photographs.

    They follow the dead leaves model (Lee, Mumford and Huang 2001): occluding discs with power-law radii.
    """
    images = []
    for seed in range(_CALIBRATION_IMAGE_COUNT):
        generator, pixels = np.random.default_rng(seed), np.zeros((size, size, 3), np.uint8)
        for radius in np.sort(generator.pareto(1.2, _DISC_COUNT) * 4 + 2)[::-1]:
            center, color = generator.integers(size, size=2).tolist(), generator.integers(256, size=3).tolist()
            cv2.circle(pixels, center, int(min(radius, size)), color, cv2.FILLED, cv2.LINE_AA)
        images.append(pixels)
    return images
