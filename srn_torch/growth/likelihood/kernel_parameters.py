"""A model's parameters as plain numbers and arrays, for compiled kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from srn_torch.growth.likelihood.attributes import (
    CLOSING_SAME,
    FAMILIAR,
    OTHER,
    RATED_BY_SAME,
    SAME,
    Attributes,
)
from srn_torch.growth.likelihood.effects import AGES, Effect, EffectCodes
from srn_torch.growth.likelihood.formulas import compute_power_law
from srn_torch.growth.likelihood.parameters import CEILINGS, LATENT_WEIGHTS, Params, get_law
from srn_torch.growth.likelihood.probability import ACTOR, ITEM, TARGET, Choice
from srn_torch.growth.likelihood.ratios import compute_pattern_ratios

POPULAR, SOCIAL, SIMILAR = range(3)
MAX_PATH_RATERS = 32
SIGN_CONTEXTS, NO_CONTEXT = range(32), 9  # See `encode_sign_context`.
Triple = tuple[float, float, float]


def encode_sign_context(reverse: Any, is_new: Any, forward: Any, backward: Any) -> Any:
    """Return the index in `SIGN_CONTEXTS` of a link u -> v. The arguments are scalars or arrays.

    `reverse` is the sign of v -> u, or 0. `forward` sums the signs of the paths u -> w -> v through the
    `MAX_PATH_RATERS` latest raters w of v, and `backward` those of u <- w -> v where u has not linked to w.
    A negative `reverse` is context 0, and a new v is context 1.
    """
    forward_level = 1 * (forward >= -1) + (forward >= 0) + (forward >= 1) + (forward >= 3)
    paths = 3 * forward_level + (backward >= 0) + (backward >= 1)
    return (reverse >= 0) * (1 + (1 - is_new) * (1 + 15 * (reverse > 0) + paths))


class ArrivalLaw(NamedTuple):
    """The probability of a new node."""

    law: Triple  # See `compute_power_law`.
    ceiling: float


class RatioParameters(NamedTuple):
    """The attribute ratios of one choice. The last column belongs to `OTHER`, whose code is -1."""

    by_category: np.ndarray  # [attributes, categories + 1]
    by_match: np.ndarray  # [attributes]
    by_rater: np.ndarray  # [patterns]
    by_closing: np.ndarray  # [patterns]
    shares: np.ndarray  # [attributes, categories + 1]: the distribution of new nodes.
    is_active: bool  # Whether any attribute affects this choice.


class PoolParameters(NamedTuple):
    arrival: ArrivalLaw
    popularity_law: Triple
    split: float
    smoothing: Triple  # By pool.
    ratios: RatioParameters


class LatentNodes(NamedTuple):
    """The latent pool of users as targets, or of items. Its weight is 0 in other models."""

    weight: float
    fitness: np.ndarray = np.zeros(0)
    fitness_sums: np.ndarray = np.zeros(0)  # Prefix sums.
    offset: np.ndarray = np.zeros(0)
    class_row: np.ndarray = np.zeros(0, np.int32)  # Each node's row in `memberships`.
    memberships: np.ndarray = np.zeros((0, 0))  # The identity matrix, then the posteriors of known nodes.
    affinity: np.ndarray = np.zeros((0, 0))  # The users' `memberships` times the class ratios.
    class_bin: np.ndarray = np.zeros(0, np.int32)  # Each new node's row in `class_prior`.
    class_prior: np.ndarray = np.zeros((0, 0))


class LatentArrays(NamedTuple):
    actor_weight: float
    value_weight: float
    target: LatentNodes
    item: LatentNodes
    activity_sums: np.ndarray = np.zeros(0)  # Prefix sums of the users' fitness as actors.
    level_logits: np.ndarray = np.zeros(0)
    level_values: np.ndarray = np.zeros(0)
    negative_rates: np.ndarray = np.zeros((0, 0, 0))  # Empty for unsigned links.


class KernelParameters(NamedTuple):
    new_actor: ArrivalLaw
    actor_smoothing: float
    actor_ratios: RatioParameters
    phi: float
    target: PoolParameters
    item: PoolParameters
    value_smoothing: Triple
    levels: np.ndarray
    prior: np.ndarray
    effects: EffectCodes
    vote_weights: np.ndarray  # [effects, age buckets]
    latent: LatentArrays


@torch.no_grad()
def build_kernel_parameters(
    params: Params, levels: np.ndarray, prior: Tensor, effects: Sequence[Effect], attributes: Attributes
) -> KernelParameters:
    def get_triple(law: int | Effect) -> Triple:
        at_one, scale, exponent = (part.item() for part in get_law(params, law))
        return at_one, scale, exponent

    def get_arrival_law(choice: Choice) -> ArrivalLaw:
        ceiling = CEILINGS.get(choice.arrival_law, "")
        return ArrivalLaw(
            get_triple(choice.arrival_law), params[ceiling].item() if ceiling in params else np.inf
        )

    def get_smoothing(names: tuple[str, ...]) -> Triple:
        popular, social, similar = (params[name].item() for name in names)
        return popular, social, similar

    def build_pool_parameters(choice: Choice) -> PoolParameters:
        return PoolParameters(
            get_arrival_law(choice),
            get_triple(choice.popularity_law),
            params[choice.split].item(),
            get_smoothing(choice.smoothing),
            _build_ratio_parameters(params, attributes, choice),
        )

    actor, target, item, value = (params[name].item() if name in params else 0.0 for name in LATENT_WEIGHTS)
    return KernelParameters(
        latent=LatentArrays(actor, value, LatentNodes(target), LatentNodes(item)),
        new_actor=get_arrival_law(ACTOR),
        actor_smoothing=params["eps0"].item(),
        actor_ratios=_build_ratio_parameters(params, attributes, ACTOR),
        phi=params["phi"].item(),
        target=build_pool_parameters(TARGET),
        item=build_pool_parameters(ITEM),
        value_smoothing=get_smoothing(ITEM.value_smoothing),
        levels=levels,
        prior=prior.cpu().numpy(),
        effects=EffectCodes.from_effects(effects),
        vote_weights=np.array([compute_power_law(get_triple(effect), AGES) for effect in effects]).reshape(
            -1, len(AGES)
        ),
    )


def _build_ratio_parameters(params: Params, attributes: Attributes, choice: Choice) -> RatioParameters:
    node_attributes = attributes.items if choice is ITEM else attributes.users
    effects = attributes.get_effects(choice.name)
    shape = (
        len(node_attributes),
        max((len(attribute.categories) for attribute in attributes.users + attributes.items), default=0) + 1,
    )
    by_category, by_match, shares = np.ones(shape), np.ones(len(node_attributes)), np.zeros(shape)
    for column, attribute in enumerate(node_attributes):
        shares[column, : len(attribute.shares)] = attribute.shares
        shares[column, OTHER] = attribute.other_share
    for effect in effects:
        ratios = [params[name].item() for name in effect.parameters]
        if effect.form.by_category:
            by_category[effect.column, effect.attribute.compared] = ratios
        elif effect.form in (SAME, FAMILIAR):
            (by_match[effect.column],) = ratios
    by_rater, by_closing = (
        compute_pattern_ratios(params, effects, form, params["phi"]).cpu().numpy()
        for form in (RATED_BY_SAME, CLOSING_SAME)
    )
    return RatioParameters(by_category, by_match, by_rater, by_closing, shares, bool(effects))
