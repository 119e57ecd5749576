"""Random and temporal train/test splits. Every part keeps the network's vocabularies."""

from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np
import pandas as pd

from srn_torch.data.deduplicate import encode_pairs, encode_unordered_pairs, settle
from srn_torch.data.network import Links, Network, Ratings, TimeUnit, get_times
from srn_torch.data.reciprocity import is_mirrored, is_mirrored_log, mark_mirrored_rows
from srn_torch.data.settings import TEST_FRACTION, SplitSettings
from srn_torch.errors import UserError, format_setting

LINK_PROTOCOLS = ("time", "edge", "pair", "natural", "balanced")
RATING_PROTOCOLS = ("time", "random")
THRESHOLD_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class LinkSplit:
    """The result of `split_links`.

    Attributes:
        train: The training network, in which hidden signs are 0.
        test: The test links, each with a sign.
        protocol: The protocol that was used.
        threshold: Under "balanced" without labels, the links reserved to set the decision threshold.
        full_network: Under "time", all rows, from which the model is updated during the test.
        cutoff: Under "time", the first test time.
    """

    train: Network
    test: Links
    protocol: str
    threshold: Links | None = None
    full_network: Network | None = None
    cutoff: float = np.inf


def split_links(network: Network, settings: SplitSettings, seed: int) -> LinkSplit:
    """Hold out signed links for testing.

    A network whose signs are mirrored by their reverse links is split by pair, and a label count then counts
    pairs. For a fixed seed, smaller label sets are subsets of larger ones, and the test set does not depend
    on `settings.labels`, except under "balanced".

    Args:
        network: The network to split.
        settings: The protocol, the test fraction and the number of labels.
        seed: The random seed.

    Returns:
        The training network and the test links. Under "time", training has only rows dated before the cutoff.

    Raises:
        UserError: A setting is invalid, or the protocol needs times or signs that the links lack.
    """
    if is_time_split(network, settings):
        return _split_by_time(network, settings)
    network = settle(network)
    links, mirrored = network.coded_links, is_mirrored(network)
    protocol = settings.protocol or ("edge" if links.sign.all() else "natural")
    protocol = "pair" if protocol == "edge" and mirrored else protocol
    fraction, rng = validate_fraction(settings.test), np.random.default_rng(seed)
    if protocol == "balanced":
        labels = 1.0 - fraction if settings.labels is None else settings.labels
        return _split_balanced(network, labels, mirrored, rng)

    is_signed = links.sign != 0
    rank, group_count = _rank_randomly(links, mirrored or protocol == "pair", rng, is_signed)
    is_test = rank < _count_held_out(fraction, group_count)
    rank, group_count = _rank_randomly(links, mirrored, rng, is_signed & ~is_test)
    train = replace(links, sign=links.sign * (rank < _count_labels(settings.labels, group_count)))
    if protocol != "natural":
        train = train.take(~is_test)
    return LinkSplit(replace(network, coded_links=train), links.take(is_test & is_signed), protocol)


def split_ratings(
    network: Network,
    fraction: float | None,
    seed: int,
    protocol: str | None = "random",
    *,
    keep_undated: bool = False,
) -> tuple[Network, Ratings]:
    """Hold out ratings for testing.

    Args:
        network: The network to split.
        fraction: The fraction of the ratings to hold out; 0.2 if None.
        seed: The random seed.
        protocol: "random", "time", or None for "time" if every rating is dated. Under "time", training has
            only the ratings and links dated before the cutoff, and the test has only pairs that are new.
        keep_undated: Under "time", keep links without a comparable time in training. They may leak the test.

    Returns:
        The training network and the test ratings, both deduplicated.

    Raises:
        UserError: `fraction` or `protocol` is invalid, or "time" needs times that the ratings lack.
    """
    fraction = validate_fraction(fraction)
    if resolve_rating_protocol(network, protocol) == "time":
        ratings = network.coded_ratings
        assert ratings.time is not None
        cutoff = find_time_cutoff(ratings.time, fraction)
        train = settle(select_before(network, cutoff, ratings.time_unit, keep_undated), quiet=True)
        later = replace(
            network, coded_links=Links.empty(), coded_ratings=ratings.take(ratings.time >= cutoff)
        )
        test = settle(later, quiet=True).coded_ratings
        test_keys, train_keys = (
            encode_pairs(part.user, part.item, len(network.items)) for part in (test, train.coded_ratings)
        )
        return train, test.take(~np.isin(test_keys, train_keys, assume_unique=True))
    network = settle(network)
    ratings = network.coded_ratings
    is_test = _sample_mask(len(ratings), _count_held_out(fraction, len(ratings)), np.random.default_rng(seed))
    return replace(network, coded_ratings=ratings.take(~is_test)), ratings.take(is_test)


def sample_non_links(network: Network, count: int, seed: int) -> Links:
    """Sample pairs of different users that have no link, without replacement.

    Args:
        network: The network whose links are excluded.
        count: The number of pairs. All unlinked pairs are returned if there are fewer.
        seed: The random seed.

    Returns:
        The pairs as sorted, unsigned links.
    """
    links, user_count = network.coded_links, len(network.users)
    loops = np.arange(user_count, dtype=np.int64) * (user_count + 1)
    excluded = np.union1d(encode_pairs(links.source, links.target, user_count), loops)
    free_count, rng = user_count**2 - len(excluded), np.random.default_rng(seed)
    ranks = np.sort(rng.choice(free_count, min(count, free_count), replace=False, shuffle=False))
    # The k-th free key is k plus the number of excluded keys below it, so no sample is rejected.
    keys = ranks + np.searchsorted(excluded - np.arange(len(excluded)), ranks, side="right")
    source, target = np.divmod(keys, max(user_count, 1))
    return Links(source.astype(np.int32), target.astype(np.int32), np.zeros(len(keys), np.int8))


def is_time_split(network: Network, settings: SplitSettings) -> bool:
    """Test whether the protocol is "time": by default, if all links are dated and signed, with both signs."""
    _validate_protocol(settings.protocol, LINK_PROTOCOLS)
    if settings.protocol is not None or settings.labels is not None:
        return settings.protocol == "time"
    links = _drop_self_links(network.coded_links)
    return is_dated(links) and bool(links.sign.all() and links.sign.min() < links.sign.max())


def resolve_rating_protocol(network: Network, protocol: str | None) -> str:
    """Validate `protocol`. None resolves to "time" if every rating is dated, and to "random" otherwise."""
    _validate_protocol(protocol, RATING_PROTOCOLS)
    dated = is_dated(network.coded_ratings)
    if protocol == "time" and not dated:
        raise _build_undated_error("rating", "random")
    return protocol or ("time" if dated else "random")


def require_times(links: Links) -> np.ndarray:
    """Return `links.time`, or raise `UserError` if any time is missing."""
    if links.time is None or np.isnan(links.time).any():
        raise _build_undated_error("link", "edge")
    return links.time


def is_dated(rows: Links | Ratings) -> bool:
    """Test whether every row has a time, with three distinct ones: for history, training and testing."""
    if rows.time is None or not len(rows) or np.isnan(rows.time).any():
        return False
    return bool(((rows.time.min() < rows.time) & (rows.time < rows.time.max())).any())


def count_undated(rows: Links | Ratings, time_unit: TimeUnit) -> int:
    """Count the rows without a time in `time_unit`, which `select_before` drops."""
    return int(np.isnan(get_times(rows, time_unit)).sum())


def find_time_cutoff(times: np.ndarray, fraction: float) -> float:
    """Return the first time of about the last `fraction` of `times`, with equal times on one side.

    Both sides are non-empty. The cutoff is infinite if `fraction` is 0 or all times are equal.
    """
    distinct, counts = np.unique(times, return_counts=True)
    if not fraction or len(distinct) < 2:
        return np.inf
    later_counts = len(times) - counts.cumsum()[:-1]
    return float(distinct[1 + np.abs(later_counts - fraction * len(times)).argmin()])


def select_before(
    network: Network, cutoff: float, time_unit: TimeUnit, keep_undated: bool = False
) -> Network:
    """Keep the links and ratings that are known to precede `cutoff`.

    A row without a time in `time_unit` may be later, so it stays only with `keep_undated` or an infinite
    `cutoff`, which holds nothing out.
    """

    def select[Rows: (Links, Ratings)](rows: Rows) -> Rows:
        times = get_times(rows, time_unit)
        return rows.take(~(times >= cutoff) if keep_undated or cutoff == np.inf else times < cutoff)

    return replace(
        network, coded_links=select(network.coded_links), coded_ratings=select(network.coded_ratings)
    )


def select_test_rows(links: Links, cutoff: float, mirrored: bool) -> np.ndarray:
    """Return the indices of the signed links from `cutoff` on, without those that their reverse reveals."""
    is_test = (require_times(links) >= cutoff) & (links.sign != 0)
    return np.flatnonzero(is_test & ~mark_mirrored_rows(links) if mirrored else is_test)


def sample_holdout_mask(links: Links, fraction: float, seed: int, *, by_pair: bool = True) -> np.ndarray:
    """Mark a random `fraction` of `links`. With `by_pair`, both directions of a pair are on one side."""
    rank, group_count = _rank_randomly(links, by_pair, np.random.default_rng(seed))
    return rank < _count_held_out(fraction, group_count)


def assign_folds(links: Links, fold_count: int, seed: int, *, by_pair: bool = True) -> np.ndarray:
    """Return a fold index per link. With `by_pair`, both directions of a pair share a fold."""
    return _rank_randomly(links, by_pair, np.random.default_rng(seed))[0] % fold_count


def index_unordered_pairs(links: Links) -> np.ndarray:
    """Return a dense index per link that is the same for all links between the same two users."""
    return np.unique(encode_unordered_pairs(links), return_inverse=True)[1]


def validate_fraction(fraction: float | None) -> float:
    """Return the test fraction, which is `TEST_FRACTION` if `fraction` is None."""
    fraction = TEST_FRACTION if fraction is None else fraction
    if not 0 <= fraction < 1:
        key = format_setting("split.test")
        raise UserError(f"{key}={fraction} is not a fraction. Give a number in [0, 1), such as 0.2.")
    return fraction


def _split_by_time(network: Network, settings: SplitSettings) -> LinkSplit:
    """Split without deduplication: each row of a pair is a separate event, unless it is an exact copy."""
    links = _drop_self_links(network.coded_links)
    if not is_dated(links):
        raise _build_undated_error("link", "edge")
    if settings.labels is not None:
        protocol, labels = format_setting("split.protocol"), format_setting("split.labels")
        raise UserError(f"{protocol}=time trains on every earlier sign. Leave out {labels}.")
    cutoff = find_time_cutoff(require_times(links), validate_fraction(settings.test))
    test = links.take(select_test_rows(links, cutoff, is_mirrored_log(network)))
    is_copy = pd.MultiIndex.from_arrays(
        [test.source, test.target, test.weight_or_sign, test.time]
    ).duplicated()
    train = select_before(network, cutoff, links.time_unit)
    return LinkSplit(train, test.take(~is_copy), "time", full_network=network, cutoff=cutoff)


def _split_balanced(network: Network, labels: float, mirrored: bool, rng: np.random.Generator) -> LinkSplit:
    links = network.coded_links
    negative_rank, negative_count = _rank_randomly(links, mirrored, rng, links.sign < 0)
    positive_rank, positive_count = _rank_randomly(links, mirrored, rng, links.sign > 0)
    if not (class_size := min(negative_count, positive_count)):
        key = format_setting("split.protocol")
        raise UserError(f"{key}=balanced needs both positive and negative signs. Use natural.")
    links = links.take((negative_rank < class_size) | (positive_rank < class_size))
    rank, total = _rank_randomly(links, mirrored, rng)
    label_count = _count_labels(labels, total)
    if label_count == total and labels != 1.0:
        key = format_setting("split.labels")
        raise UserError(f"{key}={labels} leaves none of the {total:,} balanced links to test. Lower it.")
    reserved = 0 if label_count else _count_held_out(THRESHOLD_FRACTION, total)
    return LinkSplit(
        train=replace(network, coded_links=replace(links, sign=links.sign * (rank < label_count))),
        test=links.take(rank >= label_count + reserved),
        protocol="balanced",
        threshold=links.take(rank < reserved) if reserved else None,
    )


def _drop_self_links(links: Links) -> Links:
    return links.take(links.source != links.target)


def _validate_protocol(protocol: str | None, choices: tuple[str, ...]) -> None:
    if protocol not in (None, *choices):
        key = format_setting("split.protocol")
        raise UserError(f"Unknown {key} '{protocol}'. Use one of: {', '.join(choices)}.")


def _build_undated_error(row_name: str, alternative: str) -> UserError:
    key = format_setting("split.protocol")
    return UserError(
        f"{key}=time needs a time for every {row_name}, and at least three distinct times. "
        f"Add the times, or use {key}={alternative}."
    )


def _rank_randomly(
    links: Links, by_pair: bool, rng: np.random.Generator, eligible: np.ndarray | slice = np.s_[:]
) -> tuple[np.ndarray, int]:
    """Shuffle the groups (pairs, or single links) that have an `eligible` link.

    Returns the rank of each link's group, and the number of shuffled groups. Other groups rank last.
    """
    groups = index_unordered_pairs(links) if by_pair else np.arange(len(links))
    is_shuffled = np.zeros(len(groups), bool)
    is_shuffled[groups[eligible]] = True
    group_count = int(is_shuffled.sum())
    rank = np.full(len(groups), group_count)
    rank[is_shuffled] = rng.permutation(group_count)
    return rank[groups], group_count


def _sample_mask(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Mark exactly `count` of `size` by Bernoulli draws and a correction, which is faster than a shuffle."""
    mask = rng.random(size, dtype=np.float32) < count / max(size, 1)
    if excess := np.count_nonzero(mask) - count:
        candidates = np.flatnonzero(mask if excess > 0 else ~mask)
        mask[rng.choice(candidates, abs(excess), replace=False)] = excess < 0
    return mask


def _count_held_out(fraction: float, total: int) -> int:
    """Round `fraction * total` so that both sides are non-empty where possible."""
    return min(max(round(fraction * total), 1), total - 1) if fraction and total else 0


def _count_labels(labels: object, available: int) -> int:
    if labels is None:
        return available
    if isinstance(labels, Integral) and not isinstance(labels, bool) and int(labels) >= 0:
        return min(int(labels), available)
    if isinstance(labels, Real) and 0 <= float(labels) <= 1:
        return round(float(labels) * available)
    key = format_setting("split.labels")
    raise UserError(f"{key}={labels} is neither a fraction (such as 0.1) nor a count (such as 200).")
