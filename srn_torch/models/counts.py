"""Combines the counts of an update, such as plays or purchases, with the stored ones."""

from dataclasses import replace

import numpy as np
import pandas as pd

from srn_torch.data.deduplicate import encode_pairs
from srn_torch.data.network import Network, Ratings
from srn_torch.errors import UserError, format_setting


def merge_counts(stored: Ratings, rows: Network, mode: str | None) -> tuple[Ratings, Ratings | None]:
    """Return all rows of the pairs that `rows` mention and, if `stored` is dated, the rows of all pairs.

    A dated row is an event: it is added unless an identical row is stored. An undated row may be an
    increment or a total, so `mode` must be given if it differs from its pair's stored total.
    """
    new = rows.coded_ratings
    new_keys = encode_pairs(new.user, new.item, len(rows.items))
    stored_keys = encode_pairs(stored.user, stored.item, len(rows.items))
    is_mentioned = np.isin(stored_keys, new_keys)
    old = _build_frame(stored.take(is_mentioned), stored_keys[is_mentioned])
    added = _build_frame(new if stored.time is not None else replace(new, time=None), new_keys)
    if mode == "replace":  # As for other rows, the later one wins.
        old_time, new_time = (frame.groupby("key")["time"].max() for frame in (old, added))
        stale_keys = old_time.index[old_time > new_time.reindex(old_time.index)]
        old, added = old[old["key"].isin(stale_keys)], added[~added["key"].isin(stale_keys)]
    else:
        is_dated = added["time"].notna()
        undated = added[~is_dated] if mode == "add" else _drop_equal_totals(added[~is_dated], old, rows)
        added = pd.concat([_drop_stored_events(added[is_dated], old), undated])
    merged = pd.concat([old, added])
    keys, count, time = (merged[name].to_numpy(copy=True) for name in ("key", "count", "time"))
    user, item = (codes.astype(np.int32) for codes in np.divmod(keys, len(rows.items)))
    if stored.time is None:
        return Ratings(user, item, count), None
    columns = zip(
        (stored.user, stored.item, stored.value, stored.time), (user, item, count, time), strict=True
    )
    all_user, all_item, all_count, all_time = (
        np.append(column[~is_mentioned], tail) for column, tail in columns
    )
    return (
        Ratings(user, item, count, time, stored.time_unit),
        Ratings(all_user, all_item, all_count, all_time, stored.time_unit),
    )


def _build_frame(ratings: Ratings, keys: np.ndarray) -> pd.DataFrame:
    time = np.nan if ratings.time is None else ratings.time
    return pd.DataFrame({"key": keys, "count": ratings.value.astype(np.float64), "time": time})


def _drop_stored_events(added: pd.DataFrame, old: pd.DataFrame) -> pd.DataFrame:
    """The multiset difference: two identical rows are two events, as in a fit."""

    def index_events(frame: pd.DataFrame) -> pd.MultiIndex:
        return pd.MultiIndex.from_frame(frame.assign(repeat=frame.groupby(list(frame)).cumcount()))

    return added[~index_events(added).isin(index_events(old))]


def _drop_equal_totals(added: pd.DataFrame, old: pd.DataFrame, rows: Network) -> pd.DataFrame:
    new_totals = added.groupby("key")["count"].sum()
    old_totals = old.groupby("key")["count"].sum().reindex(new_totals.index).dropna()
    differing = old_totals[~np.isclose(old_totals, new_totals[old_totals.index], rtol=1e-12, atol=0)]
    if len(differing):
        key = differing.index[0]
        user, item = divmod(key, len(rows.items))
        setting = format_setting("counts")
        raise UserError(
            f"{len(differing):,} undated counts differ from the stored ones: user '{rows.users.ids[user]}' "
            f"has {differing[key]:g} for item '{rows.items.ids[item]}', and the update has "
            f"{new_totals[key]:g}. Set {setting}=add for increments, or {setting}=replace for totals."
        )
    return added[~added["key"].isin(old_totals.index)]
