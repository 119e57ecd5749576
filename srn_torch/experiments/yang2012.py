"""The tables and figures on signs of Yang et al. (2012), and the paper's claims about each."""

import numpy as np
import pandas as pd

from srn_torch.callback import Callback
from srn_torch.errors import UserError
from srn_torch.experiments.configs import Figure4Config, Figure5Config, LabelsConfig, Table1Config
from srn_torch.experiments.sign_study import (
    Cell,
    Claims,
    Labels,
    SignStudy,
    build_accuracy_chart,
    exceeds,
    format_labels,
)
from srn_torch.registry import get_model_spec
from srn_torch.report.content import Table
from srn_torch.tasks.outcome import Outcome

# The paper's accuracies, by the model and the labels given.
_LABEL_FRACTIONS = (0, 0.01, 0.05, 0.2, 0.5, 0.9)
PAPER: dict[str, dict[Labels, float]] = {
    "random": {0: 0.500},
    "fip": {0: 0.591},
    "correlation": {0: 0.644},
    "triads": {0.9: 0.934},
    "balance": dict(zip(_LABEL_FRACTIONS, (0.539, 0.557, 0.582, 0.601, 0.662, 0.735), strict=True)),
    "status": dict(zip(_LABEL_FRACTIONS, (0.617, 0.719, 0.757, 0.799, 0.824, 0.843), strict=True)),
    "bri": dict(
        zip(
            (0, 100, 0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9),
            (0.709, 0.709, 0.731, 0.747, 0.776, 0.818, 0.836, 0.869, 0.894, 0.912),
            strict=True,
        )
    ),
    "bri_balance": dict(zip(_LABEL_FRACTIONS, (0.711, 0.734, 0.751, 0.821, 0.870, 0.912), strict=True)),
    "bri_status": dict(zip(_LABEL_FRACTIONS, (0.714, 0.739, 0.763, 0.833, 0.884, 0.925), strict=True)),
}
_PAPER_TRIADS_GAP = PAPER["triads"][0.9] - PAPER["bri"][0.9]  # The gap that the paper calls comparable.


def run_table1(config: Table1Config, callback: Callback) -> Outcome:
    """Compare BRI at each number of labels with the baselines."""
    study = SignStudy(config, callback)
    cells = [(name, labels) for name in config.models for labels in config.labels]
    rows = _compute_accuracy_by_labels(study, list(dict.fromkeys([*config.baselines.items(), *cells])))
    caption = (
        "Accuracy by labels given. The paper's triads (LOO-LR) has all labels but one. "
        "bri_evidence is not in the paper."
    )
    chart = build_accuracy_chart(
        "table1", "Accuracy by labels given.", rows[rows["model"].isin(config.models)]
    )
    return study.build_outcome("Table 1", rows, check_table1_claims(rows), Table(caption, rows), chart)


def check_table1_claims(rows: pd.DataFrame) -> Claims:
    bri, triads = (_get_curve(rows, name) for name in ("bri", "triads"))
    by_fraction = bri[[text == "0" or text.endswith("%") for text in bri.index]]
    ordered = by_fraction.sort_index(
        key=lambda texts: texts.map(lambda text: float(text.rstrip("%")))
    ).to_numpy()
    unlabelled, hundred_labels, most_labels = bri.reindex(["0", "100", "90%"])
    return {
        "Without labels, BRI is right on over 70% of links": exceeds(unlabelled, 0.7),
        "Accuracy rises with the share of labels": exceeds(ordered[1:], ordered[:-1]),
        "100 labels add less than a point": exceeds(unlabelled + 0.01, hundred_labels),
        "With 90% of labels, BRI is as close to triads as in the paper": exceeds(
            most_labels + _PAPER_TRIADS_GAP, triads.get("90%", np.nan)
        ),
    }


def run_table2(config: LabelsConfig, callback: Callback) -> Outcome:
    """Compare the balance and status heads, alone and combined with BRI."""
    study = SignStudy(config, callback)
    rows = _compute_accuracy_by_labels(
        study, [(name, labels) for name in config.models for labels in config.labels]
    )
    caption = "Accuracy by labels given."
    chart = build_accuracy_chart("table2", caption, rows)
    return study.build_outcome("Table 2", rows, check_table2_claims(rows), Table(caption, rows), chart)


def check_table2_claims(rows: pd.DataFrame) -> Claims:
    names = ["balance", "status", "bri", "bri_balance", "bri_status"]
    accuracy = rows.pivot(index="labels", columns="model", values="accuracy").reindex(columns=names)
    return {
        "Balance alone is the worst at every share of labels": exceeds(
            accuracy.drop(columns="balance").min(axis=1, skipna=False), accuracy["balance"]
        ),
        "The balance head changes BRI by less than a point": exceeds(
            0.01, (accuracy["bri_balance"] - accuracy["bri"]).abs()
        ),
        "The status head improves BRI at every share of labels": exceeds(
            accuracy["bri_status"], accuracy["bri"]
        ),
        "Status alone stays within ten points of BRI": exceeds(accuracy["status"] + 0.1, accuracy["bri"]),
    }


def run_figure4(config: Figure4Config, callback: Callback) -> Outcome:
    """Measure accuracy without labels, by the number of dimensions."""
    study = SignStudy(config, callback)
    grid = [(name, size) for name in config.models for size in config.dimensions]
    rows = study.compute_accuracies(
        [Cell(name, 0, {"dimensions": size} if get_model_spec(name).factors else {}) for name, size in grid]
    )
    rows.insert(1, "dimensions", [size for _, size in grid])
    rows["paper"] = [_get_paper_accuracy(name, 0) for name, _ in grid]
    caption = "The paper's figures are those of its Table 1, which names no number of dimensions."
    chart = build_accuracy_chart("figure4", "Accuracy without labels.", rows, "dimensions")
    return study.build_outcome("Figure 4", rows, check_figure4_claims(rows), chart, Table(caption, rows))


def check_figure4_claims(rows: pd.DataFrame) -> Claims:
    best = rows.groupby("model")["accuracy"].max().reindex(["bri", "correlation", "fip", "random"])
    return {
        "BRI beats all three baselines": exceeds(best["bri"], best.drop("bri")),
        "Correlation is second best": exceeds(
            best[["bri", "correlation", "correlation"]], best[["correlation", "fip", "random"]]
        ),
    }


def run_figure5(config: Figure5Config, callback: Callback) -> Outcome:
    """Measure accuracy without labels, by the mixture p = q and by the weight of ratings."""
    study = SignStudy(config, callback)
    if not study.has_ratings:
        raise UserError("bri_figure5 varies the weight of ratings, so it needs data.ratings.")
    points = [
        *(("p = q", value, {"p": value, "q": value}) for value in config.mixtures),
        *(("rating_weight", value, {"rating_weight": value}) for value in config.rating_weights),
    ]
    rows = study.compute_accuracies(
        [Cell(name, 0, settings) for name in config.models for *_, settings in points]
    )
    rows.insert(1, "setting", [setting for _ in config.models for setting, _, _ in points])
    rows.insert(2, "value", [value for _ in config.models for _, value, _ in points])
    charts = [
        build_accuracy_chart(
            f"figure5/{position}",
            f"Accuracy by {setting}.",
            group.rename(columns={"value": setting}),
            setting,
        )
        for position, (setting, group) in zip(
            ("top", "bottom"), rows.groupby("setting", sort=False), strict=True
        )
    ]
    caption = "The paper's text gives no figures for these curves, only that the best p = q is about 0.2."
    return study.build_outcome("Figure 5", rows, check_figure5_claims(rows), *charts, Table(caption, rows))


def check_figure5_claims(rows: pd.DataFrame) -> Claims:
    mixture, weight = (
        _get_curve(rows[rows["setting"] == setting], "bri", "value") for setting in ("p = q", "rating_weight")
    )
    is_near = (mixture.index >= 0.1) & (mixture.index <= 0.4)
    largest = weight[weight.index.max()] if len(weight) > 1 else np.nan
    return {
        "The best p = q is near 0.2 (0.1 to 0.4)": exceeds(mixture[is_near].max(), mixture[~is_near].max()),
        "Without ratings, BRI is within five points of a coin": exceeds(
            0.05, abs(weight.get(0.0, np.nan) - 0.5)
        ),
        "The largest weight of ratings costs less than five points": exceeds(largest + 0.05, weight.max()),
    }


def _compute_accuracy_by_labels(study: SignStudy, cells: list[tuple[str, Labels]]) -> pd.DataFrame:
    rows = study.compute_accuracies([Cell(name, labels, {}) for name, labels in cells])
    rows.insert(1, "labels", [format_labels(labels) for _, labels in cells])
    return rows.assign(paper=[_get_paper_accuracy(name, labels) for name, labels in cells])


def _get_paper_accuracy(name: str, labels: Labels) -> float:
    return PAPER.get(name, {}).get(labels, np.nan)


def _get_curve(rows: pd.DataFrame, name: str, x_column: str = "labels") -> pd.Series:
    """Return one model's accuracies, which are empty if it is not in the grid."""
    return rows[rows["model"] == name].set_index(x_column)["accuracy"]
