"""Scores images by how many of their keypoint matches with a query agree on one similarity transform."""

from dataclasses import dataclass

import numpy as np

from lookalike.imaging.arrays import Floats, Rows
from lookalike.matching.keypoint_codes import Records, compute_distances, read_codes, read_geometry
from lookalike.matching.keypoints import Complexes

MAX_DISTANCE = 11
"""The Hamming distance up to which two codes match."""
BASE_NEIGHBORS, BASE_KEYPOINT_COUNT = 16, 5_000_000
"""This many matches of each query keypoint vote, and more by the square root of a larger index's keypoint count."""
_WEIGHT_DISTANCE = 10
"""The Hamming distance at which a match's weight has fallen to 1 / e."""
_COMPARISON_WINDOW = 12
"""Each match is compared with this many following matches of its image, so that the cost is linear."""
_POSITION_TOLERANCE = 5
_MIN_SEPARATION = 6
"""Two matches at one position are one piece of evidence."""


@dataclass(frozen=True, slots=True)
class KeypointMatches:
    """Pairs of a query keypoint and a stored keypoint, with one element or record per pair."""

    query_indices: Rows
    rows: Rows
    records: Records


def select_nearest(query_indices: Rows, distances: Rows, keypoint_count: int) -> Rows:
    """Return the indices of the nearest matches of each query keypoint, in an index of `keypoint_count` keypoints.

    A larger index has more chance matches that are nearer than a true one.
    """
    neighbor_count = int(BASE_NEIGHBORS * max(keypoint_count / BASE_KEYPOINT_COUNT, 1) ** 0.5)
    keys = query_indices * (MAX_DISTANCE + 1) + distances
    # Keys of 16 bits get a radix sort.
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
    counts = np.bincount(query_indices)
    ranks = np.arange(len(order)) - np.repeat(counts.cumsum() - counts, counts)
    return order[ranks < neighbor_count]


def score_images(query: Records, matches: KeypointMatches) -> tuple[Rows, Floats]:
    """Return the distinct rows of `matches`, and the weight of each row's largest set of consistent matches."""
    distances, mirrored = compute_distances(read_codes(query)[matches.query_indices], read_codes(matches.records))
    groups = 2 * matches.rows + mirrored
    order = np.lexsort((matches.query_indices, groups))
    groups, distances, mirrored = groups[order], distances[order], mirrored[order]
    example, example_frames = (
        np.where(mirrored, values.conj(), values) for values in read_geometry(query[matches.query_indices[order]])
    )
    image, image_frames = read_geometry(matches.records[order])
    first, second = _find_consistent_pairs(groups, example, image, image_frames / example_frames)
    weights = np.exp(-np.square(distances / np.float32(_WEIGHT_DISTANCE)))
    support = weights + np.bincount(np.append(first, second), weights[np.append(second, first)], len(weights))
    rows, starts = np.unique(groups // 2, return_index=True)
    return rows, np.maximum.reduceat(support, starts).astype(np.float32)


def _find_consistent_pairs(groups: Rows, example: Complexes, image: Complexes, factors: Complexes) -> tuple[Rows, Rows]:
    """Return the pairs of matches, in one of the sorted `groups`, that fit one image = factor × example + shift."""
    pairs = [np.flatnonzero(groups[lag:] == groups[:-lag]) for lag in range(1, _COMPARISON_WINDOW + 1)]
    first, second = np.concatenate(pairs), np.concatenate([indices + lag for lag, indices in enumerate(pairs, 1)])
    has_similar_factor = np.abs(factors[first] - factors[second]) < 0.4 * np.abs(factors[first])
    first, second = first[has_similar_factor], second[has_similar_factor]
    actual = image[first] - image[second]
    errors = np.abs(actual - (factors[first] + factors[second]) / 2 * (example[first] - example[second]))
    is_consistent = (errors <= 0.2 * np.abs(actual) + _POSITION_TOLERANCE) & (np.abs(actual) > _MIN_SEPARATION)
    return first[is_consistent], second[is_consistent]
