"""Training examples for the temporal heads: past links, each with its features at several cutoffs."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from srn_torch.callback import Callback
from srn_torch.data.vocabulary import UNKNOWN
from srn_torch.features.temporal.features import SIGNS, compute_features, get_feature_names
from srn_torch.features.temporal.graph import QueryTimes, TemporalGraph

_MAX_LINKS = 100_000
_CUTOFFS_PER_LINK = 4
ACCOUNT_FEATURES = tuple(name for name in get_feature_names(False) if name.startswith("target_"))

# Counts and times alone forecast better on validation data than all features of the account.
RISK_FEATURES = tuple(name for name in ACCOUNT_FEATURES if name.endswith(SIGNS) or "_activity_" in name)


class Examples(NamedTuple):
    names: Sequence[str]
    features: np.ndarray  # float32 [examples, names]
    sign: np.ndarray
    group: np.ndarray  # Such as the index of the labelled link. Examples of one group are not independent.

    def take(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(self.names, self.features[rows], self.sign[rows], self.group[rows])

    def append_columns(self, columns: Mapping[str, np.ndarray]) -> "Examples":
        if not columns:
            return self
        features = np.concatenate([self.features, np.array([*columns.values()], np.float32).T], axis=1)
        return self._replace(names=(*self.names, *columns), features=features)


def build_link_examples(
    graph: TemporalGraph, train_end: float, seed: int, callback: Callback
) -> tuple[Examples, np.ndarray]:
    """Return the examples, and a mask of those from `train_end` on whose cutoff is that of daily updates."""
    links, scale, rng = graph.links.events, graph.time_scale, np.random.default_rng(seed)
    index = _sample_links(graph, rng)
    time, max_lag = links.time[index], scale.span / 4
    min_lag = min(scale.day, max_lag / 4)
    cutoffs = [
        np.maximum(scale.floor_to_day(time), np.where(time >= train_end, train_end, -np.inf)),
        time,
        time - scale.month * rng.random(len(index)),
        time - min_lag * (max_lag / min_lag) ** rng.random(len(index)),
    ]
    is_daily = np.arange(len(cutoffs) * len(index)) < len(index)
    index, cutoff = np.tile(index, len(cutoffs)), np.concatenate(cutoffs)
    has_history = cutoff > links.time[0]
    index, times = index[has_history], QueryTimes(links.time[index], cutoff).take(has_history)
    names = get_feature_names(graph.ratings is not None)
    features = compute_feature_table(graph, names, links.source[index], links.target[index], times, callback)
    examples = Examples(names, features, np.sign(links.value[index]), index)
    return examples, is_daily[has_history] & (times.time >= train_end)


def build_next_link_examples(graph: TemporalGraph, seed: int, callback: Callback) -> Examples:
    """Sample accounts at random times, labelled with the next link that they receive within a month."""
    links, rng = graph.links.events, np.random.default_rng(seed)
    index = np.repeat(_sample_links(graph, rng), _CUTOFFS_PER_LINK)
    cutoff = links.time[index] - graph.time_scale.month * rng.random(len(index))
    is_next = (find_previous_times(links.target, links.time)[index] < cutoff) & graph.is_known(
        links.target[index], cutoff
    )
    index, cutoff = index[is_next], cutoff[is_next]
    features = compute_account_features(graph, ACCOUNT_FEATURES, links.target[index], cutoff, callback)
    return Examples(ACCOUNT_FEATURES, features, np.sign(links.value[index]), index)


def compute_account_features(
    graph: TemporalGraph, names: Sequence[str], users: np.ndarray, cutoff: np.ndarray, callback: Callback
) -> np.ndarray:
    """Return float32 [users, names], each as of its `cutoff`."""
    source, times = np.full(len(users), UNKNOWN), QueryTimes(cutoff, cutoff)
    return compute_feature_table(graph, names, source, users, times, callback)


def compute_feature_table(
    graph: TemporalGraph,
    names: Sequence[str],
    source: np.ndarray,
    target: np.ndarray,
    times: QueryTimes,
    callback: Callback,
) -> np.ndarray:
    """Return float32 [pairs, names]."""
    columns = find_feature_columns(tuple(names))
    table, done = np.empty((len(source), len(names)), np.float32), 0
    for batch in graph.query(source, target, times):
        table[batch.rows] = compute_features(batch, graph).take(columns, axis=1)
        callback.progress(done := done + len(batch.rows), len(source))
    return table


@cache
def find_feature_columns(names: tuple[str, ...]) -> np.ndarray:
    return np.array([get_feature_names(True).index(name) for name in names])


def find_previous_times(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For events in time order, return the time of the same user's previous event, or minus infinity."""
    order, previous = np.argsort(users, kind="stable"), np.full(len(times), -np.inf)
    same_user = users[order[1:]] == users[order[:-1]]
    previous[order[1:][same_user]] = times[order[:-1][same_user]]
    return previous


def _sample_links(graph: TemporalGraph, rng: np.random.Generator) -> np.ndarray:
    signed = np.flatnonzero(graph.links.events.value)
    return np.sort(rng.choice(signed, _MAX_LINKS, replace=False)) if len(signed) > _MAX_LINKS else signed
