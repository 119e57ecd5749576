"""Probabilities, metrics and report text on null and on planted signs."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import srn_torch as srn
from srn_torch import metrics
from srn_torch.data import Links
from srn_torch.models.signs.calibration import calibrate
from srn_torch.report.signs.sections import describe_status_effect

QUICK = {"steps": 10, "dimensions": 4}


pytestmark = pytest.mark.usefixtures("blank_charts")


def generate_links(seed, links=600, users=80, negative=0.25):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.integers(users, size=(links, 2)), columns=["source", "target"])
    table = table[table["source"] < table["target"]].drop_duplicates()
    return table.assign(sign=np.where(random.random(len(table)) < negative, -1, 1))


def run_task(cli, links, *keys):
    links.to_csv("links.csv", index=False)
    output_directory = cli("task=signs", "data.links=links.csv", "model.steps=3", *keys)
    return json.loads((output_directory / "metrics.json").read_text()), (
        output_directory / "report.html"
    ).read_text()


@pytest.mark.parametrize("model", ["bri_evidence", "bri_status", "triads"])
def test_random_labels_give_base_rate_and_warning(model, caplog):
    links = generate_links(0)
    survey = links.sample(30, random_state=0)
    network = srn.read_network(links[["source", "target"]], signs=survey)
    predictions = srn.fit(network, model=model, **QUICK).predict_signs(links.drop(survey.index))
    assert ((predictions["sign"] > 0) == (predictions["probability"] > 0.5)).all()
    assert (predictions["probability"] - (survey["sign"] > 0).mean()).abs().mean() < 0.08
    assert "no better than chance" in caplog.text
    assert predictions["given_sign"].equals(links["sign"].drop(survey.index))


def test_two_labels_give_no_metrics_and_prior_probabilities(cli, small_network):
    links = small_network.links[["source", "target"]].assign(sign=0)
    links.loc[[3, 40], "sign"] = 1, -1
    small_network.ratings.to_csv("ratings.csv", index=False)
    values, report = run_task(cli, links, "data.ratings=ratings.csv")
    assert not [name for name in values if name.startswith(("test/", "validation/"))]
    assert "Too few signs" in report
    assert "Every given sign" not in report
    assert pd.read_csv("run/signs.csv")["probability"].between(0.35, 0.92).mean() > 0.98


@pytest.mark.parametrize("flaw", ["a row is missing", "times differ"])
def test_nearly_symmetric_links_do_not_leak(flaw, cli):
    forward = generate_links(1, links=1600, negative=0.5)
    backward = forward.rename(columns={"source": "target", "target": "source"})
    if flaw == "times differ":
        forward, backward = (
            forward.assign(time=10 * forward.index),
            backward.assign(time=10 * backward.index + 1),
        )
    else:
        backward = backward.iloc[1:]
    values, report = run_task(cli, pd.concat([forward, backward]), "split.protocol=edge")
    assert values["test/auc_low"] < 0.5 < values["test/auc_high"]
    assert values["test/auc_reverse_unknown"] == values["test/auc"]
    assert "no better than chance" in report
    assert "Signs follow status" not in report


@pytest.mark.parametrize(
    ("source_weight", "target_weight", "expected"),
    [
        (1, 1, "follow status."),
        (1, 0, "source's habits"),
        (0, 1, "target's reputation"),
        (0, 0, "either user"),
    ],
)
def test_status_verdict_needs_both_ends_to_matter(source_weight, target_weight, expected):
    rng, is_correct = np.random.default_rng(0), []
    for _ in range(20):
        status, (source, target) = rng.normal(size=100), rng.integers(100, size=(2, 1000))
        logit = 1 + target_weight * status[target] - source_weight * status[source]
        links = Links(source, target, np.sign(logit + rng.logistic(size=1000)))
        is_correct.append(expected in describe_status_effect(links, status[target] - status[source]))
    assert np.mean(is_correct) >= 0.9


def test_calibration_is_flat_on_noise_and_finds_a_planted_slope():
    random, slopes = np.random.default_rng(0), []
    for _ in range(100):
        slopes.append(calibrate(random.random(30) < 0.7, random.normal(size=30), 0.15)[0])
    assert 0 < np.median(slopes) < 0.05
    score = random.normal(size=5000)
    truth = random.random(5000) < 1 / (1 + np.exp(-2 * score - 1))
    np.testing.assert_allclose(calibrate(truth, score, 0.15), [2, 1], atol=0.15)


def test_intervals_cover_the_truth():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        truth = random.random(120) < 0.5
        score = random.normal(np.where(truth, 1, -1))  # So the log odds are twice the score.
        values = metrics.compute_sign_metrics(truth, score, 1 / (1 + np.exp(-2 * score)), score)
        expected = {"auc": 0.9214, "accuracy": 0.8413, "balanced_error": 0.1587, "calibration_error": 0}
        covered.append([values[f"{name}_low"] <= x <= values[f"{name}_high"] for name, x in expected.items()])
    assert np.mean(covered, axis=0).min() > 0.9


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("triads", {"dimensions": None, "p": None, "learning_rate": None, "evidence_hidden": None}),
        ("status", {"q3": 1.0, "dimensions": 32, "evidence_hidden": None}),
        ("fip", {"p": 1.0, "q": 1.0, "q3": 0.0, "label_weight": None}),
        ("bri_evidence", {"dimensions": 8, "regularisation": 10.0, "non_link_weight": None}),
    ],
)
def test_model_records_effective_settings(model, expected):
    settings = asdict(srn.fit(srn.read_network(generate_links(0)), model=model, steps=3).settings)
    assert {key: settings[key] for key in expected} == expected
