"""The growth model's memory: `extended` beside `full`, a shard beside the whole, and ten million actions.

Each figure comes from a new process, which runs this file with a model's name and a number of actions.
"""

import logging
import resource
import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
import psutil

import srn_torch as srn
from scripts.speed.timing import run_python
from srn_torch.growth import EXTENDED, GrowthSettings, fit_growth, replay
from srn_torch.growth.likelihood.counts import Shard
from srn_torch.growth.ordering import build_action_log


def generate_sparse_network(actions: int) -> srn.Network:
    """Random choices, about 20 for each user, half of them links. Memory hardly depends on the choices."""
    rng, nodes = np.random.default_rng(0), actions // 20
    actor, target = rng.integers(nodes, size=(2, actions), dtype=np.int32)
    rows = pd.DataFrame({"user": actor, "item": target, "time": np.arange(actions)})
    links = rows[::2].rename(columns={"user": "source", "item": "target"})
    return srn.read_network(links, rows[1::2].assign(rating=rng.integers(1, 6, len(rows) // 2)))


def run_benchmarks() -> Iterator[dict[str, str]]:
    actions = 1_000_000
    full, extended = (
        float(run_python("-m", __name__, name, actions).output_lines[-1]) for name in ("full", "extended")
    )
    yield {
        "Work": f"Bytes for each action at the peak of a fit to {actions:,}: `extended`, `full`",
        "Memory": f"{extended:.0f}, {full:.0f}: {extended / full:.1f} times",
    }
    log = build_action_log(generate_sparse_network(100_000))
    own, whole = (len(replay(log, EXTENDED, shard=Shard(0, processes))) for processes in (2, 1))
    yield {
        "Work": "The rows that one of two processes holds",
        "Memory": f"{own / whole:.0%}",
    }


def time_ten_million() -> Iterator[dict[str, str]]:
    cost = run_python("-m", __name__, "extended", 10_000_000)
    yield {
        "Work": "Read 10M actions, fit `extended` for one step, and attribute them",
        "Cost": str(cost),
    }


def main(name: str, actions: int) -> None:
    """Prints how far the fit raised the peak memory, in bytes for each action."""
    logging.disable(logging.WARNING)
    settings = GrowthSettings(name, max_steps=1)  # Further steps take no further memory.
    fit_growth(generate_sparse_network(100), settings)  # Imports and compiling are no cost of an action.
    network = generate_sparse_network(actions)
    before = psutil.Process().memory_info().rss
    model = fit_growth(network, settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    model.attribution(network)
    print((peak - before) / actions)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
