"""Parsing of queries: the ids, pairs, times and link features that are passed to a model."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from srn_torch.data.ids import to_arrow, to_categories
from srn_torch.data.io.formats.sources import Source, open_source
from srn_torch.data.io.infer.columns import ColumnSpec, find_column
from srn_torch.data.io.infer.options import infer_feature_type, infer_read_options, infer_structure
from srn_torch.data.io.infer.times import MIN_EPOCH, infer_time_format
from srn_torch.data.io.names import match_role, normalize_name
from srn_torch.data.io.options import ITEMS, LINK_PAIRS, RATING_PAIRS, USERS
from srn_torch.data.io.parse import parse_feature
from srn_torch.data.io.table import Column
from srn_torch.data.io.values.ids import parse_id_column
from srn_torch.data.io.values.times import join_date, parse_time_column
from srn_torch.data.network import TimeUnit
from srn_torch.data.settings import DataSettings, format_option, to_list, validate_data_settings
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.errors import UserError

_QUERY_KINDS = {"links": LINK_PAIRS, "ratings": RATING_PAIRS, "users": USERS, "items": ITEMS}


def parse_pair_table(pairs: Any, names: tuple[str, str]) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """Return a table and its two id columns, from a DataFrame, a dict of columns or a sequence of pairs."""
    advice = (
        f"Give a DataFrame with the columns {' and '.join(names)}, or a list of ({', '.join(names)}) pairs."
    )
    try:
        if isinstance(pairs, pd.DataFrame | Mapping):
            table = pd.DataFrame(pairs)
        else:
            # dtype=object, because a common dtype for mixed ids would round the large ones.
            rows = (
                pairs.tolist()
                if hasattr(pairs, "tolist")
                else [[*map(_unwrap_tensor, pair)] for pair in pairs]
            )
            table = pd.DataFrame(rows, columns=list(names), dtype=object)
    except (TypeError, ValueError) as error:
        raise UserError(f"These are not pairs. {advice}") from error
    if list(table.columns) == [0, 1]:
        table = table.set_axis(list(names), axis=1)
    if missing := [name for name in names if name not in table.columns]:
        raise UserError(f"The pairs have no column '{missing[0]}'. {advice}")
    return table, table[names[0]], table[names[1]]


def parse_ids(ids: Any, column: str = "user") -> pd.Index:
    """Parse one id, a sequence of ids, or the `column` of a table."""
    if isinstance(ids, pd.DataFrame | Mapping):
        if column not in ids:
            raise UserError(f"The table has no column '{column}'. Add it, or give a list of ids.")
        ids = ids[column]
    ids = _unwrap_tensor(ids)
    if np.isscalar(ids):
        ids = [ids]
    message = f"These are not ids of {column}s. Give one id, or a list of ids."
    try:
        index = pd.Index(
            ids if isinstance(ids, pd.Series | pd.Index | np.ndarray) else [*map(_unwrap_tensor, ids)]
        )
    except (TypeError, ValueError) as error:
        raise UserError(message) from error
    if index.dtype == object and any(map(is_list_like, index)):
        raise UserError(message)
    return index


def parse_pairs(value: Any) -> pd.DataFrame | None:
    """Parse (user, item) pairs, or a dict of each user's items. Return None for a plain list of ids."""
    if isinstance(value, Mapping) and "item" not in value:
        value = [(user, item) for user, items in value.items() for item in parse_ids(items, "item")]
    elif isinstance(value, pd.DataFrame | Mapping):
        if "user" not in value:
            return None
    elif not (isinstance(value, Collection) and is_list_like(value) and any(map(is_list_like, value))):
        return None
    return parse_pair_table(value, ("user", "item"))[0]


def parse_rated_items(likes: Any) -> tuple[pd.Index, np.ndarray | None]:
    """Return the item ids in `likes`, and their ratings if it is a dict, a Series by item or a table."""
    if isinstance(likes, pd.Series) and (likes.name == "rating" or likes.index.name == "item"):
        likes = likes.to_dict()
    if isinstance(likes, Mapping):
        ids, values = parse_ids(list(likes), "item"), list(likes.values())
    elif isinstance(likes, pd.DataFrame) and "rating" in likes:
        ids, values = parse_ids(likes, "item"), likes["rating"]
    else:
        return parse_ids(likes, "item"), None
    numbers = pd.to_numeric(pd.Series([*map(_unwrap_tensor, values)]), errors="coerce").to_numpy(np.float64)
    if not np.isfinite(numbers).all():
        raise UserError(f"The rating of '{ids[~np.isfinite(numbers)][0]}' is not a number.")
    return ids, numbers


def parse_link_features(table: pd.DataFrame, types: Mapping[str, str]) -> pd.DataFrame:
    """Return the columns of `table` that `types` names, in the form of `Links.features`."""
    if missing := [name for name in types if name not in table]:
        raise UserError(
            f"The pairs have no column '{missing[0]}', which the model uses as a link feature. Add it, with "
            "missing values where it is unknown."
        )
    features = {}
    for name, feature_type in types.items():
        values = table[name].reset_index(drop=True)
        if feature_type == "category":
            features[name] = to_categories(values)
            continue
        numbers = pd.to_numeric(values, errors="coerce").astype(np.float64)
        if (invalid := ~np.isfinite(numbers) & values.notna()).any():
            raise UserError(f"The link feature '{name}' is '{values[invalid].iloc[0]}', not a finite number.")
        features[name] = numbers
    return pd.DataFrame(features, pd.RangeIndex(len(table)))


def validate_k(k: Any) -> int:
    if not isinstance(k, int | np.integer) or k < 1:
        raise UserError(f"k is {k}. Give an integer of at least 1.")
    return int(k)


def read_pairs(source: Source, kind: str | None = None, settings: DataSettings | None = None) -> pd.DataFrame:
    """Read the ids of a query, in the order of its rows.

    Args:
        source: A path or a DataFrame.
        kind: "links" (source, target), "ratings" (user, item), "users" or "items". By default the header
            decides between the first two, and a file without one contains links.
        settings: The fit's settings. `encoding`, `day_first`, `link_features` and the name of the time in
            `link_columns` apply.

    Returns:
        The id columns. Links also have their `time` if the header names one, and their link features.

    Raises:
        UserError: The table is malformed or ambiguous, or lacks a link feature.
    """
    settings = settings or DataSettings()
    validate_data_settings(settings)
    opened = open_source(source, _QUERY_KINDS[kind or "links"], settings)
    if kind is None:
        names = opened.get_table(infer_structure(opened, ColumnSpec(LINK_PAIRS, settings))).names or []
        kind = "ratings" if match_role("item", names) and not match_role("target", names) else "links"
    options = infer_read_options(opened, _QUERY_KINDS[kind], settings)
    table, frame = opened.get_table(options), dict[str, Any]()
    for role in options.kind.id_roles:
        (column,) = table.load([options.columns[role]])
        vocabulary, (codes,) = Vocabulary.from_columns([parse_id_column(column)])
        frame[role] = vocabulary.decode(codes)
    if kind != "links":
        return pd.DataFrame(frame)
    if indices := _find_time_columns(table.names or [], settings):
        column = join_date(*table.load(indices))
        time_format = infer_time_format(column, settings.day_first)
        if not np.isnan(time := parse_time_column(column, time_format)).all():
            frame["time"] = (
                pd.to_datetime(time, unit="s", utc=True) if time_format.unit == "seconds" else time
            )
    for name in to_list(settings.link_features):
        index = find_column(table.origin, table.names or [], name, format_option("link_features"))
        (column,) = table.load([index])
        frame[name] = parse_feature(column, infer_feature_type(column))
    return pd.DataFrame(frame)


def parse_query_times(table: pd.DataFrame, time_unit: TimeUnit, settings: DataSettings) -> np.ndarray | None:
    """Return the times of a query's pairs, read with the fit's `settings`; None without a time column."""
    indices = _find_time_columns([str(name) for name in table.columns], settings)
    if len(indices) == 2:
        times = join_date(*(_build_column(table.iloc[:, index]) for index in indices)).values.to_pandas()
        return parse_times(times, time_unit, settings.day_first)
    return parse_times(table.iloc[:, indices[0]], time_unit, settings.day_first) if indices else None


def parse_times(values: Any, time_unit: TimeUnit, day_first: bool | None = None) -> np.ndarray:
    """Return the times `values` as float64 in `time_unit`, with NaN for missing ones."""
    array = np.asarray(values)
    low, high = (MIN_EPOCH, 1.9e9) if time_unit == "seconds" else (-np.inf, np.inf)  # 2020013112 is a date.
    if array.dtype.kind in "iuf" and ((low < array) & (array < high)).all():
        return array.astype(np.float64)
    column = _build_column(array if array.dtype.kind == "M" and array.dtype != "M8[D]" else values)
    return parse_time_column(column, infer_time_format(column, day_first, time_unit))


def parse_time(value: Any, time_unit: TimeUnit) -> float:
    """Return one time in `time_unit`, such as the setting `start`. Among dates, 2020 means 2020-01-01."""
    text = str(value)
    is_year = time_unit == "seconds" and re.fullmatch(r"(19|20)\d\d", text)
    column = _build_column([f"{text}-01-01" if is_year else text])
    try:
        time_format = infer_time_format(column)
        time = float(parse_time_column(column, time_format)[0])
    except UserError:
        time = np.nan
    if np.isnan(time):
        raise UserError(f"'{text}' is not a clear time. Give a number, or a date such as 2020-01-31.")
    if time_format.unit == time_unit:
        return time
    if column.numbers is None:
        raise UserError(f"'{text}' is a date, and the data's times are plain numbers. Give such a number.")
    return float(column.numbers[0])


def _find_time_columns(names: Sequence[str], settings: DataSettings) -> list[int]:
    """Return the index of the time column, named as in the fit or as usual, and of any date beside it."""
    fitted = settings.link_columns.get("time") if isinstance(settings.link_columns, Mapping) else None
    named = [names.index(name) for name in (fitted, "time") if name in names]
    indices = (named or match_role("time", names))[:1]
    normalized = [normalize_name(name) for name in names]
    has_date = indices and normalized[indices[0]] == "time" and "date" in normalized
    return [*indices, normalized.index("date")] if has_date else indices


def _build_column(values: Any) -> Column:
    return Column(to_arrow(values), "the times", "The query")


def _unwrap_tensor(value: Any) -> Any:
    """Convert a tensor or a 0-d array to Python numbers, without importing torch."""
    is_wrapped = hasattr(value, "detach") or (isinstance(value, np.ndarray) and not value.ndim)
    return value.tolist() if is_wrapped else value
