from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from scripts.results.simulated_logs import Scenario, simulate
from srn_torch import read_network
from srn_torch.growth.criteria import benchmarks


def make_links(rng, users=40, count=3000):
    source, target = rng.integers(users, size=(2, count))
    sign = rng.choice([1, -1], count, p=[0.8, 0.2])
    return pd.DataFrame({"source": source, "target": target, "sign": sign, "time": range(count)})


def test_personalised_recommenders_lead_only_where_users_have_tastes():
    structured, noise = (
        benchmarks.evaluate_recommenders(simulate(Scenario(200, 400, 8000, affinity=affinity)).network)
        for affinity in (100, 1)
    )
    assert min(structured["recall_friends"], structured["recall_user_knn"]) > 2 * structured["recall_popular"]
    assert max(noise["recall_friends"], noise["recall_user_knn"]) < 1.05 * noise["recall_popular"]


def test_recall_is_at_chance_for_uniform_ratings():
    user, item = np.random.default_rng(0).integers([[400], [500]], size=(2, 8000))
    recalls = benchmarks.evaluate_recommenders(
        read_network(ratings=pd.DataFrame({"user": user, "item": item}))
    )
    assert recalls == pytest.approx({"recall_popular": 20 / 484, "recall_user_knn": 20 / 484}, abs=0.015)


@pytest.mark.parametrize("offset_std", [0.0, 1.0])
def test_offsets_recover_the_noise_level(offset_std):
    rng = np.random.default_rng(0)
    user, item = rng.integers(200, size=(2, 20_000))
    offsets = rng.normal(0, offset_std, (2, 200))
    value = offsets[0, user] + offsets[1, item] + rng.normal(size=20_000)
    network = read_network(ratings=pd.DataFrame({"user": user, "item": item, "rating": value}))
    metrics = benchmarks.evaluate_offsets(network)
    assert metrics["rmse_offsets"] == pytest.approx(1, abs=0.05)
    assert metrics["rmse_gain"] == pytest.approx(np.sqrt(1 + offsets.var(1).sum()) - 1, abs=0.06)


def test_triad_census_matches_brute_force():
    links = make_links(np.random.default_rng(0), users=15, count=120).query("source != target")
    signs = links.groupby([links[["source", "target"]].min(axis=1), links[["source", "target"]].max(axis=1)])
    pairs, expected = signs["sign"].min().to_dict(), np.zeros(4)
    for triple in combinations(range(15), 3):
        if all(pair in pairs for pair in combinations(triple, 2)):
            expected[sum(pairs[pair] < 0 for pair in combinations(triple, 2))] += 1
    assert benchmarks.count_signed_triads(read_network(links).coded_links, 15).tolist() == expected.tolist()


@pytest.mark.parametrize("undirected", [False, True])
def test_sign_rules_are_at_chance_for_random_signs(undirected):
    links = make_links(np.random.default_rng(0), users=150, count=10_000)
    metrics = benchmarks.evaluate_signs(read_network(links, undirected=undirected))
    aucs = [value for name, value in metrics.items() if name.startswith("auc")]
    assert aucs == pytest.approx([0.5] * (3 - undirected), abs=0.05)


def test_reputation_finds_distrusted_targets():
    links = make_links(np.random.default_rng(0))
    metrics = benchmarks.evaluate_signs(read_network(links.assign(sign=np.where(links["target"] < 8, -1, 1))))
    assert metrics["auc_reputation"] == 1
    assert metrics["negative_fraction"] == pytest.approx(0.2, abs=0.03)
