"""Compares two images of one cut-out that were flattened on different background colors.

Flattening gives alpha × foreground + (1 - alpha) × background. Two flattened copies therefore differ by
(1 - alpha) × the difference of their backgrounds, from which alpha is recovered without reading the originals.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike.imaging.arrays import Pixels, resize_image
from lookalike.matching.homography import UNIT_SQUARE, Matrix, compute_overlap, rescale_transform, to_opencv_coordinates
from lookalike.matching.registration import get_size

type Color = tuple[int, int, int]

COLOR_TOLERANCE = 12
"""The maximum difference per channel that is attributed to compression."""
BORDER_TOLERANCE = 4
MIN_BORDER_FRACTION = 0.5
EDGE_KERNEL = np.ones((5, 5), np.uint8)
"""Extends the transparent area over the antialiased outline."""
MIN_MATCHING_FRACTION_OF_VISIBLE = 0.6
MIN_MATCHING_FRACTION_OF_FOREGROUND = 0.15


def find_background(pixels: Pixels) -> Color | None:
    """Return the uniform color of most of the image's border, or None if there is none."""
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    red, green, blue = map(int, np.median(border, axis=0))
    is_uniform = _match_color(border[None], (red, green, blue), BORDER_TOLERANCE).mean() >= MIN_BORDER_FRACTION
    return (red, green, blue) if is_uniform else None


def are_colors_distinct(first: Color, second: Color) -> bool:
    """Return whether the colors differ by more than `BORDER_TOLERANCE` in any channel."""
    return bool(np.abs(np.subtract(first, second)).max() > BORDER_TOLERANCE)


def replace_background(
    example: Pixels, image: Pixels, matrix: Matrix, example_background: Color, image_background: Color
) -> Pixels | None:
    """Return `image` flattened on `example_background`, or None if the two images have no foreground in common.

    `matrix` maps the example's unit square to the image's.
    """
    if (warped := _warp_example(example, image, matrix, example_background)) is None:
        return None
    is_transparent = _match_color(warped, example_background) & _match_color(image, image_background)
    # Artwork in either background color is consistent with any other such artwork, so it is not evidence.
    is_visible = ~(
        (_match_color(warped, example_background) | _match_color(warped, image_background))
        & (_match_color(image, example_background) | _match_color(image, image_background))
    )
    is_equal = _match_color(np.asarray(cv2.absdiff(warped, image), np.uint8), (0, 0, 0), 2 * COLOR_TOLERANCE)
    if (is_visible & is_equal).sum() <= max(
        MIN_MATCHING_FRACTION_OF_VISIBLE * is_visible.sum(),
        MIN_MATCHING_FRACTION_OF_FOREGROUND * (~is_transparent).sum(),
    ):
        return None
    offset = np.subtract(example_background, image_background).astype(np.float32)
    transparency = ((warped.astype(np.float32) - image) @ offset / (offset @ offset)).clip(0, 1)
    transparency *= cv2.dilate(is_transparent.astype(np.uint8), EDGE_KERNEL)
    return np.asarray(np.rint(image + transparency[..., None] * offset).clip(0, 255), np.uint8)


def _warp_example(example: Pixels, image: Pixels, matrix: Matrix, background: Color) -> Pixels | None:
    """Resample `example` into the pixel grid of `image`. Return None if they do not overlap."""
    unit_sizes, sizes = (UNIT_SQUARE, UNIT_SQUARE), (get_size(example), get_size(image))
    if (overlap := compute_overlap(rescale_transform(matrix, unit_sizes, sizes), *sizes)) is None:
        return None
    reduced = resize_image(example, *(max(1, round(length / max(overlap.scale, 1))) for length in sizes[0]))
    transform = rescale_transform(matrix, unit_sizes, (get_size(reduced), sizes[1]))
    transform = to_opencv_coordinates(transform)
    return np.asarray(cv2.warpPerspective(reduced, transform, sizes[1], borderValue=background), np.uint8)


def _match_color(pixels: Pixels, color: Color, tolerance: int = COLOR_TOLERANCE) -> NDArray[np.bool_]:
    """Return the mask of `pixels` that are within `tolerance` of `color` in every channel."""
    center = np.array(color, np.float64)
    return np.asarray(cv2.inRange(pixels, center - tolerance, center + tolerance) > 0)
