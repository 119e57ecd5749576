"""Neighbourhood evidence for a block of users: candidate generation, and the features of each candidate."""

__lazy_modules__ = ["srn_torch.features.ranking.kernels"]

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from srn_torch.data.sparse import CSR
from srn_torch.features.ranking.factor_features import FactorFeatures
from srn_torch.features.ranking.graph import InteractionGraph, UserProfiles
from srn_torch.features.ranking.kernels import apply_arcsinh
from srn_torch.features.ranking.products import aggregate_terms, multiply_top_k

SIMILAR_USER_COUNT, LINK_NEIGHBOR_COUNT = 300, 200
PROPOSAL_FRACTION = 0.6  # Each source proposes this fraction of the number of candidates.
POPULAR_SCORE = 0.3  # The proposal score of the most popular item. A source's best proposal has 1.


class Source(NamedTuple):
    """The evidence for a user and an item is that cell of `weights @ interactions`."""

    weights: CSR  # [query users, neighbours]
    interactions: CSR  # [neighbours, items]
    gain: float  # Scales a typical informative value to about 1.
    count_threshold: float = 0.0  # The `count` statistic includes only interactions above this.
    proposes_candidates: bool = False
    max_proposers: int | None = None  # Only a row's largest weights propose candidates.


class FeatureExtractor(Protocol):
    """Adds candidates and feature columns to an `Evidence`. Its methods run on several threads at once."""

    def propose_candidates(
        self, evidence: "Evidence", k: int, scales: np.ndarray, excluded: CSR
    ) -> list[CSR]:
        """Return [query users, items] matrices of up to `k` scores per row, in (0, 1].

        An item whose `scales` entry is 0, and a cell of `excluded`, may not be proposed.
        """

    def compute_features(self, evidence: "Evidence", cells: CSR) -> dict[str, np.ndarray]:
        """Return float32 [cells] features by name. The item code `graph.item_count` is an unknown item."""


class Evidence:
    """The sources and user features of a block of users.

    A feature depends only on its user and item, never on the other candidates.

    Args:
        graph: The ratings and links.
        profiles: The query users.
        factor_features: None also omits the item-item sources, so that nothing needs to be precomputed.
        extractors: Further candidates and features.
    """

    def __init__(
        self,
        graph: InteractionGraph,
        profiles: UserProfiles,
        factor_features: FactorFeatures | None,
        extractors: Sequence[FeatureExtractor] = (),
    ) -> None:
        self.graph, self.profiles, self.factor_features = graph, profiles, factor_features
        self.extractors = extractors
        likes, identity = profiles.likes, CSR.one_hot(profiles.users)
        links, link_scales = profiles.friends.concat_rows(profiles.followers), graph.neighborhood_scales
        self._is_symmetric = all(map(np.array_equal, profiles.friends[:2], profiles.followers[:2]))
        link_weights = weight_columns(links, link_scales)
        if self._is_symmetric:  # The same product in half the time.
            link_weights = weight_columns(profiles.friends, link_scales)
            link_weights = link_weights.with_data(2 * link_weights.data)
        by_likes, like_similarity = multiply_top_k(
            likes.scale_columns(graph.item_scales),
            graph.raters,
            graph.user_scales,
            identity,
            SIMILAR_USER_COUNT,
        )
        by_links, link_similarity = multiply_top_k(
            link_weights, graph.neighborhoods, link_scales, identity, LINK_NEIGHBOR_COUNT
        )
        # [query users, users]: the nearest neighbours by shared items and by shared links.
        self.similar_users = by_likes.divide_rows(like_similarity)
        self.link_neighbors = by_links.divide_rows(link_similarity)
        self.user_features = {
            "rating_count": np.log1p(likes.row_lengths),
            "has_ratings": likes.row_lengths > 0,
            "is_cold_user": likes.row_lengths + links.row_lengths == 0,
            "rated_item_popularity": likes.average_rows(graph.item_features["popularity"][likes.indices]),
            "out_degree": np.log1p(profiles.friends.row_lengths),
            "in_degree": np.log1p(profiles.followers.row_lengths),
            "max_like_similarity": np.log1p(20 * like_similarity),
            "max_link_similarity": np.log1p(20 * link_similarity),
        }
        if graph.uses_times:
            recent = profiles.recent_likes
            self.user_features["recent_rating_count"] = np.log1p(4 * recent.sum_rows(abs(recent.data)))
            self.user_features["mean_link_age"] = links.average_rows(links.data)
        if factor_features is not None:
            similar, item_similarity = self.similar_users, graph.similarity_features["item_similarity"]
            self.user_features |= {
                "total_like_similarity": np.log1p(similar.sum_rows(similar.data)),
                "neighbor_activity": similar.average_rows(graph.user_activity[similar.indices]),
                "rated_item_similarity": likes.average_rows(item_similarity[likes.indices]),
                "rated_item_taste": likes.average_rows(factor_features.rated_item_scores),
            }
        self.sources = self._build_sources()

    def select_candidates(self, count: int, excluded: CSR, allowed: np.ndarray | None = None) -> CSR:
        """Return `select_candidates` for the sources and the extractors."""
        proposers = [partial(extractor.propose_candidates, self) for extractor in self.extractors]
        return select_candidates(self.sources, self.graph.popular_items, count, excluded, allowed, proposers)

    def compute_features(self, cells: CSR) -> dict[str, np.ndarray]:
        """Return float32 features of the unique `cells`. The item `graph.item_count` is an unknown item."""
        graph, user_values = self.graph, np.array(list(self.user_features.values()), np.float32)
        features = compute_source_features(self.sources, cells, graph.item_count + 1)
        features |= {name: values[cells.indices] for name, values in graph.item_features.items()}
        features |= dict(zip(self.user_features, user_values.repeat(cells.row_lengths, axis=1), strict=True))
        if self.factor_features is not None:
            features |= self.factor_features.score_items(cells)
            features |= {name: values[cells.indices] for name, values in graph.similarity_features.items()}
        for extractor in self.extractors:
            features |= extractor.compute_features(self, cells)
        return features

    def _build_sources(self) -> dict[str, Source]:
        graph, profiles = self.graph, self.profiles
        similar, neighbors = self.similar_users, self.link_neighbors
        likes, recent, threshold = graph.likes, graph.recent_likes, graph.like_threshold
        friends = weight_columns(profiles.friends, graph.user_scales)
        followers = friends if self._is_symmetric else weight_columns(profiles.followers, graph.user_scales)
        sources = {
            "similar_users": Source(similar, likes, 2, threshold, True, graph.max_proposers),
            "link_neighbors": Source(neighbors, likes, 2, threshold, True, graph.max_proposers),
            "friends": Source(friends, likes, 10, threshold, proposes_candidates=True),
            "followers": Source(followers, likes, 10, threshold),
        }
        if self.factor_features is not None:
            cosines = self.factor_features.compute_user_similarity(neighbors)
            taste_weighted = neighbors.with_data(neighbors.data * cosines**2)
            sources["link_neighbors_taste_weighted"] = Source(taste_weighted, likes, 10, threshold)
            sources["similar_items"] = Source(
                profiles.likes, graph.similar_items, 100, proposes_candidates=True
            )
            sources["reverse_similar_items"] = Source(
                profiles.likes, graph.reverse_similar_items, 50, proposes_candidates=True
            )
            # Variants that downweight active neighbours and popular items.
            sources["similar_users_normalized"] = Source(
                similar.scale_columns(graph.user_scales), likes, 10, threshold
            )
            sources["reverse_similar_items_normalized"] = Source(
                profiles.likes.scale_columns(graph.item_scales), graph.reverse_similar_items, 200
            )
            # A like that is typical of the user's taste says more than a stray one.
            typical = profiles.likes.data * self.factor_features.rated_item_scores.clip(0)
            sources["reverse_similar_items_taste_weighted"] = Source(
                profiles.likes.with_data(typical), graph.reverse_similar_items, 200
            )
        if graph.uses_times:
            sources["similar_users_recent"] = Source(similar, recent, 10, 0.25)
            sources["link_neighbors_recent"] = Source(neighbors, recent, 10, 0.25, proposes_candidates=True)
            sources["friends_recent"] = Source(friends, recent, 50, 0.25)
            if self.factor_features is not None:
                sources["similar_items_recent"] = Source(profiles.recent_likes, graph.similar_items, 400)
        return sources


def select_candidates(
    sources: dict[str, Source],
    popular: np.ndarray,
    count: int,
    excluded: CSR,
    allowed: np.ndarray | None,
    proposers: Sequence[Callable[[int, np.ndarray, CSR], list[CSR]]] = (),
) -> CSR:
    """Return each user's `count` columns with the highest summed proposal scores, or all if fewer.

    Args:
        sources: Those with `proposes_candidates` propose their largest cells.
        popular: All columns by descending popularity. They fill the remaining slots.
        count: The number of candidates per user.
        excluded: [query users, columns] cells to skip.
        allowed: A mask of the eligible columns. None allows all.
        proposers: Further proposals, as from `FeatureExtractor.propose_candidates`.
    """
    user_count, k = excluded.row_count, 1 + int(PROPOSAL_FRACTION * count)
    scales = np.ones(len(popular), np.float32) if allowed is None else allowed.astype(np.float32)
    proposals = [
        CSR.divide_rows(*multiply_top_k(_get_proposers(source), source.interactions, scales, excluded, k))
        for source in sources.values()
        if source.proposes_candidates and source.weights.nnz
    ]
    for propose in proposers:
        proposals += propose(k, scales, excluded)
    popular = popular if allowed is None else popular[allowed[popular]]
    popular = popular[: count + excluded.row_lengths.max(initial=0)]
    scores = POPULAR_SCORE * np.arange(1, len(popular) + 1, dtype=np.float32) ** -0.25
    stacked = CSR.vstack([*proposals, CSR(np.array([0, len(popular)]), popular, scores)])
    # `selector @ stacked` sums a user's row of each proposal matrix and the shared last row.
    rows = np.arange(user_count)[:, None] + user_count * np.arange(len(proposals) + 1)
    rows = np.minimum(rows, stacked.row_count - 1)
    selector = CSR.from_coo(np.arange(user_count).repeat(rows.shape[1]), rows.ravel(), None, user_count)
    return multiply_top_k(selector, stacked, scales, excluded, count, stacked.nnz)[0]


def compute_source_features(
    sources: dict[str, Source], cells: CSR, column_count: int
) -> dict[str, np.ndarray]:
    """Return the features `<source>_count`, `_sum` and `_l3_norm` of the unique `cells`."""
    features: dict[str, np.ndarray] = {}
    groups = defaultdict(list)  # Sources that differ only in their weights share one pass.
    for name, source in sources.items():
        groups[id(source.weights.indices), id(source.interactions), source.count_threshold].append(name)
    for names in groups.values():
        first, weights = sources[names[0]], [sources[name].weights for name in names]
        statistics = aggregate_terms(weights, first.interactions, column_count, cells, first.count_threshold)
        for name, (counts, sums, cubes) in zip(names, statistics, strict=True):
            if sources[name].weights.nnz:  # arcsinh is logarithmic, but defined at 0 and for dislikes.
                apply_arcsinh(counts, np.float32(1), False)
                apply_arcsinh(sums, np.float32(sources[name].gain), False)
                apply_arcsinh(cubes, np.float32(sources[name].gain), True)
            features |= {f"{name}_count": counts, f"{name}_sum": sums, f"{name}_l3_norm": cubes}
    return features


def _get_proposers(source: Source) -> CSR:
    weights = source.weights
    if source.max_proposers is None:
        return weights
    rows = CSR.one_hot(np.arange(weights.row_count))
    scales = np.ones(source.interactions.row_count, np.float32)
    return multiply_top_k(rows, weights, scales, CSR.empty(weights.row_count), source.max_proposers)[0]


def weight_columns(matrix: CSR, weights: np.ndarray) -> CSR:
    """Replace each value of `matrix` with its column's weight."""
    return matrix.with_data(weights[matrix.indices])
