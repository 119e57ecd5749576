"""The conversion of links and ratings to events with values of order 1."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from srn_torch.checkpoint.schema import State, read_value, require_state
from srn_torch.data.network import Links, Network, Ratings
from srn_torch.data.splits import require_times
from srn_torch.data.targets import RatingScale
from srn_torch.features.temporal.events import Events


@dataclass(frozen=True)
class ValueScale:
    """Statistics of the training data. Updates do not change them."""

    mean_weight: float
    max_weight: float
    rating_scale: RatingScale | None  # None for likes and counts, which are all encoded as 1.
    mean_rating: float

    @classmethod
    def from_network(cls, network: Network, scaling: str) -> Self:
        links, ratings = network.coded_links, network.coded_ratings.value
        weights = np.abs(links.weight_or_sign[links.sign != 0]) if links.sign.any() else np.ones(1)
        is_graded = len(ratings) and network.feedback == "graded"
        scale = RatingScale.from_values(ratings, scaling) if is_graded else None
        mean_rating = 0.0 if scale is None else float(scale.encode(ratings).mean())
        return cls(float(weights.mean()), float(weights.max()), scale, mean_rating)

    def encode_links(self, links: Links) -> Events:
        weights = np.abs(links.weight_or_sign.astype(float)).clip(1e-6 * self.mean_weight, self.max_weight)
        values = links.sign * np.sqrt(weights / self.mean_weight)
        return Events.from_columns(links.source, links.target, values, require_times(links))

    def encode_ratings(self, ratings: Ratings) -> Events:
        assert ratings.time is not None
        values = np.ones(len(ratings))
        if self.rating_scale is not None:
            values = self.rating_scale.encode(ratings.value).clip(-1, 1) - self.mean_rating
        return Events.from_columns(ratings.user, ratings.item, values, ratings.time)

    def to_state(self) -> State:
        return {
            "mean_weight": self.mean_weight,
            "max_weight": self.max_weight,
            "rating_scale": self.rating_scale and self.rating_scale.to_state(),
            "mean_rating": self.mean_rating,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        mean, maximum, rating = (
            read_value(state, key, float) for key in ("mean_weight", "max_weight", "mean_rating")
        )
        require_state(
            min(mean, maximum) > 0 and np.isfinite([mean, maximum, rating]).all(), "'value_scale' is invalid"
        )
        scale = state["rating_scale"]
        return cls(mean, maximum, None if scale is None else RatingScale.from_state(scale), rating)
