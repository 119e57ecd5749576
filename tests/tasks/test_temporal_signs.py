"""`task=signs` on dated links, and `task=update`."""

import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import srn_torch as srn
from srn_torch.bri import SignSettings
from srn_torch.callback import SILENT
from srn_torch.data import DataSettings, SplitSettings
from srn_torch.data.queries import read_pairs
from srn_torch.report.content import Table
from srn_torch.tasks import signs, update
from srn_torch.tasks.configs.signs import SignsConfig
from srn_torch.tasks.configs.update import UpdateConfig

DAY, START = 86_400, 1_600_000_000


def generate_log(seed, links=1500, users=60):
    rng = np.random.default_rng(seed)
    source, target = rng.integers(users, size=(2, links))
    sign, time = rng.choice([-1, 1], links, p=[0.3, 0.7]), START + rng.integers(300 * DAY, size=links)
    return pd.DataFrame({"source": source, "target": target, "sign": sign, "time": time})


def run_task(log, directory, name="auto", steps=30, protocol=None, **data):
    log.to_csv(directory / "ties.csv", index=False)
    config = SignsConfig(
        data=DataSettings(links=str(directory / "ties.csv"), **data),
        split=SplitSettings(protocol=protocol),
        model=SignSettings(name, steps=2, evidence_steps=steps),
        refit=False,
    )
    return signs.run(config, SILENT)


def get_report_text(outcome):
    blocks = [block for section in outcome.sections for block in section.blocks]
    return " ".join(block.caption if isinstance(block, Table) else str(block) for block in blocks)


def test_report_and_update_flag_account_that_turned_bad(cli, tmp_path, capsys):
    log = generate_log(0)
    bad = (log["target"] < 12) | ((log["target"] == 30) & (log["time"] > START + 270 * DAY))
    log["sign"] = np.where(bad, -1, 1)
    log.to_csv(tmp_path / "ties.csv", index=False, header=False)
    directory = cli("task=signs", "data.links=ties.csv", "model.evidence_steps=40")
    metrics = json.loads((directory / "metrics.json").read_text())
    assert metrics["test/auc"] == metrics["test/auc_daily"] > 0.9
    assert {"test/auc_monthly", "test/auc_strangers", "test/negative_recall_low"} <= metrics.keys()
    assert "before each link" in capsys.readouterr().out
    watch_list = (directory / "report.html").read_text().partition("The watch list")[2]
    assert int(watch_list.partition("<td")[2].partition(">")[2].partition("<")[0]) in [*range(12), 30]

    (tmp_path / "day.csv").write_text(
        "".join(f"{user},40,-1,{START + 301 * DAY}\n" for user in [*range(45, 55), 99])
    )
    later = cli(
        "task=update", f"checkpoint={directory}/model.pt", "data.links=day.csv", output_directory="later"
    )
    risks = [pd.read_csv(each / "risk.csv", index_col="user")["risk"][40] for each in (directory, later)]
    assert risks[0] < risks[1] == pytest.approx(srn.load(later / "model.pt").risk(40)["risk"].item())
    risen = (later / "report.html").read_text().partition("whose risk rose most")[2]
    assert risen.partition("<td")[2].partition(">")[2].startswith("40<")
    assert json.loads((later / "metrics.json").read_text())["update/new_users"] == 1


@pytest.mark.parametrize("mirrored", [False, True])
def test_random_signs_give_no_significant_result(tmp_path, caplog, mirrored):
    log = generate_log(1, users=300 if mirrored else 60)
    if mirrored:  # Each tie comes back a second later, with the same sign.
        log = pd.concat([log, log.assign(source=log["target"], target=log["source"], time=log["time"] + 1)])
    outcome = run_task(log, tmp_path, steps=100)
    lows = [value for name, value in outcome.metrics.items() if "/auc" in name and name.endswith("_low")]
    assert len(lows) > 8
    assert max(lows) <= 0.5
    assert "no better than chance" in caplog.text
    assert "none is listed" in get_report_text(outcome)
    assert "beats" not in get_report_text(outcome)
    assert outcome.tables["risk.csv"]["conditional_risk"].between(0.22, 0.38).all()


def test_small_log_has_no_metrics(tmp_path):
    outcome = run_task(generate_log(2, links=40), tmp_path)
    assert not [name for name in outcome.metrics if "auc" in name]
    assert outcome.tables["signs.csv"]["probability"].between(0.5, 0.9).all()


def test_run_accepts_ratings_only_in_test_period(tmp_path):
    (tmp_path / "ratings.csv").write_text(f"user,item,rating,time\n1,1,5,{START + 299 * DAY}\n")
    assert (
        "test/auc"
        in run_task(generate_log(4, links=300), tmp_path, ratings=str(tmp_path / "ratings.csv")).metrics
    )


def test_static_model_is_updated_during_backtest(tmp_path):
    log = generate_log(3, links=600).sort_values("time").assign(time=np.arange(600) // 30)
    log["target"] = log["time"] // 4 * 5 + log["target"] % 5  # Each target is rated for four steps.
    metrics = run_task(log.assign(sign=np.where(log["target"] % 2, 1, -1)), tmp_path, "triads").metrics
    assert metrics["test/auc"] == metrics["test/auc_each_step"] > metrics["test/auc_never"] + 0.2


@pytest.mark.parametrize("seed", range(24))
def test_degenerate_logs_give_results_or_user_error(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    size, users, times = pick(1, 4, 30, 200, 200), pick(2, 5, 400), pick(1, 3, 6, 1000, 1000)
    start, gap = pick((START, 1), (START, 40 * DAY), (-3, 1), (0, 1e-3))

    def build_table(**values):
        ends = rng.integers(users, size=(2, size)) * [[1], [pick(0, 1, 1)]]  # Perhaps a star.
        time = start + gap * rng.integers(times, size=size)
        return pd.DataFrame({**dict(zip(values.pop("ends"), ends, strict=True)), **values, "time": time})

    def build_links():
        weights = pick([-1, 1], [-1, 1], [-1e9, 1e-9, 3], [-1, 0, 1], [1] * 20 + [-1])
        return build_table(ends=("source", "target"), sign=rng.choice(weights, size))

    ratings = tmp_path / "ratings.csv"
    build_table(ends=("user", "item"), rating=rng.integers(1, 6, size)).iloc[:, : pick(3, 4)].to_csv(
        ratings, index=False
    )
    data = {"ratings": pick(None, str(ratings)), "undirected": pick(None, None, True)}
    with suppress(srn.UserError):
        name, protocol = pick("auto", "auto", "auto", "triads", "bri"), pick(None, None, "time")
        first = run_task(build_links(), tmp_path, name, 3, protocol, **data)
        first.models["model.pt"].save(tmp_path / "model.pt")
        (new := build_links()).to_csv(tmp_path / "new.csv", index=False)
        rows = DataSettings(links=str(tmp_path / "new.csv"), ratings=data["ratings"])
        second = update.run(UpdateConfig(checkpoint=str(tmp_path / "model.pt"), data=rows), SILENT)
        model = second.models["model.pt"]
        for prediction in (first.tables["signs.csv"], model.predict_signs(new), model.reasons(new.head())):
            assert np.isfinite(prediction["score"]).all()
        assert all(
            each.tables["risk.csv"]["risk"].between(0, 1).all()
            for each in (first, second)
            if "risk.csv" in each.tables
        )


def test_query_times_are_parsed_in_training_format():
    log = generate_log(1, links=200)
    times = pd.to_datetime(log.pop("time"), unit="s")
    log["closed"] = times.dt.strftime("%d/%m/%Y %H:%M:%S")
    model = srn.fit(srn.read_network(log, link_columns={"time": "closed"}), evidence_steps=5)
    pair, timestamp = {"source": [3], "target": [5]}, pd.Timestamp("2021-02-01 12:00")
    expected = model.predict_signs(pair | {"time": timestamp})["score"].item()
    assert expected != model.predict_signs(pair)["score"].item()
    for columns in (
        {"closed": "01/02/2021 12:00"},
        {"timestamp": timestamp.timestamp()},
        {"date": "2021-02-01", "time": "12:00"},
    ):
        table = pd.DataFrame(pair | columns)
        for query in (table, read_pairs(table, settings=model.input_format.settings)):
            assert model.predict_signs(query)["score"].item() == expected
    assert model.risk(time="01/02/2021 12:00").equals(model.risk(time=timestamp))


@pytest.mark.parametrize("rating_time", [None, "steps", "after_link"])
def test_ratings_that_reflect_random_signs_do_not_leak(tmp_path, rating_time):
    log = generate_log(5, links=1000, users=200)
    log["sign"] = np.random.default_rng(0).choice([-1, 1], len(log))
    # Both users rate an item of the link's own: alike if its sign is positive, and oppositely if not.
    time = {None: {}, "steps": {"time": log.index}, "after_link": {"time": log["time"] + 1}}[rating_time]
    ratings = [
        pd.DataFrame({"user": log[column], "item": log.index, "rating": rating, **time})
        for column, rating in (("source", 5), ("target", 3 + 2 * log["sign"]))
    ]
    pd.concat(ratings).to_csv(tmp_path / "ratings.csv", index=False)
    metrics = run_task(log, tmp_path, ratings=str(tmp_path / "ratings.csv")).metrics
    assert max(metrics["test/auc"], metrics["test/auc_each_link"], metrics["validation/auc"]) < 0.62

    model = srn.fit(srn.read_network(log, pd.concat(ratings)), steps=2, evidence_steps=30)
    assert model.summary["validation/auc"] < 0.62
    assert model.predict_signs(log)["probability"].between(0.3, 0.7).all()
    assert len(model.recommend([1], k=3)) == 3
