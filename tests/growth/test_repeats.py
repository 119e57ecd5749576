from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

from srn_torch import GrowthModel, UserError, read_network
from srn_torch.growth import EXTENDED, GrowthSettings, check_causes, fit_growth, replay, study_growth
from srn_torch.growth.actions import LINK
from srn_torch.growth.forecasting.baselines import compute_baseline_ranks
from srn_torch.growth.forecasting.driver import compute_held_out_ranks
from srn_torch.growth.likelihood.effects import AGES, REPEAT_EFFECTS
from srn_torch.growth.ordering import build_action_log
from srn_torch.growth.sampling.driver import draw_graph
from tests.growth.support import PARAMETERS, assign_ratios, random_network, replay_next_actions

EFFECTS = (*EXTENDED, *REPEAT_EFFECTS)
OPTIONS = {"directed": {}, "undirected": {"undirected": True}, "attributes": {"attributes": True}}


def build_repeat_model(log, **changes):
    votes = {
        name: value
        for index, effect in enumerate(EFFECTS)
        for name, value in zip(effect.parameters, (0.1 + 0.01 * index, 2.0, -1.2), strict=True)
    }
    parameters = PARAMETERS | votes | assign_ratios(log.attributes) | changes
    prior = dict.fromkeys(log.levels, 1 / len(log.levels))
    return GrowthModel.from_parameters(
        parameters, prior, effects=EFFECTS, attributes=log.attributes, undirected=log.undirected
    )


@cache
def enumerate_next_links(network_type):
    """Return a log with repeats, a model of links alone, and each next link's oriented probability."""
    user_count = 15 if network_type == "attributes" else 8  # A category needs five users.
    network = random_network(0, 5 * user_count, user_count, link_share=0.8, **OPTIONS[network_type])
    log = build_action_log(network, keep_repeats=True)
    assert log.is_repeat.sum() > 3
    model, users = build_repeat_model(log, phi=1.0, a1=1e-11), len(log.users)
    pairs = [(u, v) for u in range(users) for v in range(users + 1) if u != v]
    counts = replay_next_actions(log, [(u, v, LINK) for u, v in pairs], EFFECTS)
    probability = model(counts).exp().detach().numpy()
    return log, model, pd.Series(probability, pd.MultiIndex.from_tuples(pairs))


@pytest.mark.parametrize("network_type", OPTIONS)
def test_likelihood_sampler_and_forecasts_agree(network_type):
    log, model, probability = enumerate_next_links(network_type)
    assert probability.sum() == pytest.approx(1, abs=1e-9)
    assert (probability > 0).all()

    graph = draw_graph(model.get_kernel_parameters(log), log, 50_000, np.random.default_rng(0), apply=False)
    drawn = Counter(zip(graph.actor[len(log) :].tolist(), graph.target[len(log) :].tolist(), strict=True))
    assert chisquare([drawn[pair] for pair in probability.index], 50_000 * probability).pvalue > 1e-3

    forecasts = model.forecast_links(log, k=100)
    pairs = pd.MultiIndex.from_arrays([log.users.encode(forecasts[end]) for end in ("source", "target")])
    assert len(pairs) == len(log.users) * (len(log.users) - 1)
    conditional = probability / probability.groupby(level=0).transform("sum")
    np.testing.assert_allclose(forecasts["probability"], conditional[pairs])


def test_repeat_probability_matches_its_votes():
    links = pd.DataFrame([("a", "b"), ("c", "a"), ("a", "c"), ("b", "a")], columns=["source", "target"])
    network = read_network(links.assign(time=range(4)))
    model = build_repeat_model(build_action_log(network))
    values = model.values()

    def weigh(name, age):
        strength, scale, decay = (values[f"{name}_{part}"] for part in ("strength", "scale", "decay"))
        return strength * (1 + (AGES[np.searchsorted([1, 2, 4], age)] - 1) / scale) ** decay

    for_b = weigh("inertia", 4) + weigh("exchange", 1) + weigh("reply", 1) + weigh("recent_contact", 1)
    for_b += weigh("conversation", 1)
    for_c = weigh("inertia", 2) + weigh("exchange", 3) + weigh("recent_contact", 2)
    forecasts = model.forecast_links(network, ["a"])
    assert forecasts["probability"].tolist() == pytest.approx(np.array([for_b, for_c]) / (1 + for_b + for_c))


def test_conversation_needs_an_earlier_link_by_the_actor():
    links = pd.DataFrame({"source": list("bababa"), "target": list("ababab"), "time": range(6)})
    counts = replay(replace(build_action_log(read_network(links), keep_repeats=True), start=0), EFFECTS)
    assert counts["reply_chosen"].any(1).tolist() == [False, True, True, True, True, True]
    assert counts["conversation_chosen"].any(1).tolist() == [False, False, True, True, True, True]


def test_only_extended_keeps_repeats_and_only_at_distinct_times():
    links = pd.DataFrame({"source": list("aaabc"), "target": list("bbbca"), "time": [1, 1, 2, 3, 4]})
    network = read_network(links)
    for options, expected in (({}, 4), ({"keep_repeats": False}, 3), ({"name": "full"}, 3)):
        model = fit_growth(network, GrowthSettings(**{"name": "extended", "max_steps": 2} | options))
        model = GrowthModel.from_state(model.to_state())
        assert len(model.log_prob(network)) == expected
        assert model.keep_repeats == (expected == 4)
    with pytest.raises(UserError, match="keep_repeats"):
        fit_growth(network, GrowthSettings(keep_repeats=False), effects=REPEAT_EFFECTS)


def test_repeats_in_the_held_out_part_alone_have_a_finite_likelihood():
    links = pd.DataFrame({"source": [*range(40), 0], "target": [*range(1, 41), 1], "time": range(41)})
    study = study_growth(read_network(links), GrowthSettings("extended"), test=0.1, errors=False)
    assert np.isfinite(study.comparison.loc["extended", "test_log_likelihood_per_action"])


def test_fit_to_a_sample_reproduces_its_repeats_and_beats_latest_contact():
    truth = build_repeat_model(enumerate_next_links("directed")[0], phi=1.0)
    network = truth.sample(4000, seed=0)
    study = study_growth(network, GrowthSettings("extended", max_steps=25), test=0.25, errors=False)
    (sample,) = study.model.sample_logs(1, 4000)
    assert sample.is_repeat.mean() == pytest.approx(study.log.is_repeat.mean(), abs=0.05)
    assert check_causes(network, study.model).loc["transitivity", "verdict"] != "untestable"

    ranks = compute_held_out_ranks(study.model.get_kernel_parameters(study.test), study.test)
    baseline = compute_baseline_ranks(study.train, study.test)["latest_contact"]
    assert ranks["action"].equals(baseline["action"])
    assert (1 / (ranks["higher"] + 1)).mean() > (1 / (baseline["higher"] + baseline["tied"])).mean()

    actions = list(zip(study.log.actor.tolist(), study.log.target.tolist(), strict=True))
    for row in baseline[::25].itertuples():
        u, v = actions[row.action]
        contacts = [*dict.fromkeys(sum(pair) - u for pair in actions[row.action - 1 :: -1] if u in pair)]
        assert row.higher == (contacts.index(v) if v in contacts else len(contacts))
