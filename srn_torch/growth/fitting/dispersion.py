"""Overdispersion of the attribute ratios: the Hessian treats one user's actions as independent."""

import numpy as np
import torch

from srn_torch.growth.actions import ActionLog
from srn_torch.growth.fitting.blocks import Block, Point
from srn_torch.growth.likelihood import probability as likelihood
from srn_torch.growth.likelihood.attributes import ACTIVE, SOUGHT
from srn_torch.growth.likelihood.counts import Counts
from srn_torch.growth.likelihood.probability import ACTOR
from srn_torch.growth.likelihood.votes import unpack_votes
from srn_torch.growth.model import GrowthModel

BATCH_COUNT = 20  # Batches of consecutive actions.
EPSILON = 1e-20


def estimate_dispersion(
    model: GrowthModel, log: ActionLog, counts: Counts, blocks: list[Block]
) -> dict[str, float]:
    """Return each ratio's variance inflation factor: at least 1, and shared by the ratios of one effect."""
    if not log.attributes:
        return {}
    factors: dict[str, float] = {}
    for block in blocks:
        factors |= _estimate_batch_dispersion(block, model.get_coordinates(), log)
    forms = (ACTIVE, SOUGHT) if log.undirected else (ACTIVE,)  # An undirected link's target is active too.
    effects = [effect for effect in log.attributes.get_effects() if effect.form in forms]
    if activity_ratios := [name for effect in effects for name in effect.parameters]:
        actor_factor = _estimate_actor_dispersion(model, log, counts)
        factors |= {name: max(factors[name], actor_factor) for name in activity_ratios}
    return {name: max(factor, 1.0) for name, factor in factors.items()}


def _estimate_batch_dispersion(block: Block, point: Point, log: ActionLog) -> dict[str, float]:
    effects = [e.parameters for e in log.attributes.get_effects() if e.parameters[0] in block.table]
    if not (names := [name for effect in effects for name in effect]):
        return {}
    quantiles = np.linspace(log.start, len(log), BATCH_COUNT, endpoint=False).astype(int)
    edges = np.unique(np.searchsorted(log.time, log.time[quantiles]))  # Tied actions share a batch.
    by_batch, by_row = block.sum_squared_scores(point, names, edges)
    factors: dict[str, float] = {}
    for effect in effects:
        rows = [names.index(name) for name in effect]
        factor = float(by_batch[rows].sum() / (by_row[rows].sum() + EPSILON))
        factors |= dict.fromkeys(effect, factor * len(edges) / max(len(edges) - 1, 1))
    return factors


@torch.no_grad()
def _estimate_actor_dispersion(model: GrowthModel, log: ActionLog, counts: Counts) -> float:
    """Compare each user's observed and expected number of draws by activity."""
    params, prior, values = model.get_params(), model.rating_prior, model.get_kernel_parameters()
    posterior = prior.new_zeros(2, len(log))  # That activity selected the actor, in each orientation.
    effects = ACTOR.filter_effects(model.effects)
    for chunk in counts.iter_chunks():
        orientations = likelihood.weigh_orientations(params, chunk, prior, model.effects)
        for index, (weight, rows) in enumerate(orientations):
            rows = unpack_votes(rows, effects)
            terms = likelihood.compute_mechanism_terms(params, rows, ACTOR, prior, effects)
            posterior[index, rows["actions"].long()] = (
                weight * terms["activity"] / likelihood.sum_terms(terms)
            )
    posterior_draws, eps = counts.shard.all_reduce(posterior).cpu().numpy(), values.actor_smoothing
    ends = np.array([log.actor, (log.flip_links() if log.undirected else log).actor])
    draws = posterior_draws.sum(0)

    ratio = np.take_along_axis(values.actor_ratios.by_category.T, log.user_categories, 0).prod(axis=1)
    user_counts = log.count_users_before()
    total_weight = np.r_[0, ratio[ends].mean(0).cumsum()] + eps * np.r_[0, ratio.cumsum()][user_counts]
    # Expected draws per unit of weight, from each action to the end of the log.
    future_rate = np.r_[(draws / np.maximum(total_weight[:-1], EPSILON))[::-1].cumsum()[::-1], 0]
    arrival = np.searchsorted(user_counts, np.arange(len(ratio)), side="right")
    by_activity = np.bincount(ends.ravel(), np.tile(future_rate[1:] / 2, 2), len(ratio))
    expected = ratio * (by_activity + eps * future_rate[arrival])
    residuals = np.bincount(ends.ravel(), posterior_draws.ravel(), len(ratio)) - expected
    return float(residuals @ residuals / (np.square(posterior_draws).sum() + EPSILON))
