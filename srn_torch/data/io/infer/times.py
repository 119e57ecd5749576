"""Inference of which column is the time, of its format, and of what to do about missing times."""

import logging
import re

import numpy as np
import pyarrow as pa

from srn_torch.data.io.infer.columns import SKIP, Inference
from srn_torch.data.io.names import is_id_name, split_words
from srn_torch.data.io.options import RATINGS, TimeFormat
from srn_torch.data.io.table import HEAD_ROWS, Column
from srn_torch.data.io.values import times
from srn_torch.data.io.values.numbers import clean_text, is_within, match_pattern, try_parse_numbers
from srn_torch.data.network import FittedSchema, TimeUnit
from srn_torch.data.settings import format_option
from srn_torch.errors import UserError

logger = logging.getLogger(__name__)

MIN_EPOCH, MAX_EPOCH = 1e8, 4.2e9  # Seconds: from 1973 to 2103.
MAX_UNDATED_FRACTION = 0.05  # Up to this, rows without a time are dropped by default.
_TICKS = times.TICKS_PER_SECOND.values()
_DIGIT_PATTERNS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DIGIT_RANGES = {digits: [19 * 10 ** (digits - 2), 21 * 10 ** (digits - 2)] for digits in _DIGIT_PATTERNS}
_MISSING_CODES = (0.0, -1.0)  # Among Unix times.
_ROUNDED_EPOCH = r"^1([.,]\d{1,5})?E\+1\d$"  # Milliseconds as a spreadsheet saves them: 1.57787E+12.
_NAMED_MONTH = r"(\w{3},? )?(\d\d?[- ][a-z]{3,9}[- ]\d\d|[a-z]{3,9} \d\d?\b.* \d{4})"
_DATE = re.compile(rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|{times.DAY_AND_MONTH.pattern}|{_NAMED_MONTH}")
_PERIOD_NAMES = ("year", "week", "round", "semester")
_TIME_NAME = re.compile(r"\b(time|date|ts|epoch)\b|(time|\bdate|stamp|\bat|\bon)$")


def infer_time_options(context: Inference) -> None:
    options, settings, schema = context.options, context.spec.settings, context.schema or FittedSchema()
    unit, zoned = schema.link_time_unit, schema.link_times_zoned
    if options.kind is RATINGS:
        unit, zoned = schema.rating_time_unit, schema.rating_times_zoned
    if "time" not in context and (unit or not context.schema):
        _assign_time_column(context)
    if "time" not in context:
        return
    column = times.join_date(context["time"], context["date"] if "date" in context else None)
    numbers, exported = try_parse_numbers(column), context.table.metadata.exported
    is_export = numbers is not None and not column.is_text and is_within(numbers, exported.get("time_range"))
    if is_export and unit in (None, exported["time_unit"]):
        time_format = TimeFormat(exported["time_unit"])
    else:
        time_format = infer_time_format(column, settings.day_first, unit)
    if {zoned, time_format.zoned} == {True, False}:
        own, fitted = ("a time zone", "none") if time_format.zoned else ("no time zone", "one")
        column.reject(True, f"has {own}, and the fit's times had {fitted}. Write the times as in the fit.")
    if numbers is None:
        is_missing = (clean_text(column) if column.is_text else column.values).is_null().to_numpy()
    else:
        is_missing = np.isnan(numbers) | np.isin(numbers, time_format.missing_codes)
    if "date" in context and time_format.unit == "steps":
        problem = f"is not a time of day, so it cannot be joined to {context['date'].title}."
        column.reject(True, f"{problem} Set {context.spec.format_role('time', 'date')}.")
    if (time_format.unit == "steps" or is_missing.all()) and not (
        context.schema or context.spec.is_role_specified("time")
    ):
        _assign_time_column(
            context
        )  # Rejects dates beside such a column, which may be a weekday or a duration.
    options.time_format = None if is_missing.all() else time_format
    options.drop_missing_times = bool(settings.drop_missing_times)
    if settings.drop_missing_times is None and options.time_format and not (context.schema or is_export):
        options.drop_missing_times = True
        drop, keep = (format_option("drop_missing_times", value) for value in (True, False))
        column.reject(
            is_missing & (is_missing.sum() > max(1, MAX_UNDATED_FRACTION * len(column))),
            f"is a missing time, as in {is_missing.sum():,} of {len(column):,} rows. To drop those rows, set "
            f"{drop}. To keep them, and to split at random rather than by time, set {keep}.",
        )


def infer_time_format(
    column: Column, day_first: bool | None = None, unit: TimeUnit | None = None
) -> TimeFormat:
    """Infer the format of `column`. If its `unit` is known from a fit, reject times of the other kind."""
    head = column.values[:HEAD_ROWS].drop_null()
    if times.is_datetime(column):
        has_hours = np.any(times.convert_timestamps(head) % 86_400)  # Never true of a date type.
        time_format = TimeFormat("seconds", zoned=column.values.type.tz is not None if has_hours else None)
    elif (numbers := try_parse_numbers(column)) is None:
        zoned = next((times.has_time_zone(text) for text in map(str, head) if ":" in text), None)
        day_first = _infer_day_first(column) if day_first is None else day_first
        time_format = TimeFormat("seconds", day_first=day_first, zoned=zoned)
    elif unit == "steps" or np.isnan(numbers).all():
        return TimeFormat(unit or "steps")
    else:
        time_format = _infer_numeric_format(column, numbers)
    if unit not in (None, time_format.unit):
        found, expected = ("a date", "plain numbers") if unit == "steps" else ("a plain number", "dates")
        problem = f"is {found}, and the data's times are {expected}. Give the same kind."
        column.reject(clean_text(column).is_valid().to_numpy(), problem)
    return time_format


def _assign_time_column(context: Inference) -> None:
    """Find times under an unconventional name. Without them, a random split would leak the future."""
    certain, possible, origin = {}, [], context.table.origin
    for name, index in context.get_unused_columns("time").items():
        if not (head := context.get_head_values(index)) or is_id_name(name):
            continue
        numbers = np.array([value if isinstance(value, float) else np.nan for value in head])
        has_time_name = _TIME_NAME.search(" ".join(split_words(name))) and not np.isnan(numbers).any()
        is_epoch = any(is_within(numbers, [8e8 * ticks, 2e9 * ticks]) for ticks in _TICKS)  # 1995 to 2033
        is_digit_date = any(is_within(numbers, bounds) for bounds in _DIGIT_RANGES.values())
        is_serial_day = is_within(numbers, [25_569, 60_000])  # As a spreadsheet counts them, from 1970.
        is_sorted = len(set(head)) > 2 and (np.diff(numbers) >= 0).all()
        is_period = name.lower() in _PERIOD_NAMES and not _is_attribute(context, index)
        date_fraction = np.mean([bool(_DATE.match(str(value))) for value in head])
        if date_fraction > 0.5 or (has_time_name and (is_epoch or is_digit_date)):
            certain[name] = index
        elif "time" not in context and (
            is_epoch or is_period or (has_time_name and (is_sorted or is_serial_day))
        ):
            possible.append(name)
    if "time" not in context and len(certain) == 1 and not _is_attribute(context, *certain.values()):
        (context.options.columns["time"],) = certain.values()
        logger.info("Took '%s' in %s as the time.", *certain, origin)
    elif names := [*certain, *possible]:
        current = (context.table.names or [])[context.options.columns["time"]] if "time" in context else SKIP
        use, skip = (context.spec.format_role("time", name) for name in (names[0], current))
        problem = f"may have the time of each row in {' or '.join(map(repr, names[:4]))}"
        raise UserError(f"{origin} {problem}. If so, set {use}. If not, set {skip}.")


def _is_attribute(context: Inference, index: int) -> bool:
    """Test whether a column is constant for each of the repeated ids, as a date of birth or release is."""
    for role in context.spec.kind.id_roles:
        pairs = pa.table({"id": context[role].values, "value": context.load(index).values})
        id_count, pair_count = (len(pairs.group_by(keys).aggregate([])) for keys in (["id"], ["id", "value"]))
        if pair_count == id_count <= 0.8 * len(pairs):
            return True
    return False


def _infer_numeric_format(column: Column, numbers: np.ndarray) -> TimeFormat:
    is_rounded = column.is_text and match_pattern(column.values[:HEAD_ROWS], _ROUNDED_EPOCH).all()
    column.reject(is_rounded, "has lost digits, so the order of the rows is lost. Export the times as text.")
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    for digits, pattern in _DIGIT_PATTERNS.items():
        in_range = _DIGIT_RANGES[digits][0] <= low <= high < _DIGIT_RANGES[digits][1] and low.is_integer()
        if in_range and not np.isnan(times.parse_digit_dates(numbers[~np.isnan(numbers)], pattern)).any():
            return TimeFormat("seconds", digit_pattern=pattern, zoned=False if digits > 8 else None)
    if not (ticks := next((ticks for ticks in _TICKS if MIN_EPOCH * ticks <= high < MAX_EPOCH * ticks), 0)):
        return TimeFormat("steps")
    is_early = numbers < MIN_EPOCH * ticks
    if np.isin(numbers[is_early], _MISSING_CODES).all():
        return TimeFormat("seconds", ticks, missing_codes=_MISSING_CODES if is_early.any() else ())
    is_suspect = is_early & ~np.isin(numbers, _MISSING_CODES)
    if ticks > 1 and is_within(numbers[is_suspect] * 1e3 / ticks, [MIN_EPOCH, MAX_EPOCH]):
        column.reject(is_suspect, "is in another unit than the later times. Give all in seconds.")
    if is_early.mean() > 0.5:
        return TimeFormat("steps")
    first_late = np.nanmin(numbers[~is_early])
    if first_late - numbers[is_early].max() > max(high - first_late, MIN_EPOCH * ticks):
        column.reject(is_suspect, "is years before the other times, and may be truncated. Correct it.")
    return TimeFormat("seconds", ticks)


def _infer_day_first(column: Column) -> bool | None:
    """Return the order in dates such as 31/01/2020, if the column contains any and they show it."""
    if not column.is_text or match_pattern(column.values[:HEAD_ROWS], r"^\s*\d{4}").all():
        return None
    matches = map(times.DAY_AND_MONTH.search, column.values.drop_null().unique().to_pylist())
    first, second, year = np.array([match.groups() for match in matches if match], int).reshape(-1, 3).T
    if len(year) and year.max() <= 31 and second.max() <= 12 and len(set(year)) > len(set(first)):
        column.reject(match_pattern(column.values, r"\d"), "may start with its year. Write four-digit years.")
    return True if (first > 12).any() else False if (second > 12).any() else None
