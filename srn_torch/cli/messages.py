"""Format an error of Hydra, OmegaConf or YAML as one line that names the key or the file."""

from hydra.errors import MissingConfigException, OverrideParseException
from yaml import YAMLError

from srn_torch.cli.schemas import describe_unknown

_HINTS = {
    "data": " Give your own files as data.links=... and data.ratings=...",
    "experiment": " For one of your own, give the directory that holds experiment/ as --config-dir.",
    "hydra/sweeper": " A sweeper is a package of its own, such as hydra-optuna-sweeper.",
}


def describe_config_error(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return describe_unknown(group, name, error.options) + _HINTS.get(group, "")
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Put the value in quotes: \"key='value'\"."
    return ": ".join(_summarise_error(cause) for cause in (error, error.__cause__) if cause) + "."


def _summarise_error(error: BaseException) -> str:
    """Keep a YAML error's location and OmegaConf's key, and drop Hydra's advice after the first line."""
    if isinstance(error, YAMLError):
        return "Cannot read the YAML: " + " ".join(str(error).split())
    key = getattr(error, "full_key", None)
    return (f"{key}: " if key else "") + str(error).partition("\n")[0].rstrip(".:")
