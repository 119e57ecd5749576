"""Each default fit on the CPU and on a GPU. The inputs are synthetic, so it needs no peer or download."""

from collections.abc import Iterator
from functools import partial

import torch

import srn_torch as srn
from scripts.speed.sizes import add_times, generate_heavy_tailed, generate_log
from scripts.speed.timing import measure_seconds

SIZE = (20_000, 40_000, 1_000_000, 200_000)  # Users, items, ratings and links.


def run_benchmarks() -> Iterator[dict[str, str]]:
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    tables, warm_up = generate_heavy_tailed(*SIZE), srn.synthetic_network(users=100)
    network = srn.read_network(**tables)
    for work, task, data in (
        ("signs", "signs", network),
        ("signs in time", "signs", srn.read_network(**add_times(tables))),
        ("ratings", "ratings", network),
        ("ranking", "ranking", network),
        ("growth", "growth", srn.read_network(**generate_log(1_000_000))),
    ):
        row = {"Fit": work}
        for device in devices:
            _fit(warm_up, task, device)  # Compiles the kernels, and starts CUDA.
            name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
            row[name] = f"{measure_seconds(partial(_fit, data, task, device), repeats=1):.1f} s"
        yield row


def _fit(network: srn.Network, task: str, device: str) -> None:
    srn.fit(network, task, device=device)
    if device == "cuda":
        torch.cuda.synchronize()
