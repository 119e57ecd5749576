"""The hooks through which a fit reports progress and metrics, and stores snapshots to resume from."""

from collections.abc import Callable, Mapping
from typing import Any

# Only what `torch.load(weights_only=True)` accepts: tensors, numbers, text, None, lists and dicts.
Snapshot = dict[str, Any]


class Callback:
    """Receives the events of one stage of a fit. This base class ignores them; override what you need."""

    def stage(self, name: str) -> "Callback":
        """Return the callback of the substage `name`. A rerun must use the same, distinct names."""
        return self

    def progress(self, done: int, total: int) -> None:
        """Report that `done` of at most `total` units of work are finished."""

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Report the metrics of a training `step`. `values` has `loss/total` and each term."""

    def offer_snapshot(self, snapshot: Callable[[], Snapshot]) -> None:
        """Offer a state from which the stage can resume exactly. Call `snapshot()` only to store it."""

    def restore_snapshot(self) -> Snapshot | None:
        """Return the last snapshot that an interrupted run stored for this stage, if any."""
        return None

    def run_cached[Result](self, name: str, compute: Callable[["Callback"], Result]) -> Result:
        """Run the substage `compute`, unless an interrupted run stored its result, which is plain data."""
        return compute(self.stage(name))


SILENT = Callback()
