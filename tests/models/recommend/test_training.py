"""Training of rating and ranking models: edge cases, determinism and the hyperparameter search."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
import torch

import srn_torch as srn
from srn_torch.bri import BRI, Objective, RankingSettings, RatingSettings
from srn_torch.data import DataSettings, Links, load_network, settle, split_ratings
from srn_torch.evaluation.recommend.compare import compare_ranking_models, compute_rating_metrics
from srn_torch.models.recommend.factors.als import train_als
from srn_torch.training.loop import TrainResult
from srn_torch.training.search import Search

TASKS = ["ratings", "ranking"]


def build_network(ratings, links=None):
    ratings = pd.DataFrame(ratings, columns=["user", "item", "rating"])
    links = links and pd.DataFrame(links, columns=["source", "target"])
    return srn.read_network(links=links, ratings=ratings, feedback="graded")


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "network",
    [
        pytest.param(lambda: srn.synthetic_network(6, items=400, ratings=300), id="more items"),
        pytest.param(lambda: srn.synthetic_network(200, items=3, ratings=300), id="more users"),
        pytest.param(lambda: srn.synthetic_network(30, links=0), id="no links"),
        pytest.param(lambda: build_network([("a", "x", 4)]), id="one rating"),
        pytest.param(lambda: build_network([("a", "x", 4), ("b", "y", 1)], [("a", "c")]), id="one link"),
    ],
)
def test_degenerate_shapes_give_finite_scores(task, network):
    network = network()
    model = srn.fit(network, task)
    lists = model.recommend([*network.users.ids, "nobody"], k=5)
    assert np.isfinite(lists["score"]).all()
    assert lists.astype(str).merge(network.ratings.astype(str), on=["user", "item"]).empty
    assert (lists["user"] == "nobody").sum() == min(5, len(network.items))


def test_constant_ratings_are_predicted_exactly():
    model = srn.fit(build_network([(n % 13, n % 17, 4) for n in range(150)]), "ratings")
    assert model.predict_ratings([(0, 1), ("nobody", "nothing")])["prediction"].tolist() == [4, 4]


def test_unseen_ids_get_the_prior(small_network):
    model = srn.fit(small_network, "ratings", steps=5)
    answer = model.predict_ratings([("nobody", "nothing"), ("no one", "none"), (1, "nothing")])
    assert not answer["known"].any()
    assert answer["prediction"][0] == answer["prediction"][1]
    assert answer["prediction"][0] == pytest.approx(small_network.ratings["rating"].mean(), abs=0.3)


def test_users_may_be_a_tensor(small_network):
    model = srn.fit(small_network, "ratings", steps=2)
    assert model.recommend(torch.tensor([1, 2])).equals(model.recommend([1, 2]))
    assert model.recommend(torch.tensor(1))["known"].all()


@pytest.mark.parametrize("user", ["nobody", "lurker"])
def test_cold_user_gets_popular_items(user):
    likes = [(f"u{n}", item, 1) for n in range(40) for item in (f"rare{n % 20}", *["zenith"] * (n < 35))]
    model = srn.fit(build_network(likes, [("lurker", "u1")]), "ranking")
    assert model.recommend(user, k=1)[["item", "known"]].to_numpy().tolist() == [["zenith", user == "lurker"]]


def test_id_without_training_rows_is_unknown():
    network = build_network([("a", "x", 4), ("b", "y", 1)])
    model = srn.fit(replace(network, coded_ratings=network.coded_ratings.take(slice(1))), "ratings")
    assert model.predict_ratings([("a", "x"), ("a", "y"), ("b", "x")])["known"].tolist() == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(("task", "steps"), [("ratings", {"steps": 10}), ("ranking", {"evidence_steps": 10})])
def test_fit_is_reproducible_from_seed_and_chosen_settings(task, steps, small_network):
    model = srn.fit(small_network, task, seed=3, **steps)
    settings = asdict(model.settings)
    unsearched = srn.fit(small_network, task, settings.pop("name"), seed=3, **settings)
    assert not unsearched.summary
    assert model.recommend().equals(unsearched.recommend())
    assert model.recommend().equals(srn.fit(small_network, task, seed=3, **steps).recommend())
    assert not model.module.user_factors.equal(
        srn.fit(small_network, task, seed=4, **steps).module.user_factors
    )


def test_informative_links_lower_rmse_and_random_links_do_not_raise_it():
    train, test = split_ratings(srn.synthetic_network(), 0.2, seed=0)
    users, rng = len(train.users), np.random.default_rng(0)
    noise = Links(*rng.integers(users, size=(2, 3000), dtype=np.int32), rng.choice(np.int8([-1, 1]), 3000))
    real, noisy, none = (
        compute_rating_metrics(srn.fit(replace(train, coded_links=links), "ratings", dimensions=4), test)[
            "rmse"
        ]
        for links in (train.coded_links, noise, Links.empty())
    )
    assert real < none - 0.005
    assert noisy < none + 0.002


def test_overridden_setting_logs_a_warning(small_network, caplog):
    model = srn.fit(small_network, "ratings", "svd", link_weight=1.0, steps=2)
    assert model.settings.link_weight == 0
    assert "link_weight is set to 0.0" in caplog.text


@pytest.mark.parametrize("task", TASKS)
def test_hub_item_does_not_slow_convergence(task):
    rng = np.random.default_rng(0)
    rows = [(user, "hub", rng.integers(1, 6)) for user in range(3000)]
    for user in range(120):
        rows += [(user, 20 * (user % 4) + item, 1 + 4 * (item % 2)) for item in rng.choice(20, 12, False)]
    model = srn.fit(build_network(rows), task, dimensions=8)
    if task == "ratings":
        assert model.predict_ratings([(0, 2), (0, 3)])["prediction"].tolist() == pytest.approx(
            [1, 5], abs=0.8
        )
    else:
        lists = model.recommend(range(120), k=3).astype({"user": int, "item": int})
        assert (lists["item"] // 20 == lists["user"] % 4).mean() > 0.95


def test_ranking_finds_planted_groups_that_popularity_cannot():
    rng = np.random.default_rng(0)
    likes = [(user, 20 * (user % 5) + item, 1) for user in range(150) for item in rng.choice(20, 12, False)]
    train, test = split_ratings(build_network(likes), 0.2, seed=0)
    scores = compare_ranking_models({"ours": srn.fit(train, "ranking")}, train, test)
    assert scores.estimate("ours", "recall@10").value > 0.8
    assert scores.estimate("most popular", "recall@10").value < 0.2


def test_search_crosses_plateau_and_keeps_user_settings():
    def run_trial(settings):
        return TrainResult(1, min(abs(np.log2(settings.regularisation)), 2) + settings.link_weight)

    given = RatingSettings(link_weight=1.0)
    search = Search(given, given.with_defaults(regularisation=16.0), run_trial, higher_is_better=False)
    assert search.scale_settings(1e-3, regularisation=0.5, link_weight=0.5)
    assert not search.scale_settings(1e-3, link_weight=0.5)
    assert (search.best.regularisation, search.best.link_weight) == (1, 1)
    search.best = given.with_defaults(regularisation=0.25)
    assert search.scale_settings(1e-3, max_steps=0, max_reverse_steps=1, regularisation=0.5)
    assert search.best.regularisation == 0.5


@pytest.mark.parametrize("task", ["ratings", "ranking"])
def test_fit_uses_default_dtype(task):
    network = srn.synthetic_network(users=20)
    torch.set_default_dtype(torch.float64)
    try:
        model = srn.fit(network, task, steps=3)
    finally:
        torch.set_default_dtype(torch.float32)
    assert model.module.user_factors.dtype == torch.float64
    assert np.isfinite(model.recommend(k=1)["score"]).all()
    with pytest.raises(srn.UserError, match=r"module is in torch\.float64"):
        srn.fit(network, task, model.module)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"feedback": "counts"}, {}, "needs graded ratings"),
        ({"coded_ratings": srn.data.Ratings.empty()}, {}, "needs ratings"),
        ({}, {"model": "triads"}, "cannot do task=ratings"),
        ({}, {"model": "brie"}, "Unknown model"),
        ({}, {"learning_rate": 0.1}, "Unknown setting 'learning_rate'"),
        ({}, {"unobserved_weight": 0.1}, "Unknown setting 'unobserved_weight'"),
        ({}, {"link_weight": 1e38}, "diverged.*Lower one of"),
        ({}, {"p": 2}, "from 0 to 1"),
        ({}, {"regularisation": float("nan")}, "0 or more"),
        ({}, {"dimensions": 10**12}, "GB of memory"),
    ],
)
def test_invalid_input_raises_user_error(change, settings, message, small_network):
    with pytest.raises(srn.UserError, match=message):
        srn.fit(replace(small_network, **change), "ratings", **settings)


def test_factors_improve_on_offsets_on_filmtrust(data_dir):
    train, test = split_ratings(load_network(DataSettings(name="filmtrust")), 0.2, seed=11)
    model = srn.fit(train, "ratings")
    offsets_alone = srn.fit(train, "ratings", steps=0)
    assert (
        compute_rating_metrics(model, test)["rmse"]
        < compute_rating_metrics(offsets_alone, test)["rmse"] - 0.005
    )


@pytest.mark.parametrize("count_exponent", [0.0, 0.5])
def test_als_reports_and_minimises_the_objective(count_exponent, small_network):
    class LossRecorder(srn.Callback):
        def scalars(self, step, values):
            losses.append(values["loss/total"])

    settings = RankingSettings(
        "bri", 3, link_weight=0, label_weight=0, rating_weight=2, count_exponent=count_exponent
    )
    objective, losses = Objective(settle(small_network), settings, likes=True), []
    module = BRI(*objective.shape, 3, p=1.0, generator=torch.Generator().manual_seed(0))
    train_als(module, objective, 60, LossRecorder())
    (loss := sum(objective(module).values())).backward()
    assert losses[-1] == pytest.approx(loss.item(), rel=1e-4)
    assert np.diff(losses).max() < 1e-5 * losses[0]
    assert max(module.user_factors.grad.abs().max(), module.item_factors.grad.abs().max()) < 0.1
