"""Candidates and features from item attributes. They need no rating of the candidate item."""

__lazy_modules__ = ["scipy.sparse.linalg", "srn_torch.features.content.kernels"]

from functools import cached_property

import numpy as np
from scipy.sparse.linalg import lsqr

from srn_torch.data.sparse import CSR
from srn_torch.features.content.kernels import compare_profiles
from srn_torch.features.content.values import PSEUDOCOUNT, ValueMatrix
from srn_torch.features.ranking.evidence import weight_columns
from srn_torch.features.ranking.graph import InteractionGraph, UserProfiles
from srn_torch.features.ranking.products import multiply_top_k

STATISTICS = ("lift", "similar_users_lift", "friends_lift", "count", "rate", "size", "popularity", "length")
RIDGE_PENALTY, RIDGE_ITERATIONS = 10.0, 30
RATE_SCALE = 100  # Scales a typical informative rate to about 1.
QUERY_VALUES = 16  # Retrieval uses this many values from each profile.
INDEX_DEPTH = 10  # It reads this many items of a value per item that it returns.
FRIEND_WEIGHT, FALLBACK_WEIGHT = 0.5, 0.05  # In retrieval, relative to the user's own profile.


def list_feature_names(group_count: int) -> list[str]:
    names = [f"{name}_{group}" for group in range(group_count) for name in STATISTICS]
    return [*names, "expected_popularity", "rating_count", "out_degree"]


class ItemContent:
    """Statistics of the item attribute `values` in the ratings of `graph`."""

    def __init__(self, graph: InteractionGraph, values: ValueMatrix) -> None:
        self.graph, self.values = graph, values
        likes = graph.likes.with_data(graph.likes.data.clip(0))
        self.user_values, self.user_totals = values.multiply(likes), likes.sum_rows(likes.data)
        popularity = np.bincount(likes.indices, likes.data, graph.item_count + 1)
        self.is_cold = np.bincount(likes.indices, minlength=graph.item_count + 1) == 0
        sizes, totals = values.sum_by_value(~self.is_cold), values.sum_by_value(popularity)
        total = max(popularity.sum(), 1)
        mean_popularity = total / max(int((~self.is_cold).sum()), 1)
        statistics = (
            (totals + 1) / total,
            RATE_SCALE / (sizes + PSEUDOCOUNT),
            np.log1p(sizes),
            np.log((totals / mean_popularity + PSEUDOCOUNT) / (sizes + PSEUDOCOUNT)),
        )
        self.value_statistics = np.stack(statistics, axis=1, dtype=np.float32)
        self.value_scales = (sizes + PSEUDOCOUNT).astype(np.float32) ** -0.5
        self.expected_popularity = self._regress_on_values(np.log1p(popularity))

    def compute_features(
        self, profiles: UserProfiles, similar_users: CSR, cells: CSR
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the [cells] features by name, and the `matches` of `compare_profiles`."""
        values, friends = self.values, weight_columns(profiles.friends, self.graph.user_scales)
        statistics = np.zeros((len(values.group_names), len(STATISTICS), cells.nnz), np.float32)
        matches = np.zeros((len(statistics), cells.nnz), np.float32)
        compare_profiles(
            *(
                profiles.likes,
                self.graph.like_threshold,
                similar_users,
                friends,
                self.user_values,
                self.user_totals,
            ),
            *(values.matrix, values.groups, self.value_statistics, cells, statistics, matches),
        )
        statistics[:, :-1] /= statistics[:, -1:].clip(1)
        for name in ("rate", "length"):
            np.arcsinh(view := statistics[:, STATISTICS.index(name)], out=view)
        degrees = np.log1p(np.array([profiles.likes.row_lengths, profiles.friends.row_lengths], np.float32))
        columns = (
            *np.concatenate(statistics),
            self.expected_popularity[cells.indices],
            *degrees.repeat(cells.row_lengths, axis=1),
        )
        return dict(zip(list_feature_names(len(statistics)), columns, strict=True)), matches

    def retrieve_items(
        self, profiles: UserProfiles, counts: tuple[int, int], scales: np.ndarray, excluded: CSR
    ) -> list[CSR]:
        """Return each user's best `counts` rated and cold items by shared values, with scores in (0, 1]."""
        no_cells = CSR.empty(excluded.row_count)
        query = CSR.one_hot(np.full(excluded.row_count, self.values.value_count))
        query = query.with_data(query.data * FALLBACK_WEIGHT)
        friends = weight_columns(profiles.friends, self.graph.user_scales)
        for weights, values, gain in (
            (profiles.likes, self.values.matrix, 1),
            (friends, self.user_values, FRIEND_WEIGHT),
        ):
            top, maxima = multiply_top_k(weights, values, self.value_scales, no_cells, QUERY_VALUES)
            query = query.concat_rows(top.divide_rows(maxima / gain))
        # The fewer items are allowed, the more must be read to find as many.
        depth, scales = INDEX_DEPTH / max(scales.mean(), 1e-3), scales * self._item_priors
        return [
            CSR.divide_rows(*multiply_top_k(query, index, scales, excluded, count, int(depth * count)))
            for index, count in zip(self._inverted_indexes, counts, strict=True)
            if count and index.nnz
        ]

    @cached_property
    def _item_priors(self) -> np.ndarray:
        """Dividing by the number of values keeps long attribute lists from matching every query."""
        lengths = self.values.matrix.row_lengths.clip(1).astype(np.float32)
        return (np.exp(self.expected_popularity) / np.sqrt(lengths))[:-1]

    @cached_property
    def _inverted_indexes(self) -> list[CSR]:
        """[values + 1, items] for rated and for cold items. The last row has every item.

        Retrieval truncates long rows, so they are sorted by prior, and then from the newest item.
        """
        order = np.argsort(self._item_priors, kind="stable")[::-1].astype(np.int32)
        indexes = []
        for items in (order[~self.is_cold[order]], order[self.is_cold[order]]):
            index = self.values.matrix.take_rows(items).transpose(self.values.value_count)
            fallback_row = CSR(np.array([0, len(items)]), items, np.ones(len(items), np.float32))
            indexes.append(CSR.vstack([index._replace(indices=items[index.indices]), fallback_row]))
        return indexes

    def _regress_on_values(self, targets: np.ndarray) -> np.ndarray:
        """Return the centred predictions of a ridge regression of `targets` over the rated items."""
        matrix, rated = self.values.matrix.to_scipy(self.values.value_count), np.flatnonzero(~self.is_cold)
        if not len(rated):
            return np.zeros(len(targets), np.float32)
        centered = targets[rated] - targets[rated].mean()
        weights = lsqr(matrix[rated], centered, damp=RIDGE_PENALTY**0.5, iter_lim=RIDGE_ITERATIONS)[0]
        return (matrix @ weights).astype(np.float32)
