"""The scorer of a `TemporalSignModel`: a temporal graph and the heads that read its features."""

from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.special import expit

from srn_torch.callback import SILENT
from srn_torch.checkpoint.schema import State, read_value, require_state
from srn_torch.data.network import Links, Network
from srn_torch.data.removal import Removal
from srn_torch.data.targets import RatingScale
from srn_torch.data.vocabulary import UNKNOWN
from srn_torch.features.signs.columns import ColumnEncoder
from srn_torch.features.temporal.features import compute_features, get_feature_names
from srn_torch.features.temporal.graph import QueryBatch, QueryTimes, TemporalGraph
from srn_torch.models.signs.attribution import BASELINE, build_membership, get_column_part, get_topic
from srn_torch.models.signs.reasons import ReasonCounts
from srn_torch.models.signs.rule import ExplainableScorer, Parts
from srn_torch.models.signs.temporal.counts import compute_counts
from srn_torch.models.signs.temporal.examples import (
    ACCOUNT_FEATURES,
    RISK_FEATURES,
    compute_feature_table,
    find_feature_columns,
)
from srn_torch.models.signs.temporal.head import ClippedHead

# A round trip through a datetime can increase a time by this many seconds. It must not see its own link.
_TIME_TOLERANCE = 2e-6
FACTOR_TERMS = ("prior_impression", "behavioural_agreement")  # Inputs of the head if there are dated ratings.


class TemporalScorer(ExplainableScorer):
    """Scores a pair, in log odds, from the events before a cutoff. `times=None` means now."""

    kind: ClassVar[str] = "temporal"

    def __init__(
        self,
        graph: TemporalGraph,
        encoder: ColumnEncoder,
        head: ClippedHead,
        next_link_head: ClippedHead,
        risk_head: ClippedHead,
        risk_horizon: float,
    ) -> None:
        super().__init__()
        self.graph, self.encoder, self.head, self.next_link_head = graph, encoder, head, next_link_head
        self.risk_head, self.risk_horizon = risk_head, risk_horizon

    @property
    def input_names(self) -> tuple[str, ...]:
        has_ratings = self.graph.ratings is not None
        return get_feature_names(has_ratings) + FACTOR_TERMS * has_ratings + self.encoder.names

    def build_query_times(self, time: np.ndarray) -> QueryTimes:
        """NaN in `time` means now: shortly after the last link, with all events visible."""
        is_now, scale = np.isnan(time), self.graph.time_scale
        delay = max(scale.day / 2, scale.mean_gap) if scale.unit == "seconds" else scale.day
        cutoff = time - _TIME_TOLERANCE if scale.unit == "seconds" else time
        return QueryTimes(
            np.where(is_now, self.graph.last_time + delay, time), np.where(is_now, np.inf, cutoff)
        )

    def forward(
        self,
        source: np.ndarray,
        target: np.ndarray,
        factor_parts: Parts,
        columns: Parts | None = None,
        times: QueryTimes | None = None,
        by_topic: bool = False,
    ) -> Parts:
        groups, membership = _group_inputs(self.input_names, by_topic)

        def attribute(batch: QueryBatch) -> Parts:
            inputs = self._stack_inputs(batch, factor_parts | (columns or {}))
            return dict(zip(groups, self.head.attribute(inputs, membership), strict=True))

        return self.graph.collect(source, target, times or self._get_now(len(source)), attribute)

    def compute_topic_attributions(
        self,
        source: np.ndarray,
        target: np.ndarray,
        factor_parts: Parts,
        counts: Parts | None,
        **context: Any,
    ) -> Parts:
        return self(source, target, factor_parts, by_topic=True, **context)

    def compute_inputs(
        self,
        source: np.ndarray,
        target: np.ndarray,
        factor_parts: Parts,
        columns: Parts | None = None,
        times: QueryTimes | None = None,
    ) -> Parts:
        def name_inputs(batch: QueryBatch) -> Parts:
            inputs = self._stack_inputs(batch, factor_parts | (columns or {}))
            return dict(zip(self.input_names, inputs.T, strict=True))

        return self.graph.collect(source, target, times or self._get_now(len(source)), name_inputs)

    def compute_reason_counts(
        self,
        source: np.ndarray,
        target: np.ndarray,
        columns: Parts | None = None,
        times: QueryTimes | None = None,
    ) -> ReasonCounts:
        return compute_counts(self.graph, source, target, times or self._get_now(len(source)))

    def compute_risk(self, users: np.ndarray, cutoff: np.ndarray, by_topic: bool = False) -> Parts:
        """Return `risk` and `conditional_risk` at `cutoff`, and with `by_topic` the parts of logit(risk)."""
        topics, membership = _group_inputs(RISK_FEATURES, True)

        def predict(batch: QueryBatch) -> Parts:
            table = compute_features(batch, self.graph)
            features, all_features = (
                table[:, find_feature_columns(names)] for names in (RISK_FEATURES, ACCOUNT_FEATURES)
            )
            values = {
                "risk": expit(-self.risk_head.compute_logits(features)),
                "conditional_risk": expit(-self.next_link_head.compute_logits(all_features)),
            }
            if by_topic:
                values |= zip(topics, -self.risk_head.attribute(features, membership), strict=True)
            return values

        return self.graph.collect(np.full(len(users), UNKNOWN), users, QueryTimes(cutoff, cutoff), predict)

    def compute_status(self, users: np.ndarray) -> np.ndarray:
        source, times = np.full(len(users), UNKNOWN), self._get_now(len(users))
        return compute_feature_table(self.graph, ["target_status"], source, users, times, SILENT)[
            :, 0
        ].astype(float)

    def get_links(self) -> Links:
        return self.graph.get_links()

    def add_rows(self, rows: Network, scale: RatingScale | None) -> None:
        self.graph = self.graph.add_rows(rows)

    def remove_rows(self, removal: Removal) -> None:
        self.graph = self.graph.remove_rows(removal)

    def to_state(self) -> State:
        return {
            "graph": self.graph.to_state(),
            "encoder": self.encoder.to_state(),
            "head": self.head.to_state(),
            "next_link_head": self.next_link_head.to_state(),
            "risk_head": self.risk_head.to_state(),
            "risk_horizon": self.risk_horizon,
        }

    @classmethod
    def from_state(cls, state: State, shape: tuple[int, int]) -> Self:
        graph, encoder = (
            TemporalGraph.from_state(state["graph"], *shape),
            ColumnEncoder.from_state(read_value(state, "encoder", list)),
        )
        heads = [ClippedHead.from_state(state[key]) for key in ("head", "next_link_head")]
        # `TemporalSignModel.from_state` trains the risk head of a migrated checkpoint.
        risk_head = (
            ClippedHead(len(RISK_FEATURES), 1, torch.Generator())
            if state["risk_head"] is None
            else ClippedHead.from_state(state["risk_head"])
        )
        scorer = cls(graph, encoder, heads[0], heads[1], risk_head, read_value(state, "risk_horizon", float))
        widths = [len(head.linear) for head in (*heads, risk_head)]
        expected = [len(names) for names in (scorer.input_names, ACCOUNT_FEATURES, RISK_FEATURES)]
        require_state(widths == expected, f"the heads have {widths} inputs, expected {expected}")
        require_state(0 < scorer.risk_horizon < np.inf, "'risk_horizon' is not positive")
        return scorer

    def _get_now(self, count: int) -> QueryTimes:
        return self.build_query_times(np.full(count, np.nan))

    def _stack_inputs(self, batch: QueryBatch, columns: Parts) -> np.ndarray:
        """Return float32 [pairs, input_names], from the graph's features and the query's `columns`."""
        features = compute_features(batch, self.graph)
        extra = [columns[name][batch.rows, None] for name in self.input_names[features.shape[1] :]]
        return np.concatenate([features, *extra], axis=1, dtype=np.float32)


@cache
def _group_inputs(names: tuple[str, ...], by_topic: bool) -> tuple[list[str], np.ndarray]:
    """Group the attributions into the topics of `reasons`, or into the columns of `explain`."""
    names = (*names, BASELINE)
    if by_topic:
        return build_membership([get_topic(name) for name in names])
    columns = {"status": "status", "ratings": "behavioural_agreement"}
    return build_membership(
        [
            name
            if name in FACTOR_TERMS
            else get_column_part(name) or columns.get(get_topic(name), "local_evidence")
            for name in names
        ]
    )
