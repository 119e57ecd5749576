"""What attributes add to rankings and ratings, for docs/benchmarks/ratings.md.

    python -m scripts.results.cold_items cold --seeds 3
    python -m scripts.results.cold_items ridge --seeds 3
    python -m scripts.results.cold_items lightfm --python <an interpreter with lightfm>
    python -m scripts.results.cold_items variants --data ciao
    python -m scripts.results.cold_items variants --task ratings --protocol random

The first three hold out a tenth of the items and rank those alone. `variants` fits without attributes, with
them, with their rows shuffled, and with added noise columns. The default data are the directory
yelp-categories under SRN_DATA_DIR. In a ranking, every rating is a like.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import srn_torch as srn
from srn_torch.data import DataSettings, Network, Ratings, load_network
from srn_torch.data.attributes import AttributeTable
from srn_torch.data.datasets.registry import NAMED_SETS
from srn_torch.evaluation.recommend.compare import (
    compare_cold_item_rankings,
    compare_ranking_models,
    compare_rating_models,
)
from srn_torch.features.content.values import ValueMatrix
from srn_torch.models.recommend.splits import split_cold_items, split_for_test
from srn_torch.models.recommend.validation import HeldOutLikes

COLD_FRACTION, K = 0.1, 20
RIDGE_PENALTIES = (10, 100, 300, 1000, 3000, 10_000)
LIGHTFM_EPOCHS = (3, 10, 25)

# (likes [users, items], attributes [items, values], hyperparameter) -> user and item embeddings.
type Peer = Callable[[sparse.csr_array, sparse.csr_array, float], tuple[np.ndarray, np.ndarray]]


def read_data(name: str, task: str) -> Network:
    if name in NAMED_SETS:
        network = load_network(DataSettings(name=name))
    else:
        links, ratings, items = (
            Path(os.environ["SRN_DATA_DIR"], name, f"{table}.csv.gz")
            for table in ("links", "ratings", "items")
        )
        network = srn.read_network(links, ratings, item_attributes=items)
    return network if task == "ratings" else replace(network, feedback="likes")


def fit_ridge(
    likes: sparse.csr_array, values: sparse.csr_array, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Regress each user's likes of the rated items on the items' attributes."""
    rated = values[np.flatnonzero(likes.sum(0))]
    gram = (rated.T @ rated).toarray() + penalty * np.eye(values.shape[1])
    return (likes @ values) @ np.linalg.inv(gram), values.toarray()


def evaluate_peer(peer: Peer, hyperparameter: float, train: Network, test: Ratings) -> float:
    table = ValueMatrix.from_fields(list(AttributeTable.from_frame(train.item_attributes).fields))
    ratings, shape = train.coded_ratings, (len(train.users), len(train.items))
    matrix = sparse.csr_array((np.ones(len(ratings), np.float32), (ratings.user, ratings.item)), shape)
    users, items = peer(matrix, table.matrix.to_scipy(table.value_count)[:-1], hyperparameter)
    likes, cold = HeldOutLikes(test, shape[1]), np.random.default_rng(0).permutation(np.unique(test.item))
    rankings = cold[np.argsort(-users[likes.users] @ items[cold].T, axis=1, kind="stable")[:, :K]]
    return likes.compute_metrics(rankings, (K,))[f"recall@{K}"]


def fit_lightfm(
    python: str, likes: sparse.csr_array, values: sparse.csr_array, epochs: float
) -> tuple[np.ndarray, np.ndarray]:
    with tempfile.TemporaryDirectory() as directory:
        sparse.save_npz(Path(directory, "likes"), likes)
        sparse.save_npz(Path(directory, "values"), values)
        subprocess.run(
            [python, Path(__file__).with_name("peer_lightfm.py"), directory, str(epochs)], check=True
        )
        with np.load(Path(directory, "embeddings.npz")) as arrays:
            return arrays["users"], arrays["items"]


def measure_peer(network: Network, seed: int, peer: Peer, grid: tuple[int, ...]) -> dict[str, float]:
    """The hyperparameter is chosen from `grid` on a second tenth of the items."""
    train, test = split_cold_items(network, COLD_FRACTION, seed)
    fold = split_cold_items(train, COLD_FRACTION, seed + 1)
    best = max(grid, key=lambda value: evaluate_peer(peer, value, *fold))
    return {f"recall@{K}": evaluate_peer(peer, best, train, test), "hyperparameter": best}


def measure_cold_items(network: Network, seed: int) -> dict[str, float]:
    train, test = split_cold_items(network, COLD_FRACTION, seed)
    comparison = compare_cold_item_rankings({"srn_torch": srn.fit(train, "ranking", seed=seed)}, train, test)
    return {name: comparison.estimate(name, f"recall@{K}").value for name in comparison.totals}


def measure_variants(network: Network, seed: int, task: str, protocol: str | None) -> dict[str, float]:
    train, test, protocol, _ = split_for_test(network, None, seed, protocol)
    table, rng = train.item_attributes, np.random.default_rng(seed)
    assert table is not None
    noise = {f"noise_{n}": rng.integers(n, size=len(table)).astype(str) for n in (2, 30, 3000)}
    variants = {
        "none": None,
        "attributes": table,
        "shuffled": table.iloc[rng.permutation(len(table))].set_axis(table.index),
        "with noise": table.assign(**noise, noise=rng.normal(size=len(table))),
    }
    # Load the compiled kernels before the timings.
    sample = replace(train, coded_ratings=train.coded_ratings.take(slice(6000)))
    srn.fit(sample, task, dimensions=8, steps=1)
    models, results = {}, {}
    for name, variant in variants.items():
        start = time.process_time()
        models[name] = srn.fit(
            replace(train, item_attributes=variant),
            task,
            seed=seed,
            protocol="random" if protocol == "random" else None,
        )
        results[f"CPU seconds, {name}"] = time.process_time() - start
    comparison = (compare_rating_models if task == "ratings" else compare_ranking_models)(models, train, test)
    results |= {name: comparison.estimate(name).value for name in models}
    return results | {
        "standard error of the gain": comparison.estimate_gain("attributes", "none").standard_error
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["cold", "ridge", "lightfm", "variants"])
    parser.add_argument("--data", default="yelp-categories")
    parser.add_argument("--task", choices=["ranking", "ratings"], default="ranking")
    parser.add_argument("--protocol")
    parser.add_argument("--python", default=sys.executable, help="an interpreter with lightfm")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    data = read_data(arguments.data, arguments.task)
    measure = {
        "cold": measure_cold_items,
        "ridge": partial(measure_peer, peer=fit_ridge, grid=RIDGE_PENALTIES),
        "lightfm": partial(measure_peer, peer=partial(fit_lightfm, arguments.python), grid=LIGHTFM_EPOCHS),
        "variants": partial(measure_variants, task=arguments.task, protocol=arguments.protocol),
    }[arguments.part]
    runs = pd.DataFrame(measure(data, seed) for seed in range(arguments.seeds))
    print(runs.T.assign(mean=runs.mean()).round(4).to_string())
