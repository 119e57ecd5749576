"""`fit_signs`: the entry point that trains every sign model, with any number of labels."""

import logging

import torch

from srn_torch._utils.resources import CPU
from srn_torch.callback import SILENT, Callback
from srn_torch.data.deduplicate import settle
from srn_torch.data.network import Links, Network
from srn_torch.errors import UserError, format_setting
from srn_torch.features.signs.columns import list_columns
from srn_torch.models.base import BRIModel
from srn_torch.models.signs.baselines import RandomScorer
from srn_torch.models.signs.calibration import find_best_threshold
from srn_torch.models.signs.decision import (
    fit_rule_to_labels,
    fit_rule_without_labels,
    score_links,
    warn_if_at_chance,
)
from srn_torch.models.signs.evidence.model import StaticSignModel
from srn_torch.models.signs.factors import FactorTrainer, SignFit, clear_unused_settings
from srn_torch.models.signs.folds import Folds
from srn_torch.models.signs.model import SignModel
from srn_torch.models.signs.rule import SignRule
from srn_torch.models.signs.settings import SignSettings
from srn_torch.models.signs.temporal.fit import can_fit_temporal, fit_temporal_model
from srn_torch.nn.bri import BRI
from srn_torch.registry import import_model_object
from srn_torch.training.loop import wrap_last_good

logger = logging.getLogger(__name__)


def fit_signs(
    network: Network,
    settings: SignSettings,
    *,
    module: BRI | None = None,
    warm_start: BRIModel | None = None,
    protocol: str | None = None,
    threshold_links: Links | None = None,
    has_test_set: bool = False,
    seed: int = 0,
    device: torch.device = CPU,
    callback: Callback = SILENT,
) -> SignModel:
    """Train the model `settings.name`, or `module` in place, on all of `network`.

    Args:
        network: The links, and any ratings.
        settings: The `model.*` keys.
        module: A factor module to train instead of a new one.
        warm_start: A fitted model whose factors initialise the final training run.
        protocol: How the test links were held out, so that validation links are held out alike. By default
            it is `time` if every link has a time and a sign, `natural` if some links have no sign, and
            otherwise `edge`.
        threshold_links: Signed links that only set the threshold, as in the paper's protocol.
        has_test_set: If true, the caller checks for chance-level accuracy, so this function does not warn.
        seed: Seeds initialisation, validation folds and minibatches.
        device: Where to train.
        callback: Receives progress, losses and snapshots.

    Returns:
        The fitted model, with its validation metrics in `summary`.

    Raises:
        UserError: A setting is invalid, or `network` lacks links, ratings or labels that the model needs.
        DivergedError: The loss of the factors diverged.
    """
    settings = settings.with_defaults(**vars(SignSettings()))
    settings.check()
    settings = settings.with_defaults(
        threshold_metric="balanced_error" if protocol == "balanced" else "accuracy"
    )

    def wrap_factors(factors: BRI) -> SignModel:
        return SignModel.from_network(
            network, factors, settings, sign_rule=SignRule(undirected=network.undirected)
        )

    trainer = FactorTrainer(settings, module, seed, device, callback, warm_start)
    with wrap_last_good(wrap_factors):
        if can_fit_temporal(network, settings, module, protocol):
            model: SignModel = fit_temporal_model(network, trainer)
        else:
            model = _fit_static_model(settle(network), trainer, protocol, threshold_links)
    sign = network.coded_links.sign
    has_both_signs = bool(sign.min(initial=0) < 0 < sign.max(initial=0))
    if has_both_signs and not has_test_set:
        warn_if_at_chance(model.summary, "validation")
    _log_unused_columns(network, model, has_both_signs)
    return model


def _fit_static_model(
    network: Network, trainer: FactorTrainer, protocol: str | None, threshold_links: Links | None
) -> SignModel:
    settings = trainer.settings
    folds = Folds.from_network(network, protocol, settings.validation, trainer.seed)
    _require_data(settings, folds, trainer.module)
    fit: SignFit = import_model_object(settings.spec.sign_fitter)(folds, trainer)
    rule, summary = SignRule(fit.scorer, undirected=network.undirected), {}
    if folds.indices:
        summary = fit_rule_to_labels(
            rule, fit, folds, 0.5 if protocol == "balanced" else settings.negative_share
        )
    elif threshold_links is None:
        fit_rule_without_labels(rule, fit, folds)
    elif not isinstance(fit.scorer, RandomScorer):
        score = score_links(rule, fit, threshold_links)
        rule.threshold = find_best_threshold(threshold_links.sign, score, str(settings.threshold_metric))
    arguments = network, fit.module, clear_unused_settings(fit.settings, fit.module)
    if fit.columns is None:
        return SignModel.from_network(*arguments, summary=summary, sign_rule=rule)
    users, items = fit.columns.user_attributes, fit.columns.item_attributes
    return StaticSignModel.from_network(
        *arguments, summary=summary, sign_rule=rule, user_attributes=users, item_attributes=items
    )


def _log_unused_columns(network: Network, model: SignModel, has_both_signs: bool) -> None:
    used = {feature.topic for feature in model.encoder.features}
    if not (unused := [topic.partition(":")[2] for topic in list_columns(network) if topic not in used]):
        return
    if model.uses_attributes and has_both_signs:
        logger.info(
            "These columns show no association with the signs, and are not used: %s.", ", ".join(unused)
        )
    else:
        logger.warning(
            "Only model=bri_evidence, with labels of both signs, learns from link features and attributes. "
            "These columns are not used: %s.",
            ", ".join(unused),
        )


def _require_data(settings: SignSettings, folds: Folds, module: BRI | None) -> None:
    name, spec = settings.name, settings.spec
    if not len(folds.network.coded_links):
        raise UserError(
            f"There are no links between different users. Pass them as {format_setting('data.links')}."
        )
    if spec.needs_ratings and not len(folds.network.coded_ratings):
        raise UserError(
            f"model={name} needs ratings. Pass {format_setting('data.ratings')}, or use model=bri_evidence."
        )
    if spec.needs_labels and not folds.indices:
        raise UserError(f"model={name} needs labels of both signs. Pass some, or use model=bri_evidence.")
    if module is not None and not spec.factors:
        raise UserError(f"The model '{name}' has no factors, so it cannot train a module. Omit the name.")
