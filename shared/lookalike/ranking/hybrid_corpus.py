"""The corpora of `regions` and `semantic` combined into the corpus of the hybrid descriptor."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import FeatureBatch
from lookalike.descriptors.hybrid import split_vectors
from lookalike.imaging.arrays import Floats, Rows, l2_normalize
from lookalike.ranking.candidate_tiers import deduplicate_rows, interleave_rows
from lookalike.ranking.corpus import Corpus


@dataclass(frozen=True)
class HybridCorpus:
    """A `Corpus` over two corpora that have the same rows. Each keeps its own index."""

    regions: Corpus
    semantic: Corpus

    @property
    def size(self) -> int:
        return self.regions.size

    @cached_property
    def mean(self) -> Floats:
        return np.concatenate([self.regions.mean, self.semantic.mean])

    def find_nearest(self, vector: Floats, count: int) -> Rows:
        """Interleave the nearest rows of each index, up to half of `count` from `regions`, which has the lower weight.

        A block of zeros, as in a text's vector, is not looked up.
        """
        regions_vector, semantic_vector = split_vectors(vector)
        semantic_rows = self.semantic.find_nearest(l2_normalize(semantic_vector), count)
        if len(semantic_rows) < count or not regions_vector.any():
            return semantic_rows
        regions_rows = self.regions.find_nearest(l2_normalize(regions_vector), count // 2)
        interleaved_rows = interleave_rows([semantic_rows[: len(regions_rows)], regions_rows], count)
        return deduplicate_rows(np.concatenate([interleaved_rows, semantic_rows]), count)

    def find_nearest_regions(self, instance: Floats, count: int) -> Rows:
        return self.regions.find_nearest_regions(instance, count)

    def get_global_vectors(self, rows: Rows) -> NDArray[np.float16]:
        return np.hstack([self.regions.get_global_vectors(rows), self.semantic.get_global_vectors(rows)])

    def get_features(self, rows: Rows) -> FeatureBatch:
        features = self.regions.get_features(rows)
        global_vectors = np.hstack([features.global_vectors, self.semantic.get_global_vectors(rows)])
        return replace(features, global_vectors=global_vectors)
