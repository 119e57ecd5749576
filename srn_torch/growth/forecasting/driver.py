"""Forecasts of the next link or rating, and the ranks that they give to held-out actions."""

import threading
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from srn_torch._utils.jit import map_in_threads
from srn_torch.callback import SILENT, Callback
from srn_torch.data.queries import parse_ids
from srn_torch.data.vocabulary import UNKNOWN
from srn_torch.errors import UserError
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.forecasting.scores import Forecaster
from srn_torch.growth.kernels.votes import NO_NODE
from srn_torch.growth.likelihood.kernel_parameters import KernelParameters

JOB_SIZE = 500  # Actions or users.
MIN_TYPE_PROBABILITY = 1e-9  # Below this, the training data had no action of the type.


class Forecasts:
    """Predicts the actions that follow a log. Only the first query replays it."""

    def __init__(self, params: KernelParameters, log: ActionLog) -> None:
        self.params, self.log = params, log
        self._idle: list[Forecaster] = []  # Unused forecasters positioned at the end of the log.

    def predict_top_k(self, users: Any, k: int, links: bool, callback: Callback = SILENT) -> pd.DataFrame:
        """Return the `k` most probable open targets or items of each user, in the order of `users`.

        Probabilities are conditional on the actor and the action type. The remaining mass belongs to a new
        node. An unknown user is treated as a new actor.
        """
        log, phi = self.log, self.params.phi
        if not isinstance(k, Integral) or k < 1:
            raise UserError(f"k must be an integer of at least 1, not {k}.")
        if (phi if links else 1 - phi) < MIN_TYPE_PROBABILITY and (log.is_link == links).any():
            raise UserError(
                f"The model was fitted to no {'links' if links else 'ratings'}, so it cannot forecast them. "
                "Fit one to these data."
            )
        query_ids = log.users.ids if users is None else parse_ids(users)
        codes = log.users.encode(query_ids)
        user = np.where(codes == UNKNOWN, len(log.users), codes).astype(np.int64)
        jobs, results = np.split(user, range(JOB_SIZE, len(user), JOB_SIZE)), []
        for result in map_in_threads(lambda job: self._predict_job(job, k, links), jobs):
            results.append(result)
            callback.progress(len(results), len(jobs))
        candidates, probabilities = map(np.concatenate, zip(*results, strict=True))
        row, rank = np.nonzero(candidates != NO_NODE)
        actor_column, target_column, ids = (
            ("source", "target", log.users) if links else ("user", "item", log.items)
        )
        return pd.DataFrame(
            {
                actor_column: query_ids.take(row),
                "rank": rank + 1,
                target_column: ids.decode(candidates[row, rank]),
                "probability": probabilities[row, rank],
                "known": codes[row] != UNKNOWN,
            }
        )

    def _predict_job(self, users: np.ndarray, k: int, links: bool) -> tuple[np.ndarray, np.ndarray]:
        try:
            forecaster = self._idle.pop()
        except IndexError:
            forecaster = Forecaster(self.params, self.log)
            forecaster.move_to(len(self.log))
        result = forecaster.find_top_k(users, links, k)
        self._idle.append(forecaster)
        return result


def compute_held_out_ranks(
    params: KernelParameters, log: ActionLog, callback: Callback = SILENT
) -> pd.DataFrame:
    """Rank each scored action's target or item among all open candidates, just before the action.

    Columns: `action` (its index), `is_link`, and the numbers of candidates that are `higher`, `tied`
    (including the target) and open (`candidates`). Actions that add a new target or item have no row.
    """
    local = threading.local()  # Each thread has a copy of the network, which only moves forward.
    ranks, job_starts = np.zeros((len(log), 3), np.int64), range(log.start, len(log), JOB_SIZE)

    def rank_job(first: int) -> None:
        if not hasattr(local, "forecaster"):
            local.forecaster = Forecaster(params, log)
        last = min(first + JOB_SIZE, len(log))
        ranks[first:last] = local.forecaster.move_to(last, last - first)

    for done, _ in enumerate(map_in_threads(rank_job, job_starts), 1):
        callback.progress(done, len(job_starts))
    (actions,) = ranks[:, 1].nonzero()
    columns = dict(zip(("higher", "tied", "candidates"), ranks[actions].T, strict=True))
    return pd.DataFrame({"action": actions, "is_link": log.is_link[actions], **columns})
