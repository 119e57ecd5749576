"""The paper's factor models by name, and modules from checkpoints."""

from typing import Any

import torch
from torch import nn

from srn_torch.errors import UserError
from srn_torch.nn.bri import BRI
from srn_torch.nn.heads import BalanceHead, StatusHead
from srn_torch.training.settings import BRISettings

_OPTIONS = ("p", "q", "q3", "rating_offsets", "tie_offsets", "fixed_mixing")


def build_module(settings: BRISettings, users: int, items: int, seed: int = 0) -> BRI:
    """Build an untrained module of the model `settings.name`. A field that is None takes `BRI`'s default."""
    generator = torch.Generator().manual_seed(seed)
    options = {
        key: value for key in ("dimensions", *_OPTIONS) if (value := getattr(settings, key)) is not None
    }
    dimensions = options.setdefault("dimensions", 32)
    head = _build_head(settings.spec.head, users, dimensions, generator)
    return BRI(users, items, head=head, generator=generator, **options | dict(settings.spec.fixed))


def load_module(state: dict[str, Any], module: BRI | None = None) -> BRI:
    """The module that `BRI.to_state` described. A custom one is loaded into `module`."""
    weights, options = state["weights"], state["options"]
    if module is not None:
        try:
            module.load_state_dict(weights)
        except RuntimeError as error:
            raise UserError(
                f"The module does not fit the checkpoint. Build it as for training. {error}"
            ) from error
        module.p, module.q, module.q3 = options["p"], options["q"], options["q3"]
        return module
    if state["custom"]:
        raise UserError(
            "This checkpoint holds a custom module, whose code is not in the file. "
            "Build the module as for training, and call srn.load(path, model=module)."
        )
    generator = torch.Generator()
    head = _build_head(state["head"], len(weights["user_factors"]), 0, generator)
    # Build an empty module and assign the tensors, to avoid a random initialisation and a copy.
    module = BRI(0, 0, 0, head=head, generator=generator, **options)
    buffers = dict(module.named_buffers())
    for name, weight in weights.items():
        owner, _, leaf = name.rpartition(".")
        setattr(module.get_submodule(owner), leaf, weight if name in buffers else nn.Parameter(weight))
    return module


def _build_head(
    head_type: str | None, users: int, dimensions: int, generator: torch.Generator
) -> nn.Module | None:
    if head_type == "balance":
        return BalanceHead(users, generator)
    return StatusHead(dimensions, generator) if head_type == "status" else None
