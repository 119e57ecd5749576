"""Rater credibility by personalised PageRank (TrustRank), which limits the influence of fake accounts."""

import numpy as np
from scipy.sparse import coo_array

DAMPING, _ITERATIONS = 0.8, 12
PENALTY_EXPONENT = 4


def compute_credibility(
    source: np.ndarray, target: np.ndarray, sign: np.ndarray, user_count: int, seeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each user's credibility in [0, 1], and the PageRank mass in units of its positive median.

    Mass flows from the distinct user codes `seeds` along positive links and is conserved, so an account that
    endorses many others passes little to each. Credibility is the mass, capped at 1, times a penalty for the
    negative links received from credible raters. A second pass applies the penalty to the outflow too.
    """
    shape, restart = (user_count, user_count), np.bincount(seeds, minlength=user_count).astype(float)
    positive, negative = (
        coo_array((np.ones(len(rows)), (target[rows], source[rows])), shape)
        for rows in (np.flatnonzero(sign > 0), np.flatnonzero(sign < 0))
    )
    out_degree, penalty = np.bincount(positive.col, minlength=user_count).clip(1), np.ones(user_count)
    for _ in range(2):
        mass, outflow = restart, DAMPING * penalty / out_degree
        for _ in range(_ITERATIONS):
            mass = (1 - DAMPING) * restart + positive @ (mass * outflow)
        mass = mass / np.median(mass[mass > 0]) if mass.any() else mass
        weights = mass.clip(max=1) * penalty
        negative_count = negative @ weights
        penalty = (1 - negative_count / (negative_count + positive @ weights + 2)) ** PENALTY_EXPONENT
    return mass.clip(max=1) * penalty, mass
