"""Conventional column names, and their normalisation."""

import re
from collections.abc import Sequence
from functools import lru_cache

GRADE_NAMES = "rating ratings stars star rate grade userrating bookrating overall"
COUNT_NAMES = "count counts plays playcount listens listencount clicks views visits purchases quantity"
EVENT_NAMES = "event eventtype eventname action actiontype activity reaction feedback interaction "
EVENT_NAMES += "interactiontype behavior behaviortype behaviour behaviourtype"
_USER_NAMES = "user uid username member customer reviewer rater person account author listener node"
# The normalised names of each role. Names before a "|" take precedence over those after it.
_ROLE_NAMES = {
    "source": "source | src from fromnode fromuser sourcenode sourceuser trustor truster follower sender "
    f"voter ego user1 usera node1 id1 | {_USER_NAMES}",
    "target": "target | dst dest destination tgt to tonode touser targetnode targetuser trustee followee "
    "followed following friend contact receiver recipient ratee votee alter user2 userb node2 id2",
    "sign": "sign | polarity vote | label weight trust trustvalue value rating score",
    "user": f"user | {_USER_NAMES}",
    "item": "item | iid movie film product artist song track book photo business article game asin isbn",
    "rating": f"rating | {GRADE_NAMES} score | weight value {COUNT_NAMES} like liked",
    "time": "time timestamp datetime | date ts createdat created epoch unixtime unixreviewtime when period "
    "step wave onset | day",
}
_KNOWN_NAMES = {"id", *" ".join(_ROLE_NAMES.values()).split()}


def strip_type_suffix(name: str) -> str:
    """Remove the type that RecBole appends to a column name, as in user_id:token."""
    return re.sub(r":(token|float)(_seq)?\s*$", "", name)


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Remove case, punctuation, a trailing remark in brackets and a trailing "id"."""
    name = re.sub(r"(?<=\w)\s*[(\[].*[)\]]\s*$", "", strip_type_suffix(name[:200]).casefold())
    name = re.sub(r"[\W_]+", "", name)
    return name if name in ("id", "uid", "iid") else name.removesuffix("id")


def split_words(name: str) -> list[str]:
    """Split `name` into lower-case words at punctuation, digits and camel case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_known_name(name: str) -> bool:
    return normalize_name(name) in _KNOWN_NAMES


def is_id_name(name: str) -> bool:
    return split_words(name)[-1:] == ["id"]


def is_row_number(name: str) -> bool:
    return normalize_name(name) in ("", "unnamed0", "index", "indexlevel0")


def match_role(role: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the `names` that are conventional for `role`, at the highest precedence."""
    normalized = [normalize_name(name) for name in names]
    for tier in _ROLE_NAMES[role].split("|"):
        if indices := [index for index, name in enumerate(normalized) if name in tier.split()]:
            return indices
    return []
