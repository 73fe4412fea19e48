"""Exact sums of float16 vectors, from which every backend and replica derives the same mean."""

import numpy as np
from numpy.typing import NDArray

from lookalike.imaging.arrays import Floats

type VectorSum = NDArray[np.object_]
"""Python integers, which cannot overflow, in units of 1 / FIXED_POINT_SCALE."""

FIXED_POINT_SCALE = 2**24
"""Every float16 is an integer multiple of 1 / FIXED_POINT_SCALE."""
_EXACT_SUM_ROWS = 8192
"""The sum of this many float16 values is exact in the 53-bit significand of a float64."""


def sum_fixed_point(vectors: NDArray[np.float16]) -> VectorSum:
    """Return the exact sum of `vectors`, of shape (count, dimension), which is independent of their order."""
    block_sums = (
        vectors[start : start + _EXACT_SUM_ROWS].sum(axis=0, dtype=np.float64)
        for start in range(0, len(vectors), _EXACT_SUM_ROWS)
    )
    total: VectorSum = np.sum(
        [(block_sum * FIXED_POINT_SCALE).astype(np.int64).astype(np.object_) for block_sum in block_sums], 0
    )
    return total


def compute_mean(vector_sum: VectorSum, vector_count: int) -> Floats:
    """Return the mean of the `vector_count` vectors that add up to `vector_sum`, or zeros if there are none."""
    return np.asarray(vector_sum / (FIXED_POINT_SCALE * max(vector_count, 1)), np.float32)
