"""Table 3 of Yang et al. (2012): do signed ties predict behaviour better than homophily, and than none?"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from omegaconf import OmegaConf
from scipy.special import stdtrit

from srn_torch._utils.resources import resolve_device
from srn_torch.callback import Callback
from srn_torch.data.datasets.loading import load_network
from srn_torch.data.deduplicate import settle
from srn_torch.data.splits import split_ratings
from srn_torch.errors import UserError
from srn_torch.evaluation.recommend.compare import compute_ranking_metrics, compute_rating_metrics
from srn_torch.experiments.configs import Table3Config, get_shared_settings
from srn_torch.models.recommend.ranking.fit import fit_ranking
from srn_torch.models.recommend.rating.fit import fit_ratings
from srn_torch.models.recommend.settings import RankingSettings, RatingSettings
from srn_torch.report.content import Section, Table
from srn_torch.tasks.outcome import Outcome

PAPER = pd.DataFrame(
    {
        "rmse": (0.556, 0.553, 0.524),
        "mae": (0.387, 0.386, 0.350),
        "precision@5": (0.726, 0.761, 0.778),
        "recall@5": (0.208, 0.225, 0.232),
        "ndcg@5": (0.734, 0.767, 0.785),
    },
    index=["svd", "fip", "bri_paper"],
)
CLAIMS = (("fip", "svd"), ("bri_paper", "svd"), ("bri_paper", "fip"), ("bri", "svd"))  # Better, worse.
MIN_GAIN = 0.1  # Per cent. Two models that converge to the same offsets differ consistently, but by less.


class _Task(NamedTuple):
    settings: type
    fit: Callable[..., Any]
    score: Callable[..., dict[str, float]]
    metric: str  # The metric that decides the claims.
    paper_dataset: str


_RATINGS = _Task(RatingSettings, fit_ratings, compute_rating_metrics, "rmse", "all of Epinions")
_LIKES = _Task(RankingSettings, fit_ranking, compute_ranking_metrics, "ndcg@5", "Yahoo! Pulse")


def run_table3(config: Table3Config, callback: Callback) -> Outcome:
    """Evaluate each row's model on random splits, as the paper does, even if ratings are dated."""
    network, device = settle(load_network(config.data)), resolve_device(config.device)
    task = _RATINGS if network.feedback == "graded" else _LIKES
    models = _build_row_settings(config, task.settings)
    runs: list[dict[str, Any]] = []
    for seed in range(config.seed, config.seed + config.repeats):
        train, test = split_ratings(network, config.split.test, seed, "random")
        if not len(test):
            raise UserError("bri_table3 needs held-out ratings. Give data.ratings, and a split.test above 0.")
        for label, settings in models.items():
            callback.progress(len(runs), config.repeats * len(models))
            stage = callback.stage(f"seed {seed}").stage(label)
            model = task.fit(train, settings, protocol="random", seed=seed, device=device, callback=stage)
            scores = {key: value for key, value in task.score(model, test).items() if key in PAPER}
            runs.append({"model": label, **scores, "used links": float(bool(model.settings.link_weight))})

    results = pd.DataFrame(runs)
    means = results.groupby("model", sort=False).mean()
    rows = means.join(PAPER[means.columns.drop("used links")].add_prefix("paper ")).reset_index()
    claims = check_table3_claims(results, task.metric, config.split.test)
    text = (
        f"The paper's figures are from {task.paper_dataset}, and ours from this run's data, as means over "
        f"{config.repeats} splits. Compare the gaps, not the levels. bri_paper has the paper's p = q = 0.2, "
        "and bri our defaults. 'used links' is the share of splits in which the links got any weight."
    )
    caption = (
        f"The paper's claims, by {task.metric}. A gain must be over {MIN_GAIN}%, pass a t-test that allows "
        "for the overlap of the splits, and come from a model that used the links in most of them."
    )
    return Outcome(
        metrics={f"{label}/{task.metric}": value for label, value in means[task.metric].items()},
        tables={"table3.csv": rows, "claims.csv": claims},
        sections=[Section("Table 3", [text, Table("Behaviour prediction.", rows), Table(caption, claims)])],
        headline=[Table("The paper's claims on these data:", claims)],
    )


def check_table3_claims(results: pd.DataFrame, metric: str, test_fraction: float) -> pd.DataFrame:
    """`results` has a row for each model and split, with the splits in one order for all models."""
    by_model: Mapping[str, pd.DataFrame] = dict(iter(results.groupby("model")))
    sign, rows = -1 if metric == "rmse" else 1, []
    for better, worse in CLAIMS:
        values, baseline = (by_model.get(label, results[:0])[metric].to_numpy() for label in (better, worse))
        paper = PAPER[metric].reindex([better, worse]).to_numpy()
        row = {"claim": f"{better} beats {worse}", "paper's gain, %": 100 * sign * (paper[0] / paper[1] - 1)}
        if len(values) and len(baseline):
            gains = pd.Series(100 * sign * (values - baseline) / (baseline.mean() or 1))
            holds = (
                gains.mean() > _compute_min_gain(gains, test_fraction)
                and by_model[better]["used links"].mean() > 0.5
            )
            verdict = "too few splits" if len(gains) < 2 else "yes" if holds else "no"
            rows.append(row | {"our gain, %": gains.mean(), "standard error": gains.sem(), "holds": verdict})
        else:
            rows.append(row | {"our gain, %": np.nan, "standard error": np.nan, "holds": "not tested"})
    return pd.DataFrame(rows)


def _compute_min_gain(gains: pd.Series, test_fraction: float) -> float:
    """Return the smallest significant gain, with Nadeau and Bengio's correction for overlapping splits."""
    overlap = np.sqrt(1 + len(gains) * test_fraction / (1 - test_fraction))
    return max(stdtrit(len(gains) - 1, 0.975) * overlap * gains.sem(), MIN_GAIN)


def _build_row_settings(config: Table3Config, schema: type) -> dict[str, Any]:
    """Drop the keys that only the other feedback type has, and reject unknown keys."""
    valid_keys = {declared.name for declared in fields(schema)}
    other_task_keys = {
        declared.name for task in (_RATINGS, _LIKES) for declared in fields(task.settings)
    } - valid_keys
    shared = get_shared_settings(config.model, default="auto")
    merged = {label: {**row, **shared} for label, row in config.rows.items()}
    return {
        label: OmegaConf.to_object(
            OmegaConf.merge(schema, {key: keys[key] for key in keys.keys() - other_task_keys})
        )
        for label, keys in merged.items()
    }
