"""The weights of a BRI module that have a row for each user or item: resizing, copying and validation."""

import numpy as np
import torch
from torch import Tensor, nn

from srn_torch.checkpoint.schema import Shape, read_tensor, require_state
from srn_torch.errors import UserError
from srn_torch.nn.bri import BRI
from srn_torch.nn.heads import BalanceHead, StatusHead

USER_AXIS, ITEM_AXIS = 0, 1  # Positions in `BRI.shape`.
_AXES = {
    "user_factors": USER_AXIS,
    "rating_offsets.rows": USER_AXIS,
    "tie_offsets.rows": USER_AXIS,
    "tie_offsets.columns": USER_AXIS,
    "item_factors": ITEM_AXIS,
    "rating_offsets.columns": ITEM_AXIS,
}


def pad_weights(module: BRI, user_count: int, item_count: int) -> None:
    """Append rows of zeros, which leave the mixing matrices and so all earlier predictions unchanged."""
    counts = user_count, item_count
    _require_resizable(module, counts, _get_custom_weights(module))
    for name, weight, axis in _get_row_weights(module):
        if counts[axis] > len(weight):
            zeros = weight.new_zeros(counts[axis] - len(weight), *weight.shape[1:])
            _set_weight(module, name, torch.cat([weight, zeros]))


def filter_weights(module: BRI, kept_users: np.ndarray, kept_items: np.ndarray) -> None:
    """Keep the rows where the masks are true."""
    masks = kept_users, kept_items
    if kept_users.all() and kept_items.all():
        return
    tensors = _get_custom_weights(module) | _get_custom_buffers(module)
    _require_resizable(module, (int(kept_users.sum()), int(kept_items.sum())), tensors)
    for name, tensor in tensors.items():
        if not tensor.is_floating_point() and tensor.ndim:
            raise UserError(
                f"Your module's tensor '{name}' may contain user or item codes, which remove cannot "
                "renumber. Fit again on the remaining data."
            )
    for name, weight, axis in _get_row_weights(module):
        _set_weight(module, name, weight[masks[axis]])


def zero_weights(module: BRI, user_mask: np.ndarray, item_mask: np.ndarray) -> None:
    """Set the rows where the masks are true to zero, in place."""
    for _, weight, axis in _get_row_weights(module):
        weight[(user_mask, item_mask)[axis]] = 0


def copy_weights(source: BRI, target: BRI, user_codes: np.ndarray, item_codes: np.ndarray) -> None:
    """Copy the weights that have the same name and width in both modules.

    user_codes, item_codes: the row in `source` for each row of `target`, or -1 to leave that row unchanged.
    """
    available = source.state_dict()
    axes = {name: axis for name, _, axis in _get_row_weights(target)}
    for name, weight in target.state_dict().items():
        if name not in available:
            continue
        values = available[name].to(weight)
        if name not in axes:
            if values.shape == weight.shape:
                weight.copy_(values)
        elif len(values) and values.shape[1:] == weight.shape[1:]:
            codes = (user_codes, item_codes)[axes[name]]
            weight[codes >= 0] = values[codes[codes >= 0]]


def validate_weights(module: BRI, user_count: int, item_count: int) -> None:
    """Raise `InvalidStateError` unless a loaded module's weights are finite and have consistent shapes."""
    weights, dimensions = module.state_dict(), module.dimensions
    for name in ("p", "q", "q3"):
        require_state(0 <= getattr(module, name) <= 1, f"'{name}' is outside [0, 1]")
    require_state(module.shape[ITEM_AXIS] in (0, item_count), "'item_factors' does not match the item ids")
    counts = user_count, module.shape[ITEM_AXIS]
    shapes: dict[str, Shape] = dict.fromkeys(("user_prior", "item_prior"), (dimensions,))
    shapes |= dict.fromkeys(("rating_offsets.overall", "tie_offsets.overall"), (1,))
    if type(module.head) is StatusHead:
        shapes["head.theta"] = (dimensions,)
    for name, axis in _AXES.items():
        shapes[name] = (counts[axis], dimensions) if name.endswith("factors") else (counts[axis],)
    if type(module.head) is BalanceHead:
        shapes["head.beta"] = (user_count, 1)
    for name in shapes.keys() & weights.keys():
        dtype = read_tensor(weights, name, shapes[name]).dtype
        require_state(dtype == module.user_factors.dtype, f"'{name}' has dtype {dtype}")


def _get_axes(module: BRI) -> dict[str, int]:
    return _AXES | ({"head.beta": USER_AXIS} if isinstance(module.head, BalanceHead) else {})


def _get_row_weights(module: BRI) -> list[tuple[str, Tensor, int]]:
    """The name, detached tensor and axis of each. A module that was fitted without items has no item rows."""
    axes = _get_axes(module)
    return [
        (name, weight.detach(), axes[name])
        for name, weight in module.named_parameters()
        if name in axes and module.shape[axes[name]]
    ]


def _get_custom_weights(module: BRI) -> dict[str, Tensor]:
    """The parameters that a user's subclass or head adds."""
    built_in = {*_get_axes(module), "rating_offsets.overall", "tie_offsets.overall"}
    if isinstance(module.head, StatusHead):
        built_in.add("head.theta")
    return {name: weight for name, weight in module.named_parameters() if name not in built_in}


def _get_custom_buffers(module: BRI) -> dict[str, Tensor]:
    """The buffers and plain tensor attributes that a user's subclass or head adds."""
    tensors = {name: buffer for name, buffer in module.named_buffers() if not name.endswith("_prior")}
    for submodule in module.modules():
        tensors |= {name: value for name, value in vars(submodule).items() if isinstance(value, Tensor)}
    return tensors


def _require_resizable(module: BRI, counts: tuple[int, int], tensors: dict[str, Tensor]) -> None:
    changed_sizes = {old for old, new in zip(module.shape, counts, strict=True) if 0 < old != new}
    for name, tensor in tensors.items():
        if changed_sizes & set(tensor.shape):
            raise UserError(
                f"Your module's weight '{name}' has a row for each user or item, so ids cannot be added or "
                "removed. Fit again on all the data."
            )


def _set_weight(module: BRI, name: str, values: Tensor) -> None:
    owner, _, leaf = name.rpartition(".")
    setattr(module.get_submodule(owner), leaf, nn.Parameter(values, module.get_parameter(name).requires_grad))
