"""Fit the static `bri_evidence`: the factors and the head separately, then the weights that combine them."""

from dataclasses import replace

import numpy as np
import torch

from srn_torch.data.network import Network
from srn_torch.data.reciprocity import is_mirrored
from srn_torch.features.signs.columns import ColumnData
from srn_torch.features.signs.links import SignedGraph
from srn_torch.features.signs.ratings import RatingMatrix
from srn_torch.models.signs.calibration import fit_logistic
from srn_torch.models.signs.evidence.head import MIN_MLP_LABELS, MIN_STD, fit_local_scorer
from srn_torch.models.signs.factors import (
    FactorTrainer,
    SignFit,
    compute_tie_scores,
    fit_status_head,
    with_sign_defaults,
)
from srn_torch.models.signs.folds import Folds
from srn_torch.models.signs.settings import SignSettings
from srn_torch.nn.bri import BRI
from srn_torch.training.factors import apply_module_settings

# The prior log odds per standard deviation of the factor score, from scripts/choose_cue_weights.py.
_FACTOR_PRIOR_WEIGHT = 0.02
_STACKING_PRIOR_STD = 0.25
_MAX_DISCOUNTED_FRACTION = 0.15


def fit_evidence(folds: Folds, trainer: FactorTrainer) -> SignFit:
    """Train the factors and the head, and stack them by logistic regression on out-of-fold scores."""
    network, callback = folds.network, trainer.callback
    trainer = replace(trainer, settings=apply_module_settings(trainer.settings, trainer.module))
    module, tie_scores, factor_weight, settings = _fit_backbone(folds, trainer)
    fit_status_head(module, _fill_missing_signs_positive(network).coded_links, trainer.seed)
    tie_std = compute_tie_scores(module, network.coded_links).std() + MIN_STD
    ratings = RatingMatrix.from_network(network, settings.scaling) if len(network.coded_ratings) else None
    data, local_scores = ColumnData.from_network(network, ratings), []
    graph = _build_graph(folds, settings.rater_probation)
    for number, fold in enumerate(folds.indices, 1):
        # Validation labels are hidden from the other links' features too: a head can memorise user totals.
        train, links = folds.hide_fold(fold), network.coded_links.take(fold)
        train_graph = SignedGraph.from_links(train.coded_links, len(network.users), folds.by_pair)
        train_graph = train_graph.with_seeds() if len(graph.seeds) else train_graph
        stage = callback.stage("head_validation" if folds.is_holdout else f"head_fold_{number}")
        scorer = fit_local_scorer(train, train_graph, data, replace(trainer, callback=stage))
        columns = scorer.encoder.transform(data.select(links))
        local_scores.append(sum(scorer(links.source, links.target, {}, columns).values()))
    if folds.is_holdout:
        scorer.graph = graph
    else:
        scorer = fit_local_scorer(network, graph, data, replace(trainer, callback=callback.stage("head")))
    validation_scores = np.empty(0)
    if folds.indices:
        scores = tie_scores / tie_std, np.concatenate(local_scores)
        inputs = np.column_stack([*map(folds.average_by_tie, scores)])
        labels = folds.average_by_tie(folds.validation_links.sign)
        weights, intercept = fit_logistic(inputs, labels, [factor_weight, 1.0], _STACKING_PRIOR_STD)
        factor_weight, validation_scores = weights[0], weights @ scores + intercept
        with torch.no_grad():
            for parameter in (scorer.head.linear, scorer.head.outer, scorer.head.intercept):
                parameter.mul_(weights[1])
            scorer.head.intercept.add_(intercept)
    scorer.factor_weight = float(factor_weight / tie_std)
    settings = replace(
        settings, name=trainer.settings.name, rater_probation=np.inf if len(graph.seeds) else 0.0
    )
    return SignFit(module, scorer, validation_scores, settings, data)


def _build_graph(folds: Folds, rater_probation: float | None) -> SignedGraph:
    """Build the graph of all links. By default it discounts raters, if that leaves most links in."""
    network = folds.network
    graph = SignedGraph.from_links(network.coded_links, len(network.users), folds.by_pair)
    if rater_probation is not None:
        return graph.with_seeds() if rater_probation else graph
    # Along a mirrored tie, a fake account would gain credibility from the user that it attacks.
    if not folds.indices or is_mirrored(network):
        return graph
    seeded = graph.with_seeds()
    return seeded if seeded.discounted_fraction <= _MAX_DISCOUNTED_FRACTION else graph


def _fit_backbone(folds: Folds, trainer: FactorTrainer) -> tuple[BRI, np.ndarray, float, SignSettings]:
    """Return the factors, their validation scores, their prior weight, and their settings."""
    network = folds.network
    has_ratings = len(network.coded_ratings) > 0
    name = "bri" if network.undirected else "bri_status"  # Status needs a direction.
    if has_ratings and folds.keep_links and network.label_count < MIN_MLP_LABELS:
        # One label-free fit serves every fold. It cannot identify the status, which is fitted afterwards.
        settings = replace(with_sign_defaults(trainer.settings, network.with_signs(0)), name=name, q3=0.0)
        module, scores = replace(trainer, settings=settings).cross_fit(folds, use_labels=False)
        return module, scores, _FACTOR_PRIOR_WEIGHT, settings
    # Without ratings or labels the factors carry no information on signs, but they still give the status.
    is_informative = has_ratings or bool(folds.indices)
    folds = folds if is_informative else replace(folds, network=_fill_missing_signs_positive(network))
    settings = replace(with_sign_defaults(trainer.settings, folds.network), name=name)
    module, scores = replace(trainer, settings=settings).cross_fit(folds, refit=False)
    return module, scores, _FACTOR_PRIOR_WEIGHT if is_informative else 0.0, settings


def _fill_missing_signs_positive(network: Network) -> Network:
    sign = network.coded_links.sign
    return network.with_signs(np.where(sign, sign, 1))
