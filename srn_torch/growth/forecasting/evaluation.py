"""Ranking metrics of each method on the held-out actions, with confidence intervals."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from srn_torch.metrics import MIN_CASES, Z95, compute_rank_metrics, compute_reciprocal_ranks

RANDOM = "random"


def evaluate_methods(
    model: str, ranks: pd.DataFrame, baselines: Mapping[str, pd.DataFrame], actor: np.ndarray, k: int = 10
) -> pd.DataFrame:
    """Evaluate a model, the baselines and a random order on links, on ratings and on all actions.

    `ranks` and `baselines` cover the same actions, and `actor` is the log's column. The result's columns are
    actions, method, ranked, mrr, mrr_low and mrr_high (a 95% interval), recall@k, and model_lead_z, the
    model's lead in standard errors. Groups with fewer than `MIN_CASES` actions are omitted.
    """
    methods = {model: ranks, **baselines, RANDOM: ranks.assign(higher=0, tied=ranks["candidates"])}
    rows = []
    for action_type, links in (("all", [True, False]), ("links", [True]), ("ratings", [False])):
        parts = {
            name: table[table["is_link"].isin(links)].sort_values("action") for name, table in methods.items()
        }
        model_reciprocals, actors = _compute_reciprocals(parts[model]), actor[parts[model]["action"]]
        for name, part in parts.items():
            if len(part) == len(model_reciprocals) >= MIN_CASES:
                reciprocals, metrics = _compute_reciprocals(part), compute_rank_metrics(part, k)
                low, high = np.clip(
                    metrics["mrr"] + Z95 * _compute_standard_error(reciprocals, actors) * np.array([-1, 1]),
                    0,
                    1,
                )
                lead = (model_reciprocals - reciprocals).mean() / (
                    _compute_standard_error(model_reciprocals - reciprocals, actors) or np.inf
                )
                row = {"actions": action_type, "method": name, "ranked": len(part), "mrr": metrics.pop("mrr")}
                rows.append(row | {"mrr_low": low, "mrr_high": high, **metrics, "model_lead_z": lead})
    return pd.DataFrame(rows)


def _compute_reciprocals(ranks: pd.DataFrame) -> np.ndarray:
    return compute_reciprocal_ranks(ranks["higher"].to_numpy(), ranks["tied"].to_numpy())


def _compute_standard_error(values: np.ndarray, actors: np.ndarray) -> float:
    """Return the standard error of the mean, clustered by actor and at least the unclustered one."""
    residuals = values - values.mean()
    return float(max(np.linalg.norm(np.bincount(actors, residuals)), np.linalg.norm(residuals)) / len(values))
