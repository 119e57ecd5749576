"""The latent pool's weights, for the sampler and the forecasts."""

import numpy as np

from srn_torch._utils.jit import inline
from srn_torch.growth.likelihood.kernel_parameters import LatentNodes


@inline
def compute_affinity(nodes: LatentNodes, user_row: int, candidate: int) -> float:
    """Return the class ratio of a user, given by its `class_row`, for `candidate`."""
    row, class_count = nodes.class_row[candidate], nodes.memberships.shape[1]
    if row < class_count:
        return nodes.affinity[user_row, row]
    affinity = 0.0
    for column in range(class_count):
        affinity += nodes.affinity[user_row, column] * nodes.memberships[row, column]
    return affinity


@inline
def weigh_latent_pool(nodes: LatentNodes, user_row: int, is_closed: np.ndarray, weight: np.ndarray) -> float:
    """Fill `weight` by candidate, with 0 for the closed ones, and return its sum."""
    total = 0.0
    for candidate in range(len(weight)):
        affinity = 0.0 if is_closed[candidate] else compute_affinity(nodes, user_row, candidate)
        weight[candidate] = nodes.fitness[candidate] * affinity
        total += weight[candidate]
    return total
