"""Reverse links: looking them up, adding them, and detecting symmetric networks."""

from dataclasses import replace

import numpy as np

from srn_torch.data.deduplicate import deduplicate_links, encode_pairs, encode_unordered_pairs, settle
from srn_torch.data.network import Links, Network, Ratings

# In real networks of directed opinions, far fewer signs than this are repeated by the reverse link.
MIN_MIRRORED_FRACTION = 0.9


def lookup_reverse_signs(network: Network, links: Links) -> np.ndarray:
    """Return the sign of each link's reverse in the deduplicated `network`, or 0."""
    return _lookup_reverse_signs(network.coded_links, links, len(network.users))


def is_mirrored(network: Network) -> bool:
    """Test whether the deduplicated `network` lists nearly every sign in both directions."""
    if network.undirected:
        return True
    labelled = np.flatnonzero(network.coded_links.sign)
    sample = network.coded_links.take(labelled[:: 1 + len(labelled) // 20_000])
    is_repeated = lookup_reverse_signs(network, sample) == sample.sign
    return len(sample) > 0 and bool(is_repeated.mean() >= MIN_MIRRORED_FRACTION)


def is_mirrored_log(network: Network) -> bool:
    """Apply `is_mirrored` to a `network` that is not deduplicated."""
    return is_mirrored(settle(replace(network, coded_ratings=Ratings.empty()), quiet=True))


def mark_mirrored_rows(links: Links) -> np.ndarray:
    """Mark the later of the n-th link from u to v and the n-th link from v to u, for every n, u and v."""
    assert links.time is not None
    pair, ascending = encode_unordered_pairs(links), links.source < links.target
    order = np.lexsort((links.time, ascending, pair))
    starts = np.append(True, (np.diff(pair[order]) != 0) | np.diff(ascending[order]))
    occurrence, indices = np.empty(len(links), np.int64), np.arange(len(links))
    occurrence[order] = indices - np.maximum.accumulate(indices * starts)
    order, is_later = np.lexsort((~ascending, links.time, occurrence, pair)), np.zeros(len(links), bool)
    is_later[order[1:]] = (np.diff(pair[order]) == 0) & (np.diff(occurrence[order]) == 0)
    return is_later


def is_symmetric(links: Links, user_count: int) -> bool:
    """Test whether every link has a reverse with the same sign and time."""
    sends, receives = (np.bincount(ends, minlength=user_count) > 0 for ends in (links.source, links.target))
    if not np.array_equal(sends, receives) or np.array_equal(links.source, links.target):
        return False
    for row in np.linspace(0, len(links) - 1, 3, dtype=int):  # Most tables fail here, before the sort.
        if not (links.target[links.source == links.target[row]] == links.source[row]).any():
            return False
    _, forward, backward = _count_directions(links)
    return bool(((forward > 0) == (backward > 0)).all())


def has_opposite_signs(links: Links, user_count: int) -> bool:
    """Test whether any pair has opposite signs in its two directions."""
    links = deduplicate_links(links, user_count)
    return bool((_lookup_reverse_signs(links, links, user_count) * links.sign < 0).any())


def symmetrize_links(links: Links) -> Links:
    """Add reverse links until both directions of each pair have the same rows."""
    rows, forward, backward = _count_directions(links)
    added = links.take(np.repeat(rows, np.abs(forward - backward)))
    low, high = np.minimum(added.source, added.target), np.maximum(added.source, added.target)
    descending = np.repeat(forward > backward, np.abs(forward - backward))
    source, target = np.where(descending, high, low), np.where(descending, low, high)
    return Links.concat([links, replace(added, source=source, target=target)])


def add_reverse_links(links: Links, mask: np.ndarray) -> Links:
    """Append the reverse of each link in `mask`."""
    selected = links.take(mask & (links.source != links.target))
    return Links.concat([links, replace(selected, source=selected.target, target=selected.source)])


def _lookup_reverse_signs(known: Links, queries: Links, user_count: int) -> np.ndarray:
    if not len(known):
        return np.zeros(len(queries), np.int8)
    keys = encode_pairs(known.source, known.target, user_count)
    reverse_keys = encode_pairs(queries.target, queries.source, user_count)
    index = np.searchsorted(keys, reverse_keys).clip(max=len(keys) - 1)
    return known.sign[index] * (keys[index] == reverse_keys)


def _count_directions(links: Links) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each distinct (unordered pair, sign, time), a row index and its count in each direction."""
    keys = [encode_unordered_pairs(links), links.sign]
    if links.time is not None:
        keys.append(np.nan_to_num(links.time, nan=np.inf))
    order = np.lexsort(keys if links.weight is None else [links.weight, *keys])
    starts = np.ones(len(order), bool)
    starts[1:] = np.any([key[order[1:]] != key[order[:-1]] for key in keys], axis=0)
    group, rows = np.cumsum(starts) - 1, order[starts]
    forward = np.bincount(group[(links.source <= links.target)[order]], minlength=len(rows))
    backward = np.bincount(group[(links.source >= links.target)[order]], minlength=len(rows))
    return rows, forward, backward
