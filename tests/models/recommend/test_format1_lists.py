from pathlib import Path

import pytest

import srn_torch as srn

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "checkpoints"


# The expected rows are those of release 0.2.1, for a known and an unknown user.
@pytest.mark.parametrize(
    ("name", "items", "scores"),
    [
        ("ratings", [21, 22, 8, 17], [4.336942, 4.128963, 3.509152, 3.439672]),
        ("signs", [2, 7, 2, 7], [4.594573, 3.905741, 4.509668, 3.880682]),
    ],
)
def test_format1_checkpoint_ranks_by_predicted_rating_after_resaving(name, items, scores, tmp_path):
    srn.load(FIXTURE_DIRECTORY / f"format1_{name}.pt").save(tmp_path / "model.pt")
    lists = srn.load(tmp_path / "model.pt").recommend([1, 999], k=2)
    assert lists["item"].tolist() == items
    assert lists["score"].tolist() == pytest.approx(scores, abs=1e-5)
