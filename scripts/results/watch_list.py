"""The monthly watch list of `risk`, beside `conditional_risk` and a simple rule.

    python -m scripts.results.watch_list bitcoin-otc

The model is fitted to the first 80% of the log. At the start of each following 30 days, the ten known
accounts of highest score are listed, and a hit is one that receives a negative link in those days.
`--validation` runs the same protocol within the first 80%, for comparing designs.
"""

import argparse

import numpy as np
import pandas as pd

import srn_torch as srn
from scripts.results.signs_in_time import load_dated_network
from srn_torch import metrics
from srn_torch.data.splits import find_time_cutoff
from srn_torch.features.temporal.time_scale import DAYS_PER_MONTH, SECONDS_PER_DAY

MONTH, LIST_SIZE = DAYS_PER_MONTH * SECONDS_PER_DAY, 10


def score_by_rule(history: pd.DataFrame, users: pd.Series, time: float) -> pd.Series:
    """Count the negative links of the last 30 days, and break ties by a count with a half-life of 30 days."""
    negative = history[history["sign"] < 0]
    age = (time - negative["time"]) / MONTH
    return users.map(((age <= 1) + 1e-3 * 0.5**age).groupby(negative["target"]).sum()).fillna(0)


def evaluate_seed(links: pd.DataFrame, train_end: float, seed: int, **settings: float) -> dict[str, float]:
    model, months = srn.fit(srn.read_network(links[links["time"] < train_end]), seed=seed, **settings), []
    for start in np.arange(train_end, links["time"].max() - MONTH, MONTH):
        table = model.risk(time=pd.Timestamp(start, unit="s")).query("known")
        batch = links[links["time"].between(start, start + MONTH, inclusive="left")]
        table["rule"] = score_by_rule(links[links["time"] < start], table["user"], start)
        table["hit"] = table["user"].isin(batch.loc[batch["sign"] < 0, "target"])
        months.append(table)
        model.update(links=batch, max_gap=np.inf)
    pooled, values = pd.concat(months), {"months": len(months)}
    for name in ("risk", "conditional_risk", "rule"):
        values[f"hits_{name}"] = sum(month.nlargest(LIST_SIZE, name)["hit"].sum() for month in months)
        values[f"average_precision_{name}"] = metrics.compute_average_precision(~pooled["hit"], -pooled[name])
    return values | {"mean_risk": pooled["risk"].mean(), "observed_rate": pooled["hit"].mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a named set, or the path of a file of dated, signed links")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    links = load_dated_network(options.data).links
    train_end = find_time_cutoff(links["time"].to_numpy(), 0.2)
    if options.validation:
        links = links[links["time"] < train_end]
        train_end = find_time_cutoff(links["time"].to_numpy(), 0.5)
    results = pd.DataFrame([evaluate_seed(links, train_end, seed) for seed in range(options.seeds)])
    print(results.T.assign(mean=results.mean()).round(4).to_string())


if __name__ == "__main__":
    main()
