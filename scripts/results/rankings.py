"""The default ranking model beside the simple rules, under each protocol of docs/benchmarks/ratings.md.

    python -m scripts.results.rankings published douban-book yelp
    python -m scripts.results.rankings random lastfm --seeds 5
    python -m scripts.results.rankings newcomers lastfm epinions-growth --seeds 3
    python -m scripts.results.rankings time epinions-growth ciao
    python -m scripts.results.rankings update lastfm

Every rating counts as a like, unless --graded is given. `--links none shuffled` also fits the model without
the links, and with their users shuffled. A published split is a directory under SRN_DATA_DIR with
train.csv.gz, test.csv.gz and optionally links.csv.gz.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import srn_torch as srn
from srn_torch.bri import Recommender
from srn_torch.data import DataSettings, Links, Network, Ratings, load_network, settle
from srn_torch.evaluation.recommend.compare import compare_ranking_models, compute_ranking_metrics
from srn_torch.evaluation.recommend.estimates import ACTIVITY_GROUPS, Comparison
from srn_torch.models.recommend.splits import split_for_test
from srn_torch.models.recommend.validation import HeldOutLikes

PUBLISHED = ("douban-book", "yelp", "gowalla")
OURS, UNLINKED, SHUFFLED = "srn_torch", "none", "shuffled"
ADDED_FRACTION = 0.1  # Of the users, who arrive through `update`.


def load_published_split(name: str) -> tuple[Network, Ratings]:
    directory = Path(os.environ["SRN_DATA_DIR"]) / name
    train, test = (pd.read_csv(directory / f"{part}.csv.gz") for part in ("train", "test"))
    network = srn.read_network(
        links=next(directory.glob("links.csv.gz"), None), ratings=pd.concat([train, test])
    )
    ratings, cut = network.coded_ratings, len(train)
    return settle(replace(network, coded_ratings=ratings.take(slice(cut)))), ratings.take(slice(cut, None))


def load_named_set(name: str, graded: bool) -> Network:
    network = replace(load_network(DataSettings(name=name)), item_attributes=None)
    return network if graded or network.feedback != "graded" else replace(network, feedback="likes")


def shuffle_users(links: Links, users: int, seed: int) -> Links:
    """The same graph over the wrong users, as when two tables number them differently."""
    other = np.random.default_rng(seed).permutation(users).astype(np.int32)
    return replace(links, source=other[links.source], target=other[links.target])


def fit_variants(train: Network, protocol: str, seed: int, links: list[str]) -> dict[str, Recommender]:
    others = {UNLINKED: Links.empty(), SHUFFLED: shuffle_users(train.coded_links, len(train.users), seed)}
    variants = {OURS: train.coded_links} | {name: others[name] for name in links}
    options = {"protocol": "random"} if protocol == "random" else {}
    return {
        name: srn.fit(replace(train, coded_links=variant), task="ranking", seed=seed, **options)
        for name, variant in variants.items()
    }


def tabulate_groups(scores: Comparison, models: list[str]) -> pd.DataFrame:
    """nDCG@10 of each model, and the standard error of our lead over it, for all users and for each group."""
    rows = {}
    for group in filter(scores.has_enough_data, (None, *ACTIVITY_GROUPS)):
        row = {name: scores.estimate(name, "ndcg@10", group).value for name in scores.totals}
        lead = scores.estimate_gain(OURS, scores.find_best_baseline(group), group)
        row |= {
            "users": lead.user_count,
            "lead over the best rule, in errors": lead.value / lead.standard_error,
        }
        if {UNLINKED, SHUFFLED} <= set(models):
            harm = scores.estimate_gain(SHUFFLED, UNLINKED, group)
            row["shuffled over none, in errors"] = harm.value / harm.standard_error
        rows[group or "all"] = row
    return pd.DataFrame(rows).T


def select_linked_users(test: Ratings, train: Network) -> Ratings:
    """The newcomers' figures are of those who link to someone."""
    return test.take(np.isin(test.user, train.coded_links.source))


def compare_with_baselines(
    name: str, protocol: str, seeds: int, graded: bool, links: list[str]
) -> pd.DataFrame:
    """Means over the seeds."""
    network, tables = None if protocol == "published" else load_named_set(name, graded), []
    for seed in range(seeds):
        train, test = (
            load_published_split(name)
            if network is None
            else split_for_test(network, None, seed, protocol)[:2]
        )
        test = select_linked_users(test, train) if protocol == "newcomers" else test
        models = fit_variants(train, protocol, seed, links)
        table = tabulate_groups(compare_ranking_models(models, train, test), list(models))
        if network is None:
            likes = HeldOutLikes(test, len(train.items))
            for model_name, model in models.items():
                recall = likes.compute_metrics(model.recommend_codes(likes.users, 20), (20,))["recall@20"]
                table.loc["all", f"Recall@20, {model_name}"] = recall
        tables.append(table)
    return pd.concat(tables).groupby(level=0, sort=False).mean()


def measure_update(name: str, seeds: int, graded: bool) -> pd.DataFrame:
    """nDCG@10 of some users when they are in the fit, and when their likes and links arrive after it."""
    network, rows = load_named_set(name, graded), []
    for seed in range(seeds):
        train, test, _ = split_for_test(network, None, seed, "random")
        added = np.random.default_rng(seed).random(len(train.users)) < ADDED_FRACTION
        ratings, links = train.coded_ratings, train.coded_links
        late_ratings, late_links = added[ratings.user], added[links.source] | added[links.target]
        early = replace(train, coded_ratings=ratings.take(~late_ratings), coded_links=links.take(~late_links))
        refitted, updated = (fit_variants(part, "random", seed, links=[])[OURS] for part in (train, early))
        updated.update_from(
            replace(train, coded_ratings=ratings.take(late_ratings), coded_links=links.take(late_links))
        )
        added_test = test.take(added[test.user])
        rows.append([compute_ranking_metrics(model, added_test)["ndcg@10"] for model in (refitted, updated)])
    return pd.DataFrame(rows, columns=["in the fit", "added by update"]).mean().to_frame("added users").T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("protocol", choices=["published", "random", "newcomers", "time", "update"])
    parser.add_argument("data", nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--graded", action="store_true", help="let only high ratings count as likes")
    parser.add_argument("--links", nargs="+", choices=[UNLINKED, SHUFFLED], default=[])
    arguments = parser.parse_args()
    for data in arguments.data:
        if arguments.protocol == "update":
            result = measure_update(data, arguments.seeds, arguments.graded)
        else:
            result = compare_with_baselines(
                data, arguments.protocol, arguments.seeds, arguments.graded, arguments.links
            )
        print(f"{data}, {arguments.protocol}", result.round(4).to_string(), sep="\n", flush=True)
