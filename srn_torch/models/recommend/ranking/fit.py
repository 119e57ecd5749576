"""The entry point of training for `task=ranking`."""

import logging

import torch

from srn_torch._utils.resources import CPU
from srn_torch.callback import SILENT, Callback
from srn_torch.data.network import Network
from srn_torch.models.recommend.ranking.evidence_trainer import EvidenceTrainer
from srn_torch.models.recommend.ranking.factor_trainer import FactorTrainer
from srn_torch.models.recommend.ranking.model import Recommender
from srn_torch.models.recommend.settings import RankingSettings
from srn_torch.nn.bri import BRI

logger = logging.getLogger(__name__)


def fit_ranking(
    network: Network,
    settings: RankingSettings,
    *,
    module: BRI | None = None,
    seed: int = 0,
    device: torch.device = CPU,
    callback: Callback = SILENT,
    protocol: str | None = None,
    summary: dict[str, float] | None = None,
    warm_start: Recommender | None = None,
) -> Recommender:
    """Choose the unset fields of `settings` on a validation set, then train on all of `network`.

    Args:
        network: It must have ratings, counts or likes. A low rating counts against an item.
        settings: The model, `bri_evidence` by default, and its hyperparameters.
        module: Your own factors, which are trained in place.
        seed: Seeds the initialisation and the validation split.
        device: Where to train.
        callback: Receives the progress, and stores the snapshots that a fit resumes from.
        protocol: The validation split: "time", "random", or None for time if the ratings are dated.
        summary: The validation scores of an earlier fit that chose `settings`, for the result to keep.
        warm_start: A model whose factors initialise the final fit.

    Returns:
        The fitted model, whose `settings` have every chosen value.

    Raises:
        UserError: If `network` has no ratings, a setting is invalid, or the factors do not fit in memory.
        DivergedError: If the loss diverges.
    """
    if not settings.spec.evidence and (
        network.user_attributes is not None or network.item_attributes is not None
    ):
        logger.warning(
            "model=%s ignores attributes. The default model, bri_evidence, uses them.", settings.name
        )
    trainer = EvidenceTrainer if settings.spec.evidence else FactorTrainer
    return trainer(network, settings, module, seed, device, callback, protocol, summary, warm_start).fit()
