"""Encodes and decodes the tile layout, which is stored inside an image's region vectors.

The model processes an image as one or more tiles of 14 × 14 patches. Tiles are ordered by level, coarse to fine, and
row-major within a level. The first level is a single tile, the full image. Each tile has 12 rows in the region vectors.
A row starts with a region's vector. The remaining bytes of the 12 rows, concatenated, are the tile's layout:

    8 bytes      the level's row and column counts, the image's aspect ratio, and five reserved bytes
    196 bytes    the region label of each patch
    588 bytes    the mean color of each patch, with high detail only
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookalike.encoders.dinov2.encoder import DIMENSION
from lookalike.imaging.arrays import Pixels, Rows

GRID_SIZE = 14
REGIONS_PER_TILE = 12
MAX_TILES_PER_SIDE = 255

_HEADER_SIZE = 8
_LABEL_SLICE = slice(_HEADER_SIZE, _HEADER_SIZE + GRID_SIZE * GRID_SIZE)
_ASPECT_STEPS_PER_OCTAVE = 16

type RegionVectors = NDArray[np.int8]


@dataclass(frozen=True, slots=True)
class Level:
    """The tiles of one level, stitched into one grid of patches.

    `regions` has each patch's index into the region vectors, shape (height, width). `colors` has shape (height, width,
    3), or (height, width, 0) with normal detail.
    """

    regions: Rows
    colors: Pixels


def encode_tile(
    vectors: RegionVectors, labels: Rows, colors: Pixels | None, level_shape: tuple[int, int], aspect_ratio: float
) -> RegionVectors:
    """Return one tile's 12 rows: `vectors` with the layout appended.

    `level_shape` is the level's (row count, column count), and `aspect_ratio` is the image's width / height.
    """
    header = np.zeros(_HEADER_SIZE, np.uint8)
    header[:3] = *level_shape, min(max(128 + round(_ASPECT_STEPS_PER_OCTAVE * math.log2(aspect_ratio)), 0), 255)
    layout = np.concatenate([header, labels.astype(np.uint8), *([] if colors is None else [colors])], axis=None)
    return np.hstack([vectors, layout.view(np.int8).reshape(REGIONS_PER_TILE, -1)])


def get_aspect_ratio(region_vectors: RegionVectors) -> float:
    """Return the image's width / height, accurate to 2.2%."""
    return float(
        2 ** ((int(_get_tile_layouts(region_vectors[:REGIONS_PER_TILE])[0, 2]) - 128) / _ASPECT_STEPS_PER_OCTAVE)
    )


def get_tile_labels(region_vectors: RegionVectors) -> NDArray[np.uint8]:
    """Return the region label, 0 to 11, of each patch of each tile, shape (tiles, 14, 14)."""
    return _get_tile_layouts(region_vectors)[:, _LABEL_SLICE].reshape(-1, GRID_SIZE, GRID_SIZE) % REGIONS_PER_TILE


def decode_levels(region_vectors: RegionVectors) -> Iterator[Level]:
    """Yield one image's levels, coarse to fine."""
    return (_decode_level(region_vectors, *extent) for extent in _iterate_level_extents(region_vectors))


def find_level(region_vectors: RegionVectors, region_index: int) -> Level:
    """Return the level that contains `region_vectors[region_index]`."""
    return next(
        _decode_level(region_vectors, region_slice, row_count, column_count)
        for region_slice, row_count, column_count in _iterate_level_extents(region_vectors)
        if region_index < region_slice.stop
    )


def _iterate_level_extents(region_vectors: RegionVectors) -> Iterator[tuple[slice, int, int]]:
    """Yield each level's slice of `region_vectors`, and its row and column counts in tiles."""
    start = 0
    while start < len(region_vectors):
        row_count, column_count = region_vectors[start, DIMENSION : DIMENSION + 2].view(np.uint8).tolist()
        yield slice(start, start := start + row_count * column_count * REGIONS_PER_TILE), row_count, column_count


def _decode_level(region_vectors: RegionVectors, region_slice: slice, row_count: int, column_count: int) -> Level:
    """Decode the level stored in `region_vectors[region_slice]`."""
    regions = (
        get_tile_labels(region_vectors[region_slice])
        + np.arange(region_slice.start, region_slice.stop, REGIONS_PER_TILE)[:, None, None]
    )
    colors = _get_tile_layouts(region_vectors[region_slice])[:, _LABEL_SLICE.stop :].reshape(
        row_count * column_count, GRID_SIZE, GRID_SIZE, -1
    )
    return Level(_stitch_tiles(regions, row_count, column_count), _stitch_tiles(colors, row_count, column_count))


def _get_tile_layouts(region_vectors: RegionVectors) -> NDArray[np.uint8]:
    """Return the layout bytes, one row per tile."""
    return region_vectors[:, DIMENSION:].reshape(len(region_vectors) // REGIONS_PER_TILE, -1).view(np.uint8)


def _stitch_tiles(tiles: NDArray[Any], row_count: int, column_count: int) -> NDArray[Any]:
    """Join row-major `tiles`, shape (tiles, 14, 14, ...), into one grid of patches."""
    channel_shape = tiles.shape[3:]
    return (
        tiles.reshape(row_count, column_count, GRID_SIZE, GRID_SIZE, *channel_shape)
        .swapaxes(1, 2)
        .reshape(row_count * GRID_SIZE, column_count * GRID_SIZE, *channel_shape)
    )
