"""Test accuracy beside the baselines, overall and by user activity."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from srn_torch.evaluation.recommend.estimates import ACTIVITY_GROUPS, ERROR_METRICS, Comparison
from srn_torch.report.content import Chart, Section, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A report makes several comparisons, so it claims a gain only at this confidence and relative size.
CONFIDENCE = 0.998
MIN_RELATIVE_GAIN = {"rmse": 0.001, "ndcg@10": 0.02}

_METRIC_LABELS = {"rmse": "RMSE", "ndcg@10": "nDCG@10"}
_PROTOCOL_DESCRIPTIONS = {
    "time": "The {:,} latest ratings were held out, and the model was trained only on earlier rows.",
    "random": "{:,} ratings, drawn at random, were held out.",
    "newcomers": "Some users kept their links and at most three ratings, and their other {:,} were held out.",
    "cold_items": "All {:,} ratings of some items were held out, and rankings are among those items alone.",
}


def describe_protocol(protocol: str, test_size: int, min_like: float | None) -> str:
    """Describe the test set. `min_like` is the lowest relevant rating, or None if all are relevant."""
    text = _PROTOCOL_DESCRIPTIONS[protocol].format(test_size) + " Unseen users and items count."
    return text if min_like is None else f"{text} Only a rating of {min_like:g} or more is a hit."


def describe_result(comparison: Comparison) -> str:
    """State the primary metric, and compare it with the best baseline's."""
    model, baseline = comparison.model_name, comparison.find_best_baseline()
    value, (low, high) = comparison.estimate(model).value, comparison.compute_interval(model)
    result = f"{get_metric_label(comparison)} is {value:.4f} (95% interval {low:.4f} to {high:.4f})."
    reference = f"the best baseline ({baseline}, {comparison.estimate(baseline).value:.4f})"
    if gain := compute_significant_gain(comparison, baseline):
        return f"{result} That is {format_gain(gain)} than {reference}."
    return f"{result} That does not differ significantly from {reference}."


def build_accuracy_section(comparison: Comparison, protocol_description: str) -> Section:
    names, label = list(comparison.totals), get_metric_label(comparison)
    columns = {
        metric: [comparison.estimate(name, metric).value for name in names] for metric in comparison.metrics
    }
    (metric, values), *others = columns.items()
    low, high = np.array([comparison.compute_interval(name) for name in names]).T
    rows = pd.DataFrame({"model": names, metric: values, "from": low, "to": high, **dict(others)})

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        colours = ["C0"] + ["0.7"] * (len(names) - 1)
        bars = axes.barh(names, values, xerr=[values - low, high - values], color=colours)
        axes.bar_label(bars, fmt="%.3f", padding=3)
        axes.set(
            xlabel=f"{label} ({'lower' if metric in ERROR_METRICS else 'higher'} is better)", xmargin=0.15
        )
        axes.invert_yaxis()

    table = Table(f"The columns 'from' and 'to' are the 95% interval of {label}.", rows)
    chart = Chart("baselines", "The model and the baselines, with 95% intervals.", draw, (6.0, 2.6))
    return Section("How good the model is", [protocol_description, describe_result(comparison), table, chart])


def build_activity_section(comparison: Comparison) -> Section:
    model, rows, losses = comparison.model_name, [], []
    for group in ACTIVITY_GROUPS:
        row: dict[str, object] = {"training had": group, "users": int(comparison.get_group_mask(group).sum())}
        if comparison.has_enough_data(group):
            row[model] = comparison.estimate(model, group=group).value
            row["from"], row["to"] = comparison.compute_interval(model, group=group)
            row |= {name: comparison.estimate(name, group=group).value for name in comparison.baselines}
            best = comparison.find_best_baseline(group)
            if (gain := compute_significant_gain(comparison, best, group)) < 0:
                losses.append(f"For users with {group}, the model is {format_gain(gain)} than '{best}'.")
        if row["users"]:
            rows.append(row)
    caption = f"{get_metric_label(comparison)}, with the model's 95% interval. Very small groups are blank."
    blocks: list[str | Table] = [Table(caption, pd.DataFrame(rows)), *losses]
    if not comparison.has_enough_data("links only"):
        blocks.append("To measure the cold start of users, run again with split.protocol=newcomers.")
    return Section("By how active a user was", blocks)


def get_metric_label(comparison: Comparison) -> str:
    return _METRIC_LABELS[comparison.metrics[0]]


def compute_significant_gain(comparison: Comparison, reference: str, group: str | None = None) -> float:
    """Return the model's gain relative to the metric of `reference`, or 0 if it is not significant."""
    gain = comparison.estimate_gain(comparison.model_name, reference, group)
    base = comparison.estimate(reference, group=group).value
    low, high = gain.compute_interval(CONFIDENCE)
    if low <= 0 <= high or abs(gain.value) <= MIN_RELATIVE_GAIN[comparison.metrics[0]] * base:
        return 0.0
    return gain.value / base if base else np.copysign(np.inf, gain.value)


def format_gain(gain: float) -> str:
    word = "better" if gain > 0 else "worse"
    return f"{abs(gain):.1%} {word}" if np.isfinite(gain) else word
