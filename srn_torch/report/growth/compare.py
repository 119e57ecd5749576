"""Report sections that compare a real network with samples: a table of criteria, and charts of curves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from srn_torch.growth.criteria.compare import ASSORTATIVITY, INSIDE, RATING_VALUE, REAL, Comparison
from srn_torch.growth.settings import EXTENSIONS, VARIANTS
from srn_torch.report.content import Chart, Section, Table, format_number
from srn_torch.report.growth.axes import (
    add_panels,
    add_shared_legend,
    draw_band,
    draw_real,
    get_grid_size,
    set_log_scale,
)

CRITERIA = {
    "out_degree_exponent": "exponent of out-degrees",
    "ratings_per_user_exponent": "exponent of ratings per user",
    "ratings_per_item_exponent": "exponent of ratings per item",
    "effective_diameter": "effective diameter",
    "item_adoption": "slope of item adoption",
    "rating_adoption": "slope of rating adoption",
    "similarity_growth": "mean similarity growth",
    "link_distance": "distance at link time",
    "link_similarity": "similarity at link time",
    "similarity_defined": "share of links with a similarity",
    "answered_links": "share of answered links",
    "repeated_links": "share of repeated links",
}
# By chart: its caption, and the curves in it with their x and y labels.
CHARTS = {
    "newcomers": (
        "New users and items (the paper's Figure 2).",
        {
            "new_actor": ("users", "actions by a new user"),
            "new_target_links": ("users", "links to a new user"),
            "new_target_ratings": ("items", "ratings of a new item"),
        },
    ),
    "outside_pools": (
        "Choices that lie outside the social and the similar pool (Figure 3).",
        {
            "outside_links": ("friends of friends and similar users", "links to anyone else"),
            "outside_ratings": ("items of friends and peers", "ratings of anything else"),
        },
    ),
    "social_pools": (
        "Of the choices inside these pools, those in the social one alone (Figure 4).",
        {
            "social_only_links": ("links", "only a friend of a friend"),
            "social_only_ratings": ("ratings", "only an item of friends"),
            "link_share": ("actions", "links among actions"),
        },
    ),
    "rating_values": ("The share of each rating value (Figure 5).", {}),
    "at_link_time": (
        "How far apart a link's ends were and, with ratings, how their similarity grew (Figures 6 and 7).",
        {
            "link_distance": ("distance at link time (7 or no path)", "share of links"),
            "similarity_growth": ("ratings by the source after the link", "similarity growth"),
        },
    ),
    "degrees": (
        "Degrees of the final network.",
        {
            "out_degree": ("out-degree", "users with at least so many"),
            "ratings_per_user": ("ratings per user", "users with at least so many"),
            "ratings_per_item": ("ratings per item", "items with at least so many"),
        },
    ),
}
COLORS = dict(zip((*VARIANTS, *EXTENSIONS), ("C0", "C4", "C2", "C3", "C6", "C1", "C5"), strict=True))
RELATIVE_TOLERANCE = 0.1  # A mismatch exceeds both this relative error and two standard deviations.
MAX_LEVELS = 12


def build_comparison_sections(comparison: Comparison, name: str) -> list[Section]:
    """Report all models, with a summary of the model `name`."""
    means, deviations = comparison.table(), comparison.table("std")
    tables = [
        Table("The real network, and the mean of each model's samples.", _label_rows(means)),
        Table("Standard deviations over the samples.", _label_rows(deviations.drop(columns=REAL))),
    ]
    method = (
        f"Each model was sampled {comparison.criteria['sample'].max() + 1} times. A sample continues from "
        "the real initial state, and its k-th action takes the k-th real time. Degrees and the diameter are "
        "those of the final network, which includes that state; the other criteria count the later actions."
    )
    blocks: list[str | Table] = [describe_match(means, deviations, name), method, *tables]
    return [Section("Does the model reproduce this network?", blocks), build_curve_section(comparison)]


def _label_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(index=_get_label).reset_index()


def _get_label(key: str) -> str:
    if key.startswith(INSIDE):
        return f"share of links inside a {key.removeprefix(INSIDE)}"
    return CRITERIA.get(key) or f"assortativity by {key.removeprefix(ASSORTATIVITY)}"


def build_curve_section(comparison: Comparison) -> Section:
    real = comparison.curves[comparison.curves["network"] == REAL]
    distinct = real.groupby("curve", sort=False)["y"].nunique()
    varying = distinct.index[distinct > 1]  # With a single action type, some curves are constant.
    levels = [curve for curve in varying if curve.startswith(RATING_VALUE)]
    values = {curve: ("ratings", f"ratings of {curve.removeprefix(RATING_VALUE)}") for curve in levels}
    models, charts = list(comparison.criteria["network"].unique()[1:]), []
    for name, (caption, curves) in CHARTS.items():
        curves = curves or dict(list(values.items())[:: -(-len(values) // MAX_LEVELS) or 1])
        if present := {curve: labels for curve, labels in curves.items() if curve in varying}:
            charts.append(build_curve_chart(comparison, name, caption, present, models))
    note = (
        "Black is the real network. Each colour is a model: the mean of its samples inside their range. "
        "Vertical axes are shares, apart from similarity growth."
    )
    return Section("Curves", [note, *charts])


def describe_match(means: pd.DataFrame, deviations: pd.DataFrame, name: str) -> str:
    """State which criteria the samples of the model `name` match, from the tables of a `Comparison`."""
    error = (means[name] - means[REAL]).abs()
    is_inside = (error <= RELATIVE_TOLERANCE * means[REAL].abs()) | (error <= 2 * deviations[name])
    listed = "; ".join(
        f"{_get_label(key)} ({format_number(row[name]) or 'undefined'} against {format_number(row[REAL])})"
        for key, row in means[~is_inside].iterrows()
    )
    return (
        f"Samples of the {name} model match {is_inside.sum()} of {len(error)} criteria, to within "
        f"{RELATIVE_TOLERANCE:.0%} or two standard deviations."
        + (f" They differ in: {listed}." if listed else "")
    )


def build_curve_chart(
    comparison: Comparison, name: str, caption: str, curves: dict[str, tuple[str, str]], models: Sequence[str]
) -> Chart:
    """Draw one panel per entry of `curves`, which maps a curve to its x and y labels."""

    def draw(figure: Figure) -> None:
        for axes, curve in zip(add_panels(figure, len(curves)), curves, strict=True):
            real, is_tail = comparison.get_band(curve, REAL)["mean"], curve in CHARTS["degrees"][1]
            draw_real(axes, real.index, real)
            for model in models:
                band = comparison.get_band(curve, model)
                band = band[band["max"] > 0] if is_tail else band  # A logarithmic axis has no 0.
                color = COLORS.get(model, "C5")
                draw_band(axes, band.index, band["mean"], band["min"], band["max"], color, model)
            steps = np.diff(real.index)
            set_log_scale(axes.xaxis, real.index if steps.max() > 3 * steps.min() else [])
            if real.index[0] == 0 and axes.get_xscale() == "log":
                axes.set_xscale("symlog", linthresh=1, linscale=0.3)
                axes.xaxis.set_major_formatter("{x:g}")
            if is_tail:
                set_log_scale(axes.yaxis, real)
            axes.set(xlabel=curves[curve][0], ylabel=curves[curve][1])
        add_shared_legend(figure)

    return Chart(f"growth/{name}", caption, draw, get_grid_size(len(curves)))
