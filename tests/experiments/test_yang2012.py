"""The claims of the experiments, on tables with a known answer and on data with no signal."""

import numpy as np
import pandas as pd
import pytest

import srn_torch as srn
from srn_torch.experiments import yang2012
from srn_torch.experiments.sign_study import build_verdict_table, exceeds, format_labels
from srn_torch.experiments.yang2012_ratings import check_table3_claims

QUICK = ["repeats=1", "model.steps=3", "model.dimensions=2"]


def build_paper_table(**changes):
    """Build the paper's table, with `changes` applied."""
    return pd.DataFrame(
        {"model": name, "labels": format_labels(labels), "accuracy": accuracy, "ties": 10_000}
        for name, cells in yang2012.PAPER.items()
        for labels, accuracy in (cells | changes.get(name, {})).items()
    )


def list_results(claims):
    return list(claims.values())


def test_exceeds_returns_none_for_missing_values():
    assert [exceeds(2, 1), exceeds(1, 2), exceeds(1, 1), exceeds([2, 0], 1)] == [True, False, False, False]
    assert exceeds([2, np.nan], 1) is None
    assert exceeds([], []) is None


@pytest.mark.parametrize(
    ("changes", "failing"),
    [
        ({}, None),
        ({"bri": {0: 0.699, 100: 0.7}}, 0),
        ({"bri": {0.3: 0.8}}, 1),
        ({"bri": {100: 0.72}}, 2),
        ({"triads": {0.9: 0.94}}, 3),
    ],
)
def test_table1_claims(changes, failing):
    rows = build_paper_table(**{"triads": {0.9: 0.93}} | changes)
    assert list_results(yang2012.check_table1_claims(rows)) == [claim != failing for claim in range(4)]


@pytest.mark.parametrize(
    ("changes", "failing"),
    [
        ({}, None),
        ({"balance": {0: 0.62}}, 0),
        ({"bri_balance": {0.5: 0.85}}, 1),
        ({"bri_status": {0.9: 0.91}}, 2),
        ({"status": {0: 0.6}}, 3),
    ],
)
def test_table2_claims(changes, failing):
    rows = build_paper_table(**changes).query("labels in ['0', '1%', '5%', '20%', '50%', '90%']")
    assert list_results(yang2012.check_table2_claims(rows)) == [claim != failing for claim in range(4)]


def test_figure_claims():
    rows = pd.DataFrame({"model": ["random", "fip", "correlation", "bri"], "accuracy": [0.5, 0.6, 0.65, 0.7]})
    assert list_results(yang2012.check_figure4_claims(rows)) == [True, True]
    assert list_results(yang2012.check_figure4_claims(rows.assign(accuracy=[0.5, 0.66, 0.65, 0.7]))) == [
        True,
        False,
    ]
    assert list_results(yang2012.check_figure4_claims(rows.assign(accuracy=[0.5, 0.6, 0.75, 0.7]))) == [
        False,
        False,
    ]
    assert list_results(yang2012.check_figure4_claims(rows[1:])) == [None, None]

    settings, values = ["p = q"] * 2 + ["rating_weight"] * 3, [0.2, 1, 0, 1, 100]
    rows = pd.DataFrame({"model": "bri", "setting": settings, "value": values})
    assert all(list_results(yang2012.check_figure5_claims(rows.assign(accuracy=[0.7, 0.6, 0.52, 0.7, 0.67]))))
    assert (
        list_results(yang2012.check_figure5_claims(rows.assign(accuracy=[0.6, 0.7, 0.56, 0.7, 0.6])))
        == [False] * 3
    )


@pytest.mark.parametrize(("accuracy", "expected"), [(0.64, "no signal"), (0.66, "yes")])
def test_claim_is_confirmed_only_if_bri_beats_chance(accuracy, expected):
    rows = pd.DataFrame({"model": ["bri"], "accuracy": accuracy, "ties": 100})
    assert list(build_verdict_table({"a": True, "b": False, "c": None}, rows)["holds here"]) == [
        expected,
        "no",
        "not tested",
    ]


@pytest.mark.parametrize(("metric", "sign"), [("rmse", -1), ("ndcg@5", 1)])
@pytest.mark.parametrize(
    ("gains", "used_links", "holds"),
    [
        ([0.1, 0.11, 0.1], 1, "yes"),
        ([-0.1, -0.11, -0.1], 1, "no"),
        ([1e-5] * 3, 1, "no"),
        ([0.05, 0.1, 0.15], 1, "no"),
        ([0.1, 0.11, 0.1], 0, "no"),
        ([0.1], 1, "too few splits"),
    ],
)
def test_table3_gain_must_be_significant_and_use_links(metric, sign, gains, used_links, holds):
    scores = {"svd": np.ones(len(gains)), "fip": 1 + sign * np.array(gains)}
    results = pd.DataFrame(scores).melt(var_name="model", value_name=metric)
    claims = check_table3_claims(results.assign(**{"used links": used_links}), metric, 0.2)
    assert list(claims["holds"]) == [holds, "not tested", "not tested", "not tested"]


@pytest.fixture
def noise_files(tmp_path, small_network, blank_charts):
    """Write files with random signs and shuffled ratings."""
    random, links, ratings = np.random.default_rng(0), small_network.links, small_network.ratings
    srn.data.write_table(links.assign(sign=random.choice([-1, 1], len(links))), tmp_path / "ties.csv")
    shuffled = {name: random.permutation(ratings[name]) for name in ("user", "rating")}
    srn.data.write_table(ratings.assign(**shuffled), tmp_path / "ratings.csv")
    return ["data.links=ties.csv", "data.ratings=ratings.csv"]


@pytest.mark.parametrize(
    ("name", "grid", "cells"),
    [
        ("table1", ["models=[bri]", "labels=[0,100,0.9]", "~baselines.fip"], 6),
        ("table2", ["labels=[0.5]"], 5),
        ("figure4", ["dimensions=[2,3]"], 8),
        ("figure5", ["mixtures=[0.2,1]", "rating_weights=[0,1]"], 4),
    ],
)
def test_sign_experiments_confirm_no_claim_on_noise(cli, noise_files, name, grid, cells):
    output_directory = cli(f"experiment=bri_{name}", *noise_files, *QUICK, *grid)
    table = pd.read_csv(output_directory / f"{name}.csv")
    assert len(table) == cells
    assert table["accuracy"].between(0.2, 0.8).all()
    assert set(pd.read_csv(output_directory / "claims.csv")["holds here"]) <= {"no", "no signal"}
    assert "do not reproduce" in (output_directory / "report.html").read_text()


@pytest.mark.parametrize(
    ("feedback", "metric", "paper"), [("graded", "rmse", 0.556), ("likes", "ndcg@5", 0.734)]
)
def test_table3_confirms_nothing_on_noise(cli, noise_files, feedback, metric, paper):
    keys = [*QUICK, "repeats=2", "model.regularisation=1", f"data.feedback={feedback}"]
    output_directory = cli("experiment=bri_table3", *noise_files, *keys)
    rows = pd.read_csv(output_directory / "table3.csv", index_col="model")
    assert rows.index.tolist() == ["svd", "fip", "bri_paper", "bri"]
    assert rows.loc["svd", f"paper {metric}"] == paper
    assert set(pd.read_csv(output_directory / "claims.csv")["holds"]) == {"no"}
