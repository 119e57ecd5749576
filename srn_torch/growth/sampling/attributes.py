"""Attribute-dependent draws: an actor, a popular candidate, and a new node's categories."""

import numpy as np
from numpy.random import Generator

from srn_torch._utils.jit import inline
from srn_torch.growth.kernels.common import int64
from srn_torch.growth.kernels.graph import EdgeSet, Graph
from srn_torch.growth.kernels.ratios import RatioBuffers, compute_edge_weight, compute_ratio, weigh_candidates
from srn_torch.growth.likelihood.attributes import OTHER
from srn_torch.growth.likelihood.kernel_parameters import RatioParameters
from srn_torch.growth.sampling.pools import draw_index, scan_weights

PSEUDO_COUNT = 50  # Smooths a category's observed share towards the fitted one.


@inline
def draw_weighted(
    graph: Graph,
    side: EdgeSet,
    edge_target: np.ndarray,
    params: RatioParameters,
    eps: float,
    u: int,
    ratio_buffers: RatioBuffers,
    rng: Generator,
) -> int:
    """Sample an open candidate by rejection, falling back to a full scan once that is cheaper."""
    candidates, max_ratio, max_edge_weight = side.count.candidates, 1.0, 0.0
    for attribute in range(len(params.by_category)):
        max_factor = 0.0
        for category in range(params.by_category.shape[1]):
            max_factor = max(
                max_factor,
                params.by_category[attribute, category] * ratio_buffers.by_match[attribute, category],
            )
        max_ratio *= max_factor
    for weight in params.by_rater:
        max_edge_weight = max(max_edge_weight, weight)

    for _ in range((len(edge_target) + candidates) // 8):
        if (
            rng.random() * (len(edge_target) * max_edge_weight + candidates * eps)
            < len(edge_target) * max_edge_weight
        ):
            edge = draw_index(len(edge_target), rng)
            candidate = int64(edge_target[edge])
            probability = compute_edge_weight(graph, params, u, edge) / max_edge_weight
        else:
            candidate, probability = draw_index(candidates, rng), 1.0
        probability *= compute_ratio(side, params, ratio_buffers, candidate) / max_ratio
        if not side.is_closed[candidate] and rng.random() < probability:
            return candidate

    threshold = rng.random() * weigh_candidates(graph, side, edge_target, params, eps, u, ratio_buffers)
    return scan_weights(ratio_buffers.weight[:candidates], threshold)


@inline
def draw_categories(
    side: EdgeSet, node: int, params: RatioParameters, ratio_buffers: RatioBuffers, rng: Generator
) -> None:
    """Sample each category by its fitted share times its match ratio.

    New nodes tend to match the actor, so a category that is ahead by chance would dominate. Its weight is
    therefore divided by the square of its excess over the fitted share.
    """
    for attribute in range(len(params.shares)):
        total_weight, category_counts, selected = 0.0, side.category_counts[attribute], int64(OTHER)
        for category in range(OTHER, len(category_counts) - 1):
            share = params.shares[attribute, category]
            if share > 0:
                excess = (category_counts[category] + share * PSEUDO_COUNT) / (share * (node + PSEUDO_COUNT))
                weight = share / (excess * excess) * ratio_buffers.by_match[attribute, category]
                total_weight += weight
                if rng.random() * total_weight < weight:
                    selected = category
        side.categories[node, attribute] = selected
        category_counts[selected] += 1
