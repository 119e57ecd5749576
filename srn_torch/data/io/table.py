"""The table and column types that every format is parsed into."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from srn_torch.data.ids import to_arrow
from srn_torch.errors import UserError

HEAD_ROWS = 100


class EmptyTableError(UserError):
    """The table has no data row."""


def describe_row(row: int) -> str:
    return f"row {row + 1}"


@dataclass(eq=False)
class Column:
    """The values of a column, with what an error message needs to locate each."""

    values: pa.ChunkedArray
    title: str  # Such as "column 3" or "column 'stars'".
    origin: str  # The path, or a description of the object.
    describe_row: Callable[[int], str] = describe_row
    from_text: bool = False  # From a text file, in which formulas may be escaped.
    unquoted: bool = False  # Surrounding spaces are then padding.
    numbers: np.ndarray | None = field(default=None, init=False)  # The cache of `parse_numbers`.

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.values.type)

    def filter(self, mask: np.ndarray) -> "Column":
        if mask.all():
            return self
        values = self.values.filter(mask)
        return replace(self, values=values, describe_row=lambda i: self.describe_row(np.flatnonzero(mask)[i]))

    def reject(self, mask: Any, problem: str, error_type: type[UserError] = UserError) -> None:
        """Raise "ties.csv, line 3: 'x' in column 3 <problem>" for the first row in `mask`, if any."""
        if np.any(mask):
            row = int(np.argmax(mask))
            value = self.values[row].as_py()
            shown = "the value" if value in (None, "") else repr(str(value)[:60])
            raise error_type(f"{self.origin}, {self.describe_row(row)}: {shown} in {self.title} {problem}")


class NodeList(NamedTuple):
    """The nodes of a graph, including isolated ones, with one row of attributes each."""

    ids: Any
    attributes: pd.DataFrame | None = None


@dataclass(frozen=True)
class Metadata:
    """What a source declares about itself. Settings take precedence."""

    undirected: bool | None = None
    # "strengths" are signs only if one is negative. So are "survey" values, which may include codes for a
    # missing answer. Among "increments", a negative value removes a link.
    weights: Literal["strengths", "survey", "increments"] | None = None
    users: NodeList | None = None
    items: NodeList | None = None
    exported: Mapping[str, Any] = field(default_factory=dict)  # What a `Network` attached to its export.


@dataclass(eq=False)
class Table:
    """Columns that are read on demand and cached."""

    origin: str
    names: list[str] | None  # None without a header.
    width: int
    read_values: Callable[[int], Any]
    metadata: Metadata = field(default_factory=Metadata)
    describe_row: Callable[[int], str] = describe_row
    read_head: Callable[[int], Any] | None = None  # The start of a column, if `read_values` is expensive.
    first_id: int = 1  # Of unnamed rows and columns, if the table is a matrix.
    _cache: dict[int, Column] = field(default_factory=dict, init=False)

    @classmethod
    def from_edges(cls, origin: str, columns: Mapping[str, Any], metadata: Metadata) -> "Table":
        """Create a table whose first two `columns` are ids, by which error messages name a row."""
        values = list(columns.values())

        def describe_pair(row: int) -> str:
            return f"the pair ({values[0][row]}, {values[1][row]})"

        return cls(origin, list(columns), len(values), values.__getitem__, metadata, describe_pair)

    def get_head(self, index: int) -> list[str]:
        """Return the first `HEAD_ROWS` values of a column, as strings."""
        values = to_arrow((self.read_head or self.read_values)(index)[:HEAD_ROWS]).to_pylist()
        return ["" if value is None else str(value) for value in values]

    def load(self, indices: Iterable[int]) -> list[Column]:
        indices = list(indices)
        if missing := sorted(set(indices) - self._cache.keys()):
            self._cache.update(zip(missing, self._read_columns(missing), strict=True))
        return [self._cache[index] for index in indices]

    def _read_columns(self, indices: list[int]) -> list[Column]:
        values = {index: to_arrow(self.read_values(index)) for index in indices}
        return [Column(values[i], self._format_title(i), self.origin, self.describe_row) for i in indices]

    def _format_title(self, index: int) -> str:
        return f"column '{self.names[index]}'" if self.names else f"column {index + 1}"
