"""The network at one time step, for the kernels that run forward in time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from srn_torch._utils.jit import inline
from srn_torch.callback import Callback
from srn_torch.growth.actions import LINK, ActionLog
from srn_torch.growth.kernels.common import create_counters, inline_view, int64, uint32
from srn_torch.growth.kernels.similarity import (
    MOMENT_COUNT,
    add_co_rating,
    compute_cosine,
    compute_pearson,
    compute_rank_key,
    has_positive_covariance,
)
from srn_torch.growth.likelihood.attributes import OTHER, Attribute

BYTES_PER_ACTION = 120
BATCH_SIZE = 10_000  # Actions per progress report.


class AdjacencyLists(NamedTuple):
    """A dynamic array per node. A full one is moved to the end of the buffer with doubled capacity."""

    offsets: np.ndarray  # [nodes + 1]. The last is the start of the buffer's free space.
    length: np.ndarray
    neighbor: np.ndarray
    edge_data: np.ndarray  # A rating's level, or a link's action index.

    @classmethod
    def allocate(cls, nodes: int, capacity: int) -> "AdjacencyLists":
        # Untouched pages use no physical memory.
        return cls(
            np.zeros(nodes + 1, np.int64), np.zeros(nodes, np.int32), *np.zeros((2, 4 * capacity), np.int32)
        )


class EdgeSet(NamedTuple):
    """The edges from users to candidates: links to users, or ratings of items."""

    chosen: AdjacencyLists  # user -> candidates
    choosers: AdjacencyLists  # candidate -> users
    edge_target: np.ndarray  # By edge.
    edge_source: np.ndarray
    count: Any  # The numbers of `candidates` and of `edges`.
    is_closed: np.ndarray  # By candidate, for the current actor.
    categories: np.ndarray  # [candidates, attributes]
    category_counts: np.ndarray  # [attributes, categories + 1], including the nodes of `log` not yet applied.

    @classmethod
    def allocate(
        cls,
        users: int,
        candidates: int,
        capacity: int,
        known_categories: np.ndarray,
        attributes: Sequence[Attribute],
    ) -> "EdgeSet":
        lists = AdjacencyLists.allocate(users, capacity), AdjacencyLists.allocate(candidates, capacity)
        count = create_counters("candidates", "edges")
        edge_target, edge_source = np.zeros((2, capacity), np.int32)
        categories = np.pad(
            known_categories, ((0, candidates - len(known_categories)), (0, 0)), constant_values=OTHER
        )
        category_counts = np.zeros(
            (len(attributes), max((len(attribute.categories) for attribute in attributes), default=0) + 1)
        )
        np.add.at(category_counts, (np.arange(len(attributes)), known_categories), 1)
        return cls(
            *lists,
            edge_target,
            edge_source,
            count,
            np.zeros(candidates, bool),
            np.ascontiguousarray(categories),
            category_counts,
        )


class Graph(NamedTuple):
    actor: np.ndarray  # The log's columns, padded for the actions to be sampled.
    target: np.ndarray
    level: np.ndarray
    sign: np.ndarray
    activity: np.ndarray  # Each action's actor; if undirected, a link's two ends or the rater twice.
    users: EdgeSet
    items: EdgeSet
    undirected: bool
    keep_repeats: bool

    @classmethod
    def allocate(cls, log: ActionLog, extra_actions: int = 0) -> "Graph":
        """Return an empty graph with capacity for `log`, `extra_actions` and one unknown user."""
        users, items = len(log.users) + 2 * extra_actions + 1, len(log.items) + extra_actions + 1
        links = int(log.is_link.sum())
        actor, target, level = (
            np.pad(column, (0, extra_actions)) for column in (log.actor, log.target, log.level)
        )
        return cls(
            actor,
            target,
            level,
            sign=np.pad(log.sign, (0, extra_actions)),
            activity=np.zeros(len(actor) * (1 + log.undirected), np.int32),
            users=EdgeSet.allocate(
                users,
                users,
                (links + extra_actions) * (1 + log.undirected),
                log.user_categories,
                log.attributes.users,
            ),
            items=EdgeSet.allocate(
                users, items, len(log) - links + extra_actions, log.item_categories, log.attributes.items
            ),
            undirected=bool(log.undirected),
            keep_repeats=bool(log.keep_repeats),
        )


class Similarities(NamedTuple):
    """Scratch buffers for one user's similarities."""

    values: np.ndarray  # The rating levels minus the lowest.
    moments: np.ndarray
    similarity: np.ndarray
    key: np.ndarray
    users: np.ndarray

    @classmethod
    def allocate(cls, graph: Graph, levels: np.ndarray) -> "Similarities":
        users = len(graph.users.is_closed)
        arrays = np.zeros((users, MOMENT_COUNT)), np.zeros(users), np.zeros(users, np.int64)
        return cls(levels - levels[0], *arrays, np.zeros(users + 1, np.int32))


def iter_batches(first: int, last: int, callback: Callback) -> Iterator[tuple[int, int]]:
    """Yield ranges of actions. Returning to Python between them allows progress reports and interrupts."""
    for start in range(first, last, BATCH_SIZE):
        end = min(start + BATCH_SIZE, last)
        yield start, end
        callback.progress(end - first, last - first)


@inline_view
def get_neighbors(lists: AdjacencyLists, node: int) -> np.ndarray:
    return lists.neighbor[lists.offsets[node] : lists.offsets[node] + lists.length[node]]


@inline_view
def get_edge_data(lists: AdjacencyLists, node: int) -> np.ndarray:
    return lists.edge_data[lists.offsets[node] : lists.offsets[node] + lists.length[node]]


@inline
def append_neighbor(lists: AdjacencyLists, node: int, neighbor: int, edge_data: int) -> None:
    length = lists.length[node]
    if length & (length - 1) == 0:  # 0, or a power of two: the list is full.
        old, new = lists.offsets[node], lists.offsets[-1]
        for slot in range(length):
            lists.neighbor[new + slot] = lists.neighbor[old + slot]
            lists.edge_data[new + slot] = lists.edge_data[old + slot]
        lists.offsets[node], lists.offsets[-1] = new, new + max(2 * length, 1)
    lists.neighbor[lists.offsets[node] + length] = neighbor
    lists.edge_data[lists.offsets[node] + length] = edge_data
    lists.length[node] = length + 1


@inline
def _connect(side: EdgeSet, user: int, candidate: int, edge_data: int) -> None:
    append_neighbor(side.chosen, user, candidate, edge_data)
    append_neighbor(side.choosers, candidate, user, edge_data)
    side.edge_target[side.count.edges], side.edge_source[side.count.edges] = candidate, user
    side.count.candidates = max(side.count.candidates, candidate + 1)
    side.count.edges += 1


@inline
def is_repeat(graph: Graph, u: int, target: int) -> bool:
    """Return whether a link from `u` to `target` would repeat an applied one."""
    if graph.keep_repeats:
        for neighbor in get_neighbors(graph.users.chosen, u):
            if neighbor == target:
                return True
    return False


@inline
def apply_action(graph: Graph, action: int) -> None:
    u, target, level = (int64(graph.actor[action]), int64(graph.target[action]), int64(graph.level[action]))
    graph.users.count.candidates = max(graph.users.count.candidates, u + 1)
    graph.activity[action * (1 + graph.undirected)] = u
    if graph.undirected:
        graph.activity[2 * action + 1] = target if level == LINK else u
    if level != LINK:
        _connect(graph.items, u, target, level)
        return
    if is_repeat(graph, u, target):
        return
    _connect(graph.users, u, target, action)
    if graph.undirected:
        _connect(graph.users, target, u, action)


@inline
def close_candidates(side: EdgeSet, u: int, is_link: bool) -> tuple[int, int]:
    """Mask what `u` cannot choose, until `reopen_candidates`. Return the popular pool's size and total."""
    size, total = side.count.candidates - side.chosen.length[u], side.count.edges
    for candidate in get_neighbors(side.chosen, u):
        side.is_closed[uint32(candidate)] = True
        total -= side.choosers.length[uint32(candidate)]
    if is_link and u < side.count.candidates:
        side.is_closed[u] = True
        size, total = size - 1, total - side.choosers.length[u]
    return size, total


@inline
def reopen_candidates(side: EdgeSet, u: int) -> None:
    for candidate in get_neighbors(side.chosen, u):
        side.is_closed[uint32(candidate)] = False
    if u < side.count.candidates:
        side.is_closed[u] = False


@inline
def find_similar(graph: Graph, u: int, open_only: bool, similarities: Similarities) -> int:
    """Write the users similar to `u` to the front of `similarities.users`, and return their number."""
    rated, raters, moments = graph.items.chosen, graph.items.choosers, similarities.moments
    overlap_count = int64(0)
    for position in range(rated.offsets[u], rated.offsets[u] + rated.length[u]):
        x = similarities.values[rated.edge_data[position]]
        co_raters = get_neighbors(raters, int64(rated.neighbor[position]))
        levels = get_edge_data(raters, int64(rated.neighbor[position]))
        for slot in range(len(co_raters)):
            v = uint32(co_raters[slot])
            similarities.users[uint32(overlap_count)] = v
            overlap_count += moments[v, 0] == 0
            add_co_rating(moments, v, x, similarities.values[uint32(levels[slot])])

    # Most users have no positive covariance, so a branchless filter is faster than a conditional.
    positive_count = int64(0)
    for user in similarities.users[:overlap_count]:
        v = uint32(user)
        may_be_similar = (len(similarities.values) == 1) | has_positive_covariance(moments, v)
        similarities.users[uint32(positive_count)] = v
        positive_count += may_be_similar
        for moment in range(MOMENT_COUNT):
            moments[v, moment] *= may_be_similar

    similar_count = int64(0)
    for user in similarities.users[:positive_count]:
        v = uint32(user)
        if len(similarities.values) == 1:
            similarities.similarity[v] = compute_cosine(
                moments[v, 0], int64(rated.length[u]), int64(rated.length[v])
            )
        else:
            similarities.similarity[v] = compute_pearson(moments, v)
        similarities.key[v] = compute_rank_key(similarities.similarity[v], moments[v, 0])
        similarities.users[uint32(similar_count)] = v
        similar_count += (similarities.key[v] > 0) & (v != u) & (not (open_only & graph.users.is_closed[v]))
        for moment in range(MOMENT_COUNT):
            moments[v, moment] = 0.0
    return similar_count
