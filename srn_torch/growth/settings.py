"""Which growth model to fit, and how."""

import math
from dataclasses import dataclass

from srn_torch.errors import UserError, format_setting

# The paper's models, each a special case of the first.
VARIANTS = ("full", "cross", "social_only", "similarity_only", "baseline")
EXTENSIONS = ("extended", "latent")  # Each adds to `full`.
MODEL_NAMES = ("auto", *VARIANTS, *EXTENSIONS)


@dataclass
class GrowthSettings:
    """Which growth model to fit, and when to stop."""

    name: str = "auto"  # One of `VARIANTS`, or `EXTENSIONS`. `auto` is `full`, or `extended` to forecast.
    static: bool = False  # Pin c3 = c5 = 0: effects that do not change as the pools grow.
    keep_distrust: bool = False  # Count negative links as links, where they are otherwise dropped.
    keep_repeats: bool = True  # `extended` models repeated links. Other variants keep each pair's first.
    tie_orders: int = 3  # Random orders of the tied actions that a study fits, to measure their effect.
    max_steps: int = 500  # Maximum optimiser steps per block of parameters.
    tolerance: float = 1e-3  # Converged when a step's predicted total gain is below this many nats.

    def check(self) -> None:
        for key in ("tie_orders", "max_steps", "tolerance"):
            if not 0 < getattr(self, key) < math.inf:
                raise UserError(
                    f"{format_setting(f'model.{key}')} is {getattr(self, key)}; it must be positive."
                )
