"""YAML files of settings: a user's own, and the one that a run saves."""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from srn_torch._utils.files import write_text
from srn_torch.errors import UserError

CONFIG_FILE = Path(".hydra/config.yaml")


def read_config(path: Path) -> dict[str, Any]:
    """Interpolations are left as they are."""
    content: Any = OmegaConf.to_container(OmegaConf.load(path))
    if not isinstance(content, dict):
        raise UserError(f"{path} is a list. Write it as lines of key: value, such as task: signs.")
    return content


def save_config(directory: Path, settings: dict[str, Any]) -> None:
    write_text(directory / CONFIG_FILE, OmegaConf.to_yaml(escape_interpolations(settings)))


def read_saved_config(directory: Path) -> dict[str, Any]:
    settings = read_config(directory / CONFIG_FILE)
    if "_target_" in settings:
        return settings
    if (directory / "metrics.json").exists():
        return {}  # A finished run only reports that, and needs no settings.
    raise UserError(
        f"The run in {directory} was begun by an earlier release or another program. "
        "Finish it there, or start a new run in another directory."
    )


def escape_interpolations(value: Any) -> Any:
    """Escape each `${` in `value`, so that Hydra does not interpolate it."""
    if isinstance(value, dict):
        return {key: escape_interpolations(part) for key, part in value.items()}
    return value.replace("${", r"\${") if isinstance(value, str) else value
