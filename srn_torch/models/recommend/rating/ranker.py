"""Top-k recommendation from factors that were fitted to graded ratings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from srn_torch.data.network import Network
from srn_torch.data.sparse import CSR
from srn_torch.data.targets import RatingScale
from srn_torch.errors import UserError
from srn_torch.features.ranking.graph import UserProfiles
from srn_torch.models.base import BRIModel
from srn_torch.models.recommend.evidence.ranker import EvidenceRanker
from srn_torch.models.recommend.factors.ranker import build_factor_ranker
from srn_torch.models.recommend.ranker import Ranker, RankOptions, TopK
from srn_torch.models.recommend.server import ListServer
from srn_torch.nn.bri import BRI

CANDIDATES_PER_SLOT, MIN_CANDIDATES = 5, 50
# The weight of log P(like). It is below 1 because the evidence score already includes other users' likes.
RATING_WEIGHT = 0.7
PROBIT_SLOPE = 1.7  # sigmoid(1.7 x) approximates the normal CDF.
BATCH_SIZE = 1 << 16  # Pairs.


class RatingRanker:
    """Retrieves candidates with `evidence`, and reranks them by the probability of a like.

    Ranking by predicted rating alone would favour rarely rated items, since it ignores exposure.
    `correction` maps user and item codes to a term that is added to the factors' prediction.
    """

    def __init__(
        self,
        module: BRI,
        evidence: EvidenceRanker,
        scale: RatingScale,
        correction: Callable[[np.ndarray, np.ndarray], np.ndarray | float] | None = None,
    ) -> None:
        self.module, self.evidence, self.correction = module, evidence, correction
        self.build_query, self.build_anonymous_query = evidence.build_query, evidence.build_anonymous_query
        self.min_like = scale.encode(np.array(evidence.graph.like_rule.min_like))
        self.target_std = scale.encode(evidence.graph.network.coded_ratings.value).std() or 1.0
        self.taste_matrix = module.compute_taste_matrix().numpy(force=True)
        # The last row of each table is the prior, which the code -1 selects.
        self.users = torch.cat([module.user_factors, module.user_prior[None]]).numpy(force=True)
        self.items = torch.cat([module.item_factors, module.item_prior[None]]).numpy(force=True)
        self.user_offsets, self.item_offsets = np.zeros(len(self.users)), np.zeros(len(self.items))
        if (offsets := module.rating_offsets) is not None:
            self.user_offsets[:-1] = offsets.rows.numpy(force=True)
            self.item_offsets[:-1] = offsets.columns.numpy(force=True)
            self.user_offsets += offsets.overall.item()

    def rank(self, query: UserProfiles, k: int, options: RankOptions) -> TopK:
        top = self.evidence.rank(query, max(CANDIDATES_PER_SLOT * k, MIN_CANDIDATES), options)
        positions = np.arange(len(top.items)).repeat(top.items.shape[1])
        scores = top.scores + self._score_likes(query, positions, top.items.ravel()).reshape(top.items.shape)
        best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
        reasons = None if top.reasons is None else np.take_along_axis(top.reasons, best, 1)
        return TopK(np.take_along_axis(top.items, best, 1), np.take_along_axis(scores, best, 1), reasons)

    def score(self, query: UserProfiles, positions: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.evidence.score(query, positions, items) + self._score_likes(query, positions, items)

    def _score_likes(self, query: UserProfiles, positions: np.ndarray, items: np.ndarray) -> np.ndarray:
        predicted = self._predict_targets(query, positions, items)
        if self.correction is not None:
            predicted = predicted + self.correction(query.users[positions], items)
        margins = (predicted - self.min_like) / self.target_std
        return -RATING_WEIGHT * np.logaddexp(0, -PROBIT_SLOPE * margins)

    @torch.no_grad()
    def _predict_targets(self, query: UserProfiles, positions: np.ndarray, items: np.ndarray) -> np.ndarray:
        """`module.rate_codes` passes over both tables, so only a custom `rate` goes through it."""
        if self.module.has_custom_rate and query.factors is None:
            return self.module.rate_codes(query.users[positions], items).numpy(force=True)
        factors = self.users[query.users] if query.factors is None else query.factors.numpy(force=True)
        tastes = factors @ self.taste_matrix
        predicted = self.user_offsets[query.users[positions]] + self.item_offsets[items]
        for start in range(0, len(items), BATCH_SIZE):
            batch = slice(start, start + BATCH_SIZE)
            predicted[batch] += np.vecdot(tastes[positions[batch]], self.items[items[batch]])
        return predicted


class PredictionRanker:
    """Ranks all items by their predicted rating, which is also the score."""

    def __init__(self, module: BRI, rated: CSR, scale: RatingScale) -> None:
        self.factors, self.scale = build_factor_ranker(module, rated), scale
        self.build_query = self.factors.build_query
        self.build_anonymous_query = self.factors.build_anonymous_query

    def rank(self, query: Any, k: int, options: RankOptions) -> TopK:
        items, scores, _ = self.factors.rank(query, k, options)
        return TopK(items, np.where(items < 0, -np.inf, self.scale.decode(scores.astype(np.float64))))

    def score(self, query: Any, positions: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.scale.decode(self.factors.score(query, positions, items).astype(np.float64))


def build_list_server(model: BRIModel, history: Network | None, ranks_by_prediction: bool) -> ListServer:
    """Serve lists from a sign model whose factors were also fitted to the ratings of `history`."""
    if model.module is None or history is None:
        raise UserError("This model has not fitted any ratings or likes. Train one with task=ranking.")
    evidence = EvidenceRanker.from_network(history)
    ranker: Ranker
    if model.scale is None:
        ranker = build_factor_ranker(model.module, model.rated) if ranks_by_prediction else evidence
    elif ranks_by_prediction:
        ranker = PredictionRanker(model.module, model.rated, model.scale)
    else:
        ranker = RatingRanker(model.module, evidence, model.scale)
    return ListServer(model, ranker, history, evidence.graph.like_rule)
