"""An estimate of the diagonal of the BRI loss's Hessian, from counts and the factors' mean squares."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from srn_torch.nn.bri import BRI
from srn_torch.training.objective import Objective

MIN_CURVATURE = 1e-3  # For a row with neither data nor regularisation.
BLOCK_ROWS = 8192  # Allocating a copy of a large table costs more than the arithmetic.


def estimate_curvature(objective: Objective, module: BRI) -> Callable[[str, Tensor], Tensor]:
    """Build the `estimate_diagonal` of `QuasiNewton`, whose result broadcasts to the parameter.

    Each row's partners are replaced by their mean. Terms that do not depend on the factors are cached.
    """
    users, items = objective.user_counts, objective.item_counts
    weights = [objective.get_weight(term) for term in objective.batches if term != "ratings"]
    link_weight = max(weights, default=0.0) * objective.has_links
    degrees = link_weight * (objective.out_degrees + objective.in_degrees)
    rating_weight, unobserved_weight = (
        objective.get_weight("ratings"),
        objective.likes * objective.get_weight("unobserved"),
    )
    offsets = {
        "rating_offsets.overall": rating_weight * users.sum() + unobserved_weight * len(users) * len(items),
        "rating_offsets.rows": rating_weight * users + unobserved_weight * len(items),
        "rating_offsets.columns": rating_weight * items + unobserved_weight * len(users),
    }

    @cache
    def estimate_non_factor(name: str, shape: torch.Size) -> Tensor:
        penalty = 2 * (objective.get_penalty(name) + MIN_CURVATURE)
        if name in offsets:
            return 2 * offsets[name] + penalty
        # The remaining parameters score ties: a row for each user, or weights that all links tie_weight.
        if shape and shape[0] == len(degrees):
            return (degrees + penalty).view(-1, *[1] * (len(shape) - 1))
        return degrees.sum() + penalty

    @cache
    def get_row_constants(name: str) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's penalty and count, and two weightings of the partners: by their counts, and uniform."""
        counts, partner_counts = (users, items) if name == "user_factors" else (items, users)
        penalty = 2 * (objective.get_penalty(name) + MIN_CURVATURE) * torch.ones_like(counts)
        weightings = torch.stack(
            [
                2 * rating_weight * partner_counts / partner_counts.sum(),
                2 * unobserved_weight * torch.ones_like(partner_counts),
            ]
        )
        return penalty[:, None], counts[:, None], weightings

    def estimate_diagonal(name: str, weight: Tensor) -> Tensor:
        if name not in ("user_factors", "item_factors"):
            return estimate_non_factor(name, weight.shape).clone()
        penalty, counts, weightings = get_row_constants(name)
        squares = _sum_squares(
            module.item_factors if name == "user_factors" else module.user_factors, weightings
        )
        if module.p < 1:
            squares *= module.compute_taste_matrix().diagonal().square()
        result = penalty.addcmul(counts, squares[0])
        if unobserved_weight:
            result += squares[1]
        if name == "user_factors" and link_weight:
            q1, q2, _ = module.tie_weights
            tie_weight = q1 + q2 / weight.shape[1]
            result.addr_(
                degrees, _sum_squares(weight, (degrees / degrees.sum())[None])[0], alpha=2 * tie_weight**2
            )
        return result

    return estimate_diagonal


def _sum_squares(table: Tensor, row_weights: Tensor) -> Tensor:
    """[weightings, k]: each column's sums of squares, under each of the [weightings, rows]."""
    if len(table) <= BLOCK_ROWS:
        return row_weights @ table.square()
    blocks = zip(row_weights.split(BLOCK_ROWS, dim=1), table.split(BLOCK_ROWS), strict=True)
    return torch.stack([weights @ rows.square() for weights, rows in blocks]).sum(0)
