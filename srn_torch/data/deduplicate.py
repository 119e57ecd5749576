"""Resolution of several rows for one pair: duplicates, removals and separate labels."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from srn_torch.data.network import Links, Network, Ratings
from srn_torch.errors import UserError

logger = logging.getLogger(__name__)

# (values, their sorted group indices) -> one value per group
Reducer = Callable[[np.ndarray, np.ndarray], np.ndarray]


def settle(network: Network, *, quiet: bool = False) -> Network:
    """Drop self-links, and deduplicate links and ratings by keeping the latest row of each pair.

    Duplicates that no time orders get their majority sign (unknown if even) or their lower median rating,
    so the result does not depend on row order. Duplicate counts are summed.

    Args:
        network: The network to deduplicate.
        quiet: Do not log how many rows were dropped.

    Returns:
        A network sorted by (source, target) and by (user, item); `network` itself if nothing changes.
    """
    original, has_counts = network.coded_links, network.feedback == "counts"
    loops = original.source == original.target
    links = deduplicate_links(original.take(~loops) if loops.any() else original, len(network.users))
    ratings = _deduplicate_ratings(network.coded_ratings, len(network.items), has_counts)
    if links is original and ratings is network.coded_ratings:
        return network
    dropped = {
        "self-links": int(loops.sum()),
        "repeated links": len(original) - int(loops.sum()) - len(links),
        "repeated ratings": len(network.coded_ratings) - len(ratings),
    }
    if any(dropped.values()) and not quiet:
        counts = ", ".join(f"{count:,} {name}" for name, count in dropped.items() if count)
        rule = " Kept the latest row of each pair; among tied times, the majority sign or the lower median."
        rule += " Repeated counts were summed." * (has_counts and bool(dropped["repeated ratings"]))
        logger.info("Dropped %s.%s", counts, rule if "repeated" in counts else "")
    if has_counts and ratings.time is not None and dropped["repeated ratings"]:
        network = replace(network, count_events=network.coded_ratings)
    return replace(network, coded_links=links, coded_ratings=ratings)


def deduplicate_links(links: Links, user_count: int) -> Links:
    keys = encode_pairs(links.source, links.target, user_count)
    if _is_increasing(keys):
        return links
    rows, weight, time = _reduce_latest(keys, links.weight_or_sign, links.time, _reduce_majority)
    features = None if links.features is None else _select_latest_features(links, links.features, user_count)
    return Links.from_weights(links.source[rows], links.target[rows], weight, time, links.time_unit, features)


def encode_pairs(first: np.ndarray, second: np.ndarray, width: int) -> np.ndarray:
    """Return one int64 key per pair of codes, ordered as (first, second). `second` is below `width`."""
    keys = first.astype(np.int64)
    keys *= width
    keys += second
    return keys


def encode_unordered_pairs(links: Links) -> np.ndarray:
    """Return an int64 key per link that is the same for both directions of a pair."""
    low, high = np.minimum(links.source, links.target), np.maximum(links.source, links.target)
    return encode_pairs(low, high, 1 << 31)


def mark_surviving_links(links: Links, is_removal: np.ndarray, undirected: bool) -> np.ndarray:
    """Mark the rows after the last removal of their pair. Equal times keep the order of the rows."""
    # In an undated table of all pairs, one user's 0 does not remove the other's 1.
    by_pair = undirected and links.time is not None
    keys = encode_unordered_pairs(links) if by_pair else encode_pairs(links.source, links.target, 1 << 31)
    pair = np.unique(keys, return_inverse=True)[1]
    rank = np.arange(len(links)) if links.time is None else np.argsort(np.argsort(links.time, kind="stable"))
    last_removal = np.full(len(links), -1)
    np.maximum.at(last_removal, pair[is_removal], rank[is_removal])
    return rank > last_removal[pair]


def apply_labels(links: Links, labels: Links, user_count: int, origin: str) -> Links:
    """Replace the signs of the labelled links, and append the labelled pairs that are not links."""
    known = labels.take(labels.sign != 0)
    labels = deduplicate_links(known, user_count)
    if not len(labels):
        logger.warning("%s contains no known sign.", origin)
        return links
    label_keys, link_keys = (encode_pairs(part.source, part.target, user_count) for part in (labels, links))
    index = np.minimum(np.searchsorted(label_keys, link_keys), len(labels) - 1)
    if not (is_labelled := label_keys[index] == link_keys).any():
        raise UserError(
            f"No pair in {origin} is among the links. Check that both use the same ids and direction."
        )
    weight = np.where(is_labelled, labels.weight_or_sign[index], links.weight_or_sign)
    relabelled = replace(links, sign=np.sign(weight).astype(np.int8), weight=weight.astype(np.float64))
    added = labels.take(~np.isin(label_keys, link_keys[is_labelled]))
    logger.info(
        f"Gave {len(labels):,} links a sign from {origin}, and dropped {len(known) - len(labels):,} repeated "
        f"labels: {np.count_nonzero(links.sign * relabelled.sign < 0):,} had another sign before, and "
        f"{len(added):,} are new."
    )
    return Links.concat([relabelled, added])


def _select_latest_features(links: Links, features: pd.DataFrame, user_count: int) -> pd.DataFrame:
    """Break ties in time by a hash of the features, which depends on neither row order nor signs."""
    keys = encode_pairs(links.source, links.target, user_count)
    hashes = pd.util.hash_pandas_object(features, index=False).to_numpy()
    order = np.lexsort([hashes, keys] if links.time is None else [hashes, links.time, keys])
    return features.iloc[order[np.diff(keys[order], append=-1) != 0]].reset_index(drop=True)


def _deduplicate_ratings(ratings: Ratings, item_count: int, has_counts: bool) -> Ratings:
    keys = encode_pairs(ratings.user, ratings.item, item_count)
    if _is_increasing(keys):
        return ratings
    totals = np.bincount(np.unique(keys, return_inverse=True)[1], ratings.value) if has_counts else None
    rows, value, time = _reduce_latest(keys, ratings.value, ratings.time, _reduce_lower_median)
    value = value if totals is None else totals
    return Ratings(ratings.user[rows], ratings.item[rows], value, time, ratings.time_unit)


def _is_increasing(keys: np.ndarray) -> bool:
    return bool((keys[1:] > keys[:-1]).all())


def _sort_in_place(keys: np.ndarray) -> np.ndarray:
    """Sort `keys`, and return their original indices."""
    index_bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + index_bits > 63:
        order = np.argsort(keys)
        keys[:] = keys[order]
        return order
    # Sorting keys with the index packed into their low bits is several times as fast as argsort.
    order = np.arange(len(keys))
    keys <<= index_bits
    keys |= order
    keys.sort()
    np.bitwise_and(keys, (1 << index_bits) - 1, out=order)
    keys >>= index_bits
    return order


def _reduce_latest(
    keys: np.ndarray, values: np.ndarray, times: np.ndarray | None, reduce: Reducer
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return a row index, the reduced value and the latest time of each distinct key. Overwrites `keys`."""
    order = _sort_in_place(keys)
    is_first = np.concatenate([[True], keys[1:] != keys[:-1]])
    rows = order if is_first.all() else order[is_first]
    value, time = values[rows], None if times is None else times[rows]
    if rows is order:
        return rows, value, time

    is_duplicate = ~is_first
    is_duplicate[:-1] |= ~is_first[1:]
    members, starts = order[is_duplicate], is_first[is_duplicate]
    group, has_duplicates = np.cumsum(starts) - 1, is_duplicate[is_first]
    if times is not None and time is not None:
        time[has_duplicates] = latest = np.fmax.reduceat(times[members], np.flatnonzero(starts))
        may_be_latest = ~(times[members] < latest[group])  # True for NaN too.
        members, group = members[may_be_latest], group[may_be_latest]
    value[has_duplicates] = reduce(values[members], group)
    return rows, value, time


def _reduce_majority(weights: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return the majority sign times the largest absolute weight with that sign."""
    sign = np.sign(np.bincount(group, weights=np.sign(weights)))
    magnitude = np.zeros(len(sign))
    np.maximum.at(magnitude, group, weights * sign[group])
    return sign * magnitude


def _reduce_lower_median(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    sizes = np.bincount(group)
    return values[np.lexsort((values, group))][np.cumsum(sizes) - sizes + (sizes - 1) // 2]
