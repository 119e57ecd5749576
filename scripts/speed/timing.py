"""Timers for the benchmark: a function in this process, or a command in a new one."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

from srn_torch.cli.main import main

# A child's peak memory starts from its parent's, so a small intermediate process launches it.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - started, peak / 1e9)
"""


class Row(NamedTuple):
    work: str
    ours_seconds: float  # NaN if the peer's quality was not reached.
    peer: str
    peer_seconds: float

    def to_cells(self) -> dict[str, str]:
        return {
            "Work": self.work,
            "Ours": f"{self.ours_seconds:.3g} s",
            "Peer": f"{self.peer}, {self.peer_seconds:.3g} s",
            "Times as fast": f"{self.peer_seconds / self.ours_seconds:,.2f}",
        }


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # The peak resident memory.
    output_lines: list[str]

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.1f} GB"


def measure_seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The best of a few runs."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def run_python(*arguments: object, interpreter: str = sys.executable) -> Cost:
    """A new interpreter, from its start to its end."""
    command = [sys.executable, "-c", _LAUNCHER, interpreter, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        raise RuntimeError(f"{arguments} failed:\n{process.stderr}")
    *output_lines, cost = process.stdout.splitlines()
    return Cost(*map(float, cost.split()), output_lines)


def run_task(*arguments: object, output_directory: object) -> None:
    """`srn-torch` on the CPU in this process, so without start-up and imports."""
    keys = [*map(str, arguments), "device=cpu", f"hydra.run.dir={output_directory}"]
    with mock.patch.object(sys, "argv", ["srn-torch", *keys]):
        main()


def run_command_line(*arguments: object, output_directory: object = None) -> Cost:
    """`srn-torch` on the CPU, with start-up, reading, the report and saving."""
    with tempfile.TemporaryDirectory() as temporary:
        return run_python(
            "-m", "srn_torch", *arguments, "device=cpu", f"hydra.run.dir={output_directory or temporary}"
        )
