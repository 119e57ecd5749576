"""A network as one ordered sequence of actions."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from srn_torch.checkpoint.schema import State, read_value
from srn_torch.data.network import Links, Network, Ratings, TimeUnit
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.errors import UserError
from srn_torch.growth.likelihood.attributes import NO_ATTRIBUTES, Attributes
from srn_torch.growth.likelihood.categories import decode_categories

LINK = -1  # The `level` of an action that is a link.


def _create_empty_categories() -> np.ndarray:
    return np.empty((0, 0), np.int32)


@dataclass(frozen=True, eq=False, repr=False)
class ActionLog:
    """Actions in time order, without self-links, and deduplicated unless `keep_repeats`.

    Users and items are coded in order of appearance, an actor before its target. The first `start` actions
    are the initial state: they contribute to all counts and are not scored.
    """

    actor: np.ndarray  # int32 user codes
    target: np.ndarray  # int32: the linked user, or the rated item
    level: np.ndarray  # int32: LINK, or the rating's index in `levels`
    time: np.ndarray  # float64; -inf for undated links
    levels: np.ndarray  # float64 rating values, ascending; one level for likes
    users: Vocabulary
    items: Vocabulary
    start: int = 0
    undirected: bool = False  # A link adds both arcs.
    time_unit: TimeUnit = "steps"
    seed: int = 0  # Breaks ties in time.
    keep_distrust: bool = False  # Whether negative links are included.
    attributes: Attributes = NO_ATTRIBUTES
    user_categories: np.ndarray = field(
        default_factory=_create_empty_categories
    )  # int32 [users, attributes]; `OTHER` is -1.
    item_categories: np.ndarray = field(default_factory=_create_empty_categories)
    sign: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))  # 1 or -1; 0 if there is none.
    keep_repeats: bool = False  # Whether a pair of users may link again.

    def __post_init__(self) -> None:
        if len(self.sign) != len(self):
            object.__setattr__(
                self, "sign", np.pad(self.sign[: len(self)], (0, max(len(self) - len(self.sign), 0)))
            )
        for name, ids in (("user_categories", self.users), ("item_categories", self.items)):
            if not getattr(self, name).shape[1]:  # Kernels index it by any code.
                object.__setattr__(self, name, np.empty((len(ids), 0), np.int32))

    @classmethod
    def create_empty(
        cls, levels: np.ndarray, undirected: bool, time_unit: TimeUnit, attributes: Attributes
    ) -> Self:
        """Return a log without actions."""
        codes, no_ids = np.empty(0, np.int32), Vocabulary(np.empty(0, np.int64))
        log = cls(codes, codes, codes, np.empty(0), levels, no_ids, no_ids, 0, undirected, time_unit)
        users, items = (np.empty((0, len(side)), np.int32) for side in (attributes.users, attributes.items))
        return replace(log, attributes=attributes, user_categories=users, item_categories=items)

    def __len__(self) -> int:
        return len(self.actor)

    @property
    def is_link(self) -> np.ndarray:
        return self.level == LINK

    @cached_property
    def is_repeat(self) -> np.ndarray:
        """Whether each action is a link between a pair that was already linked."""
        if not self.keep_repeats:
            return np.zeros(len(self), bool)
        ends = np.array([self.actor, self.target], np.int64)
        source, target = np.sort(ends, axis=0) if self.undirected else ends
        return self.is_link & pd.Index(np.where(self.is_link, source << 32 | target, -1)).duplicated()

    @property
    def confounded(self) -> bool:
        """Whether links are undated, so that social influence is confounded with selection."""
        return bool(len(self) and np.isneginf(self.time[0]))

    @property
    def tied_fraction(self) -> float:
        """The fraction of scored actions whose time equals that of another scored action."""
        sizes = self._count_ties()
        return float(sizes[sizes > 1].sum() / max(sizes.sum(), 1))

    @property
    def mean_tie_count(self) -> float:
        """The mean number of other scored actions with the same time as a scored action."""
        sizes = self._count_ties()
        return float(sizes @ (sizes - 1) / max(sizes.sum(), 1))

    def _count_ties(self) -> np.ndarray:
        return np.diff(np.flatnonzero(np.diff(self.time[self.start :], prepend=np.nan, append=np.nan) != 0))

    def count_users_before(self) -> np.ndarray:
        """Return the number of users before each action and after the last, [actions + 1]."""
        return _count_seen(np.maximum(self.actor, np.where(self.is_link, self.target, -1)))

    def count_items_before(self) -> np.ndarray:
        """Return the number of items before each action and after the last, [actions + 1]."""
        return _count_seen(np.where(self.is_link, -1, self.target))

    def get_arcs(self, repeats: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each arc's source, target and action index, in order. An undirected link has two arcs."""
        action = np.flatnonzero(self.is_link if repeats else self.is_link & ~self.is_repeat).astype(np.int32)
        source, target = self.actor[action], self.target[action]
        if self.undirected:
            return np.c_[source, target].ravel(), np.c_[target, source].ravel(), action.repeat(2)
        return source, target, action

    def get_ratings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each rating's user, item and action index, in order."""
        action = np.flatnonzero(~self.is_link)
        return self.actor[action], self.target[action], action.astype(np.int32)

    def head(self, actions: int) -> Self:
        """Return the log of the first `actions` actions."""
        users, items = self.count_users_before()[actions], self.count_items_before()[actions]
        return replace(
            self,
            actor=self.actor[:actions],
            target=self.target[:actions],
            level=self.level[:actions],
            time=self.time[:actions],
            users=Vocabulary(self.users.ids[:users]),
            items=Vocabulary(self.items.ids[:items]),
            start=min(self.start, actions),
            user_categories=self.user_categories[:users],
            item_categories=self.item_categories[:items],
        )

    def drop_attributes(self) -> Self:
        return replace(
            self,
            attributes=NO_ATTRIBUTES,
            user_categories=_create_empty_categories(),
            item_categories=_create_empty_categories(),
        )

    def drop_repeats(self) -> Self:
        """Return the log with only the first link of each pair."""
        if not self.keep_repeats:
            return self
        is_kept = ~self.is_repeat
        columns = {
            name: getattr(self, name)[is_kept] for name in ("actor", "target", "level", "time", "sign")
        }
        return replace(self, **columns, start=int(is_kept[: self.start].sum()), keep_repeats=False)

    def flip_links(self) -> Self:
        """Return the log with the actor and the target of every link swapped."""
        actor = np.where(self.is_link, self.target, self.actor)
        return replace(self, actor=actor, target=np.where(self.is_link, self.actor, self.target))

    def split(self, test: float) -> tuple[Self, Self]:
        """Return the log without the last fraction `test` of its scored actions, and one scoring those."""
        scored_count = len(self) - self.start
        test_count = round(test * scored_count) if 0 <= test < 1 else scored_count
        if test_count >= scored_count:
            raise UserError(
                f"split.test={test} leaves none of {scored_count:,} actions for training. "
                "Give a fraction from 0 to below 1, such as 0.2."
            )
        return self.head(len(self) - test_count), replace(self, start=len(self) - test_count)

    def to_frame(self, start: int = 0) -> pd.DataFrame:
        """Return the actions from `start` on, with ids. Columns: time, kind, actor, target, rating."""
        is_link, target = self.is_link[start:], self.target[start:]
        ids = self.users.ids.append(self.items.ids)
        return pd.DataFrame(
            {
                "time": np.where(np.isneginf(self.time[start:]), np.nan, self.time[start:]),
                "kind": pd.Categorical.from_codes(is_link.astype(np.int8), ["rating", "link"]),
                "actor": self.users.decode(self.actor[start:]),
                "target": ids.take(np.where(is_link, target, target + len(self.users))),
                "rating": np.where(is_link, np.nan, self.levels[self.level[start:]]),
            }
        )

    def to_network(self, start: int = 0) -> Network:
        """Return the actions from `start` on as a network of only the users and items in them."""
        actor, target, time = self.actor[start:], self.target[start:], self.time[start:]
        is_link = self.is_link[start:]
        time = np.where(np.isneginf(time), np.nan, time)
        users, user_categories, user_code = _filter_vocabulary(
            self.users, self.user_categories, np.concatenate([actor, target[is_link]])
        )
        items, item_categories, item_code = _filter_vocabulary(
            self.items, self.item_categories, target[~is_link]
        )

        arcs = np.array(self.get_arcs(repeats=True))
        source, destination, action = arcs[:, arcs[2] >= start]
        link_time = None if np.isnan(time[is_link]).all() else time[action - start]
        links = Links(user_code[source], user_code[destination], self.sign[action], link_time, self.time_unit)
        values = self.levels[self.level[start:][~is_link]]
        ratings = Ratings(
            user_code[actor[~is_link]], item_code[target[~is_link]], values, time[~is_link], self.time_unit
        )
        return Network(
            users,
            items,
            links,
            ratings,
            "likes" if len(self.levels) == 1 else "graded",
            self.undirected,
            user_attributes=decode_categories(self.attributes.users, user_categories, users.ids),
            item_attributes=decode_categories(self.attributes.items, item_categories, items.ids),
        )


@dataclass(frozen=True)
class FitScope:
    """Identifies the actions that a model was fitted to, and their order, without ids or times."""

    seed: int
    start: int
    actions: int
    checksum: int  # Of the times, which do not depend on the seed.

    @classmethod
    def from_log(cls, log: ActionLog) -> Self:
        return cls(int(log.seed), int(log.start), len(log), _compute_checksum(log.time))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(*(read_value(state, key, int) for key in ("seed", "start", "actions", "checksum")))

    def to_state(self) -> State:
        return {"seed": self.seed, "start": self.start, "actions": self.actions, "checksum": self.checksum}

    def is_prefix_of(self, times: np.ndarray) -> bool:
        """Return whether a log with `times` equals or extends the fitted log."""
        return len(times) >= self.actions and _compute_checksum(times[: self.actions]) == self.checksum


def _compute_checksum(times: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(times, "<f8").data)


def _count_seen(max_code: np.ndarray) -> np.ndarray:
    seen = np.zeros(len(max_code) + 1, np.int32)
    seen[1:] = np.maximum.accumulate(max_code) + 1
    return seen


def _filter_vocabulary(
    vocabulary: Vocabulary, categories: np.ndarray, codes: np.ndarray
) -> tuple[Vocabulary, np.ndarray, np.ndarray]:
    """Return the ids in `codes`, their categories, and the map from old codes to new codes."""
    used = np.zeros(len(vocabulary), bool)
    used[codes] = True
    return Vocabulary(vocabulary.ids[used]), categories[used], np.cumsum(used, dtype=np.int32) - 1
