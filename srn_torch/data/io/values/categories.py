"""Columns with few distinct values: sign words, event types, and the values that a setting maps."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from srn_torch.data.io.table import Column
from srn_torch.data.io.values.numbers import clean_text

SIGN_WORDS = {"+": 1, "positive": 1, "trust": 1, "-": -1, "negative": -1, "distrust": -1, "neutral": 0}
EVENT_RATINGS = {"like": 1.0, "dislike": -1.0, "ignore": 0.0}


def normalize_value(value: Any) -> float | str:
    """Return one key for all spellings of a value, such as 1, "1.0" and True."""
    text = str(value).strip().casefold().replace("\N{MINUS SIGN}", "-")
    try:
        return float({"true": "1", "false": "0"}.get(text, text).replace(",", "."))
    except ValueError:
        return text


def factorize_values(column: Column) -> tuple[np.ndarray, list[float | str]]:
    """Return a code per row, with -1 for a missing value, and the normalised value of each code."""
    codes, distinct = pd.factorize(clean_text(column).to_pandas())
    return codes, [normalize_value(value) for value in distinct]


def mark_values(column: Column, values: Collection[Any], *, missing: bool = False) -> np.ndarray:
    """Mark the rows that contain one of `values`, and with `missing` also the empty rows."""
    (codes, distinct), keys = factorize_values(column), set(map(normalize_value, values))
    return np.array([key in keys for key in distinct] + [missing])[codes]


def map_values(column: Column, mapping: Mapping[Any, float], problem: str) -> np.ndarray:
    """Apply `mapping`, with NaN for a missing value. Any other value is rejected with `problem`."""
    codes, distinct = factorize_values(column)
    numbers = {normalize_value(value): number for value, number in mapping.items()}
    mapped = np.array([numbers.get(key, np.nan) for key in distinct] + [np.nan])[codes]
    column.reject(np.isnan(mapped) & (codes >= 0), problem)
    return mapped
