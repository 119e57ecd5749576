"""Alternating least squares for the ranking loss of plain factors.

At hundreds of dimensions it needs about a third of the time and memory of L-BFGS.
"""

import torch
from torch import Tensor

from srn_torch._utils.distributed import sum_across_processes
from srn_torch.callback import Callback
from srn_torch.nn.bri import BRI
from srn_torch.nn.pairs import Pairs
from srn_torch.training.curvature import MIN_CURVATURE
from srn_torch.training.objective import Objective

CG_ITERATIONS = 2


@torch.no_grad()
def train_als(module: BRI, objective: Objective, steps: int, callback: Callback) -> None:
    """Minimise `objective` in place. A step updates all items and then all users."""
    pairs, targets = objective.batches["ratings"]
    weight = objective.get_weight("ratings")
    users, items = module.user_factors.detach(), module.item_factors.detach()
    unobserved_weight = objective.get_weight("unobserved") / weight
    user_penalties, item_penalties = (
        torch.as_tensor(objective.get_penalty(name), device=users.device).to(users).view(-1, 1) / weight
        for name in ("user_factors", "item_factors")
    )
    # The items' half of a step reads the pairs grouped by item, which keeps its memory accesses local.
    order = pairs.columns.argsort(stable=True)
    by_item = Pairs(pairs.columns[order], pairs.rows[order], pairs.shape[::-1], users.device)
    targets = targets.expand(len(pairs))
    for step in range(steps):
        items, users, _ = _update_rows(
            items, users, by_item, targets[order], item_penalties, unobserved_weight
        )
        users, items, loss = _update_rows(users, items, pairs, targets, user_penalties, unobserved_weight)
        loss += (items.norm(dim=1, keepdim=True).square() * item_penalties).sum()
        callback.scalars(step + 1, {"loss/total": weight * loss.item()})
        callback.progress(step + 1, steps)
    module.user_factors.copy_(users)
    module.item_factors.copy_(items)


def _update_rows(
    rows: Tensor, fixed: Tensor, pairs: Pairs, targets: Tensor, penalties: Tensor, unobserved_weight: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Improve `rows` by preconditioned conjugate gradients. Return both tables, rotated, and the loss.

    The loss omits the penalty of `fixed`. The rotation changes no score, and diagonalises the Hessian term
    of the unobserved pairs, which is then the preconditioner.
    """
    eigenvalues, rotation = torch.linalg.eigh(fixed.T @ fixed)
    rows, fixed, observed_weight = rows @ rotation, fixed @ rotation, 1 - unobserved_weight
    diagonal = (unobserved_weight * eigenvalues.clamp_min(0) + penalties).clamp_min_(MIN_CURVATURE)
    scores = pairs.products(rows, fixed)
    residual = sum_across_processes(pairs.sum_by_row(fixed, targets - observed_weight * scores))
    residual.addcmul_(diagonal, rows, value=-1)
    direction = residual / diagonal
    norm = _dot_rows(residual, direction)
    for iteration in range(1, CG_ITERATIONS + 1):
        changes, scaled = pairs.products(direction, fixed), diagonal * direction
        curvature = sum_across_processes(pairs.sum_by_row(None, changes.square()))[:, None]
        step_size = (norm / (observed_weight * curvature + _dot_rows(scaled, direction))).nan_to_num(0, 0, 0)
        rows.addcmul_(step_size, direction)
        scores += step_size[pairs.rows, 0] * changes
        if iteration < CG_ITERATIONS:
            scaled += sum_across_processes(pairs.sum_by_row(fixed, observed_weight * changes))
            preconditioned = torch.div(residual.addcmul_(step_size, scaled, value=-1), diagonal, out=scaled)
            norm, previous_norm = _dot_rows(residual, preconditioned), norm
            direction = preconditioned.addcmul_((norm / previous_norm).nan_to_num(0, 0, 0), direction)
    observed_loss = ((scores - targets).square() - unobserved_weight * scores.square()).sum()
    return rows, fixed, sum_across_processes(observed_loss) + _dot_rows(diagonal * rows, rows).sum()


def _dot_rows(left: Tensor, right: Tensor) -> Tensor:
    return torch.einsum("ij,ij->i", left, right)[:, None]  # Unlike `vecdot`, it allocates no product.
