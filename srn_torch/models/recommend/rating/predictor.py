"""Rating prediction for any model whose factors were fitted to graded ratings."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from srn_torch.data.network import Network
from srn_torch.data.queries import parse_pair_table
from srn_torch.errors import UserError
from srn_torch.models.base import BRIModel
from srn_torch.models.recommend.rating.attributes import AttributePrior
from srn_torch.models.recommend.rating.friends import FriendPrior


class RatingPredictor:
    """Serves one state of `model`: its module's `rate`, plus a `FriendPrior` and an `AttributePrior`."""

    def __init__(
        self,
        model: BRIModel,
        history: Network | None,
        friend_weights: tuple[float, float] = (0.0, 0.0),
        attribute_weights: np.ndarray | None = None,
    ) -> None:
        if model.module is None or model.scale is None or history is None:
            raise UserError("This model has not fitted graded ratings. Train one with task=ratings.")
        self.module, self.scale, self.users, self.items = model.module, model.scale, model.users, model.items
        # The code -1 selects the appended element.
        self.known_users, self.known_items = (
            np.append(mask, False) for mask in (model.known_users, model.known_items)
        )
        self.history, self.settings, self.friend_weights = history, model.settings, friend_weights
        self.attribute_weights, self.attribute_prior = attribute_weights, None
        if attribute_weights is not None and attribute_weights.any():
            tables = model.user_attributes, model.item_attributes
            self.attribute_prior = AttributePrior(
                self.module, history.coded_ratings, self.scale, model.settings, tables
            )

    def predict_pairs(self, pairs: Any) -> pd.DataFrame:
        table, users, items = parse_pair_table(pairs, ("user", "item"))
        user, item = self.users.encode(users), self.items.encode(items)
        known = self.known_users[user] & self.known_items[item]
        return table.assign(prediction=self.predict_codes(user, item), known=known)

    @torch.no_grad()
    def predict_codes(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        known_user, known_item = (
            np.where(self.known_users[user], user, -1),
            np.where(self.known_items[item], item, -1),
        )
        scores = self.module.rate_codes(known_user, known_item).cpu().double().numpy()
        if any(self.friend_weights):
            scores += self._friend_prior.predict(known_user, known_item, *self.friend_weights)
        return self.scale.decode(scores + self.predict_attribute_terms(user, item))

    def predict_attribute_terms(self, user: np.ndarray, item: np.ndarray) -> np.ndarray | float:
        if self.attribute_prior is None or self.attribute_weights is None:
            return 0.0
        return self.attribute_prior.predict(user, item, self.attribute_weights)

    @cached_property
    def _friend_prior(self) -> FriendPrior:
        return FriendPrior(self.module, self.history, self.scale, self.settings)
