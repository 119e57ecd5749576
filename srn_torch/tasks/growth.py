"""`task=growth`: fit the growth model and its variants, test the causes, and report the shares."""

import pandas as pd

from srn_torch.callback import Callback
from srn_torch.data.datasets.loading import load_network
from srn_torch.growth.causes.check import check_study
from srn_torch.growth.causes.reciprocity import measure_reciprocity
from srn_torch.growth.causes.shares import compute_mean_shares, compute_shares_over_time
from srn_torch.growth.fitting.study import GrowthStudy, study_growth
from srn_torch.report.growth.attributes import build_attribute_sections, describe_attributes
from srn_torch.report.growth.causes import build_causes_section, describe_verdicts
from srn_torch.report.growth.classes import build_class_section
from srn_torch.report.growth.drivers import build_driver_section
from srn_torch.report.growth.effects import (
    build_effect_table,
    describe_reciprocity,
    describe_shares,
    format_effects,
    get_extra_labels,
    to_latex,
    to_markdown,
)
from srn_torch.report.growth.fit import build_parameter_section, build_variant_section
from srn_torch.report.growth.waiting import build_waiting_sections
from srn_torch.tasks.configs.growth import GrowthConfig
from srn_torch.tasks.growth_inputs import build_fit_options
from srn_torch.tasks.outcome import Outcome

HELD_OUT = "test_log_likelihood_per_action"


def run(config: GrowthConfig, callback: Callback) -> Outcome:
    network = load_network(config.data)
    study = study_growth(network, test=config.split.test, callback=callback, **build_fit_options(config))
    model, attribution = study.model, study.attribution()
    causes = check_study(study, attribution, callback.stage("causes"))
    reciprocity = measure_reciprocity(study.log, attribution, config.seed)
    shares, labels = compute_mean_shares(study, attribution), get_extra_labels(model)
    effects = build_effect_table(shares, causes, labels, is_reciprocal=reciprocity is not None)
    sentences = describe_shares(effects, attribution["kind"].value_counts(), model.name)
    metrics = _collect_metrics(study, causes, effects)
    if reciprocity:
        sentences.insert(0, describe_reciprocity(reciprocity, model))
        metrics |= {f"reciprocity/{key}": value for key, value in reciprocity._asdict().items()}
    over_time, ratios = compute_shares_over_time(study, attribution), model.attribute_effects()
    parameters = model.summary()
    if study.tie_spread is not None:
        parameters = parameters.join(study.tie_spread["std"].rename("tie_order_std"))

    tables = {
        "causes.csv": causes.reset_index(),
        "effects.csv": effects,
        "shares_over_time.csv": over_time,
        "parameters.csv": parameters.reset_index(),
        "variants.csv": study.comparison.reset_index(),
        "power_laws.csv": model.curves(),
        "attribution.csv": attribution,
    }
    if len(ratios):
        tables["attribute_effects.csv"] = ratios.reset_index()
    attribute_sections = build_attribute_sections(ratios, study.comparison, model.name)
    if model.latent:
        tables["class_matrices.csv"] = model.class_matrices()
        attribute_sections.append(build_class_section(tables["class_matrices.csv"]))
    formatted = format_effects(effects)
    return Outcome(
        metrics,
        objective=f"{'test' if HELD_OUT in study.comparison else 'train'}/log_likelihood_per_action",
        models={"model.pt": model},
        tables=tables,
        texts={"effects.md": to_markdown(formatted), "effects.tex": to_latex(formatted)},
        headline=[*describe_verdicts(causes), *sentences, *describe_attributes(ratios[ratios["kind"] == ""])],
        sections=[
            build_causes_section(causes),
            build_driver_section(sentences, effects, over_time, study.log, model.verdict),
            *attribute_sections,
            build_variant_section(study.comparison),
            build_parameter_section(model, parameters),
            *build_waiting_sections(model.waiting, study.train, config.seed),
        ],
    )


def get_likelihood_metrics(study: GrowthStudy) -> dict[str, float]:
    """Return the likelihood metrics of the configured variant."""
    row, waiting = study.comparison.loc[study.model.name], study.model.waiting
    keys = "log_likelihood", "log_likelihood_per_action", "converged"
    metrics = {f"train/{key}": row[key] for key in keys}
    if study.test is not None:
        if HELD_OUT in row:
            metrics["test/log_likelihood_per_action"] = row[HELD_OUT]
        if waiting.fitted:
            times = study.log.time[study.log.start :]
            metrics["test/waiting_time_gain"] = waiting.gain(times, study.test.start - study.log.start)
    return metrics


def _collect_metrics(study: GrowthStudy, causes: pd.DataFrame, effects: pd.DataFrame) -> dict[str, float]:
    """Order the metrics by importance, since the console summary shows only the first few."""
    statistics = causes[["adjusted_share", "ratio", "z", "expected_ratio"]].stack().dropna()
    metrics = {f"causes/{effect}/{key}": value for (effect, key), value in statistics.items()}
    metrics |= get_likelihood_metrics(study)
    ranking = HELD_OUT if HELD_OUT in study.comparison else "log_likelihood_per_action"
    for measure in dict.fromkeys([ranking, "bic", "log_likelihood", *study.comparison]):
        metrics |= {f"variants/{name}/{measure}": value for name, value in study.comparison[measure].items()}
    return metrics | dict(zip(effects["kind"] + "s/" + effects["mechanism"], effects["share"], strict=True))
