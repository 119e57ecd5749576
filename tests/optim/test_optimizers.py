"""Both second-order optimisers reach scipy's optimum of a small problem."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize, rosen
from scipy.special import expit
from torch import nn

from srn_torch.optim.quasi_newton import QuasiNewton
from srn_torch.optim.trust_region import _solve_subproblem, maximize_in_box
from srn_torch.training.loop import train


def build_logistic_problem(seed):
    """A ridge logistic regression whose features differ in scale by a factor of 100."""
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(200, 5)) * np.logspace(-1, 1, 5)
    labels = random.random(200) < expit(inputs @ random.normal(size=5) / 3)

    def compute_derivatives(weights):
        logits = inputs @ weights
        row_gradients = (labels - expit(logits))[:, None] * inputs
        value = labels @ logits - np.logaddexp(0, logits).sum() - weights @ weights / 2
        return value, row_gradients.sum(0) - weights, row_gradients.T @ row_gradients + np.eye(5)

    return inputs, labels, compute_derivatives


def minimize_with_scipy(compute_derivatives, bounds=None):
    def negate(weights):
        value, gradient, _ = compute_derivatives(weights)
        return -value, -gradient

    return minimize(negate, np.zeros(5), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-14)


@pytest.mark.parametrize("seed", range(3))
def test_quasi_newton_matches_scipy_on_logistic_regression(seed):
    inputs, labels, compute_derivatives = build_logistic_problem(seed)
    inputs, labels = torch.tensor(inputs), torch.tensor(labels).double()
    module = nn.ParameterList([torch.zeros(5).double()])

    def compute_loss(module):
        data = nn.functional.binary_cross_entropy_with_logits(inputs @ module[0], labels, reduction="sum")
        return {"data": data, "penalty": module[0] @ module[0] / 2}

    optimizer = QuasiNewton(module, lambda name, weight: inputs.square().sum(0) / 4 + 1)
    result = train(module, compute_loss, optimizer, steps=100, validation_interval=1)
    expected = minimize_with_scipy(compute_derivatives)
    assert result.steps < 30
    assert sum(compute_loss(module).values()).item() == pytest.approx(expected.fun, rel=1e-5)
    np.testing.assert_allclose(module[0].detach(), expected.x, atol=0.02)


def test_quasi_newton_matches_scipy_on_a_nonconvex_loss():
    module = nn.ParameterList([torch.tensor([-1.2, 1.0]).double()])

    def compute_loss(module):
        x, y = module[0]
        return {"rosenbrock": 100 * (y - x**2) ** 2 + (1 - x) ** 2}

    train(
        module,
        compute_loss,
        QuasiNewton(module, lambda name, weight: torch.full_like(weight, 200)),
        steps=500,
    )
    np.testing.assert_allclose(module[0].detach(), minimize(rosen, [-1.2, 1.0]).x, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("limit", [0.1, 10.0])
def test_trust_region_matches_scipy_with_active_and_inactive_bounds(seed, limit):
    *_, compute_derivatives = build_logistic_problem(seed)
    bounds, values = np.tile([[-limit], [limit]], 5), []
    result = maximize_in_box(
        compute_derivatives, np.zeros(5), bounds, np.ones(5), 100, 1e-10, lambda *step: values.append(step[2])
    )
    assert result.converged
    assert values == sorted(values)
    np.testing.assert_allclose(result.point, minimize_with_scipy(compute_derivatives, bounds.T).x, atol=1e-4)


def test_indefinite_curvature_still_gives_an_ascent_step():
    bounds, curvature = np.array([[-1.0, -1], [1, 1]]), np.array([[1, 1 + 1e-6], [1 + 1e-6, 1]])
    point, predicted_gain = _solve_subproblem(np.zeros(2), np.array([0.5, 0]), curvature, bounds, np.ones(2))
    assert min(point[0], predicted_gain) > 0
