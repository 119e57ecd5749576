"""The keys that every task has, and the field types that task configs share."""

from collections.abc import Iterator
from dataclasses import Field, dataclass, field, fields, is_dataclass
from typing import Any

from srn_torch.data.settings import MAX_SEED, TEST_FRACTION
from srn_torch.errors import UserError


def input_file() -> Any:
    """A key that names a file to read. A resume resolves its path, and checks that it is unchanged."""
    return field(default=None, metadata={"path": True})


def bounded_field(minimum: float, default: float | None) -> Any:
    """A number that `check` refuses below `minimum`."""
    return field(default=default, metadata={"minimum": minimum})


@dataclass
class HoldOut:
    """The `split` of a task that holds out a fraction and has no other choice to make."""

    test: float = TEST_FRACTION


@dataclass
class TaskConfig:
    """Each field is a key of the command line, and a field that is a dataclass is a section of keys."""

    task: str = ""
    seed: int = bounded_field(0, default=0)
    device: str = "auto"
    resume: str | None = None  # The directory of the run to continue.
    save_every: float = bounded_field(0, default=30.0)  # Seconds between snapshots.
    direction: str = "maximize"  # What a sweeper should do with the number that the task returns.

    def check(self) -> None:
        """Validate the ranges of the values. It is called before any work starts."""
        for key, setting, value in iterate_settings(self):
            minimum = setting.metadata.get("minimum")
            if minimum is not None and value is not None and not value >= minimum:
                raise UserError(f"{key}={value} is out of range: it must be at least {minimum}.")
        if self.seed > MAX_SEED:
            raise UserError(f"seed={self.seed} is out of range: it must be at most {MAX_SEED}.")


def iterate_settings(config: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any], Any]]:
    """Each setting of a config and its sections: the command-line key, the field and the value."""
    for setting in fields(config):
        value = getattr(config, setting.name)
        if is_dataclass(value):
            yield from iterate_settings(value, f"{prefix}{setting.name}.")
        else:
            yield prefix + setting.name, setting, value
