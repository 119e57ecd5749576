"""Parts of sparse matrix products: the top k cells of each row, or given cells."""

__lazy_modules__ = ["srn_torch._utils.jit", "srn_torch.features.ranking.kernels"]

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from srn_torch._utils.jit import map_in_threads
from srn_torch.data.sparse import CSR
from srn_torch.features.ranking.kernels import (
    RADIX_BITS,
    accumulate_terms,
    compute_dot_products,
    select_top_k,
)
from srn_torch.nn.pairs import Pairs

MAX_ROW_LENGTH = 1000  # The top-k search truncates longer rows, which bounds the cost of a hub.


class _Workspace(threading.local):
    """Per-thread buffers. Kernels reset those of zeros after use, which is cheaper than reallocating."""

    capacity = -1

    def reserve(self, column_count: int) -> Self:
        if column_count > self.capacity:
            self.sums, self.slots = np.zeros(column_count, np.float32), np.zeros(column_count, np.int32)
            self.columns, self.keys = np.empty((2, column_count + 1), np.uint32)
            self.histogram = np.zeros(1 << RADIX_BITS, np.uint32)
            self.capacity = column_count
        return self


_WORKSPACE = _Workspace()


def multiply_top_k(
    left: CSR, right: CSR, scales: np.ndarray, excluded: CSR, k: int, max_row_length: int = MAX_ROW_LENGTH
) -> tuple[CSR, np.ndarray]:
    """Return the `k` largest positive cells per row of `left @ right * scales`, unsorted, and the row maxima.

    The cells of `excluded` are skipped.
    """
    row_count, workspace = left.row_count, _WORKSPACE.reserve(len(scales))
    indptr = np.zeros(row_count + 1, np.int64)
    indices, keys = np.empty(row_count * k + 1, np.int32), np.empty(row_count * k + 1, np.uint32)
    buffers = workspace.sums, workspace.columns, workspace.keys, workspace.histogram
    select_top_k(*left, *right, max_row_length, scales, *excluded[:2], indptr, indices, keys, k, *buffers)
    top = CSR(indptr, indices[: indptr[-1]], keys[: indptr[-1]].view(np.float32))
    maxima, is_nonempty = np.zeros(row_count, np.float32), top.row_lengths > 0
    maxima[is_nonempty] = np.maximum.reduceat(top.data, indptr[:-1][is_nonempty])
    return top, maxima


def aggregate_terms(
    lefts: Sequence[CSR], right: CSR, column_count: int, cells: CSR, count_threshold: float
) -> np.ndarray:
    """Return [lefts, 3, cells] statistics of the terms of the unique `cells` of each `left @ right`.

    They are the number of terms with a positive left value and a right value over `count_threshold`, the
    sum of all terms, and the sum of their cubes. `lefts` have the same pattern, so one pass serves all.
    """
    workspace, out = _WORKSPACE.reserve(column_count), np.zeros((len(lefts), 3, cells.nnz), np.float32)
    weights, threshold = np.array([left.data for left in lefts]), np.float32(count_threshold)
    accumulate_terms(*lefts[0][:2], weights, *right, threshold, *cells[:2], out, workspace.slots)
    return out


def multiply_sampled(vectors: Tensor, table: Tensor, cells: CSR) -> np.ndarray:
    """Return `vectors[row] @ table[column]` as [n, cells], for `vectors` [rows, n, k] on the same device."""
    if table.is_cpu and table.dtype == torch.float32:  # The kernel reads a row once for all n vectors.
        out = np.empty((vectors.shape[1], cells.nnz), np.float32)
        compute_dot_products(vectors.contiguous().numpy(), table.contiguous().numpy(), *cells[:2], out)
        return out
    pairs = Pairs(cells.row_indices, cells.indices, (cells.row_count, len(table)), table.device)
    return torch.stack([pairs.products(each, table) for each in vectors.unbind(1)]).float().cpu().numpy()


def map_blocks[Result](
    function: Callable[[np.ndarray], Result], row_count: int, block_count: int
) -> Iterator[Result]:
    """Yield `function(rows)` for consecutive blocks of rows, computed on a thread pool."""
    if block_count <= 1:
        return iter([function(np.arange(row_count))])
    return map_in_threads(function, np.array_split(np.arange(row_count), block_count))
