"""The generative model of network growth (Jamali et al. 2011) and its extension."""

__lazy_modules__ = [
    "srn_torch.growth.causes.check",
    "srn_torch.growth.counting.driver",
    "srn_torch.growth.criteria.compare",
    "srn_torch.growth.fitting.fitter",
    "srn_torch.growth.fitting.study",
    "srn_torch.growth.likelihood.effects",
    "srn_torch.growth.model",
    "srn_torch.growth.presets",
    "srn_torch.growth.settings",
    "srn_torch.growth.uncertainty",
    "srn_torch.growth.waiting",
]

from srn_torch.growth.causes.check import check_causes
from srn_torch.growth.counting.driver import replay
from srn_torch.growth.criteria.compare import Comparison, compare_models
from srn_torch.growth.fitting.fitter import fit_growth
from srn_torch.growth.fitting.study import GrowthStudy, study_growth
from srn_torch.growth.likelihood.effects import EXTENDED, Effect
from srn_torch.growth.model import GrowthModel
from srn_torch.growth.presets import load_preset
from srn_torch.growth.settings import GrowthSettings
from srn_torch.growth.uncertainty import FitVerdict
from srn_torch.growth.waiting import WaitingTimes

__all__ = [
    "EXTENDED",
    "Comparison",
    "Effect",
    "FitVerdict",
    "GrowthModel",
    "GrowthSettings",
    "GrowthStudy",
    "WaitingTimes",
    "check_causes",
    "compare_models",
    "fit_growth",
    "load_preset",
    "replay",
    "study_growth",
]
