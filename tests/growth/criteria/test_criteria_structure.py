from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from srn_torch.growth.criteria import structure
from tests.growth.small_logs import log_of, random_actions


def test_degrees_of_a_small_case():
    log = log_of([("a", "b"), ("a", "c"), ("b", "x", 5), ("c", "x", 1), ("b", "y", 2), ("c", "a")])
    assert {name: values.tolist() for name, values in structure.count_degrees(log).items()} == {
        "out_degree": [2, 1],
        "ratings_per_user": [2, 1],
        "ratings_per_item": [2, 1],
    }


def test_exponent_matches_scipy_zipf():
    values = stats.zipf.rvs(2.3, size=5000, random_state=0)
    grid = np.arange(2.1, 2.5, 0.001)
    best = grid[stats.zipf.logpmf(values[:, None], grid).sum(axis=0).argmax()]
    assert structure.fit_power_law_exponent(values) == pytest.approx(best, abs=0.001)


def test_cutoff_excludes_non_power_law_head():
    values = stats.zipf.rvs(2.0, size=50_000, random_state=0)
    values = np.r_[values[values >= 5], np.repeat([1, 2, 3, 4], 1000)]
    cutoff = structure.select_power_law_cutoff(values)
    assert 5 <= cutoff <= 10
    assert structure.fit_power_law_exponent(values, cutoff) == pytest.approx(2.0, abs=0.05)


@pytest.mark.parametrize("values", [[], [3], [3, 3]])
def test_equal_degrees_have_no_exponent(values):
    values = np.array(values, int)
    assert np.isnan(structure.fit_power_law_exponent(values, 3))
    assert structure.select_power_law_cutoff(values) == 1


def test_effective_diameter_of_a_path():
    # Of 10 pairs, 4 are 1 apart, 3 are 2, 2 are 3: nine tenths are within 3.
    assert structure.estimate_effective_diameter(log_of([(0, 1), (2, 1), (2, 3), (3, 4)])) == pytest.approx(3)


def test_effective_diameter_agrees_with_networkx():
    links = random_actions(260, users=200, items=0)
    lengths = [d for _, row in nx.all_pairs_shortest_path_length(nx.Graph(links)) for d in row.values() if d]
    within = np.bincount(lengths).cumsum() / len(lengths)
    above = np.searchsorted(within, 0.9)
    expected = above - (within[above] - 0.9) / (within[above] - within[above - 1])
    assert structure.estimate_effective_diameter(log_of(links)) == pytest.approx(expected)
    assert structure.estimate_effective_diameter(log_of(links), sources=100) == pytest.approx(
        expected, rel=0.05
    )


@given(st.integers(0, 1000), st.integers(5, 60), st.booleans())
def test_link_distances_agree_with_networkx(seed, users, undirected):
    actions = random_actions(250, users, items=5, undirected=undirected, seed=seed)
    graph = nx.empty_graph(users, nx.Graph if undirected else nx.DiGraph)
    expected = []
    for position, action in enumerate(actions):
        if len(action) == 2:
            if position >= 10:
                expected.append(nx.single_source_shortest_path_length(graph, action[0], 7).get(action[1], 7))
            graph.add_edge(*action)
    assert structure.compute_link_distances(log_of(actions, 10, undirected)).tolist() == expected


def test_distances_are_capped():
    chain = [(k, k + 1) for k in range(9)]
    assert structure.compute_link_distances(log_of([*chain, (0, 9), (1, 7)], start=9)).tolist() == [7, 6]


def test_reciprocity_matches_networkx():
    links = random_actions(300, users=25, items=0)
    assert structure.compute_reciprocity(log_of(links)) == pytest.approx(nx.reciprocity(nx.DiGraph(links)))
    assert structure.compute_reciprocity(log_of([(0, 1), (0, 2), (1, 0), (1, 2)], start=2)) == 0.5
    assert np.isnan(structure.compute_reciprocity(log_of([(0, 1)], undirected=True)))


def test_assortativity_matches_networkx_on_known_categories():
    actions = random_actions(200, users=25, items=0)
    log, categories = log_of(actions), np.random.default_rng(0).integers(-1, 3, size=25)
    graph = nx.DiGraph(
        [link for link in zip(log.actor, log.target, strict=True) if min(categories[list(link)]) >= 0]
    )
    nx.set_node_attributes(graph, dict(enumerate(categories)), "kind")
    inside = np.mean([categories[u] == categories[v] for u, v in graph.edges])
    expected = inside, nx.attribute_assortativity_coefficient(graph, "kind")
    assert structure.compute_assortativity(
        replace(log, user_categories=categories[:, None]), 0
    ) == pytest.approx(expected)
