"""`fit` and `load`, the Python entry points."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any, Literal, overload

import numpy as np
import torch

from srn_torch import bri, growth
from srn_torch._utils.resources import resolve_device
from srn_torch._utils.settings import build_settings
from srn_torch.callback import SILENT, Callback
from srn_torch.checkpoint.io import read_checkpoint, translate_state_errors
from srn_torch.data.network import Network, require_network
from srn_torch.data.settings import MAX_SEED
from srn_torch.errors import UserError
from srn_torch.registry import FIT_FUNCTIONS, TASKS, import_model_class, import_model_object


@overload
def fit(
    network: Network, task: Literal["signs"] = ..., model: str | bri.BRI = ..., **keys: Any
) -> bri.SignModel: ...
@overload
def fit(
    network: Network, task: Literal["ratings"], model: str | bri.BRI = ..., **keys: Any
) -> bri.RatingModel: ...
@overload
def fit(
    network: Network, task: Literal["ranking"], model: str | bri.BRI = ..., **keys: Any
) -> bri.Recommender: ...
@overload
def fit(network: Network, task: Literal["growth"], model: str = ..., **keys: Any) -> growth.GrowthModel: ...
@overload
def fit(
    network: Network, task: str, model: str | bri.BRI = ..., **keys: Any
) -> bri.BRIModel | growth.GrowthModel: ...
def fit(
    network: Network,
    task: str = "signs",
    model: str | bri.BRI = "auto",
    *,
    seed: int = 0,
    device: str | torch.device = "auto",
    callback: Callback = SILENT,
    warm_start: bri.BRIModel | None = None,
    **keys: Any,
) -> bri.BRIModel | growth.GrowthModel:
    """Train a model on all of `network`.

    Args:
        network: The result of `read_network` or `from_pyg`.
        task: "signs", "ratings", "ranking" or "growth".
        model: A model name, as on the command line, or your own BRI module, which is trained in place.
        seed: Determines the initial weights, the validation set and the order of simultaneous actions.
        device: "cpu", "cuda", "cuda:1", or "auto" for a GPU if there is one.
        callback: Receives progress and training curves.
        warm_start: A fitted model of the same task, which is not changed. Training starts from its weights,
            matched by id, and its settings replace the hyperparameter search.
        **keys: The command line's `model.*` keys. BRI tasks also take `protocol` (`split.protocol`), and
            growth takes `start` and `effects`.

    Returns:
        A `SignModel`, `RatingModel`, `Recommender` or `GrowthModel`, depending on `task`.

    Raises:
        UserError: An argument is invalid, or `network` lacks the data that the task needs.
    """
    require_network(network)
    if not isinstance(seed, int | np.integer) or not 0 <= seed <= MAX_SEED:
        raise UserError(f"seed is {seed!r}. Give an integer from 0 to {MAX_SEED}.")
    if not isinstance(model, str) and not isinstance(model, bri.BRI):
        raise UserError(f"model takes a name or a srn_torch.bri.BRI, not a {type(model).__name__}.")
    options: dict[str, Any] = {"seed": int(seed), "device": resolve_device(device), "callback": callback}
    if task == "growth":
        if not isinstance(model, str):
            raise UserError("task='growth' takes a model's name, such as 'full' or 'extended', not a module.")
        if warm_start is not None:
            raise UserError("task='growth' takes no warm_start. Leave it out.")
        options |= _pop_keys(keys, "start", "effects")
        return growth.fit_growth(network, build_settings(growth.GrowthSettings, model, keys), **options)
    if task not in TASKS:
        raise UserError(f"Unknown task '{task}'. The choices are: {', '.join(TASKS)}, growth.")
    module, name = (None, model) if isinstance(model, str) else (model, "bri")
    options |= _pop_keys(keys, "protocol")
    settings = build_settings(import_model_class(task).settings_class, name, keys)
    if warm_start is not None:
        _validate_warm_start(warm_start, task, name, module)
        overrides = {key: getattr(settings, key) for key, value in keys.items() if value is not None}
        settings = replace(warm_start.settings, **overrides)
        options["warm_start"] = warm_start
    return import_model_object(FIT_FUNCTIONS[task])(network, settings, module=module, **options)


def load(
    path: str | os.PathLike[str], model: bri.BRI | None = None, *, device: str | torch.device = "cpu"
) -> bri.SignModel | bri.RatingModel | bri.Recommender | growth.GrowthModel:
    """Load a model from a checkpoint of any released format. No code in the file is executed.

    Args:
        path: A run's `model.pt`, or a file that `model.save` wrote.
        model: For a checkpoint of your own BRI module, an instance that is constructed the same way. It
            receives the weights.
        device: The device to move the model to.

    Returns:
        The fitted model, which is an `nn.Module`.

    Raises:
        UserError: The file is missing, damaged, not a model checkpoint, or of a newer format.
    """
    kind, state = read_checkpoint(path)
    if kind not in ("bri", "growth"):
        raise UserError(f"{path} holds a {kind}, not a model. Give the path of a run's model.pt.")
    if kind == "growth" and model is not None:
        raise UserError(f"{path} holds a growth model, which takes no module. Leave out `model`.")
    with translate_state_errors(path):
        if kind == "growth":
            loaded = growth.GrowthModel.from_state(state)
        else:
            loaded = import_model_class(state["model_type"]).from_state(state, module=model)
    return loaded.to(resolve_device(device))


def _validate_warm_start(warm_start: object, task: str, name: str, module: bri.BRI | None) -> None:
    if not isinstance(warm_start, bri.BRIModel):
        raise UserError(
            f"warm_start takes a fitted BRI model, not a {type(warm_start).__name__}. See srn.load."
        )
    if warm_start.task != task:
        raise UserError(f"warm_start is a model of {warm_start.task}, and task is '{task}'. They must match.")
    if name not in ("auto", warm_start.settings.name):
        raise UserError(
            f"warm_start is a '{warm_start.settings.name}' model, not '{name}'. Leave out model=."
        )
    if module is None and warm_start.module is not None and warm_start.module.to_state()["custom"]:
        raise UserError("warm_start has a custom module. Give one of the new network's size as model=.")


def _pop_keys(keys: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: keys.pop(name) for name in names if name in keys}
