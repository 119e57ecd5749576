"""The effects that the extended model adds to the paper's. To add one, append it to `EXTENDED`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from srn_torch.checkpoint.schema import State, read_value
from srn_torch.errors import UserError

# The upper limits of the age buckets, in actions. A vote expires after the last.
AGE_LIMITS = np.array([1, 2, 4, 8, 16, 64, 256, 1024, 4096, 16384, 65536])
AGES = np.sqrt(AGE_LIMITS * np.append(1, AGE_LIMITS[:-1] + 1))  # Each bucket's representative age.


class VoteBitFields(NamedTuple):
    """The bit layout of a row's vote counts by age bucket, which dominate a replay's memory.

    An action casts at most one vote, so a bucket needs log2(its width) bits. A wide one spans two fields.
    """

    bucket: np.ndarray
    low_bit: np.ndarray  # The lowest bit of the bucket's count that the field stores.
    mask: np.ndarray
    byte: np.ndarray
    shift: np.ndarray  # Within the byte.


def _pack_vote_fields() -> VoteBitFields:
    widths = [int(width).bit_length() for width in np.diff(AGE_LIMITS, prepend=0)]
    parts = [
        (min(bits - params, 8), bucket, params)
        for bucket, bits in enumerate(widths)
        for params in range(0, bits, 8)
    ]
    fields, used = [], [0] * len(parts)
    for bits, bucket, low_bit in sorted(parts, reverse=True):
        byte = next(byte for byte, used_bits in enumerate(used) if used_bits + bits <= 8)
        fields.append((bucket, low_bit, 2**bits - 1, byte, used[byte]))
        used[byte] += bits
    return VoteBitFields(*np.array(fields).T.copy())


BIT_FIELDS = _pack_vote_fields()
VOTE_BYTES = int(BIT_FIELDS.byte.max()) + 1

CHOICES = ("actor", "target", "item")
CONTACT_TRIGGERS = ("contact", "unanswered contact", "unanswered mutual contact")
TRIGGERS = ("action", "link", "rating", *CONTACT_TRIGGERS, "unanswered link", "unanswered positive link")
FOLLOWERS = "actor's followers"
AUDIENCES = ("everyone", "actor", "target", FOLLOWERS, "target's followers")
# The other attribution columns and the power laws, which an effect of the same name would overwrite.
RESERVED_NAMES = (
    *("time", "kind", "actor", "target", "rating", "new", "activity", "popularity"),
    *("transitivity", "selection", "social_influence", "correlational_influence"),
    *("latent_classes", "fitness"),
    *(f"power_{law}" for law in range(1, 6)),
)
_STATE_TYPES: dict[str, type] = dict.fromkeys(("name", "choice", "after", "votes_for", "seen_by"), str)
_STATE_TYPES |= {"echoes": int, "meaning": str, "repeats": bool}


@dataclass(frozen=True)
class Effect:
    """A recency effect: each past action of one type casts a vote for a candidate, which decays with age.

    A vote's weight is a fitted power law of its age, relative to a weight of 1 for the paper's model. Shared
    votes choose among existing candidates. Personal votes, which one user sees, also compete with a new node.

    Attributes:
        name: The attribution column, and the prefix of the parameter names.
        choice: What the votes affect: the next `actor`, a link's `target`, or the rated `item`.
        after: Which actions vote: any `action`, a `link`, a `rating`, or an `unanswered link`, whose vote is
            removed when the reverse link is created. `unanswered positive link` excludes negative links.
            A `contact` is a user's latest link with each other user, in either direction. It votes for that
            user, and its age is its rank by recency. An `unanswered contact` is one that the user received,
            and its age is counted in actions. An `unanswered mutual contact` is also one to whom the user
            has linked before.
        votes_for: That action's `actor`, `target` or `item`.
        seen_by: `everyone`; that action's `actor` or `target`; or those who link to them, the
            `actor's followers` or `target's followers`.
        echoes: With `seen_by="everyone"`, the number of later votes that the candidate must receive before
            a vote counts. This lets a burst weigh more than the same number of isolated votes.
        meaning: A short description for tables and reports.
        repeats: Whether a personal vote for a target also counts if the actor has already linked to it.

    Raises:
        UserError: If `name` is reserved or the fields are incompatible.
    """

    name: str
    choice: str
    after: str
    votes_for: str
    seen_by: str = "everyone"
    echoes: int = 0
    meaning: str = ""
    repeats: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or self.name in RESERVED_NAMES:
            raise UserError(
                f"An effect cannot be named {self.name!r}. These names are reserved: "
                f"{', '.join(RESERVED_NAMES)}."
            )
        roles = {"action": ("actor",), "rating": ("actor", "item")}.get(self.after, ("actor", "target"))
        allowed: dict[str, Sequence[object]] = {
            "choice": CHOICES,
            "after": TRIGGERS,
            "votes_for": [role for role in roles if (role == "item") == (self.choice == "item")],
            "seen_by": [
                audience
                for audience in AUDIENCES
                if audience == "everyone" or (audience.startswith(roles) and self.choice != "actor")
            ],
            "echoes": range(100 if self.seen_by == "everyone" and "unanswered" not in self.after else 1),
        }
        allowed["repeats"] = (False, True) if self.is_personal and self.choice == "target" else (False,)
        if self.after in CONTACT_TRIGGERS:
            allowed |= {
                "choice": ["target"],
                "votes_for": ["target"],
                "seen_by": ["actor"],
                "repeats": [True],
            }
        for field, values in allowed.items():
            if getattr(self, field) not in values:
                raise UserError(
                    f"Effect '{self.name}' cannot have {field}={getattr(self, field)!r}. "
                    f"Its other fields allow: {', '.join(map(str, values)) or 'nothing'}."
                )

    @property
    def is_personal(self) -> bool:
        return self.seen_by in ("actor", "target")

    @property
    def parameters(self) -> tuple[str, str, str]:
        """A vote of age t weighs `strength * (1 + (t - 1) / scale) ** decay`."""
        return f"{self.name}_strength", f"{self.name}_scale", f"{self.name}_decay"

    def to_state(self) -> State:
        return {key: getattr(self, key) for key in _STATE_TYPES}

    @classmethod
    def from_state(cls, state: State) -> "Effect":
        return cls(**{key: read_value(state, key, expected) for key, expected in _STATE_TYPES.items()})


class EffectCodes(NamedTuple):
    """The fields of several effects as integer arrays, for kernels."""

    choice: np.ndarray
    after: np.ndarray
    for_actor: np.ndarray
    seen_by: np.ndarray
    echoes: np.ndarray
    repeats: np.ndarray

    @classmethod
    def from_effects(cls, effects: Sequence[Effect]) -> "EffectCodes":
        return cls(
            choice=np.array([CHOICES.index(effect.choice) for effect in effects], np.int64),
            after=np.array([TRIGGERS.index(effect.after) for effect in effects], np.int64),
            for_actor=np.array([effect.votes_for == "actor" for effect in effects], np.int64),
            seen_by=np.array([AUDIENCES.index(effect.seen_by) for effect in effects], np.int64),
            echoes=np.array([effect.echoes for effect in effects], np.int64),
            repeats=np.array([effect.repeats for effect in effects], np.int64),
        )


def require_unique_names(names: Sequence[str]) -> None:
    """Reject duplicate names, which would share parameters and an attribution column."""
    if duplicates := sorted({name for name in names if names.count(name) > 1}):
        raise UserError(f"More than one effect is named '{duplicates[0]}'. Names must be unique.")


EXTENDED = (
    Effect("active_actor", "actor", "action", "actor", meaning="who acted lately acts again"),
    Effect(
        "regular_actor", "actor", "action", "actor", echoes=3, meaning="who acted often lately acts again"
    ),
    Effect("answering_actor", "actor", "unanswered link", "target", meaning="who was just linked acts next"),
    Effect("reciprocity", "target", "unanswered link", "actor", "target", meaning="a link is answered"),
    Effect("active_target", "target", "action", "actor", meaning="who acted lately is linked"),
    Effect("recent_target", "target", "link", "target", meaning="who was linked lately is linked again"),
    Effect("rising_target", "target", "link", "target", echoes=1, meaning="a run of links draws more"),
    Effect("friends_target", "target", "link", "target", FOLLOWERS, meaning="a friend's new link is copied"),
    Effect("recent_item", "item", "rating", "item", meaning="what was rated lately is rated again"),
    Effect("rising_item", "item", "rating", "item", echoes=1, meaning="a run of ratings draws more"),
    Effect("trending_item", "item", "rating", "item", echoes=3, meaning="a long run of ratings draws more"),
    Effect("friends_item", "item", "rating", "item", FOLLOWERS, meaning="a friend's new item is rated"),
)
# `extended` adds these where pairs repeat. RECENT_CONTACT gives every possible repeat a positive probability.
RECENT_CONTACT = Effect(
    "recent_contact", "target", "contact", "target", "actor", 0, "one of the latest contacts is linked", True
)
REPEAT_EFFECTS = (
    Effect("replying_actor", "actor", "link", "target", meaning="who was linked lately acts"),
    Effect("inertia", "target", "link", "target", "actor", 0, "a link is repeated", True),
    Effect(
        "exchange", "target", "link", "actor", "target", 0, "who often links to the actor is linked", True
    ),
    Effect("reply", "target", "unanswered contact", "target", "actor", 0, "a link is replied to", True),
    Effect(
        "conversation",
        "target",
        "unanswered mutual contact",
        "target",
        "actor",
        0,
        "a reply is replied to",
        True,
    ),
    RECENT_CONTACT,
)
# The latent model's signs depend on the reverse link, so its samples must have as many answered links.
LATENT_EFFECTS = tuple(
    replace(e, after="unanswered positive link") for e in EXTENDED if e.after == "unanswered link"
)
