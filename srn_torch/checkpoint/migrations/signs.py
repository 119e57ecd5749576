"""Migrations of the keys that `SignModel` saves."""

import re

import torch

from srn_torch.checkpoint.schema import State

_FEATURE_SUFFIXES = {"harshness": "negatives_given", "disrepute": "negatives_received", "size": "log_degree"}


def upgrade_format_2(state: State) -> None:
    """Convert the scorer's tables to CSR, rename its keys, and name the static evidence model's class."""
    rule = state["sign_rule"]
    old = rule["scorer"]
    match rule["kind"]:
        case "coin":
            rule["kind"], rule["scorer"] = "random", {"seed": old}
        case "correlation":
            rule["scorer"] = {"ratings": _convert_rows(old)}
        case "triads":
            weights = torch.tensor(old["weights"], dtype=torch.float64)
            rule["scorer"] = {
                "graph": _convert_graph(old["neighbours"], True),
                "weights": weights,
                "intercept": old["intercept"],
                "mean": weights.new_tensor(old.get("centre", [0] * len(weights))),  # Not in format 1.
            }
        case "evidence":
            state["model_type"] = "static_signs"
            rule["scorer"] = {
                "graph": _convert_graph(old["neighbours"], old["hide_reverse"]),
                "ratings": old["rated"] and _convert_rows(old["rated"]),
                "encoder": [],
                "names": [re.sub(r"[a-z]+$", _rename_suffix, name) for name in old["names"]],
                "head": old["head"],
                "factor_weight": old["factor_weight"],
            }


def _convert_graph(rows: State, mask_reverse: bool) -> State:
    """The old models were trained without credibility, so they get no seeds."""
    return {
        "dyads": _convert_rows(rows),
        "mask_reverse": mask_reverse,
        "seeds": torch.empty(0, dtype=torch.int32),
    }


def _convert_rows(rows: State) -> State:
    """The old container stored row lengths, with an empty row at the end."""
    indptr = torch.nn.functional.pad(rows["lengths"][:-1].cumsum(0), (1, 0))
    return {"indptr": indptr, "indices": rows["columns"], "data": rows["codes"]}


def _rename_suffix(match: re.Match[str]) -> str:
    return _FEATURE_SUFFIXES.get(match[0], match[0])
