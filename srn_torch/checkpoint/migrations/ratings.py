"""Migrations of the keys that `RatingModel` saves, and those that sign models share with it."""

from srn_torch.checkpoint.schema import State


def add_ranker_choice(state: State) -> None:
    """A model without a saved history, as all of format 1 are, ranks items by their predicted rating."""
    state.setdefault("ranks_by_prediction", state.get("history") is None)


def upgrade_format_2(state: State) -> None:
    """Format 2 did not use attributes."""
    if state["model_type"] == "ratings":
        state["attribute_weights"] = None
