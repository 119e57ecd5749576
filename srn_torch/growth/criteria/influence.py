"""Criteria on links and ratings together: adoption, similarity growth and selection (the paper's 5.1)."""

import numpy as np
import pandas as pd
from scipy import optimize, special

from srn_torch._utils.jit import kernel
from srn_torch.growth.kernels.common import uint32
from srn_torch.growth.kernels.histories import NEVER, Histories, History, count_before
from srn_torch.growth.kernels.similarity import MOMENT_COUNT, add_co_rating, compute_cosine, compute_pearson

CHECKPOINTS = 12
MAX_RATING_GAP = 0.5  # A rating agrees with the friends' mean if it differs by at most this.


def compute_link_similarities(histories: Histories) -> pd.DataFrame:
    """Return each scored link's similarities `at_link` and `final`, and its source's `later_ratings`."""
    log = histories.log
    action = log.start + np.flatnonzero(log.is_link[log.start :])
    rated, values = histories.rated, log.levels - log.levels[0]
    source, target = log.actor[action], log.target[action]
    result = _compute_similarities(np.argsort(source), source, target, action, rated, values, len(log.items))
    return pd.DataFrame(result, columns=["at_link", "final", "later_ratings"])


def compute_similarity_growth(similarities: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the later ratings and the change in similarity of the links where both are defined."""
    defined = similarities.dropna()
    return defined["later_ratings"].to_numpy(), (defined["final"] - defined["at_link"]).to_numpy()


def compute_selection(similarities: pd.DataFrame) -> tuple[float, float]:
    """Return the mean similarity at link time, and the fraction of links where it is defined."""
    return similarities["at_link"].mean(), similarities["at_link"].notna().mean()


def estimate_adoption_slopes(histories: Histories, checkpoints: int = CHECKPOINTS) -> tuple[float, float]:
    """Return `alpha` of the paper's Eq. 16 for adopting an item, and its rating value (NaN for likes)."""
    exposed, adopted, agreed = count_exposures(histories, checkpoints)
    item = fit_adoption_slope(exposed, adopted)
    return item, fit_adoption_slope(exposed, agreed) if len(histories.log.levels) > 1 else np.nan


def count_exposures(histories: Histories, checkpoints: int = CHECKPOINTS) -> np.ndarray:
    """Count exposures, adoptions and agreeing adoptions, by the number of friends who had rated the item.

    A user is exposed if a friend rated the item in the window before a checkpoint, and adopts it in the next.
    """
    log = histories.log
    times = log.time[log.start :]
    edges = np.unique(times)[:-1]
    if len(edges) > checkpoints:
        edges = np.linspace(times[0], times[-1], checkpoints + 2)[1:-1]
    # Each list's sentinel is clipped to the window NEVER.
    window = np.r_[np.full(log.start, -1), np.searchsorted(edges, times), NEVER].astype(np.int32)
    out_links, rated = (
        h._replace(time=window.take(h.time, mode="clip")) for h in (histories.out_links, histories.rated)
    )
    return _count_exposures(out_links, rated, len(edges), log.levels, len(log.items))


def fit_adoption_slope(exposed: np.ndarray, adopted: np.ndarray) -> float:
    """Fit a logistic regression on ln(a + 1) to counts indexed by a. Return NaN if they are separable."""
    positives, negatives = np.flatnonzero(adopted), np.flatnonzero(exposed - adopted)
    if not positives.size * negatives.size or positives[0] >= negatives[-1] or negatives[0] >= positives[-1]:
        return np.nan
    design = np.c_[np.log1p(np.arange(len(exposed))), np.ones(len(exposed))]

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logit = design @ coefficients
        gradient = (exposed * special.expit(logit) - adopted) @ design
        return (exposed @ np.logaddexp(0, logit) - adopted @ logit) / adopted.sum(), gradient / adopted.sum()

    intercept = special.logit(adopted.sum() / exposed.sum())
    return float(optimize.minimize(compute_loss, [0, intercept], jac=True).x[0])


@kernel
def _compute_similarities(
    by_source: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    action: np.ndarray,
    rated: History,
    values: np.ndarray,
    items: int,
) -> np.ndarray:
    offsets, time, item, level = rated
    result = np.full((len(source), 3), np.nan)
    own_slot = np.full(items, -1)  # Each item's slot in the source's ratings.
    moments = np.zeros((2, MOMENT_COUNT))  # At link time, and at the end.
    u = -1
    for link in by_source:
        if source[link] != u:
            u = source[link]
            for slot in range(offsets[u], offsets[u + 1] - 1):
                own_slot[item[slot]] = slot
        v, own_offset = target[link], offsets[u]
        moments.fill(0.0)
        for slot in range(offsets[v], offsets[v + 1] - 1):
            shared = own_slot[uint32(item[uint32(slot)])]
            if shared >= own_offset:  # A smaller slot is stale, from an earlier source.
                for row in range(0 if max(time[shared], time[slot]) < action[link] else 1, 2):
                    add_co_rating(moments, row, values[level[shared]], values[level[slot]])
        for row in range(2):
            now = NEVER if row else action[link]
            if moments[row, 0] and len(values) > 1:
                result[link, row] = compute_pearson(moments, row)
            elif moments[row, 0]:
                u_count, v_count = count_before(rated, u, now), count_before(rated, v, now)
                result[link, row] = compute_cosine(moments[row, 0], u_count, v_count)
        result[link, 2] = offsets[u + 1] - offsets[u] - 1 - count_before(rated, u, action[link])
    return result


@kernel
def _count_exposures(
    out_links: History, rated: History, checkpoints: int, values: np.ndarray, items: int
) -> np.ndarray:
    """Process one user at a time, with a cursor per friend. The histories' times are window indices."""
    offsets, window, item, level = rated
    users = len(offsets) - 1
    counts = np.zeros((3, users + 1), np.int64)
    cursor, recent = np.empty(users, np.int64), np.empty(items + 1, np.int32)
    own_slot, recent_stamp = np.full(items, -1), np.full(items, -1)
    raters, total = np.zeros(items, np.int32), np.zeros(items)  # Over the current user's friends.
    for u in range(users):
        for slot in range(offsets[u], offsets[u + 1] - 1):
            own_slot[item[slot]] = slot
        friends = 0
        for now in range(checkpoints):
            while out_links.time[out_links.offsets[u] + friends] <= now:
                cursor[friends] = offsets[out_links.neighbor[out_links.offsets[u] + friends]]
                friends += 1
            recent_count, stamp = 0, u * checkpoints + now
            for friend in range(friends):
                slot = cursor[friend]
                while window[uint32(slot)] <= now:
                    i = uint32(item[uint32(slot)])
                    raters[i] += 1
                    total[i] += values[uint32(level[uint32(slot)])]
                    if window[uint32(slot)] == now:
                        recent[uint32(recent_count)] = i
                        recent_count += recent_stamp[i] != stamp
                        recent_stamp[i] = stamp
                    slot += 1
                cursor[friend] = slot
            for index in range(recent_count):
                i = uint32(recent[index])
                adopted_in = window[own_slot[i]] if own_slot[i] >= offsets[u] else NEVER
                counts[0, uint32(raters[i])] += adopted_in > now
                if adopted_in == now + 1:
                    gap = abs(values[level[own_slot[i]]] - total[i] / raters[i])
                    counts[1, raters[i]] += 1
                    counts[2, raters[i]] += gap <= MAX_RATING_GAP + 1e-9
        for friend in range(friends):
            for slot in range(offsets[out_links.neighbor[out_links.offsets[u] + friend]], cursor[friend]):
                raters[uint32(item[slot])], total[uint32(item[slot])] = 0, 0.0
    return counts
