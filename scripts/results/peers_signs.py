"""Signed GNNs on the splits that srn_torch is scored on. Needs the `peers` extra.

    python -m scripts.results.peers_signs bitcoin-otc --protocol edge

Each peer's width, learning rate, epochs and threshold are chosen on a validation split of the first seed's
training links. Signs are read from the embeddings by logistic regression, as in both peers' papers.
"""

import argparse
from collections.abc import Callable, Iterator
from itertools import islice, product

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch_geometric import seed_everything
from torch_geometric.nn import SignedGCN
from torch_geometric_signed_directed.nn.signed import SDGNN

from srn_torch import metrics
from srn_torch.data import Links, LinkSplit, load_network, split_links
from srn_torch.data.settings import DataSettings, SplitSettings
from srn_torch.models.signs.calibration import find_best_threshold

# From the labelled links, the number of users and a width: the module, its loss, and its embeddings.
PeerModel = tuple[torch.nn.Module, Callable[[], torch.Tensor], Callable[[], torch.Tensor]]
Peer = Callable[[Links, int, int], PeerModel]

VALIDATION_INTERVAL = 25


def build_sdgnn(links: Links, users: int, width: int) -> PeerModel:
    module = SDGNN(
        users, torch.tensor(np.column_stack([links.source, links.target, links.sign])).long(), width, width
    )
    return module, module.loss, module


def build_signed_gcn(links: Links, users: int, width: int) -> PeerModel:
    edge_index = torch.tensor(np.array([links.source, links.target])).long()
    signed = edge_index[:, links.sign > 0], edge_index[:, links.sign < 0]
    module = SignedGCN(width, width, num_layers=2)
    features = module.create_spectral_features(*signed, num_nodes=users)
    return module, lambda: module.loss(module(features, *signed), *signed), lambda: module(features, *signed)


PEERS: dict[str, Peer] = {"SDGNN": build_sdgnn, "SignedGCN": build_signed_gcn}


def iter_epochs(
    peer: Peer, split: LinkSplit, width: int, learning_rate: float, seed: int
) -> Iterator[Callable[[], np.ndarray]]:
    """After each epoch, yield a function that predicts the probability that each test link is positive."""
    seed_everything(seed)
    links = split.train.coded_links
    links = links.take(links.sign != 0)
    module, loss, embed = peer(links, len(split.train.users), width)
    optimizer = torch.optim.Adam(module.parameters(), lr=learning_rate, weight_decay=1e-5)

    def predict() -> np.ndarray:
        with torch.no_grad():
            table = embed().numpy()
        train, test = (np.hstack([table[part.source], table[part.target]]) for part in (links, split.test))
        return LogisticRegression(max_iter=1000).fit(train, links.sign).predict_proba(test)[:, 1]

    while True:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        yield predict


def fit_and_predict(
    split: LinkSplit,
    peer: Peer = build_sdgnn,
    width: int = 20,
    learning_rate: float = 0.01,
    epochs: int = 100,
    seed: int = 0,
) -> np.ndarray:
    """Predict the probability that each test link is positive. The defaults are SDGNN's, for 100 epochs."""
    return next(islice(iter_epochs(peer, split, width, learning_rate, seed), epochs - 1, None))()


def search_hyperparameters(
    peer: Peer, split: LinkSplit, widths: list[int], learning_rates: list[float], max_epochs: int
) -> tuple[dict, float]:
    """Return the settings with the best validation AUC, and their threshold. The test links are not read."""
    validation_split = split_links(split.train, SplitSettings(test=0.1, protocol=split.protocol), seed=0)
    results = []
    for width, learning_rate in product(widths, learning_rates):
        for epochs, predict in enumerate(
            islice(iter_epochs(peer, validation_split, width, learning_rate, seed=0), max_epochs), 1
        ):
            if epochs % VALIDATION_INTERVAL == 0:
                results.append(
                    ({"width": width, "learning_rate": learning_rate, "epochs": epochs}, predict())
                )
    for settings, score in results:
        print(settings, f"validation AUC {metrics.auc(validation_split.test.sign, score):.4f}", flush=True)
    settings, score = max(results, key=lambda each: metrics.auc(validation_split.test.sign, each[1]))
    return settings, find_best_threshold(validation_split.test.sign, score, "macro_f1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a named data set")
    parser.add_argument("--protocol", choices=["edge", "pair"], default="edge")
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--widths", nargs="+", type=int, default=[20, 64])
    parser.add_argument("--rates", nargs="+", type=float, default=[0.003, 0.01])
    parser.add_argument(
        "--epochs", type=int, default=150, help=f"at most; a multiple of {VALIDATION_INTERVAL}"
    )
    options = parser.parse_args()
    network = load_network(DataSettings(name=options.data))
    splits = [
        split_links(network, SplitSettings(protocol=options.protocol), seed) for seed in range(options.seeds)
    ]
    for name in options.peers:
        settings, threshold = search_hyperparameters(
            PEERS[name], splits[0], options.widths, options.rates, options.epochs
        )
        results = []
        for seed, split in enumerate(splits):
            score = fit_and_predict(split, PEERS[name], seed=seed, **settings)
            results.append(
                metrics.compute_sign_point_metrics(split.test.sign, score, score, score > threshold)
            )
        print(name, settings, pd.DataFrame(results).agg(["mean", "std"]).round(4), sep="\n", flush=True)


if __name__ == "__main__":
    main()
