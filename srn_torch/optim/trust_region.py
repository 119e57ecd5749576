"""Bound-constrained maximisation by quasi-Newton steps in a trust region. The paper uses EM.

scipy's L-BFGS-B cannot take the rows' outer products as its curvature. Without them it stalls on the
power laws' ridges: on one log it ended 209 nats lower.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

# From a point to the value, the gradient, and a positive semi-definite estimate of the negative Hessian.
Derivatives = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]
MAX_RADIUS = 3.0
HISTORY_SIZE = 3


class OptimResult(NamedTuple):
    point: Any  # An array here; the fitter names its coordinates.
    value: float
    steps: int
    converged: bool


def maximize_in_box(
    compute_derivatives: Derivatives,
    point: np.ndarray,
    bounds: np.ndarray,
    unit: np.ndarray,
    max_steps: int,
    tolerance: float,
    on_accept: Callable[[int, np.ndarray, float], None],
) -> OptimResult:
    """Ascend until no step of one `unit` within `bounds` ([2, coordinates]) predicts a gain of `tolerance`.

    The value never decreases. `on_accept(step, point, value)` is called for each accepted point.
    """
    value, gradient, hessian = compute_derivatives(point)
    secants: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=HISTORY_SIZE)
    radius = 1.0
    for steps in range(max_steps + 1):
        curvature = _apply_bfgs_updates(hessian, secants)
        trial, predicted_gain = _solve_subproblem(point, gradient, curvature, bounds, radius * unit)
        if predicted_gain < tolerance and (
            radius >= 1
            or radius < 1e-4
            or _solve_subproblem(point, gradient, curvature, bounds, unit)[1] < tolerance
        ):
            return OptimResult(point, value, steps, True)
        if steps == max_steps:
            break
        trial_value, trial_gradient, trial_hessian = compute_derivatives(trial)
        is_finite = np.isfinite(trial_value) and np.isfinite(trial_hessian).all()
        gain = trial_value - value if is_finite else -np.inf
        length = np.abs((trial - point) / unit).max()
        if gain > -predicted_gain:  # A large decrease gives no reliable secant pair.
            secants.append((trial - point, gradient - trial_gradient))
        if gain < 0.25 * predicted_gain:
            radius = length / (2 if gain > 0 else 4)
        elif gain > 0.6 * predicted_gain:
            radius = min(max(radius, 2 * length), MAX_RADIUS)
        if gain > 0:
            point, value, gradient, hessian = trial, trial_value, trial_gradient, trial_hessian
            on_accept(steps, point, value)
    return OptimResult(point, value, max_steps, False)


def _apply_bfgs_updates(
    curvature: np.ndarray, secants: Iterable[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """BFGS updates from the last steps, since the estimate is exact only for a correctly specified model."""
    for step, change in secants:
        expected = curvature @ step
        if step @ change > 1e-3 * (step @ expected) > 0:
            curvature = (
                curvature
                + np.outer(change, change) / (step @ change)
                - np.outer(expected, expected) / (step @ expected)
            )
    return curvature


def _solve_subproblem(
    point: np.ndarray, gradient: np.ndarray, curvature: np.ndarray, bounds: np.ndarray, radii: np.ndarray
) -> tuple[np.ndarray, float]:
    """The maximum of the quadratic model within `radii` of `point`, and its predicted gain."""
    scale = np.sqrt(curvature.diagonal().clip(min=0) + 1e-8)
    # Rounding in the updates can leave a negative eigenvalue, which would fail a Cholesky factorisation.
    eigenvalues, eigenvectors = np.linalg.eigh(curvature / np.outer(scale, scale) + np.diag(1e-8 / scale**2))
    roots = np.sqrt(eigenvalues.clip(min=0) + 1e-10)
    low, high = np.maximum(bounds[0] - point, -radii), np.minimum(bounds[1] - point, radii)
    target = eigenvectors.T @ (gradient / scale) / roots
    step = (
        lsq_linear((eigenvectors * roots).T, target, (low * scale, high * scale), method="bvls", tol=1e-12).x
        / scale
    )
    trial = point + step
    for bound in bounds:
        trial = np.where(np.abs(trial - bound) < 1e-13, bound, trial)
    return trial.clip(*bounds), float(gradient @ step - step @ curvature @ step / 2)
