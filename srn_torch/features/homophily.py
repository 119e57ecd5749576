"""A permutation test of whether linked users have more similar ratings than unlinked users."""

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

from srn_torch.data.network import Network
from srn_torch.data.splits import index_unordered_pairs
from srn_torch.metrics import MIN_CASES

PERMUTATIONS = 20
CONFIDENCE = 0.99
MAX_COMPARED_RATINGS = 1_000_000  # Per permutation. The links are subsampled to stay under it.
STRATUM_SIZE = 20


def detect_homophily(network: Network, seed: int = 0) -> bool | None:
    """Return whether linked users agree significantly in what or how they rate, or None for too few links.

    The null distribution permutes users within strata of similar activity, because two active users share
    items whatever their preferences. Similarity across a negative link is negated.
    """
    links, ratings, rng = network.coded_links, network.coded_ratings, np.random.default_rng(seed)
    activity = np.bincount(ratings.user, minlength=len(network.users))
    links = links.take((activity[links.source] > 0) & (activity[links.target] > 0))
    links = links.take(rng.permutation(np.unique(index_unordered_pairs(links), return_index=True)[1]))
    if len(links) < MIN_CASES:
        return None
    cost = np.cumsum(activity[links.source] + activity[links.target])
    links = links.take(slice(max(int(np.searchsorted(cost, MAX_COMPARED_RATINGS)), 10 * MIN_CASES)))
    sign, profiles = np.where(links.sign < 0, -1, 1), _build_profiles(network)

    def compute_similarities(permutation: np.ndarray) -> list[float]:
        source, target = permutation[links.source], permutation[links.target]
        return [sign @ matrix[source].multiply(matrix[target]).sum(1) for matrix in profiles]

    observed = compute_similarities(np.arange(len(activity)))
    null = np.array([compute_similarities(permute_within_strata(activity, rng)) for _ in range(PERMUTATIONS)])
    std = null.std(0, ddof=1) * np.sqrt(1 + 1 / PERMUTATIONS)
    return bool((observed > null.mean(0) + stdtrit(PERMUTATIONS - 1, CONFIDENCE) * std + 1e-9).any())


def _build_profiles(network: Network) -> list[sparse.csr_array]:
    """Return matrices with a row per user: rated items and, if graded, residuals from item means and bias."""
    ratings, shape = network.coded_ratings, (len(network.users), len(network.items))

    def normalize_rows(values: np.ndarray) -> sparse.csr_array:
        norms = np.sqrt(np.bincount(ratings.user, values**2)).clip(1e-9)
        return sparse.csr_array((values / norms[ratings.user], (ratings.user, ratings.item)), shape)

    profiles = [normalize_rows(np.ones(len(ratings)))]
    if network.feedback == "graded":
        item_means = np.bincount(ratings.item, ratings.value) / np.bincount(ratings.item).clip(1)
        residuals = ratings.value - item_means[ratings.item]
        counts = np.bincount(ratings.user, minlength=shape[0]).clip(1)
        biases = np.bincount(ratings.user, residuals, shape[0]) / counts
        profiles += [normalize_rows(residuals), sparse.csr_array(biases[:, None])]
    return profiles


def permute_within_strata(activity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    active = np.flatnonzero(activity)
    by_activity = active[np.lexsort((rng.random(len(active)), activity[active]))]
    strata = np.arange(len(by_activity)) // STRATUM_SIZE
    permutation = np.arange(len(activity))
    permutation[by_activity] = by_activity[np.lexsort((rng.random(len(by_activity)), strata))]
    return permutation
