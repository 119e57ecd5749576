"""Ratings of cold-start users, users added by `update`, and the lists of a rating model.

python -m scripts.results.newcomers friends epinions-growth
python -m scripts.results.newcomers update lastfm --task ranking
python -m scripts.results.newcomers lists filmtrust
"""

import argparse
import logging
from dataclasses import replace

import numpy as np
import pandas as pd

import srn_torch as srn
from srn_torch.data import DataSettings, Network, load_network, settle, split_ratings
from srn_torch.evaluation.recommend.compare import compare_ranking_models, compare_rating_models
from srn_torch.models.recommend.splits import split_newcomers


def measure_friend_prior(network: Network, seed: int, task: str, model: str) -> dict[str, float]:
    """Return the RMSE of cold-start users, with and without the friend prior."""
    train, test = split_newcomers(network, None, seed)
    ablated = srn.fit(train, "ratings", model, seed=seed, friend_leniency_weight=0, friend_rating_weight=0)
    models = {"with friends": srn.fit(train, "ratings", model, seed=seed), "without": ablated}
    comparison = compare_rating_models(models, train, test)
    return {
        f"{group}, {name}": comparison.estimate(name, group=group).value
        for group in ("links only", "1 to 3 ratings")
        for name in models
    }


def measure_update(network: Network, seed: int, task: str, model: str) -> dict[str, float]:
    """Compare users who are in the fit with the same users added by `update`."""
    is_sampled = np.random.default_rng(seed).random(len(network.users)) < 0.1
    train, test = split_ratings(network, None, seed)
    splits = {
        "established": (train, test.take(is_sampled[test.user])),
        "new": split_newcomers(network, None, seed),
    }
    compare, results = compare_rating_models if task == "ratings" else compare_ranking_models, {}
    for group, (train, test) in splits.items():
        links, ratings = train.coded_links, train.coded_ratings
        is_added_link = np.isin(links.source, test.user) | np.isin(links.target, test.user)
        is_added_rating = np.isin(ratings.user, test.user)
        initial = replace(
            train, coded_links=links.take(~is_added_link), coded_ratings=ratings.take(~is_added_rating)
        )
        added = replace(
            train, coded_links=links.take(is_added_link), coded_ratings=ratings.take(is_added_rating)
        )
        full, updated = (
            srn.fit(each, task, model, seed=seed, protocol="random") for each in (train, initial)
        )
        models = {"in the fit": full, "by update": updated.update_from(added)}
        comparison = compare(models, train, test)
        results |= {f"{group} users, {name}": comparison.estimate(name).value for name in models}
    return results


def measure_lists(network: Network, seed: int, task: str, model: str) -> dict[str, float]:
    """Return the precision@10 of a rating model's lists and of the baselines."""
    train, test = split_ratings(network, None, seed)
    models = {"srn_torch": srn.fit(train, "ratings", model, seed=seed, protocol="random")}
    comparison = compare_ranking_models(models, train, test)
    return {name: comparison.estimate(name, "precision@10").value for name in comparison.totals}


PARTS = {"friends": measure_friend_prior, "update": measure_update, "lists": measure_lists}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=list(PARTS))
    parser.add_argument("data", help="a named data set")
    parser.add_argument("--task", choices=["ratings", "ranking"], default="ratings")
    parser.add_argument("--model", default="auto")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    data, measure = settle(load_network(DataSettings(name=arguments.data))), PARTS[arguments.part]
    runs = pd.DataFrame(
        measure(data, seed, arguments.task, arguments.model) for seed in range(arguments.seeds)
    )
    print(runs.mean().round(4).to_string())
