"""Snapshots of a run's stages on disk, and interrupts that wait until the current one is saved."""

import hashlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch.distributed as dist

from srn_torch.callback import Snapshot
from srn_torch.checkpoint.io import read_checkpoint, write_checkpoint

_MAX_SAVING_FRACTION = 0.05  # Of the run's time, at most.


class Snapshots:
    """Writes to `directory` (None on ranks other than 0), and reads from `resume_directory`."""

    def __init__(self, directory: Path | None, resume_directory: Path | None, interval: float) -> None:
        self.directory, self.resume_directory, self.interval = directory, resume_directory, interval
        self._next_save_time = time.monotonic() + interval
        self._active_stage: str | None = None  # The stage that will soon offer a snapshot again.
        self._stop_requested = False

    def offer_snapshot(self, stage: str, snapshot: Callable[[], Snapshot]) -> None:
        self._active_stage = stage
        started = time.monotonic()
        if self.directory is not None and (self._stop_requested or started >= self._next_save_time):
            self.save(stage, snapshot())
            cost = time.monotonic() - started
            self._next_save_time = started + (
                max(self.interval, cost / _MAX_SAVING_FRACTION) if self.interval else 0
            )
        if self._stop_requested:
            raise KeyboardInterrupt

    def check_interrupt(self, stage: str | None) -> None:
        """Raise a deferred interrupt, unless `stage` is the one that will offer another snapshot."""
        if stage is None or stage != self._active_stage:
            self._active_stage = None
            if self._stop_requested:
                raise KeyboardInterrupt

    def save(self, stage: str, snapshot: Snapshot) -> None:
        if self.directory is not None:
            write_checkpoint(self.directory / _get_file_name(stage), "snapshot", snapshot)

    def load(self, stage: str) -> Snapshot | None:
        if self.resume_directory is None:
            return None
        path = self.resume_directory / _get_file_name(stage)
        found: list[Any] = [
            read_checkpoint(path)[1] if self.directory is not None and path.exists() else None
        ]
        if dist.is_initialized():
            dist.broadcast_object_list(found)
        return found[0]

    @contextmanager
    def defer_interrupts(self) -> Iterator[None]:
        """Ctrl-C or SIGTERM waits for the next snapshot, if one is near. A second one does not."""

        def request_stop(*_: object) -> None:
            is_immediate = self._stop_requested or self._active_stage is None
            self._stop_requested = True
            if is_immediate:
                raise KeyboardInterrupt

        def ignore_interrupts(unraisable: Any) -> None:
            # Python drops an exception in a compiler's callback. The next progress raises it again.
            if unraisable.exc_type is not KeyboardInterrupt:
                previous_hook(unraisable)

        in_main_thread = threading.current_thread() is threading.main_thread()
        signals = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        previous = {number: signal.signal(number, request_stop) for number in signals}
        previous_hook, sys.unraisablehook = sys.unraisablehook, ignore_interrupts
        try:
            yield
        except Exception:
            # Compiled code turns an interrupt into another error, such as a SystemError.
            if self._stop_requested:
                raise KeyboardInterrupt from None
            raise
        finally:
            sys.unraisablehook = previous_hook
            for number, handler in previous.items():
                signal.signal(number, handler)


def _get_file_name(stage: str) -> str:
    return hashlib.sha256(stage.encode()).hexdigest()[:16] + ".pt"
