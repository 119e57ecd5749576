import numpy as np
import pandas as pd
import pytest
import torch

from srn_torch.data import Vocabulary
from srn_torch.data.vocabulary import UNKNOWN


@pytest.mark.parametrize("ids", [[3, 7], ["3", "7", "ann"]])
@pytest.mark.parametrize(
    "query",
    [
        [7, 3, 5],
        (7.0, 3.0, np.nan),
        ["7", "3", "007"],
        ["7.0", "3.0000000e+000", "7.5"],
        [7.0, "3", None],
        [7, 3, 2**70],
        np.array([7, 3, 2**63], np.uint64),
        pd.Categorical(["7", "3", "x"]),
        pd.Series([7, 3, None], dtype="Int64"),
        torch.tensor([7, 3, -1]),
        np.array(["7", "3", "bob"]),
    ],
)
def test_encode_takes_any_form_of_id(ids, query):
    codes = Vocabulary(ids).encode(query)
    assert (codes.tolist(), codes.dtype) == ([1, 0, UNKNOWN], np.int32)


def test_encode_is_exact_above_two_to_53():
    vocabulary = Vocabulary([2**53, 2**53 + 1])
    assert vocabulary.encode([2**53 + 1, str(2**53), 1.5]).tolist() == [1, 0, UNKNOWN]


def test_encode_with_empty_query_or_vocabulary():
    assert Vocabulary(["a"]).encode([]).tolist() == []
    assert Vocabulary([]).encode(["a", 1]).tolist() == [UNKNOWN, UNKNOWN]


def test_hash_depends_on_text_alone():
    assert (
        Vocabulary([7, 9]).compute_hashes()[0]
        == Vocabulary(["ann", "7"]).compute_hashes()[1]
        == Vocabulary([7]).compute_hashes()[0]
    )
    assert len(set(Vocabulary(["7", "007", "ann"]).compute_hashes())) == 3


@pytest.mark.parametrize("ids", [[], [5, 2**60], ["007", "7"]])
def test_state(ids):
    assert Vocabulary.from_state(Vocabulary(ids).to_state()).ids.tolist() == ids


@pytest.mark.parametrize("size", [3, 200])
def test_extending_keeps_every_code_and_old_vocabulary(size):
    first = Vocabulary(np.arange(size))
    second, codes = first.extend(Vocabulary([1, 900]))
    third, more = second.extend(Vocabulary(["ann", "900", "2.0"]))
    assert (codes.tolist(), more.tolist()) == ([1, size], [size + 1, size, 2])
    assert third.encode([900, "ann", 2, "bob"]).tolist() == [size, size + 1, 2, UNKNOWN]
    assert Vocabulary.from_state(third.to_state()).ids.tolist() == [*map(str, range(size)), "900", "ann"]
    assert (len(first), len(second), second.ids.dtype) == (size, size + 1, np.int64)
    assert third.extend(first)[0] is third
