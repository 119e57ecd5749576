"""The fitted models of `task=ranking`."""

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from srn_torch.checkpoint.schema import State, read_tensor, read_value, require_state
from srn_torch.data.deduplicate import settle
from srn_torch.data.network import Network, Ratings
from srn_torch.data.queries import parse_ids, validate_k
from srn_torch.data.removal import Removal
from srn_torch.data.sparse import CSR
from srn_torch.errors import UserError
from srn_torch.features.ranking.factor_features import compute_principal_axes
from srn_torch.features.ranking.graph import InteractionGraph
from srn_torch.models.recommend.base import ItemRecommender
from srn_torch.models.recommend.evidence.head import RankingHead
from srn_torch.models.recommend.evidence.ranker import EvidenceRanker
from srn_torch.models.recommend.evidence.user_ranker import UserRanker
from srn_torch.models.recommend.factors.fold_in import average_friend_factors
from srn_torch.models.recommend.factors.ranker import build_factor_ranker
from srn_torch.models.recommend.ranker import Ranker, RankOptions
from srn_torch.models.recommend.settings import RankingSettings
from srn_torch.models.recommend.validation import LIST_LENGTH, HeldOutLikes
from srn_torch.nn.bri import BRI
from srn_torch.training.settings import BRISettings


class Recommender(ItemRecommender):
    """The result of `task=ranking`. It ranks by latent factors, and its subclass by `bri_evidence`."""

    task = "ranking"
    settings_class: ClassVar[type[BRISettings]] = RankingSettings

    def recommend_users(self, users: Any = None, k: int = 10) -> pd.DataFrame:
        """Return the `k` users whom each user is most likely to link to.

        A list omits the user, those they already link to, and anyone with a negative link to or from them.

        Args:
            users: One id, a list of ids, or a DataFrame with a `user` column. All users by default. An
                unknown id gets the users with the most followers.
            k: The maximum length of a list.

        Returns:
            The columns `user`, `rank`, `recommended_user`, `score`, `known` and `reason`.

        Raises:
            UserError: If the model is not `bri_evidence`, or an argument is invalid.
        """
        ranker, ids = self._user_ranker, self.users.ids if users is None else parse_ids(users)
        codes, options = self._encode_users(ids), RankOptions(self.known_users, explain=True)
        top = ranker.rank(ranker.build_query(codes), validate_k(k), options)
        return top.to_frame(ids, codes >= 0, "recommended_user", self.users)

    @property
    def _user_ranker(self) -> Ranker:
        raise UserError(f"recommend_users needs model=bri_evidence, and this model is {self.settings.name}.")

    @property
    def _inherits_friend_factors(self) -> bool:
        return self.settings.spec.link_term is not None

    def _build_ranker(self) -> Ranker:
        return build_factor_ranker(self._get_module(), self.rated)

    @torch.no_grad()
    def _add_rows(self, rows: Network) -> None:
        if not self._inherits_friend_factors:
            return super()._add_rows(rows)
        module, raters, links = self._get_module(), rows.coded_ratings.user, rows.coded_links
        # A user's first ratings replace the inherited factors.
        module.user_factors[raters[self.rated.pad_rows(len(self.users)).count_entries(raters) == 0]] = 0
        super()._add_rows(rows)
        has_factors = module.user_factors[links.source].any(1).cpu().numpy()
        links = links.take((links.sign >= 0) & ~has_factors & (self.rated.count_entries(links.target) > 0))
        users, row = np.unique(links.source, return_inverse=True)
        module.user_factors[users] = average_friend_factors(
            module, CSR.from_coo(row, links.target, None, len(users))
        )
        return None

    def _evaluate(self, rows: Network) -> dict[str, float]:
        likes = self.like_rule.select_likes(settle(rows, quiet=True).coded_ratings)
        users, items = self._encode_users(rows.users.ids), self.items.encode(rows.items.ids)
        # A pair that the model already has is never recommended, so it is not a test case.
        likes = likes.take(~self.rated.contains(users[likes.user], items[likes.item]))
        if not len(likes):
            raise UserError(
                "`ratings` contains no like that is new to the model, so there is nothing to evaluate."
            )
        # Unknown items get codes beyond the vocabulary, so that they count as misses.
        items = np.where(items < 0, len(self.items) + np.arange(len(items)), items)
        test = HeldOutLikes(Ratings(likes.user, items[likes.item], likes.value), len(self.items) + len(items))
        return test.compute_metrics(self.recommend_codes(users[test.users], LIST_LENGTH))


class EvidenceRecommender(Recommender):
    """`bri_evidence` for ranking: factors and neighbourhood evidence, combined by a learned head.

    Attributes:
        graph: The sparse matrices of `history`.
        head: None if there were too few ratings to train it. The prior weights then apply.
        user_head: The head of `recommend_users`. None if there were too few links.
    """

    model_type = "evidence_ranking"
    uses_attributes = True

    def __init__(
        self,
        *,
        head: RankingHead | None,
        uses_times: bool,
        uses_links: bool,
        max_proposers: int | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.graph = InteractionGraph(self.history, self.like_rule, uses_times, uses_links, max_proposers)
        self.head = head
        self.user_head: RankingHead | None = None
        self.principal_axes: Tensor = nn.Buffer(compute_principal_axes(self._get_module()))

    @property
    def uses_links(self) -> bool:
        return self.graph.friends.nnz > 0 or super().uses_links

    def to_state(self) -> State:
        return super().to_state() | {
            "head": None if self.head is None else self.head.to_state(),
            "user_head": None if self.user_head is None else self.user_head.to_state(),
            "uses_times": self.graph.uses_times,
            "uses_links": self.graph.uses_links,
            "max_proposers": self.graph.max_proposers,
            "principal_axes": self.principal_axes.cpu(),
            "similar_items": self.graph.similar_items.to_state(),
        }

    @classmethod
    def from_state(cls, state: State, module: BRI | None = None, **kwargs: Any) -> Self:
        head = None if state["head"] is None else RankingHead.from_state(state["head"])
        options: dict[str, Any] = {key: read_value(state, key, bool) for key in ("uses_times", "uses_links")}
        options["max_proposers"] = limit = state["max_proposers"]
        require_state(
            limit is None or (type(limit) is int and 0 < limit <= 1000), "'max_proposers' is invalid"
        )
        model = super().from_state(state, module, head=head, **options, **kwargs)
        has_times = model.history.coded_ratings.time is not None
        require_state(
            has_times or not options["uses_times"], "'uses_times' is set, and the ratings have no times"
        )
        factors = model._get_module().user_factors
        model.principal_axes = read_tensor(state, "principal_axes", (factors.shape[1], None)).to(
            factors.dtype
        )
        model.user_head = None if state["user_head"] is None else RankingHead.from_state(state["user_head"])
        model.graph = InteractionGraph(model.history, model.like_rule, **options)
        model.graph.similar_items = CSR.from_state(
            state["similar_items"], (len(model.items),) * 2, "similar_items"
        )
        return model

    @property
    def _inherits_friend_factors(self) -> bool:
        return False  # Friends are among the features.

    @cached_property
    def _user_ranker(self) -> UserRanker:
        return UserRanker(self.graph, self._get_module(), self.user_head)

    def _build_ranker(self) -> EvidenceRanker:
        ranker = EvidenceRanker(self.graph, self._get_module(), self.principal_axes, self.head)
        return self.content.extend_ranker(ranker, self.user_attributes, self.item_attributes)

    def _add_rows(self, rows: Network) -> None:
        previous = self.history.coded_ratings
        super()._add_rows(rows)
        changes = self._compare_ratings(previous, self.history.coded_ratings, rows.coded_ratings.user)
        # Only the items of users with a changed rating have a changed co-rating.
        stale_items = np.unique(self.rated.take_rows(np.unique(changes.user)).indices)
        self.graph = self.graph.with_network(self.history, self.graph.similar_items, stale_items)

    def _remove_rows(self, removal: Removal) -> None:
        previous, codes = self.history.coded_ratings, removal.new_item_codes
        super()._remove_rows(removal)
        users = previous.user[~removal.keeps_ratings(previous.user, previous.item)]
        stale_items = np.unique(codes[previous.item[np.isin(previous.user, users, kind="table")]])
        similar = self.graph.similar_items
        if not removal.kept_items.all():
            similar = similar.take_rows(np.flatnonzero(removal.kept_items))
            similar = similar._replace(indices=codes[similar.indices]).filter_entries(
                codes[similar.indices] >= 0
            )
        self.graph = self.graph.with_network(self.history, similar, stale_items[stale_items >= 0])
