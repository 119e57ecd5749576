"""Resource errors and interrupts each produce one message."""

import errno
import signal
import sys

import pytest
import torch

import srn_torch as srn
from srn_torch.cli.distributed import has_own_gpu
from srn_torch.cli.snapshots import Snapshots
from srn_torch.tasks import signs

QUICK = ["task=signs", "model=random"]


def build_failing_function(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_a_full_disk_is_named_and_the_run_can_be_finished(cli, own_files, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", build_failing_function(OSError(errno.ENOSPC, "No space left on device")))
        with pytest.raises(SystemExit, match=r"model\.pt.*No space left.*resume="):
            cli(*QUICK, *own_files)
    assert srn.load(cli("resume=run") / "model.pt").settings.name == "random"


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (build_failing_function(torch.OutOfMemoryError("CUDA out of memory.")), "GPU ran out.*device=cpu"),
        (build_failing_function(MemoryError()), "machine ran out"),
        (lambda *_: torch.empty(2**60, dtype=torch.uint8), "machine ran out"),
    ],
)
def test_running_out_of_memory_gets_one_message(cli, monkeypatch, fail, message):
    monkeypatch.setattr(signs, "load_network", fail)
    with pytest.raises(SystemExit, match=message):
        cli(*QUICK)


def test_interrupt_wrapped_by_a_kernel_still_exits_with_130(cli, monkeypatch, capsys):
    def kernel(*_):
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt as stop:
            raise SystemError("CPUDispatcher returned a result with an exception set") from stop

    monkeypatch.setattr(signs, "load_network", kernel)
    with pytest.raises(SystemExit, match="130"):
        cli(*QUICK)
    assert "Stopped. Continue with" in capsys.readouterr().err


def test_interrupt_in_a_finaliser_is_raised_again(monkeypatch):
    class Finaliser:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    reported, snapshots = [], Snapshots(None, None, 30)
    monkeypatch.setattr(sys, "unraisablehook", reported.append)
    with snapshots.defer_interrupts():
        Finaliser()
        with pytest.raises(KeyboardInterrupt):
            snapshots.check_interrupt(None)
    assert reported == []


@pytest.mark.parametrize(
    ("device", "gpu_count", "ranks", "nccl"),
    [("cuda", 2, 2, True), ("cuda", 1, 2, False), ("cpu", 2, 2, False), ("cuda:1", 2, 2, False)],
)
def test_nccl_needs_a_gpu_for_each_rank(monkeypatch, device, gpu_count, ranks, nccl):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    assert has_own_gpu(torch.device(device)) == nccl
