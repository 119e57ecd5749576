"""The trainer of `bri_evidence` for ranking."""

import copy
import logging
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from srn_torch._utils.resources import get_free_memory
from srn_torch.callback import Callback
from srn_torch.checkpoint.schema import State
from srn_torch.data.network import Network, Ratings
from srn_torch.data.sparse import CSR
from srn_torch.data.splits import is_dated
from srn_torch.features.homophily import detect_homophily
from srn_torch.features.ranking.factor_features import compute_principal_axes
from srn_torch.features.ranking.graph import InteractionGraph
from srn_torch.metrics import MIN_CASES
from srn_torch.models.recommend.content.fit import simulate_cold_items
from srn_torch.models.recommend.content.model import ContentModel
from srn_torch.models.recommend.evidence.head import RankingHead
from srn_torch.models.recommend.evidence.lists import (
    MAX_COLD_USERS,
    MAX_TRAINING_USERS,
    fit_head,
    sample_training_profiles,
)
from srn_torch.models.recommend.evidence.ranker import EvidenceRanker
from srn_torch.models.recommend.evidence.user_ranker import fit_user_head
from srn_torch.models.recommend.factors.als import train_als
from srn_torch.models.recommend.ranking.factor_trainer import FactorTrainer, rank_training_items
from srn_torch.models.recommend.ranking.model import EvidenceRecommender
from srn_torch.models.recommend.settings import RankingSettings
from srn_torch.models.recommend.splits import split_newcomers
from srn_torch.models.recommend.trainer import compute_taste_scale
from srn_torch.models.recommend.validation import HeldOutLikes
from srn_torch.nn.bri import BRI
from srn_torch.training.loop import TrainResult, Validation
from srn_torch.training.objective import Objective
from srn_torch.training.search import round_setting
from srn_torch.training.settings import BRISettings

logger = logging.getLogger(__name__)

ALS_STEPS, ALS_FACTOR_COPIES = 3, 8
MAX_MEMORY_FRACTION = 0.5  # Of the free memory, for training the default dimensions.
COLD_USER_FRACTION = 0.12  # Of the users, whose likes are hidden from the head's fold.
MAX_PROPOSERS = 100  # Further neighbours add little to the candidates, though they still give features.
SCORED_FRACTION, MAX_SCORED_USERS = 0.1, 1000  # The users excluded from head training, to score the head.


class EvidenceTrainer(FactorTrainer):
    """Trains the head on a validation fold. It learns the weight of the factors, so there is no search."""

    user_settings: RankingSettings
    head: RankingHead | None = None

    def needs_validation(self) -> bool:
        return True

    def fit(self) -> EvidenceRecommender:
        model = super().fit()
        assert isinstance(model, EvidenceRecommender)

        def fit_state(callback: Callback) -> State | None:
            assert model.module is not None
            head = fit_user_head(model.graph, model.module, self.seed, callback)
            return None if head is None else head.to_state()

        if len(model.history.coded_links) and (state := self.callback.run_cached("users", fit_state)):
            model.user_head = RankingHead.from_state(state).to(self.device)
        return model

    def resolve_defaults(self) -> BRISettings:
        defaults, network = super().resolve_defaults(), self.network
        # With many users a smaller fraction gives enough lists, from profiles that resemble the final ones.
        fraction = np.clip(2400 / len(network.users), 0.1, 0.2)
        settings = self.user_settings.with_defaults(
            dimensions=self._choose_dimensions(),
            validation=0.15 if self.protocol == "time" else round(float(fraction), 2),
            unobserved_weight=defaults.unobserved_weight,
            steps=ALS_STEPS if self._uses_als else defaults.steps,
        )
        regularisation = np.clip(5 * (len(network.users) / len(network.coded_ratings)) ** 0.5, 0.7, 1.4)
        return settings.with_defaults(
            regularisation=round_setting(regularisation * compute_taste_scale(settings))
        )

    def build_model(
        self, network: Network, module: BRI, settings: BRISettings, summary: dict[str, float]
    ) -> EvidenceRecommender:
        flags = {"uses_times": self.protocol == "time", "uses_links": self._uses_links}
        model = EvidenceRecommender.from_network(
            network,
            module,
            settings,
            summary=summary,
            head=self.head,
            max_proposers=MAX_PROPOSERS,
            **self.get_content_arguments(),
            **flags,
        )
        model.graph.similar_items  # noqa: B018  # The one expensive matrix is part of the fit.
        return model

    @property
    def _uses_als(self) -> bool:
        """Whether the loss is that of plain matrix factorisation."""
        settings = self.user_settings
        has_other_terms = settings.link_weight or settings.label_weight or settings.rating_offsets
        return self.module is None and settings.p == 1 and settings.rating_weight > 0 and not has_other_terms

    @property
    def _factor_copies(self) -> int:
        return ALS_FACTOR_COPIES if self._uses_als else super()._factor_copies

    def _choose_dimensions(self) -> int:
        """Return a multiple of 8 that grows with the ratings, if there are enough per user and item."""
        ratings = self.network.coded_ratings
        user_count, item_count = len(self.network.users), len(self.network.items)
        # The catalogue may list many items that have only attributes.
        sides = user_count, min(item_count, 2 * int(np.count_nonzero(np.bincount(ratings.item))))
        dimensions = min(2.8 * len(ratings) ** (1 / 3), 24 * len(ratings) / sum(sides), min(sides) / 4)
        dimension_bytes = 4 * self._factor_copies * (user_count + item_count)
        affordable = MAX_MEMORY_FRACTION * get_free_memory(self.device) / dimension_bytes
        return max(8, int(min(dimensions, affordable)) // 8 * 8)

    def _optimize(
        self, module: BRI, objective: Objective, steps: int, validation: Validation | None, callback: Callback
    ) -> TrainResult:
        if not self._uses_als:
            return super()._optimize(module, objective, steps, validation, callback)
        train_als(module, objective, steps, callback)
        return TrainResult(steps, None)

    def _limit_validation_users(self, train: Network, ratings: Ratings) -> tuple[Network, Ratings]:
        """Return the ratings of surplus users to training, so that the fold resembles the final model."""
        users = np.random.default_rng(self.seed).permutation(np.unique(ratings.user))
        ratings = ratings.take(np.isin(ratings.user, users[: MAX_TRAINING_USERS + MAX_SCORED_USERS]))
        held_out = CSR.from_coo(ratings.user, ratings.item, None, len(train.users))
        rows = self.network.coded_ratings
        return replace(train, coded_ratings=rows.take(~held_out.contains(rows.user, rows.item))), ratings

    @cached_property
    def _uses_links(self) -> bool:
        """False if the links are unrelated to the ratings, since the head would overfit to them."""
        if is_noise := detect_homophily(self.network, self.seed) is False:
            logger.info("Linked users are no more alike than chance, so the lists do not use the links.")
        return not is_noise

    def _fit_validation_fold(
        self, initial: BRISettings, train: Network, ratings: Ratings
    ) -> tuple[BRISettings, dict[str, float]]:
        state = self.callback.run_cached("fold", partial(self._fit_head, initial, train, ratings))
        if state["head"] is not None:
            self.head = RankingHead.from_state(state["head"]).to(self.device)
        self.content = ContentModel.from_state(state["content"], *self.attribute_tables).to(self.device)
        return initial, self.summary or state["summary"]

    def _fit_head(self, settings: BRISettings, train: Network, ratings: Ratings, callback: Callback) -> State:
        """Return the head's state, and its score on users that it was not trained on."""
        if self.protocol != "time":
            train, ratings = self._limit_validation_users(train, ratings)
        # The split alone leaves too few cold-start users.
        fraction = min(COLD_USER_FRACTION, MAX_COLD_USERS / len(train.users))
        if self.protocol == "time" and not is_dated(train.coded_links):
            fraction = 0  # Hidden likes have any age, so without dated links they would teach old favourites.
        train, hidden = split_newcomers(train, fraction, self.seed + 2)
        if self.content.item_fields:
            train = simulate_cold_items(train, ratings, self.seed + 3)
        objective, module = self.build_objective(train, settings), copy.deepcopy(self.module)
        module, _ = self._train(train, objective, settings, module, None, callback.stage("factors"))
        graph = InteractionGraph(
            train, self.like_rule, self.protocol == "time", self._uses_links, MAX_PROPOSERS
        )
        ranker = EvidenceRanker(graph, module, compute_principal_axes(module))
        self.content.fit_head(
            graph, self.attribute_tables[1], self.seed, self.device, callback.stage("content")
        )
        ranker = self.content.extend_ranker(ranker, *self.attribute_tables)
        if graph.uses_times:
            # Hidden likes have any age, so they are targets only for users with a dated rating or link.
            dated_counts = graph.likes.row_lengths + graph.friends.row_lengths * graph.uses_link_times
            hidden = hidden.take(dated_counts[hidden.user] > 0)
        user, item = np.append(ratings.user, hidden.user), np.append(ratings.item, hidden.item)
        likes = self.like_rule.select_likes(Ratings(user, item, np.append(ratings.value, hidden.value)))
        users = np.random.default_rng(self.seed).permutation(np.setdiff1d(likes.user, hidden.user))
        scored_count = min(int(SCORED_FRACTION * len(users)), MAX_SCORED_USERS)
        is_scored = np.isin(likes.user, users[:scored_count]) & (scored_count >= MIN_CASES)
        ranker = replace(ranker, head=self._train_head(ranker, likes.take(~is_scored), callback))
        summary = {}
        if is_scored.any():
            scored = HeldOutLikes(likes.take(is_scored), graph.item_count)
            rankings = rank_training_items(ranker, train, scored.users)
            summary["validation/ndcg@10"] = scored.compute_metrics(rankings)["ndcg@10"]
        return {
            "head": None if ranker.head is None else ranker.head.to_state(),
            "content": self.content.to_state(),
            "summary": summary,
        }

    def _train_head(self, ranker: EvidenceRanker, likes: Ratings, callback: Callback) -> RankingHead | None:
        if not len(likes):
            return None
        profiles = sample_training_profiles(ranker.graph, np.unique(likes.user), self.seed)
        hidden_size, steps = self.user_settings.evidence_hidden, self.user_settings.evidence_steps
        return fit_head(ranker, profiles, likes, hidden_size, steps, self.seed, callback)
