"""A fit of all variants to one log, with their comparison and the sensitivity to the order of ties."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from srn_torch._utils.resources import CPU
from srn_torch.callback import SILENT, Callback
from srn_torch.data.network import Network
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.counting.driver import replay
from srn_torch.growth.fitting.blocks import Point
from srn_torch.growth.fitting.fitter import Fitter, resolve_repeats, resolve_settings
from srn_torch.growth.likelihood.attributes import Attributes
from srn_torch.growth.likelihood.counts import Counts, Shard
from srn_torch.growth.likelihood.effects import Effect
from srn_torch.growth.likelihood.parameters import to_paper_values, to_params
from srn_torch.growth.likelihood.probability import compute_posterior
from srn_torch.growth.model import GrowthModel
from srn_torch.growth.ordering import build_action_log
from srn_torch.growth.settings import VARIANTS, GrowthSettings
from srn_torch.growth.uncertainty import compute_covariance
from srn_torch.metrics import Z95

# With fewer ties per action, another order changes too little to justify a replay.
MIN_MEAN_TIES = 1.0
GRADIENT_ROWS = 10_000  # Rows from which the gradient of a mean share is estimated.


@dataclass(frozen=True, eq=False)
class GrowthStudy:
    """The fitted variants and their comparison, as `study_growth` returns them."""

    settings: GrowthSettings
    log: ActionLog
    train: ActionLog
    test: ActionLog | None  # The whole log, with only the held-out tail scored.
    counts: Counts  # The replay of `log`. Under `torchrun`, the rows of this process's actors.
    model: GrowthModel  # The configured variant, with standard errors.
    models: dict[str, GrowthModel]
    comparison: pd.DataFrame  # The table of `variants.csv`.
    tie_spread: pd.DataFrame | None  # Each parameter's mean, std, low and high over orders of ties.

    def refit(self, callback: Callback = SILENT) -> GrowthModel:
        """Return the configured variant fitted to the whole log. `callback` receives the progress."""
        model, device = self.model, self.model.rating_prior.device
        arguments = self.log, self.counts, self.settings, model.effects, device, callback
        return Fitter(*arguments, warm_start=model.get_coordinates()).fit_model()

    def attribution(self, expected: bool = False) -> pd.DataFrame:
        """Return `GrowthModel.attribution`, with its option `expected`, for the whole log."""
        shard = self.counts.shard
        # Replay the other shards locally, so that this is not a collective operation.
        shards = (
            self.counts
            if rank == shard.rank
            else replay(self.log, self.model.effects, shard=shard._replace(rank=rank))
            for rank in range(shard.processes)
        )
        return self.model.attribution(self.log, shards, expected=expected)

    def share_intervals(self, attribution: pd.DataFrame | None = None) -> pd.DataFrame:
        """Compute each mechanism's mean share, with the uncertainty of the parameters and of the posterior.

        Args:
            attribution: The result of `attribution()`, if it is already computed.

        Returns:
            The columns `estimate`, `low` and `high` (a 95% interval), indexed by action type and mechanism.
        """
        attribution = self.attribution() if attribution is None else attribution
        table = self.model.get_mechanism_table()
        covariance, _ = compute_covariance(self.model.get_estimates())
        rows = []
        for kind, other_choice in (("link", "item"), ("rating", "target")):
            if not (is_kind := attribution["kind"] == kind).any():
                continue
            names = table.index[table["choice"] != other_choice].tolist()
            gradients = self._compute_share_gradients(kind == "link", names)
            for name, gradient in zip(names, gradients, strict=True):
                shares = attribution[name][is_kind]
                variance = float(gradient @ covariance @ gradient) + shares @ (1 - shares) / len(shares) ** 2
                interval = shares.mean() + Z95 * max(variance, 0) ** 0.5 * np.array([0, -1, 1])
                rows.append((kind, name, *interval.clip(0, 1)))
        columns = ["kind", "mechanism", "estimate", "low", "high"]
        return pd.DataFrame(rows, columns=columns).set_index(columns[:2])

    @torch.enable_grad()
    def _compute_share_gradients(self, links: bool, names: list[str]) -> torch.Tensor:
        """Return the gradients [names, coordinates] of the mean shares of links, or else of ratings."""
        model, mechanisms = self.model, self.model.get_mechanism_table().index.tolist()
        index = (self.counts["is_link"] == links).nonzero()[:, 0]
        index = index[:: len(index) // GRADIENT_ROWS + 1]
        point = model.coordinates.detach().cpu().requires_grad_()
        gradients = point.new_zeros(len(names), len(point))
        for rows in self.counts.iter_chunks(index):
            params = to_params(dict(zip(model.table, point, strict=True)), model.table)
            sums = compute_posterior(params, rows, model.rating_prior.cpu(), model.effects, mechanisms).sum(0)
            for gradient, name in zip(gradients, names, strict=True):
                gradient += torch.autograd.grad(sums[mechanisms.index(name)], point, retain_graph=True)[0]
        return gradients / max(len(index), 1)


def study_growth(
    network: Network,
    settings: GrowthSettings | None = None,
    *,
    test: float = 0.0,
    start: Any = None,
    seed: int = 0,
    device: torch.device = CPU,
    callback: Callback = SILENT,
    tie_orders: bool = True,
    errors: bool = True,
    levels: np.ndarray | None = None,
    attributes: Attributes | None = None,
    effects: Sequence[Effect] | None = None,
) -> GrowthStudy:
    """Fit the configured variant and the paper's five variants to one replay.

    If `extended` models repeated links, it is the only variant.

    Args:
        network, settings, start, seed, device, callback, effects: As in `fit_growth`.
        test: The fraction of the scored actions that is held out at the end of the log.
        tie_orders: Whether to fit other orders of tied actions, and add their variance to the errors.
        errors: Whether to compute standard errors.
        levels: The rating scale to use in place of the network's own.
        attributes: The attribute categories to use in place of the network's own.

    Returns:
        The fitted variants and their comparison.

    Raises:
        UserError: As `fit_growth`, or if `test` leaves no training action.
    """
    settings, effects = resolve_settings(settings, effects)
    options = {"start": start, "keep_distrust": settings.keep_distrust, "levels": levels}
    options["keep_repeats"] = settings.keep_repeats
    log = build_action_log(network, seed=seed, attributes=attributes, **options)
    log, effects = resolve_repeats(log, settings, effects)
    train, held_out = log.split(test)
    counts = replay(log, effects, callback.stage("replay"), Shard.from_process_group())
    train_rows = int((counts["actions"] < len(train)).sum())
    fitter = Fitter(train, counts.take(slice(train_rows)), settings, effects, device, callback)
    if fitter.latent:
        counts = fitter.latent.add_columns(counts, log)
    optimum = fitter.find_optimum(settings.name)

    def fit_reordered(order: int, callback: Callback) -> Point:
        other = build_action_log(network, seed=seed + order, attributes=log.attributes, quiet=True, **options)
        other = replace(other, keep_repeats=log.keep_repeats).head(len(train))
        rows = replay(other, effects, callback, counts.shard)
        return Fitter(other, rows, settings, effects, device, warm_start=optimum).find_optimum(settings.name)

    orders = settings.tie_orders if tie_orders and train.mean_tie_count >= MIN_MEAN_TIES else 1
    optima = [
        callback.run_cached(f"tie order {order}", partial(fit_reordered, order)) for order in range(1, orders)
    ]
    model = fitter.fit_model(optima, errors)
    variants = () if log.keep_repeats else VARIANTS  # They give a repeated link the probability 0.
    models = {name: fitter.fit_variant(name) for name in variants if name != model.name}
    models = {name: models.get(name, model) for name in (*variants, model.name)}
    ablation = {"without_attributes": fitter.ablation.fit_variant(model.name)} if fitter.ablation else {}
    test_rows = _select_test_rows(train, held_out, counts.take(slice(train_rows, None)))
    return GrowthStudy(
        settings=settings,
        log=log,
        train=train,
        test=held_out if len(train) < len(log) else None,
        counts=counts,
        model=model,
        models=models,
        comparison=_compare_variants(models | ablation, *test_rows),
        tie_spread=_summarize_tie_orders(model, optima) if optima else None,
    )


def _summarize_tie_orders(model: GrowthModel, optima: list[Point]) -> pd.DataFrame:
    points = pd.DataFrame([model.get_coordinates(), *optima])
    coordinates = {name: torch.from_numpy(points[name].to_numpy(copy=True)) for name in points}
    values = pd.DataFrame({k: v.numpy() for k, v in to_paper_values(coordinates, model.table).items()})
    spread = values.agg(["mean", "std", "min", "max"]).T
    return spread.rename(columns={"min": "low", "max": "high"}).rename_axis("parameter")


def _select_test_rows(train: ActionLog, test: ActionLog, rows: Counts) -> tuple[Counts, int]:
    """Return the test rows, and their count over all shards, whose action type occurs in training."""
    train_types, is_link = np.unique(train.is_link[train.start :]), test.is_link[test.start :]
    if len(train_types) == 2 or not (unseen_count := int(np.count_nonzero(is_link != train_types[0]))):
        return rows, len(is_link)
    kind = "ratings" if train_types[0] else "links"
    logging.getLogger(__name__).warning(
        f"All {unseen_count:,} scored {kind} are in the held-out tail, so its likelihood leaves them out."
        + " No other action is held out, so no held-out likelihood is reported."
        * (unseen_count == len(is_link))
    )
    return rows.take((rows["is_link"] == bool(train_types[0])).nonzero()[:, 0]), len(is_link) - unseen_count


@torch.no_grad()
def _compare_variants(models: dict[str, GrowthModel], held_out: Counts, actions: int) -> pd.DataFrame:
    rows = {}
    for name, model in models.items():
        fit = model.verdict
        assert fit is not None
        rows[name] = {
            "parameters": fit.parameters,
            "log_likelihood": fit.log_likelihood,
            "log_likelihood_per_action": fit.log_likelihood / fit.actions,
            "aic": 2 * fit.parameters - 2 * fit.log_likelihood,
            "bic": math.log(fit.actions) * fit.parameters - 2 * fit.log_likelihood,
            "converged": fit.converged,
        }
        if actions:
            log_likelihood = held_out.shard.all_reduce(model(held_out).sum()).item()
            rows[name]["test_log_likelihood_per_action"] = log_likelihood / actions
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
