"""Training of the rating model, with a hyperparameter search that minimises validation RMSE."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from srn_torch import metrics
from srn_torch._utils.resources import CPU
from srn_torch.callback import SILENT, Callback
from srn_torch.data.network import Network, Ratings
from srn_torch.data.targets import RatingScale
from srn_torch.errors import UserError, format_setting
from srn_torch.models.recommend.factors.initialization import initialize_from_offsets
from srn_torch.models.recommend.rating.attributes import AttributePrior
from srn_torch.models.recommend.rating.friends import FriendPrior
from srn_torch.models.recommend.rating.model import RatingModel
from srn_torch.models.recommend.settings import FRIEND_KEYS, RatingSettings
from srn_torch.models.recommend.trainer import RecommenderTrainer, ValidationFold, compute_taste_scale
from srn_torch.nn.bri import BRI
from srn_torch.nn.pairs import Pairs
from srn_torch.training.loop import TrainResult, Validation
from srn_torch.training.objective import Objective
from srn_torch.training.search import Search, round_setting
from srn_torch.training.settings import BRISettings

# Both for ratings with a standard deviation of 1.
INITIAL_REGULARISATION = 18.0
POPULARITY_STD = 0.4
MIN_OFFSET_PENALTY, MAX_OFFSET_PENALTY = 1.0, 500.0  # Bounds of the initial value.
# `dimensions` is searched only if factors reduce the RMSE of offsets alone by this fraction.
MIN_FACTOR_GAIN = 0.04
# If factors gain less than that and links are this sparse, the links are used only by `FriendPrior`.
MIN_LINKS_PER_RATING = 0.1


def fit_ratings(
    network: Network,
    settings: RatingSettings,
    *,
    module: BRI | None = None,
    seed: int = 0,
    device: torch.device = CPU,
    callback: Callback = SILENT,
    protocol: str | None = None,
    summary: dict[str, float] | None = None,
    warm_start: RatingModel | None = None,
) -> RatingModel:
    """Search the hyperparameters that are None in `settings`, then train on all of `network`.

    Args:
        network: A network with graded ratings.
        settings: The `model.*` keys.
        module: A custom module, which is trained in place.
        seed: Seeds the initial weights and a random validation split.
        device: The training device.
        callback: Receives progress and training curves.
        protocol: The validation split, "time" or "random". By default "time" if the ratings are dated.
        summary: The validation scores of the earlier fit that chose `settings`, to store in the model.
        warm_start: A model whose factors initialise the final fit.

    Returns:
        The model. Its `settings` are complete, so a fit with them skips the search.

    Raises:
        UserError: If `network` has no graded ratings, or a setting is invalid.
    """
    if len(network.coded_ratings) and network.feedback != "graded":
        raise UserError(
            f"task=ratings needs graded ratings, but these were read as {network.feedback}. "
            f"Use task=ranking, or {format_setting('data.feedback')}=graded if they are grades."
        )
    return _RatingTrainer(
        network, settings, module, seed, device, callback, protocol, summary, warm_start
    ).fit()


class _RatingTrainer(RecommenderTrainer[RatingModel]):
    task = "ratings"
    searched_settings = (
        "dimensions",
        "regularisation",
        "offset_regularisation",
        "item_offset_regularisation",
    )
    min_improvement = 1e-4
    validation_interval = 2
    attribute_weights: np.ndarray | None = None

    @cached_property
    def scale(self) -> RatingScale:
        return RatingScale.from_values(self.network.coded_ratings.value, self.user_settings.scaling)

    @cached_property
    def target_std(self) -> float:
        return float(self.scale.encode(self.network.coded_ratings.value).std()) or 1.0

    def build_model(
        self, network: Network, module: BRI, settings: BRISettings, summary: dict[str, float]
    ) -> RatingModel:
        settings = settings.with_defaults(**dict.fromkeys(FRIEND_KEYS, 0.0))
        return RatingModel.from_network(
            network,
            module,
            settings,
            summary=summary,
            attribute_weights=self.attribute_weights,
            **self.get_content_arguments(),
        )

    def needs_validation(self) -> bool:
        return super().needs_validation() or self._fits_friend_weights or any(self.attribute_tables)

    def finalize_search(self, best: BRISettings, fold: ValidationFold) -> tuple[BRISettings, float | None]:
        """Fit the weights of `FriendPrior` and `AttributePrior` on the validation set."""
        assert isinstance(best, RatingSettings)
        uses_friends = self._fits_friend_weights or any(best.friend_weights)
        if not uses_friends and not any(self.attribute_tables):
            return best, None
        module, ratings = fold.get_module(), fold.validation
        scores = module.rate_codes(ratings.user, ratings.item).numpy(force=True)
        if uses_friends:
            friends = FriendPrior(module, fold.train, self.scale, best)
            weights = map(round_setting, friends.fit_weights(ratings))
            best = best.with_defaults(**dict(zip(FRIEND_KEYS, weights, strict=True)))
            scores = scores + friends.predict(ratings.user, ratings.item, *best.friend_weights)
        if any(self.attribute_tables):
            prior = AttributePrior(module, fold.train.coded_ratings, self.scale, best, self.attribute_tables)
            self.attribute_weights = prior.fit_weights(ratings)
            scores = scores + prior.predict(ratings.user, ratings.item, self.attribute_weights)
        return best, metrics.rmse(ratings.value, self.scale.decode(scores))

    @property
    def _fits_friend_weights(self) -> bool:
        """`link_weight=0`, whether given or implied by the data, also disables `FriendPrior`."""
        return self.user_settings.link_weight != 0 and any(
            getattr(self.user_settings, key) is None for key in FRIEND_KEYS
        )

    def resolve_defaults(self) -> BRISettings:
        network, ratings = self.network, self.network.coded_ratings
        # An attribute table may add a large catalogue of unrated items.
        item_count = min(len(network.items), 2 * int(np.count_nonzero(np.bincount(ratings.item))))
        ratings_per_id = len(ratings) / (len(network.users) + item_count)
        settings = self.user_settings.with_defaults(
            dimensions=self.limit_dimensions(min(64, 4 * ratings_per_id)),
            offset_regularisation=_estimate_offset_penalty(ratings.user, ratings.value),
            item_offset_regularisation=_estimate_offset_penalty(ratings.item, ratings.value),
            steps=80,
        )
        return settings.with_defaults(
            regularisation=round_setting(
                INITIAL_REGULARISATION * self.target_std * compute_taste_scale(settings)
            )
        )

    def build_objective(self, network: Network, settings: BRISettings) -> Objective:
        """Unlike the paper, set the prior mean of the first item dimension to the log popularity.

        The matching user dimension is then a slope on popularity, which also applies to unseen items.
        """
        objective = Objective(network, settings, seed=self.seed, device=self.device)
        std = POPULARITY_STD * math.sqrt(self.target_std)
        objective.item_prior_means = std * _standardize_log_counts(objective.item_counts)
        return objective

    def initialize_module(self, module: BRI, objective: Objective) -> None:
        initialize_from_offsets(module, objective)
        if objective.item_prior_means is not None:
            module.item_factors.detach()[:, 0] = objective.item_prior_means
            module.item_prior[0] = objective.item_prior_means.min()  # The least popular.

    def build_validation(self, train: Network, ratings: Ratings) -> Validation:
        pairs = Pairs(ratings.user, ratings.item, (len(train.users), len(train.items)), self.device)

        def compute_rmse(module: BRI) -> float:
            return metrics.rmse(ratings.value, self.scale.decode(module.rate(pairs).cpu().numpy()))

        # Factors that start near 0 first fit noise, so the error may rise for some steps before it falls.
        return Validation(
            "rmse",
            compute_rmse,
            higher_is_better=False,
            patience=self.user_settings.patience,
            min_steps=16,
            min_delta=0.01,
        )

    def search_hyperparameters(self, search: Search, objective: Objective, validation: Validation) -> None:
        # On n ratings, a worse model can seem better by up to about 1 / n.
        margin = max(self.min_improvement, 1 / (search.best.validation * len(self.network.coded_ratings)))
        offsets_rmse = math.inf
        if search.best.rating_offsets:
            offsets = self._search_offset_penalties(search.best, objective, validation, margin)
            search.best, offsets_rmse = offsets.best, offsets.best_score
        # If factors do not improve on offsets alone, stronger regularisation cannot help.
        max_reverse_steps = 8 if search.best_score < (1 - 10 * self.min_improvement) * offsets_rmse else 0
        search.scale_settings(
            margin,
            max_steps=8,
            max_reverse_steps=max_reverse_steps,
            plateau=self.min_improvement,
            regularisation=1 / 1.4,
        )
        if search.best_score > (1 - MIN_FACTOR_GAIN) * offsets_rmse:
            has_few_links = len(self.network.coded_links) < MIN_LINKS_PER_RATING * len(
                self.network.coded_ratings
            )
            if has_few_links and self._fits_friend_weights and not self._requires_links:
                search.freeze_setting("link_weight")
            return
        # For low-rank ratings, fewer dimensions and weaker regularisation do better.
        doublings = int(math.log2(self.limit_dimensions(256) / (search.best.dimensions or 1)))
        if search.scale_settings(
            max(margin, 10 * self.min_improvement), max_steps=3, max_reverse_steps=doublings, dimensions=0.5
        ):
            search.scale_settings(margin, regularisation=1 / 1.4)

    def _search_offset_penalties(
        self, first: BRISettings, objective: Objective, validation: Validation, margin: float
    ) -> Search:
        """Tune the offsets' penalties without factors, which is much cheaper."""
        module = BRI(*objective.shape, 1, p=1.0, rating_offsets=True, generator=torch.Generator())
        module.to(self.device).requires_grad_(False).user_factors.zero_()

        def run_trial(settings: BRISettings) -> TrainResult:
            initialize_from_offsets(module, objective.with_settings(settings))
            return TrainResult(0, validation.measure(module))

        search = Search(self.user_settings, first, run_trial, higher_is_better=False)
        search.scale_settings(margin, plateau=self.min_improvement, item_offset_regularisation=1.5)
        search.scale_settings(margin, plateau=self.min_improvement, offset_regularisation=1.5)
        return search


def _estimate_offset_penalty(codes: np.ndarray, values: np.ndarray) -> float:
    """Return the within-group variance over the between-group variance, by the method of moments."""
    values, counts = values - values.mean(), np.bincount(codes)
    group_count, between = np.count_nonzero(counts), (np.bincount(codes, values) ** 2 / counts.clip(1)).sum()
    within = (values @ values - between) / max(len(values) - group_count, 1)
    variance = (between - (group_count - 1) * within) / max(len(values) - counts @ counts / len(values), 1)
    return (
        round_setting(np.clip(within / variance, MIN_OFFSET_PENALTY, MAX_OFFSET_PENALTY))
        if variance > 0
        else MAX_OFFSET_PENALTY
    )


def _standardize_log_counts(counts: Tensor) -> Tensor:
    """Return log counts with a count-weighted mean of 0 and a standard deviation of at most 1."""
    logs, weights = counts.log1p(), counts / counts.sum()
    logs = logs - weights @ logs
    return logs / (weights @ logs.square()).sqrt().clamp_min(1.0)
