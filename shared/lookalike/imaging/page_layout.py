"""Analyzes the pixels of a page or an animation frame: whether it is blank, and where its figures are."""

from dataclasses import dataclass

import cv2
import numpy as np

from lookalike.imaging.arrays import DecodedImage, Pixels
from lookalike.imaging.boxes import PixelRect

LAYOUT_DECODE_SIDE = 600
"""At this size, lines of text are still separated by paper."""
MAX_FIGURES = 12

_MARGIN_FRACTION = 0.03
_MIN_TOLERANCE, _MAX_TOLERANCE = 5, 32
"""The range of the difference from the paper's color, in 8-bit levels, up to which a pixel is paper."""
_MIN_PAPER_FRACTION = 0.5
"""Of the margin. A page with less is a full-bleed picture."""
_MIN_BLANK_LEVEL = 200
_MAX_BLANK_INK_FRACTION = 5e-4
"""More than a page number or dust, and less than a line of text."""
_CORE_SIDE_FRACTION = 0.015
"""Of the page's shorter side. A figure contains squares of this size without paper, and text does not."""
_MIN_CORE_FRACTION = 0.08
_MIN_FIGURE_SIDE_FRACTION = 0.06
_MAX_FIGURE_AREA_FRACTION = 0.9
_MIN_FIGURE_DEVIATION = 3
"""The standard deviation, in 8-bit levels, below which an area is a plain fill."""


@dataclass(frozen=True, slots=True)
class PageLayout:
    """`figures` are the pictures on a page, largest first, in pixels of the page's full size."""

    is_blank: bool
    figures: list[PixelRect]


def analyze_page(page: DecodedImage) -> PageLayout:
    """Return the layout of `page`, which is decoded at `LAYOUT_DECODE_SIDE`."""
    pixels = page.pixels
    margin_pixels = _get_margin_pixels(pixels)
    paper_color = np.median(margin_pixels, axis=0)
    margin_differences = np.abs(margin_pixels - paper_color).max(axis=1)
    tolerance = min(_MIN_TOLERANCE + 4 * float(np.median(margin_differences)), _MAX_TOLERANCE)
    if (margin_differences <= tolerance).mean() < _MIN_PAPER_FRACTION:
        return PageLayout(False, [])
    figures = _find_figures(page, _compute_ink_mask(pixels, paper_color.tolist(), tolerance))
    is_blank = (
        not figures
        and paper_color.min() >= _MIN_BLANK_LEVEL
        and _compute_ink_mask(pixels, paper_color.tolist(), _MAX_TOLERANCE).mean() / 255 < _MAX_BLANK_INK_FRACTION
    )
    return PageLayout(bool(is_blank), figures)


def _get_margin_pixels(pixels: Pixels) -> Pixels:
    """Return a sample of the pixels along the four edges, with shape (count, 3)."""
    sample = pixels[::3, ::3]
    width = max(round(min(sample.shape[:2]) * _MARGIN_FRACTION), 1)
    edges = sample[:width], sample[-width:], sample[:, :width], sample[:, -width:]
    return np.concatenate([edge.reshape(-1, 3) for edge in edges])


def _compute_ink_mask(pixels: Pixels, paper_color: list[float], tolerance: float) -> Pixels:
    """Return 255 where a channel of `pixels` differs from `paper_color` by more than `tolerance`, and 0 elsewhere."""
    lower, upper = (np.array(paper_color) + offset for offset in (-tolerance, tolerance))
    return ~np.asarray(cv2.inRange(pixels, lower, upper), np.uint8)


def _find_figures(page: DecodedImage, ink_mask: Pixels) -> list[PixelRect]:
    """Return the bounds of the large connected components of `ink_mask` that have a solid core."""
    shorter_side = min(ink_mask.shape)
    core_side = max(round(shorter_side * _CORE_SIDE_FRACTION), 3)
    core_mask = cv2.morphologyEx(ink_mask, cv2.MORPH_OPEN, np.ones((core_side, core_side), np.uint8))
    rects = cv2.connectedComponentsWithStats(ink_mask)[2][1:, :4]
    rects = rects[rects[:, 2:].min(axis=1) >= max(_MIN_FIGURE_SIDE_FRACTION * shorter_side, core_side)]
    is_covered = np.zeros(ink_mask.shape, np.bool_)
    scales = np.tile([page.width / ink_mask.shape[1], page.height / ink_mask.shape[0]], 2)
    figures: list[PixelRect] = []
    for x, y, width, height in sorted(rects.tolist(), key=lambda rect: -rect[2] * rect[3]):
        area = np.s_[y : y + height, x : x + width]
        if (
            width * height <= _MAX_FIGURE_AREA_FRACTION * ink_mask.size
            and not is_covered[area].all()
            and core_mask[area].mean() / 255 >= _MIN_CORE_FRACTION
            and cv2.meanStdDev(page.pixels[area][1:-1, 1:-1])[1].max() >= _MIN_FIGURE_DEVIATION
        ):
            is_covered[area] = True
            left, top, right, bottom = (np.array([x, y, x + width, y + height]) * scales).round().astype(int).tolist()
            figures.append((left, top, right - left, bottom - top))
            if len(figures) == MAX_FIGURES:
                break
    return figures
