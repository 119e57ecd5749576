"""A cache prefetch hint for numba kernels, which numba does not provide."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

CACHE_LINE_ELEMENTS = 16  # Of 4 bytes each.


def prefetch(array: np.ndarray, flat_index: int) -> None:
    """Start loading an element of the contiguous `array` into the cache. The index may be out of range."""


@type_callable(prefetch)
def _type_prefetch(context: Any) -> Any:
    return lambda array, flat_index: types.none


@lower_builtin(prefetch, types.Array, types.Integer)
def _lower_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # A read, into all levels, of data.
    return context.get_dummy_value()
