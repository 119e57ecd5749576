"""Attribute-weighted candidate probabilities for one actor, in the sampler and the forecasts."""

from typing import NamedTuple

import numpy as np

from srn_torch._utils.jit import inline
from srn_torch.growth.kernels.common import int64
from srn_torch.growth.kernels.graph import EdgeSet, Graph, get_neighbors
from srn_torch.growth.likelihood.attributes import OTHER
from srn_torch.growth.likelihood.formulas import compute_power_law, compute_saturation
from srn_torch.growth.likelihood.kernel_parameters import ArrivalLaw, KernelParameters, RatioParameters


class RatioBuffers(NamedTuple):
    """Scratch buffers for the current actor."""

    by_match: np.ndarray  # [attributes, categories + 1]: the ratio for a matching category, else 1.
    weight: np.ndarray  # By candidate.

    @classmethod
    def allocate(cls, graph: Graph, params: KernelParameters) -> "RatioBuffers":
        shape = np.maximum(params.actor_ratios.by_category.shape, params.item.ratios.by_category.shape)
        return cls(np.ones(shape), np.zeros(max(len(graph.users.is_closed), len(graph.items.is_closed))))


@inline
def compute_arrival_probability(arrival: ArrivalLaw, node_count: int) -> float:
    return compute_power_law(arrival.law, node_count) * compute_saturation(node_count, arrival.ceiling)


@inline
def reset_matches(ratio_buffers: RatioBuffers) -> None:
    for attribute in range(len(ratio_buffers.by_match)):
        for category in range(ratio_buffers.by_match.shape[1]):
            ratio_buffers.by_match[attribute, category] = 1.0


@inline
def find_matches(
    side: EdgeSet, params: RatioParameters, u: int, is_link: bool, ratio_buffers: RatioBuffers
) -> None:
    """Set the match ratios for the categories of `u` (a link) or of its items (a rating)."""
    reset_matches(ratio_buffers)
    chosen = get_neighbors(side.chosen, u)
    for attribute in range(len(params.by_match)):
        for slot in range(1 if is_link else len(chosen)):
            category = side.categories[u if is_link else chosen[slot], attribute]
            if category != OTHER:
                ratio_buffers.by_match[attribute, category] = params.by_match[attribute]


@inline
def compute_ratio(
    side: EdgeSet, params: RatioParameters, ratio_buffers: RatioBuffers, candidate: int
) -> float:
    ratio = 1.0
    for attribute in range(len(params.by_category)):
        category = side.categories[candidate, attribute]
        ratio *= params.by_category[attribute, category] * ratio_buffers.by_match[attribute, category]
    return ratio


@inline
def compute_pattern(users: EdgeSet, u: int, v: int) -> int:
    """Return a bit mask of the attributes that `u` and `v` share."""
    pattern = 0
    for attribute in range(users.categories.shape[1]):
        pattern |= (
            int64(users.categories[v, attribute] == users.categories[u, attribute] != OTHER) << attribute
        )
    return pattern


@inline
def compute_edge_weight(graph: Graph, params: RatioParameters, u: int, edge: int) -> float:
    """Return an edge's contribution to its candidate's weight. A rating's depends on the rater."""
    if len(params.by_rater) == 1:
        return 1.0
    return params.by_rater[compute_pattern(graph.users, u, int64(graph.items.edge_source[edge]))]


@inline
def weigh_candidates(
    graph: Graph,
    side: EdgeSet,
    edge_target: np.ndarray,
    params: RatioParameters,
    eps: float,
    u: int,
    ratio_buffers: RatioBuffers,
) -> float:
    """Fill `ratio_buffers.weight`, with 0 for closed candidates, and return its sum."""
    weight, total = ratio_buffers.weight[: side.count.candidates], 0.0
    for candidate in range(len(weight)):
        weight[candidate] = eps
    for edge in range(len(edge_target)):
        weight[edge_target[edge]] += compute_edge_weight(graph, params, u, edge)
    for candidate in range(len(weight)):
        weight[candidate] *= (
            0.0 if side.is_closed[candidate] else compute_ratio(side, params, ratio_buffers, candidate)
        )
        total += weight[candidate]
    return total
