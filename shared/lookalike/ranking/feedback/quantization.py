"""8-bit vectors, whose cosines are bit-identical in any batch and with any BLAS."""

import numpy as np
from numpy.typing import NDArray

from lookalike.imaging.arrays import Floats

type Codes = NDArray[np.int8]

_MAX_CODE = 127
_MAX_NORM = 4000
"""Keeps every partial sum of an inner product below 2²⁴, where float32 represents integers exactly."""


def quantize_vectors(vectors: Floats) -> Codes:
    """Scale each of the unit `vectors` to the range of int8, and round it."""
    scales = _MAX_CODE / np.abs(vectors).max(axis=1, keepdims=True).clip(_MAX_CODE / _MAX_NORM)
    return np.asarray(np.rint(vectors * scales), np.int8)


def compute_code_cosines(first_codes: Codes, second_codes: Codes) -> Floats:
    """Return the cosines, shape (first codes, second codes)."""
    first = first_codes.astype(np.float32)
    # BLAS multiplies a matrix by its own transpose in half the time.
    second = first if second_codes is first_codes else second_codes.astype(np.float32)
    first_norms, second_norms = (np.sqrt(np.vecdot(vectors, vectors)).clip(1) for vectors in (first, second))
    cosines: Floats = first @ second.T
    cosines /= first_norms[:, None] * second_norms
    return cosines
