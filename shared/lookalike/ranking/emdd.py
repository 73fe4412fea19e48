"""EM-DD (Zhang and Goldman 2001): finds a point that is near every positive bag and far from every negative bag.

An instance x matches a point h with probability exp(−Σ s²(x − h)²), with one scale s per dimension. The probability of
a bag is that of its best instance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lookalike.imaging.arrays import Floats, Rows
from lookalike.ranking.lbfgs import minimize_objective

_DISTANCE_EPSILON = 1e-4
"""Added to a negative bag's distance, whose loss would be infinite where it shares an instance with a positive bag."""
_MAX_START_PAIRS = 8_000_000
"""Limits the instance pairs compared to select start points, whose number is otherwise quadratic."""


@dataclass(frozen=True, slots=True)
class Bags:
    """Bag i is `instances[starts[i] : starts[i + 1]]`, and has at least one instance."""

    instances: Floats
    starts: Rows

    @classmethod
    def from_arrays(cls, bags: Sequence[Floats]) -> Self:
        """Concatenate `bags`, each of shape (instances, dimensions)."""
        return cls(np.concatenate(bags), np.cumsum([0, *map(len, bags)]))

    def find_minima(self, values: Floats) -> tuple[Floats, Rows]:
        """Return each bag's minimum of `values`, and the index of the first instance that attains it.

        `values` has one value or one row per instance. Columns are reduced independently.
        """
        minima = np.minimum.reduceat(values, self.starts[:-1])
        is_minimum = values == np.repeat(minima, np.diff(self.starts), axis=0)
        indices = np.where(is_minimum.T, np.arange(len(values)), len(values)).T
        return minima, np.minimum.reduceat(indices, self.starts[:-1])


@dataclass(frozen=True, slots=True)
class Targets:
    """Points and their scales, both of shape (targets, dimensions)."""

    points: Floats
    scales: Floats

    def __getitem__(self, index: slice | Rows) -> Self:
        return type(self)(self.points[index], self.scales[index])

    def compute_distances(self, instances: Floats) -> Floats:
        """Return Σ s²(x − h)², shape (instances, targets)."""
        squared_scales = self.scales**2
        point_norms = np.vecdot(squared_scales, self.points**2)
        distances: Floats = (
            instances**2 @ squared_scales.T - instances @ (2 * squared_scales * self.points).T + point_norms
        )
        return distances.clip(0)


@dataclass(frozen=True, slots=True)
class TrainingConfig:
    """The hyperparameters of EM-DD.

    Attributes:
        scale: The initial value of every scale.
        scale_penalty: The weight of the penalty Σ log²(s / `scale`) on learned scales, or None for fixed scales.
        start_count: The number of start points, which are the positive instances with the lowest loss.
        max_rounds: The maximum number of EM iterations.
        max_evaluations: The maximum number of loss evaluations in each M step.
    """

    scale: float = 1
    scale_penalty: float | None = None
    start_count: int = 64
    max_rounds: int = 10
    max_evaluations: int = 20


def train_emdd(bags: Bags, is_positive: NDArray[np.bool], config: TrainingConfig) -> tuple[Targets, Floats]:
    """Return one target per start point and their losses, in ascending order of loss.

    `is_positive` has one label per bag, and at least one must be true.
    """
    variables = _select_start_variables(bags, is_positive, config)
    selected_indices = np.full((len(variables), len(is_positive)), -1)
    losses = np.zeros(len(variables), variables.dtype)
    for round_index in range(config.max_rounds + 1):
        best_indices = bags.find_minima(_decode_targets(variables, config).compute_distances(bags.instances))[1].T
        is_changed = (best_indices != selected_indices).any(axis=1)
        if not is_changed.any():
            break
        selected_indices = best_indices
        instances = bags.instances[selected_indices[is_changed]]
        objective = partial(compute_loss, instances=instances, is_positive=is_positive, config=config)
        if round_index < config.max_rounds:
            variables[is_changed] = minimize_objective(objective, variables[is_changed], config.max_evaluations)
        losses[is_changed] = objective(variables[is_changed])[0]
    order = np.argsort(losses, kind="stable")
    return _decode_targets(variables[order], config), losses[order]


def compute_loss(
    variables: Floats, instances: Floats, is_positive: NDArray[np.bool], config: TrainingConfig
) -> tuple[Floats, Floats]:
    """Return the negative log likelihood of the labels for each row of `variables`, and its gradient.

    A row of `variables` is h × `scale`, followed by log(s / `scale`) if scales are learned. `instances` has shape
    (starts, bags, dimensions) and holds the selected instance of each bag.
    """
    targets = _decode_targets(variables, config)
    squared_scales = targets.scales**2
    offsets = targets.points[:, None] - instances
    squared_offsets = offsets**2
    losses, distance_gradients = _compute_label_losses(np.matvec(squared_offsets, squared_scales), is_positive)
    point_gradients = 2 / config.scale * squared_scales * np.vecmat(distance_gradients, offsets)
    if config.scale_penalty is None:
        return losses, point_gradients
    log_scales = variables[:, instances.shape[2] :]
    log_scale_gradients = (
        2 * squared_scales * np.vecmat(distance_gradients, squared_offsets) + 2 * config.scale_penalty * log_scales
    )
    return losses + config.scale_penalty * np.vecdot(log_scales, log_scales), np.hstack(
        [point_gradients, log_scale_gradients]
    )


def _compute_label_losses(distances: Floats, is_positive: NDArray[np.bool]) -> tuple[Floats, Floats]:
    """Return each start's loss and its gradient with respect to `distances`, which has shape (starts, bags)."""
    miss_probabilities = -np.expm1(-distances - _DISTANCE_EPSILON)
    return np.where(is_positive, distances, -np.log(miss_probabilities)).sum(axis=1), np.where(
        is_positive, 1, 1 - 1 / miss_probabilities
    )


def _decode_targets(variables: Floats, config: TrainingConfig) -> Targets:
    """Convert optimization `variables`, as defined in `compute_loss`, to points and scales."""
    if config.scale_penalty is None:
        return Targets(variables / config.scale, np.full_like(variables, config.scale))
    dimension = variables.shape[1] // 2
    return Targets(variables[:, :dimension] / config.scale, config.scale * np.exp(variables[:, dimension:]))


def _select_start_variables(bags: Bags, is_positive: NDArray[np.bool], config: TrainingConfig) -> Floats:
    """Return the initial variables: the `config.starts` positive instances with the lowest loss."""
    bag_sizes = np.diff(bags.starts)
    # Every positive bag contains the target, so if not all instances can be evaluated, small bags take priority.
    size_order = np.argsort(np.repeat(bag_sizes, bag_sizes), kind="stable")
    positive_indices = size_order[np.repeat(is_positive, bag_sizes)[size_order]]
    points = bags.instances[positive_indices[: max(config.start_count, _MAX_START_PAIRS // len(bags.instances))]]
    partial_distances = (-2 * points) @ bags.instances.T
    partial_distances += np.vecdot(bags.instances, bags.instances)
    minima = np.minimum.reduceat(partial_distances, bags.starts[:-1], axis=1) + np.vecdot(points, points)[:, None]
    losses, _ = _compute_label_losses(config.scale**2 * np.maximum(minima, 0), is_positive)
    points = config.scale * points[np.argsort(losses, kind="stable")[: config.start_count]]
    return points if config.scale_penalty is None else np.hstack([points, np.zeros_like(points)])
