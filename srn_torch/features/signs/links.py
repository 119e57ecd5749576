"""Degree, triad and neighbour features of a pair of users, computed without the pair's own link."""

__lazy_modules__ = ["srn_torch.features.signs.intersection"]

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from srn_torch.checkpoint.schema import (
    State,
    read_indices,
    read_value,
    require_sorted,
    require_state,
    to_tensor,
)
from srn_torch.data.deduplicate import deduplicate_links
from srn_torch.data.network import Links
from srn_torch.data.removal import Removal
from srn_torch.data.sparse import CSR
from srn_torch.features.credibility import PENALTY_EXPONENT, compute_credibility
from srn_torch.features.signs.intersection import sum_intersections

Features = dict[str, np.ndarray]  # Name to [pairs].

# An arc's state is 0 (absent) or `sign + 2`. A dyad code is `4 * outgoing state + incoming state`.
SIGNS = ("negative", "unsigned", "positive")
ARC_TYPES = tuple(f"{direction}_{sign}" for direction in ("out", "in") for sign in SIGNS)
_NEGATIVE, _UNSIGNED, _POSITIVE = 1, 2, 3
_OUTGOING, _INCOMING = np.divmod(np.arange(16), 4)  # The states of each dyad code.
# Indicator tables, [types, dyad codes].
_HAS_ARC = np.array([states == state for states in (_OUTGOING, _INCOMING) for state in (1, 2, 3)], float)
_HAS_DEGREE_TYPE = np.vstack([_HAS_ARC, (_OUTGOING > 0) & (_INCOMING > 0)])
_TRIADS = tuple(product(range(len(ARC_TYPES)), repeat=2))
_TRIAD_NAMES = [*(f"triad_{ARC_TYPES[i]}_{ARC_TYPES[j]}" for i, j in _TRIADS), "common_neighbours"]
_TRIAD_TABLES = np.array(
    [np.vstack([_HAS_ARC[list(leg)], np.ones(16)]).T for leg in zip(*_TRIADS, strict=True)]
)
_STATISTICS = ("negatives_given", "negatives_received", "log_degree")
_USER_FEATURES = (
    *(*ARC_TYPES, "mutual", "neighbours", "common_share"),
    *(f"{side}{suffix}" for side in ("out", "in") for suffix in ("", "_negative_share", "_mutual_share")),
    *(f"{arc}_{name}" for arc in ARC_TYPES for name in _STATISTICS),
)
GRAPH_FEATURES = (
    *(f"{end}_{name}" for end in ("source", "target") for name in _USER_FEATURES),
    *(*_TRIAD_NAMES, "reverse", "reverse_negative", "reverse_positive"),
)
# A constant, because the network's own share depends on the label that is left out.
_PRIOR_NEGATIVE_SHARE = 0.15
_MIN_SEEDS, _MIN_CREDIBILITY = 5, 0.1
_BATCH_SIZE = 1 << 16


def iter_batches(pair_count: int) -> Iterator[slice]:
    """Yield slices whose features fit in memory. There is always at least one."""
    for start in range(0, max(pair_count, 1), _BATCH_SIZE):
        yield slice(start, start + _BATCH_SIZE)


def build_dyad_matrix(links: Links, user_count: int) -> CSR:
    """Build the [users, users] matrix of dyad codes from deduplicated `links`."""
    source, target, state = links.source.astype(np.int64), links.target.astype(np.int64), links.sign + 2
    keys = np.append(source * user_count + target, target * user_count + source)
    keys, entries = np.unique(keys, return_inverse=True)
    codes = np.bincount(entries, np.append(4 * state, state))
    return CSR.from_coo(*np.divmod(keys, user_count), codes, user_count, np.uint8)


@dataclass(frozen=True, eq=False)
class SignedGraph:
    """An immutable signed graph that computes features of pairs from cached per-user sums.

    No feature reads the link from source to target, so a training link, an unsigned link and an unlinked pair
    are indistinguishable. The reverse link appears only in the `reverse*` features, which are 0 if
    `mask_reverse` is set. Per-user arrays end with an all-zero column, which `UNKNOWN` (-1) selects.

    If there are `seeds`, credibility flows from them along the current links, and the target's features leave
    out the users who get too little of it.
    """

    dyads: CSR
    mask_reverse: bool
    seeds: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))

    @classmethod
    def from_links(cls, links: Links, user_count: int, mask_reverse: bool) -> Self:
        return cls(build_dyad_matrix(links, user_count), mask_reverse)

    def add_links(self, links: Links, user_count: int) -> Self:
        """Return a graph in which `links` replace the old links of their pairs, but never erase a sign."""
        links = deduplicate_links(links.take(links.source != links.target), user_count)
        added, dyads = build_dyad_matrix(links, user_count), self.dyads.pad_rows(user_count)
        old = np.array(np.divmod(_lookup_codes(dyads, added.row_indices, added.indices), 4))
        new = np.array(np.divmod(added.data, 4))
        outgoing, incoming = np.where((new == 0) | ((new == _UNSIGNED) & (old > 0)), old, new)
        return replace(self, dyads=dyads.upsert(added.with_data(4 * outgoing + incoming)))

    def remove_links(self, removal: Removal) -> Self:
        """Return the graph of the remaining links, in the new codes."""
        rows, columns, codes = self.dyads.row_indices, self.dyads.indices, self.dyads.data
        codes = (codes & 12) * removal.keeps_links(rows, columns) + (codes & 3) * removal.keeps_links(
            columns, rows
        )
        dyads = self.dyads.with_data(codes).filter_entries(codes > 0)
        seeds = removal.new_user_codes[self.seeds[removal.kept_users[self.seeds]]]
        return replace(
            self, dyads=renumber_matrix(dyads, removal.kept_users, removal.new_user_codes), seeds=seeds
        )

    def to_links(self) -> Links:
        outgoing = self.dyads.filter_entries(self.dyads.data >= 4)
        return Links(outgoing.row_indices, outgoing.indices, (outgoing.data // 4).astype(np.int8) - 2)

    def with_seeds(self) -> Self:
        """Return a graph that discounts raters, with the best-endorsed 1% of the users as seeds."""
        negative, unsigned, positive = self._degrees[3:6, :-1]
        score = (unsigned + positive) * (
            1 - negative / (negative + unsigned + positive + 2)
        ) ** PENALTY_EXPONENT
        seeds = np.argsort(-score, kind="stable")[: max(len(score) // 100, _MIN_SEEDS)]
        return replace(self, seeds=np.sort(seeds[score[seeds] > 0]).astype(np.int32))

    @property
    def discounted_fraction(self) -> float:
        """The fraction of the links whose source is not credible."""
        given = self._degrees[:3].sum(0)
        return float(given[~self._is_credible].sum() / max(given.sum(), 1))

    def compute_counts(self, source: np.ndarray, target: np.ndarray) -> Features:
        """Count each user's links to third users and the triads by type, and flag the reverse link."""
        counts: Features = {}
        for end, graph, user, partner in self._get_ends(source, target):
            code = _lookup_codes(graph.dyads, user, partner)
            degrees = graph._degrees[:, user] - _HAS_DEGREE_TYPE[:, code]
            counts |= zip((f"{end}_{name}" for name in (*ARC_TYPES, "mutual")), degrees, strict=True)
            counts[f"{end}_neighbours"] = graph.dyads.count_entries(user) - (code > 0)
        # Discounted accounts act in groups, so their own links are predicted from all their triads.
        is_credible = self._is_credible[source]
        triads = sum_intersections(
            self._credible_graph.dyads, np.where(is_credible, source, -1), target, _TRIAD_TABLES
        )
        if not is_credible.all():
            triads += sum_intersections(self.dyads, np.where(is_credible, -1, source), target, _TRIAD_TABLES)
        counts |= zip(_TRIAD_NAMES, triads.T, strict=True)
        reverse = _INCOMING[_lookup_codes(self.dyads, source, target)] * (not self.mask_reverse)
        return counts | {
            "reverse": reverse > 0,
            "reverse_negative": reverse == _NEGATIVE,
            "reverse_positive": reverse == _POSITIVE,
        }

    def count_discounted(self, source: np.ndarray, target: np.ndarray) -> Features:
        """Count the target's links with third users that `compute_counts` leaves out."""
        stored, counted = (
            graph._degrees[:6, target] - _HAS_ARC[:, _lookup_codes(graph.dyads, target, source)]
            for graph in (self, self._credible_graph)
        )
        outgoing, incoming = (stored - counted).reshape(2, 3, -1).sum(1)
        return {"target_out_discounted": outgoing, "target_in_discounted": incoming}

    def compute_features(
        self, source: np.ndarray, target: np.ndarray, counts: Features | None = None
    ) -> Features:
        """Compute the log `counts`, their ratios, and the mean statistics of each type of neighbour."""
        counts = counts or self.compute_counts(source, target)
        features = dict(zip(counts, np.log1p(np.array(list(counts.values()), np.float32)), strict=True))
        for end, graph, user, partner in self._get_ends(source, target):
            for side in (f"{end}_out", f"{end}_in"):
                negative, unsigned, positive = (counts[f"{side}_{sign}"] for sign in SIGNS)
                total = negative + unsigned + positive
                features[side] = np.log1p(total)
                features[f"{side}_negative_share"] = _center_negative_share(negative, positive)
                features[f"{side}_mutual_share"] = counts[f"{end}_mutual"] / (total + 1)
            features[f"{end}_common_share"] = counts["common_neighbours"] / (counts[f"{end}_neighbours"] + 1)
            has_arc = _HAS_ARC[:, None, _lookup_codes(graph.dyads, user, partner)]
            sums = graph._neighbour_sums[..., user] - has_arc * graph._statistics[:, partner]
            means = sums / (graph._degrees[: len(ARC_TYPES), None, user] - has_arc + 1)
            names = (f"{end}_{arc}_{name}" for arc in ARC_TYPES for name in _STATISTICS)
            features |= zip(names, np.concatenate(means), strict=True)
        return features

    def to_state(self) -> State:
        return {
            "dyads": self.dyads.to_state(),
            "mask_reverse": self.mask_reverse,
            "seeds": to_tensor(self.seeds),
        }

    @classmethod
    def from_state(cls, state: State, user_count: int) -> Self:
        dyads = load_code_matrix(state["dyads"], (user_count, user_count), 15, "dyads")
        return cls(dyads, read_value(state, "mask_reverse", bool), read_indices(state, "seeds", user_count))

    def _get_ends(
        self, source: np.ndarray, target: np.ndarray
    ) -> list[tuple[str, "SignedGraph", np.ndarray, np.ndarray]]:
        """Return, for each end of the pairs, its name, the graph to read, its users and their partners."""
        return [("source", self, source, target), ("target", self._credible_graph, target, source)]

    @cached_property
    def _is_credible(self) -> np.ndarray:
        """[users + 1]. An unsigned link counts as an endorsement."""
        if not len(self.seeds):
            return np.ones(self.dyads.row_count + 1, bool)
        links = self.to_links()
        credibility, _ = compute_credibility(
            links.source, links.target, links.sign | 1, self.dyads.row_count, self.seeds
        )
        return np.append(credibility >= _MIN_CREDIBILITY, True)

    @property
    def _credible_graph(self) -> "SignedGraph":
        return self._filtered_graph if len(self.seeds) else self

    @cached_property
    def _filtered_graph(self) -> "SignedGraph":
        """Each row keeps its credible neighbours, and its own negative links to the others."""
        codes = self.dyads.data
        codes = np.where(self._is_credible[self.dyads.indices], codes, 4 * (codes // 4 == _NEGATIVE))
        return SignedGraph(self.dyads.with_data(codes).filter_entries(codes > 0), self.mask_reverse)

    @cached_property
    def _degrees(self) -> np.ndarray:
        """[arc types + 1, users + 1]: the number of links of each type, then of mutual links."""
        width = self.dyads.row_count + 1
        keys = self.dyads.data.astype(np.int64) * width + self.dyads.row_indices
        return _HAS_DEGREE_TYPE @ np.bincount(keys, minlength=16 * width).reshape(16, width)

    @cached_property
    def _statistics(self) -> np.ndarray:
        """[statistics, users + 1]. A third user's statistics do not involve the pair's own link."""
        shares = (_center_negative_share(self._degrees[arc], self._degrees[arc + 2]) for arc in (0, 3))
        return np.array([*shares, np.log1p(np.append(self.dyads.row_lengths, 0)) / 4])

    @cached_property
    def _neighbour_sums(self) -> np.ndarray:
        """[arc types, statistics, users + 1]: `_statistics` summed over each type of neighbour."""
        rows, sums = self.dyads.row_indices, np.empty((len(ARC_TYPES), *self._statistics.shape))
        for arc, has_arc in enumerate(_HAS_ARC > 0):
            mask = has_arc[self.dyads.data]
            users, neighbours = rows[mask], self.dyads.indices[mask]
            sums[arc] = [np.bincount(users, values[neighbours], len(values)) for values in self._statistics]
        return sums


def load_code_matrix(state: State, shape: tuple[int, int], max_code: int, name: str) -> CSR:
    """Load a matrix for `sum_intersections`, which needs sorted rows and values up to `max_code`."""
    matrix = CSR.from_state(state, shape, name, np.uint8)
    require_sorted(matrix.row_indices.astype(np.int64) << 32 | matrix.indices, name, unique=True)
    is_in_range = matrix.data.max(initial=0) <= max_code
    require_state(is_in_range, f"'{name}' has values outside [0, {max_code}]")
    return matrix


def renumber_matrix(matrix: CSR, kept_rows: np.ndarray, new_columns: np.ndarray) -> CSR:
    """Drop the rows outside the mask `kept_rows`, which must be empty, and map the column indices."""
    indptr = matrix.indptr[np.append(kept_rows, True)]
    return CSR(indptr, new_columns[matrix.indices], matrix.data)


def _lookup_codes(dyads: CSR, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    offsets, exists = dyads.find(source, target)
    codes = np.zeros(len(offsets), np.intp)
    codes[exists] = dyads.data[offsets[exists]]
    return codes


def _center_negative_share(negative: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Return the smoothed share of negative links minus the prior share, which is 0 without signs."""
    return (negative - _PRIOR_NEGATIVE_SHARE * (negative + positive)) / (negative + positive + 1)
