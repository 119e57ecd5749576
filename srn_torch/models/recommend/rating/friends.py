"""Corrections to a predicted rating from the user's friends."""

import numpy as np
import torch

from srn_torch.data.deduplicate import encode_pairs
from srn_torch.data.network import Network, Ratings
from srn_torch.data.sparse import CSR, build_friend_matrix
from srn_torch.data.targets import RatingScale
from srn_torch.nn.bri import BRI
from srn_torch.training.settings import BRISettings

# Pseudo-counts that shrink the two means towards 0.
RESIDUAL_SHRINKAGE, LENIENCY_SHRINKAGE = 8.0, 3.0
FOLLOWER_WEIGHT, TWO_HOP_WEIGHT = 0.5, 2.0  # Relative to a friend's weight in the leniency term.
BATCH_SIZE = 1 << 14  # Pairs.
MAX_VALIDATION_RATINGS = 200_000


class FriendPrior:
    """Two weighted terms that are added to a prediction on the scale [-1, 1].

    The leniency term is the mean offset of a user's neighbours. It is the prior mean of the user's own
    offset, so it decays as the user rates. The rating term is the friends' mean residual on the same item.
    """

    @torch.no_grad()
    def __init__(self, module: BRI, history: Network, scale: RatingScale, settings: BRISettings) -> None:
        self.module, self.scale = module, scale
        ratings, user_count, offsets = history.coded_ratings, len(history.users), module.rating_offsets
        self.friends = build_friend_matrix(history.coded_links, user_count)
        residuals = self._compute_residuals(ratings.user, ratings)
        self.residuals_by_user = CSR.from_coo(ratings.user, ratings.item, residuals, user_count)
        self.residuals_by_item = self.residuals_by_user.transpose(len(history.items))

        counts = self.residuals_by_user.row_lengths
        reliability = counts / np.maximum(counts + (settings.offset_regularisation or 0), 1)
        user_offsets = np.zeros(user_count) if offsets is None else offsets.rows.numpy(force=True)
        self.leniency = _average_neighborhood(self.friends, user_offsets, reliability)
        self.prior_weights = 1 - reliability

    def predict(
        self, user: np.ndarray, item: np.ndarray, leniency_weight: float, rating_weight: float
    ) -> np.ndarray:
        """Return the weighted sum of both terms, as [pairs]. A negative code is an unknown id."""
        total = leniency_weight * self.prior_weights[user] * self.leniency[user] * (user >= 0)
        return total + rating_weight * self._average_residuals(user, item) if rating_weight else total

    @torch.no_grad()
    def fit_weights(self, validation: Ratings) -> tuple[float, float]:
        """Regress the `validation` residuals on each term. For leniency, every user is treated as new."""
        validation = validation.take(slice(None, None, len(validation) // MAX_VALIDATION_RATINGS + 1))
        user, item = validation.user, validation.item
        cold_residuals = self._compute_residuals(np.full(len(validation), -1), validation)
        return (
            fit_slope(self.leniency[user], cold_residuals, user),
            fit_slope(self._average_residuals(user, item), self._compute_residuals(user, validation), user),
        )

    def _compute_residuals(self, user: np.ndarray, ratings: Ratings) -> np.ndarray:
        return self.scale.encode(ratings.value) - self.module.rate_codes(user, ratings.item).cpu().numpy()

    def _average_residuals(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        means = np.zeros(len(user))
        for start in range(0, len(user), BATCH_SIZE):
            batch = slice(start, start + BATCH_SIZE)
            positions, residuals = self._gather_residuals(user[batch], item[batch])
            sums, counts = (np.bincount(positions, each, len(means[batch])) for each in (residuals, None))
            means[batch] = sums / (counts + RESIDUAL_SHRINKAGE)
        return means

    def _gather_residuals(self, user: np.ndarray, item: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Intersect each pair's friends and raters, iterating over the smaller set.

        Returns:
            For each friend who rated the item, the position of the pair and the friend's residual.
        """
        by_user, by_item = self.residuals_by_user, self.residuals_by_item
        has_fewer_friends = self.friends.count_entries(user) <= by_item.count_entries(item)
        friend_positions, friends = self.friends.gather_pairs(np.where(has_fewer_friends, user, -1))
        friend_offsets, has_rated = by_user.find(friends, item[friend_positions])
        rater_positions, rater_offsets = by_item.gather_entries(np.where(has_fewer_friends, -1, item))
        is_friend = self.friends.contains(user[rater_positions], by_item.indices[rater_offsets])
        return (
            np.append(friend_positions[has_rated], rater_positions[is_friend]),
            np.append(by_user.data[friend_offsets[has_rated]], by_item.data[rater_offsets[is_friend]]),
        )


def _average_neighborhood(friends: CSR, values: np.ndarray, reliability: np.ndarray) -> np.ndarray:
    """Average `values` over each user's one-hop and two-hop neighbours, excluding the user.

    `values` are already multiplied by `reliability`. A neighbour has weight 1 / sqrt(1 + degree).
    """
    user_count, source, target = len(values), friends.row_indices, friends.indices
    keys = encode_pairs(np.append(source, target), np.append(target, source), user_count)
    keys, edge_index = np.unique(keys, return_inverse=True)
    user, neighbor = np.divmod(keys, user_count)
    forward, backward = (
        np.bincount(edge_index, np.repeat(weights, len(source)))
        for weights in ((1, FOLLOWER_WEIGHT), (FOLLOWER_WEIGHT, 1))
    )
    degree_roots = np.sqrt(1 + np.bincount(neighbor, forward, user_count))
    forward, backward = np.divide(forward, degree_roots[neighbor]), np.divide(backward, degree_roots[user])

    def sum_edges(edge_values: np.ndarray | float) -> np.ndarray:
        return np.bincount(user, forward * edge_values, user_count)

    sums, counts = sum_edges(values[neighbor]), sum_edges(reliability[neighbor]) + LENIENCY_SHRINKAGE
    two_hop = (sums[neighbor] - backward * values[user]) / (counts[neighbor] - backward * reliability[user])
    return sums / counts + TWO_HOP_WEIGHT * sum_edges(two_hop) / (sum_edges(1.0) + LENIENCY_SHRINKAGE)


def fit_slope(
    term: np.ndarray, residuals: np.ndarray, clusters: np.ndarray, min_z_score: float = 2.0
) -> float:
    """Return the least-squares slope, shrunk to 0 at `min_z_score` cluster-robust standard errors."""
    sums = np.bincount(clusters, term * residuals)
    total, variance = sums.sum(), sums @ sums
    if total <= min_z_score * np.sqrt(variance):
        return 0.0
    return float(total / (term @ term) * (1 - min_z_score**2 * variance / total**2))
