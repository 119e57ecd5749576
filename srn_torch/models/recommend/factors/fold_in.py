"""Fold-in: update trained factors for added, changed or removed ratings, without retraining.

With the other side fixed, the loss is quadratic in one user's or item's factors, and training left them at
its minimum. One Newton step on the gradient of the changed terms therefore reaches the new minimum.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from srn_torch.data.sparse import CSR
from srn_torch.nn.bri import BRI
from srn_torch.nn.pairs import Pairs
from srn_torch.training.curvature import MIN_CURVATURE
from srn_torch.training.settings import BRISettings

MAX_CG_ITERATIONS = 24
CG_TOLERANCE = 1e-6  # Of the squared residual norm, relative to its initial value.


class RatingChanges(NamedTuple):
    """Unique (user, item) pairs with their training targets. NaN means that the pair has no rating."""

    user: np.ndarray
    item: np.ndarray
    target: np.ndarray
    previous: np.ndarray

    def take(self, rows: np.ndarray) -> "RatingChanges":
        return RatingChanges(*(column[rows] for column in self))


class FoldIn:
    """Newton steps that modify `module` in place. A row's offset, if any, is solved as an extra column.

    `implicit` selects the ranking loss, in which every unrated pair is a weighted zero. In each method,
    `rated` is the [users, items] pattern after the changes.
    """

    def __init__(self, module: BRI, settings: BRISettings, *, implicit: bool) -> None:
        self.module = module
        self.settings: Any = settings.with_defaults(**vars(BRISettings()))  # The defaults of `Objective`.
        self.unobserved_weight = (self.settings.unobserved_weight or 0.0) if implicit else 0.0
        self._item_side: tuple[Tensor, Tensor | None] | None = None

    @torch.no_grad()
    def add_ratings(self, rated: CSR, changes: RatingChanges) -> None:
        """Update the users of new ratings, and then their items."""
        module, users = self.module, np.unique(changes.user)
        items, new_counts = np.unique(changes.item, return_counts=True)
        is_new_item = np.bincount(rated.indices, minlength=module.shape[1])[items] == new_counts
        module.item_factors[items[is_new_item]] = module.item_prior
        previous_gram = self._compute_gram(users)
        self._update_users(rated, changes)
        self._update_items(rated, changes, self._compute_gram(users) - previous_gram)

    @torch.no_grad()
    def remove_ratings(self, rated: CSR, changes: RatingChanges) -> None:
        """Reverse `add_ratings`: update the items of removed ratings, and then their users."""
        module, users = self.module, np.unique(changes.user)
        # The items' step needs the users' change of taste, so estimate that with a step that is then undone.
        parameters = [module.user_factors, *([module.rating_offsets.rows] if module.rating_offsets else [])]
        saved, previous_gram = [parameter[users] for parameter in parameters], self._compute_gram(users)
        self._update_users(rated, changes)
        gram_change = self._compute_gram(users) - previous_gram
        for parameter, rows in zip(parameters, saved, strict=True):
            parameter[users] = rows
        self._update_items(rated, changes, gram_change)
        # A step leaves a residue of the removed ratings, so reset the rows without any rating exactly.
        items = changes.item[np.bincount(rated.indices, minlength=module.shape[1])[changes.item] == 0]
        module.item_factors[items] = module.item_prior
        if module.rating_offsets is not None:
            module.rating_offsets.columns[items] = 0
        self._update_users(rated, changes)
        for parameter in parameters:
            parameter[users[rated.count_entries(users) == 0]] = 0

    @torch.no_grad()
    def change_ratings(self, rated: CSR, changes: RatingChanges) -> None:
        """Update the users of changed ratings, and the offsets of their items.

        Item factors stay fixed, so that restoring a rating restores the previous state.
        """
        self._update_users(rated, changes)
        if (offsets := self.module.rating_offsets) is not None:
            items, rows = np.unique(changes.item, return_inverse=True)
            counts = np.bincount(rated.indices)[items] + self.settings.item_offset_regularisation
            offsets.columns[items] += self._to_tensor(
                np.bincount(rows, changes.target - changes.previous) / counts
            )

    @torch.no_grad()
    def solve_anonymous_user(self, items: np.ndarray, targets: np.ndarray) -> Tensor:
        """Return the [1, k] factors of a user who has `targets` for the sorted, unique `items`."""
        residuals, (table, background) = self._to_tensor(targets), self._get_item_side()
        if (offsets := self.module.rating_offsets) is not None:
            residuals -= (1 - self.unobserved_weight) * (offsets.overall + offsets.columns[items])
        pattern = CSR.from_coo(np.zeros_like(items), items, None, 1)
        gradient = _to_pairs(pattern, table).sum_by_row(table, residuals)
        step = self._solve(pattern, table, background, self.settings.offset_regularisation, gradient)
        return step[:, : self.module.dimensions]

    def _update_users(self, rated: CSR, changes: RatingChanges) -> None:
        module, (users, rows) = self.module, np.unique(changes.user, return_inverse=True)
        pattern, (table, background) = rated.take_rows(users), self._get_item_side()
        gradient = self._compute_gradient(
            changes, rows, changes.item, pattern, table, module.user_factors[users]
        )
        step = self._solve(pattern, table, background, self.settings.offset_regularisation, gradient)
        module.user_factors[users] += step[:, : module.dimensions]
        if module.rating_offsets is not None:
            module.rating_offsets.rows[users] += step[:, -1]

    def _update_items(self, rated: CSR, changes: RatingChanges, gram_change: Tensor) -> None:
        """`gram_change` is that of the tastes: each user is a weighted zero for every unrated item."""
        module, (items, rows) = self.module, np.unique(changes.item, return_inverse=True)
        is_selected = np.isin(rated.indices, items, kind="table")
        pattern = rated.filter_entries(is_selected).transpose(module.shape[1]).take_rows(items)
        factors, (table, background) = module.item_factors[items], self._fix_side(module.compute_tastes())
        gradient = self._compute_gradient(changes, rows, changes.user, pattern, table, factors)
        gradient[:, : module.dimensions] -= self.unobserved_weight * factors @ gram_change
        step = self._solve(pattern, table, background, self.settings.item_offset_regularisation, gradient)
        module.item_factors[items] += step[:, : module.dimensions]
        if module.rating_offsets is not None:
            module.rating_offsets.columns[items] += step[:, -1]
        self._item_side = None

    def _compute_gram(self, users: np.ndarray) -> Tensor:
        tastes = self.module.compute_tastes()[users]
        return tastes.T @ tastes

    def _get_item_side(self) -> tuple[Tensor, Tensor | None]:
        if self._item_side is None:
            module, items = self.module, self.module.item_factors
            self._item_side = self._fix_side(
                items if module.p == 1 else items @ module.compute_taste_matrix()
            )
        return self._item_side

    def _fix_side(self, factors: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the fixed side's table, and the Hessian term of the unobserved pairs."""
        table = factors.detach() if self.module.rating_offsets is None else pad(factors, (0, 1), value=1.0)
        return table, self.unobserved_weight * (table.T @ table) if self.unobserved_weight else None

    def _compute_gradient(
        self,
        changes: RatingChanges,
        rows: np.ndarray,
        columns: np.ndarray,
        pattern: CSR,
        table: Tensor,
        factors: Tensor,
    ) -> Tensor:
        """Return the negative gradient due to `changes`, which are the cells (`rows`, `columns`)."""
        scores = (1 - self.unobserved_weight) * self.module.rate_codes(changes.user, changes.item)
        new, old = ((self._to_tensor(targets) - scores).nan_to_num() for targets in changes[2:])
        order = np.lexsort((columns, rows))
        pairs = Pairs(rows[order], columns[order], (pattern.row_count, len(table)), table.device)
        gradient = pairs.sum_by_row(table, (new - old)[order])
        # A row's L2 penalty depends on its number of ratings.
        counts = pattern.row_lengths
        added = np.bincount(rows, np.isnan(changes.previous) * 1.0 - np.isnan(changes.target))
        penalty_change = self._compute_penalties(counts) - self._compute_penalties(counts - added)
        gradient[:, : self.module.dimensions] -= penalty_change * factors
        return gradient

    def _compute_penalties(self, counts: np.ndarray) -> Tensor:
        settings = self.settings
        penalties = (
            settings.regularisation * self._to_tensor(counts.clip(1))[:, None] ** settings.count_exponent
        )
        return penalties / max(settings.rating_weight, MIN_CURVATURE)

    def _solve(
        self, pattern: CSR, table: Tensor, background: Tensor | None, offset_penalty: float, gradient: Tensor
    ) -> Tensor:
        """Solve `hessian @ step = gradient` for all rows of `pattern` at once, by conjugate gradients."""
        pairs = _to_pairs(pattern, table)
        penalties = torch.full_like(
            gradient, offset_penalty / max(self.settings.rating_weight, MIN_CURVATURE)
        )
        penalties[:, : self.module.dimensions] = self._compute_penalties(pattern.row_lengths)
        penalties += MIN_CURVATURE

        step, residual, direction = torch.zeros_like(gradient), gradient, gradient
        initial_norm = norm = residual.square().sum(1, keepdim=True)
        for _ in range(MAX_CG_ITERATIONS):
            if not (norm > CG_TOLERANCE * initial_norm).any():
                break
            scores = (1 - self.unobserved_weight) * pairs.products(direction, table)
            product = pairs.sum_by_row(table, scores) + penalties * direction
            if background is not None:
                product += direction @ background
            step_size = (norm / (direction * product).sum(1, keepdim=True)).nan_to_num(0.0, 0.0)
            step, residual = step + step_size * direction, residual - step_size * product
            norm, previous_norm = residual.square().sum(1, keepdim=True), norm
            direction = residual + (norm / previous_norm).nan_to_num(0.0, 0.0) * direction
        return step

    def _to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values).to(self.module.user_factors)


@torch.no_grad()
def average_friend_factors(module: BRI, friends: CSR) -> Tensor:
    """Return the mean factors of each row's friends and the average user, or 0 for an empty row."""
    factors = module.user_factors
    counts = torch.tensor(friends.row_lengths[:, None]).to(factors)
    sums = _to_pairs(friends, factors).sum_by_row(factors.detach())
    return (sums + factors.mean(0)) / (counts + 1) * (counts > 0)


def _to_pairs(pattern: CSR, table: Tensor) -> Pairs:
    return Pairs(pattern.row_indices, pattern.indices, (pattern.row_count, len(table)), table.device)
