"""Test splits of ratings: by time, at random, or for simulated cold-start users or items."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srn_torch.data.deduplicate import settle
from srn_torch.data.network import Links, Network, Ratings
from srn_torch.data.splits import (
    RATING_PROTOCOLS,
    count_undated,
    resolve_rating_protocol,
    split_ratings,
    validate_fraction,
)
from srn_torch.errors import UserError

MAX_NEWCOMER_RATINGS = 3


class RatingSplit(NamedTuple):
    train: Network
    test: Ratings
    protocol: str
    all_links: Links | None = None  # The training links plus undated ones, if a time split left any out.


def split_for_test(network: Network, fraction: float | None, seed: int, protocol: str | None) -> RatingSplit:
    """Split by `protocol`. The default is "time" for dated ratings, and "random" otherwise."""
    if protocol == "newcomers":
        return RatingSplit(*split_newcomers(network, fraction, seed), protocol)
    if protocol == "cold_items":
        return RatingSplit(*split_cold_items(network, fraction, seed), protocol)
    if protocol not in (None, *RATING_PROTOCOLS):
        raise UserError(
            f"Unknown split.protocol '{protocol}' for ratings. Use time, random, newcomers or cold_items."
        )
    protocol = resolve_rating_protocol(network, protocol)
    train, test = split_ratings(network, fraction, seed, protocol)
    if protocol == "time" and count_undated(network.coded_links, network.coded_ratings.time_unit):
        links = split_ratings(network, fraction, seed, protocol, keep_undated=True)[0].coded_links
        return RatingSplit(train, test, protocol, links if len(links) > len(train.coded_links) else None)
    return RatingSplit(train, test, protocol)


def split_cold_items(network: Network, fraction: float | None, seed: int) -> tuple[Network, Ratings]:
    """Simulate a cold start for a `fraction` of the rated items: hold out all their ratings."""
    network = settle(network)
    ratings = network.coded_ratings
    rated = np.random.default_rng(seed).permutation(np.unique(ratings.item))
    is_test = np.isin(ratings.item, rated[: int(validate_fraction(fraction) * len(rated))], kind="table")
    return replace(network, coded_ratings=ratings.take(~is_test)), ratings.take(is_test)


def split_newcomers(network: Network, fraction: float | None, seed: int) -> tuple[Network, Ratings]:
    """Simulate a cold start for a `fraction` of the users: keep their links and hold out their ratings.

    Half of these users keep no rating, and half keep from 1 to `MAX_NEWCOMER_RATINGS`.
    """
    network, rng = settle(network), np.random.default_rng(seed)
    ratings, user_count = network.coded_ratings, len(network.users)
    cold = rng.permutation(user_count)[: int(validate_fraction(fraction) * user_count)]
    keep_counts = np.full(user_count, len(ratings))
    keep_counts[cold] = rng.integers(1, MAX_NEWCOMER_RATINGS + 1, len(cold)) * (np.arange(len(cold)) % 2)
    # The ratings are sorted by user, so this ranks them randomly within each user.
    ranks = np.empty(len(ratings), np.int64)
    shuffled = np.lexsort((rng.random(len(ratings)), ratings.user))
    ranks[shuffled] = np.arange(len(ratings)) - np.searchsorted(ratings.user, ratings.user)
    is_test = ranks >= keep_counts[ratings.user]
    return replace(network, coded_ratings=ratings.take(~is_test)), ratings.take(is_test)
