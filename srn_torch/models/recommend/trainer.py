"""The training procedure of rating and ranking models: hyperparameter search, then a fit on all the data."""

import copy
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import torch

from srn_torch.callback import SILENT, Callback
from srn_torch.data.attributes import AttributeTable
from srn_torch.data.deduplicate import settle
from srn_torch.data.network import Network, Ratings
from srn_torch.data.splits import resolve_rating_protocol, split_ratings
from srn_torch.errors import UserError, format_setting
from srn_torch.metrics import MIN_CASES
from srn_torch.models.base import BRIModel
from srn_torch.models.recommend.content.model import ContentModel
from srn_torch.models.recommend.settings import FRIEND_KEYS
from srn_torch.nn.bri import BRI
from srn_torch.optim.quasi_newton import HISTORY_SIZE, QuasiNewton
from srn_torch.training.curvature import estimate_curvature
from srn_torch.training.factors import apply_module_settings, orient_status, override_settings, prepare_module
from srn_torch.training.loop import TrainResult, Validation, train, wrap_last_good
from srn_torch.training.objective import Objective
from srn_torch.training.search import Search
from srn_torch.training.settings import BRISettings

logger = logging.getLogger(__name__)

INITIAL_LINK_WEIGHT = 0.05
MAX_FACTOR_ELEMENTS = 16_000_000  # Limits the default dimensions.


class ValidationFold(NamedTuple):
    train: Network
    validation: Ratings
    get_module: Callable[[], BRI]  # Returns the best module for `train`, retraining it after a resume.


@dataclass
class RecommenderTrainer[Model: BRIModel](ABC):
    """One fit. A subclass defines its task's defaults, objective, initialisation, validation and search."""

    network: Network
    user_settings: BRISettings  # A field that is None is left to the defaults or to the search.
    module: BRI | None
    seed: int
    device: torch.device
    callback: Callback
    protocol: str | None = None  # The validation split: "time", "random", or None to infer it.
    summary: dict[str, float] | None = None  # The validation scores of the search that chose `user_settings`.
    warm_start: BRIModel | None = (
        None  # It has seen the validation set, so it initialises only the final fit.
    )

    task: ClassVar[str]
    searched_settings: ClassVar[tuple[str, ...]]
    min_improvement: ClassVar[float]  # A smaller relative gain in the validation score counts as noise.
    validation_interval: ClassVar[int]  # In steps.

    @abstractmethod
    def build_model(
        self, network: Network, module: BRI, settings: BRISettings, summary: dict[str, float]
    ) -> Model:
        """Wrap a trained `module`."""

    @abstractmethod
    def resolve_defaults(self) -> BRISettings:
        """Return `user_settings` with an initial value for each unset field."""

    @abstractmethod
    def build_objective(self, network: Network, settings: BRISettings) -> Objective: ...

    @abstractmethod
    def initialize_module(self, module: BRI, objective: Objective) -> None: ...

    @abstractmethod
    def build_validation(self, train: Network, ratings: Ratings) -> Validation: ...

    @abstractmethod
    def search_hyperparameters(self, search: Search, objective: Objective, validation: Validation) -> None:
        """Move `search.best` to the best values of `searched_settings`."""

    def finalize_search(self, best: BRISettings, fold: ValidationFold) -> tuple[BRISettings, float | None]:
        """Fit the settings that need trained factors. Return them, and a new validation score if any."""
        return best, None

    def needs_validation(self) -> bool:
        keys = (*self.searched_settings, "link_weight", "steps")
        return any(getattr(self.user_settings, key) is None for key in keys)

    def fit(self) -> Model:
        self._validate_inputs()
        link_weight = INITIAL_LINK_WEIGHT if self._requires_links else 0.0
        settings, summary = self.resolve_defaults().with_defaults(link_weight=link_weight), self.summary or {}
        if self.needs_validation():
            split = split_ratings(
                self.network, settings.validation, self.seed + 1, self.protocol, keep_undated=True
            )
            if len(split[1]) >= MIN_CASES:
                settings, summary = self._fit_validation_fold(settings, *split)
            else:
                logger.info("There are too few ratings for a validation set, so the defaults are used.")
            del split
        objective, callback = self.build_objective(self.network, settings), self.callback.stage("fit")
        module, _ = self._train(
            self.network, objective, settings, self.module, None, callback, self.warm_start
        )
        orient_status(module, self.network, objective)
        return self.build_model(self.network, module, settings, summary)

    @cached_property
    def attribute_tables(self) -> tuple[AttributeTable, AttributeTable]:
        """Of the users and of the items."""
        users, items = self.network.user_attributes, self.network.item_attributes
        return AttributeTable.from_frame(users), AttributeTable.from_frame(items)

    @cached_property
    def content(self) -> ContentModel:
        return ContentModel.select_fields(self.network, *self.attribute_tables, self.seed)

    def get_content_arguments(self) -> dict[str, Any]:
        users, items = self.attribute_tables
        return {"user_attributes": users, "item_attributes": items, "content": self.content}

    def limit_dimensions(self, dimensions: float) -> int:
        """Cap `dimensions` by the size of the factors, and round down to a multiple of 8 for SIMD."""
        limit = max(16, MAX_FACTOR_ELEMENTS // (len(self.network.users) + len(self.network.items)))
        return max(8, int(min(dimensions, limit)) // 8 * 8)

    @property
    def _factor_copies(self) -> int:
        """The peak number of copies of the factors in memory during training."""
        return 2 * HISTORY_SIZE + 8

    @property
    def _requires_links(self) -> bool:
        """Whether the model has a balance or status head, which learns only from links."""
        return (self.user_settings.spec if self.module is None else self.module).head is not None

    def _validate_inputs(self) -> None:
        self.user_settings.check()
        if not len(self.network.coded_ratings):
            key = format_setting("data.ratings")
            raise UserError(f"task={self.task} needs ratings or likes, and there are none. Set {key}.")
        self.network, settings = settle(self.network), apply_module_settings(self.user_settings, self.module)
        self.protocol = resolve_rating_protocol(self.network, self.protocol)
        if settings.spec.link_term is None:
            settings = override_settings(settings, f"{settings.name} ignores links", link_weight=0.0)
        elif not len(self.network.coded_links):
            settings = override_settings(settings, "there are no links", link_weight=0.0)
        self.user_settings = settings
        if isinstance(self.module, BRI) and self.module.user_factors.dtype != torch.get_default_dtype():
            raise UserError(
                f"The module is in {self.module.user_factors.dtype}, and task={self.task} trains in "
                f"{torch.get_default_dtype()}. Convert the module, or call torch.set_default_dtype."
            )

    def _fit_validation_fold(
        self, initial: BRISettings, train: Network, ratings: Ratings
    ) -> tuple[BRISettings, dict[str, float]]:
        """Return the best settings for the validation `ratings`, and their scores."""
        objective, validation = self.build_objective(train, initial), self.build_validation(train, ratings)
        stage = self.callback.stage("search")
        modules: dict[str, BRI] = {}  # Of the best and the latest trial.

        def train_trial(settings: BRISettings, callback: Callback) -> list:
            for key in modules.keys() - {repr(search.best)}:
                del modules[key]
            module = copy.deepcopy(self.module)
            modules[repr(settings)], result = self._train(
                train, objective, settings, module, validation, callback
            )
            return list(result)

        def run_trial(settings: BRISettings) -> TrainResult:
            name = _format_trial_name(self.user_settings, settings)
            return TrainResult(*stage.run_cached(name, partial(train_trial, settings)))

        def get_best_module() -> BRI:
            if repr(search.best) not in modules:
                train_trial(search.best, SILENT)
            return modules[repr(search.best)]

        search = Search(self.user_settings, initial, run_trial, higher_is_better=validation.higher_is_better)
        self.search_hyperparameters(search, objective, validation)
        if search.is_free("link_weight") and (
            self._requires_links or search.try_settings(self.min_improvement, link_weight=INITIAL_LINK_WEIGHT)
        ):
            search.scale_settings(self.min_improvement, max_steps=3, link_weight=4.0)
        best, key = search.best, f"validation/{validation.name}"
        steps, score, _ = search.evaluate(best)
        summary = {key: score}
        if len(train.coded_links) and best.spec.link_term is not None:
            summary[f"{key}_without_links"] = search.evaluate(_disable_link_loss(best)).score
        fold = ValidationFold(train, ratings, get_best_module)
        best, final_score = self.finalize_search(replace(best, steps=steps), fold)
        summary[key] = score if final_score is None else final_score
        scores = {
            name: value for name, value in summary.items() if value is not None and not math.isnan(value)
        }
        return best, self.summary or scores

    def _train(
        self,
        network: Network,
        objective: Objective,
        settings: BRISettings,
        module: BRI | None,
        validation: Validation | None,
        callback: Callback,
        warm_start: BRIModel | None = None,
    ) -> tuple[BRI, TrainResult]:
        module = prepare_module(
            network, settings, module, tables=self._factor_copies, seed=self.seed, device=self.device
        )
        objective = objective.with_settings(settings.with_defaults(label_weight=settings.link_weight))
        self.initialize_module(module, objective)
        if warm_start is not None:
            warm_start.copy_factors(module, network)
        with wrap_last_good(lambda last_good: self.build_model(network, last_good, settings, {})):
            return module, self._optimize(module, objective, settings.steps or 0, validation, callback)

    def _optimize(
        self, module: BRI, objective: Objective, steps: int, validation: Validation | None, callback: Callback
    ) -> TrainResult:
        optimizer = QuasiNewton(module, estimate_curvature(objective, module))
        return train(
            module,
            objective,
            optimizer,
            steps=steps,
            validation=validation,
            validation_interval=self.validation_interval,
            callback=callback,
        )


def disable_links(settings: BRISettings) -> BRISettings:
    """Return `settings` with zero weight on the link loss and on the friend prior."""
    friend_weights = {key: 0.0 for key in FRIEND_KEYS if hasattr(settings, key)}
    return replace(_disable_link_loss(settings), **friend_weights)  # type: ignore[arg-type]


def compute_taste_scale(settings: BRISettings) -> float:
    """Return the factor by which `p I + (1 - p) M` scales a typical dimension."""
    assert settings.dimensions is not None
    return settings.p + (1 - settings.p) / settings.dimensions


def _disable_link_loss(settings: BRISettings) -> BRISettings:
    return replace(settings, link_weight=0.0, label_weight=None if settings.label_weight is None else 0.0)


def _format_trial_name(user_settings: BRISettings, trial: BRISettings) -> str:
    """Name a trial, for the console and TensorBoard, by the values that the user left unset."""
    values = {key: value for key, value in vars(trial).items() if value != getattr(user_settings, key)}
    return ",".join(f"{key}={value}" for key, value in values.items() if key != "steps") or "as given"
