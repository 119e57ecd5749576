"""Runs samples on worker threads while the calling thread reports progress and the remaining time."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait

import numpy as np
import torch

from srn_torch.callback import Callback
from srn_torch.growth.actions import ActionLog

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2
MIN_REPORTED_SECONDS = (
    10  # The remaining time is logged after this long, then whenever the elapsed time triples.
)


class SampleProgress(Callback):
    """One sample's progress. Timing starts after the first batch, which may include compilation."""

    def __init__(self) -> None:
        self.checkpoints: list[tuple[int, float]] = []  # (actions sampled, time)
        self.total, self.cancelled = 1, False

    def progress(self, done: int, total: int) -> None:
        if self.cancelled:
            raise CancelledError
        self.total = total
        self.checkpoints.append((done, time.monotonic()))

    @property
    def fraction_done(self) -> float:
        return self.checkpoints[-1][0] / self.total if self.checkpoints else 0.0

    def estimate_total_seconds(self) -> float:
        """Extrapolate by a power law, since actions cost more as the network densifies. NaN at first."""
        if len(self.checkpoints) < 3:
            return math.nan
        checkpoints = np.array(
            [self.checkpoints[0], self.checkpoints[len(self.checkpoints) // 2], self.checkpoints[-1]]
        )
        (half, half_seconds), (done, seconds) = checkpoints[1:] - checkpoints[0]
        exponent = np.log(seconds / max(half_seconds, 1e-9)) / np.log(done / half)
        return seconds * ((self.total - checkpoints[0, 0]) / done) ** exponent.clip(1, 2)


def run_samples(
    sample: Callable[[int, Callback], ActionLog], count: int, callback: Callback
) -> Iterator[ActionLog]:
    """Yield the samples in order. Closing or interrupting the generator cancels the running ones."""
    trackers, threads = [SampleProgress() for _ in range(count)], torch.get_num_threads()
    started, next_estimate = time.monotonic(), float(MIN_REPORTED_SECONDS)
    pool = ThreadPoolExecutor(threads)
    try:
        futures = [pool.submit(sample, index, tracker) for index, tracker in enumerate(trackers)]
        while futures:
            finished = wait(futures[:1], POLL_SECONDS).done
            if trackers[0].checkpoints:
                size = trackers[0].total
                callback.progress(
                    round(size * sum(tracker.fraction_done for tracker in trackers)), size * count
                )
            elapsed = time.monotonic() - started
            if elapsed >= next_estimate:
                remaining = trackers[0].estimate_total_seconds() * math.ceil(count / threads) - elapsed
                if remaining > MIN_REPORTED_SECONDS:
                    logger.info(f"Sampling will take roughly {remaining:,.0f} more seconds.")
                    next_estimate = 3 * elapsed
            if finished:
                yield futures.pop(0).result()
    finally:
        for tracker in trackers:
            tracker.cancelled = True
        pool.shutdown(cancel_futures=True)
