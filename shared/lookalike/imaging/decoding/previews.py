"""Renders a file of any supported format as a JPEG that a browser can show."""

from functools import partial

from lookalike.domain.previews import Preview
from lookalike.imaging.decoding.decoder import encode_thumbnail, get_thumbnail_side
from lookalike.imaging.decoding.sequences import open_sequence

PREVIEW_SIDE = 1600


def render_preview(data: bytes, frame: int, *, max_pixels: int, max_frame_count: int) -> Preview:
    """Return the preview of `frame` of the file `data`. Its longer side is at most `PREVIEW_SIDE` pixels."""
    with open_sequence(data, max_pixels) as sequence:
        image = sequence.decode_frame(frame, partial(get_thumbnail_side, max_side=PREVIEW_SIDE))
        frame_count = min(sequence.count_frames(max_frame_count), max_frame_count)
    return Preview(encode_thumbnail(image, PREVIEW_SIDE), image.width, image.height, frame_count)
