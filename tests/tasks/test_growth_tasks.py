import json
import re
from typing import get_type_hints

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import srn_torch as srn
from scripts.results.simulated_logs import Scenario, simulate
from srn_torch.growth import GrowthSettings
from srn_torch.growth.settings import VARIANTS
from srn_torch.report.content import Chart
from srn_torch.report.plotting import render_png
from srn_torch.tasks import compare, forecast, generate, growth
from srn_torch.tasks.configs.base import HoldOut
from srn_torch.tasks.configs.growth import GrowthConfig

QUICK = GrowthSettings(max_steps=3, tie_orders=1)
# The steps that gain less than `tolerance` nats change no finding.
COARSE = GrowthSettings(tolerance=0.1)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory, small_network):
    path = tmp_path_factory.mktemp("growth") / "model.pt"
    srn.fit(small_network, task="growth").save(path)
    return str(path)


def run_task(task, **settings):
    """The task alone, on the files of `own_files`, without drawing its charts."""
    data = srn.data.DataSettings(**settings.pop("data", {"links": "ties.csv", "ratings": "ratings.csv"}))
    config = get_type_hints(task.run)["config"](data=data, **settings)
    config.check()
    return task.run(config, srn.Callback())


def get_report_text(outcome):
    return " ".join(
        block for section in outcome.sections for block in section.blocks if isinstance(block, str)
    )


@pytest.fixture
def in_tmp_path(own_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_growth_writes_output_files(cli, own_files, small_network, capsys):
    directory = cli("task=growth", *own_files, "split.test=0.2")
    metrics = json.loads((directory / "metrics.json").read_text())
    scores = srn.load(directory / "model.pt").log_prob(small_network).detach()
    held_out = scores[-round(0.2 * len(scores)) :]
    assert metrics["test/log_likelihood_per_action"] == pytest.approx(held_out.mean().item())
    assert sum(value for key, value in metrics.items() if key.startswith("links/")) == pytest.approx(1)
    assert not any(key.endswith(("aic", "parameters")) for key in list(metrics)[:16])
    assert len(pd.read_csv(directory / "parameters.csv")) == 28
    assert pd.read_csv(directory / "variants.csv")["model"].tolist() == list(VARIANTS)
    assert len(pd.read_csv(directory / "attribution.csv")) == len(scores)
    report = (directory / "report.html").read_text()
    assert report.index("<p>Social influence: ") == report.index("<p>") < report.index("<table")
    causes = pd.read_csv(directory / "causes.csv", index_col="effect")
    again = srn.growth.check_causes(small_network, srn.load(directory / "model.pt"))
    pd.testing.assert_frame_equal(causes, again, check_dtype=False)
    assert f"Social influence: {causes.loc['social_influence', 'verdict']}" in capsys.readouterr().out[:40]
    assert (directory / "effects.md").read_text().count("\n") == len(
        pd.read_csv(directory / "effects.csv")
    ) + 2
    assert metrics["reciprocity/observed"] > 2 * metrics["reciprocity/shuffled"]
    assert f"Reciprocity: {metrics['reciprocity/observed']:.1%} of the links" in report
    assert "popularity, reciprocity" in (directory / "effects.md").read_text()
    assert (directory / "effects.tex").read_text().startswith(r"\begin{tabular}")


@pytest.mark.usefixtures("in_tmp_path")
def test_growth_reports_unidentifiable_effects(small_network):
    assert "selection cannot be measured" in get_report_text(
        run_task(growth, data={"links": "ties.csv"}, model=QUICK)
    )
    srn.data.write_table(small_network.links.drop(columns="time"), "ties.csv")
    undated = run_task(growth, model=QUICK)
    assert "confounded with selection" in get_report_text(undated)
    assert not any(key.startswith("links/") for key in undated.metrics)


def test_a_preset_generates_files_that_read_back(cli):
    directory = cli("task=generate", "checkpoint=epinions-growth", "actions=3000", "seed=3")
    network = srn.read_network(directory / "links.csv", directory / "ratings.csv")
    expected = srn.growth.load_preset("epinions-growth").sample(3000, seed=3)
    pd.testing.assert_frame_equal(network.links, expected.links)
    pd.testing.assert_frame_equal(network.ratings, expected.ratings)


@pytest.mark.usefixtures("in_tmp_path")
def test_generate_continues_the_data_for_some_days(checkpoint, small_network):
    tables = run_task(generate, checkpoint=checkpoint, days=30, samples=2).tables
    end = max(small_network.links["time"].max(), small_network.ratings["time"].max())
    assert sorted(tables) == [f"sample_{k}/{name}.csv" for k in (1, 2) for name in ("links", "ratings")]
    assert all(table["time"].between(end, end + 30 * 86_400).all() for table in tables.values())
    assert not tables["sample_1/links.csv"].equals(tables["sample_2/links.csv"])
    new, old = (
        table[["user", "item"]].astype(str)
        for table in (tables["sample_1/ratings.csv"], small_network.ratings)
    )
    assert new.merge(old).empty
    assert new["user"].isin(old["user"]).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"actions": 5}, "or to a preset: epinions-growth"),
        ({"checkpoint": "epinions-large"}, "one of actions= and days="),
        ({"checkpoint": "epinions-large", "days": 9}, "no waiting times"),
    ],
)
def test_generate_error_names_missing_setting(settings, message):
    with pytest.raises(srn.UserError, match=message):
        run_task(generate, data={}, **settings)


@pytest.mark.usefixtures("in_tmp_path")
def test_compare_takes_a_checkpoint_and_links_alone(checkpoint):
    outcome = run_task(compare, checkpoint=checkpoint, samples=2, data={"links": "ties.csv"})
    criteria = outcome.tables["criteria.csv"].set_index("criterion")
    assert list(criteria.columns) == ["real", *VARIANTS]
    assert list(criteria.index) == [
        "out_degree_exponent",
        "effective_diameter",
        "link_distance",
        "answered_links",
    ]
    benchmarks = outcome.tables["benchmarks.csv"].set_index("metric")
    assert outcome.metrics["real/negative_fraction"] == benchmarks.loc["negative_fraction", "real"] > 0.1
    assert "have no signs" in outcome.headline[-1]
    assert outcome.metrics["real/answered_links"] == criteria.loc["answered_links", "real"] > 0.25


def test_experiment_tables_include_paper_values(cli, own_files):
    directory = cli("experiment=growth_tables", *own_files, "samples=2", "model.tolerance=0.1")
    table = pd.read_csv(directory / "table4.csv").set_index("source")
    assert table.loc["paper, Epinions", "real"] == 3.93
    assert table.loc["ours", list(VARIANTS)].between(1, 7).all()
    assert set(pd.read_csv(directory / "claims.csv")["holds"]) >= {"not shown", "no"}
    assert set(pd.read_csv(directory / "figure5.csv")["network"]) == {"real", *VARIANTS}
    assert "not the paper" in (directory / "report.html").read_text()


def test_forecasts_beat_popularity_where_links_are_answered(cli, own_files, tmp_path, small_network):
    user_ids = small_network.users.ids[:3]
    srn.data.write_table(pd.DataFrame({"user": user_ids}), tmp_path / "users.csv")
    directory = cli("task=forecast", *own_files, "users=users.csv", "k=4")
    metrics = json.loads((directory / "metrics.json").read_text())
    assert metrics["test/links/mrr"] > 1.2 * metrics["test/popularity/links/mrr"]
    assert pd.read_csv(directory / "forecast_links.csv")["source"].tolist() == np.repeat(user_ids, 4).tolist()
    assert pd.read_csv(directory / "forecast_measures.csv").groupby("actions")["ranked"].nunique().eq(1).all()
    assert srn.load(directory / "model.pt").name == "extended"


@pytest.mark.usefixtures("in_tmp_path")
def test_held_out_metrics_do_not_use_checkpoint(checkpoint, small_network):
    outcome = run_task(forecast, checkpoint=checkpoint, model=QUICK)
    refitted = srn.growth.study_growth(small_network, QUICK, test=0.2).comparison.loc["full"]
    assert outcome.metrics["test/log_likelihood_per_action"] == refitted["test_log_likelihood_per_action"]
    expected = srn.load(checkpoint).forecast_items(small_network)
    pd.testing.assert_frame_equal(outcome.tables["forecast_items.csv"], expected)


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (forecast, {"checkpoint": "model.pt", "data": {}}, "needs a network to go with the checkpoint"),
        (forecast, {"users": "users.csv", "data": {}}, "needs a network to go with the users"),
        (compare, {"checkpoint": "epinions-growth", "data": {"undirected": True}}, "needs a network"),
        (
            generate,
            {"checkpoint": "epinions-growth", "actions": 5, "data": {"undirected": True}},
            "a network",
        ),
    ],
)
def test_checkpoint_without_data_is_rejected(task, settings, message):
    with pytest.raises(srn.UserError, match=message):
        run_task(task, **settings)


def test_unordered_dataset_is_rejected_before_download():
    with pytest.raises(srn.UserError, match="sequence numbers"):
        GrowthConfig(data=srn.data.DataSettings(name="flickr")).check()


def write_tables(directory, **tables):
    """Writes the tables that have rows, and returns their keys of `data`."""
    paths = {name: str(directory / f"{name}.csv") for name, table in tables.items() if len(table)}
    for name, path in paths.items():
        srn.data.write_table(tables[name], path)
    return paths


def test_noise_gives_no_finding(tmp_path):
    rng = np.random.default_rng(0)
    links, ratings = (
        pd.DataFrame(
            rng.integers([150, 150, 10**6, 5], size=(2000, 4)) + 1, columns=[*ends, "time", "rating"]
        )
        for ends in (("source", "target"), ("user", "item"))
    )
    users = pd.DataFrame({"user": range(1, 151), "team": rng.choice(list("abc"), 150)})
    data = write_tables(tmp_path, links=links.drop(columns="rating"), ratings=ratings)
    growth_outcome = run_task(growth, data=data | write_tables(tmp_path, user_attributes=users), model=COARSE)
    forecast_outcome = run_task(
        forecast, data=data, refit=False, model=GrowthSettings("extended", max_steps=15)
    )
    assert "found" not in set(growth_outcome.tables["causes.csv"]["verdict"])
    assert not re.search("influence|transitivity|eciprocity", " ".join(growth_outcome.headline[3:]))
    assert "No attribute has a clear effect" in get_report_text(growth_outcome)
    assert all("cannot be told from a random order" in sentence for sentence in forecast_outcome.headline)
    compare_outcome = run_task(compare, data=data, samples=2, model=COARSE)
    for outcome in (growth_outcome, forecast_outcome, compare_outcome):
        assert not re.search("best model is (full|extended|social|similar|cross)", get_report_text(outcome))
    assert not re.search(
        "influence|transitivity", get_report_text(compare_outcome) + get_report_text(forecast_outcome)
    )


def test_every_task_uses_attributes(tmp_path):
    network, users, *_ = simulate(Scenario(users=120, items=200, actions=2500, communities=3, affinity=8))
    users["community"] = users["community"].map({0: "north", 1: "south", 2: "east"})
    data = write_tables(tmp_path, links=network.links, ratings=network.ratings, user_attributes=users)
    growth_outcome = run_task(growth, data=data, model=COARSE)
    assert any("a user of one's own community is" in sentence for sentence in growth_outcome.headline)
    assert "The attributes lower the BIC" in get_report_text(growth_outcome)
    assert growth_outcome.metrics["links/same_community"] > 0.2
    growth_outcome.models["model.pt"].save(path := str(tmp_path / "model.pt"))

    sampled = run_task(generate, data={}, checkpoint=path, actions=4000).tables
    kind = sampled["user_attributes.csv"].set_index("user")["community"]
    inside = (sampled["links.csv"]["source"].map(kind) == sampled["links.csv"]["target"].map(kind)).mean()
    metrics = run_task(compare, data=data, checkpoint=path, samples=2, model=COARSE).metrics
    real = metrics["real/links_inside_community"]
    assert real > 0.6
    assert (inside, metrics["full/links_inside_community"]) == pytest.approx((real, real), abs=0.1)

    forecasts = run_task(forecast, data=data, checkpoint=path, k=1, split=HoldOut(0)).tables[
        "forecast_links.csv"
    ]
    assert (
        users["community"][forecasts["source"]].to_numpy() == users["community"][forecasts["target"]]
    ).mean() > 0.9


def test_latent_report_shows_the_matrix_of_given_attributes(tmp_path):
    network, users, *_ = simulate(Scenario(users=90, actions=1200, link_share=1, communities=3))
    users["community"] = users["community"].map({0: "$north", 1: "$\\south$", 2: "east"})
    data = write_tables(tmp_path, links=network.links, user_attributes=users)
    outcome = run_task(growth, data=data, model=GrowthSettings("latent", max_steps=10, tolerance=0.1))
    matrix = outcome.tables["class_matrices.csv"].query("choice == 'target'")
    is_within = matrix["actor_class"] == matrix["target_class"]
    assert matrix["ratio"][is_within].min() > 5 * matrix["ratio"][~is_within].max()
    (section,) = (section for section in outcome.sections if section.title == "Classes")
    assert render_png(section.blocks[1])
    assert "Adjusted for latent classes" in outcome.headline[1]


SHAPES = {
    "random": lambda rng, rows, users: rng.integers(users, size=(2, rows)),
    "star": lambda rng, rows, users: (np.zeros(rows, int), np.arange(rows) + 1),
    "hub": lambda rng, rows, users: (np.arange(rows) + 1, np.zeros(rows, int)),
    "chain": lambda rng, rows, users: (np.arange(rows), np.arange(rows) + 1),
    "matching": lambda rng, rows, users: (2 * np.arange(rows), 2 * np.arange(rows) + 1),
}


@settings(max_examples=4)
@given(st.integers(0, 10**6))
def test_degenerate_networks_give_results_or_user_error(tmp_path_factory, seed):
    rng, directory = np.random.default_rng(seed), tmp_path_factory.mktemp("awkward")

    def make_table(*ends):
        rows, shape = rng.choice([0, 1, 2, 5, 40, 150]), SHAPES[rng.choice(list(SHAPES))]
        pairs = dict(zip(ends, shape(rng, rows, rng.choice([2, 6, 30])), strict=True))
        return pd.DataFrame(pairs).assign(time=rng.integers(rng.choice([1, 3, 1000]), size=rows))

    ratings = make_table("user", "item")
    ratings["rating"] = rng.integers(rng.choice([1, 2, 5]), size=len(ratings)) + 1
    kinds = pd.DataFrame({"user": range(30), "kind": rng.choice(["a", "b", None], 30)})[: rng.choice([0, 30])]
    data = write_tables(
        directory, links=make_table("source", "target"), ratings=ratings, user_attributes=kinds
    )
    data |= {"undirected": bool(rng.integers(2)), "name": None}
    if not {"links", "ratings"} & set(data):
        return
    model, path = GrowthSettings(max_steps=10, tie_orders=2, tolerance=0.1), str(directory / "model.pt")
    for task, keys in (
        (growth, {"model": model}),
        (generate, {"checkpoint": path, "actions": 20}),
        (compare, {"model": model, "samples": 1}),
        (forecast, {"model": model}),
    ):
        try:
            outcome = run_task(task, data=data, **keys)
        except srn.UserError:
            continue
        assert outcome.sections
        assert not re.search(r"\b(nan|inf)\b", get_report_text(outcome))
        if task is growth:
            outcome.models["model.pt"].save(path)
        charts = [
            block for section in outcome.sections for block in section.blocks if isinstance(block, Chart)
        ]
        assert all(map(render_png, charts[seed % 4 :: 4]))  # Drawing is slow, so each case draws a few.
