"""Candidates and features from user attributes: what the users with the same value like."""

import numpy as np

from srn_torch.data.sparse import CSR
from srn_torch.features.content.values import PSEUDOCOUNT, ValueMatrix
from srn_torch.features.ranking.evidence import Evidence
from srn_torch.features.ranking.graph import InteractionGraph
from srn_torch.features.ranking.products import multiply_top_k


class SegmentExtractor:
    """A `FeatureExtractor`. A segment is the set of users who have one attribute value."""

    def __init__(self, graph: InteractionGraph, values: ValueMatrix) -> None:
        self.values = values
        raters = graph.raters.filter_entries(graph.raters.data > graph.like_threshold)
        raters = raters.with_data(np.ones_like(raters.data)).pad_rows(graph.item_count + 1)
        self.popularity = raters.row_lengths
        # [values, items] like counts.
        self.counts = counts = values.multiply(raters).transpose(values.value_count)
        totals = counts.sum_rows(counts.data)
        self.shares, self.value_scales = totals / max(raters.nnz, 1), 1 / (totals + PSEUDOCOUNT)
        order = np.lexsort((-counts.data, counts.row_indices))  # Retrieval truncates long rows.
        self.sorted_counts = CSR(counts.indptr, counts.indices[order], counts.data[order])

    def propose_candidates(self, evidence: Evidence, k: int, scales: np.ndarray, excluded: CSR) -> list[CSR]:
        segments = self.values.matrix.take_rows(evidence.profiles.users).scale_columns(self.value_scales)
        return [CSR.divide_rows(*multiply_top_k(segments, self.sorted_counts, scales, excluded, k // 2))]

    def compute_features(self, evidence: Evidence, cells: CSR) -> dict[str, np.ndarray]:
        """A lift is the log ratio of an item's likes in a segment to those expected from its popularity."""
        cell, value = self.values.matrix.gather_pairs(evidence.profiles.users.repeat(cells.row_lengths))
        item, group_count = cells.indices[cell], len(self.values.group_names)
        offsets, exists = self.counts.find(value, item)
        counts = np.zeros(len(cell))
        counts[exists] = self.counts.data[offsets[exists]]
        lifts = np.log((counts + 1) / (self.shares[value] * self.popularity[item] + 1))
        keys, size = self.values.groups[value] * cells.nnz + cell, group_count * cells.nnz
        mean_lifts = np.bincount(keys, lifts, size) / np.bincount(keys, minlength=size).clip(1)
        max_counts = np.zeros(size)
        np.maximum.at(max_counts, keys, counts * (lifts > 0))
        group_lifts, group_counts = (each.reshape(group_count, -1) for each in (mean_lifts, max_counts))
        features = {"segment_lift": group_lifts.sum(0)}
        for group in range(group_count):
            features[f"segment_lift_{group}"] = group_lifts[group]
            features[f"segment_count_{group}"] = np.arcsinh(group_counts[group])
        return {name: values.astype(np.float32) for name, values in features.items()}
