"""Beyond-accuracy metrics: how rankings spread over the catalogue, and what a popularity penalty changes."""

import math

import numpy as np
import pandas as pd

from srn_torch.data.network import Network, Ratings
from srn_torch.models.recommend.base import ItemRecommender
from srn_torch.models.recommend.validation import LIST_LENGTH, HeldOutLikes

POPULAR_FRACTION = 0.01  # Of the rated items, by their number of training ratings.
PENALTIES = (0.0, 0.25, 0.5, 1.0)
MAX_CURVE_USERS = 1500


def compute_exposure(items: np.ndarray, train: Network, catalog: np.ndarray) -> dict[str, float]:
    """Measure the distribution of the codes `items`, which may be padded with -1.

    Args:
        items: The slots of rankings, or the items of held-out likes.
        train: Defines the popular items.
        catalog: A mask of the items that can be recommended, for coverage and the Gini index.
    """
    counts = np.bincount(items[items >= 0], minlength=len(catalog))
    popularity = np.bincount(train.coded_ratings.item, minlength=len(catalog))
    popular_count = math.ceil(POPULAR_FRACTION * np.count_nonzero(popularity))
    popular = np.argsort(-popularity, kind="stable")[:popular_count]
    ascending = np.sort(counts[catalog])
    ranks = 2 * np.arange(1, len(ascending) + 1) - len(ascending) - 1
    return {
        "coverage": float(np.mean(ascending > 0)),
        "gini": float(ranks @ ascending / (len(ascending) * max(ascending.sum(), 1))),
        "popular_fraction": float(counts[popular].sum() / max(int(counts.sum()), 1)),
    }


def compute_penalty_curve(model: ItemRecommender, train: Network, test: Ratings, seed: int) -> pd.DataFrame:
    """Return nDCG@10 and the exposure metrics for each of `PENALTIES`, on one sample of the test users."""
    likes = HeldOutLikes(model.like_rule.select_likes(test), len(train.items), MAX_CURVE_USERS, seed)
    rows = []
    for penalty in PENALTIES:
        rankings = model.recommend_codes(likes.users, LIST_LENGTH, popularity_penalty=penalty)
        row = {"popularity_penalty": penalty, "ndcg@10": likes.compute_metrics(rankings)["ndcg@10"]}
        rows.append(row | compute_exposure(rankings, train, model.catalog_mask))
    return pd.DataFrame(rows)
