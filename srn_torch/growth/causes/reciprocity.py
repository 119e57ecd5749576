"""How many links reciprocate an earlier link, and where a model without that mechanism attributes them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from srn_torch.growth.actions import ActionLog
from srn_torch.growth.causes.contrast import Choices

MIN_EXCESS = 0.05  # A smaller excess over chance does not change how the shares read.
CRITICAL_Z = 3.0
SHUFFLE_BATCH = 200  # Targets are permuted among this many consecutive links, which keeps their timing.


class Reciprocity(NamedTuple):
    """Fractions of the scored links."""

    observed: float  # Those whose reverse link already existed.
    shuffled: float  # The same with the targets permuted.
    as_popularity: float  # Those that reciprocate and that the model attributes to popularity.


def measure_reciprocity(log: ActionLog, attribution: pd.DataFrame, seed: int = 0) -> Reciprocity | None:
    """Return None unless clearly more links reciprocate than the users' degrees explain."""
    arcs = Choices.from_log(log, links=True)
    links = arcs.take(arcs.action >= log.start)
    if log.undirected or not (link_count := len(links.user)):
        return None
    first_actions = pd.Series(arcs.action).groupby(arcs.get_keys()).min()

    def find_reciprocating(links: Choices) -> np.ndarray:
        return first_actions.reindex(links.transpose().get_keys()).to_numpy() < links.action

    noise = np.random.default_rng(seed).random(link_count)
    order = np.argsort(np.arange(link_count) // SHUFFLE_BATCH + noise)
    is_reciprocating = find_reciprocating(links)
    observed = is_reciprocating.mean()
    shuffled = find_reciprocating(links._replace(chosen=links.chosen[order])).mean()
    if observed - shuffled < max(MIN_EXCESS, CRITICAL_Z * np.sqrt((observed + shuffled) / link_count)):
        return None
    popularity = attribution["popularity"].to_numpy()[links.action - log.start]
    return Reciprocity(float(observed), float(shuffled), float(popularity @ is_reciprocating / link_count))
