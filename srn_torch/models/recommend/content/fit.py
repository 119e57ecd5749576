"""Training of the content head, by cross-validation over items: each fold's items are made cold."""

from dataclasses import replace

import numpy as np
import torch

from srn_torch.callback import Callback
from srn_torch.data.network import Network, Ratings
from srn_torch.data.sparse import CSR
from srn_torch.features.content.items import ItemContent, list_feature_names
from srn_torch.features.content.values import ValueMatrix
from srn_torch.features.ranking.evidence import Evidence
from srn_torch.features.ranking.graph import InteractionGraph
from srn_torch.models.recommend.content.extractor import get_prior_weights
from srn_torch.models.recommend.evidence.head import RankingHead, TrainingLists, fit_ranking_head
from srn_torch.models.recommend.evidence.lists import USER_WEIGHT_EXPONENT
from srn_torch.models.recommend.splits import split_cold_items

# With a single fold, the head would memorise which of its few items are popular.
FOLD_COUNT, USERS_PER_FOLD = 5, 800
LIST_WIDTH, MAX_POSITIVES = 64, 16  # The rest of a list is sampled from the fold's items.
HIDDEN_SIZE, MAX_STEPS = 32, 250
MIN_COLD_FRACTION = 0.08  # Of the validation ratings.


def simulate_cold_items(train: Network, validation: Ratings, seed: int) -> Network:
    """Drop the training ratings of random items, until enough of `validation` is of cold items.

    The ranking head learns from those how a cold item compares with a rated one.
    """
    cold_fraction = 1 - np.isin(validation.item, train.coded_ratings.item, kind="table").mean()
    return split_cold_items(train, max(MIN_COLD_FRACTION - cold_fraction, 0), seed)[0]


def fit_content_head(
    graph: InteractionGraph, values: ValueMatrix, seed: int, device: torch.device, callback: Callback
) -> RankingHead | None:
    """Learn to rank cold items from `values`. Return None if no fold has a like."""
    rng, ratings = np.random.default_rng(seed), graph.network.coded_ratings
    item_folds = rng.permutation(graph.item_count) % FOLD_COUNT
    names = list_feature_names(len(values.group_names))
    folds = []
    for fold in range(FOLD_COUNT):
        is_hidden = item_folds[ratings.item] == fold
        if graph.like_rule.is_like(ratings.value[is_hidden]).any():
            network = replace(graph.network, coded_ratings=ratings.take(~is_hidden))
            content = ItemContent(InteractionGraph(network, graph.like_rule, uses_links=False), values)
            folds.append(_build_lists(content, graph.friends, ratings.take(is_hidden), rng))
    if not folds:
        return None
    lists = TrainingLists(*map(np.concatenate, zip(*folds, strict=True)))
    return fit_ranking_head(
        lists,
        names,
        get_prior_weights(names),
        hidden_size=HIDDEN_SIZE,
        steps=min(30 + len(lists.targets) // 16, MAX_STEPS),
        seed=seed,
        device=device,
        callback=callback,
    )


def _build_lists(
    content: ItemContent, friends: CSR, hidden: Ratings, rng: np.random.Generator
) -> TrainingLists:
    graph = content.graph
    likes = graph.like_rule.select_likes(hidden)
    positives = CSR.from_coo(likes.user, likes.item, None, graph.user_count)
    users = rng.permutation(np.unique(likes.user))[:USERS_PER_FOLD]
    items = rng.choice(np.unique(hidden.item), (len(users), LIST_WIDTH))
    rows, liked = positives.gather_pairs(users)
    liked = liked[np.lexsort((rng.random(len(rows)), rows))]
    slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
    is_kept = slots < MAX_POSITIVES
    items[rows[is_kept], slots[is_kept]] = liked[is_kept]

    cells = CSR(LIST_WIDTH * np.arange(len(users) + 1), items.ravel(), np.ones(items.size, np.float32))
    profiles = graph.get_profiles(users)
    similar_users = Evidence(graph, profiles, None).similar_users
    features, _ = content.compute_features(
        profiles._replace(friends=friends.take_rows(users)), similar_users, cells
    )
    is_positive = positives.contains(users.repeat(LIST_WIDTH), items.ravel()).reshape(items.shape)
    weights = positives.count_entries(users) ** USER_WEIGHT_EXPONENT / is_positive.sum(1)
    return TrainingLists(
        np.stack(list(features.values()), axis=1).reshape(*items.shape, -1),
        np.ones(items.shape, bool),
        (is_positive * weights[:, None]).astype(np.float32),
        items,
    )
