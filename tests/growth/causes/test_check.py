from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import srn_torch as srn
from scripts.results.simulated_logs import DRIFTING_TASTES, Scenario, simulate, simulate_walkers
from srn_torch.growth import check_causes
from srn_torch.growth.causes.check import EFFECTS, check_effect
from srn_torch.growth.ordering import build_action_log

SMALL = Scenario(users=300, items=800, actions=12_000)


def check_all(network, share=0.0):
    log = build_action_log(network)
    return [check_effect(log, effect, np.full(len(log) - log.start, share)) for effect in EFFECTS]


@pytest.mark.parametrize(
    "scenario",
    [
        replace(SMALL, fashions=True, reciprocity=0.2),
        replace(SMALL, selection=0.4),
        replace(SMALL, selection=0.4, selected_rater="latest"),
        replace(SMALL, undirected=True, link_share=1, actions=5000, affinity=100),
    ],
)
def test_similarity_is_not_reported_as_cause(scenario):
    assert all(finding.verdict != "found" for finding in check_all(simulate(scenario).network))


def test_time_reversal_rejects_drifting_similarity():
    influence = check_all(simulate(replace(DRIFTING_TASTES, items=1000, undirected=True)).network)[0]
    transitivity = check_all(simulate_walkers())[1]
    for finding in (influence, transitivity):
        assert finding.z > 3
        assert finding.verdict == "inconclusive"
        assert finding.reversed_ratio == pytest.approx(finding.ratio, rel=0.15)


@pytest.mark.parametrize("changes", [{}, {"undirected": True}, {"periods": 20}, {"selection": 0.5}])
def test_planted_effects_are_found(changes):
    scenario = replace(SMALL, copying=0.2, closure=0.4, conformity=0.6, **changes)
    for finding in check_all(simulate(scenario).network):
        assert finding.verdict == "found"
        assert 1 < finding.low < finding.ratio < finding.high


def test_copying_items_and_copying_values_are_distinguished():
    for changes, expected in (({"copying": 0.4}, [True, False]), ({"conformity": 0.8}, [False, True])):
        influence, _, conformity = check_all(simulate(replace(SMALL, **changes)).network)
        assert [influence.verdict == "found", conformity.verdict == "found"] == expected


def test_corrected_ratio_finds_influence_under_selection():
    influence = check_all(simulate(Scenario(selection=0.4, copying=0.1)).network)[0]
    assert influence.verdict == "found"
    assert "corrected for selection" in influence.note


def test_mutual_links_cannot_rule_out_influence():
    influence = check_all(simulate(replace(SMALL, undirected=True)).network, share=1.0)[0]
    assert influence.verdict == "inconclusive"
    assert "mutual" in influence.note


def test_influence_within_a_period_is_not_ruled_out():
    scenario = replace(SMALL, actions=20_000, copying=0.15, copies_latest=True, periods=6)
    assert check_all(simulate(scenario).network, share=1.0)[0].verdict != "not found"


def test_expected_ratio_separates_similarity_from_causal_share():
    network = simulate(replace(SMALL, actions=20_000)).network
    model = srn.fit(network, task="growth")
    similar = check_causes(network, model).drop("conformity")
    assert (similar["model_share"] > 0.1).all()
    assert (similar["adjusted_share"] < 0.05).all()
    assert similar["verdict"].tolist() == ["not found", "not found"]
    causal = check_causes(model.sample(20_000), model).drop("conformity")
    assert causal["verdict"].tolist() == ["found", "found"]
    assert ((causal["ratio"] - 1) / (causal["expected_ratio"] - 1)).between(0.7, 1.2).all()


def test_missing_data_makes_effects_untestable(small_network):
    undated = check_all(srn.read_network(small_network.links.drop(columns="time"), small_network.ratings))
    assert {(finding.verdict, finding.note) for finding in undated} == {("untestable", "no link has a time")}
    likes = check_all(srn.read_network(small_network.links, small_network.ratings.assign(rating=1)))
    assert likes[2].note == "the ratings have only one value"
    chain = pd.DataFrame({"source": range(50), "target": range(1, 51), "time": range(50)})
    assert check_causes(srn.read_network(chain))["note"].tolist() == [
        "the log has no ratings",
        "too few users chose what a friend had chosen",
        "the log has no ratings",
    ]
