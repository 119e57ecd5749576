"""One actor's similarities during the replay, updated incrementally as its items are rated."""

from typing import Any, NamedTuple

import numpy as np

from srn_torch._utils.jit import inline
from srn_torch.growth.counting.hubs import NO_HUB, Hubs, find_next_span
from srn_torch.growth.kernels.common import create_counters, int64, uint32
from srn_torch.growth.kernels.histories import NEVER, Cursors, History, find_pending, seek, set_cursor
from srn_torch.growth.kernels.similarity import (
    KEY_SCALE,
    MOMENT_COUNT,
    add_co_rating,
    compute_cosine,
    compute_pearson,
    compute_rank_key,
    has_positive_covariance,
)

PAIR_KEY = (int(KEY_SCALE) << 32) + 2  # The highest rank key of two co-ratings.
LOOKUPS_PER_RANK = 4


class NeighborState(NamedTuple):
    """The users who share an item with the actor."""

    moments: np.ndarray
    similarity: np.ndarray
    key: np.ndarray
    item_counts: np.ndarray  # For the cosine.
    is_stale: np.ndarray
    is_ranked: np.ndarray
    is_looked_up: np.ndarray  # In the skipped hub.
    overlapping: np.ndarray  # All of them.
    stale: np.ndarray  # Those whose moments changed.
    ranked: np.ndarray  # Those with positive similarity.
    deferred: np.ndarray  # Those whose rating of the skipped hub is not yet applied.
    due: np.ndarray  # Those of them who have rated it by now.
    count: Any  # The lengths of `overlapping`, `ranked` and `deferred`.
    scanned: Any  # The first `count` of `overlapping` are looked up if their code is below `code_limit`.

    @classmethod
    def allocate(cls, users: int) -> "NeighborState":
        return cls(
            moments=np.zeros((users, MOMENT_COUNT)),
            similarity=np.zeros(users),
            key=np.zeros(users, np.int64),
            item_counts=np.zeros(users, np.int64),
            is_stale=np.zeros(users, bool),
            is_ranked=np.zeros(users, bool),
            is_looked_up=np.zeros(users, bool),
            overlapping=np.zeros(users, np.int32),
            stale=np.zeros(users, np.int32),
            ranked=np.zeros(users, np.int32),
            deferred=np.zeros(users, np.int32),
            due=np.zeros(users, np.int32),
            count=create_counters("overlapping", "ranked", "deferred"),
            scanned=create_counters("count", "code_limit"),
        )


@inline
def update_similarities(
    rated: History,
    raters: History,
    values: np.ndarray,
    u: int,
    items: int,
    now: int,
    max_rank: int,
    cursors: Cursors,
    similarities: NeighborState,
    hubs: Hubs,
) -> None:
    """Apply the ratings of `u`'s items before `now`, for at least the `max_rank` most similar users.

    The inner loops are branchless.
    """
    moments, is_stale, count = similarities.moments, similarities.is_stale, similarities.count
    overlapping_users, stale_users = similarities.overlapping, similarities.stale
    overlapping, stale = count.overlapping, int64(0)
    for listed in range(find_pending(cursors, items, now)):
        slot = int64(cursors.pending[listed])
        actor_value, position = values[rated.level[rated.offsets[u] + slot]], cursors.position[slot]
        while raters.time[position] < now:
            v = uint32(raters.neighbor[position])
            if v != u:
                was_overlapping = moments[v, 0] > 0  # One shared item gives no correlation.
                overlapping_users[uint32(overlapping)] = stale_users[uint32(stale)] = v
                overlapping += not was_overlapping
                stale += was_overlapping > is_stale[v]
                is_stale[v] = was_overlapping
                add_co_rating(moments, v, actor_value, values[uint32(raters.level[position])])
            position = uint32(position + 1)
        set_cursor(cursors, slot, raters, int64(position))

    hub, binary, user_count = hubs.skipped[u], len(values) == 1, len(is_stale)
    has_rated_hub, leaf = hub != NO_HUB and hubs.time[hub, u] < now, int64(0)
    for _ in range(max_rank if binary and has_rated_hub else 0):
        leaf = find_next_span(hubs.span_tree, leaf, now)
        if not leaf:
            break
        v = overlapping_users[uint32(overlapping)] = uint32(hubs.span_tree[leaf, 2])
        overlapping += (moments[v, 0] == 0) & (v != u)
    count.overlapping = overlapping

    # Users who share the hub and one other item have at most `PAIR_KEY`, and ties go to the lower code.
    # So they are looked up below a code limit, which grows until `max_rank` users outrank all the others.
    code_limit = user_count if binary else 1 + user_count * LOOKUPS_PER_RANK * max_rank // (overlapping + 1)
    while True:
        if hub != NO_HUB:
            _look_up_hub(similarities, stale, code_limit * has_rated_hub, hubs.time[hub])
        if has_rated_hub:
            stale = _add_hub_ratings(similarities, stale, hubs.time[hub], hubs.level[hub], values, u, now)
        _update_ranks(similarities, stale, binary, rated, items, now)
        if not has_rated_hub or code_limit >= user_count:
            return
        outranking = 0
        for user in similarities.ranked[: count.ranked]:
            outranking += similarities.key[uint32(user)] + (user < code_limit) > PAIR_KEY
        if outranking >= max_rank:
            return
        code_limit, stale = 2 * code_limit, int64(0)


@inline
def _look_up_hub(similarities: NeighborState, stale: int, code_limit: int, hub_time: np.ndarray) -> None:
    """Defer the hub's raters among the stale users, and among the overlapping ones below `code_limit`."""
    count, scanned, is_looked_up = similarities.count, similarities.scanned, similarities.is_looked_up
    unscanned = similarities.overlapping[
        scanned.count * (code_limit <= scanned.code_limit) : count.overlapping
    ]
    found, deferred = similarities.due, count.deferred
    for users, limit in ((similarities.stale[:stale], len(found)), (unscanned, code_limit)):
        listed = 0
        for user in users if limit else users[:0]:
            found[uint32(listed)] = user
            listed += user < limit
        for slot in range(listed):
            v = similarities.deferred[uint32(deferred)] = uint32(found[slot])
            deferred += (hub_time[v] != NEVER) > is_looked_up[v]
            is_looked_up[v] = True
    count.deferred, scanned.count, scanned.code_limit = deferred, count.overlapping, code_limit


@inline
def _add_hub_ratings(
    similarities: NeighborState,
    stale: int,
    hub_time: np.ndarray,
    hub_level: np.ndarray,
    values: np.ndarray,
    u: int,
    now: int,
) -> int:
    """Apply the deferred users' ratings before `now`, and return the new number of stale users."""
    moments, is_stale, deferred = similarities.moments, similarities.is_stale, similarities.deferred
    due = waiting = 0
    for slot in range(similarities.count.deferred):
        v = deferred[uint32(waiting)] = similarities.due[uint32(due)] = uint32(deferred[slot])
        due += hub_time[v] < now
        waiting += hub_time[v] >= now
    similarities.count.deferred, actor_value = waiting, values[hub_level[u]]
    for slot in range(due):
        v = similarities.stale[uint32(stale)] = uint32(similarities.due[slot])
        add_co_rating(moments, v, actor_value, values[hub_level[v]])
        is_changed = has_positive_covariance(moments, v) | (moments[v, 0] > 2)  # The latter may be ranked.
        stale += is_changed > is_stale[v]
        is_stale[v] |= is_changed
    return stale


@inline
def _update_ranks(
    similarities: NeighborState, stale: int, binary: bool, rated: History, items: int, now: int
) -> None:
    moments, key, similarity = similarities.moments, similarities.key, similarities.similarity
    is_ranked, is_stale, item_counts = similarities.is_ranked, similarities.is_stale, similarities.item_counts
    ranked_users, count = similarities.ranked, similarities.count
    ranked, dropped = count.ranked, False
    # A cosine changes with every rating by either user, a correlation only with the shared ones.
    changed = similarities.overlapping if binary else similarities.stale
    for slot in range(count.overlapping if binary else stale):
        v = uint32(changed[slot])
        if binary:
            item_counts[v] = seek(rated, int64(v), rated.offsets[v] + item_counts[v], now) - rated.offsets[v]
            similarity[v] = compute_cosine(moments[v, 0], items, item_counts[v])
        else:
            similarity[v] = compute_pearson(moments, v)
        key[v], is_stale[v] = compute_rank_key(similarity[v], moments[v, 0]), False
        ranked_users[uint32(ranked)] = v
        ranked += (key[v] > 0) > is_ranked[v]
        dropped |= (key[v] > 0) < is_ranked[v]
        is_ranked[v] = key[v] > 0
    if dropped:
        listed, ranked = ranked, 0
        for slot in range(listed):
            user = ranked_users[uint32(ranked)] = uint32(ranked_users[slot])
            ranked += is_ranked[user]
    count.ranked = ranked


@inline
def reset_neighbors(similarities: NeighborState) -> None:
    """Clear the state for the next actor."""
    count, moments = similarities.count, similarities.moments
    for slot in range(count.overlapping):
        v = uint32(similarities.overlapping[slot])
        similarities.is_ranked[v] = similarities.is_looked_up[v] = False
        similarities.item_counts[v] = 0
        for moment in range(MOMENT_COUNT):
            moments[v, moment] = 0.0
    count.overlapping = count.ranked = count.deferred = similarities.scanned.count = 0
