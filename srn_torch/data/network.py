"""The social rating network that every model reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np
import pandas as pd

from srn_torch.checkpoint.schema import read_choice, read_value
from srn_torch.data import convert
from srn_torch.data.settings import DataSettings
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.errors import UserError

if TYPE_CHECKING:
    import networkx as nx
    from torch_geometric.data import HeteroData

Feedback = Literal["graded", "counts", "likes"]
# "seconds" are Unix times in UTC; "steps" are any other numbers, such as periods.
TimeUnit = Literal["seconds", "steps"]
FeatureType = Literal["number", "category"]
# The key in `DataFrame.attrs` of what `read_network` cannot infer from the columns.
METADATA_KEY = "srn_torch"


class _Columns:
    def take(self, rows: np.ndarray | slice) -> Self:
        """Select `rows`, given as an index array, a mask or a slice."""
        selected = {
            name: column[rows] if isinstance(column, np.ndarray) else column.iloc[rows].reset_index(drop=True)
            for name, column in vars(self).items()
            if isinstance(column, np.ndarray | pd.DataFrame)
        }
        return replace(self, **selected)  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class Links(_Columns):
    """Directed links between user codes, as parallel arrays.

    `weight` is zeroed where `sign` is 0, and dropped if it contradicts `sign`, so that
    `replace(links, sign=...)` cannot leak a label.

    Attributes:
        source: int32 user codes.
        target: int32 user codes.
        sign: int8: 1, -1, or 0 for unknown.
        time: float64, with NaN for a missing time. None for undated links.
        time_unit: "seconds" or "steps".
        weight: float64 signed weights. None if they equal the signs.
        features: The `link_features` columns, with one row per link: float64 or strings.
    """

    source: np.ndarray
    target: np.ndarray
    sign: np.ndarray
    time: np.ndarray | None = None
    time_unit: TimeUnit = "steps"
    weight: np.ndarray | None = None
    features: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        if self.weight is not None:
            weight = np.where(self.sign == 0, 0.0, self.weight)
            object.__setattr__(self, "weight", weight if np.array_equal(np.sign(weight), self.sign) else None)

    @classmethod
    def from_weights(
        cls,
        source: np.ndarray,
        target: np.ndarray,
        weight: np.ndarray,
        time: np.ndarray | None,
        time_unit: TimeUnit,
        features: pd.DataFrame | None = None,
    ) -> Self:
        """Create links whose signs are those of `weight`, in which 0 means unknown."""
        sign = np.sign(weight).astype(np.int8)
        kept_weight = None if np.array_equal(weight, sign) else weight
        return cls(source, target, sign, time, time_unit, kept_weight, features)

    @classmethod
    def concat(cls, parts: Sequence["Links"]) -> Self:
        """Concatenate `parts`. The first sets the time unit and the features; what others lack is NaN."""
        first, time, features = parts[0], None, None
        if first.time is not None:
            time = np.concatenate([get_times(part, first.time_unit) for part in parts])
        if first.features is not None:
            empty = first.features[:0]
            frames = [empty.reindex(range(len(p))) if p.features is None else p.features for p in parts]
            features = pd.concat(frames, ignore_index=True)
        source = np.concatenate([part.source for part in parts])
        target = np.concatenate([part.target for part in parts])
        weight = np.concatenate([part.weight_or_sign for part in parts])
        return cls.from_weights(source, target, weight, time, first.time_unit, features)

    @classmethod
    def empty(cls) -> Self:
        """Create a table without rows."""
        return cls(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.int8))

    @property
    def weight_or_sign(self) -> np.ndarray:
        """`weight`, or `sign` if the links have no weights."""
        return self.sign if self.weight is None else self.weight

    def __len__(self) -> int:
        return len(self.source)


@dataclass(frozen=True, eq=False)
class Ratings(_Columns):
    """Ratings, counts or likes, as parallel arrays.

    Attributes:
        user: int32 user codes.
        item: int32 item codes.
        value: float64, in the input's scale. A like without a value is 1.
        time: float64, with NaN for a missing time. None for undated ratings.
        time_unit: "seconds" or "steps".
    """

    user: np.ndarray
    item: np.ndarray
    value: np.ndarray
    time: np.ndarray | None = None
    time_unit: TimeUnit = "steps"

    @classmethod
    def empty(cls) -> Self:
        """Create a table without rows."""
        return cls(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float64))

    def __len__(self) -> int:
        return len(self.user)


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Links and ratings as they were read, including duplicates and self-links.

    Attributes:
        users: The user ids. An id's index is its code.
        items: The item ids.
        coded_links: The rows of `links`, with codes in place of ids.
        coded_ratings: The rows of `ratings`, with codes in place of ids.
        feedback: "graded", "counts" or "likes".
        undirected: Whether the links are undirected. Both arcs of each pair are then stored.
        user_attributes: One row per user code, indexed by id.
        item_attributes: One row per item code, indexed by id.
        read_settings: The settings, without paths, that read further rows of the same tables.
        zoned_times: For "links" and "ratings", whether the input's times of day had a time zone.
        count_events: The dated counts before `settle` summed repeats, to detect resent rows.
    """

    users: Vocabulary
    items: Vocabulary
    coded_links: Links
    coded_ratings: Ratings
    feedback: Feedback = "graded"
    undirected: bool = False
    user_attributes: pd.DataFrame | None = None
    item_attributes: pd.DataFrame | None = None
    read_settings: DataSettings = field(default_factory=DataSettings)
    zoned_times: dict[str, bool | None] = field(default_factory=dict)
    count_events: Ratings | None = None

    @property
    def links(self) -> pd.DataFrame:
        """A table of source, target, sign and time, then any strength (absolute weight) and link features."""
        links = self.coded_links
        columns = {"source": self.users.decode(links.source), "target": self.users.decode(links.target)}
        columns |= {"sign": links.sign, "time": np.nan if links.time is None else links.time}
        feature_names = list(get_feature_types(links.features))
        return _build_frame(columns | _get_extra_columns(links), links, signs=True, features=feature_names)

    @property
    def ratings(self) -> pd.DataFrame:
        """A table of user, item, rating and time."""
        ratings = self.coded_ratings
        columns = {"user": self.users.decode(ratings.user), "item": self.items.decode(ratings.item)}
        columns |= {"rating": ratings.value, "time": np.nan if ratings.time is None else ratings.time}
        value_range = [float(ratings.value.min()), float(ratings.value.max())] if len(ratings) else None
        return _build_frame(columns, ratings, feedback=self.feedback, rating_range=value_range)

    @property
    def label_count(self) -> int:
        """The number of links with a known sign. An undirected link counts once."""
        return self.count_ties(int(np.count_nonzero(self.coded_links.sign)))

    def count_ties(self, arc_count: int | None = None) -> int:
        """Return `arc_count` (by default the number of stored links), halved in an undirected network."""
        arc_count = len(self.coded_links) if arc_count is None else arc_count
        return arc_count // 2 if self.undirected else arc_count

    def with_signs(self, sign: np.ndarray | int) -> Self:
        """Return a copy with `sign`, one per link or one for all. A sign of 0 also zeroes the weight."""
        links = self.coded_links
        return replace(self, coded_links=replace(links, sign=np.full_like(links.sign, sign)))

    def to_pyg(self) -> "HeteroData":
        """Convert to a PyTorch Geometric graph of users and items, which `from_pyg` reads back.

        Returns:
            A graph whose nodes have `ids` and their attributes, and whose edges have the columns of
            `links` and `ratings`.

        Raises:
            UserError: An attribute or a link feature has a name that the graph reserves.
        """
        edges = [self._build_link_edges(), self._build_rating_edges()]
        return convert.to_hetero_data(edges, feedback=self.feedback, undirected=self.undirected)

    def to_networkx(self, table: Literal["links", "ratings"] = "links") -> "nx.Graph":
        """Convert one table to a networkx graph, which `read_network` reads back.

        Args:
            table: "links" gives a graph of the users, which is undirected if the network is. "ratings" gives
                a bipartite graph of the nodes `("user", id)` and `("item", id)`.

        Returns:
            A graph with node and edge attributes; a multigraph if a pair has several rows.

        Raises:
            UserError: `table` is neither "links" nor "ratings".
        """
        if table == "links":
            return convert.to_networkx(self._build_link_edges(), undirected=self.undirected)
        if table == "ratings":
            return convert.to_networkx(self._build_rating_edges(), undirected=False, feedback=self.feedback)
        raise UserError(f"table is {table!r}. Use 'links' or 'ratings'.")

    def _build_link_edges(self) -> convert.Edges:
        links, users = self.coded_links, convert.Nodes("user", self.users.ids, self.user_attributes)
        columns = {"sign": links.sign.astype(np.int64), "time": links.time} | _get_extra_columns(links)
        return convert.Edges(users, "links", users, links.source, links.target, columns, links.time_unit)

    def _build_rating_edges(self) -> convert.Edges:
        ratings, users = self.coded_ratings, convert.Nodes("user", self.users.ids, self.user_attributes)
        items = convert.Nodes("item", self.items.ids, self.item_attributes)
        columns = {"rating": ratings.value, "time": ratings.time}
        return convert.Edges(users, "rates", items, ratings.user, ratings.item, columns, ratings.time_unit)

    def __repr__(self) -> str:
        return (
            f"Network(users={len(self.users):_}, items={len(self.items):_}, links={len(self.coded_links):_}, "
            f"ratings={len(self.coded_ratings):_}, feedback={self.feedback!r}, undirected={self.undirected})"
        )


@dataclass(frozen=True)
class FittedSchema:
    """The properties of a fit's tables. An update is too small to infer them from, and must match them."""

    signed: bool = False
    link_time_unit: TimeUnit | None = None  # None for undated links.
    rating_time_unit: TimeUnit | None = None
    feedback: Feedback | None = None  # None without ratings.
    rating_span: tuple[float, float] | None = None  # The minimum and maximum of graded ratings.
    link_times_zoned: bool | None = None  # None unless the times were times of day in a calendar format.
    rating_times_zoned: bool | None = None
    like_value: float = 1.0  # The constant rating of a table of likes.
    link_features: dict[str, FeatureType] = field(default_factory=dict)

    @classmethod
    def from_network(cls, network: Network) -> Self:
        links, ratings = network.coded_links, network.coded_ratings
        feedback, values = network.feedback if len(ratings) else None, ratings.value
        return cls(
            # A few signs may come from a survey, beside a link table whose third column is not a sign.
            signed=bool(2 * np.count_nonzero(links.sign) > len(links)),
            link_time_unit=None if links.time is None else links.time_unit,
            rating_time_unit=None if ratings.time is None else ratings.time_unit,
            feedback=feedback,
            rating_span=(float(values.min()), float(values.max())) if feedback == "graded" else None,
            link_times_zoned=network.zoned_times.get("links"),
            rating_times_zoned=network.zoned_times.get("ratings"),
            like_value=float(values[0]) if feedback == "likes" else 1.0,
            link_features=get_feature_types(links.features),
        )

    def to_state(self) -> dict[str, Any]:
        return {
            "signed": self.signed,
            "link_time_unit": self.link_time_unit,
            "rating_time_unit": self.rating_time_unit,
            "feedback": self.feedback,
            "rating_span": self.rating_span,
            "link_times_zoned": self.link_times_zoned,
            "rating_times_zoned": self.rating_times_zoned,
            "like_value": self.like_value,
            "link_features": self.link_features,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        units, flags, span = (None, *get_args(TimeUnit)), (None, True, False), state["rating_span"]
        types = read_value(state, "link_features", dict)
        return cls(
            signed=read_value(state, "signed", bool),
            link_time_unit=read_choice(state, "link_time_unit", units),
            rating_time_unit=read_choice(state, "rating_time_unit", units),
            feedback=read_choice(state, "feedback", (None, *get_args(Feedback))),
            rating_span=None if span is None else (float(min(span)), float(max(span))),
            link_times_zoned=read_choice(state, "link_times_zoned", flags),
            rating_times_zoned=read_choice(state, "rating_times_zoned", flags),
            like_value=read_value(state, "like_value", float),
            link_features={name: read_choice(types, name, get_args(FeatureType)) for name in types},
        )


def require_network(value: object) -> None:
    if not isinstance(value, Network):
        raise UserError(f"Expected a Network, not a {type(value).__name__}. Create one with read_network.")


def get_times(rows: Links | Ratings, time_unit: TimeUnit) -> np.ndarray:
    """Return the time of each row, or NaN if it has none in `time_unit`."""
    return np.full(len(rows), np.nan) if rows.time is None or rows.time_unit != time_unit else rows.time


def get_feature_types(features: pd.DataFrame | None) -> dict[str, FeatureType]:
    """Return the type of each column of `Links.features`."""
    dtypes = () if features is None else features.dtypes.items()
    return {str(name): "number" if dtype == np.float64 else "category" for name, dtype in dtypes}


def _get_extra_columns(links: Links) -> dict[str, Any]:
    columns = {} if links.weight is None else {"strength": np.abs(links.weight)}
    return columns if links.features is None else columns | dict(links.features)


def _build_frame(columns: dict[str, Any], rows: Links | Ratings, **metadata: Any) -> pd.DataFrame:
    frame = pd.DataFrame(columns)
    if rows.time is not None:
        time_range = [float(frame["time"].min()), float(frame["time"].max())]
        metadata |= {"time_unit": rows.time_unit, "time_range": time_range}
    frame.attrs[METADATA_KEY] = metadata
    return frame
