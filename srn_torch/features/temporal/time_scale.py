"""The time constants of a log, and the update schedules that a model is evaluated under."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from srn_torch.checkpoint.schema import State, read_choice, read_value, require_state
from srn_torch.data.network import TimeUnit

SECONDS_PER_DAY, DAYS_PER_MONTH = 86_400.0, 30
HALF_LIFE_COUNT = 4
_UNIT_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 7 * 86_400}
_UNIT_SECONDS |= {"month": DAYS_PER_MONTH * 86_400, "year": 365 * 86_400}


@dataclass(frozen=True)
class TimeScale:
    unit: TimeUnit
    mean_gap: float  # Between distinct times.
    day: float  # If times are not dates, the median gap.
    span: float  # From the first time to the last.

    @classmethod
    def from_times(cls, times: np.ndarray, unit: TimeUnit) -> Self:
        gaps = np.diff(np.unique(times))
        gaps = gaps if len(gaps) else np.ones(1)
        day = SECONDS_PER_DAY if unit == "seconds" else float(np.median(gaps))
        return cls(unit, float(gaps.mean()), day, float(gaps.sum()))

    @property
    def month(self) -> float:
        return DAYS_PER_MONTH * self.day

    @property
    def setting_unit(self) -> float:
        """Durations in settings are in days, or in the unit of the time column if it has no dates."""
        return self.day if self.unit == "seconds" else 1.0

    @property
    def half_lives(self) -> np.ndarray:
        return np.geomspace(self.mean_gap / 2, max(self.span / 20, 4 * self.mean_gap), HALF_LIFE_COUNT)

    @property
    def default_schedule(self) -> str:
        """The key of `compute_cutoffs` that `test/auc` reports."""
        return "daily" if self.unit == "seconds" else "each_step"

    def floor_to_day(self, times: np.ndarray) -> np.ndarray:
        """Round dates down to midnight UTC. Other times are unchanged."""
        return times // self.day * self.day if self.unit == "seconds" else times

    def compute_cutoffs(self, times: np.ndarray, train_end: float) -> dict[str, np.ndarray]:
        """Return, for each update schedule, the time of the last update before each of `times`."""
        start = self.floor_to_day(np.array(train_end))
        monthly = np.maximum(start + (times - start) // self.month * self.month, train_end).clip(max=times)
        never = np.full(len(times), train_end)
        if self.unit == "steps":
            return {"each_step": times, f"every_{DAYS_PER_MONTH}_steps": monthly, "never": never}
        daily = np.maximum(self.floor_to_day(times), train_end)
        return {"each_link": times, "daily": daily, "monthly": monthly, "never": never}

    def get_recent_window(self) -> tuple[float, str]:
        """Return a round duration that covers most of the short half-lives' weight, and its name."""
        duration = 2 * self.half_lives[-2]
        if self.unit == "steps":
            duration = float(f"{duration:.1g}")
            return duration, self.format_duration(duration).removeprefix("1 ")
        name = min(_UNIT_SECONDS, key=lambda name: abs(np.log(_UNIT_SECONDS[name] / duration)))
        return _UNIT_SECONDS[name], name

    def format_duration(self, duration: float) -> str:
        """Return text such as "3 days"."""
        name, count = "step", f"{duration:,.0f}" if duration >= 10 else f"{duration:.2g}"
        if self.unit == "seconds":
            names = (name for name in reversed(_UNIT_SECONDS) if duration >= 2 * _UNIT_SECONDS[name])
            name = next(names, "second")
            count = f"{duration / _UNIT_SECONDS[name]:.0f}"
        return f"{count} {name}{'' if count == '1' else 's'}"

    def to_state(self) -> State:
        return {"unit": self.unit, "mean_gap": self.mean_gap, "day": self.day, "span": self.span}

    @classmethod
    def from_state(cls, state: State) -> Self:
        durations = [read_value(state, key, float) for key in ("mean_gap", "day", "span")]
        require_state(all(0 < each < np.inf for each in durations), "'time_scale' is not positive")
        return cls(read_choice(state, "unit", ("seconds", "steps")), *durations)
