"""Shared by `task=ratings` and `task=ranking`: evaluate on held-out ratings, then refit on all of them."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from srn_torch._utils.resources import resolve_device
from srn_torch.callback import Callback
from srn_torch.data.datasets.loading import load_network
from srn_torch.data.deduplicate import settle
from srn_torch.data.network import Links, Network
from srn_torch.evaluation.recommend.estimates import Comparison
from srn_torch.evaluation.recommend.exposure import compute_penalty_curve
from srn_torch.features.homophily import detect_homophily
from srn_torch.models.recommend.base import ItemRecommender
from srn_torch.models.recommend.splits import RatingSplit, split_for_test
from srn_torch.models.recommend.trainer import disable_links
from srn_torch.report.recommend import ablations, accuracy, exposure, tables
from srn_torch.tasks.configs.recommend import RecommendConfig
from srn_torch.tasks.outcome import Outcome
from srn_torch.tasks.predict import add_predictions, read_query
from srn_torch.training.settings import BRISettings

logger = logging.getLogger(__name__)

type Fit = Callable[..., ItemRecommender]


def run_task(
    config: RecommendConfig, callback: Callback, fit: Fit, compare: Callable[..., Comparison]
) -> Outcome:
    """`fit` is `fit_ratings` or `fit_ranking`, and `compare` the matching `compare_*_models`."""
    query, network = read_query(config, config.task, config.data), load_network(config.data)
    split = split_for_test(network, config.split.test, config.seed, config.split.protocol)
    network, outcome = settle(network), Outcome()
    # With None the fit chooses, since the training set may have too few distinct times to validate by time.
    protocol = "random" if split.protocol == "random" else None
    fit = partial(fit, seed=config.seed, device=resolve_device(config.device), protocol=protocol)

    models = _fit_test_models(fit, split, config.model, callback)
    model = next(iter(models.values()))
    comparison = compare(models, split.train, split.test) if len(split.test) else None
    if comparison is not None and comparison.has_enough_data():
        _add_test_results(outcome, comparison, model, split, config)
    else:
        comparison = None
        logger.info("Too few ratings are held out to measure the model's accuracy.")
    _add_link_ablation(outcome, comparison, network, config.seed)
    if network.user_attributes is not None or network.item_attributes is not None:
        outcome.sections.append(ablations.build_attributes_section(comparison, model, split.protocol))
    outcome.metrics |= model.summary
    outcome.objective = next(iter(model.summary), None)

    # Undated links are kept out of the test only. They precede every query to the saved model.
    model = models.get(ablations.WITH_UNDATED_LINKS, model)
    del models
    if config.split.test and config.refit:
        settings, summary = model.settings, model.summary
        del model, split
        model = fit(network, settings, summary=summary, callback=callback.stage("fit"))
    elif len(split.test):
        model = model.withhold(split.test)
    outcome.models["model.pt"], outcome.user_factors = model, model.user_factors()
    outcome.sections.append(tables.build_hyperparameter_section(config.model, model.settings))
    add_predictions(outcome, model, query, config.k, for_all=config.task == "ranking")
    if model.has_status:
        outcome.tables["status.csv"] = model.status()
    return outcome


def _fit_test_models(
    fit: Fit, split: RatingSplit, settings: BRISettings, callback: Callback
) -> dict[str, ItemRecommender]:
    """Return the model under test first, and then its variants with other inputs."""
    train, variants = split.train, {}
    if split.all_links is not None:
        # It has its own search, so that no choice of the tested model depends on the undated links.
        linked, stage = replace(train, coded_links=split.all_links), callback.stage("with undated links")
        variants[ablations.WITH_UNDATED_LINKS] = fit(linked, settings, callback=stage)
        if not len(train.coded_links):
            settings = disable_links(settings)
    model = fit(train, settings, callback=callback.stage("evaluation"))
    if len(split.test) and len(train.coded_links) and model.uses_links:
        unlinked, stage = replace(train, coded_links=Links.empty()), callback.stage("without links")
        variants[ablations.WITHOUT_LINKS] = fit(unlinked, disable_links(model.settings), callback=stage)
    if len(split.test) and model.informative_columns:
        stripped = replace(train, user_attributes=None, item_attributes=None)
        stage = callback.stage("without attributes")
        variants[ablations.WITHOUT_ATTRIBUTES] = fit(stripped, model.settings, callback=stage)
    return {model.settings.name: model} | variants


def _add_test_results(
    outcome: Outcome,
    comparison: Comparison,
    model: ItemRecommender,
    split: RatingSplit,
    config: RecommendConfig,
) -> None:
    name, values = comparison.model_name, split.train.coded_ratings.value
    outcome.metrics |= {f"test/{key}": comparison.estimate(name, key).value for key in comparison.metrics}
    for key in comparison.metrics:
        low, high = comparison.compute_interval(name, key)
        outcome.metrics |= {f"test/{key}_low": low, f"test/{key}_high": high}
    outcome.tables["test_predictions.csv"] = comparison.predictions
    relevant = values[model.like_rule.is_like(values)] if config.task == "ranking" else values
    min_like = relevant.min() if len(relevant) < len(values) else None
    description = accuracy.describe_protocol(split.protocol, len(split.test), min_like)
    outcome.headline.append(accuracy.describe_result(comparison))
    outcome.sections.append(accuracy.build_accuracy_section(comparison, description))
    outcome.sections.append(accuracy.build_activity_section(comparison))
    if comparison.exposure:
        outcome.metrics |= {f"test/{key}": value for key, value in comparison.exposure[name].items()}
        curve = compute_penalty_curve(model, split.train, split.test, config.seed)
        outcome.sections.append(exposure.build_exposure_section(comparison, curve))


def _add_link_ablation(outcome: Outcome, comparison: Comparison | None, network: Network, seed: int) -> None:
    homophily = detect_homophily(network, seed)
    outcome.sections.append(ablations.build_links_section(comparison, len(network.coded_links), homophily))
    if comparison is not None and ablations.WITH_UNDATED_LINKS in comparison.totals:
        outcome.headline.append(ablations.describe_undated_links(comparison))
    if homophily is False:
        outcome.headline.append(ablations.NO_HOMOPHILY)
