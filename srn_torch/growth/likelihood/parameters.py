"""The parameters, and the coordinates in which they are optimised.

Every constraint is a box in these coordinates, with bounds at a finite distance:

- `a_j` as log(power_j(1)) and `b_j` as log(1 - b_j);
- exponents and strengths as a logarithm that becomes linear near 0, which also straightens the ridge along
  which a power law tends to an exponential;
- smoothing terms and ratios as a logarithm that becomes linear near 0 and near infinity.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from srn_torch.errors import UserError
from srn_torch.growth.likelihood.attributes import NO_ATTRIBUTES, Attributes
from srn_torch.growth.likelihood.effects import Effect, require_unique_names
from srn_torch.growth.settings import EXTENSIONS, VARIANTS

Coordinates = Mapping[str, Tensor]  # By parameter name.
# The inputs of the formulas, by parameter: a scalar or one value per row. They equal the paper's values,
# except that `a_j` is power_j(1) and `b_j` is 1 - b_j.
Params = Mapping[str, Tensor]


class Transform(NamedTuple):
    """A bijection between a parameter and its coordinate. `low`, `high` and `start` are parameter values."""

    to_value: Callable[[Tensor], Tensor]
    to_coordinate: Callable[[float], float]
    low: float
    high: float
    start: float
    unit: float = 1.0  # The trust region's scale for this coordinate.

    @property
    def bounds(self) -> list[float]:
        return sorted([self.to_coordinate(self.low), self.to_coordinate(self.high)])


def _create_symlog(knee: float, low: float, high: float, start: float) -> Transform:
    return Transform(lambda z: knee * z.expm1(), lambda value: math.log1p(value / knee), low, high, start)


SMOOTHING = Transform(
    lambda z: (z.exp() - 0.01) / (1 - z.exp() / 100),
    lambda eps: math.log((eps + 0.01) / (1 + eps / 100)),
    low=1e-6,
    high=1e6,
    start=0.5,
)
RATIO = SMOOTHING._replace(low=1e-4, high=1e4, start=1.0)
PROBABILITY = Transform(lambda z: z, float, low=0.0, high=1.0, start=0.6, unit=0.2)
AT_ONE = Transform(torch.exp, math.log, low=1e-12, high=1 - 1e-12, start=0.8, unit=0.5)
SCALE = Transform(torch.exp, math.log, low=1e-3, high=1e9, start=10.0)
CEILING = Transform(torch.exp, math.log, low=1.0, high=1e9, start=1e9, unit=0.2)
EXPONENT = _create_symlog(-0.05, low=-10.0, high=0.0, start=-0.3)
STRENGTH = _create_symlog(1e-6, low=0.0, high=1e3, start=0.05)
DECAY = EXPONENT._replace(start=-1.0)
MIN_CONTACT_STRENGTH = 1e-6  # Keeps the probability of every repeated link positive.

LAWS = {
    1: "chance that the actor is new, by the number of users",
    2: "chance that a link's target is new, by the number of users",
    3: "chance that a link ignores friends of friends and similar users, by their number",
    4: "chance that the rated item is new, by the number of items",
    5: "chance that a rating ignores friends' and peers' items, by their number",
}
CEILINGS = {1: "actor_ceiling", 2: "target_ceiling"}  # By the arrival law that each limits.
LATENT_WEIGHTS = {
    "latent_actor": "weight of users' fitness, against their earlier actions",
    "latent_target": "weight of targets' fitness and class, against their in-degree",
    "latent_item": "weight of items' fitness and class, against their raters",
    "latent_value": "weight of the rating offsets, against the values that others gave",
}
_SMOOTHING_TARGETS = (
    "the actor's activity",
    "paths to a friend of a friend",
    "similarity to a target",
    "a target's in-degree",
    "friends who rated an item",
    "the values that friends gave",
    "peers who rated an item",
    "the values that peers gave",
    "an item's raters",
    "the values that all raters gave",
)


class ParameterSpec(NamedTuple):
    transform: Transform
    meaning: str


def get_law_parameters(law: int) -> tuple[str, str, str]:
    return f"a{law}", f"b{law}", f"c{law}"


def build_parameter_table(
    effects: Sequence[Effect] = (),
    attributes: Attributes = NO_ATTRIBUTES,
    ceilings: bool = False,
    latent: bool = False,
) -> dict[str, ParameterSpec]:
    """Return the paper's 28 parameters, three per effect, the attributes' ratios, and the optional ones."""
    require_unique_names(
        [effect.name for effect in effects] + [effect.name for effect in attributes.get_effects()]
    )
    table = {
        f"eps{j}": ParameterSpec(SMOOTHING, f"smoothing of {target}")
        for j, target in enumerate(_SMOOTHING_TARGETS)
    }
    table["phi"] = ParameterSpec(PROBABILITY, "share of actions that are links")
    table["phi_t1"] = ParameterSpec(PROBABILITY, "weight of friends of friends, against similar users")
    table["phi_r1"] = ParameterSpec(PROBABILITY, "weight of friends' items, against peers' items")
    for law, meaning in LAWS.items():
        parts = zip(
            get_law_parameters(law), (AT_ONE, SCALE, EXPONENT), ("factor", "shift", "exponent"), strict=True
        )
        table |= {
            name: ParameterSpec(transform, f"{part} of the {meaning}") for name, transform, part in parts
        }
    for effect in effects:
        roles = ("weight of a new vote", "actions before votes fade", "exponent of the fading")
        strength = STRENGTH._replace(low=MIN_CONTACT_STRENGTH) if effect.after == "contact" else STRENGTH
        parts = zip(effect.parameters, (strength, SCALE, DECAY), roles, strict=True)
        table |= {
            name: ParameterSpec(transform, f"{effect.meaning or effect.name}: {part}")
            for name, transform, part in parts
        }
    for ratio in attributes.get_effects():
        reference = ratio.attribute.get_label(ratio.attribute.reference)
        meaning = f"{ratio.meaning}: ratio" + (f" to {reference}" if ratio.form.by_category else "")
        table |= dict.fromkeys(ratio.parameters, ParameterSpec(RATIO, meaning))
    for name in CEILINGS.values() if ceilings else ():
        table[name] = ParameterSpec(
            CEILING, f"number of users at which new {name.partition('_')[0]}s run out"
        )
    if latent:
        table |= {name: ParameterSpec(PROBABILITY, meaning) for name, meaning in LATENT_WEIGHTS.items()}
    return table


def has_ceilings(parameters: Mapping[str, object]) -> bool:
    return any(name in parameters for name in CEILINGS.values())


def get_pinned_coordinates(variant: str, static: bool) -> dict[str, float]:
    """Return the coordinates that `variant` fixes. At 0, power_j(1) is 1, `b_j` is 0 and `c_j` is 0."""
    if variant not in (*VARIANTS, *EXTENSIONS):
        raise UserError(f"Unknown growth model '{variant}'. Use one of: {', '.join(VARIANTS + EXTENSIONS)}.")
    pinned = {
        "cross": {"phi_t1": 0.0, "phi_r1": 1.0},
        "social_only": {"phi_t1": 1.0, "phi_r1": 1.0},
        "similarity_only": {"phi_t1": 0.0, "phi_r1": 0.0},
        "baseline": dict.fromkeys(get_law_parameters(3) + get_law_parameters(5), 0.0),
    }.get(variant, {})
    return pinned | (dict.fromkeys(("b3", "c3", "b5", "c5"), 0.0) if static else {})


def to_params(coordinates: Coordinates, table: Mapping[str, ParameterSpec]) -> dict[str, Tensor]:
    return {name: parameter.transform.to_value(coordinates[name]) for name, parameter in table.items()}


def to_paper_values(coordinates: Coordinates, table: Mapping[str, ParameterSpec]) -> dict[str, Tensor]:
    """Convert to the paper's parametrisation."""
    values = to_params(coordinates, table)
    for a, b, c in map(get_law_parameters, LAWS):
        if a in values:
            values[a], values[b] = values[a] * values[b] ** -values[c], 1 - values[b]
    return values


def to_coordinates(values: Mapping[str, float], table: Mapping[str, ParameterSpec]) -> dict[str, float]:
    if mismatched := sorted(set(table) ^ set(values)):
        raise UserError(
            f"These parameters are missing or unknown: {', '.join(mismatched)}. Give: {', '.join(table)}."
        )
    params = {name: float(value) for name, value in values.items()}
    for a, b, c in map(get_law_parameters, LAWS):
        _require_valid(b, params[b], -math.inf < params[b] < 1, "below 1")
        _require_valid(c, params[c], -10 - 1e-9 <= params[c] <= 0, "from -10 to 0")
        params[b] = 1 - params[b]
        params[a] *= params[b] ** params[c]
        _require_valid(f"{a} * (1 - {b}) ** {c}", params[a], 0 < params[a] <= 1 + 1e-9, "between 0 and 1")
        params[a] = min(params[a], 1.0)
    for name, (transform, _) in table.items():
        if transform is SCALE:
            _require_valid(name, params[name], 0 < params[name] < math.inf, "above 0")
        elif transform is not AT_ONE:
            # The tolerance admits a fitted value that rounding has moved past its bound.
            in_range = (
                transform.low - 1e-9 * abs(transform.low) <= params[name] <= transform.high * (1 + 1e-9)
            )
            _require_valid(name, params[name], in_range, f"from {transform.low:g} to {transform.high:g}")
    return {name: parameter.transform.to_coordinate(params[name]) for name, parameter in table.items()}


def require_in_bounds(coordinates: Mapping[str, float], table: Mapping[str, ParameterSpec]) -> None:
    """Reject coordinates that no fit and no `to_coordinates` call can produce."""
    for name, value in coordinates.items():
        low, high = table[name].transform.bounds
        if table[name].transform in (SCALE, AT_ONE):  # Given values may exceed these optimisation bounds.
            low, high = -700, 700 if table[name].transform is SCALE else 0
        _require_valid(
            f"The coordinate of {name}", value, low - 1e-4 <= value <= high + 1e-4, "in its bounds"
        )


def _require_valid(name: str, value: float, is_valid: bool, constraint: str) -> None:
    if not is_valid:
        raise UserError(f"{name} is {value:g}, and must be {constraint}.")


def get_law(params: Params, law: int | Effect) -> tuple[Tensor, Tensor, Tensor]:
    """Return the `law` argument of `compute_power_law`, for a numbered law or for an effect."""
    at_one, transform, exponent = law.parameters if isinstance(law, Effect) else get_law_parameters(law)
    return params[at_one], params[transform], params[exponent]
