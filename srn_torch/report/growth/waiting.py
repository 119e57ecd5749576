"""Report section that compares real and sampled waiting times."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from srn_torch.growth.actions import ActionLog
from srn_torch.growth.waiting import DAY, WaitingTimes
from srn_torch.report.content import Chart, Section
from srn_torch.report.growth.axes import draw_band, draw_real, set_log_scale

SAMPLES = 10
MAX_GAPS, MAX_PERIODS = 40_000, 4000  # In each sample.
POINTS = 30
DURATIONS = {1: "1 s", 60: "1 min", 3600: "1 hour", DAY: "1 day", 30 * DAY: "30 days", 365 * DAY: "1 year"}


def build_waiting_sections(waiting: WaitingTimes, log: ActionLog, seed: int) -> list[Section]:
    """Return no section if the model or the log has no comparable times."""
    times = log.time[log.start :]
    if not waiting.fitted or waiting.time_unit != log.time_unit or times[0] == times[-1]:
        return []

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        (_draw_counts if waiting.is_counts else _draw_gaps)(axes, waiting, times, np.random.default_rng(seed))
        axes.legend()

    gain = waiting.gain(times)
    if waiting.is_counts:
        text = (
            "Many actions share each time, so the model draws the number of actions in each period. It gains "
            f"{gain * len(times):,.0f} nats in all over a constant rate."
        )
    else:
        text = f"The model draws each wait, and gains {gain:.2f} nats per action over a constant rate."
    caption = f"The real log over the range of {SAMPLES} samples."
    opening = "When actions happen is modelled and scored apart from what they are."
    return [Section("Waiting times", [f"{opening} {text}", Chart("growth/waiting_times", caption, draw)])]


def _draw_gaps(axes: Axes, waiting: WaitingTimes, times: np.ndarray, rng: np.random.Generator) -> None:
    gaps = np.diff(times)
    min_gap, max_gap = np.quantile(gaps[gaps > 0], [0.005, 0.999])
    x = np.geomspace(min_gap, max_gap, POINTS)
    sampled = [np.diff(waiting.sample(min(len(times), MAX_GAPS), rng)) for _ in range(SAMPLES)]
    _draw_cdf(axes, x, gaps, sampled)
    set_log_scale(axes.xaxis, x)
    named = {seconds: name for seconds, name in DURATIONS.items() if x[0] <= seconds <= x[-1]}
    if waiting.time_unit == "seconds" and len(named) > 1:
        axes.set_xticks(list(named), list(named.values()))
    unit = " (seconds)" if waiting.time_unit == "seconds" and len(named) < 2 else ""
    axes.set(xlabel=f"wait between two actions{unit}", ylabel="share of waits that are no longer")


def _draw_counts(axes: Axes, waiting: WaitingTimes, times: np.ndarray, rng: np.random.Generator) -> None:
    counts = waiting.to_series(times)
    sampled = [waiting.sample_counts(min(len(counts), MAX_PERIODS), rng) for _ in range(SAMPLES)]
    _draw_cdf(axes, np.linspace(0, 1.2 * np.quantile(counts, 0.99), POINTS), counts, sampled)
    axes.set(xlabel="actions in a period", ylabel="share of periods that have no more")


def _draw_cdf(axes: Axes, x: np.ndarray, real: np.ndarray, samples: list[np.ndarray]) -> None:
    cdfs = np.array([np.searchsorted(np.sort(v), x, "right") / len(v) for v in (real, *samples)])
    draw_band(axes, x, cdfs[1:].mean(0), cdfs[1:].min(0), cdfs[1:].max(0), "C0", "sampled")
    draw_real(axes, x, cdfs[0])
