"""The draws that latent values add: an actor, a candidate, a rating level, a sign, a new node's class."""

import math

import numpy as np
from numpy.random import Generator

from srn_torch._utils.jit import inline
from srn_torch.growth.kernels.common import int64
from srn_torch.growth.kernels.graph import Graph, get_edge_data, get_neighbors
from srn_torch.growth.kernels.latent import compute_affinity, weigh_latent_pool
from srn_torch.growth.kernels.votes import NO_NODE, find_reverse_link
from srn_torch.growth.likelihood.kernel_parameters import MAX_PATH_RATERS, LatentNodes, encode_sign_context
from srn_torch.growth.sampling.pools import scan_weights

inline(encode_sign_context)  # Registered here so that loading a model does not import numba.


@inline
def draw_by_fitness(sums: np.ndarray, node_count: int, rng: Generator) -> int:
    """Sample one of the first `node_count` nodes by bisecting the prefix `sums` of their fitness."""
    threshold, low, high = rng.random() * sums[node_count], 0, node_count - 1
    while low < high:
        middle = (low + high) >> 1
        if sums[middle + 1] <= threshold:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def draw_from_latent_pool(
    nodes: LatentNodes, user_row: int, is_closed: np.ndarray, weight: np.ndarray, rng: Generator
) -> int:
    """Sample an open candidate by rejection, else by a scan. `weight` is scratch space, by candidate."""
    max_affinity = 0.0
    for column in range(nodes.affinity.shape[1]):
        max_affinity = max(max_affinity, nodes.affinity[user_row, column])
    for _ in range(len(weight) // 4):
        candidate = draw_by_fitness(nodes.fitness_sums, len(weight), rng)
        if not is_closed[candidate] and rng.random() * max_affinity < compute_affinity(
            nodes, user_row, candidate
        ):
            return candidate
    return scan_weights(weight, rng.random() * weigh_latent_pool(nodes, user_row, is_closed, weight))


@inline
def draw_class(nodes: LatentNodes, user_row: int, node: int, rng: Generator) -> None:
    """Sample the class of a new `node` by its prior times its ratio for the user who chose it."""
    total = 0.0
    for column in range(nodes.class_prior.shape[1]):
        weight = nodes.class_prior[nodes.class_bin[node], column] * nodes.affinity[user_row, column]
        total += weight
        if rng.random() * total < weight:
            nodes.class_row[node] = column


@inline
def find_sign_context(graph: Graph, now: int) -> int:
    """Return the index in `SIGN_CONTEXTS` of the link at `now`, before it is applied."""
    u, v, users = int64(graph.actor[now]), int64(graph.target[now]), graph.users
    raters, ratings = get_neighbors(users.choosers, v), get_edge_data(users.choosers, v)
    forward = backward = int64(0)
    for slot in range(max(len(raters) - MAX_PATH_RATERS, 0), len(raters)):
        rater, rating_sign = int64(raters[slot]), _get_sign(graph.sign, int64(ratings[slot]))
        outgoing = _get_sign(graph.sign, find_reverse_link(users, rater, u))
        forward += rating_sign * outgoing
        if not outgoing:
            backward += rating_sign * _get_sign(graph.sign, find_reverse_link(users, u, rater))
    reverse = _get_sign(graph.sign, find_reverse_link(users, u, v))
    return encode_sign_context(reverse, v >= users.count.candidates, forward, backward)


@inline
def _get_sign(signs: np.ndarray, link: int) -> int:
    return 0 if link == NO_NODE else -1 if signs[link] < 0 else 1


@inline
def draw_sign(graph: Graph, nodes: LatentNodes, negative_rates: np.ndarray, now: int, rng: Generator) -> int:
    u, v, context = graph.actor[now], graph.target[now], find_sign_context(graph, now)
    source = scan_weights(nodes.memberships[nodes.class_row[u]], rng.random())
    target = scan_weights(nodes.memberships[nodes.class_row[v]], rng.random())
    return -1 if rng.random() < negative_rates[context, source, target] else 1


@inline
def draw_offset_level(logits: np.ndarray, values: np.ndarray, offset: float, rng: Generator) -> int:
    total, selected = 0.0, 0
    for level in range(len(logits)):
        weight = math.exp(logits[level] + offset * values[level])
        total += weight
        if rng.random() * total < weight:
            selected = level
    return selected
