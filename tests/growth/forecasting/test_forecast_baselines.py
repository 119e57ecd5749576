import math
from collections import Counter, defaultdict

import networkx as nx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from srn_torch.growth.forecasting.baselines import ADAMIC_ADAR, ANSWER, Baseline, compute_baseline_ranks
from srn_torch.metrics import compute_rank_metrics
from tests.growth import reference
from tests.growth.small_logs import log_of, random_actions

BASELINES = [
    Baseline(half_life=math.inf),
    Baseline(half_life=7.3),
    Baseline(ADAMIC_ADAR),
    Baseline(ANSWER),
    Baseline(ANSWER, 7.3),
]


def compute_reference_rank(past, action, baseline, undirected):
    """(higher, tied), or None if the target is new."""
    u, target = action[:2]
    state = reference.State(past, undirected=undirected)
    candidates = (state.get_link_pools(u) if len(action) == 2 else state.get_item_pools(u, []))["popular"]
    if target not in candidates:
        return None
    votes, own = Counter(), defaultdict(float)
    for position, earlier in enumerate(past):
        for receiver in earlier[0 if undirected and len(earlier) == 2 else 1 : 2]:
            votes[receiver] += 2 ** (position / baseline.half_life) if baseline.half_life else 0
        if baseline.rule == ANSWER and earlier[1:] == (u,):
            own[earlier[0]] = position + 1
    if baseline.rule == ADAMIC_ADAR:
        graph = nx.Graph([earlier for earlier in past if len(earlier) == 2])
        graph.add_nodes_from([u, *state.arrival])
        if len(action) == 2:
            own |= {v: index for _, v, index in nx.adamic_adar_index(graph, [(u, v) for v in candidates])}
        for friend in graph[u]:
            for item in state.rated[friend]:
                own[item] += 1 / math.log(1 + len(state.rated[friend]))
    keys = {v: (round(own[v], 9), votes[v]) for v in candidates}
    return sum(key > keys[target] for key in keys.values()), list(keys.values()).count(keys[target])


@given(st.integers(0, 1000), st.sampled_from(BASELINES), st.booleans(), st.booleans())
def test_baseline_ranks_match_brute_force(seed, baseline, links, undirected):
    if baseline.rule == ANSWER:
        links, undirected = True, False
    actions = random_actions(120, users=18, items=15, undirected=undirected, seed=seed)
    ranked = {
        position: compute_reference_rank(actions[:position], action, baseline, undirected)
        for position, action in enumerate(actions)
        if position >= 10 and (len(action) == 2) == links
    }
    ranks = baseline.compute_ranks(log_of(actions, 10, undirected), links)
    expected = [[position, *rank] for position, rank in ranked.items() if rank]
    assert ranks[["action", "higher", "tied"]].to_numpy().tolist() == expected


def test_ties_count_as_if_in_random_order():
    ranks = pd.DataFrame({"higher": [0, 1, 30], "tied": [1, 4, 1]})
    mrr = (1 + (1 / 2 + 1 / 3 + 1 / 4 + 1 / 5) / 4 + 1 / 31) / 3
    assert compute_rank_metrics(ranks, k=2) == pytest.approx({"mrr": mrr, "recall@2": (1 + 1 / 4) / 3})


def test_half_lives_are_chosen_without_the_held_out_actions():
    actions = random_actions(400, users=30, items=30)
    burst = [(f"newcomer {k}", k // 20) for k in range(200)]
    train = log_of(actions)
    short, long = (
        compute_baseline_ranks(train, log_of(actions + burst[:n], len(actions))) for n in (40, 200)
    )
    assert len(short) == 5
    for name, ranks in short.items():
        pd.testing.assert_frame_equal(ranks, long[name].head(40))


def test_bursty_log_selects_short_half_life():
    bursts = [(f"newcomer {k}", k // 20) for k in range(400)]
    ranks = compute_baseline_ranks(*log_of(bursts).split(0.2))
    assert (
        compute_rank_metrics(ranks["recent_popularity"])["mrr"]
        > 0.7
        > 0.2
        > compute_rank_metrics(ranks["popularity"])["mrr"]
    )
