"""Which ratings are likes, and that a low rating counts against an item."""

import numpy as np
import pandas as pd
import pytest

import srn_torch as srn
from srn_torch.data.targets import LikeRule


@pytest.mark.parametrize(
    ("values", "likes"),
    [
        ([1, 2, 3, 4, 5], [4, 5]),
        (np.arange(1, 9) / 2, [3.5, 4]),
        ([-1, 1], [1]),
        ([0] * 20 + [1], [1]),
        ([4, 5], [4, 5]),
        ([3, 3], [3]),
        ([*range(40, 60)] * 2 + [0, 100], [*range(55, 60), 100]),
    ],
)
def test_top_quarter_of_scale_is_liked(values, likes):
    values = np.array(values, float)
    assert np.unique(values[LikeRule.from_values(values, "graded").is_like(values)]).tolist() == likes


def build_ratings_with_disliked_item(low, high):
    """300 users like 8 of 60 items each, and 188 of them dislike one more."""
    rng = np.random.default_rng(0)
    liked = [(user, f"i{item}", high) for user in range(300) for item in rng.choice(60, 8, replace=False)]
    disliked = [(user, "awful", low) for user in range(188)]
    return pd.DataFrame(liked + disliked, columns=["user", "item", "rating"])


@pytest.mark.parametrize("model", ["bri", "bri_evidence"])
@pytest.mark.parametrize("scale", [(1, 5), (-1, 1), (0, 1)])
def test_disliked_item_is_never_recommended(model, scale):
    fitted = srn.fit(
        srn.read_network(ratings=build_ratings_with_disliked_item(*scale)), task="ranking", model=model
    )
    assert "awful" not in {*fitted.recommend()["item"], *fitted.recommend(["stranger"])["item"]}


@pytest.mark.parametrize("model", ["bri", "bri_evidence"])
def test_feedback_likes_counts_every_rating(model):
    network = srn.read_network(ratings=build_ratings_with_disliked_item(1, 5), feedback="likes")
    lists = srn.fit(network, task="ranking", model=model).recommend(range(188, 300), k=1)
    assert (lists["item"] == "awful").mean() > 0.9
