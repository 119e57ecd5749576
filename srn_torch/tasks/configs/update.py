"""The keys of `task=update`."""

from dataclasses import dataclass, field

from srn_torch.data.settings import DataSettings
from srn_torch.tasks.configs.base import TaskConfig, input_file


@dataclass
class RemoveConfig:
    """Files of the ids and the pairs to delete, after any new rows are added."""

    users: str | None = input_file()
    items: str | None = input_file()
    links: str | None = input_file()
    ratings: str | None = input_file()


@dataclass
class UpdateConfig(TaskConfig):
    task: str = "update"
    checkpoint: str | None = input_file()
    data: DataSettings = field(default_factory=DataSettings)  # An unset key has its value from the fit.
    remove: RemoveConfig = field(default_factory=RemoveConfig)
    counts: str | None = None  # add or replace, for undated counts that differ from the stored ones.
    max_gap: float | None = None  # The longest accepted gap in time, in days for dates.
