"""Training a `TemporalSignModel`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from srn_torch._utils.resources import require_memory
from srn_torch.data.deduplicate import settle
from srn_torch.data.network import Links, Network
from srn_torch.data.reciprocity import is_mirrored_log, mark_mirrored_rows
from srn_torch.data.settings import SplitSettings
from srn_torch.data.splits import find_time_cutoff, is_time_split, require_times, select_before
from srn_torch.data.vocabulary import UNKNOWN
from srn_torch.features.signs.columns import ColumnData, ColumnEncoder
from srn_torch.features.signs.selection import fit_column_encoder
from srn_torch.features.temporal import state as ix
from srn_torch.features.temporal.graph import QueryTimes, TemporalGraph, drop_undated_ratings
from srn_torch.models.signs.calibration import find_best_threshold
from srn_torch.models.signs.decision import compute_validation_metrics
from srn_torch.models.signs.factors import FactorTrainer, clear_unused_settings, with_sign_defaults
from srn_torch.models.signs.folds import Folds
from srn_torch.models.signs.rule import SignRule
from srn_torch.models.signs.settings import SignSettings
from srn_torch.models.signs.temporal.examples import Examples, build_link_examples
from srn_torch.models.signs.temporal.head import ClippedHead, HeadTrainer
from srn_torch.models.signs.temporal.model import TemporalSignModel
from srn_torch.models.signs.temporal.risk import choose_risk_horizon, fit_next_link_head, fit_risk_head
from srn_torch.models.signs.temporal.scorer import FACTOR_TERMS, TemporalScorer
from srn_torch.nn.bri import BRI
from srn_torch.registry import get_model_spec

# The validation set grows beyond `settings.validation` until it has this many links of the minority sign.
_MIN_VALIDATION_MINORITY, _MAX_VALIDATION_FRACTION = 100, 0.4
_BYTES_PER_ROW, _BYTES_PER_USER = 160, 1000  # The event log and two aggregators.
_MAX_ENCODER_LINKS = 400_000
_PROBATION_DAYS, _MAX_DISCOUNTED_FRACTION = (np.inf, 1), 0.15


class _LinkFit(NamedTuple):
    head: ClippedHead
    encoder: ColumnEncoder
    module: BRI | None
    settings: SignSettings  # With the defaults of `module` filled in.
    labels: np.ndarray  # Of the validation links.
    scores: np.ndarray  # Under daily updates, from a head that was trained before them.


def can_fit_temporal(
    network: Network, settings: SignSettings, module: BRI | None, protocol: str | None
) -> bool:
    """Return whether these arguments of `fit_signs` select a `TemporalSignModel`."""
    if not is_time_split(network, SplitSettings(protocol=protocol)):
        return False
    links = network.coded_links.take(network.coded_links.source != network.coded_links.target)
    require_times(links)
    has_both_signs = links.sign.min(initial=0) < 0 < links.sign.max(initial=0)
    return (
        get_model_spec(settings.name, "signs", temporal=True).temporal and module is None and has_both_signs
    )


def fit_temporal_model(network: Network, trainer: FactorTrainer) -> TemporalSignModel:
    """Train each head twice: before the validation set, to calibrate it, and then on all links.

    `network` is not deduplicated, since a repeated link is a separate event.
    """
    row_count, user_count = len(network.coded_links) + len(network.coded_ratings), len(network.users)
    require_memory(
        _BYTES_PER_ROW * row_count + _BYTES_PER_USER * user_count,
        f"A temporal model of {row_count:,} rows and {user_count:,} users",
        "Leave out the oldest rows.",
    )
    settings, heads = (
        trainer.settings,
        HeadTrainer(trainer.settings, trainer.seed, trainer.device, trainer.callback),
    )
    graph = TemporalGraph.from_network(network, settings.scaling)
    horizon = choose_risk_horizon(graph.time_scale, settings.risk_horizon)
    graph = graph.with_probation(_choose_probation(graph, settings.rater_probation))
    events = graph.links.events
    minority_count = network.count_ties(int(min((events.value < 0).sum(), (events.value > 0).sum())))
    fraction = min(_MIN_VALIDATION_MINORITY / max(minority_count, 1), _MAX_VALIDATION_FRACTION)
    train_end = find_time_cutoff(events.time, max(settings.validation, fraction))

    warm = trainer.warm_start.scorer if isinstance(trainer.warm_start, TemporalSignModel) else None
    fit = _fit_link_head(network, graph, train_end, trainer, heads, warm)
    next_link_head, summary = fit_next_link_head(
        graph, train_end, heads, warm.next_link_head if warm else None
    )
    risk_head, risk_summary = fit_risk_head(
        graph, horizon, train_end, heads, warm.risk_head if warm else None
    )
    scorer = TemporalScorer(graph, fit.encoder, fit.head, next_link_head, risk_head, horizon)
    rule = SignRule(scorer, 0.0, [1.0, 0.0], network.undirected)  # The scores are calibrated log odds.
    if settings.threshold_metric != "accuracy" and len(fit.scores):
        probability = rule.compute_probability(fit.scores)
        rule.threshold = find_best_threshold(probability, fit.scores, str(settings.threshold_metric))
    summary = compute_validation_metrics(rule, fit.labels, fit.scores) | summary | risk_summary
    settings, unit = clear_unused_settings(fit.settings, fit.module), graph.time_scale.setting_unit
    settings = replace(settings, risk_horizon=horizon / unit, rater_probation=graph.probation / unit)
    return TemporalSignModel.from_network(network, fit.module, settings, summary=summary, sign_rule=rule)


def _fit_link_head(
    network: Network,
    graph: TemporalGraph,
    train_end: float,
    trainer: FactorTrainer,
    heads: HeadTrainer,
    warm: TemporalScorer | None,
) -> _LinkFit:
    links, times, callback = graph.sort_links(network), graph.links.events.time, trainer.callback
    examples, is_validation = build_link_examples(graph, train_end, trainer.seed, callback.stage("features"))
    is_original = ~mark_mirrored_rows(links) if is_mirrored_log(network) else np.ones(len(links), bool)
    is_validation &= is_original[examples.group]
    data, dated = ColumnData.from_network(network), drop_undated_ratings(network, links.time_unit)

    def extend_examples(end: float, module: BRI | None) -> tuple[Examples, ColumnEncoder]:
        """Append the factor terms, and the user's columns under an encoder of the links before `end`."""
        labelled = np.flatnonzero(is_original & (links.sign != 0) & (times < end))
        training = links.take(labelled[:: 1 + len(labelled) // _MAX_ENCODER_LINKS])
        encoder = fit_column_encoder(data.select(training), training.sign, network.undirected)
        example_links = links.take(examples.group)
        terms = {} if graph.ratings is None else _compute_factor_terms(module, example_links)
        return examples.append_columns(terms | encoder.transform(data.select(example_links))), encoder

    module = None
    if graph.ratings is not None:
        early_trainer = replace(trainer, callback=callback.stage("validation"), warm_start=None)
        module, _ = _fit_factors(select_before(dated, train_end, links.time_unit), early_trainer)
    early, _ = extend_examples(train_end, module)
    head = heads.train("head_validation", early.take(times[examples.group] < train_end))
    labels, scores = early.sign[is_validation], head.compute_logits(early.features[is_validation])
    del early

    # Factors of undated ratings serve `recommend`, and are no input of the head.
    module, settings = _fit_factors(network if graph.ratings is None else dated, trainer)
    examples, encoder = extend_examples(np.inf, module)
    head = heads.train("head", examples, warm.head if warm and warm.input_names == examples.names else None)
    heads.calibrate(head, examples, heads.fit_slope(labels, scores))
    return _LinkFit(head, encoder, module, settings, labels, scores)


def _choose_probation(graph: TemporalGraph, setting: float | None) -> float:
    """Return the longest probation that discounts few of the links, unless `setting` gives one."""
    scale = graph.time_scale
    if setting is not None:
        return float(setting * scale.setting_unit)
    nobody, end = np.array([UNKNOWN]), np.array([graph.last_time])
    for days in _PROBATION_DAYS:
        (batch,) = graph.with_probation(days * scale.day).query(nobody, nobody, QueryTimes(end, end + np.inf))
        counts = batch.links.counts[0, ix.NETWORK, ix.OUT]
        if counts[ix.DISCOUNTED] <= _MAX_DISCOUNTED_FRACTION * counts[ix.TOTAL]:
            return days * scale.day
    return 0.0


def _fit_factors(network: Network, trainer: FactorTrainer) -> tuple[BRI | None, SignSettings]:
    """Fit factors to the ratings alone. Factors of the links would leak the labels into the head's inputs."""
    if not len(network.coded_ratings):
        return None, trainer.settings
    network = settle(replace(network, coded_links=Links.empty()), quiet=True)
    settings = with_sign_defaults(trainer.settings.with_defaults(dimensions=16), network)
    folds = Folds(network, [], keep_links=True, by_pair=False)
    return replace(trainer, settings=replace(settings, name="bri")).cross_fit(folds)[0], settings


@torch.no_grad()
def _compute_factor_terms(module: BRI | None, links: Links) -> dict[str, np.ndarray]:
    if module is None:  # No rating precedes the validation set.
        return dict.fromkeys(FACTOR_TERMS, np.zeros(len(links)))
    terms = module.compute_tie_terms(links.source, links.target)
    return {name: terms[name].cpu().numpy() for name in FACTOR_TERMS}
