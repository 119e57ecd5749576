"""Heads: the part of a tie's score that a theory of social psychology adds (the paper's section 4).

A head is any `nn.Module` whose `forward(user_factors, pairs)` gives one number for each pair.
"""

import torch
from torch import Tensor, nn

from srn_torch.nn.pairs import Pairs, to_pairs

INIT_STD = 0.1


class BalanceHead(nn.Module):
    """`beta_u * beta_v`: a friend's friend, and an enemy's enemy, is a friend.

    Args:
        users: The number of users.
        generator: The source of the initial weights.
    """

    part = "balance"

    def __init__(self, users: int, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.beta = nn.Parameter(INIT_STD * torch.randn(users, 1, generator=generator, device="cpu"))

    def forward(self, user_factors: Tensor, pairs: Pairs | Tensor) -> Tensor:
        return to_pairs(pairs, user_factors, user_factors).products(self.beta, self.beta)


class StatusHead(nn.Module):
    """`theta' (phi_u - phi_v)`: trust flows towards higher status.

    Args:
        dimensions: The length of the user factors.
        generator: The source of the initial weights.
    """

    part = "status"

    def __init__(self, dimensions: int, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.theta = nn.Parameter(INIT_STD * torch.randn(dimensions, generator=generator, device="cpu"))

    def status(self, user_factors: Tensor) -> Tensor:
        """[users]. The paper's `theta' phi` is negated, so that the trusted have the higher number."""
        return -(user_factors @ self.theta)

    def forward(self, user_factors: Tensor, pairs: Pairs | Tensor) -> Tensor:
        status, pairs = self.status(user_factors), to_pairs(pairs, user_factors, user_factors)
        return status.index_select(0, pairs.columns) - status.index_select(0, pairs.rows)
