"""The trainer of the ranking models that use factors alone."""

from functools import cached_property

import numpy as np

from srn_torch.data.network import Network, Ratings
from srn_torch.data.sparse import CSR
from srn_torch.data.targets import LikeRule
from srn_torch.models.recommend.factors.initialization import initialize_from_svd
from srn_torch.models.recommend.factors.ranker import build_factor_ranker
from srn_torch.models.recommend.ranker import Ranker, RankOptions
from srn_torch.models.recommend.ranking.model import Recommender
from srn_torch.models.recommend.trainer import RecommenderTrainer, compute_taste_scale
from srn_torch.models.recommend.validation import LIST_LENGTH, HeldOutLikes
from srn_torch.nn.bri import BRI
from srn_torch.training.loop import Validation
from srn_torch.training.objective import Objective
from srn_torch.training.search import Search, round_setting
from srn_torch.training.settings import BRISettings

MAX_VALIDATION_SCORES = 200_000_000  # Validation ranks a sample of the users, with about this many scores.
MIN_VALIDATION_USERS, MAX_VALIDATION_USERS = 500, 20_000


class FactorTrainer(RecommenderTrainer[Recommender]):
    task = "ranking"
    searched_settings = ("regularisation", "unobserved_weight")
    min_improvement = 2e-3
    validation_interval = 16

    @cached_property
    def like_rule(self) -> LikeRule:
        return LikeRule.from_values(self.network.coded_ratings.value, self.network.feedback)

    def build_model(
        self, network: Network, module: BRI, settings: BRISettings, summary: dict[str, float]
    ) -> Recommender:
        return Recommender.from_network(network, module, settings, summary=summary)

    def resolve_defaults(self) -> BRISettings:
        smaller_side = min(len(self.network.users), len(self.network.items))
        settings = self.user_settings.with_defaults(
            dimensions=self.limit_dimensions(min(128, smaller_side / 4)),
            unobserved_weight=0.05,
            steps=16,
            validation=0.1,
        )
        return settings.with_defaults(regularisation=round_setting(0.65 * compute_taste_scale(settings)))

    def build_objective(self, network: Network, settings: BRISettings) -> Objective:
        return Objective(network, settings, likes=True, seed=self.seed, device=self.device)

    def initialize_module(self, module: BRI, objective: Objective) -> None:
        initialize_from_svd(module, objective)

    def build_validation(self, train: Network, ratings: Ratings) -> Validation:
        item_count = len(train.items)
        max_users = int(
            np.clip(MAX_VALIDATION_SCORES // item_count, MIN_VALIDATION_USERS, MAX_VALIDATION_USERS)
        )
        likes = HeldOutLikes(self.like_rule.select_likes(ratings), item_count, max_users, self.seed)
        rated = CSR.from_coo(train.coded_ratings.user, train.coded_ratings.item, None, len(train.users))
        return Validation(
            "ndcg@10",
            lambda module: likes.compute_metrics(
                rank_training_items(build_factor_ranker(module, rated), train, likes.users)
            )["ndcg@10"],
            patience=self.user_settings.patience,
        )

    def search_hyperparameters(self, search: Search, objective: Objective, validation: Validation) -> None:
        search.scale_settings(self.min_improvement, max_steps=8, regularisation=1.4)
        # More weight on the unobserved pairs needs more regularisation.
        search.scale_settings(self.min_improvement, max_steps=3, unobserved_weight=2.5, regularisation=1.4)


def rank_training_items(ranker: Ranker, train: Network, users: np.ndarray) -> np.ndarray:
    """Return the lists of `users` among the items rated in `train`. The others would leak from validation."""
    is_rated = np.bincount(train.coded_ratings.item, minlength=len(train.items)) > 0
    options = RankOptions(None if is_rated.all() else is_rated)
    return ranker.rank(ranker.build_query(users), LIST_LENGTH, options).items
