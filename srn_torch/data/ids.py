"""Id normalisation. Ids are labels with one text form, stored as int64 where that is lossless."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from srn_torch.errors import UserError

PLAIN_INTEGER = r"^(0|-?[1-9][0-9]*)$"
# How pandas, MATLAB and R write an integer that they hold as a float: 7.0, 7.0000000e+000, 1e+05.
FLOAT_INTEGER = r"^-?((0|[1-9][0-9]*)\.0+|[0-9](\.[0-9]+)?[eE]\+[0-9]{2,3})$"


def to_arrow(values: Any) -> pa.ChunkedArray:
    """Convert a sequence to an Arrow column, with nulls for missing values. Mixed types become strings."""
    if hasattr(values, "detach"):
        values = np.atleast_1d(values.detach().cpu().numpy())
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, UnicodeEncodeError):
            values = pa.array([_to_text(value) for value in values], pa.string())
    column = pa.chunked_array([values]) if isinstance(values, pa.Array) else values
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column


def cast_column(column: Any, to: pa.DataType, safe: bool = True) -> Any:
    """Cast the first rows before the rest, because a failing cast of a long column is slow in Arrow."""
    column[:100].cast(to, safe)
    return column.cast(to, safe)


def normalize_ids(values: Any) -> pa.ChunkedArray:
    """Convert `values` to int64 if every id is a plain integer, and to strings otherwise."""
    column = to_arrow(values)
    if pa.types.is_floating(column.type):
        column = _convert_float_ids(column)
    elif not (pa.types.is_integer(column.type) or pa.types.is_string(column.type)):
        column = pa.chunked_array([[_to_text(value) for value in column.to_pylist()]], pa.string())
    try:
        integers = cast_column(column, pa.int64())
    except pa.ArrowInvalid:
        return column.cast(pa.string())
    if pa.types.is_string(column.type):
        # The cast also accepts 007, 0x1F and -0, which all sort before "1".
        suspects = column.filter(pc.less(column, "1")).unique()
        if not pc.all(pc.match_substring_regex(suspects, PLAIN_INTEGER), min_count=0).as_py():
            return column
    return integers


def normalize_unicode(texts: pa.Array) -> pa.Array:
    """Normalise `texts` to NFC. macOS writes decomposed accents, which look the same."""
    non_ascii = pc.invert(pc.string_is_ascii(texts)).fill_null(False)
    if not pc.any(non_ascii).as_py():
        return texts
    normalized = [unicodedata.normalize("NFC", text) for text in texts.filter(non_ascii).to_pylist()]
    return pc.replace_with_mask(texts, non_ascii, pa.array(normalized, pa.string()))


def parse_float_id(text: str) -> str | None:
    """Return "7" for "7.0" or "7e+00", and None if `text` is not an integer in float notation."""
    if not re.fullmatch(FLOAT_INTEGER, text):
        return None
    number = Decimal(text)
    return str(int(number)) if number == number.to_integral_value() else None


@dataclass(frozen=True)
class IdColumn:
    """A dictionary-encoded column of ids: `distinct[codes]`."""

    distinct: pa.Array
    codes: np.ndarray  # int32

    @classmethod
    def from_ids(cls, ids: pa.ChunkedArray) -> "IdColumn":
        """Encode the result of `normalize_ids`."""
        if pa.types.is_integer(ids.type) and len(ids) and not ids.null_count:
            low, high = (bound.as_py() for bound in pc.min_max(ids).values())
            if low >= 0 and high < 2 * len(ids):
                return cls._from_small_integers(ids, high)
        encoded = ids.dictionary_encode(null_encoding="encode").combine_chunks()
        return cls(encoded.dictionary, encoded.indices.to_numpy(zero_copy_only=False, writable=True))

    def filter(self, mask: np.ndarray) -> "IdColumn":
        """Select the rows in `mask`, and drop the ids that no longer occur."""
        if mask.all():
            return self
        occurs = np.bincount(self.codes[mask], minlength=len(self.distinct)) > 0
        return IdColumn(
            self.distinct.filter(occurs), (np.cumsum(occurs, dtype=np.int32) - 1)[self.codes[mask]]
        )

    @classmethod
    def _from_small_integers(cls, ids: pa.ChunkedArray, high: int) -> "IdColumn":
        # A direct lookup table is several times as fast as hashing.
        chunks = [chunk.to_numpy() for chunk in ids.chunks]
        present = np.zeros(high + 1, bool)
        for chunk in chunks:
            present[chunk] = True
        index = np.cumsum(present, dtype=np.int32) - 1
        codes, start = np.empty(len(ids), np.int32), 0
        for chunk in chunks:
            index.take(chunk, out=codes[start : start + len(chunk)], mode="clip")
            start += len(chunk)
        return cls(pa.array(np.flatnonzero(present)), codes)


def _convert_float_ids(column: pa.ChunkedArray) -> pa.ChunkedArray:
    numbers = column.to_numpy()
    known = numbers[~np.isnan(numbers)]
    if len(known) and np.abs(known).max() >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1):
        raise _build_precision_error(np.abs(known).max())
    if np.array_equal(known, np.floor(known)):
        return to_arrow(numbers).cast(pa.int64())
    return pa.chunked_array([[_to_text(number) for number in numbers]], pa.string())


def _to_text(value: Any) -> str | None:
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic):  # A 0-d tensor or array.
        value = value.item()
    if pd.isna(value) is True:
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer():
        if abs(float(value)) >= 2.0**53:
            raise _build_precision_error(value)
        return str(int(value))
    # Invalid UTF-8 and lone surrogates are escaped, which keeps distinct ids distinct.
    data = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
    return data.decode(errors="backslashreplace")


def _build_precision_error(value: Any) -> UserError:
    return UserError(
        f"The id {value} is a float too large to be exact, so different ids may have been merged. "
        "Load the ids as integers or text."
    )


def to_categories(values: Any) -> pd.Series:
    """Convert `values` to strings, spelled as ids are: 7, 7.0 and "7" are one category."""
    texts = normalize_unicode(normalize_ids(values).cast("string").combine_chunks())
    return texts.to_pandas().astype("str")
