"""The ordered table of migrations from every released format to the current one."""

from collections.abc import Callable
from typing import NamedTuple

from srn_torch.checkpoint.migrations import common, growth, ranking, ratings, signs, temporal
from srn_torch.checkpoint.schema import State

FORMAT_VERSION = 4


class Migration(NamedTuple):
    """One upgrade step.

    source_version: the format that it upgrades from. It also runs on older formats, after their own steps.
    model_types: the keys of `registry.MODEL_CLASSES` that it applies to, or "growth".
    migrate: edits the whole state in place.
    """

    source_version: int
    model_types: tuple[str, ...]
    migrate: Callable[[State], None]


_SIGNS = ("signs", "temporal_signs")
_RECOMMENDERS = ("ratings", "ranking")
_BRI = (*_SIGNS, *_RECOMMENDERS)

MIGRATIONS = (
    Migration(1, _BRI, common.drop_unused_settings),
    Migration(1, _BRI, common.add_input_format),
    Migration(1, ("signs", "ratings"), ratings.add_ranker_choice),
    Migration(1, ("signs", "ratings"), common.add_history),
    Migration(1, _RECOMMENDERS, ranking.upgrade_format_1),
    Migration(1, ("growth",), growth.upgrade_format_1),
    Migration(2, (*_BRI, "growth"), common.rename_time_units),
    Migration(2, (*_SIGNS, "ratings"), ratings.add_ranker_choice),
    Migration(2, _BRI, common.upgrade_format_2),
    Migration(2, _SIGNS, signs.upgrade_format_2),
    Migration(2, ("temporal_signs",), temporal.upgrade_format_2),
    Migration(2, _RECOMMENDERS, ranking.upgrade_format_2),
    Migration(2, ("ratings",), ratings.upgrade_format_2),
    Migration(2, ("growth",), growth.upgrade_format_2),
    Migration(3, ("growth",), growth.upgrade_format_3),
)


def migrate_state(state: State, kind: str, format_version: int) -> State:
    """Upgrade the `state` of a checkpoint of `kind` from `format_version` to `FORMAT_VERSION`, in place."""
    if format_version == FORMAT_VERSION:
        return state
    model_type = state.get("model_type") or common.infer_model_type(state) if kind == "bri" else kind
    for migration in MIGRATIONS:
        if migration.source_version >= format_version and model_type in migration.model_types:
            migration.migrate(state)
    return state
