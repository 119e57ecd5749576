import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import srn_torch as srn
from srn_torch.data import settle
from srn_torch.data.targets import LikeRule
from srn_torch.evaluation.recommend.baselines import rank_with_baselines
from srn_torch.evaluation.recommend.estimates import ACTIVITY_GROUPS, Comparison, assign_activity_groups
from srn_torch.evaluation.recommend.exposure import compute_exposure
from srn_torch.features.homophily import detect_homophily
from srn_torch.models.recommend.splits import split_for_test
from srn_torch.report.recommend import ablations, accuracy


@given(st.integers(2, 30), st.integers(1, 25), st.integers(1, 12))
def test_baselines_match_a_dense_count(users, items, k):
    network = settle(srn.synthetic_network(users, items=items, ratings=4 * users, seed=items))
    ratings, links, shape = (
        network.coded_ratings,
        network.coded_links,
        (len(network.users), len(network.items)),
    )
    likes, friends = np.zeros(shape), np.zeros((shape[0], shape[0]))
    likes[ratings.user, ratings.item], friends[links.source, links.target] = (
        ratings.value >= 4,
        links.sign > 0,
    )
    lists = rank_with_baselines(network, LikeRule(4, 3), np.arange(shape[0]), k)
    for name, votes in (("most popular", 0 * likes), ("what friends like", friends @ likes)):
        scores = 1000 * votes + likes.sum(0)
        scores[ratings.user, ratings.item] = -1
        best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
        expected = np.where(np.take_along_axis(scores, best, 1) < 0, -1, best)
        assert lists.get(name, lists["most popular"])[:, : shape[1]].tolist() == expected.tolist()


def test_decayed_popularity_prefers_recent_items():
    rows = [(n, "old", n) for n in range(60)] + [(n, "new", n) for n in range(60, 100)]
    network = settle(srn.read_network(ratings=pd.DataFrame(rows, columns=["user", "item", "time"])))
    lists = rank_with_baselines(network, LikeRule(), np.array([0, 99]), k=1)
    assert network.items.decode(lists["popular lately"][:, 0]).tolist() == ["new", "old"]


def test_dated_ratings_are_split_by_time_by_default(small_network):
    train, test, protocol, *_ = split_for_test(small_network, 0.2, 0, None)
    assert protocol == "time"
    assert max(train.coded_ratings.time.max(), train.coded_links.time.max()) < test.time.min()
    train, test, *_ = split_for_test(small_network, 0.2, 0, "random")
    assert train.coded_ratings.time.max() > test.time.min()


def test_cold_users_keep_their_links_and_at_most_three_ratings(small_network):
    train, test, *_ = split_for_test(small_network, 0.5, 0, "newcomers")
    assert len(train.coded_ratings) + len(test) == len(small_network.coded_ratings)
    assert len(train.coded_links) == len(small_network.coded_links)
    groups = np.bincount(assign_activity_groups(train, np.unique(test.user)), minlength=4)
    assert groups[3] == 0
    assert min(groups[1], groups[2]) > 15


def test_homophily_is_not_detected_for_permuted_user_ids():
    network = settle(srn.synthetic_network())
    links, permutation = network.coded_links, np.random.default_rng(0).permutation(len(network.users))
    renumbered = replace(links, source=permutation[links.source], target=permutation[links.target])
    assert detect_homophily(network) is True
    assert detect_homophily(replace(network, coded_links=renumbered)) is False
    assert detect_homophily(replace(network, coded_links=links.take(slice(5)))) is None


def test_exposure_matches_its_definition():
    network = srn.read_network(ratings=pd.DataFrame({"user": [1, 2, 1, 1, 1], "item": [0, 0, 1, 2, 3]}))
    catalog, counts = np.ones(4, bool), np.array([3, 1, 0, 0])
    gini = abs(counts[:, None] - counts).mean() / (2 * counts.mean())
    exposure = compute_exposure(np.array([[0, 1], [0, -1], [0, -1]]), network, catalog)
    assert exposure == pytest.approx({"coverage": 0.5, "gini": gini, "popular_fraction": 0.75})


def test_interval_has_nominal_coverage_for_errors_clustered_by_user():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        counts = rng.integers(1, 30, 80)
        scores = Comparison({"model": {"rmse": counts * rng.gamma(4, 1 / 4, 80)}}, counts, np.zeros(80))
        low, high = scores.compute_interval("model")
        covered += low < 1 < high
    assert 0.9 < covered / 300 < 0.99


def build_comparison(metric, groups, **group_means):
    """Each model has a mean for each activity group, plus independent noise."""
    rng, group_indices = (
        np.random.default_rng(0),
        np.repeat([ACTIVITY_GROUPS.index(name) for name in groups], list(groups.values())),
    )
    names = {"unlinked": ablations.WITHOUT_LINKS}
    totals = {
        names.get(name, name): {
            metric: np.repeat(means, list(groups.values()))
            + rng.permutation(np.resize([-0.01, 0.01], len(group_indices)))
        }
        for name, means in group_means.items()
    }
    return Comparison(
        totals,
        np.ones(len(group_indices)),
        group_indices,
        tuple(name for name in group_means if name not in ("model", "unlinked")),
    )


def join_text(section):
    return " ".join(block for block in section.blocks if isinstance(block, str))


@pytest.mark.parametrize(
    ("metric", "mean", "expected"),
    [
        ("ndcg@10", 0.6, "% better than the best baseline (high, 0.50"),
        ("ndcg@10", 0.4, "% worse than the best baseline (high, 0.50"),
        ("ndcg@10", 0.5, "does not differ significantly from the best baseline (high"),
        ("rmse", 0.16, "% better than the best baseline (low, 0.50"),
        ("rmse", 0.36, "% worse than the best baseline (low, 0.50"),
    ],
)
def test_result_is_compared_with_the_best_baseline(metric, mean, expected):
    assert expected in accuracy.describe_result(
        build_comparison(metric, {"more ratings": 400}, model=[mean], low=[0.25], high=[0.5])
    )


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        (0.1, r"For users with links only, nDCG@10 is [\d.]+% better with the links than without."),
        (0.3, r"For users with links only, nDCG@10 is 3[\d.]+% better with the links than with 'baseline'.*"),
        (0.5, "The links make no significant difference."),
    ],
)
def test_links_get_no_credit_for_what_a_baseline_reaches_without_them(baseline, expected):
    groups = {"links only": 100, "more ratings": 4000}
    scores = build_comparison(
        "ndcg@10", groups, model=[0.4, 0.3], unlinked=[0.2, 0.3], baseline=[baseline, 0.2]
    )
    assert re.fullmatch(expected, join_text(ablations.build_links_section(scores, 50, homophily=True)))
    unrelated = join_text(ablations.build_links_section(scores, 50, homophily=False))
    assert ablations.NO_HOMOPHILY in unrelated
    assert "better" not in unrelated


def test_report_names_groups_with_a_significant_gain_or_loss():
    groups = {"links only": 100, "1 to 3 ratings": 4, "more ratings": 4000}
    scores = build_comparison(
        "ndcg@10", groups, model=[0.4, 0.9, 0.3], unlinked=[0.2, 0.1, 0.3], baseline=[0.5, 0.1, 0.2]
    )
    activity = accuracy.build_activity_section(scores)
    assert activity.blocks[0].rows["model"].isna().tolist() == [False, True, False]
    assert re.fullmatch(
        r"For users with links only, the model is [\d.]+% worse than 'baseline'.", join_text(activity)
    )
