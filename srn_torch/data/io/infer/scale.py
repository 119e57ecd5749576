"""Classification of rating values: grades, counts or likes, and outliers that are none of these."""

import numpy as np
import pandas as pd

from srn_torch.data.io.names import COUNT_NAMES, GRADE_NAMES
from srn_torch.data.network import Feedback

MAX_GRADE_LEVELS = 100
MAX_OUTLIER_FRACTION = 0.02  # More frequent outliers are part of the scale, unless they are codes.
_NINES = 10.0 ** np.arange(1, 8) - 1
MISSING_CODES = np.concatenate([_NINES, -_NINES, [-1, 97, 98, 997, 998]])  # As surveys write "no answer".
_SAMPLE_SIZE = 50_000


def infer_feedback(values: np.ndarray, name: str = "") -> Feedback:
    """Classify `values`, whose column has the normalised `name`."""
    low, high = values.min(), values.max()
    if low == high:
        return "likes"
    if name in COUNT_NAMES.split():
        return "counts"
    # Play counts are often saved as `rating`, but their mean is far below their maximum.
    if high <= 1 or (name in GRADE_NAMES.split() and values.mean() > high / 10):
        return "graded"
    level_count, positive = len(pd.unique(values)), values[values > 0]
    if low >= 0 and high > MAX_GRADE_LEVELS < level_count and np.array_equal(values, np.floor(values)):
        return "counts"
    # As grades, long-tailed amounts would leave almost no like. A few negative ones may be returns.
    is_long_tailed = (positive > high / 2).mean() < 0.1 and np.median(positive) <= high / 4
    return "counts" if is_long_tailed and level_count > 5 and (values < 0).mean() < 0.25 else "graded"


def mark_outliers(values: np.ndarray) -> np.ndarray:
    """Mark missing-value codes, and the few values that are far off the scale of the others."""
    is_outlier = np.zeros(len(values), bool)
    sample = values[:: len(values) // _SAMPLE_SIZE + 1]
    regular = np.sort(sample[~np.isin(sample, MISSING_CODES)])
    if len(regular) < 4:
        return is_outlier
    trim = int(np.ceil(MAX_OUTLIER_FRACTION / 2 * len(regular))) if len(regular) >= 20 else 0
    low, high = regular[trim], regular[-1 - trim]
    trimmed_width, outside = high - low, np.unique(values[(values < low) | (values > high)])
    while (is_near := ~_mark_distant(outside, low, high)).any():  # Extend the scale to nearby values.
        low, high, outside = min(low, outside[is_near][0]), max(high, outside[is_near][-1]), outside[~is_near]
    width, inside = high - low, regular[(regular >= low) & (regular <= high)]
    # Long-tailed values concentrate at the low end, or extend far beyond their trimmed range.
    is_scale = 0 < width <= 2 * trimmed_width + 2 and inside.mean() >= low + width / 4
    has_grades, is_code = len(np.unique(inside)) > 2, np.isin(outside, MISSING_CODES)
    is_remote = np.maximum(outside - high, low - outside) > 10 * max(width, 1)
    is_outlier |= np.isin(values, outside[is_code & (is_remote | (is_scale and has_grades))])
    others = np.isin(values, outside[~is_code])
    if is_scale and others.sum() <= max(1, MAX_OUTLIER_FRACTION * len(values)):
        is_outlier |= others
    if has_grades and high >= 4 and np.unique(values[(values < 0) & ~is_outlier]).tolist() == [-1]:
        is_outlier |= values == -1  # No such scale has exactly one negative grade.
    return is_outlier


def has_unrated_zeros(values: np.ndarray) -> bool:
    """Test whether over 1% of `values` are zeros that may mean "not rated"."""
    zero_count = np.count_nonzero(values == 0)
    if zero_count <= max(0.01 * len(values), 2) or values.min() < 0:
        return False
    levels, counts = np.unique(values[values > 0], return_counts=True)
    # Five stars start at 1. On another scale, a real 0 is not much more frequent than every low grade.
    low_count = counts[: len(counts) // 3 + 1].max(initial=0)
    return len(levels) >= 3 and (levels[-1] == 5 or zero_count > 1.5 * low_count + 4 * np.sqrt(low_count))


def is_out_of_range(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Mark the outliers among `values`, given the minimum and maximum grade of a fit."""
    # The fit need not have seen the whole scale: a 97 may follow grades up to 95.
    outside = (values < min(low, 0)) | (values > high + (high - low) / 4)
    return _mark_distant(values, low, high) | (np.isin(values, MISSING_CODES) & outside)


def _mark_distant(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Mark the `values` that are at least the scale's width away from it, and outside [-1, 5]."""
    width = max(high - low, 1e-9)
    return ((values >= high + width) & (values > 5)) | ((values <= low - width) & (values < -1))
