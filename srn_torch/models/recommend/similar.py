"""Exact nearest neighbours by cosine similarity."""

from __future__ import annotations

__lazy_modules__ = ["scipy.sparse"]

import numpy as np
import scipy.sparse

BLOCK_SIZE = 1 << 22  # Similarities in memory at a time.
SPARSE_SHRINKAGE = 4.0  # Added to a sparse row's squared norm, so that one shared rater is weak evidence.


def find_most_similar(
    table: np.ndarray | scipy.sparse.csr_array, rows: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the [rows, k] indices and cosines of the other rows of `table` that are nearest to `rows`.

    They are best first, and the index is -1 where the cosine is not positive or the row is negative.
    """
    row_count, shrinkage = table.shape[0], 0.0 if isinstance(table, np.ndarray) else SPARSE_SHRINKAGE
    norms = np.sqrt((table * table).sum(1) + shrinkage).clip(1e-12)
    k, batch_size = min(k, row_count), BLOCK_SIZE // row_count + 1
    indices, cosines = np.empty((len(rows), k), np.int64), np.empty((len(rows), k))
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        products = (table @ table[batch].T).T
        products = products if isinstance(products, np.ndarray) else products.toarray()
        products *= (batch >= 0)[:, None] / norms[batch, None] / norms
        products[np.arange(len(batch)), batch] = 0
        best = np.argpartition(-products, k - 1, axis=1)[:, :k]
        values = np.take_along_axis(products, best, 1)
        order = np.lexsort((best, -values))
        indices[start : start + batch_size] = np.take_along_axis(best, order, 1)
        cosines[start : start + batch_size] = np.take_along_axis(values, order, 1)
    return np.where(cosines > 0, indices, -1), cosines
