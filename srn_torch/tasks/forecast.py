"""`task=forecast`: each user's most probable next links and items, with a held-out evaluation."""

import logging
from dataclasses import replace

import pandas as pd

from srn_torch.callback import Callback
from srn_torch.data.datasets.loading import load_network
from srn_torch.data.queries import read_pairs
from srn_torch.growth.fitting.fitter import fit_growth
from srn_torch.growth.fitting.study import GrowthStudy, study_growth
from srn_torch.growth.forecasting.baselines import compute_baseline_ranks
from srn_torch.growth.forecasting.driver import Forecasts, compute_held_out_ranks
from srn_torch.growth.forecasting.evaluation import evaluate_methods
from srn_torch.metrics import MIN_CASES
from srn_torch.report.content import Section, Table
from srn_torch.report.growth.fit import build_variant_section
from srn_torch.report.growth.forecast import build_forecast_section, describe_forecasts
from srn_torch.tasks.configs.growth import ForecastConfig
from srn_torch.tasks.growth import get_likelihood_metrics
from srn_torch.tasks.growth_inputs import build_fit_options, load_checkpoint
from srn_torch.tasks.outcome import Outcome

logger = logging.getLogger(__name__)


def run(config: ForecastConfig, callback: Callback) -> Outcome:
    model = None if config.checkpoint is None else load_checkpoint(config)
    if model is None and config.model.name == "auto":
        config = replace(config, model=replace(config.model, name="extended"))
    users = None if config.users is None else read_pairs(config.users, "users", config.data)["user"]
    network, options = load_network(config.data), build_fit_options(config, model)
    log = None if model is None else model.action_log(network, start=config.start, seed=config.seed)

    outcome, study = Outcome(), None
    if test := config.split.test:
        if model is not None:
            logger.info(
                "The checkpoint may have been fitted on the tail, so the held-out figures come from the "
                f"same {model.name} model fitted without it. split.test=0 skips that."
            )
        is_saved, stage = model is None and not config.refit, callback.stage("test")
        study = study_growth(network, test=test, tie_orders=False, errors=is_saved, callback=stage, **options)
        outcome = _evaluate(study, config.k, callback)
    if model is None:
        if study is None:
            model = fit_growth(network, callback=callback.stage("all"), **options)
        else:
            model = study.refit(callback.stage("all")) if config.refit else study.model
        outcome.models["model.pt"] = model

    log = log or model.action_log(network, start=config.start, seed=config.seed)
    forecasts = Forecasts(model.get_kernel_parameters(log), log)
    predictions = {
        f"forecast_{what}.csv": forecasts.predict_top_k(
            users, config.k, links, callback.stage(f"next {what}")
        )
        for what, links in (("links", True), ("items", False))
        if (log.is_link[log.start :] == links).any()
    }
    outcome.tables |= predictions
    previews = [Table(f"The first rows of {name}.", table.head(10)) for name, table in predictions.items()]
    outcome.sections.append(Section("Forecasts", previews))
    return outcome


def _evaluate(study: GrowthStudy, k: int, callback: Callback) -> Outcome:
    name, results = study.model.name, pd.DataFrame()
    if study.test is not None:
        ranks = compute_held_out_ranks(
            study.model.get_kernel_parameters(study.test, len(study.train)),
            study.test,
            callback.stage("ranks"),
        )
        if len(ranks) >= MIN_CASES:
            baselines = compute_baseline_ranks(study.train, study.test, callback.stage("baselines"))
            results = evaluate_methods(name, ranks, baselines, study.log.actor, k)
    if results.empty:
        logger.warning(
            f"Fewer than {MIN_CASES} held-out actions choose an existing user or item, "
            "so the forecasts could not be evaluated."
        )
        return Outcome(get_likelihood_metrics(study))
    return Outcome(
        _flatten_metrics(results, name, k) | get_likelihood_metrics(study),
        objective="test/mrr",
        tables={"forecast_measures.csv": results, "variants.csv": study.comparison.reset_index()},
        headline=[*describe_forecasts(results, name)],
        sections=[build_forecast_section(results, name), build_variant_section(study.comparison)],
    )


def _flatten_metrics(results: pd.DataFrame, name: str, k: int) -> dict[str, float]:
    """Order the metrics for the summary table: the model's first, then each action type's by MRR."""
    metrics = {}
    for key in ("mrr", f"recall@{k}", "mrr_low", "mrr_high"):
        for row in results.sort_values(["actions", "mrr"], ascending=[True, False]).to_dict("records"):
            if row["actions"] != "all" or row["method"] == name:
                parts = [part for part in (row["method"], row["actions"]) if part not in (name, "all")]
                metrics["/".join(["test", *parts, key])] = row[key]
    return {key: metrics[key] for key in ("test/mrr", f"test/recall@{k}")} | metrics
