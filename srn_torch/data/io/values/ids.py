"""Columns of ids."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srn_torch.data.ids import FLOAT_INTEGER, PLAIN_INTEGER, IdColumn, normalize_ids, parse_float_id
from srn_torch.data.io.table import HEAD_ROWS, Column
from srn_torch.data.io.values.numbers import MISSING_WORDS, match_pattern
from srn_torch.data.io.write import unescape_formulas
from srn_torch.errors import UserError

_COMMENTED_INTEGER = r"^[#%]\s*\d+$"
_GROUPED_INTEGER = r"^[1-9]\d{0,2}([,.\pZ]\d{3})+$"
_MISSING_WORD = f"(?i)^({'|'.join(map(re.escape, filter(None, MISSING_WORDS)))})$"
_SPREADSHEET_ERROR = r"^#((REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!|NAME\?|N/A)$"


def parse_id_column(column: Column) -> IdColumn:
    """Parse a column in which every row must have an id."""
    ids = encode_ids(column)
    column.reject(mark_missing_ids(column, ids), "is missing. Fill in the id, or remove the row.")
    return clean_ids(column, ids)


def encode_ids(column: Column) -> IdColumn:
    """Dictionary-encode and trim `column`, without validation."""
    try:
        ids = IdColumn.from_ids(normalize_ids(column.values))
    except UserError as error:
        raise UserError(f"{column.origin}, {column.title}: {error}") from error
    is_padded = column.unquoted and _has_text_ids(ids)
    return IdColumn(pc.utf8_trim_whitespace(ids.distinct), ids.codes) if is_padded else ids


def mark_missing_ids(column: Column, ids: IdColumn) -> np.ndarray:
    """Mark the empty ids, and unquoted spreadsheet errors such as #REF!."""
    missing = ids.distinct.is_null().to_numpy(zero_copy_only=False)
    if _has_text_ids(ids):
        missing |= match_pattern(ids.distinct, f"^$|{_SPREADSHEET_ERROR}" if column.unquoted else "^$")
    return _expand_mask(missing, ids)


def mark_null_words(column: Column, ids: IdColumn) -> np.ndarray:
    """Mark unquoted words such as NA or NULL, as R and SQL write them, if all other ids are integers."""
    if not (column.unquoted and _has_text_ids(ids)):
        return np.zeros(len(column), bool)
    integer = f"{PLAIN_INTEGER}|{FLOAT_INTEGER}|^$|{_SPREADSHEET_ERROR}"
    return _expand_mask(_mark_exceptions(ids.distinct, integer, _MISSING_WORD), ids)


def clean_ids(column: Column, ids: IdColumn) -> IdColumn:
    """Reject ambiguous ids from a text file, and unescape the others."""
    if not (column.from_text and _has_text_ids(ids)):
        return ids
    if column.unquoted:
        commented = _expand_mask(_mark_exceptions(ids.distinct, PLAIN_INTEGER, _COMMENTED_INTEGER), ids)
        column.reject(commented, "may be an id or a comment. Put a space after a comment marker.")
        grouped = _expand_mask(_mark_exceptions(ids.distinct, r"^[1-9]\d{0,2}$", _GROUPED_INTEGER), ids)
        column.reject(grouped, "may be a number with a thousands separator. Save the ids without separators.")
    return IdColumn(unescape_formulas(ids.distinct), ids.codes)


def convert_float_ids(columns: list[Column], ids: list[IdColumn]) -> list[IdColumn]:
    """Rewrite "7.0" as "7", if `columns` contain only integers and no two ids of a column would merge."""
    converted = list(ids)
    for index, (column, original) in enumerate(zip(columns, ids, strict=True)):
        if not _has_text_ids(original) or not match_pattern(original.distinct, FLOAT_INTEGER).any():
            continue
        if not match_pattern(original.distinct, f"{FLOAT_INTEGER}|{PLAIN_INTEGER}").all():
            return ids
        rounded = _expand_mask(_mark_rounded(original.distinct), original)
        column.reject(rounded, "is an id that has lost digits. Export the ids again, as text.")
        texts = original.distinct.to_pylist()
        integers = [parse_float_id(text) if "." in text or "+" in text else text for text in texts]
        if None in integers or len(set(integers)) < len(set(texts)):
            return ids
        converted[index] = IdColumn(pa.array(integers), original.codes)
    return converted


def _has_text_ids(ids: IdColumn) -> bool:
    return pa.types.is_string(ids.distinct.type)


def _expand_mask(distinct_mask: np.ndarray, ids: IdColumn) -> np.ndarray:
    return distinct_mask[ids.codes] if distinct_mask.any() else np.zeros(len(ids.codes), bool)


def _mark_exceptions(texts: pa.Array, rule: str, exception: str) -> np.ndarray:
    """Mark the `texts` that match `exception`, provided that there are others and all those match `rule`."""
    either = f"({rule})|({exception})"
    if match_pattern(texts[:HEAD_ROWS], either).all():
        marked = match_pattern(texts, exception)
        if marked.any() and not marked.all() and match_pattern(texts, either).all():
            return marked
    return np.zeros(len(texts), bool)


def _mark_rounded(texts: pa.Array) -> np.ndarray:
    """Mark numbers such as a spreadsheet's 1.23457E+11, whose exponent exceeds their digits."""
    digits, exponent = pc.extract_regex(texts, r"^-?\d\.(?P<digits>\d{5,})[eE]\+(?P<exponent>\d+)$").flatten()
    is_rounded = pc.greater(exponent.cast(pa.int64()), pc.utf8_length(digits))
    return is_rounded.fill_null(False).to_numpy(zero_copy_only=False)
