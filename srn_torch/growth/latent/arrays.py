"""Latent values as the arrays that the sampler's and the forecasts' kernels take."""

from dataclasses import replace

import numpy as np

from srn_torch.growth.actions import ActionLog
from srn_torch.growth.latent.classes import ITEMS, USERS
from srn_torch.growth.latent.fitness import GRID, get_cohorts
from srn_torch.growth.latent.structure import TARGET_TYPES, LatentStructure, draw_rows, get_periods
from srn_torch.growth.latent.values import LatentValues
from srn_torch.growth.likelihood.kernel_parameters import LatentArrays, LatentNodes


def set_known_nodes(latent: LatentArrays, values: LatentValues, log: ActionLog) -> LatentArrays:
    """Fill in the nodes of `log`, and one more of each type with the prior's values."""
    structure, nodes = values.structure, {}
    for choice, node_type in TARGET_TYPES.items():
        known = values.compute_memberships(log, node_type)
        shares, node_count = structure.class_shares[node_type], len(known) + 1
        memberships = np.vstack([np.eye(len(shares)), known, shares])
        nodes[choice] = getattr(latent, choice)._replace(
            fitness=values.fitness[choice].compute_means(node_count),
            offset=values.get_offsets(node_type, node_count),
            class_row=np.arange(len(shares), len(memberships), dtype=np.int32),
            memberships=memberships,
        )
    activity = values.fitness["actor"].compute_means(len(log.users) + 1)
    return _derive_tables(latent, structure, activity, list(nodes.values()))


def draw_new_nodes(
    latent: LatentArrays,
    structure: LatentStructure,
    log: ActionLog,
    action_count: int,
    rng: np.random.Generator,
) -> LatentArrays:
    """Keep the nodes of `log`, and sample the values of every node that `action_count` actions may add."""
    structure = structure if len(log) else replace(structure, offsets=structure.from_scratch_offsets)
    sides, known_counts = [], (len(log.users), len(log.items))
    capacities = len(log.users) + 2 * action_count, len(log.items) + action_count
    for node_type, (old, known_count) in enumerate(
        zip((latent.target, latent.item), known_counts, strict=True)
    ):
        # One generator per array makes a longer sample an extension of a shorter one.
        fitness_rng, appeal_rng, class_rng, offset_rng = rng.spawn(4)
        prior = structure.fitness_priors[node_type]
        cohorts = get_cohorts(np.arange(capacities[node_type])).clip(max=len(prior) - 1)
        fitness_bin = class_bin = draw_rows(prior, cohorts, fitness_rng)
        if node_type == USERS:
            activity = _splice(np.diff(latent.activity_sums), fitness_bin, prior, cohorts[:known_count])
            fitness_bin = draw_rows(structure.appeal_prior, class_bin, appeal_rng)
            prior = prior @ structure.appeal_prior
            class_bin = (class_bin + fitness_bin) // 2
        periods = get_periods(np.arange(len(cohorts)), structure.node_counts[node_type])
        class_prior, class_bin = structure.compute_class_priors(node_type), periods * len(GRID) + class_bin
        class_row = draw_rows(class_prior, class_bin, class_rng).astype(np.int32)
        offset = offset_rng.normal(0, structure.offsets.stds[node_type], len(cohorts))
        class_row[:known_count], offset[:known_count] = old.class_row[:known_count], old.offset[:known_count]
        sides.append(
            old._replace(
                fitness=_splice(old.fitness, fitness_bin, prior, cohorts[:known_count]),
                offset=offset,
                class_row=class_row,
                memberships=old.memberships if len(log) else np.eye(len(structure.class_shares[node_type])),
                class_bin=class_bin.astype(np.int32),
                class_prior=class_prior,
            )
        )
    return _derive_tables(latent, structure, activity, sides)


def assign_categories(log: ActionLog, latent: LatentArrays, structure: LatentStructure) -> ActionLog:
    """Give the new nodes of a sampled `log` the attributes that define their classes."""
    categories = [log.user_categories.copy(), log.item_categories.copy()]
    known_counts = log.count_users_before()[log.start], log.count_items_before()[log.start]
    for codes, known_count, nodes, profiles in zip(
        categories, known_counts, (latent.target, latent.item), structure.profiles, strict=True
    ):
        codes[known_count:] = profiles[nodes.class_row[known_count : len(codes)]]
    return replace(log, user_categories=categories[USERS], item_categories=categories[ITEMS])


def _splice(known: np.ndarray, bins: np.ndarray, prior: np.ndarray, known_cohorts: np.ndarray) -> np.ndarray:
    """Return the fitness of `bins`, starting with the `known` nodes' rescaled to the mean of their prior."""
    fitness, known = GRID[bins], known[: len(known_cohorts)]
    fitness[: len(known)] = known * (prior @ GRID)[known_cohorts].sum() / (known.sum() or 1)
    return fitness


def _derive_tables(
    latent: LatentArrays, structure: LatentStructure, activity: np.ndarray, sides: list[LatentNodes]
) -> LatentArrays:
    sides = [
        side._replace(
            fitness_sums=np.append(0, side.fitness.cumsum()), affinity=sides[USERS].memberships @ ratios
        )
        for side, ratios in zip(sides, structure.ratios, strict=True)
    ]
    return latent._replace(
        activity_sums=np.append(0, activity.cumsum()),
        target=sides[USERS],
        item=sides[ITEMS],
        level_logits=structure.offsets.logits,
        level_values=structure.offsets.values,
        negative_rates=latent.negative_rates
        if structure.negative_rates is None
        else structure.negative_rates,
    )
