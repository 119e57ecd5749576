"""Tests for social influence, transitivity and conformity, against the null that friends are only similar."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from srn_torch.callback import SILENT, Callback
from srn_torch.data.network import Network
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.causes.conformity import contrast_values
from srn_torch.growth.causes.contrast import CONTROLS, Choices, Contrast, contrast_choices
from srn_torch.growth.causes.ratio import Ratio
from srn_torch.growth.fitting.adjusted import compute_adjusted_shares
from srn_torch.growth.fitting.fitter import fit_growth
from srn_torch.growth.fitting.study import GrowthStudy
from srn_torch.growth.likelihood.attributes import CLOSING_SAME
from srn_torch.growth.likelihood.effects import FOLLOWERS
from srn_torch.growth.model import GrowthModel
from srn_torch.metrics import Z95

Verdict = Literal["found", "not found", "inconclusive", "untestable"]

EFFECTS = {"social_influence": "item", "transitivity": "target", "conformity": "value"}  # With their choices.
CRITICAL_Z = 3.0
CONFIRMING_Z = CRITICAL_Z + 1  # The z of `_confirm_direction` has a bias of about 1.
# In a model's own samples of a dense network, the ratio rises by as little as 0.6 of the expected rise.
# Conclusions therefore assume only this fraction of it.
MIN_RISE_FRACTION = 0.5
MIN_ONE_WAY_FRACTION = 0.1  # With fewer unreciprocated links, selection can go undetected.
MIN_USERS = 10  # With fewer, no z can exceed CRITICAL_Z.


class Finding(NamedTuple):
    """One row of `check_causes`."""

    ratio: float = math.nan
    low: float = math.nan
    high: float = math.nan
    z: float = math.nan
    expected_ratio: float = math.nan
    model_share: float = math.nan
    verdict: Verdict = "untestable"
    note: str = ""
    reversed_ratio: float = math.nan
    reversal_z: float = math.nan
    adjusted_share: float = math.nan


def check_causes(
    network: Network | ActionLog,
    model: GrowthModel | None = None,
    *,
    start: Any = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Test whether links cause choices, by comparing users' choices after each link and before it.

    Args:
        network: Links with timestamps, and optionally ratings with timestamps.
        model: The growth model whose shares are tested. For None or `latent`, the full model is fitted.
        start: A number or a date. Earlier actions are the initial state.
        seed: Orders the actions that share a timestamp.

    Returns:
        The rows `social_influence`, `transitivity` and `conformity`. `ratio` is the rate at which users
        repeat a friend's choice after the link, relative to before it, with the 95% interval `low` to `high`
        and its `z` against 1. `reversed_ratio` is the same statistic with time reversed, and `reversal_z` is
        the z of the excess over it. `expected_ratio` is the ratio if `model_share` were causal. `verdict` is
        `found`, `not found`, `inconclusive` or `untestable`, and `note` gives the reason. `adjusted_share`
        is the share that remains once latent classes of users and items explain what they can.

    Raises:
        UserError: If the actions cannot be ordered in time, or `network` does not match `model`.
    """
    if model is not None and model.latent:  # Its log has negative links, which are not friendships.
        log = model.action_log(network, start=start, seed=seed)
        network, model, start, seed = log.to_network(), None, float(log.time[log.start]), log.seed
    model = model or fit_growth(network, start=start, seed=seed or 0)
    log = model.action_log(network, start=start, seed=seed)
    return _check_attribution(log, model, model.attribution(log))


def check_study(
    study: GrowthStudy, attribution: pd.DataFrame | None = None, callback: Callback = SILENT
) -> pd.DataFrame:
    """Run `check_causes` on a study. A variant that pins an effect is replaced by the full model."""
    if study.model.name not in ("full", "extended"):
        return check_causes(study.log, study.model if study.model.latent else study.models["full"])
    attribution = study.attribution() if attribution is None else attribution
    return _check_attribution(study.log, study.model, attribution, callback)


def get_closing_columns(model: GrowthModel) -> list[str]:
    """Return the attribution columns that attributes split off from `transitivity`."""
    return [effect.name for effect in model.attributes.get_effects() if effect.form == CLOSING_SAME]


def is_share_overstated(causes: pd.DataFrame) -> pd.Series:
    """Return, by effect, whether the ratio's interval rules out that the model's whole share is causal."""
    return causes["high"] - 1 < MIN_RISE_FRACTION * (causes["expected_ratio"] - 1)


def _check_attribution(
    log: ActionLog, model: GrowthModel, attribution: pd.DataFrame, callback: Callback = SILENT
) -> pd.DataFrame:
    findings, attribution, log = [], attribution[~log.is_repeat[log.start :]], log.drop_repeats()
    for effect, choice in EFFECTS.items():
        # An effect's share includes the votes that friends cast for their own choices.
        signature = choice, choice, FOLLOWERS
        columns = [
            effect,
            *(e.name for e in model.effects if (e.choice, e.votes_for, e.seen_by) == signature),
        ]
        columns += get_closing_columns(model) if choice == "target" else []
        shares = attribution.reindex(columns=columns).sum(axis=1, min_count=1)
        findings.append(check_effect(log, effect, shares.to_numpy()))
    causes = pd.DataFrame(findings, index=pd.Index(list(EFFECTS), name="effect"))
    if len(tested := causes.index[causes["model_share"].notna()]):
        adjusted = compute_adjusted_shares(log, device=model.rating_prior.device, callback=callback)
        causes["adjusted_share"] = adjusted.reindex(tested)
    return causes


def check_effect(log: ActionLog, effect: str, shares: np.ndarray) -> Finding:
    """Test one of `EFFECTS`.

    `shares` is each scored action's share of it, and decides only between `not found` and `inconclusive`.
    """
    if reason := _explain_untestable(log, effect):
        return Finding(note=reason)
    share = float(shares[log.is_link[log.start :] == (effect == "transitivity")].mean())

    estimate = partial(_estimate_ratio, effect, shares)
    links = Choices.from_log(log, links=True)
    ratio, _ = estimate(log, links)
    if ratio.informative_users < MIN_USERS:
        return Finding(model_share=share, note="too few users chose what a friend had chosen")
    reversed_log = _reverse_time(log)
    reversed_ratio, _ = estimate(reversed_log, Choices.from_log(reversed_log, links=True))
    reversal_z = ratio.compute_excess_z(reversed_ratio)
    finding = _build_finding(ratio, share, *_decide_verdict(ratio, reversed_ratio.z, reversal_z))
    finding = finding._replace(reversed_ratio=reversed_ratio.value, reversal_z=reversal_z)
    if finding.verdict == "found":
        return finding

    # Selection and drift act alike on both directions of a link. If it is never reciprocated, no influence
    # flows back, so the opposite direction measures them alone.
    one_way = links.take(~pd.Index(links.transpose().get_keys()).isin(links.get_keys()))
    opposite, opposite_sums = estimate(log, one_way.transpose())
    is_biased = opposite.z < -CRITICAL_Z or reversed_ratio.z > CRITICAL_Z
    if is_biased and opposite.informative_users >= MIN_USERS and 0 < opposite.value < math.inf:
        forward, forward_sums = estimate(log, one_way)
        corrected = forward.divide(opposite)
        if (corrected.z > CRITICAL_Z) != _confirm_direction(one_way, forward_sums, opposite_sums):
            note = "similarity changes around the links (selection or drift), and two corrections disagree"
            return finding._replace(verdict="inconclusive", note=note)
        verdict, note = _decide_verdict(corrected)
        note += "; the ratio is corrected for selection and drift"
        finding = _build_finding(corrected, share, verdict, note)

    if finding.verdict != "not found":
        return finding
    if effect != "transitivity" and len(one_way.user) < MIN_ONE_WAY_FRACTION * len(links.user):
        note = "selection could hide the effect, and it cannot be measured where links are mutual"
    elif log.tied_fraction and estimate(log, links, count_ties=True)[0].z > max(ratio.z + 1, Z95):
        note = "choices that share a timestamp show a rise, and their order is unknown"
    else:
        return finding
    return finding._replace(verdict="inconclusive", note=note)


def _estimate_ratio(
    effect: str, shares: np.ndarray, log: ActionLog, links: Choices, count_ties: bool = False
) -> tuple[Ratio, Contrast]:
    if effect == "conformity":
        sums = contrast_values(log, links, count_ties)
    else:
        sums = contrast_choices(log, links, effect == "transitivity", shares, count_ties)
    return Ratio.from_contrast(links, sums, len(log.users)), sums


def _explain_untestable(log: ActionLog, effect: str) -> str:
    if log.confounded:
        return "no link has a time"
    for noun, is_link in [("links", True), ("ratings", False)][: 1 if effect == "transitivity" else 2]:
        if is_link not in log.is_link[log.start :]:
            return f"the log has no {noun}" + " after its initial state" * (is_link in log.is_link)
    return "the ratings have only one value" * (effect == "conformity" and len(log.levels) == 1)


def _decide_verdict(
    ratio: Ratio, reversed_z: float = 0.0, reversal_z: float = math.inf
) -> tuple[Verdict, str]:
    """The defaults are for a corrected ratio, which needs no comparison with reversed time."""
    if ratio.z > CRITICAL_Z:
        if reversal_z > CRITICAL_Z:
            return "found", "similarity alone does not explain the rise"
        return "inconclusive", "drifting similarity can explain the rise, since reversed time shows one too"
    if ratio.z < -CRITICAL_Z or reversed_z > Z95:
        return "inconclusive", "users were most similar before they linked, which can hide the effect"
    if MIN_RISE_FRACTION * ratio.expected_z > max(CRITICAL_Z, ratio.z + 1):
        return "not found", "an effect of that size would have been detected"
    return "inconclusive", "an effect of that size could have been missed"


def _build_finding(ratio: Ratio, share: float, verdict: Verdict, note: str) -> Finding:
    return Finding(ratio.value, *ratio.interval, ratio.z, ratio.expected, share, verdict, note)


def _reverse_time(log: ActionLog) -> ActionLog:
    """Return the scored actions in reverse order. Codes keep their order, so it cannot be replayed."""
    actor, target, level, time = (a[log.start :][::-1] for a in (log.actor, log.target, log.level, log.time))
    return replace(log, actor=actor, target=target, level=level, time=-time, start=0)


def _confirm_direction(links: Choices, forward: Contrast, opposite: Contrast) -> bool:
    """Test by Mantel-Haenszel whether, after a link, its source follows its target more than the reverse.

    Selection that favours one order, such as linking to one's imitators, biases the corrected ratio. It does
    not affect the choices after the link.
    """
    excess = forward.later_matches * opposite.later_controls - opposite.later_matches * forward.later_controls
    size = sum(sums.later_controls + sums.later_matches / CONTROLS for sums in (forward, opposite))
    by_user = np.bincount(links.user, excess / np.maximum(size, 1e-12))
    return bool(by_user.sum() > CONFIRMING_Z * np.linalg.norm(by_user))
