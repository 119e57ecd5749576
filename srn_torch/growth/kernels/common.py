"""Integer casts, mutable counters and decorators for the growth kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from srn_torch._utils.jit import inline
from srn_torch.growth.likelihood import formulas

# numba compiles a helper once per argument type, so codes are cast to `int64` before they are passed on.
int64: Any = np.int64
# An unsigned index skips the wraparound check, which matters in inner loops.
uint32: Any = np.uint32


def create_counters(*names: str) -> Any:
    """Return a record of zeroed integers. Unlike a named tuple's fields, a kernel can modify them."""
    return np.zeros(1, [(name, np.int64) for name in names]).view(np.recarray)[0]


def inline_view(function: Callable[..., Any]) -> Any:
    """As `inline`, for a function that returns an array view, which requires inlining at the IR level."""
    return njit(inline="always")(function)


# Registered here so that loading a model does not import numba.
for name, formula in vars(formulas).items():
    if name.startswith("compute_"):
        inline(formula)
