"""Conversion between raw ratings and training targets."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from srn_torch.data.network import Feedback, Ratings
from srn_torch.errors import UserError, format_setting

# A like has strength 1. A neutral rating is positive too, because it shows interest in the item.
NEUTRAL_STRENGTH, DISLIKE_STRENGTH = 0.5, -0.5


@dataclass(frozen=True)
class RatingScale:
    """Maps ratings in [`low`, `high`] to [-1, 1]: linearly, or by `max(y - 3, 0) - 1` if `paper` is set."""

    low: float
    high: float
    paper: bool = False

    @classmethod
    def from_values(cls, values: np.ndarray, scaling: str = "range") -> Self:
        """Return the scale that spans the ratings `values`, for `scaling` "range" or "paper".

        Raises:
            UserError: If `scaling` is "paper" and the maximum rating is not in (3, 5].
        """
        low, high = float(values.min()), float(values.max())
        if scaling == "paper" and not 3 < high <= 5:
            key = format_setting("model.scaling")
            raise UserError(
                f"{key}=paper needs ratings from 1 to 5 with a maximum above 3, but the ratings range "
                f"from {low:g} to {high:g}. Use {key}=range."
            )
        return cls(low, high, scaling == "paper")

    def encode(self, ratings: np.ndarray) -> np.ndarray:
        """Convert `ratings` to training targets."""
        if self.paper:
            return np.maximum(ratings - 3, 0) - 1
        return (ratings - (self.low + self.high) / 2) / ((self.high - self.low) / 2 or 1.0)

    def decode(self, scores: np.ndarray) -> np.ndarray:
        """Convert `scores` to ratings, clipped to [`low`, `high`]."""
        ratings = scores + 4 if self.paper else self.low + (scores + 1) * (self.high - self.low) / 2
        return np.clip(ratings, self.low, self.high)

    def to_state(self) -> dict[str, Any]:
        return {"low": self.low, "high": self.high, "paper": self.paper}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(float(state["low"]), float(state["high"]), bool(state["paper"]))


@dataclass(frozen=True)
class LikeRule:
    """Classifies ratings for ranking: a like from `min_like` up, a dislike below `midpoint`."""

    min_like: float = -math.inf
    midpoint: float = -math.inf
    is_counts: bool = False

    @classmethod
    def from_values(cls, values: np.ndarray, feedback: Feedback) -> Self:
        """A graded rating is a like in the top quarter of its scale, such as 4 or 5 of five stars.

        A positive scale is taken to start at 1 or below, so a table with only 4s and 5s is all likes. If
        few ratings reach the top quarter, the threshold is the upper quartile, if above the midpoint.
        """
        if feedback != "graded" or not len(values) or values.min() == values.max():
            return cls(is_counts=feedback == "counts")
        low, high = min(float(values.min()), 1.0), float(values.max())
        midpoint = (low + high) / 2
        threshold = min((midpoint + high) / 2, np.quantile(values, 0.75))
        return cls(float(max(threshold, values[values > midpoint].min())), midpoint)

    def is_like(self, values: np.ndarray) -> np.ndarray:
        return values >= self.min_like

    def select_likes(self, ratings: Ratings) -> Ratings:
        return ratings.take(self.is_like(ratings.value))

    def compute_strengths(self, ratings: Ratings) -> np.ndarray:
        """Return float32 targets: 1 for a like, less for a neutral rating, negative for a dislike."""
        if self.is_counts:
            return _compute_count_strengths(ratings.user, ratings.value).astype(np.float32)
        other = np.where(ratings.value < self.midpoint, DISLIKE_STRENGTH, NEUTRAL_STRENGTH).astype(np.float32)
        return np.where(self.is_like(ratings.value), np.float32(1), other)

    def to_state(self) -> dict[str, Any]:
        return {"least_like": self.min_like, "middle": self.midpoint, "counts": self.is_counts}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(float(state["least_like"]), float(state["middle"]), bool(state["counts"]))


def compute_targets(ratings: Ratings, scale: RatingScale | None, like_rule: LikeRule) -> np.ndarray:
    """Return what factors are fitted to. `ratings` has all the ratings of its users."""
    return like_rule.compute_strengths(ratings) if scale is None else scale.encode(ratings.value)


def _compute_count_strengths(user: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """1 at the user's mean log count, plus 0.25 per unit above it.

    Counts scale the target and not the loss weight, which gave better validation nDCG.
    """
    logs = np.log1p(np.maximum(counts, 0))
    user_means = np.bincount(user, logs) / np.maximum(np.bincount(user), 1)
    return np.maximum(1 + 0.25 * (logs - user_means[user]), 0.1)
