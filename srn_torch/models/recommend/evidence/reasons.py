"""Explanations by ablation: the feature group whose removal lowers an item's score most gives its reason."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from srn_torch.features.ranking.item_features import DECAYED_COUNT_SCALE

MIN_EFFECT = 0.1  # In log odds. A group that contributes less is not a reason.


class Reason(NamedTuple):
    """A message that applies where `feature` exceeds `threshold`."""

    group: tuple[str, ...]  # The name prefixes of the features that it stands for. Empty for a fallback.
    feature: str
    singular: str
    plural: str  # `{}` is replaced with the count.
    to_count: Callable[[np.ndarray], np.ndarray] = np.sinh  # Inverts the feature's transform.
    threshold: float = 0.0


_LINKS = ("friends_", "followers_", "link_neighbors_")
_USERS = ("similar_users_", "taste")
_ITEMS = ("similar_items_", "reverse_similar_items_")

# Within a group, and among the fallbacks, the first reason that applies is used.
ITEM_REASONS = (
    Reason(_LINKS, "friends_count", "1 friend likes it", "{} friends like it"),
    Reason(_LINKS, "followers_count", "1 follower likes it", "{} followers like it"),
    Reason(
        _LINKS,
        "link_neighbors_count",
        "1 user with similar friends likes it",
        "{} users with similar friends like it",
    ),
    Reason(
        _USERS,
        "similar_users_count",
        "1 user with similar likes likes it",
        "{} users with similar likes like it",
    ),
    Reason(_USERS, "taste", "fits their taste", "fits their taste"),
    Reason(_ITEMS, "similar_items_count", "similar to 1 of their items", "similar to {} of their items"),
    Reason(
        _ITEMS, "reverse_similar_items_count", "similar to 1 of their items", "similar to {} of their items"
    ),
    Reason(
        (),
        "popularity_medium",
        "popular lately",
        "popular lately",
        threshold=np.log1p(2 * DECAYED_COUNT_SCALE),
    ),
    Reason((), "popularity", "1 user likes it", "{} users like it", np.expm1),
    Reason((), "popularity", "nobody likes it yet", "nobody likes it yet", threshold=-1.0),
)


class Explainer:
    """Chooses among those `reasons` whose feature is in `feature_names`."""

    def __init__(self, reasons: Sequence[Reason], feature_names: list[str]) -> None:
        self.reasons = [reason for reason in reasons if reason.feature in feature_names]
        groups = list(dict.fromkeys([(), *(reason.group for reason in self.reasons)]))
        self.feature_rows = [feature_names.index(reason.feature) for reason in self.reasons]
        self.thresholds = np.array([[reason.threshold] for reason in self.reasons])
        self.group_indices = np.array([groups.index(reason.group) for reason in self.reasons])
        # [features, groups, 1]: each group's ablation mask. The first, empty group keeps every feature.
        masks = [[[not name.startswith(group)] for group in groups] for name in feature_names]
        self.masks = np.array(masks, np.float32)

    def explain(self, features: np.ndarray, score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return a reason for each column of `features` [features, pairs], which `score` maps to scores."""
        pair_count, values = features.shape[1], features[self.feature_rows]
        applies = values > self.thresholds
        # Only groups with a reason for some pair are ablated.
        groups = np.union1d([0], self.group_indices[applies.any(1)])
        ablated = (self.masks[:, groups] * features[:, None]).reshape(len(features), -1)
        scores = score(ablated).reshape(len(groups), pair_count)
        effects = np.full((self.masks.shape[1], pair_count), MIN_EFFECT, np.float32)
        effects[groups[1:]] = scores[0] - scores[1:]
        choices = np.where(applies, effects[self.group_indices], -np.inf).argmax(0)
        texts = np.empty(pair_count, object)
        for choice in set(choices.tolist()):
            reason, is_chosen = self.reasons[choice], choices == choice
            counts = reason.to_count(values[choice, is_chosen]).round().astype(int).tolist()
            by_count = {n: reason.singular if n == 1 else reason.plural.format(f"{n:,}") for n in set(counts)}
            texts[is_chosen] = np.fromiter(map(by_count.get, counts), object, len(counts))
        return texts
