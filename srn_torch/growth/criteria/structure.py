"""Criteria on degrees and paths (the paper's sections 5.1.2 and 5.1.5), reciprocity and assortativity."""

import numpy as np
import pandas as pd
from scipy import optimize, special

from srn_torch._utils.jit import kernel
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.kernels.common import uint32
from srn_torch.growth.likelihood.attributes import OTHER

MAX_DISTANCE = 7
MIN_TAIL_FRACTION = 0.05  # A cut-off keeps at least this fraction of the degrees, for a stable exponent.


def count_degrees(log: ActionLog) -> dict[str, np.ndarray]:
    """Return the positive out-degrees, ratings per user and ratings per item of the final network."""
    nodes = {
        "out_degree": log.get_arcs()[0],
        "ratings_per_user": log.actor[~log.is_link],
        "ratings_per_item": log.target[~log.is_link],
    }
    degrees = {name: np.bincount(codes) for name, codes in nodes.items()}
    return {name: counts[counts > 0] for name, counts in degrees.items()}


def fit_power_law_exponent(values: np.ndarray, cutoff: int = 1) -> float:
    """Return the maximum-likelihood exponent of a discrete power law for the values of at least `cutoff`."""
    tail = values[values >= cutoff]
    if not (tail > cutoff).any():
        return np.nan
    mean_log = np.log(tail).mean()
    best = optimize.minimize_scalar(
        lambda exponent: exponent * mean_log + np.log(special.zeta(exponent, cutoff)), bounds=(1.0001, 30)
    )
    return float(best.x)


def select_power_law_cutoff(values: np.ndarray) -> int:
    """Return the cut-off that minimises the Kolmogorov-Smirnov distance of the tail from its power law."""
    distinct, counts = np.unique(values, return_counts=True)
    survival = counts[::-1].cumsum()[::-1]

    def compute_ks_distance(index: int) -> float:
        fitted = special.zeta(fit_power_law_exponent(values, distinct[index]), distinct[index:])
        return float(np.abs(fitted / fitted[0] - survival[index:] / survival[index]).max())

    allowed = np.flatnonzero(survival[:-1] >= MIN_TAIL_FRACTION * len(values))
    return int(distinct[min(allowed.tolist(), key=compute_ks_distance)]) if len(allowed) else 1


def estimate_effective_diameter(log: ActionLog, sources: int = 512, seed: int = 0) -> float:
    """Return the interpolated 90th percentile of finite undirected distances from `sources` random users."""
    source, target, _ = log.get_arcs()
    if not len(source):
        return np.nan
    endpoints, linked_users = pd.factorize(np.r_[source, target])
    arcs = np.sort(endpoints << 32 | np.roll(endpoints, len(source)))
    neighbors, offsets = arcs & (2**32 - 1), np.searchsorted(arcs, np.arange(len(linked_users)) << 32)
    roots = np.random.default_rng(seed).permutation(len(linked_users))[:sources]
    pairs = np.zeros(len(linked_users) + 1)  # By distance.
    # Bit-parallel breadth-first search from 64 sources is 50 times as fast as scipy's.
    for batch in np.array_split(roots, -(-len(roots) // 64)):
        frontier = np.zeros(len(linked_users), np.uint64)
        frontier[batch] = np.uint64(1) << np.arange(len(batch), dtype=np.uint64)
        unseen, distance = ~frontier, 0
        while frontier.any():
            frontier = np.bitwise_or.reduceat(frontier.take(neighbors), offsets) & unseen
            unseen ^= frontier
            distance += 1
            pairs[distance] += np.bitwise_count(frontier).sum()
    cumulative = np.trim_zeros(pairs, "b").cumsum()
    return float(np.interp(0.9 * cumulative[-1], cumulative, np.arange(len(cumulative))))


def compute_link_distances(log: ActionLog) -> np.ndarray:
    """Return each scored link's directed distance just before it, capped at `MAX_DISTANCE`."""
    source, target, action = log.get_arcs()
    users = len(log.users)
    # Node `users + v` lists the arcs into v.
    capacity = np.bincount(np.r_[source, target + users], minlength=2 * users)
    is_query = (action >= log.start) & (np.diff(action, prepend=-1) > 0)
    offsets = capacity.cumsum() - capacity
    return _compute_incremental_distances(source, target + np.int32(users), is_query, offsets, users)[
        is_query
    ]


def compute_reciprocity(log: ActionLog) -> float:
    """Return the fraction of scored links whose reverse is in the final network; NaN if undirected."""
    source, target, action = log.get_arcs()
    scored = action >= log.start
    if log.undirected or not scored.any():
        return np.nan
    pairs, reverse = source.astype(np.int64) << 32 | target, target.astype(np.int64) << 32 | source
    return float(pd.Index(reverse[scored]).isin(pairs).mean())


def compute_assortativity(log: ActionLog, column: int) -> tuple[float, float]:
    """Return the within-category fraction of scored links and Newman's coefficient, for one attribute."""
    source, target, action = log.get_arcs()
    endpoints = log.user_categories[np.array([source, target])[:, action >= log.start], column]
    endpoints = endpoints[:, (endpoints != OTHER).all(axis=0)]
    if not endpoints.size:
        return np.nan, np.nan
    sent, received = (np.bincount(codes, minlength=endpoints.max() + 1) / len(codes) for codes in endpoints)
    inside, expected = float(np.mean(endpoints[0] == endpoints[1])), float(sent @ received)
    return inside, (inside - expected) / (1 - expected) if expected < 1 else np.nan


@kernel
def _compute_incremental_distances(
    tails: np.ndarray, heads: np.ndarray, is_query: np.ndarray, offsets: np.ndarray, users: int
) -> np.ndarray:
    """Insert the arcs in order. Before each query arc, run a bidirectional breadth-first search."""
    distances = np.full(len(tails), MAX_DISTANCE, np.int8)
    neighbors, end = np.empty(2 * len(tails), np.int32), offsets.copy()
    visited_at, queue = np.full(2 * users, -1, np.int32), np.empty((2, users + 1), np.int32)
    low, high, cost = np.zeros(2, np.int64), np.zeros(2, np.int64), np.zeros(2, np.int64)
    for arc in range(len(tails)):
        for side in range(2):
            node = heads[arc] if side else tails[arc]
            queue[side, 0], visited_at[node] = node, arc
            low[side], high[side], cost[side] = 0, 1, end[node] - offsets[node]
        depth, is_connected = 0, False
        while is_query[arc] and not is_connected and depth < MAX_DISTANCE - 1 and cost[0] and cost[1]:
            side = 1 if cost[1] < cost[0] else 0
            side_offset = -users if side else users
            size, next_cost = high[side], 0
            depth += 1
            for index in range(low[side], high[side]):
                reached = neighbors[offsets[queue[side, index]] : end[queue[side, index]]]
                for node in reached:
                    is_connected |= visited_at[uint32(node + side_offset)] == arc
                if is_connected:
                    distances[arc] = depth
                    break
                for node in reached:
                    is_new = visited_at[uint32(node)] != arc
                    queue[side, uint32(size)], visited_at[uint32(node)] = node, arc
                    size += is_new
                    next_cost += is_new * (end[uint32(node)] - offsets[uint32(node)])
            low[side], high[side], cost[side] = high[side], size, next_cost
        neighbors[end[tails[arc]]], neighbors[end[heads[arc]]] = heads[arc] - users, tails[arc] + users
        end[tails[arc]] += 1
        end[heads[arc]] += 1
    return distances
