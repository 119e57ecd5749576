"""The replay kernel. It processes one actor at a time and updates that actor's pools incrementally.

Actors are independent, so threads need no locks. The scratch buffers are reset after each actor.
"""

from typing import Any, NamedTuple

import numpy as np

from srn_torch._utils.jit import flat_kernel, inline
from srn_torch.growth.actions import LINK
from srn_torch.growth.counting.hubs import NO_HUB, Hubs, count_hub_ratings
from srn_torch.growth.counting.neighbors import NeighborState, reset_neighbors, update_similarities
from srn_torch.growth.kernels.common import create_counters, int64, uint32
from srn_torch.growth.kernels.histories import Cursors, History, find_pending, reset_cursor, seek, set_cursor
from srn_torch.growth.kernels.similarity import MIN_POOL_SIZE, select_top

COLUMNS = (
    *(f"{pool}_{part}" for pool in ("social", "similar") for part in ("weight", "total", "size", "agree")),
    "popular_agree",
    "actor_weight",
)
SOCIAL_COLUMN, SIMILAR_COLUMN = COLUMNS.index("social_weight"), COLUMNS.index("similar_weight")
POPULAR_AGREE, ACTOR_WEIGHT = COLUMNS.index("popular_agree"), COLUMNS.index("actor_weight")
TOTAL, SIZE, AGREE = 1, 2, 3  # Column offsets from a pool's weight.
CLOSED = -(2**30)  # Added to the weight of a candidate that is not open.


class Pool(NamedTuple):
    weight: np.ndarray  # By candidate.
    open: Any  # The `total` weight and the number (`size`) of open members.

    @classmethod
    def allocate(cls, candidates: int) -> "Pool":
        return cls(np.zeros(candidates, np.int32), create_counters("total", "size"))


class Peers(NamedTuple):
    users: np.ndarray
    last_action: np.ndarray  # By user: the last action at which it was a peer.
    rating_counts: np.ndarray  # By user: how many of its ratings are in the peers' pool.
    count: Any


def allocate_scratch(users: int, items: int) -> tuple[Any, ...]:
    """Return one thread's trailing arguments of `sweep`."""
    return (
        *map(Pool.allocate, (users, items, items)),
        *map(Cursors.allocate, (users, users, items)),
        NeighborState.allocate(users),
        Peers._make([*np.zeros((3, users), np.int32), create_counters("users")]),
        np.zeros(users, np.int32),
    )


@flat_kernel
def sweep(
    actors: np.ndarray,
    start: int,
    with_values: bool,
    values: np.ndarray,
    row_index: np.ndarray,
    table: np.ndarray,
    acts: History,
    out: History,
    rated: History,
    raters: History,
    hubs: Hubs,
    paths: Pool,
    friends_items: Pool,
    peers_items: Pool,
    friends_out: Cursors,
    friends_rated: Cursors,
    co_raters: Cursors,
    similarities: NeighborState,
    peers: Peers,
    candidates: np.ndarray,
) -> None:
    """Fill the rows of `table` that belong to `actors`, and the `_agree` columns only if `with_values`.

    The arguments are separate because numba compiles one large tuple seconds slower.
    """
    ranked, key = similarities.ranked, similarities.key
    similarity, count = similarities.similarity, similarities.count
    for actor in range(len(actors)):
        u = int64(actors[actor])
        first_action, first_friend, first_item = acts.offsets[u], out.offsets[u], rated.offsets[u]
        friends = items = int64(0)
        _close(paths, u)
        for position in range(seek(acts, u, first_action, start), acts.offsets[u + 1] - 1):
            now, target = int64(acts.time[position]), int64(acts.neighbor[position])
            level = acts.level[position]
            while out.time[first_friend + friends] < now:
                friend = int64(out.neighbor[first_friend + friends])
                _close(paths, friend)
                reset_cursor(friends_out, friends, out, friend)
                reset_cursor(friends_rated, friends, rated, friend)
                friends += 1
            while rated.time[first_item + items] < now:
                item = int64(rated.neighbor[first_item + items])
                _close(friends_items, item)
                _close(peers_items, item)
                is_skipped = hubs.by_item[item] == hubs.skipped[u] != NO_HUB
                set_cursor(co_raters, items, raters, raters.offsets[item + is_skipped] - is_skipped)
                items += 1
            if level == LINK:
                _add_pending(paths, friends_out, friends, out, now)
            # A similar pool excludes the actor, and for a link its friends too.
            max_rank = max(paths.open.size if level == LINK else friends, MIN_POOL_SIZE) + friends + 1
            update_similarities(rated, raters, values, u, items, now, max_rank, co_raters, similarities, hubs)

            row = table[row_index[now]]
            row[ACTOR_WEIGHT] = position - first_action
            if level == LINK:
                _write(row, int64(SOCIAL_COLUMN), paths, target)
                _write_similar_users(row, target, ranked, count.ranked, key, similarity, paths, candidates)
            else:
                _add_pending(friends_items, friends_rated, friends, rated, now)
                _write(row, int64(SOCIAL_COLUMN), friends_items, target)
                _choose_peers(peers, ranked, count.ranked, key, friends, peers_items, rated, now)
                _write(row, int64(SIMILAR_COLUMN), peers_items, target)
                if with_values and hubs.by_item[target] != NO_HUB:
                    groups = (
                        out.neighbor[first_friend : first_friend + friends],
                        peers.users[: peers.count.users],
                    )
                    _write_hub_agreement(row, hubs, hubs.by_item[target], int64(level), now, *groups)
                elif with_values:
                    _write_agreement(row, raters, target, level, now, paths.weight, peers.last_action)

        reset_neighbors(similarities)
        _choose_peers(peers, ranked, count.ranked, key, friends, peers_items, rated, int64(-1))
        for slot in range(friends):
            friend = out.neighbor[first_friend + slot]
            _clear(paths, out.neighbor, out.offsets[friend], int64(friends_out.position[slot]))
            _clear(friends_items, rated.neighbor, rated.offsets[friend], int64(friends_rated.position[slot]))
        _clear(paths, out.neighbor, first_friend, first_friend + friends)
        _clear(friends_items, rated.neighbor, first_item, first_item + items)
        _clear(peers_items, rated.neighbor, first_item, first_item + items)
        paths.weight[u] = 0


@inline
def _close(pool: Pool, candidate: int) -> None:
    pool.open.total -= pool.weight[candidate]
    pool.open.size -= pool.weight[candidate] > 0
    pool.weight[candidate] += CLOSED


@inline
def _add(pool: Pool, history: History, position: int, now: int) -> int:
    """Add a list's entries from `position` up to time `now`, and return the end position."""
    total = size = 0
    while history.time[uint32(position)] < now:
        candidate = uint32(history.neighbor[uint32(position)])
        weight = pool.weight[candidate]
        pool.weight[candidate] = weight + 1
        total += weight >= 0
        size += weight == 0
        position += 1
    pool.open.total += total
    pool.open.size += size
    return position


@inline
def _remove(pool: Pool, candidates: np.ndarray, first: int, last: int) -> None:
    total = size = 0
    for position in range(first, last):
        candidate = uint32(candidates[uint32(position)])
        weight = pool.weight[candidate] - 1
        pool.weight[candidate] = weight
        total += weight >= 0
        size += weight == 0
    pool.open.total -= total
    pool.open.size -= size


@inline
def _clear(pool: Pool, candidates: np.ndarray, first: int, last: int) -> None:
    for position in range(first, last):
        pool.weight[uint32(candidates[uint32(position)])] = 0
    pool.open.total = pool.open.size = 0


@inline
def _add_pending(pool: Pool, cursors: Cursors, count: int, history: History, now: int) -> None:
    for listed in range(find_pending(cursors, count, now)):
        slot = int64(cursors.pending[listed])
        set_cursor(cursors, slot, history, _add(pool, history, int64(cursors.position[slot]), now))


@inline
def _choose_peers(
    peers: Peers,
    ranked: np.ndarray,
    similar: int,
    key: np.ndarray,
    friends: int,
    pool: Pool,
    rated: History,
    now: int,
) -> None:
    """Replace the peers by the top of `ranked[:similar]`, and update `pool` by the difference."""
    previous_count, chosen = peers.count.users, select_top(ranked, similar, key, friends)
    peers.count.users = chosen
    for slot in range(chosen):
        peers.last_action[uint32(ranked[slot])] = now
    for slot in range(previous_count):
        v = uint32(peers.users[slot])
        if peers.last_action[v] != now:
            _remove(pool, rated.neighbor, rated.offsets[v], rated.offsets[v] + peers.rating_counts[v])
            peers.rating_counts[v] = 0
    for slot in range(chosen):
        v = peers.users[slot] = uint32(ranked[slot])
        position = rated.offsets[v] + peers.rating_counts[v]
        if rated.time[uint32(position)] < now:
            peers.rating_counts[v] = _add(pool, rated, position, now) - rated.offsets[v]


@inline
def _write(row: np.ndarray, column: int, pool: Pool, candidate: int) -> None:
    row[column], row[column + TOTAL] = pool.weight[candidate], pool.open.total
    row[column + SIZE] = pool.open.size


@inline
def _write_similar_users(
    row: np.ndarray,
    target: int,
    ranked: np.ndarray,
    similar: int,
    key: np.ndarray,
    similarity: np.ndarray,
    paths: Pool,
    candidates: np.ndarray,
) -> None:
    count = int64(0)
    for slot in range(similar):
        v = candidates[uint32(count)] = uint32(ranked[slot])
        count += paths.weight[v] >= 0
    size = select_top(candidates, count, key, paths.open.size)
    total = 0.0
    for slot in range(size):
        v = uint32(candidates[slot])
        total += similarity[v]
        if v == target:
            row[SIMILAR_COLUMN] = similarity[v]
    row[SIMILAR_COLUMN + TOTAL], row[SIMILAR_COLUMN + SIZE] = total, size


@inline
def _write_agreement(
    row: np.ndarray,
    raters: History,
    item: int,
    level: int,
    now: int,
    paths: np.ndarray,
    peer_action: np.ndarray,
) -> None:
    position = raters.offsets[item]
    raters_agree = friends = peers = 0
    while raters.time[uint32(position)] < now:
        v, agrees = uint32(raters.neighbor[uint32(position)]), raters.level[uint32(position)] == level
        raters_agree += agrees
        friends += agrees & (paths[v] < 0)  # A friend is closed.
        peers += agrees & (peer_action[v] == now)
        position += 1
    row[POPULAR_AGREE], row[SOCIAL_COLUMN + AGREE], row[SIMILAR_COLUMN + AGREE] = raters_agree, friends, peers


@inline
def _write_hub_agreement(
    row: np.ndarray, hubs: Hubs, hub: int, level: int, now: int, friends: np.ndarray, peers: np.ndarray
) -> None:
    row[POPULAR_AGREE] = count_hub_ratings(hubs.keys, hub, level, now)
    for column, group in ((SOCIAL_COLUMN, friends), (SIMILAR_COLUMN, peers)):
        for v in group:
            row[column + AGREE] += hubs.time[hub, v] < now and hubs.level[hub, v] == level
