"""Prequential monitoring: score each batch before the model takes it, and test the series for drift.

Each test compares a sum over recent rows with its expected value. A refit is due only if the difference is
both statistically significant and large, since on enough rows every model is measurably imperfect.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from srn_torch.data.network import Network
from srn_torch.errors import UserError
from srn_torch.models.base import BRIModel

# Each test runs on the latest batches that together have this many rows: short windows react sooner, and
# long ones are more sensitive. The first is reported if none shows drift.
WINDOW_ROWS = (1000, 250, 500, 4000)
REFERENCE_ROWS = 1000
MIN_ROWS = 100
Z_THRESHOLD = 3.5  # High, because the tests are repeated after every batch.
_LIST_LENGTH = 10
_SUMS = ("count", "observed", "expected", "variance")


class DriftTest(NamedTuple):
    """`name` prefixes the test's sums in a batch record. Drift is a ratio to the expected value outside
    [`min_ratio`, `max_ratio`]."""

    name: str
    label: str
    min_ratio: float
    max_ratio: float


DRIFT_TESTS = (
    DriftTest("negative_rate", "fraction of negative links", 1 / 1.5, 1.5),
    DriftTest("brier_score", "Brier score", 0, 1.5),
    DriftTest("squared_error", "mean squared error", 0, 1.3),
    DriftTest("hit_rate", f"fraction of likes in the top {_LIST_LENGTH}", 1 / 1.5, np.inf),
)


@dataclass(frozen=True)
class DriftResult:
    """The result of `test` on the last `batch_count` batches. `observed` and `expected` are means."""

    test: DriftTest
    batch_count: int
    row_count: int
    observed: float
    expected: float
    z_score: float
    reference: str  # The source of `expected`.

    @property
    def has_drifted(self) -> bool:
        low, high = self.test.min_ratio * self.expected, self.test.max_ratio * self.expected
        return abs(self.z_score) > Z_THRESHOLD and not low <= self.observed <= high


def score_batch(model: BRIModel, rows: Network) -> dict[str, float] | None:
    """Return the batch's record: its metrics and the sums of the drift tests. None if no row is new."""
    rows = model.select_unseen_rows(rows)
    links = rows.coded_links
    rows = replace(rows, coded_links=links.take(links.source != links.target))  # No model stores self-links.
    row_count = rows.label_count if model.task == "signs" else len(rows.coded_ratings)
    if not row_count:
        return None
    compute_sums = {"signs": _sum_signs, "ratings": _sum_ratings, "ranking": _sum_hits}[model.task]
    metrics = {}
    with suppress(UserError):  # A batch without metrics, such as one without likes, is still a valid update.
        metrics = {name: value for name, value in model.evaluate_on(rows).items() if np.isfinite(value)}
    return {"rows": float(row_count), **metrics, **compute_sums(model, rows)}


def run_drift_tests(batch_log: list[dict[str, float]]) -> list[DriftResult]:
    """Run each test for which the records in `batch_log` have enough rows and a reference value."""
    log = pd.DataFrame(batch_log)
    results = []
    for test in DRIFT_TESTS:
        sums = log.reindex(columns=[f"{test.name}/{key}" for key in _SUMS]).set_axis(_SUMS, axis=1)
        sums = sums.dropna(subset="count")
        windows = [result for size in WINDOW_ROWS if (result := _run_drift_test(test, sums, size))]
        if windows:
            results.append(next((result for result in windows if result.has_drifted), windows[0]))
    return results


def build_metric_series(batch_log: list[dict[str, float]]) -> pd.DataFrame:
    """One row for each batch: its number, its metrics, and each test's observed and expected mean."""
    log = pd.DataFrame(batch_log)
    series = log[[name for name in log if "/" not in name and not name.endswith(("_low", "_high"))]].copy()
    for test in DRIFT_TESTS:
        for key, suffix in (("observed", ""), ("expected", "_expected")):
            if f"{test.name}/{key}" in log:
                series[test.name + suffix] = log[f"{test.name}/{key}"] / log[f"{test.name}/count"]
    series.insert(0, "batch", np.arange(1, len(log) + 1))
    return series


def _run_drift_test(test: DriftTest, sums: pd.DataFrame, window_rows: int) -> DriftResult | None:
    recent = _take_window(sums[::-1], window_rows)
    reference = "validation" if test.name == "squared_error" else "the model's probabilities"
    if recent["expected"].isna().any():  # The first batches after the fit are the reference.
        first = _take_window(sums[:-1], REFERENCE_ROWS)
        recent, reference = recent.drop(first.index, errors="ignore"), "the first batches"
        if first["count"].sum() < MIN_ROWS:
            return None
        weight = recent["count"].sum() / first["count"].sum()
        expected = weight * first["observed"].sum()
        variance = recent["variance"].sum() + weight**2 * first["variance"].sum()
    else:
        expected, variance = recent["expected"].sum(), recent["variance"].sum()
    count, observed = recent["count"].sum(), recent["observed"].sum()
    if count < MIN_ROWS:
        return None
    z_score = (observed - expected) / np.sqrt(max(variance, 1e-12))
    return DriftResult(test, len(recent), int(count), observed / count, expected / count, z_score, reference)


def _take_window(sums: pd.DataFrame, row_count: int) -> pd.DataFrame:
    """The shortest prefix of `sums` with `row_count` rows, or all of it."""
    return sums[sums["count"].cumsum() - sums["count"] < row_count]


def _sum_signs(model: Any, rows: Network) -> dict[str, float]:
    links = rows.coded_links
    keep = (links.sign != 0) & ((links.source < links.target) | (not rows.undirected))
    links, table = links.take(keep), rows.links[keep]
    table = table if model.has_risk else table.drop(columns="time")  # Only a temporal model uses it.
    probability = 1 - model.predict_signs(table)["probability"].to_numpy()  # Of a negative sign.
    if np.isnan(probability).any():
        return {}
    is_negative, variance = links.sign < 0, probability * (1 - probability)
    brier_variance = variance * (1 - 2 * probability) ** 2
    ends = links.source, links.target
    return _build_sums("negative_rate", is_negative, probability, ends, variance.sum()) | _build_sums(
        "brier_score", (is_negative - probability) ** 2, variance, ends, brier_variance.sum()
    )


def _sum_ratings(model: Any, rows: Network) -> dict[str, float]:
    """Only known users and items count, since a refit does not help the others."""
    predictions = model.predict_ratings(rows.ratings[["user", "item"]])
    known = predictions["known"].to_numpy()
    ratings = rows.coded_ratings.take(known)
    errors = (ratings.value - predictions["prediction"].to_numpy()[known]) ** 2
    rmse = model.summary.get("validation/rmse")
    expected = None if rmse is None else np.full(len(errors), rmse**2)
    return _build_sums("squared_error", errors, expected, (ratings.user, ratings.item))


def _sum_hits(model: Any, rows: Network) -> dict[str, float]:
    """Unlike nDCG, the hit rate of a like does not depend on the size of its batch."""
    likes = model.like_rule.select_likes(rows.coded_ratings)
    users = np.unique(likes.user)
    lists = model.recommend(rows.users.decode(users), _LIST_LENGTH)
    lists = lists[lists["known"]]
    listed = pd.MultiIndex.from_arrays([rows.users.encode(lists["user"]), rows.items.encode(lists["item"])])
    likes = likes.take(np.isin(likes.user, listed.get_level_values(0)))
    is_hit = pd.MultiIndex.from_arrays([likes.user, likes.item]).isin(listed)
    return _build_sums("hit_rate", is_hit, None, (likes.user, likes.item), 1.0)


def _build_sums(
    name: str,
    observed: np.ndarray,
    expected: np.ndarray | None,
    clusters: tuple[np.ndarray, np.ndarray],
    min_variance: float = 0.0,
) -> dict[str, float]:
    """The variance is cluster-robust, since the rows of one user or item are correlated."""
    if not len(observed):
        return {}
    residuals = observed - (observed.mean() if expected is None else expected)
    variance = max(min_variance, *(np.square(np.bincount(codes, residuals)).sum() for codes in clusters))
    sums = {"count": len(observed), "observed": observed.sum(), "variance": variance}
    if expected is not None:
        sums["expected"] = expected.sum()
    return {f"{name}/{key}": float(value) for key, value in sums.items()}
