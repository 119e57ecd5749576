import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from srn_torch import metrics
from srn_torch.models.signs.calibration import (
    calibrate,
    find_best_threshold,
    find_quantile_threshold,
    fit_logistic,
)


@given(st.integers(0, 10_000))
def test_best_threshold_is_optimal(seed):
    rng = np.random.default_rng(seed)
    truth = np.append([1, -1], rng.choice([1, 1, -1], 30))
    score = rng.integers(0, 8, 32) + truth
    for name, best in (("macro_f1", max), ("balanced_error", min)):
        compute_metric = getattr(metrics, name)
        actual = compute_metric(truth, score > find_best_threshold(truth, score, name))
        assert actual == pytest.approx(
            best(compute_metric(truth, score > threshold) for threshold in range(-2, 10))
        )


def test_balanced_threshold_of_probabilities_is_their_mean():
    probability = np.random.default_rng(0).beta(5, 1, 2000)
    threshold = find_best_threshold(probability, probability, "balanced_error")
    assert threshold == pytest.approx(probability.mean(), abs=0.005)


def test_quantile_threshold_keeps_equal_scores_positive():
    assert (np.arange(100) <= find_quantile_threshold(np.arange(100), 0.15)).sum() == 15
    assert find_quantile_threshold(np.zeros(10), 0.15) < 0


def test_logistic_regression_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2000, 3))
    truth = np.sign(features @ [1, -2, 0] + 1 + rng.logistic(size=2000))
    weights, intercept = fit_logistic(features, truth, prior_mean=0.0, prior_std=0.5)
    reference = LogisticRegression(alpha=4, tol=1e-8).fit(features, truth)
    np.testing.assert_allclose([*weights, intercept], [*reference.coef_[0], *reference.intercept_], atol=2e-3)


def test_calibration_recovers_planted_odds_and_never_reverses_the_score():
    rng = np.random.default_rng(0)
    score = 10 * rng.normal(size=20_000) + 30
    truth = np.sign(0.2 * score - 5 + rng.logistic(size=len(score)))
    assert calibrate(truth, score, 0.15) == pytest.approx([0.2, -5], rel=0.05)
    assert 0 < calibrate(truth, -score, 0.15)[0] < 1e-6
