import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import srn_torch as srn
from srn_torch.callback import SILENT
from srn_torch.data import DataSettings
from srn_torch.report.recommend.ablations import NO_HOMOPHILY
from srn_torch.tasks import predict, ranking, ratings
from srn_torch.tasks.configs.recommend import PredictConfig, RankingConfig, RatingHoldOut, RatingsConfig

DISLIKED_ITEM_FILE = Path(__file__).with_name("one_hated_item.csv")
TASKS = {"ratings": (ratings.run, RatingsConfig), "ranking": (ranking.run, RankingConfig)}


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


def test_ratings_task_writes_metrics_report_and_a_usable_checkpoint(cli, own_files, tmp_path):
    (tmp_path / "pairs.csv").write_text("user,item\n7,3\n007,3\n2,1\n")
    directory = cli("task=ratings", *own_files, "pairs=pairs.csv")
    assert 0 < read_metrics(directory)["test/mae"] < read_metrics(directory)["test/rmse"] < 1
    assert (
        read_metrics(directory)["test/rmse_low"]
        < read_metrics(directory)["test/rmse"]
        < read_metrics(directory)["test/rmse_high"]
    )
    report = (directory / "report.html").read_text()
    assert "How much the links helped" in report
    assert "user and item biases" in report
    held_out = pd.read_csv(directory / "test_predictions.csv")
    rmse = np.sqrt(np.mean((held_out["prediction"] - held_out["rating"]) ** 2))
    assert rmse == pytest.approx(read_metrics(directory)["test/rmse"])

    results = cli("task=predict", "checkpoint=run/model.pt", "pairs=pairs.csv", output_directory="results")
    assert (results / "predictions.csv").read_text() == (directory / "predictions.csv").read_text()
    table = pd.read_csv(results / "predictions.csv", dtype={"user": str})
    expected = srn.load(directory / "model.pt").predict_ratings([(7, 3), ("007", 3), (2, 1)])
    assert table["user"].tolist() == ["7", "007", "2"]
    assert table["known"].tolist() == [True, False, True]
    assert table["prediction"].tolist() == pytest.approx(expected["prediction"].tolist())


@pytest.mark.parametrize("keys", [[], ["refit=false", "model.evidence_steps=10"]], ids=["refit", "no refit"])
def test_ranking_never_recommends_an_item_rated_in_any_split(keys, cli, own_files, small_network):
    directory = cli("task=ranking", *own_files, *keys, "k=20")
    assert read_metrics(directory)["test/ndcg@10"] > 0.05
    held_out = pd.read_csv(directory / "test_predictions.csv")
    recall = (held_out["hit"] / held_out["held_out_likes"]).groupby(held_out["user"]).sum().mean()
    assert recall == pytest.approx(read_metrics(directory)["test/recall@10"])
    assert "Gini index" in (directory / "report.html").read_text()
    for lists in (
        pd.read_csv(directory / "recommendations.csv"),
        srn.load(directory / "model.pt").recommend(),
    ):
        assert lists["user"].nunique() == len(small_network.users)
        assert lists.merge(small_network.ratings, on=["user", "item"]).empty


def test_predict_task_writes_signs_and_recommendations(cli, small_network, tmp_path):
    srn.fit(small_network, "signs", "bri", steps=5, protocol="edge").save(tmp_path / "signs.pt")
    (tmp_path / "pairs.csv").write_text("source,target\n1,2\n")
    (tmp_path / "users.csv").write_text("user\n4\n")
    directory = cli("task=predict", "checkpoint=signs.pt", "pairs=pairs.csv", "users=users.csv", "k=2")
    assert pd.read_csv(directory / "predictions.csv")["sign"].abs().tolist() == [1]
    assert pd.read_csv(directory / "recommendations.csv")["user"].tolist() == [4, 4]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["task=predict"], "checkpoint="),
        (["task=predict", "checkpoint=model.pt"], "pairs="),
        (["task=ranking", "split.protocol=edge"], "time, random, newcomers or cold_items"),
    ],
)
def test_error_names_the_missing_or_invalid_key(keys, expected, cli, small_network, tmp_path, capsys):
    srn.fit(small_network, "ratings", steps=0).save(tmp_path / "model.pt")
    with pytest.raises(SystemExit) as exit_info:
        cli(*keys)
    assert expected in f"{exit_info.value} {capsys.readouterr().err}"


def run_task(task, directory, rows, links=None, *, feedback=None, **keys):
    """Run the task on these tables, without rendering a report."""
    data = DataSettings(ratings=str(directory / "ratings.csv"), feedback=feedback)
    rows.to_csv(data.ratings, index=False)
    if links is not None:
        data.links = str(directory / "links.csv")
        links.to_csv(data.links, index=False)
    run, config = TASKS[task]
    return run(config(data=data, device="cpu", **keys), SILENT)


def join_text(outcome):
    return " ".join(
        block for section in outcome.sections for block in section.blocks if isinstance(block, str)
    )


def test_item_with_only_dislikes_is_never_recommended(tmp_path):
    outcome = run_task("ranking", tmp_path, pd.read_csv(DISLIKED_ITEM_FILE))
    assert "awful" not in set(outcome.tables["recommendations.csv"]["item"])
    assert "Only a rating of 5 or more is a hit." in join_text(outcome)


def test_reported_like_threshold_is_an_observed_rating(tmp_path):
    rows = pd.read_csv(DISLIKED_ITEM_FILE)
    rows["rating"] = np.resize([0.5, 2, 3, 3.5, 4], len(rows))
    assert "Only a rating of 3.5 or more is a hit." in join_text(run_task("ranking", tmp_path, rows))


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 1)])
def test_lower_value_of_a_binary_scale_is_a_dislike(low, high, tmp_path):
    rows = pd.read_csv(DISLIKED_ITEM_FILE)
    rows["rating"] = np.where(rows["rating"] > 3, high, low)
    assert "awful" not in set(run_task("ranking", tmp_path, rows).tables["recommendations.csv"]["item"])


def test_feedback_likes_makes_every_rating_a_like(tmp_path):
    lists = run_task("ranking", tmp_path, pd.read_csv(DISLIKED_ITEM_FILE), feedback="likes").tables[
        "recommendations.csv"
    ]
    assert "awful" in set(lists["item"])


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("protocol", ["time", "newcomers"])
def test_random_data_give_no_significant_result(task, protocol, tmp_path):
    rng = np.random.default_rng(len(protocol))
    rows = pd.DataFrame(
        rng.integers([150, 80, 5, 99], size=(2000, 4)) + 1, columns=["user", "item", "rating", "time"]
    )
    links = pd.DataFrame(rng.integers(150, size=(600, 2)) + 1, columns=["source", "target"])
    outcome = run_task(task, tmp_path, rows, links, split=RatingHoldOut(0.4, protocol), refit=False)
    assert "does not differ significantly from the best baseline" in outcome.headline[0]
    assert outcome.headline[-1] == NO_HOMOPHILY
    assert "better" not in join_text(outcome)
    assert task != "ranking" or protocol == "time" or "links no weight" in join_text(outcome)


@pytest.mark.parametrize("task", TASKS)
def test_undated_links_do_not_reach_a_test_by_time(task, tmp_path):
    # Each late user copies one early user, and links to them. Only that link reveals their ratings.
    rng = np.random.default_rng(0)
    items = np.concatenate([rng.choice(80, 12, replace=False) for _ in range(200)])
    early = pd.DataFrame(
        {"user": np.arange(200).repeat(12), "item": items, "rating": rng.choice([1, 5], 2400)}
    )
    copies = early.assign(user=early["user"] + 200)
    rows = pd.concat([early.assign(time=0), copies.assign(time=copies["user"])])
    links = pd.DataFrame({"source": np.arange(200, 400), "target": np.arange(200)})
    outcome, unlinked = (run_task(task, tmp_path, rows, each) for each in (links, None))
    assert outcome.metrics == unlinked.metrics
    leaked = float(re.search(r"With them, \S+ is ([\d.]+),", outcome.headline[1])[1])
    assert abs(leaked - next(iter(outcome.metrics.values()))) > 0.2
    assert outcome.models["model.pt"].uses_links


@pytest.mark.parametrize("task", TASKS)
def test_tiny_test_set_gives_no_metrics(task, tmp_path):
    rows = pd.DataFrame([(n % 9, n % 7, 1 + n % 5) for n in range(60)], columns=["user", "item", "rating"])
    assert not run_task(task, tmp_path, rows).metrics


@settings(max_examples=20)
@given(
    task=st.sampled_from(list(TASKS)),
    shape=st.tuples(st.sampled_from([1, 2, 9, 60]), st.sampled_from([1, 3, 40])),
    count=st.sampled_from([1, 3, 30, 400]),
    values=st.sampled_from([(1,), (0, 1), (-1, 1), (1, 2, 3, 4, 5), (1, 1, 1, 1, 1, 1, 1, 5)]),
    times=st.sampled_from([0, 1, 2, 3, 500]),
    links=st.sampled_from([0, 1, 80]),
    protocol=st.sampled_from([None, None, "newcomers", "cold_items"]),
    refit=st.booleans(),
)
def test_degenerate_networks_give_finite_results_or_a_user_error(
    task, shape, count, values, times, links, protocol, refit
):
    rng = np.random.default_rng(count + links)
    rows = pd.DataFrame(rng.integers(shape, size=(count, 2)), columns=["user", "item"])
    rows["rating"] = rng.choice(values, count)
    if times:
        rows["time"] = rng.integers(times, size=count)
    link_table = pd.DataFrame(rng.integers(shape[0] + 2, size=(links, 2)), columns=["source", "target"])
    link_table["sign"] = rng.choice([-1, 1, 1], links)
    with tempfile.TemporaryDirectory() as name:
        directory, split = Path(name), RatingHoldOut(protocol=protocol)
        try:
            outcome = run_task(task, directory, rows, link_table if links else None, split=split, refit=refit)
        except srn.UserError:
            return
        outcome.models["model.pt"].save(directory / "model.pt")
        (directory / "asked.csv").write_text("user,item\n0,0\nnobody,1\n1,nothing\n")
        query = dict.fromkeys(("pairs", "users"), str(directory / "asked.csv"))
        results = predict.run(PredictConfig(checkpoint=str(directory / "model.pt"), **query), SILENT).tables
    assert np.isfinite(list(outcome.metrics.values())).all()
    assert all(np.isfinite(table.select_dtypes(float)).all().all() for table in results.values())
    assert results["recommendations.csv"].astype(str).merge(rows.astype(str), on=["user", "item"]).empty
