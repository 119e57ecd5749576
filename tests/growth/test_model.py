import copy
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import srn_torch as srn
from srn_torch.growth import EXTENDED, Effect, GrowthModel, GrowthSettings, fit_growth
from srn_torch.growth.ordering import build_action_log
from srn_torch.growth.waiting import WaitingTimes
from tests.growth.support import PARAMETERS, random_network


def test_checkpoint_round_trips_without_ids(tmp_path):
    plain = random_network(0)
    links, ratings = plain.links, plain.ratings
    for table in (links, ratings):
        for column in table.columns[:2]:
            table[column] = "secret" + table[column].astype(str)
    network = srn.read_network(links, ratings)
    effects = [*EXTENDED[3:4], Effect("active_rater", "target", "rating", "actor")]
    model = fit_growth(network, GrowthSettings("extended", max_steps=20), effects=effects)
    model.save(tmp_path / "model.pt")

    loaded = srn.load(tmp_path / "model.pt")
    assert b"secret" not in (tmp_path / "model.pt").read_bytes()
    assert torch.equal(loaded.log_prob(network), model.log_prob(network))
    assert loaded.verdict == model.verdict
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    pd.testing.assert_frame_equal(loaded.sample(100).links, model.sample(100).links)
    again = GrowthModel.from_parameters(model.values(), {1: 0.2, 2: 0.3, 4: 0.5}, effects=effects)
    assert again.values() == pytest.approx(model.values())


@pytest.mark.parametrize("start", [0, 4, None])
def test_loaded_model_scores_the_fitted_actions(start, tmp_path):
    log = build_action_log(random_network(0, 500, items=30))
    periods = np.maximum(log.time // 50, 2)  # The first holds enough to be the initial state by default.
    network = replace(log, time=periods).to_network()
    fit_growth(network, GrowthSettings(max_steps=2), start=start, seed=3).save(tmp_path / "model.pt")
    model = srn.load(tmp_path / "model.pt")
    assert len(model.attribution(network)) == model.verdict.actions
    assert model.log_prob(network).sum().item() == pytest.approx(model.verdict.log_likelihood, abs=1e-9)
    assert len(model.log_prob(network, seed=4)) == model.verdict.actions
    assert len(model.log_prob(network, start=7)) == (periods >= 7).sum()
    assert len(model.log_prob(log.to_network())) == len(log)  # Another network has its own start.


def test_copy_pickle_and_cast_preserve_outputs():
    network = random_network(0)
    model = fit_growth(network, GrowthSettings(max_steps=10))
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), copy.deepcopy(model).float()):
        pd.testing.assert_frame_equal(clone.summary(), model.summary())
        assert torch.equal(clone.log_prob(network), model.log_prob(network))
    assert model.to("meta").coordinates.is_meta


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda model: model.log_prob(random_network(0).links), "Expected a Network, not a DataFrame"),
        (lambda model: model.forecast_links([3]), "Expected a Network, not a list"),
        (lambda model: model.log_prob(random_network(0, values=[1])), "likes, and the model .* graded"),
        (lambda model: model.sample(5, seed=None), "seed must be an integer"),
        (lambda model: model.sample(days="9"), "days must be a positive number"),
    ],
)
def test_invalid_queries_raise(query, message):
    model = GrowthModel.from_parameters(PARAMETERS, {1: 0.5, 2: 0.5}, waiting=WaitingTimes(mean=1.0))
    with pytest.raises(srn.UserError, match=message):
        query(model)


def test_accepts_numpy_seed_and_empty_user_list():
    model = GrowthModel.from_parameters(PARAMETERS, {1: 1.0})
    network = model.sample(20, seed=np.int64(3))
    pd.testing.assert_frame_equal(network.ratings, model.sample(20, seed=3).ratings)
    assert model.forecast_links(network, users=[])["probability"].dtype == np.float64


def test_given_parameters_have_no_standard_errors():
    summary = GrowthModel.from_parameters(PARAMETERS, {"1": 1.0}).summary()
    assert summary["estimate"].to_dict() == pytest.approx(PARAMETERS, rel=1e-12)
    assert summary["standard_error"].isna().all()


@pytest.mark.parametrize(
    ("changes", "prior", "message"),
    [
        ({"eps10": 1}, {1: 1}, "missing or unknown: eps10"),
        ({"eps0": 0}, {1: 1}, "eps0 is 0"),
        ({"phi": float("nan")}, {1: 1}, "phi is nan"),
        ({"b1": 1}, {1: 1}, "below 1"),
        ({"c2": 0.1}, {1: 1}, "from -10 to 0"),
        ({"a3": 5}, {1: 1}, "between 0 and 1"),
        ({}, {1: 0.5}, "summing to 1"),
    ],
)
def test_invalid_parameters_raise(changes, prior, message):
    with pytest.raises(srn.UserError, match=message):
        GrowthModel.from_parameters(PARAMETERS | changes, prior)


@pytest.mark.parametrize(
    "fields",
    [
        ("item", "link", "target"),
        ("actor", "link", "target", "target"),
        ("target", "action", "target"),
        ("kind", "link", "actor"),
    ],
)
def test_incompatible_effect_fields_raise(fields):
    with pytest.raises(srn.UserError, match="cannot have"):
        Effect("odd", *fields)


@pytest.mark.parametrize("name", ["popularity", "new", "time", "activity", "power_1", ""])
def test_reserved_effect_name_raises(name):
    with pytest.raises(srn.UserError, match="cannot be named"):
        Effect(name, "target", "link", "target")


def test_custom_effects_require_extended_model_and_unique_names():
    network, custom_effect = random_network(0), Effect("mine", "target", "link", "target")
    model = fit_growth(network, GrowthSettings(max_steps=2), effects=[custom_effect])
    assert (model.name, model.effects) == ("extended", (custom_effect,))
    with pytest.raises(srn.UserError, match="cross model takes no effects"):
        fit_growth(network, GrowthSettings("cross"), effects=[custom_effect])
    with pytest.raises(srn.UserError, match="More than one effect is named 'mine'"):
        fit_growth(network, effects=[custom_effect, custom_effect])


def test_mismatched_action_type_raises_and_directedness_warns(small_network, caplog):
    model = srn.fit(srn.read_network(small_network.links), "growth")
    both = srn.read_network(small_network.links, small_network.ratings, feedback="likes")
    with pytest.raises(srn.UserError, match="fitted to no ratings"):
        model.forecast_items(both)
    assert len(model.forecast_links(both, [1], k=3)) == 3
    model.log_prob(srn.read_network(small_network.links, undirected=True))
    assert "These links are undirected" in caplog.text
