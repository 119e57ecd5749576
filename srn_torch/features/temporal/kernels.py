"""Compiled kernels that consume events in time order and read the state of queried pairs on the way."""

import numpy as np

from srn_torch._utils.jit import flat_kernel, inline
from srn_torch.features.credibility import DAMPING, PENALTY_EXPONENT
from srn_torch.features.temporal import state as ix
from srn_torch.features.temporal.events import Events
from srn_torch.features.temporal.state import Adjacency, PairState, Parameters, UserState

_FULL_WEIGHT_CREDIBILITY = 1 / 3
_MIN_WEIGHT = 0.1  # A link of less weight is discounted: it changes no sum, time or neighbour list.


@inline
def _find_slot(adjacency: Adjacency, owner: int, neighbour: int) -> int:
    """Return the pair's slot in the hash table, or the empty slot where it belongs (linear probing)."""
    mask = len(adjacency.slots) - 1
    slot = ((np.int64(owner) * 0x1E3779B97F4A7C15 + np.int64(neighbour)) * 0x3F58476D1CE4E5B9 >> 29) & mask
    while adjacency.slots[slot]:
        entry = adjacency.entries[adjacency.slots[slot]]
        if entry[ix.OWNER] == owner and entry[ix.NEIGHBOUR] == neighbour:
            break
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


@inline
def _get_or_insert(adjacency: Adjacency, owner: int, neighbour: int, is_listed: bool) -> int:
    slot = _find_slot(adjacency, owner, neighbour)
    if not adjacency.slots[slot]:
        adjacency.entry_count[0] += 1
        entry = adjacency.slots[slot] = adjacency.entry_count[0]
        adjacency.entries[entry, ix.OWNER], adjacency.entries[entry, ix.NEIGHBOUR] = owner, neighbour
    entry = adjacency.slots[slot]
    if is_listed and not adjacency.entries[entry, ix.LISTED]:
        adjacency.entries[entry, ix.NEXT], adjacency.head[owner] = adjacency.head[owner], entry
        adjacency.entries[entry, ix.LISTED] = 1
        adjacency.degree[owner] += 1
    return entry


@flat_kernel
def rehash(adjacency: Adjacency) -> None:
    """Fill the empty hash table from the entries."""
    entries = adjacency.entries
    for entry in range(1, adjacency.entry_count[0] + 1):
        adjacency.slots[_find_slot(adjacency, entries[entry, ix.OWNER], entries[entry, ix.NEIGHBOUR])] = entry


@inline
def _accumulate(
    sums: np.ndarray,
    activity: np.ndarray,
    decay_rates: np.ndarray,
    time: float,
    weight: float,
    residual: float,
    neighbour_score: float,
    credibility: float,
) -> None:
    """Decay the `sums` of one user and direction to `time`, and add a link."""
    if not activity[ix.LAST_COUNT]:
        activity[ix.FIRST_TIME] = activity[ix.LAST_TIME] = time
    if time > activity[ix.LAST_TIME]:
        activity[ix.LAST_COUNT] = activity[ix.LAST_WEIGHT] = 0
    for rate in range(len(decay_rates)):
        decay = np.exp(decay_rates[rate] * (activity[ix.LAST_TIME] - time))
        for column in range(ix.SUM_COUNT):
            sums[rate, column] *= decay
        sums[rate, ix.NEGATIVE if weight < 0 else ix.POSITIVE] += credibility * (weight != 0)
        sums[rate, ix.WEIGHT] += credibility * weight
        sums[rate, ix.RESIDUAL] += credibility * residual
        sums[rate, ix.NEIGHBOUR_SCORE] += credibility * neighbour_score
    activity[ix.LAST_TIME] = time
    activity[ix.LAST_COUNT] += 1
    activity[ix.LAST_WEIGHT] += weight


@inline
def _update_profile(profile: np.ndarray, sums: np.ndarray) -> None:
    given, received = sums[ix.OUT, ix.NO_DECAY], sums[ix.IN, ix.NO_DECAY]
    out_count = given[ix.NEGATIVE] + given[ix.POSITIVE]
    in_count = received[ix.NEGATIVE] + received[ix.POSITIVE]
    profile[ix.OUT_NEGATIVE_RATE] = given[ix.NEGATIVE] / (out_count + 2)
    profile[ix.IN_NEGATIVE_RATE] = received[ix.NEGATIVE] / (in_count + 2)
    profile[ix.LOG_DEGREE] = np.log1p(out_count + in_count) / 4
    profile[ix.NET_SCORE] = np.arcsinh(received[ix.POSITIVE] - 3 * received[ix.NEGATIVE]) / 3
    profile[ix.OUT_BIAS] = 2 * np.arcsinh(3 * given[ix.RESIDUAL] / (out_count + 3))
    profile[ix.IN_BIAS] = 2 * np.arcsinh(3 * received[ix.RESIDUAL] / (in_count + 3))


@inline
def _is_past_probation(trust: np.ndarray, time: float, parameters: Parameters) -> bool:
    return time - trust[ix.JOIN_TIME] >= parameters.probation


@inline
def _get_rater_weight(trust: np.ndarray, time: float, parameters: Parameters) -> float:
    if _is_past_probation(trust, time, parameters):
        return 1.0
    weight = min(trust[ix.CREDIBILITY] / _FULL_WEIGHT_CREDIBILITY, 1.0)
    return weight if weight >= _MIN_WEIGHT else 0.0


@inline
def _get_penalty(profile: np.ndarray) -> float:
    return (1.0 - profile[ix.IN_NEGATIVE_RATE]) ** PENALTY_EXPONENT


@inline
def _propagate_trust(trust: np.ndarray, profile: np.ndarray, links: Events, start: int, stop: int) -> None:
    """Pass mass along the positive links of one time, from their sources' budgets, so it stays conserved."""
    for row in range(start, stop):
        trust[links.source[row] + ix.USER_OFFSET, ix.ENDORSEMENTS] += links.value[row] > 0
    for row in range(start, stop):
        if links.value[row] > 0:
            source, target = links.source[row] + ix.USER_OFFSET, links.target[row] + ix.USER_OFFSET
            spent = trust[source, ix.BUDGET] / (trust[source, ix.ENDORSEMENTS] + 1)
            received = spent * _get_penalty(profile[source])
            trust[source, ix.BUDGET_DELTA] -= spent
            trust[target, ix.MASS_DELTA] += received
            trust[target, ix.BUDGET_DELTA] += DAMPING * received
    for row in range(start, stop):
        for user in (links.source[row] + ix.USER_OFFSET, links.target[row] + ix.USER_OFFSET):
            trust[user, ix.MASS] += trust[user, ix.MASS_DELTA]
            trust[user, ix.BUDGET] += trust[user, ix.BUDGET_DELTA]
            trust[user, ix.MASS_DELTA] = trust[user, ix.BUDGET_DELTA] = 0
            trust[user, ix.CREDIBILITY] = min(trust[user, ix.MASS], 1.0) * _get_penalty(profile[user])


@flat_kernel
def _consume_links(
    users: UserState, adjacency: Adjacency, parameters: Parameters, links: Events, start: int, stop: int
) -> None:
    """Consume links that share one time. Profiles change only afterwards, so no link sees another."""
    profile, time, rates = users.profile, links.time[start], parameters.decay_rates
    for row in range(start, stop):
        source, target = links.source[row] + ix.USER_OFFSET, links.target[row] + ix.USER_OFFSET
        weight, sign = links.value[row], np.sign(links.value[row])
        logit = (
            profile[ix.NETWORK_ROW, ix.OUT_BIAS] + profile[source, ix.OUT_BIAS] + profile[target, ix.IN_BIAS]
        )
        residual = abs(sign) * ((sign > 0) - 1 / (1 + np.exp(-logit)))
        for user in (source, target):
            if not users.counts[user, ix.OUT, ix.TOTAL] + users.counts[user, ix.IN, ix.TOTAL]:
                users.trust[user, ix.JOIN_TIME] = time
        in_weight = _get_rater_weight(users.trust[source], time, parameters)
        # In the source's own record, only positive links to possibly fake accounts need discounting.
        is_exempt = weight < 0 or _is_past_probation(users.trust[target], time, parameters)
        out_weight = 1.0 if is_exempt else in_weight
        for user, direction, other, credibility in (
            (source, ix.OUT, target, out_weight),
            (target, ix.IN, source, in_weight),
            (ix.NETWORK_ROW, ix.OUT, source, in_weight),
        ):
            users.counts[user, direction, ix.NEGATIVE if weight < 0 else ix.POSITIVE] += weight != 0
            users.counts[user, direction, ix.DISCOUNTED] += credibility == 0
            users.counts[user, direction, ix.TOTAL] += 1
            if credibility:
                sums, activity = users.sums[user, direction], users.activity[user, direction]
                score = sign * profile[other, ix.NET_SCORE]
                _accumulate(sums, activity, rates, time, weight, residual, score, credibility)
        adjacency.entries[_get_or_insert(adjacency, source, target, out_weight > 0), ix.OUT_EVENT] = row + 1
        adjacency.entries[_get_or_insert(adjacency, target, source, in_weight > 0), ix.IN_EVENT] = row + 1
    for row in range(start, stop):
        for user in (links.source[row] + ix.USER_OFFSET, links.target[row] + ix.USER_OFFSET):
            _update_profile(profile[user], users.sums[user])
    total = users.sums[ix.NETWORK_ROW, ix.OUT, ix.NO_DECAY]
    profile[ix.NETWORK_ROW, ix.OUT_BIAS] = np.log((total[ix.POSITIVE] + 1) / (total[ix.NEGATIVE] + 1))
    if start >= parameters.refresh_count:
        _propagate_trust(users.trust, profile, links, start, stop)


@inline
def _get_edge_type(entry: np.ndarray, weights: np.ndarray, direction: int) -> int:
    """Return the edge type of the entry's latest link in `direction`, or -1 if absent or unsigned."""
    event = entry[ix.OUT_EVENT + direction]
    return 2 * direction + (weights[event - 1] > 0) if event > 0 and weights[event - 1] != 0 else -1


@inline
def _sum_neighbours(
    adjacency: Adjacency, profile: np.ndarray, weights: np.ndarray, user: int, sums: np.ndarray
) -> None:
    index = adjacency.head[user]
    for _ in range(min(adjacency.degree[user], ix.MAX_NEIGHBOURS)):
        entry = adjacency.entries[index]
        for direction in range(2):
            edge_type = _get_edge_type(entry, weights, direction)
            if edge_type >= 0:
                for column in range(ix.PROFILE_SIZE):
                    sums[edge_type, column] += profile[entry[ix.NEIGHBOUR], column]
                sums[edge_type, ix.NEIGHBOUR_COUNT] += 1
                sums[edge_type, ix.MUTUAL_COUNT] += entry[ix.IN_EVENT - direction] > 0
        index = entry[ix.NEXT]


@inline
def _count_triads(
    adjacency: Adjacency, weights: np.ndarray, source: int, target: int, triads: np.ndarray
) -> None:
    swap = adjacency.degree[source] > adjacency.degree[target]
    smaller, larger = (target, source) if swap else (source, target)
    entry = adjacency.head[smaller]
    for _ in range(min(adjacency.degree[smaller], ix.MAX_COMMON_CANDIDATES)):
        match = adjacency.slots[_find_slot(adjacency, larger, adjacency.entries[entry, ix.NEIGHBOUR])]
        if adjacency.entries[match, ix.LISTED]:
            triads[ix.COMMON_NEIGHBOURS] += 1
            for directions in range(4):
                first = _get_edge_type(adjacency.entries[match if swap else entry], weights, directions // 2)
                second = _get_edge_type(adjacency.entries[entry if swap else match], weights, directions % 2)
                if first >= 0 and second >= 0:
                    triads[ix.EDGE_TYPE_COUNT * first + second] += 1
        entry = adjacency.entries[entry, ix.NEXT]


@inline
def _copy(source: np.ndarray, destination: np.ndarray) -> None:
    for index in np.ndindex(source.shape):
        destination[index] = source[index]


@flat_kernel
def query_links(
    users: UserState,
    adjacency: Adjacency,
    parameters: Parameters,
    links: Events,
    consumed: int,
    pairs: np.ndarray,
    counts: np.ndarray,
    output: PairState,
) -> None:
    """Read each of `pairs` after `counts[pair]` links. `counts` ascend from `consumed` and split no tie."""
    for pair in range(len(counts)):
        while consumed < counts[pair]:
            stop = consumed + 1
            while stop < counts[pair] and links.time[stop] == links.time[consumed]:
                stop += 1
            _consume_links(users, adjacency, parameters, links, consumed, stop)
            consumed = stop
        source, target = pairs[pair, ix.SOURCE], pairs[pair, ix.TARGET]
        for endpoint, user in enumerate((source, target, ix.NETWORK_ROW)):
            _copy(users.sums[user], output.sums[pair, endpoint])
            _copy(users.activity[user], output.activity[pair, endpoint])
            _copy(users.counts[user], output.counts[pair, endpoint])
            output.degree[pair, endpoint] = adjacency.degree[user]
            _sum_neighbours(adjacency, users.profile, links.value, user, output.neighbours[pair, endpoint])
        entry = adjacency.slots[_find_slot(adjacency, source, target)]
        _copy(adjacency.entries[entry, ix.OUT_EVENT : ix.IN_EVENT + 1], output.previous[pair])
        _count_triads(adjacency, links.value, source, target, output.triads[pair])


@flat_kernel
def query_ratings(
    adjacency: Adjacency,
    ratings: Events,
    consumed: int,
    pairs: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
) -> None:
    """As `query_links`, for the items that both users rated. `sums` is [pairs, RATING_SUM_COUNT]."""
    entries, degree = adjacency.entries, adjacency.degree
    for pair in range(len(counts)):
        while consumed < counts[pair]:
            user, item = ratings.source[consumed] + ix.USER_OFFSET, np.int64(ratings.target[consumed])
            consumed += 1
            entries[_get_or_insert(adjacency, user, item, True), ix.OUT_EVENT] = consumed
        source, target = pairs[pair, ix.SOURCE], pairs[pair, ix.TARGET]
        sums[pair, ix.SOURCE_ITEMS], sums[pair, ix.TARGET_ITEMS] = degree[source], degree[target]
        smaller, larger = (target, source) if degree[source] > degree[target] else (source, target)
        entry = adjacency.head[smaller]
        for _ in range(min(degree[smaller], ix.MAX_COMMON_CANDIDATES)):
            match = adjacency.slots[_find_slot(adjacency, larger, entries[entry, ix.NEIGHBOUR])]
            if match:
                first = ratings.value[entries[entry, ix.OUT_EVENT] - 1]
                second = ratings.value[entries[match, ix.OUT_EVENT] - 1]
                sums[pair, ix.COMMON_ITEMS] += 1
                sums[pair, ix.PRODUCT] += first * second
                sums[pair, ix.DISTANCE] += abs(first - second)
            entry = entries[entry, ix.NEXT]
