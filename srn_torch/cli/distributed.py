"""The processes of a `torchrun` launch: one name for their run, and one group to train in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
import torch.distributed as dist


def agree_on_name(name: str) -> str:
    """Return the `name` of the first process that calls this."""
    return _get_store().compare_set("run name", "", name).decode()


@contextmanager
def join_process_group(job: str, device: torch.device) -> Iterator[None]:
    """Join the other processes for `job`. NCCL refuses ranks that share a GPU, and gloo serves any."""
    store = dist.PrefixStore(job, _get_store())
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if device == torch.device("cuda"):
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    # Machines may differ, and all must choose the same backend.
    store.set(f"own GPU {rank}", str(int(has_own_gpu(device))))
    nccl = all(int(store.get(f"own GPU {other}")) for other in range(size))
    dist.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo", store=store, rank=rank, world_size=size)
    try:
        yield
    finally:
        dist.destroy_process_group()


def has_own_gpu(device: torch.device) -> bool:
    """Whether no other process on this machine uses this one's GPU. `cuda:1` puts all on one."""
    gpu_count = torch.cuda.device_count() if device.index is None else 1
    return (
        device.type == "cuda"
        and int(os.environ["LOCAL_WORLD_SIZE"]) <= gpu_count
        and dist.is_nccl_available()
    )


@cache
def _get_store() -> dist.Store:
    store, _, _ = next(dist.rendezvous("env://"))
    # The launcher's store outlives a restart of the processes.
    return dist.PrefixStore(f"srn_torch/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
