"""What a latent model stores: distributions and matrices, with no value of any one user or item."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from srn_torch.checkpoint.schema import Shape, State, read_array, read_value, require_state, to_tensor
from srn_torch.growth.latent.classes import ITEMS, MAX_CLASSES, USERS
from srn_torch.growth.latent.fitness import GRID
from srn_torch.growth.latent.offsets import OffsetPrior
from srn_torch.growth.likelihood.attributes import OTHER, Attributes
from srn_torch.growth.likelihood.kernel_parameters import NO_CONTEXT, SIGN_CONTEXTS

TARGET_TYPES = {"target": USERS, "item": ITEMS}
PERIOD_COUNT = 16


def get_periods(nodes: np.ndarray, node_count: int) -> np.ndarray:
    """Divide the first `node_count` arrivals into equal periods. Later ones belong to the last."""
    return (nodes * PERIOD_COUNT // max(node_count, 1)).clip(max=PERIOD_COUNT - 1)


@dataclass(frozen=True, eq=False)
class LatentStructure:
    """The distributions of the latent values. A pair of arrays holds the users' and then the items'.

    Attributes:
        class_count: The selected number of classes, before any with too few members were removed.
        attributes: The given attributes whose combinations are the classes of their node type, if any.
        profiles: Each class's categories, [classes, attributes].
        class_shares: The fraction of nodes in each class.
        ratios: How strongly each user class prefers each class of targets or items, [user classes, classes].
        fitness_priors: Of users' activity and of items' appeal, by cohort of arrival, [cohorts, grid].
        appeal_prior: Of a user's appeal given its activity, [grid, grid].
        class_priors: Of a node's class given its fitness, [grid, classes].
        class_trends: Of a node's class given its period of arrival, [periods, classes].
        node_counts: The numbers of nodes that those periods divide.
        offsets: The distribution of rating values and of their offsets.
        from_scratch_offsets: The same for samples that start from an empty network, where all are drawn.
        negative_rates: P(negative) by sign context and both classes. None for unsigned links.
    """

    class_count: int
    attributes: Attributes
    profiles: list[np.ndarray]
    class_shares: list[np.ndarray]
    ratios: list[np.ndarray]
    fitness_priors: list[np.ndarray]
    appeal_prior: np.ndarray
    class_priors: list[np.ndarray]
    class_trends: list[np.ndarray]
    node_counts: list[int]
    offsets: OffsetPrior
    from_scratch_offsets: OffsetPrior
    negative_rates: np.ndarray | None

    def get_labels(self, node_type: int) -> list[str]:
        """Return the class names: the categories of a given class, else numbers by decreasing size."""
        attributes = (self.attributes.users, self.attributes.items)[node_type]
        return [
            ", ".join(a.get_label(code) for a, code in zip(attributes, profile, strict=True)) or str(number)
            for number, profile in enumerate(self.profiles[node_type], 1)
        ]

    def compute_class_priors(self, node_type: int) -> np.ndarray:
        """Return P(class | period, fitness bin) by naive Bayes, unnormalised, [periods * grid, classes]."""
        shares = self.class_shares[node_type]
        return (self.class_trends[node_type][:, None] * self.class_priors[node_type] / shares).reshape(
            -1, len(shares)
        )

    def to_frame(self) -> pd.DataFrame:
        """See `GrowthModel.class_matrices`."""
        frames = []
        for choice, node_type in TARGET_TYPES.items():
            actor, target = np.indices(self.ratios[node_type].shape).reshape(2, -1)
            has_signs = node_type == USERS and self.negative_rates is not None
            columns = {
                "choice": choice,
                "actor_class": np.take(self.get_labels(USERS), actor),
                "target_class": np.take(self.get_labels(node_type), target),
                "actor_share": self.class_shares[USERS][actor],
                "target_share": self.class_shares[node_type][target],
                "ratio": self.ratios[node_type].ravel(),
                "negative": self.negative_rates[NO_CONTEXT].ravel() if has_signs else np.nan,  # type: ignore[index]
            }
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    def to_state(self) -> State:
        state: State = {
            "class_count": self.class_count,
            "attributes": self.attributes.to_state(),
            "appeal_prior": to_tensor(self.appeal_prior),
            "level_logits": to_tensor(self.offsets.logits),
            "level_values": to_tensor(self.offsets.values),
            "offset_stds": to_tensor(self.offsets.stds),
            "from_scratch_level_logits": to_tensor(self.from_scratch_offsets.logits),
            "from_scratch_offset_stds": to_tensor(self.from_scratch_offsets.stds),
            "negative_rates": to_tensor(self.negative_rates),
        }
        for node_type, key in enumerate(("users", "items")):
            state[key] = {
                "profiles": to_tensor(self.profiles[node_type]),
                "class_shares": to_tensor(self.class_shares[node_type]),
                "ratios": to_tensor(self.ratios[node_type]),
                "fitness_prior": to_tensor(self.fitness_priors[node_type]),
                "class_prior": to_tensor(self.class_priors[node_type]),
                "class_trend": to_tensor(self.class_trends[node_type]),
                "node_count": self.node_counts[node_type],
            }
        return state

    @classmethod
    def from_state(cls, state: State, level_count: int) -> Self:
        attributes, sides = Attributes.from_state(state["attributes"]), (state["users"], state["items"])
        shares = [_read_positive(side, "class_shares", (None,)) for side in sides]
        sizes, class_count = [len(share) for share in shares], read_value(state, "class_count", int)
        require_state(1 <= class_count <= MAX_CLASSES, "'class_count' is out of range")
        profiles = []
        for side, size, columns in zip(sides, sizes, (attributes.users, attributes.items), strict=True):
            profiles.append(codes := read_array(side, "profiles", np.int32, (size, len(columns))))
            in_range = (codes >= OTHER) & (codes < [len(column.categories) for column in columns])
            require_state(in_range.all(), "'profiles' contains an unknown category")
        rates = None
        if state["negative_rates"] is not None:
            rates = _read_positive(state, "negative_rates", (len(SIGN_CONTEXTS), sizes[USERS], sizes[USERS]))

        def read_offsets(prefix: str) -> OffsetPrior:
            keys = f"{prefix}level_logits", "level_values"
            logits, values = (read_array(state, key, np.float64, (level_count,)) for key in keys)
            return OffsetPrior(logits, values, _read_positive(state, f"{prefix}offset_stds", (2,)))

        def read_tables(key: str, row_count: int) -> list[np.ndarray]:
            return [_read_positive(side, key, (row_count, n)) for side, n in zip(sides, sizes, strict=True)]

        return cls(
            class_count=class_count,
            attributes=attributes,
            profiles=profiles,
            class_shares=shares,
            ratios=read_tables("ratios", sizes[USERS]),
            fitness_priors=[_read_positive(side, "fitness_prior", (None, len(GRID))) for side in sides],
            appeal_prior=_read_positive(state, "appeal_prior", (len(GRID), len(GRID))),
            class_priors=read_tables("class_prior", len(GRID)),
            class_trends=read_tables("class_trend", PERIOD_COUNT),
            node_counts=[read_value(side, "node_count", int) for side in sides],
            offsets=read_offsets(""),
            from_scratch_offsets=read_offsets("from_scratch_"),
            negative_rates=rates,
        )


def draw_rows(probabilities: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample a column index from each of `rows`, using one uniform number per row."""
    cumulative = probabilities.cumsum(1) / probabilities.sum(1, keepdims=True)
    stacked = (cumulative + np.arange(len(cumulative))[:, None]).ravel()
    width = probabilities.shape[1]
    return (np.searchsorted(stacked, rows + rng.random(len(rows))) - rows * width).clip(0, width - 1)


def _read_positive(state: State, key: str, shape: Shape) -> np.ndarray:
    array = read_array(state, key, np.float64, shape)
    require_state(array.size and (array > 0).all(), f"'{key}' is empty or not positive")
    return array
