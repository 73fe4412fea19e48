"""Color template matching, which finds the exact query object in tiled images (high detail only).

Region vectors identify tiles with a similar object, but not which of several it is or its exact position. The query's
14 × 14 patch colors are therefore matched, at several scales, against a neighborhood of each of the best tiles.
"""

import math
from collections.abc import Iterator

import cv2
import numpy as np
from scipy.fft import irfft2, rfft2

from lookalike.descriptors.base import Features
from lookalike.descriptors.regions.layout import REGIONS_PER_TILE, decode_levels, find_level, get_aspect_ratio
from lookalike.imaging.arrays import Floats, Pixels, resize_image
from lookalike.imaging.boxes import FULL_IMAGE_BOX
from lookalike.ranking.corpus import Ranking
from lookalike.ranking.region_search import RegionQuery

_MAX_TILE_COUNT = 48
_NEIGHBORHOOD_SIDE = 32
"""In cells, which are squares with the area of one patch."""
_TEMPLATE_SIZES = (6, 7, 8, 9, 10, 11, 12.5, 14, 16, 18, 20)
"""In cells. Levels differ in scale by a factor of three, so this range covers every scale."""
_NOISE_VARIANCE = 10
"""Added to the color variance, so that blank areas do not match."""
_MEAN_DIFFERENCE_WEIGHT = 0.25
MIN_CONCORDANCE = 0.85
_COSINE_WEIGHT = 0.1


def find_template_matches(query: RegionQuery) -> Ranking:
    """Return the tiled images whose concordance with the query is at least `MIN_CONCORDANCE`, with their boxes."""
    peaks = sorted(_find_tile_peaks(query), key=lambda peak: -peak[0])[:_MAX_TILE_COUNT]
    if not peaks:
        return Ranking(np.empty(0, np.int64), np.empty(0, np.float32), np.empty((0, 4), np.float32))
    cosines, rows, image_features, region_indices = zip(*peaks, strict=True)
    neighborhoods, frames = map(
        np.array, zip(*map(_sample_neighborhood, image_features, region_indices, strict=True), strict=True)
    )
    concordances, windows = _match_template(
        next(decode_levels(query.crop_features.region_vectors)).colors,
        get_aspect_ratio(query.crop_features.region_vectors),
        neighborhoods,
    )
    boxes = (np.tile(frames[:, :2], 2) + windows * np.tile(frames[:, 2:], 2)).clip(0, 1)
    scores = concordances + _COSINE_WEIGHT * (np.array(cosines) - concordances)
    match_indices = np.argsort(-scores, kind="stable")
    match_indices = match_indices[concordances[match_indices] >= MIN_CONCORDANCE]
    matched_rows, first_indices = np.unique(np.array(rows)[match_indices], return_index=True)
    return Ranking(
        matched_rows,
        scores[match_indices[first_indices]].astype(np.float32),
        boxes[match_indices[first_indices]].astype(np.float32),
    )


def merge_template_matches(ranking: Ranking, template_matches: Ranking) -> Ranking:
    """Return the union of both rankings, with the higher score of each image and the corresponding box."""
    rows, scores = (
        np.concatenate([ranking.rows, template_matches.rows]),
        np.concatenate([ranking.scores, template_matches.scores]),
    )
    boxes = [
        np.tile(np.float32(FULL_IMAGE_BOX), (len(source.rows), 1)) if source.boxes is None else source.boxes
        for source in (ranking, template_matches)
    ]
    order = np.argsort(-scores, kind="stable")
    best_indices = order[np.unique(rows[order], return_index=True)[1]]
    return Ranking(rows[best_indices], scores[best_indices], np.vstack(boxes)[best_indices])


def _find_tile_peaks(query: RegionQuery) -> Iterator[tuple[float, int, Features, int]]:
    """Yield (cosine, row, features, region index) for the best region of each of a batch's best tiles.

    Images with a single tile are skipped.
    """
    for batch in query.first_tier_batches:
        tile_cosines, starts = batch.cosines.reshape(-1, REGIONS_PER_TILE), batch.features.starts
        region_indices = tile_cosines.argmax(axis=1) + REGIONS_PER_TILE * np.arange(len(tile_cosines))
        region_indices = region_indices[
            np.repeat(np.diff(starts) > REGIONS_PER_TILE, np.diff(starts) // REGIONS_PER_TILE)
        ]
        for region_index in region_indices[
            np.argsort(-batch.cosines[region_indices], kind="stable")[:_MAX_TILE_COUNT]
        ].tolist():
            image_index = int(np.searchsorted(starts, region_index, "right")) - 1
            yield (
                batch.cosines[region_index],
                batch.rows[image_index],
                batch.features[image_index],
                region_index - starts[image_index],
            )


def _sample_neighborhood(features: Features, region_index: int) -> tuple[Pixels, tuple[float, float, float, float]]:
    """Return the colors around a region, resampled to square cells, and their frame.

    The frame is (left, top, cell width, cell height), as fractions of the image size.
    """
    colors = find_level(features.region_vectors, region_index).colors
    height, width = colors.shape[:2]
    stretch = math.sqrt(get_aspect_ratio(features.region_vectors) * height / width)
    cell_size = np.array([1 / stretch, stretch])
    center = features.boxes[region_index].astype(float).reshape(2, 2).mean(axis=0) * (width, height)
    origin = np.rint(center - cell_size * _NEIGHBORHOOD_SIDE / 2)
    cell_to_patch = np.column_stack([np.diag(cell_size), origin + (cell_size - 1) / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    neighborhood = cv2.warpAffine(
        colors, cell_to_patch, (_NEIGHBORHOOD_SIDE, _NEIGHBORHOOD_SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return np.asarray(neighborhood, np.uint8), (
        origin[0] / width,
        origin[1] / height,
        cell_size[0] / width,
        cell_size[1] / height,
    )


def _match_template(colors: Pixels, aspect_ratio: float, neighborhoods: Pixels) -> tuple[Floats, Floats]:
    """Return the best concordance with the template `colors` in each neighborhood, and its window in cells.

    The measure is Lin's concordance, 2 cov / (var + var + Δmean²), with a reduced weight on Δmean². A small window
    matches by chance more easily, so its difference from 1 is amplified.
    """
    channels = np.moveaxis(neighborhoods, 3, 1).astype(np.float32, order="C") - 128
    spectra, squares = rfft2(channels), np.square(channels).sum(axis=1)
    best_concordances, windows = np.zeros(len(neighborhoods), np.float32), np.zeros((len(neighborhoods), 4), np.float32)
    for size in _TEMPLATE_SIZES:
        width, height = (max(round(size * aspect_ratio**power), 1) for power in (0.5, -0.5))
        if max(width, height) > _NEIGHBORHOOD_SIDE:
            break
        template = np.moveaxis(resize_image(colors, width, height), 2, 0).astype(np.float32) - 128
        template_mean = template.mean(axis=(1, 2), keepdims=True)
        template -= template_mean
        row_filter, column_filter = _build_box_filter(height), _build_box_filter(width).T
        covariances = irfft2(
            (spectra * rfft2(template / (width * height), (_NEIGHBORHOOD_SIDE, _NEIGHBORHOOD_SIDE)).conj()).sum(axis=1)
        )
        means = row_filter @ channels @ column_filter
        denominators = row_filter @ squares @ column_filter + (
            _MEAN_DIFFERENCE_WEIGHT * np.square(means - template_mean) - np.square(means)
        ).sum(axis=1)
        denominators += template.var(axis=(1, 2)).sum() + _NOISE_VARIANCE
        concordance_maps = (2 * covariances[:, : len(row_filter), : column_filter.shape[1]] / denominators).reshape(
            len(neighborhoods), -1
        )
        concordances = 1 - np.maximum(1 - concordance_maps.max(axis=1), 0) ** math.sqrt(size / 10)
        top, left = np.divmod(concordance_maps.argmax(axis=1), column_filter.shape[1])
        is_better = concordances > best_concordances
        best_concordances[is_better], windows[is_better] = (
            concordances[is_better],
            np.column_stack([left, top, left + width, top + height])[is_better],
        )
    return best_concordances, windows


def _build_box_filter(length: int) -> Floats:
    """Return the matrix whose row i averages the `length` cells that start at cell i."""
    offsets = np.arange(_NEIGHBORHOOD_SIDE) - np.arange(_NEIGHBORHOOD_SIDE - length + 1)[:, None]
    return ((offsets >= 0) & (offsets < length)) / np.float32(length)
