"""Tests whether resampling and lossy compression explain the difference between two frames."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from PIL import Image

from lookalike.imaging.arrays import Floats, Pixels
from lookalike.matching.homography import Size
from lookalike.matching.registration import get_size

type Resampler = Callable[[Pixels, Size], Pixels]

TILE_SIDE = 16
STRIP_HEIGHT = 32 * TILE_SIDE
STRIP_MARGIN = 2 * TILE_SIDE
MIN_TEXTURE_RANGE = 16
NOISE_PERCENTILE = 75
NOISE_FACTOR = 3.0
MAX_DETAIL_GAIN = 1.45
"""Requantizing a JPEG at twice its step amplifies detail by up to about 1.4."""
MAX_LUMA_SHIFT = 2.0
MAX_CHROMA_SHIFT = 2.0
MAX_COARSE_DIFFERENCE = 40
_RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)


@dataclass(frozen=True, slots=True)
class _Tolerance:
    """Bounds, in 8-bit levels, on the residual of `channels` after a Gaussian blur of `sigma` pixels.

    `edge_fraction` of the local range that both frames share is subtracted first, because codecs ring at edges.
    """

    channels: tuple[int, ...]
    sigma: float
    minimum: float
    maximum: float
    edge_fraction: float


_TOLERANCES = (
    _Tolerance((0, 3), 0.8, 6, 22, 0.03),
    _Tolerance((0, 3), 2.5, 4, 9, 0.01),
    _Tolerance((1, 2), 2.0, 7, 16, 0.15),
    _Tolerance((1, 2), 6.0, 4, 7, 0.04),
)


def _resize_with_pillow(method: Image.Resampling, plane: Pixels, size: Size) -> Pixels:
    return np.asarray(Image.fromarray(plane).resize(size, method))


def _resize_with_opencv(method: int, plane: Pixels, size: Size) -> Pixels:
    return np.asarray(cv2.resize(plane, size, interpolation=method), np.uint8)


resize_lanczos = partial(_resize_with_pillow, Image.Resampling.LANCZOS)
_RESAMPLERS: tuple[Resampler, ...] = (
    *(partial(_resize_with_pillow, method) for method in Image.Resampling),
    *(
        partial(_resize_with_opencv, method)
        for method in (cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_NEAREST)
    ),
)


def compute_rms_difference(first: Pixels, second: Pixels) -> float:
    return float(cv2.norm(first, second, cv2.NORM_L2) / np.sqrt(first.size))


def compute_luma(frame: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), np.uint8)


def premultiply_alpha(frame: Pixels) -> Pixels:
    """Return contiguous RGB if `frame` is opaque, and otherwise premultiplied RGBA."""
    if frame.shape[2] == 4 and frame[..., 3].min() < 255:
        return np.asarray(cv2.cvtColor(frame, cv2.COLOR_RGBA2mRGBA), np.uint8)
    return np.ascontiguousarray(frame[..., :3])


def fit_resampler(source: Pixels, target: Pixels) -> tuple[float, Resampler]:
    """Return the RMS error and the filter that best turn the plane `source` into the plane `target`."""
    fits = ((compute_rms_difference(resize(source, get_size(target)), target), resize) for resize in _RESAMPLERS)
    return min(fits, key=lambda fit: fit[0])


def is_coarsely_equal(first: Pixels, second: Pixels) -> bool:
    """Compare at an eighth of the resolution of `second`, which is the smaller frame."""
    size = max(second.shape[1] // 8, 1), max(second.shape[0] // 8, 1)
    reduced = [cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in (first, second)]
    return first.shape[2] == second.shape[2] and cv2.norm(reduced[0], reduced[1], cv2.NORM_INF) <= MAX_COARSE_DIFFERENCE


def is_reproduction(reference: Pixels, candidate: Pixels) -> bool:
    """Whether `candidate` is `reference`, at most downscaled and re-encoded. Both come from `premultiply_alpha`."""
    if reference.shape != candidate.shape:
        _, resize = fit_resampler(_select_plane(reference), _select_plane(candidate))
        planes = (np.ascontiguousarray(reference[..., index]) for index in range(reference.shape[2]))
        reference = np.dstack([resize(plane, get_size(candidate)) for plane in planes])
    strips = [_measure_strip(reference, candidate, top) for top in range(0, len(candidate), STRIP_HEIGHT)]
    tiles = np.concatenate([strip_tiles for strip_tiles, _ in strips], axis=1)
    texture_ranges, peaks = tiles[0], tiles[1:]
    is_textured = texture_ranges >= min(MIN_TEXTURE_RANGE, texture_ranges.max())
    for tolerance, (raw_peaks, excess_peaks) in zip(_TOLERANCES, peaks.reshape(len(_TOLERANCES), 2, -1), strict=True):
        # Compression noise affects all textured tiles, whereas an edit is an outlier among them.
        noise = np.percentile(raw_peaks[is_textured], NOISE_PERCENTILE)
        if excess_peaks.max() > min(tolerance.minimum + NOISE_FACTOR * noise, tolerance.maximum):
            return False
    cross_energy, reference_energy = np.sum([energies for _, energies in strips], axis=0)
    is_sharper = cross_energy > MAX_DETAIL_GAIN * reference_energy + 0.05 * candidate[..., 0].size
    return not is_sharper and not _has_color_shift(reference, candidate)


def _select_plane(frame: Pixels) -> Pixels:
    """Return luma, averaged with alpha so that black artwork on transparency has structure."""
    luma = compute_luma(frame)
    return luma // 2 + frame[..., 3] // 2 if frame.shape[2] == 4 else luma


def _convert_to_planes(frame: Pixels) -> list[Floats]:
    """Return Y, Cb, Cr and, if present, alpha."""
    values = frame.astype(np.float32)
    planes = [np.asarray(plane, np.float32) for plane in cv2.split(cv2.transform(values[..., :3], _RGB_TO_YCBCR))]
    return planes if frame.shape[2] == 3 else [*planes, np.ascontiguousarray(values[..., 3])]


def _compute_local_range(plane: Floats, side: int) -> Floats:
    """Return the maximum minus the minimum of `plane` in each `side` × `side` neighborhood."""
    return np.asarray(cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8)), np.float32)


def _measure_strip(reference: Pixels, candidate: Pixels, top: int) -> tuple[Floats, tuple[float, float]]:
    """Return per-tile maxima (texture range, then raw and excess residual per tolerance) and detail energies."""
    start = max(top - STRIP_MARGIN, 0)
    rows = slice(top - start, top - start + STRIP_HEIGHT)
    first, second = (
        _convert_to_planes(frame[start : top + STRIP_HEIGHT + STRIP_MARGIN]) for frame in (reference, candidate)
    )

    def compute_tile_maxima(planes: list[Floats]) -> Floats:
        """Return the maximum over all `planes` in each tile of the strip, flattened."""
        plane = np.maximum.reduce(planes)[rows]
        maxima = cv2.dilate(plane, np.ones((TILE_SIDE, TILE_SIDE), np.uint8), anchor=(0, 0))
        return np.asarray(maxima[::TILE_SIDE, ::TILE_SIDE], np.float32).ravel()

    shared_ranges = [
        np.minimum(_compute_local_range(reference_plane, 7), _compute_local_range(candidate_plane, 7))
        for reference_plane, candidate_plane in zip(first, second, strict=True)
    ]
    tiles = [compute_tile_maxima(shared_ranges)]
    for tolerance in _TOLERANCES:
        residuals = {
            index: np.abs(cv2.GaussianBlur(first[index] - second[index], (0, 0), tolerance.sigma)).astype(np.float32)
            for index in tolerance.channels
            if index < len(first)
        }
        excesses = [residual - tolerance.edge_fraction * shared_ranges[index] for index, residual in residuals.items()]
        tiles += [compute_tile_maxima(list(residuals.values())), compute_tile_maxima(excesses)]
    detail, candidate_detail = ((luma - cv2.blur(luma, (3, 3)))[rows] for luma in (first[0], second[0]))
    return np.array(tiles), (float((detail * candidate_detail).sum()), float((detail * detail).sum()))


def _has_color_shift(reference: Pixels, candidate: Pixels) -> bool:
    """Detect a weak edit of a large area, such as the desaturation of a muted photo, in the means of tiles."""
    size = max(candidate.shape[1] // TILE_SIDE, 1), max(candidate.shape[0] // TILE_SIDE, 1)
    first, second = (
        np.array(_convert_to_planes(_resize_with_opencv(cv2.INTER_AREA, frame, size)))
        for frame in (reference, candidate)
    )
    errors = np.sqrt(((first - second) ** 2).mean(axis=(1, 2)))
    lower, higher = sorted(float(np.sqrt((planes[1:3] ** 2).mean())) for planes in (first, second))
    is_desaturated = lower < 0.8 * higher - 0.3
    return bool(errors[0] > MAX_LUMA_SHIFT or errors[1:].max() > MAX_CHROMA_SHIFT or is_desaturated)
