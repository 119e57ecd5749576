"""The BRI module: user and item factors that score ratings and ties."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from srn_torch.nn.heads import INIT_STD, BalanceHead, StatusHead
from srn_torch.nn.pairs import Pairs, to_pairs


def disable_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Keep full precision on the device of `tensor`: a Gram matrix of many rows overflows float16."""
    device_type = tensor.device.type
    return (
        torch.autocast(device_type, enabled=False)
        if torch.is_autocast_enabled(device_type)
        else nullcontext()
    )


def compute_mixing(factors: Tensor) -> Tensor:
    """[k, k]: `M(X) = X'X / trace(X'X)`, and 0 for factors that are all 0."""
    with disable_autocast(factors):
        gram = factors.T @ factors
    return gram / gram.diagonal().sum().clamp_min(1e-12)


class Offsets(nn.Module):
    """The paper's constant components: one offset for all pairs, one for each row and one for each column."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        self.overall = nn.Parameter(torch.zeros(1, device="cpu"))
        self.rows = nn.Parameter(torch.zeros(rows, device="cpu"))
        self.columns = nn.Parameter(torch.zeros(columns, device="cpu"))

    def forward(self, rows: Tensor, columns: Tensor) -> Tensor:
        """[pairs]. A negative code is an unknown id, whose offset is 0."""
        return self.overall + self.rows[rows] * (rows >= 0) + self.columns[columns] * (columns >= 0)


class BRI(nn.Module):
    """Behavior Relation Interplay, with user factors `phi` [users, k] and item factors `psi` [items, k]:

        rating  f(u, i) = phi_u' [p I + (1 - p) M(phi)] psi_i
        tie     h(u, v) = q1 phi_u' phi_v + q2 phi_u' M(psi) phi_v + q3 head(u, v)

    where `q1 = q (1 - q3)` and `q2 = (1 - q) (1 - q3)`. Without a head q3 is 0. Without items q2 is 0, and
    the others are rescaled. The module is built on the CPU, so that a seed gives the same initial weights on
    every device. The buffers `user_prior` and `item_prior`, each [k], are the factors of an unknown id.

    Args:
        users: The number of users.
        items: The number of items.
        dimensions: k.
        p: The weight of a user's own factors in a rating.
        q: The weight of prior impression, beside behavioural agreement, in a tie.
        head: A module whose `forward(user_factors, pairs)` returns one number for each pair.
        q3: The weight of `head`.
        rating_offsets: Add an overall, a user and an item offset to `f`.
        tie_offsets: Add an overall, a source and a target offset to `h`.
        fixed_mixing: Stop the gradient through `M`.
        generator: The source of the initial factors.
    """

    user_prior: Tensor
    item_prior: Tensor

    def __init__(
        self,
        users: int,
        items: int,
        dimensions: int = 32,
        *,
        p: float = 0.2,
        q: float = 0.2,
        head: nn.Module | None = None,
        q3: float = 1 / 3,
        rating_offsets: bool = False,
        tie_offsets: bool = False,
        fixed_mixing: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.p, self.q, self.fixed_mixing = p, q, fixed_mixing
        self.q3 = 0.0 if head is None else q3
        self.user_factors = _init_factors(users, dimensions, generator)
        self.item_factors = _init_factors(items, dimensions, generator)
        for name in ("user_prior", "item_prior"):
            self.register_buffer(name, torch.zeros(dimensions, device="cpu"))
        self.head = head
        self.rating_offsets = Offsets(users, items) if rating_offsets else None
        self.tie_offsets = Offsets(users, users) if tie_offsets else None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of items."""
        return len(self.user_factors), len(self.item_factors)

    @property
    def dimensions(self) -> int:
        """k, the length of the factors."""
        return self.user_factors.shape[1]

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that build a module like this one, apart from its head."""
        return {
            "p": float(self.p),
            "q": float(self.q),
            "q3": float(self.q3),
            "rating_offsets": self.rating_offsets is not None,
            "tie_offsets": self.tie_offsets is not None,
            "fixed_mixing": self.fixed_mixing,
        }

    @property
    def tie_weights(self) -> tuple[float, float, float]:
        """q1, q2 and q3."""
        q1, q2, q3 = self.q * (1 - self.q3), (1 - self.q) * (1 - self.q3), self.q3
        if len(self.item_factors):
            return q1, q2, q3
        return (q1 / (q1 + q3), 0.0, q3 / (q1 + q3)) if q1 + q3 else (1.0, 0.0, 0.0)

    def compute_taste_matrix(self) -> Tensor:
        """[k, k]: `p I + (1 - p) M(phi)`."""
        return self.p * self._build_identity() + (1 - self.p) * self._compute_mixing(self.user_factors)

    def compute_tastes(self) -> Tensor:
        """[users, k]: a rating is a row of these times the item's factors, plus offsets."""
        return self.user_factors if self.p == 1 else self.user_factors @ self.compute_taste_matrix()

    def compute_prior_taste(self) -> Tensor:
        """[k]: the taste of an unknown user."""
        return self.user_prior @ self.compute_taste_matrix()

    @property
    def has_custom_rate(self) -> bool:
        """Whether a subclass overrides `rate`, so that the factors alone do not give its scores."""
        return type(self).rate is not BRI.rate

    def rate(self, pairs: Pairs | Tensor) -> Tensor:
        """Score ratings.

        Args:
            pairs: (user, item) `Pairs`, or a PyG `edge_index`.

        Returns:
            [pairs]: `f`, on the scale [-1, 1].
        """
        pairs = to_pairs(pairs, self.user_factors, self.item_factors)
        return _score_pairs(pairs, self.compute_tastes(), self.item_factors, self.rating_offsets)

    def tie(self, pairs: Pairs | Tensor) -> Tensor:
        """Score ties. Calling the module does the same.

        Args:
            pairs: (source, target) `Pairs`, or a PyG `edge_index`.

        Returns:
            [pairs]: `h`, which is positive for trust.
        """
        pairs = to_pairs(pairs, self.user_factors, self.user_factors)
        q1, q2, q3 = self.tie_weights
        if q2:
            left = self.user_factors @ (
                q1 * self._build_identity() + q2 * self._compute_mixing(self.item_factors)
            )
        else:
            left = q1 * self.user_factors
        score = _score_pairs(pairs, left, self.user_factors, self.tie_offsets)
        return score if self.head is None else score + q3 * self.head(self.user_factors, pairs)

    def forward(self, pairs: Pairs | Tensor) -> Tensor:
        return self.tie(pairs)

    def compute_tie_terms(self, source: np.ndarray, target: np.ndarray) -> dict[str, Tensor]:
        """Split `h` into its terms, each [pairs]. What a subclass's own `tie` adds is `custom_tie`.

        A negative code is an unknown user. Only the known offsets of such a pair are nonzero.
        """
        factors, (q1, q2, q3) = self.user_factors, self.tie_weights
        edge_index = torch.as_tensor(np.stack([source, target]).clip(0), device=factors.device).long()
        if len(source) < len(factors) and (self.head is None or type(self.head) is StatusHead):
            # With few pairs, gather their rows to avoid a pass over all users.
            left, right = factors[edge_index]
            similarity = (left * right).sum(1)
            agreement = (
                (left @ self._compute_mixing(self.item_factors) * right).sum(1) if q2 else 0 * similarity
            )
            head_score = None if self.head is None else self.head.status(right - left)
        else:
            pairs = to_pairs(edge_index, factors, factors)
            similarity = pairs.products(factors, factors)
            agreement = pairs.products(factors @ self._compute_mixing(self.item_factors), factors)
            head_score = None if self.head is None else self.head(factors, pairs)
        terms = {"prior_impression": q1 * similarity, "behavioural_agreement": q2 * agreement}
        if head_score is not None:
            terms[getattr(self.head, "part", "head")] = q3 * head_score
        offsets = torch.zeros_like(similarity) + self._gather_offsets(self.tie_offsets, source, target)
        if type(self).tie is not BRI.tie:
            terms["custom_tie"] = self.tie(to_pairs(edge_index, factors, factors)) - sum(
                terms.values(), offsets
            )
        is_known = torch.as_tensor((source >= 0) & (target >= 0), device=factors.device)
        return {name: torch.where(is_known, term, 0) for name, term in terms.items()} | {"offsets": offsets}

    def rate_codes(self, user: np.ndarray, item: np.ndarray) -> Tensor:
        """[pairs]: `f`, where a code of -1 is an unknown id, whose factors are the prior."""
        tastes = torch.cat([self.compute_tastes(), self.compute_prior_taste()[None]])
        items = torch.cat([self.item_factors, self.item_prior[None]])
        pairs = Pairs(user % len(tastes), item % len(items), (len(tastes), len(items)), items.device)
        scores = pairs.products(tastes, items) + self._gather_offsets(self.rating_offsets, user, item)
        if not self.has_custom_rate:
            return scores
        is_known = torch.as_tensor((user >= 0) & (item >= 0), device=items.device)
        return torch.where(
            is_known, self.rate(Pairs(user.clip(0), item.clip(0), self.shape, items.device)), scores
        )

    def to_state(self) -> dict[str, Any]:
        """Plain data for a checkpoint."""
        heads = {type(None): None, BalanceHead: "balance", StatusHead: "status"}
        return {
            "custom": type(self) is not BRI or type(self.head) not in heads,
            "head": heads.get(type(self.head)),
            "options": self.options,
            "weights": {name: weight.cpu() for name, weight in self.state_dict().items()},
        }

    def _build_identity(self) -> Tensor:
        factors = self.user_factors
        return torch.eye(factors.shape[1], dtype=factors.dtype, device=factors.device)

    def _compute_mixing(self, factors: Tensor) -> Tensor:
        return compute_mixing(factors.detach() if self.fixed_mixing else factors)

    def _gather_offsets(
        self, offsets: Offsets | None, rows: np.ndarray, columns: np.ndarray
    ) -> Tensor | float:
        if offsets is None:
            return 0.0
        return offsets(*(torch.tensor(codes, device=self.user_factors.device) for codes in (rows, columns)))


def _init_factors(rows: int, dimensions: int, generator: torch.Generator | None) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, dimensions, generator=generator, device="cpu").mul_(INIT_STD))


def _score_pairs(pairs: Pairs, left: Tensor, right: Tensor, offsets: Offsets | None) -> Tensor:
    if offsets is None:
        return pairs.products(left, right)
    return pairs.products(left, right, offsets.rows + offsets.overall, offsets.columns)
