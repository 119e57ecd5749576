"""Features from the latent factors: user-item scores, and the cosine similarity of users."""

__lazy_modules__ = ["srn_torch.features.ranking.kernels"]

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from srn_torch.data.sparse import CSR
from srn_torch.features.ranking.graph import UserProfiles
from srn_torch.features.ranking.kernels import apply_arcsinh
from srn_torch.features.ranking.products import multiply_sampled
from srn_torch.nn.bri import BRI

GAIN = 20  # Scales a typical positive score to about 1.
LOW_RANK_FRACTION = 1 / 8  # Of the dimensions.
MIN_NORM = 1e-6


def compute_principal_axes(module: BRI) -> Tensor:
    """Return the leading eigenvectors of the item factors' Gram matrix, as [dimensions, rank]."""
    items = module.item_factors.detach()
    rank = max(1, int(LOW_RANK_FRACTION * items.shape[1]))
    return torch.linalg.eigh(items.T @ items).eigenvectors[:, -rank:].clone()


class FactorTables:
    """A module's factors with their norms, shared by all queries."""

    def __init__(self, module: BRI, principal_axes: Tensor | None = None) -> None:
        self.module, self.principal_axes = module, principal_axes
        self.users, self.items = module.user_factors.detach(), module.item_factors.detach()

    @cached_property
    def taste_matrix(self) -> Tensor:
        return self.module.compute_taste_matrix().detach()

    @cached_property
    def user_norms(self) -> np.ndarray:
        return _compute_norms(self.users)

    @cached_property
    def item_norms(self) -> np.ndarray:
        """[items + 1]. The last is that of an unknown item."""
        return np.append(_compute_norms(self.items), np.float32(MIN_NORM))


class FactorFeatures:
    """The factor features of a block of users, computed on the module's device."""

    @torch.no_grad()
    def __init__(self, tables: FactorTables, profiles: UserProfiles) -> None:
        self.tables, self.profiles, self.has_likes = tables, profiles, profiles.likes.row_lengths > 0
        factors = profiles.factors
        if factors is None:  # A user without ratings has factors of 0.
            factors = tables.users[self._to_tensor(profiles.users)] * self._to_tensor(self.has_likes)[:, None]
        self.factors, self.tastes = factors, self._to_tastes(factors)
        self.norms = _compute_norms(self.tastes)

    @torch.no_grad()
    def score_items(self, cells: CSR) -> dict[str, np.ndarray]:
        """Score each (user, item) cell by the user's factors, their low-rank part, and the friends' mean.

        The low-rank part approximates stronger regularisation, so the head can interpolate between the two.
        """
        tables, friends, axes = self.tables, self.profiles.friends, self.tables.principal_axes
        assert axes is not None
        vectors = [self.tastes, self._to_tastes(self.factors @ axes @ axes.T)]
        if friends.nnz:
            offsets, users = self._to_tensor(friends.indptr[:-1]), self._to_tensor(friends.indices).long()
            vectors.append(self._to_tastes(embedding_bag(users, tables.users, offsets)))
        is_known, scores = cells.indices < len(tables.items), np.zeros((3, cells.nnz), np.float32)
        known_cells = cells._replace(indices=cells.indices * is_known)
        scores[: len(vectors)] = (
            multiply_sampled(torch.stack(vectors, 1), tables.items, known_cells) * is_known
        )
        user_norms, item_norms = self.norms.repeat(cells.row_lengths), tables.item_norms[cells.indices]
        cosines = scores[0] / (user_norms * item_norms)
        if tables.module.has_custom_rate:
            user = np.where(self.has_likes, self.profiles.users, -1).repeat(cells.row_lengths)
            is_known &= user >= 0
            scores[0, is_known] = (
                tables.module.rate_codes(user[is_known], cells.indices[is_known]).cpu().numpy()
            )
        apply_arcsinh(scores.ravel(), np.float32(GAIN), False)
        return dict(zip(("taste", "taste_low_rank", "friends_taste"), scores, strict=True)) | {
            "taste_cosine": cosines,
            "user_factor_norm": np.log(user_norms + 0.01),
            "item_factor_norm": np.log(item_norms + 0.01),
        }

    @cached_property
    def rated_item_scores(self) -> np.ndarray:
        """The product of the factors for each entry of `profiles.likes`."""
        return multiply_sampled(self.tastes[:, None], self.tables.items, self.profiles.likes)[0]

    def compute_user_similarity(self, cells: CSR) -> np.ndarray:
        """Return the cosine of the factors of each (user, user) cell, clipped below at 0."""
        (dots,) = multiply_sampled(self.tastes[:, None], self.tables.users, cells)
        return np.maximum(
            dots / (self.norms.repeat(cells.row_lengths) * self.tables.user_norms[cells.indices]), 0
        )

    def _to_tastes(self, factors: Tensor) -> Tensor:
        return factors if self.tables.module.p == 1 else factors @ self.tables.taste_matrix

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.tables.users.device)


def _compute_norms(vectors: Tensor) -> np.ndarray:
    return vectors.norm(dim=1).clamp_min(MIN_NORM).float().cpu().numpy()
