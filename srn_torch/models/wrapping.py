"""`from_module`: a fitted model around a module that the caller has trained."""

from dataclasses import replace
from typing import Any

import torch

from srn_torch._utils.settings import build_settings
from srn_torch.data.deduplicate import settle
from srn_torch.data.network import Links, Network, require_network
from srn_torch.errors import UserError
from srn_torch.models.base import BRIModel
from srn_torch.models.signs.calibration import calibrate
from srn_torch.models.signs.model import SignModel
from srn_torch.models.signs.rule import SignRule
from srn_torch.nn.bri import BRI
from srn_torch.registry import TASKS, import_model_class
from srn_torch.training.factors import require_shape


@torch.no_grad()
def from_module(
    module: BRI, network: Network, task: str, *, held_out: Links | None = None, **keys: Any
) -> BRIModel:
    """Wrap a trained `module` in a model that takes your ids, accepts updates and saves checkpoints.

    Args:
        module: A `BRI` or a subclass, whose own `rate` and `tie` are served. It is not copied or trained.
        network: The network whose codes the module was trained on.
        task: "signs", "ratings" or "ranking".
        held_out: For signs, signed links that were not trained on, such as a split's `test`. They calibrate
            the probabilities. Without them there is no probability, and a score above 0 is a positive sign.
        **keys: The `model.*` keys of your training that differ from the task's defaults. Predictions depend
            on `scaling`, and the fold-in of new users on the loss weights.

    Returns:
        A `SignModel`, `RatingModel` or `Recommender`, depending on `task`.

    Raises:
        UserError: The module's shape does not match `network`, or `network` lacks the task's data.
    """
    require_network(network)
    if task not in TASKS:
        raise UserError(f"Unknown task '{task}' for a module. The choices are: {', '.join(TASKS)}.")
    network, model_class = settle(network), import_model_class(task)
    require_shape(module, network)
    if task != "signs" and not len(network.coded_ratings):
        raise UserError(f"task={task} needs ratings or likes, and this network has none.")
    if task == "ratings" and network.feedback != "graded":
        raise UserError(f"task=ratings needs graded ratings, and these are {network.feedback}. Use ranking.")
    if task != "signs" and held_out is not None:
        raise UserError(f"held_out calibrates sign probabilities. Leave it out for task={task}.")
    settings = build_settings(model_class.settings_class, "bri", keys)
    settings = replace(settings, dimensions=module.dimensions, **module.options)
    settings.check()
    if task != "signs":
        return model_class.from_network(network, module, settings)
    rule = SignRule(undirected=network.undirected)
    if held_out is not None and len(signed := held_out.take(held_out.sign != 0)):
        score = rule(signed.source, signed.target, module.eval().compute_tie_terms).score
        slope, intercept = rule.calibration = calibrate(signed.sign, score, vars(settings)["negative_share"])
        rule.threshold = -intercept / slope
    return SignModel.from_network(network, module, settings, sign_rule=rule)
