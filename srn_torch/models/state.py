"""The state of a fitted BRI model: its construction from a network, and its checkpoint."""

import os
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch

from srn_torch._utils.settings import build_settings
from srn_torch.checkpoint.io import write_checkpoint
from srn_torch.checkpoint.schema import State, read_array, read_value, require_state, to_tensor
from srn_torch.data.attributes import AttributeTable
from srn_torch.data.history import deserialize_ratings, serialize_ratings
from srn_torch.data.network import Links, Network, Ratings
from srn_torch.data.sparse import CSR
from srn_torch.data.targets import RatingScale
from srn_torch.data.vocabulary import UNKNOWN, Vocabulary
from srn_torch.errors import UserError
from srn_torch.models import weights
from srn_torch.models.input_format import InputFormat
from srn_torch.models.transaction import TransactionalModule
from srn_torch.nn.bri import BRI
from srn_torch.training.build import load_module
from srn_torch.training.settings import BRISettings


class ModelState(TransactionalModule):
    """The ids, factors and stored rows that every `BRIModel` has."""

    task: ClassVar[str]
    model_type: ClassVar[str]  # The key in `registry.MODEL_CLASSES`. The default is `task`.
    settings_class: ClassVar[type[BRISettings]]
    uses_attributes: ClassVar[bool] = False  # Whether `from_network` stores the attribute tables.

    def __init__(
        self,
        *,
        settings: BRISettings,
        users: Vocabulary,
        items: Vocabulary,
        known_users: np.ndarray,
        known_items: np.ndarray,
        rated: CSR,
        module: BRI | None,
        scale: RatingScale | None,
        summary: dict[str, float],
        input_format: InputFormat,
        count_events: Ratings | None = None,
        user_attributes: AttributeTable | None = None,
        item_attributes: AttributeTable | None = None,
        batch_log: list[dict[str, float]] | None = None,
    ) -> None:
        super().__init__()
        self.settings, self.summary, self.input_format = settings, summary, input_format
        self.users, self.items = users, items
        self.known_users, self.known_items, self.rated = known_users, known_items, rated
        self.module, self.scale = module, scale
        self.count_events = count_events  # The rows of dated counts before summation, to detect resent ones.
        self.user_attributes = user_attributes or AttributeTable()
        self.item_attributes = item_attributes or AttributeTable()
        self.batch_log = batch_log or []  # The records of `evaluation.monitoring`, from `task=update`.
        self.eval()

    @classmethod
    def from_network(
        cls,
        network: Network,
        module: BRI | None,
        settings: BRISettings,
        *,
        summary: dict[str, float] | None = None,
        **subclass_arguments: Any,
    ) -> Self:
        """Build the model around a `module` that was trained on `network`."""
        ratings = network.coded_ratings
        is_graded = len(ratings) and network.feedback == "graded" and cls.task != "ranking"
        known_users, known_items = find_ids_with_rows(network)
        for name in ("user_attributes", "item_attributes"):
            if cls.uses_attributes and name not in subclass_arguments:
                subclass_arguments[name] = AttributeTable.from_frame(getattr(network, name))
        rated, events = (
            CSR.from_coo(ratings.user, ratings.item, None, len(network.users)),
            network.count_events,
        )
        return cls(
            settings=settings,
            users=network.users,
            items=network.items,
            known_users=known_users,
            known_items=known_items,
            rated=rated,
            module=module,
            scale=RatingScale.from_values(ratings.value, settings.scaling) if is_graded else None,
            summary=summary or {},
            input_format=InputFormat.from_network(network),
            count_events=events
            and events.take(rated.contains(events.user, events.item)),  # Not held-out pairs.
            **subclass_arguments,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint atomically. `srn.load` reads it.

        Args:
            path: The file to create or replace.

        Raises:
            OSError: The file cannot be written. An existing file is unchanged.
        """
        write_checkpoint(path, "bri", self.to_state())

    def to_state(self) -> State:
        """Return the checkpoint state. The settings are saved under their public keys."""
        return {
            "model_type": getattr(self, "model_type", self.task),
            "settings": {each.name: getattr(self.settings, each.name) for each in fields(self.settings)},
            "summary": {key: float(value) for key, value in self.summary.items()},
            "input_format": self.input_format.to_state(),
            "users": self.users.to_state(),
            "items": self.items.to_state(),
            "known_users": to_tensor(self.known_users),
            "known_items": to_tensor(self.known_items),
            "rated": self.rated.to_state(),
            "scale": None if self.scale is None else self.scale.to_state(),
            "module": None if self.module is None else self.module.to_state(),
            "count_events": None if self.count_events is None else serialize_ratings(self.count_events),
            "user_attributes": self.user_attributes.to_state(),
            "item_attributes": self.item_attributes.to_state(),
            "batch_log": self.batch_log,
        }

    @classmethod
    def from_state(cls, state: State, module: BRI | None = None, **subclass_arguments: Any) -> Self:
        """Validate and load what `to_state` returned. A custom `module` receives the saved weights."""
        users, items = Vocabulary.from_state(state["users"]), Vocabulary.from_state(state["items"])
        if state["module"] is not None:
            require_state(
                all(map(torch.is_tensor, state["module"]["weights"].values())), "a weight is missing"
            )
            module = load_module(state["module"], module)
            weights.validate_weights(module, len(users), len(items))
        elif module is not None:
            raise UserError("This checkpoint holds no factors to load into a module. Leave out model=.")
        count_events = state["count_events"]
        return cls(
            settings=_load_settings(cls.settings_class, state["settings"]),
            users=users,
            items=items,
            known_users=read_array(state, "known_users", bool, (len(users),)),
            known_items=read_array(state, "known_items", bool, (len(items),)),
            rated=CSR.from_state(state["rated"], (len(users), len(items)), "rated"),
            module=module,
            scale=None if state["scale"] is None else RatingScale.from_state(state["scale"]),
            summary=_load_metrics(read_value(state, "summary", dict)),
            input_format=InputFormat.from_state(state["input_format"]),
            count_events=count_events and deserialize_ratings(count_events, len(users), len(items)),
            user_attributes=AttributeTable.from_state(read_value(state, "user_attributes", list), len(users)),
            item_attributes=AttributeTable.from_state(read_value(state, "item_attributes", list), len(items)),
            batch_log=[_load_metrics(record) for record in read_value(state, "batch_log", list)],
            **subclass_arguments,
        )

    def _get_links(self) -> Links | None:
        """The stored links, or None if the model stores none."""
        history = getattr(self, "history", None)
        return history and history.coded_links

    def _get_ratings(self) -> Ratings | None:
        """The stored ratings with their values, or None if the model stores none."""
        history = getattr(self, "history", None)
        return history and history.coded_ratings

    def _encode_users(self, ids: Any) -> np.ndarray:
        return _encode_known(self.users, self.known_users, ids)

    def _encode_items(self, ids: Any) -> np.ndarray:
        return _encode_known(self.items, self.known_items, ids)


def _load_settings(settings_class: type[BRISettings], state: State) -> BRISettings:
    values = {key: value for key, value in state.items() if key != "name"}
    settings = build_settings(settings_class, read_value(state, "name", str), values)
    settings.check()
    return replace(settings, **values)  # `build_settings` replaces None by the default.


def _load_metrics(state: State) -> dict[str, float]:
    return {key: read_value(state, key, float) for key in state}


def find_ids_with_rows(network: Network) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the users and the items that occur in a link or a rating."""
    links, ratings = network.coded_links, network.coded_ratings
    user_mask, item_mask = np.zeros(len(network.users), bool), np.zeros(len(network.items), bool)
    for codes in (links.source, links.target, ratings.user):
        user_mask[codes] = True
    item_mask[ratings.item] = True
    return user_mask, item_mask


def _encode_known(vocabulary: Vocabulary, known: np.ndarray, ids: Any) -> np.ndarray:
    """`UNKNOWN` for an id that is not in `vocabulary`, or that has no training row."""
    codes = vocabulary.encode(ids)
    return np.where((codes >= 0) & known[codes], codes, UNKNOWN) if len(known) else codes
