"""The `model.*` keys of `task=signs`."""

from dataclasses import dataclass
from typing import ClassVar

from srn_torch._utils.settings import NON_NEGATIVE, OPEN_FRACTION, POSITIVE, Range
from srn_torch.errors import UserError, format_setting
from srn_torch.training.settings import BRISettings


@dataclass
class SignSettings(BRISettings):
    """The settings of a sign model. A field that is None gets a default that depends on the data.

    "Well labelled" means at least one label for every two linked users.
    """

    name: str = "bri_evidence"
    dimensions: int | None = None  # 32. For bri_evidence, 8 without ratings, and 16 if well labelled.
    tie_offsets: bool | None = None  # On for bri, bri_balance and bri_status if well labelled.
    link_weight: float | None = None  # 1, or 0.1 if well labelled.
    label_weight: float | None = 3.0
    regularisation: float | None = None  # 0.5, or 10 without ratings.
    offset_regularisation: float | None = 3.0
    steps: int | None = None  # 100. For bri_evidence without ratings, 50.
    learning_rate: float = 0.1  # Of Adam on the factors.

    negative_share: float = 0.15  # The prior fraction of negative links.
    # accuracy thresholds the probability at 0.5; macro_f1 and balanced_error favour the minority sign.
    # The default is accuracy, or balanced_error under the balanced protocol.
    threshold_metric: str | None = None
    evidence_hidden: int = 64  # Units in the hidden layer of bri_evidence's head.
    evidence_steps: int | None = None  # Of each head: 20 epochs (3 or 8 if temporal), at most 2,500.
    # These two are in days, or in the unit of a time column without dates.
    risk_horizon: float | None = None  # 30 days or steps, and at most a third of the log.
    # The account age from which a rater counts in full without credibility. 0 turns the weighting off.
    # A model without times treats any other value as inf.
    rater_probation: float | None = None  # The longest of inf, 1 and 0 that discounts at most 15% of links.

    task: ClassVar[str] = "signs"
    ranges: ClassVar[dict[Range, tuple[str, ...]]] = {
        OPEN_FRACTION: ("negative_share",),
        POSITIVE: ("learning_rate", "evidence_hidden", "risk_horizon"),
        NON_NEGATIVE: ("evidence_steps",),
        Range(lambda value: value >= 0, "of 0 or more, or inf"): ("rater_probation",),
    }

    def check(self) -> None:
        super().check()
        if self.threshold_metric not in (None, "accuracy", "macro_f1", "balanced_error"):
            raise UserError(
                f"Unknown {format_setting('model.threshold_metric')} '{self.threshold_metric}'. "
                "Use accuracy, macro_f1 or balanced_error."
            )
