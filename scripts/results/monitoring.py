"""The refit verdict of `task=update` on real logs, for docs/benchmarks/service.md.

    python -m scripts.results.monitoring bitcoin-otc --task signs --days 7

The model is fitted on the first part of the log, and takes the rest in batches. With --shuffle the rows
exchange their times first, which removes all drift. With --refit the model is refitted when that is due.
"""

import argparse
import logging

import numpy as np
import pandas as pd

import srn_torch as srn
from srn_torch.evaluation.monitoring import run_drift_tests, score_batch


def replay(rows: pd.DataFrame, task: str, days: float, train_fraction: float, refit: bool) -> pd.DataFrame:
    """One row for each batch and drift test."""
    table_name = "links" if task == "signs" else "ratings"

    def fit(end_time: float) -> srn.bri.BRIModel:
        return srn.fit(srn.read_network(**{table_name: rows[rows["time"] <= end_time]}), task, device="cpu")

    cutoff = rows["time"].quantile(train_fraction)
    model, later, records = fit(cutoff), rows[rows["time"] > cutoff], []
    for _, batch in later.groupby((later["time"] - cutoff) // (days * 86_400)):
        network = model.read_batch(**{table_name: batch}).network
        if record := score_batch(model, network):
            model.batch_log.append(record)
        results = run_drift_tests(model.update_from(network).batch_log)
        date = pd.Timestamp(batch["time"].max(), unit="s").date()
        records += [
            {
                "date": date,
                "test": result.test.name,
                "observed": result.observed,
                "expected": result.expected,
                "z": result.z_score,
                "due": result.has_drifted,
            }
            for result in results
        ]
        if refit and any(result.has_drifted for result in results):
            model = fit(batch["time"].max())
    return pd.DataFrame(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("--task", default="signs", choices=["signs", "ratings", "ranking"])
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--train-fraction", type=float, default=0.8)
    parser.add_argument("--shuffle", action="store_true")
    parser.add_argument("--refit", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    network = srn.data.load_network(srn.data.DataSettings(name=arguments.name))
    rows = network.links if arguments.task == "signs" else network.ratings
    if arguments.shuffle:
        rows["time"] = np.random.default_rng(0).permutation(rows["time"])
    results = replay(rows, arguments.task, arguments.days, arguments.train_fraction, arguments.refit)
    print(results.groupby("test").nth(list(range(0, 1000, 10))).to_string(index=False, float_format="%.3f"))
    due = results.groupby("date")["due"].any()
    print(f"A refit is due after {due.sum()} of {len(due)} tested batches.")
    print(results[results["due"]].groupby("test").nth([0, -1]).to_string(index=False, float_format="%.3f"))


if __name__ == "__main__":
    main()
