"""Link features and attributes in the static sign model, on planted and on null data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import srn_torch as srn
from srn_torch.data import Links, Network, Ratings, Vocabulary, settle
from srn_torch.evaluation.signs import SignEvaluation
from srn_torch.features.signs.columns import ColumnData
from srn_torch.features.signs.ratings import RatingMatrix
from srn_torch.features.signs.selection import fit_column_encoder
from srn_torch.report.signs.columns import compute_auc_gain

USERS, LINKS = 400, 4000
QUICK = {"steps": 2, "dimensions": 2, "evidence_steps": 0, "validation": 0.2}


def generate_network(get_logit, seed=0):
    """Draw signs from `get_logit(link, source, target)`, a function of the columns, plus a target effect."""
    rng = np.random.default_rng(seed)
    pairs = np.unique(rng.integers(USERS, size=(LINKS, 2), dtype=np.int32), axis=0)
    source, target = pairs[pairs[:, 0] != pairs[:, 1]].T
    shop = pd.Series(rng.integers(500, size=len(source))).map("s{}".format)
    features = pd.DataFrame({"amount": rng.lognormal(3, size=len(source)).round(2), "shop": shop})
    tags = ["|".join(rng.choice(list("abcdefgh"), 2, replace=False)) for _ in range(USERS)]
    users = pd.DataFrame(
        {"country": rng.choice(list("WXYZ"), USERS), "age": rng.uniform(18, 80, USERS), "tags": tags}
    )
    users["email"] = [f"user{code}@example.org" for code in range(USERS)]
    logit = get_logit(features, *(users.iloc[end].reset_index(drop=True) for end in (source, target)))
    sign = np.sign(logit + rng.normal(1, 1, USERS)[target] + rng.logistic(size=len(source)))
    links = Links(source, target, np.asarray(sign, np.int8), features=features)
    return Network(Vocabulary(range(USERS)), Vocabulary([]), links, Ratings.empty(), user_attributes=users)


def select_features(network, ratings=None):
    data = ColumnData.from_network(network, ratings).select(network.coded_links)
    return fit_column_encoder(data, network.coded_links.sign, undirected=False), data


def build_query(network):
    return pd.concat([network.links[["source", "target"]], network.coded_links.features], axis=1)


@pytest.fixture(scope="module")
def planted():
    return generate_network(
        lambda link, source, target: -4 * (link["amount"] > 50) - 3 * (target["country"] == "X")
    )


@pytest.fixture(scope="module")
def model(planted):
    return srn.fit(planted, **QUICK)


@pytest.mark.parametrize(
    ("get_logit", "expected"),
    [
        (lambda link, source, target: -np.log(link["amount"]) + 3, "link:amount:rank"),
        (lambda link, source, target: -3 * link["amount"].between(15, 25), "link:amount:bin"),
        (lambda link, source, target: -3 * link["shop"].str.endswith(("1", "2")), "link:shop:category"),
        (lambda link, source, target: -2 * source["tags"].str.contains("a"), "user:tags:source"),
        (lambda link, source, target: (target["age"] - 50) / 15, "user:age:target_bin"),
        (
            lambda link, source, target: 2 * (source["country"] == target["country"]),
            "user:country:similarity",
        ),
        (lambda link, source, target: -(source["age"] - target["age"]).abs() / 20, "user:age:gap_bin"),
    ],
)
def test_only_the_planted_column_is_selected(get_logit, expected):
    encoder, _ = select_features(generate_network(get_logit))
    assert expected in encoder.names
    assert {feature.topic for feature in encoder.features} == {expected.rpartition(":")[0]}


def test_noise_columns_are_not_selected():
    networks = (generate_network(lambda *_: 0, seed) for seed in range(6))
    assert sum(bool(select_features(network)[0]) for network in networks) <= 1


def test_item_attribute_links_users_without_common_items():
    network, user = generate_network(lambda *_: 0), np.arange(USERS, dtype=np.int32).repeat(3)
    links, genre = network.coded_links, np.random.default_rng(0).integers(3, size=USERS)
    ratings = Ratings(user, np.arange(len(user), dtype=np.int32), np.ones(len(user)))
    network = replace(
        network.with_signs(np.where(genre[links.source] == genre[links.target], 1, links.sign)),
        items=Vocabulary(range(len(user))),
        coded_ratings=ratings,
        feedback="likes",
        item_attributes=pd.DataFrame({"genre": genre[user]}),
    )
    assert select_features(network, RatingMatrix.from_network(network, "range"))[0].names == (
        "item:genre:similarity",
    )
    reasons = srn.fit(network, **QUICK).reasons(
        network.links[genre[links.source] == genre[links.target]][:20], k=1
    )
    assert reasons["reason_1"].mode()[0] == "the items that the two rated are 100% alike in genre"


def test_encoding_does_not_depend_on_own_label():
    network = generate_network(
        lambda link, source, target: -4 * link["shop"].str.endswith("1") - 3 * (target["country"] == "X")
    )
    encoder, data = select_features(network)
    assert {"link:shop:category", "user:country:target"} <= set(encoder.names)
    sign = network.coded_links.sign.copy()
    sign[7] *= -1
    before, after = encoder.transform(data), select_features(network.with_signs(sign))[0].transform(data)
    for name, values in before.items():
        assert values[7] == pytest.approx(after[name][7], abs=1e-6)
        assert (values != after[name]).any()


def test_planted_columns_are_named_in_reasons_and_explain(model, planted):
    query = build_query(planted)
    query = query[query["amount"] > 60]
    reasons, parts = model.reasons(query, k=1), model.explain(query)
    expected = query["amount"].map("the link's amount is {:g}".format)
    assert (reasons["reason_1"] == expected).mean() > 0.7
    assert "the target's country is X" in set(reasons["reason_1"]) | set(model.reasons(query)["reason_2"])
    assert (parts["link_features"] < 0).all()
    terms = parts.drop(columns=[*query, "score", "known"])
    np.testing.assert_allclose(terms.sum(axis=1), reasons["score"], atol=1e-4)
    with pytest.raises(srn.UserError, match="no column 'amount'"):
        model.predict_signs([(1, 2)])


def test_compute_features_returns_head_inputs(model, planted):
    query = build_query(planted)[5:50]
    features, head = model.compute_features(query), model.scorer.head
    assert features.index.equals(query.index)
    scores = head(head.standardise(head.centre.new_tensor(features.to_numpy()))).detach()
    expected = model.explain(query)[["local_evidence", "link_features", "attributes"]].sum(axis=1)
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_attributes_of_new_users_apply_and_are_erased_on_removal(model, tmp_path):
    model.save(tmp_path / "model.pt")
    model = srn.load(tmp_path / "model.pt")
    users = pd.DataFrame({"user": [9001, 9002], "country": ["X", "Y"], "email": ["first@new", "second@new"]})
    query = {"source": [1, 1], "target": [9001, 9002], "amount": [10, None]}
    probability = model.update(user_attributes=users).predict_signs(query)["probability"]
    assert probability[0] < probability[1] - 0.2
    model.remove(users=[5, 9001]).save(tmp_path / "model.pt")
    assert srn.load(tmp_path / "model.pt").predict_signs(query)["probability"][1] == pytest.approx(
        probability[1], abs=0.02
    )
    assert b"first@new" not in (tmp_path / "model.pt").read_bytes()


def test_unselected_columns_leave_the_model_unchanged():
    network = generate_network(lambda *_: 0)
    plain = replace(network, coded_links=replace(network.coded_links, features=None), user_attributes=None)
    pd.testing.assert_frame_equal(
        *(srn.fit(each, **QUICK).explain([(1, 2), (3, 4)]) for each in (network, plain))
    )


def test_undirected_score_with_attributes_is_symmetric(planted):
    links = planted.coded_links.take(planted.coded_links.source < planted.coded_links.target)
    both = Links.concat([links, replace(links, source=links.target, target=links.source)])
    model = srn.fit(settle(replace(planted, coded_links=both, undirected=True)), **QUICK)
    assert "user:country:min" in model.encoder.names
    np.testing.assert_allclose(*np.split(model.predict_links(both).score, 2), atol=1e-5)


def test_auc_gain_interval_covers_zero_for_equally_good_scores():
    rng, covered = np.random.default_rng(0), []
    for _ in range(24):
        labels, shared = rng.choice([-1, 1], 300), rng.normal(size=300)
        links, scores = Links(labels, labels, labels), labels / 2 + shared + rng.normal(size=(2, 300))
        values = compute_auc_gain(
            *(SignEvaluation(None, links, each, np.nan * each, each, None, None) for each in scores)
        )
        covered.append(values["auc_gain_low"] < 0 < values["auc_gain_high"])
        assert 0.03 < values["auc_gain_high"] - values["auc_gain"] < 0.09
    assert np.mean(covered) >= 0.875
