"""The result of a task, which the command line writes to the output directory."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from srn_torch.report.content import Section, Table

__all__ = ["Outcome"]


class Saveable(Protocol):
    def save(self, path: Path) -> None: ...


@dataclass
class Outcome:
    """What a task function returns.

    Args:
        metrics: Written to `metrics.json` and TensorBoard.
        objective: The name of the metric that a sweeper receives.
        models: Checkpoints, by file name.
        tables: Tables, by file name.
        texts: Text files, by file name.
        sections: The body of `report.html`.
        headline: The first lines of the summary in the terminal.
        user_factors: Ids and vectors for TensorBoard's projector.
    """

    metrics: dict[str, float] = field(default_factory=dict)
    objective: str | None = None
    models: dict[str, Saveable] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    headline: list[str | Table] = field(default_factory=list)
    user_factors: tuple[pd.Index, np.ndarray] | None = None
