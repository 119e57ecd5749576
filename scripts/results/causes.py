"""False-positive rate and power of the check of causes, on simulated logs.

python -m scripts.results.causes                 # every group
python -m scripts.results.causes null planted    # some groups
python -m scripts.results.causes --expected      # expected and observed ratios in a model's own samples
"""

import argparse
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from scripts.results.simulated_logs import DRIFTING_TASTES, Scenario, simulate, simulate_walkers
from srn_torch.data import DataSettings, Network, load_network
from srn_torch.growth import check_causes, fit_growth
from srn_torch.growth.causes.check import EFFECTS, check_effect
from srn_torch.growth.ordering import build_action_log

Source = Scenario | Callable[[int], Network]
PLANTED = {"copying": 0.1, "closure": 0.3, "conformity": 0.3}
WITHOUT_SELECTION = {
    "communities": Scenario(),
    "tastes": Scenario(communities=0),
    "fashions": Scenario(fashions=True, reciprocity=0.2),
    "closest first": Scenario(communities=0, closest_first=True),
}
DRIFTING = {"drifting tastes": DRIFTING_TASTES, "walkers": simulate_walkers}
WITH_SELECTION = {
    "selection": Scenario(selection=0.3),
    "selection and fashions": Scenario(selection=0.3, fashions=True, reciprocity=0.2),
    "undirected selection": Scenario(selection=0.3, undirected=True),
}
SATURATED = Scenario(users=330, actions=6000, link_share=1, communities=9, affinity=100, undirected=True)


def plant_effects(scenarios: Mapping[str, Scenario]) -> dict[str, Source]:
    return {name: replace(scenario, **PLANTED) for name, scenario in scenarios.items()}


# By group: the number of logs per scenario, and the scenarios.
GROUPS: dict[str, tuple[int, Mapping[str, Source]]] = {
    "null": (15, {**WITHOUT_SELECTION, "selection": WITH_SELECTION["selection"], **DRIFTING}),
    "planted": (25, plant_effects(WITHOUT_SELECTION)),
    "planted_with_selection": (10, plant_effects(WITH_SELECTION)),
    "held_out_null": (20, {"relocation": Scenario(relocation=True), "sharpening": Scenario(sharpening=True)}),
    "hard_null": (
        10,
        {
            "selection of first raters": Scenario(selection=0.3, selected_rater="first"),
            "selection of latest raters": Scenario(selection=0.3, selected_rater="latest"),
            "selection and fashions": WITH_SELECTION["selection and fashions"],
            "fashions in 12 periods": Scenario(fashions=True, periods=12),
            "undirected": Scenario(undirected=True),
            "undirected, saturated": SATURATED,
        },
    ),
    "partly_planted": (
        10,
        {
            "copying alone": Scenario(copying=0.3),
            "10% conformity alone": Scenario(conformity=0.1),
            "copying the latest, 12 periods": Scenario(copying=0.1, copies_latest=True, periods=12),
            "all, drifting tastes": replace(DRIFTING_TASTES, **PLANTED),
            "all, undirected": Scenario(undirected=True, **PLANTED),
        },
    ),
}


def count_verdicts(sources: Mapping[str, Source], log_count: int, first_seed: int) -> pd.DataFrame:
    """No model is fitted: `found` needs none, and `not found` is decided against the planted fractions."""
    rows = []
    for index, (name, source) in enumerate(sources.items()):
        for seed in range(first_seed + index * log_count, first_seed + (index + 1) * log_count):
            network = simulate(source, seed).network if isinstance(source, Scenario) else source(seed)
            log = build_action_log(network)
            for effect, share in zip(EFFECTS, PLANTED.values(), strict=True):
                finding = check_effect(log, effect, np.full(len(log) - log.start, share))
                rows.append({"effect": effect, "scenario": name, **finding._asdict()})
    table = pd.DataFrame(rows)
    means = table.groupby(["effect", "scenario"])[["ratio", "z", "reversed_ratio", "reversal_z"]].mean()
    return means.join(pd.crosstab([table["effect"], table["scenario"]], table["verdict"]))


def compare_expected_ratios(network: Network) -> pd.DataFrame:
    """In a model's own samples its shares are causal, so the observed and expected ratios should agree."""
    model, log = fit_growth(network), build_action_log(network)
    samples = model.sample_logs(5, len(log) - log.start, initial=log.head(log.start))
    checks = [check_causes(replace(sample, time=log.time), model) for sample in samples]
    return pd.concat(checks).groupby("effect")[["ratio", "expected_ratio", "z"]].mean().round(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    parser.add_argument("--logs", type=int, help="per scenario")
    parser.add_argument("--first-seed", type=int, default=1000, help="the check was designed on lower seeds")
    parser.add_argument("--expected", action="store_true")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if options.expected:
        print("communities", compare_expected_ratios(simulate(Scenario()).network), sep="\n")
        real = load_network(DataSettings(name="epinions-growth"))
        print("epinions-growth", compare_expected_ratios(real), sep="\n")
        return
    for group in options.groups:
        log_count, sources = GROUPS[group]
        counts = count_verdicts(sources, options.logs or log_count, options.first_seed)
        print(f"\n{group}\n{counts.round(2).to_string()}", flush=True)


if __name__ == "__main__":
    main()
