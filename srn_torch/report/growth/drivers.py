"""Report section on the shares of the mechanisms: sentences, a table and a chart over time."""

from itertools import cycle

import pandas as pd
from matplotlib.figure import Figure

from srn_torch.data.network import TimeUnit
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.uncertainty import FitVerdict
from srn_torch.report.content import Chart, Section, Table
from srn_torch.report.growth.axes import add_panels, draw_band, set_time_axis
from srn_torch.report.growth.effects import DESCRIPTIVE_LABELS, format_effects

MAX_LINES = 4  # Per panel.


def build_driver_section(
    sentences: list[str],
    effects: pd.DataFrame,
    over_time: pd.DataFrame,
    log: ActionLog,
    fit: FitVerdict | None,
) -> Section:
    """`effects` comes from `build_effect_table`, and `over_time` from `compute_shares_over_time`."""
    caption = (
        "The mean share of each mechanism. The intervals assume that the model is true. effects.md and "
        "effects.tex hold this table as Markdown and LaTeX."
    )
    table, charts = Table(caption, format_effects(effects)), _build_time_charts(over_time, log.time_unit)
    return Section("What drives this network", [*sentences, *list_caveats(log, fit), table, *charts])


def list_caveats(log: ActionLog, fit: FitVerdict | None) -> list[str]:
    """Return the caveats on the shares that apply to this log and fit."""
    texts = {
        "The links have no times, so all of them count as made before the first rating. A friendship that "
        "followed from shared ratings then looks like their cause: the share of friends' items is confounded "
        "with selection.": log.confounded,
        "This log has no ratings, so no user is similar to another and selection cannot be measured. The "
        "weight 1 - phi_t1 goes to popularity, and cross, similarity_only and baseline are one "
        "model.": log.is_link.all(),
        "This log has no links, so nobody has friends. The weight phi_r1 goes to "
        "popularity.": not log.is_link.any(),
        f"{log.tied_fraction:.0%} of the actions share their time with another, so their true order "
        "is unknown. Effects that are shorter than the time resolution are attenuated.": log.tied_fraction
        > 0.5,
        f"The fit did not converge, so treat its figures with care. {fit and fit.message}": (
            fit is not None and not fit.converged
        ),
        "The shares describe the log under this model. A taste or a trend that friends have in common counts "
        "in them as much as a cause does. task=compare shows how well the model fits.": True,
    }
    return [text for text, applies in texts.items() if applies]


def _build_time_charts(over_time: pd.DataFrame, time_unit: TimeUnit) -> list[Chart]:
    plotted = over_time[over_time.groupby(["kind", "mechanism"])["time"].transform("size") > 1]
    kinds = list(plotted.groupby("kind"))

    def draw(figure: Figure) -> None:
        for axes, (kind, rows) in zip(add_panels(figure, len(kinds)), kinds, strict=True):
            largest = rows.groupby("mechanism")["adjusted"].mean().nlargest(MAX_LINES).index
            for name, color in zip(largest, cycle(("C0", "C1", "C2", "C3"))):
                line = rows[rows["mechanism"] == name]
                x = set_time_axis(axes, line["time"].to_numpy(), time_unit)
                label = DESCRIPTIVE_LABELS.get(name, name.replace("_", " "))
                draw_band(axes, x, line["adjusted"], line["steady_low"], line["steady_high"], color, label)
            axes.set(ylabel=f"standardised share of {kind}s", ylim=(0, None), xmargin=0)
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18))

    caption = (
        "The largest shares over time. Raw shares rise as the pools grow, even if nobody changes, so each "
        "action is compared with others that had similar pools. A stationary process keeps 95% of the points "
        "inside the band. A change that is collinear with the pools' size is not visible."
    )
    return [Chart("growth/attribution", caption, draw, (2 + 3.5 * len(kinds), 4.0))] if kinds else []
