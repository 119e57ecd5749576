"""The whole log as time-ordered adjacency lists, and cursors over them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from srn_torch._utils.jit import inline
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.kernels.common import uint32

NEVER = np.iinfo(np.int32).max
BLOCK_SIZE = 128


class History(NamedTuple):
    """Each node's events in CSR form. A list ends with a sentinel at time `NEVER`."""

    offsets: np.ndarray  # [nodes + 1]: where each list starts
    time: np.ndarray  # The action index.
    neighbor: np.ndarray  # The user or item at the other end.
    level: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets) - 1


class Histories:
    """The adjacency lists of a log, each built on first access."""

    def __init__(self, log: ActionLog) -> None:
        self.log = log

    @cached_property
    def actions(self) -> History:
        """user -> target or item"""
        return self._build_user_history(
            self.log.actor, self.log.target, np.arange(len(self.log), dtype=np.int32)
        )

    @cached_property
    def out_links(self) -> History:
        """user -> user"""
        return self._build_user_history(*self.log.get_arcs())

    @cached_property
    def in_links(self) -> History:
        """user <- user"""
        source, target, action = self.log.get_arcs()
        return self._build_user_history(target, source, action)

    @cached_property
    def rated(self) -> History:
        """user -> item"""
        return self._build_user_history(*self.log.get_ratings())

    @cached_property
    def raters(self) -> History:
        """item <- user"""
        rater, item, action = self.log.get_ratings()
        return build_history(len(self.log.items), item, rater, action, self.log.level)

    def _build_user_history(self, user: np.ndarray, neighbor: np.ndarray, action: np.ndarray) -> History:
        return build_history(len(self.log.users), user, neighbor, action, self.log.level)


class Cursors(NamedTuple):
    """Positions in several lists of one history, with the time of the entry at each."""

    position: np.ndarray
    next_time: np.ndarray
    pending: np.ndarray  # The slots that `find_pending` lists.
    block_time: np.ndarray  # A lower bound on `next_time` in each block of slots.

    @classmethod
    def allocate(cls, size: int) -> "Cursors":
        pending, block_time = np.empty(size + 1, np.uint32), np.zeros(size // BLOCK_SIZE + 1, np.int32)
        return cls(np.empty(size, np.uint32), np.empty(size, np.int32), pending, block_time)


def build_history(
    nodes: int, node: np.ndarray, neighbor: np.ndarray, time: np.ndarray, level: np.ndarray
) -> History:
    """Group time-ordered events by `node`. `level` covers the whole log. All arrays are int32."""
    offsets = np.append(0, np.cumsum(np.bincount(node, minlength=nodes) + 1))
    history = History(offsets, *np.full((3, offsets[-1]), NEVER, np.int32))
    # Sorting packed (node, event) keys is several times faster than a stable argsort.
    keys = np.sort(node.astype(np.int64) << 32 | np.arange(len(node)))
    events, positions = keys & (2**32 - 1), np.arange(len(node)) + (keys >> 32)
    history.time[positions], history.neighbor[positions] = time[events], neighbor[events]
    history.level[positions] = level[time[events]]
    return history


@inline
def seek(history: History, node: int, position: int, now: int) -> int:
    """Return the first position in `node`'s list, from `position` on, whose time is at least `now`."""
    if history.time[position] >= now:
        return position
    last = history.offsets[node + 1] - 1
    while position < last:
        middle = (position + last) >> 1
        if history.time[middle] < now:
            position = middle + 1
        else:
            last = middle
    return position


@inline
def count_before(history: History, node: int, now: int) -> int:
    return seek(history, node, history.offsets[node], now) - history.offsets[node]


@inline
def set_cursor(cursors: Cursors, slot: int, history: History, position: int) -> None:
    cursors.position[uint32(slot)] = position
    time = cursors.next_time[uint32(slot)] = history.time[uint32(position)]
    block = uint32(slot) // BLOCK_SIZE
    cursors.block_time[block] = min(cursors.block_time[block], time)


@inline
def reset_cursor(cursors: Cursors, slot: int, history: History, node: int) -> None:
    set_cursor(cursors, slot, history, history.offsets[node])


@inline
def find_pending(cursors: Cursors, count: int, now: int) -> int:
    """List those of the first `count` cursors that have entries before `now`, and return their number.

    The caller must advance them. The condition is unpredictable, so the inner loop is branchless.
    """
    pending = 0
    for block in range((count + BLOCK_SIZE - 1) // BLOCK_SIZE):
        if cursors.block_time[block] < now:
            earliest = NEVER  # `set_cursor` will lower it for the pending ones.
            for slot in range(block * BLOCK_SIZE, min((block + 1) * BLOCK_SIZE, count)):
                time = cursors.next_time[uint32(slot)]
                cursors.pending[uint32(pending)] = slot
                pending += time < now
                earliest = min(earliest, NEVER if time < now else time)
            cursors.block_time[block] = earliest
    return pending
