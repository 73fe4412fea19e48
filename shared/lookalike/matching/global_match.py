"""Matches full images by their pixel values alone, which works for images without keypoints."""

import cv2
import numpy as np

from lookalike.imaging.arrays import Pixels, resize_image
from lookalike.matching.homography import Matrix

TINY_THUMBNAIL_SIDE = 8
MAX_COMPARISON_SIDE = 96
MIN_CONTRAST = 2.0
"""Below this standard deviation an image is featureless."""
MAX_MEAN_ERROR = 5.0
MAX_PEAK_ERROR = 30.0
RINGING_FRACTION = 0.05
MAX_SMOOTH_DETAIL = 3.0
"""The RMS difference between an image and its blur, at `MAX_COMPARISON_SIDE`, up to which its keypoints are noise."""

type DihedralTransform = tuple[bool, int]
"""Whether the example is the image mirrored, and then the number of counterclockwise quarter turns."""


def make_tiny_thumbnail(pixels: Pixels) -> Pixels:
    """Return `pixels` resized to `TINY_THUMBNAIL_SIDE` pixels square."""
    return resize_image(pixels, TINY_THUMBNAIL_SIDE, TINY_THUMBNAIL_SIDE)


def is_smooth(pixels: Pixels) -> bool:
    """Return whether `pixels` has too little detail for keypoints that a copy would share."""
    gray = resize_image(pixels, MAX_COMPARISON_SIDE, MAX_COMPARISON_SIDE).mean(axis=2)
    return bool(np.std(gray - cv2.GaussianBlur(gray, (0, 0), 1.5)) <= MAX_SMOOTH_DETAIL)


def find_dihedral_transform(example: Pixels, image: Pixels) -> DihedralTransform | None:
    """Return the transform under which two tiny thumbnails match, or None. For a symmetric image, the simplest."""
    errors = np.abs(image.ravel()[_TINY_PERMUTATIONS] - example.ravel().astype(np.float32)).mean(axis=1)
    return _TRANSFORMS[int((errors <= errors.min() + 0.25).argmax())] if errors.min() <= MAX_MEAN_ERROR else None


def compute_difference(example: Pixels, image: Pixels, transform: DihedralTransform) -> float | None:
    """Return the RMS difference after `transform`, or None if it exceeds what resizing and compression explain."""
    image = np.ascontiguousarray(_apply_dihedral_transform(image, transform))
    # Resizing filters differ in the finest detail, so the comparison is well below the smaller image's size.
    height, width = np.clip(
        np.minimum(example.shape[:2], image.shape[:2]) // 3, TINY_THUMBNAIL_SIDE, MAX_COMPARISON_SIDE
    ).tolist()
    first, second = (resize_image(pixels, width, height).astype(np.float32) for pixels in (example, image))
    contrast = float(np.sqrt(first.var(axis=(0, 1)).mean()))
    # Compression quantizes chroma more coarsely than luma.
    errors = np.maximum(np.abs((first - second).mean(axis=2)), np.abs(first - second).max(axis=2) / 2.5)
    rms_error = float(np.sqrt((errors**2).mean()))
    # Resizing and compression cause ringing at edges that both images have.
    edges = [cv2.morphologyEx(pixels.mean(axis=2), cv2.MORPH_GRADIENT, np.ones((3, 3))) for pixels in (first, second)]
    peak_error = (errors - RINGING_FRACTION * np.minimum(*edges)).max()
    is_within_tolerance = rms_error <= min(MAX_MEAN_ERROR, 1 + 0.15 * contrast) and peak_error <= min(
        MAX_PEAK_ERROR, 5 + 0.75 * contrast
    )
    return rms_error if is_within_tolerance and contrast >= MIN_CONTRAST else None


def make_dihedral_matrix(transform: DihedralTransform) -> Matrix:
    """Return the matrix that maps the example's unit square to the image's."""
    rotation, flip = np.array([[0.0, -1, 1], [1, 0, 0], [0, 0, 1]]), np.array([[-1.0, 0, 1], [0, 1, 0], [0, 0, 1]])
    return np.linalg.matrix_power(flip, transform[0]) @ np.linalg.matrix_power(rotation, transform[1])


def _apply_dihedral_transform(pixels: Pixels, transform: DihedralTransform) -> Pixels:
    """Return a view of `pixels`, mirrored and rotated by `transform`."""
    return np.rot90(pixels[:, ::-1] if transform[0] else pixels, transform[1])


_TRANSFORMS = [(mirrored, quarter_turns) for mirrored in (False, True) for quarter_turns in range(4)]
_TINY_INDICES = np.arange(TINY_THUMBNAIL_SIDE**2 * 3, dtype=np.uint8).reshape(TINY_THUMBNAIL_SIDE, -1, 3)
_TINY_PERMUTATIONS = np.array([_apply_dihedral_transform(_TINY_INDICES, item).ravel() for item in _TRANSFORMS])
"""For each of `_TRANSFORMS`, the order in which it reads the values of a tiny thumbnail."""
