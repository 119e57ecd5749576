"""Sampling from the social and similar pools, usually without materialising them.

The pool sizes are only compared with one uniform draw, so bounds often decide and counts can stop early.
Members are sampled by rejection, which needs neither a pool's size nor its total.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.random import Generator

from srn_torch._utils.jit import inline
from srn_torch.growth.kernels.common import create_counters, int64, uint32
from srn_torch.growth.kernels.graph import (
    AdjacencyLists,
    EdgeSet,
    Graph,
    Similarities,
    find_similar,
    get_neighbors,
)
from srn_torch.growth.kernels.ratios import compute_pattern
from srn_torch.growth.kernels.similarity import MIN_POOL_SIZE, select_top
from srn_torch.growth.kernels.votes import NO_NODE
from srn_torch.growth.likelihood.formulas import compute_pool_weights
from srn_torch.growth.likelihood.kernel_parameters import POPULAR, SIMILAR, SOCIAL, PoolParameters, Triple

MAX_CLOSING_TRIALS = 8  # After this many rejections, all friends of friends are scanned.

# As `inline`, but forced. A call copies every array descriptor of its named tuples, which costs more than
# the body of a helper that runs once per action.
force_inline = register_jitable(_nrt=False, error_model="numpy", forceinline=True)


class Stamps(NamedTuple):
    """A set of nodes that is cleared in O(1) by incrementing the stamp."""

    current: Any  # Its `stamp` marks the members.
    by_node: np.ndarray
    path_ends: np.ndarray  # Cumulative out-degrees of a group.

    @classmethod
    def allocate(cls, graph: Graph) -> "Stamps":
        users, items = len(graph.users.is_closed), len(graph.items.is_closed)
        return cls(create_counters("stamp"), np.zeros(max(users, items), np.int32), np.zeros(users, np.int64))


@inline
def draw_index(limit: int, rng: Generator) -> int:
    return int(rng.random() * limit)


@inline
def scan_weights(weight: np.ndarray, threshold: float) -> int:
    """Return the index of positive weight at which the running sum passes `threshold`."""
    selected = 0
    for index in range(len(weight)):
        if weight[index] > 0 and threshold >= 0:
            threshold, selected = threshold - weight[index], index
    return selected


@inline
def _compute_min_size(law: Triple, uniform: float) -> float:
    """Return the smallest x with `compute_power_law(law, x) < uniform`."""
    value_at_one, scale, exponent = law
    if value_at_one < uniform:
        return 1.0
    return 1 + scale * ((uniform / value_at_one) ** (1 / exponent) - 1) if exponent else math.inf


@force_inline
def draw_from_local_pools(
    graph: Graph,
    side: EdgeSet,
    params: PoolParameters,
    u: int,
    is_link: bool,
    open_count: int,
    similarities: Similarities,
    stamps: Stamps,
    rng: Generator,
) -> tuple[int, int]:
    """Return a member of the social or similar pool and that pool, or NO_NODE for the popular pool."""
    min_size = _compute_min_size(params.popularity_law, rng.random())
    prefers_social = rng.random() < params.split
    friends = get_neighbors(graph.users.chosen, u)
    paths = min(_count_paths(side.chosen, friends, stamps), open_count)
    max_similar = min(max(paths, MIN_POOL_SIZE), open_count) if is_link else open_count
    max_similar *= graph.items.chosen.length[u] > 0
    if paths + max_similar < min_size or not (paths if prefers_social else max_similar):
        return NO_NODE, POPULAR

    social, similar, group = _count_open(side, friends, u, is_link, min_size, stamps), 0, friends
    if not prefers_social or 0 < social < min_size:
        if social + (min(max(social, MIN_POOL_SIZE), max_similar) if is_link else max_similar) < min_size:
            return NO_NODE, POPULAR
        similar_user_count = find_similar(graph, u, is_link, similarities)
        if (
            is_link and min_size <= social < similar_user_count
        ):  # The social pool's size caps the similar pool's.
            social = _count_open(side, friends, u, is_link, float(similar_user_count), stamps)
        group = similarities.users[
            : select_top(
                similarities.users, similar_user_count, similarities.key, social if is_link else len(friends)
            )
        ]
        similar = len(group) if is_link else _count_paths(side.chosen, group, stamps)
        if not is_link and social + similar >= min_size:
            similar = _count_open(side, group, u, is_link, max(min_size - social, 1.0), stamps)

    _, to_social, to_similar = compute_pool_weights(
        social + similar >= min_size, prefers_social, social > 0, similar > 0
    )
    if to_similar and is_link:
        return _draw_similar_user(group, similarities.similarity, params.smoothing[SIMILAR], rng), SIMILAR
    if not (to_social or to_similar):
        return NO_NODE, POPULAR
    pool, group = (SOCIAL, friends) if to_social else (SIMILAR, group)
    if len(params.ratios.by_closing) > 1:
        return _draw_closing(side, u, params.ratios.by_closing, params.smoothing[SOCIAL], stamps, rng), SOCIAL
    return _draw_path(side, group, params.smoothing[pool], stamps, rng), pool


@inline
def _count_paths(chosen: AdjacencyLists, group: np.ndarray, stamps: Stamps) -> int:
    """Return the sum of the out-degrees of `group`."""
    paths = 0
    for slot in range(len(group)):
        paths += chosen.length[uint32(group[slot])]
        stamps.path_ends[slot] = paths
    return paths


@inline
def _mark(members: np.ndarray, stamps: Stamps) -> int:
    stamps.current.stamp += 1
    for member in members:
        stamps.by_node[uint32(member)] = stamps.current.stamp
    return stamps.current.stamp


@inline
def _count_open(side: EdgeSet, group: np.ndarray, u: int, is_link: bool, limit: float, stamps: Stamps) -> int:
    """Count the distinct open candidates that `group` has chosen, possibly stopping at `limit`."""
    stamp, size = _mark(get_neighbors(side.chosen, u), stamps), 0
    if is_link:
        stamps.by_node[u] = stamp
    for member in group:
        for candidate in get_neighbors(side.chosen, int64(member)):
            size += stamps.by_node[uint32(candidate)] != stamp
            stamps.by_node[uint32(candidate)] = stamp
        if size >= limit:
            break
    return size


@inline
def _draw_path(side: EdgeSet, group: np.ndarray, eps: float, stamps: Stamps, rng: Generator) -> int:
    """Sample an open candidate by `eps` plus its choosers in `group`, which stays marked."""
    paths, stamp = _count_paths(side.chosen, group, stamps), _mark(group, stamps)
    while True:
        path, member = draw_index(paths, rng), 0
        while stamps.path_ends[member] <= path:
            member += 1
        candidate = int64(get_neighbors(side.chosen, int64(group[member]))[path - stamps.path_ends[member]])
        if side.is_closed[candidate]:
            continue
        # Paths propose by weight. Accept with probability (weight + eps) / (weight * (1 + eps)).
        excess, weight = rng.random() * (1 + eps) - 1, 0
        if excess > 0:
            for edge_source in get_neighbors(side.choosers, candidate):
                weight += stamps.by_node[uint32(edge_source)] == stamp
        if excess * weight < eps:
            return candidate


@inline
def _draw_closing(
    users: EdgeSet, u: int, ratios: np.ndarray, eps: float, stamps: Stamps, rng: Generator
) -> int:
    """As `_draw_path` for `u`'s friends, weighted by the ratio for the categories shared with `u`."""
    friends, max_ratio = get_neighbors(users.chosen, u), 0.0
    for ratio in ratios:
        max_ratio = max(max_ratio, ratio)
    for _ in range(MAX_CLOSING_TRIALS):
        selected = _draw_path(users, friends, eps, stamps, rng)
        if rng.random() * max_ratio < ratios[compute_pattern(users, u, selected)]:
            return selected
    stamp, total_weight = _mark(friends, stamps), 0.0
    for friend in friends:
        for v in get_neighbors(users.chosen, int64(friend)):
            if not users.is_closed[v]:
                # Weighted reservoir sampling. The first path to a user adds `eps`.
                weight = (1 + eps * (stamps.by_node[v] != stamp)) * ratios[
                    compute_pattern(users, u, int64(v))
                ]
                stamps.by_node[v], total_weight = stamp, total_weight + weight
                if rng.random() * total_weight < weight:
                    selected = int64(v)
    return selected


@inline
def _draw_similar_user(users: np.ndarray, similarity: np.ndarray, eps: float, rng: Generator) -> int:
    total_weight, selected = 0.0, NO_NODE
    for v in users:
        total_weight += similarity[v] + eps
        if rng.random() * total_weight < similarity[v] + eps:
            selected = int64(v)
    return selected
