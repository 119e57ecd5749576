"""The shares of transitivity and social influence that remain once latent classes explain what they can."""

import pandas as pd
import torch

from srn_torch._utils.resources import CPU
from srn_torch.callback import SILENT, Callback
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.counting.driver import replay
from srn_torch.growth.fitting.fitter import Fitter
from srn_torch.growth.likelihood.effects import LATENT_EFFECTS
from srn_torch.growth.settings import GrowthSettings

TOLERANCE = 0.05  # In nats: far below the sampling error of a share.


def compute_adjusted_shares(
    log: ActionLog, *, device: torch.device = CPU, callback: Callback = SILENT
) -> pd.Series:
    """Return `social_influence`'s share of the ratings and `transitivity`'s of the links, under `latent`.

    The classes are inferred even if `log` has attributes, which need not describe all of the similarity.
    A share is NaN if `log` has no scored action of its type.
    """
    log, settings = log.drop_attributes(), GrowthSettings("latent", tolerance=TOLERANCE)
    fitter = Fitter(log, replay(log, LATENT_EFFECTS, callback), settings, LATENT_EFFECTS, device)
    attribution = fitter.fit_blocks_with(["phi_t1", "phi_r1"]).attribution(log, fitter.counts)
    is_link = attribution["kind"] == "link"
    shares = {
        "social_influence": attribution["social_influence"][~is_link].mean(),
        "transitivity": attribution["transitivity"][is_link].mean(),
    }
    return pd.Series(shares, name="adjusted_share").rename_axis("effect")
