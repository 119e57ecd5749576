"""The report section on what link features and attributes add."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from srn_torch import metrics
from srn_torch.evaluation.signs import SignEvaluation
from srn_torch.report.content import Section, Table

_TABLE_NAMES = {"link": "link feature", "user": "user attribute", "item": "item attribute"}


def compute_auc_gain(evaluation: SignEvaluation, ablation: SignEvaluation) -> dict[str, float]:
    """Compute the AUC of `ablation`, and the gain over it with DeLong's paired 95% interval."""
    is_positive, variance = evaluation.labels > 0, 0.0
    for is_class in (is_positive, ~is_positive):
        # The fraction of the other class that each link outscores.
        first, second = (
            (rankdata(each.score)[is_class] - rankdata(each.score[is_class])) / (~is_class).sum()
            for each in (evaluation, ablation)
        )
        variance += np.var(first - second, ddof=1) * evaluation.copies / is_class.sum()
    baseline, margin = ablation.metrics["auc"], metrics.Z95 * float(np.sqrt(variance))
    gain = evaluation.metrics["auc"] - baseline
    return {
        "auc_without_columns": baseline,
        "auc_gain": gain,
        "auc_gain_low": gain - margin,
        "auc_gain_high": gain + margin,
    }


def build_columns_section(
    columns: list[str], evaluation: SignEvaluation, values: dict[str, float]
) -> Section:
    """`columns` are from `list_columns`, and `values` from `compute_auc_gain`."""
    features = evaluation.model.encoder.features
    rows = pd.DataFrame(
        {
            "column": topic.partition(":")[2],
            "type": _TABLE_NAMES[topic.partition(":")[0]],
            "features used": ", ".join(
                each.name.rpartition(":")[2] for each in features if each.topic == topic
            )
            or "none",
        }
        for topic in columns
    )
    baseline, gain, low, high = values.values()
    if low == high == 0:
        text = "They add nothing: no column is associated with the training signs, so none is used."
    else:
        verdict = "They improve the predictions." if low > 0 else "They add nothing measurable."
        text = (
            f"{verdict} The AUC is {baseline + gain:.3f} with them, and {baseline:.3f} for a model "
            f"trained without them: a gain of {gain:.3f} (95% interval {low:.3f} to {high:.3f})."
        )
    caption = "A feature is used if it is significantly associated with the training signs."
    return Section("What link features and attributes add", [text, Table(caption, rows)])
