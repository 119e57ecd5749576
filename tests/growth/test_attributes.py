from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

import srn_torch as srn
from srn_torch.growth import GrowthModel, GrowthSettings, study_growth
from srn_torch.growth.likelihood.attributes import Attribute, Attributes
from srn_torch.growth.likelihood.categories import encode_categories, infer_attributes
from srn_torch.growth.ordering import build_action_log
from tests.growth import reference
from tests.growth.support import PARAMETERS, assign_ratios, build_model, random_network, to_action_tuples

PLANTED = {
    "same_class": 8.0,
    "closing_same_class": 2.0,
    "rated_by_same_class": 5.0,
    "active_class[b]": 1.5,
    "active_class[c]": 1.0,
    "sought_class[b]": 1.0,
    "sought_class[c]": 0.5,
    "familiar_genre": 3.0,
    "rated_genre[y]": 2.0,
    "rated_genre[missing or rare]": 1.0,
}
ATTRIBUTES = Attributes(
    users=(Attribute("class", ("a", "b", "c"), (0.5, 0.3, 0.2)),),
    items=(Attribute("genre", ("x", "y"), (0.6, 0.2)),),
)


@cache
def fit_planted_model():
    truth = GrowthModel.from_parameters(PARAMETERS | PLANTED, {1: 0.5, 2: 0.5}, attributes=ATTRIBUTES)
    network = truth.sample(8000, seed=0)
    return network, study_growth(network, test=0.2, attributes=ATTRIBUTES)


def encode_column(values):
    table = pd.DataFrame({"x": values})
    attributes = infer_attributes(table, "users")
    return attributes, encode_categories(attributes, table, len(table), "users")


@pytest.mark.parametrize("options", [{}, {"undirected": True}, {"values": [1]}, {"link_share": 1.0}])
def test_the_likelihood_agrees_with_the_reference(options):
    log = build_action_log(random_network(3, 250, items=16, attributes=True, **options))
    model = build_model(log)

    def map_categories(attributes, categories):
        return {
            one.name: {node: [*one.categories, None][code] for node, code in enumerate(column)}
            for one, column in zip(attributes, categories.T, strict=True)
        }

    categories = reference.Categories(
        map_categories(log.attributes.users, log.user_categories),
        map_categories(log.attributes.items, log.item_categories),
        {one.name: sum(share**2 for share in one.shares) for one in log.attributes.users},
    )
    prior = dict(zip(log.levels, model.rating_prior.tolist(), strict=True))
    expected = reference.compute_attribute_log_probabilities(
        to_action_tuples(log), PARAMETERS | assign_ratios(log.attributes), prior, categories, log.undirected
    )
    np.testing.assert_allclose(model.log_prob(log).detach(), expected, atol=1e-10)


def test_with_every_ratio_at_one_the_model_is_the_papers():
    log = build_action_log(random_network(0, items=16, attributes=True))
    neutral, plain = (
        build_model(log, **dict.fromkeys(assign_ratios(log.attributes), 1.0)),
        build_model(log.drop_attributes()),
    )
    assert len(plain.table) == 28
    torch.testing.assert_close(neutral.log_prob(log), plain.log_prob(log), atol=1e-12, rtol=0)
    shares = neutral.attribution(log)
    np.testing.assert_allclose(shares[plain.mechanisms], plain.attribution(log)[plain.mechanisms], atol=1e-12)


def test_fit_recovers_planted_ratios():
    _, study = fit_planted_model()
    effects, truth = study.model.attribute_effects(), pd.Series(PLANTED)
    assert truth.between(effects["low"][truth.index], effects["high"][truth.index]).mean() >= 0.9
    assert effects.loc[["same_class", "rated_by_same_class", "active_class[b]"], "clear"].all()
    assert not effects["clear"][truth.index[truth == 1]].any()
    estimate, low, high, sentence = effects.loc["same_class", ["estimate", "low", "high", "sentence"]]
    assert f"one's own class is {estimate:.3g} times as likely" in sentence
    assert sentence.endswith(f"(95% interval {low:.3g} to {high:.3g}).")
    held_out = study.comparison["test_log_likelihood_per_action"]
    assert held_out["full"] > held_out["without_attributes"] + 0.05


def test_shuffled_attributes_take_no_share_and_nothing_is_clear():
    network, _ = fit_planted_model()
    table = network.user_attributes
    shuffled = replace(
        network,
        user_attributes=table.sample(frac=1, random_state=0).set_axis(table.index),
        item_attributes=None,
    )
    model = srn.fit(shuffled, "growth", tolerance=0.1)
    assert not model.attribute_effects()["clear"].any()
    assert model.attribution(shuffled)[model.mechanisms].filter(like="_class").mean().max() < 0.03


def test_a_repeated_column_divides_the_effect_and_is_not_identified():
    network, _ = fit_planted_model()
    twice = replace(
        network, user_attributes=network.user_attributes.assign(form=network.user_attributes["class"])
    )
    model = srn.fit(twice, "growth", start=5000, tolerance=0.1)
    effects = model.attribute_effects()
    assert effects.loc["same_form", "estimate"] == pytest.approx(
        effects.loc["same_class", "estimate"], rel=0.01
    )
    assert not effects["clear"][["same_form", "same_class"]].any()


def test_shares_sum_to_one_and_have_intervals():
    _, study = fit_planted_model()
    for expected in (False, True):
        np.testing.assert_allclose(study.attribution(expected)[study.model.mechanisms].sum(axis=1), 1)
    estimate, low, high = study.share_intervals().loc["link", "same_class"]
    assert 0.05 < low < estimate < high < low + 0.1


def test_sampled_categories_follow_fitted_shares():
    network, study = fit_planted_model()
    shares = network.user_attributes["class"].value_counts(normalize=True)
    assert shares.to_dict() == pytest.approx({"a": 0.5, "b": 0.3, "c": 0.2}, abs=0.15)  # Kind b acts most.
    assert network.item_attributes["genre"].isna().mean() == pytest.approx(0.2, abs=0.1)
    more = study.model.sample(500, network=network)
    known = more.user_attributes["class"].reindex(network.users.ids.astype(str)).dropna()
    assert 0 < len(known) < more.user_attributes["class"].count() == len(more.users)
    assert known.tolist() == network.user_attributes["class"][known.index.astype(int)].tolist()


def test_ceilings_are_fitted_only_for_saturating_logs():
    assert not fit_planted_model()[1].model.has_ceilings
    ceilings = {"actor_ceiling": 150, "target_ceiling": 150, "eps0": 100}
    truth = GrowthModel.from_parameters(PARAMETERS | PLANTED | ceilings, {1: 1.0}, attributes=ATTRIBUTES)
    network = truth.sample(2500, seed=0)
    study = study_growth(network, GrowthSettings(tolerance=0.1))
    assert study.model.values()["actor_ceiling"] == pytest.approx(150, rel=0.15)
    assert len(study.model.sample(2500).users) == pytest.approx(len(network.users), rel=0.1)
    assert (
        len(
            srn.fit(replace(network, user_attributes=None, item_attributes=None), "growth", max_steps=3).table
        )
        == 28
    )


def test_checkpoint_stores_categories_without_rare_values(tmp_path):
    plain, rng = random_network(0, 400, users=40), np.random.default_rng(0)
    users = pd.DataFrame(
        {
            "id": range(40),
            "town": ["secret"] * 4 + ["Ayr", "Bath"] * 18,
            "name": [f"secret {number}" for number in range(40)],
            "income": rng.uniform(2e4, 9e4, 40),
        }
    )
    network = srn.read_network(plain.links, plain.ratings, user_attributes=users)
    model = srn.fit(network, "growth", max_steps=3)
    model.save(tmp_path / "model.pt")
    loaded = srn.load(tmp_path / "model.pt")
    assert b"secret" not in (tmp_path / "model.pt").read_bytes()
    town, income = loaded.attributes.users
    assert town.categories == ("Ayr", "Bath")
    assert len(income.edges) == 3
    assert not np.isin(income.edges, users["income"]).any()
    assert torch.equal(loaded.log_prob(network), model.log_prob(network))
    pd.testing.assert_frame_equal(loaded.attribute_effects(), model.attribute_effects())
    assert loaded.log_prob(loaded.sample(300)).isfinite().all()
    with pytest.raises(srn.UserError, match="users' 'town', and these data lack it"):
        loaded.log_prob(plain)
    with pytest.raises(srn.UserError, match="No value of 'town'"):
        loaded.log_prob(srn.read_network(plain.links, user_attributes=users.assign(town="Cork")))


@pytest.mark.parametrize(
    ("values", "categories"),
    [
        (np.arange(100) + 0.5, ("under 26", "26 to under 50", "50 to under 76", "76 or more")),
        ([0.0] * 80 + list(range(101, 121)), ("under 100", "100 or more")),
        (np.arange(200) % 20, tuple(sorted(map(str, range(20))))),
        ([1990.0, 2000.0, np.nan] * 5, ("1990", "2000")),
        ([True, False] * 5, ("False", "True")),
        (["0"] * 80 + [*map(str, range(101, 121))] + ["unknown"] * 5, ("under 100", "100 or more")),
        (["011", "012"] * 5 + [*map(str, range(101, 121))] + ["unknown"] * 5, ("011", "012", "unknown")),
    ],
)
def test_values_are_encoded_as_categories(values, categories):
    (attribute,), codes = encode_column(values)
    assert attribute.categories == categories
    assert np.bincount(codes[codes >= 0]) / len(codes) == pytest.approx(attribute.shares)


@pytest.mark.parametrize("values", [["a"] * 20, list("abcdefgh"), [None] * 9, ["a"] * 20 + ["b"]])
def test_column_without_groups_is_dropped(values, caplog):
    assert encode_column(values)[0] == ()
    assert "is left out" in caplog.text


def test_items_alone_may_have_attributes():
    network = replace(random_network(0, items=16, attributes=True), user_attributes=None)
    model = study_growth(network, GrowthSettings(max_steps=3)).model
    assert set(model.attribute_effects()["effect"]) == {"familiar_genre", "rated_genre"}
    assert len(model.forecast_items(model.sample(200), k=1))
