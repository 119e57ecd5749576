"""BRI's speed beside cornac and implicit, in one process with equal threads. Needs `make peers`.

    python -m scripts.speed factors

Each side starts from ratings in memory, with settings that are already chosen. A peer's own data structure is
built outside its time, and srn_torch's sorting of the pairs is inside ours, except in the single pass.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from scripts.results import peers_ratings as peers
from scripts.speed.timing import Row, measure_seconds
from srn_torch import bri, synthetic_network
from srn_torch.data import DataSettings, Network, Ratings, load_network, settle, split_ratings
from srn_torch.evaluation.recommend.compare import compute_ranking_metrics, compute_rating_metrics
from srn_torch.models.recommend.ranking.fit import fit_ranking
from srn_torch.models.recommend.rating.fit import fit_ratings
from srn_torch.models.recommend.trainer import disable_links

# As `peers_ratings.py` chooses them on validation data.
TUNED_CORNAC: dict[str, dict[str, Any]] = {
    "ciao": {"max_iter": 20, "lambda_reg": 0.1, "learning_rate": 0.01, "k": 10},
    "epinions-large": {"max_iter": 20, "lambda_reg": 0.1, "learning_rate": 0.01, "k": 10},
}
TUNED_IMPLICIT: dict[str, Any] = {"shrinkage": 20, "alpha": 6, "factors": 128}


def time_one_pass(k: int = 64) -> list[Row]:
    """The loss and all its gradients, against an epoch of cornac's MF, on over 2M synthetic ratings."""
    network = settle(synthetic_network(50_000, items=20_000, links=0, ratings=2_100_000))
    ratings, shape = network.coded_ratings, (len(network.users), len(network.items))
    module = bri.BRI(*shape, k, p=1.0, rating_offsets=True)
    pairs, values = bri.Pairs(ratings.user, ratings.item, shape), torch.tensor(ratings.value).float()
    user, item = pairs.rows.long(), pairs.columns.long()

    def time_pass(scores: Callable[[], torch.Tensor]) -> float:
        return measure_seconds(lambda: (module.zero_grad(), bri.squared_loss(scores(), values).backward()))

    ours = time_pass(lambda: module.rate(pairs))
    plain = time_pass(lambda: (module.user_factors[user] * module.item_factors[item]).sum(1))
    # The difference leaves out cornac's set-up.
    one, six = (measure_seconds(lambda n=n: peers.fit_cornac(network, k=k, max_iter=n)) for n in (1, 6))
    work = f"One pass over {len(ratings):,} ratings, k = {k}"
    return [
        Row(work, ours, "cornac MF", (six - one) / 5),
        Row(work, ours, "plain gather autograd", plain),
    ]


def time_to_rmse(name: str) -> list[Row]:
    train, test = _load_split(name)
    goal = peers.evaluate_cornac(train, test, **TUNED_CORNAC[name])["rmse"]
    theirs = measure_seconds(lambda: peers.fit_cornac(train, **TUNED_CORNAC[name]))
    chosen = fit_ratings(train, disable_links(bri.RatingSettings()), protocol="random").settings
    ours = _time_to_reach(
        fit_ratings,
        train,
        _list_cheap_settings(chosen, 1),
        lambda model: compute_rating_metrics(model, test)["rmse"] <= goal,
    )
    return [Row(f"Reach cornac's test RMSE of {goal:.4f} on {name}", ours, "cornac MF", theirs)]


def time_to_ndcg(name: str = "lastfm") -> list[Row]:
    """And the time for everyone's top 10, with as many dimensions as the peer has."""
    train, test = _load_split(name)
    peer = peers.fit_implicit(train, **TUNED_IMPLICIT)
    goal = peers.compute_implicit_metrics(peer, train, test)["ndcg@10"]
    theirs = measure_seconds(lambda: peers.fit_implicit(train, **TUNED_IMPLICIT))
    model = fit_ranking(train, bri.RankingSettings("bri", TUNED_IMPLICIT["factors"], link_weight=0.0))
    ours = _time_to_reach(
        fit_ranking,
        train,
        _list_cheap_settings(model.settings, 32),
        lambda model: compute_ranking_metrics(model, test)["ndcg@10"] >= goal,
    )
    users, liked = np.arange(len(train.users)), peers.build_confidences(train, 1)
    with threadpool_limits(1, "blas"):
        one_blas_thread = measure_seconds(lambda: peer.recommend(users, liked, N=10))
    listing = min(one_blas_thread, measure_seconds(lambda: peer.recommend(users, liked, N=10)))
    return [
        Row(f"Reach implicit's nDCG@10 of {goal:.4f} on {name}", ours, "implicit ALS", theirs),
        Row(
            f"Top 10 for all users of {name}, `model=bri`",
            measure_seconds(model.recommend),
            "implicit ALS",
            listing,
        ),
    ]


def run_benchmarks() -> list[Row]:
    ratings = [*time_to_rmse("ciao"), *time_to_rmse("epinions-large")]
    return [*time_one_pass(), *ratings, *time_to_ndcg()]


def _load_split(name: str) -> tuple[Network, Ratings]:
    return split_ratings(load_network(DataSettings(name=name)), None, seed=0)


def _list_cheap_settings(chosen: bri.BRISettings, min_dimensions: int) -> Iterator[bri.BRISettings]:
    """Fits that need no search, from the cheapest."""
    sizes = {min_dimensions, 2 * min_dimensions, chosen.dimensions}
    efforts = [(k, steps) for k in sizes for steps in (0, 2, 4, 6, 8, 10, 12, 16, 24)]
    for k, steps in sorted(efforts, key=lambda effort: effort[0] * (effort[1] + 2)):
        yield replace(disable_links(chosen), dimensions=k, steps=steps)


def _time_to_reach(
    fit: Callable[..., bri.BRIModel],
    train: Network,
    efforts: Iterator[bri.BRISettings],
    reached: Callable[[bri.BRIModel], bool],
) -> float:
    """A whole fit, with the least effort that reaches the goal."""
    enough = next((settings for settings in efforts if reached(fit(train, settings))), None)
    return np.nan if enough is None else measure_seconds(lambda: fit(train, enough))
