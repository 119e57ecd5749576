"""`task=update`: monitoring, the refit verdict and removal."""

import copy
import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import srn_torch as srn
from srn_torch.evaluation.monitoring import run_drift_tests, score_batch

USER_COUNT, ITEM_COUNT = 300, 150
FITS = {
    "signs": {"evidence_hidden": 8, "evidence_steps": 60},
    "ratings": {"model": "svd", "dimensions": 4},
    "ranking": {"model": "svd", "dimensions": 8, "steps": 10},
}


def generate_rows(task, row_count, rng, day, drift=None):
    """A stationary process, unless `drift` changes the rate of negative links or who has which role."""
    user, other = rng.integers(USER_COUNT, size=(2, row_count))
    shift = int(drift == "roles")
    if task == "signs":
        probability = np.where((other + shift) % 5, 0.05, 0.7) * (0.3 if drift == "rate" else 1)
        sign = np.where(rng.random(row_count) < probability, -1, 1)
        time = np.round(1.6e9 + 86_400 * (day - rng.random(row_count) * row_count / 300))
        return {"links": pd.DataFrame({"source": user, "target": other, "sign": sign, "time": time})}
    item = rng.integers(ITEM_COUNT, size=row_count)
    if task == "ranking":
        return {"ratings": pd.DataFrame({"user": user, "item": item // 3 * 3 + (user + shift) % 3})}
    rating = np.where((item + shift) % 2, 4, 2) + rng.integers(-1, 2, row_count)
    return {"ratings": pd.DataFrame({"user": user, "item": item, "rating": rating})}


@cache
def fit_once(task):
    rows = generate_rows(task, 3000, np.random.default_rng(0), day=0)
    return srn.fit(srn.read_network(**rows), task, device="cpu", **FITS[task])


def list_verdicts(task, drifts, seed=1):
    """Whether a refit is due after each batch, which has the drift of the same position in `drifts`."""
    model, rng, verdicts = copy.deepcopy(fit_once(task)), np.random.default_rng(seed), []
    for day, drift in enumerate(drifts, 1):
        rows = model.read_batch(**generate_rows(task, 300, rng, day, drift)).network
        model.batch_log.append(score_batch(model, rows))
        verdicts.append(any(result.has_drifted for result in run_drift_tests(model.batch_log)))
        model.update_from(rows)
    return verdicts


@pytest.mark.parametrize(
    ("task", "drift"), [("signs", "rate"), ("signs", "roles"), ("ratings", "roles"), ("ranking", "roles")]
)
def test_refit_is_due_only_after_drift(task, drift):
    verdicts = list_verdicts(task, [None] * 6 + [drift] * 2)
    assert not any(verdicts[:6])
    assert verdicts[-1]


def test_burst_against_one_account_is_not_drift():
    model, rng = copy.deepcopy(fit_once("signs")), np.random.default_rng(1)
    links = generate_rows("signs", 300, rng, day=1)["links"]
    links.loc[:80, ["target", "sign"]] = 1, -1
    results = run_drift_tests([score_batch(model, model.read_batch(links=links).network)])
    assert results[0].observed > 2 * results[0].expected
    assert not any(result.has_drifted for result in results)


def test_update_task_logs_each_new_batch_once_and_removes_users(cli, tmp_path, capsys):
    fit_once("signs").save(tmp_path / "model.pt")
    rng = np.random.default_rng(1)
    for day, drift in ((1, None), (2, "roles")):
        generate_rows("signs", 300, rng, day, drift)["links"].to_csv(tmp_path / f"{day}.csv", index=False)
    (tmp_path / "erase.csv").write_text("user\n7\n")

    first = cli("task=update", "checkpoint=model.pt", "data.links=1.csv", output_directory="first")
    assert "No refit is due" in capsys.readouterr().out
    expected = fit_once("signs").evaluate(tmp_path / "1.csv")["auc"]
    assert json.loads((first / "metrics.json").read_text())["batch/auc"] == pytest.approx(expected)

    resent = pd.concat([pd.read_csv(tmp_path / f"{day}.csv") for day in (1, 2)])
    resent.to_csv(tmp_path / "both.csv", index=False)
    second = cli("task=update", "checkpoint=first/model.pt", "data.links=both.csv", "remove.users=erase.csv")
    metrics = json.loads((second / "metrics.json").read_text())
    assert metrics["update/refit_due"] == metrics["update/removed_users"] == 1
    assert pd.read_csv(second / "monitoring.csv")["rows"].between(295, 300).tolist() == [True, True]
    assert "A refit is due" in (second / "report.html").read_text()
    assert 7 not in pd.read_csv(second / "risk.csv")["user"].tolist()
    events = EventAccumulator(str(second)).Reload().Scalars("monitor/auc")
    assert [event.step for event in events] == [1, 2]
    assert events[0].value == pytest.approx(expected)
