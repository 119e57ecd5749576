"""Rankers that score all items by a `BRI` module."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from srn_torch.data.sparse import CSR
from srn_torch.errors import UserError
from srn_torch.models.recommend.factors.topk import search_top_k
from srn_torch.models.recommend.ranker import Ranker, RankOptions, TopK
from srn_torch.nn.bri import BRI
from srn_torch.nn.pairs import Pairs

BLOCK_SIZE = 1 << 20  # Pairs per call of a custom `rate`.


def build_factor_ranker(module: BRI, rated: CSR) -> Ranker:
    """Return the ranker for `module`. It never lists the cells of `rated` [users, items]."""
    return (CustomRateRanker if module.has_custom_rate else FactorRanker)(module, rated)


class FactorQuery(NamedTuple):
    """The scores are `vectors @ item_vectors.T + offsets[:, None]`."""

    vectors: Tensor
    item_vectors: Tensor
    offsets: Tensor
    rated: CSR  # [query users, items]


@dataclass(frozen=True)
class FactorRanker:
    """A `Ranker` by inner products, whose score estimates the probability of a like."""

    module: BRI
    rated: CSR

    @torch.no_grad()
    def build_query(self, users: np.ndarray) -> FactorQuery:
        """An unknown user gets the prior taste, or the average taste if all scores would be 0."""
        module, rated = self.module, self.rated.take_rows(users)
        items, offsets, all_tastes = module.item_factors, module.rating_offsets, module.compute_tastes()
        codes = torch.tensor(users, device=items.device)
        tastes = torch.where((codes >= 0)[:, None], all_tastes[codes], module.compute_prior_taste())
        if offsets is None:
            tastes = torch.where(tastes.any(1, keepdim=True), tastes, all_tastes.mean(0))
            return FactorQuery(tastes, items, items.new_zeros(len(codes)), rated)
        item_vectors = torch.cat([items, offsets.columns[:, None]], dim=1)
        user_offsets = offsets.overall + offsets.rows[codes] * (codes >= 0)
        return FactorQuery(pad(tastes, (0, 1), value=1.0), item_vectors, user_offsets, rated)

    @torch.no_grad()
    def build_anonymous_query(
        self, items: np.ndarray, friends: np.ndarray, values: np.ndarray | None, factors: Tensor
    ) -> FactorQuery:
        query = self.build_query(np.array([-1]))
        if factors.any():
            query.vectors[:, : self.module.dimensions] = factors @ self.module.compute_taste_matrix()
        return query._replace(rated=CSR.from_coo(np.zeros_like(items), items, None, 1))

    @torch.no_grad()
    def rank(self, query: FactorQuery, k: int, options: RankOptions) -> TopK:
        vectors, table, allowed = query.vectors, query.item_vectors, options.allowed
        excluded = query.rated if options.excluded is None else query.rated.concat_rows(options.excluded)
        offsets = query.offsets
        if options.item_penalties is not None:  # Scores are probabilities, so the penalty is a factor.
            vectors, offsets = torch.cat([vectors, offsets[:, None]], dim=1), torch.zeros_like(offsets)
            table = (
                pad(table, (0, 1), value=1.0)
                * torch.tensor(np.exp(-options.item_penalties)).to(table)[:, None]
            )
        if allowed is not None:
            if not allowed.any():
                return TopK(np.empty((len(vectors), 0), np.int32), np.empty((len(vectors), 0), np.float32))
            table = table[np.flatnonzero(allowed)]
            excluded = excluded.filter_entries(allowed[excluded.indices])
            excluded = excluded._replace(indices=(allowed.cumsum() - 1)[excluded.indices])
        items, scores = search_top_k(vectors, table, k, excluded)
        if allowed is not None:
            items = np.flatnonzero(allowed)[items]
        return TopK(np.where(scores > -np.inf, items, -1), scores + offsets.float().cpu().numpy()[:, None])

    @torch.no_grad()
    def score(self, query: FactorQuery, positions: np.ndarray, items: np.ndarray) -> np.ndarray:
        prior = pad(self.module.item_prior, (0, query.item_vectors.shape[1] - self.module.dimensions))
        table = torch.cat([query.item_vectors, prior[None]])
        pairs = Pairs(positions, items % len(table), (len(query.vectors), len(table)), table.device)
        return pairs.products(query.vectors, table, query.offsets).cpu().numpy()


@dataclass(frozen=True)
class CustomRateRanker:
    """A `Ranker` that calls a subclass's own `rate` on every (user, item) pair. A query is user codes."""

    module: BRI
    rated: CSR

    def build_query(self, users: np.ndarray) -> np.ndarray:
        return users

    def build_anonymous_query(
        self, items: np.ndarray, friends: np.ndarray, values: np.ndarray | None, factors: Tensor
    ) -> np.ndarray:
        raise UserError(
            f"{type(self.module).__name__}.rate needs a user code, so this model does not accept `likes` or "
            "`friends`. Add the user with update(), and pass their id as `users`."
        )

    def rank(self, query: np.ndarray, k: int, options: RankOptions) -> TopK:
        item_count, blocks = self.module.shape[1], []
        for rows in np.array_split(np.arange(len(query)), 1 + len(query) * item_count // BLOCK_SIZE):
            cells = np.divmod(np.arange(len(rows) * item_count), item_count)
            scores = self.score(query[rows], *cells).reshape(len(rows), item_count)
            if options.item_penalties is not None:
                scores *= np.exp(-options.item_penalties)
            if options.allowed is not None:
                scores[:, ~options.allowed] = -np.inf
            if options.excluded is not None:
                scores[options.excluded.gather_pairs(rows)] = -np.inf
            scores[self.rated.gather_pairs(query[rows])] = -np.inf
            blocks.append(torch.from_numpy(scores).topk(min(k, item_count)))
        scores, items = (torch.cat(parts).numpy() for parts in zip(*blocks, strict=True))
        return TopK(np.where(scores > -np.inf, items, -1), scores)

    @torch.no_grad()
    def score(self, query: np.ndarray, positions: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.module.rate_codes(query[positions], items).cpu().numpy()
