"""The fitted static `bri_evidence`."""

from dataclasses import replace
from typing import cast

from srn_torch.data.network import Links
from srn_torch.features.signs.columns import ColumnData
from srn_torch.models.signs.evidence.scorer import EvidenceScorer
from srn_torch.models.signs.model import SignModel


class StaticSignModel(SignModel):
    """A `SignModel` that adds a head over degree, triad and rating features to BRI's score, ignoring time."""

    model_type = "static_signs"
    uses_attributes = True

    @property
    def scorer(self) -> EvidenceScorer:
        return cast(EvidenceScorer, self.sign_rule.scorer)

    def _get_column_data(self, links: Links) -> ColumnData:
        return replace(super()._get_column_data(links), ratings=self.scorer.ratings)
