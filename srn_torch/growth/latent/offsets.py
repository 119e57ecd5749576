"""Rating offsets: P(level) is proportional to exp(logit[level] + (user offset + item offset) * value)."""

from typing import NamedTuple

import numpy as np

from srn_torch.growth.actions import ActionLog
from srn_torch.growth.latent.classes import softmax

NEWTON_STEPS, QUADRATURE_POINTS = 40, 21
OFFSET_GRID = np.linspace(-10, 10, 2001)


class OffsetPrior(NamedTuple):
    logits: np.ndarray  # By level.
    values: np.ndarray  # The levels, standardised.
    stds: np.ndarray  # Of the users' and the items' offsets, which are normal with mean 0.

    def compute_probabilities(self, offset_sums: np.ndarray) -> np.ndarray:
        return softmax(self.logits + offset_sums[:, None] * self.values)

    def compute_moments(self, offset_sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of each rating's standardised value, from a lookup table."""
        probabilities, index = self.compute_probabilities(OFFSET_GRID), _find_grid_indices(offset_sums)
        mean = probabilities @ self.values
        return mean[index], (probabilities @ self.values**2 - mean**2).clip(min=0)[index]


class Offsets(NamedTuple):
    prior: OffsetPrior
    means: list[np.ndarray]  # The posterior means of users and of items.
    leave_one_out_sums: np.ndarray  # By rating: the sum of both offsets, estimated without that rating.


def infer_offsets(log: ActionLog) -> Offsets:
    """Fit the offsets by diagonal Newton steps, and their variances by empirical Bayes."""
    *nodes, action = log.get_ratings()
    level, sizes = log.level[action], (len(log.users), len(log.items))
    level_counts = np.bincount(level, minlength=len(log.levels)) + 1
    centered = log.levels - np.average(log.levels, weights=level_counts)
    values = centered / (np.sqrt(np.average(centered**2, weights=level_counts)) or 1)
    prior = OffsetPrior(np.log(level_counts), values, np.full(2, 0.5))
    means, variances = [np.zeros(size) for size in sizes], [np.zeros(size) for size in sizes]
    sums = np.zeros(len(level))
    for _ in range(NEWTON_STEPS if len(level) and len(values) > 1 else 0):
        for side, node in enumerate(nodes):
            mean, variance = prior.compute_moments(sums)
            precision = prior.stds[side] ** -2
            variances[side] = 1 / (np.bincount(node, variance, sizes[side]) + precision)
            gradient = np.bincount(node, values[level] - mean, sizes[side]) - precision * means[side]
            means[side] += (gradient * variances[side]).clip(-1, 1)
            # MacKay's update: the sum of squares over the effective number of parameters.
            effective_count = (1 - precision * variances[side]).sum()
            prior.stds[side] = np.sqrt(means[side] @ means[side] / (effective_count + 1e-9)).clip(1e-3, 3)
            sums = means[0][nodes[0]] + means[1][nodes[1]]
        histogram = np.bincount(_find_grid_indices(sums), minlength=len(OFFSET_GRID))
        prior.logits[:] += np.log(level_counts / (histogram @ prior.compute_probabilities(OFFSET_GRID) + 1))
    mean, variance = prior.compute_moments(sums)
    for node, node_variances in zip(nodes, variances, strict=True):
        sums -= (
            (values[level] - mean)
            * node_variances[node]
            / (1 - variance * node_variances[node]).clip(min=0.1)
        )
    # Sampled offsets do not depend on fitness, so their distribution must be that of a random rating's nodes.
    for side, node in enumerate(nodes if len(level) else ()):
        center = means[side][node].mean()
        means[side] -= center
        prior.logits[:] += center * values
        sums -= center
        prior.stds[side] = np.sqrt(np.mean(means[side][node] ** 2 + variances[side][node])).clip(min=1e-3)
    return Offsets(prior, means, sums)


def match_offset_moments(log: ActionLog, prior: OffsetPrior) -> OffsetPrior:
    """Return the prior whose draws have `log`'s level frequencies and covariances within users and items.

    The logits of `prior` are fitted to posterior means, which are less dispersed than drawn offsets.
    """
    *nodes, action = log.get_ratings()
    if not len(action) or len(prior.values) == 1:
        return prior
    level, prior = log.level[action], prior._replace(logits=prior.logits.copy(), stds=prior.stds.copy())
    level_counts = np.bincount(level, minlength=len(prior.values)) + 1
    covariances = np.array([_compute_covariance(node, prior.values[level]) for node in nodes]).clip(min=0)
    points, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_POINTS)
    weights /= weights.sum()
    for _ in range(NEWTON_STEPS):
        sums = np.add.outer(*np.outer(prior.stds, points))
        probabilities = prior.compute_probabilities(sums.ravel()).reshape(*sums.shape, -1)
        frequencies = weights @ (weights @ probabilities)
        means = (probabilities - frequencies) @ prior.values
        sampled = np.array([means @ weights, weights @ means]) ** 2 @ weights
        prior.logits[:] += np.log(level_counts / level_counts.sum() / frequencies)
        prior.stds[:] = (prior.stds * np.sqrt(covariances / (sampled + 1e-12))).clip(1e-3, 3)
    return prior


def _compute_covariance(node: np.ndarray, values: np.ndarray) -> float:
    """Return the covariance of a rating's value with another one of the same node, or 0 if there is none."""
    centered, other_counts = values - values.mean(), np.bincount(node)[node] - 1
    products = centered * (np.bincount(node, centered)[node] - centered) / other_counts.clip(min=1)
    return float(products.sum() / max(np.count_nonzero(other_counts), 1))


def _find_grid_indices(offset_sums: np.ndarray) -> np.ndarray:
    steps = (offset_sums - OFFSET_GRID[0]) / (OFFSET_GRID[1] - OFFSET_GRID[0])
    return np.rint(steps).clip(0, len(OFFSET_GRID) - 1).astype(np.intp)
