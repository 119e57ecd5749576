"""Numbers, with a decimal point or comma and any thousands separator. An ambiguous column is rejected."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srn_torch.data.ids import cast_column
from srn_torch.data.io.table import HEAD_ROWS, Column
from srn_torch.errors import UserError

MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n")
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+({point}\d*)?$"
_NOT_A_NUMBER = "is not a number. Correct it, or skip the column."
_AMBIGUOUS = "or a thousands separator. Save the numbers without separators, and with a decimal point."


class NotANumberError(UserError):
    """The column contains a value that is not a number."""


def clean_text(column: Column, *, keep_none: bool = False) -> pa.ChunkedArray:
    """Return trimmed strings, with nulls for `MISSING_WORDS`. With `keep_none`, "none" is a category."""
    if pa.types.is_nested(column.values.type):
        raise UserError(f"{column.origin}: {column.title} contains lists or records. Give one value per row.")
    text = pc.utf8_trim_whitespace(column.values.cast(pa.string()))
    missing = pa.array([word for word in MISSING_WORDS if not (keep_none and word == "none")])
    return pc.if_else(pc.is_in(pc.ascii_lower(text), missing), None, text)


def match_pattern(text: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def parse_numbers(column: Column) -> np.ndarray:
    """Return float64 values, with NaN for missing ones. The result is cached: do not modify it."""
    if column.numbers is None:
        try:
            numbers = _cast_floats(column.values)
        except pa.ArrowNotImplementedError as error:
            message = f"{column.origin}: {column.title} contains {column.values.type}, not numbers."
            raise NotANumberError(message) from error
        except pa.ArrowInvalid:
            numbers = _cast_floats(_normalize_notation(column))
        if column.is_text and 100 <= np.fmax.reduce(numbers, initial=0) < 1000:
            _reject_thousands_point(column, numbers)
        column.numbers = numbers
    return column.numbers


def try_parse_numbers(column: Column) -> np.ndarray | None:
    try:
        return parse_numbers(column)
    except NotANumberError:
        return None


def find_range(numbers: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum without NaN; (inf, -inf) if there is no number."""
    return np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)


def is_within(numbers: np.ndarray, bounds: list[float] | None) -> bool:
    """Test whether `numbers` are within the `bounds` of an export. If not, the column was edited since."""
    low, high = find_range(numbers)
    return bounds is not None and bounds[0] <= low <= high <= bounds[1]


def replace_numbers(numbers: np.ndarray, replacements: Mapping[float, float]) -> np.ndarray:
    for old, new in replacements.items():
        numbers = np.where(numbers == old, new, numbers)
    return numbers


def _cast_floats(values: pa.ChunkedArray) -> np.ndarray:
    if values.type == pa.float32():  # Keeps 0.1 from becoming 0.10000000149.
        values = values.cast(pa.string())
    numbers = np.empty(len(values))

    def cast_chunk(chunk: pa.Array, end: int) -> None:
        try:
            floats = cast_column(chunk, pa.float64(), safe=False)
        except pa.ArrowInvalid:  # Usually an empty cell.
            floats = cast_column(pc.if_else(pc.equal(chunk, ""), None, chunk), pa.float64(), safe=False)
        numbers[end - len(chunk) : end] = floats.to_numpy(zero_copy_only=False)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # By chunk, to avoid a second copy of the column.
        apply = pool.map if values.num_chunks > 1 else map
        list(apply(cast_chunk, values.chunks, accumulate(map(len, values.chunks))))
    return numbers


def _normalize_notation(column: Column) -> pa.ChunkedArray:
    is_date = match_pattern(column.values[:HEAD_ROWS].cast(pa.string()), r"\d[-/:]\d")
    column.reject(is_date, _NOT_A_NUMBER, NotANumberError)  # Skips the passes below.
    text = pc.replace_substring(clean_text(column), "\N{MINUS SIGN}", "-")
    if (spaced := match_pattern(text, _GROUPED.format(group=r"[\pZ'’]", point="[.,]"))).any():  # noqa: RUF001
        text = pc.if_else(spaced, pc.replace_substring_regex(text, r"[^-+\d.,]", ""), text)
    has_comma = match_pattern(text, r"^[-+]?[\d.]*,[\d.,]+([eE][-+]?\d+)?$")
    if (has_comma & ~match_pattern(text, _GROUPED.format(group=",", point=r"\."))).any():  # Decimal commas.
        grouped = match_pattern(text, _GROUPED.format(group=r"\.", point=","))
        text = pc.replace_substring(pc.if_else(grouped, pc.replace_substring(text, ".", ""), text), ",", ".")
    elif has_comma.any():
        if not match_pattern(text, r"\.|,.*,").any():
            column.reject(has_comma, f"may have a decimal comma {_AMBIGUOUS}")
        text = pc.replace_substring(text, ",", "")
    column.reject(~match_pattern(text, _NUMBER) & text.is_valid().to_numpy(), _NOT_A_NUMBER, NotANumberError)
    return text


def _reject_thousands_point(column: Column, numbers: np.ndarray) -> None:
    """In many locales, 951 and 13.883 are two integers."""
    has_point = match_pattern(column.values, r"\.")
    grouped = match_pattern(column.values, r"^\s*[1-9]\d{0,2}\.\d{3}\s*$")
    if np.array_equal(has_point, grouped) and (numbers[~has_point] >= 100).any():
        column.reject(has_point, f"may have a decimal point {_AMBIGUOUS}")
