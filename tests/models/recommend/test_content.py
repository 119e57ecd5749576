"""Attributes in rankings and ratings, on planted preferences and on noise."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import srn_torch as srn
from srn_torch.callback import SILENT
from srn_torch.data import DataSettings
from srn_torch.data.attributes import AttributeTable
from srn_torch.data.sparse import CSR
from srn_torch.features.content.items import ItemContent
from srn_torch.features.content.values import ValueMatrix
from srn_torch.features.ranking.evidence import Evidence
from srn_torch.tasks import ranking, ratings
from srn_torch.tasks.configs.recommend import RankingConfig, RatingHoldOut, RatingsConfig

USERS, ITEMS, AUTHORS = 240, 200, 10
AUTHOR_LABELS = [f"a{n}" for n in range(AUTHORS)]


@pytest.fixture(scope="module")
def network():
    """User u and item i belong to group u % 10 and i % 10. Users rate their group 5, and others at random."""
    rng = np.random.default_rng(0)
    user = np.arange(USERS).repeat(12)
    item = rng.integers(ITEMS, size=len(user))
    item = np.where(rng.random(len(user)) < 0.6, item // AUTHORS * AUTHORS + user % AUTHORS, item)
    rating = np.where((user - item) % AUTHORS == 0, 5, rng.integers(1, 4, len(user)))
    items = pd.DataFrame(
        {"item": range(ITEMS), "author": np.resize(AUTHOR_LABELS, ITEMS), "weight": rng.random(ITEMS)}
    )
    users = pd.DataFrame({"user": range(USERS), "club": np.resize([f"c{n}" for n in range(AUTHORS)], USERS)})
    rows = pd.DataFrame({"user": user, "item": item, "rating": rating}).drop_duplicates(["user", "item"])
    return srn.read_network(ratings=rows, user_attributes=users, item_attributes=items)


@pytest.fixture(scope="module")
def models(network):
    return {task: srn.fit(network, task) for task in ("ranking", "ratings")}


@pytest.fixture(params=["ranking", "ratings"])
def model(request, models):
    return copy.deepcopy(models[request.param])


def test_fit_selects_the_planted_columns(model):
    assert model.informative_columns == ["author", "club"]


@pytest.mark.parametrize("task", ["ranking", "ratings"])
def test_shuffled_attributes_give_the_model_without_attributes(task, network):
    items = network.item_attributes.sample(frac=1, random_state=0).set_axis(network.item_attributes.index)
    settings = {"dimensions": 8, "regularisation": 2.0, "steps": 4}
    shuffled, bare = (
        srn.fit(replace(network, user_attributes=None, item_attributes=each), task, **settings)
        for each in (items, None)
    )
    assert shuffled.informative_columns == []
    pd.testing.assert_frame_equal(shuffled.recommend(range(20)), bare.recommend(range(20)))


def test_content_features_match_a_dense_computation(models):
    graph, rng = models["ranking"].graph, np.random.default_rng(1)
    tags = pd.DataFrame({"tag": ["|".join(rng.choice(list("abcdef"), n % 3)) for n in range(ITEMS)]})
    values = ValueMatrix.from_fields(list(AttributeTable.from_frame(tags).fields))
    evidence = Evidence(graph, graph.get_profiles(np.arange(5)), None)
    cells = CSR.from_coo(*np.divmod(np.arange(5 * ITEMS), ITEMS), None, 5)
    features, _ = ItemContent(graph, values).compute_features(
        evidence.profiles, evidence.similar_users, cells
    )
    likes, one_hot = graph.likes.to_scipy(ITEMS).toarray().clip(0), values.matrix.to_scipy(6).toarray()[:-1]
    shares = (likes.sum(0) @ one_hot + 1) / likes.sum()
    for name, profiles in (
        ("lift_0", likes[:5]),
        ("similar_users_lift_0", evidence.similar_users.to_scipy(USERS) @ likes),
    ):
        lifts = np.log((profiles @ one_hot / shares + 3) / (profiles.sum(1, keepdims=True) + 3))
        expected = lifts @ one_hot.T / one_hot.sum(1).clip(1)
        np.testing.assert_allclose(features[name], expected.ravel(), atol=1e-4)


def test_checkpoint_gives_the_same_predictions(model, tmp_path):
    model.save(tmp_path / "model.pt")
    loaded = srn.load(tmp_path / "model.pt")
    pd.testing.assert_frame_equal(loaded.recommend(range(20)), model.recommend(range(20)))
    if model.task == "ratings":
        pd.testing.assert_frame_equal(loaded([(1, 2), (3, 3)]), model([(1, 2), (3, 3)]))


def test_item_added_by_update_is_recommended_to_the_fans_of_its_author(model):
    model.update(item_attributes=pd.DataFrame({"item": [1000, 1001], "author": ["a3", "new author"]}))
    lists = model.recommend(range(USERS), k=17)
    listed = lists[lists["item"] == 1000]
    rates = np.bincount(listed["user"] % AUTHORS, minlength=AUTHORS) / (USERS / AUTHORS)
    assert rates[3] > 0.9
    assert np.delete(rates, 3).mean() < 0.2
    assert not listed["known"].any()
    rows = model.history.ratings
    for user, reason in listed.loc[listed["user"] % AUTHORS == 3, ["user", "reason"]].to_numpy():
        count = int(((rows["user"] == user) & (rows["rating"] == 5)).sum())
        assert reason == f"likes {count} item{'s' * (count > 1)} with the same author"
    np.testing.assert_allclose(model.score(listed[["user", "item"]])["score"], listed["score"], atol=1e-4)


def test_cold_items_keep_the_order_of_the_content_head(models):
    authors = [f"a{n}|a{n // 2}" for n in range(AUTHORS)]
    items = pd.DataFrame({"item": range(ITEMS, ITEMS + AUTHORS), "author": authors})
    ranker = copy.deepcopy(models["ranking"]).update(item_attributes=items).ranker
    evidence = ranker.gather_evidence(ranker.build_query(np.array([3])))
    features = ranker.compute_feature_matrix(
        evidence, CSR.from_coo(np.zeros(AUTHORS, int), items["item"].to_numpy(), None, 1)
    )
    content_scores = features[ranker.feature_names.index("content_cold_score")]
    assert np.ptp(content_scores) > 1
    assert np.corrcoef(ranker.score_features(features), content_scores)[0, 1] > 0.9999


def test_changed_attributes_and_anonymous_likes_reorder_cold_items(model):
    for authors, expected in ((["a1", "a2"], 1000), (["a2", "a1"], 1001)):
        model.update(item_attributes=pd.DataFrame({"item": [1000, 1001], "author": authors}))
        assert model.recommend(1, items=[1000, 1001])["item"][0] == expected
        assert model.recommend(likes=[1, 11, 21], items=[1000, 1001])["item"][0] == expected


def test_user_with_attributes_alone_gets_the_items_of_their_segment(model):
    model.update(user_attributes=pd.DataFrame({"user": [1000], "club": ["c7"]}))
    lists = model.recommend(1000, k=5)
    assert (lists["item"] % AUTHORS == 7).all()
    assert lists["reason"].str.fullmatch(r"\d+ users with the same club like it").all()


def test_rating_of_a_cold_item_follows_the_users_ratings_of_its_author(models):
    model = copy.deepcopy(models["ratings"]).update(
        item_attributes=pd.DataFrame({"item": [1000], "author": ["a3"]})
    )
    predicted = model.predict_ratings({"user": range(USERS), "item": [1000] * USERS})["prediction"]
    is_fan = np.arange(USERS) % AUTHORS == 3
    assert predicted[is_fan].mean() > predicted[~is_fan].mean() + 1


def test_queries_work_after_all_attribute_values_are_cleared(model):
    users, items = (
        pd.DataFrame({"user": range(USERS), "club": None}),
        pd.DataFrame({"item": range(ITEMS + 1), "author": None}),
    )
    model.update(user_attributes=users, item_attributes=items)
    lists = model.recommend([1, "unknown"], k=3, items=[ITEMS, "unknown"])
    assert len(lists) == 4
    assert np.isfinite(lists["score"]).all()
    assert np.isfinite(model.recommend([1, "unknown"])["score"]).all()


def test_removal_erases_attribute_values(model, tmp_path):
    model.update(user_attributes=pd.DataFrame({"user": [0], "club": ["private club"]}))
    model.remove(users=[0], items=[0, 1]).save(tmp_path / "model.pt")
    assert b"private club" not in (tmp_path / "model.pt").read_bytes()
    assert (srn.load(tmp_path / "model.pt").recommend(5, k=3)["item"] % AUTHORS == 5).all()


@pytest.mark.parametrize(("task", "config_class"), [(ranking, RankingConfig), (ratings, RatingsConfig)])
def test_cold_items_protocol_reports_what_attributes_add(task, config_class, network, tmp_path):
    paths = {"ratings": str(tmp_path / "ratings.csv"), "item_attributes": str(tmp_path / "items.csv")}
    network.ratings.drop(columns="time").to_csv(paths["ratings"], index=False)
    config = config_class(
        data=DataSettings(**paths), split=RatingHoldOut(0.3, "cold_items"), refit=False, device="cpu"
    )
    for columns, expected in (
        (["author", "weight"], "better with the attributes"),
        (["weight"], "add nothing:"),
    ):
        network.item_attributes[columns].to_csv(paths["item_attributes"])
        (section,) = (each for each in task.run(config, SILENT).sections if "attributes" in each.title)
        assert expected in " ".join(block for block in section.blocks if isinstance(block, str))
