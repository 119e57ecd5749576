"""The ids and pairs to delete from a fitted model, and the renumbering of the remaining codes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from srn_torch.data.deduplicate import encode_pairs
from srn_torch.data.network import Links, Network, Ratings
from srn_torch.data.sparse import CSR
from srn_torch.data.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Removal:
    """All inputs are codes from before the removal. Renumbering preserves order, so sorted rows stay sorted.

    kept_users, kept_items: a mask over the codes.
    links: [2, pairs] of (source, target). In an undirected network it contains both directions.
    ratings: [2, pairs] of (user, item). Every row of a listed pair is removed, whatever its time.
    """

    kept_users: np.ndarray
    kept_items: np.ndarray
    links: np.ndarray
    ratings: np.ndarray

    @classmethod
    def from_ids(
        cls, users: Vocabulary, items: Vocabulary, ids: Mapping[str, Sequence[Any]], undirected: bool
    ) -> Self:
        """`ids` has the id columns of "users", "items", "links" and "ratings". Unknown ids are logged."""
        vocabularies = {
            "users": [users],
            "items": [items],
            "links": [users, users],
            "ratings": [users, items],
        }
        codes = {name: _encode_rows(name, each, ids.get(name)) for name, each in vocabularies.items()}
        kept_users, kept_items = np.ones(len(users), bool), np.ones(len(items), bool)
        kept_users[codes["users"]] = kept_items[codes["items"]] = False
        links = np.hstack([codes["links"], codes["links"][::-1]]) if undirected else codes["links"]
        return cls(kept_users, kept_items, links, codes["ratings"])

    @property
    def is_empty(self) -> bool:
        return bool(
            self.kept_users.all() and self.kept_items.all() and not self.links.size + self.ratings.size
        )

    @cached_property
    def new_user_codes(self) -> np.ndarray:
        """The new int32 code for each old user code, or -1 if the user is removed."""
        return _renumber(self.kept_users)

    @cached_property
    def new_item_codes(self) -> np.ndarray:
        """The new int32 code for each old item code, or -1 if the item is removed."""
        return _renumber(self.kept_items)

    def keeps_links(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """A mask of the links that remain."""
        return self.kept_users[source] & self.kept_users[target] & ~contains_pairs(self.links, source, target)

    def keeps_ratings(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """A mask of the ratings that remain."""
        return self.kept_users[user] & self.kept_items[item] & ~contains_pairs(self.ratings, user, item)

    def filter_links(self, links: Links) -> Links:
        """The remaining `links`, in the new codes."""
        links, codes = links.take(self.keeps_links(links.source, links.target)), self.new_user_codes
        return replace(links, source=codes[links.source], target=codes[links.target])

    def filter_ratings(self, ratings: Ratings) -> Ratings:
        """The remaining `ratings`, in the new codes."""
        ratings = ratings.take(self.keeps_ratings(ratings.user, ratings.item))
        user, item = self.new_user_codes[ratings.user], self.new_item_codes[ratings.item]
        return replace(ratings, user=user, item=item)

    def find_orphans(self, links: Links | None, ratings: Ratings) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the users and the items that lose their last row. No user does if `links` are unknown."""
        kept_ratings = self.keeps_ratings(ratings.user, ratings.item)
        orphaned_items = _find_orphans(len(self.kept_items), (ratings.item, kept_ratings))
        if links is None:
            return np.zeros_like(self.kept_users), orphaned_items
        kept_links = self.keeps_links(links.source, links.target)
        columns = (links.source, kept_links), (links.target, kept_links), (ratings.user, kept_ratings)
        return _find_orphans(len(self.kept_users), *columns), orphaned_items

    def log_missing_rows(self, links: Links | None, rated: CSR) -> None:
        """Warn of the pairs that are not among the stored `links` and `rated` pairs."""
        exists = {"ratings": rated.contains(*self.ratings)}
        if links is not None and self.links.size:
            links = links.take(contains_pairs(self.links, links.source, links.target))
            exists["links"] = contains_pairs(np.stack([links.source, links.target]), *self.links)
        for name, mask in exists.items():
            if not mask.all():
                logger.warning("Some of the %s to remove are not in the model, and were ignored.", name)


def filter_vocabulary(vocabulary: Vocabulary, kept: np.ndarray) -> Vocabulary:
    """The ids where the mask `kept` is true, in their order."""
    return vocabulary if kept.all() else Vocabulary(vocabulary.ids[kept])


def drop_users_without_rows(network: Network) -> Network:
    """`network` without the users that occur in no link or rating."""
    links, ratings, no_pairs = network.coded_links, network.coded_ratings, np.empty((2, 0), np.int32)
    has_row = (
        np.bincount(np.concatenate([links.source, links.target, ratings.user]), minlength=len(network.users))
        > 0
    )
    removal = Removal(has_row, np.ones(len(network.items), bool), no_pairs, no_pairs)
    links, ratings = removal.filter_links(links), removal.filter_ratings(ratings)
    return replace(
        network, users=filter_vocabulary(network.users, has_row), coded_links=links, coded_ratings=ratings
    )


def _encode_rows(name: str, vocabularies: list[Vocabulary], columns: Sequence[Any] | None) -> np.ndarray:
    """The codes of the id `columns` as [columns, rows], without the rows that have an unknown id."""
    if columns is None or not len(columns[0]):
        return np.empty((len(vocabularies), 0), np.int32)
    codes = np.stack([vocabulary.encode(ids) for vocabulary, ids in zip(vocabularies, columns, strict=True)])
    exists = (codes >= 0).all(axis=0)
    if not exists.all():
        logger.warning(
            "%s of the %s %s to remove have an id that the model does not have, and were ignored.",
            *(f"{np.count_nonzero(~exists):,}", f"{len(exists):,}", name),
        )
    return codes[:, exists]


def _find_orphans(code_count: int, *columns: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    is_orphan = np.zeros(code_count, bool)
    for codes, kept in columns:
        is_orphan[codes[~kept]] = True
    for codes, kept in columns:
        is_orphan[codes[kept]] = False
    return is_orphan


def _renumber(kept: np.ndarray) -> np.ndarray:
    return np.where(kept, kept.cumsum() - 1, -1).astype(np.int32)


def contains_pairs(pairs: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A mask of the (`first`, `second`) pairs that occur in `pairs` [2, pairs]."""
    mask = np.isin(first, pairs[0])  # Leaves few rows to encode.
    mask[mask] = np.isin(
        encode_pairs(first[mask], second[mask], 1 << 31), encode_pairs(pairs[0], pairs[1], 1 << 31)
    )
    return mask
