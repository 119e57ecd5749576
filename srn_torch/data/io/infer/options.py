"""`infer_read_options`: the one entry point to everything that the reader infers."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from srn_torch.data.io.formats.layouts import convert_to_rows
from srn_torch.data.io.formats.sources import OpenSource, Source, open_source
from srn_torch.data.io.formats.text import Text
from srn_torch.data.io.infer import layout, links, ratings, times
from srn_torch.data.io.infer.columns import SKIP, THIRD, ColumnSpec, Inference
from srn_torch.data.io.infer.deletions import reject_deletions
from srn_torch.data.io.infer.dialect import infer_delimiter, infer_dialect
from srn_torch.data.io.names import match_role
from srn_torch.data.io.options import LINKS, RATINGS, Dialect, ReadOptions, TableKind
from srn_torch.data.io.table import HEAD_ROWS, Column, EmptyTableError, Metadata, Table
from srn_torch.data.io.values.numbers import clean_text, match_pattern, parse_numbers, try_parse_numbers
from srn_torch.data.network import FeatureType, FittedSchema
from srn_torch.data.settings import DataSettings, format_option
from srn_torch.errors import UserError

logger = logging.getLogger(__name__)


def infer_read_options(
    source: Source | OpenSource,
    kind: TableKind,
    settings: DataSettings | None = None,
    schema: FittedSchema | None = None,
    rating_values: Mapping[float, float] | None = None,
) -> ReadOptions:
    """Decide how to parse `source`.

    Information that would change the result is used, or `UserError` names the setting that decides.

    Args:
        source: The table. An `OpenSource` shares the columns that are read here with `parse_rows`.
        kind: What the table contains.
        settings: The caller's settings, which take precedence over inference.
        schema: If the table is an update, the schema of the fit, which it must not contradict.
        rating_values: Ratings to replace before anything is inferred from them.
    """
    spec = ColumnSpec(kind, settings or DataSettings())
    source = open_source(source, kind, spec.settings)
    options = infer_structure(source, spec)
    if spec.is_attributes:
        return options
    table = source.get_table(options)
    spec, origin = _adapt_spec(spec, table, is_update=schema is not None), table.origin
    options.columns = spec.assign_roles(origin, table.names, table.width)
    if not table.get_head(0):
        raise EmptyTableError(f"{origin} is empty. Give a table with at least one row, or leave it out.")
    if not kind.value_role:
        return options

    context, features = Inference(table, spec, options, schema), spec.find_features(origin, table.names)
    table.load([*options.columns.values(), *features.values()])  # One pass over the file.
    for name, index in features.items():
        is_categorical = getattr(table.read_values(index), "dtype", None) == "category"
        fitted_type = schema.link_features[name] if schema else "category" if is_categorical else None
        options.features[name] = index, fitted_type or infer_feature_type(context.load(index))
    options.drop_missing_ids = bool(spec.settings.drop_missing_ids)
    options.rating_values = rating_values or {}
    _reject_misplaced_data(context)
    (ratings.assign_event_column if kind is RATINGS else links.assign_link_columns)(context)
    if THIRD in context:
        _assign_third_column(context)
    times.infer_time_options(context)
    if kind is not LINKS:  # `infer_link_options` has a wider check, and `no_link` applies the deletions.
        reject_deletions(context)
    (ratings.infer_rating_options if kind is RATINGS else links.infer_link_options)(context)
    options.column_setting = _build_column_setting(context)
    if table.names is None and not spec.listed and table.width > 3:
        logger.info("Took the columns of %s as %s.", origin, ", ".join(kind.roles))
    if not spec.listed and (unused := list(context.get_unused_columns())):
        logger.info("Did not use these columns of %s: %s.", origin, ", ".join(map(repr, unused[:12])))
    return options


def infer_structure(source: OpenSource, spec: ColumnSpec) -> ReadOptions:
    """Infer only the dialect and the layout."""
    content, options = source.content, ReadOptions(spec.kind)
    if isinstance(content, Text):
        origin, delimiter = str(content.path), infer_delimiter(content, spec)
        if not (rows := list(islice(content.read_rows(delimiter, strict=False), HEAD_ROWS))):
            raise EmptyTableError(f"{origin} is empty. Give a table with at least one row.")
        is_edge_list = content.metadata != Metadata()
        name = "rows" if is_edge_list else layout.infer_layout_name(origin, [row.cells for row in rows], spec)
        options.dialect = Dialect(delimiter)
        if name == "rows":
            options.dialect = infer_dialect(content, delimiter, rows, spec)
        elif name == "matrix":
            options.dialect = layout.infer_matrix_dialect(content, delimiter, spec)
    else:
        origin, name = content.origin, layout.infer_table_layout_name(content, spec)
        rows = convert_to_rows(content) if name == "lists" else []
    if name == "matrix":
        options.layout = layout.infer_matrix_layout(source.get_table(options), spec)
    elif name == "lists":
        options.layout = layout.infer_list_layout(origin, rows)
    return options


def infer_feature_type(column: Column) -> FeatureType:
    """Typed strings are categories. Text from a file is numeric, unless it has words or leading zeros."""
    if column.is_text:
        text = clean_text(column)
        # Numbers with a typo or a currency sign are rejected below, and do not become categories.
        numeric_count = match_pattern(text, r"^[-+$€£]?\s?\d[\d.,]*\s?[%$€£]?$").sum()
        has_words = try_parse_numbers(column) is None and numeric_count <= 0.9 * (len(text) - text.null_count)
        if not column.from_text or has_words or match_pattern(text, r"^0\d").any():
            return "category"
    parse_numbers(column)
    return "number"


def _adapt_spec(spec: ColumnSpec, table: Table, *, is_update: bool) -> ColumnSpec:
    """Drop a fit's column setting if an update has other names, and keep the features of an export."""
    changes: dict[str, Any] = {}
    if is_update and table.names:
        has_names = {*spec.named.values()} - {SKIP} <= {*table.names}
        if not (has_names if spec.named else not spec.has_id_names(table.names)):
            changes[spec.setting_name] = None
    if spec.settings.link_features is None and table.names:
        changes["link_features"] = [
            name for name in table.metadata.exported.get("features", ()) if name in table.names
        ]
    return ColumnSpec(spec.kind, replace(spec.settings, **changes))


def _reject_misplaced_data(context: Inference) -> None:
    """Reject dates in the position of ids, and a model's predictions as an update."""
    table, spec, columns = context.table, context.spec, context.options.columns
    names = table.names or []
    for role in () if spec.is_set else spec.kind.id_roles:
        are_dates = all(re.match(r"\d{4}-\d\d-\d\d(\b|T)", cell) for cell in table.get_head(columns[role]))
        problem = f"is a date, and by its position it would be the {role}. {spec.column_advice}"
        context[role].reject(are_dates and not match_role(role, [context.get_name(role)]), problem)
    # Predictions follow the columns of their query, so a value column before them is the caller's.
    if context.schema and (outputs := [names.index(n) for n in ("score", "prediction") if n in names]):
        is_predicted = "known" in names and columns.get(spec.kind.roles[2], table.width) >= min(outputs)
        if is_predicted or {"given", "probability"} <= set(names):  # The latter is a run's signs.csv.
            raise UserError(
                f"{table.origin} contains a model's answers, which are predictions and not facts. Give the "
                f"original rows, or keep only the ids, the time and your own {spec.kind.value_role}."
            )


def _assign_third_column(context: Inference) -> None:
    """Give an unnamed third column the role that its values show."""
    column, spec, columns = context[THIRD], context.spec, context.options.columns
    index, numbers = columns.pop(THIRD), try_parse_numbers(column)
    first_value = next(filter(None, context.table.get_head(index)), "")
    may_be_time = numbers is not None or sum(map(str.isdigit, first_value)) >= 4
    is_time = may_be_time and times.infer_time_format(column, spec.settings.day_first).unit == "seconds"
    is_signed = context.table.metadata.weights or (context.schema and context.schema.signed)
    if is_time and "time" not in columns:
        columns["time"] = index
    elif not is_time and (spec.kind is RATINGS or is_signed or numbers is None or (numbers < 0).any()):
        columns[spec.kind.roles[2]] = index
    elif is_time or numbers is None or not (np.isnan(numbers).all() or (numbers == 1).all()):
        cause = "contains times, and is not last" if is_time else "is not dates, never negative and not all 1"
        zeros = f" If 0 means no link, set {format_option('no_link', 0)}." * bool(np.any(numbers == 0))
        advice = f"{spec.column_advice} {format_option('sign_values')} maps other values to signs."
        column.reject(numbers != 1, f"is ambiguous: the unnamed column {cause}.{zeros} {advice}")


def _build_column_setting(context: Inference) -> list[str] | dict[str, str] | None:
    """Return the `*_columns` value that selects the same columns in an update; None if none is needed."""
    names, spec, options = context.table.names, context.spec, context.options
    if names is None:
        by_index = {index: role for role, index in options.columns.items()}
        by_index |= {index: name for name, (index, _) in options.features.items()}
        return [by_index.get(index, SKIP) for index in range(max(by_index) + 1)]
    # A time that a setting names is not joined to a date column.
    roles = [role for role in (*spec.kind.roles, "event") if role != "time" or "date" not in context]
    named = {role: names[options.columns[role]] for role in roles if role in context}
    is_conventional = "event" not in named and all(match_role(role, [name]) for role, name in named.items())
    if is_conventional and not spec.is_set:
        return None
    return {role: SKIP for role in roles if spec.skips(role)} | named
