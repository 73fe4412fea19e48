"""Selects the distinct frames of an animation."""

import numpy as np

from lookalike.errors import UnreadableError
from lookalike.imaging.arrays import resize_image
from lookalike.imaging.decoding.sequences import FrameSequence

_SIGNATURE_SIDE = 24
_SIGNATURE_DECODE_SIDE = 2 * _SIGNATURE_SIDE
_MIN_CELL_CHANGE = 20
"""In 8-bit levels. Dithering and compression change the mean color of a cell by less."""
_MIN_CHANGED_FRACTION = 0.02
"""Of the cells. A blinking cursor or a counter changes fewer."""
_HISTORY_LENGTH = 256


def select_distinct_frames(animation: FrameSequence, frame_count: int, max_count: int) -> list[int]:
    """Return frame 0 and each frame that differs from the selected frames before it, sampled evenly to `max_count`.

    The animation ends at a damaged frame, as it does in a browser.
    """
    frames: list[int] = []
    # A ring buffer, which bounds the comparisons for each frame.
    signatures = np.empty((_HISTORY_LENGTH, 3, _SIGNATURE_SIDE**2), np.int16)
    for frame in range(frame_count):
        try:
            pixels = animation.decode_frame(frame, _SIGNATURE_DECODE_SIDE).pixels
        except UnreadableError:
            if frame == 0:
                raise
            break
        signature = resize_image(pixels, _SIGNATURE_SIDE, _SIGNATURE_SIDE).reshape(-1, 3).T.astype(np.int16, order="C")
        is_changed = np.abs(signatures[: len(frames)] - signature).max(axis=1) >= _MIN_CELL_CHANGE
        if (is_changed.mean(axis=1) >= _MIN_CHANGED_FRACTION).all():
            signatures[len(frames) % _HISTORY_LENGTH] = signature
            frames.append(frame)
    return [frames[index] for index in np.linspace(0, len(frames) - 1, min(len(frames), max_count)).round().astype(int)]
