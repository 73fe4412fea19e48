"""Homographies and the overlap of two images. The origin is the top left corner of an image."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

type Matrix = NDArray[np.float64]
type Polygon = NDArray[np.float64]
type Size = tuple[int, int]
"""Width and height."""

UNIT_SQUARE = (1, 1)


@dataclass(frozen=True, slots=True)
class Overlap:
    """The intersection of an example and an image. `matrix` maps the example's pixels to the image's.

    At the center of the intersection `polygon`, the example is the image flipped horizontally if `mirrored`, rotated
    counterclockwise by `angle` degrees, and scaled by `scale`. `stretch` is the ratio of the singular values there.
    """

    matrix: Matrix
    polygon: Polygon
    example_fraction: float
    """The fraction of the example's area that is in the intersection."""
    image_fraction: float
    angle: float
    scale: float
    mirrored: bool
    stretch: float


def compute_overlap(matrix: Matrix, example: Size, image: Size) -> Overlap | None:
    """Return the overlap under `matrix` of images of the sizes `example` and `image`, or None if it is empty."""
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < 3:
        return None
    inverse = np.linalg.inv(matrix)
    polygon = _compute_intersection(inverse, example, image)
    if len(polygon) < 3 or compute_area(polygon) < 1e-9 * image[0] * image[1]:
        return None
    origin, *steps = transform_points(inverse, polygon.mean(axis=0) + np.array([[0, 0], [0.01, 0], [0, 0.01]]))
    jacobian = (np.array(steps) - origin).T / 0.01
    mirrored = bool(np.linalg.det(jacobian) < 0)
    (a, b), (c, d) = jacobian * [-1 if mirrored else 1, 1]
    max_scale, min_scale = np.linalg.svd(jacobian, compute_uv=False)
    return Overlap(
        matrix,
        polygon,
        example_fraction=min(1.0, compute_area(transform_points(inverse, polygon)) / (example[0] * example[1])),
        image_fraction=min(1.0, compute_area(polygon) / (image[0] * image[1])),
        angle=float(np.degrees(np.arctan2(b - c, a + d))),
        scale=float(max_scale * min_scale) ** 0.5,
        mirrored=mirrored,
        stretch=float(max_scale / max(min_scale, 1e-9)),
    )


def transform_points(matrix: Matrix, points: NDArray[Any]) -> Polygon:
    """Apply the homography `matrix` to `points` of shape (n, 2)."""
    projected = points @ matrix[:, :2].T + matrix[:, 2]
    return np.asarray(projected[:, :2] / np.maximum(projected[:, 2:], 1e-9), np.float64)


def make_rect_transform(size: Size, x: float, y: float, width: float, height: float) -> Matrix:
    """Return the matrix that maps an image of `size` onto the rectangle (`x`, `y`, `width`, `height`)."""
    return np.array([[width / size[0], 0, x], [0, height / size[1], y], [0, 0, 1]])


def rescale_transform(matrix: Matrix, source_sizes: tuple[Size, Size], target_sizes: tuple[Size, Size]) -> Matrix:
    """Convert `matrix` to the pixel coordinates of the same example and image at other sizes."""
    return np.asarray(
        make_rect_transform(source_sizes[1], 0, 0, *target_sizes[1])
        @ matrix
        @ make_rect_transform(target_sizes[0], 0, 0, *source_sizes[0]),
        np.float64,
    )


def to_opencv_coordinates(matrix: Matrix) -> Matrix:
    """Convert `matrix` to OpenCV's convention, in which the origin is the center of the first pixel."""
    to_opencv, from_opencv = (make_rect_transform(UNIT_SQUARE, offset, offset, 1, 1) for offset in (-0.5, 0.5))
    return np.asarray(to_opencv @ matrix @ from_opencv, np.float64)


def get_corners(size: Size) -> Polygon:
    """Return the corners of an image of `size`, clockwise from the origin."""
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float64) * size


def compute_area(polygon: Polygon) -> float:
    return float(cv2.contourArea(polygon.astype(np.float32)))


def _compute_intersection(inverse: Matrix, example_size: Size, image_size: Size) -> Polygon:
    """Return the intersection polygon in the image's pixels. It has no vertices if the intersection is empty.

    The image is clipped by each edge of the example, because under strong perspective the example's corners can lie
    beyond the horizon and have no position in the image's plane.
    """
    x, y, depth = inverse
    polygon = get_corners(image_size)
    for edge in (x, y, example_size[0] * depth - x, example_size[1] * depth - y):
        distances = polygon @ edge[:2] + edge[2]
        vertices = []
        for index in range(len(polygon)):
            if (distances[index - 1] < 0) != (distances[index] < 0):
                fraction = distances[index] / (distances[index] - distances[index - 1])
                vertices.append(polygon[index] + fraction * (polygon[index - 1] - polygon[index]))
            if distances[index] >= 0:
                vertices.append(polygon[index])
        polygon = np.array(vertices).reshape(-1, 2)
    return polygon
