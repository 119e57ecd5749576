"""The callback of a command-line run: it forwards to the console, TensorBoard and the snapshots."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from srn_torch.callback import Callback, Snapshot
from srn_torch.cli.console import Console
from srn_torch.cli.snapshots import Snapshots
from srn_torch.cli.tensorboard import TensorBoardLogger

_MIN_CACHED_DURATION = 1 / 30  # As a fraction of the snapshot interval. Quicker stages are run again.


@dataclass(frozen=True)
class Monitor(Callback):
    """Only the rank that writes has a console and a TensorBoard logger."""

    snapshots: Snapshots
    console: Console | None = None
    tensorboard: TensorBoardLogger | None = None
    path: str = ""

    def stage(self, name: str) -> "Monitor":
        self.snapshots.check_interrupt(None)
        return replace(self, path=f"{self.path}{name}/")

    def progress(self, done: int, total: int) -> None:
        self.snapshots.check_interrupt(self.path)
        if self.console is not None:
            self.console.update_progress(self.path, done, total)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        if self.tensorboard is not None:
            self.tensorboard.log_scalars(step, {self.path + name: value for name, value in values.items()})

    def offer_snapshot(self, snapshot: Callable[[], Snapshot]) -> None:
        self.snapshots.offer_snapshot(self.path, snapshot)

    def restore_snapshot(self) -> Snapshot | None:
        return self.snapshots.load(self.path)

    def run_cached[Result](self, name: str, compute: Callable[[Callback], Result]) -> Result:
        stage_callback = self.stage(name)
        key = f"{stage_callback.path}:result"
        if (cached := self.snapshots.load(key)) is not None:
            return cached["result"]
        started = time.monotonic()
        result = compute(stage_callback)
        if time.monotonic() - started >= _MIN_CACHED_DURATION * self.snapshots.interval:
            self.snapshots.save(key, {"result": result})
        self.snapshots.check_interrupt(None)
        return result
