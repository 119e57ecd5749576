"""Panels, axes and confidence bands that the growth charts share."""

import numpy as np
from matplotlib import dates, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import XAxis, YAxis
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from srn_torch.data.network import TimeUnit

COLUMNS = 3


def get_grid_size(count: int, row_height: float = 2.5) -> tuple[float, float]:
    return max(3.3 * min(count, COLUMNS), 5.0), row_height * -(-count // COLUMNS) + 0.4


def add_panels(figure: Figure, count: int) -> list[Axes]:
    grid = figure.add_gridspec(-(-count // COLUMNS), min(count, COLUMNS))
    return [figure.add_subplot(grid[index]) for index in range(count)]


def set_log_scale(axis: XAxis | YAxis, values: ArrayLike) -> None:
    """Make an x or y axis logarithmic if its positive values span a factor of 20, with plain labels."""
    values = np.asarray(values, float)
    values = values[values > 0]
    if len(values) and values.max() > 20 * values.min():
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})
        axis.set_minor_locator(ticker.NullLocator())
    else:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda value, _: f"{value / 1e3:g}k" if value >= 1e4 else f"{value:g}")


def set_time_axis(axes: Axes, times: np.ndarray, time_unit: TimeUnit) -> np.ndarray:
    """Format the x axis for `time_unit`, and return `times` as plottable values."""
    if time_unit == "steps":
        axes.set_xlabel("time")
        return times
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    return times.astype(np.int64).astype("datetime64[s]")


def draw_band(
    axes: Axes, x: ArrayLike, center: ArrayLike, low: ArrayLike, high: ArrayLike, color: str, label: str = ""
) -> None:
    axes.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
    axes.plot(x, center, color=color, linewidth=1.2, label=label)


def draw_real(axes: Axes, x: ArrayLike, y: ArrayLike) -> None:
    axes.plot(x, y, "o-", color="black", markersize=2.5, linewidth=1, label="real", zorder=3)


def add_shared_legend(figure: Figure, columns: int = 7) -> None:
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    max_columns = int(figure.get_figwidth() / 1.35)
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=min(columns, max_columns))
