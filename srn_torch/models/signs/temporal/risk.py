"""Training the two heads that score an account: `risk` and `conditional_risk`."""

import numpy as np

from srn_torch import metrics
from srn_torch.errors import UserError, format_setting
from srn_torch.features.temporal.graph import TemporalGraph
from srn_torch.features.temporal.time_scale import TimeScale
from srn_torch.models.signs.temporal.examples import (
    RISK_FEATURES,
    Examples,
    build_next_link_examples,
    compute_account_features,
    find_previous_times,
)
from srn_torch.models.signs.temporal.head import ClippedHead, HeadTrainer

# The log must span this many horizons: one of history, one to train on, and one to validate on.
_MIN_HORIZONS = 3
_CASE_DRAWS_PER_LINK, _MAX_CASE_DRAWS, _CONTROLS_PER_CASE, _MAX_CONTROLS = 8, 50_000, 5, 100_000
_MAX_PERIOD_ROWS = 200_000
_RISK_EPOCHS = 8  # Fewer give the same AUC, but a lower precision at the top of the list.


def choose_risk_horizon(scale: TimeScale, setting: float | None) -> float:
    """Return the horizon of `risk` in the unit of the times: 30 days or steps, at most a third of the log."""
    longest = scale.span / _MIN_HORIZONS
    if setting is None:
        return min(scale.month, longest)
    if setting * scale.setting_unit > longest * (1 + 1e-9):
        raise UserError(
            f"{format_setting('model.risk_horizon')} is {setting:g}, but the training links span only "
            f"{scale.span / scale.setting_unit:g}. Give at most a third of that."
        )
    return float(setting * scale.setting_unit)


def fit_next_link_head(
    graph: TemporalGraph, train_end: float, heads: HeadTrainer, initial: ClippedHead | None
) -> tuple[ClippedHead, dict[str, float]]:
    """Return the head of `conditional_risk` and its validation metrics."""
    examples = build_next_link_examples(graph, heads.seed, heads.callback.stage("conditional_risk_features"))
    is_training = graph.links.events.time[examples.group] < train_end
    # One validation example per link, or the confidence interval would be too narrow.
    later = np.flatnonzero(~is_training)
    validation = examples.take(later[np.unique(examples.group[later], return_index=True)[1]])
    scores, summary = _validate("conditional_risk", examples.take(is_training), validation, heads)
    head = heads.train("conditional_risk", examples, initial)
    heads.calibrate(head, examples, heads.fit_slope(validation.sign, scores))
    return head, summary


def fit_risk_head(
    graph: TemporalGraph, horizon: float, train_end: float, heads: HeadTrainer, initial: ClippedHead | None
) -> tuple[ClippedHead, dict[str, float]]:
    """Return the head of `risk` and its validation metrics."""
    rng, train_end = np.random.default_rng(heads.seed), min(train_end, graph.last_time - horizon)
    users, cutoff, sign, log_sampling_ratio = _sample_cases_and_controls(graph, horizon, rng)
    rows = zip((users, cutoff, sign), sample_periods(graph, horizon, train_end, rng), strict=True)
    count, (users, cutoff, sign) = len(users), map(np.concatenate, rows)
    features = compute_account_features(
        graph, RISK_FEATURES, users, cutoff, heads.callback.stage("risk_features")
    )
    # The draws of one account within one horizon share their label.
    period = (cutoff - cutoff.min(initial=graph.last_time)) // horizon
    examples = Examples(
        RISK_FEATURES, features, sign, period.astype(np.int64) * len(graph.first_times) + users
    )
    training, validation = examples.take(slice(count)), examples.take(slice(count, None))
    scores, summary = _validate(
        "risk", training.take(cutoff[:count] + horizon <= train_end), validation, heads
    )
    head = heads.train("risk", training, initial, _RISK_EPOCHS)
    # The validation periods have too few cases for a stable slope, so they only shrink a head that fails.
    is_informative = summary.get("validation/auc_risk_low", 0) > 0.5
    heads.calibrate(head, training, 1.0 if is_informative else heads.fit_slope(validation.sign, scores))
    head.intercept.detach().add_(log_sampling_ratio)
    return head, summary


def sample_periods(
    graph: TemporalGraph, horizon: float, start: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List the known accounts at the start of each complete period of `horizon` from `start` on.

    Returns their codes, those times, and signs that are -1 where a negative link follows within the period.
    More than `_MAX_PERIOD_ROWS` combinations are sampled uniformly.
    """
    user_count = len(graph.first_times)
    total = int(max(graph.last_time - start, 0) / horizon + 1e-9) * user_count
    keys = (
        rng.choice(total, _MAX_PERIOD_ROWS, replace=False) if total > _MAX_PERIOD_ROWS else np.arange(total)
    )
    period, users = np.divmod(keys, user_count)
    cutoff = start + period * horizon
    is_known = graph.is_known(users, cutoff)
    users, cutoff = users[is_known], cutoff[is_known]
    return users, cutoff, np.where(count_negative_links(graph, users, cutoff, cutoff + horizon), -1, 1)


def count_negative_links(
    graph: TemporalGraph, users: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    """Count the negative links that each of `users` received in [`start`, `stop`)."""
    links, width = graph.links.events, len(graph.links) + 1
    rows = np.flatnonzero(links.value < 0)
    keys = np.sort(links.target[rows].astype(np.int64) * width + rows)
    low, high = (
        np.searchsorted(keys, users.astype(np.int64) * width + graph.links.count_before(time))
        for time in (start, stop)
    )
    return high - low


def _sample_cases_and_controls(
    graph: TemporalGraph, horizon: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Sample (account, time) uniformly within each class, since few are followed by a negative link.

    Returns the accounts, times and signs, and the log ratio of the sampling densities of cases and controls.
    """
    negative, end = graph.links.events.take(graph.links.events.value < 0), graph.last_time - horizon
    exposure = (end - graph.first_times.clip(graph.links.events.time.min(initial=end))).clip(0)
    if not len(negative.time) or not exposure.any():
        return np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64), 0.0
    case_draws = min(_CASE_DRAWS_PER_LINK * len(negative.time), _MAX_CASE_DRAWS)
    link = rng.integers(len(negative.time), size=case_draws)
    case_users, case_times = negative.target[link], negative.time[link] - horizon * rng.random(case_draws)
    # Keeping only the first negative link after each time makes the density of cases uniform.
    is_case = find_previous_times(negative.target, negative.time)[link] < case_times
    is_case &= (end - exposure[case_users] < case_times) & (case_times <= end)

    control_draws = min(_CONTROLS_PER_CASE * case_draws, _MAX_CONTROLS)
    users = rng.choice(len(exposure), control_draws, p=exposure / exposure.sum())
    times = end - exposure[users] * rng.random(control_draws)
    is_control = count_negative_links(graph, users, times, times + horizon) == 0

    ratio = (case_draws / (len(negative.time) * horizon)) / (control_draws / exposure.sum())
    users, times = (
        np.append(case_users[is_case], users[is_control]),
        np.append(case_times[is_case], times[is_control]),
    )
    return users, times, np.repeat([-1, 1], [is_case.sum(), is_control.sum()]), float(np.log(ratio))


def _validate(
    name: str, training: Examples, validation: Examples, heads: HeadTrainer
) -> tuple[np.ndarray, dict[str, float]]:
    """Return the scores of `validation` from a head trained on `training`, and their AUC."""
    scores = heads.train(f"{name}_validation", training).compute_logits(validation.features)
    values = metrics.compute_sign_metrics(validation.sign, scores, np.full(len(scores), np.nan), scores)
    return scores, {
        f"validation/auc_{name}{end}": values[f"auc{end}"] for end in ("", "_low", "_high") if values
    }
