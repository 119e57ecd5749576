"""Metrics with confidence intervals, for all test users or one activity group, from per-user totals."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from srn_torch.data.network import Network
from srn_torch.data.sparse import build_friend_matrix
from srn_torch.metrics import MIN_CASES
from srn_torch.models.recommend.splits import MAX_NEWCOMER_RATINGS

# Users are grouped by their rows in the training set.
ACTIVITY_GROUPS = (
    "no ratings, no friends",
    "links only",
    f"1 to {MAX_NEWCOMER_RATINGS} ratings",
    "more ratings",
)
ERROR_METRICS = ("rmse", "mae")  # Lower is better.
MIN_USERS = 5


class Estimate(NamedTuple):
    value: float
    standard_error: float  # Clustered by user.
    user_count: int

    def compute_interval(self, confidence: float = 0.95) -> tuple[float, float]:
        margin = float(stdtrit(self.user_count - 1, (1 + confidence) / 2)) * self.standard_error
        return self.value - margin, self.value + margin


@dataclass(frozen=True)
class Comparison:
    """Per-user results of several models and baselines on one test set.

    Attributes:
        totals: By model name and then by metric, each user's sum (of squared errors, for RMSE). The model
            under test and the primary metric come first.
        counts: [users], the number of terms in each sum: the user's test ratings, or 1 for a ranking.
        groups: [users], indices into `ACTIVITY_GROUPS`.
        baselines: The keys of `totals` that are baselines.
        predictions: The test predictions of the model under test, by id.
        exposure: For rankings, `compute_exposure` of that model, of each baseline and of the test likes.
    """

    totals: dict[str, dict[str, np.ndarray]]
    counts: np.ndarray
    groups: np.ndarray
    baselines: tuple[str, ...] = ()
    predictions: pd.DataFrame = field(default_factory=pd.DataFrame)
    exposure: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def model_name(self) -> str:
        return next(iter(self.totals))

    @property
    def metrics(self) -> list[str]:
        return list(self.totals[self.model_name])

    def get_group_mask(self, group: str | None) -> np.ndarray:
        """Return a mask of the users in `group`, or of all users for None."""
        if group is None:
            return np.ones(len(self.groups), bool)
        return self.groups == ACTIVITY_GROUPS.index(group)

    def has_enough_data(self, group: str | None = None) -> bool:
        counts = self.counts[self.get_group_mask(group)]
        return len(counts) >= MIN_USERS and counts.sum() >= MIN_CASES

    def estimate(self, name: str, metric: str | None = None, group: str | None = None) -> Estimate:
        """Estimate `metric`, by default the primary one, for the model `name`."""
        metric = metric or self.metrics[0]
        return _build_estimate(*self._compute_mean(name, metric, group), metric)

    def compute_interval(
        self, name: str, metric: str | None = None, group: str | None = None
    ) -> tuple[float, float]:
        """Return the 95% interval of `estimate`, clipped to the metric's range."""
        low, high = self.estimate(name, metric, group).compute_interval()
        return max(low, 0.0), high if (metric or self.metrics[0]) in ERROR_METRICS else min(high, 1.0)

    def estimate_gain(self, name: str, reference: str, group: str | None = None) -> Estimate:
        """Estimate the paired improvement of `name` over `reference` in the primary metric."""
        metric = self.metrics[0]
        value, influences = self._compute_mean(name, metric, group)
        reference_value, reference_influences = self._compute_mean(reference, metric, group)
        gain = reference_value - value if metric in ERROR_METRICS else value - reference_value
        return _build_estimate(gain, influences - reference_influences, metric)

    def find_best_baseline(self, group: str | None = None) -> str:
        return max(self.baselines, key=lambda name: self.estimate_gain(name, self.baselines[0], group).value)

    def _compute_mean(self, name: str, metric: str, group: str | None) -> tuple[float, np.ndarray]:
        """Return the metric and each user's influence on it (the delta method)."""
        mask = self.get_group_mask(group)
        totals, counts = self.totals[name][metric][mask], self.counts[mask]
        mean = float(totals.sum() / counts.sum())
        influences = (totals - mean * counts) / counts.sum()
        return (mean**0.5, influences / (2 * mean**0.5 or 1.0)) if metric == "rmse" else (mean, influences)


def assign_activity_groups(train: Network, users: np.ndarray) -> np.ndarray:
    """Return the index into `ACTIVITY_GROUPS` of each of `users`."""
    ratings = np.bincount(train.coded_ratings.user, minlength=len(train.users))[users]
    friends = build_friend_matrix(train.coded_links, len(train.users)).count_entries(users)
    return np.select([ratings > MAX_NEWCOMER_RATINGS, ratings > 0, friends > 0], [3, 2, 1], 0)


def _build_estimate(value: float, influences: np.ndarray, metric: str) -> Estimate:
    user_count = len(influences)
    # Rankings without a hit would have zero variance, so add the variance of one more hit.
    min_variance = 0.0 if metric in ERROR_METRICS else user_count**-2.0
    variance = influences @ influences * user_count / max(user_count - 1, 1) + min_variance
    return Estimate(value, float(np.sqrt(variance)), user_count)
