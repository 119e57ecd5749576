"""`task=predict`: score a file of pairs, or recommend for a file of users, from a BRI checkpoint."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from srn_torch.api import load
from srn_torch.callback import Callback
from srn_torch.data.queries import read_pairs
from srn_torch.data.settings import DataSettings
from srn_torch.errors import UserError
from srn_torch.models.base import BRIModel
from srn_torch.report.recommend.tables import build_preview_section
from srn_torch.tasks.configs.recommend import PredictConfig, QueryConfig
from srn_torch.tasks.outcome import Outcome

logger = logging.getLogger(__name__)


class Query(NamedTuple):
    pairs: pd.DataFrame | None
    users: pd.Series | None


def run(config: PredictConfig, callback: Callback) -> Outcome:
    if config.checkpoint is None:
        raise UserError("task=predict needs checkpoint=<a run's model.pt>, and pairs=<file> or users=<file>.")
    model = load(config.checkpoint, device=config.device)
    if not isinstance(model, BRIModel):
        raise UserError(
            f"{config.checkpoint} holds a growth model. Use task=forecast or task=generate with it."
        )
    outcome, query = Outcome(), read_query(config, model.task, model.input_format.settings)
    for_all = model.task == "ranking" and query.pairs is None
    add_predictions(outcome, model, query, config.k, for_all=for_all, reason_count=config.reasons)
    if not outcome.tables:
        raise UserError("task=predict needs pairs=<file of pairs> or users=<file of users>.")
    for file_name, table in outcome.tables.items():
        stem = file_name.removesuffix(".csv")
        outcome.metrics |= {f"{stem}/rows": len(table), f"{stem}/unknown": int((~table["known"]).sum())}
    return outcome


def read_query(config: QueryConfig, task: str, data: DataSettings) -> Query:
    """Read `config.pairs` and `config.users` for a model of `task` that was fitted with `data`."""
    table = None if task == "signs" else "ratings"  # A sign model scores both links and ratings.
    settings = DataSettings(
        encoding=data.encoding,
        day_first=data.day_first,
        link_columns=data.link_columns,
        link_features=data.link_features,
    )
    return Query(
        pairs=None if config.pairs is None else read_pairs(config.pairs, table, settings),
        users=None if config.users is None else read_pairs(config.users, "users", settings)["user"],
    )


def add_predictions(
    outcome: Outcome, model: Any, query: Query, k: int, *, for_all: bool, reason_count: int = 0
) -> None:
    """Add the results to `outcome`. With `for_all`, a query without users means all users."""
    tables = {}
    if query.pairs is not None:
        tables["predictions.csv"] = _predict_pairs(model, query.pairs, reason_count)
    if query.users is not None or for_all:
        tables["recommendations.csv"] = model.recommend(query.users, k)
    for file_name, table in tables.items():
        outcome.tables[file_name] = table
        outcome.sections.append(build_preview_section(file_name, table))
        if unknown_count := int((~table["known"]).sum()):
            logger.warning(
                "Ids that training never saw got the model's prior in %s of the %s rows of %s.",
                *(f"{unknown_count:,}", f"{len(table):,}", file_name),
            )


def _predict_pairs(model: Any, pairs: pd.DataFrame, reason_count: int) -> pd.DataFrame:
    if "item" in pairs:
        return model.score(pairs) if model.task == "ranking" else model.predict_ratings(pairs)
    if not (reason_count and model.has_reasons):
        return model.predict_signs(pairs)
    table = model.reasons(pairs, reason_count)  # It has the scores, so the features are computed once.
    table["sign"] = np.where(table["score"] > model.sign_rule.threshold, 1, -1).astype(np.int8)
    leading = [*pairs.columns, "score", "probability", "sign", "known"]
    return table[[*leading, *table.columns.drop(leading)]]
