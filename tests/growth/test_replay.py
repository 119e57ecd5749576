import logging
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from srn_torch import read_network
from srn_torch.growth import replay
from srn_torch.growth.counting import driver as replay_driver
from srn_torch.growth.counting import hubs, popular
from srn_torch.growth.kernels.histories import Histories
from srn_torch.growth.likelihood.counts import POOLS
from srn_torch.growth.likelihood.effects import AGE_LIMITS, BIT_FIELDS
from srn_torch.growth.ordering import build_action_log
from tests.growth import reference
from tests.growth.support import EFFECTS, NETWORK_TYPES, random_network, to_action_tuples

REFERENCE_NAMES = {
    **{name: name for name in ("users", "items", "actions", "new_actor", "new_target")},
    **{f"{pool}_{part}": f"{pool}_{part}" for pool in POOLS for part in ("weight", "total", "size")},
    **{f"{pool}_agree": f"{pool}_same_value" for pool in POOLS},
    "actor_weight": "actor_actions",
}


def unpack_by_age(counts, column):
    fields = counts[column].numpy()[:, BIT_FIELDS.byte] >> BIT_FIELDS.shift & BIT_FIELDS.mask
    return (fields << BIT_FIELDS.low_bit) @ np.eye(len(AGE_LIMITS), dtype=int)[BIT_FIELDS.bucket]


@pytest.mark.parametrize(
    "options", [*NETWORK_TYPES.values(), {"values": (0.1, 0.3, 0.7)}], ids=[*NETWORK_TYPES, "tenths"]
)
@settings(max_examples=6)
@given(seed=st.integers(0, 999), start=st.sampled_from([0, 120]))
def test_counts_agree_with_the_reference(options, seed, start):
    log = replace(build_action_log(random_network(seed, 420, users=30, items=12, **options)), start=start)
    expected = pd.DataFrame(
        reference.replay(to_action_tuples(log), len(log.levels) == 1, log.undirected, start)
    )
    expected = expected.reindex(columns=list(REFERENCE_NAMES.values())).astype(float).fillna(0)
    counts = replay(log)
    for name, reference_name in REFERENCE_NAMES.items():
        np.testing.assert_allclose(counts[name].double(), expected[reference_name], atol=1e-9, err_msg=name)


@pytest.mark.parametrize("network_type", ["graded", "undirected", "links only"])
def test_votes_match_brute_force(network_type):
    log = replace(build_action_log(random_network(2, **NETWORK_TYPES[network_type])), start=5)
    actions, counts = to_action_tuples(log), replay(log, EFFECTS)
    for now in range(log.start, len(log)):
        state, (u, chosen_node, *rating) = (
            reference.State(actions[:now], undirected=log.undirected),
            actions[now],
        )
        for effect in EFFECTS:
            if effect.choice == ("target" if rating else "item"):
                continue
            closed = {"actor": (), "target": state.out[u] | {u}, "item": state.rated[u]}[effect.choice]
            cast = []
            for then, (actor, target, *value) in enumerate(actions[:now]):
                categories = {"action", "rating"} if value else {"action", "link"}
                categories |= {"unanswered link"} if not value and actor not in state.out[target] else set()
                owner = actor if effect.seen_by.startswith("actor") else target
                seen = owner in state.out[u] if effect.seen_by.endswith("followers") else owner == u
                if effect.after in categories and (seen or effect.seen_by == "everyone"):
                    cast.append((now - then, actor if effect.votes_for == "actor" else target))
            votes, later = np.zeros((2, len(AGE_LIMITS))), Counter()
            for age, candidate in reversed(cast):
                if candidate not in closed and later[candidate] >= effect.echoes:
                    chosen = candidate == (u if effect.choice == "actor" else chosen_node)
                    votes[:, np.searchsorted(AGE_LIMITS, age)] += chosen, 1
                later[candidate] += 1
            actual = [
                unpack_by_age(counts, f"{effect.name}_{part}")[now - log.start].tolist()
                for part in ("chosen", "open")
            ]
            assert actual == votes.tolist(), effect.name


@pytest.mark.parametrize("network_type", ["graded", "binary", "undirected"])
def test_hub_shortcuts_preserve_counts(network_type, monkeypatch):
    network = random_network(1, 9000, users=300, items=400, link_share=0.5, **NETWORK_TYPES[network_type])
    links, ratings = network.links, network.ratings
    links.loc[::4, "source"], ratings.loc[::5, "item"], ratings.loc[1::30, "item"] = 0, 0, 1
    log = replace(build_action_log(read_network(links, ratings, undirected=network.undirected)), start=200)
    monkeypatch.setattr(popular, "SCAN_COST", np.inf)
    expected = replay(log)
    monkeypatch.setattr(popular, "SCAN_COST", 0.2)
    monkeypatch.setattr(hubs, "MIN_RATERS", 50)
    assert (hubs.Hubs.from_histories(Histories(log)).skipped >= 0).any()
    torch.testing.assert_close(replay(log).columns, expected.columns)
    last = np.flatnonzero(log.actor[log.start :] == np.bincount(log.actor).argmax())[-1]  # Over 128 cursors.
    *earlier, action = to_action_tuples(log)[: log.start + last + 1]
    state = reference.State(earlier, network_type == "binary", log.undirected)
    assert expected["social_total"][last] == state.counts(action)["social_total"]


@pytest.mark.parametrize("network_type", ["graded", "binary"])
@pytest.mark.parametrize(("items", "link_share"), [(1500, 0.4), (40, 0.1)])  # Few and many co-raters.
def test_hub_shortcuts_preserve_counts_of_light_users(network_type, items, link_share, monkeypatch):
    network = random_network(2, 6000, 1500, items=items, link_share=link_share, **NETWORK_TYPES[network_type])
    ratings = network.ratings
    ratings.loc[::3, "item"] = 0
    log = build_action_log(read_network(network.links, ratings))
    expected = replay(log)
    monkeypatch.setattr(hubs, "MIN_RATERS", 300)
    assert (hubs.Hubs.from_histories(Histories(log)).skipped >= 0).sum() >= 300
    torch.testing.assert_close(replay(log).columns, expected.columns)


def test_votes_expire():
    length = AGE_LIMITS[-1] + 50
    chain = pd.DataFrame({"source": range(length), "target": range(1, length + 1), "time": range(length)})
    counts = replay(replace(build_action_log(read_network(chain)), start=length - 1), EFFECTS)
    assert unpack_by_age(counts, "active_actor_open").sum() == AGE_LIMITS[-1]


@pytest.mark.parametrize("age", [AGE_LIMITS[-1], AGE_LIMITS[-1] + 1])
def test_the_oldest_vote_for_a_closed_candidate_is_not_open(age):
    users = [0, *range(1, age), 0]
    rated = pd.DataFrame({"user": users, "item": range(age + 1), "time": range(age + 1)})
    counts = replay(replace(build_action_log(read_network(ratings=rated)), start=age), EFFECTS)
    assert unpack_by_age(counts, "recent_item_open").sum() == min(age - 1, AGE_LIMITS[-1])


def test_counts_are_independent_of_thread_count():
    log = build_action_log(random_network(0, 2000, users=80, items=40))
    alone = replay(log)
    torch.set_num_threads(3)
    try:
        together = replay(log)
    finally:
        torch.set_num_threads(1)
    assert all(torch.equal(alone[name], together[name]) for name in alone.columns)


def test_long_replay_logs_time_estimate(monkeypatch, caplog):
    def interrupt(*_):
        raise KeyboardInterrupt

    everyone = pd.DataFrame(
        {"user": np.arange(200_000) // 2, "item": ["a", "b"] * 100_000, "time": range(200_000)}
    )
    monkeypatch.setattr(replay_driver, "sweep", interrupt)
    with caplog.at_level(logging.INFO), pytest.raises(KeyboardInterrupt):
        replay(build_action_log(read_network(ratings=everyone)))
    assert "200,000 actions will take roughly" in caplog.text
