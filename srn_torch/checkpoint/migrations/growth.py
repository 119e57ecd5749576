"""Migrations of the keys that `GrowthModel` saves."""

import torch

from srn_torch.checkpoint.schema import State


def upgrade_format_1(state: State) -> None:
    """Format 1 had no attributes, no fit scope and no separate arrival laws for samples."""
    state |= {"attributes": {"users": [], "items": []}, "scope": None, "early_laws": {}}
    for effect in state["effects"]:
        effect.setdefault("echoes", 0)
    if state["evidence"]:
        state["evidence"] |= {"added_covariance": None, "dispersion": {}}


def upgrade_format_2(state: State) -> None:
    """Add and rename keys, and store the rating levels as a tensor."""
    state["latent"] = None
    state["from_scratch_laws"] = state.pop("early_laws")
    state["information"] = state.pop("evidence")
    for effect in state["effects"]:
        effect["repeats"] = False
    state["levels"] = torch.tensor(state["levels"], dtype=torch.float64)
    for attribute in (*state["attributes"]["users"], *state["attributes"]["items"]):
        attribute["categories"] = attribute.pop("kinds")


def upgrade_format_3(state: State) -> None:
    """A latent model had one prior of offsets, and six sign contexts, which the 32 current ones subdivide."""
    if not (latent := state["latent"]):
        return
    latent |= {f"from_scratch_{key}": latent[key] for key in ("level_logits", "offset_stds")}
    if (rates := latent["negative_rates"]) is not None:
        positive_reverse, negative_reverse, new_target, positive_paths, negative_paths, no_paths = rates
        by_paths = [negative_paths] * 6 + [no_paths] * 3 + [positive_paths] * 6
        by_context = [negative_reverse, new_target, *by_paths, *[positive_reverse] * 15]
        latent["negative_rates"] = torch.stack(by_context)
