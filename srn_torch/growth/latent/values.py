"""The latent values of one log's users and items, and the probabilities that they give to its actions.

No action is scored with values that were inferred from it. Actions of the training log use leave-one-out
posteriors, and later actions use the posteriors given the training log.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from srn_torch._utils.blas import limit_blas_threads
from srn_torch.growth.actions import ActionLog
from srn_torch.growth.latent import signs
from srn_torch.growth.latent.classes import ANSWER, ITEMS, USERS, Classes, get_relations, softmax
from srn_torch.growth.latent.events import Events
from srn_torch.growth.latent.fitness import Fitness
from srn_torch.growth.latent.offsets import Offsets
from srn_torch.growth.latent.structure import TARGET_TYPES, LatentStructure
from srn_torch.growth.likelihood.counts import FLIPPED, Counts


def encode_given_classes(categories: np.ndarray, profiles: np.ndarray) -> np.ndarray | None:
    """Return the logits of given classes, or None if there are none. A rare profile gets its nearest ones."""
    if not profiles.size:
        return None
    return (-40.0 * (categories[:, None] != profiles).sum(2)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class LatentValues:
    """Posteriors given the first `action_count` actions of a log. They are never saved."""

    structure: LatentStructure
    action_count: int
    fitness: dict[str, Fitness]  # By choice.
    classes: Classes
    class_maps: list[np.ndarray]  # From `classes` to the classes of `structure`.
    offsets: Offsets

    def compute_memberships(self, log: ActionLog, node_type: int) -> np.ndarray:
        """Return [nodes of `log`, classes]. A node that appears after the training log gets the prior."""
        categories = (log.user_categories, log.item_categories)[node_type]
        if (given := encode_given_classes(categories, self.structure.profiles[node_type])) is not None:
            return _to_probabilities(given)
        known = _to_probabilities(self.classes.logits[node_type]) @ self.class_maps[node_type]
        return np.vstack(
            [known, np.tile(self.structure.class_shares[node_type], (len(categories) - len(known), 1))]
        )

    def get_offsets(self, node_type: int, node_count: int) -> np.ndarray:
        means = self.offsets.means[node_type]
        return np.pad(means, (0, node_count - len(means)))

    @limit_blas_threads()
    def add_columns(self, counts: Counts, log: ActionLog) -> Counts:
        """Add the latent pools' probabilities of the chosen actor, the target or item, and the value."""
        memberships = [self.compute_memberships(log, node_type) for node_type in (USERS, ITEMS)]
        tables = {name: np.zeros((2, len(log))) for name in ("actor_latent", "target_latent")}
        for choice in self.fitness:
            events = Events.from_log(log, choice)
            is_flipped = (events.chooser != log.actor[events.action]).astype(int)
            table = tables["actor_latent" if choice == "actor" else "target_latent"]
            table[is_flipped, events.action] = self._score_events(log, events, memberships)
        columns = {name: table[0] for name, table in tables.items()} | {
            "value_latent": self._score_values(log)
        }
        if "has_flip" in counts.columns:
            columns |= {FLIPPED + name: table[1] for name, table in tables.items()}
        actions = counts["actions"]
        added = {
            name: torch.from_numpy(column).to(actions.device)[actions] for name, column in columns.items()
        }
        return replace(counts.drop_attributes(), columns=counts.columns | added)

    def compute_sign_probabilities(self, log: ActionLog, rates: np.ndarray) -> np.ndarray:
        """Return the probability of each link's sign, under the structure's negative `rates`."""
        action = np.flatnonzero(log.is_link)
        users = self.compute_memberships(log, USERS)
        edges = action, log.actor[action], log.target[action], get_relations(log)[action]
        ends = self._get_edge_memberships(*edges, USERS, [users])
        contexts = signs.get_sign_contexts(log)
        negative = signs.compute_negative_rates(rates, contexts, *ends)
        return np.where(log.sign[action] < 0, negative, 1 - negative)

    def _score_events(self, log: ActionLog, events: Events, memberships: list[np.ndarray]) -> np.ndarray:
        """Return each event's share of fitness times ratio among the open candidates, or 0 if unscored."""
        posterior, node_type = self.fitness[events.choice], TARGET_TYPES.get(events.choice, USERS)
        fitness = posterior.compute_means(len(memberships[node_type]))
        reduced_fitness, relations = posterior.compute_leave_one_out_means(), get_relations(log)
        weights = fitness[:, None] * (1 if events.choice == "actor" else memberships[node_type])
        probabilities = np.zeros(len(events.action))
        for rows, open_weights in events.iter_open_sums(torch.from_numpy(weights)):
            is_scored = events.action[rows] >= log.start
            rows, open_weights = rows[is_scored], open_weights[is_scored]
            action, chooser, candidate = events.action[rows], events.chooser[rows], events.candidate[rows]
            chosen, is_training = fitness[candidate], action < self.action_count
            chosen[is_training] = reduced_fitness[candidate[is_training]]
            other_weights = (open_weights.numpy() - weights[candidate]).clip(min=0)
            if events.choice != "actor":
                edges = action, chooser, candidate, relations[action]
                source, target = self._get_edge_memberships(*edges, node_type, memberships)
                affinity = source @ self.structure.ratios[node_type]
                chosen, other_weights = chosen * (affinity * target).sum(1), affinity * other_weights
            probabilities[rows] = chosen / (chosen + other_weights.sum(1))
        return probabilities

    def _get_edge_memberships(
        self,
        action: np.ndarray,
        source: np.ndarray,
        target: np.ndarray,
        relation: np.ndarray,
        node_type: int,
        memberships: list[np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the memberships of both ends of each edge, without that edge's own messages."""
        classes, ends = self.classes, (memberships[USERS][source], memberships[node_type][target])
        for code in np.unique(relation[relation != ANSWER]):
            rows = np.flatnonzero((relation == code) & (action < self.action_count))
            logits = classes.logits[USERS][source[rows]] - classes.to_source[code][target[rows]]
            ends[0][rows] = _to_probabilities(logits) @ self.class_maps[USERS]
            logits = classes.logits[node_type][target[rows]] - classes.to_target[code][source[rows]]
            ends[1][rows] = _to_probabilities(logits) @ self.class_maps[node_type]
        return ends

    def _score_values(self, log: ActionLog) -> np.ndarray:
        user, item, action = log.get_ratings()
        sums = self.get_offsets(USERS, len(log.users))[user] + self.get_offsets(ITEMS, len(log.items))[item]
        sums[action < self.action_count] = self.offsets.leave_one_out_sums
        probabilities = np.ones(len(log))
        by_level = self.structure.offsets.compute_probabilities(sums)
        probabilities[action] = by_level[np.arange(len(action)), log.level[action]]
        return probabilities


def _to_probabilities(logits: np.ndarray) -> np.ndarray:
    return softmax(logits.astype(np.float64))
