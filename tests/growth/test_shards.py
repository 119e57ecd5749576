import os
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from srn_torch.growth import EXTENDED, GrowthSettings, replay, study_growth
from srn_torch.growth.likelihood.counts import Shard
from srn_torch.growth.ordering import build_action_log
from tests.growth.support import random_network

RANK = """
import pickle, sys, torch
from tests.growth.test_shards import results
directory, rank = sys.argv[1], int(sys.argv[2])
torch.distributed.init_process_group("gloo", f"file://{directory}/group", rank=rank, world_size=2)
with open(f"{directory}/{rank}.pickle", "wb") as file:
    pickle.dump(results(), file)
"""


def results():
    network = random_network(0, 600, users=40, items=30, attributes=True)
    study = study_growth(network, GrowthSettings(max_steps=3), test=0.2, effects=EXTENDED[::4])
    tables = (
        pd.DataFrame([study.model.get_coordinates()]),
        study.model.attribute_effects().iloc[:, :6],
        study.comparison,
        study.attribution(),
    )
    return len(study.counts), tables


def test_shards_hold_the_rows_of_the_whole_between_them():
    log = build_action_log(random_network(0, items=16, attributes=True), start=20)
    whole = replay(log, EXTENDED)
    shards = [replay(log, EXTENDED, shard=Shard(rank, 3)) for rank in range(3)]
    order = torch.cat([shard["actions"] for shard in shards]).argsort()
    for name, column in whole.columns.items():
        assert torch.equal(torch.cat([shard[name] for shard in shards])[order], column), name


def test_two_processes_fit_what_one_does_with_half_the_rows_each(tmp_path):
    rows, tables = results()
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"GLOO_SOCKET_IFNAME": loopback}}
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, tmp_path, rank], **options) for rank in "01"]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for rank in "01":
        own_rows, own_tables = pd.read_pickle(tmp_path / f"{rank}.pickle")
        assert own_rows == pytest.approx(rows / 2, rel=0.15)
        for own, table in zip(own_tables, tables, strict=True):
            pd.testing.assert_frame_equal(own, table, rtol=1e-3, atol=1e-3)
