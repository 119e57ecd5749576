"""`bri_evidence` for rankings: sparse products, candidates, reasons and the learned head."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import srn_torch as srn
from srn_torch.data import Ratings
from srn_torch.data.history import merge_ratings
from srn_torch.data.sparse import CSR
from srn_torch.data.targets import LikeRule
from srn_torch.features.ranking.graph import InteractionGraph
from srn_torch.features.ranking.kernels import apply_arcsinh
from srn_torch.features.ranking.products import aggregate_terms, multiply_sampled, multiply_top_k
from srn_torch.models.recommend.evidence.fallback import fit_fallback
from srn_torch.models.recommend.evidence.head import FALLBACK_FEATURES, RankingHead, TrainingLists
from srn_torch.models.recommend.evidence.reasons import ITEM_REASONS, Explainer
from srn_torch.models.recommend.ranker import RankOptions
from srn_torch.nn.evidence import EvidenceHead

GROUPS, GROUP_USERS, GROUP_ITEMS = 10, 40, 20


def to_csr(dense):
    rows, columns = dense.nonzero()
    return CSR.from_coo(rows, columns, dense[rows, columns], len(dense))


@pytest.mark.parametrize("seed", range(5))
def test_sparse_products_match_dense_products(seed):
    rng = np.random.default_rng(seed)
    # Small integers, so that sums cancel and tie.
    queries, matrix = (
        rng.integers(-1, 3, shape) * (rng.random(shape) < 0.4) for shape in [(9, 12), (12, 30)]
    )
    mask, scales = rng.random((9, 30)) < 0.3, rng.integers(0, 3, 30).astype(np.float32)
    product = (queries @ matrix * scales * ~mask).clip(0)
    best, maxima = multiply_top_k(to_csr(queries), to_csr(matrix), scales, to_csr(mask), 4 + seed)
    for row, values in enumerate(np.split(best.data, best.indptr[1:-1])):
        assert sorted(values) == sorted(product[row][product[row] > 0])[-4 - seed :]
    assert np.array_equal(product[best.row_indices, best.indices], best.data)
    assert np.array_equal(maxima, product.max(1))

    vectors, table = torch.from_numpy(rng.random((9, 3, 5))), torch.from_numpy(rng.random((30, 5)))
    for dtype in (torch.float32, torch.float64):
        dots = multiply_sampled(vectors.to(dtype), table.to(dtype), to_csr(mask))
        assert np.allclose(dots, (vectors @ table.T).numpy().swapaxes(0, 1)[:, mask])

    left = to_csr(queries)
    statistics = aggregate_terms([left, left.with_data(-left.data)], to_csr(matrix), 30, to_csr(mask), 1.0)
    for weights, actual in zip((queries, -queries), statistics, strict=True):
        expected = [(weights > 0) * 1 @ (matrix > 1), weights @ matrix, weights**3 @ matrix**3]
        assert np.array_equal(actual, [table[mask] for table in expected])


@pytest.mark.parametrize("spread", [0.0, 1e-6, 1e-3, 10.0])
def test_top_k_separates_values_at_every_precision(spread):
    values = np.exp(spread * np.random.default_rng(0).normal(size=(4, 500))).astype(np.float32)
    top, _ = multiply_top_k(
        CSR.one_hot(np.arange(4)), to_csr(values), np.ones(500, np.float32), CSR.empty(4), 37
    )
    assert np.array_equal(np.sort(top.data.reshape(4, 37)), np.sort(values)[:, -37:])
    assert np.array_equal(values[top.row_indices, top.indices], top.data)


@pytest.mark.parametrize("takes_cube_root", [False, True])
def test_arcsinh_kernel_matches_numpy(takes_cube_root):
    values = np.outer([-1, 0, 1], np.logspace(-20, 12, 500)).ravel().astype(np.float32)
    expected = np.arcsinh(3.0 * (np.cbrt(values) if takes_cube_root else values))
    apply_arcsinh(values, np.float32(3), takes_cube_root)
    np.testing.assert_allclose(values, expected, rtol=1e-6, atol=5e-7)
    assert not values[500:1000].any()


def build_tables():
    """Each group of users likes its own items, and links within the group."""
    rng, users = np.random.default_rng(0), range(GROUPS * GROUP_USERS)
    likes = [
        (u, u // GROUP_USERS * GROUP_ITEMS + i)
        for u in users
        for i in rng.choice(GROUP_ITEMS, 6, replace=False)
    ]
    links = [
        (u, u // GROUP_USERS * GROUP_USERS + v)
        for u in users
        for v in rng.choice(GROUP_USERS, 4, replace=False)
    ]
    return pd.DataFrame(links, columns=["source", "target"]), pd.DataFrame(likes, columns=["user", "item"])


@pytest.fixture(scope="module")
def model():
    links, likes = build_tables()
    return srn.fit(srn.read_network(links=links, ratings=likes), task="ranking")


def test_recommend_returns_friends_items_for_anonymous_user(model):
    likes, friends = build_tables()[1], [3 * GROUP_USERS, 3 * GROUP_USERS + 1, 3 * GROUP_USERS + 2]
    lists = model.recommend(friends=friends, k=5)
    assert (lists["item"] // GROUP_ITEMS == 3).all()
    counts = (
        lists["item"].map(likes[likes["user"].isin(friends)]["item"].value_counts()).fillna(0).astype(int)
    )
    assert counts.any()
    for count, reason in zip(counts, lists["reason"], strict=True):
        expected = {0: "with similar friends", 1: "1 friend likes it"}.get(count, f"{count} friends like it")
        assert expected in reason


def test_scores_do_not_depend_on_other_candidates(model):
    ranker = model.ranker
    query = ranker.build_query(np.arange(-1, GROUPS * GROUP_USERS))
    top = ranker.rank(query, 3, RankOptions())
    positions = np.arange(len(top.items)).repeat(3)
    assert ranker.score(query, positions, top.items.ravel()) == pytest.approx(top.scores.ravel(), abs=1e-4)
    alone = ranker.rank(
        ranker.build_query(np.array([7])), 1, RankOptions(np.arange(len(model.items)) == top.items[8, 2])
    )
    assert alone.scores[0, 0] == pytest.approx(top.scores[8, 2], abs=1e-4)


def test_every_pair_can_be_scored_at_once(model):
    query, items = model.ranker.build_query(np.arange(7)), len(model.items)
    scores = model.ranker.score(query, *np.divmod(np.arange(7 * items), items)).reshape(7, items)
    top = model.ranker.rank(query, 50, RankOptions())
    assert np.take_along_axis(scores, top.items, 1) == pytest.approx(top.scores, abs=1e-4)


def test_a_long_list_holds_every_unrated_item_once(model):
    top = model.ranker.rank(model.ranker.build_query(np.array([0])), 10_000, RankOptions())
    listed = top.items[top.items >= 0]
    assert sorted([*listed, *model.ranker.graph.likes.take_rows(np.array([0])).indices]) == [
        *range(len(model.items))
    ]


def test_shuffled_links_do_not_change_the_lists():
    links, likes = build_tables()
    links = links.assign(target=np.random.default_rng(1).permutation(links["target"]))
    network = srn.read_network(links=links, ratings=likes)
    lists = srn.fit(network, task="ranking").recommend(k=3)
    assert (lists["item"] // GROUP_ITEMS == lists["user"] // GROUP_USERS).mean() > 0.99
    unlinked = replace(network, coded_links=network.coded_links.take(slice(0)))
    pd.testing.assert_frame_equal(lists, srn.fit(unlinked, task="ranking").recommend(k=3))


def test_cold_user_gets_recently_popular_items():
    rng = np.random.default_rng(0)
    time = np.sort(rng.random(4000))
    # Popularity drifts towards higher item ids, and the oldest item has the most likes.
    item = np.where((time < 0.3) & (rng.random(4000) < 0.3), 0, 1 + 30 * time + 10 * rng.random(4000)).astype(
        int
    )
    likes = pd.DataFrame({"user": rng.integers(500, size=4000), "item": item, "time": time})
    assert likes["item"].mode()[0] == 0
    lists = srn.fit(srn.read_network(ratings=likes), task="ranking").recommend(["stranger"], k=3)
    assert (lists["item"] > 28).all()
    assert (lists["reason"] == "popular lately").all()


def test_updated_graph_equals_graph_of_all_rows():
    links, likes = build_tables()
    likes, links = likes.assign(time=np.random.default_rng(2).random(len(likes))), links.assign(sign=1)
    late_likes, late_links = likes[likes["user"] % 9 == 0], links[links["source"] % 9 == 0].assign(sign=-1)
    network = srn.read_network(links, likes.drop(late_likes.index), sign_values={1: 1, -1: -1})
    model = srn.fit(network, "ranking", dimensions=4, steps=0, evidence_steps=0).update(
        late_links, late_likes
    )
    graph = model.graph
    expected = InteractionGraph(model.history, LikeRule(), uses_times=True)
    assert graph.likes.nnz == len(likes)
    assert not graph.friends.count_entries(late_links["source"].to_numpy()).any()
    items = late_likes["item"].unique()
    assert all(
        map(np.array_equal, graph.similar_items.take_rows(items), expected.similar_items.take_rows(items))
    )


@pytest.mark.parametrize(("time", "expected"), [(1.0, 5.0), (2.0, 1.0), (np.nan, 1.0)])
def test_update_replaces_rating_unless_it_is_older(time, expected):
    pair = np.zeros(1, np.int32), np.zeros(1, np.int32)
    old, new = (
        Ratings(*pair, np.array([5.0]), np.array([2.0])),
        Ratings(*pair, np.array([1.0]), np.array([time])),
    )
    assert merge_ratings(old, new).value.tolist() == [expected]


def test_reasons_format_their_counts():
    features = np.array([np.arcsinh([1, 3, 0]), np.log1p([5, 5, 1200])])
    texts = Explainer(ITEM_REASONS, ["friends_count", "popularity"]).explain(
        features, lambda values: values.sum(0)
    )
    assert texts.tolist() == ["1 friend likes it", "3 friends like it", "1,200 users like it"]


def test_cold_user_gets_most_liked_items_under_nearly_uniform_popularity(model):
    counts = build_tables()[1]["item"].value_counts()
    assert counts[model.recommend(["stranger"], k=5)["item"]].tolist() == counts.head(5).tolist()


@pytest.mark.parametrize("is_head_informative", [False, True])
def test_fallback_moves_to_the_rule_only_if_the_head_is_worse(is_head_informative):
    rng, names = np.random.default_rng(0), [*FALLBACK_FEATURES, "is_cold_user", "taste"]
    features = rng.normal(size=(400, 40, len(names))).astype(np.float32) * (np.array(names) != "is_cold_user")
    cause = names.index("taste" if is_head_informative else "popularity_medium")
    targets = np.eye(40, dtype=np.float32)[(2 * features[..., cause] + rng.gumbel(size=(400, 40))).argmax(1)]
    lists = TrainingLists(features, np.ones((400, 40), bool), targets, np.tile(np.arange(40), (400, 1)))
    mlp = EvidenceHead(1, 1)
    mlp.linear.data += 2
    weights = fit_fallback(
        lists, names, np.zeros(len(names), np.float32), lambda _: RankingHead(["taste"], mlp), 0
    )[0]
    if is_head_informative:
        assert weights.tolist() == [1, 0, 0, 0, 0, 0]
    else:
        assert weights[0] < 0.1 < 1 < weights[cause + 1]


@pytest.mark.parametrize("seed", [4, 10])
def test_item_newer_than_all_training_items_is_recommended(seed):
    rng = np.random.default_rng(seed)
    user = rng.integers(300, size=3000)
    item = user % 6 * 30 + (30 * rng.random(3000) ** (1 + seed % 3)).astype(int)
    likes = pd.DataFrame({"user": user, "item": item, "time": np.sort(rng.random(3000))})
    model = srn.fit(srn.read_network(ratings=likes), "ranking")
    model.update(ratings=pd.DataFrame({"user": 6 * np.arange(25), "item": 999, "time": 1.001}))
    assert (model.recommend(6 * np.arange(25, 50))["item"] == 999).sum() > 20
