"""Feature selection: permutation tests of which attribute fields are related to the likes."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from srn_torch.data.attributes import AttributeField, AttributeTable
from srn_torch.data.sparse import CSR
from srn_torch.features.homophily import permute_within_strata

PERMUTATIONS = 16
MIN_Z_SCORE = 5.0  # High, because the null distribution is skewed for a field with few values.
MAX_TESTED_LIKES = 60_000


def select_item_fields(table: AttributeTable, likes: CSR, seed: int) -> list[int]:
    """Return the indices of the fields that predict who likes an item or how many do, strongest first."""
    return _select_fields(table, likes, seed, tests_degree=True)


def select_user_fields(table: AttributeTable, likes: CSR, item_count: int, seed: int) -> list[int]:
    """Return the indices of the fields that predict what a user likes, strongest first."""
    return _select_fields(table, likes.transpose(item_count), seed, tests_degree=False) if table else []


def _select_fields(table: AttributeTable, likes: CSR, seed: int, *, tests_degree: bool) -> list[int]:
    """The columns of `likes` are the rows of `table`."""
    if not table or not likes.nnz:
        return []
    rng, id_count = np.random.default_rng(seed), table.fields[0].matrix.row_count
    degrees = np.bincount(likes.indices, minlength=id_count)
    active = np.flatnonzero(degrees)
    log_degrees = np.log(degrees.clip(1))
    log_degrees[active] -= log_degrees[active].mean()
    likes = likes.take_rows(np.flatnonzero(rng.random(likes.row_count) * likes.nnz < MAX_TESTED_LIKES))
    likes = likes.divide_rows(np.sqrt(likes.row_lengths.clip(1)))
    # Permuting within strata keeps each value's popularity, so the first test sees only co-occurrence.
    tests = [(likes.to_scipy(id_count), lambda: permute_within_strata(degrees, rng))]
    if tests_degree:
        tests.append((sparse.csr_array(log_degrees[None]), lambda: permute_within_strata(degrees > 0, rng)))
    scores = np.array([max(_test_field(field, active, *test) for test in tests) for field in table.fields])
    return [int(index) for index in np.argsort(-scores, kind="stable") if scores[index] > MIN_Z_SCORE]


def _test_field(
    field: AttributeField, active: np.ndarray, weights: sparse.csr_array, permute: Callable[[], np.ndarray]
) -> float:
    """Return the z-score of the weight that rows of `weights` give to pairs of ids with a shared value."""
    matrix = field.matrix.to_scipy(field.value_count)
    scales = 1 / matrix[active].sum(0, dtype=np.float64).clip(1)
    weights = weights.astype(np.float64)
    self_pairs = weights.power(2).sum(0)

    def sum_pairs(values: sparse.csr_array) -> float:
        return float(((weights @ values).power(2).sum(0) - self_pairs @ values) @ scales)

    observed, null = sum_pairs(matrix), []
    for _ in range(PERMUTATIONS):
        null.append(sum_pairs(matrix[permute()]))
        if null[-1] >= observed - 1e-6:  # Stops after a few permutations for most unrelated fields.
            return 0.0
    return float((observed - np.mean(null)) / (np.std(null, ddof=1) + 1e-9))
