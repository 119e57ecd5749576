"""The default ranking's fit and lists on published splits, beside one fit of implicit ALS (128 factors)."""

from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

import srn_torch as srn
from scripts.results import peers_ratings as peers
from scripts.results.rankings import load_published_split
from scripts.speed.factors import TUNED_IMPLICIT
from scripts.speed.timing import Row, measure_seconds

K = 20


def run_benchmarks() -> Iterator[Row]:
    srn.fit(srn.synthetic_network(), "ranking", device="cpu").recommend()  # Loads the compiled kernels.
    for name in ("gowalla", "yelp", "douban-book"):
        yield from _time_data_set(name)


def _time_data_set(name: str) -> Iterator[Row]:
    train, models = load_published_split(name)[0], []
    ours = measure_seconds(lambda: models.append(srn.fit(train, "ranking", device="cpu")), 1)
    theirs = measure_seconds(lambda: models.append(peers.fit_implicit(train, **TUNED_IMPLICIT)), 1)
    yield Row(f"Default task=ranking fit on {name}", ours, "one fit of implicit ALS", theirs)

    (model, peer), users, likes = models, np.arange(len(train.users)), peers.build_confidences(train, 1)
    # implicit's lists are faster with or without BLAS threads, depending on the machine.
    with threadpool_limits(1, "blas"):
        theirs = measure_seconds(lambda: peer.recommend(users, likes, N=K), 1)
    theirs = min(theirs, measure_seconds(lambda: peer.recommend(users, likes, N=K), 1))
    ours = measure_seconds(lambda: model.recommend(k=K), 2)
    yield Row(f"Top {K} for all users of {name}, with reasons", ours, "implicit ALS", theirs)
