"""Migrations of the keys that `ItemRecommender` and `EvidenceRecommender` save."""

import re

import torch

from srn_torch.checkpoint.migrations.common import convert_row_lists
from srn_torch.checkpoint.schema import State

# Regular expressions, applied in order.
_FEATURE_RENAMES = {
    "^similar_circles_alike": "link_neighbors_taste_weighted",
    "^similar_circles": "link_neighbors",
    "^own_neighbours": "reverse_similar_items",
    "^recent_items": "similar_items_recent",
    "^beginners": "new_user_popularity",
    "_peak$": "_l3_norm",
    "_lately_": "_recent_",
    "_this_moment$": "_short",
    "_lately$": "_medium",
    "_this_era$": "_long",
    "^disliked_share$": "dislike_fraction",
    "^strength$": "mean_strength",
    "^likers_activity$": "rater_activity",
    "^likers_friends$": "rater_degree",
    "^likes$": "rating_count",
    "^has_likes$": "has_ratings",
    "^is_stranger$": "is_cold_user",
    "^likes_popularity$": "rated_item_popularity",
    "^friends$": "out_degree",
    "^followers$": "in_degree",
    "^closest_likes$": "max_like_similarity",
    "^closest_circle$": "max_link_similarity",
    "^recent_likes$": "recent_rating_count",
    "^links_age$": "mean_link_age",
    "^taste_broadly$": "taste_low_rank",
}


def upgrade_format_1(state: State) -> None:
    """Format 1 had no evidence ranker, and treated every rating as a like."""
    like_rule = {"least_like": -float("inf"), "middle": -float("inf"), "counts": False}
    state |= {"like_rule": like_rule, "ranker": None, "withheld": None}


def upgrade_format_2(state: State) -> None:
    """Give every model a `history`, and move the evidence ranker's keys to the top level."""
    state["content"] = {"user_fields": [], "item_fields": [], "head": None}
    if state["withheld"] is not None:
        state["withheld"] = convert_row_lists(*state["withheld"])
    if (ranker := state.pop("ranker")) is not None:
        _upgrade_evidence_ranker(state, ranker)
    elif state["model_type"] == "ranking":
        # A factor model saved the rated pairs without their values, so treat each as a like.
        rated, span = state["rated"], state["input_format"]["schema"]["rating_span"]
        value = torch.full(rated["indices"].shape, span[1] if span else 1.0, dtype=torch.float64)
        no_users = torch.empty(0, dtype=torch.int32)
        links = {"source": no_users, "target": no_users, "sign": no_users.to(torch.int8), "time": None}
        state["history"] = _build_history(state, links, value, None)


def _upgrade_evidence_ranker(state: State, ranker: State) -> None:
    arrays = {name: tensor for name, tensor in ranker["graph"]["arrays"].items() if tensor is not None}
    if "all_sign" in arrays:  # Present only if some links were negative.
        links = {name: arrays.get(f"all_{name}") for name in ("source", "target", "sign", "time")}
    else:
        sign = torch.zeros_like(arrays["source"], dtype=torch.int8)
        time = arrays.get("link_time", arrays.get("unread_link_time"))
        links = {"source": arrays["source"], "target": arrays["target"], "sign": sign, "time": time}
    value = arrays.get("value", torch.ones_like(arrays["item"], dtype=torch.float64))
    state |= {
        "model_type": "evidence_ranking",
        "history": _build_history(state, links, value, arrays.get("time", arrays.get("unread_time"))),
        "head": ranker["head"] and _upgrade_head(ranker["head"]),
        "user_head": None,
        "uses_times": "time" in arrays,
        "uses_links": True,
        "max_proposers": None,
        "principal_axes": ranker["broad_axes"],
        "similar_items": dict(
            zip(("indptr", "indices", "data"), ranker["graph"]["similar_items"], strict=True)
        ),
    }


def _upgrade_head(head: State) -> State:
    names = [*map(_rename_feature, head["names"])]
    bounds = torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, len(names))
    return {"feature_names": names, "weights": head["weights"], "bounds": bounds, "fallback": None}


def _build_history(state: State, links: State, value: torch.Tensor, time: torch.Tensor | None) -> State:
    """`value` and `time` are in the order of the entries of `state["rated"]`."""
    schema, rated = state["input_format"]["schema"], state["rated"]
    user = torch.repeat_interleave(rated["indptr"].diff()).int()
    ratings = {"user": user, "item": rated["indices"], "value": value, "time": time}
    return {
        "links": links | {"time_unit": schema["link_time_unit"] or "steps"},
        "ratings": ratings | {"time_unit": schema["rating_time_unit"] or "steps"},
        "feedback": schema["feedback"] or "likes",
    }


def _rename_feature(name: str) -> str:
    for pattern, replacement in _FEATURE_RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name
