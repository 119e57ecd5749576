"""Numba kernels behind `products`. A matrix is passed as its CSR arrays, and no product is materialised.

Indices are unsigned where possible, which avoids numba's check for negative ones. Rows are read in random
order, so memory latency would take most of the time if they were not prefetched.
"""

from functools import partial

import numpy as np

from srn_torch._utils.jit import flat_kernel, inline
from srn_torch._utils.prefetch import CACHE_LINE_ELEMENTS, prefetch

RADIX_BITS = 11
PREFETCH_DISTANCE = 4  # In rows.
_DIGIT_MASK, _ONE = np.uint32((1 << RADIX_BITS) - 1), np.uint64(1)


@flat_kernel
def select_top_k(
    left_indptr: np.ndarray,
    left_indices: np.ndarray,
    left_data: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    max_row_length: int,
    scales: np.ndarray,
    excluded_indptr: np.ndarray,
    excluded_indices: np.ndarray,
    out_indptr: np.ndarray,
    out_indices: np.ndarray,
    out_keys: np.ndarray,
    k: int,
    sums: np.ndarray,
    columns: np.ndarray,
    keys: np.ndarray,
    histogram: np.ndarray,
) -> None:
    """Fill the `out` matrix for `products.multiply_top_k`. A key is the bits of a positive float32."""
    for query in range(len(left_indptr) - 1):
        touched = np.uint64(0)
        for entry in range(left_indptr[query], left_indptr[query + 1]):
            _prefetch_row(left_indices, entry, indptr, indices, data)
            row, weight = left_indices[entry], left_data[entry]
            end = min(indptr[row + 1], indptr[row] + max_row_length)
            for offset in range(np.uint64(indptr[row]), np.uint64(end)):
                column = np.uint32(indices[offset])
                previous, columns[touched] = sums[column], column
                touched += np.uint64(previous == 0)
                # 0 marks an untouched column, so a sum that cancels is stored as a tiny negative.
                total = previous + weight * data[offset]
                sums[column] = total if total else np.float32(-1e-30)
        for entry in range(excluded_indptr[query], excluded_indptr[query + 1]):
            sums[excluded_indices[entry]] = 0
        count = np.uint64(0)
        for index in range(touched):
            column = columns[index]
            value = np.float32(sums[column] * scales[column])
            sums[column], columns[count], keys[count] = 0, column, value.view(np.uint32)
            count += np.uint64(value > 0)
        start = np.uint64(out_indptr[query])
        out_indptr[query + 1] = _radix_select(
            keys, columns, count, histogram, out_keys, out_indices, start, start + np.uint64(k)
        )


@inline
def _prefetch_row(
    rows: np.ndarray, position: int, indptr: np.ndarray, indices: np.ndarray, data: np.ndarray
) -> None:
    """Prefetch the first entries of a row that follows `rows[position]`, and the offset of a later one."""
    last = len(rows) - 1
    prefetch(indptr, rows[min(position + 2 * PREFETCH_DISTANCE, last)])
    start = indptr[rows[min(position + PREFETCH_DISTANCE, last)]]
    for line in range(3):
        prefetch(indices, start + line * CACHE_LINE_ELEMENTS)
        prefetch(data, start + line * CACHE_LINE_ELEMENTS)


@inline
def _radix_select(
    keys: np.ndarray,
    columns: np.ndarray,
    count: np.uint64,
    histogram: np.ndarray,
    out_keys: np.ndarray,
    out_columns: np.ndarray,
    end: np.uint64,
    limit: np.uint64,
) -> np.uint64:
    """Append the largest of `keys[:count]` to the outputs at `end`, up to `limit`, and return the new end.

    Each round finds the digit of the last selected key, outputs the keys above it, and keeps those equal.
    """
    for shift in (np.uint32(20), np.uint32(9), np.uint32(0)):
        if end + count <= limit:
            break
        highest, lowest = np.uint32(0), _DIGIT_MASK
        for index in range(count):
            digit = np.uint32(keys[index] >> shift & _DIGIT_MASK)
            histogram[digit] += 1
            highest, lowest = max(highest, digit), min(lowest, digit)
        boundary, filled = np.int64(highest), end + np.uint64(histogram[highest])
        while filled < limit:
            boundary -= 1
            filled += np.uint64(histogram[boundary])
        for bucket in range(lowest, highest + 1):
            histogram[bucket] = 0
        tied = np.uint64(0)
        for index in range(count):
            key, column = keys[index], columns[index]
            if np.int64(key >> shift & _DIGIT_MASK) >= boundary:
                is_above = np.int64(key >> shift & _DIGIT_MASK) > boundary
                out_keys[end], out_columns[end], keys[tied], columns[tied] = key, column, key, column
                end += np.uint64(is_above)
                tied += np.uint64(not is_above)
        count = tied
    for index in range(min(count, limit - end)):
        out_keys[end], out_columns[end] = keys[index], columns[index]
        end += _ONE
    return end


@flat_kernel
def accumulate_terms(
    left_indptr: np.ndarray,
    left_indices: np.ndarray,
    left_data: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    count_threshold: float,
    cell_indptr: np.ndarray,
    cell_indices: np.ndarray,
    out: np.ndarray,
    slots: np.ndarray,
) -> None:
    """Fill `out` for `products.aggregate_terms`. `left_data` is [weightings, entries]."""
    for query in range(len(left_indptr) - 1):
        for cell in range(cell_indptr[query], cell_indptr[query + 1]):
            slots[cell_indices[cell]] = cell + 1
        for entry in range(left_indptr[query], left_indptr[query + 1]):
            _prefetch_row(left_indices, entry, indptr, indices, data)
            row = left_indices[entry]
            for offset in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                slot = np.uint32(slots[np.uint32(indices[offset])])
                if not slot:
                    continue
                hit, value = np.uint32(slot - 1), data[offset]
                for weighting in range(np.uint64(len(left_data))):
                    weight = left_data[weighting, np.uint64(entry)]
                    term = weight * value
                    out[weighting, 0, hit] += np.float32((weight > 0) & (value > count_threshold))
                    out[weighting, 1, hit] += term
                    out[weighting, 2, hit] += term * term * term
        for cell in range(cell_indptr[query], cell_indptr[query + 1]):
            slots[cell_indices[cell]] = 0


@partial(flat_kernel, fastmath=True)
def apply_arcsinh(values: np.ndarray, gain: np.float32, takes_cube_root: bool) -> None:
    """Set `values` to `arcsinh(gain * values)`, after an optional cube root, to float32 precision.

    NumPy's `cbrt` and `arcsinh` are not vectorised on AVX2, and would take a third of the ranking time.
    """
    one = np.float32(1)
    if takes_cube_root:
        for index in range(len(values)):
            # Dividing the exponent bits by 3 gives a first estimate, which Newton's method refines.
            size = np.float32(abs(values[index]) + np.float32(1e-37))
            root = np.int32(np.float32(size.view(np.int32)) / np.float32(3) + np.float32(709_958_130)).view(
                np.float32
            )
            for _ in range(3):
                root = (root + root + size / (root * root)) * np.float32(1 / 3)
            values[index] = np.copysign(root, values[index]) if values[index] else np.float32(0)
    for index in range(len(values)):
        size = abs(gain * values[index])
        bits = np.float32(size + np.sqrt(size * size + one)).view(np.int32)
        # log(2^e m) = e log(2) + 2 artanh((m - 1) / (m + 1)), with m in [sqrt(1/2), sqrt(2)).
        exponent = np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23)
        mantissa = np.int32(bits - (exponent << np.int32(23))).view(np.float32)
        ratio = (mantissa - one) / (mantissa + one)
        square = ratio * ratio
        series = one + square * (
            np.float32(1 / 3) + square * (np.float32(1 / 5) + square * np.float32(1 / 7))
        )
        logarithm = np.float32(np.int32(exponent)) * np.float32(0.69314718) + (ratio + ratio) * series
        values[index] = np.copysign(logarithm, values[index])


@partial(flat_kernel, fastmath={"reassoc", "contract"})
def compute_dot_products(
    vectors: np.ndarray, table: np.ndarray, indptr: np.ndarray, indices: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` for `products.multiply_sampled`."""
    width = table.shape[1]
    for row in range(len(indptr) - 1):
        for cell in range(indptr[row], indptr[row + 1]):
            column, upcoming = np.uint32(indices[cell]), indices[min(cell + 2, len(indices) - 1)]
            for k in range(0, width, CACHE_LINE_ELEMENTS):
                prefetch(table, upcoming * width + k)
            # Two vectors per pass, so that the loads of `table` and the reductions overlap.
            for first in range(0, len(out), 2):
                second = min(first + 1, len(out) - 1)
                first_dot = second_dot = np.float32(0)
                for k in range(width):
                    first_dot += vectors[row, first, k] * table[column, k]
                    second_dot += vectors[row, second, k] * table[column, k]
                out[second, cell], out[first, cell] = second_dot, first_dot
