import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from srn_torch import metrics


@given(st.integers(0, 10_000))
def test_sign_measures_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = np.append([1, -1], rng.choice([1, -1], 30))
    score = rng.integers(0, 6, 32) + truth  # Many ties.
    predicted = np.where(score > 2, 1, -1)
    assert metrics.auc(truth, score) == pytest.approx(reference.roc_auc_score(truth, score))
    curve = reference.roc_curve(truth, score, drop_intermediate=False)[:2]
    np.testing.assert_allclose(metrics.compute_roc_curve(truth, score), curve)
    assert metrics.macro_f1(truth, predicted) == pytest.approx(
        reference.f1_score(truth, predicted, average="macro")
    )
    assert metrics.accuracy(truth, predicted) == pytest.approx(reference.accuracy_score(truth, predicted))
    assert metrics.balanced_error(truth, predicted) == pytest.approx(
        1 - reference.balanced_accuracy_score(truth, predicted)
    )
    probability = rng.random(32)
    stated, observed, _ = metrics.compute_calibration_curve(truth, probability)
    np.testing.assert_allclose((observed, stated), calibration_curve(truth, probability, n_bins=10))


def test_calibration_error_weights_bins_by_their_cases():
    error = metrics.calibration_error(np.array([1, 1, -1, -1]), np.array([0.95, 0.95, 0.95, 0.25]))
    assert error == pytest.approx(0.75 * (0.95 - 2 / 3) + 0.25 * 0.25)


@pytest.mark.filterwarnings("error")
def test_undefined_measures_are_left_out():
    ones = np.ones(3)
    assert metrics.compute_sign_point_metrics(ones, np.arange(3.0), np.full(3, np.nan), ones) == {
        "macro_f1": 1,
        "accuracy": 1,
        "balanced_error": 0,
    }
    assert metrics.compute_sign_point_metrics(*[np.empty(0)] * 4) == {}


def test_rating_errors():
    truth, predicted = np.array([1, 2, 5]), np.array([1.0, 5.0, 1.0])
    assert metrics.rmse(truth, predicted) == pytest.approx((25 / 3) ** 0.5)
    assert metrics.mae(truth, predicted) == pytest.approx(7 / 3)


def test_ranking_measures_worked_by_hand():
    hits = np.array([[1, 0, 1, 1], [0, 1, 0, 0], [0, 0, 0, 0]])
    second = 1 / np.log2(3)
    assert metrics.ranking_metrics(hits, np.array([5, 1, 0]), k=3) == pytest.approx(
        {
            "precision@3": (2 / 3 + 1 / 3) / 2,
            "map@3": ((1 + 2 / 3) / 3 + 1 / 2) / 2,
            "recall@3": (2 / 5 + 1) / 2,
            "ndcg@3": (1.5 / (1.5 + second) + second) / 2,
        }
    )


def test_a_list_shorter_than_k_ends_in_misses():
    assert metrics.ranking_metrics(np.array([[True]]), np.array([1]), k=5)["precision@5"] == 0.2
