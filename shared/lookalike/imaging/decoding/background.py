"""Selects the background on which a transparent image is flattened: white, unless that would hide the artwork."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lookalike.imaging.arrays import Pixels
from lookalike.imaging.decoding.color import ColorConverter

WHITE = (255, 255, 255)
DARK_GRAY = (64, 64, 64)
"""Black details of the artwork remain visible on it."""
_GRID_SIDE = 160
_MIN_WHITE_LUMA = 228
_MIN_WHITE_CHANNEL = 208


class BackgroundSelector:
    """Samples the full-resolution image on a fixed grid, so that the result is independent of the band height."""

    def __init__(self, size: tuple[int, int], converter: ColorConverter) -> None:
        self._step = max(1, min(math.ceil(math.sqrt(size[0] * size[1]) / _GRID_SIDE), min(size) // 16))
        self._converter = converter
        self._next_row = 0
        self._alpha_rows: list[Pixels] = []
        self._white_rows: list[NDArray[np.bool_]] = []

    def add_band(self, band: Image.Image) -> None:
        """Sample `band`. Bands must have the full width, and be added from top to bottom."""
        step, first_row = self._step, -self._next_row % self._step
        self._next_row += band.height
        if first_row < band.height:
            size = math.ceil(band.width / step), math.ceil((band.height - first_row) / step)
            coefficients = step, 0, (1 - step) / 2, 0, step, first_row + (1 - step) / 2
            rgb, alpha = self._converter.convert_band(band.transform(size, Image.Transform.AFFINE, coefficients), 1)
            is_neutral = cv2.inRange(np.asarray(rgb), (_MIN_WHITE_CHANNEL,) * 3, WHITE) > 0
            self._white_rows.append(is_neutral & (np.asarray(rgb.convert("L")) >= _MIN_WHITE_LUMA))
            self._alpha_rows.append(np.asarray(alpha or Image.new("L", size, 255)))

    def select_background(self) -> tuple[int, int, int]:
        """Return `DARK_GRAY` if the sampled artwork would be invisible on white, and otherwise `WHITE`."""
        alpha, is_white = np.concatenate(self._alpha_rows), np.concatenate(self._white_rows)
        if not alpha.any():
            return WHITE
        is_visible = alpha > alpha.max() // 2
        white_fraction = is_white[is_visible].mean()
        if white_fraction >= 0.995:
            return DARK_GRAY
        # White inside a darker outline is visible on white, and so is a screenshot with transparent corners.
        if white_fraction < 1 / 3 or is_visible.mean() > 0.8:
            return WHITE
        is_outline = is_visible & (cv2.erode(is_visible.astype(np.uint8), np.ones((3, 3), np.uint8)) == 0)
        return DARK_GRAY if is_white[is_outline].mean() > 0.5 else WHITE
