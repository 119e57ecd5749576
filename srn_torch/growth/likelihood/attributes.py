"""Attributes of users and items, and the effects that they add to the model.

Each effect multiplies a candidate's weight by a ratio, in the choice of actor or in one pool. With every
ratio at 1 the model is the paper's.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

from srn_torch.checkpoint.schema import State, read_value, require_state
from srn_torch.errors import UserError

OTHER = -1  # The category of a missing or rare value. It matches no category, including itself.
OTHER_LABEL = "missing or rare"
MAX_ATTRIBUTES = 8  # Per node type, since a match pattern is stored in one byte.


@dataclass(frozen=True)
class Attribute:
    """One categorical column of a table of users or items.

    Attributes:
        name: The column name.
        categories: The labels of its values or numeric bins, indexed by category code.
        shares: The fraction of nodes in each category. The remainder belongs to `OTHER`.
        edges: For a numeric column, the lower edge of each bin after the first.
    """

    name: str
    categories: tuple[str, ...]
    shares: tuple[float, ...]
    edges: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not 0 < len(self.categories) == len(self.shares) or min(self.shares) <= 0 or self.other_share < 0:
            raise UserError(f"'{self.name}' needs one positive share per category, summing to at most 1.")

    @property
    def other_share(self) -> float:
        return round(1 - sum(self.shares), 9)

    @property
    def reference(self) -> int:
        """The most frequent category, whose ratios are fixed at 1."""
        return self.shares.index(max(self.shares))

    @property
    def compared(self) -> list[int]:
        """The categories that have free ratios."""
        categories = [*range(len(self.categories)), *([OTHER] if self.other_share else [])]
        return [category for category in categories if category != self.reference]

    def get_label(self, category: int) -> str:
        return OTHER_LABEL if category == OTHER else self.categories[category]

    def get_share(self, category: int) -> float:
        return self.other_share if category == OTHER else self.shares[category]

    def to_state(self) -> State:
        return {"name": self.name, "categories": self.categories, "shares": self.shares, "edges": self.edges}

    @classmethod
    def from_state(cls, state: State) -> Self:
        categories, edges = tuple(map(str, state["categories"])), tuple(map(float, state["edges"]))
        require_state(len(edges) in (0, len(categories) - 1), "'edges' does not match 'categories'")
        return cls(read_value(state, "name", str), categories, tuple(map(float, state["shares"])), edges)


class EffectForm(NamedTuple):
    """A template for an attribute's effect. The texts are format strings that take `name`."""

    prefix: str
    choice: str
    by_category: bool  # One ratio per category if true, otherwise one for matching the actor.
    meaning: str
    sentence: str  # Also takes `ratio` and, if `by_category`, `kind` and `reference`.


ACTIVE = EffectForm(
    "active",
    "actor",
    True,
    "users of some {name} act more",
    "A user whose {name} is {kind} is {ratio} as likely to act next as one whose {name} is {reference} and "
    "who has acted as often",
)
SAME = EffectForm(
    "same",
    "target",
    False,
    "a user of the actor's own {name}",
    "Where no shared friend or taste leads to a link, a user of one's own {name} is {ratio} as likely to be "
    "chosen as another who is as popular",
)
CLOSING_SAME = EffectForm(
    "closing_same",
    "target",
    False,
    "a friend of a friend of the actor's own {name}",
    "Among friends of friends, one of the actor's own {name} is {ratio} as likely to be chosen as another "
    "with as many friends in between",
)
SOUGHT = EffectForm(
    "sought",
    "target",
    True,
    "a user of a sought {name}",
    "Where no shared friend or taste leads to a link, a user whose {name} is {kind} is {ratio} as likely to "
    "be chosen as one whose {name} is {reference} and who is as popular",
)
RATED_BY_SAME = EffectForm(
    "rated_by_same",
    "item",
    False,
    "an item that the actor's own {name} rated",
    "Towards an item's popularity with a user, a rating by someone of the same {name} counts {ratio} as much "
    "as another",
)
FAMILIAR = EffectForm(
    "familiar",
    "item",
    False,
    "an item of a {name} that the actor has rated before",
    "Where no friend or peer leads to a rating, an item of a {name} that one has rated before is {ratio} as "
    "likely to be chosen as another that is as popular",
)
RATED = EffectForm(
    "rated",
    "item",
    True,
    "an item of a sought {name}",
    "Where no friend or peer leads to a rating, an item whose {name} is {kind} is {ratio} as likely to be "
    "chosen as one whose {name} is {reference} and that is as popular",
)


class AttributeEffect(NamedTuple):
    form: EffectForm
    attribute: Attribute
    column: int  # The attribute's index among those of its node type.

    @property
    def name(self) -> str:
        return f"{self.form.prefix}_{self.attribute.name}"

    @property
    def choice(self) -> str:
        return self.form.choice

    @property
    def meaning(self) -> str:
        return self.form.meaning.format(name=self.attribute.name)

    @property
    def parameters(self) -> tuple[str, ...]:
        """Such as `same_class`, or `active_class[2B]` for each compared category."""
        if not self.form.by_category:
            return (self.name,)
        return tuple(
            f"{self.name}[{self.attribute.get_label(category)}]" for category in self.attribute.compared
        )


@dataclass(frozen=True)
class Attributes:
    """The attributes of a log or a model. It is falsy if there are none."""

    users: tuple[Attribute, ...] = ()
    items: tuple[Attribute, ...] = ()

    def __post_init__(self) -> None:
        if max(len(self.users), len(self.items)) > MAX_ATTRIBUTES:
            raise UserError(
                f"The growth model takes at most {MAX_ATTRIBUTES} attributes of users and as many of items. "
                "Keep only the id and the columns that you want to ask about."
            )

    def __bool__(self) -> bool:
        return bool(self.users or self.items)

    def get_effects(self, choice: str | None = None) -> list[AttributeEffect]:
        """Return the effects on `choice`, or on all choices."""
        forms = dict.fromkeys((SAME, CLOSING_SAME, RATED_BY_SAME, ACTIVE, SOUGHT), self.users)
        forms |= dict.fromkeys((FAMILIAR, RATED), self.items)
        return [
            AttributeEffect(form, attribute, column)
            for form, attributes in forms.items()
            if choice in (None, form.choice)
            for column, attribute in enumerate(attributes)
        ]

    def to_state(self) -> State:
        users, items = ([attribute.to_state() for attribute in side] for side in (self.users, self.items))
        return {"users": users, "items": items}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(*(tuple(map(Attribute.from_state, state[side])) for side in ("users", "items")))


NO_ATTRIBUTES = Attributes()
