"""The package's one sparse container: a CSR matrix of NumPy arrays that numba kernels can read."""

__lazy_modules__ = ["scipy.sparse"]

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse
import torch
from numpy.typing import DTypeLike

from srn_torch.data.network import Links
from srn_torch.errors import UserError


class CSR(NamedTuple):
    """Compressed sparse rows: row `r` holds `indices[indptr[r]:indptr[r + 1]]`, with values in `data`.

    Unlike `scipy.sparse.csr_array`, it has no column count and costs nothing to construct, which matters for
    single-user queries. A negative row index, the code of an unknown id, selects an empty row. No method
    modifies the arrays, and `kernel(*matrix)` passes all three.
    """

    indptr: np.ndarray  # int64 [rows + 1]
    indices: np.ndarray  # int32 [entries]
    data: np.ndarray  # [entries], float32 by default

    @classmethod
    def from_coo(
        cls,
        rows: np.ndarray,
        columns: np.ndarray,
        data: np.ndarray | None,
        row_count: int,
        dtype: DTypeLike = np.float32,
    ) -> Self:
        """Build a matrix with sorted rows from entries in any order. `data=None` stores ones."""
        data = np.ones(len(rows), dtype) if data is None else data
        keys = rows.astype(np.int64) << 32 | columns
        if (keys[1:] < keys[:-1]).any():
            order = np.argsort(keys, kind="stable")
            columns, data = columns[order], data[order]
        indptr = _build_indptr(np.bincount(rows, minlength=row_count))
        return cls(indptr, np.require(columns, np.int32, ["C", "W"]), np.require(data, dtype, ["C", "W"]))

    @classmethod
    def from_scipy(cls, matrix: "scipy.sparse.csr_array") -> Self:
        return cls(matrix.indptr.astype(np.int64), np.asarray(matrix.indices, np.int32), matrix.data)

    @classmethod
    def empty(cls, row_count: int, dtype: DTypeLike = np.float32) -> Self:
        return cls(np.zeros(row_count + 1, np.int64), np.empty(0, np.int32), np.empty(0, dtype))

    @classmethod
    def one_hot(cls, columns: np.ndarray) -> Self:
        """Build a matrix whose row `r` has a 1 in `columns[r]`, or is empty if that is negative."""
        valid = columns >= 0
        return cls(_build_indptr(valid), columns[valid].astype(np.int32), np.ones(valid.sum(), np.float32))

    @classmethod
    def vstack(cls, blocks: Sequence[Self]) -> Self:
        lengths, indices, data = zip(*((block.row_lengths, *block[1:]) for block in blocks), strict=True)
        return cls(_build_indptr(np.concatenate(lengths)), np.concatenate(indices), np.concatenate(data))

    @property
    def row_count(self) -> int:
        return len(self.indptr) - 1

    @property
    def nnz(self) -> int:
        return len(self.indices)

    @property
    def row_lengths(self) -> np.ndarray:
        return self.indptr[1:] - self.indptr[:-1]

    @property
    def row_indices(self) -> np.ndarray:
        """The row of each entry."""
        return np.arange(self.row_count, dtype=np.int32).repeat(self.row_lengths)

    def count_entries(self, rows: np.ndarray) -> np.ndarray:
        """Return the length of each of `rows`."""
        return (self.indptr[rows + 1] - self.indptr[rows]) * (rows >= 0)

    def gather_entries(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each entry of `rows`, its row's position in `rows` and its offset in `indices`."""
        lengths = self.count_entries(rows)
        positions = np.arange(len(rows)).repeat(lengths)
        shifts = self.indptr[rows] - lengths.cumsum() + lengths
        return positions, np.arange(len(positions)) + shifts[positions]

    def gather_pairs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each entry of `rows`, its row's position in `rows` and its column."""
        positions, offsets = self.gather_entries(rows)
        return positions, self.indices[offsets]

    def find(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Binary-search sorted rows. Return each cell's offset or insertion point, and whether it exists."""
        low, remaining = self.indptr[rows], self.count_entries(rows)
        end = low + remaining
        if not self.nnz:
            return low, low < 0
        for _ in range(int(remaining.max(initial=0)).bit_length()):
            half = remaining >> 1
            is_below = (self.indices.take(low + half, mode="clip") < columns) & (remaining > 0)
            low += is_below * (half + 1)
            remaining = np.where(is_below, remaining - half - 1, half)
        return low, (low < end) & (self.indices.take(low, mode="clip") == columns)

    def contains(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return whether each cell is stored. The rows must be sorted."""
        return self.find(rows, columns)[1]

    def take_rows(self, rows: np.ndarray) -> Self:
        if len(rows) == 1:  # Slicing is several times faster, for single-user queries.
            start, end = self.indptr[rows[0] : rows[0] + 2].tolist() if rows[0] >= 0 else (0, 0)
            return type(self)(np.array([0, end - start]), self.indices[start:end], self.data[start:end])
        lengths = self.count_entries(rows)
        indptr = _build_indptr(lengths)
        offsets = np.arange(indptr[-1]) + (self.indptr[rows] - indptr[:-1]).repeat(lengths)
        return type(self)(indptr, self.indices[offsets], self.data[offsets])

    def filter_entries(self, mask: np.ndarray) -> Self:
        """Keep the entries where `mask` [entries] is true."""
        return type(self)(_build_indptr(mask)[self.indptr], self.indices[mask], self.data[mask])

    def pad_rows(self, row_count: int) -> Self:
        """Append empty rows, up to `row_count` in total."""
        return self._replace(indptr=np.pad(self.indptr, (0, row_count - self.row_count), "edge"))

    def concat_rows(self, other: Self) -> Self:
        """Append row `r` of `other` to row `r`. The result is neither sorted nor deduplicated."""
        if not other.nnz:
            return self
        order = np.argsort(np.concatenate([self.row_indices, other.row_indices]), kind="stable")
        indices, data = (np.concatenate(pair)[order] for pair in zip(self[1:], other[1:], strict=True))
        return type(self)(self.indptr + other.indptr, indices, data)

    def upsert(self, other: Self) -> Self:
        """Insert or overwrite the entries of `other`, which may have more rows. Both must be sorted."""
        padded, rows = self.pad_rows(other.row_count), other.row_indices
        offsets, exists = padded.find(rows, other.indices)
        is_new = ~exists
        data = np.insert(self.data, offsets[is_new], other.data[is_new])
        data[(offsets + is_new.cumsum())[exists]] = other.data[exists]
        indptr = padded.indptr + _build_indptr(is_new)[other.indptr]
        return type(self)(indptr, np.insert(self.indices, offsets[is_new], other.indices[is_new]), data)

    def with_data(self, data: np.ndarray) -> Self:
        """Replace the values with `data` [entries], cast to the current dtype."""
        return type(self)(self.indptr, self.indices, data.astype(self.data.dtype, copy=False))

    def scale_columns(self, scales: np.ndarray) -> Self:
        return self.with_data(self.data * scales[self.indices])

    def divide_rows(self, divisors: np.ndarray) -> Self:
        return self.with_data(self.data / divisors.repeat(self.row_lengths))

    def sum_rows(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` [entries, ...] by row, to float32 [rows, ...]."""
        sums, nonempty = np.zeros((self.row_count, *values.shape[1:]), np.float32), self.row_lengths > 0
        sums[nonempty] = np.add.reduceat(values, self.indptr[:-1][nonempty], dtype=np.float32)
        return sums

    def average_rows(self, values: np.ndarray) -> np.ndarray:
        """Average `values` [entries, ...] by row. An empty row gives 0."""
        return (self.sum_rows(values).T / np.maximum(self.row_lengths, 1)).T

    def transpose(self, column_count: int) -> Self:
        """Return the transpose, whose rows are sorted."""
        return self.from_scipy(self.to_scipy(column_count).T.tocsr())

    def to_scipy(self, column_count: int) -> "scipy.sparse.csr_array":
        # With an int64 `indptr`, SciPy would copy `indices` to int64 as well.
        indptr = self.indptr.astype(np.int32) if self.nnz < 2**31 else self.indptr
        return scipy.sparse.csr_array((self.data, self.indices, indptr), (self.row_count, column_count))

    def to_state(self) -> dict[str, torch.Tensor | None]:
        """Serialise the arrays. Float32 values that are all 1 are omitted."""
        is_pattern = self.data.dtype == np.float32 and bool((self.data == 1).all())
        data = None if is_pattern else torch.tensor(self.data)
        return {"indptr": torch.tensor(self.indptr), "indices": torch.tensor(self.indices), "data": data}

    @classmethod
    def from_state(
        cls, state: dict, shape: tuple[int, int], name: str, dtype: DTypeLike = np.float32
    ) -> Self:
        """Deserialise a matrix of `shape`, and check it, since kernels do not check their indices.

        Raises:
            UserError: The arrays are not a valid matrix of `shape`. The message quotes `name`.
        """
        indptr, indices = state["indptr"].numpy(), state["indices"].numpy()
        data = np.ones(indices.shape, np.float32) if state["data"] is None else state["data"].numpy()
        if not (
            indptr.shape == (shape[0] + 1,)
            and indptr.dtype.kind == indices.dtype.kind == "i"
            and indices.shape == data.shape == (indptr[-1],)
            and data.dtype == dtype
            and np.isfinite(data).all()
            and indptr[0] == 0
            and (indptr[1:] >= indptr[:-1]).all()
            and indices.min(initial=0) >= 0
            and indices.max(initial=-1) < shape[1]
        ):
            raise UserError(f"The checkpoint is corrupt: '{name}' is not a valid sparse matrix of {shape}.")
        return cls(np.require(indptr, np.int64, "C"), np.require(indices, np.int32, "C"), data.copy())


def build_friend_matrix(links: Links, user_count: int) -> CSR:
    """Return the adjacency matrix of the links that are not negative."""
    links = links.take(links.sign >= 0)
    return CSR.from_coo(links.source, links.target, None, user_count)


def _build_indptr(row_lengths: np.ndarray) -> np.ndarray:
    indptr = np.zeros(len(row_lengths) + 1, np.int64)
    row_lengths.cumsum(out=indptr[1:])
    return indptr
