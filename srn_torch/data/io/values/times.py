"""Columns of times. Dates and Unix times become seconds since 1970 in UTC, and steps stay as they are."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from srn_torch.data.ids import cast_column, to_arrow
from srn_torch.data.io.options import TimeFormat
from srn_torch.data.io.table import HEAD_ROWS, Column
from srn_torch.data.io.values.numbers import clean_text, match_pattern, try_parse_numbers
from srn_torch.data.settings import format_option

TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
DAY_AND_MONTH = re.compile(r"(?<![\d./:-])(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?!\d)")
_SHORT_YEAR = re.compile(r"(?<![\d:])(\d\d?[- ][A-Za-z]{3}[- ])(\d\d)(?![\d:])")  # 31-JAN-75
_FULL_YEAR = re.compile(r"(?<![\d+.:])(?<!:\d\d-)[12]\d{3}(?!\d)|^\d{8}T")
_OFFSET = re.compile(r":\d\d.*(Z|UTC|GMT|[-+]\d\d?(:?\d\d)?)( \d{4})?$")
_UNKNOWN_ZONE = re.compile(r":\d\d.*\b(?!GMT|OCT|SEPT|SAT)[A-Z]{2,4}T\b")
# Unambiguous abbreviations only: CST, IST and BST each name several zones.
_ZONES = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2}
_ZONES |= {"EET": 2, "EEST": 3, "JST": 9}


def parse_time_column(column: Column, time_format: TimeFormat) -> np.ndarray:
    """Return float64 times in `time_format.unit`, with NaN for missing ones."""
    if is_datetime(column):
        return convert_timestamps(column.values)
    numbers = try_parse_numbers(column)
    if numbers is None:
        return _parse_dates(column, time_format.day_first)
    column.reject(np.isinf(numbers), "is not a finite time. Correct it, or leave it empty.")
    if time_format.missing_codes:
        numbers = np.where(np.isin(numbers, time_format.missing_codes), np.nan, numbers)
    if time_format.digit_pattern:
        return parse_digit_dates(numbers, time_format.digit_pattern)
    return _convert_ticks(numbers, time_format.ticks_per_second)


def is_datetime(column: Column) -> bool:
    return pa.types.is_timestamp(column.values.type) or pa.types.is_date(column.values.type)


def join_date(time: Column, date: Column | None = None) -> Column:
    """Prefix `time` with the `date` of its row, if it contains only times of day."""
    if date is None or not match_pattern(time.values[:HEAD_ROWS].cast(pa.string()), r"^\s*\d\d?:\d\d").any():
        return time
    dates = pc.replace_substring_regex(clean_text(date), r"[ T]00:00:00(\.0+)?$", "")  # From a workbook.
    return replace(time, values=pc.binary_join_element_wise(dates, clean_text(time).fill_null(""), " "))


def parse_digit_dates(numbers: np.ndarray, pattern: str) -> np.ndarray:
    """Parse numbers such as 20200131, with NaN for those that do not match `pattern`."""
    codes, distinct = pd.factorize(numbers)
    texts = distinct.astype(np.int64).astype(str)
    dates = pd.to_datetime(texts, format=pattern, errors="coerce")
    seconds = np.where(dates.strftime(pattern) == texts, convert_timestamps(to_arrow(dates)), np.nan)
    return np.append(seconds, np.nan)[codes]


def has_time_zone(text: str) -> bool:
    return bool(_OFFSET.search(_normalize_zone(text)))


def convert_timestamps(values: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    return _convert_ticks(values.cast(pa.int64()).to_numpy(), TICKS_PER_SECOND[values.type.unit])


def _convert_ticks(ticks: np.ndarray, ticks_per_second: float) -> np.ndarray:
    if ticks_per_second == TICKS_PER_SECOND["ns"]:
        # float64 holds microseconds exactly but not nanoseconds, and one instant must give one float.
        return np.round(ticks / 1e3) / 1e6
    return ticks if ticks_per_second == 1 and ticks.dtype == np.float64 else ticks / ticks_per_second


def _parse_dates(column: Column, day_first: bool | None) -> np.ndarray:
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Fast path for uniform ISO 8601.
            return convert_timestamps(cast_column(column.values, pa.timestamp("us", zone)))
    encoded = pc.dictionary_encode(clean_text(column)).combine_chunks()
    codes = encoded.indices.fill_null(-1).to_numpy()

    def reject(distinct_mask: Any, problem: str) -> None:
        column.reject(np.append(distinct_mask, False)[codes], problem)

    texts = _reorder_dates([*map(_normalize_zone, encoded.dictionary.to_pylist())], day_first, reject)
    texts = [_SHORT_YEAR.sub(lambda date: date[1] + _expand_year(date[2]), text) for text in texts]
    invalid = "is not a date that can be read. Write it as 2020-01-31 or 2020-01-31T12:00:00+01:00."
    reject([not _FULL_YEAR.search(t) or t.isdigit() or bool(_UNKNOWN_ZONE.search(t)) for t in texts], invalid)
    seconds = _parse_with_pandas(texts, "ISO8601")
    if len(failed := np.flatnonzero(np.isnan(seconds))):
        seconds[failed] = _parse_with_pandas([texts[index] for index in failed], "mixed")
    reject(np.isnan(seconds), invalid)
    if (zoned := np.array([bool(_OFFSET.search(text)) for text in texts])).any():
        naive = ~zoned & np.array([":" in text for text in texts])
        reject(naive, "has no time zone, and other times have one. Give a zone to all or to none.")
    return np.append(seconds, np.nan)[codes]


def _parse_with_pandas(texts: list[str], date_format: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        dates = pd.to_datetime(texts, format=date_format, utc=True, errors="coerce")
        return convert_timestamps(to_arrow(dates))


def _normalize_zone(text: str) -> str:
    """Rewrite the zone as a numeric offset. pandas inverts the sign of GMT+2, and knows few abbreviations."""
    text = re.sub(r"\s*(\(.*\)|\[.*\])$", "", text[:100].strip().replace("\N{NARROW NO-BREAK SPACE}", " "))
    text = re.sub(r"(GMT|UTC)(?=[-+]\d)", "", text)
    return re.sub(r"\b[A-Z]{3,4}\b", lambda m: f"{_ZONES[m[0]]:+03d}00" if m[0] in _ZONES else m[0], text)


def _expand_year(year: str) -> str:
    """Apply the POSIX rule for two-digit years: 69 to 99 are in the 1900s."""
    return year if len(year) == 4 else ("19" if year >= "69" else "20") + year


def _reorder_dates(texts: list[str], day_first: bool | None, reject: Callable[[Any, str], None]) -> list[str]:
    """Rewrite dates such as 31/01/2020 as ISO 8601."""
    dates = [DAY_AND_MONTH.search(text) for text in texts]
    first, second = (np.array([int(date[part]) if date else 0 for date in dates]) for part in (1, 2))
    if day_first is None:
        settings = " or ".join(format_option("day_first", value) for value in (True, False))
        reject(first != second, f"is ambiguous: the day or the month may come first. Set {settings}.")
    order = "day" if day_first else "month"
    reject((second if day_first else first) > 12, f"is not a date with the {order} first. Use one order.")

    def rewrite(text: str, date: re.Match[str]) -> str:
        day, month = (date[1], date[2]) if day_first else (date[2], date[1])
        return f"{text[: date.start()]}{_expand_year(date[3])}-{month:0>2}-{day:0>2}{text[date.end() :]}"

    return [rewrite(text, date) if date else text for text, date in zip(texts, dates, strict=True)]
