"""Charts of tie signs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from srn_torch import metrics
from srn_torch.evaluation.signs import SignEvaluation
from srn_torch.report.content import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CURVE_POINTS = 500
_MAX_GROUPS, _MIN_GROUP_SIZE = 10, 25


def build_roc_chart(evaluations: Mapping[str, SignEvaluation]) -> Chart:
    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for name, evaluation in evaluations.items():
            false_positive_rate, true_positive_rate = metrics.compute_roc_curve(
                evaluation.labels, evaluation.score
            )
            indices = np.searchsorted(
                false_positive_rate + true_positive_rate, np.linspace(0, 2, _CURVE_POINTS)
            )
            indices = np.union1d(indices, (indices - 1).clip(0))  # Both ends of a long step.
            axes.plot(false_positive_rate[indices], true_positive_rate[indices], label=name)
        axes.set(xlabel="False positive rate", ylabel="True positive rate")
        axes.legend(loc="lower right")

    return Chart("signs/roc", "ROC curves on the held-out links.", draw)


def build_calibration_chart(evaluation: SignEvaluation) -> Chart:
    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        predicted, observed, counts = metrics.compute_calibration_curve(
            evaluation.labels, evaluation.probability
        )
        axes.plot([0, 1], [0, 1], color="C6", linestyle=":")
        axes.plot(predicted, observed)
        axes.scatter(predicted, observed, s=8 + 200 * counts / counts.sum())
        axes.set(xlabel="Predicted probability of a positive sign", ylabel="Fraction that is positive")

    caption = "Calibration on the held-out links: ideal on the diagonal. A larger dot has more links."
    return Chart("signs/calibration", caption, draw)


def build_correlation_chart(correlation: np.ndarray, sign: np.ndarray) -> Chart:
    """Plot the paper's Figure 2."""

    def draw(figure: "Figure") -> None:
        panels = figure.subplots(1, 2, sharey=True)
        for axes, value, name, colour in zip(
            panels, (1, -1), ("Positive", "Negative"), ("C0", "C1"), strict=True
        ):
            counts, edges = np.histogram(correlation[sign == value], bins=20, range=(-1, 1))
            axes.stairs(counts / max(int(counts.sum()), 1), edges, fill=True, color=colour)
            axes.set(title=f"{name} links ({counts.sum():,})", xlabel="Correlation of ratings")
        panels[0].set_ylabel("Fraction of links")

    caption = "How alike linked users rate the items that they share, by given sign (the paper's Figure 2)."
    return Chart("signs/correlation", caption, draw, (6.5, 3.0))


def build_status_chart(evaluation: SignEvaluation) -> Chart:
    """Plot the fraction of negative test links by status gap, which replaces the paper's Figure 6."""

    def draw(figure: "Figure") -> None:
        count = int(np.clip(len(evaluation.labels) // _MIN_GROUP_SIZE, 2, _MAX_GROUPS))
        groups = np.array_split(
            evaluation.labels[np.argsort(evaluation.status_gap, kind="stable")] < 0, count
        )
        fraction, counts = np.array([(group.mean(), len(group) / evaluation.copies) for group in groups]).T
        adjusted = (fraction * counts + 2) / (counts + 4)  # Agresti and Coull's interval.
        margin = metrics.Z95 * np.sqrt(adjusted * (1 - adjusted) / (counts + 4))
        axes, positions = figure.subplots(), np.arange(count)
        axes.bar(positions, fraction, color="C1")
        axes.vlines(positions, (adjusted - margin).clip(0), (adjusted + margin).clip(max=1), color="black")
        axes.axhline((evaluation.labels < 0).mean(), color="C6", linestyle=":", label="All held-out links")
        axes.set_xticks([0, count - 1], ["Lowest", "Highest"])
        axes.set(xlabel="The target's status minus the source's", ylabel="Fraction of negative links")
        figure.legend(loc="outside upper right")

    caption = (
        "Held-out links in groups of equal size, with 95% intervals. If trust flows towards higher status, "
        "the bars fall from left to right (the question of the paper's Figure 6)."
    )
    return Chart("signs/status", caption, draw, (6.5, 3.0))
