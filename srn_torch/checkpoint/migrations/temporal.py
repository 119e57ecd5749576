"""Migrations of the keys that `TemporalSignModel` saves."""

from srn_torch.checkpoint.schema import State


def upgrade_format_2(state: State) -> None:
    """Rename the scorer's keys, remove the offset of 2 from user codes, and turn credibility off."""
    scorer = state["sign_rule"]["scorer"]
    timeline = scorer.pop("timeline")
    pace, units, ratings = timeline["pace"], timeline["units"], timeline["ratings"]
    scorer["next_link_head"] = scorer.pop("risk_head")
    scorer["encoder"], scorer["risk_head"] = [], None  # `TemporalSignModel.from_state` trains the head.
    scorer["risk_horizon"] = min(30 * pace["day"], pace["span"] / 3)
    unit = pace["day"] if pace["time_unit"] == "seconds" else 1.0
    state["settings"] |= {"risk_horizon": scorer["risk_horizon"] / unit, "rater_probation": 0.0}
    state["summary"] = {
        key.replace("risk", "conditional_risk"): value for key, value in state["summary"].items()
    }
    scorer["graph"] = {
        "time_scale": {
            "unit": pace["time_unit"],
            "mean_gap": pace["tick"],
            "day": pace["day"],
            "span": pace["span"],
        },
        "value_scale": {
            "mean_weight": units["usual_weight"],
            "max_weight": units["largest_weight"],
            "rating_scale": units["rating_scale"],
            "mean_rating": units["usual_rating"],
        },
        "probation": 0.0,
        "links": _upgrade_log(timeline["links"], target_offset=2),
        "ratings": ratings and _upgrade_log(ratings, target_offset=0),
    }


def _upgrade_log(log: State, target_offset: int) -> State:
    source, target = log["first"] - 2, log["second"] - target_offset
    return {"source": source, "target": target, "value": log["value"], "time": log["time"]}
