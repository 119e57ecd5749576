"""`TemporalSignModel`: no leakage from later rows, and updates that reproduce the reported metrics."""

import copy
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import srn_torch as srn
from srn_torch.bri import SignSettings, sign_splits, try_signs
from srn_torch.data import SplitSettings, split_links
from srn_torch.features.temporal.graph import QueryTimes, TemporalGraph
from srn_torch.models.signs.temporal.counts import compute_counts

DAY, START, QUICK = 86_400, 1_600_000_000, {"evidence_steps": 40}


def generate_market(links=1500, users=120, days=100, seed=0):
    """Each account may turn bad at a random time, and then gets negative links. Times are whole hours."""
    rng = np.random.default_rng(seed)
    time = np.sort(rng.integers(24 * days, size=links)) * 3600
    source, target = (rng.integers(users // 2 + time * users // (2 * days * DAY)) for _ in range(2))
    bad = rng.uniform(-days, 4 * days, users)[target] * DAY < time
    sign = np.where(rng.random(links) < np.where(bad, 0.85, 0.03), -1, 1)
    frame = pd.DataFrame({"source": source, "target": target, "weight": sign * rng.integers(1, 5, links)})
    return frame.assign(time=START + time)[source != target].drop_duplicates().reset_index(drop=True)


LOG = generate_market()
CUT = LOG["time"].iloc[1200]
EARLY, LATE = LOG[LOG["time"] < CUT], LOG[LOG["time"] >= CUT]
CREDIBLE_USERS = EARLY.groupby("target")["weight"].sum().nlargest(10).index.tolist()


@pytest.fixture(scope="module")
def fitted():
    return srn.fit(srn.read_network(EARLY), **QUICK)


@pytest.fixture
def model(fitted):
    return copy.deepcopy(fitted)


def get_plain_state(model):
    def convert(value):
        if isinstance(value, dict):
            return {key: convert(each) for key, each in value.items()}
        return value.tolist() if torch.is_tensor(value) else value

    return convert(model.to_state())


def test_counts_match_brute_force_search():
    log = generate_market(500, 14, days=5)  # With many ties and repeats.
    network = srn.read_network(log)
    graph, queries = TemporalGraph.from_network(network), log.iloc[::9]
    ends, time = (
        (network.users.encode(queries[end]) for end in ("source", "target")),
        queries["time"].to_numpy(float),
    )
    counts, recent = (
        compute_counts(graph, *ends, QueryTimes(time, time)).values,
        graph.time_scale.get_recent_window()[0],
    )
    for row, (source, target, _, now) in enumerate(queries.to_numpy()):
        past = log[log["time"] < now].sort_values(["time", "weight"])
        received = past[(past["target"] == target) & (past["weight"] < 0)]
        sign = {(u, v): np.sign(weight) for u, v, weight, _ in past.to_numpy()}
        trusted = [other for (user, other), value in sign.items() if user == source and value > 0]
        assert counts["target_in_negative"][row] == len(received)
        assert counts["target_in_recent_negative"][row] == (received["time"] >= now - recent).sum()
        assert counts["reverse_negative"][row] == (sign.get((target, source)) == -1)
        assert counts["triad_out_positive_in_negative"][row] == sum(
            sign.get((w, target)) == -1 for w in trusted
        )


def test_later_links_do_not_change_earlier_predictions(model):
    queries = LOG[LOG["time"] <= LATE["time"].iloc[150]]
    cutoff = queries["time"].max()  # The links of this very time are changed too.
    other = LATE.assign(
        weight=np.where(LATE["time"] < cutoff, LATE["weight"], -LATE["weight"]),
        source=np.where(LATE["time"] < cutoff, LATE["source"], LATE["source"] + 7),
    )
    one, two = copy.deepcopy(model).update(LATE), model.update(other)
    pd.testing.assert_frame_equal(one.predict_signs(queries), two.predict_signs(queries), check_exact=True)
    pd.testing.assert_frame_equal(one.risk(range(130), cutoff), two.risk(range(130), cutoff))
    assert not np.allclose(one.predict_signs(LATE)["score"], two.predict_signs(LATE)["score"])


def test_datetime_round_trip_does_not_leak_own_link(model):
    late = LATE.assign(time=LATE["time"] + np.random.default_rng(0).random(len(LATE)))
    dated = late.assign(time=pd.to_datetime(late["time"], unit="s", utc=True).dt.ceil("us"))
    model.update(late)
    np.testing.assert_allclose(
        model.predict_signs(dated)["score"], model.predict_signs(late)["score"], atol=1e-4
    )


def test_daily_updates_reproduce_reported_auc():
    (split,) = sign_splits(srn.read_network(LOG), SplitSettings(), seed=0)
    reported = try_signs([split], SignSettings(**QUICK)).metrics
    model, predictions = srn.fit(srn.read_network(LOG[LOG["time"] < split.cutoff]), **QUICK), []
    later = LOG[LOG["time"] >= split.cutoff]
    for _, day in later.groupby(later["time"] // DAY):
        predictions.append(model.predict_signs(day))
        model.update(links=day)
    predictions = pd.concat(predictions)
    assert srn.metrics.auc(later["weight"], predictions["score"]) == pytest.approx(reported["auc"], abs=1e-6)
    assert (predictions["sign"] > 0).equals(predictions["probability"] > 0.5)
    assert reported["auc"] == reported["auc_daily"] > 0.85
    assert reported["auc_never"] < reported["auc_daily"]
    assert reported["auc_conditional_risk_low"] > 0.7
    assert model.summary["validation/auc_risk_low"] > 0.6


def test_update_is_idempotent_and_order_independent(model, tmp_path):
    expected = copy.deepcopy(model).update(LATE)
    for part in np.array_split(np.random.default_rng(0).permutation(len(LATE)), 3):
        model.update(LATE.iloc[part]).predict_signs([(1, 2)])
    before = get_plain_state(model)
    assert get_plain_state(model.update(LOG)) == before
    model.save(tmp_path / "model.pt")
    pairs = list(product(range(0, 125, 9), repeat=2))
    for other in (model, srn.load(tmp_path / "model.pt")):
        pd.testing.assert_frame_equal(other.predict_signs(pairs), expected.predict_signs(pairs), atol=1e-5)


def test_in_order_update_reuses_aggregator(model):
    model.predict_signs([(1, 2)])
    aggregator = model.scorer.graph._aggregators["links"]
    model.update(LATE).predict_signs(EARLY.head())
    model.update(EARLY.tail()).predict_signs([(1, 2)])
    assert model.scorer.graph._aggregators["links"] is aggregator


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"links": LATE.drop(columns="time")}, "needs a time"),
        ({"links": LATE.assign(time=LATE["time"].where(LATE.index % 2 == 0))}, "needs a time"),
        ({"links": LATE.assign(time=5)}, "plain number"),
        (
            {"links": LATE, "ratings": pd.DataFrame({"user": [999], "item": 1, "rating": 3})},
            "without ratings",
        ),
    ],
)
def test_rejected_update_leaves_state_unchanged(model, tables, message):
    before = get_plain_state(model)
    with pytest.raises(srn.UserError, match=message):
        model.update(**tables)
    assert get_plain_state(model) == before


def test_negative_links_raise_risk_and_appear_in_reasons(model):
    def build_links(target, weight):
        return pd.DataFrame(
            {"source": CREDIBLE_USERS[:4], "target": target, "weight": weight, "time": CUT + np.arange(4)}
        )

    assert not model.predict_signs([(5, "scammer")])["known"].item()
    model.update(build_links("scammer", -4)).update(
        build_links("honest", 1)
    )  # Weights of 1 are signs, as in the fit.
    risk = model.risk(["scammer", "honest", "nobody"])
    assert risk["conditional_risk"][0] > 0.5 > risk["conditional_risk"][1]
    assert risk["risk"][0] > 2 * risk["risk"][1]
    assert risk["known"].tolist() == [True, True, False]
    status = model.status().set_index("user")["status"]
    assert status["scammer"] < 0 < status["honest"]
    scammer, honest = model.reasons([(5, "scammer"), (5, "honest")], k=20).to_dict("records")
    assert scammer["reason_1"].startswith("the target got 4 negative links in")
    assert scammer["size_1"] < 0
    assert "the target got 4 positive links in all" in honest.values()


def test_ratings_are_visible_only_after_their_time(small_network):
    model = srn.fit(small_network, steps=20, **QUICK)
    last = small_network.links["time"].max()
    new = pd.DataFrame({"user": np.repeat(["ann", "bob"], 8), "item": [*range(8)] * 2, "rating": 5})
    model.update(ratings=new.assign(time=last + DAY))
    answer = model.reasons({"source": "ann", "target": "bob", "time": [last + DAY, last + 2 * DAY]}, k=30)
    before, after = (" ".join(map(str, row)) for row in answer.to_numpy())
    assert "rated no item in common" in before
    assert "rated 8 items in common" in after
    assert not set(model.recommend(["ann"])["item"]) & set(range(8))


def test_fit_resumes_from_finished_heads(fitted):
    cache, trained = {}, []

    class CachingCallback(srn.Callback):
        def run_cached(self, name, compute):
            if name not in cache:
                trained.append(name)
                cache[name] = compute(self)
                if name == "head":
                    raise KeyboardInterrupt
            return cache[name]

    with pytest.raises(KeyboardInterrupt):
        srn.fit(srn.read_network(EARLY), callback=CachingCallback(), **QUICK)
    assert get_plain_state(
        srn.fit(srn.read_network(EARLY), callback=CachingCallback(), **QUICK)
    ) == get_plain_state(fitted)
    assert trained == [
        "head_validation",
        "head",
        "conditional_risk_validation",
        "conditional_risk",
        "risk_validation",
        "risk",
    ]


def test_time_split_keeps_repeated_links_and_ties():
    log = pd.DataFrame(
        {"source": 1, "target": [2, 2, 3, 2, 4], "sign": [1, -1, 1, 1, -1], "time": [1, 2, 3, 4, 4]}
    )
    split = split_links(srn.read_network(log), SplitSettings(), seed=0)
    assert (split.protocol, split.cutoff, split.test.time.tolist()) == ("time", 4, [4, 4])
    assert split.train.links["sign"].tolist() == [1, -1, 1]
    with pytest.raises(srn.UserError, match="needs a time for every link"):
        srn.fit(srn.read_network(log.drop(columns="time")), protocol="time")
    assert not srn.fit(srn.read_network(log), protocol="edge", steps=1).has_risk


def build_attack(links):
    """Time `links`, a list of (source, target, weight), just after the training data."""
    return pd.DataFrame(links, columns=["source", "target", "weight"]).assign(
        time=CUT + np.arange(len(links))
    )


def test_fake_accounts_do_not_change_scores():
    model = srn.fit(srn.read_network(EARLY), rater_probation=np.inf, **QUICK)
    signs = np.sign(EARLY["weight"]).groupby(EARLY["target"])
    ranked = signs.mean()[signs.size() >= 10].sort_values().index.tolist()
    scammer, honest, ring = ranked[0], ranked[-1], range(900, 905)
    attack = [(*pair, 4) for fake in range(800, 820) for pair in ((scammer, fake), (fake, scammer))]
    attack += [(fake, honest, -4) for fake in range(850, 853)]
    attack += [(*pair, 4) for pair in permutations(ring, 2)]
    users, time = [scammer, honest, ring[0]], CUT + 3600
    pairs = {"source": CREDIBLE_USERS[5], "target": users, "time": time}
    risk, probability = model.risk(users, time), model.predict_signs(pairs)["probability"]
    model.update(build_attack(attack))
    for column in ("risk", "conditional_risk"):
        np.testing.assert_allclose(model.risk(users, time)[column], risk[column], atol=1e-6)
    np.testing.assert_allclose(model.predict_signs(pairs)["probability"], probability, atol=0.02)
    for reasons in (model.explain_risk(users, time, k=30), model.reasons(pairs, k=30)):
        assert (reasons["discounted"] >= [20, 3, 4]).all()
        assert "(discounted for low rater credibility: 4 links that it got)" in " ".join(
            map(str, reasons.iloc[2])
        )

    unweighted = srn.fit(srn.read_network(EARLY), rater_probation=0, **QUICK)
    before = unweighted.risk(scammer, time)["conditional_risk"].item()
    assert (
        unweighted.update(build_attack(attack)).risk(scammer, time)["conditional_risk"].item() < before - 0.3
    )


@pytest.mark.parametrize(("rater_count", "expected"), [(20, 1), (10**6, 0)])
def test_probation_is_shortened_if_raters_are_never_rated(rater_count, expected):
    raters = 1000 + np.random.default_rng(0).integers(rater_count, size=len(EARLY))
    raters += 10**6 * (np.arange(len(EARLY)) > 300)  # None of these is in the first links.
    model = srn.fit(srn.read_network(EARLY.assign(source=raters)), evidence_steps=0)
    assert model.settings.rater_probation == expected


def test_risk_is_calibrated_and_low_for_dormant_accounts():
    # The bad accounts 0 to 9 are abandoned halfway, when the bad accounts 10 to 19 appear.
    rng = np.random.default_rng(0)
    day, (source, target) = np.sort(rng.uniform(0, 600, 2500)), rng.integers([[20], [10]], 150, (2, 2500))
    target = np.where((target < 20) & (day < 300), target - 10, target)
    sign = np.where(rng.random(2500) < np.where(target < 20, 0.9, 0.01), -1, 1)
    log = pd.DataFrame({"source": source, "target": target, "sign": sign, "time": START + day * DAY})
    model = srn.fit(srn.read_network(log), evidence_steps=100)
    risk = model.risk().set_index("user").sort_index()
    assert model.settings.risk_horizon == 30
    assert risk.loc[:9, "conditional_risk"].min() > 0.5
    assert risk.loc[:9, "risk"].max() < risk.loc[10:19, "risk"].min()
    rate = 2500 / 600 * 30 / 140  # Links that an account receives in 30 days.
    assert risk.loc[:19, "risk"].sum() == pytest.approx(10 * (1 - np.exp(-0.9 * rate)), rel=0.4)
    assert risk.loc[20:, "risk"].mean() == pytest.approx(1 - np.exp(-0.01 * rate), abs=0.01)

    reasons = model.explain_risk([10, 20], k=2)
    logits = reasons[["size_1", "size_2", "rest"]].sum(axis=1)
    np.testing.assert_allclose(expit(logits), risk.loc[[10, 20], "risk"], rtol=1e-4)
    assert reasons["reason_1"][0].startswith("the account got")
    assert reasons["size_1"][0] > 0


def test_risk_horizon_fits_the_log(fitted):
    assert fitted.settings.risk_horizon == pytest.approx(np.ptp(EARLY["time"]) / DAY / 3)
    steps = srn.read_network(EARLY.assign(time=(EARLY["time"] - START) // DAY * 2))
    assert srn.fit(steps, evidence_steps=0).settings.risk_horizon == pytest.approx(
        np.ptp(steps.coded_links.time) / 3
    )
    assert srn.fit(steps, risk_horizon=8, evidence_steps=0).scorer.risk_horizon == 8
    with pytest.raises(srn.UserError, match="risk_horizon is 60, but"):
        srn.fit(srn.read_network(EARLY), risk_horizon=60)


def test_batching_and_removal_give_the_model_of_the_remaining_rows(model):
    user, (source, target) = "spammer", LATE.iloc[7][["source", "target"]]
    removed = LATE.iloc[::5].assign(source=user)
    is_kept = (LOG["source"] != source) | (LOG["target"] != target)
    expected = copy.deepcopy(model).remove(links=[(source, target)]).update(LOG[is_kept])
    for _, week in pd.concat([LATE, removed]).groupby(lambda index: index // 60):
        model.update(week).risk(1)
    model.remove(users=[user], links=[(source, target)])
    users = LOG["target"].unique()
    pd.testing.assert_frame_equal(model.risk(users), expected.risk(users), check_exact=True)
    pd.testing.assert_frame_equal(model.predict_signs(LOG), expected.predict_signs(LOG), check_exact=True)


def test_order_of_simultaneous_links_does_not_depend_on_batching(model):
    # User 1 gets more neighbours at one time than a query visits, and their histories differ.
    users = np.arange(1000, 1100)
    history = pd.DataFrame(
        {"source": users, "target": users % 7 + 2, "weight": np.where(users < 1050, -1, 1), "time": CUT}
    )
    ties = pd.DataFrame({"source": 1, "target": users, "weight": -1, "time": CUT + 1})
    expected = copy.deepcopy(model).update(pd.concat([history, ties]))
    model.update(history[50:]).update(ties[::2]).update(history).update(ties)
    pairs = [(1, 2), (3, 1)]
    pd.testing.assert_frame_equal(model.predict_signs(pairs), expected.predict_signs(pairs), check_exact=True)


def test_update_leaves_the_previous_graph_unchanged(model):
    graph, pairs = model.scorer.graph, [(1, 2), (3, 4)]
    scorer, before = copy.copy(model.scorer), model.predict_signs(pairs)["score"]
    model.update(LATE).predict_signs(pairs)
    assert len(graph.links) == len(EARLY)
    np.testing.assert_allclose(
        sum(scorer(*model.users.encode(np.ravel(pairs)).reshape(2, 2).T, {}).values()), before
    )
    # A second update of the same graph must not overwrite the rows of the first.
    graph.add_rows(srn.read_network(LOG.assign(weight=1, time=LOG["time"] + 200 * DAY)))
    assert np.array_equal(model.scorer.graph.links.events.time, LOG["time"])


def test_evaluate_matches_predict_signs(model):
    expected = srn.metrics.auc(LATE["weight"], model.predict_signs(LATE)["score"])
    assert model.evaluate(links=LATE)["auc"] == pytest.approx(expected)


def test_warm_start_initialises_the_final_heads(fitted):
    model = srn.fit(srn.read_network(LOG), warm_start=fitted, evidence_steps=0)
    for name in ("head", "next_link_head", "risk_head"):
        torch.testing.assert_close(getattr(model.scorer, name).inner, getattr(fitted.scorer, name).inner)


def test_planted_columns_are_used_and_named_in_reasons():
    rng = np.random.default_rng(0)
    log = LOG.assign(amount=rng.lognormal(size=len(LOG)), noise=rng.random(len(LOG)))
    users = pd.DataFrame({"user": range(120), "country": rng.choice(["a", "b", "c"], 120)})
    is_bad = (log["amount"] > 3) | (users["country"][log["target"]] == "a").to_numpy()
    log["weight"] = np.where(is_bad, -1, 1)
    network = srn.read_network(log, link_features=["amount", "noise"], user_attributes=users)
    evaluation = try_signs(sign_splits(network, SplitSettings(), seed=0), SignSettings(evidence_steps=100))
    assert evaluation.metrics["auc_never"] > 0.98
    model, good_user = evaluation.model, users.query("country != 'a'")["user"].iloc[0]
    pairs = {"source": 1, "target": good_user, "amount": [0.5, 50]}
    assert model.predict_signs(pairs)["sign"].tolist() == [1, -1]
    assert model.reasons(pairs)["reason_1"][1] == "the link's amount is 50"
    assert {"link_features", "attributes"} <= set(model.explain(pairs))
    features = model.compute_features(pairs)
    assert not features.filter(like="noise").shape[1]
    np.testing.assert_allclose(
        model.scorer.head.compute_logits(features.to_numpy(copy=True)),
        model.predict_signs(pairs)["score"],
        atol=1e-4,
    )


def test_noise_columns_leave_the_model_unchanged(fitted):
    rng = np.random.default_rng(0)
    log = EARLY.assign(amount=rng.random(len(EARLY)), kind=rng.choice(["a", "b"], len(EARLY)))
    users = pd.DataFrame({"user": fitted.users.ids, "age": rng.integers(80, size=len(fitted.users))})
    model = srn.fit(srn.read_network(log, link_features=["amount", "kind"], user_attributes=users), **QUICK)
    pd.testing.assert_frame_equal(model.predict_signs(LATE), fitted.predict_signs(LATE))
