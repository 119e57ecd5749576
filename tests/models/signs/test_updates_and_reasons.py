"""Updates, removal, evaluation and reasons of the sign models with local features."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import srn_torch as srn
from srn_torch.data import settle
from srn_torch.features.signs.links import build_dyad_matrix
from srn_torch.features.signs.ratings import RatingMatrix
from srn_torch.features.temporal.features import get_feature_names
from srn_torch.models.signs.attribution import BASELINE, get_topic
from srn_torch.models.signs.reasons import ReasonCounts, build_reason_columns

QUICK = {"steps": 5, "dimensions": 4, "evidence_steps": 10}


@pytest.fixture(scope="module")
def static(small_network):
    return srn.fit(small_network, protocol="edge", **QUICK)


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize(
    ("name", "protocol"), [("bri_evidence", "time"), ("bri_evidence", "edge"), ("triads", "edge")]
)
def test_reasons_and_parts_add_up_to_the_score(small_network, name, protocol, undirected):
    links = small_network.links.head(250)
    network = srn.read_network(links, small_network.ratings, undirected=undirected)
    model, pairs = (
        srn.fit(network, model=name, protocol=protocol, **QUICK),
        links[["source", "target"]].tail(30),
    )
    pairs = pd.concat([pairs, pd.DataFrame({"source": [-5, 3], "target": [3, -5]})])
    score, reasons, parts = model.predict_signs(pairs)["score"], model.reasons(pairs), model.explain(pairs)
    sizes = reasons.filter(like="size_")
    np.testing.assert_allclose(sizes.sum(axis=1) + reasons["rest"], score, atol=1e-4)
    np.testing.assert_allclose(parts.loc[:, "prior_impression":"offsets"].sum(axis=1), score, atol=1e-4)
    assert (np.diff(sizes.abs()) <= 0).all()
    # With every topic listed, `rest` is the baseline, which is the same for all pairs.
    all_reasons = model.reasons(pairs, k=99)
    assert np.ptp(all_reasons["rest"]) < 1e-4
    assert not all_reasons.filter(like="reason_").stack().str.contains(r"\b(?:nan|inf)\b").any()
    assert model.reasons([]).empty


def test_every_feature_has_a_topic(static):
    assert BASELINE not in {
        get_topic(name) for name in (*static.sign_rule.scorer.names, *get_feature_names(True))
    }


def test_static_reason_quotes_link_counts(static, small_network):
    links = small_network.links
    target = links[links["sign"] < 0]["target"].mode()[0]
    negative, positive = links[links["target"] == target]["sign"].value_counts().sort_index()
    sentences = static.reasons([("nobody", target)], k=99).iloc[0].tolist()
    assert f"the target got {negative} negative links and {positive} positive links in all" in sentences


def test_updated_graph_equals_graph_of_all_rows(small_network):
    links, ratings = small_network.links, small_network.ratings
    model = srn.fit(srn.read_network(links[:200], ratings[:300]), protocol="edge", **QUICK)
    flipped = links[:20].assign(sign=-links["sign"], time=links["time"].max() + 1)
    for _ in range(2):
        model.update(pd.concat([links[200:], flipped]), ratings[300:])
    model.update(links[:40].assign(sign=0))  # A row without a sign erases none.
    combined = settle(model._recode_rows(srn.read_network(pd.concat([links, flipped]), ratings)))
    scorer = model.sign_rule.scorer
    expected = (
        build_dyad_matrix(combined.coded_links, len(model.users)),
        RatingMatrix.from_network(combined, "range").codes,
    )
    np.testing.assert_equal((scorer.graph.dyads, scorer.ratings.codes), expected)


def test_format_1_checkpoint_accepts_updates(tmp_path):
    model = srn.load(Path(__file__).parents[2] / "checkpoints" / "format1_signs.pt")
    raters, before = model.users.ids[:6], model.predict_signs([(model.users.ids[9], "new")])
    model.update(pd.DataFrame({"source": raters, "target": "new", "sign": -1})).save(tmp_path / "model.pt")
    after = srn.load(tmp_path / "model.pt").reasons(before[["source", "target"]], k=99)
    assert after["known"].item()
    assert after["score"].item() < before["score"].item()
    assert "the target got 6 negative links in all" in after.iloc[0].tolist()


def test_unsupported_operations_warn_or_raise(static, small_network, caplog):
    factors = srn.fit(small_network, model="bri_balance", steps=2, dimensions=2)
    before = factors.predict_signs([(1, 2)])
    factors.update(pd.DataFrame({"source": [1], "target": ["new"], "sign": -1}))
    assert "change no sign until it is fitted again" in caplog.text
    pd.testing.assert_frame_equal(factors.predict_signs([(1, 2)]), before)
    with pytest.raises(srn.UserError, match="no local evidence"):
        factors.reasons([(1, 2)])
    with pytest.raises(srn.UserError, match="temporal model"):
        static.risk()
    static.predict_signs(small_network.links.head())
    assert "ignores the time column" in caplog.text


def test_reason_with_zero_attribution_is_neutral():
    counts = ReasonCounts({f"target_in_{sign}": np.ones(1) for sign in ("negative", "positive", "unsigned")})
    reasons = build_reason_columns({"target_in": np.ones(1), "prior_impression": np.zeros(1)}, counts, 2, {})
    assert reasons["reason_1"] == "the target got 1 negative link, 1 positive link and 1 unsigned link in all"
    assert reasons["reason_2"] == "the factors of the two speak neither for nor against the link"


@pytest.mark.parametrize("extra_columns", [{}, {"sign": [1, -1]}])
def test_update_rejects_predictions(static, extra_columns, tmp_path):
    predictions = static.predict_signs({"source": [1, 2], "target": [999, 999], **extra_columns})
    srn.data.write_table(predictions, tmp_path / "answers.csv")
    for rows in (
        predictions,
        tmp_path / "answers.csv",
        predictions.drop(columns="sign"),
        static.explain([(1, 999)]),
    ):
        with pytest.raises(srn.UserError, match="predictions and not facts"):
            static.update(rows)
    assert not static.predict_signs([(1, 999)])["known"].any()


def test_update_accepts_labels_in_reasons_table(static):
    rows = static.read_batch(
        links=static.reasons({"source": [1, 2], "target": [3, 4], "sign": [-1, 1]})
    ).network
    assert rows.coded_links.sign.tolist() == [-1, 1]


def test_reasons_do_not_depend_on_batch(static, small_network):
    pairs = small_network.links[["source", "target"]].head(60)
    batched = static.reasons(pairs, k=99).filter(like="reason_")
    for row in range(0, 60, 6):
        assert set(static.reasons(pairs[row : row + 1], k=99).filter(like="reason_").iloc[0]) == set(
            batched.iloc[row]
        )


@pytest.mark.parametrize("name", ["bri_evidence", "triads", "correlation"])
def test_remove_restores_predictions_from_before_update(small_network, name, tmp_path):
    links, ratings = small_network.links.drop(columns="time"), small_network.ratings
    model = srn.fit(srn.read_network(links[:250], ratings), model=name, **QUICK)
    pairs = links[["source", "target"]]
    expected, added = model.predict_signs(pairs), links[250:].query("source in @model.users.ids")
    added = added[added["target"].isin(model.users.ids)]
    stranger = pd.DataFrame({"source": [7777, 3], "target": [3, 7777], "sign": -1})
    model.update(pd.concat([stranger, added]), ratings[:5].assign(user=7777))
    assert name == "correlation" or not model.predict_signs(pairs).equals(expected)
    model.remove(users=7777, links=added[["source", "target"]]).save(tmp_path / "model.pt")
    pd.testing.assert_frame_equal(srn.load(tmp_path / "model.pt").predict_signs(pairs), expected)


def test_removed_graph_equals_graph_of_remaining_rows(small_network):
    links, ratings = small_network.links, small_network.ratings
    model = srn.fit(small_network, protocol="edge", **QUICK)
    user, item = links["source"][0], ratings["item"][0]
    model.remove(users=user, items=item, links=links[50:70], ratings=ratings[50:70])
    links = links.drop(range(50, 70)).query("source != @user and target != @user")
    ratings = ratings.drop(range(50, 70)).query("user != @user and item != @item")
    remaining = settle(model._recode_rows(srn.read_network(links, ratings)))
    np.testing.assert_equal(
        model.scorer.graph.dyads, build_dyad_matrix(remaining.coded_links, len(model.users))
    )
    np.testing.assert_equal(model.scorer.ratings.codes, RatingMatrix.from_network(remaining, "range").codes)


def test_evaluate_matches_predict_signs(static, small_network):
    links = small_network.links.drop(columns="time").eval("source = source + 1000")
    predictions, values = static.predict_signs(links), static.evaluate(links)
    assert values["auc"] == pytest.approx(srn.metrics.auc(links["sign"], predictions["score"]))
    assert values["predicted_negative_share"] == pytest.approx(1 - predictions["probability"].mean())
    assert static.evaluate(links[links["sign"] > 0][:3])["negative_share"] == 0


@pytest.mark.parametrize("sign", [1, -1])
def test_fake_accounts_do_not_move_predictions_until_endorsed(small_network, sign):
    links = small_network.links[["source", "target", "sign"]]
    target, fakes = links["target"].mode()[0], np.arange(5000, 5020)
    attack = pd.DataFrame({"source": fakes, "target": target, "sign": sign})
    pairs = [
        (source, target) for source in ("newcomer", *links["source"].value_counts().index.drop(target)[:5])
    ]
    model, plain = (srn.fit(srn.read_network(links), rater_probation=each, **QUICK) for each in (None, 0))
    before, plain_before = (each.predict_signs(pairs)["score"] for each in (model, plain))
    after = model.update(attack).reasons(pairs, k=99)
    np.testing.assert_allclose(after["score"], before, atol=0.01)
    assert (after["discounted"] >= 20).all()
    assert (plain.update(attack).predict_signs(pairs)["score"] - plain_before).abs().mean() > 0.1
    endorser = model.users.ids[model.scorer.graph.seeds[0]]
    model.update(pd.DataFrame({"source": endorser, "target": fakes[:2], "sign": 1}))
    assert model.reasons(pairs)["discounted"][0] == after["discounted"][0] - 2
