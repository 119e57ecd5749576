"""`task=update`: score a batch, add it to a BRI checkpoint without training, and apply removals."""

from typing import Any

import pandas as pd

from srn_torch.api import load
from srn_torch.callback import Callback
from srn_torch.data.queries import read_pairs
from srn_torch.data.settings import DataSettings
from srn_torch.errors import UserError
from srn_torch.evaluation.monitoring import build_metric_series, run_drift_tests, score_batch
from srn_torch.models.base import BRIModel
from srn_torch.report.content import Section
from srn_torch.report.monitoring import build_monitoring_section, format_verdict
from srn_torch.report.signs.temporal import build_risk_section
from srn_torch.tasks.configs.update import UpdateConfig
from srn_torch.tasks.outcome import Outcome

_TABLE_KEYS = ("links", "ratings", "signs", "user_attributes", "item_attributes")


def run(config: UpdateConfig, callback: Callback) -> Outcome:
    has_rows = any(getattr(config.data, key) for key in _TABLE_KEYS)
    removal_paths = {name: path for name, path in vars(config.remove).items() if path is not None}
    if config.checkpoint is None or not (has_rows or removal_paths):
        raise UserError(
            "task=update needs checkpoint=<a run's model.pt>, and either new rows, such as "
            "data.links=<file> and data.ratings=<file>, or a removal, such as remove.users=<file>."
        )
    model = load(config.checkpoint, device=config.device)
    if not isinstance(model, BRIModel):
        raise UserError(f"{config.checkpoint} holds a growth model, which stores no rows. Fit it again.")
    previous_risk = _compute_risk(model)

    outcome = Outcome(models={"model.pt": model})
    counts = _add_batch(model, config, outcome) if has_rows else {}
    counts |= _remove(model, removal_paths, config.data.encoding) if removal_paths else {}
    outcome.metrics = {f"update/{name}": count for name, count in counts.items()} | outcome.metrics
    listing = ", ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items())
    summary = f"The model was updated without training ({listing}). Rows that it already had changed nothing."
    outcome.sections.append(Section("The update", [summary]))
    if model.batch_log:
        _add_monitoring(model, outcome, callback)
    if previous_risk is not None:
        _add_risk(model, outcome, previous_risk)
    return outcome


def _add_batch(model: BRIModel, config: UpdateConfig, outcome: Outcome) -> dict[str, int]:
    settings = {key: value for key, value in vars(config.data).items() if value is not None}
    batch = model.read_batch(**settings)
    rows = batch.network
    user_count, item_count = int(model.known_users.sum()), int(model.known_items.sum())
    record = score_batch(model, rows)
    max_gap = config.data.max_gap if config.max_gap is None else config.max_gap
    model.apply_batch(batch, counts=config.counts, max_gap=max_gap)
    if record is not None:
        model.batch_log = [*model.batch_log, record]
        outcome.metrics |= {f"batch/{name}": value for name, value in record.items() if "/" not in name}
    return {
        "links": rows.count_ties(),
        "ratings": len(rows.coded_ratings),
        **({"no_link_rows": len(batch.removed_links)} if len(batch.removed_links) else {}),
        "new_users": int(model.known_users.sum()) - user_count,
        "new_items": int(model.known_items.sum()) - item_count,
    }


def _remove(model: BRIModel, paths: dict[str, str], encoding: str | None) -> dict[str, int]:
    settings = DataSettings(encoding=encoding or model.input_format.settings.encoding)
    before = model.count_rows()
    model.remove(**{name: read_pairs(path, name, settings) for name, path in paths.items()})
    return {f"removed_{name}": before[name] - count for name, count in model.count_rows().items()}


def _add_monitoring(model: BRIModel, outcome: Outcome, callback: Callback) -> None:
    """Each run has its own directory, so each writes the whole series since the fit."""
    series, results = build_metric_series(model.batch_log), run_drift_tests(model.batch_log)
    for batch, values in series.set_index("batch").to_dict("index").items():
        callback.scalars(
            batch, {f"monitor/{name}": value for name, value in values.items() if pd.notna(value)}
        )
    is_refit_due = any(result.has_drifted for result in results)
    outcome.metrics = {"update/refit_due": float(is_refit_due)} | outcome.metrics
    outcome.tables["monitoring.csv"] = series
    outcome.headline.append(format_verdict(results))
    outcome.sections.append(build_monitoring_section(series, results))


def _add_risk(model: Any, outcome: Outcome, previous_risk: pd.DataFrame) -> None:
    outcome.tables["risk.csv"] = risk = model.risk()
    outcome.sections.append(build_risk_section(model, risk, model.summary, previous_risk))


def _compute_risk(model: Any) -> pd.DataFrame | None:
    return model.risk() if model.task == "signs" and model.has_risk else None
