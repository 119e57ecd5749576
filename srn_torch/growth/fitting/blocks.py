"""The log-likelihood as a sum of blocks with disjoint parameters, each evaluated on its own rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from srn_torch.growth.likelihood import probability as likelihood
from srn_torch.growth.likelihood.counts import FLIPPED, Counts
from srn_torch.growth.likelihood.effects import Effect
from srn_torch.growth.likelihood.parameters import ParameterSpec, Params, has_ceilings, to_params
from srn_torch.growth.likelihood.probability import ACTOR, TARGET, Choice
from srn_torch.growth.likelihood.votes import unpack_votes

Point = dict[str, float]  # Optimiser coordinates by parameter name.
Table = Mapping[str, ParameterSpec]
ScoredChunk = tuple[Counts, Tensor, Tensor, Tensor]
MAX_CACHED_ROWS = 1 << 16
GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples are equidistributed modulo 1, so subsamples do not alias.
_grad = partial(torch.autograd.grad, materialize_grads=True)


@dataclass(frozen=True, eq=False)
class Block:
    """One term of the log-likelihood. Its sums are collective operations: every process must call them."""

    name: str
    table: Table
    counts: Counts  # The optional column `repeats` is each row's multiplicity.
    index: Tensor  # Rows of `counts`. They are not copied, because they dominate a fit's memory.
    compute_probability: Callable[[Params, Counts], Tensor]
    effects: Sequence[Effect] = ()  # The effects whose votes `compute_probability` reads.
    cached_chunks: list[tuple[Counts, Tensor]] | None = None

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.table)

    @cached_property
    def row_count(self) -> int:
        return int(self.counts.shard.all_reduce(self.index.new_tensor(len(self.index))))

    @cached_property
    def action_count(self) -> int:
        is_grouped = "repeats" in self.counts.columns
        return int(self.counts["repeats"][self.index].sum()) if is_grouped else self.row_count

    def subsample(self, stride: int) -> "Block":
        """Keep about one row in `stride`, independently of how the actors are sharded."""
        key = self.index if "repeats" in self.counts.columns else self.counts["actions"][self.index]
        return replace(self, index=self.index[(key.double() * GOLDEN_RATIO).frac() < 1 / stride])

    def cache_chunks(self) -> "Block":
        """Unpack a small block's rows once, for repeated evaluation."""
        is_small = len(self.index) <= MAX_CACHED_ROWS
        return replace(self, cached_chunks=list(self._iter_chunks(torch.float64))) if is_small else self

    def compute_log_likelihood(self, point: Point) -> float:
        params, total = to_params(self._to_tensors(point), self.table), self._zeros()
        for rows, repeats in self._iter_chunks():
            total += self.compute_probability(params, rows).log() @ repeats
        return float(self._all_reduce(total)[0])

    def compute_derivatives(self, point: Point, free: Sequence[str]) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the log-likelihood, its gradient in `free`, and the BHHH estimate of minus its Hessian."""
        value, gradient, outer_product = (self._zeros(*[len(free)] * rank) for rank in range(3))
        for _, repeats, log_prob, scores in self._iter_scores(point, free):
            weighted = scores * repeats
            value += log_prob @ repeats
            gradient += weighted.sum(1)
            outer_product += weighted @ scores.T
        value, gradient, outer_product = self._all_reduce(value, gradient, outer_product)
        return float(value), gradient.numpy(), outer_product.numpy()

    def sum_squared_scores(self, point: Point, free: Sequence[str], edges: np.ndarray) -> list[Tensor]:
        """Sum the squared gradients in `free`: of the batches of actions between `edges`, and of each row."""
        boundaries = self.index.new_tensor(edges.tolist(), dtype=torch.float64)
        by_batch, by_row = self._zeros(len(free), len(edges) + 1), self._zeros(len(free))
        for rows, _, _, scores in self._iter_scores(point, free):
            by_batch.index_add_(1, torch.bucketize(rows["actions"], boundaries, right=True), scores)
            by_row += scores.square().sum(1)
        by_batch, by_row = self._all_reduce(by_batch, by_row)
        return [by_batch.square().sum(1), by_row]

    @torch.enable_grad()
    def compute_information(self, point: Point, free: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return the gradient and minus the exact Hessian in `free`, on the CPU."""
        coordinates = self._to_tensors(point)
        leaves = [coordinates[name].requires_grad_() for name in free]
        gradient, hessian = self._zeros(len(free)), self._zeros(len(free), len(free))
        for rows, repeats in self._iter_chunks():
            value = self.compute_probability(to_params(coordinates, self.table), rows).log() @ repeats
            for row, derivative in enumerate(_grad(value, leaves, create_graph=True)):
                gradient[row] += derivative.detach()
                hessian[row, row:] += torch.stack(_grad(derivative, leaves[row:], retain_graph=True))
        gradient, hessian = self._all_reduce(gradient, hessian)
        return gradient, -(hessian + hessian.triu(1).T)

    def _iter_scores(self, point: Point, free: Sequence[str]) -> Iterator[ScoredChunk]:
        """Yield each chunk with its multiplicities, log-probabilities and per-row gradients [free, rows]."""
        coordinates = self._to_tensors(point)
        with torch.enable_grad():
            leaves = [coordinates[name].requires_grad_() for name in free]
            params = to_params(coordinates, self.table)
            jacobian = torch.stack(_grad([params[name] for name in free], leaves))[:, None]
        for rows, repeats in self._iter_chunks():
            # Expanding each parameter to one view per row yields all per-row gradients in one backward pass.
            views = {name: params[name].detach().expand(len(rows)).requires_grad_() for name in free}
            with torch.enable_grad():
                log_prob = self.compute_probability(params | views, rows).log()
                scores = torch.stack(_grad(log_prob.sum(), list(views.values())))
            yield rows, repeats, log_prob.detach(), scores.mul_(jacobian)

    def _iter_chunks(self, vote_dtype: torch.dtype = torch.uint8) -> Iterator[tuple[Counts, Tensor]]:
        yield from self.cached_chunks or ()
        for rows in self.counts.iter_chunks(self.index) if len(self.index) and not self.cached_chunks else ():
            repeats = rows["repeats"] if "repeats" in rows.columns else self._zeros(len(rows)) + 1
            yield unpack_votes(rows, self.effects, vote_dtype), repeats

    def _zeros(self, *shape: int) -> Tensor:
        return self.index.new_zeros(shape, dtype=torch.float64)

    def _to_tensors(self, point: Point) -> dict[str, Tensor]:
        values = self._zeros().new_tensor([point[name] for name in self.table])
        return dict(zip(self.table, values, strict=True))

    def _all_reduce(self, *sums: Tensor) -> list[Tensor]:
        """Sum over the shards and move to the CPU, with one collective call and one copy."""
        flat = self.counts.shard.all_reduce(torch.cat([tensor.flatten() for tensor in sums])).cpu()
        pieces = flat.split([tensor.numel() for tensor in sums])
        return [piece.view(tensor.shape) for piece, tensor in zip(pieces, sums, strict=True)]


def build_type_block(counts: Counts, table: Table) -> Block:
    """Model whether an action is a link or a rating."""
    grouped = _group_rows(counts, "is_link")
    return Block("kind", _select(table, ["phi"]), *grouped, likelihood.compute_type_probability)


def build_arrival_block(counts: Counts, table: Table, choice: Choice) -> Block:
    """Model whether a new user or item is chosen, in the rows that have an existing candidate."""

    def compute_probability(params: Params, rows: Counts) -> Tensor:
        arrival = likelihood.compute_arrival_probability(params, rows, choice)
        return torch.where(rows[choice.new_column], arrival, 1 - arrival)

    columns = choice.new_column, choice.count_column
    index = _to_index(_get_paper_rows(counts, choice) & (choice.get_candidate_counts(counts) > 0))
    grouped = _group_rows(counts.select_columns(columns).take(index), *columns)
    table = _select(table, choice.get_arrival_parameters(has_ceilings(table)))
    return Block(f"new {choice.name}", table, *grouped, compute_probability)


def build_candidate_block(counts: Counts, table: Table, choice: Choice, prior: Tensor) -> Block:
    """Model which existing candidate is chosen."""
    return Block(
        choice.name,
        _select(table, choice.get_pool_parameters(counts.attributes)),
        counts.select_columns(choice.get_column_names((), counts.attributes)),
        _to_index(_get_paper_rows(counts, choice) & ~counts[choice.new_column]),
        lambda params, rows: likelihood.sum_terms(likelihood.compute_pool_terms(params, rows, choice, prior)),
    )


def build_choice_block(
    counts: Counts, table: Table, choice: Choice, prior: Tensor, effects: Sequence[Effect]
) -> Block:
    """Model arrivals and candidates jointly, because votes compete with both."""
    effects = choice.filter_effects(effects)
    names = choice.get_arrival_parameters(has_ceilings(table)) + choice.get_pool_parameters(counts.attributes)
    latent = {name: column for name, column in choice.get_latent_names().items() if name in table}
    return Block(
        f"extended {choice.name}",
        _select(table, [*names, *latent, *(name for effect in effects for name in effect.parameters)]),
        counts.select_columns([*choice.get_column_names(effects, counts.attributes), *latent.values()]),
        _to_index(choice.get_row_mask(counts)),
        lambda params, rows: likelihood.compute_choice_probability(params, rows, choice, prior, effects),
        effects,
    )


def build_undirected_block(counts: Counts, table: Table, prior: Tensor, effects: Sequence[Effect]) -> Block:
    """Model actors and link targets jointly, because the sum over a link's orientations couples them."""
    actor, target = (build_choice_block(counts, table, choice, prior, effects) for choice in (ACTOR, TARGET))
    effects = [*actor.effects, *target.effects]

    def compute_oriented(params: Params, rows: Counts) -> Tensor:
        target_probability = target.compute_probability(params, rows).where(rows["is_link"], 1.0)
        return actor.compute_probability(params, rows) * target_probability

    def compute_probability(params: Params, rows: Counts) -> Tensor:
        flipped = compute_oriented(params, unpack_votes(rows.flip(), effects))
        return compute_oriented(params, rows) + rows["has_flip"] * flipped

    names = [*actor.counts.columns, *target.counts.columns, "is_link"]
    counts = counts.select_columns(["has_flip", *names, *(FLIPPED + name for name in names)])
    name = "extended actor and target" if effects or "latent_actor" in table else "actor and target"
    index = actor.index if effects else _to_index(~counts["is_repeat"])
    return Block(name, {**actor.table, **target.table}, counts, index, compute_probability, effects)


def _get_paper_rows(counts: Counts, choice: Choice) -> Tensor:
    """Return the mask of the rows of `choice` without repeated links, which the paper's model rules out."""
    return choice.get_row_mask(counts) & ~counts["is_repeat"]


def _select(table: Table, names: Iterable[str]) -> Table:
    return {name: table[name] for name in names}


def _to_index(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0].int()


def _group_rows(counts: Counts, flag: str, integer: str | None = None) -> tuple[Counts, Tensor]:
    """Collapse rows with equal values in the columns `flag` and `integer`. The result is not sharded."""
    key = counts[flag].long() + (2 * counts[integer].long() if integer else 0)
    key_count = int(counts.shard.all_gather(torch.cat([key, key.new_zeros(1)]).max()).max()) + 1
    repeats = counts.shard.all_reduce(torch.bincount(key, minlength=key_count))
    key = repeats.nonzero()[:, 0]
    columns = {flag: key % 2 == 1, "repeats": repeats[key].double()}
    columns |= {integer: (key // 2).double()} if integer else {}
    return Counts(columns), torch.arange(len(key), device=key.device)
