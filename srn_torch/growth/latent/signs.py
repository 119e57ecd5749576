"""The sign of a link, given the classes of both ends and the link's context."""

from itertools import combinations

import numpy as np
import pandas as pd

from srn_torch.growth.actions import ActionLog
from srn_torch.growth.likelihood.kernel_parameters import MAX_PATH_RATERS, SIGN_CONTEXTS, encode_sign_context

NEWTON_STEPS = 20


class _Arcs:
    """The arcs of a log, with a lookup of their signs."""

    def __init__(self, log: ActionLog) -> None:
        source, target, self.action = log.get_arcs()
        self.source, self.target = source.astype(np.int64), target.astype(np.int64)
        self.sign = np.where(log.sign[self.action] < 0, -1, 1)
        self.is_first = np.diff(self.action, prepend=-1) > 0  # Of the two arcs of an undirected link.
        self._index = pd.Index(self.source << 32 | self.target)

    def find_earlier_signs(self, source: np.ndarray, target: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Return the sign of `source[i] -> target[i]` before `action[i]`, or 0 if there was no such arc."""
        found = self._index.get_indexer(source << 32 | target)
        return self.sign[found] * ((found >= 0) & (self.action[found] < action))


def find_reverse_signs(log: ActionLog) -> np.ndarray:
    """Return the sign of each link's earlier reverse link, or 0."""
    arcs = _Arcs(log)
    return arcs.find_earlier_signs(arcs.target, arcs.source, arcs.action)[arcs.is_first]


def get_sign_contexts(log: ActionLog) -> np.ndarray:
    """Return each link's index in `SIGN_CONTEXTS`."""
    arcs = _Arcs(log)
    rows = rating = np.flatnonzero(arcs.is_first)
    previous = pd.Series(np.arange(len(arcs.target))).groupby(arcs.target).shift(fill_value=-1).to_numpy()
    forward, backward = np.zeros((2, len(previous)), int)
    for _ in range(MAX_PATH_RATERS):
        has_rater = previous[rating] >= 0
        rows, rating = rows[has_rater], previous[rating[has_rater]]
        source, rater, action = arcs.source[rows], arcs.source[rating], arcs.action[rows]
        outgoing = arcs.find_earlier_signs(source, rater, action)
        forward[rows] += arcs.sign[rating] * outgoing
        backward[rows] += arcs.sign[rating] * arcs.find_earlier_signs(rater, source, action) * (outgoing == 0)
    is_new = (log.target >= log.count_users_before()[:-1])[log.is_link]
    return encode_sign_context(
        find_reverse_signs(log), is_new, forward[arcs.is_first], backward[arcs.is_first]
    )


def fit_negative_rates(log: ActionLog, memberships: np.ndarray) -> np.ndarray:
    """Return [contexts, classes, classes], by a logistic model with all interactions of those three axes.

    Each term has a standard normal prior, which shrinks a sparse cell towards its margins.
    """
    is_negative, contexts = log.sign[log.is_link] < 0, get_sign_contexts(log)
    source, target = (memberships[column[log.is_link]] for column in (log.actor, log.target))
    links, negatives = (
        np.array([source[mask].T @ target[mask] for mask in np.equal.outer(SIGN_CONTEXTS, contexts) & rows])
        for rows in (True, is_negative)
    )
    logits = np.full(links.shape, np.log((is_negative.sum() + 1) / ((~is_negative).sum() + 1)))
    terms = {axes: np.zeros(1) for count in (2, 1, 0) for axes in combinations(range(3), count)}
    for _ in range(NEWTON_STEPS):
        for axes, term in terms.items():  # A term is constant along its `axes`.
            rates = 1 / (1 + np.exp(-logits))
            gradient = (negatives - links * rates).sum(axes, keepdims=True) - term
            step = (gradient / ((links * rates * (1 - rates)).sum(axes, keepdims=True) + 1)).clip(-1, 1)
            terms[axes], logits = term + step, logits + step
    return 1 / (1 + np.exp(-logits))


def compute_negative_rates(
    rates: np.ndarray, contexts: np.ndarray, source: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """Return each link's P(negative), given the class memberships of its `source` and `target`."""
    result = np.empty(len(contexts))
    for context, matrix in enumerate(rates):
        mask = contexts == context
        result[mask] = (source[mask] @ matrix * target[mask]).sum(1)
    return result
