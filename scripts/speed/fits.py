"""Whole default fits, beside cornac and implicit with their hyperparameter searches."""

from collections.abc import Iterator

import srn_torch as srn
from scripts.results import peers_ratings as peers
from scripts.results.rankings import load_published_split
from scripts.speed.timing import Row, measure_seconds
from srn_torch.data import DataSettings, load_network, settle

PUBLISHED = ("douban-book", "yelp")


def _time_rating_fit(name: str) -> Row:
    """From ratings in memory to a model, with each side's search."""
    network = settle(load_network(DataSettings(name=name)))
    repeats = 3 if len(network.coded_ratings) < 100_000 else 1
    ours = measure_seconds(lambda: srn.fit(network, "ratings", device="cpu"), repeats)
    theirs = measure_seconds(
        lambda: peers.fit_cornac(network, **peers.tune_peer("ratings", "cornac MF", network)), repeats
    )
    return Row(f"Default task=ratings fit on {name}", ours, "cornac MF with its search", theirs)


def time_ranking_fits() -> Iterator[Row]:
    """From likes in memory to a model, beside implicit with its search."""
    for name in ("filmtrust", "ciao-small", "lastfm", "epinions-core", "epinions-growth", "ciao", *PUBLISHED):
        yield _time_ranking_fit(name)


def _time_ranking_fit(name: str) -> Row:
    network = (
        load_published_split(name)[0] if name in PUBLISHED else settle(load_network(DataSettings(name=name)))
    )
    ours = measure_seconds(lambda: srn.fit(network, "ranking", device="cpu"), 2)
    theirs = measure_seconds(
        lambda: peers.fit_implicit(network, **peers.tune_peer("ranking", "implicit ALS", network)), 1
    )
    return Row(f"Default task=ranking fit on {name}", ours, "implicit ALS with its search", theirs)


def time_rating_fits() -> Iterator[Row]:
    for name in ("filmtrust", "ciao-small", "epinions-growth", "epinions-core", "ciao", "epinions-large"):
        yield _time_rating_fit(name)
