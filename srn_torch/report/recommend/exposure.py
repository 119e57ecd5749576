"""Catalogue coverage and popularity bias of the rankings."""

from typing import TYPE_CHECKING

import pandas as pd

from srn_torch.evaluation.recommend.estimates import Comparison
from srn_torch.evaluation.recommend.exposure import MAX_CURVE_USERS, POPULAR_FRACTION
from srn_torch.report.content import Chart, Section, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def build_exposure_section(comparison: Comparison, curve: pd.DataFrame) -> Section:
    """`curve` is the result of `compute_penalty_curve`."""
    model, *_, likes = comparison.exposure.values()
    summary = (
        f"The most popular {POPULAR_FRACTION:.0%} of the items fill {model['popular_fraction']:.0%} of the "
        f"test users' top-10 slots, and are {likes['popular_fraction']:.0%} of the held-out likes. The lists "
        f"cover {model['coverage']:.0%} of the catalogue, with a Gini index of {model['gini']:.2f}."
    )
    rows = pd.DataFrame(comparison.exposure).T.reset_index(names="items of")
    caption = "A Gini index of 0 means that all items appear equally often, and 1 that a single item does."

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        axes.plot(curve["popular_fraction"], curve["ndcg@10"], marker="o")
        for penalty, *point in curve[["popularity_penalty", "popular_fraction", "ndcg@10"]].to_numpy():
            axes.annotate(f"{penalty:g}", tuple(point), xytext=(5, -10), textcoords="offset points")
        axes.axvline(likes["popular_fraction"], color="0.6", linestyle="--", label="held-out likes")
        axes.set(
            xlabel="Popular items' fraction of the slots", ylabel="nDCG@10", xlim=(0, None), ylim=(0, None)
        )
        axes.legend(loc="lower right")

    curve_caption = f"recommend(popularity_penalty=...), on at most {MAX_CURVE_USERS:,} of the test users."
    chart = Chart("popularity_penalty", "Accuracy and popularity bias, labelled with the penalty.", draw)
    return Section(
        "Coverage and popularity bias", [summary, Table(caption, rows), Table(curve_caption, curve), chart]
    )
