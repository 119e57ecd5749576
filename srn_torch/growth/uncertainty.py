"""Standard errors and confidence intervals from the Hessian, and confidence bands of the power laws."""

from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from srn_torch.checkpoint.schema import State, read_tensor, read_value, require_state
from srn_torch.errors import format_setting
from srn_torch.growth.likelihood.attributes import Attributes
from srn_torch.growth.likelihood.counts import Counts
from srn_torch.growth.likelihood.effects import AGE_LIMITS, Effect
from srn_torch.growth.likelihood.formulas import compute_power_law
from srn_torch.growth.likelihood.parameters import (
    LAWS,
    RATIO,
    SCALE,
    ParameterSpec,
    get_law,
    get_law_parameters,
    to_paper_values,
    to_params,
)
from srn_torch.growth.likelihood.probability import ACTOR, ITEM, TARGET
from srn_torch.metrics import Z95

# Both constants are in the units of a coordinate, which is usually a logarithm.
MAX_ERROR = 1.0  # With a larger standard error, the quadratic approximation does not hold.
MIN_CURVATURE = 1 / 30**2  # The floor for directions that only the bounds constrain.
FLAT_NOTE = "not identified: the data fit a wide range of values about as well"
# The keys of a checkpoint, in the order of the fields.
VERDICT_TYPES = {"log_likelihood": float, "actions": int, "parameters": int, "steps": int, "unfinished": list}
INFORMATION_KEYS = (
    *("parameters", "gradient", "information", "ranges"),
    *("prior_shift", "added_covariance", "dispersion"),
)
CURVE_COLUMNS = ["law", "meaning", "x", "estimate", "low", "high"]
EFFECT_COLUMNS = ["parameter", "effect", "attribute", "kind", "estimate", "low", "high", "clear", "sentence"]


@dataclass(frozen=True)
class FitVerdict:
    """The final log-likelihood and the convergence status of a fit."""

    log_likelihood: float
    actions: int
    parameters: int  # The number of free parameters that affect the likelihood.
    steps: int
    unfinished: list[str]  # The blocks that reached `max_steps` without converging.

    @property
    def converged(self) -> bool:
        return not self.unfinished

    @property
    def message(self) -> str:
        reached = f"{self.log_likelihood / self.actions:.4f} nats per action"
        if self.converged:
            return f"The fit converged in {self.steps} steps, at {reached}."
        return (
            f"The fit has not converged: after {self.steps} steps, at {reached}, these blocks were still "
            f"improving: {', '.join(self.unfinished)}. Raise {format_setting('model.max_steps')}."
        )

    def to_state(self) -> State:
        return {key: getattr(self, key) for key in VERDICT_TYPES}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(*(read_value(state, key, expected) for key, expected in VERDICT_TYPES.items()))


@dataclass(frozen=True)
class FisherInformation:
    """The statistics from which standard errors are computed. They contain no id and no action."""

    parameters: list[str]  # The free parameters that affect the likelihood.
    gradient: Tensor  # Of the log-likelihood; nonzero only at a bound.
    information: Tensor  # Minus its Hessian.
    ranges: dict[int, list[float]]  # The minimum and maximum argument of each power law.
    prior_shift: float  # The error in the coordinate of eps9 that comes from counting the rating prior.
    added_covariance: Tensor | None = None  # Of the coordinates, over orders of ties and local optima.
    dispersion: dict[str, float] = field(default_factory=dict)  # Variance inflation by attribute ratio.

    def to_state(self) -> State:
        return {key: getattr(self, key) for key in INFORMATION_KEYS}

    @classmethod
    def from_state(cls, state: State) -> Self:
        size = len(parameters := read_value(state, "parameters", list))
        ranges, dispersion = (read_value(state, key, dict) for key in ("ranges", "dispersion"))
        is_valid = all(law in LAWS and 0 < low <= high for law, (low, high) in ranges.items())
        require_state(is_valid, "'ranges' has an unknown law or an invalid range")
        has_covariance = state["added_covariance"] is not None
        return cls(
            parameters,
            read_tensor(state, "gradient", (size,)),
            read_tensor(state, "information", (size, size)),
            ranges,
            read_value(state, "prior_shift", float),
            read_tensor(state, "added_covariance", (size, size)) if has_covariance else None,
            {name: read_value(dispersion, name, float) for name in dispersion},
        )


@dataclass(frozen=True)
class Estimates:
    """A model's coordinates and their Fisher information."""

    table: dict[str, ParameterSpec]
    coordinates: Tensor  # In the order of `table`, on the CPU.
    pinned: list[str]
    effects: tuple[Effect, ...]
    attributes: Attributes
    fitted: bool
    information: FisherInformation | None


def compute_law_ranges(counts: Counts) -> dict[int, list[float]]:
    ranges = {}
    offset = counts["social_size"] + counts["similar_size"]
    for choice in (ACTOR, TARGET, ITEM):
        for law, x in ((choice.arrival_law, counts[choice.count_column]), (choice.popularity_law, offset)):
            x = x[choice.get_row_mask(counts) & (x > 0)]
            limits = counts.shard.all_gather(torch.stack(x.aminmax()) if len(x) else x.new_zeros(2))
            if law and len(limits := limits[limits > 0]):
                ranges[law] = [float(limits.min()), float(limits.max())]
    return ranges


def summarize_parameters(estimates: Estimates) -> pd.DataFrame:
    """See `GrowthModel.summary`."""
    names, table = list(estimates.table), estimates.table
    point = estimates.coordinates
    covariance, notes = compute_covariance(estimates)

    def stack_values(coordinates: Tensor) -> Tensor:
        """Map coordinates [parameters, ...] to the paper's parameters, with the same shape."""
        return torch.stack(list(to_paper_values(dict(zip(names, coordinates, strict=True)), table).values()))

    estimate = stack_values(point)
    with torch.enable_grad():
        copies = point[:, None].repeat(1, len(names)).requires_grad_()
        jacobian = torch.autograd.grad(stack_values(copies).trace(), copies)[0].T
    error = ((jacobian @ covariance) * jacobian).sum(1).sqrt()

    # Intervals are symmetric in the coordinate, so they respect the bounds.
    bounds = point.new_tensor([parameter.transform.bounds for parameter in table.values()])
    offset = Z95 * covariance.diagonal().sqrt()[:, None] * point.new_tensor([-1, 1])
    # A scale's likelihood is flat in its logarithm near 0, so its lower limit is linear.
    is_scale = [row for row, parameter in enumerate(table.values()) if parameter.transform is SCALE]
    offset[is_scale, 0] = offset[is_scale, 0].clamp(min=-1).log1p()
    limits = stack_values((point[:, None] + offset).clamp(bounds[:, :1], bounds[:, 1:])).sort().values
    for a, b, c in map(get_law_parameters, LAWS):
        row = names.index(a)
        limits[row] = estimate[row] * (Z95 * error[row] / estimate[row] * point.new_tensor([-1, 1])).exp()
        if not notes[a] and error[row] > MAX_ERROR * estimate[row]:
            notes[a] = f"not identified: it trades off against {b} and {c}"
    for effect in estimates.effects:
        if effect.echoes and not notes[strength := effect.parameters[0]]:
            notes[strength] = "not identified: no vote of this effect counts at age 1; see its curve"

    frame = pd.DataFrame(
        {"estimate": estimate, "standard_error": error, "low": limits[:, 0], "high": limits[:, 1]},
        index=pd.Index(names, name="parameter"),
    )
    frame["note"] = pd.Series(notes)
    frame["meaning"] = [parameter.meaning for parameter in table.values()]
    frame.loc[frame["note"] != "", ["standard_error", "low", "high"]] = np.nan
    return frame


def compute_covariance(estimates: Estimates) -> tuple[Tensor, dict[str, str]]:
    """Return the covariance of the coordinates, and for each a note that is empty if it has an error."""
    table, fisher = estimates.table, estimates.information
    names = list(table)
    covariance = np.zeros((len(names), len(names)))
    notes = dict.fromkeys(names, "errors not computed" if estimates.fitted else "given, not fitted")
    if fisher is not None:
        notes = dict.fromkeys(names, "not identified: it has no effect on these data")
        rows = [names.index(name) for name in fisher.parameters]
        transforms = [table[name].transform for name in fisher.parameters]
        unit = np.array([transform.unit for transform in transforms])
        units = np.outer(unit, unit)
        # A coordinate at a bound has an error of about 1 / gradient. Treating it as fixed would understate
        # the errors of the coordinates that are correlated with it.
        information = (fisher.information + fisher.gradient.square().diag()).numpy() * units
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        scaled = eigenvectors / eigenvalues.clip(min=MIN_CURVATURE) @ eigenvectors.T
        inflation = np.sqrt([fisher.dispersion.get(name, 1.0) for name in fisher.parameters])
        scaled *= np.outer(inflation, inflation)
        if fisher.added_covariance is not None:
            scaled += fisher.added_covariance.numpy() / units
        if "eps9" in fisher.parameters:
            row = fisher.parameters.index("eps9")
            scaled[row, row] += (fisher.prior_shift / unit[row]) ** 2
        covariance[np.ix_(rows, rows)] = scaled * units
        point = estimates.coordinates[rows].tolist()
        for row, (name, transform) in enumerate(zip(fisher.parameters, transforms, strict=True)):
            bounds = {"lower": transform.low, "upper": transform.high}
            reached = [k for k, x in bounds.items() if abs(point[row] - transform.to_coordinate(x)) < 1e-9]
            if reached:
                notes[name] = _describe_bound(name, reached[0])
            else:
                notes[name] = "" if scaled[row, row] <= MAX_ERROR**2 else FLAT_NOTE
    notes |= dict.fromkeys(estimates.pinned, "pinned")
    return torch.from_numpy(covariance), notes


def _describe_bound(name: str, side: str) -> str:
    for law, (a, b, _) in zip(LAWS, map(get_law_parameters, LAWS), strict=True):
        if name == a:
            return f"at the {side} bound of power_{law}(1)"
        if name == b:  # Its coordinate is that of 1 - b.
            side = "lower" if side == "upper" else "upper"
    return f"at its {side} bound"


def compute_curves(estimates: Estimates, points: int) -> pd.DataFrame:
    """See `GrowthModel.curves`."""
    covariance, _ = compute_covariance(estimates)
    ranges = estimates.information.ranges if estimates.information else {law: [1.0, 1e4] for law in LAWS}
    laws: list[tuple[int | Effect, str, str, list[float]]] = [
        (law, f"power_{law}", LAWS[law], ranges[law]) for law in sorted(ranges)
    ]
    for effect in estimates.effects:
        if estimates.information is None or effect.parameters[0] in estimates.information.parameters:
            meaning = f"{effect.meaning or effect.name}: weight of a vote, by its age"
            laws.append((effect, effect.name, meaning, [1 + effect.echoes, AGE_LIMITS[-1]]))
    frames = []
    for law, name, meaning, (min_x, max_x) in laws:
        is_probability = not isinstance(law, Effect)
        x = torch.from_numpy(np.geomspace(min_x, max_x, points))
        with torch.enable_grad():
            copies = estimates.coordinates[:, None].repeat(1, points).requires_grad_()
            params = to_params(dict(zip(estimates.table, copies, strict=True)), estimates.table)
            value = compute_power_law(get_law(params, law), x)
            gradient = torch.autograd.grad(value.sum(), copies)[0]
        value = value.detach()
        error = ((covariance @ gradient) * gradient).sum(0).sqrt()
        error = error.where(error > 0, np.nan) * value.new_tensor([[-Z95], [Z95]])
        if is_probability:  # Symmetric in the logit or the logarithm, so that the band stays in range.
            low, high = (value.logit() + error / (value * (1 - value))).sigmoid()
        else:
            low, high = value * (error / value).exp()
        columns = {"law": name, "meaning": meaning, "x": x, "estimate": value, "low": low, "high": high}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=CURVE_COLUMNS)


def tabulate_attribute_effects(estimates: Estimates) -> pd.DataFrame:
    """See `GrowthModel.attribute_effects`."""
    names, fisher = list(estimates.table), estimates.information
    errors = compute_covariance(estimates)[0].diagonal().sqrt()
    entries = [
        (effect, name, category)
        for effect in estimates.attributes.get_effects()
        for name, category in zip(
            effect.parameters, effect.attribute.compared if effect.form.by_category else [None], strict=True
        )
        if fisher is None or name in fisher.parameters
    ]
    critical_z = NormalDist().inv_cdf(1 - 0.025 / max(len(entries), 1))  # Bonferroni correction.
    rows = []
    for effect, name, category in entries:
        point, error = estimates.coordinates[names.index(name)], errors[names.index(name)]
        error = error if fisher else error * np.nan
        limits = (point + Z95 * error * point.new_tensor([-1, 1])).clamp(*RATIO.bounds)
        estimate, low, high = RATIO.to_value(point).item(), *RATIO.to_value(limits).tolist()
        attribute = effect.attribute
        label = "" if category is None else attribute.get_label(category)
        reference, ratio = attribute.get_label(attribute.reference), _format_multiple(estimate, low, high)
        fields = {"ratio": ratio, "name": attribute.name, "kind": label, "reference": reference}
        sentence = effect.form.sentence.format_map(fields)
        sentence += f" (95% interval {_format_ratio(low)} to {_format_ratio(high)})." if fisher else "."
        clear = bool(abs(point) > critical_z * error)
        rows.append((name, effect.name, attribute.name, label, estimate, low, high, clear, sentence))
    return pd.DataFrame(rows, columns=EFFECT_COLUMNS).astype({"clear": bool}).set_index("parameter")


def _format_multiple(estimate: float, low: float, high: float) -> str:
    """Give a one-sided limit if the interval reaches a bound of the ratio, and else the estimate."""
    if high > 0.99 * RATIO.high and low > 1:
        return f"at least {_format_ratio(low)} times"
    if low < 1.01 * RATIO.low and high < 1:
        return f"at most {_format_ratio(high)} times"
    return f"{_format_ratio(estimate)} times"


def _format_ratio(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
