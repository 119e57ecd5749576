"""`CSR` against dense NumPy arrays."""

import numpy as np
import pytest

from srn_torch.data.sparse import CSR
from srn_torch.errors import UserError

SHAPE = (9, 40)


def sample_matrix(rng, density, shape=SHAPE):
    """Return a dense matrix with some empty rows, and its CSR form built from shuffled entries."""
    dense = rng.integers(1, 9, shape) * (rng.random(shape) < density) * (rng.random((shape[0], 1)) < 0.8)
    rows, columns = rng.permutation(np.array(dense.nonzero()), axis=1)
    return dense, CSR.from_coo(rows, columns, dense[rows, columns], shape[0])


def to_dense(matrix, column_count=SHAPE[1]):
    return matrix.to_scipy(column_count).toarray()


@pytest.mark.parametrize("density", [0, 0.1, 0.5, 1])
def test_operations_match_dense_arrays(density):
    rng = np.random.default_rng(0)
    dense, matrix = sample_matrix(rng, density)
    rows, columns = rng.integers(-1, SHAPE[0], 500), rng.integers(-1, SHAPE[1], 500)
    selected = dense[rows] * (rows >= 0)[:, None]
    assert (to_dense(matrix.take_rows(rows)) == selected).all()
    assert np.array_equal(matrix.gather_pairs(rows), selected.nonzero())
    offsets, exists = matrix.find(rows, columns)
    assert (exists == (selected[np.arange(500), columns] > 0) & (columns >= 0)).all()
    assert (matrix.data[offsets[exists]] == dense[rows, columns][exists]).all()
    assert (to_dense(matrix.transpose(SHAPE[1]), SHAPE[0]) == dense.T).all()
    assert (to_dense(matrix.filter_entries(matrix.data > 4)) == dense * (dense > 4)).all()
    assert (matrix.sum_rows(matrix.data) == dense.sum(1)).all()

    update, sparse_update = sample_matrix(rng, 0.3, (12, SHAPE[1]))
    padded, merged = np.pad(dense, ((0, 3), (0, 0))), matrix.upsert(sparse_update)
    assert (to_dense(merged) == np.where(update, update, padded)).all()
    assert merged.to_scipy(SHAPE[1]).has_canonical_format
    assert (to_dense(matrix.pad_rows(12).concat_rows(sparse_update)) == padded + update).all()
    assert (to_dense(CSR.from_state(matrix.to_state(), SHAPE, "matrix")) == dense).all()


@pytest.mark.parametrize(
    ("key", "index", "value"), [("indices", 0, 40), ("indices", 0, -1), ("indptr", 3, 999), ("indptr", -1, 0)]
)
def test_from_state_rejects_out_of_range_indices(key, index, value):
    state = sample_matrix(np.random.default_rng(0), 0.5)[1].to_state()
    state[key][index] = value
    with pytest.raises(UserError, match="'likes' is not a valid sparse matrix"):
        CSR.from_state(state, SHAPE, "likes")
