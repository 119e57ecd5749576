"""The total weight of the extended model's votes in each row of the counts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from srn_torch.growth.likelihood.counts import Counts
from srn_torch.growth.likelihood.effects import AGES, BIT_FIELDS, Effect
from srn_torch.growth.likelihood.formulas import compute_power_law
from srn_torch.growth.likelihood.parameters import Params


class _FieldTensors(NamedTuple):
    """`BIT_FIELDS` on a device."""

    byte: Tensor
    shift: Tensor
    mask: Tensor
    age: Tensor
    unit: Tensor  # The number of votes that the field's lowest bit represents.


@cache
@torch.inference_mode(False)  # The cached tensors may later be used with autograd.
def _get_field_tensors(device: torch.device) -> _FieldTensors:
    shift, mask = BIT_FIELDS.shift.astype(np.uint8), BIT_FIELDS.mask.astype(np.uint8)
    columns = BIT_FIELDS.byte, shift[:, None], mask[:, None], AGES[BIT_FIELDS.bucket], 2.0**BIT_FIELDS.low_bit
    return _FieldTensors(*(torch.from_numpy(column).to(device) for column in columns))


def unpack_votes(counts: Counts, effects: Sequence[Effect], dtype: torch.dtype = torch.uint8) -> Counts:
    """Add the columns `<effect>_votes` [rows, chosen or open, fields], which `weigh_votes` reads."""
    unpacked = {}
    for effect in effects:
        packed = torch.stack([counts[f"{effect.name}_{part}"].T for part in ("chosen", "open")])
        fields = _get_field_tensors(packed.device)
        votes = packed.index_select(1, fields.byte) >> fields.shift & fields.mask
        unpacked[f"{effect.name}_votes"] = votes.to(dtype).permute(2, 0, 1)
    return replace(counts, columns=counts.columns | unpacked)


def weigh_votes(params: Params, counts: Counts, effects: Sequence[Effect]) -> dict[Effect, Tensor]:
    """Return each effect's vote weight for the chosen candidate and for all open ones, [2, rows]."""
    if not effects:
        return {}
    parameters = [params[name] for effect in effects for name in effect.parameters]
    fields = _get_field_tensors(parameters[0].device)
    votes = (counts[f"{effect.name}_votes"].permute(1, 2, 0).double() for effect in effects)

    def compute_weights(laws: Tensor) -> Tensor:
        """Map [effects, 3, 1 or fields] to [effects, 1, fields]."""
        return fields.unit * compute_power_law(laws.split(1, dim=1), fields.age)

    if not any(parameter.dim() for parameter in parameters):
        by_field = compute_weights(torch.stack(parameters).view(-1, 3, 1))
        return {
            effect: (weights @ effect_votes)[:, 0]
            for effect, weights, effect_votes in zip(effects, by_field, votes, strict=True)
        }

    # A fit passes per-row views of one scalar and needs only first derivatives. Differentiating the law once
    # avoids evaluating a power for every row and age.
    shared = torch.stack([parameter.detach().flatten()[0] for parameter in parameters])
    laws = shared.view(-1, 3, 1).repeat(1, 1, len(fields.age)).requires_grad_()
    by_field = compute_weights(laws)
    derivatives = torch.cat([by_field.detach(), *torch.autograd.grad(by_field.sum(), laws)], dim=1)
    return {
        effect: _PrecomputedGradient.apply(
            weights @ effect_votes, *(params[name].expand(len(counts)) for name in effect.parameters)
        )
        for effect, weights, effect_votes in zip(effects, derivatives, votes, strict=True)
    }


class _PrecomputedGradient(torch.autograd.Function):
    """Returns the values in `table` [2, value and 3 partial derivatives, rows], with those derivatives."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(table)
        return table[:, 0]

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        chosen, all_open = ctx.saved_tensors[0][:, 1:]
        return None, *torch.addcmul(chosen * grad_output[0], all_open, grad_output[1])
