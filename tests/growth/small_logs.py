"""Logs from lists of actions and back, in the form that `reference` takes."""

import numpy as np
import pandas as pd

from srn_torch.data import Vocabulary
from srn_torch.growth.actions import LINK, ActionLog


def log_of(actions, start=0, undirected=False, times=None):
    users, items = {}, {}
    levels = sorted({action[2] for action in actions if len(action) == 3}) or [1]
    rows = [
        (users.setdefault(u, len(users)), items.setdefault(v, len(items)), levels.index(rating[0]))
        if rating
        else (users.setdefault(u, len(users)), users.setdefault(v, len(users)), LINK)
        for u, v, *rating in actions
    ]
    return ActionLog(
        *np.array(rows, np.int32).T.copy(),
        np.array(range(len(rows)) if times is None else times, float),
        np.array(levels, float),
        Vocabulary(pd.Index(users)),
        Vocabulary(pd.Index(items)),
        start,
        undirected,
    )


def random_actions(count, users, items, levels=(1, 2, 3, 4, 5), undirected=False, seed=0):
    """Up to `count` distinct actions; half of them are links, or all if there are no items."""
    rng = np.random.default_rng(seed)
    actions = {}
    for _ in range(count):
        u, v = rng.choice(users, 2, replace=False).tolist()
        if items and rng.random() < 0.5:
            item = f"item {rng.integers(items)}"
            actions.setdefault((u, item), (u, item, float(rng.choice(levels))))
        else:
            actions.setdefault(frozenset((u, v)) if undirected else (u, v), (u, v))
    return list(actions.values())
