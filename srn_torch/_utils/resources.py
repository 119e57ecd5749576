"""Device selection and memory checks."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from srn_torch.errors import UserError

CPU = torch.device("cpu")

_CGROUPS, _PROCESS_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller, for cgroups v2 and v1: the files of the limit and the use, and the cache that can be dropped.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def resolve_device(name: str | torch.device) -> torch.device:
    """`auto` is a GPU where there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device_type, _, index = str(name).partition(":")
    if device_type not in ("cpu", "cuda") or not (index or "0").isdigit():
        raise UserError(f"Unknown device '{name}'. Use auto, cpu or cuda.")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UserError(f"PyTorch finds no GPU for device={name}. Use device=cpu, or install a CUDA build.")
    return torch.device(name)


def require_memory(needed_bytes: float, work: str, advice: str, device: torch.device | None = None) -> None:
    """Refuse `work` before it starts if it cannot fit."""
    if needed_bytes > (free := get_free_memory(device or CPU)):
        raise UserError(
            f"{work} needs about {needed_bytes / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB is free. {advice}"
        )


def get_free_memory(device: torch.device) -> float:
    """Bytes that this process can still take, within the limit of its container or batch job."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return min([psutil.virtual_memory().available, *_list_cgroup_headroom()])


def _list_cgroup_headroom() -> list[int]:
    """Under each limit, from the process's own group up to the root, which is what a container shows."""
    headroom = []
    for line in _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else []:
        _, controller, path = line.split(":", 2)
        process_group = Path(path.lstrip("/"))
        for group in (process_group, *process_group.parents) if controller in _CGROUP_FILES else ():
            directory, (limit, used, cache) = _CGROUPS / controller / group, _CGROUP_FILES[controller]
            with suppress(OSError, ValueError):  # No such group is visible, or its limit is "max".
                unused = int((directory / limit).read_text()) - int((directory / used).read_text())
                counts = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                headroom.append(unused + int(counts.get(cache, 0)))
    return headroom
