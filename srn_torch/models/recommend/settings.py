"""The `model.*` keys of `task=ratings` and `task=ranking`."""

from dataclasses import dataclass
from typing import ClassVar

from srn_torch._utils.settings import NON_NEGATIVE, POSITIVE, Range
from srn_torch.training.settings import BRISettings

FRIEND_KEYS = ("friend_leniency_weight", "friend_rating_weight")


@dataclass
class RatingSettings(BRISettings):
    """The hyperparameters of `task=ratings`. A field that is None is searched on a validation set."""

    dimensions: int | None = None  # Starts at 4 * ratings / (users + items), within [8, 64].
    p: float = 1.0
    q: float = 1.0
    rating_offsets: bool = True
    link_weight: float | None = None  # Starts at 0.
    label_weight: float | None = None  # Defaults to link_weight.
    regularisation: float | None = None  # Starts at 18 standard deviations of the scaled ratings.
    offset_regularisation: float | None = None  # Starts at the within-user over between-user variance.
    item_offset_regularisation: float | None = None  # Likewise, for items.
    steps: int | None = None  # Up to 80.
    patience: int = 6  # The error often rises for some steps, and then falls further.
    friend_leniency_weight: float | None = None  # Of the friends' mean offset, a user's prior offset.
    friend_rating_weight: float | None = None  # Of the friends' residuals on the same item.

    task: ClassVar[str] = "ratings"
    unobserved_weight: ClassVar[float] = 0.0  # type: ignore[misc]  # Not a setting: it is for likes.
    ranges: ClassVar[dict[Range, tuple[str, ...]]] = {NON_NEGATIVE: FRIEND_KEYS}

    @property
    def friend_weights(self) -> tuple[float, float]:
        """`friend_leniency_weight` and `friend_rating_weight`, with 0 for None."""
        return self.friend_leniency_weight or 0.0, self.friend_rating_weight or 0.0


@dataclass
class RankingSettings(BRISettings):
    """The hyperparameters of `task=ranking`. None is searched, or derived from the data for bri_evidence."""

    name: str = "bri_evidence"
    dimensions: int | None = None  # min(users, items) / 4, up to 128; more for bri_evidence on large data.
    p: float = 1.0
    q: float = 1.0
    link_weight: float | None = None  # Starts at 0.
    label_weight: float | None = None  # Defaults to link_weight.
    unobserved_weight: float | None = None  # Starts at 0.05.
    regularisation: float | None = None  # Starts at 0.65. For bri_evidence, 0.7 to 1.4 by sparsity.
    count_exponent: float = 0.5
    steps: int | None = None  # Up to 16; for bri_evidence, 3 of alternating least squares.
    validation: float | None = None  # type: ignore[assignment]  # 0.1; for bri_evidence 0.2, or 0.15 by time.
    evidence_hidden: int | None = None  # The width of bri_evidence's head: its number of inputs, up to 64.
    evidence_steps: int | None = None  # The head's training steps. By default they grow with the users.

    task: ClassVar[str] = "ranking"
    ranges: ClassVar[dict[Range, tuple[str, ...]]] = {
        POSITIVE: ("evidence_hidden",),
        NON_NEGATIVE: ("evidence_steps",),
    }
    scaling: ClassVar[str] = "range"  # type: ignore[misc]  # Not a setting: likes have no scale.
