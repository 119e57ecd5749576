"""The content head's score, as candidates and features for an `EvidenceRanker`."""

import numpy as np
import torch

from srn_torch.data.sparse import CSR
from srn_torch.features.content.items import ItemContent
from srn_torch.features.ranking.evidence import Evidence
from srn_torch.models.recommend.evidence.head import RankingHead

REFERENCE_ITEMS = 16
COLD_RETRIEVAL_FACTOR = 8  # Among cold items alone, the head rescores this many items per proposal.
# The untrained content head, by feature name without its group.
PRIOR_WEIGHTS = {"lift": 0.5, "similar_users_lift": 0.25, "friends_lift": 0.15, "expected_popularity": 1.0}


def get_prior_weights(feature_names: list[str]) -> np.ndarray:
    return np.array([PRIOR_WEIGHTS.get(name.rstrip("_0123456789"), 0) for name in feature_names], np.float32)


class ContentExtractor:
    """A `FeatureExtractor`. With `head=None` it scores by the prior weights."""

    def __init__(self, content: ItemContent, head: RankingHead | None) -> None:
        self.content, self.head = content, head
        # A listwise head's logits have an arbitrary offset per user, so scores are relative to these items.
        quantiles = (np.arange(REFERENCE_ITEMS) + 0.5) / REFERENCE_ITEMS
        order = np.argsort(content.expected_popularity, kind="stable").astype(np.int32)
        self.reference_items = order[(quantiles * len(order)).astype(int)]

    def propose_candidates(self, evidence: Evidence, k: int, scales: np.ndarray, excluded: CSR) -> list[CSR]:
        if scales[~self.content.is_cold[:-1]].any():
            return self.content.retrieve_items(evidence.profiles, (k // 6, k // 6), scales, excluded)
        # Only cold items are allowed. The large scale overrides the proposals by popularity.
        profiles, proposals = evidence.profiles, []
        for cells in self.content.retrieve_items(profiles, (0, COLD_RETRIEVAL_FACTOR * k), scales, excluded):
            logits = self._score(self.content.compute_features(profiles, evidence.similar_users, cells)[0])
            proposals.append(cells.with_data(1000 * (2 + np.arctan(logits))))
        return proposals

    def compute_features(self, evidence: Evidence, cells: CSR) -> dict[str, np.ndarray]:
        items = np.tile(self.reference_items, cells.row_count)
        indptr = REFERENCE_ITEMS * np.arange(cells.row_count + 1)
        # The data marks the requested cells.
        extended = cells.with_data(np.ones(cells.nnz)).concat_rows(
            CSR(indptr, items, np.zeros(len(items), np.float32))
        )
        features, matches = self.content.compute_features(evidence.profiles, evidence.similar_users, extended)
        is_requested, is_cold = extended.data > 0, self.content.is_cold[cells.indices]

        def center(values: np.ndarray) -> np.ndarray:
            offsets = values[~is_requested].reshape(-1, REFERENCE_ITEMS).mean(1)
            return values[is_requested] - offsets.repeat(cells.row_lengths)

        scores = center(self._score(features))
        lifts = [center(features[f"lift_{group}"]) * ~is_cold for group in range(len(matches))]
        return {
            "is_cold_item": is_cold.astype(np.float32),
            "content_cold_score": scores * is_cold,
            "content_warm_score": scores * ~is_cold,
            **{f"content_lift_{group}": lift for group, lift in enumerate(lifts)},
            **{f"content_count_{group}": np.arcsinh(row[is_requested]) for group, row in enumerate(matches)},
        }

    @torch.inference_mode()
    def _score(self, features: dict[str, np.ndarray]) -> np.ndarray:
        matrix = np.array(list(features.values()))
        if self.head is None:
            return get_prior_weights(list(features)) @ matrix
        return self.head(torch.from_numpy(matrix).T).float().cpu().numpy()
