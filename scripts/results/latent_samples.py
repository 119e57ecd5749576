"""Recommenders and sign rules on real networks and on samples of the latent model that start empty.

Usage: python -m scripts.results.latent_samples [named set or links file ...]
"""

import logging
import sys
from pathlib import Path

from srn_torch.data import DataSettings, load_network
from srn_torch.growth import GrowthSettings, fit_growth
from srn_torch.growth.criteria.benchmarks import benchmark_model

SAMPLE_COUNTS = {"epinions-growth": 5, "bitcoin-otc": 20}
DEFAULT_SAMPLE_COUNT = 5


def main() -> None:
    logging.disable(logging.WARNING)
    for name in sys.argv[1:] or SAMPLE_COUNTS:
        network = load_network(DataSettings(links=name) if Path(name).suffix else DataSettings(name=name))
        model = fit_growth(network, GrowthSettings("latent"))
        sample_count = SAMPLE_COUNTS.get(name, DEFAULT_SAMPLE_COUNT)
        table = benchmark_model(network, model, len(model.action_log(network)), sample_count)
        class_counts = model.class_matrices().groupby("choice", sort=False)["target_class"].nunique()
        print(f"\n{name}, classes {class_counts.to_dict()}\n{table.round(3)}", flush=True)


if __name__ == "__main__":
    main()
