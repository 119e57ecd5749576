"""Lookup tables for the most rated items, with which the replay avoids visiting all of their raters."""

from typing import Any, NamedTuple, Self

import numpy as np

from srn_torch._utils.jit import inline
from srn_torch.growth.kernels.histories import NEVER, Histories, History

MIN_RATERS, MAX_HUBS = 20_000, 16
NO_HUB = -1
SCANS_PER_VISIT = 100  # Rechecking a deferred user is this much cheaper than visiting a rater.


class Hubs(NamedTuple):
    """Two users who share only one item have no correlation. So an actor may skip the raters of one hub, and
    look up only those users who share another of its items. With likes alone their cosine is positive, so the
    actor also looks up the raters who have the fewest likes."""

    items: np.ndarray
    by_item: np.ndarray  # The index in `items`, or NO_HUB.
    skipped: np.ndarray  # By user: the hub whose raters it skips, or NO_HUB.
    time: np.ndarray  # [hubs, users]: the action index of each rating, or NEVER.
    level: np.ndarray  # [hubs, users]
    keys: np.ndarray  # The sorted `_pack_key` of all ratings of hubs.
    span_tree: np.ndarray  # With likes alone, for the last hub. See `_build_span_tree`.

    @classmethod
    def from_histories(cls, histories: Histories) -> Self:
        log, rater_counts = histories.log, histories.raters.lengths
        items = np.flatnonzero(rater_counts >= MIN_RATERS)
        items = items[np.argsort(rater_counts[items])[-MAX_HUBS:]]
        by_item, skipped = np.full(len(log.items), NO_HUB), np.full(len(log.users), NO_HUB)
        by_item[items] = np.arange(len(items))
        user, item, action = log.get_ratings()
        visits = np.bincount(user, rater_counts[item], len(log.users))
        user, item, action = (column[by_item[item] != NO_HUB] for column in (user, item, action))
        time = np.full((len(items), len(log.users)), NEVER, np.int32)
        level = np.zeros(time.shape, np.uint8)
        time[by_item[item], user], level[by_item[item], user] = action, log.level[action]
        span_tree = np.zeros((0, 3), np.int32)
        if len(log.levels) > 1:
            lookups = (visits[user] - rater_counts[item]) * (
                1 + histories.actions.lengths[user] / SCANS_PER_VISIT
            )
            is_cheaper = lookups < rater_counts[item]  # True for at most one of a user's items.
            skipped[user[is_cheaper]] = by_item[item[is_cheaper]]
        elif len(items):
            skipped[time[-1] != NEVER], span_tree = (
                len(items) - 1,
                _build_span_tree(histories.rated, time[-1]),
            )
        keys = np.sort(_pack_key(by_item[item], log.level[action], action))
        return cls(items, by_item, skipped, time, level, keys, span_tree)


def _build_span_tree(rated: History, hub_time: np.ndarray) -> np.ndarray:
    """Return a segment tree [nodes, start or end or user] of the spans between each hub rater's ratings.

    The leaves are ordered by the user's rating count and then by its code, which is the order of the cosine.
    """
    user = np.repeat(np.arange(len(hub_time)), np.diff(rated.offsets))[:-1]
    start, end = np.maximum(rated.time[:-1], hub_time[user]), rated.time[1:]
    kept = np.flatnonzero(start < end)
    kept = kept[np.argsort(kept - rated.offsets[user[kept]], kind="stable")]
    size = 1 << len(kept).bit_length()
    tree = np.zeros((2 * size, 3), np.int32)
    tree[:, 0] = NEVER
    tree[size : size + len(kept)] = np.c_[start, end, user][kept]
    while size := size // 2:
        children = tree[2 * size : 4 * size].reshape(size, 2, 3)
        tree[size : 2 * size, :2] = np.c_[children[..., 0].min(1), children[..., 1].max(1)]
    return tree


@inline
def find_next_span(tree: np.ndarray, node: int, now: int) -> int:
    """Return the first leaf after `node` whose span contains `now`, or 0. The first `node` is 0."""
    while True:
        if node:
            while node & 1:
                node >>= 1
            if not node:
                return 0
        node += 1
        while tree[node, 0] < now <= tree[node, 1]:
            if 2 * node >= len(tree):
                return node
            node *= 2


@inline
def _pack_key(hub: Any, level: Any, action: Any) -> Any:
    return (hub << 8 | level) << 32 | action


@inline
def count_hub_ratings(keys: np.ndarray, hub: int, level: int, now: int) -> int:
    """Count the ratings of `hub` at `level` before `now`."""
    return _bisect(keys, _pack_key(hub, level, now)) - _bisect(keys, _pack_key(hub, level, 0))


@inline
def _bisect(keys: np.ndarray, key: int) -> int:
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low
