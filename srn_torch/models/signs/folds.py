"""The validation folds on which a sign model fits its threshold and calibration."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from srn_torch.data.network import Links, Network
from srn_torch.data.reciprocity import is_mirrored
from srn_torch.data.splits import assign_folds, index_unordered_pairs, sample_holdout_mask

FOLD_COUNT = 5
_MIN_HOLDOUT_MINORITY = 100  # Labels of the minority sign that a single holdout set needs.


@dataclass(frozen=True, eq=False)
class Folds:
    """Validation folds of the labelled links: none unless both signs occur, five if one is rare, else one.

    A fold is hidden from training in the same way as the links that the model will predict.

    Attributes:
        indices: Each fold's indices into the network's links.
        keep_links: Whether a validation link stays in the network without its sign, or is removed.
        by_pair: Whether its reverse link is hidden with it.
    """

    network: Network
    indices: list[np.ndarray]
    keep_links: bool
    by_pair: bool

    @classmethod
    def from_network(cls, network: Network, protocol: str | None, fraction: float | None, seed: int) -> Self:
        """`fraction` is the size of a single holdout set. With None there are always five folds."""
        links = network.coded_links
        by_pair = protocol == "pair" or is_mirrored(network)
        keep_links = protocol in ("natural", "balanced") if protocol else not links.sign.all()
        classes = [np.flatnonzero(links.sign == sign) for sign in (-1, 1)]
        minority_count, labelled = network.count_ties(min(map(len, classes))), np.flatnonzero(links.sign)
        if not minority_count:
            indices = []
        elif fraction is not None and minority_count * fraction >= _MIN_HOLDOUT_MINORITY:
            indices = [labelled[sample_holdout_mask(links.take(labelled), fraction, seed, by_pair=by_pair)]]
        else:
            fold = np.full(len(links), -1)
            for rows in classes:  # Stratified by sign.
                fold[rows] = assign_folds(links.take(rows), FOLD_COUNT, seed, by_pair=by_pair)
            indices = [np.flatnonzero(fold == number) for number in range(fold.max() + 1)]
        return cls(network, indices, keep_links, by_pair)

    @property
    def is_holdout(self) -> bool:
        """Whether there is one holdout set instead of cross-validation."""
        label_count = int(np.count_nonzero(self.network.coded_links.sign))
        return len(self.indices) == 1 and len(self.indices[0]) < label_count

    @property
    def validation_links(self) -> Links:
        """The links of all folds, concatenated. Validation scores are in this order."""
        return self.network.coded_links.take(np.concatenate([np.empty(0, int), *self.indices]))

    def average_by_tie(self, values: np.ndarray) -> np.ndarray:
        """Average `values` [validation links] over the two directions of each mirrored tie.

        A tie that counted twice would make confidence intervals too narrow.
        """
        if not is_mirrored(self.network):
            return values
        links = self.validation_links
        tie = np.unique(2 * index_unordered_pairs(links) + (links.sign > 0), return_inverse=True)[1]
        return np.bincount(tie, values) / np.bincount(tie)

    def hide_fold(self, fold: np.ndarray) -> Network:
        """Return the training network for the links with the indices `fold`."""
        links = self.network.coded_links
        is_train = np.ones(len(links), bool)
        is_train[fold] = False
        if self.keep_links:
            return self.network.with_signs(links.sign * is_train)
        return replace(self.network, coded_links=links.take(is_train))
