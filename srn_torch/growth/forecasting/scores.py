"""The forecast kernels: the probability of every candidate at one time step."""

from typing import NamedTuple

import numpy as np

from srn_torch._utils.jit import inline, kernel
from srn_torch.growth.actions import LINK, ActionLog
from srn_torch.growth.kernels.common import int64
from srn_torch.growth.kernels.graph import (
    EdgeSet,
    Graph,
    Similarities,
    close_candidates,
    find_similar,
    get_neighbors,
    reopen_candidates,
)
from srn_torch.growth.kernels.latent import weigh_latent_pool
from srn_torch.growth.kernels.ratios import (
    RatioBuffers,
    compute_arrival_probability,
    compute_pattern,
    find_matches,
    weigh_candidates,
)
from srn_torch.growth.kernels.similarity import MIN_POOL_SIZE, select_top
from srn_torch.growth.kernels.votes import (
    BUCKET_COUNT,
    EVERYONE,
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
from srn_torch.growth.likelihood.formulas import compute_pool_weights, compute_power_law, compute_share
from srn_torch.growth.likelihood.kernel_parameters import POPULAR, SIMILAR, SOCIAL, KernelParameters


class Buffers(NamedTuple):
    """Scratch buffers for one user's candidate scores."""

    score: np.ndarray  # By candidate.
    vote_weight: np.ndarray  # [choices, candidates]: the weight of the votes that everyone sees.
    weight: np.ndarray  # [pools, candidates], 0 between uses.
    members: np.ndarray  # [pools, candidates + 1]
    ratio_buffers: RatioBuffers

    @classmethod
    def allocate(cls, graph: Graph, params: KernelParameters) -> "Buffers":
        candidates = max(len(graph.users.is_closed), len(graph.items.is_closed))
        vote_weight, weight = np.zeros((2, 3, candidates))
        members = np.zeros((3, candidates + 1), np.int32)
        return cls(np.zeros(candidates), vote_weight, weight, members, RatioBuffers.allocate(graph, params))


class Forecaster:
    """A copy of the network that advances through a log and scores candidates. It is not thread-safe."""

    def __init__(self, params: KernelParameters, log: ActionLog) -> None:
        graph = Graph.allocate(log)
        votes = Votes.allocate(params.effects, graph, tally=True)
        self.now = 0
        self._state = (
            graph,
            votes,
            params,
            Similarities.allocate(graph, params.levels),
            Buffers.allocate(graph, params),
        )

    def move_to(self, now: int, ranked: int = 0) -> np.ndarray:
        """Apply the actions before `now`, ranking each of the last `ranked` just before it is applied.

        Return the numbers of higher, tied and open candidates, [ranked, 3], with zeros for a new node.
        """
        ranks = np.zeros((ranked, 3), np.int64)
        _rank_actions(*self._state, self.now, now, ranks)
        self.now = now
        return ranks

    def find_top_k(self, users: np.ndarray, is_link: bool, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each user's top `k` open candidates, padded with NO_NODE, and their probabilities.

        The code after the log's last user denotes a new actor.
        """
        count = len(self._state[-1].score)
        candidates = np.full((len(users), max(min(k, count), MIN_POOL_SIZE)), NO_NODE)
        scores, factors = np.full(candidates.shape, -1.0), np.zeros((len(users), 1))
        _list_top_k(*self._state, users, is_link, self.now, candidates, scores, factors)
        order = np.lexsort((candidates, -scores))[:, :k]
        return np.take_along_axis(candidates, order, 1), np.take_along_axis(scores, order, 1) * factors


@kernel
def _list_top_k(
    graph: Graph,
    votes: Votes,
    params: KernelParameters,
    similarities: Similarities,
    buffers: Buffers,
    users: np.ndarray,
    is_link: bool,
    now: int,
    candidates: np.ndarray,
    scores: np.ndarray,
    factors: np.ndarray,
) -> None:
    best = buffers.members[POPULAR]
    for row in range(len(users)):
        score, _, factors[row, 0] = _score_candidates(
            graph, votes, params, similarities, buffers, users[row], is_link, now
        )
        # Non-negative floats have the same order as their bit patterns.
        for index in range(_select_top_keys(score.view(np.int64), candidates.shape[1], best)):
            candidates[row, index], scores[row, index] = best[index], score[best[index]]


@inline
def _select_top_keys(key: np.ndarray, limit: int, best: np.ndarray) -> int:
    """As `select_top`, over all non-negative keys. A running threshold rejects most in one comparison."""
    count, threshold = int64(0), -1
    for candidate in range(len(key)):
        if key[candidate] > threshold:
            best[count] = candidate
            count += 1
            if count == 2 * limit:
                count = select_top(best, count, key, limit)
                threshold = key[best[count - 1]]
    return select_top(best, count, key, limit)


@kernel
def _score_candidates(
    graph: Graph,
    votes: Votes,
    params: KernelParameters,
    similarities: Similarities,
    buffers: Buffers,
    u: int,
    is_link: bool,
    now: int,
) -> tuple[np.ndarray, int, float]:
    """Return the scores (-1 if closed), the number of open candidates, and the factor to probabilities."""
    side, pools = (graph.users, params.target) if is_link else (graph.items, params.item)
    size, total = close_candidates(side, u, is_link)
    friends = get_neighbors(graph.users.chosen, u)
    social = _gather_pool(side, friends, buffers.weight[SOCIAL], buffers.members[SOCIAL])
    similar = find_similar(graph, u, is_link, similarities)
    similar_users = similarities.users[
        : select_top(similarities.users, similar, similarities.key, social if is_link else len(friends))
    ]
    if is_link:
        similar = len(similar_users)
        for slot, v in enumerate(similar_users):
            buffers.members[SIMILAR, slot], buffers.weight[SIMILAR, v] = v, similarities.similarity[v]
    else:
        similar = _gather_pool(side, similar_users, buffers.weight[SIMILAR], buffers.members[SIMILAR])

    local = 1 - compute_power_law(pools.popularity_law, max(social + similar, 1))
    mixture = compute_pool_weights(local, pools.split, social > 0, similar > 0)
    mixture = max(mixture[POPULAR], 0.0), mixture[SOCIAL], mixture[SIMILAR]  # A negative score means closed.
    choice, eps = FOR_TARGET if is_link else FOR_ITEM, pools.smoothing
    score, vote_weight = buffers.score[: side.count.candidates], buffers.vote_weight[choice]
    in_degree = side.choosers.length
    nodes = params.latent.target if is_link else params.latent.item
    if pools.ratios.is_active and size:
        ratio_buffers, edge_target = buffers.ratio_buffers, side.edge_target[: side.count.edges]
        find_matches(side, pools.ratios, u, is_link, ratio_buffers)
        pool_total = weigh_candidates(graph, side, edge_target, pools.ratios, eps[POPULAR], u, ratio_buffers)
        for candidate in range(len(score)):
            score[candidate] = (
                vote_weight[candidate] + mixture[POPULAR] * ratio_buffers.weight[candidate] / pool_total
            )
    else:
        popular_weight = mixture[POPULAR] * (1 - nodes.weight)
        _score_popular(score, vote_weight, in_degree, popular_weight, total, max(size, 1), eps[POPULAR])
    if nodes.weight and size:
        latent_weight = buffers.ratio_buffers.weight[: len(score)]
        user_row = int64(params.latent.target.class_row[u])
        pool_total = weigh_latent_pool(nodes, user_row, side.is_closed, latent_weight)
        for candidate in range(len(score)):
            score[candidate] += mixture[POPULAR] * nodes.weight * latent_weight[candidate] / pool_total
    for pool, members in ((SOCIAL, social), (SIMILAR, similar)):
        weight, ratios, pool_total = buffers.weight[pool], pools.ratios.by_closing, 0.0
        for member in buffers.members[pool, :members]:
            weight[member] += eps[pool]
            if pool == SOCIAL and len(ratios) > 1:
                weight[member] *= ratios[compute_pattern(side, u, int64(member))]
            pool_total += weight[member]
        for member in buffers.members[pool, :members]:
            score[member] += mixture[pool] * weight[member] / pool_total
            weight[member] = 0.0

    total_weight = 1.0 + _add_listed_votes(
        graph, votes, params.vote_weights, choice, False, u, now, 1.0, score
    )
    for effect in range(len(votes.effects.choice)):
        for bucket in range(BUCKET_COUNT if votes.effects.choice[effect] == choice else 0):
            total_weight += params.vote_weights[effect, bucket] * votes.totals[effect, bucket]
    may_repeat = is_link and graph.keep_repeats
    for candidate in get_neighbors(side.chosen, u):
        total_weight, score[candidate] = total_weight - vote_weight[candidate], 0.0 if may_repeat else -1.0
    if is_link and u < len(score):
        total_weight, score[u] = total_weight - vote_weight[u], -1.0
    factor = (
        max(1 - compute_arrival_probability(pools.arrival, max(side.count.candidates, 1)), 1e-300)
        / total_weight
    )
    personal_weight = _add_listed_votes(
        graph, votes, params.vote_weights, choice, True, u, now, factor, score
    )
    reopen_candidates(side, u)
    return score, size + may_repeat * side.chosen.length[u], factor / (1.0 + personal_weight)


@inline
def _gather_pool(side: EdgeSet, group: np.ndarray, weight: np.ndarray, members: np.ndarray) -> int:
    """List and weigh the open candidates that `group` has chosen, and return their number."""
    size = 0
    for user in group:
        for candidate in get_neighbors(side.chosen, int64(user)):
            if not side.is_closed[candidate]:
                members[size] = candidate
                size += weight[candidate] == 0
                weight[candidate] += 1.0
    return size


@inline
def _score_popular(
    score: np.ndarray,
    vote_weight: np.ndarray,
    in_degree: np.ndarray,
    weight: float,
    total: int,
    size: int,
    eps: float,
) -> None:
    for candidate in range(len(score)):
        score[candidate] = vote_weight[candidate] + weight * compute_share(
            in_degree[candidate], total, size, eps
        )


@inline
def _add_listed_votes(
    graph: Graph,
    votes: Votes,
    weights: np.ndarray,
    choice: int,
    personal: bool,
    u: int,
    now: int,
    unit: float,
    score: np.ndarray,
) -> float:
    total_weight = 0.0
    for effect in range(len(votes.effects.choice)):
        if is_listed(votes, effect, choice, personal):
            for vote in range(find_visible_votes(graph, votes, effect, u, now)):
                weight = weights[effect, votes.found[vote, 1]]
                score[votes.found[vote, 0]] += weight / unit
                total_weight += weight
    return total_weight


@inline
def _advance_scores(
    graph: Graph, votes: Votes, weights: np.ndarray, vote_weight: np.ndarray, now: int
) -> None:
    """Apply an action, and update the vote weight of each candidate whose votes changed."""
    advance(graph, votes, now)
    for effect in range(len(votes.effects.choice)):
        choice = votes.effects.choice[effect]
        if choice != FOR_ACTOR and votes.effects.seen_by[effect] == EVERYONE:
            _update_vote_weight(votes, weights, vote_weight, choice, int64(graph.actor[now]))
            _update_vote_weight(votes, weights, vote_weight, choice, int64(graph.target[now]))
            for limit in AGE_LIMITS:
                if now >= limit and get_vote_candidate(votes, effect, now - limit) != NO_NODE:
                    _update_vote_weight(
                        votes, weights, vote_weight, choice, get_vote_candidate(votes, effect, now - limit)
                    )


@inline
def _update_vote_weight(
    votes: Votes, weights: np.ndarray, vote_weight: np.ndarray, choice: int, candidate: int
) -> None:
    # Recomputed from the counts, not incrementally, so that equal votes tie exactly.
    weight = 0.0
    for effect in range(len(votes.effects.choice)):
        if votes.effects.choice[effect] == choice and votes.effects.seen_by[effect] == EVERYONE:
            for bucket in range(BUCKET_COUNT):
                weight += weights[effect, bucket] * votes.tally[effect, candidate, bucket]
    vote_weight[choice, candidate] = weight


@kernel
def _rank_actions(
    graph: Graph,
    votes: Votes,
    params: KernelParameters,
    similarities: Similarities,
    buffers: Buffers,
    first: int,
    last: int,
    ranks: np.ndarray,
) -> None:
    for now in range(first, last):
        u, target, is_link = int64(graph.actor[now]), graph.target[now], graph.level[now] == LINK
        row = now - last + len(ranks)
        if row >= 0 and target < (graph.users if is_link else graph.items).count.candidates:
            score, size, _ = _score_candidates(graph, votes, params, similarities, buffers, u, is_link, now)
            target_score, higher, tied = score[target], 0, 0
            for candidate in range(len(score)):
                higher += score[candidate] > target_score
                tied += score[candidate] == target_score
            ranks[row, 0], ranks[row, 1], ranks[row, 2] = higher, tied, size
        _advance_scores(graph, votes, params.vote_weights, buffers.vote_weight, now)
