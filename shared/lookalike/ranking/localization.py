"""Localizes a match: finds the window that best covers the patches of high-scoring regions."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from lookalike.descriptors.regions.layout import RegionVectors, find_level, get_aspect_ratio
from lookalike.imaging.arrays import Floats, Rows
from lookalike.imaging.boxes import FULL_IMAGE_BOX, NormalizedBox
from lookalike.ranking.corpus import Corpus, Ranking

_SEARCH_RADIUS = 11
"""The maximum distance, in patches, from the center of the best region to the edge of a window."""
_FOREGROUND_THRESHOLD, _SIGMOID_SLOPE = 0.72, 10
_BACKGROUND_PENALTY = 0.5
"""Below 1 because objects are not rectangular: including background costs less than excluding foreground."""
_ASPECT_RATIO_PENALTY = 0.4
_BATCH_SIZE = 20


def localize_results(
    corpus: Corpus, ranking: Ranking, depth: int, localize_match: Callable[[int, RegionVectors], NormalizedBox]
) -> Ranking:
    """Return the top `depth` rows of `ranking`, including ties, with boxes from `localize_match(row, vectors)`."""
    sort_keys = ranking.sort_keys
    is_selected = sort_keys <= np.sort(sort_keys)[:depth].max(initial=-np.inf)
    rows = ranking.rows[is_selected]
    boxes = []
    for start in range(0, len(rows), _BATCH_SIZE):
        features = corpus.get_features(batch_rows := rows[start : start + _BATCH_SIZE])
        boxes += [localize_match(row, features[index].region_vectors) for index, row in enumerate(batch_rows.tolist())]
    tiers = None if ranking.tiers is None else ranking.tiers[is_selected]
    return Ranking(rows, ranking.scores[is_selected], np.array(boxes, np.float32).reshape(-1, 4), tiers)


def fit_window(region_vectors: RegionVectors, scores: Floats, aspect_ratio: float | None = None) -> NormalizedBox:
    """Return the window that best overlaps the match, given `scores` on any scale for each of `region_vectors`.

    `aspect_ratio` is the width / height of the query, in pixels. Windows of another shape are penalized.
    """
    best_index = int(scores.argmax())
    regions = find_level(region_vectors, best_index).regions
    row_slice, column_slice = _get_search_area(regions == best_index)
    heatmap = scores[regions[row_slice, column_slice]]
    if not (score_range := np.ptp(heatmap)):
        return FULL_IMAGE_BOX
    foreground = expit(_SIGMOID_SLOPE * ((heatmap - heatmap.min()) / score_range - _FOREGROUND_THRESHOLD))
    (row_masks, tops, bottoms), (column_masks, lefts, rights) = map(_enumerate_intervals, heatmap.shape)
    areas, log_aspect_ratios = _compute_window_geometry(*heatmap.shape)
    intersections = row_masks @ foreground @ column_masks.T
    overlaps = intersections / (_BACKGROUND_PENALTY * (areas - intersections) + foreground.sum())
    height, width = regions.shape
    if aspect_ratio is not None:
        overlaps *= np.exp(
            -_ASPECT_RATIO_PENALTY
            * np.square(log_aspect_ratios - math.log(aspect_ratio / get_aspect_ratio(region_vectors) * width / height))
        )
    row_interval, column_interval = divmod(int(overlaps.argmax()), len(column_masks))
    left, right = column_slice.start + int(lefts[column_interval]), column_slice.start + int(rights[column_interval])
    top, bottom = row_slice.start + int(tops[row_interval]), row_slice.start + int(bottoms[row_interval])
    return left / width, top / height, right / width, bottom / height


def _get_search_area(patch_mask: NDArray[np.bool]) -> tuple[slice, slice]:
    """Return the rows and columns within `_SEARCH_RADIUS` of the centroid of `patch_mask`, shifted into the grid."""
    row_slice, column_slice = (
        slice(
            start := max(min(round(indices.mean() + 0.5) - _SEARCH_RADIUS, size - 2 * _SEARCH_RADIUS), 0),
            start + 2 * _SEARCH_RADIUS,
        )
        for indices, size in zip(np.nonzero(patch_mask), patch_mask.shape, strict=True)
    )
    return row_slice, column_slice


@cache
def _enumerate_intervals(size: int) -> tuple[Floats, Rows, Rows]:
    """Return the mask, shape (intervals, size), the start and the end of every interval of `size` patches."""
    starts, ends = np.triu_indices(size + 1, 1)
    masks = (starts[:, None] <= np.arange(size)) & (np.arange(size) < ends[:, None])
    return masks.astype(np.float32), starts, ends


@cache
def _compute_window_geometry(row_count: int, column_count: int) -> tuple[Floats, Floats]:
    """Return the area and log(width / height) of every window, shape (row intervals, column intervals)."""
    heights, widths = (
        _enumerate_intervals(row_count)[0].sum(axis=1, keepdims=True),
        _enumerate_intervals(column_count)[0].sum(axis=1),
    )
    return heights * widths, np.log(widths / heights)
