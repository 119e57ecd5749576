"""Fit the encodings of the user's columns, and keep the features that are associated with the labels."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from srn_torch.features.signs.columns import ColumnData, ColumnEncoder, ColumnFeature
from srn_torch.features.signs.target_encoding import FOLD_COUNT, TargetEncoding, compute_association

MIN_Z_SCORE = 3.5
_LINK_SMOOTHING, _USER_SMOOTHING = 10.0, 2.0  # Pseudo-counts, in links and in users.
_USER_HALF_WEIGHT = 4  # A user with this many links counts as half a user, and none counts as more than one.
_MIN_CATEGORY_SIZE = 2  # Links or users. A category of one says nothing about others, and may be an id.
_RANK_QUANTILES, _LINKS_PER_BIN, _MIN_BINS, _MAX_BINS = 101, 100, 4, 64


def fit_column_encoder(data: ColumnData, sign: np.ndarray, undirected: bool) -> ColumnEncoder:
    """Fit an encoder to the training links `data`, whose `sign` is 1 or -1.

    A feature is kept only if its z-score exceeds `MIN_Z_SCORE`, so a noise column leaves the model unchanged.
    In an `undirected` network, `data` lists each tie in one direction.
    """
    if len(np.unique(sign)) < 2:
        return ColumnEncoder()
    labels, (_, ends), selected = (sign > 0).astype(float), data.users, []
    for feature, weights in (
        *_iter_link_features(data, labels),
        *_iter_attribute_features(data, labels, undirected),
    ):
        z_score = compute_association(feature.compute(data), labels, weights, tuple(ends))
        # An out-of-fold encoding of noise correlates negatively with the labels.
        if (abs(z_score) if feature.encoding is None else z_score) > MIN_Z_SCORE:
            selected.append(feature)
    return ColumnEncoder(tuple(selected))


def _iter_link_features(data: ColumnData, labels: np.ndarray) -> Iterator[tuple[ColumnFeature, np.ndarray]]:
    """Yield each candidate feature, with the weight of each link in its test."""
    weights = np.ones(len(labels))
    for column in () if data.link_features is None else data.link_features:
        values, candidates = data.get_link_feature(column).dropna(), []
        if values.dtype.kind == "f" and len(values):
            bin_count = np.clip(len(values) // _LINKS_PER_BIN, _MIN_BINS, _MAX_BINS)
            quantiles = np.quantile(values, np.linspace(0, 1, _RANK_QUANTILES))
            yield ColumnFeature("link", column, "rank", edges=quantiles), weights
            edges = np.unique(np.quantile(values, np.arange(1, bin_count) / bin_count))
            candidates.append(ColumnFeature("link", column, "bin", edges=edges))
            if (values % 1 == 0).all():  # Integers may be codes.
                candidates.append(ColumnFeature("link", column, "integer"))
        elif len(values):
            candidates.append(ColumnFeature("link", column, "category"))
        for feature in candidates:
            keys, rows, sizes = np.unique(feature.compute_keys(data), return_inverse=True, return_counts=True)
            cells, shape = rows * FOLD_COUNT + data.pair_folds, (len(keys), FOLD_COUNT)
            in_fold = (np.bincount(cells, each, np.prod(shape)).reshape(shape) for each in (labels, weights))
            positive, total = (counts.sum(1, keepdims=True) - counts for counts in in_fold)
            encoding = TargetEncoding.from_counts(
                keys, positive, total, sizes >= _MIN_CATEGORY_SIZE, _LINK_SMOOTHING
            )
            yield replace(feature, encoding=encoding), weights


def _iter_attribute_features(
    data: ColumnData, labels: np.ndarray, undirected: bool
) -> Iterator[tuple[ColumnFeature, np.ndarray]]:
    fields = [("user", each) for each in data.user_attributes.fields]
    fields += [("item", each) for each in data.item_attributes.fields if data.ratings is not None]
    if not fields:
        return
    ends = data.users[1]
    # The arguments of `_count_labels` for each encoding, by the kinds of feature that read it.
    roles = (
        {("min", "max"): (ends.ravel(), ends[::-1].ravel(), np.tile(labels, 2))}
        if undirected
        else {("source",): (*ends, labels), ("target",): (*ends[::-1], labels)}
    )
    counts = {kinds: _count_labels(data, *arguments) for kinds, arguments in roles.items()}
    for table, attribute in fields:
        is_binned = attribute.edges is not None
        profiles = data.get_profiles(table, attribute.column, is_binned)
        is_kept = np.bincount(profiles.matrix.indices, minlength=len(profiles.keys)) >= _MIN_CATEGORY_SIZE
        for kinds, (user_positive, user_total, weights) in counts.items():
            positive, total = profiles.matrix.T @ user_positive, profiles.matrix.T @ user_total
            encoding = TargetEncoding.from_counts(profiles.keys, positive, total, is_kept, _USER_SMOOTHING)
            for kind in kinds:
                yield ColumnFeature(table, attribute.column, kind, is_binned, encoding=encoding), weights
        for kind in ["similarity"] + ["gap"] * is_binned + ["agreement"] * (table == "item"):
            yield ColumnFeature(table, attribute.column, kind, is_binned), np.ones(len(labels))


def _count_labels(
    data: ColumnData, user: np.ndarray, partner: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each user's weighted positive and total labels, [users, folds], and each link's weight.

    Column `k` omits every link with either end in fold `k`. An attribute is therefore credited only with what
    it predicts about other users, and no label reaches its own link through the reverse link.
    """
    folds = data.user_folds[data.users[0]]
    weights, shape = 1 / (np.bincount(user)[user] + _USER_HALF_WEIGHT), (len(folds), FOLD_COUNT)
    cells, is_other_fold = user * FOLD_COUNT + folds[partner], folds[:, None] != np.arange(FOLD_COUNT)
    by_partner_fold = (
        np.bincount(cells, each, np.prod(shape)).reshape(shape) for each in (weights * labels, weights)
    )
    positive, total = ((counts.sum(1, keepdims=True) - counts) * is_other_fold for counts in by_partner_fold)
    return positive, total, weights.reshape(-1, len(data.source)).mean(0)
