"""The fitted model of graded ratings."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from srn_torch import metrics
from srn_torch.checkpoint.schema import State, read_array, read_value, require_state, to_tensor
from srn_torch.data.deduplicate import settle
from srn_torch.data.network import Network
from srn_torch.data.sparse import CSR
from srn_torch.errors import UserError
from srn_torch.models.recommend.base import ItemRecommender
from srn_torch.models.recommend.evidence.ranker import EvidenceRanker
from srn_torch.models.recommend.ranker import Ranker
from srn_torch.models.recommend.rating.attributes import TERM_COUNT
from srn_torch.models.recommend.rating.predictor import RatingPredictor
from srn_torch.models.recommend.rating.ranker import PredictionRanker, RatingRanker
from srn_torch.models.recommend.settings import RatingSettings
from srn_torch.nn.bri import BRI


class RatingModel(ItemRecommender):
    """The result of `task=ratings`. It predicts ratings, and has the item queries of a `Recommender`."""

    task = "ratings"
    settings_class = RatingSettings
    settings: RatingSettings
    uses_attributes = True
    ranks_by_prediction = False  # Selects `PredictionRanker`, and similarity by factors.

    def __init__(self, *, attribute_weights: np.ndarray | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.attribute_weights = attribute_weights  # Of the `AttributePrior`. None if it was not fitted.

    @property
    def informative_columns(self) -> list[str]:
        fields = (*self.item_attributes.fields, *self.user_attributes.fields)
        weights = () if self.attribute_weights is None else self.attribute_weights
        return list(
            dict.fromkeys(field.column for field, row in zip(fields, weights, strict=False) if row.any())
        )

    @property
    def uses_links(self) -> bool:
        return super().uses_links or any(self.settings.friend_weights)

    def predict_ratings(self, pairs: Any) -> pd.DataFrame:
        """Predict the rating of each pair.

        Args:
            pairs: A DataFrame or dict with the columns `user` and `item`, or a list of such tuples. Either id
                may be unknown.

        Returns:
            `pairs` with the columns `prediction`, on the scale of the training ratings, and `known`.

        Raises:
            UserError: If `pairs` has none of those forms.
        """
        return self._predictor.predict_pairs(pairs)

    def predict_codes(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Return the predicted rating of each pair of codes, in which -1 is an unknown id."""
        return self._predictor.predict_codes(user, item)

    def to_state(self) -> State:
        return super().to_state() | {
            "attribute_weights": to_tensor(self.attribute_weights),
            "ranks_by_prediction": self.ranks_by_prediction,
        }

    @classmethod
    def from_state(cls, state: State, module: BRI | None = None, **kwargs: Any) -> Self:
        require_state(state["scale"] is not None, "it has no rating scale")
        weights = None
        if state["attribute_weights"] is not None:
            shape = len(state["user_attributes"]) + len(state["item_attributes"]), TERM_COUNT
            weights = read_array(state, "attribute_weights", np.float64, shape)
        model = super().from_state(state, module, attribute_weights=weights, **kwargs)
        model.ranks_by_prediction = read_value(state, "ranks_by_prediction", bool)
        return model

    @cached_property
    def _predictor(self) -> RatingPredictor:
        return RatingPredictor(self, self.history, self.settings.friend_weights, self.attribute_weights)

    def _build_ranker(self) -> Ranker:
        assert self.scale is not None
        if self.ranks_by_prediction:
            return PredictionRanker(self._get_module(), self.rated, self.scale)
        evidence = EvidenceRanker.from_network(self.history)
        evidence = self.content.extend_ranker(evidence, self.user_attributes, self.item_attributes)
        return RatingRanker(self._get_module(), evidence, self.scale, self._predictor.predict_attribute_terms)

    def _evaluate(self, rows: Network) -> dict[str, float]:
        ratings = settle(rows, quiet=True).coded_ratings
        if not len(ratings):
            raise UserError("`ratings` is empty, so there is nothing to evaluate.")
        users, items = self.users.encode(rows.users.ids), self.items.encode(rows.items.ids)
        predicted = self.predict_codes(users[ratings.user], items[ratings.item])
        return {"rmse": metrics.rmse(ratings.value, predicted), "mae": metrics.mae(ratings.value, predicted)}

    def _get_similarity_table(self, side: str) -> Any:
        """Return the like strengths, since the factors of sparse ratings carry little information."""
        if self.ranks_by_prediction:
            return super()._get_similarity_table(side)
        ratings = self.history.coded_ratings
        strengths = self.like_rule.compute_strengths(ratings)
        table = CSR.from_coo(ratings.user, ratings.item, strengths, len(self.users)).to_scipy(len(self.items))
        return table if side == "user" else table.T.tocsr()
