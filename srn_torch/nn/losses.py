"""The terms of the BRI objective. Each is a sum, not a mean."""

from typing import Any

import torch
from torch import Tensor

from srn_torch.nn.bri import BRI, disable_autocast


def softabs(x: Tensor, alpha: float = 100.0) -> Tensor:
    """The paper's `log(2 cosh(alpha x)) / alpha`, in a form that does not overflow."""
    return torch.logaddexp(alpha * x, -alpha * x) / alpha


def squared_loss(scores: Tensor, targets: Tensor | float, weights: Tensor | None = None) -> Tensor:
    """The loss of ratings and labelled links: the sum of `weights * (targets - scores)^2`.

    Args:
        scores: [pairs].
        targets: [pairs], or one value for all.
        weights: [pairs]; 1 by default.
    """
    return squared_norm(scores - targets, 1.0 if weights is None else weights)


def unlabelled_loss(scores: Tensor) -> Tensor:
    """The loss of links without a sign: the sum of `(1 - softabs(scores))^2`, least at scores of 1 or -1."""
    return squared_loss(softabs(scores), 1.0)


def likes_loss(scores: Tensor, targets: Tensor | float, unobserved_weight: float) -> Tensor:
    """The loss of observed likes. Add `unobserved_weight * all_pairs_loss(module)` for the other pairs.

    Args:
        scores: [pairs], of the observed pairs.
        targets: [pairs], or one value for all.
        unobserved_weight: The weight of a pair without a like.

    Returns:
        The squared loss, less what `all_pairs_loss` counts for these pairs.
    """
    return squared_loss(scores, targets) - unobserved_weight * squared_norm(scores)


def all_pairs_loss(module: BRI) -> Tensor:
    """The sum of `f^2` over every (user, item) pair of `module`, computed exactly from [k, k] products."""
    with disable_autocast(module.user_factors):
        users: Tensor = module.compute_tastes()
        items: Tensor = module.item_factors
        if (offsets := module.rating_offsets) is not None:
            user_offsets, item_offsets = (offsets.rows + offsets.overall)[:, None], offsets.columns[:, None]
            users = torch.cat([users, user_offsets, torch.ones_like(user_offsets)], dim=1)
            items = torch.cat([items, torch.ones_like(item_offsets), item_offsets], dim=1)
        return (_Gram.apply(users) * _Gram.apply(items)).sum()


def squared_norm(table: Tensor, row_weights: Tensor | float = 1.0) -> Tensor:
    """The L2 penalty: the weighted sum of squares.

    Args:
        table: [rows, ...].
        row_weights: [rows], or one value for all. They get no gradient.
    """
    if isinstance(row_weights, Tensor) and not row_weights.dim():
        return row_weights.detach() * _SquaredNorm.apply(table, 1.0)
    return _SquaredNorm.apply(table, row_weights)


# Plain autograd versions of the next two make several copies of a table that may have millions of rows.
class _SquaredNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, weights: Tensor | float) -> Tensor:
        weighted, ctx.weight = table, weights
        if isinstance(weights, Tensor):
            weighted, ctx.weight = table * weights.view(-1, *[1] * (table.dim() - 1)), 1.0
        ctx.save_for_backward(weighted)
        return torch.dot(weighted.flatten(), table.flatten()).mul_(ctx.weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * (2 * ctx.weight * gradient), None


class _Gram(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor) -> Tensor:
        ctx.save_for_backward(table)
        return table.T @ table

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return ctx.saved_tensors[0] @ (gradient + gradient.T)
