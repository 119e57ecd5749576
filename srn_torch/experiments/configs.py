"""The configs of the experiments of Yang et al. (2012). Their grids are in `conf/experiment/`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from srn_torch.data.settings import DataSettings
from srn_torch.errors import UserError
from srn_torch.models.signs.settings import SignSettings
from srn_torch.registry import get_model_spec
from srn_torch.tasks.configs.base import HoldOut, TaskConfig, bounded_field, iterate_settings

logger = logging.getLogger(__name__)


@dataclass
class StudyConfig(TaskConfig):
    data: DataSettings = field(default_factory=DataSettings)
    repeats: int = bounded_field(1, default=5)  # The number of seeds to average.

    def check(self) -> None:
        super().check()
        for key, _, grid in iterate_settings(self):
            if isinstance(grid, list) and "." not in key and not 0 < len(set(map(repr, grid))) == len(grid):
                raise UserError(f"{key}={grid} must list one value or more, each once.")


@dataclass
class SignStudyConfig(StudyConfig):
    task: str = "signs"
    model: SignSettings = field(default_factory=SignSettings)  # Shared by all `models`.
    models: list[str] = field(default_factory=list)

    def check(self) -> None:
        super().check()
        for name in self.models:
            get_model_spec(name, "signs")


@dataclass
class LabelsConfig(SignStudyConfig):
    labels: list[Any] = field(default_factory=list)  # Label counts, or fractions below 1.

    def check(self) -> None:
        super().check()
        if not all(isinstance(labels, int | float) for labels in self.labels):
            raise UserError(f"labels={self.labels} must list counts and fractions, as in labels=[0,100,0.5].")


@dataclass
class Table1Config(LabelsConfig):
    baselines: dict[str, Any] = field(default_factory=dict)  # Model name to label count or fraction.


@dataclass
class Figure4Config(SignStudyConfig):
    dimensions: list[int] = field(default_factory=list)


@dataclass
class Figure5Config(SignStudyConfig):
    mixtures: list[float] = field(default_factory=list)  # Values of p = q.
    rating_weights: list[float] = field(default_factory=list)


@dataclass
class Table3Config(StudyConfig):
    """Its `model.*` keys are those of `task=ratings`, or of `task=ranking` if the data are likes."""

    task: str = "ratings"
    split: HoldOut = field(default_factory=HoldOut)
    model: dict[str, Any] = field(default_factory=dict)  # Overrides the settings of every row.
    rows: dict[str, Any] = field(default_factory=dict)  # Each row's settings, by its label.

    def check(self) -> None:
        super().check()
        if not self.rows or not all(isinstance(row, dict) and "name" in row for row in self.rows.values()):
            raise UserError(
                "Every entry of rows needs a model name, as in +rows.wide={name:bri,dimensions:64}."
            )


def get_shared_settings(model: Mapping[str, Any], default: str) -> dict[str, Any]:
    """Return the `model.*` keys for all models of a grid, without `name` and the keys that it fixes."""
    dropped = {"name"}
    if (name := model.get("name", default)) != default:
        logger.warning("This experiment iterates over its own models, so it ignores model=%s.", name)
        dropped |= get_model_spec(name).fixed.keys()
    return {key: value for key, value in model.items() if key not in dropped}
