"""Validated access to a saved state. Compiled kernels do not check bounds, so `from_state` must."""

from __future__ import annotations

__lazy_modules__ = ["torch"]

from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from srn_torch.errors import UserError

type State = dict[str, Any]
type Shape = tuple[int | None, ...]  # None matches any size.


class InvalidStateError(UserError):
    """A saved state violates its schema."""


def require_state(condition: object, message: str) -> None:
    """Raise `InvalidStateError(message)` unless `condition` holds."""
    if not condition:
        raise InvalidStateError(message)


def read_value[Value](state: State, key: str, *types: type[Value]) -> Value:
    """`state[key]`, which has one of `types`. An int is a valid float, and a bool is not a number."""
    value = state[key]
    is_valid = type(value) in types or (type(value) is int and float in types)
    require_state(is_valid, f"'{key}' has type {type(value).__name__}, expected {types[0].__name__}")
    return value


def read_choice[Value](state: State, key: str, choices: tuple[Value, ...]) -> Value:
    """`state[key]`, which is one of `choices`."""
    require_state(state[key] in choices, f"'{key}' is {state[key]!r}, expected one of {choices}")
    return state[key]


def read_tensor(state: State, key: str, shape: Shape = (None,), *, finite: bool = True) -> torch.Tensor:
    """`state[key]`, a dense tensor of `shape`. With `finite`, it contains no NaN or infinity."""
    tensor = state[key]
    require_state(torch.is_tensor(tensor) and tensor.layout == torch.strided, f"'{key}' is not a tensor")
    require_state(
        tensor.ndim == len(shape)
        and all(expected in (None, size) for expected, size in zip(shape, tensor.shape, strict=True)),
        f"'{key}' has shape {tuple(tensor.shape)}, expected {shape}",
    )
    if finite and tensor.is_floating_point():
        require_state(tensor.isfinite().all(), f"'{key}' contains NaN or infinity")
    return tensor


def read_array(
    state: State, key: str, dtype: DTypeLike, shape: Shape = (None,), *, finite: bool = True
) -> np.ndarray:
    """As `read_tensor`, but returns a contiguous array, which must have `dtype`."""
    array = read_tensor(state, key, shape, finite=finite).contiguous().numpy()
    require_state(array.dtype == dtype, f"'{key}' has dtype {array.dtype}, expected {np.dtype(dtype)}")
    return array


def read_indices(
    state: State, key: str, stop: int, length: int | None = None, *, start: int = 0
) -> np.ndarray:
    """`state[key]` as an int32 array of `length` indices in [`start`, `stop`)."""
    indices = read_array(state, key, np.int32, (length,))
    in_range = not len(indices) or (start <= indices.min() and indices.max() < stop)
    require_state(in_range, f"'{key}' contains an index outside [{start}, {stop})")
    return indices


def read_indptr(state: State, key: str, row_count: int | None, entry_count: int) -> np.ndarray:
    """`state[key]` as the int64 row pointers of a CSR matrix with `entry_count` entries."""
    indptr = read_array(state, key, np.int64, (None if row_count is None else row_count + 1,))
    require_state(
        len(indptr) and indptr[0] == 0 and indptr[-1] == entry_count,
        f"'{key}' does not run from 0 to {entry_count}",
    )
    require_sorted(indptr, key)
    return indptr


def require_sorted(values: np.ndarray, name: str, *, unique: bool = False) -> None:
    """Raise `InvalidStateError` unless `values` are ascending, strictly if `unique`."""
    is_sorted = (values[1:] > values[:-1] if unique else values[1:] >= values[:-1]).all()
    require_state(is_sorted, f"'{name}' is not sorted" + " without duplicates" * unique)


def to_tensor(array: np.ndarray | None) -> torch.Tensor | None:
    """A copy of `array` for a state. A view would save its whole buffer, including removed rows."""
    return None if array is None else torch.tensor(array, device="cpu")
