"""Sampled logs, from an empty or a given initial state, with times and new ids."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd
import torch

from srn_torch._utils.resources import require_memory
from srn_torch.callback import SILENT, Callback
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.errors import UserError
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.kernels.graph import BYTES_PER_ACTION, Graph, Similarities, iter_batches
from srn_torch.growth.kernels.ratios import RatioBuffers
from srn_torch.growth.kernels.votes import Votes, fast_forward
from srn_torch.growth.latent.arrays import assign_categories, draw_new_nodes
from srn_torch.growth.latent.structure import LatentStructure
from srn_torch.growth.likelihood.kernel_parameters import KernelParameters
from srn_torch.growth.sampling.draws import draw_actions
from srn_torch.growth.sampling.pools import Stamps
from srn_torch.growth.sampling.progress import run_samples
from srn_torch.growth.waiting import WaitingTimes


def sample_logs(
    params: KernelParameters,
    waiting: WaitingTimes,
    initial: ActionLog,
    count: int,
    actions: int | None = None,
    *,
    days: float | None = None,
    seed: int = 0,
    callback: Callback = SILENT,
    structure: LatentStructure | None = None,
) -> Iterator[ActionLog]:
    """Yield logs that continue `initial`. Sample j depends only on `seed` and j."""
    if (actions is None) == (days is None):
        raise UserError("Say how much to sample with either actions or days.")
    for name, number in (("actions", 1 if actions is None else actions), ("samples", count)):
        if not isinstance(number, Integral) or number < 1:
            raise UserError(f"{name} must be an integer of at least 1, not {number}.")
    if not isinstance(seed, Integral):
        raise UserError(f"seed must be an integer, not {seed!r}.")
    waiting, history = _select_waiting_times(waiting, initial)

    def require_sample_memory(action_count: int) -> None:
        sample_bytes = (len(initial) + action_count) * BYTES_PER_ACTION * (3 if structure else 1)
        require_memory(
            sample_bytes * min(count, torch.get_num_threads()),
            f"Sampling {action_count:,} actions",
            "Request fewer.",
        )

    def sample_log(index: int, callback: Callback) -> ActionLog:
        # Separate generators make a longer sample an extension of a shorter one.
        action_rng, time_rng, id_rng, latent_rng = np.random.default_rng([int(seed) % 2**64, index]).spawn(4)
        require_sample_memory(actions or 0)
        if days is None:
            times = waiting.sample(actions or 0, time_rng, history)
        else:
            times = waiting.sample_days(days, time_rng, history)
        require_sample_memory(len(times))
        latent = params.latent
        if structure:
            latent = draw_new_nodes(latent, structure, initial, len(times), latent_rng)
        graph = draw_graph(params._replace(latent=latent), initial, len(times), action_rng, callback)
        salt = id_rng.integers(2**63, dtype=np.uint64)
        log = replace(
            initial,
            actor=graph.actor,
            target=graph.target,
            level=graph.level,
            sign=graph.sign,
            time=np.append(initial.time, times),
            users=_extend_vocabulary(
                initial.users, graph.users.count.candidates, salt, "user" if len(initial) else None
            ),
            items=_extend_vocabulary(
                initial.items, graph.items.count.candidates, salt, "item" if len(initial) else None
            ),
            start=len(initial),
            user_categories=graph.users.categories[: graph.users.count.candidates].copy(),
            item_categories=graph.items.categories[: graph.items.count.candidates].copy(),
        )
        return assign_categories(log, latent, structure) if structure else log

    return run_samples(sample_log, count, callback)


def draw_graph(
    params: KernelParameters,
    initial: ActionLog,
    actions: int,
    rng: np.random.Generator,
    callback: Callback = SILENT,
    apply: bool = True,
) -> Graph:
    """Return a graph that continues `initial`. Unless `apply`, all new actions are draws of the next one."""
    graph = Graph.allocate(initial, actions)
    votes = Votes.allocate(params.effects, graph)
    similarities, stamps = Similarities.allocate(graph, params.levels), Stamps.allocate(graph)
    ratio_buffers, end = RatioBuffers.allocate(graph, params), len(initial) + actions
    fast_forward(graph, votes, 0, len(initial))
    for first, last in iter_batches(len(initial), end, callback) if apply else [(len(initial), end)]:
        draw_actions(graph, votes, params, similarities, stamps, ratio_buffers, rng, first, last, apply)
    return graph


def _select_waiting_times(waiting: WaitingTimes, initial: ActionLog) -> tuple[WaitingTimes, np.ndarray]:
    """Return the waiting-time model to sample from, and the times that it continues."""
    history = initial.time[min(initial.start, len(initial) - 1) :]
    history = history[np.isfinite(history)]
    if len(history) and waiting.time_unit != initial.time_unit:
        return WaitingTimes.fit(history, initial.time_unit), history
    return waiting, history


def _extend_vocabulary(known: Vocabulary, size: int, salt: np.uint64, node_type: str | None) -> Vocabulary:
    """Add ids for the new nodes: integers without an initial state, else ids like `user-5f3a9c1e07b2-1`.

    The middle part is a salted hash of the known ids. It avoids collisions with ids outside the log, with
    other samples, and with a sample that this one continues.
    """
    if node_type is None:
        return Vocabulary(np.arange(size))
    if size == len(known):
        return known
    prefix = f"{node_type}-{int(np.bitwise_xor.reduce(known.compute_hashes(), initial=salt)) % 16**12:012x}-"
    return Vocabulary(
        known.ids.astype(str).append(prefix + pd.RangeIndex(1, size - len(known) + 1).astype(str))
    )
