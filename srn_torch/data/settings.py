"""Settings for reading and splitting data."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from srn_torch.errors import UserError, format_setting

TEST_FRACTION = 0.2
MAX_SEED = 2**32 - 1
_MAPPING_EXAMPLES: dict[str, dict[Any, Any]] = {
    "sign_values": {"foe": -1, "unsure": 0, "friend": 1},
    "event_values": {"purchase": "like", "return": "dislike", "view": "ignore"},
}


def _path_field() -> Any:
    return field(default=None, metadata={"path": True})


@dataclass
class DataSettings:
    """The `data.*` keys: the `name` of a data set, and the arguments of `read_network` with paths."""

    name: str | None = None  # A named data set; or else the paths below.
    links: str | None = _path_field()
    ratings: str | None = _path_field()
    signs: str | None = _path_field()
    user_attributes: str | None = _path_field()  # A table of an id and any columns, such as a class.
    item_attributes: str | None = _path_field()
    link_features: Any = None  # Columns of the links that are known before their signs, such as [amount].
    link_columns: Any = None  # [source,target,_,time], or {source:giver,target:taker}.
    rating_columns: Any = None
    sign_columns: Any = None
    link_layout: str | None = None  # rows, matrix or lists; rows unless rows and columns have the same names.
    rating_layout: str | None = None
    sign_layout: str | None = None
    no_link: Any = None  # The value, or a list of values, that marks a row whose pair has no link.
    sign_values: Any = None  # Such as {0:-1,1:1}.
    event_values: Any = None  # Such as {purchase:like,return:dislike,view:ignore}.
    undirected: bool | None = None
    feedback: str | None = None  # graded, counts or likes; inferred from the header or the values by default.
    rating_scale: Any = None  # [min,max]. Rows with other values are dropped.
    drop_missing_ids: bool | None = None  # Drop rows without an id, which are otherwise rejected.
    drop_missing_times: bool | None = None  # By default up to 5% of the rows are dropped, and more rejected.
    max_gap: float | None = None  # The longest accepted gap at either end of the log, in days for dates.
    encoding: str | None = None  # Of text files, such as cp1252 or utf-16; UTF-8 by default.
    day_first: bool | None = None  # For dates such as 01/02/2020, if the column does not show the order.


@dataclass
class SplitSettings:
    """The `split.*` keys.

    Attributes:
        test: The held-out fraction. By default 0.2, and 0 for `task=growth`.
        protocol: "time", "edge", "pair", "natural" or "balanced". Chosen from the data by default.
        labels: The number of training signs, as a fraction (float) or a count (int). All by default.
    """

    test: float | None = None
    protocol: str | None = None
    labels: Any = None


def validate_data_settings(settings: DataSettings) -> None:
    """Raise `UserError` for a value that is invalid whatever the tables contain."""

    def require(name: str, is_valid: object, expected: str) -> None:
        if (value := getattr(settings, name)) is not None and not is_valid:
            raise UserError(f"{format_option(name)} is {value!r}. {expected}.")

    require("feedback", settings.feedback in ("graded", "counts", "likes"), "Use graded, counts or likes")
    for name in ("link_layout", "rating_layout", "sign_layout"):
        require(name, getattr(settings, name) in ("rows", "matrix", "lists"), "Use rows, matrix or lists")
    for name in ("undirected", "day_first", "drop_missing_ids", "drop_missing_times"):
        require(name, getattr(settings, name) in (True, False), "Give True or False")
    for name, example in _MAPPING_EXAMPLES.items():
        mapping, targets = getattr(settings, name), list(example.values())
        is_valid = isinstance(mapping, Mapping) and mapping and all(v in targets for v in mapping.values())
        require(name, is_valid, f"Map each value to one of {targets}, as in {format_option(name, example)}")
    scale = to_list(settings.rating_scale)
    is_range = len(scale) == 2 and all(isinstance(end, Real) for end in scale) and scale[0] < scale[1]
    require("rating_scale", is_range, "Give the minimum and the maximum rating, as in [1,5]")
    reserved = {*map(str, to_list(settings.link_features))} & {
        "source",
        "target",
        "sign",
        "time",
        "strength",
        "rating",
    }
    require(
        "link_features",
        not reserved,
        f"Rename the column '{min(reserved, default='')}', since its name is reserved",
    )
    try:
        "".encode(settings.encoding or "utf-8")
    except LookupError:
        require("encoding", False, "Use an encoding such as cp1252 or utf-16")


def to_list(value: Any) -> list[Any]:
    """Convert a setting that is None, one value or several values to a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def format_option(name: str, value: object = None) -> str:
    """Spell the key `data.<name>`, with any `value`, in the caller's syntax: Python or the command line."""
    key = format_setting(f"data.{name}")
    if value is None:
        return key
    if key == name:
        return f"{key}={value!r}"
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False).replace('"', "")
    return f"'{key}={text}'" if "{" in text or " " in text else f"{key}={text}"  # Quoted for the shell.
