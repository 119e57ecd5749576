"""Exact maximum inner product search, in blocks of users and items."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from srn_torch.data.sparse import CSR


@torch.no_grad()
def search_top_k(
    queries: Tensor, items: Tensor, k: int, excluded: CSR, block_size: int = 1 << 20
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and scores of the largest cells of each row of `queries @ items.T`, best first.

    Both are [queries, min(k, items)]. The cells of `excluded` score -inf. About `block_size` scores are in
    memory at a time.
    """
    k, query_count = min(k, len(items)), len(queries)
    batch_size = max(math.isqrt(block_size // 4), block_size // len(items), 1)
    index = _NormSortedIndex(items, max(k, block_size // max(1, min(batch_size, query_count))))
    indices, scores = np.empty((query_count, k), np.int32), np.empty((query_count, k), np.float32)
    for start in range(0, query_count, batch_size):
        rows = slice(start, start + batch_size)
        excluded_cells = excluded.gather_pairs(np.arange(start, min(rows.stop, query_count)))
        best_scores, best_indices = index.search(queries[rows], k, *excluded_cells)
        indices[rows], scores[rows] = best_indices.cpu().numpy(), best_scores.cpu().numpy()
    return indices, scores


class _NormSortedIndex:
    """The item vectors by descending norm, in buckets of `bucket_size`.

    By the Cauchy-Schwarz inequality, a query can skip every bucket whose norms are too small to reach its
    current top k.
    """

    def __init__(self, items: Tensor, bucket_size: int) -> None:
        self.bucket_size, self.norms = bucket_size, items.norm(dim=1)
        self.order = torch.arange(len(items), device=items.device)
        if bucket_size < len(items):
            self.norms, self.order = self.norms.sort(descending=True, stable=True)
            items = items.index_select(0, self.order)
        self.buckets = items.split(bucket_size)
        self.positions = np.empty(len(items), np.int64)
        self.positions[self.order.cpu().numpy()] = np.arange(len(items))

    def search(
        self, queries: Tensor, k: int, excluded_rows: np.ndarray, excluded_items: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Return [queries, k] scores and item indices."""
        excluded = self._group_by_bucket(excluded_rows, excluded_items)
        block = queries @ self.buckets[0].T
        block[excluded[0]] = -torch.inf
        scores, positions = _select_top_k(block, k)
        query_norms = queries.norm(dim=1)
        for number, bucket in enumerate(self.buckets[1:], 1):
            offset = number * self.bucket_size
            is_active = scores[:, -1] < query_norms * self.norms[offset]
            if not len(rows := is_active.nonzero()[:, 0]):
                break
            block = queries[rows] @ bucket.T
            row, column = excluded[number]
            block[(is_active.cumsum(0) - 1)[row[is_active[row]]], column[is_active[row]]] = -torch.inf
            improves = block.amax(1) > scores[rows, -1]
            rows, (new_scores, columns) = rows[improves], _select_top_k(block[improves], min(k, len(bucket)))
            scores[rows], kept = torch.cat([scores[rows], new_scores], 1).topk(k)
            positions[rows] = torch.cat([positions[rows], columns + offset], 1).gather(1, kept)
        return scores, self.order[positions]

    def _group_by_bucket(self, rows: np.ndarray, items: np.ndarray) -> list[tuple[Tensor, Tensor]]:
        buckets, columns = np.divmod(self.positions[items], self.bucket_size)
        cells = torch.from_numpy(np.stack([rows, columns])[:, np.argsort(buckets, kind="stable")])
        counts = np.bincount(buckets, minlength=len(self.buckets)).tolist()
        return [(group[0], group[1]) for group in cells.to(self.order.device).split(counts, dim=1)]


def _select_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Compute `scores.topk(k)` several times faster.

    With each row split into groups, its top k lie in the k groups with the largest maxima, which are cheap.
    """
    row_count, width = scores.shape
    group_size = 1 << int(math.log2(width / k) / 2)
    if padding := -width % group_size:
        scores = pad(scores, (0, padding), value=-torch.inf)
    group_count = (width + padding) // group_size
    scores = scores.view(row_count, group_size, group_count)
    groups = scores.amax(1).topk(k, sorted=False).indices
    best, indices = scores.gather(2, groups[:, None].expand(-1, group_size, -1)).flatten(1).topk(k)
    return best, (indices // k * group_count + groups.gather(1, indices % k)).clamp_max(width - 1)
