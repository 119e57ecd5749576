"""The latency of one query, after the first."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import srn_torch as srn
from scripts.speed.timing import measure_seconds
from srn_torch.data import DataSettings, load_network


def measure_latency(work: str, query: Callable[[Any], Any], network: srn.Network) -> dict[str, str]:
    users = network.users.ids[:: len(network.users) // 200]
    durations = [measure_seconds(lambda: query(user), repeats=1) for user in users]  # noqa: B023
    return {"Call": work, "Median": f"{1000 * np.median(durations):.2f} ms"}


def time_calls() -> Iterator[dict[str, str]]:
    trades, plays, log = (
        load_network(DataSettings(name=name)) for name in ("bitcoin-otc", "lastfm", "epinions-growth")
    )
    signs, ranking = srn.fit(trades, "signs", device="cpu"), srn.fit(plays, "ranking", device="cpu")
    ratings, growth = srn.fit(log, "ratings", device="cpu"), srn.growth.load_preset("epinions-growth")
    yield measure_latency(
        "`predict_signs` on `bitcoin-otc`", lambda user: signs.predict_signs([(user, 1)]), trades
    )
    yield measure_latency("`recommend` on `lastfm`", lambda user: ranking.recommend([user]), plays)
    for method, query in {
        "`recommend` of a rating model": lambda user: ratings.recommend([user]),
        "`forecast_links`": lambda user: growth.forecast_links(log, users=[user]),
        "`forecast_items`": lambda user: growth.forecast_items(log, users=[user]),
    }.items():
        yield measure_latency(f"{method} on `epinions-growth`", query, log)
