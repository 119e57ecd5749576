"""The inputs of the temporal heads. The prefix of a feature's name is its attribution group in `reasons`."""

from functools import cache
from itertools import product

import numpy as np

from srn_torch.features.temporal import state as state_index
from srn_torch.features.temporal.graph import QueryBatch, TemporalGraph
from srn_torch.features.temporal.time_scale import HALF_LIFE_COUNT

ENDPOINTS, DIRECTIONS, SIGNS = ("source", "target"), ("out", "in"), ("negative", "positive")
EDGE_TYPES = tuple(map("_".join, product(DIRECTIONS, SIGNS)))
_DECAYS = (*(f"recent_{index}" for index in range(HALF_LIFE_COUNT - 1)), "long_term", "total")
_PROFILE = ("out_negative_rate", "in_negative_rate", "log_degree", "net_score", "out_bias", "in_bias")
_MEANS = {
    "negative_rate": state_index.NEGATIVE,
    "weight": state_index.WEIGHT,
    "residual": state_index.RESIDUAL,
    "score": state_index.NEIGHBOUR_SCORE,
}
_PSEUDO_COUNTS = np.array([0.5, 0.5, 1, 1], np.float32)  # Shrink each of `_MEANS` towards 0.


@cache
def get_feature_names(has_ratings: bool) -> tuple[str, ...]:
    """Return the column names of `compute_features`."""
    blocks = [
        (ENDPOINTS, DIRECTIONS, _DECAYS, SIGNS),
        (ENDPOINTS, DIRECTIONS, _DECAYS, tuple(_MEANS)),
        (ENDPOINTS, DIRECTIONS, ("recent",), ("last_weight", "last_negative")),
        (ENDPOINTS, ("activity",), DIRECTIONS, ("any", "idle", "age")),
        (ENDPOINTS, ("neighbours",)),
        (ENDPOINTS, ("neighbours",), EDGE_TYPES, (*_PROFILE, "mutual")),
        (ENDPOINTS, ("status",)),
        (("repeat", "reverse"), ("weight", *SIGNS, "negative_age", "positive_age")),
        (("triad",), EDGE_TYPES, EDGE_TYPES),
        (("common_neighbours",),),
        (("triad_fraction",), EDGE_TYPES, EDGE_TYPES),
        (("network_negative_rate", "staleness"),),
    ]
    if has_ratings:
        blocks.append((("rating",), (*ENDPOINTS, "overlap", "overlap_fraction", "agreement", "distance")))
    return tuple("_".join(parts) for block in blocks for parts in product(*block))


def compute_features(batch: QueryBatch, graph: TemporalGraph) -> np.ndarray:
    """Return float32 [pairs, features], with all sums decayed to the time of each pair's link."""
    state, time, gap = batch.links, batch.time[:, None, None], graph.time_scale.mean_gap
    active = state.activity[..., state_index.LAST_COUNT] > 0
    time_since_last_link, age = (
        (time - state.activity[..., column]) * active / gap
        for column in (state_index.LAST_TIME, state_index.FIRST_TIME)
    )
    rates = np.append(gap / graph.time_scale.half_lives, 0.0)
    sums = state.sums * np.exp2(-time_since_last_link[..., None] * rates, dtype=np.float32)[..., None]
    counts = sums[..., [state_index.NEGATIVE, state_index.POSITIVE]]
    means = sums[..., list(_MEANS.values())] / (counts[..., :1] + counts[..., 1:] + _PSEUDO_COUNTS)
    last = state.activity[..., state_index.LAST_WEIGHT] / state.activity[..., state_index.LAST_COUNT].clip(1)
    neighbours, triads = (
        state.neighbours[:, : state_index.NETWORK],
        state.triads[:, : state_index.COMMON_NEIGHBOURS],
    )
    weight, elapsed = get_previous_links(batch, graph)
    elapsed = np.log1p(10 * elapsed / gap)
    by_endpoint = [
        np.log1p(counts),
        means,
        np.stack([last, last < 0], -1),
        np.stack([active, np.log1p(10 * time_since_last_link), np.log1p(age)], -1),
        np.log1p(state.degree),
        neighbours[..., : state_index.NEIGHBOUR_COUNT]
        / (neighbours[..., state_index.NEIGHBOUR_COUNT, None] + 0.5),
        compute_status(state.sums),
    ]
    blocks = [
        *(block[:, : state_index.NETWORK] for block in by_endpoint),
        np.stack([weight, weight < 0, weight > 0, elapsed * (weight < 0), elapsed * (weight > 0)], -1),
        np.log1p(state.triads),
        triads / (triads.sum(1, keepdims=True) + 1),
        means[:, state_index.NETWORK, state_index.OUT, state_index.SLOWEST_DECAY, 0],
        np.log1p(time_since_last_link[:, state_index.NETWORK, state_index.OUT]),
    ]
    if batch.ratings is not None:
        source_items, target_items, common, products, distances = batch.ratings.T
        overlap = np.sqrt(common / np.sqrt((source_items + 1) * (target_items + 1)))
        item_counts = np.log1p(batch.ratings[:, : state_index.COMMON_ITEMS + 1])
        blocks += [item_counts, overlap, products / np.sqrt(common + 1), distances / (common + 1)]
    columns = [block.reshape(len(time), np.prod(block.shape[1:], dtype=int)) for block in blocks]
    return np.concatenate(columns, axis=1, dtype=np.float32)


def compute_status(sums: np.ndarray) -> np.ndarray:
    """Return the smoothed mean residual of received links, from `sums` [..., directions, decays, sums]."""
    received = sums[..., state_index.IN, state_index.NO_DECAY, :]
    count = received[..., state_index.NEGATIVE] + received[..., state_index.POSITIVE]
    return 2 * np.arcsinh(3 * received[..., state_index.RESIDUAL] / (count + 3))


def get_previous_links(batch: QueryBatch, graph: TemporalGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight and age of each pair's latest link and reverse link, as [pairs, 2]. 0 if absent."""
    index, links = batch.links.previous - 1, graph.links.events
    weight, age, exists = np.zeros(index.shape, np.float32), np.zeros(index.shape), index >= 0
    weight[exists], age[exists] = (
        links.value[index[exists]],
        batch.time[exists.nonzero()[0]] - links.time[index[exists]],
    )
    return weight, age
