"""Inference for a table of links: direction, signs, and rows that mark the absence of a link."""

__lazy_modules__ = ["scipy.sparse"]

import logging
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import coo_array, csgraph

from srn_torch.data.deduplicate import encode_pairs
from srn_torch.data.io.infer.columns import SKIP, THIRD, Inference
from srn_torch.data.io.infer.deletions import (
    DELETION_WORDS,
    FALSE_VALUES,
    FLAG_NAMES,
    OPERATION_NAMES,
    TRUE_VALUES,
)
from srn_torch.data.io.infer.scale import MISSING_CODES
from srn_torch.data.io.names import is_id_name, normalize_name
from srn_torch.data.io.options import SIGNS
from srn_torch.data.io.table import Column
from srn_torch.data.io.values import numbers as numeric
from srn_torch.data.io.values.categories import SIGN_WORDS, factorize_values, mark_values, normalize_value
from srn_torch.data.settings import format_option, to_list
from srn_torch.errors import UserError

logger = logging.getLogger(__name__)

_UNLINK_WORDS = ("unfollow", "unfriend", "unlink")
_REMOVAL_WORDS = (*DELETION_WORDS, "-", "dissolve", "dissolved", "dissolution")
# For each column name, the values that may remove a link.
_REMOVAL_VALUES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(OPERATION_NAMES, (*_UNLINK_WORDS, *_REMOVAL_WORDS)),
    **dict.fromkeys(FLAG_NAMES, TRUE_VALUES),
    **dict.fromkeys(("increment", "change", "delta"), (-1.0, *_UNLINK_WORDS, *_REMOVAL_WORDS)),
    **dict.fromkeys(
        ("tie", "link", "edge", "linked", "connected", "exists", "present", "replace"), FALSE_VALUES
    ),
}
_NEGATIVE = "(?i)^([-\N{MINUS SIGN}][0-9.,]+|negative|distrust|dislike|block(ed)?|foe|enemy|downvote|oppose)$"
_ALL_PAIRS = "may mean no link, as the table lists all pairs"


def assign_link_columns(context: Inference) -> None:
    """Find the columns that the settings or Gephi's conventions imply."""
    options, settings, table = context.options, context.spec.settings, context.table
    options.undirected = table.metadata.undirected
    if not (context.schema and table.metadata.exported.get("signs")):  # An export has no values to map.
        options.sign_values = settings.sign_values
        options.no_link = [] if options.kind is SIGNS else to_list(settings.no_link)
    for name, index in context.get_unused_columns().items():
        if normalize_name(name) == "type" and {"directed", "undirected"} & {*context.get_head_values(index)}:
            options.columns["direction"] = index
            options.undirected = bool(mark_values(context["direction"], ("undirected", "mutual")).all())
    for name, index in context.get_unused_columns("event").items():
        may_remove = options.no_link and "sign" in context and normalize_name(name) in _REMOVAL_VALUES
        if may_remove and mark_values(context.load(index), options.no_link).any():
            options.columns.setdefault("event", index)
    values = options.sign_values if "event" in context else options.no_link or options.sign_values
    if "sign" not in context and (values or options.kind is SIGNS):
        _assign_sign_column(context, values or ())


def infer_link_options(context: Inference) -> None:
    options = context.options
    if options.kind is not SIGNS and not context.spec.skips("sign"):
        _check_removal_columns(context)
    if "sign" not in context:
        _check_unused_signs(context)
        return
    column, is_filtered = context["sign"], bool(options.no_link) and "event" not in context
    if is_filtered:
        if context.schema:  # In a fit an empty value removes a link. Here it is more likely a mistake.
            column.reject(mark_values(column, (), missing=True), "is missing. An update needs a value.")
        column = column.filter(~mark_values(column, options.no_link, missing=True))
    elif options.sign_values is None and options.kind is not SIGNS:
        if context.table.metadata.weights == "increments":
            _reject_removals(context, options.columns["sign"], (-1.0,), "removes a link")
        # In a column that is named or chosen as the sign, 0 is an unknown sign.
        is_chosen = context.spec.is_role_specified("sign") or context.get_name("sign") == "sign"
        has_zeros = 0 in context.get_head_values(options.columns["sign"])
        if has_zeros and not is_chosen and _lists_all_pairs(context):
            _reject_removals(context, options.columns["sign"], FALSE_VALUES, _ALL_PAIRS)
    options.has_signs = options.sign_values is not None or _has_signs(context, column, is_filtered)
    if "strength" in context and numeric.try_parse_numbers(context["strength"]) is None:
        del options.columns["strength"]


def _assign_sign_column(context: Inference, values: Collection[Any]) -> None:
    """Give the sign role to the only column that can contain `values`, which come from a setting."""
    columns, spec, keys = context.options.columns, context.spec, set(map(normalize_value, values))
    unused = [*context.get_unused_columns("sign").values()]
    candidates = [columns.pop(THIRD)] if THIRD in columns else unused
    if len(candidates) > 1 and keys:
        found = {index: set(factorize_values(context.load(index))[1]) for index in candidates}
        candidates = [i for i in candidates if keys & found[i] and len(found[i]) <= len(keys) + 2]
    if len(candidates) == 1:
        columns["sign"] = candidates[0]
    elif not context.schema:
        advice = f"Name it, as in {spec.format_role('sign', '<name>')}." if unused else spec.column_advice
        raise UserError(f"{context.table.origin} has no sign column. {advice}")


def _has_signs(context: Inference, column: Column, is_filtered: bool) -> bool:
    """Test whether `column` has signs, and not only weights. `is_filtered` is whether `no_link` applied."""
    spec, metadata, key = context.spec, context.table.metadata, format_option("sign_values")
    is_words = column.is_text and numeric.try_parse_numbers(column) is None
    if is_words and not numeric.match_pattern(column.values, r"\d").any():
        if is_filtered and len(numeric.clean_text(column).unique()) == 1:
            return False
        problem = f"is not a sign. Map it to 1, -1 or 0 in {key}. {spec.column_advice}{spec.layout_advice}"
        column.reject(~mark_values(column, SIGN_WORDS, missing=True), problem)
        context.options.sign_values = SIGN_WORDS
        return True
    weights = numeric.parse_numbers(column)
    if context.schema and context.schema.signed:
        return True
    (low, high), is_large = numeric.find_range(weights), np.abs(weights) > 1
    # RSiena marks an impossible or a certain link by 10 or 11.
    codes = np.append(MISSING_CODES, [10, 11]) if metadata.weights == "survey" and low >= 0 else MISSING_CODES
    column.reject(
        is_large & (np.isin(weights[is_large], codes).all() and (weights == 1).any()),
        f"looks like a code for a missing answer. If such a pair has no link, set {format_option('no_link')} "
        f"to it. Otherwise map each value in {key}, or skip the column: {spec.format_role('sign', SKIP)}.",
    )
    has_sign_name = context.get_name("sign") in ("sign", "label", "polarity", "vote")
    if low > 0 and (
        is_filtered or not (has_sign_name or spec.kind is SIGNS or spec.is_role_specified("sign"))
    ):
        if (weights == weights[:1]).all():  # A constant weight marks presence, not a positive sign.
            return False
        if is_filtered or metadata.weights in ("strengths", "survey") or "direction" in context:
            logger.info("The weights in %s are never negative, so its links have no signs.", column.origin)
            return False
    if 0 <= low < high and not (metadata.exported.get("signs") and np.isin(weights, (0, 1)).all()):
        zeros = f" If 0 means no link, set {format_option('no_link', 0)}." * bool(low == 0)
        column.reject(
            ~np.isnan(weights) & (weights != weights[np.isnan(weights).argmin()]),
            f"is ambiguous: the column runs from {low:g} to {high:g} and is never negative. Map it to signs, "
            f"as in {format_option('sign_values', {0: -1, 1: 1})}, or skip it. {spec.column_advice}{zeros}",
        )
    return True


def _check_unused_signs(context: Inference) -> None:
    """Reject unsigned links beside a column with negative values, which would be read as friendly links."""
    unused = {name: i for name, i in context.get_unused_columns("sign").items() if not is_id_name(name)}
    for name, column in zip(unused, context.table.load(unused.values()), strict=True):
        use, skip = (context.spec.format_role("sign", value) for value in (name, SKIP))
        column.reject(
            (column.is_text or pa.types.is_primitive(column.values.type))
            and numeric.match_pattern(numeric.clean_text(column), _NEGATIVE),
            f"may be a negative sign. If so, set {use}, and map any words in {format_option('sign_values')}. "
            f"If the links have no signs, set {skip}.",
        )


def _check_removal_columns(context: Inference) -> None:
    """Reject an unused column that may mark rows as removals, or as pairs without a link."""
    options = context.options
    for name, index in context.get_unused_columns("event").items():
        head, markers = context.get_head_values(index), _REMOVAL_VALUES.get(normalize_name(name), ())
        is_numeric = all(isinstance(value, float) for value in head)
        # A row number has one 0, and is no flag.
        is_flag = {*head} <= {*FALSE_VALUES, *TRUE_VALUES} or (is_numeric and head.count(0) > 1)
        # A fit without removals gave no setting for them, and these words have only one meaning.
        may_unlink = context.schema and not options.no_link and _UNLINK_WORDS[0] in markers
        if may_unlink and mark_values(context.load(index), _UNLINK_WORDS).any():
            options.columns["event"], options.no_link, markers = index, list(_UNLINK_WORDS), _REMOVAL_WORDS
        if markers and (is_flag or markers is not FALSE_VALUES):
            _reject_removals(context, index, markers, "may say that a pair has no link, or no longer has one")
        if is_flag and "sign" not in context and _lists_all_pairs(context):
            _reject_removals(context, index, FALSE_VALUES, _ALL_PAIRS)


def _reject_removals(context: Inference, index: int, markers: Collection[Any], problem: str) -> None:
    spec, names, columns = context.spec, context.table.names, context.options.columns
    is_marked = mark_values(column := context.load(index), markers)
    if not is_marked.any() or (is_marked.all() and not context.schema):
        return
    values = (normalize_value(column.values[int(row)]) for row in (is_marked.argmax(), is_marked.argmin()))
    marker, other = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    fix, role = format_option("no_link", marker), "sign" if columns.get("sign", index) == index else "event"
    weights = numeric.try_parse_numbers(column) if columns.get("sign") == index else None
    if marker == 0 and weights is not None and (weights < 0).any():
        roles = [role for role in spec.kind.roles if role in columns]
        keep = spec.format_role("sign", names[index]) if names else spec.format_columns(roles)
        column.reject(is_marked, f"{problem}. If so, set {fix}. If it is a link without a sign, set {keep}.")
    if names and index not in columns.values() and len(context.get_unused_columns()) > 1:
        fix += f" and {spec.format_role(role, names[index])}"
    column.reject(
        is_marked,
        f"{problem}. If so, set {fix}, which keeps only the links that no later row removes. For a sign, "
        f"such as distrust, map each value, as in {format_option('sign_values', {other: 1, marker: -1})}. "
        f"If every row is a link, set {spec.format_role(role, SKIP)}.",
    )


def _lists_all_pairs(context: Inference) -> bool:
    """Test whether a fit's table has most pairs of each connected component that include a source."""
    if context.schema:
        return False
    ids = [numeric.clean_text(context[role]).to_pandas() for role in ("source", "target")]
    codes, users = pd.factorize(pd.concat(ids), use_na_sentinel=False)
    ends, size = codes.reshape(2, -1), len(users)
    low, high = np.divmod(np.unique(encode_pairs(ends.min(0), ends.max(0), size)), size)
    _, component = csgraph.connected_components(coo_array((np.ones(len(low)), (low, high)), (size, size)))
    members, sinks = np.bincount(component), np.bincount(component, np.bincount(ends[0], minlength=size) == 0)
    possible_count = (members * (members - 1) - sinks * (sinks - 1)).sum() / 2
    return bool(np.count_nonzero(low != high) >= max(0.8 * possible_count, 6, 1.5 * size))
