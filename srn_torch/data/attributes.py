"""Sparse multi-hot encoding of user and item attributes, in memory linear in the table."""

from __future__ import annotations

__lazy_modules__ = ["srn_torch.data.sparse"]  # The reader imports this module, and needs no torch.

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from srn_torch.checkpoint.schema import State, read_value, require_sorted, require_state
from srn_torch.data.sparse import CSR
from srn_torch.errors import UserError

SEPARATOR = "|"  # Between the values of one cell.
BIN_COUNT = 8
MAX_UNBINNED_NUMBERS = 12  # A column with more distinct numbers is binned.
# Keys of `DataFrame.attrs`: the table came with a named data set; the columns whose rows were merged.
BUNDLED_KEY, MERGED_COLUMNS_KEY = "srn_torch.bundled", "srn_torch.merged_columns"
MIN_NUMERIC_FRACTION = 0.9  # Tolerates words such as "unknown" in a numeric column.


@dataclass(frozen=True, eq=False)
class AttributeField:
    """One attribute column, as categories or as quantile bins.

    Attributes:
        column: The name of the column in the source table.
        labels: The text of each value code. The codes of bins are in ascending order.
        matrix: [ids, len(labels)], with sorted rows and a 1 for each value that an id has.
        edges: The lower bound of each bin after the first, or None for categories.
    """

    column: str
    labels: pd.Index
    matrix: CSR
    edges: np.ndarray | None = None

    @classmethod
    def create_empty(cls, column: str, edges: np.ndarray | None = None) -> Self:
        return cls(
            column, pd.Index([] if edges is None else _format_bins(edges), object), CSR.empty(0), edges
        )

    @property
    def name(self) -> str:
        return self.column if self.edges is None else f"{self.column} range"

    @property
    def value_count(self) -> int:
        return len(self.labels)

    def with_rows(self, cells: pd.Series, codes: np.ndarray, row_count: int) -> Self:
        """Replace the values of the ids `codes` by `cells`, and pad the matrix to `row_count` rows."""
        positions, values = _split_cells(cells)
        labels = self.labels
        if self.edges is None:
            value_index, distinct = pd.factorize(values)
            texts = pd.Index(distinct.map(_format_value), object)
            labels = labels.append(texts.difference(labels))
            value_codes = labels.get_indexer(texts)[value_index]
        else:
            numbers = _parse_numbers(values)
            positions, numbers = positions[~np.isnan(numbers)], numbers[~np.isnan(numbers)]
            value_codes = np.searchsorted(self.edges, numbers, side="right")
        rows, columns = np.divmod(np.unique(codes[positions].astype(np.int64) << 32 | value_codes), 1 << 32)
        kept = self.matrix.filter_entries(~np.isin(self.matrix.row_indices, codes))
        matrix = kept.upsert(CSR.from_coo(rows, columns, None, row_count))
        return replace(self, labels=labels, matrix=matrix)._drop_unused_labels()

    def take_rows(self, codes: np.ndarray) -> Self:
        return replace(self, matrix=self.matrix.take_rows(codes))._drop_unused_labels()

    def to_state(self) -> State:
        labels, edges = (self.labels.tolist(), None) if self.edges is None else (None, self.edges.tolist())
        return {"column": self.column, "labels": labels, "edges": edges, "matrix": self.matrix.to_state()}

    @classmethod
    def from_state(cls, state: State, row_count: int) -> Self:
        edges = None if state["edges"] is None else np.array(read_value(state, "edges", list), np.float64)
        if edges is not None:
            require_state(edges.ndim == 1 and len(edges), "'edges' is not a list of numbers")
            require_sorted(edges, "edges", unique=True)
        labels = pd.Index(read_value(state, "labels", list) if edges is None else _format_bins(edges), object)
        require_state(labels.is_unique, "'labels' contains duplicates")
        matrix = CSR.from_state(state["matrix"], (row_count, len(labels)), "attributes")
        return cls(
            read_value(state, "column", str),
            labels,
            matrix._replace(data=np.ones(matrix.nnz, np.float32)),
            edges,
        )

    def _drop_unused_labels(self) -> Self:
        """A label may identify a removed user, so none outlives its last row."""
        is_used = np.bincount(self.matrix.indices, minlength=self.value_count) > 0
        if self.edges is not None or is_used.all():
            return self
        matrix = self.matrix._replace(indices=(is_used.cumsum(dtype=np.int32) - 1)[self.matrix.indices])
        return replace(self, labels=self.labels[is_used], matrix=matrix)


@dataclass(frozen=True, eq=False)
class AttributeTable:
    """The encoded attributes of all users or all items. It is immutable, and false if it has no field.

    A column of many distinct integers gives two fields, categories and bins, because it may hold codes (an
    author's id) or quantities (a year). Value codes change in `with_rows` and `filter_rows`, so a model that
    saves weights per value must key them by label.
    """

    fields: tuple[AttributeField, ...] = ()

    @classmethod
    def from_frame(cls, frame: pd.DataFrame | None) -> Self:
        """Encode `frame`, which has one row per code, such as `Network.item_attributes`."""
        if frame is None:
            return cls()
        fields = tuple(field for name, cells in frame.items() for field in _infer_fields(str(name), cells))
        return cls(fields).with_rows(frame, np.arange(len(frame)), len(frame))

    def __bool__(self) -> bool:
        return bool(self.fields)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(field.column for field in self.fields))

    def select_fields(self, indices: Sequence[int]) -> list[AttributeField]:
        return [self.fields[index] for index in indices]

    def with_rows(self, frame: pd.DataFrame | None, codes: np.ndarray, row_count: int) -> Self:
        """Return a table of `row_count` ids, in which the ids `codes` have the rows of `frame`.

        An empty cell clears a value, and a column that `frame` lacks keeps its values.

        Raises:
            UserError: If `frame` has a column that this table lacks, or text in a column of numbers.
        """
        columns = {} if frame is None else {str(name): cells for name, cells in frame.items()}
        categorical = {field.column for field in self.fields if field.edges is None}
        for name, cells in columns.items():
            if name not in self.columns:
                raise UserError(
                    f"The attribute column '{name}' was not in the fit, which had: "
                    f"{', '.join(self.columns) or 'no attributes'}. Drop the column, or fit again."
                )
            if name not in categorical and not _is_numeric(values := _split_cells(cells)[1]):
                raise UserError(
                    f"The attribute column '{name}' held numbers in the fit, but contains "
                    f"'{values[np.isnan(_parse_numbers(values))].iloc[0]}'. Give a number or an empty cell."
                )
        fields = (
            field.with_rows(columns[field.column], codes, row_count)
            if field.column in columns
            else replace(field, matrix=field.matrix.pad_rows(row_count))
            for field in self.fields
        )
        return type(self)(tuple(fields))

    def filter_rows(self, mask: np.ndarray) -> Self:
        """Keep the ids where `mask` is true, and erase the values that only the others had."""
        return type(self)(tuple(field.take_rows(np.flatnonzero(mask)) for field in self.fields))

    def to_state(self) -> list[State]:
        return [field.to_state() for field in self.fields]

    @classmethod
    def from_state(cls, state: list[State], row_count: int) -> Self:
        return cls(tuple(AttributeField.from_state(field, row_count) for field in state))


def merge_repeated_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return one row per id of the index, joining the distinct values of its rows and of lists in cells.

    Raises:
        UserError: If the rows of an id differ in a column of fractional numbers or of dates.
    """
    codes, ids = pd.factorize(frame.index)
    columns, merged = {}, []
    for name, cells in frame.items():
        values = cells.set_axis(codes)
        values = (values.explode() if values.dtype == object else values).dropna()
        values = values[~pd.MultiIndex.from_arrays([values.index, values]).duplicated()]
        if values.index.has_duplicates:
            if values.dtype.kind == "M" or (values.dtype.kind == "f" and (values % 1).any()):
                raise UserError(
                    f"The {frame.index.name} '{ids[values.index[values.index.duplicated()][0]]}' has several "
                    f"values of '{name}', which is a quantity. Give it one value."
                )
            values = (
                (SEPARATOR + values.map(_format_value)).groupby(level=0).sum().str.removeprefix(SEPARATOR)
            )
            merged.append(str(name))
        columns[name] = values.reindex(range(len(ids)))
    result = pd.DataFrame(columns).set_axis(ids.rename(frame.index.name))
    result.attrs = {MERGED_COLUMNS_KEY: merged} if merged else {}
    return result


def _infer_fields(column: str, cells: pd.Series) -> list[AttributeField]:
    values = _split_cells(cells)[1]
    numbers = _parse_numbers(values)
    numbers = numbers[~np.isnan(numbers)]
    distinct = np.unique(numbers)
    is_enumeration = len(distinct) and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    if not _is_numeric(values) or len(distinct) <= MAX_UNBINNED_NUMBERS or is_enumeration:
        return [AttributeField.create_empty(column)]
    edges = np.unique(np.quantile(numbers, np.arange(1, BIN_COUNT) / BIN_COUNT, method="higher"))
    if edges[0] == numbers.min():  # Otherwise the first bin would be empty, and the second a mixture.
        edges = np.union1d(edges[1:], numbers[numbers > edges[0]].min())
    bins = AttributeField.create_empty(column, edges)
    return [AttributeField.create_empty(column), bins] if (numbers % 1 == 0).all() else [bins]


def _split_cells(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return the position in `cells` of each value that is not missing, and the values."""
    values = cells.reset_index(drop=True).dropna()
    if pd.api.types.is_datetime64_any_dtype(values):
        values = values.dt.year + (values.dt.day_of_year - 0.5) / 366  # Readable as the edge of a bin.
    elif not pd.api.types.is_any_real_numeric_dtype(values):
        if not isinstance(values.dtype, pd.StringDtype):
            values = values.astype(object).explode().dropna().map(_format_value)
        values = values.astype(str).str.split(SEPARATOR).explode().astype(str).str.strip()
        values = values[values != ""]
    return values.index.to_numpy(np.int64), values


def _parse_numbers(values: pd.Series) -> np.ndarray:
    """Return float64 numbers, with NaN for text and infinity."""
    index, distinct = pd.factorize(values)
    numbers = pd.to_numeric(distinct, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)[index]


def _is_numeric(values: pd.Series) -> bool:
    return int(np.isfinite(_parse_numbers(values)).sum()) >= MIN_NUMERIC_FRACTION * len(values)


def _format_value(value: object) -> str:
    """3, 3.0 and "3" are one category."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _format_bins(edges: np.ndarray) -> list[str]:
    texts = [f"{edge:.6g}" for edge in edges]
    if len(set(texts)) < len(texts):
        texts = [_format_value(edge) for edge in edges.tolist()]
    return [
        f"under {texts[0]}",
        *(f"{low} to {high}" for low, high in pairwise(texts)),
        f"{texts[-1]} or more",
    ]
