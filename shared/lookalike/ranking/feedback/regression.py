"""Kernel ridge regression: f(x) = Σ aᵢ k(xᵢ, x), with a target of 1 for positives and 0 for negatives.

An image dissimilar to every label also gets 0, so negatives are optional.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import expit

from lookalike.imaging.arrays import Floats
from lookalike.ranking.diffusion import build_neighbor_graph, diffuse_scores

_SIGMOID_SLOPE = 5
_SCORE_EPSILON = 1e-6
_KERNEL_GAMMA = 2.5
_MAX_NEIGHBOR_COUNT = 8
_DAMPING_FACTOR, _DIFFUSION_STEP_COUNT = 0.9, 12
_GRAPH_WEIGHT = 0.6
_SMOOTHING_WEIGHT = 0.7
_DISTILLATION_PENALTY = 0.03
_POSITIVE_SEED_SCORE = 0.6
"""The approximate prediction for an unlabeled image that is certainly relevant."""


def solve_coefficients(kernel: Floats, is_positive: NDArray[np.bool]) -> Floats:
    """Return a = (K + Λ)⁻¹y, where K is the `kernel` between the labels and y is `is_positive`."""
    return np.linalg.solve(_regularize_kernel(kernel, is_positive), is_positive).astype(np.float32)


def predict_leave_one_out(kernel: Floats, is_positive: NDArray[np.bool]) -> Floats:
    """Return the prediction of each label from the others."""
    inverse = np.linalg.inv(_regularize_kernel(kernel, is_positive))
    return np.asarray(is_positive - inverse @ is_positive / inverse.diagonal(), np.float32)


def convert_to_scores(predictions: Floats) -> Floats:
    """Map `predictions` monotonically into (0, 1), with 0.5 as a fixed point."""
    scores: Floats = expit(_SIGMOID_SLOPE * (predictions - 0.5)).clip(_SCORE_EPSILON, 1 - _SCORE_EPSILON)
    return scores


def _regularize_kernel(kernel: Floats, is_positive: NDArray[np.bool]) -> NDArray[np.float64]:
    """Return K + Λ, where K is `kernel` and Λ is the diagonal ridge penalty."""
    # The penalty is higher for positives, and for all labels while positives are few and so generalize poorly.
    return np.asarray(
        kernel + np.diag((0.12 + 0.6 / np.count_nonzero(is_positive)) * np.where(is_positive, 1, 0.4)), np.float64
    )


def convert_to_kernel(cosines: Floats) -> Floats:
    """Return exp(γ (cosine − 1)) for each of `cosines`."""
    return np.asarray(np.exp(_KERNEL_GAMMA * (cosines - 1)), np.float32)


def predict_transductive(cosines: Floats, is_positive: NDArray[np.bool]) -> Floats:
    """Predict the relevance of all nodes jointly, using their neighbor graph as well as the labels.

    `cosines` has shape (nodes, nodes), with the labels first, and its diagonal is overwritten. The kernel includes the
    inner product of the diffusions from two images. Each prediction is then smoothed toward the diffusion-weighted mean
    of the predictions.
    """
    label_count, node_count = len(is_positive), len(cosines)
    label_kernel = convert_to_kernel(cosines[:label_count])
    neighbor_count = min(math.ceil(math.sqrt(node_count) / 3), _MAX_NEIGHBOR_COUNT)
    graph = build_neighbor_graph(cosines, neighbor_count, _DAMPING_FACTOR)
    label_diffusions = diffuse_scores(graph, np.eye(node_count, label_count, dtype=np.float32), _DIFFUSION_STEP_COUNT)
    norms = np.linalg.norm(label_diffusions, axis=0)
    label_diffusions /= norms
    coefficients = solve_coefficients(
        _interpolate_linearly(label_kernel[:, :label_count], label_diffusions.T @ label_diffusions, _GRAPH_WEIGHT),
        is_positive,
    )
    # The graph is symmetric, so a second diffusion gives the inner product with every image's own diffusion.
    graph_predictions = diffuse_scores(graph, label_diffusions @ coefficients, _DIFFUSION_STEP_COUNT) / norms.mean()
    predictions = _interpolate_linearly(coefficients @ label_kernel, graph_predictions, _GRAPH_WEIGHT)
    seed_scores = predictions.clip(0, 1)
    seed_scores[:label_count] = _POSITIVE_SEED_SCORE * is_positive
    weighted_sums, weight_sums = diffuse_scores(
        graph, np.column_stack([seed_scores, np.ones_like(seed_scores)]), _DIFFUSION_STEP_COUNT
    ).T
    return _interpolate_linearly(predictions, weighted_sums / weight_sums, _SMOOTHING_WEIGHT)


class DistilledRegression:
    """A kernel ridge regression on all nodes, whose targets are the results of `predict_transductive`."""

    def __init__(self, cosines: Floats, is_positive: NDArray[np.bool]) -> None:
        self._label_count = len(is_positive)
        self._kernel = convert_to_kernel(cosines)
        self._targets = predict_transductive(cosines, is_positive).astype(np.float32)
        regularized = self._kernel.copy()
        regularized[np.diag_indices_from(regularized)] += _DISTILLATION_PENALTY
        self._factor = cholesky(regularized.T, lower=True, overwrite_a=True, check_finite=False)
        self.coefficients = np.asarray(cho_solve((self._factor, True), self._targets, check_finite=False), np.float32)

    def predict_unlabeled(self) -> Floats:
        """Return the prediction for each unlabeled node."""
        return np.asarray(np.vecdot(self._kernel[self._label_count :], self.coefficients), np.float32)

    def predict_held_out_labels(self) -> Floats:
        """Return each label's prediction from the targets of the other nodes, as for an image that arrives later."""
        unit_vectors = np.eye(len(self._targets), self._label_count, dtype=np.float32)
        inverse_diagonal = np.square(solve_triangular(self._factor, unit_vectors, lower=True)).sum(axis=0)
        labels = slice(self._label_count)
        return np.asarray(self._targets[labels] - self.coefficients[labels] / inverse_diagonal, np.float32)


def _interpolate_linearly(start: Floats, end: Floats, weight: float) -> Floats:
    return start + weight * (end - start)
