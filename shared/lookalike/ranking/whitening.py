"""Partial PCA whitening of region vectors.

Their directions of highest variance are uninformative, such as position and foreground against background. Centering
the vectors and shrinking those directions leaves the components that distinguish objects.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lookalike.imaging.arrays import Floats, l2_normalize

_COMPONENT_COUNT = 20
_ITERATION_COUNT = 3
_PRIOR_SAMPLE_COUNT = 30
"""Regularizes a small sample, as if it included this many instances distributed evenly around zero."""


@dataclass(frozen=True, slots=True)
class Whitening:
    """x ↦ (I − AAᵀ)(x − mean), L2-normalized. The columns of A, `axes`, are orthogonal with norms below 1."""

    mean: Floats
    axes: Floats

    @classmethod
    def from_instances(cls, instances: Floats) -> Self:
        """Fit the transform to a sample of unit `instances`, shape (instances, dimensions)."""
        sample_count, dimension = len(instances) + _PRIOR_SAMPLE_COUNT, instances.shape[1]
        mean = instances.sum(axis=0) / sample_count
        centered = instances - mean
        # Subspace iteration: a full decomposition would take longer than the rest of the search.
        basis = np.eye(dimension, _COMPONENT_COUNT, dtype=np.float32)
        for _ in range(_ITERATION_COUNT):
            basis = np.linalg.qr(centered.T @ (centered @ basis)).Q
        projected = centered @ basis
        variances, eigenvectors = np.linalg.eigh(projected.T @ projected / sample_count)
        variance_floor = 1 / dimension
        axis_scales = np.sqrt((variances[0] + variance_floor) / (variances + variance_floor))
        return cls(mean, basis @ eigenvectors * np.sqrt(1 - axis_scales))

    def __call__(self, instances: Floats) -> Floats:
        return l2_normalize(self._shrink_axes(instances - self.mean))

    def compute_cosines(self, instances: Floats, directions: Floats) -> Floats:
        """Return `self(instances) @ directions.T` for unit `instances`, in one pass over them.

        `np.vecmat` multiplies row by row, so a result does not depend on the other instances.
        """
        columns = np.column_stack([self.mean, self.axes, self._shrink_axes(directions).T])
        products = np.vecmat(instances, columns) - self.mean @ columns
        mean_products, axis_products, direction_products = np.hsplit(products, [1, 1 + self.axes.shape[1]])
        removed_squared_norms = np.vecdot(axis_products**2, 2 - np.vecdot(self.axes.T, self.axes.T))
        squared_norms = 1 - self.mean @ self.mean - 2 * mean_products[:, 0] - removed_squared_norms
        cosines: Floats = direction_products / np.sqrt(np.maximum(squared_norms, 1e-6))[:, None]
        return cosines

    def _shrink_axes(self, vectors: Floats) -> Floats:
        return np.asarray(vectors - np.matvec(self.axes, np.vecmat(vectors, self.axes)), np.float32)
