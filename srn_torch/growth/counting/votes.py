"""The extended model's columns of the counts: each action's votes by age bucket."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from srn_torch._utils.jit import inline, kernel
from srn_torch.callback import Callback
from srn_torch.growth.actions import LINK, ActionLog
from srn_torch.growth.kernels.common import int64, uint32
from srn_torch.growth.kernels.graph import (
    Graph,
    close_candidates,
    get_neighbors,
    iter_batches,
    reopen_candidates,
)
from srn_torch.growth.kernels.votes import (
    BUCKET_COUNT,
    EVERYONE,
    FOR_ACTOR,
    FOR_TARGET,
    Votes,
    advance,
    find_visible_votes,
)
from srn_torch.growth.likelihood.effects import AGE_LIMITS, BIT_FIELDS, VOTE_BYTES, Effect, EffectCodes


class VoteTable(NamedTuple):
    packed: np.ndarray  # [slots, chosen or open, rows, bytes]
    slot: np.ndarray  # By effect.
    by_bucket: np.ndarray  # [chosen or open, buckets]: one effect's votes before packing.


def count_vote_bytes(effects: Sequence[Effect]) -> int:
    """Return the bytes per row."""
    return (max(_assign_slots(effects), default=-1) + 1) * 2 * VOTE_BYTES


def count_votes(
    log: ActionLog, queries: ActionLog, effects: Sequence[Effect], row_index: np.ndarray, callback: Callback
) -> dict[str, np.ndarray]:
    """Return the `<effect>_chosen` and `<effect>_open` columns of the votes that `log` casts.

    `queries` is `log`, or `log` with flipped links. `row_index` is each action's row, or -1.
    """
    graph, slots = Graph.allocate(log), _assign_slots(effects)
    votes = Votes.allocate(EffectCodes.from_effects(effects), graph, tally=True)
    packed = np.zeros((max(slots) + 1, 2, row_index.max(initial=-1) + 1, VOTE_BYTES), np.uint8)
    table = VoteTable(packed, np.array(slots), np.zeros((2, BUCKET_COUNT), np.int32))
    for first, last in iter_batches(0, len(log), callback):
        _count_votes(graph, votes, (queries.actor, queries.target, row_index), first, last, table)
    return {
        f"{effect.name}_{part}": column
        for effect, slot in zip(effects, slots, strict=True)
        for part, column in zip(("chosen", "open"), packed[slot], strict=True)
    }


def _assign_slots(effects: Sequence[Effect]) -> list[int]:
    """Return each effect's storage slot. Target and item effects share slots, as no action has both."""
    choices = [effect.choice for effect in effects]
    return [
        choices[:index].count(choice) + (choice != "actor") * choices.count("actor")
        for index, choice in enumerate(choices)
    ]


@kernel
def _count_votes(
    graph: Graph, votes: Votes, queries: tuple[np.ndarray, ...], first: int, last: int, table: VoteTable
) -> None:
    actor, target, row_index = queries
    for now in range(first, last):
        if row_index[now] >= 0:
            _write_votes(
                graph, votes, now, int64(actor[now]), int64(target[now]), int64(row_index[now]), table
            )
        advance(graph, votes, now)


@inline
def _write_votes(
    graph: Graph, votes: Votes, now: int, u: int, target: int, row: int, table: VoteTable
) -> None:
    is_link = graph.level[now] == LINK
    side, chosen, all_open = graph.users if is_link else graph.items, table.by_bucket[0], table.by_bucket[1]
    close_candidates(side, u, is_link)
    for effect in range(len(table.slot)):
        choice, tally = votes.effects.choice[effect], votes.tally[effect]
        if choice != FOR_ACTOR and is_link != (choice == FOR_TARGET):
            continue
        chosen_node = u if choice == FOR_ACTOR else target
        for bucket in range(BUCKET_COUNT):  # These are 0 unless everyone sees the votes.
            chosen[bucket] = tally[chosen_node, bucket]
            all_open[bucket] = votes.totals[effect, bucket] - (
                tally[u, bucket] if choice == FOR_TARGET else 0
            )
        if votes.effects.seen_by[effect] != EVERYONE:
            for vote in range(find_visible_votes(graph, votes, effect, u, now)):
                all_open[votes.found[vote, 1]] += 1
                chosen[votes.found[vote, 1]] += votes.found[vote, 0] == chosen_node
        elif choice != FOR_ACTOR:
            latest_action = votes.latest_action[effect]
            for closed in get_neighbors(side.chosen, u):
                if latest_action[uint32(closed)] > now - AGE_LIMITS[-1]:  # Otherwise all expired.
                    for bucket in range(BUCKET_COUNT):
                        all_open[bucket] -= tally[uint32(closed), bucket]
        for part in range(2):
            packed = table.packed[table.slot[effect], part, row]
            for field in range(len(BIT_FIELDS.bucket)):
                bits = (
                    table.by_bucket[part, BIT_FIELDS.bucket[field]] >> BIT_FIELDS.low_bit[field]
                    & BIT_FIELDS.mask[field]
                )
                packed[BIT_FIELDS.byte[field]] |= bits << BIT_FIELDS.shift[field]
    reopen_candidates(side, u)
