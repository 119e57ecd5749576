"""Inference of a log's latent values, and of the structure that summarises them."""

__lazy_modules__ = ["scipy.optimize"]


import numpy as np
import pandas as pd
import scipy.optimize
import torch
from torch import Tensor

from srn_torch._utils.blas import limit_blas_threads
from srn_torch.errors import UserError
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.latent.classes import ANSWER, ITEMS, MAX_CLASSES, USERS, BlockModel, get_relations
from srn_torch.growth.latent.events import Events
from srn_torch.growth.latent.fitness import GRID, Fitness, infer_fitness
from srn_torch.growth.latent.offsets import infer_offsets, match_offset_moments
from srn_torch.growth.latent.signs import fit_negative_rates
from srn_torch.growth.latent.structure import (
    PERIOD_COUNT,
    TARGET_TYPES,
    LatentStructure,
    draw_rows,
    get_periods,
)
from srn_torch.growth.latent.values import LatentValues, encode_given_classes
from srn_torch.growth.likelihood.categories import MIN_CATEGORY_SIZE
from srn_torch.growth.likelihood.effects import CHOICES
from srn_torch.growth.likelihood.kernel_parameters import NO_CONTEXT

RATIO_STEPS, MATCHING_STEPS = 6, 5
PRIOR_SHAPES = [2.0**power for power in range(-4, 11)]


@limit_blas_threads()
def infer_latent_values(log: ActionLog, structure: LatentStructure | None = None) -> LatentValues:
    """Infer the latent values from all actions of `log`, including its initial state.

    Without `structure`, the number of classes is selected and a new structure is fitted. Otherwise the
    classes are matched to those of `structure`, which reproduces the fit's values on the fitted log.
    """
    categories = log.user_categories, log.item_categories
    profiles = structure.profiles if structure else [_find_profiles(codes) for codes in categories]
    given = [encode_given_classes(codes, known) for codes, known in zip(categories, profiles, strict=True)]
    block_model = BlockModel.from_log(log, (given[USERS], given[ITEMS]), log.seed)
    class_count = structure.class_count if structure else block_model.select_class_count()
    classes = block_model.infer_classes(class_count)
    memberships = [classes.get_memberships(node_type).astype(np.float64) for node_type in (USERS, ITEMS)]

    events = {choice: Events.from_log(log, choice) for choice in CHOICES}
    node_counts = {choice: len(log.items if choice == "item" else log.users) for choice in CHOICES}
    fitness = {choice: infer_fitness(events[choice], node_counts[choice]) for choice in CHOICES}
    is_evidence = get_relations(log) != ANSWER
    ratios = [
        _fit_ratios(events[choice], is_evidence, fitness[choice], memberships[USERS], memberships[node_type])
        for choice, node_type in TARGET_TYPES.items()
    ]
    offsets = infer_offsets(log)
    rng = np.random.default_rng(log.seed)
    activity, appeal, item_appeal = (
        draw_rows(fitness[choice].posterior, np.arange(node_counts[choice]), rng) for choice in CHOICES
    )
    bins = (activity + appeal) // 2, item_appeal
    fitted = LatentStructure(
        class_count=class_count,
        attributes=log.attributes,
        profiles=[
            known if known.size else np.empty((m.shape[1], 0), np.int32)
            for known, m in zip(profiles, memberships, strict=True)
        ],
        class_shares=[(m.sum(0) + 1e-9) / (m.sum(0) + 1e-9).sum() for m in memberships],
        ratios=ratios,
        fitness_priors=[fitness["actor"].prior, fitness["item"].prior],
        appeal_prior=_tabulate(activity, len(GRID), np.eye(len(GRID))[appeal]),
        class_priors=[_tabulate(index, len(GRID), m) for index, m in zip(bins, memberships, strict=True)],
        class_trends=[
            _tabulate(get_periods(np.arange(len(m)), len(m)), PERIOD_COUNT, m) for m in memberships
        ],
        node_counts=[len(m) for m in memberships],
        offsets=offsets.prior,
        from_scratch_offsets=match_offset_moments(log, offsets.prior),
        negative_rates=fit_negative_rates(log, memberships[USERS]) if (log.sign < 0).any() else None,
    )
    structure = structure or fitted
    class_maps = _match_classes(fitted, structure)
    return LatentValues(structure, len(log), fitness, classes, class_maps, offsets)


def _find_profiles(categories: np.ndarray) -> np.ndarray:
    """Return the most frequent combinations of categories, of at least `MIN_CATEGORY_SIZE` nodes each."""
    if not categories.size:
        return np.empty((0, 0), np.int32)
    sizes = pd.DataFrame(categories).value_counts().head(MAX_CLASSES)
    frequent = sizes[sizes >= MIN_CATEGORY_SIZE].sort_index()
    if 2 * frequent.sum() < len(categories):
        raise UserError(
            f"The latent model's classes are the {MAX_CLASSES} most frequent combinations of attributes "
            f"with at least {MIN_CATEGORY_SIZE} members. Those cover only {frequent.sum():,} of "
            f"{len(categories):,} nodes. Give fewer attribute columns."
        )
    return np.array(frequent.index.tolist(), np.int32)


def _fit_ratios(
    events: Events, is_evidence: np.ndarray, fitness: Fitness, users: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Maximise the likelihood of the class-to-class matrix.

    Each step divides the observed counts by the exposures, which are the gradient of the log-normalisers.
    """
    weights = torch.from_numpy(targets * fitness.compute_means(len(targets))[:, None])
    chooser_classes, target_classes = torch.from_numpy(users).float(), torch.from_numpy(targets).float()
    ratios = chooser_classes.new_ones(users.shape[1], targets.shape[1])
    observed, chunks = torch.zeros_like(ratios), []
    for rows, open_weights in events.iter_open_sums(weights):
        mask = is_evidence[events.action[rows]]
        rows = rows[mask]
        chunks.append((chooser_classes[events.chooser[rows]], open_weights[mask].float()))
        observed += chunks[-1][0].T @ target_classes[events.candidate[rows]]
    for _ in range(RATIO_STEPS if chunks else 0):
        exposure = torch.zeros_like(ratios)
        for choosers, sums in chunks:
            exposure += (choosers / (choosers * (sums @ ratios.T)).sum(1, keepdim=True)).T @ sums
        ratios = _shrink_ratios(observed, exposure)
    return ratios.double().numpy()


def _shrink_ratios(observed: Tensor, exposure: Tensor) -> Tensor:
    """Return posterior means under the Gamma(a, a) prior whose `a` has the highest marginal likelihood."""
    shape = observed.new_tensor(PRIOR_SHAPES, dtype=torch.float64)[:, None, None]
    evidence = (observed + shape).lgamma() - shape.lgamma() + shape * shape.log()
    best = PRIOR_SHAPES[(evidence - (observed + shape) * (exposure + shape).log()).sum((1, 2)).argmax()]
    return (observed + best) / (exposure + best)


def _tabulate(bins: np.ndarray, bin_count: int, weights: np.ndarray) -> np.ndarray:
    """Return the mean of `weights` by bin, smoothed over neighbouring bins, [bin_count, columns]."""
    totals = np.zeros((bin_count, weights.shape[1]))
    np.add.at(totals, bins, weights)
    distance = np.abs(np.subtract.outer(*[np.arange(bin_count)] * 2))
    smoothed = 0.1**distance @ totals + 1e-40
    return smoothed / smoothed.sum(1, keepdims=True)


def _match_classes(fitted: LatentStructure, structure: LatentStructure) -> list[np.ndarray]:
    """Return 0/1 matrices from the classes of `fitted` to the most similar classes of `structure`.

    Users' classes are first matched by size and signs. Both node types are then refined by their ratios.
    """
    found, known = ([np.log(matrix) for matrix in each.ratios] for each in (fitted, structure))
    summaries = _summarize_user_classes(fitted), _summarize_user_classes(structure)
    index = [np.arange(matrix.shape[1]) for matrix in found]
    latent_types = [node_type for node_type in (ITEMS, USERS) if not structure.profiles[node_type].size]
    if USERS in latent_types:
        index[USERS] = _assign_rows([summaries])
    for node_type in latent_types * MATCHING_STEPS:
        pairs = [(found[node_type].T, known[node_type][index[USERS]].T)]
        if node_type == USERS:
            pairs += [summaries, *((found[t], known[t][:, index[t]]) for t in (USERS, ITEMS))]
        index[node_type] = _assign_rows(pairs)
    return [np.eye(matrix.shape[1])[columns] for matrix, columns in zip(known, index, strict=True)]


def _summarize_user_classes(structure: LatentStructure) -> np.ndarray:
    """Return each class's log share and its log rates of negative links given and received, [classes, 3]."""
    shares, rates = structure.class_shares[USERS], structure.negative_rates
    negative = np.ones((len(shares), len(shares))) if rates is None else rates[NO_CONTEXT]
    return np.log([shares, negative @ shares, shares @ negative]).T


def _assign_rows(pairs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Match the rows of each pair's first matrix to those of its second, one to one as far as possible."""
    cost = np.sum([((first[:, None] - second) ** 2).sum(2) for first, second in pairs], axis=0)
    rows, columns = scipy.optimize.linear_sum_assignment(cost)
    index = cost.argmin(1)
    index[rows] = columns
    return index
