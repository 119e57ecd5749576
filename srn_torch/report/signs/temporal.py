"""The report sections of a sign model that was evaluated on the end of a log."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import pandas as pd

from srn_torch.evaluation.signs import SignEvaluation
from srn_torch.evaluation.temporal import TemporalEvaluation
from srn_torch.features.temporal.graph import TemporalGraph
from srn_torch.models.signs.model import SignModel
from srn_torch.models.signs.temporal.model import TemporalSignModel
from srn_torch.report.content import Chart, Section, Table
from srn_torch.report.signs import charts
from srn_torch.report.signs.sections import describe_status_effect, format_intervals

_SUBSETS = {
    "strangers": "between strangers, with no earlier link in either direction",
    "newcomers": "of a user who is new to the model",
    "reverse_unknown": "whose reverse link the model did not know",
}
_MAX_ACCOUNTS, _MIN_INCREASE = 10, 0.01


def build_schedule_table(backtest: TemporalEvaluation) -> Table:
    rows = [
        {"updated": _format_schedule(name)}
        | format_intervals(predictions.compute_metrics(), "auc", "calibration_error")
        | {"AUC of reputation": backtest.reputation[name].compute_metrics()["auc"]}
        for name, predictions in backtest.model.items()
    ]
    return _build_table("Signs of later links, by how often the model is updated, with 95% intervals.", rows)


def build_test_section(evaluation: SignEvaluation, backtest: TemporalEvaluation) -> Section:
    name, schedule = evaluation.model.settings.name, _format_schedule(backtest.schedule)
    main, baseline = backtest.model[backtest.schedule], backtest.reputation[backtest.schedule]
    is_steps = backtest.links.time_unit == "steps"
    start = (
        f"step {backtest.train_end:g}" if is_steps else pd.to_datetime(round(backtest.train_end), unit="s")
    )
    subsets = {"all": slice(None)} | {_SUBSETS[key]: rows for key, rows in backtest.subsets.items()}
    columns = ("negative_precision", "negative_recall")
    by_subset = [
        {"links": label, "count": len(main.labels[rows])}
        | format_intervals(main.compute_metrics(rows), "auc", *columns)
        for label, rows in subsets.items()
    ]
    by_model = [
        {"model": label} | format_intervals(predictions.compute_metrics(), "macro_f1", "accuracy", *columns)
        for label, predictions in ((name, main), ("reputation", baseline))
    ]
    blocks: list[str | Table | Chart] = [
        f"The model was trained on the links before {start}, and tested on {len(main.labels):,} later ones, "
        f"{(main.labels < 0).sum():,} of them negative (the time protocol). Each was predicted from the "
        "rows that the model would have had by then. The baseline, reputation, is the time-decayed "
        "fraction of positive links that the target has received.",
        *["Each tie is listed in both directions, so only the first is scored."] * backtest.mirrored,
        build_schedule_table(backtest),
        _compare_with_baseline(main.compute_metrics(), baseline.compute_metrics(), schedule),
        _build_table(f"Subsets of links, updated {schedule}. Small subsets have no metrics.", by_subset),
        _build_table(f"The predicted signs of a model that is updated {schedule}.", by_model),
        charts.build_roc_chart({name: evaluation, "reputation": replace(evaluation, score=baseline.score)}),
    ]
    if "calibration_error" in evaluation.metrics:
        blocks.append(charts.build_calibration_chart(evaluation))
    if evaluation.model.has_status and not backtest.mirrored:
        blocks += [
            describe_status_effect(backtest.links, backtest.status_gap),
            charts.build_status_chart(evaluation),
        ]
    return Section("How well the signs of later links are predicted", blocks)


def build_risk_section(
    model: SignModel, risk: pd.DataFrame, metrics: Mapping[str, float], previous: pd.DataFrame | None = None
) -> Section:
    """List the accounts of highest `risk`, if the held-out `metrics` show that it is informative.

    With the `previous` risk from before an update, also list the accounts whose risk rose most.
    """
    model, prefix = cast(TemporalSignModel, model), "test/" if "test/auc_risk" in metrics else "validation/"
    graph = model.scorer.graph
    blocks: list[str | Table | Chart] = [
        f"In risk.csv, risk is the chance that an account gets a negative link in the next "
        f"{graph.time_scale.format_duration(model.scorer.risk_horizon)}, and conditional_risk is the "
        "chance that its next link is negative.",
        _describe_probation(graph),
    ]
    if f"{prefix}auc_risk" not in metrics:
        blocks.append("Too few accounts were held out to test the risk, so none is listed.")
    elif metrics[f"{prefix}auc_risk_low"] <= 0.5:
        blocks.append("On held-out accounts the risk did no better than chance, so none is listed.")
    else:
        auc, low, high = (metrics[f"{prefix}auc_risk{suffix}"] for suffix in ("", "_low", "_high"))
        blocks.append(f"On held-out accounts the risk had an AUC of {auc:.3f} ({low:.3f} to {high:.3f}).")
        if (precision := metrics.get(f"{prefix}average_precision_risk")) is not None:
            blocks.append(
                f"Its average precision was {precision:.3f}. Ranking accounts by their recent negative links "
                f"had {metrics[f'{prefix}average_precision_risk_rule']:.3f}."
            )
        reasons = model.explain_risk(risk[risk["known"]].nlargest(_MAX_ACCOUNTS, "risk"), k=1)
        rows = (
            reasons[["user", "risk", "conditional_risk"]]
            .astype({"user": str})
            .assign(reason=reasons["reason_1"])
        )
        blocks.append(Table("The watch list: the accounts of highest risk.", rows))
        blocks += [] if previous is None else [_build_increase_table(previous, risk)]
    return Section("Accounts at risk", blocks)


def _build_increase_table(previous: pd.DataFrame, risk: pd.DataFrame) -> Table | str:
    before = risk["user"].map(previous[previous["known"]].set_index("user")["risk"])
    rise = risk["risk"] - before.fillna(risk["risk"].median())
    rows = pd.DataFrame(
        {"user": risk["user"].astype(str), "before": before, "now": risk["risk"], "rise": rise}
    )
    rows = rows[risk["known"] & (rise >= _MIN_INCREASE)].nlargest(_MAX_ACCOUNTS, "rise")
    caption = "The accounts whose risk rose most with this update. A new account is measured from the median."
    return Table(caption, rows) if len(rows) else "No account's risk rose with this update."


def _describe_probation(graph: TemporalGraph) -> str:
    if not graph.probation:
        return "All raters count in full (model.rater_probation=0), so fake accounts can change any score."
    if math.isinf(graph.probation):
        return "Links are weighted by the credibility of their raters, so fake accounts count for little."
    return (
        "Links are weighted by the credibility of their raters only while those are new: an account counts "
        f"in full {graph.time_scale.format_duration(graph.probation)} after its first link "
        "(model.rater_probation)."
    )


def _compare_with_baseline(model: Mapping[str, float], baseline: Mapping[str, float], schedule: str) -> str:
    if model["auc_low"] <= 0.5:
        return f"Updated {schedule}, the model does no better than chance."
    relation = "loses to" if model["auc_high"] < baseline["auc_low"] else "is not distinguishable from"
    relation = "beats" if model["auc_low"] > baseline["auc_high"] else relation
    return f"Updated {schedule}, the model {relation} the reputation rule. test/auc is the AUC of that row."


def _format_schedule(name: str) -> str:
    return name.replace("each", "before each").replace("_", " ")


def _build_table(caption: str, rows: list[dict]) -> Table:
    return Table(caption, pd.DataFrame(rows).fillna(""))
