"""Replay a log into counts. No count depends on a parameter, so every fit and variant shares one replay."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from srn_torch._utils.jit import map_in_threads
from srn_torch._utils.resources import require_memory
from srn_torch.callback import SILENT, Callback
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.counting.hubs import Hubs
from srn_torch.growth.counting.popular import count_popular
from srn_torch.growth.counting.profiles import count_profiles, estimate_profile_bytes
from srn_torch.growth.counting.sweep import COLUMNS, allocate_scratch, sweep
from srn_torch.growth.counting.votes import count_vote_bytes, count_votes
from srn_torch.growth.kernels.histories import Histories, History
from srn_torch.growth.likelihood.counts import ALL_ACTORS, FLIPPED, Counts, Shard
from srn_torch.growth.likelihood.effects import Effect

logger = logging.getLogger(__name__)

BYTES_PER_ACTION = 300  # The histories, the sweep's table and the paper's counts.
FLOAT_COLUMNS = ("similar_weight", "similar_total")  # Sums of similarities.
SECONDS_PER_STEP = 3e-9
MIN_REPORTED_SECONDS = 10
JOB_SECONDS = 0.25  # Short jobs balance the threads and allow interruption.


def replay(
    log: ActionLog, effects: Sequence[Effect] = (), callback: Callback = SILENT, shard: Shard = ALL_ACTORS
) -> Counts:
    """Count what the likelihood needs for each scored action.

    Args:
        log: The actions. Its attributes, if any, are counted too.
        effects: The effects whose votes to count.
        callback: Receives the progress.
        shard: The actors whose actions get a row.

    Returns:
        The counts, on the CPU.

    Raises:
        UserError: If the counts would not fit in memory.
    """
    counts = _replay_orientation(log, log, effects, callback, shard)
    if not log.undirected or not log.is_link.any():
        return counts
    # Flipping changes each action's actor and so its shard. All rows are replayed, and this shard's are kept.
    flipped = _replay_orientation(log, log.flip_links(), effects, callback.stage("flipped"), ALL_ACTORS)
    return _merge_orientations(log, counts, flipped.take(counts["actions"] - log.start))


def _replay_orientation(
    log: ActionLog, oriented: ActionLog, effects: Sequence[Effect], callback: Callback, shard: Shard
) -> Counts:
    """Count the actions of `oriented`, which is `log` or its flip. Votes are always cast by `log`."""
    scored, row_index = _select_rows(oriented, shard)
    _require_memory(log, effects, len(scored))
    # Votes are counted first, so that their working memory is freed before the other columns are allocated.
    columns = count_votes(log, oriented, effects, row_index, callback.stage("votes")) if effects else {}
    columns = _count_paper_columns(oriented, scored, row_index, callback) | columns
    design_matrices: dict[str, np.ndarray] = {}
    if log.attributes:
        tables, design_matrices = count_profiles(oriented, row_index, callback.stage("attributes"))
        columns |= tables
    return Counts(_to_tensors(columns), log.attributes, _to_tensors(design_matrices), shard)


def _merge_orientations(log: ActionLog, counts: Counts, flipped: Counts) -> Counts:
    """Join both orientations' columns, and split each link's activity evenly between its ends."""
    ends = pd.Series(np.c_[log.actor, log.flip_links().actor].ravel())
    halves = ends.groupby(ends).cumcount().to_numpy().reshape(-1, 2)
    activity = torch.from_numpy(halves[counts["actions"].numpy()] / 2)
    # A link between two new users has only one orientation, since new users are exchangeable.
    columns = {"has_flip": counts["is_link"] & ~(counts["new_actor"] & counts["new_target"])}
    for prefix, oriented, weight in zip(("", FLIPPED), (counts, flipped), activity.T, strict=True):
        shared = {"actor_weight": weight}
        if "actor_totals" in counts.columns:
            totals = (counts["actor_totals"] + flipped["actor_totals"]).double() / 2
            shared |= {"actor_weights": weight[:, None], "actor_totals": totals}
        columns |= {prefix + name: column for name, column in (oriented.columns | shared).items()}
    return replace(counts, columns=columns)


def replay_pools(histories: Histories, threads: int = 0) -> Counts:
    """Count only what the paper's curves need: no popular pools, values, votes or attributes."""
    scored, row_index = _select_rows(histories.log, ALL_ACTORS)
    table = _sweep_all(histories, scored, row_index, SILENT, with_values=False, threads=threads)
    columns = _name_columns(histories.log, scored, table)
    return Counts(
        _to_tensors({name: column for name, column in columns.items() if not name.endswith("_agree")})
    )


def count_arrivals(log: ActionLog) -> Counts:
    """Count the inputs of the arrival laws for all actions, including the initial state."""
    columns = _count_arrival_columns(log, slice(None))
    existing = np.where(columns["is_link"], columns["users"], columns["items"])
    return Counts(_to_tensors(columns | {"popular_size": existing}))


def _select_rows(log: ActionLog, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the actions that get a row, and each action's row index or -1."""
    in_shard = log.actor[log.start :] % shard.processes == shard.rank
    scored, row_index = np.flatnonzero(in_shard).astype(np.int32) + log.start, np.full(len(log), -1, np.int32)
    row_index[scored] = np.arange(len(scored))
    return scored, row_index


def _to_tensors(arrays: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _require_memory(log: ActionLog, effects: Sequence[Effect], rows: int) -> None:
    advice, attribute_bytes = "Score fewer of them with a later start=.", 0
    if log.attributes and (attribute_bytes := estimate_profile_bytes(log)) > BYTES_PER_ACTION:
        advice += " Or give fewer attributes, or coarser ones: memory grows with their combinations."
    needed = rows * (1 + log.undirected) * (BYTES_PER_ACTION + count_vote_bytes(effects) + attribute_bytes)
    require_memory(needed, f"Replaying {len(log):,} actions", advice)


def _count_paper_columns(
    log: ActionLog, scored: np.ndarray, row_index: np.ndarray, callback: Callback
) -> dict[str, np.ndarray]:
    histories = Histories(log)
    columns = _name_columns(log, scored, _sweep_all(histories, scored, row_index, callback))
    candidates = np.where(columns["is_link"], columns["users"] + columns["new_actor"], columns["items"])
    return columns | count_popular(histories, row_index, candidates)


def _name_columns(log: ActionLog, scored: np.ndarray, table: np.ndarray) -> dict[str, np.ndarray]:
    columns = {
        name: column.astype(np.float64 if name in FLOAT_COLUMNS else np.int32)
        for name, column in zip(COLUMNS, table.T, strict=True)
    }
    columns["social_weight"][log.is_repeat[scored]] = 0  # The sweep marks such a target as closed.
    return columns | _count_arrival_columns(log, scored) | {"level": log.level[scored], "actions": scored}


def _count_arrival_columns(log: ActionLog, rows: np.ndarray | slice) -> dict[str, np.ndarray]:
    is_link, users = log.is_link[rows], log.count_users_before()[:-1][rows]
    items = log.count_items_before()[:-1][rows]
    return {
        "is_link": is_link,
        "is_repeat": log.is_repeat[rows],
        "users": users,
        "items": items,
        "new_actor": log.actor[rows] >= users,
        "new_target": log.target[rows] >= np.where(is_link, users, items),
    }


def _sweep_all(
    histories: Histories,
    scored: np.ndarray,
    row_index: np.ndarray,
    callback: Callback,
    with_values: bool = True,
    threads: int = 0,
) -> np.ndarray:
    log, lists = histories.log, (histories.actions, histories.out_links, histories.rated, histories.raters)
    hubs = Hubs.from_histories(histories)
    seconds = SECONDS_PER_STEP * _estimate_steps(log, scored, histories, hubs)
    threads = threads or torch.get_num_threads()
    expected = max(seconds.sum() / threads, seconds.max(initial=0))
    if expected > MIN_REPORTED_SECONDS:
        logger.info(
            f"Replaying {len(log):,} actions will take roughly {expected:,.0f} seconds. "
            "The time grows with the number of pairs of users who share items."
        )

    actors = np.flatnonzero(seconds)
    jobs = int(max(8 * threads, seconds.sum() / JOB_SECONDS))
    boundaries = np.searchsorted(np.cumsum(seconds[actors]), np.linspace(0, seconds.sum(), jobs + 1)[1:-1])
    groups = np.split(actors, np.unique(boundaries))
    table = np.zeros((len(scored), len(COLUMNS)))
    values = log.levels - log.levels[0]  # Correlation is shift-invariant, and the sums stay small.
    local = threading.local()

    def sweep_group(group: np.ndarray) -> None:
        if not hasattr(local, "scratch"):
            local.scratch = allocate_scratch(len(log.users), len(log.items))
        sweep(group, log.start, with_values, values, row_index, table, *lists, hubs, *local.scratch)

    for done, _ in enumerate(map_in_threads(sweep_group, groups, threads), 1):
        callback.progress(done, len(groups))
    return table


def _estimate_steps(log: ActionLog, scored: np.ndarray, histories: Histories, hubs: Hubs) -> np.ndarray:
    """Estimate each actor's work: the entries that its cursors visit, plus a scan per action."""

    def sum_neighbor_lengths(history: History, lengths: np.ndarray) -> np.ndarray:
        return np.add.reduceat(
            np.append(lengths, 0).take(history.neighbor, mode="clip"), history.offsets[:-1]
        )

    friends, items = histories.out_links.lengths, histories.rated.lengths
    lifetime = histories.actions.time[histories.actions.offsets[1:] - 2] / len(log)  # Up to the last action.
    skipped = np.append(histories.raters.lengths[hubs.items], 0)[hubs.skipped]
    co_ratings = (sum_neighbor_lengths(histories.rated, histories.raters.lengths) - skipped) * lifetime
    cursor_steps = 4 * co_ratings + sum_neighbor_lengths(histories.out_links, friends + items)
    ranking_steps = np.minimum(co_ratings, len(log.users)) * (2 if len(log.levels) == 1 else 0.2)
    rows = np.bincount(log.actor[scored], minlength=len(log.users))
    return (rows > 0) * cursor_steps + rows * (300 + np.sqrt(friends + items) * 4 + ranking_steps)
