"""The sign model in time: its fit beside TGN's training, and 10M links."""

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

import srn_torch as srn
from scripts.results.peer_tgn import train_epochs
from scripts.results.signs_in_time import load_dated_network
from scripts.speed.timing import Row, measure_seconds, run_python
from srn_torch.data import SplitSettings, split_links
from srn_torch.features.temporal.graph import TemporalGraph
from srn_torch.features.temporal.time_scale import SECONDS_PER_DAY

# What `scripts.results.peer_tgn` chose on bitcoin-otc. Two epochs are timed, and extrapolated.
TGN_BATCH, TGN_RATE, TGN_EPOCHS = 50, 1e-4, 14

_LARGE_FIT = """
import sys, srn_torch as srn
model = srn.fit(srn.read_network(sys.argv[1]), device="cpu")
model.risk()
model.save(sys.argv[1] + ".pt")
"""


def generate_log(links: int, users: int, links_a_day: int = 1000) -> pd.DataFrame:
    """Users keep arriving, a few are far more active than the rest, and a tenth are mostly rated down."""
    random = np.random.default_rng(0)
    arrived = np.linspace(users / 10, users, links)
    source, target = (random.random((2, links)) ** 2 * arrived).astype(np.int32)
    sign = np.where(random.random(links) < np.where(target % 10, 0.05, 0.6), -1, 1)
    time = 1e9 + np.arange(links) * SECONDS_PER_DAY / links_a_day
    return pd.DataFrame({"source": source, "target": target, "sign": sign, "time": time})


def run_benchmarks() -> Iterator[Row]:
    train = split_links(load_dated_network("bitcoin-otc"), SplitSettings(protocol="time"), seed=0).train
    ours = measure_seconds(partial(srn.fit, train, device="cpu"), repeats=2)
    epochs = train_epochs(TemporalGraph.from_network(train), len(train.coded_links), TGN_BATCH, TGN_RATE)
    theirs = measure_seconds(lambda: list(islice(epochs, 2)), repeats=1) / 2 * TGN_EPOCHS
    yield Row("Fit signs in time on bitcoin-otc", ours, f"{TGN_EPOCHS} epochs of TGN", theirs)


def time_large_log() -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory() as directory:
        generate_log(10_000_000, 1_000_000, 10_000).to_parquet(path := Path(directory) / "links.parquet")
        work = "Read, fit in time, rate the risk of and save 10M links among 1M users"
        yield {"Work": work, "Cost": str(run_python("-c", _LARGE_FIT, path))}
