"""The config of `task=signs`."""

from dataclasses import dataclass, field

from srn_torch.data.settings import DataSettings, SplitSettings
from srn_torch.models.signs.settings import SignSettings
from srn_torch.tasks.configs.base import TaskConfig


@dataclass
class SignsConfig(TaskConfig):
    task: str = "signs"
    data: DataSettings = field(default_factory=DataSettings)
    split: SplitSettings = field(default_factory=SplitSettings)
    model: SignSettings = field(default_factory=SignSettings)
    refit: bool = True  # Refit on all links after the evaluation.
