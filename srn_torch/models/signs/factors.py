"""Train BRI's factors on signs, with out-of-fold scores of the validation links."""

import copy
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from srn_torch import metrics
from srn_torch._utils.resources import CPU
from srn_torch.callback import SILENT, Callback
from srn_torch.data.network import Links, Network
from srn_torch.features.signs.columns import ColumnData
from srn_torch.models.base import BRIModel
from srn_torch.models.signs.folds import Folds
from srn_torch.models.signs.rule import Scorer
from srn_torch.models.signs.settings import SignSettings
from srn_torch.nn.bri import BRI
from srn_torch.nn.heads import StatusHead
from srn_torch.nn.pairs import Pairs
from srn_torch.training.build import load_module
from srn_torch.training.factors import apply_module_settings, orient_status, prepare_module
from srn_torch.training.loop import TrainResult, Validation, train
from srn_torch.training.objective import Objective
from srn_torch.training.settings import BRISettings

_STATUS_SAMPLE_SIZE = 100_000


class SignFit(NamedTuple):
    """The result of a registry entry's `sign_fitter`."""

    module: BRI | None
    scorer: Scorer | None
    validation_scores: np.ndarray  # The out-of-fold scores of `folds.validation_links`.
    settings: SignSettings  # With the data-dependent defaults filled in.
    columns: ColumnData | None = None  # The tables that `scorer.encoder` reads.


def fit_factor_signs(folds: Folds, trainer: "FactorTrainer") -> SignFit:
    """Fit one of the paper's factor models."""
    settings = with_sign_defaults(apply_module_settings(trainer.settings, trainer.module), folds.network)
    use_labels = settings.spec.link_term == "signs"
    module, validation_scores = replace(trainer, settings=settings).cross_fit(folds, use_labels=use_labels)
    return SignFit(module, None, validation_scores, settings)


def fit_factors(
    network: Network,
    settings: SignSettings,
    *,
    module: BRI | None = None,
    validation: Validation | None = None,
    seed: int = 0,
    device: torch.device = CPU,
    callback: Callback = SILENT,
) -> tuple[BRI, TrainResult]:
    """Train the factor model `settings.name`, or `module` in place, with Adam on a deduplicated network."""
    module = prepare_module(network, settings, module, tables=8, seed=seed, device=device)
    objective = Objective(network, settings, seed=seed, device=device)
    objective.zero_unobserved_rows(module)
    optimizer = torch.optim.Adam(module.parameters(), settings.learning_rate, fused=True)
    steps = objective.settings.steps or 0
    result = train(module, objective, optimizer, steps=steps, validation=validation, callback=callback)
    orient_status(module, network, objective)
    return module, result


def with_sign_defaults(settings: SignSettings, network: Network) -> SignSettings:
    """Fill in the settings of the factors that depend on the data."""
    links, has_ratings = network.coded_links, len(network.coded_ratings) > 0
    # Offsets alone can fit every unlabelled link, which removes the signal from the ratings. With ratings
    # they are therefore enabled only from one label per two linked users.
    min_labels = (
        np.count_nonzero(np.bincount(np.append(links.source, links.target))) / 2 if has_ratings else 1
    )
    is_well_labelled = bool(np.count_nonzero(links.sign) >= min_labels)
    if settings.spec.evidence:
        # The head already has degree features, and offsets would absorb part of the status.
        settings = settings.with_defaults(tie_offsets=False)
        if not has_ratings:
            settings = settings.with_defaults(dimensions=8, steps=50)
        elif is_well_labelled:
            settings = settings.with_defaults(dimensions=16)
    return settings.with_defaults(
        dimensions=32,
        tie_offsets=is_well_labelled and settings.spec.tie_offsets,
        link_weight=0.1 if is_well_labelled and settings.spec.link_term != "existence" else 1.0,
        regularisation=0.5 if has_ratings else 10.0,
        steps=100,
    )


def clear_unused_settings(settings: SignSettings, module: BRI | None) -> SignSettings:
    """Return the settings to record: the options of `module`, and None for keys that the model ignores."""
    spec, unused = settings.spec, list[str]()
    if module is None:
        unused += {field.name for field in fields(BRISettings)} - {"name", "validation", "scaling"}
        unused += ["learning_rate"]
    if spec.link_term != "existence":
        unused += ["non_link_weight"]
    if spec.link_term != "signs":
        unused += ["label_weight"]
    if spec.link_term is None:
        unused += ["link_weight"]
    if not spec.evidence:
        unused += ["evidence_hidden", "evidence_steps", "rater_probation"]
    values: dict[str, Any] = ({} if module is None else module.options) | dict.fromkeys(unused)
    return replace(settings, **values)


@torch.no_grad()
def compute_tie_scores(module: BRI, links: Links) -> np.ndarray:
    users, device = module.shape[0], module.user_factors.device
    return module.tie(Pairs(links.source, links.target, (users, users), device)).cpu().double().numpy()


@torch.no_grad()
def fit_status_head(module: BRI, links: Links, seed: int) -> None:
    """Fit a status head that has weight 0 in the score to the signs of `links`, by ridge regression."""
    if module.q3 or not isinstance(module.head, StatusHead):
        return
    links = links.take(np.random.default_rng(seed).permutation(len(links))[:_STATUS_SAMPLE_SIZE])
    factors = module.user_factors.cpu().double().numpy()
    differences = factors[links.source] - factors[links.target]
    theta = np.linalg.solve(
        differences.T @ differences + np.eye(differences.shape[1]), differences.T @ links.sign
    )
    module.head.theta.copy_(torch.from_numpy(theta))


@dataclass(frozen=True)
class FactorTrainer:
    """Trains the factor model `settings.name`, or the user's `module`."""

    settings: SignSettings
    module: BRI | None
    seed: int
    device: torch.device
    callback: Callback
    warm_start: BRIModel | None = None

    def cross_fit(
        self, folds: Folds, *, use_labels: bool = True, refit: bool = True
    ) -> tuple[BRI, np.ndarray]:
        """Return the factors and the out-of-fold scores of `folds.validation_links`.

        With a single holdout set, the factors are retrained on all links only if `refit` is set.
        """
        network = folds.network
        if not folds.indices:
            return self._fit_final(network if use_labels else network.with_signs(0)), np.empty(0)
        if folds.keep_links and not use_labels:  # One fit serves every fold.
            network = network.with_signs(0)
            module, _ = self._fit(
                "factors", network, copy.deepcopy(self.module) if self.warm_start else self.module
            )
            validation_scores = compute_tie_scores(module, folds.validation_links)
            return self._fit_final(network) if self.warm_start else module, validation_scores
        scores = []
        for number, fold in enumerate(folds.indices, 1):
            links = network.coded_links.take(fold)
            name = "factors_validation" if folds.is_holdout else f"factors_fold_{number}"
            # A cross-validation fold is too small for early stopping.
            module, steps = self._fit(
                name, folds.hide_fold(fold), copy.deepcopy(self.module), links if folds.is_holdout else None
            )
            scores.append(compute_tie_scores(module, links))
        if refit or self.warm_start or not folds.is_holdout:
            module = self._fit_final(network, steps if folds.is_holdout else None)
        return module, np.concatenate(scores)

    def _fit_final(self, network: Network, steps: int | None = None) -> BRI:
        """Only this fit starts from `warm_start`, which may have seen the validation labels."""
        if self.warm_start is None:
            return self._fit("factors", network, self.module, steps=steps)[0]
        module = prepare_module(
            network, self.settings, self.module, tables=8, seed=self.seed, device=self.device
        )
        self.warm_start.copy_factors(module, network)
        return self._fit("factors_warm_start", network, module, steps=steps)[0]

    def _fit(
        self,
        name: str,
        network: Network,
        module: BRI | None,
        early_stopping_links: Links | None = None,
        steps: int | None = None,
    ) -> tuple[BRI, int]:
        settings = self.settings if steps is None else replace(self.settings, steps=steps)
        validation = None
        if early_stopping_links is not None:
            validation = Validation(
                "auc",
                lambda module: metrics.auc(
                    early_stopping_links.sign, compute_tie_scores(module, early_stopping_links)
                ),
                patience=settings.patience,
            )

        def run_stage(stage: Callback) -> dict[str, Any]:
            trained_module, result = fit_factors(
                network,
                settings,
                module=module,
                validation=validation,
                seed=self.seed,
                device=self.device,
                callback=stage,
            )
            return {"module": trained_module.to_state(), "steps": result.steps}

        result = self.callback.run_cached(name, run_stage)
        return load_module(result["module"], module).to(self.device), result["steps"]
