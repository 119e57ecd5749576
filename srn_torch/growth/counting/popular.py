"""The counts of the popular pools, which depend only on degrees and take one pass in time order."""

import numpy as np

from srn_torch._utils.jit import flat_kernel
from srn_torch.growth.kernels.common import uint32
from srn_torch.growth.kernels.histories import Histories, History

SCAN_COST = 50  # One scan of all edges is used for a user with degree ** 2 > SCAN_COST * edges.


def count_popular(
    histories: Histories, row_index: np.ndarray, candidates: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the weight of each row's target, and the total and size of its popular pool.

    `row_index` is each action's row or -1. `candidates` is each row's node count, including a linking actor.
    """
    log, (weight, total) = histories.log, np.zeros((2, len(candidates)), np.int32)
    size, users = candidates.astype(np.int32), len(log.users)
    for is_link, (edge_source, candidate, action), chosen, count in (
        (True, log.get_arcs(), histories.out_links, users),
        (False, log.get_ratings(), histories.rated, len(log.items)),
    ):
        row = np.where(np.diff(action, prepend=-1) > 0, row_index[action], -1)  # Only a link's first arc.
        out_degree, in_degree = np.zeros(users, np.int32), np.zeros(count, np.int32)
        is_heavy = chosen.lengths.astype(float) ** 2 > SCAN_COST * len(candidate)
        _count_edges(
            edge_source, candidate, row, is_link, is_heavy, chosen, out_degree, in_degree, weight, total, size
        )
        for u in np.flatnonzero(is_heavy):
            edges = np.flatnonzero(edge_source == u)
            closed = _sum_closed_degrees(candidate, edges, count)
            total[row[edges][row[edges] >= 0]] -= closed[row[edges] >= 0]
    return {"popular_weight": weight, "popular_total": total, "popular_size": size}


def _sum_closed_degrees(candidate: np.ndarray, edges: np.ndarray, candidate_count: int) -> np.ndarray:
    """Return, just before each of one user's `edges`, the total in-degree of its earlier candidates."""
    closed_at = np.full(candidate_count, len(candidate))
    closed_at[candidate[edges]] = edges
    counted_from = np.maximum(closed_at[candidate], np.arange(len(candidate))) + 1
    return np.bincount(counted_from).cumsum()[edges]


@flat_kernel
def _count_edges(
    edge_source: np.ndarray,
    candidate: np.ndarray,
    row_index: np.ndarray,
    is_link: bool,
    is_heavy: np.ndarray,
    chosen: History,
    out_degree: np.ndarray,
    in_degree: np.ndarray,
    weight: np.ndarray,
    total: np.ndarray,
    size: np.ndarray,
) -> None:
    for edge in range(len(edge_source)):
        u, row = edge_source[edge], row_index[edge]
        if row >= 0:
            closed = in_degree[u] if is_link else 0
            for position in range(chosen.offsets[u], chosen.offsets[u] + out_degree[u] * (not is_heavy[u])):
                closed += in_degree[uint32(chosen.neighbor[uint32(position)])]
            weight[row], total[row] = in_degree[candidate[edge]], edge - closed
            size[row] -= out_degree[u] + is_link
        out_degree[u] += 1
        in_degree[candidate[edge]] += 1
