"""Renders the preview of a query file in the decoder pool."""

from functools import partial

from lookalike.domain.previews import Preview
from lookalike.imaging.decoding.previews import render_preview
from lookalike_query.search.query_images import QueryImageLoader


def create_preview(image_loader: QueryImageLoader, data: bytes, frame: int) -> Preview:
    """Return the preview of `frame` of the file `data`, under the limits that apply to a search by that file."""
    settings = image_loader.settings
    return image_loader.decoder_pool.run_in_process(
        partial(render_preview, data, frame, max_pixels=settings.max_pixels, max_frame_count=settings.max_pages)
    )
