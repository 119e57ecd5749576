"""Hyperparameters of the factors and their loss. Each task extends it with its own defaults."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from srn_torch._utils.settings import FRACTION, NON_NEGATIVE, OPEN_FRACTION, POSITIVE, Range, check_ranges
from srn_torch.errors import UserError, format_setting
from srn_torch.registry import ModelSpec, get_model_spec


@dataclass
class BRISettings:
    """The `model.*` keys of all BRI tasks. A field that is None is searched, or depends on the data."""

    name: str = "bri"

    # The model
    dimensions: int | None = 32  # The length of a user's or an item's factors.
    p: float = 0.2  # The weight of a user's own taste in a rating.
    q: float = 0.2  # The weight of prior impression beside agreement in a tie: q1 / (q1 + q2).
    q3: float = 1 / 3  # The weight of the head in a tie, for bri_balance and bri_status.
    rating_offsets: bool = False  # Whether a rating has an overall, a user's and an item's offset.
    tie_offsets: bool | None = False  # Likewise for a tie, its source and its target.
    fixed_mixing: bool = False  # Hold M fixed within a step, as the paper's Algorithm 1 does.
    scaling: str = "range"  # Ratings go to [-1, 1] by their range, or by the paper's max(y - 3, 0) - 1.

    # The loss
    rating_weight: float = 1.0  # Of a rating: the paper's lambda_y.
    link_weight: float | None = 1.0  # Of a link without a sign: lambda_c.
    label_weight: float | None = 1.0  # Of a link with a sign: lambda_s.
    unobserved_weight: float | None = 0.05  # Of each pair without a like.
    non_link_weight: float = 0.2  # Of a sampled non-link beside a link, for fip.
    regularisation: float | None = 1.0  # Of the factors: lambda_U and lambda_I.
    offset_regularisation: float | None = 2.0  # Of the users' offsets.
    item_offset_regularisation: float | None = 2.0  # Of the items' offsets.
    count_exponent: float = 0.0  # A row's regularisation grows as its count to this power.

    # Training
    steps: int | None = 200  # At most.
    patience: int = 4  # Validations without a better score before training stops.
    validation: float = 0.1  # The fraction of the training data that is held out for validation.

    task: ClassVar[str | None] = None
    ranges: ClassVar[dict[Range, tuple[str, ...]]] = {
        FRACTION: ("p", "q", "q3", "count_exponent"),
        OPEN_FRACTION: ("validation",),
        POSITIVE: ("dimensions", "patience"),
        NON_NEGATIVE: (
            *("rating_weight", "link_weight", "label_weight", "unobserved_weight", "non_link_weight"),
            *("regularisation", "offset_regularisation", "item_offset_regularisation", "steps"),
        ),
    }

    def __post_init__(self) -> None:
        if self.name == "auto":
            self.name = type(self).name

    @property
    def spec(self) -> ModelSpec:
        """The registry entry of `name`."""
        return get_model_spec(self.name, self.task)

    def with_defaults(self, **defaults: Any) -> Self:
        """A copy with `defaults` in the fields that are still None."""
        return replace(self, **{key: value for key, value in defaults.items() if getattr(self, key) is None})

    def check(self) -> None:
        """Refuse values that no model can train with. A subclass's `ranges` add to its parents'."""
        get_model_spec(self.name, self.task)
        if self.scaling not in ("range", "paper"):
            raise UserError(f"{format_setting('model.scaling')} is '{self.scaling}'. Use range or paper.")
        for parent in type(self).__mro__:
            check_ranges(self, vars(parent).get("ranges", {}))
