"""Static sign features against a reference implementation, and their independence of the pair's own link."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from srn_torch.data import Links, settle
from srn_torch.data.sparse import CSR
from srn_torch.data.vocabulary import UNKNOWN
from srn_torch.features.signs import links as link_features
from srn_torch.features.signs.intersection import dot_rows, sum_intersections
from srn_torch.features.signs.links import GRAPH_FEATURES, SignedGraph
from srn_torch.features.signs.ratings import RATING_FEATURES, RatingMatrix
from srn_torch.models.signs.evidence.scorer import iter_features

USERS = 9
SIGN_NAMES = {-1: "negative", 0: "unsigned", 1: "positive"}
seeds = st.integers(0, 10_000)


def generate_links(seed):
    rng = np.random.default_rng(seed)
    source, target = np.nonzero((rng.random((USERS, USERS)) < 0.45) & ~np.eye(USERS, dtype=bool))
    return Links(source.astype(np.int32), target.astype(np.int32), rng.integers(-1, 2, len(source), np.int8))


def compute_features(links, source, target, mask_reverse=False):
    batches = iter_features(
        SignedGraph.from_links(links, USERS, mask_reverse), None, np.array(source), np.array(target), {}
    )
    return np.hstack([np.array(list(batch.values())) for batch in batches])


@given(seeds)
def test_counts_match_reference(seed):
    links = generate_links(seed)
    sign = dict(zip(zip(links.source, links.target, strict=True), links.sign, strict=True))

    def list_arcs(user, other):
        both = {"out": (user, other), "in": (other, user)}
        return [f"{direction}_{SIGN_NAMES[sign[arc]]}" for direction, arc in both.items() if arc in sign]

    source, target = np.nonzero(~np.eye(USERS, dtype=bool))
    counts = SignedGraph.from_links(links, USERS, False).compute_counts(source, target)
    for index, (u, v) in enumerate(zip(source, target, strict=True)):
        expected = dict.fromkeys(counts, 0)
        for third in set(range(USERS)) - {u, v}:
            first_arcs, second_arcs = list_arcs(u, third), list_arcs(v, third)
            names = [f"triad_{first}_{second}" for first in first_arcs for second in second_arcs]
            for end, actual in (("source", first_arcs), ("target", second_arcs)):
                names += [f"{end}_{name}" for name in [*actual, *["neighbours", "mutual"][: len(actual)]]]
            for name in names + ["common_neighbours"] * bool(first_arcs and second_arcs):
                expected[name] += 1
        reverse_sign = sign.get((v, u))
        expected.update(
            reverse=reverse_sign is not None,
            reverse_negative=reverse_sign == -1,
            reverse_positive=reverse_sign == 1,
        )
        assert {name: count[index] for name, count in counts.items()} == expected


@given(seeds, st.booleans())
def test_features_do_not_depend_on_the_queried_link(seed, mask_reverse):
    links = generate_links(seed)
    u, v = links.source[seed % len(links)], links.target[seed % len(links)]
    is_queried = (links.source == u) & (links.target == v)
    if mask_reverse:
        is_queried |= (links.source == v) & (links.target == u)
    absent = compute_features(links.take(~is_queried), [u], [v], mask_reverse)
    for sign in SIGN_NAMES:
        changed = replace(links, sign=np.where(is_queried, sign, links.sign).astype(np.int8))
        np.testing.assert_allclose(compute_features(changed, [u], [v], mask_reverse), absent, atol=1e-12)


def test_unknown_user_has_features_of_isolated_user():
    links = generate_links(0)
    links = links.take((links.source != 4) & (links.target != 4))
    np.testing.assert_array_equal(
        compute_features(links, [UNKNOWN, 1, UNKNOWN], [2, UNKNOWN, UNKNOWN]),
        compute_features(links, [4, 1, 4], [2, 4, 4]),
    )


def test_features_do_not_depend_on_batch_size(monkeypatch):
    links = generate_links(1)
    expected = compute_features(links, links.source, links.target)
    monkeypatch.setattr(link_features, "_BATCH_SIZE", 7)
    np.testing.assert_array_equal(compute_features(links, links.source, links.target), expected)


def test_intersection_with_hub_costs_the_shorter_row():
    # Walking the hub's row for each pair would take 10^10 steps.
    leaves = np.arange(1, 100_001)
    rows, columns = np.append(0 * leaves, leaves), np.append(leaves, leaves)
    matrix = CSR.from_coo(rows, columns, 0 * rows, len(leaves) + 1, np.uint8)
    for pairs in ((0 * leaves, leaves), (leaves, 0 * leaves)):
        assert (sum_intersections(matrix, *pairs, np.ones((2, 1, 1))) == 1).all()


def test_dot_rows_matches_dense_product():
    matrix = scipy.sparse.random_array((30, 8), density=0.2, format="csr", rng=0)
    first, second = np.random.default_rng(0).integers(30, size=(2, 200))
    expected = (matrix @ matrix.T).toarray()[first, second]
    np.testing.assert_allclose(dot_rows(matrix, first, second), expected, atol=1e-6)


def test_correlation_matches_equation_1(small_network):
    network = settle(small_network)
    links, ratings = network.coded_links.take(slice(100)), network.coded_ratings
    scaled = np.full((len(network.users), len(network.items)), np.nan)
    scaled[ratings.user, ratings.item] = (ratings.value - 3) / 2
    actual = RatingMatrix.from_network(network, "range").compute_correlation(links.source, links.target)
    for value, u, v in zip(actual, links.source, links.target, strict=True):
        x, y = scaled[[u, v]][:, ~np.isnan(scaled[u] + scaled[v])]
        norm = np.sqrt((x @ x) * (y @ y))
        expected = x @ y / norm if norm else 0 if len(x) else np.nan
        assert value == pytest.approx(expected, abs=1e-6, nan_ok=True)


def test_feature_name_tables_are_complete(small_network):
    network, pair = settle(small_network), (np.array([0]), np.array([1]))
    graph = SignedGraph.from_links(network.coded_links, len(network.users), False)
    assert sorted(graph.compute_features(*pair)) == sorted(GRAPH_FEATURES)
    assert sorted(RatingMatrix.from_network(network, "range").compute_features(*pair)) == sorted(
        RATING_FEATURES
    )
