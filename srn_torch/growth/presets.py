"""Parameters fitted to public data sets, written by `scripts/make_presets.py`."""

import json
from importlib.resources import files

from srn_torch.errors import UserError
from srn_torch.growth.model import GrowthModel

PRESETS = ("epinions-growth", "epinions-large")


def load_preset(name: str) -> GrowthModel:
    """Load a bundled growth model.

    Args:
        name: "epinions-growth" or "epinions-large".

    Returns:
        The `full` model, without waiting times.

    Raises:
        UserError: If `name` is unknown.
    """
    if name not in PRESETS:
        raise UserError(f"Unknown preset '{name}'. The choices are: {', '.join(PRESETS)}.")
    preset = json.loads((files(__package__) / "presets.json").read_text())[name]
    return GrowthModel.from_parameters(preset["parameters"], preset["rating_prior"])
