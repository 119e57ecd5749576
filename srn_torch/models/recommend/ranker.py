"""The interface between a recommender, which handles ids, and the code that scores and ranks items."""

from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from torch import Tensor

from srn_torch.data.sparse import CSR
from srn_torch.data.vocabulary import Vocabulary


class RankOptions(NamedTuple):
    allowed: np.ndarray | None = None  # A mask of the eligible items. None allows all.
    excluded: CSR | None = None  # [query users, items] cells to skip, in addition to the rated items.
    item_penalties: np.ndarray | None = None  # [items], subtracted from the log odds of a like.
    explain: bool = False  # Whether to compute reasons, if the ranker has any.


class TopK(NamedTuple):
    """[query users, at most k] arrays, best first. Padding has the item -1 and the score -inf."""

    items: np.ndarray
    scores: np.ndarray
    reasons: np.ndarray | None = None  # `str` objects.

    def to_frame(
        self, users: pd.Index, is_known: np.ndarray, column: str, vocabulary: Vocabulary
    ) -> pd.DataFrame:
        """Return a row per listed code, decoded into `column`. `is_known` is [users] or [users, k]."""
        row, rank = np.nonzero(is_listed := self.items >= 0)
        columns = {
            "user": users.take(row),
            "rank": rank + 1,
            column: vocabulary.decode(self.items[is_listed]),
            "score": self.scores[is_listed].astype(np.float64),
            "known": is_known[row] if is_known.ndim == 1 else is_known[is_listed],
        }
        if self.reasons is not None:
            columns["reason"] = self.reasons[is_listed]
        return pd.DataFrame(columns, copy=False)


class Ranker[Query](Protocol):
    """Scores and ranks item codes for a batch of users, which it represents as a `Query`."""

    def build_query(self, users: np.ndarray) -> Query:
        """Return the query for user codes. A negative code is a user without ratings or links."""

    def build_anonymous_query(
        self, items: np.ndarray, friends: np.ndarray, values: np.ndarray | None, factors: Tensor
    ) -> Query:
        """Return the query for one user who is not in the model.

        Args:
            items: The sorted, unique codes of the items that the user has rated.
            friends: The sorted, unique codes of the users that the user links to.
            values: The ratings of `items`. None makes each a like.
            factors: The user's folded-in factors, [1, k].
        """

    def rank(self, query: Query, k: int, options: RankOptions) -> TopK:
        """Return each user's best `k` unrated items."""

    def score(self, query: Query, positions: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the score of each pair of a position in `query` and an item, which is -1 if unknown."""
