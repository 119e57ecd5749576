"""Decision thresholds, Platt scaling, and Bayesian logistic regression."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_ndtr, logit

from srn_torch import metrics

_COST_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "macro_f1": lambda confusion: -metrics.compute_macro_f1(confusion),
    "balanced_error": metrics.compute_balanced_error,
}
# The spike-and-slab prior of the slope: the slab's probability, and its standard deviation in log odds per
# standard deviation of the score.
_SLAB_PROBABILITY, _SLOPE_STD = 0.25, 2.0
_INTERCEPT_STD = 1.5
_MAX_NEWTON_STEPS = 50


def find_best_threshold(labels: np.ndarray, scores: np.ndarray, metric: str) -> float:
    """Search all thresholds between distinct `scores` for the best value of `metric`.

    `labels` are signs, or probabilities of a positive sign.
    """
    (levels, inverse), positive = np.unique(scores, return_inverse=True), labels.clip(0, 1)
    counts = [np.bincount(inverse, weights) for weights in (1 - positive, positive)]
    below = np.pad(np.cumsum(counts, axis=1), [(0, 0), (1, 0)]).T  # [thresholds, true class]
    costs = _COST_FUNCTIONS[metric](np.stack([below, below[-1] - below], axis=-1))
    return float(_list_thresholds(levels)[costs.argmin()])


def find_quantile_threshold(scores: np.ndarray, quantile: float) -> float:
    """Return the threshold closest to this `quantile` of `scores` that does not split equal scores."""
    levels, counts = np.unique(scores, return_counts=True)
    fractions = np.append(0, counts.cumsum()) / len(scores)
    return float(_list_thresholds(levels)[np.abs(fractions - quantile).argmin()])


def calibrate(
    labels: np.ndarray, scores: np.ndarray, negative_share: float, min_std: float = 0.0
) -> list[float]:
    """Fit the slope and intercept that map scores to log odds (Platt scaling).

    The slope is the posterior mean under a prior that is 0 with probability 0.75 and otherwise positive, so
    it stays near 0 unless the labels show that the scores are informative.

    Args:
        labels, scores: Of validation links.
        negative_share: The prior fraction of negative links.
        min_std: The standard deviation of all links' scores, which a small sample can underestimate.
    """
    mean, std = scores.mean(), max(scores.std(), min_std) or 1.0
    inputs, intercept_prior = (scores[:, None] - mean) / std, (-logit(negative_share), _INTERCEPT_STD)
    (mode,), intercept = fit_logistic(inputs, labels, 0.0, _SLOPE_STD, intercept_prior)
    design, probability = np.column_stack([inputs, np.ones(len(scores))]), expit(mode * inputs + intercept)
    hessian = design.T @ (design * probability * (1 - probability))
    error = np.sqrt(np.linalg.inv(hessian + np.diag([_SLOPE_STD**-2, _INTERCEPT_STD**-2]))[0, 0])
    # The posterior is a normal truncated at 0. Its density there over the prior's is the Bayes factor.
    log_density = -((mode / error) ** 2) / 2 - log_ndtr(mode / error) - np.log(error)
    slab_probability = expit(logit(_SLAB_PROBABILITY) + np.log(2 / _SLOPE_STD) - log_density)
    slope = slab_probability * (mode + error**2 * np.exp(log_density) / np.sqrt(2 * np.pi))
    _, intercept = fit_logistic(inputs, labels, slope, 1e-4, intercept_prior)
    return [float(slope / std), float(intercept - slope * mean / std)]


def fit_logistic(
    features: np.ndarray,
    labels: np.ndarray,
    prior_mean: ArrayLike,
    prior_std: ArrayLike,
    intercept_prior: tuple[float, float] = (0.0, 4.0),
) -> tuple[np.ndarray, float]:
    """Return the MAP weights and intercept of a logistic regression, by Newton's method.

    Args:
        features: [samples, weights].
        labels: [samples], positive or not.
        prior_mean, prior_std: Of each weight's normal prior, or one value for all.
        intercept_prior: The mean and standard deviation of the intercept's prior.
    """
    design = np.column_stack([features, np.ones(len(features))])
    mean = np.append(np.broadcast_to(prior_mean, features.shape[1]), intercept_prior[0])
    precision = np.append(np.broadcast_to(prior_std, features.shape[1]), intercept_prior[1]) ** -2.0
    sign = np.where(labels > 0, 1.0, -1.0)

    def compute_loss(weights: np.ndarray) -> float:
        return np.logaddexp(0, -sign * (design @ weights)).sum() + precision @ (weights - mean) ** 2 / 2

    weights = np.zeros_like(mean)
    for _ in range(_MAX_NEWTON_STEPS):
        residual = np.exp(-np.logaddexp(0, sign * (design @ weights)))
        gradient = precision * (weights - mean) - (sign * residual) @ design
        scaled = design * np.sqrt(residual * (1 - residual))[:, None]
        step, loss = np.linalg.solve(scaled.T @ scaled + np.diag(precision), gradient), compute_loss(weights)
        while compute_loss(weights - step) > loss:
            step /= 2
        weights = weights - step
        if gradient @ step < 1e-3:
            break
    return weights[:-1], float(weights[-1])


def _list_thresholds(levels: np.ndarray) -> np.ndarray:
    return np.concatenate([[-np.inf], (levels[1:] + levels[:-1]) / 2, [np.inf]])
