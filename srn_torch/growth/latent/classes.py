"""Classes of users and items: a degree-corrected block model, by variational EM from a spectral start."""

__lazy_modules__ = ["scipy.cluster.vq", "scipy.linalg", "scipy.sparse"]

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.cluster.vq
import scipy.linalg
import scipy.sparse
import torch

from srn_torch.growth.actions import ActionLog
from srn_torch.growth.latent.signs import find_reverse_signs
from srn_torch.growth.likelihood.categories import MIN_CATEGORY_SIZE

MAX_CLASSES = 64
MIN_LOGIT = -30.0
EM_STEPS, POWER_ITERATIONS = 15, 5
VALIDATION_FRACTION = 0.1
MAX_REFINED_CLASSES = 16  # Up to this count, the search also tries counts between powers of two.
# The relations. Reciprocity explains the answer to a positive link, so that is no evidence about classes.
POSITIVE, NEGATIVE, RATED, ANSWER = range(4)
USERS, ITEMS = range(2)
type Logits = tuple[np.ndarray | None, np.ndarray | None]  # Of users and items; None where they are latent.


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return a softmax with a floor, since subnormal numbers make exp and matrix products slow."""
    tensor = torch.from_numpy(logits)
    return (tensor - tensor.amax(-1, keepdim=True)).clamp_(min=MIN_LOGIT).softmax(-1).numpy()


def get_relations(log: ActionLog) -> np.ndarray:
    relations = np.where(log.is_link, np.where(log.sign < 0, NEGATIVE, POSITIVE), RATED)
    relations[np.flatnonzero(log.is_link)[find_reverse_signs(log) > 0]] = ANSWER
    return relations


class Classes(NamedTuple):
    """A mean-field posterior. A node's logits are its log-prior plus one message from each of its edges."""

    logits: list[np.ndarray]  # Of users and of items: [nodes, classes].
    to_source: list[np.ndarray]  # By relation: [targets, user classes].
    to_target: list[np.ndarray]  # By relation: [users, target classes].

    def get_memberships(self, node_type: int) -> np.ndarray:
        return softmax(self.logits[node_type])


@dataclass(frozen=True)
class BlockModel:
    """The edges of a log, and the inference of classes from them."""

    source: np.ndarray
    target: np.ndarray
    relation: np.ndarray
    node_counts: tuple[int, int]
    undirected: bool
    given: Logits
    seed: int

    @classmethod
    def from_log(cls, log: ActionLog, given: Logits, seed: int) -> "BlockModel":
        node_counts = len(log.users), len(log.items)
        model = cls(log.actor, log.target, get_relations(log), node_counts, log.undirected, given, seed)
        return model._select_edges(model.relation != ANSWER)

    def select_class_count(self) -> int:
        """Return the class count with the best likelihood of a validation set of edges."""
        if (given := self.given[USERS]) is not None:
            return given.shape[1]
        is_held_out = np.random.default_rng(self.seed).random(len(self.source)) < VALIDATION_FRACTION
        train, validation = self._select_edges(~is_held_out), self._select_edges(is_held_out)
        limit = min(MAX_CLASSES, self.node_counts[USERS] // (2 * MIN_CATEGORY_SIZE))
        best, scores = 1, {1: train._score_edges(validation, 1)}

        def try_count(count: int) -> None:
            nonlocal best
            if 1 < count <= limit and count not in scores:
                scores[count] = train._score_edges(validation, count)
                gain = scores[count] - scores[best]
                if gain.sum() > (count > best) * np.linalg.norm(gain):  # More classes must gain 1 sigma.
                    best = count

        for count in (2**power for power in range(1, MAX_CLASSES.bit_length())):
            if count <= max(4 * best, 8):
                try_count(count)
        for fraction in (1 / 2, 1 / 4, 1 / 8) if 1 < best <= MAX_REFINED_CLASSES else ():
            for count in (round(best * 2**-fraction), round(best * 2**fraction)):
                try_count(count)
        return best

    def infer_classes(self, class_count: int) -> Classes:
        """Return at most `class_count` classes per node type, largest first, none below the minimum size."""
        memberships = self._initialize(class_count)
        for step in range(EM_STEPS + MAX_CLASSES):
            classes = self._update(memberships)
            updated = [classes.get_memberships(node_type) for node_type in (USERS, ITEMS)]
            kept = [self._find_large_classes(updated[node_type], node_type) for node_type in (USERS, ITEMS)]
            is_stable = all(len(k) == new.shape[1] for k, new in zip(kept, updated, strict=True))
            if class_count == 1 or (step >= EM_STEPS and is_stable):
                break
            # Damping prevents the parallel updates from oscillating.
            memberships = [0.75 * new + 0.25 * old for new, old in zip(updated, memberships, strict=True)]
            if step >= EM_STEPS - 3:
                memberships = [_normalize_rows(m[:, k]) for m, k in zip(memberships, kept, strict=True)]
        return classes

    def _select_edges(self, mask: np.ndarray) -> "BlockModel":
        return replace(self, source=self.source[mask], target=self.target[mask], relation=self.relation[mask])

    @cached_property
    def _adjacency(self) -> "list[scipy.sparse.csr_array]":
        matrices = []
        for relation in (POSITIVE, NEGATIVE, RATED):
            mask = self.relation == relation
            shape = (self.node_counts[USERS], self.node_counts[relation == RATED])
            ones = np.ones(mask.sum(), np.float32)
            matrix = scipy.sparse.csr_array((ones, (self.source[mask], self.target[mask])), shape)
            matrices.append(matrix + matrix.T if self.undirected and relation != RATED else matrix)
        return matrices

    @cached_property
    def _embedding(self) -> np.ndarray:
        """The users' leading singular vectors of the degree-regularised adjacency, by subspace iteration."""
        links = self._adjacency[:RATED]
        matrix = scipy.sparse.hstack([*self._adjacency, *(link.T for link in links)], format="csr")
        for axis in (0, 1):
            degrees = (matrix != 0).sum(axis)
            scale = (degrees + degrees.sum() / max(np.count_nonzero(degrees), 1) + 1) ** -0.5
            matrix = (matrix * np.expand_dims(scale.astype(np.float32), axis)).tocsr()
        basis = np.random.default_rng(self.seed).standard_normal((matrix.shape[0], MAX_CLASSES), np.float32)
        for _ in range(POWER_ITERATIONS):
            basis = np.linalg.qr(matrix @ (matrix.T @ basis))[0]
        return basis @ np.linalg.eigh(basis.T @ (matrix @ (matrix.T @ basis)))[1][:, ::-1]

    def _initialize(self, class_count: int) -> list[np.ndarray]:
        """Cluster the users by k-means, and put each item in the classes of its raters."""
        given_users, given_items = self.given
        users = np.ones((self.node_counts[USERS], 1), np.float32)
        if given_users is not None:
            users = softmax(given_users)
        elif (count := min(class_count, len(users))) > 1:
            points = self._embedding[:, :count].astype(np.float64)
            # Column pivoting picks one centre per cluster, where random centres often merge two clusters.
            centers = scipy.linalg.qr(points.T, mode="r", pivoting=True)[1][:count]
            points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-12
            with warnings.catch_warnings(action="ignore"):  # An empty cluster is pruned later.
                labels = scipy.cluster.vq.kmeans2(points, points[centers], minit="matrix")[1]
            users = _normalize_rows(np.eye(count, dtype=np.float32)[labels] + 0.1 / count)
        items = self._adjacency[RATED].T @ users if self.node_counts[ITEMS] else np.ones((0, 1), np.float32)
        return [users, _normalize_rows(items) if given_items is None else softmax(given_items)]

    def _estimate_ratios(self, memberships: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each relation's observed over expected block counts, and its edges by target and class."""
        users = memberships[USERS]
        incoming = [matrix.T @ users for matrix in self._adjacency]
        counts = [edges.T @ memberships[relation == RATED] for relation, edges in enumerate(incoming)]
        ratios = []
        for relation, observed in enumerate(counts):
            blocks = observed if relation == RATED else counts[POSITIVE] + counts[NEGATIVE]
            expected = np.outer(blocks.sum(1), blocks.sum(0)) / (blocks.sum() + 1e-9)
            ratios.append((observed + (observed.sum() + 1) / (blocks.sum() + 1)) / (expected + 1))
        return ratios, incoming

    def _update(self, memberships: list[np.ndarray]) -> Classes:
        """Run one EM step. The ratios have unit marginals, so absent edges add a constant to the logits."""
        ratios, incoming = self._estimate_ratios(memberships)
        logits = [np.tile(np.log(m.sum(0) + 1), (len(m), 1)) for m in memberships]
        to_source, to_target = [], []
        for relation, (matrix, ratio) in enumerate(zip(self._adjacency, ratios, strict=True)):
            target_type, log_ratio = int(relation == RATED), np.log(ratio)
            to_source.append(memberships[target_type] @ log_ratio.T * (self.given[USERS] is None))
            to_target.append(memberships[USERS] @ log_ratio * (self.given[target_type] is None))
            logits[USERS] += matrix @ to_source[relation]
            if relation == RATED or not self.undirected:  # A symmetric matrix has already sent both messages.
                logits[target_type] += incoming[relation] @ log_ratio
        logits = [new if given is None else given for new, given in zip(logits, self.given, strict=True)]
        return Classes(logits, to_source, to_target)

    def _find_large_classes(self, memberships: np.ndarray, node_type: int) -> np.ndarray:
        sizes = np.bincount(memberships.argmax(1), minlength=memberships.shape[1])
        if self.given[node_type] is not None:
            return np.arange(len(sizes))
        return np.argsort(-sizes, kind="stable")[: max((sizes >= MIN_CATEGORY_SIZE).sum(), 1)]

    def _score_edges(self, validation: "BlockModel", class_count: int) -> np.ndarray:
        """Return each validation edge's log-likelihood ratio against its endpoints' degrees alone."""
        classes = self.infer_classes(class_count)
        memberships = [classes.get_memberships(node_type) for node_type in (USERS, ITEMS)]
        scores = np.empty(len(validation.source))
        for relation, ratio in enumerate(self._estimate_ratios(memberships)[0]):
            mask = validation.relation == relation
            affinity = memberships[USERS][validation.source[mask]] @ ratio
            scores[mask] = (affinity * memberships[relation == RATED][validation.target[mask]]).sum(1)
        return np.log(scores)


def _normalize_rows(weights: np.ndarray) -> np.ndarray:
    weights = weights + np.float32(1e-12)
    return weights / weights.sum(1, keepdims=True)
