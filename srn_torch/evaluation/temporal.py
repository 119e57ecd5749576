"""Backtesting a sign model on the end of a log, under several update schedules."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from srn_torch import metrics
from srn_torch.callback import Callback
from srn_torch.data.network import Links, Network, Ratings
from srn_torch.data.reciprocity import is_mirrored_log
from srn_torch.data.splits import get_times, select_before, select_test_rows
from srn_torch.features.temporal import state as ix
from srn_torch.features.temporal.features import compute_status
from srn_torch.features.temporal.graph import QueryBatch, QueryTimes, TemporalGraph
from srn_torch.features.temporal.time_scale import SECONDS_PER_DAY
from srn_torch.models.signs.model import SignModel
from srn_torch.models.signs.rule import SignRule
from srn_torch.models.signs.temporal.examples import find_previous_times
from srn_torch.models.signs.temporal.model import TemporalSignModel
from srn_torch.models.signs.temporal.risk import count_negative_links, sample_periods

MAX_TEST_LINKS = 200_000
MAX_STATIC_UPDATES = 1000  # A static model has no point-in-time queries, so it is updated for each day.


class Predictions(NamedTuple):
    labels: np.ndarray
    score: np.ndarray
    probability: np.ndarray
    sign: np.ndarray

    @classmethod
    def from_probability(cls, labels: np.ndarray, probability: np.ndarray) -> "Predictions":
        return cls(labels, probability, probability, np.where(probability > 0.5, 1, -1))

    @classmethod
    def from_scores(cls, labels: np.ndarray, score: np.ndarray, rule: SignRule) -> "Predictions":
        return cls(labels, score, rule.compute_probability(score), np.where(score > rule.threshold, 1, -1))

    def compute_metrics(self, rows: np.ndarray | slice = slice(None)) -> dict[str, float]:
        """Compute each metric with its 95% interval. The result is empty if `rows` are too few."""
        labels, score, probability, sign = (column[rows] for column in self)
        values = metrics.compute_sign_metrics(labels, score, probability, sign)
        hits = int(((labels < 0) & (sign < 0)).sum())
        for name, count in (
            ("negative_precision", (sign < 0).sum()),
            ("negative_recall", (labels < 0).sum()),
        ):
            if values and count >= metrics.FEWEST_OF_A_SIGN:
                low, high = betaincinv(hits + 0.5, count - hits + 0.5, [0.025, 0.975])  # Jeffreys' interval.
                rate = hits / int(count)
                values |= {
                    name: rate,
                    f"{name}_low": min(float(low), rate),
                    f"{name}_high": max(float(high), rate),
                }
        return values

    def compute_named_metrics(
        self, name: str, rows: np.ndarray | slice = slice(None), calibration: bool = False
    ) -> dict[str, float]:
        """Compute `auc_<name>`, and with `calibration` also `calibration_error_<name>`, with intervals."""
        values = self.compute_metrics(rows)
        return {
            f"{metric}_{name}{suffix}": values[metric + suffix]
            for metric in ("auc", *["calibration_error"] * calibration)
            for suffix in ("", "_low", "_high")
            if metric in values
        }


@dataclass(frozen=True, eq=False)
class TemporalEvaluation:
    """The predictions for the test links. `model` and `reputation` have one entry per update schedule.

    Attributes:
        links: The test links, without mirrored duplicates, and sampled if they exceed `MAX_TEST_LINKS`.
        links_per_day: The rate of test links before sampling, or None if times are not dates.
        schedule: The update schedule of the main metrics.
        reputation: The baseline, which is the decayed positive rate of the target's received links.
        subsets: Masks of the links between strangers, of newcomers, and without a known reverse.
        risk_metrics: The metrics of `risk`, `conditional_risk` and their baselines, if the model has them.
    """

    links: Links
    links_per_day: float | None
    train_end: float
    mirrored: bool
    schedule: str
    model: dict[str, Predictions]
    reputation: dict[str, Predictions]
    subsets: dict[str, np.ndarray]
    status_gap: np.ndarray
    risk_metrics: dict[str, float]

    @property
    def metrics(self) -> dict[str, float]:
        """All metrics of the main schedule, and the AUC of each schedule, subset and baseline."""
        main = self.model[self.schedule]
        values = main.compute_metrics() | self.reputation[self.schedule].compute_named_metrics("reputation")
        for name, predictions in self.model.items():
            values |= predictions.compute_named_metrics(name, calibration=True)
        for name, rows in self.subsets.items():
            values |= main.compute_named_metrics(name, rows)
        return values | self.risk_metrics


def evaluate_temporal(
    model: SignModel, network: Network, train_end: float, callback: Callback
) -> TemporalEvaluation:
    """Score the links of `network` from `train_end` on, and leave `model` updated with them."""
    test_rows, mirrored = _select_between(network, train_end, np.inf), is_mirrored_log(network)
    if not model.known_items.any():  # The first rating came after `train_end`.
        test_rows = replace(test_rows, coded_ratings=Ratings.empty())
    if isinstance(model, TemporalSignModel):
        graph, max_days = model.update_from(test_rows).scorer.graph, MAX_TEST_LINKS
    else:
        training_rows = select_before(network, train_end, network.coded_links.time_unit)
        graph, max_days = TemporalGraph.from_network(training_rows).add_rows(test_rows), MAX_STATIC_UPDATES
    rows = select_test_rows(graph.get_links(), train_end, mirrored)
    day_count = max((graph.last_time - train_end) / SECONDS_PER_DAY, 1.0)
    links_per_day = len(rows) / day_count if graph.time_scale.unit == "seconds" else None
    rows = _sample_test_rows(graph, rows, max_days)
    links, time = graph.sort_links(network).take(rows), graph.links.events.time[rows]
    cutoffs, schedule = graph.time_scale.compute_cutoffs(time, train_end), graph.time_scale.default_schedule
    finest, *_, monthly, _ = cutoffs
    # All schedules go into one query, so the log is replayed once.
    repeated = links.take(np.tile(np.arange(len(links)), len(cutoffs)))
    times = QueryTimes(np.tile(time, len(cutoffs)), np.concatenate(list(cutoffs.values())))
    columns = graph.with_probation(0).collect(repeated.source, repeated.target, times, _read_history)
    history = {name: _split_by_schedule(column, cutoffs) for name, column in columns.items()}
    if isinstance(model, TemporalSignModel):
        scores = _split_by_schedule(model.predict_links(repeated, times=times).score, cutoffs)
        main_times = QueryTimes(time, cutoffs[schedule])
        status_gap = graph.collect(links.source, links.target, main_times, _read_history)["status_gap"]
        risk = _evaluate_conditional_risk(model, rows, cutoffs[monthly]) | _evaluate_risk(model, train_end)
    else:
        scores = {
            name: _score_with_updates(model, test_rows, links, cutoff, callback.stage(name))
            for name, cutoff in cutoffs.items()
            if name != "each_link"
        }
        status = (
            model.status()["status"].to_numpy() if model.has_status else np.full(len(model.users), np.nan)
        )
        status_gap, risk = status[links.target] - status[links.source], {}
        if model.sign_rule.scorer is not None:
            model.update_from(test_rows)
    predictions = {
        name: Predictions.from_scores(links.sign, each, model.sign_rule) for name, each in scores.items()
    }
    reputation = {
        name: Predictions.from_probability(links.sign, history["reputation"][name]) for name in scores
    }
    subsets = {"strangers": history["strangers"][finest]}
    subsets |= {name: history[name][schedule] for name in ("newcomers", "reverse_unknown")}
    return TemporalEvaluation(
        links,
        links_per_day,
        train_end,
        mirrored,
        schedule,
        predictions,
        reputation,
        subsets,
        status_gap,
        risk,
    )


def _sample_test_rows(graph: TemporalGraph, rows: np.ndarray, max_days: int) -> np.ndarray:
    days, day = np.unique(graph.time_scale.floor_to_day(graph.links.events.time[rows]), return_inverse=True)
    sample = rows[day % math.ceil(len(days) / max_days) == 0]
    sample = sample[:: math.ceil(len(sample) / MAX_TEST_LINKS)]
    return sample if metrics.has_enough_signs(graph.links.events.value[sample]) else rows


def _read_history(batch: QueryBatch) -> dict[str, np.ndarray]:
    state, status = batch.links, compute_status(batch.links.sums)
    counts = state.sums[..., [ix.NEGATIVE, ix.POSITIVE]]
    prior = counts[:, ix.NETWORK, ix.OUT, ix.NO_DECAY] + 1  # Normalised to one pseudo-count.
    received = counts[:, ix.TARGET, ix.IN, ix.SLOWEST_DECAY] + prior / prior.sum(1, keepdims=True)
    return {
        "reputation": (received[:, 1] / received.sum(1)).astype(float),
        "strangers": ~state.previous.any(1),
        "newcomers": ~state.degree[:, : ix.NETWORK].all(1),
        "reverse_unknown": state.previous[:, ix.IN] == 0,
        "status_gap": status[:, ix.TARGET] - status[:, ix.SOURCE],
    }


def _split_by_schedule(column: np.ndarray, schedules: Iterable[str]) -> dict[str, np.ndarray]:
    names = list(schedules)
    return dict(zip(names, np.split(column, len(names)), strict=True))


def _evaluate_conditional_risk(
    model: TemporalSignModel, rows: np.ndarray, cutoff: np.ndarray
) -> dict[str, float]:
    """Evaluate on the first link that each known account receives after its `cutoff`."""
    graph = model.scorer.graph
    links, events = graph.get_links().take(rows), graph.links.events
    is_next = find_previous_times(events.target, events.time)[rows] < cutoff
    is_next &= graph.is_known(links.target, cutoff)
    users, cutoff, labels = links.target[is_next], cutoff[is_next], links.sign[is_next]
    return _evaluate_accounts(model, "conditional_risk", users, cutoff, labels)[0]


def _evaluate_risk(model: TemporalSignModel, train_end: float) -> dict[str, float]:
    """Evaluate on all known accounts at the start of each test period of one horizon."""
    graph, horizon = model.scorer.graph, model.scorer.risk_horizon
    users, cutoff, labels = sample_periods(graph, horizon, train_end, np.random.default_rng(0))
    values, risk = _evaluate_accounts(model, "risk", users, cutoff, labels)
    if values:
        rule = score_recent_negatives(graph, users, cutoff, horizon)
        values["average_precision_risk"] = metrics.compute_average_precision(labels, -risk)
        values["average_precision_risk_rule"] = metrics.compute_average_precision(labels, -rule)
    return values


def score_recent_negatives(
    graph: TemporalGraph, users: np.ndarray, cutoff: np.ndarray, window: float
) -> np.ndarray:
    """Count the negative links received in the last `window`, with ties broken by a decayed count."""
    counts = [count_negative_links(graph, users, cutoff - window * 2**power, cutoff) for power in range(6)]
    return counts[0] + np.tanh(sum(count / 2**power for power, count in enumerate(counts)) / 100)


def _evaluate_accounts(
    model: TemporalSignModel, name: str, users: np.ndarray, cutoff: np.ndarray, labels: np.ndarray
) -> tuple[dict[str, float], np.ndarray]:
    """Return the metrics of the column `name` of `risk` and of reputation, and that column."""
    graph, risk = model.scorer.graph.with_probation(0), model.scorer.compute_risk(users, cutoff)[name]
    reputation = graph.collect(users, users, QueryTimes(cutoff, cutoff), _read_history)["reputation"]
    values = Predictions.from_probability(labels, 1 - risk).compute_named_metrics(name, calibration=True)
    return values | Predictions.from_probability(labels, reputation).compute_named_metrics(
        f"{name}_reputation"
    ), risk


def _score_with_updates(
    model: SignModel, test_rows: Network, links: Links, cutoff: np.ndarray, callback: Callback
) -> np.ndarray:
    model, scores = copy.deepcopy(model), []
    update_times, starts = np.unique(cutoff, return_index=True)
    batches = np.split(np.arange(len(links)), starts[1:])
    for (start, stop), rows in zip(pairwise([-np.inf, *update_times]), batches, strict=True):
        if model.sign_rule.scorer is not None:
            model.update_from(_select_between(test_rows, start, stop))
        scores.append(model.predict_links(links.take(rows)).score)
        callback.progress(len(scores), len(batches))
    return np.concatenate(scores)


def _select_between(network: Network, start: float, stop: float) -> Network:
    """Select the rows whose time, in the unit of the links, is in [`start`, `stop`)."""
    time_unit = network.coded_links.time_unit

    def select[Rows: (Links, Ratings)](rows: Rows) -> Rows:
        times = get_times(rows, time_unit)
        return rows.take((start <= times) & (times < stop))

    return replace(
        network, coded_links=select(network.coded_links), coded_ratings=select(network.coded_ratings)
    )
