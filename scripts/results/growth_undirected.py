"""Attribute ratios of a dense undirected network, over seeds and permuted user ids.

python -m scripts.results.growth_undirected
"""

import argparse

import pandas as pd

from scripts.results.simulated_logs import simulate_ward
from srn_torch.growth import fit_growth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10)
    models = [fit_growth(simulate_ward(id_seed=seed), seed=seed) for seed in range(parser.parse_args().seeds)]
    ratios = pd.concat([model.attribute_effects() for model in models]).groupby("parameter", sort=False)
    table = ratios.agg(
        min_estimate=("estimate", "min"),
        max_estimate=("estimate", "max"),
        max_low=("low", "max"),
        min_high=("high", "min"),
        clear=("clear", "sum"),
    )
    print(table.assign(all_overlap=table["max_low"] <= table["min_high"]).round(3).to_string())


if __name__ == "__main__":
    main()
