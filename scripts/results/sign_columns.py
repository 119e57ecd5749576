"""What planted and noise columns do to the static sign model on two real graphs.

    python -m scripts.results.sign_columns

On bitcoin-otc, the planted amount is higher on negative links, and the planted country is likelier to be
"risky" for users who receive them. The shuffled columns are the same ones, permuted across links and
users. epinions-core gets item attributes that are pure noise.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

import srn_torch as srn
from srn_torch.bri import SignSettings, try_signs
from srn_torch.data import DataSettings, Network, SplitSettings, load_network, settle, split_links


def build_networks(rng: np.random.Generator) -> dict[str, Network]:
    links = settle(load_network(DataSettings(name="bitcoin-otc"))).links[["source", "target", "sign"]]
    is_negative = links["sign"] < 0
    ids = pd.Index(np.union1d(links["source"], links["target"]), name="user")
    negative_rate = is_negative.groupby(links["target"]).mean().reindex(ids, fill_value=0)
    users = pd.DataFrame(
        {
            "country": np.where(rng.random(len(ids)) < 0.05 + 0.7 * negative_rate, "risky", "other"),
            "city": rng.integers(2000, size=len(ids)).astype(str),
            "age": rng.uniform(18, 80, len(ids)),
        },
        ids,
    ).reset_index()
    links["amount"] = rng.lognormal(3 + 1.5 * is_negative).round(2)
    links["shop"] = rng.integers(3000, size=len(links)).astype(str)
    shuffled_links = links.assign(amount=rng.permutation(links["amount"]))
    shuffled_users = users.assign(user=rng.permutation(users["user"]))
    plain, features = links[["source", "target", "sign"]], ["amount", "shop"]
    return {
        "none": srn.read_network(plain),
        "shuffled": srn.read_network(shuffled_links, link_features=features, user_attributes=shuffled_users),
        "planted link feature": srn.read_network(links, link_features=features),
        "planted attribute": srn.read_network(plain, user_attributes=users),
    }


def build_rated_networks(rng: np.random.Generator) -> dict[str, Network]:
    network = settle(load_network(DataSettings(name="epinions-core")))
    sizes = {"genre": 20, "author": 5000}
    items = {name: rng.integers(size, size=len(network.items)).astype(str) for name, size in sizes.items()}
    attributes = pd.DataFrame(items, network.items.ids).radd("id ")
    return {"epinions-core": network, "noise item attributes": replace(network, item_attributes=attributes)}


def main() -> None:
    rng = np.random.default_rng(0)
    for name, network in (build_networks(rng) | build_rated_networks(rng)).items():
        evaluation = try_signs([split_links(network, SplitSettings(protocol="edge"), seed=0)], SignSettings())
        print(f"{name}: AUC {evaluation.metrics['auc']:.4f}", *evaluation.model.encoder.names, flush=True)


if __name__ == "__main__":
    main()
