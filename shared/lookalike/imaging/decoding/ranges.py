"""Selects the sample values that are displayed as black and as white, for samples of more than 8 bits."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookalike.imaging.arrays import Pixels

type SampleRange = tuple[float, float]
"""The values of black and of white."""

SENSOR_LIMIT = 2**14
"""A 16-bit image whose samples stay below this is assumed to hold a sensor's 10, 12 or 14 bits."""
_MAX_PERCENTILE_PIXELS = 250_000
_PERCENTILES = (0.5, 99.5)


def select_gray_range(bands: Iterable[NDArray[Any]], is_float: bool) -> SampleRange:
    """Select the range of a single channel from its finite extrema."""
    low, high = np.inf, -np.inf
    for values in bands:
        if (finite := values[np.isfinite(values)]).size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    return _match_nominal_range(low, high, is_float)


def select_sample_range(samples: NDArray[Any], is_rgb: bool, nodata: float = math.nan) -> SampleRange:
    """Select one range for all channels of `samples`, which has shape (height, width, channels).

    `is_rgb` is false for measurement bands. Samples that equal `nodata` are ignored.
    """
    height, width, channel_count = samples.shape
    is_float = samples.dtype.kind == "f"
    if channel_count == 1:
        bands = (samples[top : top + 256] for top in range(0, height, 256))
        return select_gray_range((band[band != np.float64(nodata)] for band in bands), is_float)
    step = 1 + math.isqrt(height * width // _MAX_PERCENTILE_PIXELS)
    if is_rgb and samples.dtype.kind == "u":
        maximum = int(samples.max())
        # 8-bit values that were scaled to 16 bits are multiples of 257, however dark the image is.
        is_scaled = maximum > 255 and not (samples[::step, ::step] % 257).any()
        is_full_range = maximum <= 65535 and (maximum >= SENSOR_LIMIT or is_scaled)
        return 0, 65535 if is_full_range else 2 ** max(8, maximum.bit_length()) - 1
    values = samples[::step, ::step].astype(np.float64)
    values = values[np.isfinite(values) & (values != nodata)]
    if not values.size:
        return 0, 1
    low, high = np.percentile(values, _PERCENTILES)
    if low == high:
        low, high = values.min(), values.max()
    return _match_nominal_range(float(low), float(high), is_float)


def quantize_samples(samples: NDArray[Any], black: float, white: float) -> Pixels:
    """Map `black` to 0 and `white` to 255. `black` may be the larger value. NaN maps to 0."""
    if samples.dtype == np.uint8 and (black, white) == (0, 255):
        return samples
    values = np.nan_to_num(samples.astype(np.float64), copy=False, nan=black)
    values.clip(min(black, white), max(black, white), out=values)
    values -= black
    values *= 255 / (white - black)
    return np.rint(values, out=values).astype(np.uint8)


def _match_nominal_range(low: float, high: float, is_float: bool) -> SampleRange:
    """Return a conventional range if values from `low` to `high` fill enough of it, and otherwise their own range."""
    candidates = [(0.25, 1), (64, 255), (SENSOR_LIMIT, 65535)] if is_float else [(SENSOR_LIMIT, 65535)]
    for minimum_high, white in candidates:
        if high <= white and (low >= high or (low >= 0 and high >= minimum_high)):
            return 0, white
    return low, high if high > low else low + abs(low)
