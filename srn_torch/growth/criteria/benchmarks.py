"""Simple recommenders and sign rules, which must score alike on a sample and on the real network."""

import numpy as np
import pandas as pd
from scipy import sparse

from srn_torch.callback import SILENT, Callback
from srn_torch.data.network import Links, Network, Ratings
from srn_torch.growth.model import GrowthModel
from srn_torch.metrics import auc, rmse

TEST_FRACTION = 0.2
MIN_TEST_ROWS = 20  # With fewer, a group of metrics is omitted.
TOP_K, MAX_USERS, NEIGHBORS = 20, 1500, 100
OFFSET_PENALTY, OFFSET_STEPS = 5.0, 10
ROWS_PER_BATCH = 250  # Bounds the memory of a sparse matrix product.


def evaluate_network(network: Network, seed: int = 0) -> dict[str, float]:
    """Return all metrics of this module that `network` has the data for."""
    return evaluate_recommenders(network, seed) | evaluate_offsets(network, seed) | evaluate_signs(network)


def benchmark_model(
    network: Network,
    model: GrowthModel,
    actions: int,
    samples: int,
    seed: int = 0,
    callback: Callback = SILENT,
) -> pd.DataFrame:
    """Evaluate `network`, and `samples` samples of `actions` actions that start from an empty network.

    A sample that continued the real initial state would contain real data, and would inherit its scores.
    Return a row per metric of `network`, with the columns `real`, `sampled` (the mean) and `std`.
    """
    logs = model.sample_logs(samples, actions, seed=seed, callback=callback)
    sampled = pd.DataFrame([evaluate_network(log.to_network(), seed) for log in logs])
    table = pd.Series(evaluate_network(network, seed), dtype=float).rename_axis("metric").to_frame("real")
    return table.assign(sampled=sampled.mean(), std=sampled.std()).astype(float)


def evaluate_recommenders(network: Network, seed: int = 0) -> dict[str, float]:
    """Return the Recall@20 of three recommenders, on a random split in which every rating is relevant."""
    rng = np.random.default_rng(seed)
    train, test = _split_ratings(network, rng)
    if len(test) < MIN_TEST_ROWS:
        return {}
    user_count, item_count = len(network.users), len(network.items)
    rated, relevant = (_to_matrix(part.user, part.item, user_count, item_count) for part in (train, test))
    users = rng.permutation(np.unique(test.user))[:MAX_USERS]
    # Codes follow the order of appearance, which correlates with popularity, so they may not break ties.
    tie_breaker = 1e-9 * rng.random(item_count)

    def compute_recall(user: int, items: np.ndarray, scores: np.ndarray) -> float:
        is_new = ~np.isin(items, _get_row(rated, user)[0], kind="table")
        items, _ = _select_top(items[is_new], (scores + tie_breaker[items])[is_new], TOP_K)
        return float(np.isin(_get_row(relevant, user)[0], items).mean())

    popular = _select_top(
        np.arange(item_count), rated.sum(0) + tie_breaker, TOP_K + np.diff(rated.indptr).max()
    )
    recalls = {"recall_popular": [compute_recall(user, *popular) for user in users]}
    links = _deduplicate_links(network)
    links = links.take(links.sign >= 0)
    friends = _to_matrix(links.source, links.target, user_count, user_count)
    for batch in np.array_split(users, len(users) // ROWS_PER_BATCH + 1):
        weights = {"recall_friends": friends[batch]} if len(links) else {}
        for name, matrix in (weights | {"recall_user_knn": _find_neighbors(rated, batch)}).items():
            scores = matrix @ rated
            recalls.setdefault(name, [])
            recalls[name] += [compute_recall(user, *_get_row(scores, row)) for row, user in enumerate(batch)]
    return {name: float(np.mean(values)) for name, values in recalls.items()}


def evaluate_offsets(network: Network, seed: int = 0) -> dict[str, float]:
    """Return the test RMSE of the mean rating, that with user and item offsets, and the gain between them."""
    train, test = _split_ratings(network, np.random.default_rng(seed))
    if len(test) < MIN_TEST_ROWS or not np.ptp(train.value):
        return {}
    mean, user_offsets = train.value.mean(), np.zeros(len(network.users))
    for _ in range(OFFSET_STEPS):
        residuals = train.value - mean - user_offsets[train.user]
        item_offsets = _compute_shrunk_means(train.item, residuals, len(network.items))
        residuals = train.value - mean - item_offsets[train.item]
        user_offsets = _compute_shrunk_means(train.user, residuals, len(network.users))
    baseline = rmse(test.value, np.full(len(test), mean))
    with_offsets = rmse(test.value, mean + user_offsets[test.user] + item_offsets[test.item])
    return {"rmse_mean": baseline, "rmse_offsets": with_offsets, "rmse_gain": baseline - with_offsets}


def evaluate_signs(network: Network) -> dict[str, float]:
    """Return the negative fraction, the triad census, and three rules' AUC on the last fifth of the links."""
    links, user_count = _deduplicate_links(network), len(network.users)
    links = links.take((links.sign != 0) & ((links.source < links.target) | (not network.undirected)))
    if len(np.unique(links.sign)) < 2:
        return {}
    metrics = {"negative_fraction": float(np.mean(links.sign < 0))}
    if (census := count_signed_triads(links, user_count)).any():
        metrics |= {f"triads_{k}_negative": float(count / census.sum()) for k, count in enumerate(census)}
    cut = round((1 - TEST_FRACTION) * len(links))
    if len(links) - cut < MIN_TEST_ROWS or len(np.unique(links.sign[cut:])) < 2:
        return metrics

    # Each rule scores a link from the links before it.
    residuals, scores = pd.Series(links.sign - links.sign[:cut].mean()), {}
    for name, users in (("auc_reputation", links.target), ("auc_source", links.source)):
        by_user = residuals.groupby(users)
        scores[name] = ((by_user.cumsum() - residuals) / (by_user.cumcount() + 1)).to_numpy().round(9)
    if not network.undirected:
        keys = pd.MultiIndex.from_arrays([links.source, links.target])
        reverse = keys.get_indexer(keys.swaplevel())
        scores["auc_reverse_sign"] = links.sign[reverse] * (
            (reverse >= 0) & (reverse < np.arange(len(links)))
        )
    return metrics | {name: auc(links.sign[cut:], score[cut:]) for name, score in scores.items()}


def count_signed_triads(links: Links, user_count: int) -> np.ndarray:
    """Count the undirected triangles by their number of negative pairs. One negative link makes a pair so."""
    low, high = np.sort([links.source, links.target], axis=0)
    linked, negative = (
        _to_matrix(low[mask], high[mask], user_count, user_count).sign()
        for mask in (links.sign != 0, links.sign < 0)
    )
    by_sign, census = (linked - negative, negative), np.zeros(4)
    for start in range(0, user_count, 10 * ROWS_PER_BATCH):
        rows = [matrix[start : start + 10 * ROWS_PER_BATCH] for matrix in by_sign]
        for first, second in np.ndindex(2, 2):
            paths = rows[first] @ by_sign[second]
            census[first + second : first + second + 2] += [(paths * closing).sum() for closing in rows]
    return census


def _split_ratings(network: Network, rng: np.random.Generator) -> tuple[Ratings, Ratings]:
    ratings = network.coded_ratings
    ratings = ratings.take(~pd.MultiIndex.from_arrays([ratings.user, ratings.item]).duplicated())
    is_test = rng.permutation(len(ratings)) < TEST_FRACTION * len(ratings)
    return ratings.take(~is_test), ratings.take(is_test)


def _deduplicate_links(network: Network) -> Links:
    """Return the first link of each pair of distinct users, in time order."""
    links = network.coded_links
    links = links if links.time is None else links.take(np.argsort(links.time, kind="stable"))
    is_repeat = pd.MultiIndex.from_arrays([links.source, links.target]).duplicated()
    return links.take(~is_repeat & (links.source != links.target))


def _find_neighbors(rated: sparse.csr_array, users: np.ndarray) -> sparse.csr_array:
    """Return the cosine similarities [users, all users] to each user's nearest neighbours."""
    normalized = (rated / np.sqrt(rated.sum(1).clip(min=1))[:, None]).tocsr()
    similarities = normalized[users] @ normalized.T
    for row, user in enumerate(users):
        neighbors, values = _get_row(similarities, row)
        values[neighbors == user] = 0
        values[np.argsort(-values)[NEIGHBORS:]] = 0
    similarities.eliminate_zeros()
    return similarities


def _compute_shrunk_means(groups: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(groups, values, size) / (np.bincount(groups, minlength=size) + OFFSET_PENALTY)


def _to_matrix(rows: np.ndarray, columns: np.ndarray, *shape: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _get_row(matrix: sparse.csr_array, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Return views of the column indices and the values of one row."""
    entries = slice(*matrix.indptr[row : row + 2])
    return matrix.indices[entries], matrix.data[entries]


def _select_top(items: np.ndarray, scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    top = np.argpartition(-scores, count)[:count] if len(scores) > count else slice(None)
    return items[top], scores[top]
