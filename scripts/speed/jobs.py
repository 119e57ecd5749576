"""One task from Python, or its peer, from the files to the answers. Prints the seconds after the imports.

python -m scripts.speed.jobs ratings filmtrust [peer]
"""

import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch  # noqa: F401 (imported before the clock starts, as a peer is)

import srn_torch as srn
from srn_torch import data, growth
from srn_torch.data.queries import read_pairs

Job = Callable[[srn.Network], object]


def run_signs(network: srn.Network) -> pd.DataFrame:
    return srn.fit(network, "signs", device="cpu").predict_signs(network.links)


def run_ratings(network: srn.Network) -> pd.DataFrame:
    return srn.fit(network, "ratings", device="cpu").predict_ratings(network.ratings)


def run_ranking(network: srn.Network) -> pd.DataFrame:
    return srn.fit(network, "ranking", device="cpu").recommend()


def fit_growth(network: srn.Network) -> pd.DataFrame:
    return srn.fit(network, "growth", device="cpu").summary()


def run_compare(network: srn.Network) -> growth.Comparison:
    study = growth.study_growth(network, tie_orders=False)
    return growth.compare_models(study.log, study.models)


def run_forecast(network: srn.Network) -> pd.DataFrame:
    return srn.fit(network, "growth", "extended", device="cpu").forecast_links(network)


def build_peer_job(task: str) -> Job:
    """Like our defaults, the peers for ratings and ranking choose their settings on validation data."""
    if task == "signs":
        from scripts.results import peers_signs

        return lambda network: peers_signs.fit_and_predict(
            data.LinkSplit(network, network.coded_links, "edge")
        )

    from scripts.results import peers_ratings as peers

    def run_tuned(network: srn.Network) -> object:
        network = data.settle(network)
        if task == "ratings":
            return peers.evaluate_cornac(
                network, network.coded_ratings, **peers.tune_peer(task, "cornac MF", network)
            )
        model = peers.fit_implicit(network, **peers.tune_peer(task, "implicit ALS", network))
        return model.recommend(np.arange(len(network.users)), peers.build_confidences(network, 1), N=10)

    return run_tuned


JOBS: dict[str, Job] = {
    "signs": run_signs,
    "ratings": run_ratings,
    "ranking": run_ranking,
    "growth": fit_growth,
    "compare": run_compare,
    "forecast": run_forecast,
}


def main(task: str, subject: str, peer: str = "") -> None:
    """`subject` is a named set; for generate a number of actions, and for predict a run's directory."""
    logging.disable(logging.WARNING)
    job = build_peer_job(task) if peer else JOBS.get(task)
    started = time.perf_counter()
    if job is not None:
        job(data.load_network(data.DataSettings(name=subject)))
    elif task == "generate":
        growth.load_preset("epinions-growth").sample(int(subject))
    else:
        srn.load(Path(subject) / "model.pt").predict_signs(read_pairs(Path(subject) / "signs.csv"))
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
