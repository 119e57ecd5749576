"""The figures on attributes in docs/guide/growth.md.

python -m scripts.results.growth_attributes               # all four parts
python -m scripts.results.growth_attributes highschool    # or communities, coverage, shuffled
"""

import argparse
import logging
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import srn_torch as srn
from scripts.results.growth_recovery import build_planted_model
from scripts.results.simulated_logs import Scenario, simulate
from srn_torch.growth import GrowthModel, fit_growth, study_growth
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.likelihood.attributes import Attribute, Attributes
from srn_torch.growth.ordering import build_action_log

ATTRIBUTES = Attributes(
    users=(Attribute("class", ("a", "b", "c"), (0.5, 0.3, 0.2)),),
    items=(Attribute("genre", ("x", "y"), (0.7, 0.3)),),
)
PLANTED = {
    "same_class": 6.0,
    "closing_same_class": 2.0,
    "rated_by_same_class": 4.0,
    "active_class[b]": 1.2,
    "active_class[c]": 0.8,
    "sought_class[b]": 0.7,
    "sought_class[c]": 1.5,
    "familiar_genre": 2.0,
    "rated_genre[y]": 1.5,
}


def run_communities(repeats: int) -> None:
    """Logs in which no action reads a link, with and without their hidden communities as an attribute."""
    rows = []
    for seed in range(repeats // 20):
        hidden, users, *_ = simulate(Scenario(), seed)
        given = srn.read_network(hidden.links, hidden.ratings, user_attributes=users)
        for name, network in (("hidden", hidden), ("given", given)):
            model = fit_growth(network)
            shares = model.attribution(network).groupby("kind", observed=True)[model.mechanisms].mean()
            closing = shares.loc["link"].filter(regex="transitivity|closing").sum()
            ratio = model.values().get("same_community")
            rows.append((name, shares.loc["rating", "social_influence"], closing, ratio))
    table = pd.DataFrame(rows, columns=["communities", "influence", "friends of friends", "same_community"])
    print(table.groupby("communities").agg(["min", "max"]).round(4).to_string())


def run_coverage(repeats: int) -> None:
    """Coverage of the true ratios by the 95% intervals, on samples of 6,000 actions."""
    parameters, truth = build_planted_model("full").values() | PLANTED, pd.Series(PLANTED)
    model = GrowthModel.from_parameters(parameters, {1: 0.5, 2: 0.5}, attributes=ATTRIBUTES)
    covered = []
    for seed in range(repeats):
        log = build_action_log(model.sample(6000, seed=seed), attributes=ATTRIBUTES)
        estimates = fit_growth(log).attribute_effects().reindex(truth.index)
        covered.append(truth.between(estimates["low"], estimates["high"]))
    print(f"Of {repeats}:\n{sum(covered).to_string()}")


def run_highschool(repeats: int) -> None:
    """The held-out likelihood, and the share of links inside a class."""
    network = _load_highschool()
    print(study_growth(network, test=0.2).comparison.to_string())
    model = fit_growth(network)
    print(model.attribute_effects().query("clear")["sentence"].to_csv(index=False))

    def compute_fraction(log: ActionLog) -> float:
        return (log.user_categories[log.actor, 0] == log.user_categories[log.target, 0]).mean()

    real = model.action_log(network)
    sampled = [compute_fraction(log) for log in model.sample_logs(repeats, len(real))]
    real_fraction, mean, std = compute_fraction(real), np.mean(sampled), np.std(sampled)
    print(f"Inside a class: real {real_fraction:.3f}, sampled {mean:.3f} (SD {std:.3f})")


def run_shuffled(repeats: int) -> None:
    """With randomly permuted attributes, no ratio should be significant."""
    network, tables = _load_highschool(), []
    for seed in range(repeats // 5):
        permuted = network.user_attributes.sample(frac=1, random_state=seed).set_axis(network.users.ids)
        tables.append(fit_growth(replace(network, user_attributes=permuted)).attribute_effects())
    rows = pd.concat(tables)
    print(
        f"{sum(table['clear'].any() for table in tables)} of {len(tables)} fits have a clear ratio. "
        f"{((rows['low'] <= 1) & (rows['high'] >= 1)).mean():.1%} of the intervals hold 1."
    )


def _load_highschool() -> srn.Network:
    directory = Path(os.environ["SRN_DATA_DIR"]) / "highschool"
    return srn.read_network(directory / "links.csv", user_attributes=directory / "users.csv", undirected=True)


def main() -> None:
    parts = {
        part.__name__.removeprefix("run_"): part
        for part in (run_communities, run_highschool, run_shuffled, run_coverage)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--repeats", type=int, default=100)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in options.parts:
        print(f"\n## {name}", flush=True)
        parts[name](options.repeats)


if __name__ == "__main__":
    main()
