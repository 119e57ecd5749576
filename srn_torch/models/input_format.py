"""The format of the tables that a model was fitted on. An update is read in the same format."""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from srn_torch.data.io.attributes import read_attributes
from srn_torch.data.io.formats.sources import Source
from srn_torch.data.io.read import Update, read_update
from srn_torch.data.io.table import EmptyTableError
from srn_torch.data.network import FittedSchema, Links, Network, Ratings
from srn_torch.data.queries import parse_pair_table, read_pairs
from srn_torch.data.removal import drop_users_without_rows
from srn_torch.data.settings import DataSettings, format_option, validate_data_settings
from srn_torch.data.vocabulary import Vocabulary
from srn_torch.errors import UserError


@dataclass(frozen=True)
class InputFormat:
    """A batch is too small for inference: its signs may all be positive, and its dates ambiguous."""

    settings: DataSettings
    schema: FittedSchema

    @classmethod
    def from_network(cls, network: Network) -> Self:
        schema = FittedSchema.from_network(network)
        return cls(replace(network.read_settings, undirected=network.undirected), schema)

    @property
    def is_undirected(self) -> bool:
        return bool(self.settings.undirected)

    def read(
        self,
        users: Vocabulary,
        items: Vocabulary,
        links: Source | None = None,
        ratings: Source | None = None,
        signs: Source | None = None,
        user_attributes: Source | None = None,
        item_attributes: Source | None = None,
        **overrides: Any,
    ) -> Update:
        """Read a batch for a model of `users` and `items`. `overrides` replace the fit's `DataSettings`.

        The attribute frames of the result have only the given rows, and are indexed by id.
        """
        settings = self._override_settings(overrides)
        sources = {"user": (user_attributes, users), "item": (item_attributes, items)}
        attributes: dict[str, Any] = {
            "user_attributes": None,
            "item_attributes": None,
        }  # Not those of a graph.
        for entity, (source, vocabulary) in sources.items():
            with suppress(EmptyTableError):
                if source is not None:
                    frame = read_attributes(source, vocabulary, entity, settings, is_update=True)
                    attributes[f"{entity}_attributes"] = frame
        has_attributes = user_attributes is not None or item_attributes is not None
        if has_attributes and links is None and ratings is None and signs is None:
            feedback = self.schema.feedback or "graded"
            empty = Network(
                Vocabulary([]), Vocabulary([]), Links.empty(), Ratings.empty(), feedback, self.is_undirected
            )
            update = Update(empty, empty.links)
        else:
            update = read_update(links, ratings, signs, settings, self.schema, users, items)
        # A `no_link` row must not add its ids, which may be those of a removed user.
        network = drop_users_without_rows(update.network) if len(update.removed_links) else update.network
        return update._replace(network=replace(network, **attributes))

    def read_pairs(self, pairs: Any, table: str) -> tuple[Any, Any]:
        """The two id columns of `pairs` of the `table` "links" or "ratings", which may be a path or None."""
        if pairs is None:
            return (), ()
        if isinstance(pairs, str | os.PathLike):
            pairs = read_pairs(pairs, table, DataSettings(encoding=self.settings.encoding))
        return parse_pair_table(pairs, ("source", "target") if table == "links" else ("user", "item"))[1:]

    def to_state(self) -> dict[str, Any]:
        settings = asdict(self.settings)
        del settings["max_gap"]  # It applies to the fit's own tables, and to no update.
        return {"settings": settings, "schema": self.schema.to_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        settings = DataSettings(**state["settings"])
        validate_data_settings(settings)
        return cls(settings, FittedSchema.from_state(state["schema"]))

    def _override_settings(self, overrides: dict[str, Any]) -> DataSettings:
        overrides = {key: value for key, value in overrides.items() if value is not None}
        fitted = {"name": None, "undirected": self.is_undirected, "feedback": self.schema.feedback}
        for key, value in overrides.items():
            if key not in vars(self.settings):
                raise UserError(f"Unknown argument '{key}'. An update takes the options of read_network.")
            if key in fitted and value != fitted[key]:
                raise UserError(f"{format_option(key)} is determined by the fit. Leave it out.")
        return replace(self.settings, **overrides)
