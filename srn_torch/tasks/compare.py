"""`task=compare`: compare the real network with samples of each variant."""

import logging

from srn_torch.callback import Callback
from srn_torch.data.datasets.loading import load_network
from srn_torch.data.network import Network
from srn_torch.growth.criteria.benchmarks import benchmark_model
from srn_torch.growth.criteria.compare import Comparison, compare_models
from srn_torch.growth.fitting.study import GrowthStudy, study_growth
from srn_torch.growth.model import GrowthModel
from srn_torch.report.growth.benchmarks import build_benchmark_section, describe_benchmarks
from srn_torch.report.growth.compare import build_comparison_sections, describe_match
from srn_torch.report.growth.fit import build_variant_section
from srn_torch.report.growth.waiting import build_waiting_sections
from srn_torch.tasks.configs.growth import CompareConfig
from srn_torch.tasks.growth_inputs import build_fit_options, load_checkpoint
from srn_torch.tasks.outcome import Outcome

MAX_BENCHMARK_SAMPLES = 3


def run(config: CompareConfig, callback: Callback) -> Outcome:
    network = load_network(config.data)
    outcome, study, _, model = study_and_compare(network, config, callback)
    samples, stage = min(config.samples, MAX_BENCHMARK_SAMPLES), callback.stage("benchmarks")
    benchmarks = benchmark_model(network, model, len(study.log), samples, config.seed, stage)
    if len(benchmarks):
        scores = benchmarks.rename(columns={"sampled": model.name})[["real", model.name]].stack().dropna()
        outcome.metrics |= {f"{name}/{metric}": value for (metric, name), value in scores.items()}
        outcome.tables["benchmarks.csv"] = benchmarks.reset_index()
        outcome.headline += describe_benchmarks(benchmarks, model.name)
        outcome.sections.insert(1, build_benchmark_section(benchmarks, model.name, samples))
    return outcome


def study_and_compare(
    network: Network, config: CompareConfig, callback: Callback
) -> tuple[Outcome, GrowthStudy, Comparison, GrowthModel]:
    """Return the outcome of the paper's criteria, and what it was computed from."""
    loaded = None if config.checkpoint is None else load_checkpoint(config)
    if loaded is not None:
        logging.getLogger(__name__).info(
            f"The {loaded.name} model's samples come from the checkpoint. The other variants, and all the "
            "likelihoods, are fitted to these data."
        )
    levels = None if loaded is None else loaded.levels
    study = study_growth(
        network, levels=levels, tie_orders=False, callback=callback, **build_fit_options(config, loaded)
    )
    model = study.model if loaded is None else loaded
    comparison = compare_models(
        study.log,
        {**study.models, model.name: model},
        config.samples,
        seed=config.seed,
        callback=callback,
    )
    means = comparison.table()
    # The console summary shows the first few metrics, so pair the real and the model's values.
    keys = [(key, name) for key in means.index[::-1] for name in ("real", model.name)]
    values = means.stack().reindex(list(dict.fromkeys([*keys, *means.stack().index])))
    outcome = Outcome(
        metrics={f"{name}/{key}": value for (key, name), value in values.items()},
        models={"model.pt": model} if loaded is None else {},
        tables={
            "criteria.csv": means.reset_index(),
            "criteria_samples.csv": comparison.criteria,
            "curves.csv": comparison.curves,
            "variants.csv": study.comparison.reset_index(),
        },
        headline=[describe_match(means, comparison.table("std"), model.name)],
        sections=[
            *build_comparison_sections(comparison, model.name),
            *build_waiting_sections(model.waiting, study.log, config.seed),
            build_variant_section(study.comparison),
        ],
    )
    return outcome, study, comparison, model
