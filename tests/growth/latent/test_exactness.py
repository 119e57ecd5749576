"""The latent likelihood, sampler and forecasts against a brute-force computation of the latent pools."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from scipy.stats import chisquare

from srn_torch.growth.actions import LINK
from srn_torch.growth.counting.driver import replay
from srn_torch.growth.forecasting.driver import Forecasts
from srn_torch.growth.kernels.graph import Graph, apply_action
from srn_torch.growth.latent import events
from srn_torch.growth.latent.arrays import set_known_nodes
from srn_torch.growth.latent.classes import ITEMS, USERS
from srn_torch.growth.latent.fitness import GRID
from srn_torch.growth.latent.inference import infer_latent_values
from srn_torch.growth.latent.signs import get_sign_contexts
from srn_torch.growth.likelihood.parameters import LATENT_WEIGHTS
from srn_torch.growth.model import GrowthModel
from srn_torch.growth.ordering import build_action_log
from srn_torch.growth.sampling.driver import draw_graph
from srn_torch.growth.sampling.latent import find_sign_context
from tests.growth.support import EFFECTS, append_action, build_model, enumerate_next_actions, random_network

NETWORK_TYPES = ["graded", "undirected"]
DRAWS = 200_000


@cache
def build_latent_model(network_type):
    """Return a model and values with random fitness, offsets and soft memberships in 3 and 2 classes."""
    log, rng = enumerate_next_actions(network_type)[0], np.random.default_rng(0)
    values, node_counts = infer_latent_values(log), (len(log.users), len(log.items))
    structure = replace(
        values.structure,
        ratios=[rng.lognormal(size=(3, size)) for size in (3, 2)],
        class_shares=[rng.dirichlet(np.ones(size)) for size in (3, 2)],
    )
    values = replace(
        values,
        structure=structure,
        classes=values.classes._replace(
            logits=[rng.normal(0, 2, shape) for shape in zip(node_counts, (3, 2), strict=True)]
        ),
        class_maps=[np.eye(3), np.eye(2)],
        offsets=values.offsets._replace(means=[rng.normal(size=count) for count in node_counts]),
        fitness={
            choice: fitness._replace(
                posterior=np.eye(len(GRID))[rng.integers(12, 20, len(fitness.posterior))]
            )
            for choice, fitness in values.fitness.items()
        },
    )
    base = build_model(log, "extended")
    coordinates = base.get_coordinates() | dict(zip(LATENT_WEIGHTS, (0.7, 0.8, 0.6, 0.5), strict=True))
    options = {"effects": EFFECTS, "undirected": log.undirected, "latent": structure}
    return GrowthModel(coordinates, log.levels, base.rating_prior, name="latent", **options), values


def compute_reference_columns(log, values, u, target, level):
    """Return `actor_latent`, `target_latent` and `value_latent` of an action that follows `log`."""
    structure, node_type = values.structure, USERS if level == LINK else ITEMS
    memberships = [
        [*softmax(logits, axis=1), shares]
        for logits, shares in zip(values.classes.logits, structure.class_shares, strict=True)
    ]
    activity, fitness = (
        values.fitness[key].posterior @ GRID for key in ("actor", ("target", "item")[node_type])
    )
    chooser, candidate, _ = log.get_arcs() if level == LINK else log.get_ratings()
    closed = {*candidate[chooser == u], u if level == LINK else None}
    weights = {
        node: fitness[node]
        * (memberships[USERS][u] @ structure.ratios[node_type] @ memberships[node_type][node])
        for node in range(len(fitness))
        if node not in closed
    }
    value = 1.0
    if level != LINK:
        offset = sum([*means, 0][node] for means, node in zip(values.offsets.means, (u, target), strict=True))
        value = softmax(structure.offsets.logits + offset * structure.offsets.values)[level]
    return [*activity, 0][u] / activity.sum(), weights.get(target, 0) / (sum(weights.values()) or 1), value


@cache
def compute_next_probabilities(network_type):
    log, actions, counts = enumerate_next_actions(network_type)
    model, values = build_latent_model(network_type)
    table = torch.tensor([compute_reference_columns(log, values, *action) for action in actions])
    columns = dict(zip(("actor_latent", "target_latent", "value_latent"), table.T, strict=True))
    return model(replace(counts, columns=counts.columns | columns)).exp().detach().numpy()


def build_kernel_parameters(network_type):
    model, values = build_latent_model(network_type)
    params = model.get_kernel_parameters()
    return params._replace(
        latent=set_known_nodes(params.latent, values, enumerate_next_actions(network_type)[0])
    )


@pytest.mark.parametrize("network_type", NETWORK_TYPES)
def test_next_action_probabilities_sum_to_one(network_type):
    assert compute_next_probabilities(network_type).sum() == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("network_type", NETWORK_TYPES)
def test_columns_match_brute_force(network_type, monkeypatch):
    log, actions, _ = enumerate_next_actions(network_type)
    values = replace(build_latent_model(network_type)[1], action_count=0)  # Disables leave-one-out.
    values = replace(values, offsets=values.offsets._replace(leave_one_out_sums=np.empty(0)))
    monkeypatch.setattr(events, "CHUNK_ROWS", 16)
    for u, target, level in actions[::41]:
        extended = append_action(log, u, target, level)
        counts = values.add_columns(replay(extended), extended)
        actual = [counts[name].item() for name in ("actor_latent", "target_latent", "value_latent")]
        assert actual == pytest.approx(compute_reference_columns(log, values, u, target, level))
        if log.undirected and level == LINK and counts["has_flip"]:
            flipped = [counts.flip()[name].item() for name in ("actor_latent", "target_latent")]
            assert flipped == pytest.approx(compute_reference_columns(log, values, target, u, level)[:2])


@pytest.mark.parametrize("network_type", NETWORK_TYPES)
def test_sampled_actions_follow_the_likelihood(network_type):
    log, actions, _ = enumerate_next_actions(network_type)
    graph = draw_graph(
        build_kernel_parameters(network_type), log, DRAWS, np.random.default_rng(0), apply=False
    )
    drawn = Counter(map(tuple, np.c_[graph.actor, graph.target, graph.level][len(log) :].tolist()))
    observed = np.array([drawn[tuple(action)] for action in actions.tolist()])
    expected = DRAWS * compute_next_probabilities(network_type)
    cell = np.where(expected < 5, expected.argmax(), np.arange(len(expected)))
    assert chisquare(*(np.bincount(cell, x)[np.unique(cell)] for x in (observed, expected))).pvalue > 1e-3


@pytest.mark.parametrize("links", [True, False])
def test_forecasts_equal_conditional_likelihood(links):
    log, actions, _ = enumerate_next_actions("graded")
    table = pd.DataFrame(
        {"actor": actions[:, 0], "target": actions[:, 1], "p": compute_next_probabilities("graded")}
    )
    joint = table[(actions[:, 2] == LINK) == links].groupby(["actor", "target"])["p"].sum()
    expected, targets = joint / joint.groupby("actor").sum(), log.users if links else log.items
    forecast = Forecasts(build_kernel_parameters("graded"), log).predict_top_k(None, 100, links)
    pairs = zip(log.users.encode(forecast.iloc[:, 0]), targets.encode(forecast.iloc[:, 2]), strict=True)
    np.testing.assert_allclose(forecast["probability"], expected[list(pairs)], atol=1e-12)


@pytest.mark.parametrize("undirected", [False, True])
def test_sampler_and_likelihood_use_the_same_sign_contexts(undirected):
    log = build_action_log(random_network(0, 900, users=50, link_share=1.0, undirected=undirected))
    log = replace(log, sign=np.random.default_rng(0).choice(np.int8([-1, 1]), len(log)))
    graph, expected, actual = Graph.allocate(log), get_sign_contexts(log), []
    for now in range(len(log)):  # The helpers run as plain Python outside a kernel.
        actual.append(find_sign_context(graph, now))
        apply_action(graph, now)
    assert actual == expected.tolist()
    assert len(set(actual)) >= (6 if undirected else 24)
