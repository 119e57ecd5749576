"""Baselines: means and biases for ratings, and popularity, friends' likes and TF-IDF for rankings."""

from dataclasses import replace

import numpy as np

from srn_torch._utils.jit import kernel
from srn_torch.data.attributes import AttributeTable
from srn_torch.data.network import Links, Network, Ratings
from srn_torch.data.sparse import CSR, build_friend_matrix
from srn_torch.data.splits import is_dated, split_ratings
from srn_torch.data.targets import LikeRule
from srn_torch.features.content.values import ValueMatrix
from srn_torch.features.ranking.products import multiply_top_k
from srn_torch.models.recommend.validation import LIST_LENGTH, HeldOutLikes

FRIENDS_BASELINE, ATTRIBUTES_BASELINE = "what friends like", "TF-IDF of attributes"
HALF_LIVES = (1 / 4, 1 / 16, 1 / 64, 1 / 256)  # Fractions of the ratings' time span.
VALIDATION_FRACTION = 0.1
ITEM_BIAS_PENALTY, USER_BIAS_PENALTY, BIAS_ITERATIONS = 10, 15, 10  # The defaults of Surprise's BaselineOnly.


def predict_with_baselines(train: Network, test: Ratings) -> dict[str, np.ndarray]:
    """Return each baseline's prediction of every `test` rating."""
    ratings = train.coded_ratings
    mean, user_count, item_count = ratings.value.mean(), len(train.users), len(train.items)
    centered = ratings.value - mean

    def average(codes: np.ndarray, values: np.ndarray, length: int, penalty: float = 0) -> np.ndarray:
        return np.bincount(codes, values, length) / (np.bincount(codes, minlength=length) + penalty).clip(1)

    user_biases = np.zeros(user_count)
    for _ in range(BIAS_ITERATIONS):
        item_biases = average(
            ratings.item, centered - user_biases[ratings.user], item_count, ITEM_BIAS_PENALTY
        )
        user_biases = average(
            ratings.user, centered - item_biases[ratings.item], user_count, USER_BIAS_PENALTY
        )
    biased = mean + user_biases[test.user] + item_biases[test.item]
    return {
        "user and item biases": biased.clip(ratings.value.min(), ratings.value.max()),
        "item's mean": mean + average(ratings.item, centered, item_count)[test.item],
        "user's mean": mean + average(ratings.user, centered, user_count)[test.user],
        "overall mean": np.full(len(test), mean),
    }


def rank_with_baselines(
    train: Network, rule: LikeRule, users: np.ndarray, k: int = LIST_LENGTH
) -> dict[str, np.ndarray]:
    """Return each baseline's top `k` unrated items, as [users, k] item codes padded with -1."""
    popularity = np.bincount(rule.select_likes(train.coded_ratings).item, minlength=len(train.items))
    unlinked = replace(train, coded_links=Links.empty())
    rankings = {"most popular": _rank_items(unlinked, rule, popularity, users, k)}
    if is_dated(train.coded_ratings):
        recent = _count_decayed_likes(train, rule, _select_half_life(unlinked, rule))
        rankings["popular lately"] = _rank_items(unlinked, rule, recent, users, k)
    if len(train.coded_links):
        rankings[FRIENDS_BASELINE] = _rank_items(train, rule, popularity, users, k)
    return rankings


def rank_cold_items(
    train: Network, rule: LikeRule, users: np.ndarray, items: np.ndarray, k: int
) -> dict[str, np.ndarray]:
    """As `rank_with_baselines`, among the codes `items`, which have no rating in `train`."""
    rng, k = np.random.default_rng(0), min(k, len(items))
    items = rng.permutation(items)
    rankings = {
        "random order": items[(rng.integers(len(items), size=(len(users), 1)) + np.arange(k)) % len(items)]
    }
    if table := AttributeTable.from_frame(train.item_attributes):
        values, likes = ValueMatrix.from_fields(list(table.fields)), rule.select_likes(train.coded_ratings)
        frequencies = np.bincount(values.matrix.indices, minlength=values.value_count)
        tf_idf = values.matrix.scale_columns(np.log((len(train.items) + 1) / frequencies.clip(1)))
        tf_idf = tf_idf.divide_rows(np.sqrt(tf_idf.sum_rows(tf_idf.data**2)))
        liked = CSR.from_coo(likes.user, likes.item, None, len(train.users)).take_rows(users)
        profiles = values._replace(matrix=tf_idf).multiply(liked)
        index, scales = tf_idf.take_rows(items).transpose(values.value_count), np.ones(len(items), np.float32)
        top = multiply_top_k(profiles, index, scales, CSR.empty(len(users)), k, len(items))[0]
        rows, best = top.row_indices, np.lexsort((-top.data, top.row_indices))
        rankings[ATTRIBUTES_BASELINE] = ranked = np.full((len(users), k), -1)
        ranked[rows, np.arange(top.nnz) - top.indptr[rows]] = items[top.indices[best]]
    return rankings


def _count_decayed_likes(network: Network, rule: LikeRule, half_life: float) -> np.ndarray:
    ratings = network.coded_ratings
    assert ratings.time is not None
    ages = (ratings.time.max() - ratings.time) / (np.ptp(ratings.time) or 1.0)
    weights = rule.is_like(ratings.value) * 0.5 ** (ages / half_life)
    return np.bincount(ratings.item, weights, len(network.items))


def _select_half_life(network: Network, rule: LikeRule) -> float:
    """Return the half-life with the best nDCG@10 on the latest likes of `network`."""
    train, validation = split_ratings(network, VALIDATION_FRACTION, 0, "time")
    likes = HeldOutLikes(rule.select_likes(validation), len(network.items))

    def compute_ndcg(half_life: float) -> float:
        popularity = _count_decayed_likes(train, rule, half_life)
        return likes.compute_metrics(_rank_items(train, rule, popularity, likes.users, LIST_LENGTH))[
            "ndcg@10"
        ]

    return max(HALF_LIVES, key=compute_ndcg)


def _rank_items(
    network: Network, rule: LikeRule, popularity: np.ndarray, users: np.ndarray, k: int
) -> np.ndarray:
    """Rank by the number of friends who like an item, and break ties by `popularity`."""
    ratings, user_count = network.coded_ratings, len(network.users)
    rated, liked = (
        CSR.from_coo(rows.user, rows.item, None, user_count) for rows in (ratings, rule.select_likes(ratings))
    )
    friends = build_friend_matrix(network.coded_links, user_count)
    top_items = np.full((len(users), k), -1, np.int32)
    _fill_top_items(
        top_items, users.astype(np.int64), friends, liked, rated, np.argsort(-popularity, kind="stable")
    )
    return top_items


@kernel
def _fill_top_items(
    top_items: np.ndarray, users: np.ndarray, friends: CSR, liked: CSR, rated: CSR, by_popularity: np.ndarray
) -> None:
    item_count, k = len(by_popularity), top_items.shape[1]
    tie_breaks = np.empty(item_count)
    for rank in range(item_count):
        tie_breaks[by_popularity[rank]] = -rank / item_count
    votes, candidates = np.zeros(item_count), np.empty(item_count, np.int64)
    last_visited, top_scores = np.full(item_count, -1), np.empty(k)
    for row, user in enumerate(users):
        excluded, count = rated.indices[rated.indptr[user] : rated.indptr[user + 1]], 0
        for item in excluded:
            last_visited[item] = row
        for item in by_popularity[: k + len(excluded)]:
            if last_visited[item] != row:
                last_visited[item], votes[item], candidates[count] = row, 0, item
                count += 1
        for friend in friends.indices[friends.indptr[user] : friends.indptr[user + 1]]:
            for item in liked.indices[liked.indptr[friend] : liked.indptr[friend + 1]]:
                if last_visited[item] != row:
                    last_visited[item], votes[item], candidates[count] = row, 0, item
                    count += 1
                votes[item] += 1
        top_scores.fill(-np.inf)
        for item in candidates[:count]:  # Insertion sort.
            score, rank = votes[item] + tie_breaks[item], k - 1
            if score > top_scores[rank]:
                while rank and score > top_scores[rank - 1]:
                    top_scores[rank], top_items[row, rank] = top_scores[rank - 1], top_items[row, rank - 1]
                    rank -= 1
                top_scores[rank], top_items[row, rank] = score, item
