"""Chooses the inverted lists in which a query's keypoints look for their matches (multi-probe hashing)."""

from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lookalike.imaging.arrays import Floats, Rows

LONG_PREFIX_BITS = 20
"""From this length on, a match's prefix differs in two bits almost as often as in one."""
_BIT_ERROR_ODDS = (0.16, 0.05)
"""The odds that a match differs in the last bit of a prefix, and in the first."""
_COARSE_KEYPOINT_COUNT = 40
"""A crop shares mostly its first, coarse keypoints with its original. The weight has halved at this index."""


class Probes(NamedTuple):
    """Each probe's query keypoint, the bits to flip in its prefix, and its relative probability of finding a match."""

    query_indices: Rows
    flip_masks: Rows
    weights: Floats


@lru_cache(8)
def plan_probes(keypoint_count: int, prefix_bits: int, long_prefix_probe_count: int) -> Probes:
    """Return the probes of `keypoint_count` keypoints, ordered by keypoint. The arrays must not be modified.

    Each keypoint probes its own list, and each whose prefix differs in one bit. A long prefix may also differ in two
    bits, and only the `long_prefix_probe_count` probes with the highest weights remain.
    """
    is_long = prefix_bits >= LONG_PREFIX_BITS
    bit_odds = dict(
        zip((1 << bit for bit in range(prefix_bits)), np.linspace(*_BIT_ERROR_ODDS, prefix_bits).tolist(), strict=True)
    )
    odds_by_mask = {0: 1.0} | bit_odds
    if is_long:
        odds_by_mask |= {
            first | second: bit_odds[first] * bit_odds[second] for first, second in combinations(bit_odds, 2)
        }
    keypoint_weights = 1 / (np.arange(keypoint_count) + _COARSE_KEYPOINT_COUNT)
    weights = np.outer(keypoint_weights, list(odds_by_mask.values())).astype(np.float32).ravel()
    indices = np.arange(len(weights))
    if is_long and len(weights) > long_prefix_probe_count:
        indices = np.sort(np.argpartition(-weights, long_prefix_probe_count)[:long_prefix_probe_count])
    query_indices, mask_indices = np.divmod(indices, len(odds_by_mask))
    return Probes(query_indices, np.array(list(odds_by_mask))[mask_indices], weights[indices])
