import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from srn_torch.bri import Pairs

SHAPE = (5, 7)
# Row 4 and column 6 are always empty, and pairs repeat.
PAIR_LISTS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), max_size=30)


def build_operands(k=3):
    generator = torch.Generator().manual_seed(0)
    shapes = [(SHAPE[0], k), (SHAPE[1], k), (SHAPE[0],), (SHAPE[1],)]
    return [torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_() for shape in shapes]


@given(PAIR_LISTS, st.booleans(), st.sampled_from([1, 3]))
def test_values_and_gradients_match_the_plain_formula(pair_list, is_sorted, k):
    rows, columns = (
        torch.tensor(sorted(set(pair_list)) if is_sorted else pair_list, dtype=torch.long).reshape(-1, 2).T
    )
    left, right, row_offsets, column_offsets = inputs = build_operands(k)
    fused = Pairs(rows, columns, SHAPE).products(*inputs)
    expected = (left[rows] * right[columns]).sum(1) + row_offsets[rows] + column_offsets[columns]
    torch.testing.assert_close(fused, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), inputs) for each in (fused, expected)))


@pytest.mark.parametrize("count", [2, 4])
def test_gradcheck_with_empty_rows_and_repeated_pairs(count):
    pairs = Pairs([3, 0, 3, 1, 0], [2, 5, 2, 0, 1], SHAPE)
    assert torch.autograd.gradcheck(pairs.products, build_operands()[:count])


def test_gradcheck_with_one_table_on_both_sides():
    pairs = Pairs([0, 1, 2, 2], [1, 0, 2, 4], (5, 5))
    assert torch.autograd.gradcheck(lambda table: pairs.products(table, table), build_operands()[:1])


def test_a_hub_sums_like_the_plain_formula():
    users = 100_000
    left, right = torch.rand(users, 4), torch.ones(2, 4, requires_grad=True)
    Pairs(np.arange(users), np.zeros(users), (users, 2)).products(left, right).sum().backward()
    torch.testing.assert_close(right.grad, torch.stack([left.sum(0), torch.zeros(4)]), rtol=1e-4, atol=0)


def test_no_warning_reaches_the_user():
    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            Pairs([0], [1], SHAPE).products(*build_operands()).sum().backward()
    finally:
        torch.set_warn_always(False)
    assert not caught


@pytest.mark.parametrize(("row", "column"), [(-1, 0), (5, 0), (0, 7)])
def test_codes_outside_the_shape_are_refused(row, column):
    with pytest.raises(IndexError, match="outside"):
        Pairs([row], [column], SHAPE)


def test_tables_of_another_shape_are_refused():
    with pytest.raises(RuntimeError):
        Pairs([4], [6], SHAPE).products(torch.ones(2, 3), torch.ones(7, 3))
