"""The review budget: the precision and recall of alerts on the lowest-scoring links."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from srn_torch import metrics
from srn_torch.evaluation.signs import SignEvaluation
from srn_torch.report.content import Chart, Section, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BUDGETS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)  # Fractions of the links that raise an alert.
_MIN_ALERTS = 10
_CURVE_POINTS = 500


def compute_alert_curve(labels: np.ndarray, ranking: np.ndarray) -> pd.DataFrame:
    """Tabulate the alerts, precision and recall of negative links with `ranking <= threshold`."""
    thresholds, negatives, positives = metrics.count_classes(labels, ranking)
    hits, alerts = negatives.cumsum(), (negatives + positives).cumsum()
    return pd.DataFrame(
        {"threshold": thresholds, "alerts": alerts, "precision": hits / alerts, "recall": hits / hits[-1]}
    )


def build_threshold_table(evaluation: SignEvaluation) -> pd.DataFrame:
    """Tabulate the lowest threshold that alerts on at least each fraction in `BUDGETS`."""
    name, ranking = _get_ranking(evaluation)
    curve, link_count = compute_alert_curve(evaluation.labels, ranking), len(ranking)
    budgets = [
        budget * link_count for budget in BUDGETS if budget * link_count >= _MIN_ALERTS * evaluation.copies
    ]
    rows = curve.iloc[np.unique(np.searchsorted(curve["alerts"], budgets))].reset_index(drop=True)
    fraction, alerts = rows["alerts"] / link_count, rows["alerts"] / evaluation.copies
    hits = alerts * rows["precision"]
    low, high = (betaincinv(hits + 0.5, alerts - hits + 0.5, level) for level in (0.025, 0.975))  # Jeffreys.
    links_per_day = evaluation.backtest and evaluation.backtest.links_per_day
    return pd.DataFrame(
        {f"max_{name}": rows["threshold"], "alert_fraction": fraction}
        | ({"alerts_per_day": fraction * links_per_day} if links_per_day else {})
        | {
            "precision": rows["precision"],
            "precision_low": np.minimum(low, rows["precision"]),
            "precision_high": np.maximum(high, rows["precision"]),
            "recall": rows["recall"],
        }
    )


def build_review_section(evaluation: SignEvaluation, thresholds: pd.DataFrame) -> Section:
    """`thresholds` is the result of `build_threshold_table`."""
    (name, ranking), base_rate = _get_ranking(evaluation), (evaluation.labels < 0).mean()

    def draw(figure: "Figure") -> None:
        axes, curve = figure.subplots(), compute_alert_curve(evaluation.labels, ranking)
        curve = curve.iloc[np.unique(np.geomspace(1, len(curve), _CURVE_POINTS).round().astype(int)) - 1]
        axes.plot(curve["recall"], curve["precision"], label=evaluation.model.settings.name)
        axes.scatter(thresholds["recall"], thresholds["precision"], s=14)
        axes.axhline(base_rate, color="C6", linestyle=":", label="Random alerts")
        axes.set(xlabel="Recall of negative links", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
        figure.legend(loc="outside upper right", ncols=2)

    text = (
        f"Suppose that every link whose {name} is at most a threshold is reviewed. {base_rate:.1%} of the "
        f"held-out links are negative, and the average precision is "
        f"{metrics.compute_average_precision(evaluation.labels, evaluation.score):.3f}. "
        "test_predictions.csv lists these links."
    )
    table = Table(
        "Thresholds by review budget, with 95% intervals of the precision (thresholds.csv).", thresholds
    )
    chart = Chart("signs/precision_recall", "Precision and recall. The dots are the rows of the table.", draw)
    return Section("Review budget", [text, table, chart])


def _get_ranking(evaluation: SignEvaluation) -> tuple[str, np.ndarray]:
    """Prefer probabilities: unlike scores, they are comparable between folds and with a refitted model."""
    if np.isnan(evaluation.probability).any():
        return "score", evaluation.score
    return "probability", evaluation.probability
