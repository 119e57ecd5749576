"""An immutable graph of timestamped links and ratings, with point-in-time queries."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from srn_torch.checkpoint.schema import State, read_value, require_state
from srn_torch.data.network import Links, Network, TimeUnit
from srn_torch.data.removal import Removal
from srn_torch.data.splits import get_times, require_times
from srn_torch.features.temporal.aggregators import LinkAggregator, RatingAggregator, find_refresh_counts
from srn_torch.features.temporal.events import EventLog, Events
from srn_torch.features.temporal.state import PairState, Parameters
from srn_torch.features.temporal.time_scale import TimeScale
from srn_torch.features.temporal.value_scale import ValueScale

_BATCH_SIZE = 1 << 13
_QUERY_LOCK = threading.Lock()  # Queries advance the cached aggregators, and the kernels release the GIL.


class QueryTimes(NamedTuple):
    """For each pair: the time of the predicted link, and the exclusive upper bound of the visible events."""

    time: np.ndarray
    cutoff: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "QueryTimes":
        return QueryTimes(self.time[rows], self.cutoff[rows])


class QueryBatch(NamedTuple):
    rows: np.ndarray  # Indices into the query.
    time: np.ndarray
    links: PairState
    ratings: np.ndarray | None  # [pairs, RATING_SUM_COUNT]


@dataclass(frozen=True, eq=False)
class TemporalGraph:
    """The links and, if the model was fitted with dated ones, the ratings.

    The aggregators of the latest query are cached and shared with the graphs that `add_rows` returns, so a
    later query consumes only the events in between. An earlier query, or a late event, replays the log.
    """

    time_scale: TimeScale
    value_scale: ValueScale
    links: EventLog
    ratings: EventLog | None
    first_times: np.ndarray  # [users]: the time of each user's first event, or infinity.
    probation: float = 0.0  # See `Parameters`. 0 turns credibility weighting off.
    _aggregators: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_network(cls, network: Network, scaling: str = "range") -> Self:
        """Build the graph of a `network` whose links all have a time."""
        links = network.coded_links
        time_scale = TimeScale.from_times(require_times(links), links.time_unit)
        network = drop_undated_ratings(network, links.time_unit)
        ratings = EventLog() if len(network.coded_ratings) else None
        graph = cls(time_scale, ValueScale.from_network(network, scaling), EventLog(), ratings, np.empty(0))
        return graph.add_rows(network)

    @property
    def last_time(self) -> float:
        return float(self.links.events.time[-1]) if len(self.links) else 0.0

    def with_probation(self, probation: float) -> Self:
        return self if probation == self.probation else replace(self, probation=probation, _aggregators={})

    def is_known(self, users: np.ndarray, cutoff: np.ndarray | float) -> np.ndarray:
        """Return whether each user has an event before `cutoff`. Negative codes are unknown."""
        known = np.zeros(len(users), bool)
        known[users >= 0] = (
            self.first_times[users[users >= 0]] < np.broadcast_to(cutoff, len(users))[users >= 0]
        )
        return known

    def get_links(self) -> Links:
        """Return the link log, with signs in place of weights."""
        source, target, value, time = self.links.events
        return Links(source, target, np.sign(value).astype(np.int8), time, self.time_scale.unit)

    def sort_links(self, network: Network) -> Links:
        """Return the links of `network` in the log's order, without self-links or duplicates."""
        links = network.coded_links.take(network.coded_links.source != network.coded_links.target)
        return links.take(self.value_scale.encode_links(links).argsort_unique(network.users, network.users))

    def add_rows(self, network: Network) -> Self:
        """Return the graph with the new rows of `network`, except self-links and undated ratings."""
        network = drop_undated_ratings(network, self.time_scale.unit)
        links = network.coded_links.take(network.coded_links.source != network.coded_links.target)
        first_times = np.append(self.first_times, np.full(len(network.users) - len(self.first_times), np.inf))
        link_log, rating_log = self.links, self.ratings
        if len(links):
            events = self.value_scale.encode_links(links)
            link_log = link_log.merge(events, network.users, network.users)
            _lower_times(first_times, events, "source", "target")
        if rating_log is not None and len(network.coded_ratings):
            events = self.value_scale.encode_ratings(network.coded_ratings)
            rating_log = rating_log.merge(events, network.users, network.items)
            _lower_times(first_times, events, "source")
        return replace(self, links=link_log, ratings=rating_log, first_times=first_times)

    def remove_rows(self, removal: Removal) -> Self:
        """Return the graph of the remaining rows, in the new codes."""
        users, items = removal.new_user_codes, removal.new_item_codes
        source, target, value, time = self.links.events.take(removal.keeps_links(*self.links.events[:2]))
        links, ratings = EventLog(Events(users[source], users[target], value, time)), self.ratings
        if ratings is not None:
            user, item, value, time = ratings.events.take(removal.keeps_ratings(*ratings.events[:2]))
            ratings = EventLog(Events(users[user], items[item], value, time))
        first_times = _compute_first_times(links, ratings, int(removal.kept_users.sum()))
        return replace(self, links=links, ratings=ratings, first_times=first_times, _aggregators={})

    def query(self, source: np.ndarray, target: np.ndarray, times: QueryTimes) -> Iterator[QueryBatch]:
        """Yield the state of the pairs in at least one batch, by ascending cutoff."""
        order, local = np.argsort(times.cutoff, kind="stable"), dict[str, Any]()
        counts = self.links.count_before(times.cutoff[order])
        refresh_counts = find_refresh_counts(self.links, counts) * bool(self.probation)
        splits = np.union1d(
            np.flatnonzero(np.diff(refresh_counts)) + 1, np.arange(_BATCH_SIZE, len(order), _BATCH_SIZE)
        )
        for rows, refresh in zip(np.split(order, splits), np.split(refresh_counts, splits), strict=True):
            pairs = np.column_stack([source[rows], target[rows]]).astype(np.int64).clip(-1)
            cutoff, ratings = times.cutoff[rows], None
            with _QUERY_LOCK:
                links = self._aggregate("links", local, pairs, cutoff, int(refresh.max(initial=0)))
                if self.ratings is not None:
                    ratings = self._aggregate("ratings", local, pairs, cutoff, 0)
            yield QueryBatch(rows, times.time[rows], links, ratings)

    def collect(
        self,
        source: np.ndarray,
        target: np.ndarray,
        times: QueryTimes,
        compute: Callable[[QueryBatch], dict[str, np.ndarray]],
    ) -> dict[str, np.ndarray]:
        """Apply `compute` to each batch of `query`, and return its columns in the order of the pairs."""
        columns: dict[str, np.ndarray] = {}
        for batch in self.query(source, target, times):
            for name, values in compute(batch).items():
                if name not in columns:
                    columns[name] = np.empty(len(source), values.dtype)
                columns[name][batch.rows] = values
        return columns

    def to_state(self) -> State:
        return {
            "time_scale": self.time_scale.to_state(),
            "value_scale": self.value_scale.to_state(),
            "probation": self.probation,
            "links": self.links.to_state(),
            "ratings": None if self.ratings is None else self.ratings.to_state(),
        }

    @classmethod
    def from_state(cls, state: State, user_count: int, item_count: int) -> Self:
        scales = TimeScale.from_state(state["time_scale"]), ValueScale.from_state(state["value_scale"])
        links, ratings = EventLog.from_state(state["links"], user_count, user_count), state["ratings"]
        require_state(np.isfinite(links.events.time).all(), "'time' contains infinity")
        ratings = None if ratings is None else EventLog.from_state(ratings, user_count, item_count)
        probation = float(read_value(state, "probation", float))
        return cls(*scales, links, ratings, _compute_first_times(links, ratings, user_count), probation)

    def _aggregate(
        self, name: str, local: dict[str, Any], pairs: np.ndarray, cutoff: np.ndarray, refresh_count: int
    ) -> Any:
        """Query the log `name` with the cached aggregator, or else with one `local` to this query."""
        log, cache = getattr(self, name), self._aggregators
        counts = log.count_before(cutoff)
        first = counts.min(initial=len(log))
        owners = [each for each in (cache, local) if name in each]
        if owners := [each for each in owners if each[name].can_reach(log, first, refresh_count)]:
            aggregator = owners[0].pop(name)  # An interrupted query must not leave it in the cache.
        elif log is self.links:
            decay_rates = np.append(np.log(2) / self.time_scale.half_lives, 0.0)
            parameters = Parameters(decay_rates, self.probation if refresh_count else 0.0, refresh_count)
            aggregator = LinkAggregator(log, parameters, len(self.first_times))
        else:
            aggregator = RatingAggregator(log)
        output = aggregator.query(log, pairs, counts, len(self.first_times))
        cached = cache.get(name)
        is_behind = cached and cached.buffer is log.buffer and cached.consumed > aggregator.consumed
        (local if is_behind else cache)[name] = aggregator
        return output


def drop_undated_ratings(network: Network, time_unit: TimeUnit) -> Network:
    """Drop the ratings without a time in `time_unit`, which may be later than the link to predict."""
    ratings = network.coded_ratings
    return replace(network, coded_ratings=ratings.take(~np.isnan(get_times(ratings, time_unit))))


def _compute_first_times(links: EventLog, ratings: EventLog | None, user_count: int) -> np.ndarray:
    first_times = np.full(user_count, np.inf)
    _lower_times(first_times, links.events, "source", "target")
    if ratings is not None:
        _lower_times(first_times, ratings.events, "source")
    return first_times


def _lower_times(first_times: np.ndarray, events: Events, *columns: str) -> None:
    for column in columns:
        np.minimum.at(first_times, getattr(events, column), events.time)
