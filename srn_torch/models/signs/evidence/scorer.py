"""The scorer of the static `bri_evidence`: BRI's score plus a small head over local features of the pair."""

from collections.abc import Iterator
from typing import Self

import numpy as np
import torch
from torch import Tensor

from srn_torch.checkpoint.schema import State, read_value, require_state
from srn_torch.data.network import Links, Network
from srn_torch.data.removal import Removal
from srn_torch.data.targets import RatingScale
from srn_torch.features.signs.columns import ColumnEncoder
from srn_torch.features.signs.links import GRAPH_FEATURES, Features, SignedGraph, iter_batches
from srn_torch.features.signs.ratings import RATING_FEATURES, RatingMatrix
from srn_torch.models.signs.attribution import (
    BASELINE,
    build_membership,
    compute_attributions,
    get_column_part,
    get_topic,
)
from srn_torch.models.signs.reasons import ReasonCounts
from srn_torch.models.signs.rule import ExplainableScorer, Parts
from srn_torch.nn.evidence import EvidenceHead


def iter_features(
    graph: SignedGraph,
    ratings: RatingMatrix | None,
    source: np.ndarray,
    target: np.ndarray,
    columns: Features,
    counts: Features | None = None,
) -> Iterator[Features]:
    """Yield the features of the pairs in batches, since those of all pairs can take gigabytes.

    `counts`, if given, include the result of `graph.compute_counts`, which is then not computed again.
    """
    for batch in iter_batches(len(source)):
        batch_counts = counts and {name: counts[name][batch] for name in GRAPH_FEATURES if name in counts}
        features = graph.compute_features(source[batch], target[batch], batch_counts)
        if ratings is not None:
            features |= ratings.compute_features(source[batch], target[batch])
        yield features | {name: values[batch] for name, values in columns.items()}


def stack_features(features: Features, names: list[str]) -> Tensor:
    """Stack `features` to float32 [pairs, names]."""
    return torch.from_numpy(np.array([features[name] for name in names], np.float32)).T


class EvidenceScorer(ExplainableScorer):
    """Scores a pair as `factor_weight * tie + head(features)`. `names` are the head's inputs, in order."""

    kind = "evidence"

    def __init__(
        self,
        graph: SignedGraph,
        ratings: RatingMatrix | None,
        encoder: ColumnEncoder,
        names: list[str],
        head: EvidenceHead,
        factor_weight: float,
    ) -> None:
        super().__init__()
        self.graph, self.ratings, self.encoder = graph, ratings, encoder
        self.names, self.head, self.factor_weight = names, head, factor_weight

    def forward(
        self, source: np.ndarray, target: np.ndarray, factor_parts: Parts, columns: Features | None = None
    ) -> Parts:
        parts = {name: self.factor_weight * part for name, part in factor_parts.items()}
        batches = self._iter_inputs(source, target, columns)
        if self.encoder:
            groups = [get_column_part(name) or "local_evidence" for name in (*self.names, BASELINE)]
            return parts | self._sum_attributions(groups, batches)
        scores = torch.cat([self.head(inputs) for inputs in batches])
        return parts | {"local_evidence": scores.detach().cpu().double().numpy()}

    def compute_topic_attributions(
        self,
        source: np.ndarray,
        target: np.ndarray,
        factor_parts: Parts,
        counts: Features | None,
        columns: Features | None = None,
    ) -> Parts:
        batches = self._iter_inputs(source, target, columns, counts)
        topics = self._sum_attributions([*map(get_topic, self.names), BASELINE], batches)
        for name, part in factor_parts.items():
            topics[get_topic(name)] = topics.get(get_topic(name), 0.0) + self.factor_weight * part
        return topics

    def compute_inputs(
        self, source: np.ndarray, target: np.ndarray, factor_parts: Parts, columns: Features | None = None
    ) -> Features:
        batches = iter_features(self.graph, self.ratings, source, target, columns or {})
        table = torch.cat([stack_features(features, self.names) for features in batches])
        return dict(zip(self.names, table.numpy().T, strict=True))

    def compute_reason_counts(
        self, source: np.ndarray, target: np.ndarray, columns: Features | None = None
    ) -> ReasonCounts:
        counts = self.graph.compute_counts(source, target)
        if len(self.graph.seeds):
            counts |= self.graph.count_discounted(source, target)
        if self.ratings is not None:
            counts["rating_overlap"] = np.expm1(
                self.ratings.compute_features(source, target)["rating_overlap"]
            )
        return ReasonCounts(counts)

    def add_rows(self, rows: Network, scale: RatingScale | None) -> None:
        self.graph = self.graph.add_links(rows.coded_links, len(rows.users))
        self.ratings = self.ratings and self.ratings.add_ratings(rows, scale)

    def remove_rows(self, removal: Removal) -> None:
        self.graph = self.graph.remove_links(removal)
        self.ratings = self.ratings and self.ratings.remove_ratings(removal)

    def get_links(self) -> Links:
        return self.graph.to_links()

    def to_state(self) -> State:
        return {
            "graph": self.graph.to_state(),
            "ratings": None if self.ratings is None else self.ratings.to_state(),
            "encoder": self.encoder.to_state(),
            "names": self.names,
            "head": self.head.to_state(),
            "factor_weight": self.factor_weight,
        }

    @classmethod
    def from_state(cls, state: State, shape: tuple[int, int]) -> Self:
        graph = SignedGraph.from_state(state["graph"], shape[0])
        ratings = None if state["ratings"] is None else RatingMatrix.from_state(state["ratings"], shape)
        names, head = read_value(state, "names", list), EvidenceHead.from_state(state["head"])
        require_state(len(names) == len(head.linear), "'names' do not match 'head'")
        encoder = ColumnEncoder.from_state(read_value(state, "encoder", list))
        expected = GRAPH_FEATURES + encoder.names + (() if ratings is None else RATING_FEATURES)
        require_state(set(names) <= set(expected), "'names' contains an unknown feature")
        return cls(graph, ratings, encoder, names, head, read_value(state, "factor_weight", float))

    def _iter_inputs(
        self, source: np.ndarray, target: np.ndarray, columns: Features | None, counts: Features | None = None
    ) -> Iterator[Tensor]:
        for features in iter_features(self.graph, self.ratings, source, target, columns or {}, counts):
            yield self.head.standardise(stack_features(features, self.names))

    def _sum_attributions(self, groups: list[str], batches: Iterator[Tensor]) -> Parts:
        """`groups` names the group of each input, and last that of the baseline."""
        distinct, membership = build_membership(groups)
        sums = [compute_attributions(self.head, inputs, membership) for inputs in batches]
        return dict(zip(distinct, np.concatenate(sums, axis=1), strict=True))
