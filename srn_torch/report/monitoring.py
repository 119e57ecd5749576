"""The report of `task=update`: the metrics of each batch, and whether a refit is due."""

from typing import TYPE_CHECKING

import pandas as pd

from srn_torch.evaluation.monitoring import DRIFT_TESTS, MIN_ROWS, DriftResult
from srn_torch.report.content import Chart, Section, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TABLE_BATCHES = 20
_MAIN_METRICS = {"auc": "AUC", "rmse": "RMSE", "ndcg@10": "nDCG@10"}


def format_verdict(results: list[DriftResult]) -> str:
    """State whether a refit is due, with the evidence."""
    if not results:
        return (
            f"It is too early to tell whether a refit is due: a drift test needs {MIN_ROWS} scored rows and "
            "a reference value."
        )
    drifted = [result for result in results if result.has_drifted]
    verdict = "A refit is due." if drifted else "No refit is due."
    return " ".join([verdict, *map(_format_result, drifted or results)])


def build_monitoring_section(series: pd.DataFrame, results: list[DriftResult]) -> Section:
    """`series` is the result of `build_metric_series`."""
    caption = "Each batch was scored before the model took it, on the rows that the model did not have."
    blocks: list[str | Table | Chart] = [format_verdict(results)]
    if len(series) > 1:
        labels = _MAIN_METRICS | {test.name: test.label for test in DRIFT_TESTS}
        blocks += [_build_chart(series, name, label) for name, label in labels.items() if name in series]
    shown = ["batch", "rows", *_MAIN_METRICS]
    shown += [test.name + suffix for test in DRIFT_TESTS for suffix in ("", "_expected")]
    return Section("Monitoring", [*blocks, Table(caption, series.filter(shown).tail(_TABLE_BATCHES))])


def _format_result(result: DriftResult) -> str:
    batches = "batch" if result.batch_count == 1 else f"{result.batch_count} batches"
    return (
        f"In the last {batches} ({result.row_count:,} rows), the {result.test.label} is "
        f"{result.observed:.3g}, against {result.expected:.3g} from {result.reference}."
    )


def _build_chart(series: pd.DataFrame, name: str, label: str) -> Chart:
    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        axes.plot(series["batch"], series[name], marker=".", label="observed")
        if f"{name}_expected" in series:
            axes.plot(series["batch"], series[f"{name}_expected"], linestyle="--", label="expected")
            axes.legend()
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="Batch", ylabel=label[0].upper() + label[1:])

    return Chart(f"monitoring_{name.replace('@', '_at_')}", f"The {label} of each batch.", draw)
