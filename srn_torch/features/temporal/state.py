"""The arrays that the kernels read and update, and the index constants of their axes.

A user's row is its vocabulary code plus `USER_OFFSET`. Row 0 aggregates the whole network, and row 1 stays
zero and represents an unknown user.
"""

from typing import NamedTuple, Self

import numpy as np

NETWORK_ROW, USER_OFFSET = 0, 2
# A query visits only a user's newest neighbours or items, which bounds its cost.
MAX_NEIGHBOURS, MAX_COMMON_CANDIDATES = 48, 192

SOURCE, TARGET, NETWORK = range(3)  # Endpoints of a query.
OUT, IN = range(2)  # Directions of a link.
SLOWEST_DECAY, NO_DECAY = -2, -1
# Decayed, credibility-weighted sums over links. RESIDUAL is the label minus its probability under the
# endpoints' biases, and NEIGHBOUR_SCORE is the sign times the other endpoint's NET_SCORE.
NEGATIVE, POSITIVE, WEIGHT, RESIDUAL, NEIGHBOUR_SCORE = range(SUM_COUNT := 5)
DISCOUNTED, TOTAL = 2, 3  # Follow NEGATIVE and POSITIVE in the unweighted counts.
# LAST_COUNT and LAST_WEIGHT are the number and total weight of the links at LAST_TIME.
FIRST_TIME, LAST_TIME, LAST_COUNT, LAST_WEIGHT = range(ACTIVITY_COUNT := 4)
OUT_NEGATIVE_RATE, IN_NEGATIVE_RATE, LOG_DEGREE, NET_SCORE, OUT_BIAS, IN_BIAS = range(PROFILE_SIZE := 6)
MUTUAL_COUNT, NEIGHBOUR_COUNT = PROFILE_SIZE, PROFILE_SIZE + 1  # Follow the summed profiles of neighbours.
# A user's credibility, its PageRank mass, the part of the mass that it can still pass on, its number of
# positive links given, and its first link's time. The deltas are applied after all links of one time.
CREDIBILITY, MASS, BUDGET, MASS_DELTA, BUDGET_DELTA, ENDORSEMENTS, JOIN_TIME = range(TRUST_SIZE := 7)
# Fields of an adjacency entry. OUT_EVENT and IN_EVENT are the latest event's index plus 1, or 0. A pair whose
# links are all discounted has an entry, but is not LISTED among the owner's neighbours.
OWNER, NEIGHBOUR, NEXT, LISTED, OUT_EVENT, IN_EVENT = range(FIELD_COUNT := 6)
EDGE_TYPE_COUNT = 4  # Direction by sign.
COMMON_NEIGHBOURS = EDGE_TYPE_COUNT**2  # Follows the triad counts.
SOURCE_ITEMS, TARGET_ITEMS, COMMON_ITEMS, PRODUCT, DISTANCE = range(RATING_SUM_COUNT := 5)


class Adjacency(NamedTuple):
    """A linked list of each user's neighbours or items, newest first, with a hash table. Entry 0 is null."""

    entries: np.ndarray  # int32 [capacity, FIELD_COUNT]
    slots: np.ndarray  # int32 [a power of two]
    entry_count: np.ndarray  # int64 [1]
    head: np.ndarray  # int32 [users]
    degree: np.ndarray  # int32 [users]

    @classmethod
    def create_empty(cls) -> Self:
        slots, head, degree = np.zeros((3, 1), np.int32)
        return cls(np.zeros((1, FIELD_COUNT), np.int32), slots, np.zeros(1, np.int64), head, degree)


class Parameters(NamedTuple):
    decay_rates: np.ndarray  # float64. The last is 0.
    probation: float  # The account age from which a rater has full weight, whatever its credibility.
    refresh_count: int  # The number of links that the initial credibility was computed from.


class UserState(NamedTuple):
    sums: np.ndarray  # float32 [users, directions, decay rates, SUM_COUNT], as of LAST_TIME.
    activity: np.ndarray  # float64 [users, directions, ACTIVITY_COUNT]
    profile: np.ndarray  # float32 [users, PROFILE_SIZE]
    counts: np.ndarray  # float32 [users, directions, 4]
    trust: np.ndarray  # float64 [users, TRUST_SIZE]

    @classmethod
    def create_empty(cls, rate_count: int) -> Self:
        sums = np.zeros((0, 2, rate_count, SUM_COUNT), np.float32)
        profile, counts = np.zeros((0, PROFILE_SIZE), np.float32), np.zeros((0, 2, 4), np.float32)
        return cls(sums, np.zeros((0, 2, ACTIVITY_COUNT)), profile, counts, np.zeros((0, TRUST_SIZE)))


class PairState(NamedTuple):
    """The state of each queried pair at its cutoff."""

    sums: np.ndarray  # [pairs, endpoints, directions, decay rates, SUM_COUNT]
    activity: np.ndarray  # [pairs, endpoints, directions, ACTIVITY_COUNT]
    counts: np.ndarray  # [pairs, endpoints, directions, 4]
    degree: np.ndarray  # [pairs, endpoints]
    neighbours: np.ndarray  # [pairs, endpoints, edge types, PROFILE_SIZE + 2]
    previous: np.ndarray  # [pairs, 2]: the pair's own OUT_EVENT and IN_EVENT.
    triads: np.ndarray  # [pairs, COMMON_NEIGHBOURS + 1]

    @classmethod
    def allocate(cls, pair_count: int, rate_count: int) -> Self:
        return cls(
            np.zeros((pair_count, 3, 2, rate_count, SUM_COUNT), np.float32),
            np.zeros((pair_count, 3, 2, ACTIVITY_COUNT)),
            np.zeros((pair_count, 3, 2, 4), np.float32),
            np.zeros((pair_count, 3), np.float32),
            np.zeros((pair_count, 3, EDGE_TYPE_COUNT, PROFILE_SIZE + 2), np.float32),
            np.zeros((pair_count, 2), np.int32),
            np.zeros((pair_count, COMMON_NEIGHBOURS + 1), np.float32),
        )


def reserve_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    """Return `array`, or a zero-padded copy with at least `row_count` rows. Growth is geometric."""
    if row_count <= len(array):
        return array
    grown = np.zeros((row_count + row_count // 4, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
