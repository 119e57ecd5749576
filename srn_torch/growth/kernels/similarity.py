"""User similarity and top-k selection, shared by the replay, the sampler and the forecasts."""

import math

import numpy as np

from srn_torch._utils.jit import inline
from srn_torch.growth.kernels.common import int64, uint32

MIN_POOL_SIZE = 10  # The minimum capacity of a similar pool or a set of peers.
MOMENT_COUNT = 6  # Sums over two users' co-rated items: 1, x, y, xx, yy, xy.
KEY_SCALE = 1e9
# Relative rounding error of a variance that is exactly 0.
VARIANCE_TOLERANCE = 1e-12


@inline
def add_co_rating(moments: np.ndarray, row: int, x: float, y: float) -> None:
    moments[row, 0] += 1.0
    moments[row, 1] += x
    moments[row, 2] += y
    moments[row, 3] += x * x
    moments[row, 4] += y * y
    moments[row, 5] += x * y


@inline
def has_positive_covariance(moments: np.ndarray, row: int) -> bool:
    return moments[row, 0] * moments[row, 5] > moments[row, 1] * moments[row, 2]


@inline
def compute_pearson(moments: np.ndarray, row: int) -> float:
    """Return the correlation over the co-rated items, or NaN if either variance is 0."""
    n, x, y = moments[row, 0], moments[row, 1], moments[row, 2]
    xx, yy = n * moments[row, 3], n * moments[row, 4]
    x_variance, y_variance = xx - x * x, yy - y * y
    has_variance = (x_variance > VARIANCE_TOLERANCE * xx) & (y_variance > VARIANCE_TOLERANCE * yy)
    return (n * moments[row, 5] - x * y) / math.sqrt(x_variance * y_variance if has_variance else math.nan)


@inline
def compute_cosine(co_rated: float, item_count: int, other_item_count: int) -> float:
    """Return the similarity for one rating level, where a correlation is undefined."""
    return co_rated / math.sqrt(float(item_count) * other_item_count)


@inline
def compute_rank_key(similarity: float, co_rated: float) -> int:
    """Pack (rounded similarity, co-rated items) into a sort key, which is 0 unless similarity > 0."""
    is_similar = similarity * KEY_SCALE > 0.5
    return (int64(similarity * KEY_SCALE + 0.5 if is_similar else 0.0) << 32) + is_similar * int64(co_rated)


@inline
def select_top(users: np.ndarray, count: int, key: np.ndarray, limit: int) -> int:
    """Move the top `max(limit, MIN_POOL_SIZE)` of `users[:count]` to the front, and return their number.

    Ties go to the lower code. This is quickselect with the pivot at the cut-off, so a list that was
    partitioned recently needs about one pass.
    """
    limit = max(limit, MIN_POOL_SIZE)
    if count <= limit:
        return count
    last_index, low, high = limit - 1, 0, count - 1
    while low < high:
        pivot = users[last_index]
        pivot_key = key[pivot]
        left, right = low, high
        while left <= right:
            while key[uint32(users[uint32(left)])] + (users[uint32(left)] < pivot) > pivot_key:
                left += 1
            while key[uint32(users[uint32(right)])] - (users[uint32(right)] > pivot) < pivot_key:
                right -= 1
            if left <= right:
                users[left], users[right] = users[right], users[left]
                left += 1
                right -= 1
        if right < last_index:
            low = left
        if last_index < left:
            high = right
    return limit
