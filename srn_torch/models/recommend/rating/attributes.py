"""Corrections to a predicted rating from the attributes of its item and its user."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from srn_torch.data.attributes import AttributeField, AttributeTable
from srn_torch.data.network import Ratings
from srn_torch.data.sparse import CSR
from srn_torch.data.targets import RatingScale
from srn_torch.models.recommend.rating.friends import MAX_VALIDATION_RATINGS, fit_slope
from srn_torch.nn.bri import BRI
from srn_torch.training.settings import BRISettings

TERM_COUNT = 3
OFFSET_SHRINKAGE, RESIDUAL_SHRINKAGE = 2.0, 5.0  # Pseudo-counts that shrink the means towards 0.
MIN_Z_SCORE = 3.0  # A table may have many columns, so each weight needs strong evidence.


class _Side(NamedTuple):
    """The users or the items."""

    codes: np.ndarray  # Of each training rating.
    offsets: np.ndarray  # [ids + 1]. The last element is an unknown id.
    reliability: np.ndarray  # [ids + 1]: the factor by which regularisation has shrunk each offset.


class AttributePrior:
    """Three weighted terms per attribute field, which are added to a prediction on the scale [-1, 1].

    For a field of the items (swap "user" and "item" for a field of the users), they are means over the items
    that share a value with the query item:

    0. of their offsets;
    1. of the query user's ratings of them, net of offsets;
    2. of the same ratings, net of the whole prediction.

    Terms 0 and 1 stand in for the item's own offset and factors, and give way to term 2 as it gets ratings.
    Weights are [item fields + user fields, 3]. Nothing else is learnt, so the tables may be updated.
    """

    @torch.no_grad()
    def __init__(
        self,
        module: BRI,
        ratings: Ratings,
        scale: RatingScale,
        settings: BRISettings,
        tables: tuple[AttributeTable, AttributeTable],
    ) -> None:
        """`tables` are the attributes of the users and of the items."""
        self.module, self.scale = module, scale
        offsets, (user_count, item_count) = module.rating_offsets, module.shape
        user_offsets = np.zeros(user_count) if offsets is None else offsets.rows.numpy(force=True)
        item_offsets = np.zeros(item_count) if offsets is None else offsets.columns.numpy(force=True)
        users = _build_side(ratings.user, user_offsets, settings.offset_regularisation)
        items = _build_side(ratings.item, item_offsets, settings.item_offset_regularisation)
        deviations = scale.encode(ratings.value) - user_offsets[ratings.user] - item_offsets[ratings.item]
        residuals = (
            deviations - deviations.mean(),
            self._compute_residuals(ratings, ratings.user, ratings.item),
        )
        self.fields = [_FieldTerms(field, items, users, residuals, True) for field in tables[1].fields]
        self.fields += [_FieldTerms(field, users, items, residuals, False) for field in tables[0].fields]

    def predict(self, user: np.ndarray, item: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sum of all terms, as [pairs]. The code -1 is an unknown id."""
        total = np.zeros(len(user))
        for field, field_weights in zip(self.fields, weights, strict=True):
            if field_weights.any():
                total += field_weights @ (field.compute_terms(user, item) * field.compute_gates(user, item))
        return total

    @torch.no_grad()
    def fit_weights(self, validation: Ratings) -> np.ndarray:
        """Regress the `validation` residuals on one term after another.

        For terms 0 and 1, the ids that the field describes are treated as unknown, to simulate a cold start.
        """
        validation = validation.take(slice(None, None, len(validation) // MAX_VALIDATION_RATINGS + 1))
        user, item, unknown = validation.user, validation.item, np.full(len(validation), -1)
        warm = self._compute_residuals(validation, user, item)
        cold_item = self._compute_residuals(validation, user, unknown)
        cold_user = self._compute_residuals(validation, unknown, item)
        weights = np.zeros((len(self.fields), TERM_COUNT))
        for field, field_weights in zip(self.fields, weights, strict=True):
            cold, clusters = (cold_item, item) if field.describes_items else (cold_user, user)
            terms, gates = field.compute_terms(user, item), field.compute_gates(user, item)
            for index in (0, 1):
                centered = terms[index] - terms[index].mean()
                field_weights[index] = fit_slope(centered, cold - cold.mean(), clusters, MIN_Z_SCORE)
                cold -= field_weights[index] * terms[index]
                warm -= field_weights[index] * terms[index] * gates[index]
            field_weights[2] = fit_slope(terms[2] * gates[2], warm, clusters, MIN_Z_SCORE)
            warm -= field_weights[2] * terms[2] * gates[2]
        return weights

    def _compute_residuals(self, ratings: Ratings, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        return self.scale.encode(ratings.value) - self.module.rate_codes(user, item).cpu().numpy()


class _FieldTerms:
    """The terms of one field, which describes the ids of `side`. Its statistics are computed on first use."""

    def __init__(
        self,
        field: AttributeField,
        side: _Side,
        other: _Side,
        residuals: tuple[np.ndarray, np.ndarray],
        describes_items: bool,
    ) -> None:
        self.field, self.side, self.other = field, side, other
        self.residuals, self.describes_items = residuals, describes_items

    def compute_gates(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        reliability = self.side.reliability[item if self.describes_items else user]
        return np.array([1 - reliability, 1 - reliability, reliability])

    def compute_terms(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Return [3, pairs] means over the values of each pair. An id's own offset is left out."""
        codes, other_codes = (item, user) if self.describes_items else (user, item)
        pair, value = self.field.matrix.gather_pairs(codes)
        offset_sums, reliability_sums = self._value_sums
        terms = np.zeros((TERM_COUNT, len(pair)))
        reliability = reliability_sums[value] - self.side.reliability[codes[pair]]
        terms[0] = (offset_sums[value] - self.side.offsets[codes[pair]]) / (reliability + OFFSET_SHRINKAGE)
        cells, means = self._residual_means
        offsets, exists = cells.find(other_codes[pair], value)
        terms[1:, exists] = means[:, offsets[exists]]
        lengths = self.field.matrix.count_entries(codes).clip(1)
        return np.array([np.bincount(pair, term, len(codes)) for term in terms]) / lengths

    @cached_property
    def _value_sums(self) -> list[np.ndarray]:
        matrix = self.field.matrix
        return [
            np.bincount(matrix.indices, each[matrix.row_indices], self.field.value_count)
            for each in (self.side.offsets, self.side.reliability)
        ]

    @cached_property
    def _residual_means(self) -> tuple[CSR, np.ndarray]:
        """The [other ids, values] cells that have a rating, and the [2, cells] mean residuals."""
        rating, value = self.field.matrix.gather_pairs(self.side.codes)
        keys = self.other.codes[rating].astype(np.int64) << 32 | value
        keys, cell, counts = np.unique(keys, return_inverse=True, return_counts=True)
        sums = np.array([np.bincount(cell, each[rating], len(keys)) for each in self.residuals])
        cells = CSR.from_coo(keys >> 32, keys & 0xFFFFFFFF, None, len(self.other.offsets))
        return cells, sums / (counts + RESIDUAL_SHRINKAGE)


def _build_side(codes: np.ndarray, offsets: np.ndarray, penalty: float | None) -> _Side:
    counts = np.bincount(codes, minlength=len(offsets) + 1)
    return _Side(codes, np.append(offsets, 0), counts / np.maximum(counts + (penalty or 0), 1))
