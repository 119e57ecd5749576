import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from srn_torch import UserError
from srn_torch.data.attributes import AttributeTable


def decode_table(table):
    """Return each field's sorted labels per id."""
    return {
        field.name: [
            sorted(field.labels[row]) for row in np.split(field.matrix.indices, field.matrix.indptr[1:-1])
        ]
        for field in table.fields
    }


def encode_columns(**columns):
    return AttributeTable.from_frame(pd.DataFrame(columns))


def test_cells_may_hold_several_values():
    table = encode_columns(tag=["a|b", None, " b | b|", ["c", "a"], 3.0], empty=None)
    assert decode_table(table) == {"tag": [["a", "b"], [], ["b"], ["a", "c"], ["3"]], "empty": [[]] * 5}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.arange(40) % 5, ["x"]),
        (np.arange(40) % 2 == 0, ["x"]),
        (np.arange(40), ["x"]),
        (np.arange(1980, 2020), ["x", "x range"]),
        (np.arange(40) / 7, ["x range"]),
        ([*map(str, np.arange(39) / 7), "unknown"], ["x range"]),
        (pd.date_range("2020-01-01", periods=40), ["x range"]),
    ],
)
def test_many_distinct_numbers_are_binned(values, expected):
    assert list(decode_table(encode_columns(x=values))) == expected


def test_bins_are_ordered_and_separate_dominant_minimum():
    (field,) = encode_columns(x=np.append(np.zeros(500), np.arange(1, 21) / 3)).fields
    assert field.matrix.indices.tolist() == [0] * 500 + [1] * 20


def test_memory_is_linear_in_table():
    (field,) = encode_columns(author=[f"a{n}|b{n}" for n in range(5000)]).fields
    assert (field.value_count, field.matrix.nnz) == (10_000, 10_000)


CELLS = st.sampled_from([None, "a", "b|c", "c|a|d", 3, 3.0, "3"])


@given(st.lists(CELLS, min_size=1, max_size=6), st.dictionaries(st.integers(0, 8), CELLS), st.randoms())
def test_update_removal_and_reload_equal_encoding_surviving_rows(cells, changes, rng):
    frame = pd.DataFrame({"x": list(changes.values())}, dtype=object)
    table = encode_columns(x=pd.Series(cells, dtype=object)).with_rows(frame, np.array([*changes], int), 9)
    mask = np.array([True] + [rng.random() < 0.6 for _ in range(8)])
    table = AttributeTable.from_state(table.filter_rows(mask).to_state(), mask.sum())
    surviving = pd.Series(dict(enumerate(cells)) | changes, dtype=object).reindex(range(9))[mask]
    expected = encode_columns(x=surviving)
    assert decode_table(table) == decode_table(expected)
    assert set(table.fields[0].labels) == set(expected.fields[0].labels)


def test_update_keeps_columns_that_it_lacks():
    table = encode_columns(x=["a"], y=["b"]).with_rows(pd.DataFrame({"x": ["c"]}), np.array([0]), 2)
    assert decode_table(table) == {"x": [["c"], []], "y": [["b"], []]}


@pytest.mark.parametrize(
    ("row", "message"), [({"cost": [1]}, "not in the fit"), ({"price": ["$5"]}, r"'\$5'")]
)
def test_update_rejects_rows_of_another_schema(row, message):
    with pytest.raises(UserError, match=message):
        encode_columns(price=np.arange(40) / 7).with_rows(pd.DataFrame(row), np.array([0]), 40)


def test_from_state_rejects_value_code_out_of_range():
    (state,) = encode_columns(x=["a", "b"]).to_state()
    with pytest.raises(UserError, match="corrupt"):
        AttributeTable.from_state([state | {"labels": ["a"]}], 2)
