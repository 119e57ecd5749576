"""Test metrics of rating and ranking models, alone or beside baselines.

`test` uses the codes of the models and of `train`. Its unseen users and items are included.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from srn_torch import metrics
from srn_torch.data.network import Network, Ratings
from srn_torch.evaluation.recommend.baselines import (
    predict_with_baselines,
    rank_cold_items,
    rank_with_baselines,
)
from srn_torch.evaluation.recommend.estimates import Comparison, assign_activity_groups
from srn_torch.evaluation.recommend.exposure import compute_exposure
from srn_torch.models.recommend.base import ItemRecommender
from srn_torch.models.recommend.rating.model import RatingModel
from srn_torch.models.recommend.validation import LIST_LENGTH, HeldOutLikes

COLD_CUTOFFS = (10, 5, 20)


def compute_rating_metrics(model: RatingModel, test: Ratings) -> dict[str, float]:
    """Return RMSE and MAE, on the scale of the ratings."""
    predicted = model.predict_codes(test.user, test.item)
    return {"rmse": metrics.rmse(test.value, predicted), "mae": metrics.mae(test.value, predicted)}


def compute_ranking_metrics(model: ItemRecommender, test: Ratings) -> dict[str, float]:
    """Return nDCG, recall, MAP and precision at 10 and 5, over all unrated items. Only likes are relevant."""
    likes = HeldOutLikes(model.like_rule.select_likes(test), len(model.items))
    return likes.compute_metrics(model.recommend_codes(likes.users, LIST_LENGTH))


def compare_rating_models(models: Mapping[str, RatingModel], train: Network, test: Ratings) -> Comparison:
    """Compare the errors of `models` with those of the baselines."""
    predictions = {name: model.predict_codes(test.user, test.item) for name, model in models.items()}
    baselines = predict_with_baselines(train, test)
    users, user_index, counts = np.unique(test.user, return_inverse=True, return_counts=True)
    totals = {}
    for name, predicted in (predictions | baselines).items():
        errors = np.abs(predicted - test.value)
        totals[name] = {"rmse": np.bincount(user_index, errors**2), "mae": np.bincount(user_index, errors)}
    ids = {"user": train.users.decode(test.user), "item": train.items.decode(test.item)}
    table = pd.DataFrame(ids | {"rating": test.value, "prediction": next(iter(predictions.values()))})
    return Comparison(totals, counts, assign_activity_groups(train, users), tuple(baselines), table)


def compare_ranking_models(
    models: Mapping[str, ItemRecommender], train: Network, test: Ratings
) -> Comparison:
    """Compare the rankings of `models` with those of the baselines."""
    model_name, model = next(iter(models.items()))
    relevant = model.like_rule.select_likes(test)
    likes = HeldOutLikes(relevant, len(train.items))
    rankings = {name: each.recommend_codes(likes.users, LIST_LENGTH) for name, each in models.items()}
    baselines = rank_with_baselines(train, model.like_rule, likes.users)
    totals = {name: likes.compute_user_metrics(items) for name, items in (rankings | baselines).items()}
    slots = {model_name: rankings[model_name], **baselines, "held-out likes": relevant.item}
    exposure = {name: compute_exposure(items, train, model.catalog_mask) for name, items in slots.items()}
    groups = assign_activity_groups(train, likes.users)
    table = _tabulate_rankings(rankings[model_name], likes, train)
    return Comparison(totals, np.ones(len(likes.users)), groups, tuple(baselines), table, exposure)


def compare_cold_item_rankings(
    models: Mapping[str, ItemRecommender], train: Network, test: Ratings
) -> Comparison:
    """As `compare_ranking_models`, but rank only the items of `test`, and add the metrics at 20."""
    model_name, model = next(iter(models.items()))
    likes, k = HeldOutLikes(model.like_rule.select_likes(test), len(train.items)), max(COLD_CUTOFFS)
    allowed = np.bincount(test.item, minlength=len(train.items)) > 0
    rankings = {name: each.recommend_codes(likes.users, k, allowed=allowed) for name, each in models.items()}
    baselines = rank_cold_items(train, model.like_rule, likes.users, np.flatnonzero(allowed), k)
    totals = {
        name: likes.compute_user_metrics(items, COLD_CUTOFFS)
        for name, items in (rankings | baselines).items()
    }
    groups = assign_activity_groups(train, likes.users)
    table = _tabulate_rankings(rankings[model_name], likes, train)
    return Comparison(totals, np.ones(len(likes.users)), groups, tuple(baselines), table)


def _tabulate_rankings(rankings: np.ndarray, likes: HeldOutLikes, train: Network) -> pd.DataFrame:
    row, rank = np.nonzero(rankings >= 0)
    return pd.DataFrame(
        {
            "user": train.users.decode(likes.users[row]),
            "rank": rank + 1,
            "item": train.items.decode(rankings[row, rank]),
            "hit": likes.find_hits(rankings)[row, rank],
            "held_out_likes": likes.like_counts[row],
        }
    )
