"""Tie signs, ratings and growth of social rating networks."""

__lazy_modules__ = [
    "srn_torch",
    "srn_torch.api",
    "srn_torch.callback",
    "srn_torch.data",
    "srn_torch.errors",
    "srn_torch.growth",
]

from srn_torch import bri, data, growth, metrics
from srn_torch.api import fit, load
from srn_torch.callback import Callback
from srn_torch.data import Network, from_pyg, read_network, synthetic_network
from srn_torch.errors import UserError
from srn_torch.growth import GrowthModel

__all__ = [
    "Callback",
    "GrowthModel",
    "Network",
    "UserError",
    "bri",
    "data",
    "fit",
    "from_pyg",
    "growth",
    "load",
    "metrics",
    "read_network",
    "synthetic_network",
]
