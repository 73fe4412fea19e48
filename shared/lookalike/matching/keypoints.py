"""Determinant-of-Hessian keypoints, with RootSIFT-like descriptors that also match their mirror images.

OpenCV's SIFT takes five times as long, and keeps only the strongest keypoints, which leaves low-contrast regions
without any.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike.imaging.arrays import Floats, Pixels, Rows
from lookalike.matching.homography import Size

type Complexes = NDArray[np.complex64]

LEVELS_PER_OCTAVE = 3
BASE_SIGMA = 1.1
SIGMA_RATIO = 2 ** (1 / LEVELS_PER_OCTAVE)
MIN_OCTAVE_SIDE = 12
MIN_RESPONSE = 0.02
"""Slightly above the response of 8-bit quantization noise."""
DETECTION_CELLS = 64
PATCH_SAMPLES = 12
PATCH_SPACING_SIGMAS = 1.1
DESCRIPTOR_CELLS = 4
DESCRIPTOR_BINS = 8
ANGLE_BINS = 36
DESCRIPTOR_NORM = 250
"""The L2 norm of a descriptor, chosen so that its components fit in int8."""


@dataclass(frozen=True, slots=True)
class Blobs:
    """Blobs in the pixel coordinates of their octaves. `atlas` stacks the scale-space images vertically.

    `frames` holds the top row, width and height of each blob's image in `atlas`, and `octave_scales` the number of
    input pixels per pixel of that image.
    """

    atlas: Floats
    frames: Floats
    centers: Floats
    sigmas: Floats
    octave_scales: Floats

    def sample_patches(self, indices: Rows, angles: Floats, size: int, spacing: float) -> Floats:
        """Return `size` × `size` patches around the blobs `indices`, rotated by `angles`, at `spacing` sigmas."""
        steps = (np.arange(size, dtype=np.float32) - (size - 1) / 2) * spacing
        grid = np.stack([np.tile(steps, size), np.repeat(steps, size), np.ones(size * size, np.float32)])
        cos, sin = self.sigmas[indices] * np.cos(angles), self.sigmas[indices] * np.sin(angles)
        top, width, height = self.frames[indices].T[:, :, None]
        x = np.stack([cos, -sin, self.centers[indices, 0]], axis=1) @ grid
        y = np.stack([sin, cos, self.centers[indices, 1]], axis=1) @ grid
        x, y = np.minimum(np.maximum(x, 0), width - 1), np.minimum(np.maximum(y, 0), height - 1) + top
        return np.asarray(cv2.remap(self.atlas, x, y, cv2.INTER_LINEAR), np.float32).reshape(-1, size, size)


def find_blobs(gray: Floats, count: int) -> Blobs:
    """Return up to `count` blobs, distributed over the image `gray`, whose values range from 0 to 255."""
    octaves = _build_octaves(gray)
    atlas = np.zeros((sum(LEVELS_PER_OCTAVE * octave.shape[1] for octave in octaves), gray.shape[1]), np.float32)
    octave_tables, top = [np.empty((0, 8), np.float32)], 0
    for index, octave in enumerate(octaves):
        _, height, width = octave.shape
        atlas[top : top + LEVELS_PER_OCTAVE * height, :width] = octave[1:-1].reshape(-1, width)
        x, y, level, response = _find_extrema(octave)
        columns = top + (np.rint(level) - 1) * height, width, height, x, y, BASE_SIGMA * SIGMA_RATIO**level, 2**index
        octave_tables.append(np.stack(np.broadcast_arrays(*columns, response), axis=1).astype(np.float32))
        top += LEVELS_PER_OCTAVE * height
    table = np.concatenate(octave_tables)
    # Coarse blobs are preferred because they are robust to downscaling, blur and compression.
    strengths = table[:, 7] * (table[:, 5] * table[:, 6]) ** 2
    table = table[
        _order_by_cell_rank(table[:, 3:5] * table[:, 6:7], strengths, (gray.size / DETECTION_CELLS) ** 0.5)[:count]
    ]
    return Blobs(atlas, table[:, :3], table[:, 3:5], table[:, 5], table[:, 6])


def _build_octaves(gray: Floats) -> list[Floats]:
    """Return the Gaussian scale space of `gray`: one array of shape (levels, height, width) per doubling of sigma."""
    octaves = []
    base = cv2.GaussianBlur(gray, (0, 0), (BASE_SIGMA**2 - 0.5**2) ** 0.5)
    while min(base.shape) >= MIN_OCTAVE_SIDE:
        octave = np.empty((LEVELS_PER_OCTAVE + 2, *base.shape), np.float32)
        octave[0] = base
        for level in range(LEVELS_PER_OCTAVE + 1):
            sigma = BASE_SIGMA * SIGMA_RATIO**level * (SIGMA_RATIO**2 - 1) ** 0.5
            size = 2 * round(3 * sigma) + 1
            cv2.GaussianBlur(octave[level], (size, size), sigma, dst=octave[level + 1])
        octaves.append(octave)
        base = octave[LEVELS_PER_OCTAVE, ::2, ::2]
    return octaves


def _find_extrema(octave: Floats) -> Floats:
    """Return the x, y, level and response of each extremum as shape (4, n), refined by a parabola along each axis."""
    responses = np.empty_like(octave)
    for level, blurred in enumerate(octave):
        norm = (BASE_SIGMA * SIGMA_RATIO**level) ** 2
        xx, yy = (cv2.Sobel(blurred, -1, dx, 2 - dx, ksize=1, scale=norm) for dx in (2, 0))
        xy = cv2.Sobel(blurred, -1, 1, 1, ksize=3, scale=norm / 4)
        cv2.absdiff(xx * yy, xy * xy, dst=responses[level])
    _, height, width = octave.shape
    local_maxima = cv2.dilate(responses.reshape(-1, width), np.ones((3, 3), np.uint8)).reshape(octave.shape)
    peaks = responses[1:-1] >= np.maximum(local_maxima[1:-1], MIN_RESPONSE)
    peaks[:, :2] = peaks[:, -2:] = peaks[:, :, :2] = peaks[:, :, -2:] = False
    flat_responses, plane_size = responses.ravel(), height * width
    indices = np.flatnonzero(peaks) + plane_size
    indices = indices[
        flat_responses[indices]
        > np.maximum(local_maxima.ravel()[indices - plane_size], local_maxima.ravel()[indices + plane_size])
    ]
    strides = np.array([[1], [width], [plane_size]])
    before, after = flat_responses[indices - strides], flat_responses[indices + strides]
    shifts = (after - before) / (2 * (2 * flat_responses[indices] - before - after) + 1e-9)
    coordinates = np.stack(np.unravel_index(indices, octave.shape)[::-1]) + shifts.clip(-0.49, 0.49)
    return np.vstack([coordinates, flat_responses[indices]]).astype(np.float32)


def _order_by_cell_rank(centers: Floats, strengths: Floats, cell_side: float) -> Rows:
    """Return blob indices ordered by rank within their grid cell, so that low-contrast regions also get keypoints."""
    cells = (centers // cell_side).astype(np.int64) @ np.array([1, 2**16])
    order = np.lexsort((-strengths, cells))
    ranks = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    return order[np.lexsort((-strengths[order], ranks))]


@dataclass(frozen=True, slots=True)
class Keypoints:
    """Keypoints whose `positions` are x + iy from the top left corner of an image of `size`.

    `frames` holds each keypoint's scale and orientation as a complex number. A descriptor has an `even` half, which is
    invariant to mirroring, and an `odd` half, which mirroring negates.
    """

    size: Size
    positions: Complexes
    frames: Complexes
    even: NDArray[np.int8]
    odd: NDArray[np.int8]

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def nbytes(self) -> int:
        return self.positions.nbytes + self.frames.nbytes + self.even.nbytes + self.odd.nbytes


def detect_keypoints(pixels: Pixels, count: int) -> Keypoints:
    """Return keypoints at up to `count` positions in the RGB `pixels`, with one per dominant orientation.

    Any prefix of them is distributed over the image.
    """
    height, width, _ = pixels.shape
    blobs = find_blobs(np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.float32), count) if count else None
    if blobs is None or not len(blobs.sigmas):
        empty_positions = np.empty(0, np.complex64)
        empty_descriptors = np.empty((0, DESCRIPTOR_CELLS * DESCRIPTOR_CELLS * DESCRIPTOR_BINS // 2), np.int8)
        return Keypoints((width, height), empty_positions, empty_positions, empty_descriptors, empty_descriptors)
    indices, angles = _find_orientations(blobs)
    x, y = (blobs.centers * blobs.octave_scales[:, None] + 0.5)[indices].T
    frames = (blobs.sigmas * blobs.octave_scales)[indices] * np.exp(1j * angles)
    even, odd = _split_by_parity(
        _compute_histograms(blobs.sample_patches(indices, angles, PATCH_SAMPLES + 2, PATCH_SPACING_SIGMAS))
    )
    return Keypoints((width, height), (x + 1j * y).astype(np.complex64), frames.astype(np.complex64), even, odd)


def _compute_gradients(patches: Floats) -> tuple[Floats, Floats]:
    """Return gradient magnitudes and angles (0 to 2π) in the interior of `patches`, with one row per patch."""
    dx, dy = patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2], patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]
    magnitudes, angles = cv2.cartToPolar(dx.reshape(len(dx), -1), dy.reshape(len(dy), -1))
    return np.asarray(magnitudes, np.float32), np.asarray(angles, np.float32)


def _make_gaussian_window(size: int, sigma: float) -> Floats:
    """Return a centered Gaussian window of `size` samples."""
    return np.exp(-((np.arange(size) - (size - 1) / 2) ** 2) / (2 * sigma**2)).astype(np.float32)


def _find_orientations(blobs: Blobs) -> tuple[Rows, Floats]:
    """Return the blob index and the angle of each dominant gradient orientation."""
    count = len(blobs.sigmas)
    magnitudes, angles = _compute_gradients(
        blobs.sample_patches(np.arange(count), np.zeros(count, np.float32), 11, 1.0)
    )
    magnitudes *= np.outer(_make_gaussian_window(9, 2.0), _make_gaussian_window(9, 2.0)).ravel()
    bins = np.minimum((angles * (ANGLE_BINS / (2 * np.pi))).astype(np.int32), ANGLE_BINS - 1)
    votes = np.bincount((bins + ANGLE_BINS * np.arange(count)[:, None]).ravel(), magnitudes.ravel(), count * ANGLE_BINS)
    bin_angles = np.arange(ANGLE_BINS) * 2 * np.pi / ANGLE_BINS
    votes = votes.reshape(count, -1) @ np.exp(10 * (np.cos(bin_angles[:, None] - bin_angles) - 1))
    before, after = np.roll(votes, 1, axis=1), np.roll(votes, -1, axis=1)
    peaks = np.nonzero((votes > before) & (votes >= after) & (votes >= 0.85 * votes.max(axis=1, keepdims=True)))
    shifts = (after[peaks] - before[peaks]) / (2 * (2 * votes[peaks] - before[peaks] - after[peaks]))
    return peaks[0], ((peaks[1] + 0.5 + shifts) * 2 * np.pi / ANGLE_BINS).astype(np.float32)


def _compute_histograms(patches: Floats) -> Floats:
    """Return the square roots of gradient histograms, of shape (orientations, patches, cell rows, cell columns)."""
    magnitudes, angles = _compute_gradients(patches)
    bin_positions = angles.ravel() * np.float32(DESCRIPTOR_BINS / (2 * np.pi))
    lower_bins = bin_positions.astype(np.int32)
    upper_weights = magnitudes.ravel() * (bin_positions - np.floor(bin_positions))
    votes = np.zeros(DESCRIPTOR_BINS * bin_positions.size, np.float32)
    indices = np.arange(bin_positions.size, dtype=np.int32)
    votes[(lower_bins & (DESCRIPTOR_BINS - 1)) * bin_positions.size + indices] = magnitudes.ravel() - upper_weights
    votes[((lower_bins + 1) & (DESCRIPTOR_BINS - 1)) * bin_positions.size + indices] = upper_weights
    distances = np.abs(
        (np.arange(PATCH_SAMPLES)[:, None] + 0.5) * DESCRIPTOR_CELLS / PATCH_SAMPLES - np.arange(DESCRIPTOR_CELLS) - 0.5
    )
    cell_weights = (
        np.maximum(1 - distances, 0).astype(np.float32)
        * _make_gaussian_window(PATCH_SAMPLES, PATCH_SAMPLES / 2)[:, None]
    )
    cells = (votes.reshape(-1, PATCH_SAMPLES**2) @ np.kron(cell_weights, cell_weights)).reshape(
        DESCRIPTOR_BINS, -1, DESCRIPTOR_CELLS, DESCRIPTOR_CELLS
    )
    return np.asarray(np.sqrt(cells / (cells.sum(axis=0).sum(axis=(1, 2))[:, None, None] + 1e-9)), np.float32)


def _split_by_parity(histograms: Floats) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """Return the even and odd descriptor halves. Mirroring swaps upper and lower cells, and negates orientations."""
    upper = histograms[:, :, : DESCRIPTOR_CELLS // 2]
    lower = histograms[-np.arange(DESCRIPTOR_BINS), :, : DESCRIPTOR_CELLS // 2 - 1 : -1]
    even, odd = (
        np.rint(half * (DESCRIPTOR_NORM / 2**0.5))
        .clip(-127, 127)
        .astype(np.int8)
        .swapaxes(0, 1)
        .reshape(half.shape[1], -1)
        for half in (upper + lower, upper - lower)
    )
    return even, odd
