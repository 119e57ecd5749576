"""The undecayed counts that reasons quote, which users can verify in their own data."""

from itertools import product

import numpy as np

from srn_torch.data.deduplicate import encode_pairs
from srn_torch.features.temporal import state as ix
from srn_torch.features.temporal.features import (
    DIRECTIONS,
    EDGE_TYPES,
    ENDPOINTS,
    compute_status,
    get_previous_links,
)
from srn_torch.features.temporal.graph import QueryBatch, QueryTimes, TemporalGraph
from srn_torch.models.signs.reasons import ReasonCounts


def compute_counts(
    graph: TemporalGraph, source: np.ndarray, target: np.ndarray, times: QueryTimes
) -> ReasonCounts:
    """Return the counts of each pair at its cutoff."""
    values = graph.collect(source, target, times, lambda batch: _read_counts(batch, graph))
    duration, period = graph.time_scale.get_recent_window()
    links, stop = graph.links.events, graph.links.count_before(times.cutoff)
    start = np.minimum(graph.links.count_before(times.time - duration), stop)
    window, width = slice(start.min(initial=len(links.time)), stop.max(initial=0)), len(links.time) + 1
    for (direction, users), (name, sign) in product(
        zip(DIRECTIONS, links[:2], strict=True), (("negative", -1), ("positive", 1))
    ):
        rows = window.start + np.flatnonzero(np.sign(links.value[window]) == sign)
        keys = np.sort(encode_pairs(users[rows], rows, width))
        for endpoint, user in zip(ENDPOINTS, (source, target), strict=True):
            low, high = (np.searchsorted(keys, encode_pairs(user, row, width)) for row in (start, stop))
            values[f"{endpoint}_{direction}_recent_{name}"] = high - low
    return ReasonCounts(values, period, graph.time_scale.format_duration)


def _read_counts(batch: QueryBatch, graph: TemporalGraph) -> dict[str, np.ndarray]:
    state, values = batch.links, dict[str, np.ndarray]()
    active, signs = state.activity[..., ix.LAST_COUNT] > 0, state.sums[..., [ix.NEGATIVE, ix.POSITIVE]]
    age = batch.time - np.where(active, state.activity[..., ix.FIRST_TIME], np.inf).min(-1).T
    idle = batch.time - np.where(active, state.activity[..., ix.LAST_TIME], -np.inf).max(-1).T
    for index, endpoint in enumerate(ENDPOINTS):
        totals = state.counts[:, index, :, : ix.DISCOUNTED].reshape(-1, len(EDGE_TYPES)).T
        values |= {f"{endpoint}_{name}": total for name, total in zip(EDGE_TYPES, totals, strict=True)}
        for direction, counts in zip(DIRECTIONS, state.counts[:, index].swapaxes(0, 1), strict=True):
            values[f"{endpoint}_{direction}_discounted"] = counts[:, ix.DISCOUNTED]
        values[f"{endpoint}_neighbours"] = state.degree[:, index]
        values[f"{endpoint}_age"], values[f"{endpoint}_idle"] = age[index], idle[index]
    weight, elapsed = get_previous_links(batch, graph)
    for index, link in enumerate(("repeat", "reverse")):
        values[link], values[f"{link}_age"] = state.previous[:, index] > 0, elapsed[:, index]
        values[f"{link}_negative"], values[f"{link}_positive"] = weight[:, index] < 0, weight[:, index] > 0
    triads = [f"triad_{first}_{second}" for first, second in product(EDGE_TYPES, EDGE_TYPES)]
    values |= zip([*triads, "common_neighbours"], state.triads.T, strict=True)
    status, (negative, positive) = (
        compute_status(state.sums),
        signs[:, ix.NETWORK, ix.OUT, ix.SLOWEST_DECAY].T,
    )
    values |= {
        "neighbours_truncated": state.degree[:, : ix.NETWORK].min(1) > ix.MAX_COMMON_CANDIDATES,
        "status_gap": status[:, ix.TARGET] - status[:, ix.SOURCE],
        "staleness": idle[ix.NETWORK],
        "network_negative_share": negative / (negative + positive).clip(1e-9),
    }
    if batch.ratings is not None:
        values["rating_overlap"] = batch.ratings[:, ix.COMMON_ITEMS]
        values["items_truncated"] = batch.ratings[:, : ix.COMMON_ITEMS].min(1) > ix.MAX_COMMON_CANDIDATES
    return values
