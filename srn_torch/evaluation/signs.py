"""Evaluate a sign model on held-out links."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from srn_torch import metrics
from srn_torch._utils.resources import CPU
from srn_torch.callback import SILENT, Callback
from srn_torch.data.deduplicate import settle
from srn_torch.data.network import Links, Network, Ratings
from srn_torch.data.reciprocity import is_mirrored, lookup_reverse_signs
from srn_torch.data.settings import SplitSettings
from srn_torch.data.splits import LinkSplit, is_time_split, split_links
from srn_torch.evaluation.temporal import TemporalEvaluation, evaluate_temporal
from srn_torch.models.signs.fit import fit_signs
from srn_torch.models.signs.folds import Folds
from srn_torch.models.signs.model import SignModel
from srn_torch.models.signs.settings import SignSettings

MIN_HOLDOUT_LABELS = 500  # With fewer labels, the test is a cross-validation.


@dataclass(frozen=True, eq=False)
class SignEvaluation:
    """The predictions for held-out links. Each array has one value per link.

    Attributes:
        model: The model of the last split.
        links: The held-out links, with their true signs.
        reverse_known: Whether training had the sign of the link's reverse.
        status_gap: The target's status minus the source's; NaN if the model has no status.
        copies: 2 if each tie is listed in both directions, otherwise 1.
        backtest: The details of the `time` protocol, whose main update schedule gives the predictions.
    """

    model: SignModel
    links: Links
    score: np.ndarray
    probability: np.ndarray
    sign: np.ndarray
    reverse_known: np.ndarray
    status_gap: np.ndarray
    copies: int = 1
    backtest: TemporalEvaluation | None = None

    @property
    def labels(self) -> np.ndarray:
        return self.links.sign

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Each metric with its 95% interval. It is empty if there are too few links."""
        return self.compute_metrics() if self.backtest is None else self.backtest.metrics

    def compute_metrics(self, rows: np.ndarray | slice = slice(None)) -> dict[str, float]:
        """Compute the metrics of the links that `rows` selects."""
        columns = self.labels[rows], self.score[rows], self.probability[rows], self.sign[rows]
        return metrics.compute_sign_metrics(*columns, self.copies)

    def to_frame(self) -> pd.DataFrame:
        """Return the links in the user's ids, with given_sign, score, probability and the predicted sign."""
        table = Network(self.model.users, self.model.items, self.links, Ratings.empty()).links
        table = table[["source", "target", *["time"] * (self.links.time is not None)]]
        return table.assign(
            given_sign=self.labels, score=self.score, probability=self.probability, sign=self.sign
        )


def sign_splits(network: Network, settings: SplitSettings, seed: int) -> list[LinkSplit]:
    """Split the signed links into training and test sets.

    Args:
        network: The links to split.
        settings: The `split.*` keys.
        seed: Seeds the random splits.

    Returns:
        One split, or five cross-validation folds if labels are few and `settings` sets no sizes. The list is
        empty if the test set would have too few links of either sign for a metric.
    """
    if is_time_split(network, settings):
        split = split_links(network, settings, seed)
        return [split] if _has_both_signs(split.train) and metrics.has_enough_signs(split.test.sign) else []
    network = settle(network)
    protocol = settings.protocol or ("edge" if network.coded_links.sign.all() else "natural")
    splits = [split_links(network, replace(settings, protocol=protocol), seed)]
    protocol = splits[0].protocol
    has_fixed_size = settings.test is not None or settings.labels is not None or protocol == "balanced"
    if not has_fixed_size and (
        network.label_count < MIN_HOLDOUT_LABELS or not _has_enough_test_signs(splits)
    ):
        folds, links = Folds.from_network(network, protocol, None, seed), network.coded_links
        fold_splits = [LinkSplit(folds.hide_fold(fold), links.take(fold), protocol) for fold in folds.indices]
        if fold_splits and all(_has_both_signs(split.train) for split in fold_splits):
            splits = fold_splits
    return splits if _has_enough_test_signs(splits) else []


def try_signs(
    splits: list[LinkSplit],
    settings: SignSettings,
    *,
    seed: int = 0,
    device: torch.device = CPU,
    callback: Callback = SILENT,
) -> SignEvaluation:
    """Train a model on each split, predict its test links, and pool the predictions.

    Args:
        splits: From `sign_splits`; at least one.
        settings: The `model.*` keys.
        seed: Seeds each fit.
        device: Where to train.
        callback: Receives progress, losses and snapshots.

    Returns:
        The predictions and their `metrics`.

    Raises:
        UserError: A setting is invalid, or the data lack ratings or labels that the model needs.
    """
    columns = []
    for number, split in enumerate(splits, 1):
        model = fit_signs(
            split.train,
            settings,
            protocol=split.protocol,
            threshold_links=split.threshold,
            has_test_set=True,
            seed=seed,
            device=device,
            callback=callback if len(splits) == 1 else callback.stage(f"fold_{number}"),
        )
        if split.full_network is not None:
            backtest = evaluate_temporal(model, split.full_network, split.cutoff, callback.stage("test"))
            predictions = backtest.model[backtest.schedule][1:]
            reverse_known = ~backtest.subsets["reverse_unknown"]
            return SignEvaluation(
                model, backtest.links, *predictions, reverse_known, backtest.status_gap, backtest=backtest
            )
        test, result = split.test, model.predict_links(split.test)
        status = (
            model.status()["status"].to_numpy() if model.has_status else np.full(len(model.users), np.nan)
        )
        reverse_known = lookup_reverse_signs(split.train, test) != 0
        columns.append(
            (
                result.score,
                result.probability,
                result.sign,
                reverse_known,
                status[test.target] - status[test.source],
            )
        )
    links = Links.concat([split.test for split in splits])
    score, probability, sign, reverse_known, status_gap = map(np.concatenate, zip(*columns, strict=True))
    return SignEvaluation(
        model, links, score, probability, sign, reverse_known, status_gap, _count_copies(splits)
    )


def evaluate_baselines(
    splits: list[LinkSplit], evaluation: SignEvaluation, seed: int
) -> dict[str, SignEvaluation]:
    """Evaluate the baselines that need no training on the `splits` of `evaluation`."""
    names = ["correlation", "random"] if len(splits[0].train.coded_ratings) else ["random"]
    splits = drop_columns(splits)
    settings, ones = evaluation.model.settings, np.ones(len(evaluation.links))
    baselines = {
        name: try_signs(splits, replace(settings, name=name), seed=seed)
        for name in names
        if name != settings.name
    }
    return baselines | {"all positive": replace(evaluation, score=ones, probability=np.nan * ones, sign=ones)}


def drop_columns(splits: list[LinkSplit]) -> list[LinkSplit]:
    """Return `splits` without link features and attributes to train on."""

    def drop(network: Network) -> Network:
        links = replace(network.coded_links, features=None)
        return replace(network, coded_links=links, user_attributes=None, item_attributes=None)

    return [
        replace(split, train=drop(split.train), full_network=split.full_network and drop(split.full_network))
        for split in splits
    ]


def _count_copies(splits: list[LinkSplit]) -> int:
    return 2 if is_mirrored(replace(splits[0].train, coded_links=splits[0].test)) else 1


def _has_both_signs(network: Network) -> bool:
    return bool(np.isin([-1, 1], network.coded_links.sign).all())


def _has_enough_test_signs(splits: list[LinkSplit]) -> bool:
    return metrics.has_enough_signs(
        np.concatenate([split.test.sign for split in splits]), _count_copies(splits)
    )
