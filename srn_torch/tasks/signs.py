"""`task=signs`: evaluate a sign model on held-out links, refit it, and predict the sign of every link."""

import logging
from typing import Any

from srn_torch._utils.resources import resolve_device
from srn_torch.callback import Callback
from srn_torch.data.datasets.loading import load_network
from srn_torch.data.deduplicate import settle
from srn_torch.data.splits import LinkSplit, is_time_split
from srn_torch.evaluation.signs import (
    SignEvaluation,
    drop_columns,
    evaluate_baselines,
    sign_splits,
    try_signs,
)
from srn_torch.features.signs.columns import list_columns
from srn_torch.metrics import compute_average_precision
from srn_torch.models.signs.decision import warn_if_at_chance
from srn_torch.models.signs.fit import fit_signs
from srn_torch.report.signs import review, sections
from srn_torch.report.signs import temporal as temporal_sections
from srn_torch.report.signs.columns import build_columns_section, compute_auc_gain
from srn_torch.tasks.configs.signs import SignsConfig
from srn_torch.tasks.outcome import Outcome

logger = logging.getLogger(__name__)


def run(config: SignsConfig, callback: Callback) -> Outcome:
    network = load_network(config.data)
    is_temporal = is_time_split(network, config.split)
    splits = sign_splits(network, config.split, config.seed)
    # In a dated log, a repeated link is a separate event.
    network = network if is_temporal else settle(network, quiet=True)
    options: dict[str, Any] = {"seed": config.seed, "device": resolve_device(config.device)}
    outcome, evaluation = Outcome(), None
    if splits:
        evaluation = try_signs(splits, config.model, callback=callback.stage("evaluation"), **options)
        _add_test_results(outcome, splits, evaluation, config.seed)
        if evaluation.model.uses_attributes and (columns := list_columns(network)):
            ablation = evaluation  # A model that selected no feature is the model without the columns.
            if evaluation.model.encoder or len(splits) > 1:
                ablation = try_signs(
                    drop_columns(splits), config.model, callback=callback.stage("ablation"), **options
                )
            values = compute_auc_gain(evaluation, ablation)
            outcome.metrics |= {f"test/{name}": value for name, value in values.items()}
            outcome.sections.append(build_columns_section(columns, evaluation, values))
    else:
        logger.info("Accuracy is not measured: there are too few labels of each sign to hold out.")
    if evaluation is not None and len(splits) == 1 and not config.refit:
        model = evaluation.model
    else:
        protocol = "time" if is_temporal else "edge" if network.coded_links.sign.all() else None
        options |= {"protocol": protocol, "has_test_set": bool(splits), "callback": callback.stage("fit")}
        model = fit_signs(network, config.model, **options)
    # The refit validates on test labels too, so a hyperparameter search gets the evaluated model's metrics.
    outcome.metrics |= (model if evaluation is None else evaluation.model).summary
    outcome.objective = "validation/auc" if "validation/auc" in outcome.metrics else None

    network, signs = model.predict_training_signs(network)
    if model.has_risk:
        outcome.tables["risk.csv"] = risk = model.risk()
        outcome.sections.append(temporal_sections.build_risk_section(model, risk, outcome.metrics))
    outcome.metrics["negative_share"] = float((signs["sign"] < 0).mean())
    outcome.models["model.pt"], outcome.tables["signs.csv"] = model, signs
    if model.has_status:
        outcome.tables["status.csv"] = model.status()
    outcome.user_factors = model.user_factors()
    outcome.sections.append(
        sections.build_network_section(model, network, signs["sign"].to_numpy(), config.seed)
    )
    return outcome


def _add_test_results(
    outcome: Outcome, splits: list[LinkSplit], evaluation: SignEvaluation, seed: int
) -> None:
    average_precision = compute_average_precision(evaluation.labels, evaluation.score)
    values = evaluation.metrics | {"average_precision": average_precision}
    reverse_unknown = evaluation.compute_metrics(~evaluation.reverse_known)
    for suffix in ("", "_low", "_high") if reverse_unknown else ():
        values[f"auc_reverse_unknown{suffix}"] = reverse_unknown[f"auc{suffix}"]
    outcome.metrics |= {f"test/{name}": value for name, value in values.items()}
    warn_if_at_chance(outcome.metrics, "test")
    if evaluation.backtest is None:
        baselines = evaluate_baselines(splits, evaluation, seed)
        outcome.sections.append(sections.build_test_section(splits, evaluation, baselines))
    else:
        outcome.sections.append(temporal_sections.build_test_section(evaluation, evaluation.backtest))
        outcome.headline.append(temporal_sections.build_schedule_table(evaluation.backtest))
    outcome.tables["test_predictions.csv"] = evaluation.to_frame()
    if splits[0].protocol != "balanced":  # Precision on a resampled test set would not hold in use.
        outcome.tables["thresholds.csv"] = thresholds = review.build_threshold_table(evaluation)
        outcome.sections.append(review.build_review_section(evaluation, thresholds))
