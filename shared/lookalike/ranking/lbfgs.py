"""Batched L-BFGS for many independent problems.

SciPy solves one problem per call, and its call overhead exceeds the cost of these small problems. Summing them into one
objective would share the line search, so that each solution would depend on the others.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from lookalike.imaging.arrays import Floats

type Objective = Callable[[Floats], tuple[Floats, Floats]]
"""Maps points (problems, variables) to their losses (problems,) and gradients (problems, variables)."""

_HISTORY_SIZE = 5
_SUFFICIENT_DECREASE = 1e-4
_CONVERGENCE_TOLERANCE = 1e-5
_EPSILON = 1e-20


def minimize_objective(objective: Objective, points: Floats, max_evaluations: int) -> Floats:
    """Minimize `objective` from each row of `points` in at most `max_evaluations` steps. No loss increases."""
    losses, gradients = objective(points)
    history: deque[tuple[Floats, Floats, Floats]] = deque(maxlen=_HISTORY_SIZE)
    inverse_hessian_scales = 0.3 / np.maximum(np.linalg.norm(gradients, axis=1), 0.3)
    step_sizes = np.ones_like(losses)
    for _ in range(max_evaluations):
        steps = -step_sizes[:, None] * _apply_inverse_hessian(gradients, history, inverse_hessian_scales)
        expected_changes = np.vecdot(steps, gradients)
        is_active = expected_changes < -_CONVERGENCE_TOLERANCE * (1 + losses)
        if not is_active.any():
            break
        # A step that overflows fails the sufficient decrease test, like any other step that is too long.
        with np.errstate(over="ignore", invalid="ignore"):
            new_losses, new_gradients = objective(points + steps)
        is_accepted = is_active & (new_losses <= losses + _SUFFICIENT_DECREASE * expected_changes)
        steps[~is_accepted] = 0
        gradient_changes = np.where(is_accepted[:, None], new_gradients - gradients, 0)
        curvatures = np.vecdot(steps, gradient_changes)
        is_convex = curvatures > _EPSILON
        history.append((steps, gradient_changes, is_convex / np.maximum(curvatures, _EPSILON)))
        inverse_hessian_scales = np.where(
            is_convex,
            curvatures / np.maximum(np.vecdot(gradient_changes, gradient_changes), _EPSILON),
            inverse_hessian_scales,
        )
        points, gradients = points + steps, gradients + gradient_changes
        losses = np.where(is_accepted, new_losses, losses)
        step_sizes = np.where(is_accepted, 1, np.where(is_active, step_sizes / 4, 0))
    return points


def _apply_inverse_hessian(
    gradients: Floats, history: deque[tuple[Floats, Floats, Floats]], inverse_hessian_scales: Floats
) -> Floats:
    """Multiply `gradients` by the estimated inverse Hessians, using the two-loop recursion."""
    directions = gradients.copy()
    alphas = []
    for step, gradient_change, rho in reversed(history):
        alphas.append(rho * np.vecdot(step, directions))
        directions -= alphas[-1][:, None] * gradient_change
    directions *= inverse_hessian_scales[:, None]
    for step, gradient_change, rho in history:
        directions += (alphas.pop() - rho * np.vecdot(gradient_change, directions))[:, None] * step
    return directions
