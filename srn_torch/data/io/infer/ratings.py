"""Inference for a table of ratings: event types, the kind of feedback, and the scale."""

import re
from typing import cast

import numpy as np

from srn_torch.data.io.infer import scale
from srn_torch.data.io.infer.columns import SKIP, THIRD, Inference
from srn_torch.data.io.names import COUNT_NAMES, EVENT_NAMES, is_id_name, normalize_name
from srn_torch.data.io.values.categories import factorize_values, mark_values, normalize_value
from srn_torch.data.io.values.numbers import find_range, is_within, parse_numbers, replace_numbers
from srn_torch.data.network import Feedback
from srn_torch.data.settings import format_option
from srn_torch.errors import UserError

_GRADE = re.compile(r"\s*(-?(\d|10)([.,]\d+)?|true|false|)\s*", re.IGNORECASE)
_NON_GRADE_NAMES = ("statelabel", "hour", "weekday", "month", "category", "genre", "fold")
_DEFAULT_EVENT_VALUES = {"like": "like", "dislike": "dislike"}
_NEGATIVE_EVENTS = {"dislike", "unlike", "skip", "hide", "return", "refund", "downvote", "down", "no"}
_EVENTS = _NEGATIVE_EVENTS | {"like", "liked", "view", "click", "purchase", "buy", "upvote", "up", "yes"}


def assign_event_column(context: Inference) -> None:
    """Find the column of event types: the one that `event_values` refers to, or words in place of ratings."""
    options, spec, columns = context.options, context.spec, context.options.columns
    for role in ("rating", THIRD) if spec.settings.event_values is None else ():
        if role in columns and {*context.get_head_values(columns[role])} & _EVENTS:
            columns["event"] = columns.pop(role)
    is_export = context.schema and "feedback" in context.table.metadata.exported
    if spec.settings.event_values is None or is_export:
        return
    keys, unused = set(map(normalize_value, spec.settings.event_values)), context.get_unused_columns()
    # Event types may also be under a name such as `value`, or in an unnamed third column.
    others = [*unused.values(), *(columns[role] for role in ("rating", THIRD) if role in columns)]
    indices = [index for name, index in unused.items() if normalize_name(name) in EVENT_NAMES.split()]
    indices = indices or [index for index in others if keys & {*context.get_head_values(index)}]
    if "event" not in columns and len(indices) == 1:
        options.columns = {role: i for role, i in columns.items() if i != indices[0]} | {"event": indices[0]}
    if "event" in context:
        options.event_values = spec.settings.event_values
    elif not (context.schema and "rating" in columns):
        problem = f"has no single column with the event types in {format_option('event_values')}"
        raise UserError(f"{context.table.origin} {problem}. Name it: {spec.format_role('event', '<name>')}.")


def infer_rating_options(context: Inference) -> None:
    options, settings, schema = context.options, context.spec.settings, context.schema
    requested = cast(Feedback | None, settings.feedback or (schema and schema.feedback))
    options.rating_scale, options.binarize = settings.rating_scale, requested == "likes"
    if "rating" in context and np.isnan(parse_numbers(context["rating"])).all():
        del options.columns["rating"]
    if "rating" in context:
        options.feedback = _infer_value_feedback(context, requested)
    if options.event_values is None and (options.feedback != "graded" or "event" in context):
        _check_event_columns(context)
    if options.event_values:
        dislikes = [event for event, meaning in options.event_values.items() if meaning == "dislike"]
        is_dislike = mark_values(column := context["event"], dislikes)
        if "rating" in context:
            skip = context.spec.format_role("rating", SKIP)
            column.reject(is_dislike, f"is a dislike, beside ratings. To use only the events, set {skip}.")
        elif requested == "graded" or (is_dislike.any() and not requested):
            options.feedback = "graded"
        elif not settings.feedback:
            column.reject(is_dislike, "is a dislike, and the model was fitted on likes only. Fit again.")
    if "rating" in context:
        return
    if requested not in (None, options.feedback) or (settings.rating_scale and not options.event_values):
        key = format_option("feedback", requested) if requested else format_option("rating_scale")
        raise UserError(f"{key} needs values, and {context.table.origin} has no rating column.")
    if settings.feedback is None and not options.event_values and not context.spec.skips("event"):
        _check_unused_grades(context)


def _infer_value_feedback(context: Inference, requested: Feedback | None) -> Feedback:
    column, name, schema = context["rating"], context.get_name("rating"), context.schema
    values = replace_numbers(parse_numbers(column), context.options.rating_values)
    metadata, has_count_name = context.table.metadata, name in COUNT_NAMES.split()
    column.reject(np.isinf(values), "is not a finite rating. Correct it, or remove the row.")
    if schema and requested == "likes" and not (context.spec.settings.feedback or has_count_name):
        column.reject(
            ~np.isnan(values) & ~np.isin(values, (1, schema.like_value)),
            "is a grade, and the model was fitted on likes, so a low grade would count as a like. Give only "
            f"the liked rows, without that column, or set {format_option('feedback', 'likes')} if all are.",
        )
    known = values[~np.isnan(values)] if np.isnan(values).any() else values
    if context.options.rating_scale is not None or not len(known):
        return requested or "graded"
    inferred, span = scale.infer_feedback(known, name), schema.rating_span if schema else None
    if is_within(known, metadata.exported.get("rating_range")) and not schema:
        return requested or (inferred if inferred == "likes" else metadata.exported["feedback"])
    if (requested == "graded" or not (requested or has_count_name)) and (span or not schema):
        is_outlier = scale.mark_outliers(known) if span is None else scale.is_out_of_range(known, *span)
        # In a sparse matrix, a stored 0 is a rating.
        if not is_outlier.any() and (requested or inferred) == "graded" and not metadata.weights:
            is_unrated = span[0] > 0 and span[1] == 5 if span else scale.has_unrated_zeros(known)
            is_outlier = (known == 0) & is_unrated
        ends = [int(end) if end % 1 == 0 else float(end) for end in span or find_range(known[~is_outlier])]
        column.reject(
            is_outlier.any() and np.isin(values, known[is_outlier]),
            "is off the scale of the other ratings, and may be a code for a missing value. Rows like it: "
            f"{is_outlier.sum():,}. {format_option('rating_scale', ends)} drops such rows, and a wider scale "
            f"keeps them. For counts, set {format_option('feedback', 'counts')}.",
        )
    return requested or inferred


def _check_event_columns(context: Inference) -> None:
    """Use a column of likes and dislikes. Reject one of other event types, which would all count as likes."""
    options = context.options
    named = {"event": options.columns.pop("event")} if "event" in context else {}
    for name, index in (named or context.get_unused_columns("event")).items():
        head = {*context.get_head_values(index)}
        if normalize_name(name) not in EVENT_NAMES.split() and not (head & _EVENTS and len(head) <= 12):
            continue
        events = list(dict.fromkeys(factorize_values(context.load(index))[1]))
        if "dislike" in events and {*events} <= _DEFAULT_EVENT_VALUES.keys():
            options.columns["event"], options.event_values = index, _DEFAULT_EVENT_VALUES
            return
        if 1 < len(events) <= 50 or {*events} & _NEGATIVE_EVENTS:
            texts = [f"{event:g}" if isinstance(event, float) else event for event in events[:8]]
            example = {text: "dislike" if text in _NEGATIVE_EVENTS else "like" for text in texts}
            raise UserError(
                f"{context.table.origin} has event types in column '{name}', and not all may be likes. Map "
                f"each to like, dislike or ignore, as in {format_option('event_values', example)}, or skip "
                f"the column with {context.spec.format_role('event', SKIP)}."
            )


def _check_unused_grades(context: Inference) -> None:
    """Reject likes beside an unused column of grades, because the lowest grade would count as a like."""
    for name, index in context.get_unused_columns("rating").items():
        may_be_grades = not is_id_name(name) and normalize_name(name) not in _NON_GRADE_NAMES
        if may_be_grades and all(map(_GRADE.fullmatch, context.table.get_head(index))):
            values = set(factorize_values(context.load(index))[1])
            if len(values) > 1 and all(isinstance(value, float) and abs(value) < 11 for value in values):
                raise UserError(
                    f"{context.table.origin} has no column with a usual name for a rating, but '{name}' may "
                    f"contain one. If so, set {context.spec.format_role('rating', name)}. If every row is a "
                    f"like, set {format_option('feedback', 'likes')}."
                )
