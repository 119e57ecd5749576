"""A model's history: the deduplicated links and ratings that it stores, as a `Network`."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd

from srn_torch.checkpoint.schema import (
    State,
    read_array,
    read_choice,
    read_indices,
    require_sorted,
    require_state,
    to_tensor,
)
from srn_torch.data.deduplicate import encode_pairs
from srn_torch.data.network import Feedback, Links, Network, Ratings, TimeUnit
from srn_torch.data.removal import Removal, contains_pairs
from srn_torch.data.vocabulary import Vocabulary

_KEY_WIDTH = 1 << 31  # Above every code, so keys stay valid when a vocabulary grows.


def extract_history(network: Network) -> Network:
    """The rows of a deduplicated `network`, without link weights and attributes. The arrays are shared."""
    links = _strip_links(network.coded_links)
    return Network(network.users, network.items, links, network.coded_ratings, network.feedback)


def append_rows(history: Network, rows: Network) -> Network:
    """`history` with the deduplicated `rows`, in the vocabularies of `rows`."""
    links = _merge_tables(history.coded_links, _strip_links(rows.coded_links), ("source", "target", "sign"))
    ratings = merge_ratings(history.coded_ratings, rows.coded_ratings)
    return Network(rows.users, rows.items, links, ratings, history.feedback)


def filter_history(history: Network, removal: Removal, users: Vocabulary, items: Vocabulary) -> Network:
    """The rows of `history` that remain after `removal`, in the reduced vocabularies `users` and `items`."""
    links, ratings = removal.filter_links(history.coded_links), removal.filter_ratings(history.coded_ratings)
    return Network(users, items, links, ratings, history.feedback)


def merge_ratings(old: Ratings, new: Ratings) -> Ratings:
    """Merge two deduplicated tables. A pair that is in both keeps its later row."""
    return _merge_tables(old, new, ("user", "item", "value"))


def lookup_ratings(ratings: Ratings, user: np.ndarray, item: np.ndarray) -> np.ndarray:
    """The value of each (`user`, `item`) pair in the deduplicated `ratings`, or NaN."""
    index, found = _find_pairs((ratings.user, ratings.item), user, item)
    values = np.full(len(user), np.nan)
    values[found] = ratings.value[index[found]]
    return values


def find_stored_links(stored: Links | None, links: Links) -> np.ndarray:
    """A mask of the `links` whose pair is stored with a sign and, if both tables are dated, the same time."""
    if stored is None:
        return np.zeros(len(links), bool)
    pairs = np.stack([links.source, links.target])
    stored = stored.take(contains_pairs(pairs, stored.source, stored.target) & (stored.sign != 0))
    names = ["source", "target"] + ["time"] * (stored.time is not None and links.time is not None)
    new, old = (
        pd.MultiIndex.from_arrays([getattr(table, name) for name in names]) for table in (links, stored)
    )
    return new.isin(old)


def find_ended_links(stored: Links | None, no_link_rows: pd.DataFrame, users: Vocabulary) -> pd.DataFrame:
    """The `no_link_rows` (source, target, time) whose pair is in `stored` and has no later row there."""
    if stored is None:
        return no_link_rows[:0]
    pairs = np.stack([users.encode(no_link_rows[name]) for name in ("source", "target")])
    stored = stored.take(contains_pairs(pairs, stored.source, stored.target))
    times = pd.Series(np.full(len(stored), np.nan) if stored.time is None else stored.time)
    latest = times.groupby(encode_pairs(stored.source, stored.target, _KEY_WIDTH)).max()
    keys = encode_pairs(pairs[0], pairs[1], _KEY_WIDTH)
    is_stale = latest.reindex(keys).to_numpy() > no_link_rows["time"].to_numpy()
    return no_link_rows[(pairs >= 0).all(axis=0) & np.isin(keys, latest.index) & ~is_stale]


def serialize_history(history: Network | None) -> State | None:
    """The checkpoint state of `history`."""
    if history is None:
        return None
    links = history.coded_links
    return {
        "links": {
            "source": to_tensor(links.source),
            "target": to_tensor(links.target),
            "sign": to_tensor(links.sign),
            "time": to_tensor(links.time),
            "time_unit": links.time_unit,
        },
        "ratings": serialize_ratings(history.coded_ratings),
        "feedback": history.feedback,
    }


def serialize_ratings(ratings: Ratings) -> State:
    """The checkpoint state of `ratings`."""
    return {
        "user": to_tensor(ratings.user),
        "item": to_tensor(ratings.item),
        "value": to_tensor(ratings.value),
        "time": to_tensor(ratings.time),
        "time_unit": ratings.time_unit,
    }


def deserialize_history(state: State | None, users: Vocabulary, items: Vocabulary) -> Network | None:
    """Validate and load what `serialize_history` returned."""
    if state is None:
        return None
    source = read_indices(state["links"], "source", len(users))
    target = read_indices(state["links"], "target", len(users), len(source))
    sign = read_array(state["links"], "sign", np.int8, source.shape)
    require_state(np.array_equal(np.sign(sign), sign), "'sign' contains a value other than -1, 0 and 1")
    links = Links(source, target, sign, *_read_times(state["links"], len(source)))
    ratings = deserialize_ratings(state["ratings"], len(users), len(items))
    require_sorted(encode_pairs(source, target, _KEY_WIDTH), "links", unique=True)
    require_sorted(encode_pairs(ratings.user, ratings.item, _KEY_WIDTH), "ratings", unique=True)
    return Network(users, items, links, ratings, read_choice(state, "feedback", get_args(Feedback)))


def deserialize_ratings(state: State, user_count: int, item_count: int) -> Ratings:
    """Validate and load what `serialize_ratings` returned."""
    user = read_indices(state, "user", user_count)
    item = read_indices(state, "item", item_count, len(user))
    return Ratings(
        user, item, read_array(state, "value", np.float64, user.shape), *_read_times(state, len(user))
    )


def _read_times(state: State, length: int) -> tuple[np.ndarray | None, TimeUnit]:
    time = None if state["time"] is None else read_array(state, "time", np.float64, (length,), finite=False)
    return time, read_choice(state, "time_unit", get_args(TimeUnit))


def _strip_links(links: Links) -> Links:
    return Links(links.source, links.target, links.sign, links.time, links.time_unit)


def _merge_tables[Table: (Links, Ratings)](old: Table, new: Table, names: tuple[str, str, str]) -> Table:
    if not len(new):
        return old
    if not len(old):
        return new
    columns = {name: (getattr(old, name), getattr(new, name)) for name in names}
    (old_first, first), (old_second, second), _ = columns.values()
    index, found = _find_pairs((old_first, old_second), first, second)
    overwrites = found
    if old.time is not None:
        # A row without a time gets the latest time.
        time = np.full(len(new), np.nan) if new.time is None or new.time_unit != old.time_unit else new.time
        time = np.where(np.isnan(time), np.fmax.reduce(np.append(old.time, time)), time)
        columns["time"] = old.time, time
        overwrites = found & ~(time < old.time.take(index, mode="clip"))
    merged = {}
    for name, (old_column, new_column) in columns.items():
        column = old_column.copy()
        column[index[overwrites]] = new_column[overwrites]
        merged[name] = np.insert(column, index[~found], new_column[~found])
    return replace(old, **merged)  # type: ignore[arg-type]


def _find_pairs(
    pairs: tuple[np.ndarray, np.ndarray], first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index or insertion point of each (`first`, `second`) in sorted `pairs`, and if it exists."""
    keys, query = encode_pairs(*pairs, _KEY_WIDTH), encode_pairs(first, second, _KEY_WIDTH)
    index = np.searchsorted(keys, query)
    return index, keys.take(index, mode="clip") == query if len(keys) else index < 0
