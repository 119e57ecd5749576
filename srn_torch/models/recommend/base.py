"""What the ranking and rating models share: queries by id, and fold-in of added and removed ratings."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from srn_torch.checkpoint.schema import State, require_state
from srn_torch.data.deduplicate import settle
from srn_torch.data.history import (
    append_rows,
    deserialize_history,
    extract_history,
    filter_history,
    lookup_ratings,
    serialize_history,
)
from srn_torch.data.network import Network, Ratings
from srn_torch.data.queries import parse_ids, parse_pair_table, validate_k
from srn_torch.data.removal import Removal
from srn_torch.data.sparse import CSR
from srn_torch.data.targets import LikeRule, compute_targets
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.models.base import BRIModel
from srn_torch.models.recommend.content.model import ContentModel
from srn_torch.models.recommend.factors.fold_in import FoldIn, RatingChanges
from srn_torch.models.recommend.ranker import Ranker, RankOptions
from srn_torch.models.recommend.server import ListServer
from srn_torch.models.recommend.similar import find_most_similar
from srn_torch.models.transaction import copy_module_tree
from srn_torch.nn.bri import BRI
from srn_torch.training.settings import BRISettings


class ItemRecommender(BRIModel, ABC):
    """The base of `Recommender` and `RatingModel`. It maps ids to codes, and delegates to a `Ranker`.

    Attributes:
        history: The deduplicated ratings and links.
        like_rule: Which ratings are likes.
        withheld: Held-out [users, items] pairs, which were not trained on and are never recommended.
        content: How the rankings use `user_attributes` and `item_attributes`.
    """

    def __init__(
        self,
        *,
        history: Network,
        like_rule: LikeRule,
        withheld: CSR | None = None,
        content: ContentModel | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.history, self.like_rule, self.withheld = history, like_rule, withheld
        self.content = content or ContentModel([], [])

    @classmethod
    def from_network(cls, network: Network, module: BRI | None, settings: BRISettings, **kwargs: Any) -> Self:
        like_rule = LikeRule.from_values(network.coded_ratings.value, network.feedback)
        history = extract_history(network)
        return super().from_network(network, module, settings, history=history, like_rule=like_rule, **kwargs)

    @cached_property
    def ranker(self) -> Ranker:
        """Scores and ranks item codes."""
        return self._build_ranker()

    @property
    def uses_links(self) -> bool:
        """Whether the links influence the task's predictions."""
        return bool(self.settings.link_weight or self.settings.label_weight)

    @property
    def catalog_mask(self) -> np.ndarray:
        """A mask of the items that the model has data on: a rating, or an informative attribute."""
        return self.known_items | self.content.find_described_items(self.item_attributes, len(self.items))

    @property
    def informative_columns(self) -> list[str]:
        """The attribute columns that influence the task's predictions."""
        return self.content.list_columns(self.user_attributes, self.item_attributes)

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        items: Any = None,
        exclude: Any = None,
        likes: Any = None,
        friends: Any = None,
        popularity_penalty: float = 0.0,
    ) -> pd.DataFrame:
        """Return each user's best `k` unrated items.

        Args:
            users: One id, a list of ids, or a DataFrame with a `user` column. All users by default.
            k: The maximum length of a list.
            items: The ids to choose from, such as those in stock. All items by default. An id that the
                model has not seen is ranked as an item without ratings.
            exclude: Item ids to omit from every list. To omit an item for one user only: (user, item)
                pairs as `score` takes them, or a dict from user to items.
            likes: Instead of `users`, the items that one anonymous user likes, or their ratings as a dict
                by item, a Series named `rating`, or a DataFrame with the columns `item` and `rating`.
                Unknown ids are ignored, and the model is not changed.
            friends: The users that the anonymous user links to. It may be combined with `likes`.
            popularity_penalty: Divides an item's odds of a like by (1 + its number of ratings) to this
                power. A larger value increases catalogue coverage and lowers accuracy.

        Returns:
            The columns `user`, `rank`, `item`, `score`, `known` and, unless the model ranks by factors alone,
            `reason`. Scores are comparable within a user. `known` is false if the model has no data on the
            user or on the item.

        Raises:
            UserError: If an argument is invalid, or `users` is combined with `likes` or `friends`.

        Example:
            model.recommend(["ann", "bo"], k=5, exclude=["sold out"])
            model.recommend(likes=["Dune"], friends=["ann"])
        """
        return self._server.recommend(
            users,
            k,
            items=items,
            exclude=exclude,
            likes=likes,
            friends=friends,
            popularity_penalty=popularity_penalty,
        )

    def score(self, pairs: Any) -> pd.DataFrame:
        """Return the scores that `recommend` ranks by.

        Args:
            pairs: A DataFrame or dict with the columns `user` and `item`, or a list of such tuples. A pair
                may already be rated, and either id may be unknown.

        Returns:
            `pairs` with the columns `score` and `known`.

        Raises:
            UserError: If `pairs` has none of those forms.
        """
        table, users, items = parse_pair_table(pairs, ("user", "item"))
        user, item = self.users.encode(users), self.items.encode(items)
        known = (user >= 0) & self.known_users[user] & (item >= 0) & self.known_items[item]
        return table.assign(score=self.score_codes(user, item), known=known)

    def similar_items(self, items: Any, k: int = 10) -> pd.DataFrame:
        """Return the nearest neighbours of `items` by cosine similarity.

        Args:
            items: One id, a list of ids, or a DataFrame with an `item` column. An unknown id gets no rows.
            k: The maximum number of neighbours per item. Only positive similarities are listed.

        Returns:
            The columns `item`, `rank`, `similar_item` and `similarity`.
        """
        return self._find_similar("item", self.items, items, k)

    def similar_users(self, users: Any, k: int = 10) -> pd.DataFrame:
        """Return the nearest neighbours of `users` by cosine similarity.

        Args:
            users: One id, a list of ids, or a DataFrame with a `user` column. An unknown id gets no rows.
            k: The maximum number of neighbours per user. Only positive similarities are listed.

        Returns:
            The columns `user`, `rank`, `similar_user` and `similarity`.
        """
        return self._find_similar("user", self.users, users, k)

    def item_factors(self) -> tuple[pd.Index, np.ndarray]:
        """Return the ids and the [items, k] factors of the items that have a rating."""
        factors = self._get_module().item_factors.detach().cpu().numpy()
        return self.items.ids[self.known_items], factors[self.known_items]

    def recommend_codes(
        self, users: np.ndarray, k: int, *, allowed: np.ndarray | None = None, popularity_penalty: float = 0.0
    ) -> np.ndarray:
        """Return up to `k` item codes per user code, padded with -1, for evaluation.

        `allowed` masks the items. The default is `catalog_mask`, since listing any other item would leak
        its existence from the test set.
        """
        if allowed is None and not (catalog := self.catalog_mask).all():
            allowed = catalog
        excluded = None if self.withheld is None else self.withheld.take_rows(users)
        options = RankOptions(allowed, excluded, self._server.compute_penalties(popularity_penalty))
        return self.ranker.rank(self.ranker.build_query(users), min(k, len(self.items)), options).items

    def score_codes(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Return the score of each pair of codes, in which -1 is an unknown id."""
        users, positions = np.unique(user, return_inverse=True)
        return self.ranker.score(self.ranker.build_query(users), positions, item).astype(np.float64)

    def withhold(self, ratings: Ratings) -> Self:
        """Return a copy of this model that never recommends the pairs of the held-out `ratings`."""
        model = copy_module_tree(self)
        model._clear_caches()
        model.withheld = CSR.from_coo(ratings.user, ratings.item, None, len(self.users))
        return model

    def to_state(self) -> State:
        return super().to_state() | {
            "history": serialize_history(self.history),
            "like_rule": self.like_rule.to_state(),
            "content": self.content.to_state(),
            "withheld": None if self.withheld is None else self.withheld.to_state(),
        }

    @classmethod
    def from_state(cls, state: State, module: BRI | None = None, **kwargs: Any) -> Self:
        require_state(state["history"] is not None and state["module"] is not None, "it has no ratings")
        like_rule = LikeRule.from_state(state["like_rule"])
        model = super().from_state(state, module, history=None, like_rule=like_rule, **kwargs)
        vars(model)["history"] = deserialize_history(state["history"], model.users, model.items)
        model.content = ContentModel.from_state(
            state["content"], model.user_attributes, model.item_attributes
        )
        if state["withheld"] is not None:
            model.withheld = CSR.from_state(
                state["withheld"], (len(model.users), len(model.items)), "withheld"
            )
        return model

    @abstractmethod
    def _build_ranker(self) -> Ranker: ...

    def _get_similarity_table(self, side: str) -> Any:
        """Return the matrix whose rows `similar_users` or `similar_items` compares."""
        return getattr(self._get_module(), f"{side}_factors").detach().cpu().numpy()

    def _get_module(self) -> BRI:
        assert self.module is not None
        return self.module

    @property
    def _inherits_friend_factors(self) -> bool:
        """Whether a user without ratings gets the mean factors of their friends."""
        return False

    @cached_property
    def _server(self) -> ListServer:
        return ListServer(
            self, self.ranker, self.history, self.like_rule, self.withheld, self._inherits_friend_factors
        )

    def _find_similar(self, side: str, vocabulary: Vocabulary, query: Any, k: int) -> pd.DataFrame:
        ids, table = parse_ids(query, side), self._get_similarity_table(side)
        codes, cosines = find_most_similar(table, vocabulary.encode(ids), validate_k(k))
        row, rank = np.nonzero(codes >= 0)
        return pd.DataFrame(
            {
                side: ids.take(row),
                "rank": rank + 1,
                f"similar_{side}": vocabulary.decode(codes[row, rank]),
                "similarity": cosines[row, rank],
            }
        )

    def _add_rows(self, rows: Network) -> None:
        rows, previous = settle(rows), self.history
        super()._add_rows(rows)
        self.history = append_rows(previous, rows)
        if self.withheld is not None:
            self.withheld = self.withheld.pad_rows(len(self.users))
        changes = self._compare_ratings(
            previous.coded_ratings, self.history.coded_ratings, rows.coded_ratings.user
        )
        self._apply_changes(changes, self.rated)

    def _unlearn_rows(self, removal: Removal) -> None:
        previous = self.history.coded_ratings
        is_kept = removal.keeps_ratings(previous.user, previous.item)
        remaining = previous.take(is_kept)
        changes = self._compare_ratings(previous, remaining, previous.user[~is_kept])
        self._apply_changes(changes, CSR.from_coo(remaining.user, remaining.item, None, len(self.users)))

    def _remove_rows(self, removal: Removal) -> None:
        self.history = filter_history(self.history, removal, self.users, self.items)
        if self.withheld is not None:
            user, item = self.withheld.row_indices, self.withheld.indices
            remaining = removal.filter_ratings(Ratings(user, item, self.withheld.data))
            self.withheld = CSR.from_coo(remaining.user, remaining.item, None, len(self.users))

    def _compare_ratings(self, old: Ratings, new: Ratings, users: np.ndarray) -> RatingChanges:
        """Return the pairs of `users` whose target differs. One count can change a user's other targets."""
        old, new = (ratings.take(np.isin(ratings.user, users, kind="table")) for ratings in (old, new))
        superset = max(old, new, key=len)  # One transaction only adds pairs or only removes them.
        user, item = superset.user, superset.item
        previous, target = (
            lookup_ratings(
                Ratings(ratings.user, ratings.item, compute_targets(ratings, self.scale, self.like_rule)),
                user,
                item,
            )
            for ratings in (old, new)
        )
        return RatingChanges(user, item, target, previous).take(target != previous)

    def _apply_changes(self, changes: RatingChanges, rated: CSR) -> None:
        """Update the factors. `rated` is the [users, items] pattern after `changes`."""
        is_added, is_removed = np.isnan(changes.previous), np.isnan(changes.target)
        fold_in = FoldIn(self._get_module(), self.settings, implicit=self.scale is None)
        for is_selected, apply in (
            (is_removed, fold_in.remove_ratings),
            (~is_added & ~is_removed, fold_in.change_ratings),
            (is_added, fold_in.add_ratings),
        ):
            if is_selected.any():
                apply(rated, changes.take(is_selected))
