"""Initial weights that are already good models: ridge offsets for ratings, a truncated SVD for likes."""

import torch
from torch import Tensor

from srn_torch._utils.distributed import sum_across_processes
from srn_torch.nn.bri import BRI
from srn_torch.nn.losses import all_pairs_loss
from srn_torch.training.objective import Objective

OFFSET_ITERATIONS = 4
POWER_ITERATIONS = 2


def fit_ridge_offsets(objective: Objective) -> tuple[Tensor, Tensor, Tensor]:
    """Return the overall, user and item offsets of a model without factors, fitted by ALS."""
    pairs, values = objective.batches["ratings"]
    user_counts, item_counts, settings = objective.user_counts, objective.item_counts, objective.settings
    user_sums = sum_across_processes(pairs.sum_by_row(None, values))
    item_sums = sum_across_processes(pairs.sum_by_column(None, values))
    user_divisors = (user_counts + (settings.offset_regularisation or 0)).clamp_min(1)
    item_divisors = (item_counts + (settings.item_offset_regularisation or 0)).clamp_min(1)
    overall, users = user_sums.sum() / user_counts.sum(), torch.zeros_like(user_counts)
    for _ in range(OFFSET_ITERATIONS):
        explained = sum_across_processes(pairs.sum_by_column(users[:, None]))[:, 0]
        items = (item_sums - overall * item_counts - explained) / item_divisors
        explained = sum_across_processes(pairs.sum_by_row(items[:, None]))[:, 0]
        users = (user_sums - overall * user_counts - explained) / user_divisors
        # Moving the means into the unpenalised overall offset keeps the error and lowers the penalty.
        for offsets, counts in ((users, user_counts), (items, item_counts)):
            mean = offsets.sum() / counts.count_nonzero()
            offsets -= mean * (counts > 0)
            overall = overall + mean
    return overall, users, items


@torch.no_grad()
def initialize_from_offsets(module: BRI, objective: Objective) -> None:
    """Set the offsets by ridge regression, and scale the random factors towards 0."""
    if (offsets := module.rating_offsets) is not None:
        for parameter, fitted in zip(offsets.parameters(), fit_ridge_offsets(objective), strict=True):
            parameter.copy_(fitted)
    objective.zero_unobserved_rows(module)
    module.user_factors.mul_(0.1)
    module.item_factors.mul_(0.1)


@torch.no_grad()
def initialize_from_svd(module: BRI, objective: Objective) -> None:
    """Set the factors to a randomised SVD of the degree-normalised likes, scaled to minimise the loss.

    The module's random user factors are the random projection.
    """
    pairs, targets = objective.batches["ratings"]
    user_scale = objective.user_counts.clamp_min(1)[:, None] ** -0.5
    item_scale = objective.item_counts.clamp_min(1)[:, None] ** -0.25
    rank = min(module.user_factors.shape[1], *objective.shape)
    basis = module.user_factors[:, :rank]
    weights = targets if len(targets) == len(pairs) else None  # Unweighted, a dislike would count as a like.
    for _ in range(POWER_ITERATIONS):
        items = sum_across_processes(pairs.sum_by_column(basis * user_scale, weights)).mul_(item_scale**2)
        basis = torch.linalg.qr(sum_across_processes(pairs.sum_by_row(items, weights)).mul_(user_scale)).Q
    items = sum_across_processes(pairs.sum_by_column(basis * user_scale, weights))
    normalized = items * item_scale
    axes = torch.linalg.eigh(normalized.T @ normalized).eigenvectors
    users, items = (basis @ axes).div_(user_scale), items @ axes
    balance = (items.norm(dim=0) / users.norm(dim=0)).sqrt().clamp_min(1e-6)
    module.user_factors.zero_()[:, :rank] = users.mul_(balance)
    module.item_factors.zero_()[:, :rank] = items.div_(balance)
    # A user without likes starts at the mean if the link loss can move them, and otherwise stays at 0.
    module.user_factors[objective.user_counts == 0] = (
        module.user_factors.mean(0) if objective.settings.link_weight else 0
    )
    objective.zero_unobserved_rows(module)

    scores, weight = module.rate(pairs), objective.settings.unobserved_weight or 0
    linear, quadratic = sum_across_processes(torch.stack([(targets * scores).sum(), scores @ scores]))
    scale = (
        (linear / ((1 - weight) * quadratic + weight * all_pairs_loss(module))).sqrt().nan_to_num(1.0, 1.0)
    )
    module.user_factors.mul_(scale)
    module.item_factors.mul_(scale)
