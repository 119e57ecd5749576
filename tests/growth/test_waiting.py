from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from srn_torch.errors import UserError
from srn_torch.growth.waiting import DAY, WaitingTimes

BURSTY = WaitingTimes(
    time_unit="seconds",
    origin=1.6e9,
    min_gap=0,
    mean=600.0,
    span=30.0,
    persistence=0.8,
    weights=[0.5, 0.5],
    scales=[0.02, 1.98],
)
DAILY = WaitingTimes(
    time_unit="seconds", origin=20_000 * DAY, tick=DAY, is_counts=True, mean=50.0, shape=10.0
)


def make_rng(seed=0):
    return np.random.default_rng(seed)


def test_fit_reproduces_bursty_gap_distribution():
    times = BURSTY.sample(20_000, make_rng())
    model = WaitingTimes.fit(times, "seconds")
    assert (model.tick, model.is_counts) == (1, False)
    assert model.log_likelihood(times) > BURSTY.log_likelihood(times) - 30
    assert model.gain(times) > 0.5
    assert stats.ks_2samp(np.diff(times), np.diff(model.sample(20_000, make_rng(1)))).statistic < 0.03


def test_daily_counts_keep_daily_resolution():
    model = WaitingTimes.fit(DAILY.sample_days(600, make_rng()), "seconds")
    assert (model.tick, model.is_counts) == (DAY, True)
    assert (model.mean, model.shape) == pytest.approx((50, 10), rel=0.2)
    times = model.sample_days(90, make_rng(1))
    assert (times % DAY == 0).all()
    assert len(np.unique(times)) == 90
    assert len(times) == pytest.approx(90 * 50, rel=0.15)


def test_unequal_months_are_inferred_as_ticks():
    months = pd.date_range("2020-01-01", periods=24, freq="MS").as_unit("s").astype("int64")
    model = WaitingTimes.fit(np.repeat(months.to_numpy(np.float64), 100), "seconds")
    assert (model.is_counts, model.mean) == (True, 100)
    assert 30 <= model.tick / DAY <= 31


@pytest.mark.parametrize("model", [replace(BURSTY, mean=3.0), replace(DAILY, mean=1.5, persistence=0.5)])
def test_next_time_probabilities_sum_to_one(model):
    history = model.sample(12, make_rng())
    before = model.log_likelihood(history)
    after = [model.log_likelihood(np.r_[history, history[-1] + gap * model.tick]) for gap in range(200)]
    assert np.exp(np.array(after) - before).sum() == pytest.approx(1, abs=1e-9)


def test_sample_continues_recent_rate():
    model = replace(BURSTY, persistence=0.99, span=300.0)
    busy, quiet = np.arange(2000) * 60.0, np.arange(2000) * 6000.0
    after_busy = model.sample_days(1, make_rng(), busy)
    assert busy[-1] <= after_busy[0] <= after_busy[-1] <= busy[-1] + DAY
    assert len(after_busy) > 10 * len(model.sample_days(1, make_rng(), quiet))


def test_without_waiting_times_actions_are_numbered_and_days_are_refused():
    assert WaitingTimes().sample(3, make_rng()).tolist() == [1, 2, 3]
    assert WaitingTimes().sample(2, make_rng(), np.array([4.0, 9.0])).tolist() == [10, 11]
    with pytest.raises(UserError, match="number of actions"):
        WaitingTimes().sample_days(90, make_rng())


@given(st.lists(st.integers(0, 50), min_size=1, max_size=30), st.sampled_from([1, 0.25, DAY, np.pi]))
def test_any_log_gives_a_finite_score_and_ordered_samples(steps, unit):
    times = np.sort(steps) * float(unit)
    model = WaitingTimes.fit(times, "steps")
    assert np.isfinite(model.log_likelihood(times))
    sampled = model.sample(20, make_rng(), times)
    assert len(sampled) == 20
    assert (np.diff(np.r_[times[-1], sampled]) >= 0).all()


def test_state_round_trips_with_weights_only(tmp_path):
    model = WaitingTimes.fit(BURSTY.sample(500, make_rng()), "seconds")
    torch.save(model.to_state(), tmp_path / "state.pt")
    assert WaitingTimes.from_state(torch.load(tmp_path / "state.pt", weights_only=True)) == model
