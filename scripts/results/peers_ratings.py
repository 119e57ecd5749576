"""Surprise, cornac, implicit and EASE on the splits that srn_torch is scored on. Needs the `peers` extra.

    python -m scripts.results.peers_ratings filmtrust
    python -m scripts.results.peers_ratings lastfm --task ranking
    python -m scripts.results.peers_ratings douban-book --task ranking --published

Each peer's settings are chosen on a validation split of the first seed's training ratings, by coordinate
descent from the initial values that `PEERS` lists.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import cornac
import implicit
import numpy as np
import pandas as pd
import scipy.sparse
import surprise
import torch
from threadpoolctl import threadpool_limits

import srn_torch as srn
from scripts.results.rankings import load_named_set, load_published_split
from srn_torch import metrics
from srn_torch.data import Links, Network, Ratings, split_ratings
from srn_torch.data.targets import LikeRule
from srn_torch.evaluation.recommend.compare import compute_rating_metrics
from srn_torch.models.recommend.validation import HeldOutLikes

Score = Callable[..., dict[str, float]]  # (train, test, **settings) -> metrics, the one to tune first
Grids = dict[str, tuple[Any, list[Any]]]  # By setting: the initial value, and the ordered grid.
MAX_SLOW_PEER_RATINGS = 100_000  # SVD++ and neighbours take hours, or all memory, on many more ratings.


def compute_errors(train: Network, test: Ratings, predicted: np.ndarray) -> dict[str, float]:
    values = train.coded_ratings.value
    predicted = np.clip(predicted, values.min(), values.max())
    return {"rmse": metrics.rmse(test.value, predicted), "mae": metrics.mae(test.value, predicted)}


@lru_cache(1)
def build_surprise_set(train: Network) -> surprise.Trainset:
    ratings = train.coded_ratings
    rows = pd.DataFrame({"user": ratings.user, "item": ratings.item, "value": ratings.value})
    reader = surprise.Reader(rating_scale=(ratings.value.min(), ratings.value.max()))
    return surprise.Dataset.load_from_df(rows.sample(frac=1, random_state=0), reader).build_full_trainset()


def wrap_surprise(build: Callable[..., surprise.AlgoBase]) -> Score:
    def score(train: Network, test: Ratings, **settings: Any) -> dict[str, float]:
        model = build(**settings).fit(build_surprise_set(train))
        pairs = zip(test.user.tolist(), test.item.tolist(), strict=True)
        return compute_errors(train, test, np.array([model.predict(user, item).est for user, item in pairs]))

    return score


@lru_cache(1)
def build_cornac_set(train: Network) -> cornac.data.Dataset:
    """Shuffled, since cornac's MF visits the ratings in the order given."""
    ratings = train.coded_ratings.take(np.random.default_rng(0).permutation(len(train.coded_ratings)))
    users, items = len(train.users), len(train.items)
    triples = (ratings.user.astype(np.int64), ratings.item.astype(np.int64), ratings.value)
    return cornac.data.Dataset(
        users, items, *({code: code for code in range(n)} for n in (users, items)), triples
    )


def fit_cornac(train: Network, **settings: Any) -> cornac.models.MF:
    # With a seed cornac would use one thread.
    model = cornac.models.MF(num_threads=torch.get_num_threads(), early_stop=False, **settings)
    return model.fit(build_cornac_set(train))


def compute_cornac_errors(model: cornac.models.MF, train: Network, test: Ratings) -> dict[str, float]:
    products = (model.u_factors[test.user] * model.i_factors[test.item]).sum(1)
    return compute_errors(
        train, test, model.global_mean + model.u_biases[test.user] + model.i_biases[test.item] + products
    )


def evaluate_cornac(train: Network, test: Ratings, **settings: Any) -> dict[str, float]:
    return compute_cornac_errors(fit_cornac(train, **settings), train, test)


def build_confidences(train: Network, alpha: float) -> scipy.sparse.csr_matrix:
    ratings = train.coded_ratings
    strength = np.log1p(ratings.value) if train.feedback == "counts" else np.ones(len(ratings))
    shape = len(train.users), len(train.items)
    return scipy.sparse.csr_matrix((1 + alpha * strength, (ratings.user, ratings.item)), shape, np.float32)


def fit_implicit(train: Network, alpha: float, shrinkage: float, factors: int) -> Any:
    """Regularisation is `shrinkage * alpha`, since the best one grows with the confidences."""
    with threadpool_limits(1, "blas"):  # As implicit asks: it has threads of its own.
        model = implicit.als.AlternatingLeastSquares(
            factors, regularization=shrinkage * alpha, random_state=0, num_threads=torch.get_num_threads()
        )
        model.fit(build_confidences(train, alpha), show_progress=False)
    return model


def compute_list_metrics(
    lists: Callable[[np.ndarray, int], np.ndarray], train: Network, test: Ratings
) -> dict[str, float]:
    """`lists(users, k)` gives each user's best `k` item codes. Every held-out rating is a hit."""
    likes = HeldOutLikes(test, len(train.items))
    items = lists(likes.users, 20)
    return likes.compute_metrics(items, (10,)) | {
        "recall@20": likes.compute_metrics(items, (20,))["recall@20"]
    }


def compute_implicit_metrics(model: Any, train: Network, test: Ratings) -> dict[str, float]:
    liked = build_confidences(train, 1)
    with threadpool_limits(1, "blas"):  # As in its fit.
        return compute_list_metrics(
            lambda users, k: model.recommend(users, liked[users], N=k)[0], train, test
        )


def evaluate_implicit(train: Network, test: Ratings, **settings: Any) -> dict[str, float]:
    return compute_implicit_metrics(fit_implicit(train, **settings), train, test)


def evaluate_ease(train: Network, test: Ratings, penalty: float) -> dict[str, float]:
    """Steck's EASE (WWW 2019), exactly. It needs a dense table of users by users and one of items by users.

    With `A = X' (X X' + penalty I)^-1`, an unrated item `j` scores `(x A X)_j / (1 - (A X)_jj)`. That is the
    paper's formula, through the smaller of the two inverses on these sets.
    """
    ratings = train.coded_ratings
    strengths = LikeRule.from_values(ratings.value, train.feedback).compute_strengths(ratings)
    likes = scipy.sparse.csr_matrix(
        (strengths, (ratings.user, ratings.item)), (len(train.users), len(train.items))
    )
    gram = torch.from_numpy((likes @ likes.T).toarray())
    gram.diagonal().add_(penalty)
    gram = torch.linalg.cholesky(gram)
    gram = torch.cholesky_inverse(gram)
    solved = likes.T.tocsr() @ gram.T.numpy()  # It is symmetric, and its transpose is in row order.
    diagonal = np.bincount(ratings.item, strengths * solved[ratings.item, ratings.user], len(train.items))

    def rank_block(users: np.ndarray, k: int) -> np.ndarray:
        scores = (likes[users] @ solved) @ likes / (1 - diagonal)
        scores[likes[users].nonzero()] = -np.inf
        return torch.from_numpy(scores).topk(k).indices.numpy()

    return compute_list_metrics(
        lambda users, k: np.vstack(
            [rank_block(part, k) for part in np.array_split(users, 1 + len(users) // 500)]
        ),
        train,
        test,
    )


_PENALTIES = [1, 1.5, 2, 2.5, 3.5, 5, 7, 10, 15, 25]
_OFFSETS: Grids = {"reg_i": (2.5, _PENALTIES), "reg_u": (7, _PENALTIES)}
_DECAYS, _EPOCHS, _WIDTHS = [0.005, 0.02, 0.05, 0.1, 0.2, 0.4], [5, 10, 20, 40, 80, 160], [5, 10, 30, 100]
_SGD: Grids = {"n_epochs": (40, _EPOCHS), "reg_all": (0.1, _DECAYS), "n_factors": (10, _WIDTHS)}

PEERS: dict[str, dict[str, tuple[Score, Grids]]] = {
    "ratings": {
        "Surprise BaselineOnly": (
            wrap_surprise(lambda **s: surprise.BaselineOnly(s, verbose=False)),
            _OFFSETS,
        ),
        "Surprise SVD": (
            wrap_surprise(lambda **s: surprise.SVD(random_state=0, init_std_dev=0.02, **s)),
            _SGD,
        ),
        "cornac MF": (
            evaluate_cornac,
            {
                "max_iter": (20, _EPOCHS),
                "lambda_reg": (0.1, _DECAYS),
                "learning_rate": (0.01, [0.0025, 0.005, 0.01, 0.02]),
                "k": (10, _WIDTHS),
            },
        ),
        "Surprise SVD++": (
            wrap_surprise(lambda **s: surprise.SVDpp(random_state=0, cache_ratings=True, **s)),
            _SGD | {"n_epochs": (20, _EPOCHS[:4]), "n_factors": (10, _WIDTHS[:3])},
        ),
        "Surprise KNNBaseline": (
            wrap_surprise(
                lambda k, shrinkage, user_based: surprise.KNNBaseline(
                    k,
                    min_k=5,
                    sim_options={
                        "name": "pearson_baseline",
                        "shrinkage": shrinkage,
                        "user_based": user_based,
                    },
                    bsl_options={"reg_i": 5, "reg_u": 5},
                    verbose=False,
                )
            ),
            {
                "user_based": (False, [False, True]),
                "k": (40, [20, 40, 80, 160, 320]),
                "shrinkage": (100, [10, 100, 1000]),
            },
        ),
    },
    "ranking": {
        "implicit ALS": (
            evaluate_implicit,
            {
                "shrinkage": (20, [1, 2.5, 5, 10, 15, 20, 25, 33, 45]),
                "alpha": (3, [0.5, 1, 2, 3, 6, 12]),
                "factors": (64, [16, 32, 64, 128, 256]),
            },
        ),
        "EASE": (evaluate_ease, {"penalty": (100, [12, 25, 50, 100, 200, 400, 800, 1600])}),
    },
}


def tune_peer(task: str, peer: str, train: Network) -> dict[str, Any]:
    """Return the peer's best settings on a validation split of `train`."""
    score, grids = PEERS[task][peer]
    inner_train, validation = split_ratings(train, 0.1, seed=1)
    sign = 1 if task == "ratings" else -1

    @lru_cache
    def compute_loss(*values: Any) -> float:
        return sign * next(
            iter(score(inner_train, validation, **dict(zip(grids, values, strict=True))).values())
        )

    best, previous = {key: initial for key, (initial, _) in grids.items()}, None
    while best != previous:
        previous = best
        for key, (_, grid) in grids.items():
            index = grid.index(best[key])
            neighbors = [best | {key: value} for value in grid[max(index - 1, 0) : index + 2]]
            candidate = min(neighbors, key=lambda settings: compute_loss(*settings.values()))
            if compute_loss(*candidate.values()) < compute_loss(*best.values()) - 1e-4:
                best = candidate
    return best


def evaluate_srn_torch(task: str, train: Network, test: Ratings, seed: int) -> dict[str, float]:
    """Return the default model's metrics, and its primary metric without the links."""

    def score(network: Network) -> dict[str, float]:
        if task == "ratings":
            return compute_rating_metrics(srn.fit(network, "ratings", seed=seed, protocol="random"), test)
        return compute_list_metrics(
            srn.fit(network, "ranking", seed=seed, protocol="random").recommend_codes, train, test
        )

    metric, unlinked_value = next(iter(score(replace(train, coded_links=Links.empty())).items()))
    return score(train) | {f"{metric} without links": unlinked_value}


def compare_peers(splits: list[tuple[Network, Ratings]], task: str, only: str = "") -> None:
    """Print the mean test metrics of each model whose name holds `only`, and each peer's settings."""
    if only in "srn_torch":
        results = pd.DataFrame(evaluate_srn_torch(task, *split, seed) for seed, split in enumerate(splits))
        print("srn_torch", results.mean().round(4).to_dict(), flush=True)
    for peer, (score, _) in PEERS[task].items():
        if only not in peer:
            continue
        if peer.endswith(("++", "KNNBaseline")) and len(splits[0][0].coded_ratings) > MAX_SLOW_PEER_RATINGS:
            continue
        settings = tune_peer(task, peer, splits[0][0])
        results = pd.DataFrame(score(train, test, **settings) for train, test in splits)
        print(peer, results.mean().round(4).to_dict(), settings, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", help="a named data set")
    parser.add_argument("--task", choices=list(PEERS), default="ratings")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", default="", help="part of a name, such as cornac or srn_torch")
    parser.add_argument("--published", action="store_true", help="use the split in the data set's directory")
    arguments = parser.parse_args()
    if arguments.published:
        compare_peers([load_published_split(arguments.data)], arguments.task, arguments.only)
    else:
        network = load_named_set(arguments.data, graded=arguments.task == "ratings")
        compare_peers(
            [split_ratings(network, None, seed) for seed in range(arguments.seeds)],
            arguments.task,
            arguments.only,
        )
