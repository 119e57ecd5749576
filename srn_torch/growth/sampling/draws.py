"""The sampler's kernel. It samples exactly the distribution that the likelihood scores."""

import numpy as np
from numpy.random import Generator

from srn_torch._utils.jit import kernel
from srn_torch.growth.actions import LINK
from srn_torch.growth.kernels.common import int64, uint32
from srn_torch.growth.kernels.graph import (
    AdjacencyLists,
    EdgeSet,
    Graph,
    Similarities,
    close_candidates,
    get_edge_data,
    get_neighbors,
    reopen_candidates,
)
from srn_torch.growth.kernels.ratios import (
    RatioBuffers,
    compute_arrival_probability,
    find_matches,
    reset_matches,
)
from srn_torch.growth.kernels.votes import (
    BUCKET_COUNT,
    FOR_ACTOR,
    FOR_ITEM,
    FOR_TARGET,
    NO_NODE,
    Votes,
    advance,
    find_visible_votes,
    get_vote_candidate,
    is_listed,
)
from srn_torch.growth.likelihood.effects import AGE_LIMITS
from srn_torch.growth.likelihood.formulas import compute_value_probability
from srn_torch.growth.likelihood.kernel_parameters import POPULAR, KernelParameters
from srn_torch.growth.sampling.attributes import draw_categories, draw_weighted
from srn_torch.growth.sampling.latent import (
    draw_by_fitness,
    draw_class,
    draw_from_latent_pool,
    draw_offset_level,
    draw_sign,
)
from srn_torch.growth.sampling.pools import Stamps, draw_from_local_pools, draw_index, force_inline


@kernel
def draw_actions(
    graph: Graph,
    votes: Votes,
    params: KernelParameters,
    similarities: Similarities,
    stamps: Stamps,
    ratio_buffers: RatioBuffers,
    rng: Generator,
    first: int,
    last: int,
    apply: bool,
) -> None:
    """Sample actions `first` to `last` into `graph`. Unless `apply`, each is drawn from the same state."""
    for slot in range(first, last):
        now = slot if apply else first
        graph.actor[slot], graph.target[slot], graph.level[slot] = _draw_action(
            graph, votes, params, similarities, stamps, ratio_buffers, rng, now
        )
        if apply:
            is_link = graph.level[now] == LINK
            side, nodes = (
                (graph.users, params.latent.target) if is_link else (graph.items, params.latent.item)
            )
            if len(nodes.class_bin) and graph.target[now] >= side.count.candidates:
                user_row = int64(params.latent.target.class_row[graph.actor[now]])
                draw_class(nodes, user_row, int64(graph.target[now]), rng)
            if is_link and len(params.latent.negative_rates):
                graph.sign[now] = draw_sign(graph, nodes, params.latent.negative_rates, now, rng)
            # A real undirected link has a random orientation, which decides the votes that it casts.
            u, v = graph.actor[now], graph.target[now]
            is_flippable = graph.undirected and is_link
            if is_flippable and min(u, v) < graph.users.count.candidates and rng.random() < 0.5:
                graph.actor[now], graph.target[now] = v, u
            advance(graph, votes, now)


@force_inline
def _draw_action(
    graph: Graph,
    votes: Votes,
    params: KernelParameters,
    similarities: Similarities,
    stamps: Stamps,
    ratio_buffers: RatioBuffers,
    rng: Generator,
    now: int,
) -> tuple[int, int, int]:
    users, weights = graph.users.count.candidates, params.vote_weights
    reset_matches(ratio_buffers)
    if users == 0 or rng.random() < compute_arrival_probability(params.new_actor, users):
        u = users
        draw_categories(graph.users, u, params.actor_ratios, ratio_buffers, rng)
    else:
        u = _draw_shared_vote(votes, weights, FOR_ACTOR, graph.users, (int64(NO_NODE), 1.0), now, rng)
    activity = graph.activity[: now * (1 + graph.undirected)]
    eps = params.actor_smoothing * (1 + graph.undirected)
    latent = params.latent
    if u == NO_NODE and latent.actor_weight and rng.random() < latent.actor_weight:
        u = draw_by_fitness(latent.activity_sums, users, rng)
    if u == NO_NODE and params.actor_ratios.is_active:
        u = draw_weighted(graph, graph.users, activity, params.actor_ratios, eps, u, ratio_buffers, rng)
    if u == NO_NODE:
        by_weight = rng.random() * (len(activity) + users * eps) < len(activity)
        u = int64(activity[draw_index(len(activity), rng)]) if by_weight else draw_index(users, rng)

    is_link = rng.random() < params.phi
    side, pools, choice = (
        (graph.users, params.target, FOR_TARGET) if is_link else (graph.items, params.item, FOR_ITEM)
    )
    size, total = close_candidates(side, u, is_link)
    find_matches(side, pools.ratios, u, is_link, ratio_buffers)
    target, pool = _draw_listed_vote(graph, votes, weights, choice, True, u, now, rng)[0], POPULAR
    if target == NO_NODE and (
        size == 0 or rng.random() < compute_arrival_probability(pools.arrival, side.count.candidates)
    ):
        target = side.count.candidates + (is_link and u == users)
        draw_categories(side, target, pools.ratios, ratio_buffers, rng)
    if target == NO_NODE:
        fallback = _draw_listed_vote(graph, votes, weights, choice, False, u, now, rng)
        target = _draw_shared_vote(votes, weights, choice, side, fallback, now, rng)
    if target == NO_NODE:
        target, pool = draw_from_local_pools(graph, side, pools, u, is_link, size, similarities, stamps, rng)
    nodes = latent.target if is_link else latent.item
    if target == NO_NODE and nodes.weight and rng.random() < nodes.weight:
        scratch = ratio_buffers.weight[: side.count.candidates]
        target = draw_from_latent_pool(nodes, int64(latent.target.class_row[u]), side.is_closed, scratch, rng)
    if target == NO_NODE and pools.ratios.is_active:
        edge_target, eps = side.edge_target[: side.count.edges], pools.smoothing[POPULAR]
        target = draw_weighted(graph, side, edge_target, pools.ratios, eps, u, ratio_buffers, rng)
    by_weight = rng.random() * (total + size * pools.smoothing[POPULAR]) < total
    while target == NO_NODE:
        target = (
            int64(side.edge_target[draw_index(side.count.edges, rng)])
            if by_weight
            else draw_index(side.count.candidates, rng)
        )
        target = NO_NODE if side.is_closed[target] else target
    if is_link:
        level = LINK
    elif latent.value_weight and rng.random() < latent.value_weight:
        offset = latent.target.offset[u] + nodes.offset[target]
        level = draw_offset_level(latent.level_logits, latent.level_values, offset, rng)
    else:
        level = _draw_level(side.choosers, params, target, pool, stamps, rng)
    reopen_candidates(side, u)
    return u, target, level


@force_inline
def _draw_listed_vote(
    graph: Graph,
    votes: Votes,
    weights: np.ndarray,
    choice: int,
    personal: bool,
    u: int,
    now: int,
    rng: Generator,
) -> tuple[int, float]:
    """Sample among the personal or the friends' votes and the rest of the model, which has weight 1.

    Return the candidate, or NO_NODE for the rest of the model, and the total weight.
    """
    selected, total_weight = NO_NODE, 1.0
    for effect in range(len(votes.effects.choice)):
        if is_listed(votes, effect, choice, personal):
            for vote in range(find_visible_votes(graph, votes, effect, u, now)):
                # Weighted reservoir sampling.
                weight = weights[effect, votes.found[vote, 1]]
                total_weight += weight
                if rng.random() * total_weight < weight:
                    selected = int64(votes.found[vote, 0])
    return selected, total_weight


@force_inline
def _draw_shared_vote(
    votes: Votes,
    weights: np.ndarray,
    choice: int,
    side: EdgeSet,
    fallback: tuple[int, float],
    now: int,
    rng: Generator,
) -> int:
    """Sample among the votes that everyone sees and `fallback`, rejecting closed candidates."""
    while True:
        total_weight, selected, selected_bucket = fallback[1], NO_NODE, 0
        for effect in range(len(votes.effects.choice)):
            for bucket in range(BUCKET_COUNT if votes.effects.choice[effect] == choice else 0):
                weight = weights[effect, bucket] * votes.totals[effect, bucket]
                total_weight += weight
                if weight > 0 and rng.random() * total_weight < weight:
                    selected, selected_bucket = effect, bucket
        if selected == NO_NODE:
            return fallback[0]
        first = max(now - AGE_LIMITS[selected_bucket], 0)
        last = now - (AGE_LIMITS[selected_bucket - 1] if selected_bucket else 0)
        candidate = NO_NODE
        while candidate == NO_NODE:
            candidate = get_vote_candidate(votes, selected, first + draw_index(last - first, rng))
        if not side.is_closed[candidate]:
            return candidate


@force_inline
def _draw_level(
    raters: AdjacencyLists, params: KernelParameters, item: int, pool: int, stamps: Stamps, rng: Generator
) -> int:
    """Sample a rating level. For the social or similar pool, `stamps` marks the friends or peers."""
    users, rater_levels, levels = get_neighbors(raters, item), get_edge_data(raters, item), len(params.prior)
    remainder = rng.random()
    for level in range(levels - 1):
        agree = members = members_agree = 0
        for slot in range(len(users)):
            is_member = pool != POPULAR and stamps.by_node[uint32(users[slot])] == stamps.current.stamp
            agree += rater_levels[slot] == level
            members += is_member
            members_agree += is_member & (rater_levels[slot] == level)
        probability = params.prior[level]
        if len(users):
            probability = compute_value_probability(
                agree, len(users), levels, params.value_smoothing[POPULAR], probability
            )
        if pool != POPULAR:
            probability = compute_value_probability(
                members_agree, members, levels, params.value_smoothing[pool], probability
            )
        remainder -= probability
        if remainder < 0:
            return level
    return levels - 1
