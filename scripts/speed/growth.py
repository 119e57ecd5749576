"""The growth model beside the dict-and-set reference of the tests, on epinions-growth."""

import runpy
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from scripts.speed.sizes import generate_log, iter_hub_inputs
from scripts.speed.timing import Row, measure_seconds, run_command_line
from srn_torch.data import DataSettings, load_network, read_network
from srn_torch.growth import GrowthSettings, fit_growth, load_preset, replay
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.ordering import build_action_log

NAME = "epinions-growth"
TESTS = Path(__file__).parents[2] / "tests" / "growth"
REFERENCE, SUPPORT = (runpy.run_path(str(TESTS / name)) for name in ("reference.py", "support.py"))
# The reference takes many minutes, so it applies every action and scores only one in so many.
STRIDE = 10


def time_reference(log: ActionLog) -> np.ndarray:
    """[actions]: what the reference's replay costs. An action that it scores counts for `STRIDE`."""
    state = REFERENCE["State"](binary=len(log.levels) == 1, undirected=log.undirected)
    costs = np.zeros(len(log))
    for index, action in enumerate(SUPPORT["to_action_tuples"](log)):
        if index % STRIDE == 0:
            started = time.perf_counter()
            state.counts(action)
            costs[index] = STRIDE * (time.perf_counter() - started)
        state.apply(action)
    return costs


def run_benchmarks() -> Iterator[Row]:
    log, model = build_action_log(load_network(DataSettings(name=NAME))), load_preset(NAME)
    costs, whole = time_reference(log), replace(log, start=0)
    peer, count = "the reference's replay", f"{len(log):,} actions"
    yield Row(f"Replay {count} of {NAME}", measure_seconds(lambda: replay(whole)), peer, costs.sum())
    yield Row(f"Sample {count}", measure_seconds(lambda: model.sample(len(log))), peer, costs.sum())
    task = min(run_command_line("task=growth", f"data={NAME}").seconds for _ in range(2))
    work = f"All of `task=growth`, which scores {len(log) - log.start:,} actions"
    yield Row(work, task, peer, costs[log.start :].sum())


def time_latent() -> Iterator[dict[str, str]]:
    """The latent model's fit beside the full model's and the replay, on real data and at two sizes."""
    networks = {NAME: load_network(DataSettings(name=NAME))}
    networks |= {f"{size:,} actions": read_network(**generate_log(size)) for size in (100_000, 1_000_000)}
    for name, network in networks.items():
        log = build_action_log(network)
        jobs = {"Replay": partial(replay, log)}
        jobs |= {
            f"`{model}`": partial(fit_growth, log, GrowthSettings(model)) for model in ("full", "latent")
        }
        repeats = 2 if name == NAME else 1  # The first run loads the kernels.
        yield {"Input": name} | {key: f"{measure_seconds(job, repeats):.2f} s" for key, job in jobs.items()}


def time_hub_replays() -> Iterator[dict[str, str]]:
    for name, tables in iter_hub_inputs():
        row = {"Input": name}
        for column, ratings in {
            "Graded": tables["ratings"],
            "Likes": tables["ratings"].drop(columns="rating"),
        }.items():
            log = build_action_log(read_network(tables["links"], ratings))
            row[column] = f"{measure_seconds(partial(replay, log), 2):.2f} s"
        yield row
