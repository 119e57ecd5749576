"""Running aggregates over a prefix of an event log. They only move forward in time."""

__lazy_modules__ = ["srn_torch.features.temporal.kernels"]

import numpy as np

from srn_torch.features.credibility import DAMPING, compute_credibility
from srn_torch.features.temporal import state as ix
from srn_torch.features.temporal.events import EventLog
from srn_torch.features.temporal.kernels import query_links, query_ratings, rehash
from srn_torch.features.temporal.state import (
    RATING_SUM_COUNT,
    USER_OFFSET,
    Adjacency,
    PairState,
    Parameters,
    UserState,
    reserve_rows,
)

_SEED_FRACTION, _MIN_SEED_LINKS = 0.05, 100  # The accounts in these first links are trusted a priori.
# Credibility is recomputed at fixed lengths of the log, so it does not depend on how updates were batched.
_REFRESH_COUNTS = (2 * _MIN_SEED_LINKS * 1.5 ** np.arange(45)).astype(np.int64)


def find_refresh_counts(log: EventLog, counts: np.ndarray) -> np.ndarray:
    """Return, for each of `counts`, the number of links at the latest credibility refresh, or 0."""
    time = log.events.time
    refresh_times = time[_REFRESH_COUNTS[: np.searchsorted(_REFRESH_COUNTS, len(time), side="right")] - 1]
    refresh_counts = np.append(0, np.searchsorted(time, refresh_times, side="right"))
    return refresh_counts[np.searchsorted(refresh_counts, counts, side="right") - 1]


class Aggregator:
    """The state after the first `consumed` events of every log that has this `buffer`.

    `query(log, pairs, counts, user_count)` returns the state of each pair of user codes after its count of
    events. `counts` must ascend from `consumed`.
    """

    def __init__(self, log: EventLog, refresh_count: int = 0) -> None:
        self.refresh_count = refresh_count
        self.buffer, self.consumed, self.adjacency = log.buffer, 0, Adjacency.create_empty()

    def can_reach(self, log: EventLog, count: int, refresh_count: int) -> bool:
        return self.buffer is log.buffer and self.consumed <= count and self.refresh_count == refresh_count

    def _advance(self, counts: np.ndarray, user_count: int, entries_per_event: int) -> int:
        """Reserve memory for the events up to `counts`, and return the previous `consumed`."""
        start, self.consumed = self.consumed, int(counts.max(initial=self.consumed))
        entries, slots, entry_count, *by_user = self.adjacency
        capacity = int(entry_count[0]) + entries_per_event * (self.consumed - start) + 1
        if needs_rehash := 3 * capacity > 2 * len(slots):
            slots = np.zeros(1 << (2 * capacity).bit_length(), np.int32)
        by_user = [reserve_rows(array, user_count + USER_OFFSET) for array in by_user]
        self.adjacency = Adjacency(reserve_rows(entries, capacity), slots, entry_count, *by_user)
        if needs_rehash:
            rehash(self.adjacency)
        return start


class LinkAggregator(Aggregator):
    """Weights the first `refresh_count` links by the credibility that they imply, and later ones online."""

    def __init__(self, log: EventLog, parameters: Parameters, user_count: int) -> None:
        super().__init__(log, parameters.refresh_count)
        self.parameters, self.users = parameters, UserState.create_empty(len(parameters.decay_rates))
        self._reserve_users(user_count)
        if self.refresh_count:
            source, target, value, time = log.events.take(slice(self.refresh_count))
            is_seed = time <= time[max(int(_SEED_FRACTION * len(time)), _MIN_SEED_LINKS)]
            seeds = np.union1d(source[is_seed], target[is_seed])
            credibility, mass = compute_credibility(source, target, value, user_count, seeds)
            trust = self.users.trust[USER_OFFSET : USER_OFFSET + user_count]
            trust[:, ix.CREDIBILITY], trust[:, ix.MASS], trust[:, ix.BUDGET] = (
                credibility,
                mass,
                DAMPING * mass,
            )
            trust[:, ix.ENDORSEMENTS] = np.bincount(source[value > 0], minlength=user_count)

    def query(self, log: EventLog, pairs: np.ndarray, counts: np.ndarray, user_count: int) -> PairState:
        start = self._advance(counts, user_count, 2)
        output = PairState.allocate(len(counts), len(self.parameters.decay_rates))
        self._reserve_users(user_count)
        query_links(
            self.users,
            self.adjacency,
            self.parameters,
            log.events,
            start,
            pairs + USER_OFFSET,
            counts,
            output,
        )
        return output

    def _reserve_users(self, user_count: int) -> None:
        self.users = UserState(*(reserve_rows(array, user_count + USER_OFFSET) for array in self.users))


class RatingAggregator(Aggregator):
    def query(self, log: EventLog, pairs: np.ndarray, counts: np.ndarray, user_count: int) -> np.ndarray:
        start, sums = (
            self._advance(counts, user_count, 1),
            np.zeros((len(counts), RATING_SUM_COUNT), np.float32),
        )
        query_ratings(self.adjacency, log.events, start, pairs + USER_OFFSET, counts, sums)
        return sums
