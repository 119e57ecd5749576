"""Three attacks with fake accounts on the static sign model, with and without discounting of raters.

    python -m scripts.results.static_sign_attacks

Each value is the mean probability of a negative link from 100 random raters. The last column is the test AUC
without any attack, as a mean over seeds.
"""

import argparse
from itertools import count, islice, permutations

import numpy as np
import pandas as pd

import srn_torch as srn
from srn_torch.bri import SignModel, SignSettings, try_signs
from srn_torch.data import DataSettings, SplitSettings, load_network, settle, split_links


def build_attacks(links: pd.DataFrame) -> tuple[dict[str, list[int]], pd.DataFrame]:
    """Return the affected users by group, and the links of the fake accounts."""
    received = (links["sign"] < 0).groupby(links["target"]).agg(["sum", "size"])
    scammers = received[received["sum"] > received["size"] / 2].nlargest(10, "sum").index
    honest = (
        received[(received["sum"] == 0) & received["size"].between(3, 10)].sample(10, random_state=0).index
    )
    new_ids = count(10**9)
    rows = [
        (*pair, 1) for user in scammers for fake in islice(new_ids, 20) for pair in permutations((fake, user))
    ]
    rows += [(fake, user, -1) for user in honest for fake in islice(new_ids, 3)]
    ring = list(islice(new_ids, 5))
    rows += [(*pair, 1) for pair in permutations(ring, 2)]
    groups = {"scammers": list(scammers), "honest": list(honest), "ring": ring, "stranger": [next(new_ids)]}
    return groups, pd.DataFrame(rows, columns=links.columns)


def compute_risks(model: SignModel, raters: pd.Series, groups: dict[str, list[int]]) -> dict[str, float]:
    return {
        name: 1 - model.predict_signs([(u, v) for u in raters for v in users if u != v])["probability"].mean()
        for name, users in groups.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    network = settle(load_network(DataSettings(name="bitcoin-otc")))
    links = network.links[["source", "target", "sign"]]
    (groups, attacks), raters, rows = build_attacks(links), links["source"].sample(100, random_state=0), {}
    for name, probation in (("discounted", None), ("plain", 0)):
        model = srn.fit(srn.read_network(links), rater_probation=probation)
        splits = [split_links(network, SplitSettings(protocol="edge"), seed) for seed in seeds]
        settings = SignSettings(rater_probation=probation)
        auc = np.mean([try_signs([splits[seed]], settings, seed=seed).metrics["auc"] for seed in seeds])
        rows[name, "no attack"] = compute_risks(model, raters, groups) | {"auc": auc}
        rows[name, "attack by update"] = compute_risks(model.update(attacks), raters, groups)
        model = srn.fit(srn.read_network(pd.concat([links, attacks])), rater_probation=probation)
        rows[name, "attack in training data"] = compute_risks(model, raters, groups)
    print(pd.DataFrame(rows).T.round(4).to_string())


if __name__ == "__main__":
    main()
