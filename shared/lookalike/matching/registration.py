"""Resamples two images into one pixel grid, so that their pixels can be compared."""

from dataclasses import dataclass

import cv2
import numpy as np

from lookalike.imaging.arrays import Floats, Pixels, resize_image
from lookalike.matching.homography import (
    Matrix,
    Overlap,
    Polygon,
    Size,
    compute_area,
    get_corners,
    make_rect_transform,
    to_opencv_coordinates,
    transform_points,
)

REGISTRATION_SIDE = 176
"""The overlap is compared at about this many pixels squared, but never above the resolution of either image."""
MIN_OVERLAP_PIXELS = 300
DETAIL_MARGIN = 3


@dataclass(frozen=True, slots=True)
class Registration:
    """The overlap in the example and in the image: as `grays`, and band-pass filtered as `details`.

    `textures` are the details with normalized local contrast. `mask` is 1 where both images have pixels and 0
    elsewhere. `grid_to_image` maps this pixel grid to the image's.
    """

    grays: tuple[Floats, Floats]
    details: tuple[Floats, Floats]
    textures: tuple[Floats, Floats]
    mask: Floats
    grid_to_image: Matrix

    @property
    def texture_correlation(self) -> float:
        """The normalized correlation of `textures`, which is a cheap measure of alignment quality."""
        example, image = self.textures
        return float(np.vdot(example, image) / (np.linalg.norm(example) * np.linalg.norm(image) + 1e-9))


def get_size(pixels: Pixels) -> Size:
    """Return the width and height of `pixels`."""
    return pixels.shape[1], pixels.shape[0]


def register_images(example: Pixels, image: Pixels, overlap: Overlap) -> Registration | None:
    """Resample `overlap` from both images into one grid. Return None if it has too few pixels to compare."""
    polygon = overlap.polygon
    scale = min(1.0, overlap.scale, REGISTRATION_SIDE / compute_area(polygon) ** 0.5)
    left, top = np.floor(polygon.min(axis=0) + 1e-6).clip(0).astype(int)
    right, bottom = np.minimum(np.ceil(polygon.max(axis=0) - 1e-6), get_size(image)).astype(int)
    image_region = _reduce_to_gray(image[top:bottom, left:right], scale)
    reduced = _reduce_to_gray(example, 1.25 * scale / overlap.scale)
    grid_to_image = make_rect_transform(get_size(image_region), left, top, right - left, bottom - top)
    example_to_grid = (
        np.linalg.inv(grid_to_image) @ overlap.matrix @ make_rect_transform(get_size(reduced), 0, 0, *get_size(example))
    )
    example_to_grid = to_opencv_coordinates(example_to_grid)
    warped = cv2.warpPerspective(reduced, example_to_grid, get_size(image_region), borderMode=cv2.BORDER_REPLICATE)
    coverage = cv2.warpPerspective(np.ones_like(reduced), example_to_grid, get_size(image_region))
    mask = np.asarray(cv2.erode(coverage, np.ones((3, 3), np.uint8), borderValue=(0,)), np.float32)
    if mask.sum() < MIN_OVERLAP_PIXELS or min(mask.any(axis=0).sum(), mask.any(axis=1).sum()) < 8:
        return None
    grays = np.asarray(warped, np.float32), np.asarray(image_region, np.float32)
    fine_weights, coarse_weights = _apply_gaussian_blur(mask, 0.8) + 1e-6, _apply_gaussian_blur(mask, 2.5) + 1e-6
    first, second = (
        (
            _apply_gaussian_blur(gray * mask, 0.8) / fine_weights
            - _apply_gaussian_blur(gray * mask, 2.5) / coarse_weights
        )
        * mask
        for gray in grays
    )
    return Registration(
        grays, (first, second), (_normalize_contrast(first), _normalize_contrast(second)), mask, grid_to_image
    )


def find_detail_bounds(registration: Registration) -> Polygon | None:
    """Return the bounding box of both images' significant detail, in the image's pixels. None if there is none."""
    magnitude = np.maximum(*np.abs(registration.details))
    is_detailed = (magnitude > 0.1 * magnitude.max()).astype(np.uint8)
    x, y, width, height = cv2.boundingRect(cv2.dilate(is_detailed, np.ones((2 * DETAIL_MARGIN + 1,) * 2, np.uint8)))
    return (
        transform_points(registration.grid_to_image, get_corners((width, height)) + np.array([x, y])) if width else None
    )


def estimate_correction(registration: Registration) -> Matrix | None:
    """Return the residual homography, in the image's pixels, that aligns the textures, or None.

    A few keypoints in one corner constrain the opposite side poorly, so this tracks a grid over the full overlap.
    """
    example, image = (np.clip(128 + 50 * texture, 0, 255).astype(np.uint8) for texture in registration.textures)
    step = max(4, round(registration.mask.size**0.5 / 13))
    source_points = (np.argwhere(registration.mask[3::step, 3::step])[:, ::-1] * step + 3).astype(np.float32)
    if len(source_points) < 12:
        return None
    target_points, statuses, errors = cv2.calcOpticalFlowPyrLK(
        example, image, source_points, source_points.copy(), winSize=(16, 16), maxLevel=1, criteria=(3, 8, 0.03)
    )
    is_tracked = (statuses.ravel() > 0) & (errors.ravel() < 28)
    if is_tracked.sum() < 12:
        return None
    homography, _ = cv2.findHomography(
        source_points[is_tracked] + 0.5, target_points[is_tracked] + 0.5, cv2.RANSAC, 0.8, maxIters=200
    )
    return (
        None
        if homography is None
        else np.asarray(registration.grid_to_image @ homography @ np.linalg.inv(registration.grid_to_image), np.float64)
    )


def _reduce_to_gray(pixels: Pixels, scale: float) -> Pixels:
    """Return `pixels` in grayscale, downscaled by `scale` if that is below 1."""
    gray = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)
    return resize_image(gray, *(max(1, round(length * min(1.0, scale))) for length in get_size(pixels)))


def _normalize_contrast(detail: Floats) -> Floats:
    """Return `detail` divided by its local RMS."""
    return np.asarray(detail / np.sqrt(np.abs(cv2.blur(detail**2, (11, 11))) + 0.3), np.float32)


def _apply_gaussian_blur(values: Floats, sigma: float) -> Floats:
    """Return the Gaussian blur of `values`, with zero padding."""
    size = 2 * round(2.5 * sigma) + 1
    return np.asarray(cv2.GaussianBlur(values, (size, size), sigma, borderType=cv2.BORDER_CONSTANT), np.float32)
