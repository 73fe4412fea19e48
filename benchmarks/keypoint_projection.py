"""Trains the projection from a keypoint's descriptor to its binary code.

    python -m benchmarks.keypoint_projection DIRECTORY

`DIRECTORY` holds a few hundred JPEG photographs, which no measurement of copies should use. Stored codes depend on the
projection, so a new one needs a new file and a new parameter of the `keypoints` descriptor.
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from lookalike.imaging.arrays import Floats, resize_image
from lookalike.matching.keypoint_codes import HALF_CODE_BITS, PROJECTION_PATH
from lookalike.matching.keypoints import Keypoints, detect_keypoints

IMAGE_SIDE, KEYPOINT_COUNT = 320, 400


def iterate_descriptor_pairs(paths: Iterable[Path]) -> Iterator[NDArray[np.int8]]:
    """Yield, for each image, the descriptors of its keypoints and of their counterparts in a distorted copy.

    Each array has the shape (2 images, 2 parities, keypoints, dimension).
    """
    random = np.random.default_rng(0)
    for path in paths:
        pixels = resize_image(np.asarray(cv2.imread(path, cv2.IMREAD_COLOR_RGB), np.uint8), IMAGE_SIDE, IMAGE_SIDE)
        scale = random.uniform(0.5, 1.2)
        matrix = cv2.getRotationMatrix2D((IMAGE_SIDE / 2, IMAGE_SIDE / 2), random.uniform(0, 360), scale)
        matrix[:, :2] += random.normal(0, 0.03, (2, 2))
        distorted = cv2.warpAffine(pixels, matrix, (IMAGE_SIDE, IMAGE_SIDE), borderMode=cv2.BORDER_REFLECT)
        _, jpeg = cv2.imencode(".jpg", distorted, [cv2.IMWRITE_JPEG_QUALITY, 50])
        first = detect_keypoints(pixels, KEYPOINT_COUNT)
        second = detect_keypoints(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.uint8), 2 * KEYPOINT_COUNT)
        first_indices, second_indices = find_counterparts(first, second, np.asarray(matrix, np.float32))
        yield np.array(
            [
                [first.even[first_indices], first.odd[first_indices]],
                [second.even[second_indices], second.odd[second_indices]],
            ]
        )


def find_counterparts(first: Keypoints, second: Keypoints, matrix: Floats) -> tuple[NDArray[np.intp], ...]:
    """Return the index pairs whose position, scale and orientation agree under the affine `matrix`."""
    x_axis, y_axis, offset = matrix[0] + 1j * matrix[1]
    positions = first.positions.real * x_axis + first.positions.imag * y_axis + offset
    frames = (first.frames.real * x_axis + first.frames.imag * y_axis)[:, None]
    is_near = np.abs(positions[:, None] - second.positions) < 0.5 * np.abs(frames) + 0.7
    return np.nonzero(is_near & (np.abs(frames - second.frames) < 0.3 * np.abs(frames)))


def fit_projection(first: Floats, second: Floats) -> Floats:
    """Return the uncorrelated directions in which counterparts differ least relative to all keypoints, best first."""
    noise, signal = np.cov(first - second, rowvar=False), np.cov(first, rowvar=False)
    _, directions = eigh(signal, noise + 0.05 * np.trace(noise) / len(noise) * np.eye(len(noise)))
    return np.asarray(directions[:, ::-1][:, :HALF_CODE_BITS], np.float32)


def main() -> None:
    """Write the projections of both parities, each with its thresholds as the last row."""
    paths = sorted(Path(sys.argv[1]).rglob("*.jpg"))
    pairs = np.concatenate(list(iterate_descriptor_pairs(paths)), axis=2).astype(np.float32)
    (first_even, first_odd), (second_even, second_odd) = pairs
    even_projection = fit_projection(first_even, second_even)
    # Mirroring negates the odd half. With thresholds of 0, it inverts exactly the odd bits.
    odd_projection = fit_projection(np.vstack([first_odd, -first_odd]), np.vstack([second_odd, -second_odd]))
    even_thresholds = np.median(first_even @ even_projection, axis=0)
    projections = [np.vstack([even_projection, even_thresholds]), np.vstack([odd_projection, 0 * even_thresholds])]
    np.save(PROJECTION_PATH, np.array(projections, np.float32))


if __name__ == "__main__":
    main()
