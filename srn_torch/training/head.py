"""Minibatch training of the heads of the sign and ranking evidence models."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from srn_torch.callback import SILENT, Callback

_LOG_INTERVAL = 20  # Steps. Reading the loss synchronises with the device.


def train_head(
    head: nn.Module,
    compute_loss: Callable[[int], Tensor],
    *,
    steps: int,
    learning_rate: float,
    weight_decay: float = 0.0,
    decay_parameters: Iterable[Tensor] = (),
    callback: Callback = SILENT,
) -> None:
    """Train `head` in place with AdamW, at a learning rate that decays linearly to 0.

    Gradients are not all-reduced: processes that draw the same batches end with the same weights.

    Args:
        head: The module to train. Parameters with `requires_grad=False` stay fixed.
        compute_loss: Maps the step index to the scalar loss of that step's minibatch.
        steps: The number of optimiser steps.
        learning_rate: The learning rate of the first step.
        weight_decay: The decoupled weight decay of `decay_parameters`.
        decay_parameters: The parameters of `head` that `weight_decay` applies to.
        callback: Receives `loss/total` and the progress every 20 steps.
    """
    decayed = list(decay_parameters)
    undecayed = [parameter for parameter in head.parameters() if parameter not in set(decayed)]
    groups = [{"params": decayed, "weight_decay": weight_decay}, {"params": undecayed, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, learning_rate, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / max(steps, 1))
    for step in range(steps):
        with torch.enable_grad():
            (loss := compute_loss(step)).backward()
        if step % _LOG_INTERVAL == 0:
            callback.scalars(step, {"loss/total": loss.item()})
            callback.progress(step, steps)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    callback.progress(steps, steps)
