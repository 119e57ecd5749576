"""Adding rows to a fitted BRI model and removing them, without training."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from srn_torch.data.attributes import AttributeTable
from srn_torch.data.deduplicate import encode_pairs
from srn_torch.data.history import find_ended_links
from srn_torch.data.io.formats.sources import Source
from srn_torch.data.io.read import Update
from srn_torch.data.io.time_range import validate_time_range
from srn_torch.data.network import Network, Ratings
from srn_torch.data.queries import parse_ids
from srn_torch.data.removal import Removal, filter_vocabulary
from srn_torch.data.sparse import CSR
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.errors import UserError, format_setting
from srn_torch.models import weights
from srn_torch.models.counts import merge_counts
from srn_torch.models.state import ModelState, find_ids_with_rows


class UpdatableModel(ModelState):
    """The transactions of a `BRIModel`."""

    WRITERS = ("update", "apply_batch", "update_from", "remove")

    def update(
        self,
        links: Source | None = None,
        ratings: Source | None = None,
        *,
        user_attributes: Source | None = None,
        item_attributes: Source | None = None,
        counts: str | None = None,
        max_gap: float | None = None,
        **options: Any,
    ) -> Self:
        """Add rows and their new ids without training. Rows that the model already has change nothing.

        Args:
            links: A path or a DataFrame, in the format of the links that the model was fitted on. A row that
                `no_link` marks removes its link.
            ratings: Likewise for ratings.
            user_attributes: Rows of new or changed users, with some or all of the fit's columns.
            item_attributes: Likewise for items.
            counts: For a model of counts, "add" if the values are increments and "replace" if they are
                totals. By default dated counts are added, and undated ones must equal the stored ones.
            max_gap: The longest accepted gap between the stored times and the new ones, in days for dates.
                By default it depends on the length of the log, and is 31 to 180 days for a dense one.
            **options: Options of `read_network` that differ from the fit's, such as `no_link`.

        Returns:
            This model.

        Raises:
            UserError: The rows do not match the fit's schema or time range. The model is unchanged.
        """
        attributes = {"user_attributes": user_attributes, "item_attributes": item_attributes}
        batch = self.read_batch(links=links, ratings=ratings, **attributes, **options)
        return self.apply_batch(batch, counts=counts, max_gap=max_gap)

    def read_batch(self, **sources_and_options: Any) -> Update:
        """Read the tables of an update, which are named as in `read_network`."""
        return self.input_format.read(self.users, self.items, **sources_and_options)

    def apply_batch(self, batch: Update, *, counts: str | None = None, max_gap: float | None = None) -> Self:
        """As `update`, for the result of `read_batch`."""
        with self._begin_transaction() as draft:
            links = draft._get_links()
            validate_time_range([links, draft._get_ratings()], batch.network, max_gap)
            if len(batch.removed_links):
                ended = find_ended_links(links, batch.removed_links, draft.users)
                ids = {"links": [ended["source"], ended["target"]]}
                draft._apply_removal(
                    Removal.from_ids(draft.users, draft.items, ids, batch.network.undirected)
                )
            draft._apply_update(batch.network, counts)
        return self

    def update_from(self, network: Network) -> Self:
        """Add the links and ratings of `network`, without checking their time range."""
        with self._begin_transaction() as draft:
            draft._apply_update(replace(network, user_attributes=None, item_attributes=None), None)
        return self

    def remove(self, users: Any = None, items: Any = None, links: Any = None, ratings: Any = None) -> Self:
        """Delete ids or rows without training. Those that the model does not have are logged and ignored.

        Args:
            users: One id, a list of ids, or a DataFrame with a `user` column. Their links, ratings, factors
                and attributes are deleted too.
            items: Likewise for items.
            links: (source, target) pairs, as a path, a DataFrame or a list of tuples. Every row of each pair
                is deleted, in both directions if the network is undirected.
            ratings: Likewise for (user, item) pairs.

        Returns:
            This model.

        Raises:
            UserError: An argument is malformed, or nothing would remain. The model is unchanged.
        """
        ids = {
            "users": [parse_ids([] if users is None else users, "user")],
            "items": [parse_ids([] if items is None else items, "item")],
            "links": self.input_format.read_pairs(links, "links"),
            "ratings": self.input_format.read_pairs(ratings, "ratings"),
        }
        with self._begin_transaction() as draft:
            removal = Removal.from_ids(draft.users, draft.items, ids, draft.input_format.is_undirected)
            removal.log_missing_rows(draft._get_links(), draft.rated)
            draft._apply_removal(removal)
        return self

    # The hooks of subclasses. Those that change state run on a draft: they may write to its modules and
    # tensors, but share all other objects with concurrent readers, and so must replace those.

    def _add_rows(self, rows: Network) -> None:
        """Add `rows`, or raise `UserError` to reject the update.

        The vocabularies, `known_users`, `known_items` and `module` already include the new ids. `rows` are in
        the model's codes and not deduplicated, and may repeat stored rows. The counts of a pair sum to its
        new total.
        """
        ratings, width = rows.coded_ratings, max(len(rows.items), 1)
        user, item = np.divmod(np.unique(encode_pairs(ratings.user, ratings.item, width)), width)
        self.rated = self.rated.upsert(CSR.from_coo(user, item, None, len(rows.users)))

    def _unlearn_rows(self, removal: Removal) -> None:
        """Undo the effect of the rows in `removal` on the remaining factors. Nothing is removed yet."""

    def _remove_rows(self, removal: Removal) -> None:
        """Delete rows and renumber codes in the subclass's state. This class's attributes are done."""
        raise NotImplementedError

    def _apply_update(self, network: Network, counts: str | None) -> None:
        rows = self._merge_counts(self._recode_rows(network), counts)
        rows = replace(
            rows,
            users=_extend_vocabulary(rows.users, rows.user_attributes),
            items=_extend_vocabulary(rows.items, rows.item_attributes),
        )
        self.users, self.items = rows.users, rows.items
        known_users, known_items = find_ids_with_rows(rows)
        known_users[: len(self.known_users)] |= self.known_users
        known_items[: len(self.known_items)] |= self.known_items
        self.known_users, self.known_items = known_users, known_items
        if self.module is not None:
            weights.pad_weights(self.module, len(self.users), len(self.items))
        self.user_attributes = _update_attributes(self.user_attributes, rows.user_attributes, self.users)
        self.item_attributes = _update_attributes(self.item_attributes, rows.item_attributes, self.items)
        self._add_rows(rows)

    def _recode_rows(self, network: Network) -> Network:
        """The same rows in this model's vocabularies, extended by the new ids."""
        if network.users is self.users and network.items is self.items:
            return network
        (users, user), (items, item) = self.users.extend(network.users), self.items.extend(network.items)
        links, ratings = network.coded_links, network.coded_ratings
        links = replace(links, source=user[links.source], target=user[links.target])
        ratings = replace(ratings, user=user[ratings.user], item=item[ratings.item])
        return replace(network, users=users, items=items, coded_links=links, coded_ratings=ratings)

    def _merge_counts(self, rows: Network, mode: str | None) -> Network:
        """Add the stored counts of each pair in `rows` to them."""
        is_count_model = self.input_format.schema.feedback == "counts"
        if mode not in (None, "add", "replace"):
            raise UserError(f"{format_setting('counts')} is {mode!r}. Use 'add' or 'replace'.")
        if mode is not None and not is_count_model:
            raise UserError(f"{format_setting('counts')} is for a model of counts. Leave it out.")
        if not is_count_model or not len(rows.coded_ratings):
            return rows
        if (stored := self.count_events or self._get_ratings()) is None:
            return rows
        merged, self.count_events = merge_counts(stored, rows, mode)
        return replace(rows, coded_ratings=merged)

    def _apply_removal(self, removal: Removal) -> None:
        if removal.is_empty:
            return
        self._unlearn_rows(removal)
        self._clear_caches()
        user, item = self.rated.row_indices, self.rated.indices
        ratings = Ratings(user, item, np.ones(len(user)))
        orphaned_users, orphaned_items = removal.find_orphans(self._get_links(), ratings)
        self.known_users = (self.known_users & ~orphaned_users)[removal.kept_users]
        self.known_items = (self.known_items & ~orphaned_items)[removal.kept_items]
        if not self.known_users.any() or (len(self.items) and not removal.kept_items.any()):
            raise UserError("This removal would leave the model without data. Delete the model instead.")
        self.users = filter_vocabulary(self.users, removal.kept_users)
        self.items = filter_vocabulary(self.items, removal.kept_items)
        ratings = removal.filter_ratings(ratings)
        self.rated = CSR.from_coo(ratings.user, ratings.item, None, len(self.users))
        self.user_attributes = self.user_attributes.filter_rows(removal.kept_users)
        self.item_attributes = self.item_attributes.filter_rows(removal.kept_items)
        if self.count_events is not None:
            self.count_events = removal.filter_ratings(self.count_events)
        if self.module is not None:
            weights.zero_weights(self.module, orphaned_users, orphaned_items)
            weights.filter_weights(self.module, removal.kept_users, removal.kept_items)
        self._remove_rows(removal)
        self._clear_caches()


def _extend_vocabulary(vocabulary: Vocabulary, attributes: pd.DataFrame | None) -> Vocabulary:
    return vocabulary if attributes is None else vocabulary.extend(Vocabulary(attributes.index))[0]


def _update_attributes(table: AttributeTable, frame: pd.DataFrame | None, ids: Vocabulary) -> AttributeTable:
    return table.with_rows(
        frame, np.empty(0, np.int32) if frame is None else ids.encode(frame.index), len(ids)
    )
