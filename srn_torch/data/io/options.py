"""The explicit options with which one table is parsed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from srn_torch.data.network import FeatureType, Feedback, TimeUnit


@dataclass(frozen=True)
class TableKind:
    """What a table contains, and therefore which roles its columns can have."""

    name: str
    id_roles: tuple[str, ...]
    value_role: str | None = None
    setting_prefix: str | None = None  # "link" for `link_columns` and `link_layout`.
    sheet_words: tuple[str, ...] = ()  # Identify this table among the sheets or matrices of a file.

    @property
    def roles(self) -> tuple[str, ...]:
        """The roles in their default column order."""
        return (*self.id_roles, self.value_role, "time") if self.value_role else self.id_roles


LINKS = TableKind("links", ("source", "target"), "sign", "link", ("link", "trust", "edge", "network", "tie"))
SIGNS = TableKind("signs", ("source", "target"), "sign", "sign", ("sign",))
RATINGS = TableKind("ratings", ("user", "item"), "rating", "rating", ("rating",))
LINK_PAIRS = TableKind("pairs", ("source", "target"), sheet_words=("pair",))
RATING_PAIRS = TableKind("pairs", ("user", "item"), sheet_words=("pair",))
USERS = TableKind("users", ("user",), sheet_words=("user",))
ITEMS = TableKind("items", ("item",), sheet_words=("item",))
ATTRIBUTES = {
    "user": TableKind("user attributes", ("id",), sheet_words=("user", "node")),
    "item": TableKind("item attributes", ("id",), sheet_words=("item",)),
}


@dataclass(frozen=True)
class Dialect:
    """The structure of a delimited text file."""

    delimiter: str  # " " stands for any run of spaces and tabs.
    first_line: int = 1  # Of the data, from 1.
    names: list[str] | None = None
    width: int = 0
    header_cells: list[str] | None = None  # A data row that equals them is skipped.
    verbatim_columns: frozenset[int] = frozenset()  # Quoted columns, whose values are not trimmed.


@dataclass(frozen=True)
class MatrixLayout:
    """A row per user, and a column per user or item."""

    has_row_names: bool
    first_id: int  # The id of the first unnamed row or column.
    zero_is_rating: bool


@dataclass(frozen=True)
class ListLayout:
    """Adjacency lists: each row is a user, followed by the user's targets or items."""

    first_line: int
    skipped_columns: frozenset[int] = frozenset()


@dataclass(frozen=True)
class TimeFormat:
    """How a column encodes its times."""

    unit: TimeUnit
    ticks_per_second: float = 1.0  # 1000 for Unix times in milliseconds.
    digit_pattern: str | None = None  # The `strptime` pattern of numbers such as 20200131.
    missing_codes: tuple[float, ...] = ()
    day_first: bool | None = None
    zoned: bool | None = None  # Whether times of day have a time zone; None if there are none.


@dataclass
class ReadOptions:
    """Everything that `parse_rows` needs to know about a source."""

    kind: TableKind
    dialect: Dialect | None = None  # None unless the source is delimited text.
    layout: MatrixLayout | ListLayout | None = None  # None for one link or rating per row.
    # The column index of each role in `kind.roles`, and of "date", "event", "strength" and "direction".
    columns: dict[str, int] = field(default_factory=dict)
    column_setting: Any = None  # The `*_columns` value that selects the same columns in an update.
    time_format: TimeFormat | None = None
    drop_missing_ids: bool = False
    drop_missing_times: bool = False

    has_signs: bool = False
    sign_values: Mapping[Any, int] | None = None  # None: a sign is the sign of a number.
    no_link: list[Any] = field(default_factory=list)  # Values of the "event" column, or else of "sign".
    undirected: bool | None = None
    features: dict[str, tuple[int, FeatureType]] = field(default_factory=dict)  # Name: (index, type).

    feedback: Feedback = "likes"
    binarize: bool = False  # Each positive value becomes 1, and other rows are dropped.
    rating_scale: tuple[float, float] | None = None
    rating_values: Mapping[float, float] = field(default_factory=dict)  # Replacements; NaN drops the row.
    event_values: Mapping[Any, str] | None = None
