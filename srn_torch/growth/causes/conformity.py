"""How often users give the rating value that a friend gave, after the link to that friend and otherwise.

An observation is a link `u -> v` and an item that both rated. It is *exposed* if `u` rated the item after the
link and after `v`. The estimator regresses agreement on exposure with two fixed effects. That of the link
cancels the pair's similarity. That of the rating cancels the item and the value, so that copying friends'
items is not mistaken for copying their values.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from srn_torch.growth.actions import ActionLog
from srn_torch.growth.causes.contrast import Choices, Contrast

REFERENCE_SHARE = 0.1  # The growth model has no share for conformity, so power is computed for this one.
AGREEMENT_TOLERANCE = 0.1  # As a fraction of the rating scale. With up to ten levels, it means equality.
LINKS_PER_BATCH = 10_000
DEMEANING_STEPS = 50


def contrast_values(log: ActionLog, links: Choices, count_ties: bool = False) -> Contrast:
    """Sum the weighted agreements of each of `links`, as `contrast_choices` sums matches."""
    ratings = Choices.from_log(log, links=False)
    link, own, theirs = _find_co_ratings(log, links, ratings)
    link_time, own_time, their_time = links.time[link], ratings.time[own], ratings.time[theirs]
    is_ordered = (own_time != link_time) & (their_time != link_time) & ((own_time != their_time) | count_ties)
    may_flow_back = their_time > np.maximum(own_time, _find_reverse_times(log, links)[link])
    is_kept = is_ordered & ~may_flow_back & (ratings.action[own] >= log.start)
    is_exposed = ((own_time > link_time) & (own_time >= their_time))[is_kept]
    link, own, theirs = link[is_kept], own[is_kept], theirs[is_kept]

    values = log.levels[log.level[ratings.action]]
    agrees = np.abs(values[own] - values[theirs]) <= AGREEMENT_TOLERANCE * np.ptp(log.levels)
    weight = _remove_fixed_effects(is_exposed, own, link)
    copy_probability = REFERENCE_SHARE / np.bincount(own, is_exposed)[own].clip(min=1)
    terms = (
        weight * agrees * is_exposed,
        -weight * agrees * ~is_exposed,
        weight * copy_probability * ~agrees * is_exposed,
        agrees & is_exposed,
        is_exposed,
    )
    return Contrast(*(np.bincount(link, term, len(links.user)) for term in terms))


def _find_co_ratings(log: ActionLog, links: Choices, ratings: Choices) -> np.ndarray:
    """Return [3, observations]: indices of the link, of its source's rating, and of its target's rating."""
    shape = len(log.users), len(log.items)
    numbers = sparse.csr_array((np.arange(len(ratings.user)) + 1, (ratings.user, ratings.chosen)), shape)
    is_rated, scored = numbers.astype(bool), np.flatnonzero(links.action >= log.start)
    batches = []
    for batch in np.array_split(scored, len(scored) // LINKS_PER_BATCH + 1):
        shared = (numbers[links.user[batch]] * is_rated[links.chosen[batch]]).tocoo()
        if shared.nnz:
            link = batch[shared.row]
            batches.append([link, shared.data - 1, numbers[links.chosen[link], shared.col] - 1])
    return np.hstack([np.empty((3, 0), np.int64), *batches])


def _find_reverse_times(log: ActionLog, links: Choices) -> np.ndarray:
    """Return the time at which each link's target linked to its source, or infinity."""
    arcs = Choices.from_log(log, links=True)
    index = pd.Index(arcs.get_keys()).get_indexer(links.transpose().get_keys())
    return np.append(arcs.time, np.inf)[index]


def _remove_fixed_effects(values: np.ndarray, *groupings: np.ndarray) -> np.ndarray:
    """Return the residuals of `values` after the means of all `groupings`, by alternating projections."""
    # A group of one has a residual of 0. Most groups are, so dropping them first saves most of the work.
    rows = np.arange(len(values))
    for groups in groupings * 3:
        rows = rows[np.bincount(groups[rows])[groups[rows]] > 1]
    codes = [np.unique(groups[rows], return_inverse=True, return_counts=True)[1:] for groups in groupings]
    residuals = values[rows].astype(np.float64)
    for groups, sizes in codes * DEMEANING_STEPS:
        residuals -= (np.bincount(groups, residuals) / sizes)[groups]
    return np.bincount(rows, residuals, len(values))
