"""The checkpoint and the fit options of the growth tasks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from srn_torch._utils.resources import resolve_device
from srn_torch.api import load
from srn_torch.errors import UserError
from srn_torch.growth.model import GrowthModel
from srn_torch.growth.presets import PRESETS, load_preset
from srn_torch.tasks.configs.growth import CompareConfig, FitConfig, ForecastConfig, GenerateConfig


def load_checkpoint(config: GenerateConfig | CompareConfig | ForecastConfig) -> GrowthModel:
    """Load the file or the preset that `config.checkpoint` names."""
    if config.checkpoint is None:
        raise UserError(
            f"task={config.task} needs a model. Set checkpoint= to the model.pt of a growth run, "
            f"or to a preset: {', '.join(PRESETS)}."
        )
    if config.checkpoint in PRESETS and not Path(config.checkpoint).is_file():
        return load_preset(config.checkpoint).to(resolve_device(config.device))
    model = load(config.checkpoint, device=config.device)
    if not isinstance(model, GrowthModel):
        raise UserError(f"{config.checkpoint} holds a BRI model. task={config.task} needs a growth model.")
    return model


def build_fit_options(config: FitConfig, like: GrowthModel | None = None) -> dict[str, Any]:
    """Return the arguments of `study_growth` for the configured variant, or for the structure of `like`."""
    options = {"start": config.start, "seed": config.seed, "device": resolve_device(config.device)}
    if like is None:
        return options | {"settings": config.model}
    if config.model.name not in ("auto", like.name):
        raise UserError(
            f"The checkpoint holds the {like.name} model, not {config.model.name}. "
            "Leave out model= or checkpoint=."
        )
    settings = replace(config.model, name=like.name, static=like.static, keep_distrust=like.keep_distrust)
    settings = replace(settings, keep_repeats=like.keep_repeats)
    return options | {"settings": settings, "effects": like.effects, "attributes": like.attributes}
