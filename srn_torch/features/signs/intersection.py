"""Sums over the columns that two rows of a sparse matrix share."""

import numpy as np
import torch
from scipy.sparse import csr_array

from srn_torch._utils.jit import kernel, map_in_threads
from srn_torch.data.sparse import CSR


def sum_intersections(matrix: CSR, first: np.ndarray, second: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """Sum `tables[0, matrix[first, c]] * tables[1, matrix[second, c]]` over the shared columns `c`.

    A pair costs the length of its shorter row, so hubs are cheap.

    Args:
        matrix: Its values index the second axis of `tables`.
        first, second: [pairs] row indices. A negative index is an empty row.
        tables: [2, values, terms].

    Returns:
        float32 [pairs, terms].
    """
    sums = np.zeros((len(first), tables.shape[2]), np.float32)
    tables = np.require(tables, np.float32, "C")
    first_length, second_length = matrix.count_entries(first), matrix.count_entries(second)
    is_swapped = first_length < second_length
    longer, shorter = np.where(is_swapped, [second, first], [first, second]).astype(np.int64)
    pairs = np.flatnonzero(np.minimum(first_length, second_length))
    pairs = pairs[np.argsort(longer[pairs])]
    # Rows are sorted, so the last entry of each has its largest column.
    width = int(
        matrix.indices[matrix.indptr[np.append(longer[pairs], shorter[pairs]) + 1] - 1].max(initial=0)
    )

    def process_chunk(chunk: np.ndarray) -> None:
        _accumulate(chunk, *matrix, width + 1, longer, shorter, is_swapped, tables, sums)

    list(map_in_threads(process_chunk, np.array_split(pairs, 4 * torch.get_num_threads())))
    return sums


def dot_rows(matrix: csr_array, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the dot product of each pair of rows, whose indices are not negative."""
    arrays = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data.astype(np.float32)
    return _dot_rows(np.argsort(first), *arrays, matrix.shape[1], first, second)


@kernel
def _dot_rows(
    pairs: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    width: int,
    first: np.ndarray,
    second: np.ndarray,
) -> np.ndarray:
    """`pairs` are grouped by their first row, which is made dense once per group."""
    products, dense, begin, end = np.zeros(len(pairs)), np.zeros(width, np.float32), 0, 0
    for pair in pairs:
        if indptr[first[pair]] != begin or indptr[first[pair] + 1] != end:
            for offset in range(begin, end):
                dense[indices[offset]] = 0
            begin, end = indptr[first[pair]], indptr[first[pair] + 1]
            for offset in range(begin, end):
                dense[indices[offset]] = data[offset]
        total = 0.0
        for offset in range(indptr[second[pair]], indptr[second[pair] + 1]):
            total += dense[indices[offset]] * data[offset]
        products[pair] = total
    return products


@kernel
def _accumulate(
    pairs: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    width: int,
    longer: np.ndarray,
    shorter: np.ndarray,
    is_swapped: np.ndarray,
    tables: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`pairs` are grouped by their longer row, which is scattered into a dense lookup once per group."""
    lookup = np.zeros(width, np.int64)  # The entry's offset plus 1; stale outside (begin, end].
    scattered_row, begin, end = -1, 0, 0
    for pair in pairs:
        if longer[pair] != scattered_row:
            scattered_row = longer[pair]
            begin, end = indptr[scattered_row], indptr[scattered_row + 1]
            for offset in range(begin, end):
                lookup[indices[offset]] = offset + 1
        side = 1 if is_swapped[pair] else 0
        for offset in range(indptr[shorter[pair]], indptr[shorter[pair] + 1]):
            match = lookup[indices[offset]]
            if begin < match <= end:
                longer_value, shorter_value = data[match - 1], data[offset]
                for term in range(sums.shape[1]):
                    sums[pair, term] += (
                        tables[side, longer_value, term] * tables[1 - side, shorter_value, term]
                    )
