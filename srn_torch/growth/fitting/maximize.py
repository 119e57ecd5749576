"""Maximisation of one block of the log-likelihood."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from srn_torch._utils.resources import CPU
from srn_torch.growth.fitting.blocks import Block, Point
from srn_torch.growth.likelihood.attributes import CLOSING_SAME, SAME, Attributes
from srn_torch.growth.likelihood.effects import Effect
from srn_torch.growth.likelihood.formulas import compute_power_law
from srn_torch.growth.likelihood.parameters import DECAY, RATIO, SCALE, STRENGTH
from srn_torch.growth.settings import GrowthSettings
from srn_torch.metrics import Z95
from srn_torch.optim.trust_region import OptimResult, maximize_in_box

# A block with more than MAX_COARSE_ROWS rows is first optimised on subsamples, to a coarse tolerance.
MAX_COARSE_ROWS, SUBSAMPLE_STRIDE, COARSE_TOLERANCE = 20_000, 7, 0.05
RATIO_PENALTY = 0.1  # L2 on log ratios. It identifies those of nested attributes, such as class and year.
MAX_OPTIMUM_DEFICIT = 6.0  # In nats. An optimum that is further below the best one is rejected.
MIN_RELATIVE_WEIGHT = 1e-4  # An effect has decayed if a vote keeps less of its initial weight at age 4.


def maximize_block(
    block: Block,
    start: Point,
    free: Sequence[str],
    settings: GrowthSettings,
    on_step: Callable[[int, Point, float], None],
    subsample: bool = True,
) -> OptimResult:
    """Maximise over the parameters `free`. `on_step` receives the step, the point and the loss per action."""
    start = {name: start[name] for name in block.parameters}
    if not free:
        return OptimResult(start, block.compute_log_likelihood(start), 0, True)
    transforms = [block.table[name].transform for name in free]
    bounds, unit = np.array([t.bounds for t in transforms]).T, np.array([t.unit for t in transforms])
    penalty = np.array([RATIO_PENALTY * (transform is RATIO) for transform in transforms])

    def to_point(x: np.ndarray) -> Point:
        return start | dict(zip(free, x.tolist(), strict=True))

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, gradient, curvature = stage.compute_derivatives(to_point(x), free)
        return value - penalty @ x**2 / 2, gradient - penalty * x, curvature + np.diag(penalty)

    def report(step: int, x: np.ndarray, value: float) -> None:
        on_step(step, to_point(x), -value / stage.action_count)

    stages = [block]
    while subsample and stages[-1].row_count > MAX_COARSE_ROWS:
        stages.append(block.subsample(SUBSAMPLE_STRIDE ** len(stages)))
    x, steps = np.array([start[name] for name in free]).clip(*bounds), 0
    while stages:
        stage, tolerance = stages.pop().cache_chunks(), COARSE_TOLERANCE if stages else settings.tolerance
        result = maximize_in_box(evaluate, x, bounds, unit, settings.max_steps, tolerance, report)
        x, steps = result.point, steps + result.steps
    return OptimResult(to_point(x), result.value, steps, result.converged)


def list_starting_points(attributes: Attributes, free: Sequence[str]) -> list[Point]:
    """Return changes to the default starting point, the first of which is empty.

    Links within a category can be attributed to the popular pool or to friends of friends. In a dense network
    these are separate optima, so the fit also starts from each.
    """
    effects = [effect for effect in attributes.get_effects("target") if effect.name in free]
    if not any(effect.form == CLOSING_SAME for effect in effects):
        return [{}]
    return [
        {effect.name: RATIO.to_coordinate(ratios.get(effect.form, 1.0)) for effect in effects}
        for ratios in ({}, {SAME: 3.0, CLOSING_SAME: 0.05}, {SAME: 0.5, CLOSING_SAME: 20.0})
    ]


def compute_multimodal_covariance(optima: Sequence[OptimResult], free: Sequence[str]) -> np.ndarray:
    """Return the covariance to add to that of `optima[0]`, for other optima that are nearly as likely.

    It caps the z against each of them at that of a likelihood ratio test. So a 95% interval contains every
    optimum that this test does not reject.
    """
    best, covariance = optima[0], np.zeros((len(free), len(free)))
    for other in optima[1:]:
        if (deficit := best.value - other.value) < MAX_OPTIMUM_DEFICIT:
            offset = np.array([other.point[name] - best.point[name] for name in free])
            covariance += np.outer(offset, offset) / max(2 * deficit, Z95**2)
    return covariance


def reinitialize_decayed_effects(point: Point, effects: Sequence[Effect]) -> Point:
    """Return weak, slowly decaying coordinates for the effects whose gradient has vanished by fast decay."""
    restart = Point()
    for effect in effects:
        _, log_scale, decay = (point[name] for name in effect.parameters)
        exponent = DECAY.to_value(torch.tensor(decay, device=CPU)).item()
        if compute_power_law((1.0, math.exp(log_scale), exponent), 4) < MIN_RELATIVE_WEIGHT:
            values = STRENGTH.to_coordinate(1e-4), SCALE.to_coordinate(1000), DECAY.to_coordinate(-1)
            restart |= dict(zip(effect.parameters, values, strict=True))
    return restart
