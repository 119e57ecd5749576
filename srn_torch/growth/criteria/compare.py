"""Goodness of fit: the criteria and curves of a real log and of sampled logs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from srn_torch._utils.jit import map_in_threads
from srn_torch.callback import SILENT, Callback
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.counting.driver import replay_pools
from srn_torch.growth.criteria import dynamics, influence, structure
from srn_torch.growth.criteria.dynamics import Observations
from srn_torch.growth.kernels.histories import Histories
from srn_torch.growth.likelihood.counts import Counts
from srn_torch.growth.model import GrowthModel

REAL = "real"
SAMPLES = 10
BINS = 16
MIN_BIN_SIZE = 10
INSIDE, ASSORTATIVITY = "links_inside_", "assortativity_"  # Prefixes of each user attribute's criteria.
RATING_VALUE = "rating_value_"  # The prefix of Figure 5's curve for each rating level.


@dataclass(frozen=True)
class Comparison:
    """Measurements in long form. `network` is "real" or a model's name; `sample` numbers its samples."""

    criteria: pd.DataFrame  # network, sample, criterion, value
    curves: pd.DataFrame  # network, sample, curve, x, y

    def table(self, statistic: str = "mean") -> pd.DataFrame:
        """Return the `statistic` over samples, with a row per criterion and a column per network."""
        values = self.criteria.groupby(["criterion", "network"], sort=False)["value"]
        real = self.criteria[self.criteria["network"] == REAL].dropna()
        table = values.agg(statistic).unstack()
        return table.reindex(index=real["criterion"], columns=self.criteria["network"].unique())

    def get_band(self, curve: str, network: str) -> pd.DataFrame:
        """Return the `mean`, `min` and `max` of `curve` over the samples of `network`, by x."""
        rows = self.curves[(self.curves["curve"] == curve) & (self.curves["network"] == network)]
        return rows.groupby("x")["y"].agg(["mean", "min", "max"])


def compare_models(
    log: ActionLog,
    models: Mapping[str, GrowthModel],
    samples: int = SAMPLES,
    *,
    seed: int = 0,
    callback: Callback = SILENT,
) -> Comparison:
    """Compute the criteria of a real log and of samples from each model.

    Args:
        log: The real log. Each sample continues its initial state and reuses its timestamps.
        models: The models, by their names in the result.
        samples: The number of samples per model.
        seed: Seeds the samples and the sampled criteria.
        callback: Receives the progress, and caches each model's results for a resumed run.

    Returns:
        The criteria and curves of every network.
    """
    statistics = NetworkStatistics(log, seed)

    def measure_samples(model: GrowthModel, stage: Callback) -> list[dict[str, Any]]:
        initial, actions = log.head(log.start), len(log) - log.start
        logs = model.sample_logs(samples, actions, seed=seed, initial=initial, callback=stage)
        measure = partial(statistics.measure, threads=math.ceil(torch.get_num_threads() / samples))
        return list(map_in_threads(measure, (replace(sample, time=log.time) for sample in logs)))

    results = {REAL: [statistics.real]}
    for name, model in models.items():
        results[name] = callback.run_cached(f"samples of {name}", partial(measure_samples, model))
    criteria, curves = [], []
    for name, measurements in results.items():
        for sample, result in enumerate(measurements):
            criteria += [(name, sample, *pair) for pair in result["criteria"].items()]
            curves += [(name, sample, key, *xy) for key, points in result["curves"].items() for xy in points]
    return Comparison(
        pd.DataFrame(criteria, columns=["network", "sample", "criterion", "value"]),
        pd.DataFrame(curves, columns=["network", "sample", "curve", "x", "y"]),
    )


class NetworkStatistics:
    """Measures logs with the cut-offs and bins of one real log, which makes the results comparable."""

    def __init__(self, real: ActionLog, seed: int = 0) -> None:
        self.seed, degrees = seed, structure.count_degrees(real)
        self.cutoffs = {name: structure.select_power_law_cutoff(values) for name, values in degrees.items()}
        self._edges: dict[str, np.ndarray] = {}  # Set by the first log measured.
        self.real = self.measure(real)

    def measure(self, log: ActionLog, threads: int = 0) -> dict[str, Any]:
        """Return `criteria` by name (NaN if undefined) and `curves` as lists of (x, y), using `threads`."""
        repeated = log.is_repeat[log.start :].sum() / max(log.is_link[log.start :].sum(), 1)
        extra, log = {"repeated_links": repeated} if log.keep_repeats else {}, log.drop_repeats()
        degrees, distances = structure.count_degrees(log), structure.compute_link_distances(log)
        histories = Histories(log)
        similarities = influence.compute_link_similarities(histories)
        growth = influence.compute_similarity_growth(similarities)
        criteria = {
            f"{name}_exponent": structure.fit_power_law_exponent(values, self.cutoffs[name])
            for name, values in degrees.items()
        }
        criteria["effective_diameter"] = structure.estimate_effective_diameter(log, seed=self.seed)
        criteria["item_adoption"], criteria["rating_adoption"] = influence.estimate_adoption_slopes(histories)
        criteria["similarity_growth"] = pd.Series(growth[1]).mean()
        criteria["link_distance"] = pd.Series(distances).mean()
        criteria["link_similarity"], defined_fraction = influence.compute_selection(similarities)
        criteria["similarity_defined"] = np.nan if log.is_link.all() else defined_fraction
        criteria["answered_links"] = structure.compute_reciprocity(log)
        criteria |= extra
        for column, attribute in enumerate(log.attributes.users):
            names = INSIDE + attribute.name, ASSORTATIVITY + attribute.name
            criteria |= dict(zip(names, structure.compute_assortativity(log, column), strict=True))

        observed = _observe_dynamics(replay_pools(histories, threads), log.levels)
        observed["similarity_growth"] = growth
        curves = {name: self._compute_bin_means(name, x, y) for name, (x, y) in observed.items()}
        curves |= {name: self._compute_survival(name, values) for name, values in degrees.items()}
        curves["link_distance"] = pd.Series(distances).value_counts(normalize=True).sort_index()
        return {
            "criteria": {name: float(value) for name, value in criteria.items()},
            "curves": {name: list(map(list, curve.items())) for name, curve in curves.items()},
        }

    def _compute_bin_means(self, name: str, x: np.ndarray, y: np.ndarray) -> pd.Series:
        """Return the mean of `y` by bin centre, for bins with at least `MIN_BIN_SIZE` observations."""
        over_time = name.startswith((RATING_VALUE, "social_only", "link_share"))
        edges = self._edges.setdefault(name, _make_integer_edges(x, geometric=not over_time))
        # The first and last bins are outside the edges, and are dropped.
        bins = np.searchsorted(edges, np.arange(x.max(initial=0) + 1), "right")[x.astype(np.intp)]
        sizes, sums = (np.bincount(bins, weights, len(edges) + 1)[1:-1] for weights in (None, y))
        filled = sizes >= MIN_BIN_SIZE
        return pd.Series(sums[filled] / sizes[filled], ((edges[:-1] + edges[1:] - 1) / 2)[filled])

    def _compute_survival(self, name: str, values: np.ndarray) -> pd.Series:
        """Return the fraction of `values` that are at least x."""
        x = self._edges.setdefault(name, _make_integer_edges(values, geometric=True))[:-1]
        return pd.Series((len(values) - np.searchsorted(np.sort(values), x)) / max(len(values), 1), x)


def _observe_dynamics(counts: Counts, levels: np.ndarray) -> dict[str, Observations]:
    curves = {"new_actor": dynamics.observe_new_actors(counts), "link_share": dynamics.observe_links(counts)}
    for kind, links in (("links", True), ("ratings", False)):
        curves[f"new_target_{kind}"] = dynamics.observe_new_targets(counts, links)
        curves[f"outside_{kind}"] = dynamics.observe_outside_pools(counts, links)
        curves[f"social_only_{kind}"] = dynamics.observe_social_only(counts, links)
    if len(levels) > 1:
        curves |= {f"{RATING_VALUE}{v:g}": dynamics.observe_level(counts, k) for k, v in enumerate(levels)}
    return curves


def _make_integer_edges(x: np.ndarray, geometric: bool) -> np.ndarray:
    """Return integer bin edges over the range of `x`. Bins are closed on the left."""
    low, end = (float(x.min()), float(x.max()) + 1) if len(x) else (0.0, 1.0)
    edges = np.geomspace(low + 1, end + 1, BINS + 1) - 1 if geometric else np.linspace(low, end, BINS + 1)
    return np.unique(np.rint(edges))
