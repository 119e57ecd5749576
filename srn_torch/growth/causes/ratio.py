"""The ratio of a contrast's totals, with standard errors that are clustered by user."""

import math
from typing import NamedTuple, Self

import numpy as np

from srn_torch.growth.causes.contrast import Choices, Contrast
from srn_torch.metrics import Z95


class Ratio(NamedTuple):
    """Weighted matches after the links and before them, by the links' source."""

    after: np.ndarray
    before: np.ndarray
    caused: float  # The part of `after` that the tested share accounts for.
    extra_variance: float = 0.0  # Of the total of `before`, from `divide`.

    @classmethod
    def from_contrast(cls, links: Choices, sums: Contrast, user_count: int) -> Self:
        after, before = (np.bincount(links.user, part, user_count) for part in (sums.after, sums.before))
        return cls(after, before, float(sums.caused.sum()))

    @property
    def informative_users(self) -> int:
        return int((~np.isclose(self.after, self.before, atol=1e-9)).sum())

    @property
    def value(self) -> float:
        return _divide(max(self.after.sum(), 0.0), self.before.sum())

    @property
    def expected(self) -> float:
        """The ratio if the tested share were causal."""
        return 1 + _divide(max(self.caused, 0.0), self.before.sum())

    @property
    def z(self) -> float:
        return _divide((self.after - self.before).sum(), self._compute_error())

    @property
    def expected_z(self) -> float:
        return _divide(self.caused, self._compute_error())

    @property
    def interval(self) -> tuple[float, float]:
        if not 0 < self.value < math.inf:
            return math.nan, math.nan
        factor = np.exp(min(Z95 * self._compute_error(self.value) / self.after.sum(), 50))
        return self.value / factor, self.value * factor

    def divide(self, other: Self) -> Self:
        """Return this ratio divided by `other`, whose matches are disjoint from these."""
        error = other._compute_error(other.value) * self.before.sum() / other.before.sum()
        return self._replace(before=self.before * other.value, extra_variance=error**2)

    def compute_excess_z(self, other: Self) -> float:
        """Return the z of this ratio's excess over `other`, paired by user."""
        (own, own_residuals), (theirs, their_residuals) = self._linearize(), other._linearize()
        return _divide(own - theirs, float(np.linalg.norm(own_residuals - their_residuals)))

    def _linearize(self) -> tuple[float, np.ndarray]:
        """Return (ratio - 1) / (ratio + 1), which is always finite, and each user's influence on it."""
        difference, size = self.after - self.before, self.after + self.before
        if not size.sum() > 0:
            return math.nan, size
        value = difference.sum() / size.sum()
        return value, (difference - value * size) / size.sum()

    def _compute_error(self, ratio: float = 1.0) -> float:
        """Return the standard error of the total of `after - ratio * before`, if `ratio` is the true one."""
        return math.sqrt(np.square(self.after - ratio * self.before).sum() + ratio**2 * self.extra_variance)


def _divide(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator > 0 else math.inf if numerator > 0 else math.nan
