import io
import os
import socket
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import srn_torch as srn
from srn_torch import bri
from srn_torch._utils.resources import CPU, resolve_device
from srn_torch.errors import DivergedError
from srn_torch.models.signs.factors import fit_factors

FACTORS = {"dimensions": 4, "regularisation": 1.0, "link_weight": 0.1, "steps": 12}
SETTINGS = {
    "signs": {"task": "signs", "model": "bri_status", "steps": 12, "protocol": "edge"},
    "signs in time": {"task": "signs", "steps": 12, "evidence_steps": 10},
    "ratings": {"task": "ratings", "offset_regularisation": 8.0, "item_offset_regularisation": 2.0} | FACTORS,
    "ranking": {"task": "ranking", "model": "bri", "unobserved_weight": 0.05} | FACTORS,
    "ranking from evidence": {"task": "ranking", "evidence_steps": 10} | FACTORS,
}


def assert_similar(fit, first, second, tolerance):
    """Rounding can change a user's candidates, and with them what a ranking's head learns."""
    np.testing.assert_allclose(first, second, atol=0.15 if fit == "ranking from evidence" else tolerance)


def compute_scores(model, network):
    if model.task == "signs":
        return model.predict_signs(network.links)["score"].to_numpy()
    return model.recommend(k=3)["score"].to_numpy()


@pytest.fixture(scope="module")
def compute_reference_scores(small_network):
    """The scores of an uninterrupted fit in one process, cached by the key of `SETTINGS` and the device."""
    return cache(
        lambda fit, device: compute_scores(
            srn.fit(small_network, device=device, **SETTINGS[fit]), small_network
        )
    )


class Interrupter(srn.Callback):
    """Keeps snapshots as a run does, and stops at the `after`-th."""

    def __init__(self, snapshots, after, name=""):
        self.snapshots, self.after, self.name = snapshots, after, name

    def stage(self, name):
        return Interrupter(self.snapshots, self.after, f"{self.name}/{name}")

    def offer_snapshot(self, snapshot):
        self.after[0] -= 1
        if not self.after[0]:
            self.snapshots[self.name] = io.BytesIO()
            torch.save(snapshot(), self.snapshots[self.name])
            raise KeyboardInterrupt

    def restore_snapshot(self):
        if self.name not in self.snapshots:
            return None
        return torch.load(io.BytesIO(self.snapshots.pop(self.name).getvalue()), weights_only=True)


@pytest.mark.parametrize("after", [1, 9])
@pytest.mark.parametrize("fit", SETTINGS)
def test_resumed_fit_equals_uninterrupted_fit(fit, after, small_network, compute_reference_scores):
    snapshots = {}
    with pytest.raises(KeyboardInterrupt):
        srn.fit(small_network, callback=Interrupter(snapshots, [after]), **SETTINGS[fit])
    resumed = srn.fit(small_network, callback=Interrupter(snapshots, [0]), **SETTINGS[fit])
    assert not snapshots
    uninterrupted = compute_reference_scores(fit, resolve_device("auto"))
    np.testing.assert_array_equal(compute_scores(resumed, small_network), uninterrupted)


@pytest.mark.parametrize(
    ("name", "options"),
    [("Adam", {"lr": 0.1}), ("SGD", {"lr": 0.002, "momentum": 0.5}), ("LBFGS", {"lr": 0.1, "max_iter": 3})],
)
def test_train_matches_a_plain_loop_with_any_torch_optimizer(name, options):
    actual, expected = (nn.ParameterList([torch.tensor([3.0, -2.0])]) for _ in range(2))
    optimizer = getattr(torch.optim, name)(actual.parameters(), **options)
    bri.train(actual, lambda module: {"loss": module[0].pow(4).sum()}, optimizer, steps=10)

    def closure():
        optimizer.zero_grad()
        (loss := expected[0].pow(4).sum()).backward()
        return loss

    optimizer = getattr(torch.optim, name)(expected.parameters(), **options)
    for _ in range(10):
        optimizer.step(closure)
    torch.testing.assert_close(actual[0], expected[0])


def test_training_stops_early_with_the_best_weights_and_reports_each_term():
    class ScalarRecorder(srn.Callback):
        def scalars(self, step, values):
            seen[step] = set(values)

    module, seen = nn.ParameterList([torch.zeros(1)]), {}
    validation = bri.Validation("gap", lambda module: abs(module[0].item() - 2), False, patience=2)
    trained = bri.train(
        module,
        lambda module: {"pull": -module[0].sum()},
        torch.optim.Adam(module.parameters(), 0.1),
        steps=500,
        validation=validation,
        callback=ScalarRecorder(),
    )
    assert (trained.steps, max(seen)) == (20, 40)
    assert module[0].item() == pytest.approx(2, abs=1e-3)
    assert seen[10] == {"loss/pull", "loss/total", "validation/gap"}


@pytest.mark.parametrize(("min_steps", "expected_steps"), [(0, 4), (6, 6)])
def test_improvement_below_min_delta_stops_training(min_steps, expected_steps):
    module, scores = nn.ParameterList([torch.zeros(1)]), iter([0, 0.5, *(1 + 1e-4 * np.arange(50))])
    validation = bri.Validation(
        "score", lambda _: next(scores), patience=2, min_steps=min_steps, min_delta=0.01
    )
    loss, optimizer = lambda module: {"pull": -module[0].sum()}, torch.optim.Adam(module.parameters(), 0.1)
    assert (
        bri.train(module, loss, optimizer, steps=50, validation=validation, validation_interval=1).steps
        == expected_steps
    )


def test_a_diverged_fit_leaves_a_model_that_can_be_saved(small_network, tmp_path):
    with pytest.raises(DivergedError, match="learning_rate") as caught:
        srn.fit(small_network, "signs", "bri", learning_rate=1e12)
    caught.value.last_good.save(tmp_path / "model.pt")
    assert np.isfinite(compute_scores(srn.load(tmp_path / "model.pt"), small_network)).all()


def test_status_without_labels_rises_with_in_degree(small_network):
    network = srn.data.settle(small_network)
    links = network.coded_links
    network = replace(network, coded_links=replace(links, sign=0 * links.sign))
    degrees = np.bincount(links.target, minlength=len(network.users))
    for seed in range(4):
        module, _ = fit_factors(network, bri.SignSettings("status", steps=10), seed=seed)
        assert np.corrcoef(module.head.status(module.user_factors).detach(), degrees)[0, 1] > 0


@pytest.mark.parametrize("fit", SETTINGS)
def test_no_tensor_is_made_on_the_default_device(fit, small_network, compute_reference_scores):
    """With `meta` as the default, a tensor created without a device breaks the result, as on a GPU."""
    expected = compute_reference_scores(fit, CPU)
    with torch.device("meta"):
        model = srn.fit(small_network, device="cpu", **SETTINGS[fit])
        np.testing.assert_array_equal(compute_scores(model, small_network), expected)
        if fit in ("ratings", "ranking"):
            assert srn.fit(small_network, fit, "bri", device="cpu", protocol="random", steps=2).summary


@pytest.mark.cuda
@pytest.mark.parametrize("fit", SETTINGS)
def test_cuda_agrees_with_the_cpu_and_checkpoints_cross_devices(fit, small_network, tmp_path):
    cpu, cuda = (srn.fit(small_network, device=device, **SETTINGS[fit]) for device in ("cpu", "cuda"))
    expected = compute_scores(cuda, small_network)
    assert_similar(fit, compute_scores(cpu, small_network), expected, 0.02)
    cuda.save(tmp_path / "model.pt")
    for device in ("cpu", "cuda"):
        loaded = srn.load(tmp_path / "model.pt", device=device)
        np.testing.assert_allclose(compute_scores(loaded, small_network), expected, atol=1e-4)


WORKER = """
import sys, torch, srn_torch as srn
rank, directory = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{directory}/group", rank=rank, world_size=2)
network = srn.synthetic_network(users=80, seed=1)
shard = srn.bri.Objective(srn.data.settle(network), srn.bri.BRISettings()).batches["ratings"].pairs
assert abs(len(shard) - len(network.coded_ratings) / 2) < 1
for fit, settings in %r.items():
    srn.fit(network, device="cpu", **settings).save(f"{directory}/{fit}{rank}.pt")
torch.distributed.destroy_process_group()
"""


def test_two_processes_match_one(small_network, tmp_path, compute_reference_scores):
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback}
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER % SETTINGS, rank, tmp_path], env=environment)
        for rank in "01"
    ]
    try:
        assert [worker.wait(120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    for fit in SETTINGS:
        first, second = (
            compute_scores(srn.load(tmp_path / f"{fit}{rank}.pt"), small_network) for rank in "01"
        )
        np.testing.assert_array_equal(first, second)
        assert_similar(fit, first, compute_reference_scores(fit, CPU), 2e-3)
