"""The `regions` descriptor: a DINOv2 global vector, and region vectors from clusters of patch tokens."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor, Features, compute_cosine_similarity
from lookalike.descriptors.regions.layout import GRID_SIZE, MAX_TILES_PER_SIDE, encode_tile
from lookalike.descriptors.regions.pooling import pool_global_vector, pool_regions, resize_patch_grid
from lookalike.encoders.base import EncoderProvider
from lookalike.encoders.dinov2.encoder import DIMENSION, PATCH_SIZE, Dinov2Encoder
from lookalike.imaging.arrays import DecodedImage, Floats, l2_normalize, resize_image

INPUT_SIDE = GRID_SIZE * PATCH_SIZE
LEVEL_RATIO = 3
HYBRID_INPUT_SIDE = 10 * PATCH_SIZE
"""Takes half the time of `INPUT_SIDE`. It suffices where `semantic` has the larger share of the default ranking."""


@dataclass(frozen=True, slots=True)
class RegionsDescriptor(Descriptor):
    """The full image, resized to 196 × 196, gives a unit global vector of 384 dimensions and 12 regions.

    With `tile_side`, in pixels of the original, each tile of about that size adds 12 regions, as does each tile of 3
    times, 9 times that size and so on. Tiles are enlarged if a level would have more than `most_tiles`. Generations
    store the field names. `layout.py` defines the format of the region vectors.

    The model sees each tile at `input_side` pixels, and its patch tokens are interpolated to the grid of 14 × 14.
    """

    encoders: EncoderProvider
    tile_side: int | None = None
    most_tiles: int = 400
    input_side: int = INPUT_SIDE
    name: ClassVar[str] = "regions"

    @property
    def model_id(self) -> str:
        return "dinov2-small"

    @classmethod
    def get_default_parameters(cls, detail: str) -> dict[str, Any]:
        return {"tile_side": 2 * INPUT_SIDE, "most_tiles": 400} if detail == "high" else {}

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any], encoders: EncoderProvider) -> Self:
        return cls(encoders, **parameters)

    def for_queries(self) -> Self:
        """Return a variant with the same full-image features and no tiles, which only stored images need."""
        return replace(self, most_tiles=1)

    def compute_tilings(self, width: int, height: int) -> list[tuple[int, int]]:
        """Return the (row count, column count) of the tiles in each level, coarse to fine."""
        shapes = {(1, 1)}
        if self.tile_side and self.most_tiles > 1:
            max_tiles_per_side = min(self.most_tiles, MAX_TILES_PER_SIDE)
            side = max(
                self.tile_side, math.sqrt(width * height / self.most_tiles), max(width, height) / max_tiles_per_side
            )
            while side < max(width, height):
                shapes.add((max(1, round(height / side)), max(1, round(width / side))))
                side *= LEVEL_RATIO
        return sorted(shapes)

    def get_decode_side(self, width: int, height: int) -> int:
        row_count, column_count = self.compute_tilings(width, height)[-1]
        return math.ceil(INPUT_SIDE * min(width, height) * max(row_count / height, column_count / width))

    def extract_features(self, image: DecodedImage) -> Features:
        """Encode every tile of every level. The global vector is that of the first level, the full image."""
        encoder = cast("Dinov2Encoder", self.encoders.get_image_encoder(self.model_id))
        side, tile_vectors, region_vectors, boxes = self.input_side, [], [], []
        for row_count, column_count in self.compute_tilings(image.width, image.height):
            pixels = resize_image(image.pixels, column_count * side, row_count * side)
            for row, column in np.ndindex(row_count, column_count):
                tile = pixels[row * side : (row + 1) * side, column * side : (column + 1) * side]
                class_token, patches = encoder.encode_tokens(tile)
                patches = l2_normalize(resize_patch_grid(patches).reshape(-1, DIMENSION))
                vectors, labels, tile_boxes = pool_regions(patches)
                colors = resize_image(tile, GRID_SIZE, GRID_SIZE) if self.tile_side else None
                tile_vectors.append(pool_global_vector(class_token, patches))
                region_vectors.append(
                    encode_tile(vectors, labels, colors, (row_count, column_count), image.width / image.height)
                )
                boxes.append((tile_boxes + np.tile([column, row], 2)) / np.tile([column_count, row_count], 2))
        return Features(
            tile_vectors[0].astype(np.float16), np.concatenate(region_vectors), np.vstack(boxes).astype(np.float16)
        )

    def compute_index_vectors(self, global_vectors: NDArray[np.float16]) -> Floats:
        return l2_normalize(global_vectors)

    def compute_similarity(self, query_vector: NDArray[np.float16], global_vectors: NDArray[np.float16]) -> Floats:
        return compute_cosine_similarity(query_vector, global_vectors)

    def decode_instances(self, region_vectors: NDArray[Any]) -> Floats:
        return l2_normalize(region_vectors[:, :DIMENSION])
