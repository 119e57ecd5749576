"""Report section on the ranking metrics of forecasts and baselines."""

import pandas as pd
from matplotlib.figure import Figure

from srn_torch.growth.forecasting.evaluation import RANDOM
from srn_torch.metrics import Z95
from srn_torch.report.content import Chart, Section, Table
from srn_torch.report.growth.axes import add_panels

ABOVE_CHANCE_Z = 3.0
METHOD = (
    "Each held-out action whose target or item already existed is ranked among all candidates open to its "
    "actor, from earlier actions alone. Tied candidates count as if in random order. The model is fitted, "
    "and the baselines' half-lives are chosen, without the held-out actions. answer_then_recent answers the "
    "latest link first and ranks the rest by recent popularity."
)


def build_forecast_section(measures: pd.DataFrame, name: str) -> Section:
    """`measures` is the table of `evaluate_methods`, and `name` is the model's."""
    kinds = _split_by_type(measures)
    table = measures if len(kinds) > 1 else kinds[0][1].reset_index().drop(columns="actions")
    caption = (
        "Mean reciprocal rank (MRR) and recall; higher is better. The last column is the model's lead in MRR "
        "over each method, in standard errors."
    )

    def draw(figure: Figure) -> None:
        for axes, (kind, rows) in zip(add_panels(figure, len(kinds)), kinds, strict=True):
            mrr = rows["mrr"].sort_values()
            bars = axes.barh(mrr.index, mrr, color=["C0" if method == name else "C6" for method in mrr.index])
            axes.bar_label(bars, fmt="%.3f", padding=2)
            axes.set(xlabel=f"MRR of held-out {kind}", xmargin=0.15)

    return Section(
        "How good are the forecasts?",
        [
            *describe_forecasts(measures, name),
            METHOD,
            Table(caption, table.rename(columns=lambda name: name.replace("_", " "))),
            Chart("growth/forecasts", "The model beside the baselines.", draw, (1 + 4 * len(kinds), 2.6)),
        ],
    )


def describe_forecasts(measures: pd.DataFrame, name: str) -> list[str]:
    """Compare the model with the best baseline for each action type, claiming only significant leads."""
    return [_describe_forecast(kind, rows, name) for kind, rows in _split_by_type(measures)]


def _split_by_type(measures: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Split the metrics into links and ratings, or keep them combined if both are too few."""
    kinds = {str(kind): rows.set_index("method") for kind, rows in measures.groupby("actions", sort=False)}
    combined = kinds.pop("all")
    return list(kinds.items()) or [("actions", combined)]


def _describe_forecast(kind: str, rows: pd.DataFrame, name: str) -> str:
    model_row, mrr, lead = rows.loc[name], rows["mrr"], rows["model_lead_z"]
    best_baseline = mrr.drop([name, RANDOM]).idxmax()
    text = (
        f"On {model_row['ranked']:,} held-out {kind}, the {name} model has an MRR of {model_row['mrr']:.3f} "
        f"(95% interval {model_row['mrr_low']:.3f} to {model_row['mrr_high']:.3f})."
    )
    if not lead[RANDOM] > ABOVE_CHANCE_Z:
        return f"{text} That cannot be told from a random order ({mrr[RANDOM]:.3f})."
    relation = (
        "better than"
        if lead[best_baseline] > Z95
        else "worse than"
        if lead[best_baseline] < -Z95
        else "level with"
    )
    return f"{text} That is {relation} the best baseline, {best_baseline} ({mrr[best_baseline]:.3f})."
