import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from srn_torch.growth.criteria import influence as criteria
from srn_torch.growth.kernels.histories import Histories
from tests.growth import reference
from tests.growth.small_logs import log_of, random_actions


def test_selection_and_similarity_growth_of_a_small_case():
    before = [("a", "x", 1), ("a", "y", 2), ("b", "x", 1), ("b", "y", 2), ("b", "z", 3)]
    similarities = criteria.compute_link_similarities(
        Histories(log_of([*before, ("a", "b"), ("a", "c"), ("a", "z", 1)]))
    )
    assert criteria.compute_selection(similarities) == pytest.approx((1, 0.5))
    later_ratings, growth = criteria.compute_similarity_growth(similarities)
    assert later_ratings.tolist() == [1]
    assert growth == pytest.approx([np.corrcoef([1, 2, 1], [1, 2, 3])[0, 1] - 1])


@given(st.integers(0, 1000), st.sampled_from([(1,), (0.5, 1, 4)]))
def test_similarities_agree_with_the_reference(seed, levels):
    actions = random_actions(200, users=10, items=12, levels=levels, seed=seed)
    state, final = (reference.State(part, binary=len(levels) == 1) for part in (actions[:20], actions))
    expected = []
    for action in actions[20:]:
        if len(action) == 2:
            later = len(final.rated[action[0]]) - len(state.rated[action[0]])
            expected.append((state.similarity(*action), final.similarity(*action), later))
        state.apply(action)
    measured = criteria.compute_link_similarities(Histories(log_of(actions, start=20)))
    np.testing.assert_allclose(measured, np.array(expected, float), atol=1e-12)


@given(st.integers(0, 1000), st.booleans())
def test_exposures_match_reference_count(seed, undirected):
    actions = random_actions(260, users=12, items=20, undirected=undirected, seed=seed)
    times = np.arange(len(actions))
    log = log_of(actions, start=30, undirected=undirected)
    edges = np.linspace(30, times[-1], 5)
    seen = [30, *np.searchsorted(times, edges[1:], side="right")]
    states = [reference.State(actions[:count], undirected=undirected) for count in seen]
    expected = np.zeros((3, len(log.users) + 1), int)
    for earlier, now, later in zip(states, states[1:], states[2:], strict=False):
        for u in now.arrival:
            for item, raters in now.raters.items():
                friends = now.out[u] & raters.keys()
                if u not in raters and friends - earlier.raters.get(item, {}).keys():
                    given = later.raters[item].get(u, np.nan)
                    agreed = abs(given - np.mean([raters[v] for v in friends])) <= 0.5
                    expected[:, len(friends)] += [1, given > 0, agreed]
    assert criteria.count_exposures(Histories(log), checkpoints=3).tolist() == expected.tolist()


def test_adoption_slope_matches_logistic_regression():
    exposed, adopted = np.array([0, 900, 300, 80, 20]), np.array([0, 10, 12, 5, 4])
    x = np.log1p(np.tile(np.arange(5), 2))[:, None]
    fitted = LogisticRegression(alpha=0, tol=1e-10).fit(
        x, [1] * 5 + [0] * 5, np.r_[adopted, exposed - adopted]
    )
    assert criteria.fit_adoption_slope(exposed, adopted) == pytest.approx(fitted.coef_.item(), abs=1e-3)


@pytest.mark.parametrize("adopted", [[0, 0, 0], [0, 0, 3], [0, 3, 0], [0, 9, 9]])
def test_adoption_slope_is_nan_for_separable_counts(adopted):
    assert np.isnan(criteria.fit_adoption_slope(np.array([0, 9, 9]), np.array(adopted)))


@pytest.mark.parametrize("alpha", [0.0, 1.5])
def test_a_planted_influence_is_recovered(alpha):
    rng = np.random.default_rng(0)
    follows, rated = rng.random((400, 30)) < 0.3, rng.random((30, 150)) < 0.3
    friends = follows.astype(int) @ rated
    adopts = (friends > 0) & (rng.random(friends.shape) < expit(alpha * np.log1p(friends) - 3))
    periods = [
        [(u, f"critic {v}") for u, v in np.argwhere(follows).tolist()],
        [(f"critic {v}", item, 5) for v, item in np.argwhere(rated).tolist()],
        [(u, item, 5 if rng.random() < 0.9 else 1) for u, item in np.argwhere(adopts).tolist()],
    ]
    times = np.repeat([0, 1, 2], [len(period) for period in periods])
    log = log_of([action for period in periods for action in period], len(periods[0]), times=times)
    assert criteria.estimate_adoption_slopes(Histories(log)) == pytest.approx((alpha, alpha), abs=0.12)
