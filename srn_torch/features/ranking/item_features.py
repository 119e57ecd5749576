"""User-independent item features: popularity, its time-decayed variants, and statistics of the raters."""

import numpy as np

from srn_torch.data.sparse import CSR

PSEUDOCOUNT = 3  # Added to a count before dividing by it, to shrink estimates from few observations.
HALF_LIVES = {"short": 0.01, "medium": 0.05, "long": 0.2}  # In the unit of `InteractionGraph.ages`.
DECAYED_COUNT_SCALE = 4  # Decayed counts are small, and `log1p` would otherwise flatten them.
NEW_USER_RATINGS = 5  # A user's weight as a new user halves after this many ratings.


def compute_item_features(
    likes: CSR, like_threshold: float, degrees: np.ndarray, ages: np.ndarray | None, item_count: int
) -> dict[str, np.ndarray]:
    """Return float32 [item_count] features by name.

    Args:
        likes: The strength of each rating, [users, items].
        like_threshold: A greater strength is a like.
        degrees: Each user's number of friends.
        ages: Each rating's age, from 0 for the latest to 1. None for undated ratings.
        item_count: The length of the features.
    """
    is_like = likes.data > like_threshold

    def sum_by_item(weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(likes.indices, weights, item_count)

    rating_counts = sum_by_item(None)

    def average_over_raters(counts: np.ndarray) -> np.ndarray:
        return sum_by_item(np.log1p(counts).repeat(likes.row_lengths)) / (rating_counts + PSEUDOCOUNT)

    features = {
        "popularity": np.log1p(sum_by_item(is_like)),
        "dislike_fraction": sum_by_item(likes.data < 0) / (rating_counts + PSEUDOCOUNT),
        "mean_strength": (sum_by_item(likes.data) + PSEUDOCOUNT) / (rating_counts + PSEUDOCOUNT),
        "rater_activity": average_over_raters(likes.row_lengths),
        "rater_degree": average_over_raters(degrees),
    }
    if ages is not None:
        new_user_weights = 1 / (1 + _count_earlier_ratings(likes, ages) / NEW_USER_RATINGS)
        for name, half_life in HALF_LIVES.items():
            decayed = DECAYED_COUNT_SCALE * is_like * 0.5 ** (ages / half_life)
            features[f"popularity_{name}"] = np.log1p(sum_by_item(decayed))
            features[f"new_user_popularity_{name}"] = np.log1p(sum_by_item(decayed * new_user_weights))
        first, last = np.zeros(item_count, np.float32), np.ones(item_count, np.float32)
        np.maximum.at(first, likes.indices, ages)
        np.minimum.at(last, likes.indices, ages)
        features["mean_age"] = np.log((sum_by_item(ages) + 0.5) / (rating_counts + 1))
        features["first_age"], features["last_age"] = np.log(first + 0.01), np.log(last + 0.01)
    return {name: values.astype(np.float32) for name, values in features.items()}


def _count_earlier_ratings(likes: CSR, ages: np.ndarray) -> np.ndarray:
    """For each rating, count its user's earlier ratings. A simultaneous rating counts as half."""
    keys = likes.row_indices + (1 - ages.astype(np.float64)) / 2
    sorted_keys = np.sort(keys)
    ranks = (np.searchsorted(sorted_keys, keys) + np.searchsorted(sorted_keys, keys, "right") - 1) / 2
    return ranks - likes.indptr[:-1].repeat(likes.row_lengths)
