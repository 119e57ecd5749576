"""Out-of-fold target encoding of categories, and the significance test that selects encoded features."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from srn_torch.checkpoint.schema import State, read_array, require_sorted, to_tensor

FOLD_COUNT = 10


@dataclass(frozen=True, eq=False)
class TargetEncoding:
    """Each category's log odds of a positive sign, relative to the mean, with one column per fold.

    Column `k` is estimated without the links of fold `k`. A link has the same fold in training and in
    serving, so its encoding never depends on its own label. Categories are stored as hashes.
    """

    keys: np.ndarray  # int64 [categories], sorted
    values: np.ndarray  # float32 [categories, folds]

    @classmethod
    def from_counts(
        cls, keys: np.ndarray, positive: np.ndarray, total: np.ndarray, is_kept: np.ndarray, smoothing: float
    ) -> Self:
        """Estimate the categories in the mask `is_kept`, shrunk to the mean by `smoothing` pseudo-counts.

        `positive` and `total` are the weighted out-of-fold label counts, [categories, folds].
        """
        mean = (positive.sum(0) + 1) / (total.sum(0) + 2)
        rows = np.flatnonzero(is_kept)[np.argsort(keys[is_kept])]
        values = np.log1p(positive[rows] / (smoothing * mean))
        values -= np.log1p((total[rows] - positive[rows]).clip(0) / (smoothing * (1 - mean)))
        return cls(keys[rows], values.astype(np.float32))

    def lookup(self, keys: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Return the value of each of `keys` in its fold, or 0 for an unknown category."""
        if not len(self.keys):
            return np.zeros(len(keys), np.float32)
        rows = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.values[rows, folds] * (self.keys[rows] == keys)

    def to_state(self) -> State:
        return {"keys": to_tensor(self.keys), "values": to_tensor(self.values)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        keys = read_array(state, "keys", np.int64)
        require_sorted(keys, "keys")
        return cls(keys, read_array(state, "values", np.float32, (len(keys), FOLD_COUNT)))


def compute_association(
    values: np.ndarray, labels: np.ndarray, weights: np.ndarray, clusters: tuple[np.ndarray, ...]
) -> float:
    """Return the z-score of the weighted covariance of `values` and `labels`, all [links].

    The links of one user are not independent, so the variance is the largest of the cluster-robust estimates
    for each of `clusters`, and of the variance under a permutation of the labels.
    """
    values, labels = (each - np.average(each, weights=weights) for each in (values.astype(float), labels))
    if np.ptp(values) < 1e-9:
        return 0.0
    products = weights * values * labels
    deviations = products - weights * products.sum() / weights.sum()
    variances = [np.square(np.bincount(cluster, deviations)).sum() for cluster in clusters]
    variances.append(np.square(weights * values).sum() * np.average(labels**2, weights=weights))
    return float(products.sum() / np.sqrt(max(variances)))
