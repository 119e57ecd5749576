"""Queries to fitted recommenders, before and after updates."""

import copy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import srn_torch as srn
from srn_torch.bri import Objective
from srn_torch.data import DataSettings, load_network, split_ratings
from srn_torch.evaluation.recommend.compare import compare_ranking_models, compute_ranking_metrics
from srn_torch.models.recommend.factors.fold_in import FoldIn

CHECKPOINTS = Path(__file__).parents[2] / "checkpoints"
MODELS = [("ratings", "bri"), ("ranking", "bri"), ("ranking", "auto")]
SETTINGS = {
    "ratings": {"regularisation": 1.0, "offset_regularisation": 4.0, "item_offset_regularisation": 2.0},
    "ranking": {"regularisation": 0.5, "unobserved_weight": 0.05},
}


@cache
def build_network():
    """Three groups of 30 friends. Each rates its own 12 items 5, and some of the other groups' items 1."""
    rng, ratings, links = np.random.default_rng(0), [], []
    for user in range(90):
        group = user % 3
        ratings += [(f"u{user}", f"{'abc'[group]}{n}", 5) for n in rng.choice(12, 7, replace=False)]
        ratings += [(f"u{user}", f"{'abc'[group - 1 - n % 2]}{n}", 1) for n in rng.choice(12, 2, False)]
        links += [(f"u{user}", f"u{3 * n + group}") for n in rng.choice(30, 4, replace=False)]
    return srn.read_network(links=build_links(links), ratings=build_ratings(ratings))


def build_ratings(rows):
    return pd.DataFrame(rows, columns=["user", "item", "rating"])


def build_links(rows):
    return pd.DataFrame(rows, columns=["source", "target"])


@cache
def fit_model(task, name):
    return srn.fit(build_network(), task, name, dimensions=4, link_weight=0.0, steps=30, **SETTINGS[task])


@pytest.fixture(params=MODELS, ids="-".join)
def model(request):
    return copy.deepcopy(fit_model(*request.param))


def get_groups(lists):
    return set(lists["item"].str[0])


def test_items_and_exclude_limit_the_lists(model):
    full = model.recommend(["u0", "u1"], k=40)
    stock = ["a1", "a2", "b1", "b2", "c1"]
    limited = model.recommend(["u0", "u1"], k=40, items=stock, exclude="c1")
    expected = full[full["item"].isin(stock[:4])]
    assert limited[["user", "item"]].to_numpy().tolist() == expected[["user", "item"]].to_numpy().tolist()
    assert model.recommend("u0", items=[]).empty

    first = full["item"][0]
    user_rows = model.recommend(
        ["u0", "nobody", "u0"], k=40, exclude=pd.DataFrame({"user": ["u0"], "item": [first]})
    )
    assert user_rows.loc[user_rows["item"] == first, "user"].tolist() == ["nobody"]


def test_exclude_and_likes_accept_every_documented_form():
    model = fit_model("ranking", "bri")
    first, second = model.recommend("u0", k=2)["item"]
    pair = [("u0", first)]
    for exclude in (
        pair,
        np.array(pair),
        {"user": ["u0"], "item": [first]},
        {"u0": [first]},
        {"item": [first]},
    ):
        assert model.recommend("u0", k=1, exclude=exclude)["item"].tolist() == [second]
    ratings = build_ratings([("me", "a1", 1), ("me", "c1", 5)])
    for likes in (ratings, ratings.set_index("item")["rating"]):
        assert model.recommend(likes=likes).equals(model.recommend(likes={"a1": 1, "c1": 5}))


@pytest.mark.parametrize("name", ["bri", "auto"])
def test_item_unseen_in_training_is_never_a_hit(name):
    rows = [(user, (user + n) % 6, 5) for user in range(300) for n in range(3)]
    ratings = build_ratings(rows + [(user, 6, 5) for user in range(300)]).assign(time=range(1200))
    train, test = split_ratings(srn.read_network(ratings=ratings), 0.25, 0, "time")
    model = srn.fit(train, "ranking", name, dimensions=4, steps=2, **SETTINGS["ranking"])
    assert set(train.items.decode(test.item)) == {6}
    assert compute_ranking_metrics(model, test)["recall@10"] == 0
    full = srn.fit(srn.read_network(ratings=ratings), "ranking", name, dimensions=4, validation=0.25)
    assert full.summary["validation/ndcg@10"] == 0


def test_score_matches_recommend(model):
    lists = model.recommend(["u5", "nobody", "u1"], k=4)
    np.testing.assert_allclose(model.score(lists[["user", "item"]])["score"], lists["score"], atol=1e-4)
    unseen = model.score([("u5", "never seen")])
    assert np.isfinite(unseen["score"][0])
    assert not unseen["known"][0]
    assert model.score([]).empty


@pytest.mark.parametrize(
    "anonymous_user", [{"likes": ["b1", "b2", "b3", "never seen"]}, {"friends": ["u1", "u4", "u7", "nobody"]}]
)
def test_anonymous_query_does_not_change_model(model, anonymous_user):
    before = model.recommend()
    lists = model.recommend(k=3, **anonymous_user)
    assert get_groups(lists) == {"b"}
    assert lists["known"].all()
    assert not set(lists["item"]) & set(anonymous_user.get("likes", ()))
    assert model.recommend().equals(before)


def test_low_ratings_of_anonymous_user_are_dislikes(model):
    assert get_groups(model.recommend(k=3, likes={"a1": 1, "a2": 1, "a3": 1, "c1": 5, "c2": 5})) == {"c"}
    cold_start = model.recommend(likes=["never seen"])
    assert not cold_start["known"].any()
    assert cold_start["item"].tolist() == model.recommend("nobody")["item"].tolist()


def test_added_users_are_served_from_links_and_likes(model, tmp_path):
    links = build_links([("linked", friend) for friend in ("u2", "u5", "u8")] + [("second hand", "linked")])
    ratings = build_ratings([("fan", "b1", 5), ("fan", "b2", 5), ("fan", "b3", 5), ("fan", "a1", 1)])
    assert model.update(links=links, ratings=ratings) is model
    assert get_groups(model.recommend("linked", k=3)) == {"c"}
    assert get_groups(model.recommend("fan", k=3)) == {"b"}

    lists = model.recommend(k=40)
    assert lists["known"].all()
    assert lists.merge(ratings).empty
    assert model.update(links=links, ratings=ratings).recommend(k=40).equals(lists)
    model.save(tmp_path / "model.pt")
    assert srn.load(tmp_path / "model.pt").recommend(k=40).equals(lists)


def test_added_item_is_recommended_to_similar_users(model):
    rows = [(f"u{3 * n}", "fresh", 5) for n in range(20)] + [(f"u{3 * n + 1}", "fresh", 1) for n in range(3)]
    model.update(ratings=build_ratings(rows))
    assert "fresh" in model.recommend("u87", k=6)["item"].tolist()
    assert "fresh" not in model.recommend("u88", k=4)["item"].tolist()
    assert model.similar_items("fresh", k=1)["similar_item"][0].startswith("a")


@pytest.mark.parametrize("task", ["ratings", "ranking"])
def test_anonymous_factors_minimise_training_loss(task):

    model = srn.fit(
        build_network(),
        task,
        "bri",
        dimensions=4,
        link_weight=0.0,
        steps=9,
        rating_offsets=False,
        **SETTINGS[task],
    )
    user_rows = build_network().coded_ratings.take(build_network().coded_ratings.user == 0)
    likes, module = task == "ranking", model.module
    targets = model.like_rule.compute_strengths(user_rows) if likes else model.scale.encode(user_rows.value)
    module.user_factors.detach()[0] = FoldIn(module, model.settings, implicit=likes).solve_anonymous_user(
        user_rows.item, targets
    )
    sum(Objective(build_network(), model.settings, likes=likes)(module).values()).backward()
    assert module.user_factors.grad[0].abs().max() < 0.02


def test_a_later_rating_replaces_an_earlier_one():
    model = copy.deepcopy(fit_model("ratings", "bri"))

    def predict_after(value):
        model.update(ratings=build_ratings([("new", "a1", value), ("new", "a2", value), ("other", "a1", 3)]))
        return model.predict_ratings([("new", "a3")])["prediction"][0]

    assert predict_after(5) > predict_after(1) + 0.5
    with pytest.raises(srn.UserError, match="9999"):
        predict_after(9999)
    assert model.history.ratings.query("user == 'new'")["rating"].tolist() == [1, 1]


def test_a_late_row_does_not_replace_a_newer_one(small_network):
    model = srn.fit(small_network, "ratings", steps=2, link_weight=0.0, dimensions=2, **SETTINGS["ratings"])
    stale = small_network.ratings.head(20).assign(rating=lambda rows: 6 - rows["rating"])
    stale["time"] -= 1000
    before = model.predict_ratings(small_network.ratings)
    assert model.update(ratings=stale).predict_ratings(small_network.ratings).equals(before)


@pytest.mark.parametrize("task", ["ratings", "ranking"])
def test_format_1_checkpoint_accepts_new_users(task):
    model = srn.load(CHECKPOINTS / f"format1_{task}.pt")
    lists = model.recommend([1, 999], k=5)
    rows = build_ratings([(999, item, 5 - 4 * (item % 2)) for item in range(6)])
    served = model.update(ratings=rows).recommend(999, k=5)
    assert served["known"].all()
    assert served.merge(rows).empty
    assert not np.allclose(model.score(lists[5:])["score"], lists["score"][5:], atol=0.01)
    assert model.update(ratings=rows).recommend(999, k=5).equals(served)


def test_similar_items_and_users_share_a_group(model):
    items = model.similar_items(["a1", "never seen", "c2"], k=3)
    assert items["item"].tolist() == ["a1"] * 3 + ["c2"] * 3
    assert (items["item"].str[0] == items["similar_item"].str[0]).all()
    assert (items["item"] != items["similar_item"]).all()
    assert all(int(user[1:]) % 3 == 1 for user in model.similar_users("u4", k=5)["similar_user"])
    ids, factors = model.item_factors()
    assert factors.shape == (len(ids), 4) == (36, 4)


def test_reason_counts_the_friends_who_like_the_item():
    friends = ["u1", "u4", "u7"]
    first = fit_model("ratings", "bri").recommend(friends=friends, k=1).iloc[0]
    fans = build_network().ratings.query("user in @friends and item == @first['item'] and rating == 5")
    assert first["reason"] == f"{len(fans)} friends like it"


def test_ids_may_be_0_d_tensors(small_network):
    model = srn.fit(small_network, "ratings", steps=2, link_weight=0.0, dimensions=2, **SETTINGS["ratings"])
    assert model.recommend(list(torch.tensor([1, 2]))).equals(model.recommend([1, 2]))
    assert model.recommend(torch.tensor(1)).equals(model.recommend(np.array(1)))
    assert model.predict_ratings(list(torch.tensor([[1, 2]]))).equals(model.predict_ratings([(1, 2)]))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"users": ["u1"], "likes": ["a1"]}, "not both"),
        ({"likes": {"a1": "great"}}, "'a1' is not a number"),
        ({"users": ["u1"], "exclude": pd.DataFrame({"film": ["a1"]})}, "no column 'item'"),
        ({"users": print}, "not ids"),
        ({"likes": [("a1", 5)]}, "not ids"),
    ],
)
def test_invalid_query_raises_user_error(query, message):
    with pytest.raises(srn.UserError, match=message):
        fit_model("ranking", "bri").recommend(**query)


@pytest.mark.parametrize("task", ["ratings", "signs"])
def test_an_obscure_item_with_perfect_ratings_does_not_lead_the_lists(task):
    rng = np.random.default_rng(0)
    rows = [(user, "classic", rng.choice([4, 4, 5])) for user in range(50)] + [
        (0, "obscure", 5),
        (1, "obscure", 5),
    ]
    rows += [(user, f"filler{n}", rng.integers(1, 4)) for user in range(60) for n in rng.choice(9, 2, False)]
    links = pd.DataFrame({"source": range(59), "target": range(1, 60), "sign": [1, 1, -1] * 19 + [1, 1]})
    model = srn.fit(srn.read_network(links=links, ratings=build_ratings(rows)), task, "bri", steps=20)
    assert set(model.recommend(range(52, 60), k=1)["item"]) == {"classic"}


def test_a_rating_models_lists_beat_popularity_on_filmtrust(data_dir):
    train, test = split_ratings(load_network(DataSettings(name="filmtrust")), 0.2, seed=0)
    scores = compare_ranking_models({"ours": srn.fit(train, "ratings")}, train, test)
    assert (
        scores.estimate("ours", "precision@10").value > scores.estimate("most popular", "precision@10").value
    )


@pytest.mark.parametrize("follows", [True, False], ids=["friends rate alike", "links are noise"])
def test_friend_prior_is_used_only_if_it_lowers_error(follows):
    rng, leniency = np.random.default_rng(0), np.repeat([2, 4], 60)
    rows = [
        (user, item, leniency[user] + rng.integers(-1, 2))
        for user in range(120)
        for item in rng.choice(40, 12, False)
    ]
    links = [
        (user, friend + 60 * (user // 60 if follows else rng.integers(2)))
        for user in range(120)
        for friend in rng.choice(60, 6)
    ]
    model = srn.fit(
        srn.read_network(links=build_links(links), ratings=build_ratings(rows)), "ratings", dimensions=2
    )
    model.update(
        links=build_links([(new, first + n) for new, first in ((200, 0), (201, 60)) for n in range(6)])
    )
    low, high = model.predict_ratings([(200, 3), (201, 3)])["prediction"]
    assert high - low > 1 if follows else model.settings.friend_weights == (0, 0)


def test_out_of_range_anonymous_rating_is_rejected(small_network):
    model = srn.fit(small_network, "ratings", "svd", dimensions=2, steps=2)
    with pytest.raises(srn.UserError, match="rating 9999 for item '2'"):
        model.recommend(likes={1: 5, 2: 9999})


def test_a_changed_rating_moves_the_factors_of_a_ranking():
    model, user_rows = (
        copy.deepcopy(fit_model("ranking", "auto")),
        build_network().ratings.query("user == 'u0' and rating == 5"),
    )
    user, items = model.users.encode(["u0"]), model.items.encode(user_rows["item"])

    def score_own_items():
        return (model.module.user_factors[user] @ model.module.item_factors[items].T).mean().item()

    before = score_own_items()
    model.update(ratings=user_rows.assign(rating=1))
    assert (after := score_own_items()) < before / 2
    model.update(ratings=user_rows.assign(rating=1))
    assert score_own_items() == after


@pytest.mark.parametrize("protocol", ["time", "random"])
def test_older_rows_do_not_change_a_ranking(protocol, tmp_path):
    def add_times(table):
        return table.assign(time=np.random.default_rng(0).permutation(len(table)))

    network = srn.read_network(
        add_times(build_network().links.assign(sign=1)),
        add_times(build_network().ratings),
        sign_values={1: 1},
    )
    model = srn.fit(network, "ranking", protocol=protocol, dimensions=4, evidence_steps=5)
    link, rating = (
        network.links.query("source != target").head(1),
        network.ratings.query("rating == 5").head(1),
    )
    model.update(link.assign(sign=-1, time=900), rating.assign(rating=1, time=900)).save(
        tmp_path / "model.pt"
    )
    for updated in (model, srn.load(tmp_path / "model.pt")):
        lists = updated.recommend()
        pd.testing.assert_frame_equal(updated.update(link, rating).recommend(), lists)
    pd.testing.assert_frame_equal(model.recommend(), lists)


@pytest.mark.parametrize(
    ("task", "feedback"), [("ratings", "graded"), ("ranking", "graded"), ("ranking", "counts")]
)
def test_changing_a_rating_back_restores_the_scores(task, feedback):
    network = srn.read_network(ratings=build_network().ratings, feedback=feedback)
    model, user_rows = (
        srn.fit(network, task, dimensions=4, steps=30, **SETTINGS[task]),
        build_network().ratings.query("user == 'u0'"),
    )
    top = user_rows.query("rating == 5").head(1)
    pairs = model.users.encode(top["user"]), model.items.encode(top["item"])
    before, counts = model.module.rate_codes(*pairs).item(), "replace" if feedback == "counts" else None
    for _ in range(4):
        assert (
            model.update(ratings=top.assign(rating=1), counts=counts).module.rate_codes(*pairs).item()
            < before - 0.005
        )
        assert model.update(ratings=user_rows, counts=counts).module.rate_codes(
            *pairs
        ).item() == pytest.approx(before, abs=2e-3)


def test_ranking_fitted_without_links_keeps_the_latest_added_link():
    model = srn.fit(
        srn.read_network(ratings=build_network().ratings), "ranking", dimensions=4, evidence_steps=5
    )
    for sign, time in ((-1, 20), (1, 10)):
        model.update(build_links([("u0", "u1")]).assign(sign=sign, time=time))
    assert not model.uses_links


def test_update_rejects_recommendations_as_ratings(model):
    with pytest.raises(srn.UserError, match="predictions and not facts"):
        model.update(ratings=model.recommend(["u0"]))


def test_scores_follow_the_factors_in_any_precision():
    model, pairs = copy.deepcopy(fit_model("ranking", "auto")), [("u0", "a1"), ("u1", "new"), ("new", "b2")]
    single = model.score(pairs)["score"]
    np.testing.assert_allclose(model.double().score(pairs)["score"], single, atol=1e-4)
    model.module.item_factors.data.mul_(-3)
    assert abs(model.score(pairs)["score"][0] - single[0]) > 0.1


def test_unknown_ids_in_items_are_ranked_as_new_items(model):
    stock = ["b1", "never seen", "nor this"]
    lists = model.recommend(["u0", "u1"], k=5, items=stock, exclude={"u1": ["nor this"]})
    assert set(lists.query("user == 'u0'")["item"]) >= set(stock[1:])
    assert set(lists.query("user == 'u1'")["item"]) - {"b1"} == {"never seen"}
    assert lists["known"].tolist() == (lists["item"] == "b1").tolist()
    np.testing.assert_allclose(model.score(lists[["user", "item"]])["score"], lists["score"], atol=1e-4)
    assert lists.groupby("user")["score"].is_monotonic_decreasing.all()


def test_popularity_penalty_lowers_the_popularity_of_lists(model):
    counts = build_network().ratings["item"].value_counts()
    means = [counts[model.recommend(k=2, popularity_penalty=value)["item"]].mean() for value in (0, 0.5, 5)]
    assert means[0] > means[1] > means[2]
    with pytest.raises(srn.UserError, match="popularity_penalty is -1"):
        model.recommend(popularity_penalty=-1)


def test_resent_rows_change_nothing(model):
    network = build_network()
    model.update(ratings=build_ratings([("u0", "b11", 5), ("u3", "c11", 5)]))
    expected = model.recommend(), model.similar_items(network.items.ids)
    model.update(network.links, network.ratings.query("user != 'u0' and user != 'u3'"))
    assert model.recommend().equals(expected[0])
    assert model.similar_items(network.items.ids).equals(expected[1])


def test_removal_reverses_an_update(model):
    pairs = build_network().ratings[["user", "item"]].assign(item=lambda rows: rows["item"].to_numpy()[::-1])
    expected = model.score(pairs)["score"]
    unrated = model.recommend("u0", k=40)["item"].sort_values()[-4:]
    spam = [(user, item, 5) for user in ("spam", "u0") for item in (*unrated, "fresh")]
    change = (model.update(ratings=build_ratings(spam)).score(pairs)["score"] - expected).abs().max()
    model.remove(users="spam", items="fresh", ratings=[row[:2] for row in spam if row[0] == "u0"])
    assert (model.score(pairs)["score"] - expected).abs().max() < 0.1 * change
    assert "fresh" not in set(model.recommend(k=100)["item"])


@pytest.mark.parametrize("name", ["bri", "auto"])
def test_evaluate_scores_new_likes_and_counts_unknown_items_as_misses(name):
    model = fit_model("ranking", name)
    hits = model.recommend(["u0", "nobody"], k=1)[["user", "item"]].assign(rating=5)
    assert model.evaluate(ratings=hits)["ndcg@10"] == 1
    others = build_ratings([("u0", "never seen", 5), ("nobody", "never seen", 5), ("u1", "a1", 1)])
    assert model.evaluate(ratings=pd.concat([hits, others, build_network().ratings]))["recall@10"] == 0.5
    with pytest.raises(srn.UserError, match="nothing to evaluate"):
        model.evaluate(ratings=build_network().ratings)


def test_zero_count_is_not_a_like():
    network = srn.read_network(ratings=build_network().ratings, feedback="counts")
    model = srn.fit(network, "ranking", dimensions=4, evidence_steps=5)
    assert model.recommend(likes={"a1": 0, "b1": 3}).equals(model.recommend(likes={"b1": 3}))


@pytest.mark.parametrize("name", ["bri", "auto"])
def test_warm_start_begins_at_the_previous_factors(name):
    previous = fit_model("ranking", name)
    model = srn.fit(build_network(), "ranking", warm_start=previous, seed=1, steps=0)
    torch.testing.assert_close(model.module.item_factors, previous.module.item_factors)


def test_custom_rate_is_served():
    class ReversedBRI(srn.bri.BRI):
        def rate(self, pairs):
            return 100 - super().rate(pairs)

    network, trained = build_network(), fit_model("ranking", "bri")
    module = ReversedBRI(*trained.module.shape, 4, **trained.module.options)
    module.load_state_dict(trained.module.state_dict())
    model = srn.bri.from_module(module, network, "ranking")
    lists = model.recommend(["u0", "u1"], k=40, exclude=["c1"])
    np.testing.assert_allclose(
        lists["score"], 100 - trained.score(lists[["user", "item"]])["score"], atol=1e-4
    )
    assert lists.groupby("user")["score"].is_monotonic_decreasing.all()
    assert len(lists) == len(trained.recommend(["u0", "u1"], k=40, exclude=["c1"]))
    with pytest.raises(srn.UserError, match="needs a user code"):
        model.recommend(likes=["a1"])
