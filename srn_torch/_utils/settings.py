"""Checks that the settings classes share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np

from srn_torch.errors import UserError, format_setting


class Range(NamedTuple):
    contains: Callable[[float], bool]
    description: str


FRACTION = Range(lambda value: 0 <= value <= 1, "from 0 to 1")
OPEN_FRACTION = Range(lambda value: 0 < value < 1, "between 0 and 1")
POSITIVE = Range(lambda value: 0 < value < math.inf, "above 0")
NON_NEGATIVE = Range(lambda value: 0 <= value < math.inf, "of 0 or more")


def check_ranges(settings: object, ranges: Mapping[Range, tuple[str, ...]]) -> None:
    """Refuse a field that is outside its range. None is a value that the fit chooses."""
    for allowed, keys in ranges.items():
        for key in keys:
            if (value := getattr(settings, key)) is not None and not allowed.contains(value):
                raise UserError(
                    f"{format_setting(f'model.{key}')} is {value}. Give a number {allowed.description}."
                )


def build_settings[Settings](
    schema: Callable[..., Settings], name: str, keywords: Mapping[str, Any]
) -> Settings:
    """The dataclass `schema` from a user's keywords. None stands for the default."""
    types: dict[str, Any] = {each.name: each.type for each in fields(schema) if each.name != "name"}  # type: ignore[arg-type]
    given = {key: plain(value) for key, value in keywords.items() if value is not None or key not in types}
    for key, value in given.items():
        if key not in types:
            raise UserError(f"Unknown setting '{key}' for this task. The choices are: {', '.join(types)}.")
        members = get_args(types[key]) if isinstance(types[key], UnionType) else (types[key],)
        expected = tuple(get_origin(member) or member for member in members if member is not NoneType)
        if not isinstance(value, expected) and not (isinstance(value, int) and float in expected):
            names = " or ".join(member.__name__ for member in expected)
            raise UserError(f"{key} is {value!r}, and must be {names}.")
    return schema(name=name, **given)


def plain(value: Any) -> Any:
    """A Python number in place of NumPy's."""
    return value.item() if isinstance(value, np.generic) else value
