"""Gradient-boosted trees on time-decayed counts, on the last fifth of a log with daily updates.

    python -m scripts.results.peer_boosted_trees bitcoin-otc

This is scikit-learn's `HistGradientBoostingClassifier` with its defaults. Each link's features are as of the
start of its day: for both endpoints and directions, the counts by sign and the sum of weights at four
half-lives and the times since the first and last link, and the weight of the reverse link.
"""

import argparse

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from scripts.results.signs_in_time import load_dated_network
from srn_torch import metrics
from srn_torch.data import Links
from srn_torch.data.splits import find_time_cutoff
from srn_torch.features.temporal.time_scale import SECONDS_PER_DAY

HALF_LIFE_DAYS = np.array([3, 14, 60, 365])


def compute_features(links: Links, user_count: int) -> np.ndarray:
    """Return [links, features] for `links` in time order."""
    days, weight = links.time / SECONDS_PER_DAY, links.weight_or_sign
    values = np.column_stack([weight < 0, weight > 0, weight])
    sums = np.zeros((user_count, 2, 3, len(HALF_LIFE_DAYS)))  # As of `previous_day`.
    first, last = np.full((2, user_count, 2), np.nan)
    day_numbers, starts = np.unique(days // 1, return_index=True)
    batches, pair_weights, previous_day = [], {}, day_numbers[0]
    for day, rows in zip(day_numbers, np.split(np.arange(len(links)), starts[1:]), strict=True):
        sums *= 0.5 ** ((day - previous_day) / HALF_LIFE_DAYS)
        endpoints, now, previous_day = (links.source[rows], links.target[rows]), days[rows, None], day
        columns = [[pair_weights.get(pair, 0) for pair in zip(*endpoints[::-1], strict=True)]]
        for users in endpoints:
            columns += [sums[users].reshape(len(rows), -1), now - first[users], now - last[users]]
        batches.append(np.column_stack(columns))
        pair_weights.update(zip(zip(*endpoints, strict=True), weight[rows], strict=True))
        for direction, users in enumerate(endpoints):
            np.add.at(sums[:, direction], users, values[rows, :, None])
            np.fmin.at(first[:, direction], users, days[rows])
            np.fmax.at(last[:, direction], users, days[rows])
    return np.concatenate(batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", help="named sets, or paths of files of dated, signed links")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for data in options.data:
        network = load_dated_network(data)
        links = network.coded_links.take(network.coded_links.source != network.coded_links.target)
        links = links.take(np.argsort(links.time, kind="stable"))
        features = compute_features(links, len(network.users))
        is_test = links.time >= find_time_cutoff(links.time, 0.2)
        for seed in range(options.seeds):
            trees = HistGradientBoostingClassifier(random_state=seed).fit(
                features[~is_test], links.sign[~is_test]
            )
            labels, probability = links.sign[is_test], trees.predict_proba(features[is_test])[:, 1]
            auc, error = metrics.auc(labels, probability), metrics.calibration_error(labels, probability)
            print(f"{data}, seed {seed}: AUC {auc:.4f}, calibration error {error:.4f}", flush=True)


if __name__ == "__main__":
    main()
