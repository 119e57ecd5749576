"""Convert Hydra's composed config to the dataclass of the task that it names."""

import difflib
import importlib
import inspect
import json
import os
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import Field, asdict, dataclass, fields, is_dataclass, replace
from functools import cache, reduce
from pathlib import Path
from typing import Any, cast, get_type_hints

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from srn_torch._utils.files import expand_path
from srn_torch.callback import Callback
from srn_torch.data.datasets.registry import NAMED_SETS
from srn_torch.errors import UserError
from srn_torch.experiments.configs import StudyConfig
from srn_torch.tasks import configs
from srn_torch.tasks.configs.base import TaskConfig, iterate_settings
from srn_torch.tasks.configs.demo import MISSING_TASK_MESSAGE, DemoConfig


@dataclass(frozen=True)
class Job:
    """A task's function, and the config to call it with."""

    target: str
    function: Callable[[Any, Callback], Any]
    config: TaskConfig
    experiment: str | None
    ignored: list[str]  # Keys that were given, and that only other tasks read.

    def get_settings(self) -> dict[str, Any]:
        """Every setting under its command-line key, after a round trip through JSON."""
        flat = {"experiment": self.experiment} | {
            key: value for key, _, value in iterate_settings(self.config)
        }
        return json.loads(json.dumps(flat))

    def to_config(self) -> dict[str, Any]:
        """The config from which `build_job` makes this job again, with no other file."""
        return {"_target_": self.target, "experiment": self.experiment, **asdict(self.config)}

    def get_input_files(self) -> dict[str, str]:
        """The paths that were given, by key."""
        return {
            key: value
            for key, setting, value in iterate_settings(self.config)
            if value and _is_path_field(setting)
        }

    def resolve_paths(self, directory: Path) -> "Job":
        """Make the paths that exist relative to `directory` absolute. A name, such as a preset's, stays."""
        config = deepcopy(self.config)
        for key, name in self.get_input_files().items():
            if os.path.exists(path := directory / expand_path(name)):  # noqa: PTH110 (pathlib raises on invalid names)
                *sections, last = key.split(".")
                setattr(reduce(getattr, sections, config), last, str(path))
        return replace(self, config=config)


def register_configs(schemas: Iterable[type[TaskConfig]]) -> None:
    """Store the defaults of `schemas` in Hydra, under their class names, and the named data sets."""
    store = ConfigStore.instance()
    for schema in schemas:
        # As plain data, so that a key of another task can be added, and then reported as ignored.
        group = "hydra/schema" if issubclass(schema, StudyConfig) else None
        store.store(schema.__name__, asdict(schema()), group, package="_global_")
    for name in NAMED_SETS:
        store.store(group="data", name=name, node={"name": name})
    Plugins.instance()  # Hydra's plugins store their own configs when they are discovered.
    if "optuna.yaml" in store.list("hydra/sweeper"):
        optuna = store.load("hydra/sweeper/optuna.yaml").node
        optuna.direction = "${direction}"  # Its own default is to minimise, whatever the task's metric.
        store.store("optuna", optuna, group="hydra/sweeper")


def build_job(composed: DictConfig, experiment: str | None = None, task: str | None = None) -> Job:
    """The function that `_target_` names, with the config that its `config` is annotated with.

    `experiment` and `task` are the files that Hydra chose.
    """
    values = cast(dict[str, Any], OmegaConf.to_container(composed))
    if isinstance(label := values.pop("experiment", None), dict):
        raise UserError(f"Begin experiment/{experiment}.yaml with the line: # @package _global_")
    if "_target_" not in values:
        raise UserError(MISSING_TASK_MESSAGE)
    target = values.pop("_target_")
    function, schema = _resolve_target(target)
    if experiment and task in {known.task for known in list_schemas()} - {schema.task}:
        raise UserError(f"experiment={experiment} sets its own task. Leave out task={task}.")
    if (named := values.get("task", schema.task)) != schema.task:
        raise UserError(
            f"In a file with a defaults list, choose the task there: '- override /task: {named}'."
        )
    ignored = list(_pop_unused_keys(values, schema))
    for key in ignored:
        if key not in get_known_keys():
            raise UserError(describe_unknown_key(key))
    if schema is DemoConfig and any(key.startswith(("checkpoint", "model")) for key in ignored):
        raise UserError(MISSING_TASK_MESSAGE)
    try:
        config = cast(TaskConfig, OmegaConf.to_object(OmegaConf.merge(schema, values)))
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0].rstrip(".")
        if "ListConfig" in cause:
            cause = "it must be a list, such as [1,2]"
        raise UserError(f"Cannot use the value of {error.full_key}: {cause}.") from None
    config.check()
    return Job(target, function, config, experiment or label, ignored)


@cache
def get_known_keys() -> frozenset[str]:
    """The keys that some task reads."""
    return frozenset(key for schema in list_schemas() for key in list_keys(schema))


def list_keys(schema: type[TaskConfig]) -> list[str]:
    return [key for key, _, _ in iterate_settings(schema())]


@cache
def get_path_keys() -> frozenset[str]:
    """The keys that name a file to read, in some task."""
    return frozenset(
        key
        for schema in list_schemas()
        for key, setting, _ in iterate_settings(schema())
        if _is_path_field(setting)
    )


def describe_unknown_key(key: str) -> str:
    """List the keys of the same section, or else all keys outside `model`."""
    section = key.rpartition(".")[0]
    siblings = [known for known in get_known_keys() if section and known.startswith(f"{section}.")]
    return describe_unknown(
        "key", key, siblings or [known for known in get_known_keys() if not known.startswith("model.")]
    )


def describe_unknown(category: str, name: str, valid: Iterable[str]) -> str:
    choices = sorted(set(valid))
    suggestion = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, choices, n=1))
    return f"Unknown {category} '{name}'.{suggestion} The choices are: {', '.join(choices)}."


@cache
def list_schemas() -> list[type[TaskConfig]]:
    names = [module.name for module in pkgutil.iter_modules(configs.__path__, f"{configs.__name__}.")]
    modules = map(importlib.import_module, [*names, StudyConfig.__module__])
    classes = {member for module in modules for _, member in inspect.getmembers(module, inspect.isclass)}
    return [member for member in classes if issubclass(member, TaskConfig)]


def _is_path_field(setting: Field[Any]) -> bool:
    return "path" in setting.metadata


def _resolve_target(target: str) -> tuple[Callable[[Any, Callback], Any], type[TaskConfig]]:
    try:
        function = pkgutil.resolve_name(target)
    except (ImportError, AttributeError) as error:
        if target.startswith("srn_torch."):
            raise
        raise UserError(
            f"Cannot import _target_: {target} ({error}). Put its directory on PYTHONPATH."
        ) from None
    schema = get_type_hints(function).get("config")
    if not (isinstance(schema, type) and issubclass(schema, TaskConfig)):
        raise UserError(f"{target} must take (config, callback), with config annotated as a TaskConfig.")
    return function, schema


def _pop_unused_keys(values: dict[str, Any], schema: Any, prefix: str = "") -> Iterator[str]:
    """Remove from `values` the keys that `schema` lacks, and yield them."""
    types = {} if schema is None else get_type_hints(schema)
    for name, value in list(values.items()):
        key, is_section = f"{prefix}{name}", isinstance(value, dict)
        if "." in str(name):
            raise UserError(f"A YAML file cannot have the key {key}. Nest it at the dots, one part a line.")
        if name not in types:
            del values[name]
            nested = is_section and any(known.startswith(f"{key}.") for known in get_known_keys())
            yield from _pop_unused_keys(value, None, f"{key}.") if nested else [key]
        elif is_dataclass(types[name]):
            if not is_section:
                example = fields(types[name])[0].name
                raise UserError(
                    f"{key} is a section of keys, such as {key}.{example}, and cannot be {value}."
                )
            yield from _pop_unused_keys(value, types[name], f"{key}.")
