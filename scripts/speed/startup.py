"""Start-up costs: loading a checkpoint, and compiling the kernels on first use."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import srn_torch as srn
from scripts.speed.timing import Row, run_command_line, run_python
from srn_torch.data import DataSettings, load_network

QUERIES = {
    "signs": ("bitcoin-otc", "predict_signs([(1, 2)])"),
    "ratings": ("filmtrust", "predict_ratings([(1, 2)])"),
    "ranking": ("lastfm", "recommend([2])"),
    "growth": ("bitcoin-otc", "summary()"),
}


def time_loading() -> Iterator[Row]:
    for task, (name, query) in QUERIES.items():
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "model.pt"
            srn.fit(load_network(DataSettings(name=name)), task, device="cpu").save(path)
            programs = (
                f"import srn_torch as srn; srn.load({str(path)!r}).{query}",
                "import torch, pandas",
            )
            durations = [[run_python("-c", program).seconds for program in programs] for _ in range(5)]
        ours, theirs = map(min, zip(*durations, strict=True))
        work = f"`srn.load` and `{query.partition('(')[0]}` in a new process"
        yield Row(work, ours, "`import torch, pandas`", theirs)


def time_first_use() -> Iterator[dict[str, str]]:
    for arguments in (
        ["task=signs"],
        ["task=growth"],
        ["task=generate", "checkpoint=epinions-growth", "actions=1000"],
    ):
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
            first, later = run_command_line(*arguments), run_command_line(*arguments)
        yield {"Run": f"`{' '.join(arguments)}`", "First": str(first), "Later": str(later)}
