"""Conversion of a network to an action log: deduplication, tie-breaking and the initial state."""

import logging

import numpy as np
import pandas as pd

from srn_torch.data.network import Network, TimeUnit, require_network
from srn_torch.data.queries import parse_time
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.errors import UserError, format_setting
from srn_torch.growth.actions import LINK, ActionLog, FitScope
from srn_torch.growth.likelihood.attributes import Attributes
from srn_torch.growth.likelihood.categories import encode_categories, infer_attributes

logger = logging.getLogger(__name__)

MAX_LEVELS = 100
# A first timestamp with this many actions is treated as a backlog of earlier ones.
MIN_BACKLOG_FRACTION, MIN_BACKLOG_ACTIONS = 0.1, 100


def build_action_log(
    network: Network,
    *,
    start: float | str | None = None,
    seed: int = 0,
    keep_distrust: bool = False,
    keep_repeats: bool = False,
    levels: np.ndarray | None = None,
    attributes: Attributes | None = None,
    fitted: FitScope | None = None,
    quiet: bool = False,
) -> ActionLog:
    """Order the actions of a network.

    Args:
        network: Its links, its ratings or both must have times.
        start: A number or a date. Earlier actions are the initial state.
        seed: Breaks ties in time.
        keep_distrust: Include negative links, which are otherwise dropped.
        keep_repeats: Whether to keep a link that repeats a pair at a later time.
        levels: The rating values of a fitted model. The default is those of `network`.
        attributes: The attributes of a fitted model. The default is those of `network`.
        fitted: A model's scope. If `network` is the fitted network, its start is the default.
        quiet: Do not log the numbers of dropped, tied and unscored actions.

    Returns:
        The actions in time order.

    Raises:
        UserError: If times are missing, no action is left, or the ratings do not fit `levels`.
    """
    require_network(network)
    links, ratings = network.coded_links, network.coded_ratings
    link_time, rating_time, time_unit = _get_times(network)
    levels, rating_level = _encode_levels(network, levels)

    is_self_link = links.source == links.target
    is_negative = (links.sign < 0) & ~is_self_link & (not keep_distrust)
    is_kept = ~(is_self_link | is_negative)
    actor = np.concatenate([links.source[is_kept], ratings.user])
    # Item codes are offset by the user count, so that links and ratings share one code range.
    target = np.concatenate([links.target[is_kept], ratings.item + len(network.users)])
    level = np.concatenate([np.full(is_kept.sum(), LINK, np.int32), rating_level])
    time = np.concatenate([link_time[is_kept], rating_time])
    sign = np.concatenate([links.sign[is_kept], np.zeros(len(ratings), np.int8)])
    if not len(actor):
        raise UserError(
            "No action is left once self-links and distrust links are dropped. "
            f"Set {format_setting('model.keep_distrust')}=true to count distrust links."
        )

    order = np.argsort(_hash_actions(network, actor, target, level - (sign < 0), seed))
    order = order[np.argsort(time[order], kind="stable")]
    period = np.where(level == LINK, time, 0)[order] if keep_repeats else None
    order = order[~_find_duplicates(actor[order], target[order], network, period)]
    actor, target, level, time = actor[order], target[order], level[order], time[order]

    is_link = level == LINK
    codes, users = pd.factorize(np.stack([actor, np.where(is_link, target, actor)], axis=1).ravel())
    item_codes, items = pd.factorize(target[~is_link] - len(network.users))
    target = codes[1::2].astype(np.int32)
    target[~is_link] = item_codes
    user_table, item_table = (
        None if table is None else table.iloc[rows]
        for table, rows in ((network.user_attributes, users), (network.item_attributes, items))
    )
    if attributes is None:
        attributes = Attributes(
            infer_attributes(user_table, "users"),
            infer_attributes(item_table if len(items) else None, "items"),
        )
    log = ActionLog(
        actor=codes[::2].astype(np.int32),
        target=target,
        level=level,
        time=time,
        sign=sign[order],
        levels=levels,
        users=Vocabulary(network.users.decode(users)),
        items=Vocabulary(network.items.decode(items)),
        start=fitted.start
        if start is None and fitted and fitted.is_prefix_of(time)
        else _find_start(time, start, time_unit),
        undirected=network.undirected,
        time_unit=time_unit,
        seed=seed,
        keep_distrust=keep_distrust,
        keep_repeats=keep_repeats,
        attributes=attributes,
        user_categories=encode_categories(attributes.users, user_table, len(users), "users"),
        item_categories=encode_categories(attributes.items, item_table, len(items), "items"),
    )
    if not quiet:
        arcs_per_link = 2 if network.undirected else 1
        dropped = {
            "self-links": is_self_link.sum(),
            "distrust links": is_negative.sum() // arcs_per_link,
            "repeated links": is_kept.sum() // arcs_per_link - is_link.sum(),
            "repeated ratings": len(ratings) - (~is_link).sum(),
        }
        _log_summary(log, dropped)
    return log


def _get_times(network: Network) -> tuple[np.ndarray, np.ndarray, TimeUnit]:
    links, ratings = network.coded_links, network.coded_ratings
    times = {}
    for name, table in (("links", links), ("ratings", ratings)):
        missing_count = len(table) if table.time is None else int((~np.isfinite(table.time)).sum())
        if 0 < missing_count < len(table):
            raise UserError(
                f"{missing_count:,} of the {len(table):,} {name} have no time and cannot be ordered. "
                "Give those rows a time or remove them."
            )
        if missing_count < len(table) and table.time is not None:
            times[name] = table.time
    if not times:
        raise UserError(
            "The growth model needs the time of each action, and this network has none. Add a time column, "
            f"or name it with {format_setting('data.link_columns')} and "
            f"{format_setting('data.rating_columns')}."
        )
    if len(ratings) and "ratings" not in times:
        raise UserError(
            "The links have times and the ratings have none. Add a time column to the ratings, "
            "or leave the ratings out."
        )
    if len(times) == 2 and links.time_unit != ratings.time_unit:
        dates, numbers = ("links", "ratings") if links.time_unit == "seconds" else ("ratings", "links")
        raise UserError(
            f"The {dates} have dates and the {numbers} have plain numbers as times, so the two cannot be "
            "put in one order. Use the same time unit in both."
        )
    time_unit = ratings.time_unit if len(ratings) else links.time_unit
    return times.get("links", np.full(len(links), -np.inf)), times.get("ratings", np.empty(0)), time_unit


def _encode_levels(network: Network, levels: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rating values and each rating's index among them."""
    values, feedback = network.coded_ratings.value, format_setting("data.feedback")
    if not len(values) or (network.feedback == "likes" and (levels is None or len(levels) == 1)):
        return np.ones(1) if levels is None else levels, np.zeros(len(values), np.int32)
    distinct = np.sort(pd.unique(values))
    if network.feedback == "counts" or len(distinct) > MAX_LEVELS:
        raise UserError(
            f"The ratings are counts or take {len(distinct):,} values, and the growth model needs a few "
            f"levels. Set {feedback}=likes to make them binary, or round them to a short scale."
        )
    levels = distinct if levels is None else levels
    if len(levels) == 1 and len(distinct) > 1:
        raise UserError(
            "The ratings are graded, and the model was fitted to likes or to links alone. "
            f"Set {feedback}=likes, leave the ratings out, or fit a model to these data."
        )
    if network.feedback == "likes" and distinct[0] == 1:  # Each like would be read as a rating of 1.
        raise UserError(
            "The ratings are likes, and the model was fitted to graded ratings. Fit a model to these data, "
            f"or set {feedback}=graded if they are all ratings of 1."
        )
    if len(unknown := np.setdiff1d(distinct, levels)):
        known = ", ".join(f"{value:g}" for value in levels)
        raise UserError(
            f"The data contain the rating {unknown[0]:g}, and the model knows only {known}. "
            "Put the ratings on that scale, or fit a model to these data."
        )
    return levels, np.searchsorted(levels, values).astype(np.int32)


def _hash_actions(
    network: Network, actor: np.ndarray, target: np.ndarray, level: np.ndarray, seed: int
) -> np.ndarray:
    """Return a seeded hash of each action's ids, independent of row order and of other actions."""
    users, items = network.users.compute_hashes(), network.items.compute_hashes()
    hash_array = pd.util.hash_array
    salt = hash_array(np.array([seed], np.int64))
    hashes = hash_array(hash_array(users ^ salt)[actor] + np.concatenate([users, ~items])[target])
    # The low byte orders duplicates that differ only in value or sign.
    return hashes << np.uint64(8) | level.astype(np.uint8)


def _find_duplicates(
    actor: np.ndarray, target: np.ndarray, network: Network, period: np.ndarray | None
) -> np.ndarray:
    """Mark the actions whose pair occurred earlier, within the same `period` if that is given."""
    if network.undirected:  # A link's second arc is a duplicate, so the hash decides which end is the actor.
        actor, target = np.minimum(actor, target), np.maximum(actor, target)
    pair = actor.astype(np.int64) * (len(network.users) + len(network.items)) + target
    return (pd.Index(pair) if period is None else pd.MultiIndex.from_arrays([pair, period])).duplicated()


def _find_start(time: np.ndarray, start: float | str | None, time_unit: TimeUnit) -> int:
    undated_count = int(np.searchsorted(time, -np.inf, side="right"))
    if start is not None:
        first = int(np.searchsorted(time, parse_time(start, time_unit)))
        if first == len(time):
            raise UserError(f"start={start} is after the last action, so nothing is scored.")
        return max(first, undated_count)
    backlog_count = int(np.searchsorted(time, time[undated_count], side="right")) - undated_count
    if (
        backlog_count > MIN_BACKLOG_FRACTION * (len(time) - undated_count)
        and backlog_count >= MIN_BACKLOG_ACTIONS
    ):
        if undated_count + backlog_count == len(time):
            raise UserError(
                "All actions have the same time, so there is no growth to model. Check the time column."
            )
        return undated_count + backlog_count
    return undated_count


def _log_summary(log: ActionLog, dropped: dict[str, int]) -> None:
    logger.info("Dropped %s.", ", ".join(f"{count:,} {name}" for name, count in dropped.items()))
    logger.info(
        f"The log has {len(log):,} actions: {log.start:,} are the initial state and {len(log) - log.start:,} "
        f"are scored. {log.tied_fraction:.1%} of those have tied times, ordered by a seeded hash."
    )
    if log.confounded:
        logger.warning(
            "The links have no times, so they are all initial state. They may include later friendships: "
            "social influence is confounded with selection."
        )
