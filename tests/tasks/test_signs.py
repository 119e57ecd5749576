import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import srn_torch as srn
from srn_torch.bri import SignSettings
from srn_torch.tasks.configs.signs import SignsConfig
from srn_torch.tasks.signs import run

QUICK = ["model.steps=5", "model.dimensions=4", "model.evidence_steps=5"]


def read_metrics(output_directory):
    return json.loads((output_directory / "metrics.json").read_text())


def test_few_labels_are_cross_validated_and_kept(cli, own_files, small_network, tmp_path):
    links = small_network.links
    links[["source", "target"]].to_csv(tmp_path / "ties.csv", index=False)
    survey = links[["source", "target", "sign"]].sample(80, random_state=0)
    survey.to_csv(tmp_path / "survey.csv", index=False)
    output_directory = cli("task=signs", *own_files, "data.signs=survey.csv", *QUICK)

    signs = pd.read_csv(output_directory / "signs.csv")
    assert len(signs) == len(links)
    assert set(signs["sign"]) == {-1, 1}
    assert signs["given"].sum() == len(signs.merge(survey)) == 80
    predictions = srn.load(output_directory / "model.pt").predict_signs(signs[["source", "target"]])
    np.testing.assert_allclose(predictions["score"], signs["score"], atol=1e-5)
    assert len(pd.read_csv(output_directory / "status.csv")) == len(small_network.users)
    assert {"test/auc", "test/macro_f1", "test/accuracy", "validation/auc"} <= read_metrics(
        output_directory
    ).keys()
    report = (output_directory / "report.html").read_text()
    assert all(text in report for text in ("5-fold", "ROC", "Calibration", "Figure 2", "Figure 6"))
    assert "the more probable one" in report

    test = pd.read_csv(output_directory / "test_predictions.csv")
    assert len(test.merge(survey.rename(columns={"sign": "given_sign"}))) == len(test) == 80
    is_negative, thresholds = test["given_sign"] < 0, pd.read_csv(output_directory / "thresholds.csv")
    expected = average_precision_score(is_negative, -test["score"])
    assert read_metrics(output_directory)["test/average_precision"] == pytest.approx(expected)
    assert thresholds["alert_fraction"].tolist() == [0.2, 0.5]
    for row in thresholds.itertuples():
        alerts = test["probability"] <= row.max_probability
        assert (row.precision, row.recall) == pytest.approx(
            (is_negative[alerts].mean(), alerts[is_negative].mean())
        )
    assert "Review budget" in report


def test_no_labels_give_no_metrics(cli, small_network, tmp_path):
    small_network.links[["source", "target"]].to_csv(tmp_path / "ties.csv", index=False)
    output_directory = cli("task=signs", "data.links=ties.csv", *QUICK)
    assert read_metrics(output_directory) == {"negative_share": pytest.approx(0.15, abs=0.01)}
    assert pd.read_csv(output_directory / "signs.csv")["probability"].isna().all()
    assert "assumed to be negative" in (output_directory / "report.html").read_text()


def test_refit_false_saves_evaluated_model(cli, blank_charts, own_files, small_network):
    output_directory = cli("task=signs", "model=triads", "refit=false", "split.protocol=edge", *own_files)
    test = srn.data.split_links(small_network, srn.data.settings.SplitSettings(protocol="edge"), seed=0).test
    score = srn.load(output_directory / "model.pt").predict_codes(test.source, test.target).score
    assert srn.metrics.auc(test.sign, score) == pytest.approx(read_metrics(output_directory)["test/auc"])


@pytest.mark.parametrize(("name", "warned"), [("random", True), ("correlation", False)])
def test_chance_level_model_warns(cli, blank_charts, own_files, name, warned, capsys):
    cli("task=signs", f"model={name}", *own_files)
    assert ("no better than chance" in capsys.readouterr().err) == warned


def test_single_class_is_not_evaluated(cli, small_network, tmp_path):
    small_network.links[["source", "target"]].assign(sign=1).to_csv(tmp_path / "ties.csv", index=False)
    assert read_metrics(cli("task=signs", "data.links=ties.csv", *QUICK)) == {"negative_share": 0}


def test_single_link(cli, tmp_path):
    (tmp_path / "ties.csv").write_text("source,target,sign\na,b,-1\n")
    signs = pd.read_csv(cli("task=signs", "data.links=ties.csv", *QUICK) / "signs.csv")
    assert signs[["source", "target", "sign"]].to_numpy().tolist() == [["a", "b", -1]]


@pytest.mark.parametrize(
    ("effect", "expected"), [(3, "They improve the predictions"), (0, "They add nothing")]
)
def test_report_says_what_link_features_add(small_network, tmp_path, effect, expected):
    links, rng = small_network.links[["source", "target", "sign"]], np.random.default_rng(0)
    links = links.assign(amount=rng.normal(effect * (links["sign"] < 0)), noise=rng.random(len(links)))
    links.to_csv(tmp_path / "trades.csv", index=False)
    data = srn.data.DataSettings(links=str(tmp_path / "trades.csv"), link_features=["amount", "noise"])
    outcome = run(SignsConfig(data=data, model=SignSettings(steps=2, evidence_steps=0)), srn.Callback())
    text, table = next(each for each in outcome.sections if "link features" in each.title).blocks
    assert text.startswith(expected)
    assert (table.rows["features used"] != "none").tolist() == [effect > 0, False]
    assert (outcome.metrics["test/auc_gain_low"] > 0) == (effect > 0)
