"""The keys of `task=growth`, `task=generate`, `task=compare` and `task=forecast`."""

from dataclasses import dataclass, field

from srn_torch.data.datasets.registry import require_ordered
from srn_torch.data.settings import DataSettings
from srn_torch.errors import UserError
from srn_torch.growth.settings import GrowthSettings
from srn_torch.tasks.configs.base import HoldOut, TaskConfig, bounded_field, input_file


@dataclass
class LogConfig(TaskConfig):
    """Which log of actions to read."""

    data: DataSettings = field(default_factory=DataSettings)
    start: str | None = None  # A number or a date; earlier actions are the initial state.

    def check(self) -> None:
        super().check()
        require_ordered(self.data)

    def require_data(self, *keys: str) -> None:
        """The built-in network may not stand in for the data that these keys belong with, if any is set."""
        given = [key for key in keys if getattr(self, key) not in (None, DataSettings())]
        if given and not (self.data.name or self.data.links or self.data.ratings or self.data.signs):
            raise UserError(
                f"task={self.task} needs a network to go with the {given[0]} that you gave. Set data.links= "
                "and data.ratings= to your files, or name a set, such as data=synthetic."
            )


@dataclass
class FitConfig(LogConfig):
    """What the tasks that fit a growth model share."""

    model: GrowthSettings = field(default_factory=GrowthSettings)


@dataclass
class GrowthConfig(FitConfig):
    task: str = "growth"
    model: GrowthSettings = field(default_factory=lambda: GrowthSettings(name="full"))
    split: HoldOut = field(default_factory=lambda: HoldOut(test=0.0))


@dataclass
class GenerateConfig(LogConfig):
    task: str = "generate"
    checkpoint: str | None = input_file()  # A run's model.pt, or a preset.
    actions: int | None = bounded_field(1, default=None)  # How much to generate; or else `days`.
    days: float | None = bounded_field(0, default=None)
    samples: int = bounded_field(1, default=1)  # Networks to sample.

    def check(self) -> None:
        super().check()
        self.require_data("data")


@dataclass
class CompareConfig(FitConfig):
    task: str = "compare"
    checkpoint: str | None = input_file()
    samples: int = bounded_field(1, default=10)  # Networks to sample from each variant.

    def check(self) -> None:
        super().check()
        self.require_data("checkpoint")


@dataclass
class ForecastConfig(FitConfig):
    task: str = "forecast"
    checkpoint: str | None = input_file()
    split: HoldOut = field(default_factory=HoldOut)
    refit: bool = True  # Fit again on everything after measuring.
    users: str | None = input_file()  # The users to forecast for; all by default.
    k: int = bounded_field(1, default=10)  # Links and items for each user.

    def check(self) -> None:
        super().check()
        self.require_data("checkpoint", "users")
