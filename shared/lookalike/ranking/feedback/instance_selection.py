"""Selects the regions that `regions` feedback compares.

EM-DD learns a few targets from the labeled bags. An image's pooled instance is the weighted mean of its best-matching
region for each target.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lookalike.descriptors.base import Descriptor, FeatureBatch
from lookalike.imaging.arrays import Floats, l2_normalize
from lookalike.ranking.emdd import Bags, TrainingConfig, train_emdd
from lookalike.ranking.feedback.labels import select_first_per_class
from lookalike.ranking.whitening import Whitening

_TRAINING_CONFIG = TrainingConfig(scale=1.5, start_count=12, max_rounds=3, max_evaluations=6)
_MAX_BAGS_PER_CLASS = 48
"""More bags would not change the targets, and the regression still uses every label."""
_MAX_TARGET_COUNT = 3
_MAX_TARGET_COSINE = 0.8
"""Two targets with a higher cosine are duplicates."""
_INVERSE_TEMPERATURE = 5
_CHUNK_SIZE = 1024
"""The number of regions decoded at a time, so that they fit in the CPU cache for any image size."""


@dataclass(frozen=True, slots=True)
class InstanceSelector:
    """Selects instances by `targets`, which are whitened unit vectors, best first. Their `weights` sum to 1."""

    whitening: Whitening
    targets: Floats
    weights: Floats

    @classmethod
    def from_bags(cls, bags: list[Floats], is_positive: NDArray[np.bool], whitening: Whitening) -> Self:
        """Train EM-DD on `bags`, and select up to `_MAX_TARGET_COUNT` distinct targets with the lowest loss."""
        training_indices = select_first_per_class(is_positive, _MAX_BAGS_PER_CLASS)
        stacked_bags = Bags.from_arrays([bags[index] for index in training_indices])
        targets, losses = train_emdd(
            Bags(whitening(stacked_bags.instances), stacked_bags.starts),
            is_positive[training_indices],
            _TRAINING_CONFIG,
        )
        directions, target_indices = l2_normalize(targets.points), [0]
        for index in range(1, len(directions)):
            if (
                len(target_indices) < _MAX_TARGET_COUNT
                and (directions[target_indices] @ directions[index]).max() < _MAX_TARGET_COSINE
            ):
                target_indices.append(index)
        weights = np.exp(
            -_INVERSE_TEMPERATURE * (losses[target_indices] - losses[0]) / int(is_positive[training_indices].sum())
        )
        return cls(whitening, directions[target_indices], weights / weights.sum())

    def select_best_instances(self, bags: list[Floats]) -> Floats:
        """Return each bag's best instance for each target, shape (targets, bags, dimensions)."""
        stacked_bags = Bags.from_arrays(bags)
        return stacked_bags.instances[
            stacked_bags.find_minima(-self.whitening.compute_cosines(stacked_bags.instances, self.targets))[1].T
        ]

    def pool_instances(self, best_instances: Floats) -> Floats:
        """Return the whitened weighted mean of `best_instances` over the targets, shape (bags, dimensions)."""
        return self.whitening((self.weights[:, None, None] * best_instances).sum(axis=0))

    def pool_best_instances(self, descriptor: Descriptor, features: FeatureBatch) -> Floats:
        """Return the pooled instance of each image in `features`, shape (images, dimensions)."""
        chunks = (
            features.region_vectors[start : start + _CHUNK_SIZE]
            for start in range(0, len(features.region_vectors), _CHUNK_SIZE)
        )
        cosines = np.vstack(
            [self.whitening.compute_cosines(descriptor.decode_instances(chunk), self.targets) for chunk in chunks]
        )
        best_indices = Bags(cosines, features.starts).find_minima(-cosines)[1].T
        return self.pool_instances(
            descriptor.decode_instances(features.region_vectors[best_indices.ravel()]).reshape(*best_indices.shape, -1)
        )
