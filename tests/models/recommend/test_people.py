"""`recommend_users`."""

import copy

import numpy as np
import pandas as pd
import pytest

import srn_torch as srn

GROUP_SIZE = 20


@pytest.fixture(scope="module")
def links():
    """Directed links within ten groups. Most are returned."""
    rng = np.random.default_rng(0)
    pairs = {(u, u - u % GROUP_SIZE + v) for u in range(200) for v in rng.choice(GROUP_SIZE, 3)}
    pairs |= {(v, u) for u, v in sorted(pairs) if rng.random() < 0.8}
    return pd.DataFrame(sorted(pairs), columns=["source", "target"]).query("source != target").assign(sign=1)


@pytest.fixture(scope="module")
def model(links):
    rng = np.random.default_rng(1)
    likes = [(u, u // GROUP_SIZE * 10 + i) for u in range(200) for i in rng.choice(10, 4, replace=False)]
    network = srn.read_network(
        links, pd.DataFrame(likes, columns=["user", "item"]), sign_values={1: 1, -1: -1}
    )
    return srn.fit(network, "ranking", dimensions=16, evidence_steps=5)


def test_lists_hold_unlinked_members_of_the_same_group(model, links):
    lists = model.recommend_users(k=3)
    assert list(lists) == ["user", "rank", "recommended_user", "score", "known", "reason"]
    assert (lists["user"] // GROUP_SIZE == lists["recommended_user"] // GROUP_SIZE).mean() > 0.98
    everyone = model.recommend_users(7, k=1000)["recommended_user"]
    assert sorted([7, *everyone, *links.query("source == 7")["target"]]) == [*range(200)]


def test_head_learns_reciprocity_and_reasons_are_true(model, links):
    pairs = set(zip(links["source"], links["target"], strict=True))
    lists = model.recommend_users(k=3)
    first = lists[lists["user"].isin([v for u, v in pairs if (v, u) not in pairs])].query("rank == 1")
    assert (
        np.mean([pair in pairs for pair in zip(first["recommended_user"], first["user"], strict=True)]) > 0.8
    )
    assert (first["reason"] == "follows them").any()
    likes = model.history.ratings.groupby("user")["item"].agg(set)
    for user, other, reason in lists[["user", "recommended_user", "reason"]].to_numpy():
        friend_count = sum((user, v) in pairs and (v, other) in pairs for v in range(200))
        assert "similar" in reason or reason.removesuffix("s") in (
            "follows them" * ((other, user) in pairs),
            f"likes {len(likes[user] & likes[other])} of their item",
            f"followed by {friend_count} friend",
        )


def test_updates_removals_and_checkpoints_apply(model, tmp_path):
    model = copy.deepcopy(model)
    first, second, third = model.recommend_users(0, k=3)["recommended_user"]
    negative = pd.DataFrame({"source": [0, second], "target": [first, 0], "sign": -1})
    model.update(negative, pd.DataFrame({"user": 999, "item": [30, 31, 32]})).remove(users=third)
    assert not {first, second, third} & set(model.recommend_users(0, k=1000)["recommended_user"])
    assert (model.recommend_users(999, k=3)["recommended_user"] // GROUP_SIZE == 3).all()
    model.save(tmp_path / "model.pt")
    pd.testing.assert_frame_equal(srn.load(tmp_path / "model.pt").recommend_users(), model.recommend_users())


def test_unknown_user_gets_the_most_followed_users(model, links):
    lists, followers = model.recommend_users("nobody", k=3), links["target"].value_counts()
    assert not lists["known"].any()
    assert followers[lists["recommended_user"]].tolist() == followers.head(3).tolist()
    assert lists["reason"][0] == f"has {followers.max()} followers"


def test_factor_model_raises_user_error(small_network):
    settings = {"steps": 0, "link_weight": 0.0, "regularisation": 1.0, "unobserved_weight": 0.05}
    with pytest.raises(srn.UserError, match="needs model=bri_evidence"):
        srn.fit(small_network, "ranking", "bri", **settings).recommend_users(1)
