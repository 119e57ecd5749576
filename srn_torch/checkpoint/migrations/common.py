"""Migrations of the keys that `BRIModel` saves."""

import torch

from srn_torch.checkpoint.schema import State

_SIGN_SETTINGS = ("learning_rate", "negative_share", "threshold_metric")
_UNUSED_SETTINGS = {
    "signs": (),
    "ratings": (*_SIGN_SETTINGS, "evidence_hidden", "evidence_steps", "unobserved_weight"),
    "ranking": (*_SIGN_SETTINGS, "scaling"),
}
_TIME_UNIT_KEYS = {"clock": "time_unit", "link_clock": "link_time_unit", "rating_clock": "rating_time_unit"}


def infer_model_type(state: State) -> str:
    """The key in `registry.MODEL_CLASSES` of a state in format 1 or 2."""
    is_temporal = state["task"] == "signs" and state["sign_rule"]["kind"] == "temporal"
    return "temporal_signs" if is_temporal else state["task"]


def drop_unused_settings(state: State) -> None:
    """Format 1 saved the settings of all tasks."""
    for key in _UNUSED_SETTINGS[state["task"]]:
        del state["settings"][key]


def add_input_format(state: State) -> None:
    """Format 1 did not save how its tables were read, so infer it from the rating scale and the sign rule."""
    scale, sign_rule = state["scale"], state["sign_rule"]
    state["form"] = {
        "settings": {"undirected": sign_rule is not None and sign_rule["undirected"]},
        "familiar": {
            "signed": sign_rule is not None and sign_rule["calibration"] is not None,
            "link_clock": None,
            "rating_clock": None,
            "feedback": scale and "graded",
            "rating_span": scale and (scale["low"], scale["high"]),
        },
    }


def add_history(state: State) -> None:
    """Format 1 saved the rated pairs without their values. Impute each value by the model's prediction."""
    module, scale, item = state["module"], state["scale"], state["rated"]["items"]
    if module is None or not len(item):
        state["history"] = None
        return
    user = torch.repeat_interleave(state["rated"]["starts"].diff()).int()
    value = torch.ones(len(item)) if scale is None else _predict_ratings(module, scale, user, item)
    no_users, undated = torch.empty(0, dtype=torch.int32), {"time": None, "clock": "steps"}
    state["history"] = {
        "links": {"source": no_users, "target": no_users, "sign": no_users.to(torch.int8)} | undated,
        "ratings": {"user": user, "item": item, "value": value.double()} | undated,
        "feedback": "likes" if scale is None else "graded",
    }


def rename_time_units(state: State) -> None:
    """Rename every nested key in `_TIME_UNIT_KEYS`."""
    for key, value in list(state.items()):
        if isinstance(value, dict):
            rename_time_units(value)
        elif key in _TIME_UNIT_KEYS:
            state[_TIME_UNIT_KEYS[key]] = state.pop(key)


def upgrade_format_2(state: State) -> None:
    """Name the model's class by `model_type`, and rename the keys of the input format."""
    state["model_type"] = infer_model_type(state)
    del state["task"]
    state["rated"] = convert_row_lists(state["rated"]["starts"], state["rated"]["items"])
    state |= {"count_events": None, "user_attributes": [], "item_attributes": [], "batch_log": []}
    form = state.pop("form")
    added: State = {
        "link_times_zoned": None,
        "rating_times_zoned": None,
        "like_value": 1.0,
        "link_features": {},
    }
    state["input_format"] = {"settings": form["settings"], "schema": form["familiar"] | added}


def convert_row_lists(indptr: torch.Tensor, indices: torch.Tensor) -> State:
    """Return the state of a `CSR` pattern. Format 2 did not sort the indices within a row."""
    order = (torch.repeat_interleave(indptr.diff()) << 32 | indices).argsort()
    return {"indptr": indptr, "indices": indices[order], "data": None}


def _predict_ratings(module: State, scale: State, user: torch.Tensor, item: torch.Tensor) -> torch.Tensor:
    weights, p = module["weights"], module["options"]["p"]
    factors = weights["user_factors"]
    gram = factors.T @ factors
    tastes = p * factors + (1 - p) * factors @ gram / gram.trace().clamp_min(1e-12)
    blocks = zip(user.split(1 << 16), item.split(1 << 16), strict=True)
    score = torch.cat([(tastes[rows] * weights["item_factors"][columns]).sum(1) for rows, columns in blocks])
    if module["options"]["rating_offsets"]:
        score += weights["rating_offsets.rows"][user] + weights["rating_offsets.columns"][item]
        score += weights["rating_offsets.overall"]
    low, high = scale["low"], scale["high"]
    return (score + 4 if scale["paper"] else low + (score + 1) * (high - low) / 2).clamp(low, high)
