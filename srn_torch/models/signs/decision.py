"""Fit the calibration and the decision threshold of a `SignRule`, and report its validation metrics."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from srn_torch import metrics
from srn_torch.data.network import Links
from srn_torch.errors import format_setting
from srn_torch.models.signs.baselines import RandomScorer
from srn_torch.models.signs.calibration import calibrate, find_best_threshold, find_quantile_threshold
from srn_torch.models.signs.factors import SignFit
from srn_torch.models.signs.folds import Folds
from srn_torch.models.signs.rule import SignRule

logger = logging.getLogger(__name__)

_VALIDATION_METRICS = ("auc", "macro_f1")
_SAMPLE_SIZE = 2000  # Links that estimate the standard deviation of the scores.


def fit_rule_to_labels(rule: SignRule, fit: SignFit, folds: Folds, negative_share: float) -> dict[str, float]:
    """Set the calibration and threshold from the validation scores, and return the validation metrics."""
    labels, scores = map(folds.average_by_tie, (folds.validation_links.sign, fit.validation_scores))
    links, metric = folds.network.coded_links, str(fit.settings.threshold_metric)
    sample = links.take(slice(None, None, 1 + len(links) // _SAMPLE_SIZE))
    min_std = 0.0 if folds.is_holdout else score_links(rule, fit, sample).std()
    slope, intercept = rule.calibration = calibrate(labels, scores, negative_share, min_std)
    if isinstance(rule.scorer, RandomScorer):  # The random baseline keeps its threshold of 0.
        rule.calibration = None
    elif metric == "accuracy":
        rule.threshold = -intercept / slope
    else:
        # Where scores are log odds, their probabilities give a threshold of lower variance than the labels.
        targets = rule.compute_probability(scores) if fit.settings.spec.evidence else labels
        rule.threshold = find_best_threshold(targets, scores, metric)
    return compute_validation_metrics(rule, labels, scores)


def fit_rule_without_labels(rule: SignRule, fit: SignFit, folds: Folds) -> None:
    """Set the threshold from `negative_share`, since labels of one sign cannot estimate the class balance."""
    links = folds.network.coded_links
    sign_name = "positive" if links.sign.max() > 0 else "negative"
    if links.sign.all():
        rule.threshold = -np.inf if sign_name == "positive" else np.inf
        logger.warning("Every link is %s, so every predicted sign is too, with no probability.", sign_name)
    elif not isinstance(rule.scorer, RandomScorer):
        negative_share = fit.settings.negative_share
        scores = score_links(rule, fit, links.take(links.sign == 0))
        rule.threshold = find_quantile_threshold(scores, negative_share)
        logger.info(
            "%s, so %s of the unsigned links are assumed to be negative (%s), with no probabilities.",
            f"Every given sign is {sign_name}" if links.sign.any() else "No sign is given",
            f"{100 * negative_share:g}%",
            format_setting("model.negative_share"),
        )
        if not len(folds.network.coded_ratings):
            logger.warning(
                "Without ratings or labels of both signs, the predicted signs are only a guess from the "
                "graph structure. Pass the signs of about 200 random links as %s.",
                format_setting("data.signs"),
            )


def score_links(rule: SignRule, fit: SignFit, links: Links) -> np.ndarray:
    context: dict[str, Any] = {}
    if fit.scorer is not None and fit.columns is not None:
        context["columns"] = fit.scorer.encoder.transform(fit.columns.select(links))
    tie_terms = None if fit.module is None else fit.module.compute_tie_terms
    return rule(links.source, links.target, tie_terms, **context).score


def compute_validation_metrics(rule: SignRule, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Compute `validation/auc` and `validation/macro_f1` with their intervals, if there are enough labels."""
    values = metrics.compute_sign_metrics(
        labels, scores, rule.compute_probability(scores), scores > rule.threshold
    )
    return {f"validation/{name}": values[name] for name in values if name.startswith(_VALIDATION_METRICS)}


def warn_if_at_chance(values: Mapping[str, float], split: str) -> None:
    """Warn unless the metrics of `split`, "test" or "validation", show an AUC significantly above 0.5."""
    advice = "Do not rely on the predicted signs; more labels, or ratings, may help."
    if f"{split}/auc" not in values:
        logger.warning(
            "Too few signs are given to tell whether the model does better than chance: that takes %d, "
            "with %d of each sign. %s",
            *(metrics.MIN_CASES, metrics.FEWEST_OF_A_SIGN, advice),
        )
    elif values[f"{split}/auc_low"] <= 0.5:
        logger.warning(
            "On held-out signs the model does no better than chance (AUC %.2f, from %.2f to %.2f). %s",
            *(values[f"{split}/auc{suffix}"] for suffix in ("", "_low", "_high")),
            advice,
        )
