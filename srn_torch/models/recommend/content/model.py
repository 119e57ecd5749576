"""What a recommender has learnt about its attribute tables."""

import logging
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import nn

from srn_torch.callback import Callback
from srn_torch.checkpoint.schema import State, read_value, require_state
from srn_torch.data.attributes import AttributeTable
from srn_torch.data.network import Network
from srn_torch.data.targets import LikeRule
from srn_torch.features.content.items import ItemContent, list_feature_names
from srn_torch.features.content.selection import select_item_fields, select_user_fields
from srn_torch.features.content.users import SegmentExtractor
from srn_torch.features.content.values import MAX_GROUPS, ValueMatrix
from srn_torch.features.ranking.evidence import FeatureExtractor
from srn_torch.features.ranking.graph import InteractionGraph
from srn_torch.models.recommend.content.extractor import ContentExtractor
from srn_torch.models.recommend.content.fit import fit_content_head
from srn_torch.models.recommend.evidence.head import RankingHead
from srn_torch.models.recommend.evidence.ranker import EvidenceRanker
from srn_torch.models.recommend.evidence.reasons import Reason

logger = logging.getLogger(__name__)


class ContentModel(nn.Module):
    """It stores nothing per attribute value, so it stays valid when the tables are updated.

    Attributes:
        user_fields, item_fields: The indices of the informative fields of each `AttributeTable`.
        head: Scores an item for a user from its attributes alone. None uses the prior weights.
    """

    def __init__(
        self, user_fields: list[int], item_fields: list[int], head: RankingHead | None = None
    ) -> None:
        super().__init__()
        self.user_fields, self.item_fields, self.head = user_fields, item_fields, head

    @classmethod
    def select_fields(cls, network: Network, users: AttributeTable, items: AttributeTable, seed: int) -> Self:
        """Return an untrained model of the fields that are related to the likes of `network`."""
        if not users and not items:
            return cls([], [])
        graph = InteractionGraph(network, LikeRule.from_values(network.coded_ratings.value, network.feedback))
        likes = graph.likes.filter_entries(graph.likes.data > 0)
        model = cls(
            select_user_fields(users, likes, graph.item_count, seed), select_item_fields(items, likes, seed)
        )
        used = model.list_columns(users, items)
        if unused := [name for name in (*items.columns, *users.columns) if name not in used]:
            logger.info("The lists ignore attributes that are unrelated to the likes: %s.", ", ".join(unused))
        return model

    def list_columns(self, users: AttributeTable, items: AttributeTable) -> list[str]:
        fields = items.select_fields(self.item_fields) + users.select_fields(self.user_fields)
        return list(dict.fromkeys(field.column for field in fields))

    def fit_head(
        self,
        graph: InteractionGraph,
        items: AttributeTable,
        seed: int,
        device: torch.device,
        callback: Callback,
    ) -> None:
        if self.item_fields:
            values = ValueMatrix.from_fields(items.select_fields(self.item_fields))
            self.head = fit_content_head(graph, values, seed, device, callback)

    def find_described_items(self, items: AttributeTable, item_count: int) -> np.ndarray:
        """Return a mask of the items that have a value in a selected field."""
        lengths = (field.matrix.row_lengths for field in items.select_fields(self.item_fields))
        return sum(lengths, np.zeros(item_count, np.int64)) > 0

    def extend_ranker(
        self, ranker: EvidenceRanker, users: AttributeTable, items: AttributeTable
    ) -> EvidenceRanker:
        """Return `ranker` with the candidates, features and reasons of the selected fields."""
        extractors: list[FeatureExtractor] = []
        reasons: list[Reason] = []
        if self.item_fields:
            values = ValueMatrix.from_fields(items.select_fields(self.item_fields))
            extractors.append(ContentExtractor(ItemContent(ranker.graph, values), self.head))
            reasons += _build_reasons(
                "content_", values, "likes 1 item with the same $", "likes {} items with the same $"
            )
        if self.user_fields:
            values = ValueMatrix.from_fields(users.select_fields(self.user_fields))
            extractors.append(SegmentExtractor(ranker.graph, values))
            reasons += _build_reasons(
                "segment_", values, "1 user with the same $ likes it", "{} users with the same $ like it"
            )
        return replace(ranker, extractors=extractors, reasons=(*ranker.reasons, *reasons))

    def to_state(self) -> State:
        head = None if self.head is None else self.head.to_state()
        return {"user_fields": self.user_fields, "item_fields": self.item_fields, "head": head}

    @classmethod
    def from_state(cls, state: State, users: AttributeTable, items: AttributeTable) -> Self:
        for key, table in (("user_fields", users), ("item_fields", items)):
            is_valid = all(
                type(n) is int and 0 <= n < len(table.fields) for n in read_value(state, key, list)
            )
            require_state(is_valid, f"'{key}' contains an index outside [0, {len(table.fields)})")
        head = None if state["head"] is None else RankingHead.from_state(state["head"])
        names = list_feature_names(min(len(state["item_fields"]), MAX_GROUPS))
        require_state(head is None or head.feature_names == names, "the content head has other features")
        return cls(state["user_fields"], state["item_fields"], head)


def _build_reasons(prefix: str, values: ValueMatrix, singular: str, plural: str) -> list[Reason]:
    """`$` in the two templates stands for the field's name."""
    return [
        Reason(
            (prefix,),
            f"{prefix}count_{group}",
            singular.replace("$", name),
            plural.replace("$", name.replace("{", "{{").replace("}", "}}")),
        )
        for group, name in enumerate(values.group_names)
    ]
