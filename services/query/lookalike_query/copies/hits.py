"""Converts a verified copy to a search result with its geometry."""

import numpy as np

from lookalike.imaging.boxes import PixelRect
from lookalike.matching.homography import UNIT_SQUARE, compute_overlap, make_rect_transform, rescale_transform
from lookalike.matching.verification import CopyMatch
from lookalike.messaging.messages import Hit
from lookalike_query.index.base import IndexedImage
from lookalike_query.search.pagination import create_hit


def describe_match(image: IndexedImage, match: CopyMatch, crop: PixelRect) -> Hit | None:
    """Return the hit for a `match` between the query image's `crop` and `image`, or None if they do not overlap."""
    x, y, width, height = crop
    sizes = (width, height), (image.width, image.height)
    overlap = compute_overlap(rescale_transform(match.matrix, (UNIT_SQUARE, UNIT_SQUARE), sizes), *sizes)
    if overlap is None:
        return None
    polygon = overlap.polygon.round(1).clip(0, sizes[1])
    start, end = np.floor(polygon.min(axis=0)).astype(int), np.ceil(polygon.max(axis=0)).astype(int)
    hit = create_hit(image, match.score, [*start.tolist(), *(end - start).tolist()])
    hit["polygon"] = [(vertex_x, vertex_y) for vertex_x, vertex_y in polygon.tolist()]
    hit["transform"] = (overlap.matrix @ make_rect_transform(UNIT_SQUARE, -x, -y, 1, 1)).tolist()
    hit["overlap"], hit["scale"] = overlap.image_fraction, overlap.scale
    hit["angle"], hit["mirrored"] = round(overlap.angle % 360, 1) % 360, overlap.mirrored
    return hit
