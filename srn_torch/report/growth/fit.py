"""Report sections on the fit: the comparison of variants, the parameters and the power laws."""

import textwrap

import pandas as pd
from matplotlib.figure import Figure

from srn_torch.growth.likelihood.parameters import LAWS, get_law_parameters
from srn_torch.growth.model import GrowthModel
from srn_torch.report.content import Chart, Section, Table, format_number
from srn_torch.report.growth.axes import add_panels, draw_band, get_grid_size, set_log_scale

MIN_BIC_DIFFERENCE = 10  # Models within this difference are reported as tied.
PLOTTED_RANGE = 1e-10, 1e10  # Keeps the logarithmic axis readable where a band is unbounded.


def build_variant_section(comparison: pd.DataFrame) -> Section:
    """Report `GrowthStudy.comparison`."""
    caption = (
        "Beside popularity, the full model draws from friends and from similar users. social_only keeps the "
        "friends, similarity_only keeps the similar users, cross keeps similar users for links and friends "
        "for ratings, and baseline keeps neither. Likelihoods are in nats; a lower AIC or BIC is better."
    )
    if "full" not in comparison.index:
        caption = "The paper's variants cannot score repeated links; model.keep_repeats=false compares them."
        return Section("Likelihood", [_build_table(caption, comparison)])
    table = _build_table(caption, comparison)
    return Section("Which model fits best", [describe_best_variant(comparison["bic"]), table])


def describe_best_variant(bic: pd.Series) -> str:
    """State which variants have the lowest BIC."""
    excess = (bic - bic.min()).sort_values(kind="stable")
    tied, worse = excess[excess <= MIN_BIC_DIFFERENCE].index, excess[excess > MIN_BIC_DIFFERENCE]
    text = f"By BIC the best model is {tied[0]}."
    if len(tied) > 1:
        text = f"BIC cannot tell these models apart: {', '.join(tied)}."
    if len(worse):
        text += f" It is higher for {', '.join(f'{name} by {by:,.0f}' for name, by in worse.items())}."
    return f"{text} A better fit says what predicts the actions, and not what causes them."


def build_parameter_section(model: GrowthModel, parameters: pd.DataFrame) -> Section:
    """`parameters` is the model's summary, with `tie_order_std` if tied actions were reordered."""
    caption = "Estimates, standard errors and 95% intervals. A note says why a parameter has no error."
    if "tie_order_std" in parameters:
        caption += " They allow for the last column, the spread over fits to other orders of tied actions."
    laws = [*map(get_law_parameters, LAWS), *(effect.parameters for effect in model.effects)]
    blocks: list[Table | Chart] = [_build_table(caption, parameters.drop([p for law in laws for p in law]))]
    if len(curves := model.curves(points=101)):
        caption = (
            "Each power law at the start, the middle and the end of the range that the data cover, with 95% "
            "intervals. Its three parameters trade off and mean little alone; parameters.csv has them."
        )
        blocks += [Table(caption, tabulate_laws(curves)), _build_law_chart(curves)]
    return Section("Parameters", blocks)


def tabulate_laws(curves: pd.DataFrame) -> pd.DataFrame:
    """Format the first, middle and last value of each law in `GrowthModel.curves`."""

    def format_point(point: pd.Series) -> str:
        interval = "" if pd.isna(point["low"]) else f" ({point['low']:.2g} to {point['high']:.2g})"
        return f"{point['estimate']:.3g}{interval} at {format_number(round(point['x']))}"

    rows = [
        (law, curve["meaning"].iloc[0], *(format_point(curve.iloc[row]) for row in (0, len(curve) // 2, -1)))
        for law, curve in curves.groupby("law", sort=False)
    ]
    return pd.DataFrame(rows, columns=["law", "meaning", "start", "middle", "end"])


def _build_table(caption: str, rows: pd.DataFrame) -> Table:
    return Table(caption, rows.reset_index().rename(columns=lambda name: name.replace("_", " ")))


def _build_law_chart(curves: pd.DataFrame) -> Chart:
    laws = list(curves.groupby("law", sort=False))

    def draw(figure: Figure) -> None:
        for axes, (law, curve) in zip(add_panels(figure, len(laws)), laws, strict=True):
            estimate, low, high = curve[["estimate", "low", "high"]].to_numpy().T.clip(*PLOTTED_RANGE)
            draw_band(axes, curve["x"], estimate, low, high, "C0")
            set_log_scale(axes.xaxis, curve["x"])
            set_log_scale(axes.yaxis, estimate)
            axes.set_title(textwrap.fill(f"{law}: {curve['meaning'].iloc[0]}", 46), fontsize="small")

    caption = "The fitted power laws with their 95% bands, over the range that the data cover."
    return Chart("growth/power_laws", caption, draw, get_grid_size(len(laws), 2.2))
