"""The `regions` and `semantic` descriptors combined into one, for the `hybrid` method. It is never stored."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Features, TextDescriptor
from lookalike.descriptors.regions.descriptor import RegionsDescriptor
from lookalike.descriptors.semantic import SemanticDescriptor
from lookalike.encoders.dinov2.encoder import DIMENSION
from lookalike.imaging.arrays import DecodedImage, Floats, normalize_in_place, to_float32

SEMANTIC_WEIGHT = 0.7
"""The fraction of a similarity that comes from `semantic`."""


def split_vectors[Scalar: np.generic](vectors: NDArray[Scalar]) -> tuple[NDArray[Scalar], NDArray[Scalar]]:
    """Return the `regions` block and the `semantic` block of hybrid `vectors`, split along the last axis."""
    return vectors[..., :DIMENSION], vectors[..., DIMENSION:]


def combine_features(regions: Features, semantic: Features) -> Features:
    """Return the features of `regions`, with the global vector of `semantic` appended to its own."""
    return replace(regions, global_vector=np.concatenate([regions.global_vector, semantic.global_vector]))


@dataclass(frozen=True, slots=True)
class HybridDescriptor(TextDescriptor):
    """A global or index vector is the concatenation of one unit vector from each descriptor."""

    regions: RegionsDescriptor
    semantic: SemanticDescriptor
    name: ClassVar[str] = "hybrid"

    def for_queries(self) -> Self:
        return replace(self, regions=self.regions.for_queries())

    def get_decode_side(self, width: int, height: int) -> int:
        return max(self.regions.get_decode_side(width, height), self.semantic.get_decode_side(width, height))

    def extract_features(self, image: DecodedImage) -> Features:
        return combine_features(self.regions.extract_features(image), self.semantic.extract_features(image))

    def encode_text(self, text: str) -> Floats:
        """Return the text's `semantic` vector, after a `regions` block of zeros."""
        return np.concatenate([np.zeros(DIMENSION, np.float32), self.semantic.encode_text(text)])

    def compute_index_vectors(self, global_vectors: NDArray[np.float16]) -> Floats:
        index_vectors = to_float32(global_vectors)
        for block in split_vectors(index_vectors):
            normalize_in_place(block)
        return index_vectors

    def compute_similarity(self, query_vector: NDArray[np.float16], global_vectors: NDArray[np.float16]) -> Floats:
        """Return the weighted mean of the two cosine similarities."""
        regions_query, semantic_query = split_vectors(query_vector)
        regions_vectors, semantic_vectors = split_vectors(global_vectors)
        regions_scores = self.regions.compute_similarity(regions_query, regions_vectors)
        semantic_scores = self.semantic.compute_similarity(semantic_query, semantic_vectors)
        return regions_scores + np.float32(SEMANTIC_WEIGHT) * (semantic_scores - regions_scores)

    def center_vectors(self, index_vectors: Floats, mean: Floats) -> Floats:
        """Normalize each block separately, because the two models' vectors differ in spread around their mean."""
        centered = np.subtract(index_vectors, mean, dtype=np.float32)
        for block, weight in zip(split_vectors(centered), (1 - SEMANTIC_WEIGHT, SEMANTIC_WEIGHT), strict=True):
            normalize_in_place(block, weight**0.5)
        return centered

    def decode_instances(self, region_vectors: NDArray[Any]) -> Floats:
        return self.regions.decode_instances(region_vectors)
