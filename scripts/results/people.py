"""Recall@20 of `recommend_users` on held-out friendships, beside three neighbourhood heuristics.

    python -m scripts.results.people lastfm yelp

A random fifth of the linked pairs is held out, with both directions of a pair together. Every rating stays in
training. Each method ranks all users who are not yet a user's friends.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd

import srn_torch as srn
from scripts.results.rankings import PUBLISHED, load_named_set, load_published_split
from srn_torch.data import Network, Ratings, settle
from srn_torch.data.sparse import build_friend_matrix
from srn_torch.data.splits import sample_holdout_mask
from srn_torch.models.recommend.validation import HeldOutLikes

K, TEST_FRACTION, MAX_TEST_USERS = 20, 0.2, 5000
# The weight of a common neighbour, by its degree.
HEURISTICS = {
    "Common neighbours": np.ones_like,
    "Adamic-Adar": lambda degrees: 1 / np.log(degrees.clip(2)),
    "Resource allocation": lambda degrees: 1 / degrees.clip(1),
}


def rank_by_heuristic(train: Network, users: np.ndarray, name: str) -> np.ndarray:
    """Return [users, K] codes. Ties, such as users without a common neighbour, go to the higher degree."""
    friends = build_friend_matrix(train.coded_links, len(train.users))
    degrees, adjacency = friends.row_lengths.astype(float), friends.to_scipy(len(train.users))
    weighted, rankings = friends.scale_columns(HEURISTICS[name](degrees)), []
    for block in np.array_split(users, 1 + len(users) // 500):
        scores = (weighted.take_rows(block).to_scipy(len(degrees)) @ adjacency).toarray() + 1e-12 * degrees
        scores[friends.gather_pairs(block)] = scores[np.arange(len(block)), block] = -np.inf
        rankings.append(np.argpartition(-scores, K, axis=1)[:, :K])
    return np.concatenate(rankings)


def measure_recall(network: Network, seed: int) -> dict[str, float]:
    links = network.coded_links
    is_test = sample_holdout_mask(links, TEST_FRACTION, seed + 100)
    train, links = replace(network, coded_links=links.take(~is_test)), links.take(is_test)
    test = HeldOutLikes(
        Ratings(links.source, links.target, np.ones(len(links))), len(train.users), MAX_TEST_USERS
    )
    lists = srn.fit(train, "ranking", seed=seed).recommend_users(train.users.decode(test.users), K)
    rankings = {"srn_torch": train.users.encode(lists["recommended_user"]).reshape(-1, K)}
    rankings |= {name: rank_by_heuristic(train, test.users, name) for name in HEURISTICS}
    recalls = {name: test.compute_metrics(codes, (K,))[f"recall@{K}"] for name, codes in rankings.items()}
    return recalls | {"srn_torch / Adamic-Adar": recalls["srn_torch"] / recalls["Adamic-Adar"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    for name in arguments.data:
        network = load_published_split(name)[0] if name in PUBLISHED else settle(load_named_set(name, False))
        results = pd.DataFrame([measure_recall(network, seed) for seed in range(arguments.seeds)])
        print(name, results.mean().round(4).to_string(), sep="\n", flush=True)
