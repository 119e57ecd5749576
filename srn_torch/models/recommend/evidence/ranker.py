"""The two-stage ranker of `bri_evidence`: candidate generation, then scoring by a learned head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from srn_torch.callback import SILENT, Callback
from srn_torch.checkpoint.schema import require_state
from srn_torch.data.deduplicate import encode_pairs, settle
from srn_torch.data.network import Network, Ratings
from srn_torch.data.sparse import CSR
from srn_torch.data.targets import LikeRule
from srn_torch.features.ranking.evidence import Evidence, FeatureExtractor
from srn_torch.features.ranking.factor_features import FactorFeatures, FactorTables
from srn_torch.features.ranking.graph import InteractionGraph, UserProfiles
from srn_torch.features.ranking.products import map_blocks
from srn_torch.models.recommend.evidence.head import FALLBACK_FEATURES, RankingHead
from srn_torch.models.recommend.evidence.reasons import ITEM_REASONS, Explainer, Reason
from srn_torch.models.recommend.ranker import RankOptions, TopK
from srn_torch.nn.bri import BRI

BLOCK_SIZE = 50_000  # Users are scored in blocks of about this many candidates.
MAX_PAIRS_PER_ROW = 1000
# The untrained model: log odds of a like per unit of each feature. Other features have weight 0.
PRIOR_WEIGHTS = {
    "taste": 0.8,
    "friends_taste": 0.25,
    "similar_users_sum": 0.7,
    "similar_users_count": -0.3,
    "similar_users_recent_sum": 0.15,
    "link_neighbors_sum": 0.1,
    "friends_count": 0.15,
    "reverse_similar_items_sum": 0.2,
    "popularity": 0.35,
    "popularity_medium": 0.7,
    "popularity_short": 0.15,
    "dislike_fraction": -1.0,
    "is_cold_item": 1.0,
    "content_cold_score": 1.0,
    "content_warm_score": 0.3,
    "segment_lift": 0.5,
}
PRIOR_WEIGHTS_WITHOUT_FACTORS = PRIOR_WEIGHTS | {
    "similar_users_sum": 2.0,
    "similar_users_count": 0.0,
    "similar_users_recent_sum": 0.5,
    "link_neighbors_sum": 0.2,
    "friends_count": 0.3,
    "popularity_medium": 1.5,
}


@dataclass(frozen=True, eq=False)
class EvidenceRanker:
    """A `Ranker` whose score is the log odds of a like, up to a constant per user.

    Attributes:
        graph: The ratings and links.
        module: The latent factors. None omits their features and the item-item features.
        principal_axes: `compute_principal_axes(module)` at the end of training.
        head: None scores by the prior weights.
        extractors: Further candidates and features.
        reasons: The explanations to choose from.
    """

    graph: InteractionGraph
    module: BRI | None = None
    principal_axes: Tensor | None = None
    head: RankingHead | None = None
    extractors: Sequence[FeatureExtractor] = ()
    reasons: Sequence[Reason] = ITEM_REASONS

    candidate_count: ClassVar[int] = 200  # Per user.

    @classmethod
    def from_network(cls, network: Network) -> Self:
        """Build a ranker that needs no training: similar users, friends and popularity at prior weights."""
        network = settle(network)
        ratings = network.coded_ratings
        is_dated = ratings.time is not None and not np.isnan(ratings.time).any()
        return cls(InteractionGraph(network, LikeRule.from_values(ratings.value, network.feedback), is_dated))

    @property
    def column_count(self) -> int:
        """The number of codes that can be ranked."""
        return self.graph.item_count

    @cached_property
    def available_features(self) -> list[str]:
        """The names of all features. Computing them also fills the graph's caches, before threads start."""
        return list(self.gather_evidence(self.build_query(np.array([-1]))).compute_features(CSR.empty(1)))

    @cached_property
    def feature_names(self) -> list[str]:
        """The rows of a feature matrix. The head's inputs come first."""
        if self.head is None:
            return self.available_features
        is_valid = set(names := self.head.feature_names) <= set(self.available_features)
        require_state(is_valid, "The checkpoint is damaged: its head reads features that do not exist.")
        others = dict.fromkeys(
            ["is_cold_user", *FALLBACK_FEATURES, *(reason.feature for reason in self.reasons)]
        )
        return names + [name for name in others if name in self.available_features and name not in names]

    @cached_property
    def prior_weights(self) -> np.ndarray:
        weights = PRIOR_WEIGHTS_WITHOUT_FACTORS if self.module is None else PRIOR_WEIGHTS
        return np.array([weights.get(name, 0.0) for name in self.feature_names], np.float32)

    def build_query(self, users: np.ndarray) -> UserProfiles:
        return self.graph.get_profiles(users)

    def build_anonymous_query(
        self, items: np.ndarray, friends: np.ndarray, values: np.ndarray | None, factors: Tensor
    ) -> UserProfiles:
        graph, row, empty = self.graph, np.zeros(len(items), np.int32), CSR.empty(1)
        strengths = None if values is None else graph.like_rule.compute_strengths(Ratings(row, items, values))
        likes = CSR.from_coo(row, items, strengths, 1)
        links = CSR.from_coo(np.zeros_like(friends), friends, np.zeros(len(friends)), 1)
        recent_likes, followers = likes if graph.uses_times else empty, links if graph.is_symmetric else empty
        return UserProfiles(np.array([-1]), likes, recent_likes, links, followers, factors)

    def rank(self, query: UserProfiles, k: int, options: RankOptions) -> TopK:
        user_count, k = len(query.users), min(k, self.column_count)
        candidate_count = min(max(self.candidate_count, 2 * k), self.column_count)
        items, scores = np.full((user_count, k), -1, np.int32), np.full((user_count, k), -np.inf, np.float32)
        reasons = np.empty((user_count, k), object) if options.explain else None

        def rank_block(rows: np.ndarray) -> None:
            profiles = query if len(rows) == user_count else query.take(rows)
            evidence, excluded = self.gather_evidence(profiles), self.get_excluded(profiles)
            if options.excluded is not None:
                excluded = excluded.concat_rows(options.excluded.take_rows(rows))
            candidates = evidence.select_candidates(candidate_count, excluded, options.allowed)
            features = self.compute_feature_matrix(evidence, candidates)
            candidate_scores = self.score_features(features)
            if options.item_penalties is not None:
                candidate_scores -= options.item_penalties[candidates.indices]
            best, (row, rank) = _select_best(candidates, candidate_scores, k)
            items[rows[row], rank], scores[rows[row], rank] = candidates.indices[best], candidate_scores[best]
            if reasons is not None:
                reasons[rows[row], rank] = self._explainer.explain(features[:, best], self.score_features)

        if user_count:
            self.map_user_blocks(rank_block, user_count, user_count * candidate_count)
        return TopK(items, scores, reasons)

    def score(self, query: UserProfiles, positions: np.ndarray, items: np.ndarray) -> np.ndarray:
        if not len(items):
            return np.empty(0, np.float32)
        column_count = self.column_count + 1
        keys = encode_pairs(positions, np.where(items < 0, column_count - 1, items), column_count)
        keys, inverse = np.unique(keys, return_inverse=True)
        positions, items = np.divmod(keys, column_count)
        # A block holds whole rows, so a user with many pairs is split into several rows to bound memory.
        starts_row = (np.diff(positions, prepend=-1) > 0) | (np.arange(len(keys)) % MAX_PAIRS_PER_ROW == 0)
        positions = positions[starts_row]
        cells = CSR.from_coo(starts_row.cumsum() - 1, items, None, len(positions))

        def score_block(rows: np.ndarray) -> np.ndarray:
            evidence = self.gather_evidence(query.take(positions[rows]))
            return self.score_features(self.compute_feature_matrix(evidence, cells.take_rows(rows)))

        cost = len(keys) + self.candidate_count * len(positions)
        return np.concatenate(self.map_user_blocks(score_block, len(positions), cost))[inverse]

    def get_excluded(self, profiles: UserProfiles) -> CSR:
        """Return the cells that are never listed."""
        return profiles.likes

    def gather_evidence(self, profiles: UserProfiles) -> Evidence:
        factor_features = None if self.module is None else FactorFeatures(self._factor_tables, profiles)
        return Evidence(self.graph, profiles, factor_features, self.extractors)

    def compute_feature_matrix(self, evidence: Evidence, cells: CSR) -> np.ndarray:
        """Return the [feature_names, cells] features."""
        features = evidence.compute_features(cells)
        return np.array([features[name] for name in self.feature_names])

    @torch.inference_mode()
    def score_features(self, features: np.ndarray) -> np.ndarray:
        """Return the score of each column of a feature matrix."""
        if self.head is None:
            return self.prior_weights @ features
        scores = self.head(torch.from_numpy(features[: len(self.head.feature_names)]).T).float().cpu().numpy()
        # Cold users get the prior, which ranks by popularity. Where popularity is nearly uniform, the head
        # learns the wrong sign for it: an item with more held-out likes has fewer training likes.
        is_cold = features[self.feature_names.index("is_cold_user")] > 0
        if is_cold.any():
            scores = np.where(is_cold, self.prior_weights @ features, scores)
        if self.head.fallback is None:
            return scores
        rules = features[[self.feature_names.index(name) for name in FALLBACK_FEATURES]]
        warm_scores, cold_scores = self.head.fallback @ np.vstack([scores, rules])
        return np.where(is_cold, cold_scores, warm_scores)

    def map_user_blocks[Result](
        self,
        function: Callable[[np.ndarray], Result],
        user_count: int,
        cell_count: int,
        callback: Callback = SILENT,
    ) -> list[Result]:
        """Return `function(rows)` for each block of users, who have about `cell_count` cells in total."""
        block_count, results = min(user_count, 1 + cell_count // BLOCK_SIZE), []
        assert self.available_features
        for result in map_blocks(function, user_count, block_count):
            results.append(result)
            callback.progress(len(results), block_count)
        return results

    @cached_property
    def _factor_tables(self) -> FactorTables:
        assert self.module is not None
        return FactorTables(self.module, self.principal_axes)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.reasons, self.feature_names)


def _select_best(cells: CSR, scores: np.ndarray, k: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Return the offsets of each row's `k` best cells, best first, and their (row, rank) indices."""
    is_filled = np.arange(cells.row_lengths.max(initial=0)) < cells.row_lengths[:, None]
    costs = np.full(is_filled.shape, np.inf, scores.dtype)
    costs[is_filled] = -scores
    offsets = cells.indptr[:-1, None] + np.argsort(costs, axis=1)[:, :k]
    return offsets[is_filled[:, :k]], is_filled[:, :k].nonzero()
