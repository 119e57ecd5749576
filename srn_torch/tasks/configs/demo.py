"""The keys of `srn-torch` with no task."""

from dataclasses import dataclass, field

from srn_torch.data.settings import DataSettings
from srn_torch.errors import UserError
from srn_torch.tasks.configs.base import TaskConfig

MISSING_TASK_MESSAGE = (
    "Name a task, as in task=signs. srn-torch --help lists the tasks, with an example of each."
)


@dataclass
class DemoConfig(TaskConfig):
    task: str = "demo"
    data: DataSettings = field(default_factory=DataSettings)  # Only the synthetic network.

    def check(self) -> None:
        super().check()
        if self.data not in (DataSettings(), DataSettings(name="synthetic")):
            raise UserError(MISSING_TASK_MESSAGE)
