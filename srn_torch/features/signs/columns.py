"""Features from the user's own columns: link features, user attributes and item attributes.

A feature is named `<table>:<column>:<kind>`, such as `link:amount:rank` or `user:country:target`.
"""

__lazy_modules__ = ["scipy.sparse", "srn_torch.features.signs.intersection"]

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse

from srn_torch.checkpoint.schema import State, read_array, read_choice, read_value, require_sorted, to_tensor
from srn_torch.data.attributes import AttributeField, AttributeTable
from srn_torch.data.network import Links, Network
from srn_torch.data.sparse import CSR
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.features.signs.intersection import dot_rows
from srn_torch.features.signs.links import Features
from srn_torch.features.signs.ratings import RatingMatrix
from srn_torch.features.signs.target_encoding import FOLD_COUNT, TargetEncoding

LINK_KINDS = ("rank", "bin", "integer", "category")
# `min` and `max` replace `source` and `target` in an undirected network.
END_KINDS = ("source", "target", "min", "max")
PAIR_KINDS = ("similarity", "gap", "agreement")


@dataclass(frozen=True, eq=False)
class Profiles:
    """The values of one attribute field for the distinct users of some pairs.

    Attributes:
        matrix: [users, values]. A row is a distribution over the user's values, or over those of the items
            that the user rated. It is empty if there are none.
        preferences: For items, [users, values]: the user's mean centred rating of each value, shrunk to 0.
        keys: The hash of each value's label.
    """

    matrix: "scipy.sparse.csr_array"
    preferences: "scipy.sparse.csr_array | None"
    keys: np.ndarray


@dataclass(frozen=True, eq=False)
class ColumnData:
    """The columns of some pairs.

    Attributes:
        source, target: [pairs] codes in the vocabulary, or -1. A user without links can have attributes.
        user_folds: Each user's fold, from `assign_user_folds`.
        link_features: A row for each pair, as in `Links.features`.
        ratings: Connects users to `item_attributes`, which are unused without it.
    """

    source: np.ndarray
    target: np.ndarray
    user_folds: np.ndarray
    link_features: pd.DataFrame | None = None
    user_attributes: AttributeTable = field(default_factory=AttributeTable)
    item_attributes: AttributeTable = field(default_factory=AttributeTable)
    ratings: RatingMatrix | None = None
    _profiles: dict[tuple[str, str, bool], Profiles] = field(default_factory=dict, init=False)

    @classmethod
    def from_network(cls, network: Network, ratings: RatingMatrix | None = None) -> Self:
        """Encode the attribute tables of `network`, for no pairs yet."""
        users, items = map(AttributeTable.from_frame, (network.user_attributes, network.item_attributes))
        no_users = np.empty(0, np.int32)
        return cls(no_users, no_users, assign_user_folds(network.users), None, users, items, ratings)

    def select(self, links: Links) -> Self:
        """Return the columns of `links`, with the same tables."""
        return replace(self, source=links.source, target=links.target, link_features=links.features)

    @cached_property
    def users(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct users, and the index among them of each pair's source and target, [2, pairs]."""
        users, indices = np.unique(np.append(self.source, self.target), return_inverse=True)
        return users, indices.reshape(2, -1)

    @cached_property
    def pair_folds(self) -> np.ndarray:
        """The same for both directions of a pair."""
        return (self.user_folds[self.source] + self.user_folds[self.target]) % FOLD_COUNT

    def get_link_feature(self, column: str) -> pd.Series:
        assert self.link_features is not None
        return self.link_features[column]

    def get_field(self, table: str, column: str, is_binned: bool) -> AttributeField:
        attributes = self.user_attributes if table == "user" else self.item_attributes
        return {(each.column, each.edges is not None): each for each in attributes.fields}[column, is_binned]

    def get_profiles(self, table: str, column: str, is_binned: bool) -> Profiles:
        if (key := (table, column, is_binned)) not in self._profiles:
            self._profiles[key] = self._build_profiles(table, self.get_field(*key))
        return self._profiles[key]

    def _build_profiles(self, table: str, attribute: AttributeField) -> Profiles:
        users, preferences = self.users[0], None
        if table == "user":
            counts = attribute.matrix.take_rows(users).to_scipy(attribute.value_count)
        else:
            assert self.ratings is not None
            ratings, values = self.ratings.take_centred_rows(users), attribute.matrix
            rated = ratings._replace(data=np.ones_like(ratings.data)).to_scipy(values.row_count)
            counts = rated @ values.to_scipy(attribute.value_count)
            shrinkage = counts.copy()
            shrinkage.data = 1 / np.sqrt(shrinkage.data + 1)
            sums = ratings.to_scipy(values.row_count) @ values.to_scipy(attribute.value_count)
            preferences = _normalise_rows(sums.multiply(shrinkage), 2)
        keys, used = np.zeros(attribute.value_count, np.int64), np.unique(counts.indices)
        keys[used] = hash_values(attribute.labels[used].to_numpy())
        return Profiles(_normalise_rows(counts, 1), preferences, keys)


@dataclass(frozen=True, eq=False)
class ColumnFeature:
    """One input of the head.

    Attributes:
        table: "link", "user" or "item".
        kind: For a link feature, the `rank` of a number, or the target encoding of its `bin`, `integer` value
            or `category`. For an attribute, the target encoding of one end's values, or a comparison of both
            ends: the `similarity` of their values, the `gap` of their bins, or their ratings' `agreement`.
        is_binned: Selects the attribute field of a column's quantile bins, not that of its categories.
        edges: The quantiles of a numeric link feature.
    """

    table: str
    column: str
    kind: str
    is_binned: bool = False
    edges: np.ndarray | None = None
    encoding: TargetEncoding | None = None

    @property
    def topic(self) -> str:
        return f"{self.table}:{self.column}"

    @property
    def name(self) -> str:
        return f"{self.topic}:{self.kind}{'_bin' * self.is_binned}"

    def compute_keys(self, data: ColumnData) -> np.ndarray:
        """Return the category of each pair's link feature. Missing values are a category of their own."""
        values = data.get_link_feature(self.column)
        if self.edges is None:
            return hash_values(values.to_numpy(object if self.kind == "category" else float, na_value=np.nan))
        return np.where(values.isna(), -1, np.searchsorted(self.edges, values, side="right"))

    def compute(self, data: ColumnData) -> np.ndarray:
        """Return the feature of each pair."""
        if self.kind == "rank":
            assert self.edges is not None
            ranks = np.interp(
                data.get_link_feature(self.column), self.edges, np.linspace(-1, 1, len(self.edges))
            )
            return np.nan_to_num(ranks)
        if self.table == "link":
            assert self.encoding is not None
            return self.encoding.lookup(self.compute_keys(data), data.pair_folds)
        profiles, (users, ends) = data.get_profiles(self.table, self.column, self.is_binned), data.users
        matrix = profiles.matrix
        if self.kind == "similarity":  # The Bhattacharyya coefficient: 1 or 0 for single values.
            return dot_rows(matrix.sqrt(), *ends)
        if self.kind == "agreement":
            return dot_rows(profiles.preferences, *ends)
        if self.kind == "gap":
            bins = np.where(np.diff(matrix.indptr), matrix @ np.arange(matrix.shape[1]), np.nan)
            return np.nan_to_num(np.abs(bins[ends[0]] - bins[ends[1]]) / matrix.shape[1] - 1 / 3)
        assert self.encoding is not None
        rows = CSR(matrix.indptr, matrix.indices, matrix.data).row_indices
        effects = self.encoding.lookup(profiles.keys[matrix.indices], data.user_folds[users][rows])
        source, target = np.bincount(rows, effects * matrix.data, len(users))[ends]
        by_kind = {"source": source, "target": target, "min": np.minimum(source, target)}
        return by_kind.get(self.kind, np.maximum(source, target))

    def to_state(self) -> State:
        return {
            "table": self.table,
            "column": self.column,
            "kind": self.kind,
            "is_binned": self.is_binned,
            "edges": to_tensor(self.edges),
            "encoding": self.encoding and self.encoding.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        table = read_choice(state, "table", ("link", "user", "item"))
        kind = read_choice(state, "kind", LINK_KINDS if table == "link" else END_KINDS + PAIR_KINDS)
        edges = read_array(state, "edges", np.float64) if kind in ("rank", "bin") else None
        if edges is not None:
            require_sorted(edges, "edges")
        encoding = None if kind in ("rank", *PAIR_KINDS) else TargetEncoding.from_state(state["encoding"])
        return cls(
            table,
            read_value(state, "column", str),
            kind,
            read_value(state, "is_binned", bool),
            edges,
            encoding,
        )


@dataclass(frozen=True, eq=False)
class ColumnEncoder:
    """The selected features of a model. It is false if there are none. `fit_column_encoder` creates it."""

    features: tuple[ColumnFeature, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.features)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @property
    def link_feature_types(self) -> dict[str, str]:
        """The link features that a query must have, for `parse_link_features`."""
        features = (each for each in self.features if each.table == "link")
        return {each.column: "category" if each.kind == "category" else "number" for each in features}

    def transform(self, data: ColumnData) -> Features:
        return {feature.name: feature.compute(data).astype(np.float32) for feature in self.features}

    def describe(self, data: ColumnData) -> dict[str, np.ndarray]:
        """Return, for each column that is used, a sentence per pair that quotes its values."""
        by_topic: dict[str, list[ColumnFeature]] = {}
        for feature in self.features:
            by_topic.setdefault(feature.topic, []).append(feature)
        return {topic: _describe_column(features, data) for topic, features in by_topic.items()}

    def to_state(self) -> list[State]:
        return [feature.to_state() for feature in self.features]

    @classmethod
    def from_state(cls, state: list[State]) -> Self:
        return cls(tuple(map(ColumnFeature.from_state, state)))


def list_columns(network: Network) -> list[str]:
    """Return the topic, `<table>:<column>`, of each link feature and attribute of `network`."""
    tables = {
        "link": network.coded_links.features,
        "user": network.user_attributes,
        "item": network.item_attributes,
    }
    return [f"{name}:{column}" for name, table in tables.items() if table is not None for column in table]


def assign_user_folds(users: Vocabulary) -> np.ndarray:
    """Hash each id to a fold, which renumbering does not change. The extra last entry is for the code -1."""
    return np.append(users.compute_hashes() % np.uint64(FOLD_COUNT), np.uint64(0)).astype(np.intp)


def hash_values(values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(values).view(np.int64)


def _describe_column(features: list[ColumnFeature], data: ColumnData) -> np.ndarray:
    table, column, is_binned = features[0].table, features[0].column, features[0].is_binned
    if table == "link":
        codes, values = pd.factorize(data.get_link_feature(column))
        texts = [value if isinstance(value, str) else _format_number(value) for value in values]
        return np.array([f"the link's {column} is {text}" for text in [*texts, "missing"]], object)[codes]
    if table == "item":
        similarity = ColumnFeature(table, column, "similarity", is_binned).compute(data)
        texts = [f"the items that the two rated are {percent}% alike in {column}" for percent in range(101)]
        return np.array(texts, object)[np.rint(100 * similarity).astype(int)]
    attribute, (users, ends) = data.get_field(table, column, is_binned), data.users
    values = attribute.matrix.take_rows(users)
    labels = np.split(attribute.labels.to_numpy()[values.indices], values.indptr[1:])[:-1]
    source, target = np.array(["|".join(each) or "missing" for each in labels], object)[ends]
    kinds = {feature.kind for feature in features}
    if kinds == {"target"}:
        return f"the target's {column} is " + target
    return f"the source's {column} is " + (
        source if kinds == {"source"} else source + ", and the target's is " + target
    )


def _format_number(value: float) -> str:
    return f"{round(value, 2):,.15g}" if abs(value) >= 1 else f"{value:.3g}"


def _normalise_rows(matrix: "scipy.sparse.csr_array", order: int) -> "scipy.sparse.csr_array":
    norms = abs(matrix).power(order).sum(axis=1) ** (1 / order)
    return scipy.sparse.csr_array(matrix.multiply(1 / norms.clip(1e-12)[:, None]))
