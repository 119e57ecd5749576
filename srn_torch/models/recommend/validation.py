"""Held-out likes, against which rankings are scored."""

import numpy as np

from srn_torch import metrics
from srn_torch.data.deduplicate import encode_pairs
from srn_torch.data.network import Ratings

LIST_LENGTH = 10


class HeldOutLikes:
    """Scores rankings for `users`: all who have one of `likes`, or a sample of `max_users` of them."""

    def __init__(self, likes: Ratings, item_count: int, max_users: int | None = None, seed: int = 0) -> None:
        self.users, self.like_counts = np.unique(likes.user, return_counts=True)
        if max_users is not None and max_users < len(self.users):
            sample = np.sort(np.random.default_rng(seed).choice(len(self.users), max_users, replace=False))
            self.users, self.like_counts = self.users[sample], self.like_counts[sample]
        self.item_count, self.keys = item_count, np.sort(encode_pairs(likes.user, likes.item, item_count))

    def find_hits(self, rankings: np.ndarray) -> np.ndarray:
        """Return a mask of the likes in `rankings`: [users, ranks] item codes, best first, padded with -1."""
        keys = self.users[:, None].astype(np.int64) * self.item_count + rankings
        return (self.keys.take(np.searchsorted(self.keys, keys), mode="clip") == keys) & (rankings >= 0)

    def compute_user_metrics(
        self, rankings: np.ndarray, cutoffs: tuple[int, ...] = (10, 5)
    ) -> dict[str, np.ndarray]:
        """Return each metric, nDCG first, as [users]."""
        hits = self.find_hits(rankings)
        by_cutoff = [metrics.compute_user_ranking_metrics(hits, self.like_counts, k) for k in cutoffs]
        return {name: values for by_name in by_cutoff for name, values in reversed(by_name.items())}

    def compute_metrics(self, rankings: np.ndarray, cutoffs: tuple[int, ...] = (10, 5)) -> dict[str, float]:
        """Return each metric's mean over the users."""
        return metrics.average_metrics(self.compute_user_metrics(rankings, cutoffs))
