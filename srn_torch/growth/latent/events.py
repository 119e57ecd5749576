"""The events of one choice, and sums over the candidates that were open at each event."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from srn_torch.growth.actions import ActionLog

CHUNK_ROWS = 8192


class Events(NamedTuple):
    """One row per arc, rating or choice of actor, sorted by chooser and then by time.

    An undirected link has two rows, one per orientation.
    """

    choice: str
    action: np.ndarray
    chooser: np.ndarray
    candidate: np.ndarray
    node_count: np.ndarray  # The candidates that existed before the action.

    @classmethod
    def from_log(cls, log: ActionLog, choice: str) -> Self:
        if choice == "actor":
            mirrored = np.flatnonzero(log.is_link & log.undirected)
            action = np.append(np.arange(len(log)), mirrored)
            actor = np.append(log.actor, log.target[mirrored])
            return cls(choice, action, actor, actor, log.count_users_before()[action])
        chooser, candidate, action = log.get_ratings() if choice == "item" else log.get_arcs()
        order = np.argsort(chooser, kind="stable")
        node_counts = log.count_items_before() if choice == "item" else log.count_users_before()
        return cls(choice, action[order], chooser[order], candidate[order], node_counts[action[order]])

    @property
    def is_existing(self) -> np.ndarray:
        """Whether the candidate existed. Other events are arrivals, which no pool explains."""
        return self.candidate < self.node_count

    def iter_open_sums(self, weights: Tensor) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield chunks of the `is_existing` rows, with the sum of `weights` over each row's open candidates.

        `weights` is [candidates, columns]. The cost is linear in the rows, whatever the degrees.
        """
        prefix_sums = torch.cat([weights.new_zeros(1, weights.shape[1]), weights.cumsum(0)])
        row_count, is_existing = len(self.action), self.is_existing
        group_start = np.arange(row_count)
        if self.choice != "actor":  # An actor may act again. A chosen target or item is closed.
            group_start = np.searchsorted(self.chooser, self.chooser)
        starts = np.unique(group_start[::CHUNK_ROWS])
        for start, stop in zip(starts, [*starts[1:], row_count], strict=False):
            rows = start + np.flatnonzero(is_existing[start:stop])
            sums = _take(prefix_sums, self.node_count[rows])
            if self.choice != "actor":
                chosen = _take(weights, self.candidate[start:stop])
                earlier = chosen.cumsum(0) - chosen
                sums = sums - _take(earlier, rows - start) + _take(earlier, group_start[rows] - start)
            if self.choice == "target":
                chooser_exists = torch.from_numpy(self.chooser[rows] < self.node_count[rows])
                sums = sums - _take(weights, self.chooser[rows]) * chooser_exists[:, None]
            yield rows, sums.clamp(min=0)


def _take(table: Tensor, rows: np.ndarray) -> Tensor:
    return table.index_select(0, torch.from_numpy(rows))
