"""The likelihood terms that attributes change: the actor, the popular pools and a link's social pool.

A candidate's weight is (count + eps) times its ratios. Candidates with one profile share their ratios, so
the normaliser is a sum over profiles. Parameters may be per row, so profiles and patterns are the last axes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from srn_torch.growth.likelihood.attributes import (
    CLOSING_SAME,
    FAMILIAR,
    RATED_BY_SAME,
    SAME,
    AttributeEffect,
    Attributes,
    EffectForm,
)
from srn_torch.growth.likelihood.counts import Counts
from srn_torch.growth.likelihood.parameters import Params


def get_attribute_columns(attributes: Attributes, choice: str) -> list[str]:
    """Return the attribute columns of `Counts` that `choice` reads."""
    if not attributes.get_effects(choice):
        return []
    names = [f"{choice}_{table}" for table in ("totals", "sizes", "matches", "profile", "weights")]
    return names + ["closing_totals", "closing_sizes"] * (choice == "target")


def compute_weighted_share(params: Params, counts: Counts, choice: str, eps: Tensor) -> Tensor:
    """Return the chosen candidate's share of the weight of all open candidates, [rows]."""
    effects, sizes = counts.attributes.get_effects(choice), counts[f"{choice}_sizes"].double()
    log_ratio = sizes.new_zeros(())
    if by_category := [effect for effect in effects if effect.form.by_category]:
        log_ratio = _stack_log_ratios(params, by_category) @ counts.design_matrices[choice]
    for effect in effects:
        if effect.form in (SAME, FAMILIAR):
            log_ratio = log_ratio + _stack_log_ratios(params, [effect]) * _get_bit(
                counts[f"{choice}_matches"], effect
            )
    ratio = log_ratio.exp().expand_as(sizes)

    by_pattern = compute_pattern_ratios(params, effects, RATED_BY_SAME, sizes)
    totals = (ratio[:, :, None] * counts[f"{choice}_totals"]).sum(1)
    total = (totals * by_pattern).sum(1) + eps * (ratio * sizes).sum(1)
    weight = (counts[f"{choice}_weights"] * by_pattern).sum(1) + eps
    return _gather_chosen(ratio, counts, choice) * weight / (total + (total == 0))  # The pool may be empty.


def compute_closing_share(params: Params, counts: Counts, eps: Tensor) -> Tensor:
    """As `compute_weighted_share`, among friends of friends. Valid only if the target is one."""
    sizes = counts["closing_sizes"].double()
    ratio = compute_pattern_ratios(
        params, counts.attributes.get_effects("target"), CLOSING_SAME, sizes
    ).expand_as(sizes)
    total = (ratio * counts["closing_totals"]).sum(1) + eps * (ratio * sizes).sum(1)
    pattern = _gather_chosen(counts["target_matches"], counts, "target").long()
    return ratio.gather(1, pattern[:, None])[:, 0] * (counts["social_weight"] + eps) / (total + (total == 0))


def compute_pattern_ratios(
    params: Params, effects: Sequence[AttributeEffect], form: EffectForm, like: Tensor
) -> Tensor:
    """Return the product of `form`'s ratios over the attributes that two users share, [..., patterns].

    The mean over random pairs is normalised to 1, so that the scale of `eps8` does not depend on the ratios.
    """
    ratios = like.new_ones(1)
    for effect in effects:
        if effect.form == form:
            ratio = params[effect.name][..., None]
            mean = 1 + (ratio - 1) * sum(share**2 for share in effect.attribute.shares)
            ratios = torch.cat([ratios / mean, ratios * ratio / mean], -1)
    return ratios


def split_pool_shares(params: Params, counts: Counts, choice: str, eps: Tensor) -> list[dict[str, Tensor]]:
    """Return each effect's fraction of the chosen candidate's weight, for the popular and the social pool.

    Only ratios above 1 receive a fraction, and per-category ratios are relative to the mean category.
    Several effects split their joint gain in proportion to their log-ratios.
    """
    effects, row, raters = counts.attributes.get_effects(choice), 0, counts[f"{choice}_weights"].double()
    gains: list[dict[str, Tensor]] = [{}, {}]
    for effect in effects:
        log_ratios = _stack_log_ratios(params, [effect])
        if effect.form.by_category:
            design = counts.design_matrices[choice][row : row + len(log_ratios)]
            row += len(log_ratios)
            shares = raters.new_tensor([effect.attribute.get_share(k) for k in effect.attribute.compared])
            gain = (log_ratios @ design)[counts[f"{choice}_profile"]] - log_ratios @ shares
        elif effect.form == RATED_BY_SAME:
            weights = compute_pattern_ratios(params, effects, RATED_BY_SAME, raters)
            patterns = torch.arange(len(weights), device=weights.device)
            unmatched_weights = weights[patterns & ~(1 << effect.column)]
            gain = ((raters @ weights + eps) / (raters @ unmatched_weights + eps)).log()
        else:
            gain = log_ratios * _get_bit(_gather_chosen(counts[f"{choice}_matches"], counts, choice), effect)
        gains[effect.form == CLOSING_SAME][effect.name] = gain.clamp(min=0)
    return [_split_gains(pool) for pool in gains if pool]


def _split_gains(gains: dict[str, Tensor]) -> dict[str, Tensor]:
    total = torch.stack(list(gains.values())).sum(0).clamp(min=1e-12)
    return {name: -(-total).expm1() * gain / total for name, gain in gains.items()}


def _stack_log_ratios(params: Params, effects: Sequence[AttributeEffect]) -> Tensor:
    """Return [..., parameters of `effects`]."""
    ratios = torch.broadcast_tensors(*(params[name] for effect in effects for name in effect.parameters))
    return torch.stack(ratios, -1).log()


def _get_bit(matches: Tensor, effect: AttributeEffect) -> Tensor:
    return (matches >> effect.column) & 1


def _gather_chosen(by_profile: Tensor, counts: Counts, choice: str) -> Tensor:
    return by_profile.gather(1, counts[f"{choice}_profile"].long()[:, None])[:, 0]
