"""`recommend` for any model with a `Ranker`: it translates ids to codes, and rankings to a DataFrame."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from srn_torch.data.ids import normalize_ids
from srn_torch.data.io.infer.scale import is_out_of_range
from srn_torch.data.network import Network, Ratings
from srn_torch.data.queries import parse_ids, parse_pairs, parse_rated_items, validate_k
from srn_torch.data.sparse import CSR
from srn_torch.data.targets import LikeRule, compute_targets
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.errors import UserError
from srn_torch.models.base import BRIModel
from srn_torch.models.recommend.factors.fold_in import FoldIn, average_friend_factors
from srn_torch.models.recommend.ranker import Ranker, RankOptions, TopK

ANONYMOUS_USER_ID = "visitor"
UNKNOWN_ITEM_REASON = "nobody likes it yet"


class ListServer:
    """Serves one state of `model`, which has item factors. `ItemRecommender` documents the arguments."""

    def __init__(
        self,
        model: BRIModel,
        ranker: Ranker,
        history: Network,
        like_rule: LikeRule,
        withheld: CSR | None = None,
        inherits_friend_factors: bool = False,
    ) -> None:
        assert model.module is not None
        self.ranker, self.like_rule, self.withheld = ranker, like_rule, withheld
        self.users, self.items, self.rated, self.scale = model.users, model.items, model.rated, model.scale
        self.known_users, self.known_items = model.known_users, model.known_items
        self.feedback, self.rating_span = history.feedback, model.input_format.schema.rating_span
        self.fold_in = FoldIn(model.module, model.settings, implicit=model.scale is None)
        self.inherits_friend_factors = inherits_friend_factors

    def recommend(
        self,
        users: Any,
        k: int,
        *,
        items: Any = None,
        exclude: Any = None,
        likes: Any = None,
        friends: Any = None,
        popularity_penalty: float = 0.0,
    ) -> pd.DataFrame:
        ranker, k = self.ranker, validate_k(k)
        if likes is None and friends is None:
            ids = self.users.ids if users is None else parse_ids(users)
            codes = np.arange(len(ids)) if users is None else self.users.encode(ids)
            query, is_known = ranker.build_query(codes), np.append(self.known_users, False)[codes]
        elif users is None:
            ids, codes = pd.Index([ANONYMOUS_USER_ID]), np.array([-1])
            query, is_known = self._build_anonymous_query(likes, friends)
        else:
            raise UserError(
                "Pass either `users`, or the `likes` and `friends` of one anonymous user, not both."
            )
        catalog, allowed, excluded = self._parse_filters(ids, codes, items, exclude)
        options = RankOptions(allowed, excluded, self.compute_penalties(popularity_penalty), explain=True)
        top = self._rank_with_unknown_items(query, len(ids), min(k, len(catalog)), options)
        is_known_item = (top.items < len(self.items)) & self.known_items.take(top.items, mode="clip")
        return top.to_frame(ids, is_known[:, None] & is_known_item, "item", catalog)

    def _build_anonymous_query(self, likes: Any, friends: Any) -> tuple[Any, np.ndarray]:
        """Return the ranker's query, and whether any of the ids is known."""
        ids, values = parse_rated_items([] if likes is None else likes)
        span = self.rating_span
        if values is not None and span and (is_invalid := is_out_of_range(values, *span)).any():
            raise UserError(
                f"`likes` contains rating {values[is_invalid][0]:g} for item '{ids[is_invalid][0]}', far "
                f"outside the training range [{span[0]:g}, {span[1]:g}]."
            )
        if values is not None and self.feedback != "graded":  # A count of 0 is not an interaction.
            ids, values = ids[values > 0], values[values > 0]
        items, rows = np.unique(self.items.encode(ids), return_index=True)
        items, values = items[items >= 0], None if values is None else values[rows[items >= 0]]
        friends = np.unique(self.users.encode(parse_ids([] if friends is None else friends)))
        friends, targets = friends[(friends >= 0) & self.known_users[friends]], np.ones(len(items))
        if values is not None:
            targets = compute_targets(
                Ratings(np.zeros_like(items), items, values), self.scale, self.like_rule
            )
        if self.inherits_friend_factors and not len(items):
            factors = average_friend_factors(self.fold_in.module, CSR.from_coo(0 * friends, friends, None, 1))
        else:
            factors = self.fold_in.solve_anonymous_user(items, targets)
        query = self.ranker.build_anonymous_query(items, friends, values, factors)
        return query, np.array([len(items) + len(friends) > 0])

    def _parse_filters(
        self, ids: pd.Index, codes: np.ndarray, items: Any, exclude: Any
    ) -> tuple[Vocabulary, np.ndarray | None, CSR | None]:
        """Return the item vocabulary extended by `items`, a mask over it, and the cells to exclude."""
        catalog, allowed = self.items, None
        excluded = None if self.withheld is None else self.withheld.take_rows(codes)
        if items is not None:
            if (items := parse_ids(items, "item")).hasnans:
                raise UserError("`items` contains a missing value.")
            catalog, item_codes = catalog.extend(Vocabulary(normalize_ids(items).unique()))
            allowed = np.bincount(item_codes, minlength=len(catalog)) > 0
        if exclude is not None and (pairs := parse_pairs(exclude)) is not None:
            query_users = Vocabulary(normalize_ids(ids).unique())
            row, item = query_users.encode(pairs["user"]), catalog.encode(pairs["item"])
            is_valid = (row >= 0) & (item >= 0)
            cells = CSR.from_coo(row[is_valid], item[is_valid], None, len(query_users))
            cells = cells.take_rows(query_users.encode(ids))
            excluded = cells if excluded is None else excluded.concat_rows(cells)
        elif exclude is not None:
            item_codes = catalog.encode(parse_ids(exclude, "item"))
            allowed = np.ones(len(catalog), bool) if allowed is None else allowed
            allowed[item_codes[item_codes >= 0]] = False
        return catalog, allowed, excluded

    def _rank_with_unknown_items(self, query: Any, user_count: int, k: int, options: RankOptions) -> TopK:
        """Rank where `options` may refer to codes beyond `self.items`, which all have the same score."""
        item_count, (allowed, excluded) = len(self.items), options[:2]
        if allowed is None or len(allowed) == item_count:
            return self.ranker.rank(query, k, options)
        excluded = CSR.empty(user_count) if excluded is None else excluded
        known_cells = excluded.filter_entries(excluded.indices < item_count)
        top = self.ranker.rank(query, k, options._replace(allowed=allowed[:item_count], excluded=known_cells))
        unknown = item_count + np.flatnonzero(allowed[item_count:])[: k + excluded.row_lengths.max(initial=0)]
        unknown_scores = self.ranker.score(query, np.arange(user_count), np.full(user_count, -1))
        scores = unknown_scores[:, None].repeat(len(unknown), 1)
        is_unknown = np.isin(excluded.indices, unknown)
        scores[excluded.row_indices[is_unknown], unknown.searchsorted(excluded.indices[is_unknown])] = -np.inf
        extra = (
            np.where(scores > -np.inf, unknown, -1),
            scores,
            np.full(scores.shape, UNKNOWN_ITEM_REASON, object),
        )
        merged = [np.hstack([old, new]) for old, new in zip(top, extra, strict=True) if old is not None]
        order = np.argsort(-merged[1], axis=1, kind="stable")[:, :k]
        return TopK(*(np.take_along_axis(array, order, 1) for array in merged))

    @cached_property
    def _log_popularity(self) -> np.ndarray:
        return np.log1p(np.bincount(self.rated.indices, minlength=len(self.items))).astype(np.float32)

    def compute_penalties(self, popularity_penalty: float) -> np.ndarray | None:
        if not isinstance(popularity_penalty, int | float | np.number) or not 0 <= popularity_penalty <= 10:
            raise UserError(f"popularity_penalty is {popularity_penalty!r}. Use a number from 0 to 10.")
        return float(popularity_penalty) * self._log_popularity if popularity_penalty else None
