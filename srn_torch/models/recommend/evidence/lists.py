"""Training lists for the ranking head, labelled with likes that the factors and the graph have not seen."""

import math
from itertools import compress

import numpy as np

from srn_torch.callback import SILENT, Callback
from srn_torch.data.network import Ratings
from srn_torch.data.sparse import CSR
from srn_torch.features.ranking.graph import InteractionGraph, UserProfiles
from srn_torch.models.recommend.evidence.fallback import fit_fallback
from srn_torch.models.recommend.evidence.head import RankingHead, TrainingLists, fit_ranking_head
from srn_torch.models.recommend.evidence.ranker import EvidenceRanker

MAX_TRAINING_USERS = 16_000
MIN_COLD_USERS, MAX_COLD_USERS = 300, 1500
MAX_HIDDEN_SIZE = 64  # By default the hidden layer is about two thirds as wide as its input.
MAX_CROSS_FITTING_STEPS = 300
MAX_COLD_USER_RATINGS = 3
LINK_DROPOUT = 0.1  # The fraction of users whose links are masked.
USER_WEIGHT_EXPONENT = 0.5  # A user with n held-out likes has a total weight of n to this power.


def fit_head(
    ranker: EvidenceRanker,
    profiles: UserProfiles,
    likes: Ratings,
    hidden_size: int | None,
    steps: int | None,
    seed: int,
    callback: Callback,
) -> RankingHead | None:
    """Train a head for `ranker` on the held-out `likes` of `profiles`. Return None if none is a candidate."""
    assert ranker.module is not None
    lists = build_training_lists(ranker, profiles, likes, callback.stage("evidence"))
    if not len(lists.targets):
        return None
    # A feature that is always 0, such as followers without links, would only cost time.
    is_used = lists.features.any((0, 1)) | (ranker.prior_weights != 0)
    names, device = list(compress(ranker.feature_names, is_used)), ranker.module.user_factors.device
    hidden_size = hidden_size or min(MAX_HIDDEN_SIZE, 16 * math.ceil(len(names) / 24))

    def fit(lists: TrainingLists, steps: int | None, callback: Callback) -> RankingHead:
        rows = np.flatnonzero(lists.targets.any(1))
        features = lists.features if is_used.all() else lists.features.compress(is_used, 2)
        features = features if len(rows) == len(features) else features[rows]
        return fit_ranking_head(
            TrainingLists(features, lists.mask[rows], lists.targets[rows]),
            names,
            ranker.prior_weights[is_used],
            hidden_size=hidden_size,
            steps=steps,
            seed=seed,
            device=device,
            callback=callback,
        )

    head = fit(lists, steps, callback.stage("head"))
    if ranker.graph.uses_times and steps != 0:
        fold_steps = min(steps or 30 + len(lists.targets) // 8, MAX_CROSS_FITTING_STEPS)
        head.fallback = fit_fallback(
            lists,
            ranker.feature_names,
            ranker.prior_weights,
            lambda fold: fit(fold, fold_steps, SILENT),
            seed,
        )
    return head


def build_training_lists(
    ranker: EvidenceRanker, profiles: UserProfiles, likes: Ratings, callback: Callback
) -> TrainingLists:
    """Return the candidate lists of those `profiles` for which a candidate is one of the held-out `likes`."""
    graph, users = ranker.graph, profiles.users
    width = min(ranker.candidate_count, ranker.column_count)
    positives = CSR.from_coo(likes.user, likes.item, None, graph.user_count)
    weights = positives.row_lengths.clip(1).astype(np.float32) ** (USER_WEIGHT_EXPONENT - 1)

    def build_block(rows: np.ndarray) -> TrainingLists:
        evidence = ranker.gather_evidence(profiles.take(rows))
        candidates = evidence.select_candidates(width, ranker.get_excluded(ranker.build_query(users[rows])))
        user = users[rows].repeat(candidates.row_lengths)
        is_positive = positives.contains(user, candidates.indices)
        has_positive = candidates.sum_rows(is_positive) > 0
        is_kept = has_positive.repeat(candidates.row_lengths)
        candidates = candidates.filter_entries(is_kept)
        mask = np.arange(width) < candidates.row_lengths[has_positive, None]
        features = np.zeros((*mask.shape, len(ranker.feature_names)), np.float32)
        targets = np.zeros(mask.shape, np.float32)
        features[mask] = ranker.compute_feature_matrix(evidence, candidates).T
        targets[mask] = (is_positive * weights[user])[is_kept]
        items = np.zeros(mask.shape, np.int32)
        items[mask] = candidates.indices
        return TrainingLists(features, mask, targets, items)

    blocks = ranker.map_user_blocks(build_block, len(users), len(users) * width, callback)
    return TrainingLists(*map(np.concatenate, zip(*blocks, strict=True)))


def sample_training_profiles(graph: InteractionGraph, users: np.ndarray, seed: int) -> UserProfiles:
    """Sample profiles of the unique `users`. Some appear again without ratings, to simulate a cold start."""
    rng = np.random.default_rng(seed)
    users = rng.permutation(users)
    counts = graph.likes.row_lengths[users]
    cold, warm = users[counts <= MAX_COLD_USER_RATINGS], users[counts > MAX_COLD_USER_RATINGS]
    cold = cold[: max(MAX_COLD_USERS, MAX_TRAINING_USERS - len(warm))]
    sampled = np.append(cold, warm)[:MAX_TRAINING_USERS]
    # A time split has real cold-start users, who differ from simulated ones, so simulate only the shortfall.
    simulated_count = max(0, MIN_COLD_USERS - (counts == 0).sum()) if graph.uses_times else MAX_COLD_USERS
    users = np.append(sampled, warm[:simulated_count])
    keeps_ratings = np.arange(len(users)) < len(sampled)
    # The head must also serve users without links, even if this network has none.
    keeps_links = rng.random(len(users)) >= LINK_DROPOUT
    if graph.uses_link_times:  # Mask the links of simulated cold-start users: link age would identify them.
        keeps_links = keeps_ratings & (keeps_links | (graph.likes.row_lengths[users] == 0))

    def mask_rows(matrix: CSR, is_kept: np.ndarray) -> CSR:
        return matrix.take_rows(np.where(is_kept, users, -1))

    likes, recent_likes = (mask_rows(matrix, keeps_ratings) for matrix in (graph.likes, graph.recent_likes))
    friends, followers = (mask_rows(matrix, keeps_links) for matrix in (graph.friends, graph.followers))
    return UserProfiles(users, likes, recent_likes, friends, followers)
