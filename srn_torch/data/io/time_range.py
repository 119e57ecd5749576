"""Rejects times that lie far outside the others. One wrong year would move "now" for all."""

import numpy as np
import pandas as pd

from srn_torch.data.network import Links, Network, Ratings, TimeUnit
from srn_torch.data.settings import format_option
from srn_torch.errors import UserError, format_setting

_SECONDS_PER_DAY = 86_400
_SCALES: dict[TimeUnit, int] = {"seconds": _SECONDS_PER_DAY, "steps": 1}  # The unit of `max_gap`.
# Bounds on the default for dates. The upper one is well under a year, to catch a mistyped year.
_MIN_GAP_DAYS, _MAX_GAP_DAYS = 31, 180
_SPACING_FACTOR = 3  # A sparse log, such as yearly survey waves, may continue at this many times its spacing.
# In a fit, only this many rows at either end can be outliers. More are a period of their own.
_OUTLIER_FRACTION, _MIN_OUTLIER_COUNT = 0.05, 3
_MIN_FIT_ROWS = 20  # Fewer do not show a usual spacing.
_MIN_EARLY_GAP_DAYS = 5 * 365  # Many logs begin with a few rows long before the others.


def validate_time_range(stored: list[Links | Ratings | None], rows: Network, max_gap: float | None) -> None:
    """Raise `UserError` if the times of `rows` extend those of `stored` across a gap longer than `max_gap`.

    `max_gap` is in days for dates, and otherwise in the unit of the times. None derives it from `stored`.
    """
    _validate_max_gap(max_gap, key := format_setting("max_gap"))
    for time_unit, scale in _SCALES.items():
        new_times = _collect_times([rows.coded_links, rows.coded_ratings], time_unit)
        if not len(new_times) or not len(old_times := _collect_times(stored, time_unit)):
            continue
        first, last = old_times.min(), old_times.max()
        limit = _compute_span_limit(last - first, time_unit) if max_gap is None else max_gap * scale
        later, earlier = np.sort(new_times[new_times > last]), np.sort(new_times[new_times < first])[::-1]
        for times in (np.append(last, later), np.append(first, earlier)):
            # Sorts all stored times, so only when needed.
            if max_gap is None and (np.abs(np.diff(times)) > limit).any():
                limit = max(limit, _compute_spacing_limit(old_times))
            _reject_gaps(times, limit, time_unit, "update", key)


def reject_time_outliers(network: Network, max_gap: float | None) -> None:
    """Raise `UserError` if a few rows at either end of `network` are more than `max_gap` from the others.

    The default is looser than for an update, since a whole log often thins out towards its ends.
    """
    _validate_max_gap(max_gap, key := format_option("max_gap"))
    for time_unit, scale in _SCALES.items():
        times = _collect_times([network.coded_links, network.coded_ratings], time_unit)
        if len(times) < _MIN_FIT_ROWS:
            continue
        times.sort()
        count = max(int(_OUTLIER_FRACTION * len(times)), _MIN_OUTLIER_COUNT)
        inner = times[count:-count]
        span, longest_gap = inner[-1] - inner[0], np.diff(inner).max()
        min_limits: tuple[float, float] = (_MAX_GAP_DAYS * scale, max(span, _MIN_EARLY_GAP_DAYS * scale))
        if time_unit == "steps":
            min_limits = (span or np.inf,) * 2
        for end, min_limit in zip((times[-count - 1 :], times[count::-1]), min_limits, strict=True):
            gaps = np.abs(np.diff(end))
            longest_inner_gaps = np.maximum.accumulate(np.append(longest_gap, gaps[:-1]))
            limits = np.maximum(min_limit, _SPACING_FACTOR * longest_inner_gaps)
            _reject_gaps(end, limits if max_gap is None else max_gap * scale, time_unit, "data", key)


def _validate_max_gap(max_gap: object, key: str) -> None:
    if max_gap is not None and not (isinstance(max_gap, int | float | np.number) and max_gap > 0):
        raise UserError(f"{key} is {max_gap!r}. Give a number above 0.")


def _collect_times(tables: list[Links | Ratings | None], time_unit: TimeUnit) -> np.ndarray:
    columns = [table.time for table in tables if table and table.time_unit == time_unit]
    times = np.concatenate([np.empty(0), *(column for column in columns if column is not None)])
    return times[np.isfinite(times)]


def _compute_span_limit(span: float, time_unit: TimeUnit) -> float:
    if time_unit == "steps":
        return span / 2 or np.inf
    return float(np.clip(span / 2, _MIN_GAP_DAYS * _SECONDS_PER_DAY, _MAX_GAP_DAYS * _SECONDS_PER_DAY))


def _compute_spacing_limit(times: np.ndarray) -> float:
    spacings = np.diff(np.unique(times))
    return _SPACING_FACTOR * float(np.quantile(spacings, 0.9)) if len(spacings) else 0.0


def _reject_gaps(
    times: np.ndarray, limits: np.ndarray | float, time_unit: TimeUnit, origin: str, key: str
) -> None:
    """`times` run outwards from the accepted range. `limits` is the longest gap, or one for each gap."""
    gaps = np.abs(np.diff(times))
    if not (gaps > limits).any():
        return
    index, scale, unit = np.argmax(gaps > limits), _SCALES[time_unit], " days" * (time_unit == "seconds")
    nearest, time, limit = times[index], times[index + 1], np.broadcast_to(limits, len(gaps))[index]
    raise UserError(
        f"The {origin} has a row at {_format_time(time, time_unit)}, {gaps[index] / scale:,.0f}{unit} "
        f"{'after the latest' if time > nearest else 'before the earliest'} other row, at "
        f"{_format_time(nearest, time_unit)}. The longest accepted gap is {limit / scale:,.4g}{unit}. "
        f"Correct the time or, if the gap is real, set {key}={gaps.max() // scale + 1:.0f}."
    )


def _format_time(time: float, time_unit: TimeUnit) -> str:
    is_date = time_unit == "seconds" and abs(time) < 1e11
    return f"{pd.Timestamp(int(time), unit='s'):%Y-%m-%d %H:%M}" if is_date else f"{time:.15g}"
