"""Setup and post-processing that every task's factor training shares."""

import logging
from dataclasses import replace
from typing import Any

import torch

from srn_torch._utils.resources import require_memory
from srn_torch.data.network import Network
from srn_torch.errors import UserError, format_setting
from srn_torch.nn.bri import BRI
from srn_torch.nn.heads import StatusHead
from srn_torch.training.build import build_module
from srn_torch.training.objective import Objective, get_factor_shape
from srn_torch.training.settings import BRISettings

logger = logging.getLogger(__name__)

_BYTES_PER_PAIR = 50  # Codes in both orders, values, and one step's scores and gradients.


def override_settings[Settings: BRISettings](settings: Settings, reason: str, **values: Any) -> Settings:
    """Replace `values` in `settings`, with a warning for each that the caller had set otherwise."""
    for key, value in values.items():
        if getattr(settings, key) not in (None, value, getattr(type(settings), key)):
            logger.warning("%s is set to %s, since %s.", format_setting(f"model.{key}"), value, reason)
    return replace(settings, **values)


def apply_module_settings[Settings: BRISettings](settings: Settings, module: BRI | None) -> Settings:
    """Override the settings that a custom `module`, or else the model's name, determines."""
    if not isinstance(module, BRI):
        return override_settings(settings, f"{settings.name} fixes it", **settings.spec.fixed)
    return override_settings(
        settings, "the module was built with it", dimensions=module.dimensions, **module.options
    )


def require_shape(module: BRI, network: Network) -> None:
    """Refuse a module that was not built for this network's users and items."""
    users, items = get_factor_shape(network)
    if not isinstance(module, BRI) or module.shape != (users, items):
        raise UserError(
            f"The module does not fit this network. Build it as srn.bri.BRI({users}, {items}, ...)."
        )


def prepare_module(
    network: Network,
    settings: BRISettings,
    module: BRI | None,
    *,
    tables: int,
    seed: int,
    device: torch.device,
) -> BRI:
    """Move `module`, or a new one, to `device`, after checking that `tables` copies of its factors fit."""
    users, items = get_factor_shape(network)
    if module is not None:
        require_shape(module, network)
    dimensions = (settings.dimensions or 32) if module is None else module.dimensions
    pairs = len(network.coded_ratings) + len(network.coded_links)
    require_memory(
        4 * tables * (users + items) * dimensions + _BYTES_PER_PAIR * pairs,
        f"Training {dimensions} dimensions for {users:,} users and {items:,} items",
        f"Lower {format_setting('model.dimensions')}, or use fewer users and items.",
        device,
    )
    return (build_module(settings, users, items, seed) if module is None else module).to(device)


@torch.no_grad()
def orient_status(module: BRI, network: Network, objective: Objective) -> None:
    """Without labels the loss does not determine the direction of status: make it rise along links."""
    head, is_whole_score = module.head, module.q3 == 1
    if not isinstance(head, StatusHead) or not module.q3 or network.coded_links.sign.any():
        return
    baseline = objective.in_degrees.mean() if is_whole_score else objective.out_degrees
    if head.status(module.user_factors) @ (objective.in_degrees - baseline) < 0:
        head.theta.neg_()
        for weight in module.tie_offsets.parameters() if is_whole_score and module.tie_offsets else ():
            weight.neg_()
