"""Incremental vote state of the extended model, for the replay, the sampler and the forecasts."""

from typing import NamedTuple

import numpy as np

from srn_torch._utils.jit import inline, kernel
from srn_torch.growth.actions import LINK
from srn_torch.growth.kernels.common import int64
from srn_torch.growth.kernels.graph import (
    AdjacencyLists,
    EdgeSet,
    Graph,
    append_neighbor,
    apply_action,
    get_edge_data,
    get_neighbors,
    is_repeat,
)
from srn_torch.growth.likelihood.effects import AGE_LIMITS, AUDIENCES, CHOICES, TRIGGERS, EffectCodes

BUCKET_COUNT = len(AGE_LIMITS)
NO_NODE = -1
FOR_ACTOR, FOR_TARGET, FOR_ITEM = range(len(CHOICES))
AFTER_ACTION, AFTER_LINK, AFTER_RATING, AFTER_CONTACT, AFTER_UNANSWERED_CONTACT, AFTER_MUTUAL_CONTACT = range(
    6
)
AFTER_UNANSWERED, AFTER_UNANSWERED_POSITIVE = range(6, len(TRIGGERS))
EVERYONE, THE_ACTOR, THE_TARGET, ACTORS_FOLLOWERS, TARGETS_FOLLOWERS = range(len(AUDIENCES))
AGE_BUCKET = np.searchsorted(AGE_LIMITS, np.arange(AGE_LIMITS[-1] + 2)).astype(np.int8)
# Votes expire, so they are stored in a ring buffer indexed by action.
RING_SIZE = 2 * int(AGE_LIMITS[-1])


class Votes(NamedTuple):
    """Votes seen by everyone are counted by age. Other votes form one linked list per user."""

    effects: EffectCodes
    candidate: np.ndarray  # [effects, ring]: each action's candidate, or NO_NODE.
    latest_action: np.ndarray  # [effects, nodes]: 1 + the head of each node's linked list.
    previous_action: np.ndarray  # [effects, ring]: 1 + the next action in the list.
    totals: np.ndarray  # [effects, buckets]
    tally: np.ndarray  # [effects, nodes, buckets], if requested.
    found: np.ndarray  # [votes, candidate or age bucket]: the output buffer of `find_visible_votes`.
    contacts: AdjacencyLists  # With repeats: each user's contacts and their latest link, the oldest first.

    @classmethod
    def allocate(cls, effects: EffectCodes, graph: Graph, tally: bool = False) -> "Votes":
        nodes = max(len(graph.users.is_closed), len(graph.items.is_closed))
        shapes = (RING_SIZE,), (nodes,), (RING_SIZE,), (BUCKET_COUNT,), (nodes if tally else 0, BUCKET_COUNT)
        by_effect = (np.zeros((len(effects.choice), *shape), np.int32) for shape in shapes)
        contacts = AdjacencyLists.allocate(nodes, 2 * len(graph.actor) * graph.keep_repeats)
        return cls._make([effects, *by_effect, np.zeros((AGE_LIMITS[-1], 2), np.int32), contacts])


@inline
def get_age_bucket(age: int) -> int:
    """Return `BUCKET_COUNT` for an expired vote."""
    return int64(AGE_BUCKET[min(age, len(AGE_BUCKET) - 1)])


@inline
def get_vote_candidate(votes: Votes, effect: int, action: int) -> int:
    return int64(votes.candidate[effect, action % RING_SIZE])


@inline
def _update_counts(votes: Votes, effect: int, action: int, bucket: int, change: int) -> None:
    candidate = get_vote_candidate(votes, effect, int64(action))
    if candidate != NO_NODE and bucket < BUCKET_COUNT and votes.effects.seen_by[effect] == EVERYONE:
        votes.totals[effect, bucket] += change
        if votes.tally.shape[1]:
            votes.tally[effect, candidate, bucket] += change


@inline
def find_reverse_link(users: EdgeSet, u: int, target: int) -> int:
    """Return the action that linked `target` to `u`, or NO_NODE, by searching the shorter list."""
    is_outward = users.chosen.length[target] < users.choosers.length[u]
    lists, node, expected = (users.chosen, target, u) if is_outward else (users.choosers, u, target)
    for slot, other in enumerate(get_neighbors(lists, node)):
        if other == expected:
            return int64(get_edge_data(lists, node)[slot])
    return NO_NODE


@inline
def advance(graph: Graph, votes: Votes, now: int) -> None:
    """Apply the action at `now`: cast its votes and age the earlier ones."""
    u, target, is_link = int64(graph.actor[now]), int64(graph.target[now]), graph.level[now] == LINK
    answered = find_reverse_link(graph.users, u, target) if is_link and len(votes.effects.choice) else NO_NODE
    is_repeated = is_link and is_repeat(graph, u, target)
    for effect in range(len(votes.effects.choice)):
        after = votes.effects.after[effect]
        if after >= AFTER_UNANSWERED and answered >= max(now - AGE_LIMITS[-1], 0):
            _update_counts(votes, effect, answered, get_age_bucket(now - answered), -1)
            votes.candidate[effect, answered % RING_SIZE] = NO_NODE
        for bucket in range(BUCKET_COUNT):
            if now >= AGE_LIMITS[bucket]:
                _update_counts(votes, effect, now - AGE_LIMITS[bucket], bucket, -1)
                _update_counts(votes, effect, now - AGE_LIMITS[bucket], bucket + 1, 1)

        is_cast = after == AFTER_ACTION or is_link == (after != AFTER_RATING)
        if after >= AFTER_UNANSWERED and (answered != NO_NODE or graph.undirected):
            is_cast = False
        if after == AFTER_UNANSWERED_POSITIVE and graph.sign[now] < 0:
            is_cast = False
        is_shared = votes.effects.seen_by[effect] == EVERYONE and after < AFTER_UNANSWERED
        if is_repeated and not (is_shared or votes.effects.repeats[effect]):
            is_cast = False
        votes.candidate[effect, now % RING_SIZE] = NO_NODE
        if is_cast:
            _cast(votes, effect, u, target, now)
    if is_link and graph.keep_repeats:
        _move_to_end(votes.contacts, u, target, now)
        _move_to_end(votes.contacts, target, u, now)
    apply_action(graph, now)


@inline
def _move_to_end(contacts: AdjacencyLists, u: int, contact: int, action: int) -> None:
    neighbors, actions = get_neighbors(contacts, u), get_edge_data(contacts, u)
    for slot in range(len(neighbors) - 1, -1, -1):
        if neighbors[slot] == contact:
            for later in range(slot + 1, len(neighbors)):
                neighbors[later - 1], actions[later - 1] = neighbors[later], actions[later]
            neighbors[-1], actions[-1] = contact, action
            return
    append_neighbor(contacts, u, contact, action)


@inline
def _cast(votes: Votes, effect: int, u: int, target: int, now: int) -> None:
    candidate, seen_by = u if votes.effects.for_actor[effect] else target, votes.effects.seen_by[effect]
    owner = candidate if seen_by == EVERYONE else u if seen_by in (THE_ACTOR, ACTORS_FOLLOWERS) else target
    votes.previous_action[effect, now % RING_SIZE] = votes.latest_action[effect, owner]
    votes.latest_action[effect, owner] = now + 1
    action = now
    for _ in range(votes.effects.echoes[effect]):  # Activate the vote whose last echo this is.
        action = votes.previous_action[effect, action % RING_SIZE] - 1
        if action < max(now - AGE_LIMITS[-1], 0):  # Missing or expired.
            return
    votes.candidate[effect, action % RING_SIZE] = candidate
    _update_counts(votes, effect, action, get_age_bucket(now + 1 - action), 1)


@kernel
def fast_forward(graph: Graph, votes: Votes, first: int, last: int) -> None:
    for now in range(first, last):
        advance(graph, votes, now)


@inline
def _is_personal(votes: Votes, effect: int) -> bool:
    return votes.effects.seen_by[effect] in (THE_ACTOR, THE_TARGET)


@inline
def is_listed(votes: Votes, effect: int, choice: int, personal: bool) -> bool:
    """Return whether `effect` acts on `choice` and is personal, or else is seen through friends."""
    listed = votes.effects.choice[effect] == choice and votes.effects.seen_by[effect] != EVERYONE
    return listed and _is_personal(votes, effect) == personal


@inline
def find_visible_votes(graph: Graph, votes: Votes, effect: int, u: int, now: int) -> int:
    """Write the votes that `u` sees for valid candidates to `votes.found`; return their number."""
    if AFTER_CONTACT <= votes.effects.after[effect] <= AFTER_MUTUAL_CONTACT:
        return _find_contact_votes(graph, votes, votes.effects.after[effect], u, now)
    is_closed = graph.items.is_closed if votes.effects.choice[effect] == FOR_ITEM else graph.users.is_closed
    friends, oldest = get_neighbors(graph.users.chosen, u), max(now - AGE_LIMITS[-1], 0)
    personal, count = _is_personal(votes, effect), 0
    for slot in range(1 if personal else len(friends)):
        action = votes.latest_action[effect, u if personal else friends[slot]] - 1
        while action >= oldest:
            candidate = get_vote_candidate(votes, effect, int64(action))
            is_repeatable = votes.effects.repeats[effect] > 0 and candidate != u
            if candidate != NO_NODE and (is_repeatable or not is_closed[candidate]):
                votes.found[count, 0], votes.found[count, 1] = candidate, get_age_bucket(now - action)
                count += 1
            action = votes.previous_action[effect, action % RING_SIZE] - 1
    return count


@inline
def _find_contact_votes(graph: Graph, votes: Votes, after: int, u: int, now: int) -> int:
    contacts, actions, count = get_neighbors(votes.contacts, u), get_edge_data(votes.contacts, u), 0
    for rank in range(1, len(contacts) + 1):
        bucket = get_age_bucket(rank if after == AFTER_CONTACT else now - actions[-rank])
        is_cast = after == AFTER_CONTACT or (graph.actor[actions[-rank]] != u and not graph.undirected)
        if after == AFTER_MUTUAL_CONTACT:  # The users to whom `u` has linked are closed.
            is_cast = is_cast and graph.users.is_closed[contacts[-rank]]
        if is_cast and bucket < BUCKET_COUNT:
            votes.found[count, 0], votes.found[count, 1] = contacts[-rank], bucket
            count += 1
    return count
