"""Link prediction with the evidence ranker's machinery: it recommends users to users."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from srn_torch.callback import Callback
from srn_torch.data.network import Ratings
from srn_torch.data.sparse import CSR
from srn_torch.data.splits import sample_holdout_mask
from srn_torch.features.ranking.factor_features import FactorFeatures
from srn_torch.features.ranking.graph import InteractionGraph, UserProfiles
from srn_torch.features.ranking.user_evidence import UserEvidence
from srn_torch.metrics import MIN_CASES
from srn_torch.models.recommend.evidence.head import RankingHead
from srn_torch.models.recommend.evidence.lists import LINK_DROPOUT, fit_head
from srn_torch.models.recommend.evidence.ranker import EvidenceRanker
from srn_torch.models.recommend.evidence.reasons import Reason
from srn_torch.nn.bri import BRI

HOLDOUT_FRACTION, MAX_TRAINING_USERS, HIDDEN_SIZE = 0.15, 1000, 32
PRIOR_WEIGHTS = {
    "friends_sum": 1.0,
    "friends_count": 0.5,
    "link_neighbors_sum": 0.4,
    "similar_users_sum": 0.2,
    "shared_items_sum": 0.2,
    "reciprocal_sum": 3.0,
    "taste_similarity": 1.0,
    "candidate_in_degree": 0.1,
}

_LINKS = ("friends_", "link_neighbors_", "followers_", "shared_friends_")
_LIKES = ("shared_items_", "similar_users_", "taste_")
USER_REASONS = (
    Reason(("reciprocal_",), "reciprocal_count", "follows them", "follows them"),
    Reason(_LINKS, "friends_count", "followed by 1 friend", "followed by {} friends"),
    Reason(_LINKS, "shared_friends_count", "follows 1 of their friends", "follows {} of their friends"),
    Reason(_LINKS, "followers_count", "shares 1 follower", "shares {} followers"),
    Reason(
        _LINKS,
        "link_neighbors_count",
        "followed by 1 user with similar friends",
        "followed by {} users with similar friends",
    ),
    Reason(_LIKES, "shared_items_count", "likes 1 of their items", "likes {} of their items"),
    Reason(
        _LIKES,
        "similar_users_count",
        "followed by 1 user with similar likes",
        "followed by {} users with similar likes",
    ),
    Reason((), "candidate_in_degree", "has 1 follower", "has {} followers", np.expm1),
    Reason((), "candidate_in_degree", "has no followers yet", "has no followers yet", threshold=-1.0),
)


class UserRanker(EvidenceRanker):
    """An `EvidenceRanker` whose columns are users, and whose score is the log odds of a link."""

    candidate_count = 150

    def __init__(self, graph: InteractionGraph, module: BRI, head: RankingHead | None) -> None:
        graph = graph if graph.uses_links else replace(graph, uses_links=True)
        super().__init__(graph, module, head=head, reasons=USER_REASONS)

    @property
    def column_count(self) -> int:
        return self.graph.user_count

    @cached_property
    def prior_weights(self) -> np.ndarray:
        return np.array([PRIOR_WEIGHTS.get(name, 0.0) for name in self.feature_names], np.float32)

    def get_excluded(self, profiles: UserProfiles) -> CSR:
        """Return the users themselves, their friends, and anyone with a negative link to or from them."""
        excluded = CSR.one_hot(profiles.users).concat_rows(profiles.friends)
        return excluded.concat_rows(self._negative_links.take_rows(profiles.users))

    def gather_evidence(self, profiles: UserProfiles) -> Any:
        # A head keeps its features when an update makes the links symmetric or directed.
        names = None if self.head is None else self.head.feature_names
        is_directed = not self.graph.is_symmetric if names is None else "reciprocal_sum" in names
        return UserEvidence(self.graph, profiles, FactorFeatures(self._factor_tables, profiles), is_directed)

    @cached_property
    def _negative_links(self) -> CSR:
        links = self.graph.network.coded_links
        links = links.take(links.sign < 0)
        rows, columns = np.append(links.source, links.target), np.append(links.target, links.source)
        return CSR.from_coo(rows, columns, None, self.graph.user_count)


def fit_user_head(graph: InteractionGraph, module: BRI, seed: int, callback: Callback) -> RankingHead | None:
    """Train the head of a `UserRanker` on held-out links. Return None if there are too few."""
    links, rng = graph.network.coded_links, np.random.default_rng(seed)
    is_held_out = sample_holdout_mask(links, HOLDOUT_FRACTION, seed)
    if not UserRanker(graph, module, None).graph.is_symmetric:
        # Hold out half of the links singly, so that the head learns how often a link is returned.
        is_single = rng.random(len(links)) < HOLDOUT_FRACTION / 2
        is_held_out = sample_holdout_mask(links, HOLDOUT_FRACTION / 2, seed) | is_single
    is_held_out &= links.sign >= 0
    if is_held_out.sum() < MIN_CASES:
        return None
    train = replace(graph.network, coded_links=links.take(~is_held_out))
    ranker = UserRanker(InteractionGraph(train, graph.like_rule), module, None)
    links = links.take(is_held_out)
    users = rng.permutation(np.unique(links.source))[:MAX_TRAINING_USERS]
    # Some users are queried without their links, to simulate those who have only ratings.
    linked = ranker.build_query(np.where(rng.random(len(users)) < LINK_DROPOUT, -1, users))
    profiles = ranker.build_query(users)._replace(friends=linked.friends, followers=linked.followers)
    positives = Ratings(links.source, links.target, np.ones(len(links)))
    return fit_head(ranker, profiles, positives, HIDDEN_SIZE, None, seed, callback)
