"""A batch of (row, column) pairs, and the products of their factors as one sparse autograd function."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag, pad


class Pairs:
    """Codes of (user, item) or (source, target) pairs, sorted once for any number of products.

    Pairs may repeat and come in any order, and results keep that order. Sorted, distinct pairs are fastest.

    Args:
        rows: The first code of each pair, as an array, tensor or list.
        columns: The second code of each pair.
        shape: The numbers of row codes and of column codes.
        device: The device of the factors.

    Raises:
        IndexError: A code is outside `shape`.
        ValueError: `rows` and `columns` differ in length.
    """

    def __init__(
        self, rows: Any, columns: Any, shape: tuple[int, int], device: torch.device | str = "cpu"
    ) -> None:
        self.shape = shape
        self.rows, self.columns = _to_codes(rows, shape[0], device), _to_codes(columns, shape[1], device)
        if self.rows.shape != self.columns.shape:
            raise ValueError(f"rows has {len(self.rows)} codes, and columns has {len(self.columns)}.")
        self._inverse: Tensor | None = None  # Each pair's index among the unique pairs.
        self._unique_rows, self._unique_columns = self.rows, self.columns
        keys = self.rows.long().mul_(shape[1]).add_(self.columns)
        if not bool((keys[1:] > keys[:-1]).all()):
            keys, inverse = torch.unique(keys, return_inverse=True)
            self._inverse = inverse.int()
            self._unique_rows, self._unique_columns = (keys // shape[1]).int(), (keys % shape[1]).int()
        self._row_indptr = _build_indptr(self._unique_rows, shape[0])

    @property
    def edge_index(self) -> Tensor:
        """The codes as a PyG `edge_index` [2, pairs]."""
        return torch.stack([self.rows, self.columns]).long()

    def __len__(self) -> int:
        return self.rows.shape[0]

    def products(
        self,
        left: Tensor,
        right: Tensor,
        row_offsets: Tensor | None = None,
        column_offsets: Tensor | None = None,
    ) -> Tensor:
        """Compute `(left[rows] * right[columns]).sum(1) + row_offsets[rows] + column_offsets[columns]`.

        Neither the product nor its gradient allocates a [pairs, k] tensor.

        Args:
            left: [shape[0], k].
            right: [shape[1], k].
            row_offsets: [shape[0]].
            column_offsets: [shape[1]].

        Returns:
            [pairs], in single precision at least: the sparse kernels have no half-precision form.
        """
        dtype = torch.promote_types(torch.promote_types(left.dtype, right.dtype), torch.float32)
        operands = (left, right, row_offsets, column_offsets)
        return self._multiply(*(operand if operand is None else operand.to(dtype) for operand in operands))

    def sum_by_row(self, table: Tensor | None, weights: Tensor | None = None) -> Tensor:
        """Multiply the sparse matrix of the unique pairs by `table`.

        Args:
            table: [shape[1], k], or None for a vector of ones.
            weights: The matrix's entries, for the unique pairs in sorted order; None for ones.

        Returns:
            [shape[0], k], or [shape[0]] without a `table`.
        """
        return _sum_segments(self._row_indptr, self._unique_columns, table, weights)

    def sum_by_column(self, table: Tensor | None, weights: Tensor | None = None) -> Tensor:
        """`sum_by_row` for the transposed matrix. `weights` keep the same order."""
        indptr, rows, order = self._transposed
        return _sum_segments(indptr, rows, table, None if weights is None else weights.index_select(0, order))

    @cached_property
    def _transposed(self) -> tuple[Tensor, Tensor, Tensor]:
        """The CSC `indptr` and `indices`, and the permutation that sorts the unique pairs by column."""
        order = torch.argsort(self._unique_columns, stable=True).int()
        indptr = _build_indptr(self._unique_columns, self.shape[1])
        return indptr, self._unique_rows.index_select(0, order), order

    def _multiply(self, *operands: Any) -> Tensor:
        values = _SparseProducts.apply(*operands, self)
        return values if self._inverse is None else values.index_select(0, self._inverse)


class _TracedPairs(Pairs):
    """Pairs for `torch.compile` and `torch.export`, which cannot trace a data-dependent sort.

    The product is a plain gather, which the compiler fuses.
    """

    def __init__(self, edge_index: Tensor, shape: tuple[int, int]) -> None:
        self.shape, self.rows, self.columns = shape, edge_index[0], edge_index[1]

    def _multiply(self, *operands: Any) -> Tensor:
        left, right, row_offsets, column_offsets = operands
        values = (left.index_select(0, self.rows) * right.index_select(0, self.columns)).sum(1)
        for offsets, codes in ((row_offsets, self.rows), (column_offsets, self.columns)):
            if offsets is not None:
                values = values + offsets.index_select(0, codes)
        return values


def to_pairs(pairs: Pairs | Tensor, row_table: Tensor, column_table: Tensor) -> Pairs:
    """Return `pairs`, converting a PyG `edge_index` [2, pairs] whose codes index the two tables."""
    if not isinstance(pairs, Tensor):
        return pairs
    if pairs.dim() != 2 or pairs.shape[0] != 2 or pairs.is_floating_point():
        raise ValueError(f"edge_index must be integers [2, pairs], not {pairs.dtype} {list(pairs.shape)}.")
    shape = row_table.shape[0], column_table.shape[0]
    if torch.compiler.is_compiling():
        return _TracedPairs(pairs, shape)
    return Pairs(pairs[0], pairs[1], shape, row_table.device)


class _SparseProducts(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        left: Tensor,
        right: Tensor,
        row_offsets: Tensor | None,
        column_offsets: Tensor | None,
        pairs: Pairs,
    ) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.pairs = pairs
        columns = pairs._unique_columns
        if row_offsets is None:
            values = left.new_zeros(len(columns))
        else:
            values = row_offsets.index_select(0, pairs._unique_rows)
        if column_offsets is not None:
            values += column_offsets.index_select(0, columns)
        if not len(columns):  # CUDA's sampled product faults on an empty pattern.
            return values
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns that its sparse layouts are in beta.
            pattern = torch.sparse_csr_tensor(
                pairs._row_indptr, columns, values, pairs.shape, device=left.device, check_invariants=False
            )
            torch.sparse.sampled_addmm(pattern, left.detach(), right.detach().T, out=pattern)
        return pattern.values()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        left, right = (table.detach() for table in ctx.saved_tensors)
        pairs, needs_gradient, gradient = ctx.pairs, ctx.needs_input_grad, gradient.contiguous()
        return (
            pairs.sum_by_row(right, gradient) if needs_gradient[0] else None,
            pairs.sum_by_column(left, gradient) if needs_gradient[1] else None,
            pairs.sum_by_row(None, gradient) if needs_gradient[2] else None,
            pairs.sum_by_column(None, gradient) if needs_gradient[3] else None,
            None,
        )


def _sum_segments(indptr: Tensor, indices: Tensor, table: Tensor | None, weights: Any) -> Tensor:
    if table is None:
        return torch.segment_reduce(weights, "sum", offsets=indptr, unsafe=True)
    return embedding_bag(
        indices, table.contiguous(), indptr, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


def _to_codes(codes: Any, count: int, device: torch.device | str) -> Tensor:
    if not isinstance(codes, Tensor):
        codes = torch.from_numpy(np.require(codes, np.int32, ["C", "W"]))
    if len(codes) and not 0 <= int(codes.min()) <= int(codes.max()) < count:
        raise IndexError(f"Codes range from {int(codes.min())} to {int(codes.max())}, outside [0, {count}).")
    return codes.to(device, torch.int32).contiguous()


def _build_indptr(codes: Tensor, count: int) -> Tensor:
    return pad(torch.bincount(codes, minlength=count).cumsum(0), (1, 0)).int()
