"""Behavior Relation Interplay (Yang et al. 2012): tie signs, ratings and recommendations."""

__lazy_modules__ = [
    "srn_torch.data.targets",
    "srn_torch.evaluation.signs",
    "srn_torch.models.base",
    "srn_torch.models.recommend.ranking.model",
    "srn_torch.models.recommend.rating.model",
    "srn_torch.models.recommend.settings",
    "srn_torch.models.signs.model",
    "srn_torch.models.signs.settings",
    "srn_torch.models.signs.temporal.model",
    "srn_torch.models.wrapping",
    "srn_torch.nn.bri",
    "srn_torch.nn.heads",
    "srn_torch.nn.losses",
    "srn_torch.nn.pairs",
    "srn_torch.training.loop",
    "srn_torch.training.objective",
    "srn_torch.training.settings",
]

from srn_torch.data.targets import RatingScale
from srn_torch.evaluation.signs import SignEvaluation, sign_splits, try_signs
from srn_torch.models.base import BRIModel
from srn_torch.models.recommend.ranking.model import Recommender
from srn_torch.models.recommend.rating.model import RatingModel
from srn_torch.models.recommend.settings import RankingSettings, RatingSettings
from srn_torch.models.signs.model import SignModel
from srn_torch.models.signs.settings import SignSettings
from srn_torch.models.signs.temporal.model import TemporalSignModel
from srn_torch.models.wrapping import from_module
from srn_torch.nn.bri import BRI
from srn_torch.nn.heads import BalanceHead, StatusHead
from srn_torch.nn.losses import all_pairs_loss, likes_loss, squared_loss, squared_norm, unlabelled_loss
from srn_torch.nn.pairs import Pairs
from srn_torch.training.loop import Validation, train
from srn_torch.training.objective import Objective
from srn_torch.training.settings import BRISettings

__all__ = [
    "BRI",
    "BRIModel",
    "BRISettings",
    "BalanceHead",
    "Objective",
    "Pairs",
    "RankingSettings",
    "RatingModel",
    "RatingScale",
    "RatingSettings",
    "Recommender",
    "SignEvaluation",
    "SignModel",
    "SignSettings",
    "StatusHead",
    "TemporalSignModel",
    "Validation",
    "all_pairs_loss",
    "from_module",
    "likes_loss",
    "sign_splits",
    "squared_loss",
    "squared_norm",
    "train",
    "try_signs",
    "unlabelled_loss",
]
