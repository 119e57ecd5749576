"""The metrics of docs/benchmarks/signs.md on the last fifth of a dated log, as means over seeds.

python -m scripts.results.signs_in_time bitcoin-otc path/to/wiki-elections.csv
"""

import argparse

import numpy as np
import pandas as pd

from srn_torch import metrics
from srn_torch.bri import SignSettings, sign_splits, try_signs
from srn_torch.data import DataSettings, Network, SplitSettings, load_network
from srn_torch.data.datasets.registry import NAMED_SETS
from srn_torch.features.temporal.graph import QueryTimes


def load_dated_network(data: str) -> Network:
    return load_network(DataSettings(name=data) if data in NAMED_SETS else DataSettings(links=data))


def compute_batch_cutoffs(times: np.ndarray, batch_size: int) -> np.ndarray:
    """Return the cutoffs of a model that is updated after every `batch_size` links."""
    return times[np.arange(len(times)) // batch_size * batch_size]


def evaluate_seed(network: Network, model: str, seed: int) -> dict[str, float]:
    splits = sign_splits(network, SplitSettings(protocol="time"), seed)
    evaluation = try_signs(splits, SignSettings(model), seed=seed)
    backtest, links = evaluation.backtest, evaluation.backtest.links
    values = {
        name: value for name, value in evaluation.metrics.items() if not name.endswith(("_low", "_high"))
    }
    values |= {
        f"auc_rule_{name}": each.compute_metrics()["auc"] for name, each in backtest.reputation.items()
    }
    if evaluation.model.has_risk:
        times = QueryTimes(links.time, compute_batch_cutoffs(links.time, 1000))
        prediction = evaluation.model.predict_codes(links.source, links.target, times=times)
        values["auc_every_1000"] = metrics.auc(links.sign, prediction.score)
    return values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", help="named sets, or paths of files of dated, signed links")
    parser.add_argument("--model", default="bri_evidence")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for data in options.data:
        network = load_dated_network(data)
        results = pd.DataFrame([evaluate_seed(network, options.model, seed) for seed in range(options.seeds)])
        print(data, results.agg(["mean", "std"]).round(4).T.to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
