"""Metrics of signs, ratings and rankings.

`truth` and `predicted` hold signs: a value above 0 is positive, any other negative. A metric that the
data do not define, such as AUC on one class, is NaN.
"""

__lazy_modules__ = ["scipy.special"]

import numpy as np
import pandas as pd
from scipy.special import digamma

__all__ = [
    "accuracy",
    "auc",
    "balanced_error",
    "calibration_error",
    "macro_f1",
    "mae",
    "ranking_metrics",
    "rmse",
]

Z95 = 1.96
# Fewer held-out cases, or fewer of the rarer sign, give no metric.
MIN_CASES, FEWEST_OF_A_SIGN = 20, 5
_POSTERIOR_SAMPLES = 2000


def count_classes(truth: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct scores in ascending order, and how many negative and positive cases have each."""
    levels, level = np.unique(score, return_inverse=True)
    positive = np.asarray(truth) > 0
    return (
        levels,
        np.bincount(level[~positive], minlength=len(levels)),
        np.bincount(level[positive], minlength=len(levels)),
    )


def compute_roc_curve(truth: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates, from (0, 0) to (1, 1), with one point for each distinct score."""
    _, negatives, positives = count_classes(truth, score)
    false, true = (np.append(0, counts[::-1].cumsum()) for counts in (negatives, positives))
    return _divide(false, false[-1]), _divide(true, true[-1])


def auc(truth: np.ndarray, score: np.ndarray) -> float:
    """The area under the ROC curve of `score` for the signs `truth`. Tied scores count half."""
    false_rate, true_rate = compute_roc_curve(truth, score)
    return float(np.trapezoid(true_rate, false_rate)) if len(truth) else np.nan


def compute_average_precision(truth: np.ndarray, score: np.ndarray) -> float:
    """The average precision of the negative class, which a low `score` predicts. Ties share a threshold."""
    _, negatives, positives = count_classes(truth, score)
    return float(negatives @ (negatives.cumsum() / (negatives + positives).cumsum()) / negatives.sum())


def compute_auc_interval(area: float, negatives: float, positives: float) -> tuple[float, float]:
    """95%, by Newcombe's score method, which stays wide for an AUC of 1 from a few cases."""
    true = np.linspace(0, 1, 20_001)
    variance_factor = 1 + ((negatives + positives) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
    plausible = true[
        np.abs(area - true) <= Z95 * np.sqrt(true * (1 - true) * variance_factor / negatives / positives)
    ]
    return float(plausible.min(initial=area)), float(plausible.max(initial=area))


def compute_confusion_matrix(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Counts [true class, predicted class], with the negative class first."""
    cell = 2 * (np.asarray(truth) > 0) + (np.asarray(predicted) > 0)
    return np.bincount(cell, minlength=4).reshape(2, 2)


def compute_macro_f1(counts: np.ndarray) -> np.ndarray:
    """From confusion counts [..., 2, 2]. A class that is neither present nor predicted is left out."""
    return _average_over_classes(2 * counts.diagonal(0, -2, -1), counts.sum(-1) + counts.sum(-2))


def compute_balanced_error(counts: np.ndarray) -> np.ndarray:
    """From confusion counts [..., 2, 2]: the mean error rate of the classes that are present."""
    return 1 - _average_over_classes(counts.diagonal(0, -2, -1), counts.sum(-1))


def macro_f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The mean F1 score of the positive and the negative class, for the signs `truth` and `predicted`."""
    return float(compute_macro_f1(compute_confusion_matrix(truth, predicted)))


def balanced_error(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The mean error rate of the two classes, for the signs `truth` and `predicted`."""
    return float(compute_balanced_error(compute_confusion_matrix(truth, predicted)))


def accuracy(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The fraction of the signs `predicted` that equal those of `truth`."""
    return float(_divide(compute_confusion_matrix(truth, predicted).trace(), len(truth)))


def compute_calibration_curve(
    truth: np.ndarray, probability: np.ndarray, bins: int = 10
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean probability, fraction of positives and number of cases in each occupied bin of equal width."""
    bin_index = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], probability)
    cases = np.bincount(bin_index)
    used = cases > 0
    predicted_rate = np.bincount(bin_index, probability)[used]
    observed_rate = np.bincount(bin_index, np.asarray(truth) > 0)[used]
    return predicted_rate / cases[used], observed_rate / cases[used], cases[used]


def calibration_error(truth: np.ndarray, probability: np.ndarray, bins: int = 10) -> float:
    """The expected calibration error (ECE) of `probability` for the signs `truth`, in equal-width `bins`."""
    predicted_rate, observed_rate, cases = compute_calibration_curve(truth, probability, bins)
    return float(_divide(np.abs(predicted_rate - observed_rate) @ cases, cases.sum()))


def compute_sign_point_metrics(
    truth: np.ndarray, score: np.ndarray, probability: np.ndarray, predicted: np.ndarray
) -> dict[str, float]:
    """Every sign metric that these data define."""
    values_by_name = {
        "auc": auc(truth, score),
        "macro_f1": macro_f1(truth, predicted),
        "accuracy": accuracy(truth, predicted),
        "balanced_error": balanced_error(truth, predicted),
        "calibration_error": calibration_error(truth, probability),
    }
    return {name: value for name, value in values_by_name.items() if not np.isnan(value)}


def has_enough_signs(truth: np.ndarray, copies: int = 1) -> bool:
    """Whether these held-out signs are enough for a metric. Each case is listed `copies` times."""
    positives = int(np.count_nonzero(np.asarray(truth) > 0))
    rarer = min(positives, len(truth) - positives)
    return len(truth) >= copies * MIN_CASES and rarer >= copies * FEWEST_OF_A_SIGN


def compute_sign_metrics(
    truth: np.ndarray, score: np.ndarray, probability: np.ndarray, predicted: np.ndarray, copies: int = 1
) -> dict[str, float]:
    """The sign metrics with 95% intervals as `<name>_low` and `<name>_high`; empty if cases are too few.

    copies: how often each case is listed, such as 2 for the two directions of an undirected tie.
    """
    if not has_enough_signs(truth, copies):
        return {}
    estimates, random = (
        compute_sign_point_metrics(truth, score, probability, predicted),
        np.random.default_rng(0),
    )
    counts = compute_confusion_matrix(truth, predicted) / copies
    tables = random.dirichlet(counts.ravel() + 0.5, _POSTERIOR_SAMPLES).reshape(
        -1, 2, 2
    )  # Jeffreys' posterior.
    draws = {
        "macro_f1": compute_macro_f1(tables),
        "accuracy": tables.trace(axis1=1, axis2=2),
        "balanced_error": compute_balanced_error(tables),
    }
    intervals = {"auc": compute_auc_interval(estimates["auc"], *counts.sum(1))}
    intervals |= {name: tuple(np.quantile(values, [0.025, 0.975])) for name, values in draws.items()}
    if (error := estimates.get("calibration_error")) is not None:
        # Bound the error by the mean gap that sampling noise alone gives in each bin.
        predicted_rate, _, cases = compute_calibration_curve(truth, probability)
        gaps = random.normal(
            0,
            np.sqrt(predicted_rate * (1 - predicted_rate) * copies / cases),
            (_POSTERIOR_SAMPLES, len(cases)),
        )
        noise = np.quantile(np.abs(gaps) @ cases / cases.sum(), 0.95)
        intervals["calibration_error"] = max(error - noise, 0.0), min(error + noise, 1.0)
    for name, (low, high) in intervals.items():
        estimates |= {
            f"{name}_low": float(min(low, estimates[name])),
            f"{name}_high": float(max(high, estimates[name])),
        }
    return estimates


def rmse(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The root mean squared error of the ratings `predicted` against `truth`."""
    errors = np.subtract(truth, predicted, dtype=np.float64)
    # A dot product would wake BLAS's threads, which then compete with torch's between validations.
    return float(np.sqrt(_divide(np.square(errors).sum(), len(errors))))


def mae(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The mean absolute error of the ratings `predicted` against `truth`."""
    errors = np.subtract(truth, predicted, dtype=np.float64)
    return float(_divide(np.abs(errors).sum(), len(errors)))


def ranking_metrics(hits: np.ndarray, relevant: np.ndarray, k: int) -> dict[str, float]:
    """Score top-k lists, as means over the users with a relevant item.

    Args:
        hits: [users, ranks], true where the item at that rank is relevant. Missing ranks are misses.
        relevant: [users], the number of relevant items of each.
        k: The cutoff.

    Returns:
        `precision@k`, `map@k`, `recall@k` and `ndcg@k`.
    """
    return average_metrics(compute_user_ranking_metrics(hits, relevant, k))


def compute_user_ranking_metrics(hits: np.ndarray, relevant: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """`ranking_metrics` for each user who has a relevant item."""
    relevant = np.asarray(relevant)
    hits, relevant = np.asarray(hits, dtype=bool)[relevant > 0, :k], relevant[relevant > 0]
    ranks = np.arange(1, hits.shape[1] + 1)
    discount = 1 / np.log2(np.arange(2, k + 2))
    max_hits = np.minimum(relevant, k)
    by_user = {
        "precision": hits.sum(1) / k,
        "map": (hits * hits.cumsum(1) / ranks).sum(1) / max_hits,
        "recall": hits.sum(1) / relevant,
        "ndcg": hits @ discount[: len(ranks)] / discount.cumsum()[max_hits - 1],
    }
    return {f"{name}@{k}": values for name, values in by_user.items()}


def average_metrics(values_by_name: dict[str, np.ndarray]) -> dict[str, float]:
    """The mean of each array, or NaN if it is empty."""
    return {name: float(_divide(values.sum(), len(values))) for name, values in values_by_name.items()}


def compute_reciprocal_ranks(higher: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """1 / rank among so many `higher` and `tied` candidates (itself included), with ties in random order."""
    return (digamma(higher + tied + 1.0) - digamma(higher + 1.0)) / tied


def compute_rank_metrics(ranks: pd.DataFrame, k: int = 10) -> dict[str, float]:
    """MRR and recall@k from the columns `higher` and `tied`; see `compute_reciprocal_ranks`."""
    higher, tied = ranks["higher"], ranks["tied"]
    recall = ((k - higher) / tied).clip(0, 1)
    return {"mrr": compute_reciprocal_ranks(higher, tied).mean(), f"recall@{k}": recall.mean()}


def _divide(numerator: np.ndarray | float, denominator: np.ndarray | float) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.divide(numerator, denominator)


def _average_over_classes(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return _divide(np.nansum(_divide(numerator, denominator), axis=-1), (denominator > 0).sum(-1))
