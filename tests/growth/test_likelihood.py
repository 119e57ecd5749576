import json

import numpy as np
import pandas as pd
import pytest
import torch

from srn_torch import GrowthModel, read_network
from srn_torch.growth import replay
from srn_torch.growth.likelihood import probability as likelihood
from srn_torch.growth.ordering import build_action_log
from srn_torch.growth.settings import VARIANTS
from tests.growth import reference
from tests.growth.support import (
    EFFECTS,
    EXAMPLES,
    NETWORK_TYPES,
    PARAMETERS,
    build_model,
    enumerate_next_actions,
    random_network,
    to_action_tuples,
)


@pytest.mark.parametrize("example", ["graded", "binary"])
def test_log_prob_matches_worked_examples(example):
    directory = EXAMPLES / example
    model = GrowthModel.from_parameters(**json.loads((directory / "model.json").read_text()))
    log_prob = model.log_prob(read_network(directory / "links.csv", directory / "ratings.csv"))
    assert log_prob.dtype == torch.float64
    np.testing.assert_allclose(
        log_prob.detach(), pd.read_csv(directory / "expected.csv")["log_prob"], 0, 1e-8
    )


@pytest.mark.parametrize("name", [*VARIANTS, "extended"])
@pytest.mark.parametrize("network_type", NETWORK_TYPES)
def test_all_next_actions_sum_to_one(network_type, name):
    log, _, counts = enumerate_next_actions(network_type)
    assert build_model(log, name)(counts).exp().sum().item() == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("network_type", NETWORK_TYPES)
def test_baseline_agrees_with_the_reference(network_type):
    log = build_action_log(random_network(4, **NETWORK_TYPES[network_type])).drop_attributes()
    model = build_model(log, "baseline")
    prior = dict(zip(log.levels, model.rating_prior.tolist(), strict=True))
    expected = reference.compute_log_probabilities(
        to_action_tuples(log), PARAMETERS, prior, log.undirected, baseline=True
    )
    np.testing.assert_allclose(model.log_prob(log).detach(), expected, atol=1e-10)


def test_extended_without_votes_is_full():
    log = build_action_log(random_network(0))
    without_votes = build_model(log, "extended", **{effect.parameters[0]: 0.0 for effect in EFFECTS})
    torch.testing.assert_close(
        without_votes.log_prob(log), build_model(log).log_prob(log), atol=1e-12, rtol=0
    )


def test_gradcheck_with_positive_shifts_and_empty_pools():
    log = build_action_log(random_network(0, 60))
    shifts = {f"b{law}": 0.6 for law in range(1, 6)} | {f"a{law}": 0.4 for law in range(1, 6)}
    model, counts = build_model(log, "extended", **shifts), replay(log, EFFECTS)

    def log_likelihood(coordinates):
        return torch.func.functional_call(model, {"coordinates": coordinates}, counts).sum()

    assert torch.autograd.gradcheck(
        log_likelihood, model.coordinates.detach().requires_grad_(), fast_mode=True
    )


@pytest.mark.parametrize("name", ["full", "extended"])
def test_attribution_shares_sum_to_one(name):
    log = build_action_log(random_network(0))
    model = build_model(log, name)
    shares, counts = model.attribution(log), replay(log)
    np.testing.assert_allclose(shares[model.mechanisms].sum(axis=1), 1)
    assert np.array_equal(shares["new"] == 1, counts["new_target"])
    assert np.array_equal(shares["transitivity"] > 0, counts["is_link"] & (counts["social_weight"] > 0))
    by_peers = ~counts["is_link"] & (counts["similar_weight"] > 0)
    assert np.array_equal(shares["correlational_influence"] > 0, by_peers)


@pytest.mark.parametrize("network_type", ["graded", "links only"])
def test_expected_shares_are_the_mean_of_the_posterior_ones(network_type):
    log, actions, counts = enumerate_next_actions(network_type)
    model = build_model(log, "extended")
    (rows,) = counts.take(torch.from_numpy(np.flatnonzero(actions[:, 0] == 2))).iter_chunks()
    params, names, probability = (
        model.get_params(),
        model.get_mechanism_table().index.tolist(),
        model(rows).exp(),
    )
    after = likelihood.compute_posterior(params, rows, model.rating_prior, EFFECTS, names)
    before = likelihood.compute_expected_shares(params, rows, EFFECTS, names)
    own = len(model.mechanisms)
    torch.testing.assert_close((probability @ after)[:own], (probability @ before)[:own])


def test_mean_posterior_equals_mechanism_probability():
    log, _, counts = enumerate_next_actions("ratings only")
    model = build_model(log)
    params = model.get_params()
    shares = likelihood.compute_posterior(params, counts, model.rating_prior, (), model.mechanisms)
    mean = dict(zip(model.mechanisms, (model(counts).exp() @ shares).tolist(), strict=True))
    # All of `inside` goes to peers once their share is 1, so the peers' mean scales with that share.
    whole = build_model(log, phi_r1=0.0)
    shares = likelihood.compute_posterior(
        whole.get_params(), counts, whole.rating_prior, (), whole.mechanisms
    )
    inside = (whole(counts).exp() @ shares)[whole.mechanisms.index("correlational_influence")].item()
    assert inside > 0
    assert mean["correlational_influence"] == pytest.approx(inside * (1 - PARAMETERS["phi_r1"]))
