"""A model of action times, independent of the actions' content.

The series is the gaps between actions (a geometric mixture) or, if many actions share each tick, the counts
per tick (negative binomial). Its conditional mean blends the overall mean with two exponential moving
averages.
"""

__lazy_modules__ = ["scipy.special"]

import logging
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field, replace
from itertools import islice, product
from numbers import Real
from typing import Self, get_args

import numpy as np
import pandas as pd
from scipy.special import betainc, betaln

from srn_torch._utils.resources import require_memory
from srn_torch.checkpoint.schema import State, read_choice, read_value, require_state
from srn_torch.data.network import TimeUnit
from srn_torch.errors import UserError

DAY = 86_400.0
SPANS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
PERSISTENCES = (0.0, 0.5, 0.8, 0.9)
SLOW_SPAN_FACTOR = 30  # The slow average's span, as a multiple of the fast one's.
GAP_SCALES = (0.003, 0.05, 0.5, 3.0)  # Initial component means, relative to the expected gap.
MAX_FIT_VALUES = 20_000  # Longer series are subsampled evenly.
BATCH_SIZE = 4096
STATE_KEYS = (  # In the order of the fields.
    *("time_unit", "origin", "tick", "counted", "shortest", "mean", "memory"),
    *("persistence", "slow_persistence", "weights", "scales", "shape"),
)


@dataclass(frozen=True)
class WaitingTimes:
    """A fitted model of the time between actions. The default instance numbers actions 1, 2, 3, ..."""

    time_unit: TimeUnit = "steps"
    origin: float = 0.0  # The start time of a sample from an empty network.
    tick: float = 1.0  # The time resolution; gaps are integer multiples of it.
    is_counts: bool = False  # Whether the series is counts per tick, and not gaps.
    min_gap: int = 1  # In ticks: 0 if any two actions share a time, else 1.
    mean: float = 0.0
    span: float = 1.0  # The span of the fast moving average.
    persistence: float = 0.0  # The fast average's weight.
    slow_persistence: float = 0.0  # The slow average's fraction of the remaining weight.
    weights: list[float] = field(default_factory=lambda: [1.0])
    scales: list[float] = field(default_factory=lambda: [1.0])
    shape: float = 1e6  # Of the negative binomial; large is Poisson.

    @classmethod
    def fit(cls, times: np.ndarray, time_unit: TimeUnit) -> Self:
        """Fit a model to the sorted `times` of the scored actions."""
        gaps = np.diff(times)
        if not gaps.any():
            return cls()
        tick = _infer_resolution(gaps[gaps > 0])
        unit = DAY if time_unit == "seconds" else tick
        model = cls(
            time_unit=time_unit,
            origin=float(times[0] // unit * unit),  # Rounded, so that no action's time is published.
            tick=tick,
            is_counts=bool(len(gaps) > np.rint(gaps / tick).sum()),
            min_gap=int(gaps.all()),
        )
        series = model._to_complete_series(times)
        rows = slice(0, len(series), -(-len(series) // MAX_FIT_VALUES))
        model = replace(model, mean=float(max(series.mean(), 0.5 / len(series))))._fit_mean(series, rows)
        fit_noise = model._fit_shape if model.is_counts else model._fit_mixture
        return fit_noise(series[rows], model._predict_means(series)[rows])

    @property
    def fitted(self) -> bool:
        return self.mean > 0

    def to_constant_rate(self) -> Self:
        """Return the baseline: independent actions at the same mean rate."""
        return type(self)(self.time_unit, self.origin, self.tick, self.is_counts, self.min_gap, self.mean)

    def log_likelihood(self, times: np.ndarray) -> float:
        """Return the log-likelihood of `times[1:]` given `times[0]`, at the resolution of a tick."""
        series = self.to_series(times)
        expected = self._predict_means(series)
        if not self.is_counts:
            return float(np.logaddexp.reduce(self._compute_gap_terms(series, expected), axis=0).sum())
        shape, success = self.shape, expected / (self.shape + expected)
        coefficient = -betaln(series + 1, shape) - np.log(series + shape)
        terms = coefficient + series * np.log(success) + shape * np.log1p(-success)
        # The first count is conditioned on being positive, and the last is right-censored.
        first, last = betainc([1, series[-1]], shape, success[[0, -1]])
        return float(terms[:-1].sum() + (np.log(last) if last > 0 else terms[-1]) - np.log(first))

    def gain(self, times: np.ndarray, first: int = 1) -> float:
        """Return the log-likelihood gain of `times[first:]` over a constant rate, in nats per action."""
        baseline = self.to_constant_rate()
        total, head = (self.log_likelihood(t) - baseline.log_likelihood(t) for t in (times, times[:first]))
        return (total - head) / max(len(times) - first, 1)

    def sample(self, actions: int, rng: np.random.Generator, history: np.ndarray | None = None) -> np.ndarray:
        """Sample the times of `actions` actions, conditioned on the earlier times in `history`."""
        if not self.fitted:
            return self._get_start_time(history) + np.arange(1.0, actions + 1)
        batches, count = [np.empty(0)], 0
        stream = self._iter_batches(rng, history)
        while count < actions:
            batches.append(next(stream))
            count += len(batches[-1])
        return np.concatenate(batches)[:actions]

    def sample_days(
        self, days: float, rng: np.random.Generator, history: np.ndarray | None = None
    ) -> np.ndarray:
        """Sample all action times in the next `days` days, or time units if the times are not dates."""
        if not self.fitted:
            raise UserError("This model has no waiting times. Give a number of actions in place of days.")
        if not isinstance(days, Real) or not 0 < days < np.inf:
            raise UserError(f"days must be a positive number, not {days!r}.")
        if self.time_unit == "steps":
            logging.getLogger(__name__).info("The log's times are not dates, so a day is one unit of them.")
        duration = days * (DAY if self.time_unit == "seconds" else 1.0)
        rate = self.mean if self.is_counts else 1 / (self.mean + self.min_gap)
        require_memory(32 * rate * duration / self.tick, f"Sampling {days:g} days", "Ask for fewer days.")
        end = self._get_start_time(history) + duration
        batches = []
        for batch in self._iter_batches(rng, history):
            batches.append(batch[batch <= end])
            if len(batches[-1]) < len(batch):
                break
        return np.concatenate(batches)

    def sample_counts(self, ticks: int, rng: np.random.Generator) -> np.ndarray:
        """Sample the number of actions in each of `ticks` ticks. It requires `is_counts`."""
        return np.array([len(batch) for batch in islice(self._iter_batches(rng, None), ticks)])

    def to_state(self) -> State:
        return dict(zip(STATE_KEYS, astuple(self), strict=True))

    @classmethod
    def from_state(cls, state: State) -> Self:
        defaults = cls().to_state()
        model = cls(*(read_value(state, key, type(default)) for key, default in defaults.items()))
        read_choice(state, "time_unit", get_args(TimeUnit))
        require_state(0 < len(model.weights) == len(model.scales), "'weights' and 'scales' differ in length")
        positives = model.tick, model.span, model.shape, *model.weights, *model.scales
        require_state(all(0 < value < np.inf for value in positives), "a waiting-time scale is not positive")
        return model

    def to_series(self, times: np.ndarray) -> np.ndarray:
        """Return the counts per tick, or the gaps in ticks minus `min_gap`."""
        gaps = np.rint(np.diff(times) / self.tick)
        if self.is_counts:
            return np.bincount(np.r_[0, gaps.cumsum()].astype(np.int64)).astype(np.float64)
        return np.maximum(gaps - self.min_gap, 0)

    def _to_complete_series(self, times: np.ndarray) -> np.ndarray:
        """Drop the last tick's count, which the end of the log may censor."""
        series = self.to_series(times)
        return series[:-1] if self.is_counts else series

    def _compute_averages(self, series: np.ndarray) -> np.ndarray:
        """Return the fast and slow averages [2, values + 1], before each value and after the last."""
        values = pd.Series(np.r_[self.mean, series])
        spans = self.span, self.span * SLOW_SPAN_FACTOR
        return np.array([values.ewm(alpha=1 / span, adjust=False).mean() for span in spans])

    def _blend[T: (float, np.ndarray)](self, fast: T, slow: T) -> T:
        anchor = self.mean + self.slow_persistence * (slow - self.mean)
        return anchor + self.persistence * (fast - anchor)

    def _update_averages(self, fast: float, slow: float, value: float) -> tuple[float, float]:
        return fast + (value - fast) / self.span, slow + (value - slow) / (self.span * SLOW_SPAN_FACTOR)

    def _predict_means(self, series: np.ndarray) -> np.ndarray:
        return self._blend(*self._compute_averages(series)[:, :-1])

    def _fit_mean(self, series: np.ndarray, rows: slice) -> Self:
        """Search a grid by exponential quasi-likelihood, which assumes only the conditional mean."""
        averages = {m: replace(self, span=m)._compute_averages(series)[:, rows].copy() for m in SPANS}

        def compute_loss(model: "WaitingTimes") -> float:
            expected = model._blend(*averages[model.span])
            return float((np.log(expected) + series[rows] / expected).sum())

        grid = product(SPANS, PERSISTENCES, PERSISTENCES)
        models = (replace(self, span=s, persistence=p, slow_persistence=q) for s, p, q in grid)
        return min(models, key=compute_loss)

    def _fit_shape(self, counts: np.ndarray, expected: np.ndarray) -> Self:
        if len(counts) < 2:  # A single count has no variance.
            return replace(self, shape=1.0)
        excess = (((counts - expected) ** 2 - expected) / expected**2).mean()
        return replace(self, shape=float(1 / max(excess, 1 / WaitingTimes.shape)))

    def _compute_gap_terms(self, gaps: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Return the log joint probability [components, gaps] of each component and gap."""
        means = np.maximum(np.outer(self.scales, expected), 1e-12)
        return np.log(self.weights)[:, None] - gaps * np.log1p(1 / means) - np.log1p(means)

    def _fit_mixture(self, gaps: np.ndarray, expected: np.ndarray) -> Self:
        """Fit the component weights and scales by expectation maximisation."""
        model = replace(self, weights=[1 / len(GAP_SCALES)] * len(GAP_SCALES), scales=list(GAP_SCALES))
        for _ in range(60):
            terms = model._compute_gap_terms(gaps, expected)
            responsibilities = np.exp(terms - terms.max(axis=0))
            responsibilities /= responsibilities.sum(axis=0)
            mass = responsibilities.sum(axis=1) + 0.01  # A weak prior keeps every weight positive.
            weights = mass / mass.sum()
            scales = (responsibilities @ (gaps / expected) + 0.01 * np.array(GAP_SCALES)) / mass
            model = replace(model, weights=weights.tolist(), scales=scales.tolist())
        # A mixture mean of 1 keeps the sampled rate stationary.
        return replace(model, scales=(scales / (weights @ scales)).tolist())

    def _get_start_time(self, history: np.ndarray | None) -> float:
        return self.origin if history is None or not len(history) else float(history[-1])

    def _iter_batches(self, rng: np.random.Generator, history: np.ndarray | None) -> Iterator[np.ndarray]:
        """Yield batches of times indefinitely."""
        series = np.empty(0) if history is None or not len(history) else self._to_complete_series(history)
        fast, slow = self._compute_averages(series)[:, -1].tolist()
        start, ticks = self._get_start_time(history), 0
        while True:
            if self.is_counts:
                count = rng.poisson(self._blend(fast, slow) * rng.gamma(self.shape, 1 / self.shape))
                fast, slow = self._update_averages(fast, slow, count)
                ticks += 1
                yield np.full(count, start + ticks * self.tick)
                continue
            # A Poisson number with an exponential mean is geometric.
            noise = rng.exponential(rng.choice(self.scales, BATCH_SIZE, p=self.weights)).tolist()
            rates = []
            for factor in noise:
                rates.append(self._blend(fast, slow) * factor)
                fast, slow = self._update_averages(fast, slow, rates[-1])
            offsets = ticks + np.cumsum(rng.poisson(rates) + self.min_gap)
            ticks = offsets[-1]
            yield start + offsets * self.tick


def _infer_resolution(gaps: np.ndarray) -> float:
    """Infer the time resolution from the positive `gaps`."""
    min_gap = gaps.min()
    multiples = gaps / min_gap
    is_integer = bool((gaps == np.rint(gaps)).all() and gaps.max() < 2**53)
    divisor = float(np.gcd.reduce(gaps.astype(np.int64))) if is_integer else 0.0
    # Months, and days across a daylight saving change, have only approximately equal lengths.
    if len(gaps) > 2 and np.median(multiples) < 1.12:
        typical = float(np.median(gaps[multiples < 1.12]))
        if np.abs(gaps / typical - np.rint(gaps / typical)).max() < 0.12:
            return float(round(typical / divisor) * divisor) if is_integer else typical
    return divisor or float(10 ** np.floor(np.log10(max(min_gap, gaps.sum() * 1e-12))))
