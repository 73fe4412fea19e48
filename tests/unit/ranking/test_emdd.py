"""EM-DD and its batched L-BFGS optimizer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, rosen, rosen_der

from lookalike.ranking.emdd import Bags, Targets, TrainingConfig, compute_loss, train_emdd
from lookalike.ranking.lbfgs import minimize_objective

PROPERTY_SETTINGS = settings(max_examples=30, derandomize=True, deadline=None, database=None)
SEEDS = st.integers(0, 2**32 - 1)
TRUE_TARGET = np.float32([2, -2, 1, 0, 0, 0])


def create_labeled_bags(seed, relevant_dimensions=6, bag_count=40):
    """Return bags of 1 to 8 instances, and their labels.

    Every second bag is positive: one instance is near `TRUE_TARGET` in the first `relevant_dimensions`.
    """
    rng = np.random.default_rng(seed)
    bags = [rng.normal(0, 2, (rng.integers(1, 9), 6)).astype(np.float32) for _ in range(bag_count)]
    for bag in bags[::2]:
        bag[rng.integers(len(bag)), :relevant_dimensions] = rng.normal(TRUE_TARGET[:relevant_dimensions], 0.1)
    return Bags.from_arrays(bags), np.arange(bag_count) % 2 == 0


@PROPERTY_SETTINGS
@given(SEEDS, st.sampled_from([None, 0, 0.7]), st.floats(0.3, 2))
def test_loss_gradients_match_finite_differences(seed, scale_penalty, scale):
    rng = np.random.default_rng(seed)
    config = TrainingConfig(scale, scale_penalty)
    instances, is_positive = rng.normal(0, 0.4, (3, 7, 4)), rng.random(7) < 0.5
    variables = rng.normal(0, 0.4, (3, 4 if scale_penalty is None else 8))

    def compute_total_loss(flat_variables):
        return compute_loss(flat_variables.reshape(3, -1), instances, is_positive, config)[0].sum()

    gradients = compute_loss(variables, instances, is_positive, config)[1]
    np.testing.assert_allclose(
        gradients.ravel(), approx_fprime(variables.ravel(), compute_total_loss), rtol=1e-3, atol=1e-4
    )


def test_loss_is_negative_log_diverse_density():
    instances = np.array([[[1.0, 0.0], [0.0, 2.0]]])
    losses, _ = compute_loss(np.zeros((1, 2)), instances, np.array([True, False]), TrainingConfig())
    assert losses[0] == pytest.approx(-np.log(np.exp(-1) * (1 - np.exp(-4))), abs=1e-5)


@PROPERTY_SETTINGS
@given(SEEDS)
def test_find_minima_returns_nearest_instance_for_any_bag_size(seed):
    bags, _ = create_labeled_bags(seed, bag_count=5)
    rng = np.random.default_rng(seed)
    targets = Targets(rng.normal(size=(3, 6)), rng.random((3, 6)))
    minima, nearest_indices = bags.find_minima(targets.compute_distances(bags.instances))
    for bag, target in np.ndindex(5, 3):
        instances = bags.instances[bags.starts[bag] : bags.starts[bag + 1]]
        expected_distances = ((targets.scales[target] * (instances - targets.points[target])) ** 2).sum(axis=1)
        assert minima[bag, target] == pytest.approx(expected_distances.min(), abs=1e-4)
        assert nearest_indices[bag, target] == bags.starts[bag] + expected_distances.argmin()


@pytest.mark.parametrize("seed", range(3))
def test_train_emdd_recovers_target_shared_by_positive_bags(seed):
    targets, losses = train_emdd(*create_labeled_bags(seed), TrainingConfig())
    np.testing.assert_allclose(targets.points[0], TRUE_TARGET, atol=0.1)
    assert (targets.scales == 1).all()
    assert (np.diff(losses) >= 0).all()


def test_learned_scales_suppress_irrelevant_dimensions_and_classify_test_bags():
    target = train_emdd(
        *create_labeled_bags(0, relevant_dimensions=3, bag_count=80), TrainingConfig(0.3, scale_penalty=0.05)
    )[0][:1]
    assert target.scales[0, :3].min() > 10 * target.scales[0, 3:].max()
    test_bags, is_positive = create_labeled_bags(1, relevant_dimensions=3, bag_count=200)
    matches = np.exp(-test_bags.find_minima(target.compute_distances(test_bags.instances))[0][:, 0]) > 0.5
    assert (matches == is_positive).mean() > 0.95


@pytest.mark.parametrize("scale_penalty", [None, 0.1])
def test_train_emdd_is_finite_for_contradictory_labels(scale_penalty):
    bag = np.float32([[1, 2]])
    targets, losses = train_emdd(
        Bags.from_arrays([bag, bag]), np.array([True, False]), TrainingConfig(1, scale_penalty)
    )
    assert np.isfinite([*losses, *targets.points[0], *targets.scales[0]]).all()


def test_minimize_objective_solves_batched_problems_independently():
    def compute_rosenbrock(points):
        return rosen(points.T), rosen_der(points.T).T

    starts = np.array([[0.0, 0.0], [1.0, 1.0], [2.0, 3.0]])
    batch_solutions = minimize_objective(compute_rosenbrock, starts, 200)
    np.testing.assert_allclose(batch_solutions, 1, atol=0.02)
    np.testing.assert_array_equal(
        batch_solutions, [minimize_objective(compute_rosenbrock, start[None], 200)[0] for start in starts]
    )
