"""Stacking of the head with simple rules, so that a head that generalises worse than they do counts less.

A validation period has a few trending items. The head can identify those by their features, which looks
accurate for any user of that period and fails later. The stacking therefore uses scores that are
cross-fitted over items.
"""

__lazy_modules__ = ["scipy.optimize", "scipy.special"]

from collections.abc import Callable

import numpy as np
import scipy.optimize
import scipy.special
import torch

from srn_torch.models.recommend.evidence.head import FALLBACK_FEATURES, RankingHead, TrainingLists

MAX_LISTS = 3000  # Per group of users.
RULE_SCALE = 1.5  # Makes a rule's feature comparable to log odds.
CUTOFF = 5  # Among half of the items, so it corresponds to nDCG@10.
MIN_HEAD_WEIGHT = 0.05  # The head always orders the items that the rules tie.


@torch.no_grad()
def fit_fallback(
    lists: TrainingLists,
    feature_names: list[str],
    prior_weights: np.ndarray,
    fit_head: Callable[[TrainingLists], RankingHead],
    seed: int,
) -> np.ndarray:
    """Return `RankingHead.fallback`: the non-negative weights that best predict the positives of `lists`."""
    assert lists.items is not None
    is_first_fold = np.random.default_rng(seed).random(lists.items.max() + 1)[lists.items] < 0.5
    is_cold = lists.features[:, 0, feature_names.index("is_cold_user")] > 0
    groups = [np.flatnonzero(is_cold == value)[:MAX_LISTS] for value in (False, True)]
    rules = lists.features[..., [feature_names.index(name) for name in FALLBACK_FEATURES]]
    folds: list[list[TrainingLists]] = [[], []]
    for is_tested in (is_first_fold, ~is_first_fold):
        train, test = lists.select_cells(~is_tested), lists.select_cells(is_tested)
        if not train.targets.any():
            continue
        head = fit_head(train)
        columns = [feature_names.index(name) for name in head.feature_names]
        for group, rows in enumerate(groups):
            features = lists.features[rows]
            scores = features @ prior_weights
            if not group:
                scores = (
                    head(torch.from_numpy(features[..., columns]).flatten(0, 1))
                    .view(scores.shape)
                    .cpu()
                    .numpy()
                )
            inputs = np.concatenate([scores[..., None], rules[rows]], axis=2)
            folds[group].append(TrainingLists(inputs, test.mask[rows], test.targets[rows]))
    # The head stands unless a rule beats it. Cold-start users have only the untrained prior, so stack that.
    warm, cold = folds
    head_alone = np.eye(1 + len(FALLBACK_FEATURES))[0]
    weights = (
        _select_weights([head_alone, _fit_weights(warm)], warm),
        _select_weights([_fit_weights(cold)], cold),
    )
    return np.array(weights, np.float32)


def _fit_weights(folds: list[TrainingLists]) -> np.ndarray:
    """Minimise the softmax cross-entropy, with a standard normal prior centred on the head alone."""
    initial = np.eye(1 + len(FALLBACK_FEATURES))[0]

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = np.square(weights - initial).sum() / 2, weights - initial
        for features, mask, targets, _ in folds:
            log_probabilities = scipy.special.log_softmax(np.where(mask, features @ weights, -1e4), axis=1)
            loss -= (targets * log_probabilities).sum()
            residuals = np.exp(log_probabilities) * targets.sum(1, keepdims=True) - targets
            gradient += np.tensordot(residuals, features, 2)
        return loss, gradient

    bounds = [(MIN_HEAD_WEIGHT, 1), *[(0, None)] * len(FALLBACK_FEATURES)]
    return scipy.optimize.minimize(compute_loss, initial, jac=True, bounds=bounds, tol=1e-6).x


def _select_weights(candidates: list[np.ndarray], folds: list[TrainingLists]) -> np.ndarray:
    """Return the first of `candidates` that ranks as well as the best rule, or else a mixture with that rule.

    The criterion is DCG, which the cross-entropy of whole lists tracks only loosely.
    """
    discounts = 1 / np.log2(np.arange(CUTOFF) + 2)

    def compute_dcg(weights: np.ndarray) -> float:
        total = 0.0
        for features, mask, targets, _ in folds:
            best = np.where(mask, -(features @ weights.astype(np.float32)), np.inf).argsort(1)[:, :CUTOFF]
            total += float(np.take_along_axis(targets, best, 1).sum(0) @ discounts[: best.shape[1]])
        return total

    head, *rules = np.eye(len(candidates[0]))
    rule = max((RULE_SCALE * rule + MIN_HEAD_WEIGHT * head for rule in rules), key=compute_dcg)
    target = compute_dcg(rule)
    mixtures = (*candidates, (candidates[-1] + rule) / 2, rule)
    return next(weights for weights in mixtures if compute_dcg(weights) >= target)
