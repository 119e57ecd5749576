"""Features of a pair of users from the items that both rated."""

__lazy_modules__ = ["srn_torch.features.signs.intersection"]

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from srn_torch.checkpoint.schema import State
from srn_torch.data.deduplicate import settle
from srn_torch.data.network import Links, Network
from srn_torch.data.removal import Removal
from srn_torch.data.sparse import CSR
from srn_torch.data.targets import RatingScale
from srn_torch.features.signs.intersection import sum_intersections
from srn_torch.features.signs.links import Features, load_code_matrix, renumber_matrix

# A rating in [-1, 1] is quantised to one byte. 120 levels per unit represent the common scales exactly.
_LEVELS = 120
_VALUES = np.arange(2 * _LEVELS + 1) / _LEVELS - 1
# The exponents of the source's and the target's rating in the sums n, x, y, xx, yy and xy.
_MOMENT_TABLES = _VALUES[:, None] ** np.array([[0, 1, 0, 2, 0, 1], [0, 0, 1, 0, 2, 1]])[:, None]
RATING_FEATURES = (
    *("source_ratings", "target_ratings", "source_shared_rating", "target_shared_rating"),
    *(f"rating_{name}" for name in ("overlap", "overlap_share", "correlation", "agreement", "distance")),
)


@dataclass(frozen=True, eq=False)
class RatingMatrix:
    """An immutable [users, items] matrix of ratings, scaled to [-1, 1] and quantised. A like is 1."""

    codes: CSR

    @classmethod
    def from_network(cls, network: Network, scaling: str) -> Self:
        """Build the matrix of a deduplicated `network`."""
        values = network.coded_ratings.value
        is_graded = network.feedback == "graded" and len(values)
        return cls(_quantise(network, RatingScale.from_values(values, scaling) if is_graded else None))

    def add_ratings(self, rows: Network, scale: RatingScale | None) -> Self:
        """Return a matrix in which the ratings of `rows` replace the old ratings of their pairs."""
        rows = settle(replace(rows, coded_links=Links.empty()), quiet=True)
        return replace(self, codes=self.codes.upsert(_quantise(rows, scale)))

    def remove_ratings(self, removal: Removal) -> Self:
        """Return the matrix of the remaining ratings, in the new codes."""
        codes = self.codes.filter_entries(removal.keeps_ratings(self.codes.row_indices, self.codes.indices))
        return replace(self, codes=renumber_matrix(codes, removal.kept_users, removal.new_item_codes))

    def take_centred_rows(self, users: np.ndarray) -> CSR:
        """Return the ratings of `users` minus the mean rating, as float32."""
        rows = self.codes.take_rows(users)
        return rows._replace(data=(_VALUES[rows.data] - self._mean).astype(np.float32))

    def compute_correlation(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Compute the paper's Eq. 1, a cosine over the items that both rated. It is NaN if there are none."""
        overlap, _, _, xx, yy, xy = sum_intersections(self.codes, source, target, _MOMENT_TABLES).T
        return np.where(overlap > 0, _compute_cosine(xx, yy, xy), np.nan)

    def compute_features(self, source: np.ndarray, target: np.ndarray) -> Features:
        """Compute overlap and agreement. Means shrink towards 0 where few items are shared."""
        overlap, x, y, xx, yy, xy = sum_intersections(self.codes, source, target, _MOMENT_TABLES).T
        source_count, target_count = self.codes.count_entries(source), self.codes.count_entries(target)
        return {
            "source_ratings": np.log1p(source_count),
            "target_ratings": np.log1p(target_count),
            "rating_overlap": np.log1p(overlap),
            "rating_overlap_share": np.sqrt(overlap / np.sqrt((source_count + 1) * (target_count + 1))),
            "rating_correlation": _compute_cosine(xx, yy, xy),
            # Unlike Eq. 1, this is centred: agreeing on the mean rating counts for nothing.
            "rating_agreement": (xy - self._mean * (x + y) + self._mean**2 * overlap) / np.sqrt(overlap + 1),
            "rating_distance": np.sqrt((xx + yy - 2 * xy).clip(0) / (overlap + 1)),
            "source_shared_rating": x / (overlap + 1),
            "target_shared_rating": y / (overlap + 1),
        }

    def to_state(self) -> State:
        return self.codes.to_state()

    @classmethod
    def from_state(cls, state: State, shape: tuple[int, int]) -> Self:
        return cls(load_code_matrix(state, shape, 2 * _LEVELS, "ratings"))

    @cached_property
    def _mean(self) -> float:
        return float(self.codes.data.mean()) / _LEVELS - 1 if self.codes.nnz else 0.0


def _quantise(network: Network, scale: RatingScale | None) -> CSR:
    ratings = network.coded_ratings
    scaled = np.ones(len(ratings)) if scale is None else scale.encode(ratings.value).clip(-1, 1)
    return CSR.from_coo(
        ratings.user, ratings.item, np.rint((scaled + 1) * _LEVELS), len(network.users), np.uint8
    )


def _compute_cosine(xx: np.ndarray, yy: np.ndarray, xy: np.ndarray) -> np.ndarray:
    return (xy / np.sqrt(xx * yy).clip(1e-12)).clip(-1, 1)
