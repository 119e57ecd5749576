import json
from pathlib import Path

import pytest

from srn_torch.growth import GrowthModel, compare_models

EXAMPLE = json.loads((Path(__file__).parents[1] / "examples/graded/model.json").read_text())


@pytest.fixture(scope="module")
def comparison():
    models = {name: GrowthModel.from_parameters(**EXAMPLE, name=name) for name in ("social_only", "baseline")}
    (log,) = models["social_only"].sample_logs(1, 6000, seed=99)
    return compare_models(log.split(0.5)[1], models, samples=4)


def test_generating_model_has_smallest_error(comparison):
    table = comparison.table()
    errors = (table.loc["link_distance"] - table.loc["link_distance", "real"]).abs()
    assert errors["social_only"] < errors["baseline"] / 2
    assert comparison.criteria.groupby("network")["sample"].nunique().to_dict() == {
        "real": 1,
        "social_only": 4,
        "baseline": 4,
    }


def test_curves_share_the_real_networks_bins(comparison):
    real, same, other = (comparison.get_band("outside_links", name) for name in comparison.table().columns)
    assert len(real.index.intersection(same.index)) >= 5
    assert (same["min"] <= same["mean"]).all()
    assert (same["mean"] - real["mean"]).abs().mean() < (other["mean"] - real["mean"]).abs().mean() / 2
