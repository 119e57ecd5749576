"""The keys of `task=ratings`, `task=ranking` and `task=predict`."""

from dataclasses import dataclass, field

from srn_torch.data.settings import DataSettings
from srn_torch.models.recommend.settings import RankingSettings, RatingSettings
from srn_torch.tasks.configs.base import HoldOut, TaskConfig, bounded_field, input_file
from srn_torch.training.settings import BRISettings


@dataclass
class QueryConfig(TaskConfig):
    """The keys that query a model."""

    pairs: str | None = input_file()  # (source, target) or (user, item) pairs to score.
    users: str | None = input_file()  # The users to recommend for.
    k: int = bounded_field(1, default=10)  # Items for each user.


@dataclass
class PredictConfig(QueryConfig):
    task: str = "predict"
    checkpoint: str | None = input_file()
    reasons: int = bounded_field(0, default=3)  # For each predicted sign. They take most of the time.


@dataclass
class RatingHoldOut(HoldOut):
    protocol: str | None = None  # time (the default if dated), random, newcomers or cold_items.


@dataclass
class RecommendConfig(QueryConfig):
    """What `task=ratings` and `task=ranking` share."""

    data: DataSettings = field(default_factory=DataSettings)
    split: RatingHoldOut = field(default_factory=RatingHoldOut)
    model: BRISettings = field(default_factory=BRISettings)
    refit: bool = True  # Fit again on everything after measuring.


@dataclass
class RatingsConfig(RecommendConfig):
    task: str = "ratings"
    direction: str = "minimize"  # It returns an RMSE.
    model: RatingSettings = field(default_factory=RatingSettings)


@dataclass
class RankingConfig(RecommendConfig):
    task: str = "ranking"
    model: RankingSettings = field(default_factory=RankingSettings)
