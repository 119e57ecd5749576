"""The output of a replay: the sufficient statistics of each action's probability."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from srn_torch._utils.distributed import get_rank, get_world_size, sum_across_processes
from srn_torch.growth.likelihood.attributes import NO_ATTRIBUTES, Attributes

POOLS = ("popular", "social", "similar")
FLIPPED = "flipped/"
NUMERIC_SUFFIXES = ("users", "items", "actions", "_weight", "_total", "_size", "_agree")
CHUNK_ROWS = 32_768  # Keeps the intermediate tensors in the CPU cache.
CHUNK_WIDTH = 64  # Rows with more values than this get proportionally smaller chunks.


class Shard(NamedTuple):
    """The actors whose code equals `rank` modulo `processes`."""

    rank: int = 0
    processes: int = 1

    @classmethod
    def from_process_group(cls) -> "Shard":
        """Return this process's shard under `torchrun`, or else all actors."""
        return cls(get_rank(), get_world_size())

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all shards, in place. Every process must call it."""
        return sum_across_processes(tensor) if self.processes > 1 else tensor

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Return every shard's tensor, [processes, ...]."""
        stacked = tensor.new_zeros(self.processes, *tensor.shape)
        stacked[self.rank] = tensor
        return self.all_reduce(stacked)


ALL_ACTORS = Shard()


@dataclass(frozen=True, eq=False)
class Counts:
    """Named columns with one row per scored action of `shard`, measured just before that action.

    - `is_link`, `is_repeat`, `new_actor`, `new_target` (a new node): bool; `level`: as in the log.
    - `users`, `items`, `actions`: how many exist; `actor_weight`: the actor's earlier actions.
    - `<pool>_weight`, `<pool>_total`, `<pool>_size`: the chosen candidate's weight; the pool's sum and size.
    - `<pool>_agree`: how many of the `<pool>_weight` raters gave the item the same value.
    - `<effect>_chosen`, `<effect>_open` [rows, bytes]: bit-packed votes for the chosen candidate and for all
      open ones. Target and item effects share storage, so a column is valid only in the rows of its choice.
    - `actor_latent`, `target_latent`, `value_latent`: the choices' probabilities under the latent values.

    With attributes, candidates are counted by profile, a combination of categories. Other users are counted
    by pattern, a bit mask of the attributes that they share with the actor.

    - `<choice>_totals` [rows, profiles, patterns], `<choice>_sizes` [rows, profiles]: of the open candidates.
    - `<choice>_matches` [rows, profiles]: a bit per attribute that matches the actor or one of its items.
    - `<choice>_profile`, `<choice>_weights` [rows, patterns]: of the chosen candidate.
    - `closing_totals`, `closing_sizes` [rows, patterns]: of a link's friends of friends.
    - `design_matrices[choice]` [per-category ratios, profiles]: 1 where a ratio applies.

    An undirected link may have been made by either end, and each end gets half of it in `actor_weight`.
    The columns `flipped/<name>` describe the opposite orientation, in the rows where `has_flip` is true.

    Integers are stored as int32 to save memory. `iter_chunks` converts them to float64.
    """

    columns: dict[str, Tensor]
    attributes: Attributes = NO_ATTRIBUTES
    design_matrices: dict[str, Tensor] = field(default_factory=dict)
    shard: Shard = ALL_ACTORS

    def __getitem__(self, name: str) -> Tensor:
        return self.columns[name]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def select_columns(self, names: Iterable[str]) -> Self:
        return replace(self, columns={name: self.columns[name] for name in names})

    def flip(self) -> Self:
        """Return the counts of the opposite orientation of undirected links."""
        flipped = {
            name.removeprefix(FLIPPED): self[name] for name in self.columns if name.startswith(FLIPPED)
        }
        return replace(self, columns=self.columns | flipped)

    def drop_attributes(self) -> Self:
        return replace(self, attributes=NO_ATTRIBUTES, design_matrices={})

    def take(self, rows: slice | Tensor) -> Self:
        """Select rows by slice, which returns views, or by index, which copies."""
        columns = {
            name: column[rows] if isinstance(rows, slice) else column.index_select(0, rows)
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns)

    def to(self, device: torch.device) -> Self:
        columns, design_matrices = (
            {name: tensor.to(device) for name, tensor in tensors.items()}
            for tensors in (self.columns, self.design_matrices)
        )
        return replace(self, columns=columns, design_matrices=design_matrices)

    def iter_chunks(self, index: Tensor | None = None) -> Iterator[Self]:
        """Yield all rows, or those of `index`, in cache-sized chunks with float64 counts."""
        width = max(CHUNK_WIDTH, sum(column.shape[1:].numel() for column in self.columns.values()))
        size = max(CHUNK_ROWS * CHUNK_WIDTH // width, 1) * (
            1 if next(iter(self.columns.values())).is_cpu else 32
        )
        for start in range(0, max(len(self if index is None else index), 1), size):
            rows = slice(start, start + size)
            chunk = self.take(rows if index is None else index[rows]).columns
            floats = {name: chunk[name].double() for name in chunk if name.endswith(NUMERIC_SUFFIXES)}
            yield replace(self, columns=chunk | floats)
