"""Maximum-likelihood fits of the growth model and its variants."""

import logging
import math
from collections import ChainMap
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from srn_torch._utils.resources import CPU, require_memory
from srn_torch.callback import SILENT, Callback
from srn_torch.data.network import Network
from srn_torch.errors import UserError, format_setting
from srn_torch.growth.actions import ActionLog, FitScope
from srn_torch.growth.counting.driver import count_arrivals, replay
from srn_torch.growth.fitting.blocks import (
    Block,
    Point,
    Table,
    build_arrival_block,
    build_candidate_block,
    build_choice_block,
    build_type_block,
    build_undirected_block,
)
from srn_torch.growth.fitting.dispersion import estimate_dispersion
from srn_torch.growth.fitting.maximize import (
    compute_multimodal_covariance,
    list_starting_points,
    maximize_block,
    reinitialize_decayed_effects,
)
from srn_torch.growth.latent.inference import infer_latent_values
from srn_torch.growth.likelihood.counts import Counts, Shard
from srn_torch.growth.likelihood.effects import (
    AGE_LIMITS,
    EXTENDED,
    LATENT_EFFECTS,
    REPEAT_EFFECTS,
    Effect,
    require_unique_names,
)
from srn_torch.growth.likelihood.parameters import (
    CEILINGS,
    LATENT_WEIGHTS,
    build_parameter_table,
    get_pinned_coordinates,
    has_ceilings,
    to_paper_values,
)
from srn_torch.growth.likelihood.probability import ACTOR, ITEM, TARGET
from srn_torch.growth.model import GrowthModel
from srn_torch.growth.ordering import build_action_log
from srn_torch.growth.settings import EXTENSIONS, VARIANTS, GrowthSettings
from srn_torch.growth.uncertainty import FisherInformation, FitVerdict, compute_law_ranges
from srn_torch.growth.waiting import WaitingTimes
from srn_torch.optim.trust_region import OptimResult

logger = logging.getLogger(__name__)

MIN_CEILING_GAIN = 10.0  # In nats. Every log gains a little from a ceiling just above its final user count.
MIN_SQUARED_GRADIENT = 1e-20  # A smaller sum of squared gradients is rounding error.
PROBE_ROWS = 1000


def fit_growth(
    network: Network | ActionLog,
    settings: GrowthSettings | None = None,
    *,
    start: Any = None,
    seed: int = 0,
    device: torch.device = CPU,
    callback: Callback = SILENT,
    effects: Sequence[Effect] | None = None,
) -> GrowthModel:
    """Fit one growth model by maximum likelihood.

    Args:
        network: A network with timestamps, or an action log.
        settings: The variant and the stopping criteria.
        start: A number or a date. Earlier actions are the initial state, and are not scored.
        seed: Orders the actions that share a timestamp.
        device: Where the likelihood is computed.
        callback: Receives progress, losses and parameter values.
        effects: Effects to add, which makes the model `extended`. Its default is `EXTENDED`.

    Returns:
        The fitted model, with standard errors.

    Raises:
        UserError: If `settings` or `effects` is invalid, or the actions cannot be ordered in time.
    """
    settings, effects = resolve_settings(settings, effects)
    if not isinstance(log := network, ActionLog):
        log = build_action_log(
            log,
            start=start,
            seed=seed,
            keep_distrust=settings.keep_distrust,
            keep_repeats=settings.keep_repeats,
        )
    log, effects = resolve_repeats(log, settings, effects)
    counts = replay(log, effects, callback.stage("replay"), Shard.from_process_group())
    return Fitter(log, counts, settings, effects, device, callback).fit_model()


def resolve_settings(
    settings: GrowthSettings | None, effects: Sequence[Effect] | None
) -> tuple[GrowthSettings, tuple[Effect, ...]]:
    """Validate both arguments, resolve the name `auto`, and apply the variant's default effects."""
    settings = settings or GrowthSettings()
    settings.check()
    name = settings.name if settings.name != "auto" else "extended" if effects else "full"
    get_pinned_coordinates(name, settings.static)
    if effects is None:
        effects = {"extended": EXTENDED, "latent": LATENT_EFFECTS}.get(name, ())
    if not isinstance(effects, Sequence) or not all(isinstance(effect, Effect) for effect in effects):
        raise UserError("effects takes a list of srn_torch.growth.Effect, such as [*EXTENDED, your_effect].")
    if effects and name not in EXTENSIONS:
        raise UserError(f"The {name} model takes no effects. Omit the model name, or set it to 'extended'.")
    require_unique_names([effect.name for effect in effects])
    keep_distrust = settings.keep_distrust or name == "latent"  # It models the signs.
    keep_repeats = settings.keep_repeats and name == "extended"
    if not keep_repeats and any(effect.repeats for effect in effects):
        setting = format_setting("model.keep_repeats")
        raise UserError(f"An effect with repeats=True needs the extended model and {setting}=true.")
    return replace(settings, name=name, keep_distrust=keep_distrust, keep_repeats=keep_repeats), tuple(
        effects
    )


def resolve_repeats(
    log: ActionLog, settings: GrowthSettings, effects: tuple[Effect, ...]
) -> tuple[ActionLog, tuple[Effect, ...]]:
    """Add `REPEAT_EFFECTS` if repeated links are to be modelled, and otherwise drop those links."""
    if not settings.keep_repeats or not (log.is_repeat.any() or any(effect.repeats for effect in effects)):
        return log.drop_repeats(), effects
    contacts = np.bincount(np.concatenate(log.get_arcs()[: 2 - log.undirected])).max(initial=0)
    if contacts > AGE_LIMITS[-1]:
        raise UserError(
            f"A user has {contacts:,} links, and repeated links can be modelled up to {AGE_LIMITS[-1]:,}. "
            f"Set {format_setting('model.keep_repeats')}=false."
        )
    return replace(log, keep_repeats=True), tuple(dict.fromkeys((*effects, *REPEAT_EFFECTS)))


class Fitter:
    """Fits variants to one replay. Variants that pin the same parameters of a block share its optimum.

    `warm_start` is the optimum for nearly the same log, and replaces all other starting points.
    """

    def __init__(
        self,
        log: ActionLog,
        counts: Counts,
        settings: GrowthSettings,
        effects: Sequence[Effect] = (),
        device: torch.device = CPU,
        callback: Callback = SILENT,
        warm_start: Point | None = None,
        ceilings: bool = False,
    ) -> None:
        if device.type == "cuda":
            byte_count = 2 * sum(column.nbytes for column in counts.columns.values())
            require_memory(byte_count, f"Fitting {len(counts):,} actions", "Use device=cpu.", device)
        self.latent = infer_latent_values(log) if settings.name == "latent" else None
        if self.latent:  # Attributes are its classes, in place of their ratios.
            if log.attributes.users and not warm_start:
                ceilings = has_ceilings(
                    _build_ablation(log, counts, replace(settings, name="full"), (), device).table
                )
            counts, log = self.latent.add_columns(counts, log), log.drop_attributes()
        self.log, self.counts = log, (counts := counts.to(device))
        self.settings, self.effects, self.callback, self.warm_start = settings, effects, callback, warm_start
        self.ablation = (
            _build_ablation(log, counts, settings, effects, device)
            if log.attributes and not warm_start
            else None
        )
        ceilings = ceilings or has_ceilings(self.ablation.table if self.ablation else warm_start or {})
        self.table: Table = (
            table := build_parameter_table(effects, log.attributes, ceilings, bool(self.latent))
        )
        self.start = {name: t.to_coordinate(t.start) for name, (t, _) in table.items()}
        self.start |= {name: math.log(len(log.users)) for name in CEILINGS.values() if ceilings}
        self.prior = prior = self._estimate_prior(log.level[~log.is_link])
        self.type_block = build_type_block(counts, table)
        self.paper_blocks = {
            choice: [
                build_arrival_block(counts, table, choice),
                build_candidate_block(counts, table, choice, prior),
            ]
            for choice in (ACTOR, TARGET, ITEM)
        }
        self.extended_blocks = {
            choice: [build_choice_block(counts, table, choice, prior, effects)]
            for choice in self.paper_blocks
            if choice.filter_effects(effects) or self.latent
        }
        if "has_flip" in counts.columns:
            paper_table = {name: spec for name, spec in table.items() if name not in LATENT_WEIGHTS}
            for blocks, own_table, added_effects in (
                (self.paper_blocks, paper_table, ()),
                (self.extended_blocks, table, effects),
            ):
                if any([blocks.pop(ACTOR, None), blocks.pop(TARGET, None)]):
                    blocks[TARGET] = [build_undirected_block(counts, own_table, prior, added_effects)]
        self._optima: dict[Hashable, list[OptimResult]] = {}
        self._free_parameters: dict[Hashable, list[str]] = {}
        self._step = 0
        self._losses = {block: self._estimate_initial_loss(block) for block in self.get_blocks(settings.name)}

    def fit_model(self, reordered: Sequence[Point] = (), errors: bool = True) -> GrowthModel:
        """Fit the configured variant. `reordered` holds its optima under other orders of tied actions."""
        name = self.settings.name
        point = self.find_optimum(name)
        result = self._summarize_fit(name, point)
        for block in self._losses:  # After a restart or a resume, the best point may not be the latest.
            self._report_step(block, point, -self._fit_block(block, name).value / max(block.action_count, 1))
        (logger.info if result.converged else logger.warning)(result.message)
        information = self._compute_information(name, point, reordered) if errors else None
        return self._build_model(name, point, result, information)

    def fit_variant(self, name: str) -> GrowthModel:
        """Fit the variant `name`, without standard errors."""
        point = self.find_optimum(name)
        return self._build_model(name, point, self._summarize_fit(name, point))

    def fit_blocks_with(self, parameters: Sequence[str]) -> GrowthModel:
        """Fit only the blocks that contain one of `parameters`. The others keep their starting values."""
        name = self.settings.name
        blocks = [block for block in self.get_blocks(name) if block.table.keys() & parameters]
        return self._build_model(
            name, dict(ChainMap(*(self._fit_block(b, name).point for b in blocks), self.start))
        )

    def find_optimum(self, name: str) -> Point:
        return dict(ChainMap(*(self._fit_block(block, name).point for block in self.get_blocks(name))))

    def get_blocks(self, name: str) -> list[Block]:
        by_choice = self.paper_blocks | (self.extended_blocks if name in EXTENSIONS else {})
        return [self.type_block, *(block for blocks in by_choice.values() for block in blocks)]

    @cached_property
    def _from_scratch_laws(self) -> Point:
        """The arrival laws fitted to the initial state too, for samples that start from an empty network."""
        counts, point = count_arrivals(self.log), Point()
        for choice in (ACTOR, TARGET, ITEM) if self.log.start else ():
            block = replace(build_arrival_block(counts, self.table, choice), name=f"early {choice.name}")
            point |= self._maximize(block, "full", self.start).point
        if self.latent and self.log.start:  # Its fitness and classes describe the initial state too.
            point["phi"] = float(self.log.is_link.mean())
        return point

    @cached_property
    def _waiting(self) -> WaitingTimes:
        return WaitingTimes.fit(self.log.time[self.log.start :], self.log.time_unit)

    @torch.no_grad()
    def _summarize_fit(self, name: str, point: Point) -> FitVerdict:
        results = {block: self._fit_block(block, name) for block in self.get_blocks(name)}
        log_prob = self._build_model(name, point)(self.counts)
        return FitVerdict(
            log_likelihood=self.counts.shard.all_reduce(log_prob.sum()).item(),
            actions=len(self.log) - self.log.start,
            parameters=sum(len(self._find_free_parameters(block, name)) for block in results),
            steps=sum(result.steps for result in results.values()),
            unfinished=[block.name for block, result in results.items() if not result.converged],
        )

    def _compute_information(self, name: str, point: Point, reordered: Sequence[Point]) -> FisherInformation:
        blocks = self.get_blocks(name)
        free = {block: names for block in blocks if (names := self._find_free_parameters(block, name))}
        gradients, matrices = zip(*(b.compute_information(point, free[b]) for b in free), strict=True)
        parameters = [parameter for names in free.values() for parameter in names]
        optima = np.array([[optimum[key] for key in parameters] for optimum in (point, *reordered)])
        deviations = optima - optima.mean(axis=0)
        modes = [compute_multimodal_covariance(self._find_local_optima(b, name), free[b]) for b in free]
        return FisherInformation(
            parameters=parameters,
            gradient=torch.cat(gradients),
            information=torch.block_diag(*matrices),
            ranges=compute_law_ranges(self.counts),
            prior_shift=self._estimate_prior_shift(name, point) if "eps9" in parameters else 0.0,
            dispersion=estimate_dispersion(self._build_model(name, point), self.log, self.counts, blocks),
            added_covariance=torch.from_numpy(
                deviations.T @ deviations / max(len(reordered), 1) + block_diag(*modes)
            ),
        )

    def _estimate_prior(self, levels: np.ndarray) -> Tensor:
        frequencies = np.bincount(levels, minlength=len(self.log.levels)) + 1
        return torch.from_numpy(frequencies / frequencies.sum()).to(self.counts["is_link"].device)

    def _estimate_prior_shift(self, name: str, point: Point) -> float:
        """Return the Newton step of `eps9` under the prior of items' first ratings, which are unsmoothed."""
        prior = self._estimate_prior(self.log.level[np.diff(self.log.count_items_before()) > 0])
        effects = self.effects if name in EXTENSIONS else ()
        block = build_choice_block(self.counts, self.table, ITEM, prior, effects)
        _, gradient, curvature = block.compute_derivatives(point, ["eps9"])
        return float(gradient[0] / max(curvature[0, 0], MIN_SQUARED_GRADIENT))

    def _build_model(
        self,
        name: str,
        point: Point,
        result: FitVerdict | None = None,
        information: FisherInformation | None = None,
    ) -> GrowthModel:
        return GrowthModel(
            point,
            self.log.levels,
            self.prior,
            name=name,
            static=self.settings.static,
            effects=self.effects if name in EXTENSIONS else (),
            undirected=self.log.undirected,
            keep_distrust=self.log.keep_distrust,
            attributes=self.log.attributes,
            latent=self.latent.structure if self.latent and name == "latent" else None,
            scope=FitScope.from_log(self.log),
            waiting=self._waiting if result else None,
            from_scratch_laws=self._from_scratch_laws if result else None,
            verdict=result,
            information=information,
        )

    def _get_pins(self, block: Block, name: str) -> Point:
        pins = get_pinned_coordinates(name, self.settings.static)
        return {key: value for key, value in pins.items() if key in block.table}

    def _find_free_parameters(self, block: Block, name: str) -> list[str]:
        """Return the parameters that are not pinned and that have a nonzero gradient in some row."""
        pins = self._get_pins(block, name)
        if (key := (block.name, *pins.items())) not in self._free_parameters:
            inactive = [parameter for parameter in block.parameters if parameter not in pins]
            for rows in (block.subsample(block.row_count // PROBE_ROWS + 1), block):
                if inactive and rows.row_count:
                    squares = rows.compute_derivatives(self.start | pins, inactive)[2].diagonal()
                    inactive = list(compress(inactive, ~(squares > MIN_SQUARED_GRADIENT)))
            self._free_parameters[key] = [p for p in block.parameters if p not in (*pins, *inactive)]
        return self._free_parameters[key]

    def _fit_block(self, block: Block, name: str) -> OptimResult:
        return self._find_local_optima(block, name)[0]

    def _find_local_optima(self, block: Block, name: str) -> list[OptimResult]:
        """Return the optimum from each starting point, the best first."""
        pins = self._get_pins(block, name)
        if (key := (block.name, *pins.items())) not in self._optima:
            label = f"fit {block.name}" + f" {name}" * (pins != self._get_pins(block, "full"))
            states = self.callback.run_cached(
                label, lambda stage: [*map(tuple, self._search(block, name, stage))]
            )
            self._optima[key] = [*map(OptimResult._make, states)]
        return self._optima[key]

    def _search(self, block: Block, name: str, callback: Callback) -> list[OptimResult]:
        """Maximise from each starting point, and from each nested model that has a higher likelihood."""
        if self.warm_start and block is not self.type_block:  # A `phi` of 0 or 1 may exclude a new action.
            return [self._maximize(block, name, self.warm_start, callback, subsample=False)]
        start, nested, pins, subsample = self.start, [], self._get_pins(block, name), True
        if LATENT_WEIGHTS.keys() & block.table.keys():
            # Only the arrival laws are near the paper's optimum. They are also the slowest to converge.
            arrivals = Point()
            for choice in (ACTOR, TARGET, ITEM):
                arrival_block = build_arrival_block(self.counts, self.table, choice)
                if arrival_block.table.keys() <= block.table.keys():
                    arrivals |= self._maximize(arrival_block, "full", start).point
            # They stay fixed at first, since a subsample would move them far along their ridge.
            start = start | self._maximize(block, name, start, callback, fixed=arrivals).point
            subsample = False
        elif block.effects:
            (choice,) = (choice for choice, blocks in self.extended_blocks.items() if block in blocks)
            for paper_block in self.paper_blocks[choice]:
                start = start | self._fit_block(paper_block, "full").point
            without_votes = start | {effect.parameters[0]: 0.0 for effect in self.effects}
            nested = [OptimResult(without_votes, block.compute_log_likelihood(without_votes), 0, True)]
        elif pins == self._get_pins(block, "full"):
            nested = [self._fit_block(block, v) for v in VARIANTS if self._get_pins(block, v) != pins]
        if self.ablation:
            ablated = self.ablation.get_blocks(name)[self.get_blocks(name).index(block)]
            if ablated.parameters != block.parameters:
                nested.append(self.ablation._fit_block(ablated, name))

        free = self._find_free_parameters(block, name)
        starts = [start | point for point in list_starting_points(self.log.attributes, free)]
        optima = [self._maximize(block, name, point, callback, subsample) for point in starts]
        for result in nested:
            if result.value > max(optimum.value for optimum in optima):
                optima.append(self._maximize(block, name, self.start | result.point, callback, False))
        best = max(optima, key=attrgetter("value"))
        if reinitialized := reinitialize_decayed_effects(best.point, block.effects):
            optima.append(self._maximize(block, name, best.point | reinitialized, callback, False))
        return sorted(optima, key=attrgetter("value"), reverse=True)

    def _maximize(
        self,
        block: Block,
        name: str,
        start: Point,
        callback: Callback = SILENT,
        subsample: bool = True,
        fixed: Point | None = None,
    ) -> OptimResult:
        pins, fixed = self._get_pins(block, name), fixed or {}
        free = [parameter for parameter in self._find_free_parameters(block, name) if parameter not in fixed]

        def on_step(step: int, point: Point, loss: float) -> None:
            callback.progress(step, self.settings.max_steps)
            if block in self._losses and pins == self._get_pins(block, self.settings.name):
                self._report_step(block, point, loss)

        return maximize_block(block, start | fixed | pins, free, self.settings, on_step, subsample)

    def _estimate_initial_loss(self, block: Block) -> float:
        probe = block.subsample(block.row_count // PROBE_ROWS + 1)
        start = self.start | (self.warm_start or {}) | self._get_pins(block, self.settings.name)
        return -probe.compute_log_likelihood(start) / max(probe.action_count, 1) * block.action_count

    def _report_step(self, block: Block, point: Point, loss: float) -> None:
        """Send the block's parameters and loss, and `loss/total`: the sum of every block's latest loss."""
        if self.callback is SILENT:
            return
        self._step += 1
        self._losses[block] = loss * block.action_count
        coordinates = {k: torch.tensor(point[k], dtype=torch.float64, device=CPU) for k in block.table}
        scalars = {f"parameters/{k}": v.item() for k, v in to_paper_values(coordinates, block.table).items()}
        total = sum(self._losses.values()) / (len(self.log) - self.log.start)
        self.callback.scalars(self._step, scalars | {f"loss/{block.name}": loss, "loss/total": total})


def _build_ablation(
    log: ActionLog, counts: Counts, settings: GrowthSettings, effects: Sequence[Effect], device: torch.device
) -> Fitter:
    """Build the fitter without attributes. It has ceilings if the log exhausts a finite set of users."""
    arguments = log.drop_attributes(), counts.drop_attributes(), settings, effects
    fitters = Fitter(*arguments, device), Fitter(*arguments, device, ceilings=True)
    if not log.attributes.users:
        return fitters[0]
    unbounded, bounded = (
        sum(
            fitter._fit_block(block, "baseline").value
            for block in fitter.get_blocks("baseline")
            if not {"a1", "a2"}.isdisjoint(block.table)
        )
        for fitter in fitters
    )
    return fitters[bool(bounded > unbounded + MIN_CEILING_GAIN)]
