import logging
import re
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

from srn_torch import Callback, UserError, read_network
from srn_torch.growth.ordering import build_action_log
from srn_torch.growth.sampling import progress
from srn_torch.growth.sampling.driver import draw_graph
from srn_torch.growth.settings import VARIANTS
from srn_torch.growth.waiting import DAY, WaitingTimes
from tests.growth.support import NETWORK_TYPES, build_model, enumerate_next_actions, random_network

DRAWS = 200_000
STEEP = {
    "a3": 0.99 * 30**4,
    "b3": -29,
    "c3": -4,
    "a5": 0.99 * 9**3,
    "b5": -8,
    "c5": -3,
    "eps1": 5,
    "eps6": 1e-6,
}


CASES = [*((name, {}) for name in (*VARIANTS, "extended")), ("full", STEEP), ("full", {"c3": 0, "c5": 0})]
# A new actor's choice depends on its sampled categories, so these cases have no new actors.
EXTREME_RATIOS = {"same_club": 300, "closing_same_age": 200, "rated_by_same_age": 1e3, "sought_age[8]": 0.01}
ATTRIBUTE_CASES = [("full", {}), ("extended", {}), ("full", EXTREME_RATIOS)]


@pytest.mark.parametrize(
    ("network_type", "name", "changes"),
    [
        *(
            (network_type, *case)
            for network_type in NETWORK_TYPES
            if network_type != "attributes"
            for case in CASES
        ),
        *(("attributes", name, changes | {"a1": 1e-11}) for name, changes in ATTRIBUTE_CASES),
    ],
)
def test_next_actions_follow_the_likelihood(network_type, name, changes):
    log, actions, counts = enumerate_next_actions(network_type)
    model = build_model(log, name, **changes)
    graph = draw_graph(model.get_kernel_parameters(), log, DRAWS, np.random.default_rng(0), apply=False)
    code = np.array([10_000, 100, 1])
    drawn = Counter((np.c_[graph.actor, graph.target, graph.level][len(log) :] @ code).tolist())
    observed = np.array([drawn[action] for action in (actions @ code).tolist()])
    assert observed.sum() == DRAWS

    expected = DRAWS * model(counts).exp().detach().numpy()
    cell = np.where(expected < 5, expected.argmax(), np.arange(len(expected)))
    observed, expected = (np.bincount(cell, values)[np.unique(cell)] for values in (observed, expected))
    assert chisquare(observed, expected).pvalue > 2e-4  # 40 such tests, so about 1% for them all.


@pytest.mark.parametrize("name", ["full", "extended"])
@pytest.mark.parametrize("network_type", ["graded", "binary", "undirected"])
def test_a_sample_is_a_valid_network(network_type, name):
    model = build_model(build_action_log(random_network(0, **NETWORK_TYPES[network_type])), name)
    network = model.sample(3000, seed=1)
    assert network.undirected == model.undirected
    log = build_action_log(network)
    assert log.time.tolist() == list(range(1, 3001))
    assert model.log_prob(log).isfinite().all()


def test_sample_depends_only_on_seed_and_index():
    model = build_model(build_action_log(random_network(0)))
    first, second, _ = (log.to_frame() for log in model.sample_logs(3, 500, seed=7))
    pd.testing.assert_frame_equal(build_action_log(model.sample(300, seed=7)).to_frame(), first[:300])
    assert not first.equals(second)
    assert not first.equals(next(model.sample_logs(1, 500, seed=8)).to_frame())


def test_continuation_has_only_new_actions_and_unused_ids():
    network = random_network(0)
    model, links, ratings = build_model(build_action_log(network)), network.links, network.ratings
    for _ in range(2):  # The second time it continues its own sample, with the same seed.
        known = build_action_log(network)
        more = model.sample(400, network=network)
        assert len(more.links) + len(more.ratings) == 400
        assert min(more.links["time"].min(), more.ratings["time"].min()) > known.time[-1]
        links, ratings = (
            pd.concat(tables).astype(dict.fromkeys(tables[0].columns[:2], str))
            for tables in ([links, more.links], [ratings, more.ratings])
        )
        network = read_network(links, ratings)
        (drawn,) = model.sample_logs(1, 400, initial=known)
        together = build_action_log(network)
        assert len(together.users) > len(known.users)
        assert np.array_equal(together.actor, drawn.actor)
        assert np.array_equal(together.target, drawn.target)


def test_progress_counts_the_actions_of_all_samples():
    reports = []

    class Recorder(Callback):
        def progress(self, done, total):
            reports.append((done, total))

    list(build_model(build_action_log(random_network(0))).sample_logs(3, 500, callback=Recorder()))
    assert reports == sorted(reports)
    assert reports[-1] == (1500, 1500)


def test_long_sample_logs_time_estimate_and_cancels_on_interrupt(monkeypatch, caplog):
    def sample_forever(_, tracker):
        tracker.checkpoints, tracker.total = [(1 + step, float(step**2)) for step in range(5)], 101
        while not tracker.cancelled:
            time.sleep(0.01)

    class Interrupter(Callback):
        def progress(self, done, total):
            if caplog.text:
                raise KeyboardInterrupt

    monkeypatch.setattr(progress, "MIN_REPORTED_SECONDS", 0)
    with caplog.at_level(logging.INFO), pytest.raises(KeyboardInterrupt):
        list(progress.run_samples(sample_forever, 1, Interrupter()))
    assert re.search("roughly (10,000|9,99.) more seconds", caplog.text)  # 100 steps at quadratic cost.


def test_sample_by_days_covers_the_duration():
    model = build_model(build_action_log(random_network(0)))
    model.waiting = WaitingTimes.fit(
        1.6e9 + np.random.default_rng(0).exponential(3600, 2000).cumsum().round(), "seconds"
    )
    log = build_action_log(model.sample(days=90))
    assert log.time_unit == "seconds"
    assert 85 * DAY < log.time[-1] - model.waiting.origin <= 90 * DAY
    assert len(log) == pytest.approx(90 * 24, rel=0.2)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({}, "either"),
        ({"actions": 5, "days": 5}, "either"),
        ({"actions": 0}, "at least 1"),
        ({"actions": 10**12}, "GB"),
    ],
)
def test_invalid_sample_sizes_raise(request_, message):
    with pytest.raises(UserError, match=message):
        build_model(build_action_log(random_network(0))).sample(**request_)
