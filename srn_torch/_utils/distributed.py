"""Data-parallel training: each process of a `torch.distributed` group takes a shard of the pairs."""

from collections.abc import Iterable

import torch.distributed as dist
from torch import Tensor


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if get_world_size() > 1 else 0


def get_local_shard(length: int) -> slice:
    """This process's rows of a table of `length` rows."""
    count, rank = get_world_size(), get_rank()
    return slice(length * rank // count, length * (rank + 1) // count)


def sum_across_processes(tensor: Tensor) -> Tensor:
    """In place: from a sum over this process's shard to the sum over all pairs."""
    if get_world_size() > 1:
        dist.all_reduce(tensor)
    return tensor


def average_across_processes(tensors: Iterable[Tensor]) -> None:
    """In place. Every process ends with the same bits, so all take the same steps and stop together."""
    count = get_world_size()
    if count > 1:
        for tensor in tensors:
            sum_across_processes(tensor).div_(count)
