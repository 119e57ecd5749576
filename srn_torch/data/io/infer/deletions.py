"""Detection of the columns that may mark a row as the deletion of an earlier link, sign or rating."""

from typing import Any

import pyarrow as pa

from srn_torch.data.io.infer.columns import SKIP, Inference
from srn_torch.data.io.names import EVENT_NAMES, normalize_name
from srn_torch.data.io.values.categories import mark_values

FALSE_VALUES, TRUE_VALUES = (0.0, "no", "n", "f"), (1.0, "yes", "y", "t")
DELETION_WORDS: tuple[str, ...] = ("remove", "removed", "delete", "deleted", "del", "unrate", "unrated")
DELETION_WORDS += ("retract", "retracted", "revoke", "revoked", "withdraw", "withdrawn", "undo")
OPERATION_NAMES = f"{EVENT_NAMES} type op operation status changetype".split()
FLAG_NAMES = ("deleted", "isdeleted", "removed", "isremoved")
_MAX_OPERATION_COUNT = 6  # A column of another name with more distinct values has tags or free text.


def reject_deletions(context: Inference) -> None:
    """Reject a table of ratings or signs that has deletions, since the deleted rows would still count."""
    columns, names = context.get_unused_columns("event"), context.table.names
    if "event" in context and context.options.event_values is None:
        index = context.options.columns["event"]
        columns[names[index] if names else "event"] = index
    for name, index in columns.items():
        if markers := _get_markers(normalize_name(name), {*context.get_head_values(index)}):
            column, noun = context.load(index), context.spec.kind.value_role
            column.reject(
                not pa.types.is_nested(column.values.type) and mark_values(column, markers),
                f"may say that a {noun} was deleted. If so, leave out such rows and the earlier rows of "
                f"their pairs, or remove the pairs from a fitted model. If every row is a {noun}, drop the "
                f"column or set {context.spec.format_role('event', SKIP)}.",
            )


def _get_markers(name: str, head_values: set[float | str]) -> tuple[Any, ...]:
    if name in FLAG_NAMES:
        return TRUE_VALUES
    has_operations = len(head_values) <= _MAX_OPERATION_COUNT and head_values & {*DELETION_WORDS}
    return DELETION_WORDS if name in OPERATION_NAMES or has_operations else ()
