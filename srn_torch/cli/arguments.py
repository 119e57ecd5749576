"""Translate the command line into arguments that Hydra accepts."""

import os
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString

from srn_torch._utils.files import expand_path
from srn_torch.cli.config_files import CONFIG_FILE, escape_interpolations, read_config, read_saved_config
from srn_torch.cli.schemas import (
    describe_unknown_key,
    get_known_keys,
    get_path_keys,
    list_keys,
    list_schemas,
    register_configs,
)
from srn_torch.errors import UserError
from srn_torch.tasks.configs.base import TaskConfig

_TEXT_KEYS = ("start", "resume", "hydra.run.dir", "hydra.sweep.dir")  # Beside the tasks' input files.
_GROUPS = ("task", "experiment", "data", "model")
_SWEEP = re.compile(r"(choice|range|interval|glob|sort|shuffle|tag|int|float|str)\(.*\)")
_PRIMARY_CONFIG_NAME = "given_settings"  # Holds a flat file's or a resumed run's settings.

Overrides = dict[str, str | None]  # The value of a bare `~key` is None.


def prepare_arguments(arguments: list[str]) -> list[str]:
    """Quote paths and dates, merge a flat YAML file or a resumed run's settings, and register the configs."""
    options = _parse_flags(arguments)
    if options.shell_completion:
        register_configs(list_schemas())
        return arguments
    flags = [word for word in arguments if word not in options.overrides]
    overrides = dict(map(_split_override, options.overrides))
    # Hydra fails on null for a group, where it can only mean the default.
    overrides = {key: value for key, value in overrides.items() if key not in _GROUPS or value != "null"}

    sweep = options.multirun or overrides.get("hydra.mode") == "MULTIRUN"
    if sweep:
        _check_sweep(overrides)

    settings = _read_flat_config(options)
    resume = overrides.get("resume") or (settings or {}).get("resume") or "null"
    overrides = {key: value and _prepare_value(key, value, sweep) for key, value in overrides.items()}
    if resume != "null":
        if sweep:
            raise UserError(
                "resume continues one run, not a sweep. Leave out -m and name one job's directory."
            )
        settings = _prepare_resume(expand_path(_unquote(resume)), overrides, settings, options)
    if settings is not None:
        _store_primary_config(settings, overrides)
        flags += ["--config-name", _PRIMARY_CONFIG_NAME]
    schemas = _select_schemas(overrides, options)
    register_configs(schemas or list_schemas())  # Hydra copies its whole store for each look-up of --help.
    words = [
        key if value is None else f"{_prefix_key(key, value, schemas, sweep)}={value}"
        for key, value in overrides.items()
    ]
    return [*words, *flags]


def _parse_flags(arguments: list[str]) -> Namespace:
    """Parse the flags of Hydra that matter here, and those whose value would look like an override."""
    parser = ArgumentParser(add_help=False)
    parser.add_argument("overrides", nargs="*")
    for names in ("--multirun -m", "--shell-completion -sc"):
        parser.add_argument(*names.split(), action="store_true")
    for names in (
        "--config-name -cn",
        "--config-dir -cd",
        "--config-path -cp",
        "--cfg -c",
        "--package -p",
        "--info -i",
    ):
        parser.add_argument(*names.split(), nargs="?")
    return parser.parse_known_intermixed_args(arguments)[0]


def _select_schemas(overrides: Overrides, options: Namespace) -> list[type[TaskConfig]]:
    """The schemas of the tasks that `overrides` name; none if a YAML file decides the task."""
    if options.config_name or options.config_dir or {"experiment", "~task", "+experiment"} & overrides.keys():
        return []
    tasks = re.findall(r"\w+", overrides.get("task") or "demo")
    return [schema for schema in list_schemas() if schema.task in tasks]


def _prefix_key(key: str, value: str, schemas: list[type[TaskConfig]], sweep: bool) -> str:
    """Add `++` to a key that the config may lack. Hydra would refuse it, where `build_job` only warns."""
    if key in _GROUPS or key.startswith(("+", "~", "hydra.", "hydra/")):
        return key
    is_swept = sweep and bool(_SWEEP.fullmatch(value))  # A sweeper reports its parameters with their prefix.
    if not schemas:
        return key if is_swept else f"++{key}"
    if not any(f"{known}.".startswith(f"{key}.") for known in get_known_keys()):
        raise UserError(describe_unknown_key(key))
    return key if all(key in list_keys(schema) for schema in schemas) else f"++{key}"


def _split_override(word: str) -> tuple[str, str | None]:
    key, equals, value = word.partition("=")
    if not equals and not key.startswith("~"):
        raise UserError(f"'{word}' is not a setting. Write key=value, as in task=signs; see --help.")
    return key, value if equals else None


def _check_sweep(overrides: Overrides) -> None:
    directory = overrides.get("hydra.sweep.dir")
    if directory and _exists(f"{_unquote(directory)}/multirun.yaml"):
        raise UserError(f"{directory} holds another sweep. Choose another hydra.sweep.dir.")
    # The sweeper is set up before any of the swept files is read.
    sweeps_tasks = any(re.search("[,(]", overrides.get(group) or "") for group in ("task", "experiment"))
    has_direction = {"direction", "hydra.sweeper.direction"} & overrides.keys()
    if sweeps_tasks and overrides.get("hydra/sweeper") == "optuna" and not has_direction:
        raise UserError("To search over tasks or experiments, give direction=maximize or direction=minimize.")


def _prepare_value(key: str, value: str, sweep: bool) -> str:
    if key.lstrip("+~") not in (*get_path_keys(), *_TEXT_KEYS) or value == "null":
        if not sweep and re.fullmatch(r"[^][{}'\"\\]*,[^][{}'\"]*", value):
            raise UserError(
                f"{key}={value} has sweeps_tasks values. To sweep, add -m. For a list, write [a,b]."
            )
        return value
    if _SWEEP.fullmatch(value) and not _exists(value):
        return value
    parts = value.split(",") if sweep and not _exists(_unquote(value)) else [value]
    texts = [_unquote(part) for part in parts]
    # Interpolations, as in hydra.run.dir=runs/${seed}, keep working, but not in the name of a real file.
    texts = [escape_interpolations(text) if _exists(text) else text for text in texts]
    return ",".join(_quote(expand_path(text) if text.startswith("~/") else text) for text in texts)


def _exists(text: str) -> bool:
    return os.path.exists(expand_path(text))  # noqa: PTH110 (pathlib raises on invalid names)


def _quote(text: object) -> str:
    """`text` as one value in Hydra's grammar."""
    return QuotedString(str(text), Quote.single).with_quotes()


def _unquote(value: str) -> str:
    """Hydra's users often quote paths themselves."""
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value


def _read_flat_config(options: Namespace) -> dict[str, Any] | None:
    """The file that `--config-name` names, unless it has a defaults list, which is Hydra's to compose."""
    if options.config_name is None:
        return None
    path = expand_path(options.config_dir or ".") / f"{options.config_name.removesuffix('.yaml')}.yaml"
    if options.config_path is not None:
        raise UserError("--config-path would hide the package's own configs. Use --config-dir in its place.")
    if not path.is_file():
        raise UserError(f"There is no config at {path}. Give its directory as --config-dir.")
    settings = read_config(path)
    if "defaults" not in settings:
        return settings
    if path.stem == "config":
        raise UserError(f"Give {path} another name: the package's own config.yaml comes first.")
    return None


def _prepare_resume(
    path: Path, overrides: Overrides, given: dict[str, Any] | None, options: Namespace
) -> dict[str, Any] | None:
    """Point `overrides` at the run's directory, and return the settings to compose from."""
    directory = path.parent if path.suffix == ".pt" or path.is_file() else path
    overrides["resume"] = _quote(escape_interpolations(str(directory)))
    overrides.setdefault("hydra.run.dir", overrides["resume"])
    if not (directory / CONFIG_FILE).is_file():
        if not {"task", "experiment"} & overrides.keys() and options.config_name is None:
            raise UserError(
                f"{directory} holds no run to resume. Name a run's directory, or start it with task=..."
            )
        return given
    if options.config_name is not None:
        return given  # The file is complete, and the run refuses it if it has changed.

    saved = read_saved_config(directory)
    for group in ("task", "experiment"):
        # The saved settings replace the group's file, whose --config-dir may not be given again.
        if (choice := overrides.pop(group, None)) not in (None, saved.get(group)):
            raise UserError(
                f"The run in {directory} began with {group}={saved.get(group)}, not {choice}. "
                "Resume with the same settings, or start a new run without resume."
            )
    return saved


def _store_primary_config(settings: dict[str, Any], overrides: Overrides) -> None:
    """Make `settings` the primary config. Text under a group's name chooses, as on the command line."""
    if "_target_" in settings:  # A run's saved config, which is complete.
        if {"task", "experiment"} & overrides.keys():
            raise UserError("A run's saved config names its own task. Leave out task= and experiment=.")
        overrides["~task"] = None
    else:
        for group in _GROUPS:
            if not isinstance(settings.get(group), dict) and (choice := settings.pop(group, None)):
                overrides.setdefault(group, choice)
    for group in {"data", "model"} & overrides.keys():
        settings.get(group, {}).pop("name", None)
    ConfigStore.instance().store(_PRIMARY_CONFIG_NAME, {"defaults": ["config", "_self_"], **settings})
