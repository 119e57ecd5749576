"""The numba kernel that compares users' attribute profiles with candidate items."""

import numpy as np

from srn_torch._utils.jit import inline, kernel
from srn_torch.data.sparse import CSR
from srn_torch.features.content.values import PSEUDOCOUNT


@kernel
def compare_profiles(
    ratings: CSR,
    like_threshold: float,
    similar_users: CSR,
    friends: CSR,
    user_values: CSR,
    user_totals: np.ndarray,
    item_values: CSR,
    groups: np.ndarray,
    value_statistics: np.ndarray,
    cells: CSR,
    out: np.ndarray,
    matches: np.ndarray,
) -> None:
    """Fill `out` [groups, `items.STATISTICS`, cells] with sums over each candidate's values.

    A lift is the log ratio of a value's smoothed share in a profile to its share in all likes.

    Args:
        ratings: [query users, items] strengths.
        like_threshold: A greater strength is a like.
        similar_users, friends: [query users, users] weights.
        user_values, user_totals: Each user's summed positive strengths, by value and in total.
        item_values, groups: A `ValueMatrix`.
        value_statistics: [values, 4]: share of all likes, rate scale, log size and log mean popularity.
        cells: The [query users, items] candidates.
        out: Zeros.
        matches: [groups, cells] zeros. The group of the value with the highest lift receives the number of
            the user's liked items that have the value.
    """
    # The values of one user's candidates get slots from 1. Slot 0 absorbs the rest, which avoids a branch.
    capacity = len(groups) + 1
    slots, slot_values = np.zeros(len(groups), np.int32), np.zeros(capacity, np.int32)
    sums = np.zeros((5, capacity), np.float32)  # The first five statistics, per slot.
    like_counts = np.zeros(capacity, np.float32)
    for row in range(len(cells.indptr) - 1):
        slot_count = 1
        for cell in range(cells.indptr[row], cells.indptr[row + 1]):
            item = cells.indices[cell]
            for offset in range(item_values.indptr[item], item_values.indptr[item + 1]):
                value = item_values.indices[offset]
                if not slots[value]:
                    slots[value], slot_values[slot_count] = slot_count, value
                    sums[0, slot_count] = sums[1, slot_count] = sums[2, slot_count] = like_counts[
                        slot_count
                    ] = 0
                    slot_count += 1
        if slot_count == 1:
            continue
        own_total = similar_total = friends_total = np.float32(PSEUDOCOUNT)
        for entry in range(ratings.indptr[row], ratings.indptr[row + 1]):
            item, weight = ratings.indices[entry], max(ratings.data[entry], np.float32(0))
            own_total += weight
            for offset in range(item_values.indptr[item], item_values.indptr[item + 1]):
                sums[0, slots[item_values.indices[offset]]] += weight
                like_counts[slots[item_values.indices[offset]]] += weight > like_threshold
        similar_total += _add_neighbors(similar_users, row, user_values, user_totals, slots, sums[1])
        friends_total += _add_neighbors(friends, row, user_values, user_totals, slots, sums[2])
        for slot in range(1, slot_count):
            value = slot_values[slot]
            sums[3, slot], sums[4, slot] = np.log1p(sums[0, slot]), sums[0, slot] * value_statistics[value, 1]
            for source, total in enumerate((own_total, similar_total, friends_total)):
                smoothed = sums[source, slot] / value_statistics[value, 0] + np.float32(PSEUDOCOUNT)
                sums[source, slot] = np.log(smoothed / total)
        for cell in range(cells.indptr[row], cells.indptr[row + 1]):
            item, best_lift, best_slot = cells.indices[cell], np.float32(0), 0
            for offset in range(item_values.indptr[item], item_values.indptr[item + 1]):
                value = item_values.indices[offset]
                group, slot = groups[value], slots[value]
                for statistic in range(5):
                    out[group, statistic, cell] += sums[statistic, slot]
                out[group, 5, cell] += value_statistics[value, 2]
                out[group, 6, cell] += value_statistics[value, 3]
                out[group, 7, cell] += 1
                if sums[0, slot] > best_lift and like_counts[slot] > 0:
                    best_lift, best_slot = sums[0, slot], slot
            if best_slot:
                matches[groups[slot_values[best_slot]], cell] = like_counts[best_slot]
        for slot in range(1, slot_count):
            slots[slot_values[slot]] = 0


@inline
def _add_neighbors(
    weights: CSR, row: int, user_values: CSR, user_totals: np.ndarray, slots: np.ndarray, sums: np.ndarray
) -> np.float32:
    """Add the weighted profiles of the neighbours of `row` to `sums`, and return their total weight."""
    total = np.float32(0)
    for entry in range(weights.indptr[row], weights.indptr[row + 1]):
        user, weight = weights.indices[entry], weights.data[entry]
        total += weight * user_totals[user]
        # Unsigned indices skip numba's wraparound of negative ones.
        for offset in range(np.uint64(user_values.indptr[user]), np.uint64(user_values.indptr[user + 1])):
            sums[np.uint32(slots[np.uint32(user_values.indices[offset])])] += (
                weight * user_values.data[offset]
            )
    return total
