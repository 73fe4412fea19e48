"""The `sectors` descriptor: color and dispersion in sectors of interest points, after Meng, Guo and Wu (2012)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor, Features
from lookalike.imaging.arrays import DecodedImage, Floats, Pixels, resize_image, to_float32

type Points = NDArray[np.int64]
"""Rows of x and y, with y pointing down."""
type Affine = NDArray[np.float64]

_HARRIS_BLOCK_SIZE = 3
_HARRIS_K = 0.04


def compute_normalization(pixels: Pixels, size: int) -> Affine:
    """Return the 2 × 3 affine transform that normalizes translation, scale and rotation (Pei and Lin 1995).

    It is computed from the moments of `pixels`, and gives them the variance of a square with sides of `size` pixels.
    """
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    moments = cv2.moments(np.maximum(gray, 1))  # A black image needs a nonzero m00.
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / moments["m00"]
    # A pixel has a variance of 1/12, which keeps the covariance of a one-row image invertible.
    variances, axes = np.linalg.eigh(covariance + np.eye(2) / 12)
    scaling = (axes / np.sqrt(variances)) @ axes.T * size / np.sqrt(12)
    mu30, mu21, mu12, mu03 = (moments[name] for name in ("mu30", "mu21", "mu12", "mu03"))
    third_moments = np.array([[[mu30, mu21], [mu21, mu12]], [[mu21, mu12], [mu12, mu03]]])
    # (μ30 + μ12, μ21 + μ03) of the scaled image, computed without warping it.
    skew = scaling @ np.tensordot(third_moments, scaling @ scaling)
    angle = np.arctan2(skew[1], skew[0])
    linear = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) @ scaling
    return np.column_stack([linear, -linear @ centroid])


def warp_image(pixels: Pixels, affine: Affine, max_extent: int) -> tuple[Pixels, Pixels, Affine]:
    """Warp `pixels` by `affine`, clipped to `max_extent` pixels from the origin.

    Returns the canvas, its mask of valid pixels, and the transform from `pixels` to the canvas.
    """
    row_count, column_count = pixels.shape[:2]
    corners = (
        np.array([[0, 0, 1], [column_count - 1, 0, 1], [column_count - 1, row_count - 1, 1], [0, row_count - 1, 1]])
        @ affine.T
    )
    min_corner, max_corner = (
        np.floor(corners.min(axis=0)).clip(-max_extent, 0),
        np.ceil(corners.max(axis=0)).clip(0, max_extent),
    )
    width, height = (max_corner - min_corner + 1).astype(int)
    canvas_affine = np.column_stack([affine[:, :2], affine[:, 2] - min_corner])
    canvas = cv2.warpAffine(pixels, canvas_affine, (width, height), borderMode=cv2.BORDER_REPLICATE)
    mask = np.zeros((height, width), np.uint8)
    cv2.fillConvexPoly(mask, np.rint(corners - min_corner).astype(np.int32), 1)
    return np.asarray(canvas, np.uint8), mask, canvas_affine


def detect_interest_points(canvas: Pixels, mask: Pixels, max_count: int, min_count: int) -> Points:
    """Return up to `max_count` Harris corners away from the edge of `mask`, strongest first.

    With fewer than `min_count` corners, return `max_count` evenly spaced points of `mask` instead, so that a flat image
    still has color features.
    """
    gray, eroded_mask = (
        cv2.cvtColor(canvas, cv2.COLOR_RGB2GRAY),
        cv2.erode(mask, np.ones((5, 5), np.uint8), borderValue=0),
    )
    corners = cv2.goodFeaturesToTrack(
        gray, max_count, 1e-9, 0, mask=eroded_mask, blockSize=_HARRIS_BLOCK_SIZE, useHarrisDetector=True, k=_HARRIS_K
    )
    if corners is not None and len(corners) >= min_count:
        return corners.reshape(-1, 2).astype(np.int64)
    mask_points = np.argwhere(mask)[:, ::-1]
    uniform_points: Points = mask_points[np.linspace(0, len(mask_points) - 1, max_count).astype(int)]
    return uniform_points


def divide_into_sectors(points: Points, sector_count: int) -> Points:
    """Split `points` into equal sectors (section 2.2), shape (sector_count, points per sector, 2).

    Sectors run counterclockwise about the centroid from the positive x axis. Points on that axis come last, and points
    at one angle are ordered by distance. Trailing `points` are dropped if their number does not divide evenly.
    """
    points = points[: len(points) - len(points) % sector_count]
    # Integer offsets, reduced by their GCD, give collinear points exactly the same angle.
    offsets = points * len(points) - points.sum(axis=0)
    divisors = np.maximum(np.gcd(*offsets.T), 1)
    angles = np.arctan2(-offsets[:, 1] // divisors, offsets[:, 0] // divisors)
    order: NDArray[np.intp] = np.lexsort((divisors, np.where(angles > 0, angles, angles + 2 * np.pi)))
    return points[order].reshape(sector_count, -1, 2)


BIN_COUNT = 72
_CHANNEL_VALUES = np.arange(256)
_HUE_BINS = np.digitize(_CHANNEL_VALUES * 360 / 256, [20, 40, 75, 155, 190, 270, 295, 315], right=True) % 8
_SATURATION_VALUE_BINS = np.digitize(_CHANNEL_VALUES / 255, [0.2, 0.7], right=True)
_BIN_OFFSET_TABLE = np.stack([_HUE_BINS * 9, _SATURATION_VALUE_BINS * 3, _SATURATION_VALUE_BINS], axis=1).astype(
    np.uint8
)[None]


@dataclass(frozen=True, slots=True)
class SectorsDescriptor(Descriptor):
    """Color and dispersion of sectors of interest points.

    The global vector is each sector's 72-bin HSV histogram, which sums to 1, followed by each sector's dispersion. A
    region vector is one sector's nine color moments and its dispersion, each within about [0, 1].

    In the paper's notation, `points` is N, `sectors` J, `radius` δ and `colour_weight` ω_c. Images are resized to
    `size` × `size` pixels. Generations store these field names.
    """

    name: ClassVar[str] = "sectors"
    size: int = 128
    points: int = 240
    sectors: int = 8
    radius: int = 5
    colour_weight: float = 0.5
    normalise: bool = True

    def get_decode_side(self, width: int, height: int) -> int:
        return self.size

    def extract_features(self, image: DecodedImage) -> Features:
        """Return the features of `image`, with one region per sector."""
        pixels = resize_image(image.pixels, self.size, self.size)
        affine = compute_normalization(pixels, self.size) if self.normalise else np.eye(2, 3)
        canvas, mask, affine = warp_image(pixels, affine, self.size)
        sectors = divide_into_sectors(
            detect_interest_points(canvas, mask, self.points, min_count=self.sectors), self.sectors
        )
        colors, pixel_counts = _collect_neighborhood_colors(canvas, mask, sectors, self.radius)
        dispersions = compute_dispersions(sectors)
        inverse_affine = cv2.invertAffineTransform(affine)
        source_points = sectors @ inverse_affine[:, :2].T + inverse_affine[:, 2]
        boxes = (
            np.hstack([source_points.min(axis=1) - self.radius, source_points.max(axis=1) + self.radius + 1])
            / self.size
        )
        return Features(
            np.concatenate([compute_histograms(colors, pixel_counts).ravel(), dispersions]).astype(np.float16),
            np.column_stack([compute_color_moments(colors, pixel_counts), dispersions]).astype(np.float16),
            boxes.clip(0, 1).astype(np.float16),
        )

    def compute_index_vectors(self, global_vectors: NDArray[np.float16]) -> Floats:
        """Return the square root of the sectors' mean histogram: 1/8 of the memory, for nearly the same candidates."""
        roots: Floats = np.sqrt(
            to_float32(global_vectors)[:, : -self.sectors].reshape(-1, self.sectors, BIN_COUNT).mean(axis=1)
        )
        return roots

    def compute_similarity(self, query_vector: NDArray[np.float16], global_vectors: NDArray[np.float16]) -> Floats:
        """Return the weighted sum of histogram intersection and dispersion similarity (equations 2 and 3)."""
        query, stored, histogram_end = to_float32(query_vector), to_float32(global_vectors), -self.sectors
        color_similarity = (
            np.minimum(query[:histogram_end], stored[:, :histogram_end]).sum(axis=1) / query[:histogram_end].sum()
        )
        dispersion_similarity = np.exp(-((query[histogram_end:] - stored[:, histogram_end:]) ** 2)).mean(axis=1)
        scores: Floats = np.minimum(
            self.colour_weight * color_similarity + (1 - self.colour_weight) * dispersion_similarity, 1
        )
        return scores


def compute_dispersions(sectors: Points) -> NDArray[np.float64]:
    """Return each sector's RMS distance from its own centroid, divided by the radius of all points (equation 1)."""
    radius = np.linalg.norm(sectors - sectors.mean(axis=(0, 1)), axis=2).max()
    dispersions: NDArray[np.float64] = np.sqrt(sectors.var(axis=1).sum(axis=1)) / max(radius, 1)
    return dispersions


def compute_histograms(colors: Pixels, pixel_counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return a normalized histogram for each sector, shape (sectors, BIN_COUNT).

    `colors` has shape (pixels, 3), HSV with each channel in [0, 255], in consecutive runs of `pixel_counts` per sector.
    """
    hue, saturation, value = cv2.LUT(colors[None], _BIN_OFFSET_TABLE)[0].T
    bins = np.repeat(np.arange(len(pixel_counts)) * BIN_COUNT, pixel_counts) + (hue + saturation + value)
    return np.bincount(bins, minlength=len(pixel_counts) * BIN_COUNT).reshape(-1, BIN_COUNT) / pixel_counts[:, None]


def compute_color_moments(colors: Pixels, pixel_counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return nine color moments per sector, for the same arguments as `compute_histograms`.

    They are the means of H, S and V, twice their standard deviations, and ½ plus the cube roots of their third central
    moments, with channels scaled to [0, 1].
    """

    def compute_sector_means(values: NDArray[Any]) -> NDArray[np.float32]:
        return (np.add.reduceat(values, pixel_counts.cumsum() - pixel_counts, axis=1) / pixel_counts).astype(np.float32)

    channels = colors.T.astype(np.float32, order="C")
    means = compute_sector_means(channels)
    offsets = channels - np.repeat(means, pixel_counts, axis=1)
    squares = offsets * offsets
    return (
        np.vstack(
            [
                means,
                2 * np.sqrt(compute_sector_means(squares)),
                127.5 + np.cbrt(compute_sector_means(squares * offsets)),
            ]
        ).T
        / 255
    )


def _collect_neighborhood_colors(
    canvas: Pixels, mask: Pixels, sectors: Points, radius: int
) -> tuple[Pixels, NDArray[np.int64]]:
    """Return the HSV colors of the distinct pixels within `radius` of each sector's points, and their counts."""
    canvas, mask = np.pad(canvas, [(radius, radius), (radius, radius), (0, 0)]), np.pad(mask, radius)
    y_offsets, x_offsets = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    disk_offsets = (y_offsets * mask.shape[1] + x_offsets)[x_offsets**2 + y_offsets**2 <= radius**2]
    centers = (sectors + radius) @ [1, mask.shape[1]]
    starts = np.arange(len(sectors)) * mask.size
    neighborhood_masks = np.zeros((len(sectors), mask.size), bool)
    neighborhood_masks.put((centers + starts[:, None])[..., None] + disk_offsets, True)
    pixel_indices = np.flatnonzero(neighborhood_masks & mask.ravel().view(bool))
    pixel_counts = np.diff(pixel_indices.searchsorted(starts), append=len(pixel_indices))
    colors = canvas.reshape(-1, 3).take(pixel_indices - np.repeat(starts, pixel_counts), axis=0)
    return np.asarray(cv2.cvtColor(colors[None], cv2.COLOR_RGB2HSV_FULL)[0]), pixel_counts
