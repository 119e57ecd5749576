"""The report sections of `task=signs`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from srn_torch import metrics
from srn_torch.data.network import Links, Network
from srn_torch.data.splits import LinkSplit
from srn_torch.evaluation.signs import SignEvaluation
from srn_torch.features.signs.ratings import RatingMatrix
from srn_torch.models.signs.model import SignModel
from srn_torch.report.content import Chart, Section, Table
from srn_torch.report.signs import charts

_PROTOCOL_DESCRIPTIONS = {
    "edge": "They were removed from the network for training.",
    "pair": "They were removed from the network for training, each with its reverse link.",
    "natural": "They stayed in the network for training, without their signs.",
    "balanced": "The network was cut to equally many links of each sign, as in the paper.",
}
_METRIC_LABELS = {
    "auc": "AUC",
    "macro_f1": "macro-F1",
    "accuracy": "accuracy",
    "balanced_error": "balanced error",
    "calibration_error": "calibration error",
    "negative_precision": "precision of negative links",
    "negative_recall": "recall of negative links",
}
_STATUS_VERDICTS = {  # By whether the source's and the target's status matter.
    (True, True): "Signs follow status.",
    (False, True): "Signs follow the target's reputation, but show no effect of the source's status.",
    (True, False): "Signs follow the source's habits, but show no effect of the target's status.",
    (False, False): "Signs show no effect of either user's status.",
}
_MAX_CORRELATIONS = 100_000


def build_test_section(
    splits: list[LinkSplit], evaluation: SignEvaluation, baselines: Mapping[str, SignEvaluation]
) -> Section:
    name, protocol = evaluation.model.settings.name, splits[0].protocol
    method = "held out" if len(splits) == 1 else f"held out in turn, by {len(splits)}-fold cross-validation"
    link_count, negative_count = (
        count // evaluation.copies for count in (len(evaluation.labels), (evaluation.labels < 0).sum())
    )
    results = {name: evaluation.metrics}
    if evaluation.reverse_known.any() and (values := evaluation.compute_metrics(~evaluation.reverse_known)):
        results[f"{name}, where the reverse link's sign is unknown"] = values
    results |= {other: each.metrics for other, each in baselines.items()}
    rows = pd.DataFrame([{"model": model} | format_intervals(each) for model, each in results.items()])
    blocks: list[str | Table | Chart] = [
        f"Signs of {link_count:,} links, {negative_count:,} of them negative, were {method} "
        f"(the {protocol} protocol). {_PROTOCOL_DESCRIPTIONS[protocol]}",
        Table("The model beside trivial baselines, with 95% intervals.", rows.fillna("")),
        charts.build_roc_chart({name: evaluation, **baselines}),
    ]
    if "calibration_error" in evaluation.metrics:
        blocks.append(charts.build_calibration_chart(evaluation))
    if evaluation.model.has_status and evaluation.copies == 1:
        blocks += [
            describe_status_effect(evaluation.links, evaluation.status_gap),
            charts.build_status_chart(evaluation),
        ]
    return Section("How well signs are predicted", blocks)


def format_intervals(results: Mapping[str, float], *names: str) -> dict[str, str]:
    """Format the `results` of `metrics.compute_sign_metrics` as a table row: all, or only `names`."""
    return {
        label: f"{results[name]:.3f} ({results[f'{name}_low']:.3f} to {results[f'{name}_high']:.3f})"
        for name, label in _METRIC_LABELS.items()
        if name in results and name in (names or _METRIC_LABELS)
    }


def describe_status_effect(links: Links, gap: np.ndarray) -> str:
    """Describe whether the signs of held-out `links` follow the `gap` in status from source to target.

    A harsh source or a distrusted target alone makes the gap predictive. Status theory needs both ends to
    matter, so each is tested among links that share the other end.
    """
    is_positive, is_upward = links.sign > 0, gap > 0
    chance = is_positive.mean() * is_upward.mean() + (1 - is_positive.mean()) * (1 - is_upward.mean())
    auc = metrics.auc(links.sign, gap)
    low, high = metrics.compute_auc_interval(auc, int((~is_positive).sum()), int(is_positive.sum()))
    source_matters, target_matters = (
        low > 0.5 and _compute_within_z_score(gap, is_positive, groups) > metrics.Z95
        for groups in (links.target, links.source)
    )
    return (
        f"{_STATUS_VERDICTS[source_matters, target_matters]} In {(is_positive == is_upward).mean():.0%} of "
        "the held-out links trust goes up in status or distrust goes down, where chance would give "
        f"{chance:.0%}. The status gap alone has an AUC of {auc:.2f} ({low:.2f} to {high:.2f})."
    )


def _compute_within_z_score(values: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    """Return the cluster-robust z-score of the covariance of `values` and `labels` within `groups`."""
    means = np.bincount(groups, labels) / np.bincount(groups).clip(1)
    covariances = np.bincount(groups, values * (labels - means[groups]))
    return float(covariances.sum() / max(np.linalg.norm(covariances), 1e-9))


def build_network_section(model: SignModel, network: Network, sign: np.ndarray, seed: int) -> Section:
    """Summarise the network, where `sign` [links] is given or predicted."""
    links = network.coded_links
    counts = pd.DataFrame(
        {"signs": name, "positive": (sign[rows] > 0).sum(), "negative": (sign[rows] < 0).sum()}
        for name, rows in (("given", links.sign != 0), ("predicted", links.sign == 0))
    )
    caption = "The links in signs.csv" + (", each in both directions." if network.undirected else ".")
    blocks: list[str | Table | Chart] = [Table(caption, counts), *_describe_threshold(model)]
    labelled = links.take(links.sign != 0)
    # Predicted signs come from the ratings, and would show a difference on any data.
    if (
        len(network.coded_ratings)
        and network.feedback == "graded"
        and metrics.has_enough_signs(labelled.sign)
    ):
        sample = labelled.take(np.random.default_rng(seed).permutation(len(labelled))[:_MAX_CORRELATIONS])
        values = RatingMatrix.from_network(network, model.settings.scaling).compute_correlation(
            sample.source, sample.target
        )
        blocks.append(charts.build_correlation_chart(values, sample.sign))
    return Section("The signed network", blocks)


def _describe_threshold(model: SignModel) -> list[str]:
    rule, metric = model.sign_rule, str(model.settings.threshold_metric)
    if model.settings.name == "random" or np.isinf(rule.threshold):
        return []
    if rule.calibration is None:
        return [
            "Without given signs of both kinds, the fraction of negative links is assumed, not estimated."
        ]
    if metric == "accuracy":
        return [
            "Each predicted sign is the more probable one, which makes the fewest mistakes. To catch more of "
            "the rarer sign, at the price of more false alarms, set model.threshold_metric=macro_f1."
        ]
    return [
        f"A link is called negative where its probability of being positive is below "
        f"{rule.compute_probability(rule.threshold):.2f}. That threshold was chosen for "
        f"{_METRIC_LABELS[metric]} on validation, in which the rarer sign counts as much as the other."
    ]
