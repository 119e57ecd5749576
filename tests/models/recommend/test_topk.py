"""Exact top-k search by inner product."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from srn_torch.bri import BRI
from srn_torch.data import Ratings
from srn_torch.data.sparse import CSR
from srn_torch.models.recommend.factors.ranker import FactorRanker
from srn_torch.models.recommend.factors.topk import search_top_k
from srn_torch.models.recommend.validation import HeldOutLikes


@given(
    st.integers(1, 40),
    st.integers(1, 200),
    st.integers(1, 12),
    st.sampled_from([0.0, 0.3, 0.97]),
    st.sampled_from([256, 1 << 20]),
    st.booleans(),
)
def test_lists_match_a_full_sort_of_the_unrated_items(users, items, k, density, block_size, offsets):
    rng = np.random.default_rng(users)
    generator = torch.Generator().manual_seed(items)
    module = BRI(users, items, 4, rating_offsets=offsets, generator=generator).requires_grad_(False)
    module.item_factors.mul_(torch.rand(items, 1, generator=generator) ** 3)  # Small norms allow pruning.
    for weight in module.rating_offsets.parameters() if offsets else ():
        weight.normal_(std=0.002, generator=generator)
    user, item = rng.permutation(np.argwhere(rng.random((users, items)) < density)).T
    table = module.rate_codes(*np.divmod(np.arange(users * items), items)).view(users, items).numpy()
    table[user, item] = -np.inf
    query_users = rng.integers(users, size=50)
    query = FactorRanker(module, CSR.from_coo(user, item, None, users)).build_query(query_users)

    codes, products = search_top_k(query.vectors, query.item_vectors, k, query.rated, block_size)
    scores = products + query.offsets.numpy()[:, None]
    np.testing.assert_allclose(scores, -np.sort(-table[query_users])[:, :k], atol=1e-7)
    listed = np.isfinite(scores)
    np.testing.assert_allclose(table[query_users[:, None], codes][listed], scores[listed], atol=1e-7)


def test_padding_is_not_a_hit():
    likes = Ratings(np.array([0, 1]), np.array([2, 0]), np.ones(2))
    assert HeldOutLikes(likes, item_count=3).compute_metrics(np.array([[2, 1], [-1, -1]]))["recall@10"] == 0.5
