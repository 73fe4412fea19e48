"""Validation of the boxes that users give."""

import math

from lookalike.errors import InvalidError
from lookalike.models import Box

BOX_TOLERANCE = 0.02
"""The fraction of a side by which a box may exceed the image, as boxes from detectors and pointer drags do."""


def round_box(box: Box, image_width: int, image_height: int, display_name: str) -> tuple[int, int, int, int]:
    """Round `box` outward to pixels within the image. Raise InvalidError if it is empty or out of bounds."""
    if box.width <= 0 or box.height <= 0:
        raise InvalidError(
            f"The box on {display_name} is empty: its size is {box.width:g} × {box.height:g}. "
            "Give it a width and a height of at least one pixel."
        )
    spans = []
    for start, length, size in ((box.x, box.width, image_width), (box.y, box.height, image_height)):
        end, tolerance = start + length, max(BOX_TOLERANCE * size, 1)
        if not (-tolerance <= start < size and 0 < end <= size + tolerance):
            raise InvalidError(
                f"The box on {display_name} extends outside the image, which is {image_width} × {image_height} "
                "pixels. Give x, y, width and height in pixels of the upright original."
            )
        offset = max(math.floor(start), 0)
        spans.append((offset, max(min(math.ceil(end), size) - offset, 1)))
    (x, width), (y, height) = spans
    return x, y, width, height
