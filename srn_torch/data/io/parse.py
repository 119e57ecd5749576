"""Parsing of one table of links or ratings, as explicit `ReadOptions` describe it."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd

from srn_torch.data.ids import IdColumn, to_categories
from srn_torch.data.io.formats.sources import OpenSource
from srn_torch.data.io.options import RATINGS, ReadOptions
from srn_torch.data.io.table import Column, EmptyTableError, Metadata
from srn_torch.data.io.values import ids as id_parser
from srn_torch.data.io.values.categories import EVENT_RATINGS, map_values, mark_values
from srn_torch.data.io.values.numbers import clean_text, parse_numbers, replace_numbers
from srn_torch.data.io.values.times import join_date, parse_time_column
from srn_torch.data.io.write import unescape_formulas
from srn_torch.data.network import FeatureType, TimeUnit
from srn_torch.data.settings import format_option

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Rows:
    """One parsed table, before its ids are merged with those of the other tables."""

    origin: str
    options: ReadOptions
    metadata: Metadata
    ids: list[IdColumn]  # Sources and targets, or users and items.
    value: np.ndarray  # Signed weights, or ratings.
    time: np.ndarray | None
    time_unit: TimeUnit
    features: pd.DataFrame | None
    is_removal: np.ndarray | None  # The rows that say that their pair has no link.
    is_undirected: np.ndarray | None  # The undirected rows, if the table has a direction column.


class _RowFilter:
    """The mask of the rows that are kept. Each reason for dropping rows is logged with their count."""

    def __init__(self, column: Column) -> None:
        self._column, self.kept = column, np.ones(len(column), bool)

    def drop(self, mask: np.ndarray, reason: str, level: int = logging.WARNING) -> None:
        if (mask := mask & self.kept).any():
            self.kept, origin = self.kept & ~mask, self._column.origin
            if not self.kept.any():
                raise EmptyTableError(f"All rows of {origin} {reason}. Check its columns.")
            first = self._column.describe_row(int(mask.argmax()))
            logger.log(level, f"Dropped the rows of {origin} that {reason}: {mask.sum():,}, from {first} on.")


def parse_rows(source: OpenSource, options: ReadOptions) -> Rows:
    """Parse `source`.

    Raises:
        UserError: A value is invalid under `options`. The message has its location.
    """
    table = source.get_table(options)
    columns = dict(zip(options.columns, table.load(options.columns.values()), strict=True))
    id_columns, time = [columns[role] for role in options.kind.id_roles], None
    row_filter, is_removal = _RowFilter(id_columns[0]), None
    with ThreadPoolExecutor(2) as pool:  # Arrow and NumPy release the GIL.
        encoded = pool.map(id_parser.encode_ids, id_columns)
        if options.kind is RATINGS:
            value = _parse_ratings(columns, options, row_filter)
        else:
            value, is_removal = _parse_weights(columns, options)
        if options.time_format:
            time = parse_time_column(join_date(columns["time"], columns.get("date")), options.time_format)
        ids = list(encoded)
    if time is not None and options.drop_missing_times:
        row_filter.drop(np.isnan(time), "have no time")
    _drop_missing_ids(id_columns, ids, options, row_filter)

    kept = row_filter.kept
    rows = np.s_[:] if kept.all() else kept
    id_columns = [column.filter(kept) for column in id_columns]
    ids = [id_parser.clean_ids(c, i.filter(kept)) for c, i in zip(id_columns, ids, strict=True)]
    # Users and items are separate id spaces.
    spaces = [np.s_[:1], np.s_[1:]] if options.kind is RATINGS else [np.s_[:]]
    features = {
        name: parse_feature(table.load([index])[0].filter(kept), type_)
        for name, (index, type_) in options.features.items()
    }
    return Rows(
        table.origin,
        options,
        table.metadata,
        [column for space in spaces for column in id_parser.convert_float_ids(id_columns[space], ids[space])],
        value[rows],
        None if time is None else time[rows],
        options.time_format.unit if options.time_format else "steps",
        pd.DataFrame(features) if features else None,
        None if is_removal is None else is_removal[rows],
        _parse_direction(columns["direction"])[rows] if "direction" in columns else None,
    )


def parse_feature(column: Column, feature_type: FeatureType) -> pd.Series:
    if feature_type == "number":
        column.reject(np.isinf(parse_numbers(column)), "is not finite. Correct it, or leave it empty.")
        return pd.Series(parse_numbers(column))
    if not column.from_text:
        return to_categories(column.values)
    return to_categories(unescape_formulas(clean_text(column, keep_none=True).combine_chunks()))


def _drop_missing_ids(
    columns: list[Column], ids: list[IdColumn], options: ReadOptions, row_filter: _RowFilter
) -> None:
    pairs = list(zip(columns, ids, strict=True))
    masks = [id_parser.mark_missing_ids(*pair) & row_filter.kept for pair in pairs]
    if (is_missing := masks[0] | masks[1]).any() and not options.drop_missing_ids:
        side = 0 if masks[0][is_missing.argmax()] else 1
        columns[side].reject(
            masks[side],
            f"is missing. Rows without an id: {is_missing.sum():,}. Fill them in, or drop them with "
            f"{format_option('drop_missing_ids', True)}.",
        )
    row_filter.drop(is_missing, "have no id")
    is_null = id_parser.mark_null_words(*pairs[0]) | id_parser.mark_null_words(*pairs[1])
    row_filter.drop(is_null, "have a word for a missing value among ids that are numbers")


def _parse_ratings(columns: dict[str, Column], options: ReadOptions, row_filter: _RowFilter) -> np.ndarray:
    value = np.ones(len(row_filter.kept))
    if options.event_values:
        key = format_option("event_values")
        mapping = {event: EVENT_RATINGS[meaning] for event, meaning in options.event_values.items()}
        value = map_values(columns["event"], mapping, f"is not in {key}. Add it, as like, dislike or ignore.")
        row_filter.drop(np.isnan(value), "have no event type")
        row_filter.drop(value == 0, f"{key} ignores", logging.INFO)
    if "rating" in columns:
        value = replace_numbers(parse_numbers(columns["rating"]), options.rating_values)
        row_filter.drop(np.isnan(value), "have no rating")
        if options.rating_scale is not None:
            low, high = options.rating_scale
            row_filter.drop((value < low) | (value > high), f"are off the scale from {low:g} to {high:g}")
        if options.feedback == "counts":
            columns["rating"].reject(
                (value < 0) & row_filter.kept,
                f"is a negative count. If such rows are returns, {format_option('feedback', 'likes')} drops "
                f"them and keeps the others as likes. For grades, set {format_option('rating_scale')}.",
            )
    if options.feedback == "counts" or options.binarize:
        row_filter.drop(value <= 0, f"are not above 0, as {options.feedback} must be")
    return np.ones(len(value)) if options.binarize else value


def _parse_weights(columns: dict[str, Column], options: ReadOptions) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the signed weights, with 0 for unknown, and the mask of the `no_link` rows."""
    weight, is_removal = np.zeros(len(columns["source"])), None
    marker_column = columns.get("event", columns.get("sign"))
    if options.no_link and marker_column is not None:
        is_removal = mark_values(marker_column, options.no_link, missing="event" not in columns)
    if options.has_signs:
        is_link = np.ones(len(weight), bool) if is_removal is None else ~is_removal
        column = columns["sign"].filter(is_link)
        problem = f"is not in {format_option('sign_values')}. Add it, with 1, -1 or 0 (unknown)."
        mapping = options.sign_values
        numbers = map_values(column, mapping, problem) if mapping else parse_numbers(column)
        weight[is_link] = np.nan_to_num(numbers, posinf=1, neginf=-1)
    if "strength" in columns:
        strength = np.abs(parse_numbers(columns["strength"]))
        weight = np.sign(weight) * np.where(np.isfinite(strength) & (strength != 0), strength, 1)
    return weight, is_removal


def _parse_direction(column: Column) -> np.ndarray:
    problem = "is neither Directed nor Undirected. Correct it."
    return map_values(column, {"directed": 0, "undirected": 1, "mutual": 1}, problem) == 1
